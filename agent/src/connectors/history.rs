//! The history sink. It has no link: the store keeps its rows as they are committed.

use std::time::Duration;

use weir_engine::config::item::{Item, Parsed};
use weir_engine::units::{KIB, MIB, format_duration};

use super::{Connector, Tables, Type};
use crate::config::Context;
use crate::link::wiring::{History, SINK_KEYS, Sink, Wiring};
use crate::observe::text::counted;

pub(super) const CONNECTOR: Connector = Connector {
    name: "history",
    shared_table: None,
    source_types: &[],
    sink_types: &[Type { name: "history", keys: &[SINK_KEYS, &["partition", "keep", "max_size"]] }],
    read,
};

fn read(tables: &Tables, context: &mut Context, wiring: &mut Wiring) -> Parsed<()> {
    for section in &tables.sinks {
        let history = History {
            partition: section.or("partition", Duration::from_secs(86_400), Item::period)?,
            keep: section.or("keep", 7, |item| item.integer(1..=100_000))?,
            max_bytes: section.or("max_size", 256 * MIB, |item| item.size(64 * KIB..=u64::MAX))?,
        };
        let partitions = counted(history.keep.into(), "partition");
        let address = format!("{partitions} of {}", format_duration(history.partition));
        let sink = Sink::read(section, address, context)?;
        wiring.sinks.push(Sink { uses_network: false, history: Some(history), ..sink });
    }
    Ok(())
}
