//! MQTT. A broker has one connection for all its sources, another for all its MQTT sinks, one for each
//! Sparkplug sink, and one for `[remote]`.

pub mod client;
pub mod config;
pub mod edge;
pub mod fleet;
pub mod sink;
pub mod source;
mod topic;

use std::sync::Arc;

use weir_engine::config::item::{Item, Parsed, Section};
use weir_engine::plan::spec::SourceSpec;

use self::config::Broker;
use self::edge::config::EdgeSink;
use self::fleet::FleetLink;
use self::sink::config::{BrokerSinks, MqttTarget};
use self::source::config::BrokerSources;
use super::{Connector, Tables, Type};
use crate::codecs::DECODING_KEYS;
use crate::config::Context;
use crate::config::overlay::is_in_bundle;
use crate::link::wiring::{Sink, Wiring};

pub(super) const CONNECTOR: Connector = Connector {
    name: "mqtt",
    shared_table: Some("broker"),
    source_types: &[Type { name: "mqtt", keys: &[SourceSpec::KEYS, source::config::KEYS, DECODING_KEYS] }],
    sink_types: &[
        Type { name: "mqtt", keys: sink::config::KEYS },
        Type { name: "sparkplug", keys: edge::config::KEYS },
    ],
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
    let is_edge = |section: &&Section| {
        section.get("type").is_some_and(|kind| kind.word().eq_ignore_ascii_case("sparkplug"))
    };
    let (edge_tables, mqtt_tables): (Vec<_>, Vec<_>) = tables.sinks.iter().partition(is_edge);
    for section in mqtt_tables {
        let output = &mut outputs[broker_of(section)?];
        let target = MqttTarget::read(section, context)?;
        let sink = Sink::read_encoded(section, output.broker.address(), &target.encoding, context)?;
        let reaches =
            |filter: &str| sink.from.iter().any(|stream| target.topic.reaches(&stream.value, filter));
        refuse_feedback(section, "topic", &output.broker, &inputs, reaches)?;
        output.sinks.push(target);
        wiring.sinks.push(sink);
    }
    let mut edges: Vec<EdgeSink> = Vec::new();
    for section in edge_tables {
        let index = broker_of(section)?;
        let broker = &brokers[index];
        let is_first = inputs[index].sources.is_empty()
            && outputs[index].sinks.is_empty()
            && broker.status_topic.is_none()
            && edges.iter().all(|edge| edge.broker.name != broker.name);
        let sink = Sink::read(section, broker.address(), context)?;
        let connection = broker.connection(&context.agent.id, &format!("edge-{}", sink.name), is_first);
        let edge = EdgeSink::read(section, &sink, connection, tables.nodes, context)?;
        refuse_twin(section, &edge, &edges)?;
        let own_topics = format!("{}/#", edge.topic("+"));
        refuse_feedback(section, "group", broker, &inputs, |filter| topic::overlap(&own_topics, filter))?;
        edges.push(edge);
        wiring.sinks.push(sink);
    }
    // A status topic is left to one connection, which cannot be an edge node's.
    for (input, output) in inputs.iter_mut().zip(&outputs) {
        if !output.sinks.is_empty() {
            input.broker.status_topic = None;
        }
    }
    inputs.retain(|input| !input.sources.is_empty());
    let is_needed_for_status = |broker: &Broker| {
        broker.status_topic.is_some()
            && edges.iter().any(|edge| edge.broker.name == broker.name)
            && inputs.iter().all(|input| input.broker.name != broker.name)
    };
    outputs.retain(|output| !output.sinks.is_empty() || is_needed_for_status(&output.broker));
    let mut connections: Vec<_> = inputs.iter().map(|input| &input.broker).collect();
    connections.extend(outputs.iter().map(|output| &output.broker));
    connections.extend(edges.iter().map(|edge| &edge.broker));
    let fleet = read_fleet(&brokers, context)?;
    connections.extend(fleet.iter().map(|fleet| &fleet.broker));
    check_connections(&connections, tables.shared, context)?;
    for input in inputs {
        wiring.links.push(Arc::new(input));
    }
    for output in outputs {
        wiring.links.push(Arc::new(output));
    }
    for edge in edges {
        wiring.links.push(Arc::new(edge));
    }
    wiring.links.extend(fleet.map(|fleet| Arc::new(fleet) as _));
    Ok(())
}

fn read_fleet(brokers: &[Broker], context: &Context) -> Parsed<Option<FleetLink>> {
    let Some(remote) = &context.remote else { return Ok(None) };
    let index = remote.broker.reference(brokers.iter().map(|broker| broker.name.as_str()))?;
    Ok(Some(FleetLink::new(&brokers[index], remote, &context.agent.id)))
}

/// Refuses a sink whose messages would come back as input. Its `key` decides which filters it `reaches`.
fn refuse_feedback(
    section: &Section,
    key: &str,
    broker: &Broker,
    inputs: &[BrokerSources],
    reaches: impl Fn(&str) -> bool,
) -> Parsed<()> {
    let inputs = inputs.iter().filter(|input| input.broker.host == broker.host);
    for source in inputs.flat_map(|input| &input.sources) {
        if let Some(filter) = source.filters.iter().find(|filter| reaches(filter)) {
            let mut message =
                format!("the source `{}` would receive what `{}` publishes", source.name, section.item.key);
            // A bundle's errors leave the gateway, and the filter may be local.
            if !is_in_bundle(&section.item.place) {
                message += &format!(", through its filter {filter}");
            }
            let place = section.get(key).map_or(&section.item.key_place, |item| &item.place);
            let help = format!("narrow the filter, or give the sink a `{key}` outside it");
            return Err(place.error(message).help(help));
        }
    }
    Ok(())
}

/// Two sessions of one edge node would undo each other's births.
fn refuse_twin(section: &Section, edge: &EdgeSink, others: &[EdgeSink]) -> Parsed<()> {
    let is_twin = |other: &&EdgeSink| {
        other.broker.host == edge.broker.host && other.group == edge.group && other.node == edge.node
    };
    let Some(twin) = others.iter().find(is_twin) else { return Ok(()) };
    let message = format!("the sinks `{}` and `{}` are the same edge node", twin.name, edge.name);
    Err(section.item.key_place.error(message).help("give one its own `node`, or let one read both streams"))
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
