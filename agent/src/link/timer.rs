//! A sleep that wakes the thread once.
//!
//! tokio's timer wheel wakes it again for each level that a sleep passes through, which is twice for one of
//! 64 ms or more. Waking is most of what a poll costs, so a wait that recurs goes to the kernel's own timer.

use std::future::pending;
use std::io;

use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::time::Instant;

#[derive(Default)]
pub struct Timer {
    /// A timerfd, made at the first sleep. It is read like a pipe.
    expiries: Option<pipe::Receiver>,
}

impl Timer {
    /// Sleeps until `end`, or for ever. Safe to cancel.
    pub async fn sleep_until(&mut self, end: Option<Instant>) {
        let Some(end) = end else { return pending().await };
        // The process may be out of file descriptors.
        if self.sleep_in_kernel(end).await.is_err() {
            tokio::time::sleep_until(end).await;
        }
    }

    async fn sleep_in_kernel(&mut self, end: Instant) -> io::Result<()> {
        let left = end.saturating_duration_since(Instant::now());
        // A time of zero would stop the timer.
        if left.is_zero() {
            tokio::task::coop::consume_budget().await;
            return Ok(());
        }
        let expiries = match &mut self.expiries {
            Some(expiries) => expiries,
            None => self.expiries.insert(create()?),
        };
        let it_value = Timespec::try_from(left).map_err(io::Error::other)?;
        let once = Itimerspec { it_interval: Timespec::default(), it_value };
        // This also forgets the expiry of a sleep that was cancelled.
        rustix::time::timerfd_settime(&*expiries, TimerfdTimerFlags::empty(), &once)?;
        // With room to spare, tokio knows that nothing is left, and does not try another read.
        expiries.read(&mut [0; 2 * size_of::<u64>()]).await.map(drop)
    }
}

fn create() -> io::Result<pipe::Receiver> {
    let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
    pipe::Receiver::from_owned_fd_unchecked(rustix::time::timerfd_create(TimerfdClockId::Monotonic, flags)?)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn a_sleep_is_never_short_even_after_one_was_cancelled() {
        let mut timer = Timer::default();
        for milliseconds in [0, 1, 20, 0, 5] {
            let cancelled = timer.sleep_until(Some(Instant::now() + Duration::from_millis(1)));
            tokio::select! {
                biased;
                () = cancelled => {}
                () = async {} => {}
            }
            tokio::time::sleep(Duration::from_millis(3)).await;
            let end = Instant::now() + Duration::from_millis(milliseconds);
            timer.sleep_until(Some(end)).await;
            assert!(Instant::now() >= end);
        }
        assert!(timer.expiries.is_some());
    }
}
