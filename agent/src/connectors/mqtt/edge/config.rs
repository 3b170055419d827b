//! The table of a `sparkplug` sink.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use weir_engine::config::item::{Item, Parsed, Section};
use weir_engine::nodes::rule::RuleSpec;
use weir_engine::plan::spec::{Definition, matches_pattern};
use weir_engine::units::{KIB, MIB};

use crate::codecs::sparkplug::proto::NAMESPACE;
use crate::config::Context;
use crate::connectors::mqtt::config::Broker;
use crate::link::peer;
use crate::link::wiring::{SINK_KEYS, Sink};

pub const KEYS: &[&[&str]] =
    &[SINK_KEYS, &["broker", "group", "node", "primary_host", "silent_for", "memory"], ROW_KEYS];
const ROW_KEYS: &[&str] = &["flatten", "max_message"];

/// Of a group, a node, a device or a host.
pub const MAX_ID_BYTES: usize = 255;

#[derive(Debug, PartialEq)]
pub struct EdgeSink {
    pub name: String,
    pub broker: Broker,
    pub group: String,
    pub node: String,
    pub primary_host: Option<String>,
    pub expires: Option<Duration>,
    /// A device with no row for so long has died.
    pub silent_for: Option<Duration>,
    pub flattens: bool,
    pub max_message_bytes: usize,
    /// The cap on what is kept of devices.
    pub cap_bytes: usize,
    /// By stream: the columns that its `schema` makes integers.
    pub integers: BTreeMap<String, BTreeSet<String>>,
    /// Of its streams and its place in the namespace. Devices that were saved under another are forgotten.
    pub digest: u32,
}

impl EdgeSink {
    pub fn read(
        section: &Section,
        sink: &Sink,
        broker: Broker,
        nodes: &[Arc<dyn Definition>],
        context: &Context,
    ) -> Parsed<EdgeSink> {
        let gateway = &context.agent.id;
        let read_id = |item: &Item| read_id(item, gateway);
        let group = read_id(section.need("group")?)?;
        if group == "STATE" {
            return Err(section.need("group")?.wrong("another name, since hosts publish under STATE"));
        }
        let node = section.or("node", gateway.clone(), read_id)?;
        let from: Vec<&str> = sink.from.iter().map(|stream| stream.value.as_str()).collect();
        Ok(EdgeSink {
            name: sink.name.clone(),
            // Its will is its death certificate, so another connection has the status topic.
            broker: Broker { status_topic: None, ..broker },
            primary_host: section.optional("primary_host", read_id)?,
            expires: sink.expires.as_ref().map(|expires| expires.value),
            silent_for: section.optional("silent_for", Item::period)?,
            flattens: section.or("flatten", false, Item::flag)?,
            max_message_bytes: section.or("max_message", 120 * KIB, |item| item.size(KIB..=16 * MIB))?
                as usize,
            cap_bytes: section.or("memory", 2 * MIB, |item| item.size(4 * KIB..=256 * MIB))? as usize,
            integers: integer_columns(&from, nodes),
            digest: crc32fast::hash(format!("{group}/{node}/{}", from.join("/")).as_bytes()),
            group,
            node,
        })
    }

    /// `kind` is a type of message, such as NBIRTH.
    pub fn topic(&self, kind: &str) -> String {
        format!("{NAMESPACE}/{}/{kind}/{}", self.group, self.node)
    }

    pub fn state_topic(&self) -> Option<String> {
        self.primary_host.as_ref().map(|host| format!("{NAMESPACE}/STATE/{host}"))
    }
}

fn read_id(item: &Item, gateway: &str) -> Parsed<String> {
    let id = peer::with_gateway(&item.nonempty_text()?, gateway);
    if id.len() > MAX_ID_BYTES || id.contains(['/', '+', '#']) || id.contains(char::is_control) {
        return Err(item.wrong(format_args!("at most {MAX_ID_BYTES} bytes, without `/`, `+` or `#`")));
    }
    Ok(id)
}

fn integer_columns(from: &[&str], nodes: &[Arc<dyn Definition>]) -> BTreeMap<String, BTreeSet<String>> {
    let mut integers = BTreeMap::<_, BTreeSet<_>>::new();
    for rule in nodes.iter().filter_map(|node| (node.as_ref() as &dyn Any).downcast_ref::<RuleSpec>()) {
        let name = &rule.name.value;
        if from.iter().any(|pattern| matches_pattern(pattern, name)) {
            for column in rule.integer_columns() {
                integers.entry(name.clone()).or_default().insert(column.into());
            }
        }
    }
    integers
}
