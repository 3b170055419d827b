//! When the next commit starts. Times are monotonic milliseconds.

use crate::budget::flash::FORCED_PERIOD_MS;
use crate::rate_limit::{RateLimit, TokenBucket};

/// The limit on commits that a short `max_delay` forces.
const FORCED: RateLimit = RateLimit { burst: 600, period_ms: FORCED_PERIOD_MS };

#[derive(Default)]
pub struct Schedule {
    pub interval_ms: i64,
    regular: Option<i64>,
    forced: Option<i64>,
    /// Of the rows that wait.
    pub bytes: u64,
    forced_commits: TokenBucket,
}

impl Schedule {
    /// Something is to be committed within the interval.
    pub fn change(&mut self, now: i64) {
        self.regular.get_or_insert(now + self.interval_ms);
    }

    pub fn row(&mut self, now: i64, max_delay_ms: i64, bytes: usize) {
        self.change(now);
        self.bytes += bytes as u64;
        if max_delay_ms < self.interval_ms {
            self.forced = Some(self.forced.unwrap_or(i64::MAX).min(now + max_delay_ms));
        }
    }

    pub fn due(&self) -> Option<i64> {
        let allowed = self.forced_commits.ready_at_ms(FORCED);
        self.regular.into_iter().chain(self.forced.map(|forced| forced.max(allowed))).min()
    }

    /// A commit has taken everything, or a rollback has.
    pub fn clear(&mut self, now: i64) {
        let was_forced =
            self.due().is_some_and(|due| due <= now) && self.regular.is_some_and(|due| due > now);
        if was_forced {
            self.forced_commits.take(FORCED, now);
        }
        self.regular = None;
        self.forced = None;
        self.bytes = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_item_sets_the_time() {
        let mut schedule = Schedule { interval_ms: 5000, ..Schedule::default() };
        assert_eq!(schedule.due(), None);
        schedule.change(100);
        schedule.row(200, 60_000, 10);
        assert_eq!(schedule.due(), Some(5100));
        schedule.row(300, 20, 10);
        schedule.row(310, 20, 10);
        assert_eq!(schedule.due(), Some(320));
    }

    #[test]
    fn a_storm_of_alarms_commits_once_a_second_after_its_burst() {
        let mut schedule = Schedule { interval_ms: 5000, ..Schedule::default() };
        let mut commits = 0;
        for now in (0..3_600_000).step_by(10) {
            schedule.row(now, 20, 10);
            if schedule.due().is_some_and(|due| due <= now) {
                schedule.clear(now);
                commits += 1;
            }
        }
        assert!((3600..=3600 + FORCED.burst).contains(&commits), "{commits}");
    }
}
