//! Rows kept on the gateway: for each stream, a log in the order that they were produced.
//!
//! The log is cut into blocks of chunks. A block lies within one partition and knows its range of
//! times, so it is the unit both of dropping and of skipping in a search.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};
use weir_engine::time::Now;

use super::Error;
use super::committed::Committed;
use super::entry::{CHUNK_BYTES, Key, KeyKind, disk_bytes};
use super::table::KeyValues;
use crate::record::{Record, Records};

const BLOCK_BYTES: u64 = 256 << 10;

/// What a history sink keeps of one stream.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    /// Streams with the same sink share `max_bytes`.
    pub sink: usize,
    pub partition_ms: i64,
    pub keep: u32,
    pub max_bytes: u64,
}

impl Retention {
    /// From any time before this, it is a leap to a partition that begins at `start`.
    fn leapt_before(self, start: i64) -> i64 {
        start.saturating_sub(self.partition_ms.saturating_mul(2 * i64::from(self.keep)))
    }
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Block {
    /// Partitions are counted as they open, so that a wild time cannot expire the others.
    partition: u64,
    first_chunk: u64,
    end_chunk: u64,
    earliest: i64,
    latest: i64,
    rows: u64,
    bytes: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Head {
    /// Full blocks are stored under their `end_chunk`.
    open: Block,
    partition_start: Option<i64>,
    rows: u64,
    bytes: u64,
}

#[derive(Default)]
pub struct Log {
    pub stream: String,
    /// `None` once no sink names the stream. Its rows then stay until the disk needs the room.
    pub retention: Option<Retention>,
    head: Head,
    written: Head,
    staged: Vec<u8>,
    /// Rows added since the last commit.
    pub kept: u64,
    /// Rows lost to a byte cap since the last commit.
    pub dropped: u64,
    /// Rows whose partition ran out since the last commit.
    pub expired: u64,
}

impl Log {
    pub fn new(stream: &str) -> Log {
        Log { stream: stream.into(), ..Log::default() }
    }

    pub fn load_all(store: &Committed) -> Result<Vec<Log>, Error> {
        let mut logs = Vec::new();
        store.each(KeyKind::HistoryHead, |entry| {
            let head = entry.decode()?;
            logs.push(Log { head, written: head, ..Log::new(entry.name) });
            Ok(())
        })?;
        Ok(logs)
    }

    pub fn bytes(&self) -> u64 {
        self.head.bytes
    }

    pub fn rows(&self) -> u64 {
        self.head.rows
    }

    /// How the count of partitions moves if a row opens the partition at `start`. `None` if the row
    /// joins the open partition instead.
    fn opening(&self, start: i64, partition_ms: i64, now: Now) -> Option<i64> {
        let Some(open) = self.head.partition_start else { return Some(1) };
        if start > open {
            // A device's word alone, for a day that the gateway has not reached, must expire nothing.
            (start <= now.wall_ms).then_some(1)
        } else {
            // A wrong clock had opened that partition in the future, so it is taken off the count again.
            let is_in_future = now.synced && open > now.wall_ms.saturating_add(partition_ms);
            (start < open && is_in_future).then_some(-1)
        }
    }

    /// Says whether it wrote a chunk.
    pub fn push(&mut self, table: &mut KeyValues, record: Record, now: Now) -> Result<bool, Error> {
        let Some(retention) = self.retention else { return Ok(false) };
        let start = record.ts.saturating_sub(record.ts.rem_euclid(retention.partition_ms));
        let opening = self.opening(start, retention.partition_ms, now);
        const RECORD_OVERHEAD_BYTES: usize = 32;
        let is_full = self.staged.len() + record.values.len() + RECORD_OVERHEAD_BYTES > CHUNK_BYTES;
        if let Some(step) = opening {
            self.flush(table)?;
            self.close_block(table)?;
            self.head.open.partition = self.head.open.partition.saturating_add_signed(step);
            let previous = self.head.partition_start.replace(start);
            let has_leapt = previous.is_some_and(|previous| previous < retention.leapt_before(start));
            let is_present = now.wall_ms.saturating_sub(start) < retention.partition_ms;
            self.expire(table, has_leapt && is_present)?;
        } else if is_full {
            self.flush(table)?;
        }
        let block = &mut self.head.open;
        (block.earliest, block.latest) = match block.rows {
            0 => (record.ts, record.ts),
            _ => (block.earliest.min(record.ts), block.latest.max(record.ts)),
        };
        block.rows += 1;
        self.head.rows += 1;
        self.kept += 1;
        Record { stream: "", ..record }.append_to(&mut self.staged);
        Ok(opening.is_some() || is_full)
    }

    pub fn flush(&mut self, table: &mut KeyValues) -> Result<(), Error> {
        let chunk = std::mem::take(&mut self.staged);
        if chunk.is_empty() {
            return Ok(());
        }
        table.put(Key(KeyKind::HistoryChunk, &self.stream, self.head.open.end_chunk), &chunk)?;
        self.head.open.end_chunk += 1;
        self.head.open.bytes += disk_bytes(chunk.len());
        self.head.bytes += disk_bytes(chunk.len());
        // Under a small cap, smaller blocks keep a drop from taking most of the history.
        let limit = self.retention.map_or(0, |retention| BLOCK_BYTES.min(retention.max_bytes / 16));
        if self.head.open.bytes >= limit {
            self.close_block(table)?;
        }
        Ok(())
    }

    fn close_block(&mut self, table: &mut KeyValues) -> Result<(), Error> {
        let Block { partition, end_chunk, rows, .. } = self.head.open;
        if rows > 0 {
            table.set(Key(KeyKind::HistoryBlock, &self.stream, end_chunk), &self.head.open)?;
            self.head.open = Block { partition, first_chunk: end_chunk, end_chunk, ..Block::default() };
        }
        Ok(())
    }

    /// Drops the partitions beyond `keep`. If the open one `may_be_wrong`, and began with a leap far past
    /// the whole retention, a wrong clock may have opened it. It then counts only once another follows.
    pub fn expire(&mut self, table: &mut KeyValues, may_be_wrong: bool) -> Result<(), Error> {
        let Some(retention) = self.retention else { return Ok(()) };
        let last_expired = self.head.open.partition.saturating_sub(retention.keep.into());
        let leapt_before = retention.leapt_before(self.head.partition_start.unwrap_or(0));
        let is_expired = |block: &Block| match block.partition.cmp(&last_expired) {
            Ordering::Less => true,
            Ordering::Equal => !may_be_wrong || block.earliest >= leapt_before,
            Ordering::Greater => false,
        };
        while last_expired > 0
            && let Some(rows) = self.remove_block(table, is_expired)?
        {
            self.expired += rows;
        }
        Ok(())
    }

    pub fn drop_oldest(&mut self, table: &mut KeyValues) -> Result<(), Error> {
        if self.head.bytes == self.head.open.bytes {
            self.flush(table)?;
            self.close_block(table)?;
        }
        self.dropped +=
            self.remove_block(table, |_| true)?.ok_or_else(|| Error::Damaged("rows are missing".into()))?;
        Ok(())
    }

    /// Removes the first block if it `is_chosen`, and says how many rows it had.
    fn remove_block(
        &mut self,
        table: &mut KeyValues,
        is_chosen: impl Fn(&Block) -> bool,
    ) -> Result<Option<u64>, Error> {
        let first = table.first(KeyKind::HistoryBlock, &self.stream, |entry| entry.decode::<Block>())?;
        let Some(block) = first.filter(is_chosen) else { return Ok(None) };
        table.remove_through(Key(KeyKind::HistoryChunk, &self.stream, block.end_chunk - 1))?;
        table.remove_through(Key(KeyKind::HistoryBlock, &self.stream, block.end_chunk))?;
        self.head.bytes = self.head.bytes.saturating_sub(block.bytes);
        self.head.rows = self.head.rows.saturating_sub(block.rows);
        Ok(Some(block.rows))
    }

    pub fn write_head(&mut self, table: &mut KeyValues) -> Result<(), Error> {
        match std::mem::replace(&mut self.written, self.head) == self.head {
            true => Ok(()),
            false => table.set(Key(KeyKind::HistoryHead, &self.stream, 0), &self.head),
        }
    }
}

/// A search of one stream's history, from `since` up to but not including `until`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HistoryQuery {
    pub stream: String,
    pub since: Option<i64>,
    pub until: Option<i64>,
    /// The previous page's `next` and `end`.
    pub after: Option<(u64, u64)>,
}

/// A small part of the answer, so that reading never holds the pipeline up.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct HistoryPage {
    /// Each row's time, and its values as a JSON object.
    pub rows: Vec<(i64, String)>,
    /// The chunk to go on from, if there is more.
    pub next: Option<u64>,
    /// The chunk that the search stops at. It is 0 if the stream has never had a row kept.
    pub end: u64,
}

