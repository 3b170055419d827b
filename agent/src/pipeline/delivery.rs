//! The pipeline's side of each sink: its feed, and what it has sent and lost.

use std::collections::{HashMap, VecDeque};

use super::fill_rate::FillRate;
use crate::link::{Feed, FeedControl, InputQueue};
use crate::observe::text::counted;
use crate::rate_limit::{RateLimit, TokenBucket};
use crate::setup::Setup;
use crate::store::{Error, Store};

const LOSS_REPORTS: RateLimit = RateLimit { burst: 1, period_ms: 60_000 };
/// The wait of a backlog is known to this step, for so many steps. That is past the health's limit.
const MARK_MS: i64 = 5000;
const MAX_MARKS: usize = 16;

/// The rows before the position `end` were queued by about `at_ms`.
struct Mark {
    end: u64,
    at_ms: i64,
}

#[derive(Default)]
pub struct Delivery {
    name: String,
    feed: Option<FeedControl>,
    pub dropped: u64,
    /// For a history: the rows that it took, and those whose partition ran out.
    pub kept: u64,
    pub expired: u64,
    /// How many of `dropped` have been announced.
    reported: u64,
    reports: TokenBucket,
    pub fill_rate: FillRate,
    marks: VecDeque<Mark>,
    /// The positions that were queued at the last commit.
    backlog: std::ops::Range<u64>,
}

impl Delivery {
    /// The position of the first row that the receiver lacks, which the store may not know yet.
    fn accepted(&self) -> u64 {
        self.feed.as_ref().map_or(0, FeedControl::accepted)
    }

    pub fn first_waiting(&self) -> u64 {
        self.feed.as_ref().map_or(0, FeedControl::first_waiting)
    }

    /// How long the row at a position has been queued. Its own time cannot say, as a device sets that.
    pub fn wait_ms(&self, position: u64, now_ms: i64) -> u64 {
        let mark = self.marks.iter().find(|mark| position < mark.end);
        mark.map_or(0, |mark| now_ms.abs_diff(mark.at_ms))
    }

    fn mark(&mut self, backlog: std::ops::Range<u64>, now_ms: i64) {
        self.marks.retain(|mark| backlog.start < mark.end && mark.end <= backlog.end);
        match self.marks.back_mut() {
            Some(last) if last.end == backlog.end || now_ms - last.at_ms < MARK_MS => last.end = backlog.end,
            _ => self.marks.push_back(Mark { end: backlog.end, at_ms: now_ms }),
        }
        if self.marks.len() > MAX_MARKS {
            // The first stays, to give the whole wait of a sink that takes nothing.
            self.marks.remove(1);
        }
    }
}

/// In the order of the config's sinks.
#[derive(Default)]
pub struct Deliveries {
    pub sinks: Vec<Delivery>,
    /// Rows of removed sinks that were dropped to make room.
    pub left_behind_dropped: u64,
}

impl Deliveries {
    pub fn configure(&mut self, setup: &Setup, now_ms: i64) {
        let mut old: HashMap<_, _> = self.sinks.drain(..).map(|sink| (sink.name.clone(), sink)).collect();
        for sink in &setup.wiring.sinks {
            let new = || Delivery {
                name: sink.name.clone(),
                fill_rate: FillRate::since(now_ms),
                ..Delivery::default()
            };
            self.sinks.push(old.remove(&sink.name).unwrap_or_else(new));
        }
    }

    pub fn index_of(&self, name: &str) -> Option<usize> {
        self.sinks.iter().position(|sink| sink.name == name)
    }

    /// A feed that takes over from the sink's last one.
    pub fn attach(&mut self, name: &str, input_queue: &InputQueue, epoch: u32) -> Option<Feed> {
        let sink = self.sinks.iter_mut().find(|sink| sink.name == name)?;
        let (feed, control) = Feed::new(input_queue, epoch, sink.accepted());
        sink.feed = Some(control);
        Some(feed)
    }

