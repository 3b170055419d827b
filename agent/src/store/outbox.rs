//! One sink's queue of rows that its receiver has not accepted yet.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Error;
use super::committed::Committed;
use super::entry::{CHUNK_BYTES, Key, KeyKind, disk_bytes};
use super::table::KeyValues;
use crate::link::Chunk;
use crate::record::Records;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Head {
    /// The position of the first row that is still owed.
    first: u64,
    end: u64,
    bytes: u64,
}

/// Rows are stored in chunks, each under the position that follows its last row.
#[derive(Default)]
pub struct Queue {
    pub sink: String,
    head: Head,
    committed: Head,
    staged: Vec<u8>,
    staged_rows: u64,
    /// Rows lost to a cap since the last commit.
    pub dropped: u64,
    /// What was queued since the last commit, in bytes of disk.
    pub added_bytes: u64,
}

impl Queue {
    pub fn new(sink: &str) -> Queue {
        Queue { sink: sink.into(), ..Queue::default() }
    }

    pub fn load_all(store: &Committed) -> Result<Vec<Queue>, Error> {
        let mut queues = Vec::new();
        store.each(KeyKind::QueueHead, |entry| {
            let head = entry.decode()?;
            queues.push(Queue { head, committed: head, ..Queue::new(entry.name) });
            Ok(())
        })?;
        Ok(queues)
    }

    /// The positions of the committed rows that are still owed.
    pub fn backlog(&self) -> Range<u64> {
        self.committed.first..self.committed.end
    }

    pub fn bytes(&self) -> u64 {
        self.head.bytes
    }

    /// Says whether it wrote a chunk.
    pub fn push(&mut self, table: &mut KeyValues, record: &[u8]) -> Result<bool, Error> {
        let is_full = self.staged.len() + record.len() > CHUNK_BYTES;
        if is_full {
            self.flush(table)?;
        }
        self.staged.extend_from_slice(record);
        self.staged_rows += 1;
        Ok(is_full)
    }

    pub fn flush(&mut self, table: &mut KeyValues) -> Result<(), Error> {
        let chunk = std::mem::take(&mut self.staged);
        if chunk.is_empty() {
            return Ok(());
        }
        self.head.end += std::mem::take(&mut self.staged_rows);
        self.head.bytes += disk_bytes(chunk.len());
        self.added_bytes += disk_bytes(chunk.len());
        table.put(Key(KeyKind::QueueChunk, &self.sink, self.head.end), &chunk)
    }

    /// Forgets the rows before `position`.
    pub fn release(&mut self, table: &mut KeyValues, position: u64) -> Result<(), Error> {
        let position = position.min(self.head.end);
        if position > self.head.first {
            self.head.first = position;
            while self.remove_chunk(table, position)?.is_some() {}
        }
        Ok(())
    }

    pub fn drop_oldest(&mut self, table: &mut KeyValues) -> Result<(), Error> {
        let end =
            self.remove_chunk(table, u64::MAX)?.ok_or_else(|| Error::Damaged("rows are missing".into()))?;
        self.dropped += end.saturating_sub(self.head.first);
        self.head.first = end;
        Ok(())
    }

    /// Removes the first chunk if it ends at or before `limit`, and gives its end.
    fn remove_chunk(&mut self, table: &mut KeyValues, limit: u64) -> Result<Option<u64>, Error> {
        let first =
            table.first(KeyKind::QueueChunk, &self.sink, |chunk| Ok((chunk.number, chunk.body.len())))?;
        let Some((end, length)) = first.filter(|(end, _)| *end <= limit) else { return Ok(None) };
        table.remove_through(Key(KeyKind::QueueChunk, &self.sink, end))?;
        self.head.bytes = self.head.bytes.saturating_sub(disk_bytes(length));
        Ok(Some(end))
    }

    pub fn write_head(&mut self, table: &mut KeyValues) -> Result<(), Error> {
        match self.head == self.committed {
            true => Ok(()),
            false => table.set(Key(KeyKind::QueueHead, &self.sink, 0), &self.head),
        }
    }

    pub fn mark_committed(&mut self) {
        self.committed = self.head;
    }

    /// The committed rows from `position` to the end of its chunk.
    pub fn read(&self, store: &Committed, position: u64) -> Result<Option<Chunk>, Error> {
        let position = position.max(self.committed.first);
        if position >= self.committed.end {
            return Ok(None);
        }
        let found = store.find(Key(KeyKind::QueueChunk, &self.sink, position + 1), |chunk| {
            let mut records = Records(chunk.body);
            let rows = records.by_ref().count() as u64;
            let (Some(start), []) = (chunk.number.checked_sub(rows), records.0) else {
                return Err(Error::Damaged("a queued row is malformed".into()));
            };
            let first = start.max(position);
            records = Records(chunk.body);
            records.by_ref().take((first - start) as usize).for_each(drop);
            Ok(Some(Chunk { first, end: chunk.number, bytes: records.0.to_vec() }))
        })?;
        // A damaged key hides its chunk from a search, and no checksum is ever asked.
        match found {
            Some(rows) if rows.first == position => Ok(Some(rows)),
            _ => Err(Error::Damaged("queued rows are missing".into())),
        }
    }
}
