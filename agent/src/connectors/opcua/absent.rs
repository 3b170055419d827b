//! Takes the place of `mod.rs` in a build without the feature `opcua`.

mod keys;

use weir_engine::config::item::Parsed;
use weir_engine::diagnostic::Diagnostic;

use super::{Connector, Tables};
use crate::config::Context;
use crate::link::wiring::Wiring;

pub(super) const CONNECTOR: Connector =
    Connector { name: "opcua", shared_table: None, source_types: &[keys::SOURCE], sink_types: &[], read };

fn read(tables: &Tables, _: &mut Context, _: &mut Wiring) -> Parsed<()> {
    match tables.sources.first() {
        Some(section) => Err(left_out().at(&section.need("type")?.place)),
        None => Ok(()),
    }
}

pub fn left_out() -> Diagnostic {
    Diagnostic::new("this build of weir has no OPC UA client")
        .help("install weir's package, or build it with `cargo build --release --features opcua`")
}
