//! Where rows go. A sink reads its own feed at its own pace, and a row leaves the outbox only once
//! the receiver has it, or the sink has set it aside and counted it.

pub mod omissions;
pub mod pacer;
pub mod packer;
pub mod triage;

use tokio::select;
use tokio::time::{Instant, sleep_until};

use super::{Feed, Reporter, Stop};

/// Of any message, where the protocol has topics.
pub const MAX_TOPIC_BYTES: usize = 1024;

/// Waits for a row. False once the sink is to stop and has nothing left.
pub async fn has_work(feed: &mut Feed, stop: &Stop) -> bool {
    select! {
        () = feed.wait() => true,
        () = stop.requested() => feed.peek().await.is_some(),
    }
}

/// Waits after a failure. False if the sink is to stop instead.
pub async fn rests_until(time: Instant, stop: &Stop) -> bool {
    select! {
        biased;
        () = stop.requested() => false,
        () = sleep_until(time) => true,
    }
}

pub fn note_accepted(reporter: &Reporter, rows: usize) {
    reporter.up();
    reporter.reading();
    reporter.count("rows_sent", rows as u64);
}
