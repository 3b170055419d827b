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
}

impl Backoff {
    /// Notes a failure, and says when to try again.
    pub fn failed(&mut self) -> Instant {
        let wait =
            (self.failing_since.get_or_insert_with(Instant::now).elapsed() / 4).clamp(SHORTEST, LONGEST);
        // A fleet that lost its broker at one moment must not come back at one moment.
        Instant::now() + wait.mul_f32(0.75 + fastrand::f32() / 4.0)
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
