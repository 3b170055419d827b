//! What makes a stream out of others. Each kind has a folder, and a line in [`KINDS`].

pub mod alarm;
pub mod rollup;
pub mod rule;

use std::sync::Arc;

use crate::config::item::{Item, Parsed, Section};
use crate::plan::spec::Definition;

type Definitions = Vec<Arc<dyn Definition>>;

pub struct Kind {
    /// Its table at the top of a config.
    pub table: &'static str,
    /// The keys of one definition.
    pub keys: &'static [&'static str],
    read: fn(&Item) -> Parsed<Definitions>,
}

/// Rules come first, since a rollup's pattern matches them.
pub const KINDS: &[Kind] = &[rule::KIND, rollup::KIND, alarm::KIND];

/// Every node of a config.
pub fn read(root: &Section) -> Parsed<Definitions> {
    let mut definitions = Vec::new();
    for kind in KINDS {
        if let Some(item) = root.get(kind.table) {
            definitions.extend((kind.read)(item)?);
        }
    }
    Ok(definitions)
}
