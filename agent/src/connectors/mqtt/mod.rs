//! MQTT. A broker has one connection for all its sources, and another for all its sinks.

pub mod client;
pub mod config;
pub mod sink;
pub mod source;
mod topic;

use std::sync::Arc;

use weir_engine::config::item::{Item, Parsed, Section};
use weir_engine::plan::spec::SourceSpec;

use self::config::Broker;
use self::sink::config::{BrokerSinks, MqttTarget};
use self::source::config::BrokerSources;
use super::{Connector, Tables, Type};
use crate::codecs::DECODING_KEYS;
use crate::config::Context;
use crate::link::wiring::{Sink, Wiring};

pub(super) const CONNECTOR: Connector = Connector {
    shared_table: Some("broker"),
    source_types: &[Type { name: "mqtt", keys: &[SourceSpec::KEYS, source::config::KEYS, DECODING_KEYS] }],
    sink_types: &[Type { name: "mqtt", keys: sink::config::KEYS }],
    read,
};

fn read(tables: &Tables, context: &mut Context, wiring: &mut Wiring) -> Parsed<()> {
    let mut brokers = Vec::new();
    let mut inputs = Vec::new();
    for item in tables.shared {
        let broker = config::read_broker(item, context)?;
        inputs.push(BrokerSources {
            broker: broker.connection(&context.agent.id, "in", true),
            sources: Vec::new(),
        });
        brokers.push(broker);
    }
    let broker_of = |section: &Section| {
        section.need("broker")?.reference(brokers.iter().map(|broker| broker.name.as_str()))
    };
    for section in &tables.sources {
        wiring.sources.push(inputs[broker_of(section)?].read_source(section, context)?);
    }
    let mut outputs = Vec::new();
    for (broker, input) in brokers.iter().zip(&inputs) {
        let gateway = context.agent.id.clone();
        let broker = broker.connection(&gateway, "out", input.sources.is_empty());
        outputs.push(BrokerSinks { broker, gateway, sinks: Vec::new() });
    }
    for section in &tables.sinks {
        let output = &mut outputs[broker_of(section)?];
        let target = MqttTarget::read(section, context)?;
        let sink = Sink::read_encoded(section, output.broker.address(), &target.encoding, context)?;
        for input in inputs.iter().filter(|input| input.broker.host == output.broker.host) {
            refuse_feedback(section, &sink, &target, input)?;
        }
        output.sinks.push(target);
        wiring.sinks.push(sink);
    }
    // A status topic is left to one connection.
    for (input, output) in inputs.iter_mut().zip(&outputs) {
        if !output.sinks.is_empty() {
            input.broker.status_topic = None;
        }
    }
    inputs.retain(|input| !input.sources.is_empty());
    outputs.retain(|output| !output.sinks.is_empty());
    let mut connections: Vec<_> = inputs.iter().map(|input| &input.broker).collect();
    connections.extend(outputs.iter().map(|output| &output.broker));
    check_connections(&connections, tables.shared, context)?;
    for input in inputs {
        wiring.links.push(Arc::new(input));
    }
    for output in outputs {
        wiring.links.push(Arc::new(output));
    }
    Ok(())
}

/// Refuses a sink whose messages would come back as input.
fn refuse_feedback(section: &Section, sink: &Sink, target: &MqttTarget, input: &BrokerSources) -> Parsed<()> {
    let is_reached =
        |filter: &&String| sink.from.iter().any(|stream| target.topic.reaches(&stream.value, filter));
    for source in &input.sources {
        if let Some(filter) = source.filters.iter().find(is_reached) {
            let message = format!(
                "the source `{}` would receive what `{}` publishes, through its filter {filter}",
                source.name, sink.name
            );
            let place = section.get("topic").map_or(&section.item.key_place, |topic| &topic.place);
            return Err(place
                .error(message)
                .help("narrow the filter, or give the sink a `topic` outside it"));
        }
    }
    Ok(())
}

/// Warns of a broker that has no connection, and refuses connections that would evict each other.
fn check_connections(all: &[&Broker], items: &[Item], context: &mut Context) -> Parsed<()> {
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
