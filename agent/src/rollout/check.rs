//! Checks a bundle together with the local config, and words a refusal for the broker's readers.

use std::collections::HashSet;
use std::sync::Arc;

use weir_engine::diagnostic::{Diagnostic, Place, abridged};
use weir_engine::units::format_size;
use weir_engine::value::Value;

use crate::config::overlay::is_in_bundle;
use crate::config::remote::Right;
use crate::config::{Tree, UNDEFINED_VARIABLE};
use crate::fleet::bundle::Bundle;
use crate::observe::snapshot::StreamStatus;
use crate::setup::Setup;

const MAX_ERROR_CHARS: usize = 1000;
const PLACEHOLDER: &str = "{vars.";
/// A shorter text is a part of most messages by chance.
const SHORTEST_SECRET_BYTES: usize = 4;

/// `local` has `[remote]`, and no bundle. A new bundle may take `reading_bytes` of memory to read.
pub fn with_bundle(
    local: &Setup,
    bundle: &Arc<Bundle>,
    reading_bytes: Option<u64>,
) -> Result<Setup, Diagnostic> {
    let mut tree = Tree::of(local.config.files.clone().expect("a config with [remote] keeps its files"))?;
    let reserved = &local.config.used_variables | local.plan.used_variables();
    tree.add_bundle(bundle, &reserved, reading_bytes)?;
    let setup = Setup::of(&local.path, tree)?;
    if !setup.config.remote.as_ref().is_some_and(|remote| remote.allowed.contains(&Right::Write)) {
        refuse_writes(local, &setup)?;
    }
    refuse_shorter_history(local, &setup)?;
    Ok(setup)
}

/// A history that is cut short does not come back with a revert.
fn refuse_shorter_history(local: &Setup, setup: &Setup) -> Result<(), Diagnostic> {
    let streams = setup.arrangement().streams;
    for before in local.arrangement().streams {
        let after = setup.plan.stream(&before.stream).and_then(|id| streams[id].history.as_ref());
        let Some((before_history, after)) = before.history.as_ref().zip(after) else { continue };
        // With another `partition`, the same number of old partitions may not be kept.
        let is_recut = after.partition_ms != before_history.partition_ms;
        if is_recut || after.keep < before_history.keep || after.max_bytes < before_history.max_bytes {
            return Err(Diagnostic::new(format!(
                "a bundle may not keep less of `{}` than the gateway's own history sink does, or give it another `partition`",
                before.stream
            )));
        }
    }
    Ok(())
}

/// Nor do keys that a lower cap has evicted. A rule shares its cap among its parts, hence the margin.
pub fn refuse_eviction(running: &[StreamStatus], setup: &Setup) -> Result<(), Diagnostic> {
    for stream in running {
        let Some((held, id)) = stream.memory.as_ref().zip(setup.plan.stream(&stream.name)) else { continue };
        let cap_bytes = setup.plan.streams()[id].memory_bytes as u64;
        if cap_bytes > 0 && cap_bytes < held.cap_bytes.min(2 * held.used_bytes) {
            return Err(Diagnostic::new(format!(
                "`{}` holds {}, and may lose some of it with the lower `memory`; rename it to start afresh",
                stream.name,
                format_size(held.used_bytes)
            )));
        }
    }
    Ok(())
}

/// A local sink or rule may take a bundle's stream through a pattern.
fn refuse_writes(local: &Setup, setup: &Setup) -> Result<(), Diagnostic> {
    let streams = setup.plan.streams();
    for sink in setup.wiring.sinks.iter().filter(|sink| sink.kind.starts_with("modbus")) {
        let mut unvisited = setup.plan.sink_streams(&sink.name).to_vec();
        let mut seen = HashSet::new();
        while let Some(id) = unvisited.pop() {
            let stream = &streams[id];
            if local.plan.stream(&stream.name).is_none() {
                let what = format!("feed a Modbus sink, as `{}` would", stream.name);
                return Err(Diagnostic::new(Right::Write.refusal(&what)));
            }
            unvisited.extend(stream.inputs.iter().chain(&stream.lookups).filter(|id| seen.insert(**id)));
        }
    }
    Ok(())
}

/// A refusal as it may leave the gateway: with no value from the local files.
pub fn for_the_fleet(local: &Setup, error: Diagnostic) -> String {
    // A help lists what there is to choose from, such as the heading of a local table.
    let error = Diagnostic { help: None, ..error };
    match &error.place {
        Some(place) if !is_in_bundle(place) => {
            format!("with this bundle, the gateway's own config fails at {place}; its log has the cause")
        }
        Some(place) if may_show_a_variable(local, place, &error.message) => {
            format!("{place}: this is wrong with the gateway's variables filled in; its log has the cause")
        }
        _ => abridged(&error.summary(), MAX_ERROR_CHARS),
    }
}

/// Any variable of a bundle may be overridden, or be made of local ones.
fn may_show_a_variable(local: &Setup, place: &Place, message: &str) -> bool {
    let variables = &local.config.spec.variables;
    let file = &place.source.text;
    if variables.is_empty() || !file.contains(PLACEHOLDER) || message.starts_with(UNDEFINED_VARIABLE) {
        return false;
    }
    // An error about a whole table stands at its name, and may quote any of its values.
    file.get(place.range.clone()).is_some_and(|written| written.contains(PLACEHOLDER))
        || variables.values().any(|value| has_text_of(message, value))
}

fn has_text_of(message: &str, value: &Value) -> bool {
    match value {
        Value::Array(elements) => elements.iter().any(|element| has_text_of(message, element)),
        Value::Text(text) => text.len() >= SHORTEST_SECRET_BYTES && message.contains(text.as_str()),
        _ => false,
    }
}
