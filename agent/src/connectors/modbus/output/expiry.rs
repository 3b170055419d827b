//! How long a row may still be written or served.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// Both clocks, in milliseconds.
#[derive(Clone, Copy)]
pub struct Moment {
    pub wall_ms: i64,
    pub monotonic_ms: i64,
}

pub fn now() -> Moment {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    let monotonic_ms = ORIGIN.elapsed().as_millis() as i64;
    Moment { wall_ms: jiff::Timestamp::now().as_millisecond(), monotonic_ms }
}

/// What is known of the clock and of a row, apart from the row's time.
#[derive(Clone, Copy)]
pub struct Circumstances {
    pub is_clock_synced: bool,
    /// The row is from before a restart.
    pub is_inherited: bool,
    /// Its time came from this gateway's clock, before that was synchronised.
    pub is_row_unsynced: bool,
}

impl Circumstances {
    /// A gateway with no battery starts with its clock where it stopped, so after a day without power
    /// an old row would look new. Such a clock can judge only the rows that it has dated since.
    fn tell_age(self, ts: i64, now: Moment) -> bool {
        if self.is_inherited {
            return self.is_clock_synced && !self.is_row_unsynced && ts <= now.wall_ms;
        }
        self.is_clock_synced || self.is_row_unsynced
    }
}

/// When a row with the time `ts` expires, on the monotonic clock. `None` if it has, or may have.
pub fn deadline_ms(ts: i64, circumstances: Circumstances, expires: Duration, now: Moment) -> Option<i64> {
    let left_ms = expires.as_millis() as i64 - now.wall_ms.saturating_sub(ts).max(0);
    let is_fresh = left_ms > 0 && circumstances.tell_age(ts, now);
    is_fresh.then_some(now.monotonic_ms.saturating_add(left_ms))
}
