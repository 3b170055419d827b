//! The durable side of the pipeline: saved state, sequence numbers, the outbox and the history.
//!
//! Everything that happens between two calls of [`Store::commit`] becomes durable at once or not at
//! all. After any error the store must be dropped and opened again, which returns to the last commit.

mod changes;
mod committed;
mod disk;
mod displaced;
mod entry;
mod error;
mod history;
mod journal;
mod outbox;
mod overlay;
mod quota;
mod table;
#[cfg(test)]
pub mod test_disk;
#[cfg(test)]
pub mod tests;
mod wal;
#[cfg(test)]
mod wal_tests;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use weir_engine::time::Now;

pub use self::changes::ENTRY_OVERHEAD_BYTES;
use self::disk::Files;
pub use self::disk::{Disk, ROLLED_BACK, StateDir, Stopped, WAL_BYTES};
use self::displaced::Displaced;
use self::entry::{CHUNK_BYTES, FORMAT, Key, KeyKind};
pub use self::error::Error;
use self::history::Log;
pub use self::history::{HistoryPage, HistoryQuery, Retention};
use self::outbox::Queue;
pub use self::quota::COMMIT_BUDGET_BYTES;
use self::quota::Quota;
use self::table::KeyValues;
pub use self::table::{LOGGED_COMMIT_BYTES, UNFOLDED_BYTES};
pub use self::wal::PAGE_BYTES;
use crate::link::Chunk;
use crate::record::{Record, Records};

/// Past this, rows that wait in memory move into the open transaction.
const STAGED_BYTES: usize = 128 << 10;

/// What the store holds in memory, apart from copies of the largest row or state record. Each sink with a
/// queue is one of the `buffers`, and so is each stream with a history.
pub fn memory_bytes(buffers: usize) -> usize {
    2 * disk::CACHE_BYTES + 2 * STAGED_BYTES.min(buffers * CHUNK_BYTES) + table::MEMORY_BYTES
}

/// Where each stream's rows go.
#[derive(Clone, Debug, Default)]
pub struct Arrangement {
    pub outbox_bytes: u64,
    /// The names of the sinks. Each has a queue, which stays empty for a history sink.
    pub sinks: Vec<String>,
    pub streams: Vec<Destinations>,
}

#[derive(Clone, Debug, Default)]
pub struct Destinations {
    pub stream: String,
    /// Indexes of [`Arrangement::sinks`].
    pub queues: Vec<usize>,
    pub history: Option<Retention>,
}

/// A row that has no number yet.
pub struct NewRow<'a> {
    /// An index of [`Arrangement::streams`].
    pub stream: usize,
    pub ts: i64,
    pub unsynced: bool,
    pub values: &'a str,
    pub now: Now,
    /// A sink that is not to get it.
    pub except: Option<usize>,
}

/// Whose saved state a record is part of.
#[derive(Clone, Copy)]
pub enum StateKind {
    /// Rules and rollups.
    Engine,
    /// The messages consumed from each broker, and the records of links.
    Link,
}

impl StateKind {
    fn kind(self) -> KeyKind {
        match self {
            StateKind::Engine => KeyKind::State,
            StateKind::Link => KeyKind::Seen,
        }
    }
}

/// What one sink gained and lost in a commit.
#[derive(Clone, Copy, Debug, Default)]
pub struct SinkChanges {
    pub added_bytes: u64,
    pub dropped: u64,
    pub kept: u64,
    pub expired: u64,
}

struct Stream {
    route: Destinations,
    log: Option<usize>,
    seq: u64,
    stored_seq: u64,
}

pub struct Store {
    table: KeyValues,
    // After the table, so that the directory stays locked until that is closed.
    disk: Arc<dyn Disk>,
    epoch: u32,
    is_new: bool,
    displaced: Vec<Displaced>,
    streams: Vec<Stream>,
    /// Those of the arrangement's sinks, then those that removed sinks left behind.
    queues: Vec<Queue>,
    sinks: usize,
    logs: Vec<Log>,
    quota: Quota,
    record: Vec<u8>,
    staged_bytes: usize,
}

