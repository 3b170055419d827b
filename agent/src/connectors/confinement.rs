//! Which sources, sinks and peers a bundle may define. What is not named here is refused.
//!
//! [`Context`] keeps a bundle from naming files, and `Setup` from feeding a local Modbus sink.

use weir_engine::config::item::{Item, Parsed, Section};

use crate::config::Context;
use crate::config::remote::Right;

/// One of the top-level tables that sources and sinks share, such as `[bus.NAME]`.
pub(super) fn check_shared(table: &str, item: &Item, context: &Context) -> Parsed<()> {
    match table {
        "bus" => context.permit(item, Right::Bus, "define a bus"),
        _ if context.is_from_bundle(item) => {
            Err(item.key_place.error(format!("a bundle may not define a {table}")))
        }
        _ => Ok(()),
    }
}

pub(super) fn check_source(section: &Section, context: &Context) -> Parsed<()> {
    match type_of(section)?.as_str() {
        // A unit's own `url` is checked where its list is read.
        "mqtt" | "modbus" => Ok(()),
        _ => context.permit(section.item, Right::Bus, "define a source with a server of its own"),
    }
}

pub(super) fn check_sink(section: &Section, context: &Context) -> Parsed<()> {
    let item = section.item;
    let Some(remote) = context.remote.as_ref().filter(|_| context.is_from_bundle(item)) else {
        return Ok(());
    };
    match type_of(section)?.as_str() {
        "history" => Ok(()),
        "mqtt" | "sparkplug" => match section.need("broker")? {
            broker if broker.text()? == remote.broker.text()? => Ok(()),
            // Devices take their commands from a site's broker.
            broker => context.permit(broker, Right::Write, "publish to any broker but that of [remote]"),
        },
        "modbus" => context.permit(item, Right::Write, "define a Modbus sink"),
        other => Err(item.key_place.error(format!("a bundle may not define a sink of the type `{other}`"))),
    }
}

fn type_of(section: &Section) -> Parsed<String> {
    Ok(section.need("type")?.word().to_lowercase())
}
