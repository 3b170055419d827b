//! Noticing that a broker waits for acknowledgements.
//!
//! Many brokers cap their messages in flight below the window that we offer, and do not say so. Behind
//! the cap they queue a little and drop the rest, so we must commit early. But a broker at its cap is
//! as silent as one with nothing to send, and a commit at every silence would wear out the disk.
//!
//! A cap can only be the most messages that were ever in flight. So a silence at just that number earns
//! an early commit, and what follows its acknowledgements tells whether messages were held back.

use std::time::Duration;

use tokio::time::Instant;

/// The shortest silence that looks like a stall.
const SHORTEST_STALL: Duration = Duration::from_millis(50);
/// A stall is also this many times the usual gap between messages.
const GAPS_IN_A_STALL: u32 = 4;
/// Silence after so few messages is the usual thing. A cap this low is found at a regular commit.
const SMALLEST_GUESS: usize = 8;
/// One stall with messages behind it may be chance.
const STALLS_FOR_PROOF: u32 = 3;
/// Each false alarm makes the next wait four times as long, up to days.
const MAX_FALSE_ALARMS: u32 = 12;

pub struct StallDetector {
    /// How soon held-back messages follow the acknowledgements that make room for them.
    reaction: Duration,
    /// From this many on, the pipeline commits unasked.
    commit_threshold: usize,
    in_flight: usize,
    most_in_flight: usize,
    /// Since the last acknowledgements: how many messages came, and when the first and the last did.
    arrivals: u32,
    first_arrival: Instant,
    last_arrival: Instant,
    is_commit_requested: bool,
    /// When acknowledgements ended what may have been a stall.
    released_at: Option<Instant>,
    /// Stalls in a row that had messages behind them.
    stalls: u32,
    false_alarms: u32,
}

impl StallDetector {
    pub fn new(round_trip: Duration, commit_threshold: u32, now: Instant) -> Self {
        StallDetector {
            reaction: 2 * round_trip + SHORTEST_STALL,
            commit_threshold: commit_threshold as usize,
            in_flight: 0,
            most_in_flight: 0,
            arrivals: 0,
            first_arrival: now,
            last_arrival: now,
            is_commit_requested: false,
            released_at: None,
            stalls: 0,
            false_alarms: 0,
        }
    }

    pub fn received(&mut self, now: Instant) {
        if self.arrivals == 0 {
            self.first_arrival = now;
            self.judge_release();
        }
        self.arrivals = self.arrivals.saturating_add(1);
        self.last_arrival = now;
        self.in_flight += 1;
        if self.in_flight > self.most_in_flight {
            self.most_in_flight = self.in_flight;
            self.stalls = 0;
            self.false_alarms = 0;
        }
    }

    fn judge_release(&mut self) {
        if self.came_at_once(self.first_arrival) {
            self.stalls = self.stalls.saturating_add(1);
            self.false_alarms = 0;
        } else if self.released_at.is_some() {
            self.stalls = 0;
            self.false_alarms = MAX_FALSE_ALARMS.min(self.false_alarms + 1);
        }
    }

    fn came_at_once(&self, arrival: Instant) -> bool {
        self.released_at.is_some_and(|released_at| arrival <= released_at + self.reaction)
    }

    pub fn acknowledged(&mut self, count: usize, now: Instant) {
        let was_silent = self.is_commit_requested || now >= self.last_arrival + self.shortest_stall();
        self.released_at = if self.may_be_at_cap() && was_silent { Some(now) } else { None };
        self.in_flight = self.in_flight.saturating_sub(count);
        self.arrivals = 0;
        self.is_commit_requested = false;
    }

    fn may_be_at_cap(&self) -> bool {
        self.in_flight == self.most_in_flight && (1..self.commit_threshold).contains(&self.in_flight)
    }

