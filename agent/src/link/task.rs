//! The trait that connectors implement, and what a running link is given.

use std::pin::Pin;
use std::sync::Arc;

use serde::Serialize;
use tokio::sync::watch;

use super::peer::Host;
use super::{Feed, InputQueue, LinkKind, Mailbox, Reporters, SavedRecord};
use crate::config::Settings;

pub type Task = Pin<Box<dyn Future<Output = ()>>>;

/// The settings of one task that reads, writes or does both: a bus, a connection, a file.
///
/// They are all that the task depends on, since a reload leaves it alone while they are equal.
pub trait Link: Settings {
    /// As the memory ceiling lists it, such as `bus plc`. It is also the key of its [`SavedRecord`].
    fn name(&self) -> String;

    /// The most that the task holds, apart from its feeds.
    fn memory_bytes(&self) -> u64;

    fn run(self: Arc<Self>, context: LinkContext) -> Task;

    /// What it reads from, as the status lists it. Each needs a reporter of the same kind and name.
    fn endpoints(&self) -> Vec<Endpoint> {
        Vec::new()
    }

    /// The names of the sinks that it carries.
    fn sinks(&self) -> Vec<String> {
        Vec::new()
    }

    /// What it will ask of devices, for `weir check`.
    fn requests(&self) -> Vec<DeviceRequest> {
        Vec::new()
    }

    /// All that it can write to devices, for `weir check`.
    fn writes(&self) -> Vec<DeviceWrite> {
        Vec::new()
    }

    /// The session in which a broker queues its messages, if it has one.
    fn session(&self) -> Option<SessionId> {
        None
    }

    /// Whether the task can go on as `new`. If they differ, it hears through [`LinkContext::updates`].
    fn can_become(&self, new: &dyn Link) -> bool {
        self.equals(new.as_any())
    }
}

pub struct Endpoint {
    pub kind: LinkKind,
    pub name: String,
    /// Without credentials.
    pub address: String,
    /// The sources that it feeds.
    pub streams: Vec<String>,
}

/// Its field names are in the JSON of `weir check --json`.
#[derive(Serialize)]
pub struct DeviceRequest {
    pub bus: String,
    pub source: String,
    pub request: String,
}

/// Its field names are in the JSON of `weir check --json`.
#[derive(Serialize)]
pub struct DeviceWrite {
    pub bus: String,
    pub sink: String,
    pub units: Vec<u8>,
    pub request: String,
}

pub struct SessionId {
    /// The broker's name in the config.
    pub broker: String,
    pub host: Host,
    pub client_id: String,
}

/// A task's ends of the pipeline and the service.
pub struct LinkContext {
    pub input_queue: InputQueue,
    pub reporters: Reporters,
    /// One for each of [`Link::sinks`], in that order.
    pub feeds: Vec<Feed>,
    /// The topic filters that [`Link::session`] had at the last commit.
    pub subscribed: Vec<String>,
    pub saved: SavedRecord,
    pub mailbox: Mailbox,
    pub updates: watch::Receiver<Arc<dyn Link>>,
    /// Comes first: hand over no more input, and settle what was. A link with no sinks then returns.
    pub stop_reading: Stop,
    /// Comes once the last input is committed: go on until the feeds are drained or the receiver
    /// fails, and return.
    pub stop_sending: Stop,
}

impl LinkContext {
    /// For a link that carries one sink.
    pub fn only_feed(&mut self) -> Feed {
        assert_eq!(self.feeds.len(), 1);
        self.feeds.remove(0)
    }
}

/// Tells a link to finish, at a clean stop or because a reload changed it. A task that takes more
/// than a few seconds over this is dropped.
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
