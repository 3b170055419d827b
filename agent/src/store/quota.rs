//! Keeping rows within the outbox's cap, each history's cap and the disk, by dropping the oldest.

use weir_engine::units::MIB;

use super::entry::CHUNK_BYTES;
use super::history::Log;
use super::outbox::Queue;
use super::{Error, Store};

pub const COMMIT_BUDGET_BYTES: u64 = MIB;
/// Free space that rows may not take: commits need some to work in.
const HEADROOM_BYTES: u64 = MIB;
/// Rows may always take this much, so that a sink that keeps up loses nothing to a tight disk.
const LEAST_BYTES: u64 = MIB / 4;

#[derive(Default)]
pub struct Quota {
    pub outbox_bytes: u64,
    /// What the outbox and the history may take together, for the disk's sake.
    disk_bytes: u64,
    /// The most that they have taken. The file keeps that space until it is compacted.
    peak_bytes: u64,
    /// The size of the file at the start, which may be that of a backlog long dropped.
    pub inherited_bytes: u64,
    /// What they took at the last fold. Only a fold frees the pages of those that have gone since.
    folded_bytes: u64,
    available_bytes: u64,
    is_ample: bool,
}

impl Store {
    pub(super) fn measure_room(&mut self) {
        let row_bytes = self.row_bytes();
        let room = &mut self.quota;
        room.available_bytes = self.disk.available_bytes();
        let spare = room.available_bytes.saturating_sub(HEADROOM_BYTES);
        let was_ample = std::mem::replace(&mut room.is_ample, spare >= 2 * HEADROOM_BYTES);
        if room.is_ample && !was_ample {
            self.disk.hold_reserve(true);
        }
        room.peak_bytes = room.peak_bytes.max(row_bytes);
        // Half, since the count of a row's bytes is an estimate.
        room.disk_bytes = (row_bytes + spare / 2).max(room.peak_bytes).max(LEAST_BYTES);
    }

    /// Makes the open changes durable.
    pub(super) fn log_or_fold(&mut self) -> Result<(), Error> {
        // A fold needs room for all that the log holds, and takes time for all that it removes.
        let removed_bytes = self.quota.folded_bytes.saturating_sub(self.row_bytes());
        if self.quota.is_ample && removed_bytes < COMMIT_BUDGET_BYTES && self.table.log()? {
            return Ok(());
        }
        self.quota.folded_bytes = self.row_bytes();
        let wal_bytes = if self.quota.is_ample { self.disk.wal_bytes() } else { self.table.wal_bytes() };
        self.table.fold(wal_bytes)
    }

    pub fn disk_is_ample(&self) -> bool {
        self.quota.is_ample
    }

    pub fn outbox_bytes(&self) -> u64 {
        self.queues.iter().map(Queue::bytes).sum()
    }

    /// So many bytes of rows should start a commit. The pages that a transaction frees can be used
    /// only after it, so a small outbox or a tight disk needs small ones.
    pub fn commit_budget_bytes(&self) -> u64 {
        COMMIT_BUDGET_BYTES
            .min(self.quota.outbox_bytes / 4)
            .min(self.quota.available_bytes / 16)
            .max(32 << 10)
    }

    /// How much more the outbox can take before rows are dropped.
    pub fn outbox_room_bytes(&self) -> u64 {
        let under_cap = self.quota.outbox_bytes.saturating_sub(self.outbox_bytes());
        under_cap.min(self.quota.disk_bytes.saturating_sub(self.row_bytes()))
    }

    /// No more than dropping the oldest rows sets free is left.
    pub fn outbox_is_full(&self) -> bool {
        self.outbox_room_bytes() < (2 * CHUNK_BYTES as u64).min(self.outbox_bytes())
    }

    /// The disk is so nearly full that rows cannot take more of it.
    pub fn disk_is_tight(&self) -> bool {
        !self.quota.is_ample && self.quota.disk_bytes.saturating_sub(self.row_bytes()) < LEAST_BYTES
    }

    pub(super) fn row_bytes(&self) -> u64 {
        self.outbox_bytes() + self.logs.iter().map(Log::bytes).sum::<u64>()
    }

    /// After the disk was full: has the next commit drop enough of the oldest rows for later commits to
    /// work in their pages.
    pub fn shed(&mut self) {
        let shed_bytes = (self.row_bytes() / 4).min(2 * COMMIT_BUDGET_BYTES);
        self.quota.disk_bytes = (self.row_bytes() - shed_bytes).max(LEAST_BYTES);
        self.quota.peak_bytes = 0;
    }

    /// Gives the space of a drained backlog back. Call it straight after a commit.
    pub fn compact_if_drained(&mut self) -> Result<(), Error> {
        let (rows, peak) = (self.row_bytes(), self.quota.peak_bytes.max(self.quota.inherited_bytes / 2));
        // Compaction blocks while it moves what is left, so beside a large history the space is only reused.
        if peak >= 4 * MIB
            && rows <= (peak / 2).min(32 * MIB)
            && self.outbox_bytes() <= (peak / 8).min(2 * MIB)
        {
            (self.quota.peak_bytes, self.quota.inherited_bytes) = (rows, 0);
            self.table.compact()?;
        }
        Ok(())
    }

    pub(super) fn enforce_caps(&mut self) -> Result<(), Error> {
        while self.outbox_bytes() > self.quota.outbox_bytes {
            self.drop_from_outbox()?;
        }
        for sink in 0..self.sinks {
            let of_sink = |log: &&mut Log| log.retention.is_some_and(|retention| retention.sink == sink);
            while let (_, bytes @ 1..) = self.history_size(sink)
                && let Some(log) = self.logs.iter_mut().filter(of_sink).max_by_key(|log| log.bytes())
                && log.retention.is_some_and(|retention| bytes > retention.max_bytes)
            {
                log.drop_oldest(&mut self.table)?;
            }
        }
        // Somebody may have made room since the last commit.
        if self.row_bytes() > self.quota.disk_bytes
            && self.disk.available_bytes().saturating_sub(self.quota.available_bytes) > HEADROOM_BYTES
        {
            self.measure_room();
        }
        while self.row_bytes() > self.quota.disk_bytes {
            let largest_queue = self.queues.iter().map(Queue::bytes).max().unwrap_or(0);
            let is_left_behind = |log: &Log| log.retention.is_none() && log.bytes() > 0;
            match self.logs.iter_mut().max_by_key(|log| (is_left_behind(log), log.bytes())) {
                Some(log) if is_left_behind(log) || log.bytes() > largest_queue => {
                    log.drop_oldest(&mut self.table)?;
                }
                _ => self.drop_from_outbox()?,
            }
        }
        Ok(())
    }

    /// A removed sink loses its rows first, and then the sink with the largest backlog.
    fn drop_from_outbox(&mut self) -> Result<(), Error> {
        let holding = self.queues.iter_mut().enumerate().filter(|(_, queue)| queue.bytes() > 0);
        let behind = holding.max_by_key(|(sink, queue)| (*sink >= self.sinks, queue.bytes()));
        behind.map_or(Ok(()), |(_, queue)| queue.drop_oldest(&mut self.table))
    }
}
