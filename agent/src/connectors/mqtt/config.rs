//! `[broker.*]` and the sources that subscribe to it.

use std::time::Duration;

use weir_engine::config::item::{Item, Parsed, Section};
use weir_engine::units::{KIB, MIB};

use super::topic;
use crate::config::Context;
use crate::connectors::config::Sink;
use crate::link::Message;
use crate::link::peer::{self, Host, LOGIN_KEYS, Login, RATE_KEYS, Rate, TLS_KEYS, Tls};

pub const BROKER_KEYS: &[&[&str]] = &[
    &["url", "version", "client_id", "keep_alive", "session_expiry", "window", "ack", "status_topic", "alpn"],
    TLS_KEYS,
    LOGIN_KEYS,
    RATE_KEYS,
];
pub const SOURCE_KEYS: &[&str] = &["broker", "topic", "qos", "max_message", "retained", "topic_columns"];

const SECOND: Duration = Duration::from_secs(1);

/// One connection's settings. A broker's input and output differ in their client ids.
#[derive(Clone, Debug, PartialEq)]
pub struct Broker {
    pub name: String,
    pub host: Host,
    pub tls: Option<Tls>,
    pub login: Option<Login>,
    /// `None` tries 5 and falls back to 3.1.1.
    pub version: Option<Version>,
    pub client_id: String,
    pub keep_alive: Duration,
    pub session_expiry: Duration,
    /// How many unacknowledged messages the broker sends us; see [`Broker::window`].
    pub window: Option<u16>,
    /// Acknowledge input before it is committed, which a crash can then lose.
    pub ack_on_receipt: bool,
    /// Over all the sinks of this broker.
    pub rate: Rate,
    /// Holds a retained `online` or `offline`.
    pub status_topic: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    V311,
    V5,
}

/// A broker's input connection.
#[derive(Clone, Debug, PartialEq)]
pub struct Input {
    pub broker: Broker,
    pub sources: Vec<MqttSource>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MqttSource {
    pub name: String,
    pub filters: Vec<String>,
    pub qos: u8,
    pub max_message_bytes: usize,
    /// Whether the retained messages that follow a subscription give rows.
    pub retained: bool,
    /// Columns taken from the topic: a name and a level, counted from 0, or from the end if negative.
    pub topic_columns: Vec<(String, i32)>,
}

impl Broker {
    /// MQTT 5 lets us choose the window. On 3.1.1 it is the broker's, and 20 is mosquitto's default.
    pub fn window(&self, version: Version) -> u16 {
        self.window.unwrap_or(match version {
            Version::V5 => 8192,
            Version::V311 => 20,
        })
    }
}

impl MqttSource {
    pub fn receives(&self, topic: &str) -> bool {
        self.filters.iter().any(|filter| topic::matches(filter, topic.as_bytes()))
    }

    /// Whether the message gives this source rows. The connection counts those that do not.
    pub fn takes(&self, message: &Message) -> bool {
        (self.retained || !message.retain)
            && message.payload.len() <= self.max_message_bytes
            && self.receives(message.topic)
    }

    /// The name and text of each topic column whose level `topic` has.
    pub fn columns_of<'a>(&'a self, topic: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.topic_columns.iter().filter_map(|(name, level)| {
            let text = match usize::try_from(*level) {
                Ok(level) => topic.split('/').nth(level),
                Err(_) => topic.rsplit('/').nth(level.unsigned_abs() as usize - 1),
            };
            Some((name.as_str(), text?))
        })
    }
}

/// The client id is left empty unless the config sets it; see [`connection`].
pub fn read_broker(item: &Item, context: &mut Context) -> Parsed<Broker> {
    let section = item.section(BROKER_KEYS)?;
    let url = section.need("url")?;
    let (is_tls, rest) =
        peer::split_scheme(url, &[("mqtt", false), ("mqtts", true), ("tcp", false), ("ssl", true)])?;
    let host = peer::read_host(url, &rest, if is_tls { 8883 } else { 1883 })?;
    let mut tls = peer::read_tls(&section, is_tls, context)?;
    match &mut tls {
        Some(tls) => tls.alpn = section.or("alpn", Vec::new(), |item| item.list(read_short_text))?,
        None => section.refuse(&["alpn"], "needs a URL with TLS: mqtts://")?,
    }
    let versions = [("5", Version::V5), ("5.0", Version::V5), ("3.1.1", Version::V311)];
    let read_status_topic = |item: &Item| {
        let topic = topic::Template::read(item, &context.agent.id)?.fixed();
        topic.ok_or_else(|| item.wrong("without placeholders other than {gateway}"))
    };
    Ok(Broker {
        name: item.name()?,
        host,
        tls,
        version: section.optional("version", |item| item.choice(&versions))?,
        client_id: peer::with_gateway(
            &section.or("client_id", String::new(), read_short_text)?,
            &context.agent.id,
        ),
        keep_alive: section
            .or("keep_alive", 60 * SECOND, |item| item.duration_within(SECOND..=64_800 * SECOND))?,
        session_expiry: section.or("session_expiry", 7 * 86_400 * SECOND, Item::duration)?,
        window: section.optional("window", |item| item.integer(1..=32_768))?,
        ack_on_receipt: section
            .or("ack", false, |item| item.choice(&[("commit", false), ("receipt", true)]))?,
        rate: peer::read_rate(&section)?,
        status_topic: section.optional("status_topic", read_status_topic)?,
        login: peer::read_login(&section, context)?,
    })
}

