//! `[broker.*]`.

use std::time::Duration;

use weir_engine::config::item::{Item, Parsed, Written};
use weir_engine::diagnostic::{Diagnostic, Place};

use super::topic;
use crate::config::Context;
use crate::link::peer::{self, Host, LOGIN_KEYS, Login, RATE_KEYS, Rate, TLS_KEYS, Tls};

pub const BROKER_KEYS: &[&[&str]] = &[
    &["url", "version", "client_id", "keep_alive", "session_expiry", "window", "ack", "status_topic", "alpn"],
    TLS_KEYS,
    LOGIN_KEYS,
    RATE_KEYS,
];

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
    /// It is the broker of `[remote]`, so many gateways lose it together.
    pub serves_a_fleet: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    V311,
    V5,
}

impl Broker {
    /// MQTT 5 lets us choose the window. On 3.1.1 it is the broker's, and 20 is mosquitto's default.
    pub fn window(&self, version: Version) -> u16 {
        self.window.unwrap_or(match version {
            Version::V5 => 8192,
            Version::V311 => 20,
        })
    }

    /// A broker from command-line flags, given as the keys of a `[broker.*]` table.
    pub fn from_flags(flags: &[(&str, String)]) -> Parsed<Broker> {
        let item = |key: &str, value| {
            let place = Place::whole(key, "");
            Item { key: key.into(), key_place: place.clone(), value, place }
        };
        let entries = flags.iter().map(|(key, text)| item(key, Written::Text(text.clone()))).collect();
        read_broker(&item("broker", Written::Table(entries)), &mut Context::without_config()?)
            .map_err(|error| Diagnostic { place: None, ..error })
    }

    pub fn address(&self) -> String {
        let scheme = if self.tls.is_some() { "mqtts" } else { "mqtt" };
        format!("{scheme}://{}", self.host)
    }

    /// The settings of the connection in one direction. An id from the config goes with no suffix to
    /// the input, whose session is tied to it, or else to the output.
    pub fn connection(&self, gateway: &str, direction: &str, takes_id: bool) -> Broker {
        let client_id = match self.client_id.as_str() {
            "" => format!("weir-{gateway}-{}-{direction}", self.name),
            id if takes_id => id.into(),
            id => format!("{id}-{direction}"),
        };
        Broker { client_id, ..self.clone() }
    }
}

/// The client id is left empty unless the config sets it; see [`Broker::connection`].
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
        serves_a_fleet: context.remote.as_ref().is_some_and(|remote| remote.broker.word() == item.key),
        login: peer::read_login(&section, context)?,
    })
}

fn read_short_text(item: &Item) -> Parsed<String> {
    Some(item.nonempty_text()?)
        .filter(|text| text.len() <= 255)
        .ok_or_else(|| item.wrong("at most 255 bytes"))
}

pub fn read_qos(item: &Item) -> Parsed<u8> {
    item.integer(0..=1).map_err(|error| error.help("weir has no QoS 2: it de-duplicates QoS 1 instead"))
}