    /// When to ask for a commit, unless a message comes first.
    pub fn deadline(&self) -> Option<Instant> {
        let is_plausible = self.in_flight >= SMALLEST_GUESS || self.stalls > 0;
        if self.is_commit_requested || !self.may_be_at_cap() || !is_plausible {
            return None;
        }
        // A whole cap of messages was waiting, so there may be many more.
        if self.cap().is_some() && self.came_at_once(self.last_arrival) {
            return Some(self.last_arrival);
        }
        Some(self.last_arrival + self.shortest_stall() * 4u32.pow(self.false_alarms))
    }

    fn shortest_stall(&self) -> Duration {
        let gap = (self.last_arrival - self.first_arrival) / self.arrivals.max(1);
        SHORTEST_STALL.max(GAPS_IN_A_STALL * gap)
    }

    pub fn commit_requested(&mut self) {
        self.is_commit_requested = true;
    }

    /// The broker's cap, while it keeps holding messages back.
    pub fn cap(&self) -> Option<usize> {
        (self.stalls >= STALLS_FOR_PROOF).then_some(self.most_in_flight)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTES: u64 = 10;
    const REGULAR_COMMITS: u64 = MINUTES * 12;

    #[derive(Debug, Default)]
    struct Outcome {
        commits: u64,
        longest_queue: usize,
        cap: Option<usize>,
    }

    /// A broker that gets `published(ms)` messages in each millisecond, and a pipeline that commits
    /// when asked or 5 s after a message.
    fn simulate(cap: usize, mut published: impl FnMut(u64) -> usize) -> Outcome {
        let start = Instant::now();
        let mut detector = StallDetector::new(Duration::from_millis(1), 4096, start);
        let mut outcome = Outcome::default();
        let mut queued = 0;
        let mut in_flight = 0;
        let mut commit_at = u64::MAX;
        for ms in 0..MINUTES * 60_000 {
            let now = start + Duration::from_millis(ms);
            queued += published(ms);
            while queued > 0 && in_flight < cap {
                queued -= 1;
                in_flight += 1;
                commit_at = commit_at.min(ms + 5000);
                detector.received(now);
            }
            outcome.longest_queue = outcome.longest_queue.max(queued);
            if detector.deadline().is_some_and(|deadline| deadline <= now) {
                detector.commit_requested();
                commit_at = commit_at.min(ms + 5);
            }
            if ms >= commit_at {
                detector.acknowledged(std::mem::take(&mut in_flight), now);
                commit_at = u64::MAX;
                outcome.commits += 1;
            }
        }
        Outcome { cap: detector.cap(), ..outcome }
    }

    #[test]
    fn it_keeps_up_with_a_cap_at_one_commit_for_each_cap_of_messages() {
        for (cap, gap_ms) in [(1, 50), (5, 20), (10, 5), (32, 100), (32, 20), (32, 1), (100, 1), (1000, 1)] {
            let outcome = simulate(cap, |ms| usize::from(ms % gap_ms == 0));
            let needed = MINUTES * 60_000 / gap_ms / cap as u64;
            assert!(outcome.longest_queue < 300 && outcome.commits <= needed, "{cap} {gap_ms} {outcome:?}");
            assert_eq!(outcome.cap, Some(cap), "{gap_ms}");
        }
    }

    #[test]
    fn without_a_cap_it_adds_hardly_a_commit() {
        for (burst, gap_ms) in [(1, 5), (1, 200), (1, 1000), (1, 5000), (30, 1000), (30, 5006), (200, 2500)] {
            let outcome = simulate(usize::MAX, |ms| if ms % gap_ms == 0 { burst } else { 0 });
            assert!(outcome.commits <= REGULAR_COMMITS + 15, "{burst} {gap_ms} {outcome:?}");
            assert_eq!(outcome.cap, None, "{burst} {gap_ms}");
        }
        let mut random = fastrand::Rng::with_seed(1);
        for gap_ms in [10, 100, 1000] {
            let outcome = simulate(usize::MAX, |_| usize::from(random.u32(..gap_ms) == 0));
            assert!(outcome.commits <= REGULAR_COMMITS + 15, "{gap_ms} {outcome:?}");
        }
    }
}
