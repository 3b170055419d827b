//! The protocols. Each has a folder with its config, its I/O, its memory and its status, and a line in
//! [`CONNECTORS`]. Nothing outside this module names a protocol, apart from the commands made for one.

mod confinement;
pub mod file;
pub mod history;
pub mod http;
pub mod modbus;
pub mod mqtt;
#[cfg_attr(not(feature = "opcua"), path = "opcua/absent.rs")]
pub mod opcua;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use weir_engine::config::item::{Item, Parsed, Section};
use weir_engine::plan::spec::{Definition, SinkSpec, Spec};

use crate::config::{self, Config, Context, Tree};
use crate::link::wiring::Wiring;

const CONNECTORS: &[Connector] = &[
    // In the order in which messages list their types.
    modbus::CONNECTOR,
    mqtt::CONNECTOR,
    opcua::CONNECTOR,
    http::CONNECTOR,
    file::CONNECTOR,
    history::CONNECTOR,
];

struct Connector {
    /// As `linker/layout.ld` knows it, if its code has a section of its own.
    name: &'static str,
    /// The top-level table that its sources and sinks share, such as `bus`.
    shared_table: Option<&'static str>,
    source_types: &'static [Type],
    sink_types: &'static [Type],
    /// Adds a source or a sink for each of the tables, and the links that carry them.
    read: fn(&Tables, &mut Context, &mut Wiring) -> Parsed<()>,
}

/// A value of `type`, and the keys that its table may have.
struct Type {
    name: &'static str,
    keys: &'static [&'static [&'static str]],
}

/// One connector's part of a config. Sources and sinks have only keys that their type knows.
#[derive(Default)]
struct Tables<'a> {
    shared: &'a [Item],
    sources: Vec<Section<'a>>,
    sinks: Vec<Section<'a>>,
    /// The whole config's rules and other nodes, for a sink that follows their schemas.
    nodes: &'a [Arc<dyn Definition>],
}

/// Reads a whole config.
pub fn read(tree: Tree) -> Parsed<(Config, Wiring)> {
    let shared_tables: Vec<_> = CONNECTORS.iter().filter_map(|connector| connector.shared_table).collect();
    tree.read(&shared_tables, read_wiring)
}

fn read_wiring(root: &Section, context: &mut Context, spec: &mut Spec) -> Parsed<Wiring> {
    let sources = config::named(root, "source")?;
    let sinks = config::named(root, "sink")?;
    let mut all: Vec<Tables> =
        CONNECTORS.iter().map(|_| Tables { nodes: &spec.nodes, ..Tables::default() }).collect();
    for item in sources {
        let (connector, section) = sort_out(item, |connector| connector.source_types)?;
        confinement::check_source(&section, context)?;
        all[connector].sources.push(section);
    }
    for item in sinks {
        let (connector, section) = sort_out(item, |connector| connector.sink_types)?;
        confinement::check_sink(&section, context)?;
        all[connector].sinks.push(section);
    }
    let mut wiring = Wiring::default();
    for (connector, mut tables) in CONNECTORS.iter().zip(all) {
        if let Some(name) = connector.shared_table {
            tables.shared = config::named(root, name)?;
            tables.shared.iter().try_for_each(|item| confinement::check_shared(name, item, context))?;
        }
        if !tables.shared.is_empty() || !tables.sources.is_empty() || !tables.sinks.is_empty() {
            context.features.insert(connector.name);
        }
        (connector.read)(&tables, context, &mut wiring)?;
    }
    let position = |items: &[Item], name: &str| items.iter().position(|item| item.key == name);
    wiring.sources.sort_by_cached_key(|source| position(sources, source.name()));
    wiring.sinks.sort_by_cached_key(|sink| position(sinks, &sink.name));
    spec.sources = wiring.sources.iter().map(|source| source.spec.clone()).collect();
    for sink in &wiring.sinks {
        let retention =
            sink.history.map(|history| (history.partition.as_millis() as i64, history.keep.into()));
        spec.sinks.push(SinkSpec { name: sink.name.clone(), from: sink.from.clone(), retention });
    }
    Ok(wiring)
}

/// The index of the connector that has the table's `type`, and the table with its keys checked.
fn sort_out(item: &Item, types_of: fn(&Connector) -> &'static [Type]) -> Parsed<(usize, Section<'_>)> {
    let mut choices = Vec::new();
    for (index, connector) in CONNECTORS.iter().enumerate() {
        choices.extend(types_of(connector).iter().map(|kind| (kind.name, (index, kind.keys))));
    }
    let (index, keys) = config::type_of(item, &choices)?;
    Ok((index, item.section(keys)?))
}
