//! The CPU time that the rows of one message may take.
//!
//! A function's work on one row is bounded, but a message may hold thousands of rows, and each may
//! cost as much as a rule's whole state. Past the watchdog's time the agent would be killed, and be
//! sent the same message again, for ever. Rows that are turned away reach no rule and no journal,
//! so a replay does not depend on this clock.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// The clock is not read for a message with fewer rows.
const ROWS_BETWEEN_CHECKS: u64 = 8;

pub struct CpuLimit {
    allowed: Duration,
    started: Option<Duration>,
    taken: u64,
    refused: u64,
}

impl CpuLimit {
    /// A sixth of the service's `WatchdogSec`.
    pub const OF_A_MESSAGE: Duration = Duration::from_secs(10);

    pub fn new(allowed: Duration) -> CpuLimit {
        CpuLimit { allowed, started: None, taken: 0, refused: 0 }
    }

    /// Whether another row may be taken. Once one is refused, all are.
    #[inline]
    pub fn admits_row(&mut self) -> bool {
        let is_check_due = (self.taken + 1).is_multiple_of(ROWS_BETWEEN_CHECKS);
        if self.refused > 0 || is_check_due && self.is_spent() {
            self.refused += 1;
            return false;
        }
        self.taken += 1;
        true
    }

    fn is_spent(&mut self) -> bool {
        let now = thread_cpu_time();
        now - *self.started.get_or_insert(now) > self.allowed
    }
}

/// Not the time that has passed, so that a busy machine or a slow disk costs no rows.
fn thread_cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).expect("CPU time is not negative")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_uses_up_the_limit_and_waiting_does_not() {
        let allowed = Duration::from_millis(50);
        let mut limit = CpuLimit::new(allowed);
        let admitted = |limit: &mut CpuLimit| (0..100).filter(|_| limit.admits_row()).count();
        assert_eq!(admitted(&mut limit), 100);
        std::thread::sleep(2 * allowed);
        assert_eq!(admitted(&mut limit), 100);
        let until = thread_cpu_time() + allowed;
        while thread_cpu_time() <= until {}
        let last = admitted(&mut limit) as u64;
        assert!(last < ROWS_BETWEEN_CHECKS);
        assert_eq!(limit.refused, 100 - last);
    }
}
