//! How long a row may still be used.

use std::sync::LazyLock;
use std::time::Instant;

use weir_engine::time::{EARLIEST_SET_MS, Now};

use crate::record::Record;

pub fn now() -> Now {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    let wall_ms = jiff::Timestamp::now().as_millisecond();
    Now { wall_ms, monotonic_ms: ORIGIN.elapsed().as_millis() as i64, synced: wall_ms >= EARLIEST_SET_MS }
}

/// When a row expires, on the monotonic clock. `None` if it has.
pub fn deadline_ms(record: &Record, expires_ms: i64, now: Now) -> Option<i64> {
    let left_ms = expires_ms - now.wall_ms.saturating_sub(record.ts).max(0);
    (left_ms > 0).then_some(now.monotonic_ms + left_ms)
}