    /// Counts the rows of a store that is being replaced as dropped, and gives their number. Positions in
    /// the old store mean nothing in a new one, so every sink needs a new feed.
    pub fn abandon_backlogs(&mut self) -> u64 {
        let mut total = 0;
        for sink in &mut self.sinks {
            let backlog = std::mem::take(&mut sink.backlog);
            let rows = backlog.end.saturating_sub(backlog.start.max(sink.accepted()));
            sink.dropped += rows;
            // The store's own error says why.
            sink.reported += rows;
            sink.feed = None;
            total += rows;
        }
        total
    }

    pub fn note_backlogs(&mut self, store: &Store) {
        for (index, sink) in self.sinks.iter_mut().enumerate() {
            sink.backlog = store.backlog(index);
        }
    }

    /// Lets the store forget what receivers have accepted, and says whether there was any.
    pub fn release(&self, store: &mut Store, is_for_commit: bool) -> Result<bool, Error> {
        let mut any = false;
        for (sink, feed) in self.feeds() {
            let accepted = if is_for_commit { feed.take_accepted() } else { feed.accepted() };
            any |= accepted > store.backlog(sink).start;
            store.release(sink, accepted)?;
        }
        Ok(any)
    }

    pub fn fill(&self, store: &Store) -> Result<(), Error> {
        self.feeds()
            .try_for_each(|(sink, feed)| feed.fill(store.backlog(sink), |from| store.read(sink, from)))
    }

    pub fn set_clock_synced(&self, is_synced: bool) {
        self.feeds().for_each(|(_, feed)| feed.set_clock_synced(is_synced));
    }

    fn feeds(&self) -> impl Iterator<Item = (usize, &FeedControl)> {
        self.sinks.iter().enumerate().filter_map(|(index, sink)| Some((index, sink.feed.as_ref()?)))
    }

    /// Counts what a commit added and dropped.
    pub fn count_changes(&mut self, store: &mut Store, now_ms: i64) {
        for (index, sink) in self.sinks.iter().enumerate() {
            let backlog = store.backlog(index);
            if backlog != sink.backlog {
                let left = counted(backlog.start.saturating_sub(sink.backlog.start), "row");
                let queued = backlog.end - backlog.start;
                tracing::debug!("sink {}: {left} left its queue, which now holds {queued}", sink.name);
            }
        }
        self.note_backlogs(store);
        let mut changes = store.take_changes();
        self.left_behind_dropped += changes.pop().map_or(0, |removed| removed.dropped);
        for (index, (sink, change)) in self.sinks.iter_mut().zip(changes).enumerate() {
            sink.fill_rate.add(change.added_bytes, now_ms);
            sink.mark(store.backlog(index), now_ms);
            sink.kept += change.kept;
            sink.expired += change.expired;
            sink.dropped += change.dropped;
        }
    }

    /// The sinks whose losses are due to be reported, with how many rows.
    pub fn unreported_losses(&mut self, now_ms: i64) -> Vec<(usize, u64)> {
        let mut losses = Vec::new();
        for (index, sink) in self.sinks.iter_mut().enumerate() {
            if sink.dropped > sink.reported && sink.reports.take(LOSS_REPORTS, now_ms) {
                losses.push((index, sink.dropped - sink.reported));
                sink.reported = sink.dropped;
            }
        }
        losses
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_passes_a_minute_only_for_a_sink_that_falls_behind() {
        // Twenty rows come each second, and the sink takes so many.
        let wait_after = |seconds: u64, taken_a_second: u64| {
            let mut sink = Delivery::default();
            for second in 1..=seconds {
                sink.mark(taken_a_second * (second - 1)..20 * second, 1000 * second as i64);
            }
            assert!(sink.marks.len() <= MAX_MARKS);
            sink.wait_ms(taken_a_second * (seconds - 1), 1000 * seconds as i64)
        };
        assert!(wait_after(3600, 20) <= MARK_MS as u64);
        assert!(wait_after(300, 19) < 60_000);
        assert!(wait_after(3600, 19) > 60_000);
        assert_eq!(wait_after(3600, 0), 3_599_000);
    }
}
