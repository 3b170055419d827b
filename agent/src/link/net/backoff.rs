//! When to try again.

use std::time::Duration;

use tokio::time::Instant;

const SHORTEST: Duration = Duration::from_millis(250);
const LONGEST: Duration = Duration::from_secs(60);

/// Waits a quarter as long as the trouble has lasted, so a short outage costs little more than
/// itself and a long one costs an attempt a minute.
#[derive(Default)]
pub struct Backoff {
    failing_since: Option<Instant>,
    is_in_a_crowd: bool,
}

impl Backoff {
    /// For a peer that a whole fleet loses at one moment, with several connections from each gateway. It
    /// waits up to twice as long, to spread them further.
    pub fn in_a_crowd() -> Backoff {
        Backoff { failing_since: None, is_in_a_crowd: true }
    }

    /// Notes a failure, and says when to try again.
    pub fn failed(&mut self) -> Instant {
        let lasted = self.failing_since.get_or_insert_with(Instant::now).elapsed();
        Instant::now() + self.wait(lasted, fastrand::f32())
    }

    /// `chance` is from 0 to 1. It keeps those who failed together from coming back together.
    fn wait(&self, lasted: Duration, chance: f32) -> Duration {
        if self.is_in_a_crowd {
            (lasted / 2).clamp(SHORTEST, LONGEST).mul_f32(1.0 - chance / 2.0)
        } else {
            (lasted / 4).clamp(SHORTEST, LONGEST).mul_f32(1.0 - chance / 4.0)
        }
    }

    pub fn succeeded(&mut self) {
        self.failing_since = None;
    }
}

/// Without a time, sleeps for ever.
pub async fn sleep_until(time: Option<Instant>) {
    match time {
        Some(time) => tokio::time::sleep_until(time).await,
        None => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_minute_or_more_no_second_has_the_connects_of_a_fifth_of_the_fleet() {
        const GATEWAYS: usize = 1000;
        const CONNECTIONS_EACH: usize = 3;
        let mut random = fastrand::Rng::with_seed(1);
        for outage in [60, 75, 100, 600, 86_400].map(Duration::from_secs) {
            let mut connects = [0; LONGEST.as_secs() as usize];
            for _ in 0..GATEWAYS * CONNECTIONS_EACH {
                let mut lasted = Duration::ZERO;
                while lasted < outage {
                    lasted += Backoff::in_a_crowd().wait(lasted, random.f32());
                }
                connects[(lasted - outage).as_secs() as usize] += 1;
            }
            assert!(connects.iter().all(|count| *count <= GATEWAYS / 5), "{outage:?}: {connects:?}");
        }
    }
}
