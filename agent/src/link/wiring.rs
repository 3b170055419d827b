//! What connectors make of a config: its sources and sinks, and the links that carry them.

use std::sync::Arc;
use std::time::Duration;

use weir_engine::config::item::{Item, Parsed, Section};
use weir_engine::diagnostic::Located;
use weir_engine::plan::spec::SourceSpec;
use weir_engine::value::Row;

use super::{Link, Message, expiry};
use crate::codecs::{Decoder, Encoding};
use crate::config::Context;

/// The keys that every sink has.
pub const SINK_KEYS: &[&str] = &["type", "from", "max_delay", "expires"];

#[derive(Default)]
pub struct Wiring {
    /// In the order of the config, as are the sinks.
    pub sources: Vec<Source>,
    pub sinks: Vec<Sink>,
    /// A link may carry several sources and sinks, and a source may come through several links.
    pub links: Vec<Arc<dyn Link>>,
}

impl Wiring {
    pub fn source(&self, name: &str) -> Option<&Source> {
        self.sources.iter().find(|source| source.name() == name)
    }

    /// For a command that is made for one protocol.
    pub fn links_of_type<T: Link>(&self) -> impl Iterator<Item = &T> {
        self.links.iter().filter_map(|link| link.as_ref().as_any().downcast_ref())
    }

    /// The sources that take a broker's messages.
    pub fn subscriptions(&self) -> impl Iterator<Item = (&Source, &Subscription)> {
        self.sources.iter().filter_map(|source| match &source.arrival {
            Arrival::Messages(subscription) => Some((source, subscription)),
            Arrival::Rows(_) => None,
        })
    }
}

pub struct Source {
    pub spec: SourceSpec,
    /// For people: its topics, or how often it is polled.
    pub definition: String,
    pub arrival: Arrival,
}

impl Source {
    pub fn name(&self) -> &str {
        &self.spec.name.value
    }
}

/// How a source's input crosses to the pipeline.
pub enum Arrival {
    /// As rows, through [`InputQueue::poll`](super::InputQueue::poll).
    Rows(Polling),
    /// As payloads, through a [`Session`](super::Session). The pipeline decodes them.
    Messages(Subscription),
}

/// What a polled source is expected to give, for the estimate of flash writes.
pub struct Polling {
    pub every: Duration,
    /// Each gives a row a poll.
    pub devices: usize,
    /// Apart from `ts`.
    pub columns: Vec<PolledColumn>,
}

pub struct PolledColumn {
    pub name: String,
    /// `None` for a number.
    pub text_bytes: Option<usize>,
}

#[derive(Clone)]
pub struct Subscription {
    /// The name of its [`SessionId`](super::SessionId).
    pub broker: String,
    /// How many messages the broker leaves unacknowledged, if this source's wait for a commit.
    pub window: Option<u16>,
    /// The broker may deliver a message long after it was published: queued in a session, or retained.
    pub may_come_late: bool,
    pub max_message_bytes: usize,
    pub topics: Arc<dyn Topics>,
    pub decoder: Arc<dyn Decoder>,
}

/// What a message's topic means to one source.
pub trait Topics: Send + Sync {
    /// Whether the message gives this source rows. The link counts those that do not.
    fn takes(&self, message: &Message) -> bool;

    /// Every topic that it takes fits one of these, where `+` is any level and `#` is the rest.
    fn patterns(&self) -> Vec<&str>;

    fn add_columns(&self, topic: &str, row: &mut Row);

    /// The most memory that those columns take.
    fn column_bytes(&self) -> usize;
}

pub struct Sink {
    pub name: String,
    /// Its `type`.
    pub kind: String,
    /// Where rows go, for the status. It must hold no secret.
    pub address: String,
    /// Streams and patterns.
    pub from: Vec<Located<String>>,
    /// How long one of its rows may wait for a commit.
    pub max_delay: Duration,
    /// The age at which it gives a row up. The place is that of the key, or of the sink for a default.
    pub expires: Option<Located<Duration>>,
    /// A dead uplink stops every sink that uses the network, and they fill one outbox.
    pub uses_network: bool,
    /// Set if its rows stay in the store, with no queue and no link.
    pub history: Option<History>,
    /// The columns that it acts on by name, so that a slip in one can be pointed out.
    pub columns: Vec<Located<String>>,
}

#[derive(Clone, Copy)]
pub struct History {
    pub partition: Duration,
    /// How many partitions of each stream stay, the open one included.
    pub keep: u32,
    pub max_bytes: u64,
}

impl Sink {
    /// Reads [`SINK_KEYS`], for a sink that sends over the network.
    pub fn read(section: &Section, address: String, context: &Context) -> Parsed<Sink> {
        let place = section.get("expires").map_or(&section.item.key_place, |item| &item.place);
        Ok(Sink {
            expires: expiry::read(section)?.map(|value| Located { value, place: place.clone() }),
            from: section.need("from")?.nonempty_list(Item::located)?,
            name: section.item.name()?,
            kind: section.need("type")?.word().to_lowercase(),
            address,
            max_delay: section.or("max_delay", context.agent.commit_interval, Item::duration)?,
            uses_network: true,
            history: None,
            columns: Vec::new(),
        })
    }

    /// Like [`Sink::read`], for a sink that has a `format`.
    pub fn read_encoded(
        section: &Section,
        address: String,
        encoding: &Encoding,
        context: &Context,
    ) -> Parsed<Sink> {
        let mut sink = Sink::read(section, address, context)?;
        if let Some(column) = encoding.encoder.sole_column() {
            sink.columns.push(Located { value: column.into(), place: section.need("format")?.place.clone() });
        }
        Ok(sink)
    }
}
