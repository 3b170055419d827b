//! The daemon's two clocks. Nothing else on the pipeline's thread reads the time.

use std::time::{Duration, Instant};

use weir_engine::time::{EARLIEST_SET_MS, Now};

use super::time_service::TimeService;

/// A smaller jump of the wall clock is followed without a word.
const STEP_MS: i64 = 1000;

pub struct Clock {
    origin: Instant,
    /// The wall clock at `origin`, by the latest reading.
    origin_wall_ms: i64,
    awaits_time_service: bool,
    time_service: TimeService,
}

impl Clock {
    pub fn new() -> Clock {
        let mut time_service = TimeService::watch();
        let awaits_time_service = time_service.is_awaited();
        Clock { origin: Instant::now(), origin_wall_ms: wall_ms(), awaits_time_service, time_service }
    }

    /// Follows the wall clock, and says how far it has stepped since the last call, if it has.
    pub fn follow(&mut self) -> Option<i64> {
        let before = Instant::now();
        let wall = wall_ms();
        let after = Instant::now();
        // If the thread was put aside between the readings, they would show a step that never was.
        if after - before > Duration::from_millis(2) {
            return None;
        }
        let shift = wall - self.at(after).wall_ms;
        // Rounding alone must not make the time go back and forth.
        if shift.abs() > 4 {
            self.origin_wall_ms += shift;
        }
        let step_ms = (shift.abs() >= STEP_MS).then_some(shift);
        if step_ms.is_some() {
            self.time_service.prompt();
        }
        self.awaits_time_service = self.time_service.is_awaited();
        step_ms
    }

    pub fn now(&self) -> Now {
        self.at(Instant::now())
    }

    pub fn at(&self, instant: Instant) -> Now {
        let since = instant.saturating_duration_since(self.origin);
        let monotonic_ms = since.as_secs() as i64 * 1000 + i64::from(since.subsec_millis());
        let wall_ms = self.origin_wall_ms + monotonic_ms;
        Now { wall_ms, monotonic_ms, synced: wall_ms >= EARLIEST_SET_MS && !self.awaits_time_service }
    }
}

fn wall_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
