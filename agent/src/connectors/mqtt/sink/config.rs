//! The sinks that publish to a broker.

use std::time::Duration;

use weir_engine::config::item::{Item, Parsed, Section};
use weir_engine::units::KIB;

use crate::codecs::{ENCODING_KEYS, Encoding};
use crate::config::Context;
use crate::connectors::mqtt::config::{Broker, read_qos};
use crate::connectors::mqtt::topic::Template;
use crate::link::expiry;
use crate::link::wiring::SINK_KEYS;

pub const KEYS: &[&[&str]] = &[SINK_KEYS, ENCODING_KEYS, &["broker", "topic", "qos", "retain"]];

/// A broker's output connection.
#[derive(Debug, PartialEq)]
pub struct BrokerSinks {
    pub broker: Broker,
    pub gateway: String,
    pub sinks: Vec<MqttTarget>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MqttTarget {
    pub name: String,
    pub topic: Template,
    pub qos: u8,
    pub retain: bool,
    pub encoding: Encoding,
    pub expires: Option<Duration>,
}

impl MqttTarget {
    pub fn read(section: &Section, context: &Context) -> Parsed<MqttTarget> {
        let gateway = &context.agent.id;
        Ok(MqttTarget {
            name: section.item.name()?,
            topic: section.or("topic", Template::standard(gateway), |item| Template::read(item, gateway))?,
            qos: section.or("qos", 1, read_qos)?,
            retain: section.or("retain", false, Item::flag)?,
            // Below the 128 KB of the strictest cloud broker.
            encoding: Encoding::read(section, 120 * KIB)?,
            expires: expiry::read(section)?,
        })
    }
}
