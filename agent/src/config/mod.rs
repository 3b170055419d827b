//! From the TOML files to validated settings.
//!
//! Settings compare by value, so a reload can tell which links changed. Secrets and certificates
//! stay in their files: links read them at each connect.

mod agent;
pub mod board;
pub mod files;

use std::collections::HashSet;
use std::path::Path;

use weir_engine::config::document;
use weir_engine::config::item::{Item, Parsed, Section, Written};
use weir_engine::diagnostic::Diagnostic;
use weir_engine::nodes;
use weir_engine::plan::spec::{SinkSpec, SourceSpec, Spec};

pub use self::agent::{Agent, locate};
pub use self::files::read as read_text;
use crate::connectors::config as sink;
use crate::connectors::config::{Sink, Target};
use crate::connectors::modbus::config as modbus;
use crate::connectors::modbus::config::Bus;
use crate::connectors::mqtt::config as mqtt;
use crate::connectors::mqtt::config::{Broker, Input};

const TABLES: &[&str] = &["agent", "broker", "bus", "source", "sink"];
const MODBUS_SOURCE_KEYS: &[&[&str]] = &[SourceSpec::KEYS, modbus::SOURCE_KEYS];
const MQTT_SOURCE_KEYS: &[&[&str]] = &[SourceSpec::KEYS, mqtt::SOURCE_KEYS];

pub struct Config {
    pub agent: Agent,
    /// The buses that have a source, each with its sources.
    pub buses: Vec<Bus>,
    /// The brokers that have a source, each with its sources.
    pub inputs: Vec<Input>,
    /// In the same order as the sinks of `spec`.
    pub sinks: Vec<Sink>,
    pub spec: Spec,
    /// What is allowed but probably not meant.
    pub warnings: Vec<Diagnostic>,
    /// The size of its TOML files, without their line ends.
    pub text_bytes: usize,
}

/// What the reader of any table may need.
pub struct Context<'a> {
    /// Where relative paths start.
    pub folder: &'a Path,
    pub agent: Agent,
    pub warnings: Vec<Diagnostic>,
}

/// Reads the file at `path` and `conf.d/*.toml` beside it.
pub fn load(path: &Path) -> Result<Config, Diagnostic> {
    let mut text_bytes = 0;
    let mut warnings = Vec::new();
    let mut parse = |path: &Path| {
        let source = files::read_and_warn(path, &mut warnings).map_err(Diagnostic::new)?;
        text_bytes += source.text.lines().map(str::len).sum::<usize>();
        document::parse(source)
    };
    let mut all = parse(path)?;
    for path in &files::list(path)?[1..] {
        document::merge(&mut all, parse(path)?)?;
    }
    let mut config = read(&all, folder_of(path))?;
    warnings.append(&mut config.warnings);
    Ok(Config { text_bytes, warnings, ..config })
}

/// Reads a config that is one text, whose relative paths start at `folder`.
#[cfg(any(test, fuzzing))]
pub fn parse(name: &str, text: &str, folder: &Path) -> Result<Config, Diagnostic> {
    read(
        &document::parse(weir_engine::diagnostic::SourceText { name: name.into(), text: text.into() })?,
        folder,
    )
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new(""))
}

