//! OPC UA: a source that subscribes to nodes. One task owns a session, with one request in flight.
//!
//! The library supplies the secure channel and the types. The session and the subscription are weir's,
//! since the library's own stop publishing after a server's restart and forget the nodes that it lacked.

pub mod browse;
pub mod certificates;
mod channel;
mod chunks;
pub mod config;
mod fault;
mod keys;
pub mod nodes;
mod notification;
mod rows;
pub mod session;
mod subscription;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use tokio::select;
use tokio::time::{Instant, sleep_until};
use weir_engine::units::KIB;

use self::config::OpcUaSource;
pub use self::fault::Fault;
use self::rows::Rows;
use self::session::Session;
use super::Connector;
use crate::link::net::{self, Backoff};
use crate::link::{Endpoint, Link, LinkContext, LinkKind, Reporter, Stop, Task};

pub(super) const CONNECTOR: Connector = Connector {
    name: "opcua",
    shared_table: None,
    source_types: &[keys::SOURCE],
    sink_types: &[],
    read: config::read,
};

/// With the time that an attempt may take, a lost server is tried at least once a minute.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A session that ends sooner does not reset the back-off, so that a server is never flooded with them.
const STEADY: Duration = Duration::from_secs(10);
/// Buffers, certificates, a batch of requests, and the thread that makes a key.
const SESSION_BYTES: u64 = 1024 * KIB;

impl Link for OpcUaSource {
    fn name(&self) -> String {
        format!("source {}", self.name)
    }

    fn memory_bytes(&self) -> u64 {
        // A message as chunks, as one body, and what the allocator keeps of the one before.
        let message_bytes = 3 * self.server.max_message_bytes as u64;
        // A reload holds two lists, and the sheet that the second is read from.
        let field_bytes: usize = self.fields.iter().map(|field| 1536 + 6 * field.text_bytes()).sum();
        net::memory_bytes(None)
            + SESSION_BYTES
            + message_bytes
            + field_bytes as u64
            + rows::memory_bytes(self)
    }

    fn endpoints(&self) -> Vec<Endpoint> {
        vec![Endpoint {
            kind: LinkKind::Device,
            name: self.name.clone(),
            address: self.server.url.text.clone(),
            streams: vec![self.name.clone()],
        }]
    }

    fn run(self: Arc<Self>, context: LinkContext) -> Task {
        Box::pin(run(self, context))
    }
}

async fn run(source: Arc<OpcUaSource>, context: LinkContext) {
    let reporter = context.reporters.add(LinkKind::Device, &source.name);
    reporter.count("changes", 0);
    let rows = Rows::new(&source, &context.input_queue, &reporter);
    select! {
        () = stay_connected(&source, &rows, &reporter, &context.stop_reading) => {}
        never = rows.give_each_period() => match never {},
    }
}

async fn stay_connected(source: &OpcUaSource, rows: &Rows<'_>, reporter: &Reporter, stop: &Stop) {
    let mut backoff = Backoff::default();
    loop {
        let opened = select! {
            opened = Session::open(&source.server) => opened,
            () = stop.requested() => return,
        };
        match opened {
            Ok(mut session) => {
                let opened_at = Instant::now();
                let outcome = watch::until_stopped(&mut session, source, rows, reporter, stop).await;
                rows.forget();
                if let Err(fault) = outcome {
                    reporter.down(fault);
                }
                if opened_at.elapsed() > STEADY {
                    backoff.succeeded();
                }
                session.close().await;
            }
            Err(fault) => reporter.down(fault),
        }
        select! {
            biased;
            () = stop.requested() => return,
            () = sleep_until(backoff.failed().min(Instant::now() + LONGEST_PAUSE)) => {}
        }
    }
}
