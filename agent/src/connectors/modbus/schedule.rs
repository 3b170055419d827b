//! When a source is polled.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::time::Instant;

use super::source::ModbusSource;

/// How often an aligned source that waits looks whether the wall clock has been set.
const CLOCK_CHECK: Duration = Duration::from_secs(10);
/// A grid that is further than this from the wall clock's is laid anew.
const TOLERANCE: Duration = Duration::from_millis(20);

/// Polls keep to a grid on the monotonic clock, and never bunch up to catch up.
pub struct Schedule {
    every: Duration,
    is_aligned: bool,
    pub due: Instant,
}

/// Both clocks at one moment.
#[derive(Clone, Copy)]
pub struct Clocks {
    monotonic: Instant,
    since_epoch: Duration,
}

impl Clocks {
    pub fn read() -> Clocks {
        // If the thread was put aside between the readings, they would show a step that never was.
        let reading = |_| {
            let before = Instant::now();
            let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
            let monotonic = Instant::now();
            (monotonic - before, Clocks { monotonic, since_epoch })
        };
        let (_, quickest) = (0..3).map(reading).min_by_key(|(took, _)| *took).expect("there are readings");
        quickest
    }

    fn next_multiple(self, period: Duration) -> Instant {
        let past = Duration::from_nanos((self.since_epoch.as_nanos() % period.as_nanos()) as u64);
        self.monotonic + (period - past)
    }
}

impl Schedule {
    pub fn new(source: &ModbusSource, now: Clocks) -> Schedule {
        let due = if source.is_aligned { now.next_multiple(source.every) } else { now.monotonic };
        Schedule { every: source.every, is_aligned: source.is_aligned, due }
    }

    /// When to call [`Schedule::is_due`].
    pub fn wake_at(&self) -> Instant {
        if self.is_aligned { self.due.min(Instant::now() + CLOCK_CHECK) } else { self.due }
    }

    /// Follows a step of the wall clock first.
    pub fn is_due(&mut self, now: Clocks) -> bool {
        if self.is_aligned {
            let next = now.next_multiple(self.every);
            let distance = next.max(self.due) - next.min(self.due);
            let off = Duration::from_nanos((distance.as_nanos() % self.every.as_nanos()) as u64);
            if off.min(self.every - off) > TOLERANCE {
                self.due = next;
            }
        }
        self.due <= now.monotonic
    }

    /// Moves to the next time on the grid, and says how many were missed.
    pub fn advance(&mut self, now: Instant) -> u64 {
        let skipped =
            u32::try_from((now - self.due).as_nanos() / self.every.as_nanos()).unwrap_or(u32::MAX - 1);
        self.due += self.every * (skipped + 1);
        skipped.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn ms(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    #[test]
    fn polls_stay_on_their_grid() {
        let start = Instant::now();
        let mut schedule = Schedule { every: ms(100), is_aligned: false, due: start };
        assert_eq!(schedule.advance(start + ms(37)), 0);
        assert_eq!(schedule.due, start + ms(100));
        assert_eq!(schedule.advance(start + ms(450)), 3);
        assert_eq!(schedule.due, start + ms(500));
    }

    #[test]
    fn an_aligned_grid_follows_the_wall_clock_and_a_late_poll_stays_due() {
        let start = Instant::now();
        let at = |monotonic, wall| Clocks { monotonic: start + ms(monotonic), since_epoch: ms(wall) };
        let due = at(0, 7300).next_multiple(ms(1000));
        assert_eq!(due, start + ms(700));
        let mut schedule = Schedule { every: ms(1000), is_aligned: true, due };
        assert!(!schedule.is_due(at(699, 7999)));
        assert!(schedule.is_due(at(950, 8250)));
        schedule.advance(start + ms(950));
        // The clock is set back by 5.4 s.
        assert!(!schedule.is_due(at(1700, 3600)));
        assert_eq!(schedule.due, start + ms(2100));
    }
}