fn read(all: &Item, folder: &Path) -> Parsed<Config> {
    let node_tables: Vec<_> = nodes::KINDS.iter().map(|kind| kind.table).collect();
    let root = all.section(&[TABLES, &node_tables])?;
    let no_agent = Item {
        key: "agent".into(),
        value: Written::Table(Vec::new()),
        key_place: all.place.clone(),
        place: all.place.clone(),
    };
    let agent = agent::read(root.get("agent").unwrap_or(&no_agent), folder)?;
    let mut context = Context { folder, agent, warnings: Vec::new() };
    let brokers = named(&root, "broker")?.iter().map(|item| mqtt::read_broker(item, &mut context));
    let brokers: Vec<Broker> = brokers.collect::<Parsed<_>>()?;
    let mut buses = modbus::read_buses(named(&root, "bus")?, &context)?;
    let input = |broker| Input {
        broker: mqtt::connection(broker, &context.agent.id, "in", true),
        sources: Vec::new(),
    };
    let mut inputs: Vec<Input> = brokers.iter().map(input).collect();
    let sources =
        named(&root, "source")?.iter().map(|item| read_source(item, &mut buses, &mut inputs, &mut context));
    let mut spec =
        Spec { sources: sources.collect::<Parsed<_>>()?, nodes: nodes::read(&root)?, sinks: Vec::new() };
    for (bus, item) in buses.iter().zip(named(&root, "bus")?) {
        modbus::check_load(bus, item, &mut context);
    }
    let output = |(broker, input): (_, &Input)| {
        mqtt::connection(broker, &context.agent.id, "out", input.sources.is_empty())
    };
    let outputs: Vec<Broker> = brokers.iter().zip(&inputs).map(output).collect();
    buses.retain(|bus| !bus.sources.is_empty());
    inputs.retain(|input| !input.sources.is_empty());
    let mut sinks = Vec::new();
    for item in named(&root, "sink")? {
        let (sink, from) = sink::read(item, &outputs, &mut context)?;
        sink::check_against(item, &sink, &from, &sinks, &inputs)?;
        let retention = match &sink.target {
            Target::History(history) => Some((history.partition.as_millis() as i64, history.keep.into())),
            _ => None,
        };
        spec.sinks.push(SinkSpec { name: sink.name.clone(), from, retention });
        sinks.push(sink);
    }
    mqtt::settle_connections(&mut inputs, &sinks, named(&root, "broker")?, &mut context)?;
    // Sources may share a map.
    let mut seen = HashSet::new();
    context.warnings.retain(|warning| seen.insert(warning.summary()));
    Ok(Config { agent: context.agent, buses, inputs, sinks, spec, warnings: context.warnings, text_bytes: 0 })
}

/// The tables `[kind.NAME]`.
fn named<'a>(root: &Section<'a>, kind: &str) -> Parsed<&'a [Item]> {
    root.or(kind, &[][..], Item::named)
}

/// What a table's `type` stands for. It is read first, since it decides which keys are known.
pub fn type_of<T: Clone>(item: &Item, types: &[(&str, T)]) -> Parsed<T> {
    match item.entries()?.iter().find(|entry| entry.key == "type") {
        Some(entry) => entry.choice(types),
        None => {
            let names: Vec<&str> = types.iter().map(|(name, _)| *name).collect();
            Err(item
                .key_place
                .error(format!("`{}` has no `type`", item.key))
                .help(format!("the types are {}", names.join(", "))))
        }
    }
}

/// Adds the source to its bus or its broker.
fn read_source(
    item: &Item,
    buses: &mut [Bus],
    inputs: &mut [Input],
    context: &mut Context,
) -> Parsed<SourceSpec> {
    if type_of(item, &[("modbus", false), ("mqtt", true)])? {
        let section = item.section(MQTT_SOURCE_KEYS)?;
        let index =
            section.need("broker")?.reference(inputs.iter().map(|input| input.broker.name.as_str()))?;
        let source = mqtt::read_source(&section, &inputs[index], context)?;
        inputs[index].sources.push(source);
        return SourceSpec::read(&section, None);
    }
    let section = item.section(MODBUS_SOURCE_KEYS)?;
    let index = section.need("bus")?.reference(buses.iter().map(|bus| bus.name.as_str()))?;
    let source = modbus::read_source(&section, &buses[index], context)?;
    let fields = source.fields.iter().map(|field| field.name.as_str());
    let columns =
        fields.chain(modbus::added_columns(&source.units).iter().copied()).map(String::from).collect();
    buses[index].sources.push(source);
    SourceSpec::read(&section, Some(columns))
}
