//! How fast a sink's queue would grow in an outage.

/// Roughly how far back the rate is averaged.
const MEMORY_MS: f64 = 600_000.0;
/// At a start every device is polled at once, and brokers hand over what they have queued.
const CATCH_UP_MS: i64 = 15_000;

#[derive(Default)]
pub struct FillRate {
    bytes: f64,
    ms: f64,
    started_ms: i64,
    /// When rows last came.
    added_ms: i64,
    /// The longest recent wait for rows. One poll of many devices may take several commits.
    gap_ms: f64,
    has_caught_up: bool,
}

impl FillRate {
    pub fn since(started_ms: i64) -> FillRate {
        FillRate { started_ms, added_ms: started_ms, ..FillRate::default() }
    }

    pub fn add(&mut self, bytes: u64, now_ms: i64) {
        if bytes == 0 {
            return;
        }
        if !self.has_caught_up && self.bytes > 0.0 && now_ms - self.started_ms >= CATCH_UP_MS {
            self.has_caught_up = true;
            self.bytes = 0.0;
            self.ms = 0.0;
        }
        let gap_ms = (now_ms - self.added_ms) as f64;
        let fade = fade(gap_ms);
        self.added_ms = now_ms;
        self.gap_ms = gap_ms.max(self.gap_ms * fade);
        self.bytes = self.bytes * fade + bytes as f64;
        self.ms = self.ms * fade + gap_ms;
    }

    pub fn bytes_an_hour(&self, now_ms: i64) -> f64 {
        // The wait for the next poll is no silence.
        let usual_ms = if self.has_caught_up { self.gap_ms } else { 0.0 };
        let quiet_ms = ((now_ms - self.added_ms) as f64 - usual_ms).max(0.0);
        let fade = fade(quiet_ms);
        3_600_000.0 * self.bytes * fade / (self.ms * fade + quiet_ms).max(1.0)
    }
}

fn fade(elapsed_ms: f64) -> f64 {
    MEMORY_MS / (MEMORY_MS + elapsed_ms)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_burst_at_a_start_does_not_count_once_the_rate_is_known() {
        for period_ms in [1000, 10_000, 60_000] {
            let mut rate = FillRate::since(0);
            rate.add(1_000_000, 100);
            for now_ms in (1..).map(|poll| 100 + poll * period_ms).take_while(|now_ms| *now_ms < 200_000) {
                rate.add(period_ms as u64, now_ms);
                for later_ms in [now_ms, now_ms + period_ms] {
                    let bytes_a_ms = rate.bytes_an_hour(later_ms) / 3_600_000.0;
                    assert!(now_ms < CATCH_UP_MS || (bytes_a_ms - 1.0).abs() < 0.001, "{bytes_a_ms}");
                }
            }
            assert!(rate.bytes_an_hour(36_000_000) < 3600.0);
        }
    }
}