fn read_short_text(item: &Item) -> Parsed<String> {
    Some(item.nonempty_text()?)
        .filter(|text| text.len() <= 255)
        .ok_or_else(|| item.wrong("at most 255 bytes"))
}

/// The settings of the broker's connection in one direction. An id from the config goes with no suffix
/// to the input, whose session is tied to it, or else to the output.
pub fn connection(broker: &Broker, gateway: &str, direction: &str, takes_id: bool) -> Broker {
    let client_id = match broker.client_id.as_str() {
        "" => format!("weir-{gateway}-{}-{direction}", broker.name),
        id if takes_id => id.into(),
        id => format!("{id}-{direction}"),
    };
    Broker { client_id, ..broker.clone() }
}

pub fn read_source(section: &Section, input: &Input, context: &mut Context) -> Parsed<MqttSource> {
    let topics = section.need("topic")?;
    let filters = topics.nonempty_list(|item| topic::read_filter(item, &context.agent.id))?;
    let earlier: Vec<&String> = input.sources.iter().flat_map(|source| &source.filters).collect();
    for (index, filter) in filters.iter().enumerate() {
        let mut others = earlier.iter().copied().chain(&filters[..index]);
        if let Some(other) = others.find(|other| *other != filter && topic::overlap(filter, other)) {
            let warning = topics.place.error(format!("the filters `{filter}` and `{other}` overlap"));
            context
                .warnings
                .push(warning.help("a broker may deliver a message once for each, and it then counts twice"));
        }
    }
    let read_columns = |item: &Item| {
        item.entries()?.iter().map(|column| Ok((column.key.clone(), column.integer(-64..=64)?))).collect()
    };
    Ok(MqttSource {
        name: section.item.name()?,
        filters,
        qos: section.or("qos", 1, read_qos)?,
        max_message_bytes: section.or("max_message", 256 * KIB, |item| item.size(16..=16 * MIB))? as usize,
        retained: section.or("retained", false, Item::flag)?,
        topic_columns: section.or("topic_columns", Vec::new(), read_columns)?,
    })
}

pub fn read_qos(item: &Item) -> Parsed<u8> {
    item.integer(0..=1).map_err(|error| error.help("weir has no QoS 2: it de-duplicates QoS 1 instead"))
}

/// Leaves each status topic to one connection, and refuses connections that would evict each other.
pub fn settle_connections(
    inputs: &mut [Input],
    sinks: &[Sink],
    items: &[Item],
    context: &mut Context,
) -> Parsed<()> {
    let outputs = sinks.iter().filter_map(|sink| Some(&sink.target.mqtt()?.broker));
    for input in
        inputs.iter_mut().filter(|input| outputs.clone().any(|output| output.name == input.broker.name))
    {
        input.broker.status_topic = None;
    }
    let all: Vec<&Broker> = inputs.iter().map(|input| &input.broker).chain(outputs).collect();
    for item in items {
        let mut own = all.iter().filter(|broker| broker.name == item.key).peekable();
        if own.peek().is_none() {
            context
                .warnings
                .push(item.key_place.error(format!("no source or sink uses the broker `{}`", item.key)));
        }
        for broker in own {
            let clashes = |other: &&&Broker| {
                other.name != broker.name && other.host == broker.host && other.client_id == broker.client_id
            };
            if let Some(other) = all.iter().find(clashes) {
                let message = format!(
                    "`{}` and `{}` would evict each other: both have the client id `{}`",
                    broker.name, other.name, other.client_id
                );
                return Err(item.key_place.error(message));
            }
        }
    }
    Ok(())
}
