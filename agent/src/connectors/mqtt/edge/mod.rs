//! The sink `sparkplug`: a Sparkplug B 3.0 edge node, on a connection of its own.

pub mod config;
mod devices;
pub mod messages;
pub mod node;
mod reading;
pub mod replay;
mod session;

use std::sync::Arc;

use tokio::select;
use weir_engine::units::KIB;

use self::config::EdgeSink;
use self::node::Node;
use self::session::{Ending, Session};
use super::client::{self, Dialer, Will};
use crate::codecs::Flattener;
use crate::link::sending::pacer::Pacer;
use crate::link::{Link, LinkContext, LinkKind, Task, expiry};

impl Link for EdgeSink {
    fn name(&self) -> String {
        format!("edge node {}", self.name)
    }

    fn memory_bytes(&self) -> u64 {
        let message_bytes = self.max_message_bytes;
        // One row as samples, as metrics and as a payload. The shortest metrics take the most.
        let row_bytes = 14 * message_bytes;
        let flat_bytes = if self.flattens { Flattener::memory_bytes(message_bytes) } else { 0 };
        let command_bytes = 128 * KIB;
        client::memory_bytes(&self.broker, 0, session::QUEUE_BYTES + message_bytes)
            + (self.cap_bytes + row_bytes + flat_bytes) as u64
            + command_bytes
    }

    fn sinks(&self) -> Vec<String> {
        vec![self.name.clone()]
    }

    fn run(self: Arc<Self>, context: LinkContext) -> Task {
        Box::pin(run(self, context))
    }
}

async fn run(sink: Arc<EdgeSink>, mut context: LinkContext) {
    let feed = context.only_feed();
    let stop = context.stop_sending;
    let saved = context.saved;
    let reporter = context.reporters.add(LinkKind::Sink, &sink.name);
    let mut node = Node::new(&sink, feed, saved.clone(), &reporter, expiry::now());
    let mut dialer = Dialer::new(&sink.broker, None);
    let mut pacer = Pacer::new(sink.broker.rate);
    loop {
        let connects_before = dialer.connects_sent();
        let dial = async {
            dialer.rest().await;
            // If the disk fails, a crash may repeat a `bdSeq`. That is better than holding rows back.
            if !saved.is_committed() {
                saved.commit().await;
            }
            let death = node.death(expiry::now());
            dialer.set_will(Will { topic: death.topic, payload: death.payload, qos: 1, retain: false });
            dialer.dial().await
        };
        let dialed = select! {
            biased;
            () = stop.requested() => return,
            dialed = dial => dialed,
        };
        match dialed {
            Err(cause) => reporter.down(cause),
            Ok(connection) => {
                let mut session = Session::new(&sink, connection, &mut node, &mut pacer, &reporter);
                match session.serve(&stop).await {
                    Ok(Ending::Stopped) => return session.close().await,
                    Ok(Ending::HostLost) => {
                        session.close().await;
                        node.host_lost();
                    }
                    Err(error) => reporter.down(dialer.lost(&error)),
                }
            }
        }
        // While the network is away, attempts spend no `bdSeq` and no commit.
        if dialer.connects_sent() != connects_before {
            node.end_session();
        }
    }
}