impl Store {
    /// Takes the files that `disk` has opened.
    pub fn new(files: Files, disk: Arc<dyn Disk>, arrangement: &Arrangement) -> Result<Store, Error> {
        let mut table = KeyValues::open(files)?;
        let stored = table.committed();
        let epoch_key = Key(KeyKind::Epoch, "", 0);
        let found = stored.find(epoch_key, |entry| Ok(Some((entry.format, entry.decode()?))))?;
        let queues = Queue::load_all(stored)?;
        let logs = Log::load_all(stored)?;
        // It fits a signed 32-bit column at the receiver.
        let (format, epoch) = found.unwrap_or_else(|| (0, fastrand::u32(1..1 << 31)));
        if format == 1
            && let content @ [_, ..] = &table.wal_content()?[..]
        {
            // Format 1 has no log. This one is of a store that an older version has set aside without it.
            disk.keep_state(disk::WAL_FILE, content)?;
        }
        if format < FORMAT {
            // Every version reads the epoch first, so this is what makes an older one refuse the store.
            table.set(epoch_key, &epoch)?;
            table.fold(table.wal_bytes())?;
        }
        let mut store = Store {
            table,
            disk,
            epoch,
            is_new: found.is_none(),
            displaced: Vec::new(),
            streams: Vec::new(),
            queues,
            sinks: 0,
            logs,
            quota: Quota::default(),
            record: Vec::new(),
            staged_bytes: 0,
        };
        store.arrange(arrangement)?;
        store.measure_room();
        store.quota.inherited_bytes = store.disk.used_bytes();
        Ok(store)
    }

    /// Takes a new arrangement, straight after a commit. What a lower cap or `keep` drops goes with the next.
    pub fn arrange(&mut self, arrangement: &Arrangement) -> Result<(), Error> {
        for (index, sink) in arrangement.sinks.iter().enumerate() {
            let found = self.queues.iter().position(|queue| queue.sink == *sink).unwrap_or_else(|| {
                self.queues.push(Queue::new(sink));
                self.queues.len() - 1
            });
            self.queues.swap(index, found);
        }
        (self.sinks, self.quota.outbox_bytes) = (arrangement.sinks.len(), arrangement.outbox_bytes);
        self.logs.iter_mut().for_each(|log| log.retention = None);
        self.streams.clear();
        for route in &arrangement.streams {
            let seq = self.table.committed().get(Key(KeyKind::Sequence, &route.stream, 0))?.unwrap_or(0);
            let log = route.history.map(|retention| self.keep_history(&route.stream, retention));
            self.streams.push(Stream { route: route.clone(), log, seq, stored_seq: seq });
        }
        self.logs.iter_mut().try_for_each(|log| log.expire(&mut self.table, true))
    }

    fn keep_history(&mut self, stream: &str, retention: Retention) -> usize {
        let index = self.logs.iter().position(|log| log.stream == stream).unwrap_or_else(|| {
            self.logs.push(Log::new(stream));
            self.logs.len() - 1
        });
        self.logs[index].retention = Some(retention);
        index
    }

    pub fn epoch(&self) -> u32 {
        self.epoch
    }

    /// Whether it had never been opened before.
    pub fn is_new(&self) -> bool {
        self.is_new
    }

    /// Whether its log ended in a commit that was not whole. Ask before the first commit.
    pub fn is_rolled_back(&self) -> bool {
        self.table.committed().is_rolled_back
    }

    /// Numbers a row and queues it for each of its sinks.
    pub fn append(&mut self, row: NewRow) -> Result<(), Error> {
        let NewRow { stream, ts, unsynced, values, now, except } = row;
        let Stream { route, log, seq, .. } = &mut self.streams[stream];
        let queues = route.queues.iter().filter(|queue| Some(**queue) != except);
        let log = log.filter(|_| route.history.map(|retention| retention.sink) != except);
        let copies = queues.clone().count() + usize::from(log.is_some());
        *seq += u64::from(copies > 0);
        let record = Record { stream: &route.stream, seq: *seq, ts, unsynced, values };
        self.record.clear();
        record.append_to(&mut self.record);
        let mut grew = false;
        for &queue in queues {
            grew |= self.queues[queue].push(&mut self.table, &self.record)?;
        }
        if let Some(log) = log {
            grew |= self.logs[log].push(&mut self.table, record, now)?;
        }
        // A few buffers are bounded by the chunk size. Many, or a very large row, need this.
        self.staged_bytes += self.record.len() * copies;
        let buffers_are_few = (self.sinks + self.logs.len()) * CHUNK_BYTES <= STAGED_BYTES;
        if self.record.len() > CHUNK_BYTES || !buffers_are_few && self.staged_bytes > STAGED_BYTES {
            return self.flush();
        }
        if grew { self.enforce_caps() } else { Ok(()) }
    }

    /// Uses up the number of a row that cannot be kept, so that the gap shows upstream.
    pub fn skip(&mut self, stream: usize) {
        self.streams[stream].seq += 1;
    }

    /// Forgets a sink's rows before `position`.
    pub fn release(&mut self, sink: usize, position: u64) -> Result<(), Error> {
        self.queues[sink].release(&mut self.table, position)
    }