impl HistoryQuery {
    pub(super) fn page(&self, store: &Committed) -> Result<HistoryPage, Error> {
        match store.get(Key(KeyKind::HistoryHead, &self.stream, 0))? {
            Some(head) => self.search(store, head),
            None => Ok(HistoryPage::default()),
        }
    }

    fn search(&self, store: &Committed, head: Head) -> Result<HistoryPage, Error> {
        const PAGE_BYTES: usize = 24 << 10;
        let times = self.since.unwrap_or(i64::MIN)..self.until.unwrap_or(i64::MAX);
        // The end is fixed by the first page, or a busy stream could outrun its reader for ever.
        let (next, end) = self.after.unwrap_or((0, head.open.end_chunk));
        let wanted = |block: &Block| {
            block.end_chunk > next && block.latest >= times.start && block.earliest < times.end
        };
        let from = Key(KeyKind::HistoryBlock, &self.stream, next);
        let full = store.find(from, |entry| Ok(Some(entry.decode()?).filter(wanted)))?;
        let (mut page, mut read_bytes) = (HistoryPage { end, ..HistoryPage::default() }, 0);
        let Some(block) = full.or(Some(head.open).filter(wanted)) else { return Ok(page) };
        store.find(Key(KeyKind::HistoryChunk, &self.stream, next.max(block.first_chunk)), |chunk| {
            if chunk.number >= end {
                return Ok(Some(()));
            }
            if chunk.number >= block.end_chunk || read_bytes >= PAGE_BYTES {
                page.next = Some(chunk.number);
                return Ok(Some(()));
            }
            read_bytes += chunk.body.len();
            let rows = Records(chunk.body).filter(|record| times.contains(&record.ts));
            page.rows.extend(rows.map(|record| (record.ts, record.values.to_owned())));
            Ok(None)
        })?;
        Ok(page)
    }
}
