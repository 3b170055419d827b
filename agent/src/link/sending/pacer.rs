//! Keeps a draining backlog within a receiver's rate limits.

use std::time::Duration;

use tokio::time::Instant;

use crate::link::peer::Rate;

/// Unused time that may be made up for, because timers are coarser than a high rate.
const SLACK: Duration = Duration::from_millis(5);

pub struct Pacer {
    rate: Rate,
    free_at: Option<Instant>,
}

impl Pacer {
    pub fn new(rate: Rate) -> Pacer {
        Pacer { rate, free_at: None }
    }

    /// When the next message may go, if not now.
    pub fn busy_until(&self) -> Option<Instant> {
        self.free_at.filter(|time| *time > Instant::now())
    }

    pub fn spend(&mut self, bytes: usize) {
        let share = |amount: usize, limit: Option<u64>| {
            limit.map(|limit| Duration::from_secs_f64(amount as f64 / limit as f64))
        };
        if let Some(cost) = share(1, self.rate.messages).max(share(bytes, self.rate.bytes)) {
            let now = Instant::now();
            self.free_at = Some(self.free_at.filter(|time| *time + SLACK > now).unwrap_or(now) + cost);
        }
    }
}