    /// Adds a record to an owner's saved state. A whole one replaces those before it.
    pub fn save(&mut self, state: StateKind, owner: &str, record: &[u8], whole: bool) -> Result<(), Error> {
        if whole {
            self.forget(state, owner)?;
        }
        journal::append(&mut self.table, state.kind(), owner, record)
    }

    pub fn forget(&mut self, state: StateKind, owner: &str) -> Result<(), Error> {
        self.table.remove_series(state.kind(), owner)
    }

    /// Who has committed records, and how many bytes of them.
    pub fn owners(&self, state: StateKind) -> Result<BTreeMap<String, u64>, Error> {
        journal::owners(self.table.committed(), state.kind())
    }

    /// Visits an owner's committed records in the order they were saved, until `visit` fails.
    pub fn restore<E>(
        &self,
        state: StateKind,
        owner: &str,
        visit: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<Result<(), E>, Error> {
        journal::read(self.table.committed(), state.kind(), owner, visit)
    }

    /// Makes everything so far durable. If nothing changed, it writes nothing and gives false.
    pub fn commit(&mut self) -> Result<bool, Error> {
        self.flush()?;
        for stream in self.streams.iter_mut().filter(|stream| stream.seq != stream.stored_seq) {
            self.table.set(Key(KeyKind::Sequence, &stream.route.stream, 0), &stream.seq)?;
            stream.stored_seq = stream.seq;
        }
        self.queues.iter_mut().try_for_each(|queue| queue.write_head(&mut self.table))?;
        self.logs.iter_mut().try_for_each(|log| log.write_head(&mut self.table))?;
        let wrote = self.table.has_changes();
        if wrote {
            self.log_or_fold()?;
        }
        self.queues.iter_mut().for_each(Queue::mark_committed);
        self.record.clear();
        self.record.shrink_to(CHUNK_BYTES);
        self.measure_room();
        Ok(wrote)
    }

    /// Leaves the whole store in redb's file, for a backup or another version. Call it straight after a commit.
    pub fn close(mut self) -> Result<(), Error> {
        if self.table.wal_bytes() > 0 { self.table.fold(0) } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<(), Error> {
        self.queues.iter_mut().try_for_each(|queue| queue.flush(&mut self.table))?;
        self.logs.iter_mut().try_for_each(|log| log.flush(&mut self.table))?;
        self.staged_bytes = 0;
        self.enforce_caps()
    }

    /// What has happened to each sink since the last call. A last entry sums those that were removed.
    pub fn take_changes(&mut self) -> Vec<SinkChanges> {
        let mut all = vec![SinkChanges::default(); self.sinks + 1];
        for (sink, queue) in self.queues.iter_mut().enumerate() {
            let change = &mut all[sink.min(self.sinks)];
            change.added_bytes += std::mem::take(&mut queue.added_bytes);
            change.dropped += std::mem::take(&mut queue.dropped);
        }
        for log in &mut self.logs {
            let change = &mut all[log.retention.map_or(self.sinks, |retention| retention.sink)];
            change.dropped += std::mem::take(&mut log.dropped);
            change.kept += std::mem::take(&mut log.kept);
            change.expired += std::mem::take(&mut log.expired);
        }
        all
    }

    /// The positions of a sink's committed rows.
    pub fn backlog(&self, sink: usize) -> Range<u64> {
        self.queues[sink].backlog()
    }

    pub fn backlog_bytes(&self, sink: usize) -> u64 {
        self.queues[sink].bytes()
    }

    /// The first committed rows of a sink at or after `position`.
    pub fn read(&self, sink: usize, position: u64) -> Result<Option<Chunk>, Error> {
        self.queues[sink].read(self.table.committed(), position)
    }

    /// The time of the first committed row of a sink at or after `position`.
    pub fn time_at(&self, sink: usize, position: u64) -> Option<i64> {
        Some(Records(&self.read(sink, position).ok()??.bytes).next()?.ts)
    }

    /// The sinks that are no longer configured and have rows queued, with how many.
    pub fn left_behind(&self) -> impl Iterator<Item = (&str, u64)> {
        let rows = |queue: &Queue| queue.backlog().end - queue.backlog().start;
        let removed = self.queues[self.sinks..].iter().map(move |queue| (queue.sink.as_str(), rows(queue)));
        removed.filter(|(_, rows)| *rows > 0)
    }

    /// The rows and bytes that a history sink holds.
    pub fn history_size(&self, sink: usize) -> (u64, u64) {
        let logs =
            self.logs.iter().filter(|log| log.retention.is_some_and(|retention| retention.sink == sink));
        logs.fold((0, 0), |(rows, bytes), log| (rows + log.rows(), bytes + log.bytes()))
    }

    pub fn history(&self, query: &HistoryQuery) -> Result<HistoryPage, Error> {
        query.page(self.table.committed())
    }
}
