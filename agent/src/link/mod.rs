//! What sources and sinks exchange with the daemon.
//!
//! Links are tasks on one async thread. The pipeline, which owns the engine and the store, blocks
//! on a thread of its own. Input reaches it through the [`Inlet`], rows come back through a
//! [`Feed`] for each sink, and a link tells how it is doing through a [`Reporter`].

mod feed;
mod inlet;
pub mod net;
pub mod peer;
pub mod recent;
mod reporter;
pub mod sending;

use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::sync::watch;

pub use self::feed::{Feed, FeedControl, Parcel};
pub use self::inlet::{Batch, BrokerInput, Inlet, Input, Message, Receipt, Session, SessionState};
pub use self::reporter::{Health, LinkKind, Reporter, Reporters};

/// Tells a link to finish, at a clean stop or because a reload changed it.
///
/// A source hands over no more input, settles what it has handed over (see [`Session::settle`]) and
/// returns. A sink goes on until [`Feed::is_drained`] or its receiver fails, and returns. A task
/// that takes more than a few seconds over this is dropped.
#[derive(Clone)]
pub struct Stop(watch::Receiver<bool>);

/// Requests a [`Stop`] when it is dropped.
pub struct Stopper {
    _sender: watch::Sender<bool>,
}

impl Stop {
    pub fn new() -> (Stopper, Stop) {
        let (sender, receiver) = watch::channel(false);
        (Stopper { _sender: sender }, Stop(receiver))
    }

    pub fn is_requested(&self) -> bool {
        self.0.has_changed().is_err()
    }

    /// Safe to cancel, and to await again once it has completed.
    pub async fn requested(&self) {
        let _closed = self.0.clone().changed().await;
    }
}

/// A panic ends the process, so a poisoned lock needs no handling of its own.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
