//! What connectors have in common, and what they exchange with the pipeline.
//!
//! A [`Link`] is a task on the one async thread. The pipeline, which owns the engine and the store,
//! blocks on a thread of its own. LinkInput reaches it through the [`InputQueue`], rows come back through a
//! [`Feed`] for each sink, and a link tells how it is doing through a [`Reporter`].

pub mod expiry;
mod feed;
mod input_queue;
mod mailbox;
pub mod net;
pub mod peer;
pub mod recent;
mod reporter;
mod saved;
pub mod sending;
mod status;
mod task;
mod topic_index;
pub mod wiring;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use self::feed::{Chunk, Feed, FeedControl};
pub use self::input_queue::{
    Batch, BrokerInput, InputQueue, LinkInput, Message, Receipt, Session, SessionState,
};
pub use self::mailbox::Mailbox;
pub use self::reporter::{LinkReport, Reporter, Reporters};
pub use self::saved::SavedRecord;
pub use self::status::{LinkKind, LinkState};
pub use self::task::{
    DeviceRequest, DeviceWrite, Endpoint, Link, LinkContext, SessionId, Stop, Stopper, Task,
};
pub use self::topic_index::TopicIndex;

/// A panic ends the process, so a poisoned lock needs no handling of its own.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
