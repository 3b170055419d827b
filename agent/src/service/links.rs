//! The running links: one task for each bus, each broker's input, each broker's output and each other sink.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, timeout_at};

use super::worker::Handle;
use crate::config::Config;
use crate::connectors;
use crate::connectors::config::{FileTarget, HttpTarget, MqttTarget, Sink, Target};
use crate::connectors::modbus::config::Bus;
use crate::connectors::mqtt::config::Input;
use crate::link::{BrokerInput, Feed, Inlet, Reporters, Stop, Stopper};

/// A source's last commit may be slow on a busy card.
const SOURCE_GRACE: Duration = Duration::from_secs(10);
/// What a sink has not delivered by then stays in the outbox.
const SINK_GRACE: Duration = Duration::from_secs(3);

/// All that a task depends on. A reload leaves it alone while this is unchanged.
#[derive(Clone, PartialEq)]
pub enum Link {
    Bus(Bus),
    Input(Input),
    /// The sinks of one broker, which share a connection.
    Mqtt {
        gateway: String,
        sinks: Vec<(String, MqttTarget)>,
    },
    Http {
        gateway: String,
        name: String,
        target: HttpTarget,
    },
    File {
        gateway: String,
        name: String,
        target: FileTarget,
    },
}

impl Link {
    pub fn all_of(config: &Config) -> Vec<Link> {
        let (mut links, mut brokers) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for Sink { name, target, .. } in &config.sinks {
            let (gateway, name) = (config.agent.id.clone(), name.clone());
            match target.clone() {
                Target::Mqtt(target) => {
                    brokers.entry(target.broker.name.clone()).or_default().push((name, *target))
                }
                Target::Http(target) => links.push(Link::Http { gateway, name, target: *target }),
                Target::File(target) => links.push(Link::File { gateway, name, target }),
                Target::History(_) => {}
            }
        }
        links.extend(
            brokers.into_values().map(|sinks| Link::Mqtt { gateway: config.agent.id.clone(), sinks }),
        );
        links.extend(config.buses.iter().cloned().map(Link::Bus));
        links.extend(config.inputs.iter().cloned().map(Link::Input));
        links
    }

    /// Whether a task can go on as `new`. An input takes other sources without reconnecting.
    pub fn can_become(&self, new: &Link) -> bool {
        match (self, new) {
            (Link::Input(old), Link::Input(new)) => connectors::mqtt::source::shares_connection(old, new),
            _ => self == new,
        }
    }

    pub fn is_source(&self) -> bool {
        matches!(self, Link::Bus(_) | Link::Input(_))
    }
}

struct Task {
    link: Link,
    stopper: Stopper,
    join: JoinHandle<()>,
    /// For an input, which follows it.
    input: Option<watch::Sender<Input>>,
}

pub struct Links {
    tasks: Vec<Task>,
    inlet: Inlet,
    reporters: Reporters,
    worker: Handle,
}

impl Links {
    pub fn new(inlet: Inlet, reporters: Reporters, worker: Handle) -> Links {
        Links { tasks: Vec::new(), inlet, reporters, worker }
    }

    /// Starts those of `wanted` that are not running.
    pub async fn start(&mut self, wanted: Vec<Link>) {
        for link in wanted {
            let Some(task) = self.tasks.iter_mut().find(|task| task.link.can_become(&link)) else {
                let ((stopper, stop), mut input) = (Stop::new(), None);
                let join = self.spawn(link.clone(), stop, &mut input).await;
                self.tasks.push(Task { link, stopper, join, input });
                continue;
            };
            if let (Some(sender), Link::Input(input), true) = (&task.input, &link, task.link != link) {
                sender.send_replace(input.clone());
                task.link = link;
            }
        }
    }

    async fn spawn(
        &self,
        link: Link,
        stop: Stop,
        sender: &mut Option<watch::Sender<Input>>,
    ) -> JoinHandle<()> {
        let (inlet, reporters) = (self.inlet.clone(), self.reporters.clone());
        match link {
            Link::Bus(bus) => spawn_local(connectors::modbus::run(bus, inlet, reporters, stop)),
            Link::Input(input) => {
                let broker = input.broker.name.as_str().into();
                let name = input.broker.name.clone();
                let subscribed = self.worker.run(move |worker| worker.pipeline.filters(&name)).await;
                spawn_local(connectors::mqtt::source::run(
                    sender.insert(watch::Sender::new(input)).subscribe(),
                    BrokerInput { inlet, broker, subscribed },
                    reporters,
                    stop,
                ))
            }
            Link::Mqtt { gateway, sinks } => {
                let mut members = Vec::new();
                for (name, target) in sinks {
                    members.push(connectors::mqtt::sink::MqttSink {
                        feed: self.feed(&name).await,
                        name,
                        target,
                    });
                }
                spawn_local(connectors::mqtt::sink::run(members, gateway, reporters, stop))
            }
            Link::Http { gateway, name, target } => {
                let feed = self.feed(&name).await;
                spawn_local(connectors::http::run(name, target, feed, gateway, reporters, stop))
            }
            Link::File { gateway, name, target } => {
                let feed = self.feed(&name).await;
                spawn_local(connectors::file::run(name, target, feed, gateway, reporters, stop))
            }
        }
    }

    async fn feed(&self, sink: &str) -> Feed {
        let sink = sink.to_owned();
        self.worker
            .run(move |worker| worker.pipeline.feed(&sink))
            .await
            .expect("the pipeline has the same config")
    }

    /// Stops the chosen links, all at once, and waits until they have ended.
    pub async fn stop(&mut self, is_chosen: impl Fn(&Link) -> bool) {
        let began = Instant::now();
        let ending = self.tasks.extract_if(.., |task| is_chosen(&task.link)).map(|task| {
            drop(task.stopper);
            (task.join, began + if task.link.is_source() { SOURCE_GRACE } else { SINK_GRACE })
        });
        for (mut join, deadline) in ending.collect::<Vec<_>>() {
            if timeout_at(deadline, &mut join).await.is_err() {
                join.abort();
                let _cancelled = join.await;
            }
        }
    }
}
