//! A sink's `expires`: how long a row may still be sent, written or served.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use weir_engine::config::item::{Item, Parsed, Section};

use super::Feed;
use crate::record::Record;

/// The deadline of a row that never expires.
pub const NEVER_MS: i64 = i64::MAX;

pub fn read(section: &Section) -> Parsed<Option<Duration>> {
    section.optional("expires", Item::period)
}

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

/// A time on the monotonic clock, for a timer.
pub fn instant_of(monotonic_ms: i64) -> tokio::time::Instant {
    let instant = tokio::time::Instant::now();
    let ahead_ms = monotonic_ms.saturating_sub(now().monotonic_ms);
    instant + Duration::from_millis(ahead_ms.max(0).unsigned_abs())
}

/// A row's time, and how far it can be trusted.
#[derive(Clone, Copy)]
pub struct RowTime {
    pub ts: i64,
    /// It came from this gateway's clock, before that was synchronised.
    pub is_unsynced: bool,
    /// The row is from before the sink's start.
    pub is_inherited: bool,
}

impl RowTime {
    /// A gateway with no battery starts with its clock where it stopped, so after a day without power
    /// an old row would look new. Such a clock can judge only the rows that it has dated since.
    fn tells_age(self, is_clock_synced: bool, now: Moment) -> bool {
        if self.is_inherited {
            return is_clock_synced && !self.is_unsynced && self.ts <= now.wall_ms;
        }
        is_clock_synced || self.is_unsynced
    }
}

/// Judges one sink's rows at one moment.
#[derive(Clone, Copy)]
pub struct Expiry {
    expires: Option<Duration>,
    now: Moment,
    is_clock_synced: bool,
    inherited_before: u64,
}

impl Expiry {
    pub fn of_feed(expires: Option<Duration>, feed: &Feed, now: Moment) -> Expiry {
        let is_clock_synced = feed.is_clock_synced();
        Expiry { expires, now, is_clock_synced, inherited_before: feed.inherited_before() }
    }

    /// For rows that have just been made.
    pub fn of_new_rows(expires: Duration, now: Moment, is_clock_synced: bool) -> Expiry {
        Expiry { expires: Some(expires), now, is_clock_synced, inherited_before: 0 }
    }

    pub fn time_of(&self, position: u64, record: &Record) -> RowTime {
        let is_inherited = position < self.inherited_before;
        RowTime { ts: record.ts, is_unsynced: record.unsynced, is_inherited }
    }

    /// When a row expires, on the monotonic clock. `None` if it has, or may have.
    pub fn deadline_ms(&self, time: RowTime) -> Option<i64> {
        let Some(expires) = self.expires else { return Some(NEVER_MS) };
        let age_ms = self.now.wall_ms.saturating_sub(time.ts).max(0);
        let left_ms = expires.as_millis() as i64 - age_ms;
        let is_fresh = left_ms > 0 && time.tells_age(self.is_clock_synced, self.now);
        is_fresh.then_some(self.now.monotonic_ms.saturating_add(left_ms))
    }

    pub fn row_deadline_ms(&self, position: u64, record: &Record) -> Option<i64> {
        self.deadline_ms(self.time_of(position, record))
    }
}
