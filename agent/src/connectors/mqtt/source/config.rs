//! The sources that subscribe to a broker.

use std::sync::Arc;

use weir_engine::config::item::{Item, Parsed, Section};
use weir_engine::plan::spec::SourceSpec;
use weir_engine::units::{KIB, MIB};
use weir_engine::value::{Row, Value};

use crate::codecs::{TIME_COLUMN, read_decoder};
use crate::config::Context;
use crate::connectors::mqtt::client::HEAD_BYTES;
use crate::connectors::mqtt::config::{Broker, Version, read_qos};
use crate::connectors::mqtt::topic;
use crate::link::wiring::{Arrival, Source, Subscription, Topics};
use crate::link::{Message, TopicIndex};

pub const KEYS: &[&str] = &["broker", "topic", "qos", "max_message", "retained", "topic_columns"];
/// Each is compared with every other, and a bundle is checked while the links wait.
const MAX_FILTERS_WITH_A_BUNDLE: usize = 2000;

/// A broker's input connection.
#[derive(Clone, Debug, PartialEq)]
pub struct BrokerSources {
    pub broker: Broker,
    pub sources: Vec<MqttSource>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MqttSource {
    pub name: String,
    pub filters: Vec<String>,
    is_of_bundle: bool,
    pub qos: u8,
    pub max_message_bytes: usize,
    /// Whether the retained messages that follow a subscription give rows.
    pub retained: bool,
    /// Columns taken from the topic: a name and a level, counted from 0, or from the end if negative.
    pub topic_columns: Vec<(String, i32)>,
}

impl BrokerSources {
    /// Adds a source to the connection.
    pub fn read_source(&mut self, section: &Section, context: &mut Context) -> Parsed<Source> {
        let source = MqttSource::read(section, self, context)?;
        self.sources.push(source.clone());
        let waits_for_commit = source.qos > 0 && !self.broker.ack_on_receipt;
        let window = self.broker.window(self.broker.version.unwrap_or(Version::V5));
        let (format, decoder) = read_decoder(section)?;
        let mut definition = source.filters.join(", ");
        if section.get("format").is_some() {
            definition += &format!(", as {format}");
        }
        Ok(Source {
            spec: SourceSpec::read_with_time(section, None, decoder.has_times().then_some(TIME_COLUMN))?,
            definition,
            arrival: Arrival::Messages(Subscription {
                broker: self.broker.name.clone(),
                window: waits_for_commit.then_some(window),
                may_come_late: source.retained || source.qos > 0 && !self.broker.session_expiry.is_zero(),
                max_message_bytes: source.max_message_bytes,
                topics: Arc::new(source),
                decoder,
            }),
        })
    }

    pub fn index(&self) -> TopicIndex {
        TopicIndex::new(self.sources.iter().map(Topics::patterns))
    }

    pub fn max_payload_bytes(&self) -> usize {
        self.sources.iter().map(|source| source.max_message_bytes).max().unwrap_or(0)
    }
}

/// Equal filters share one subscription. Others that overlap may each get a copy of a message.
fn counts_twice(filter: &str, other: &str) -> bool {
    filter != other && topic::overlap(filter, other)
}

impl MqttSource {
    fn read(section: &Section, input: &BrokerSources, context: &mut Context) -> Parsed<MqttSource> {
        let topics = section.need("topic")?;
        let filters = topics.nonempty_list(|item| topic::read_filter(item, &context.agent.id))?;
        let earlier: Vec<&String> = input.sources.iter().flat_map(|source| &source.filters).collect();
        if context.is_from_bundle(topics) && earlier.len() + filters.len() > MAX_FILTERS_WITH_A_BUNDLE {
            let message =
                format!("with a bundle, a broker can have {MAX_FILTERS_WITH_A_BUNDLE} filters at most");
            return Err(topics.key_place.error(message));
        }
        let is_of_bundle = context.is_from_bundle(topics);
        // Nobody would see a warning of this, and a revert does not undo what was counted twice.
        let others = input.sources.iter().filter(|source| source.is_of_bundle != is_of_bundle);
        let overlaps = |other: &String| filters.iter().any(|filter| counts_twice(filter, other));
        if others.flat_map(|source| &source.filters).any(overlaps) {
            let message = "a bundle's filter must be equal to the gateway's own or not overlap it, or messages count twice";
            return Err(topics.place.error(message));
        }
        for (index, filter) in filters.iter().enumerate() {
            let mut others = earlier.iter().copied().chain(&filters[..index]);
            if let Some(other) = others.find(|other| counts_twice(filter, other)) {
                let warning = topics.place.error(format!("the filters `{filter}` and `{other}` overlap"));
                context.warnings.push(
                    warning.help("a broker may deliver a message once for each, and it then counts twice"),
                );
            }
        }
        let read_columns = |item: &Item| {
            item.entries()?.iter().map(|column| Ok((column.key.clone(), column.integer(-64..=64)?))).collect()
        };
        Ok(MqttSource {
            name: section.item.name()?,
            filters,
            is_of_bundle,
            qos: section.or("qos", 1, read_qos)?,
            max_message_bytes: section.or("max_message", 256 * KIB, |item| item.size(16..=16 * MIB))?
                as usize,
            retained: section.or("retained", false, Item::flag)?,
            topic_columns: section.or("topic_columns", Vec::new(), read_columns)?,
        })
    }

    pub fn receives(&self, topic: &str) -> bool {
        self.filters.iter().any(|filter| topic::matches(filter, topic.as_bytes()))
    }
}

impl Topics for MqttSource {
    fn takes(&self, message: &Message) -> bool {
        (self.retained || !message.retain)
            && message.payload.len() <= self.max_message_bytes
            && self.receives(message.topic)
    }

    fn patterns(&self) -> Vec<&str> {
        self.filters.iter().flat_map(|filter| topic::patterns(filter)).collect()
    }

    fn column_bytes(&self) -> usize {
        // Each may be the whole of a topic, which can take the room of the payload too.
        let topic_bytes = usize::from(u16::MAX).min(HEAD_BYTES + self.max_message_bytes);
        self.topic_columns.len() * topic_bytes
    }

    fn add_columns(&self, topic: &str, row: &mut Row) {
        for (name, level) in &self.topic_columns {
            let text = match usize::try_from(*level) {
                Ok(level) => topic.split('/').nth(level),
                Err(_) => topic.rsplit('/').nth(level.unsigned_abs() as usize - 1),
            };
            if let Some(text) = text {
                row.set(name.as_str(), Value::text(text));
            }
        }
    }
}
