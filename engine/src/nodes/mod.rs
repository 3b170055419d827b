//! What makes a stream out of others. Each kind has a folder, and a line in [`KINDS`].

pub mod alarm;
pub mod rollup;
pub mod rule;
pub mod table;

use std::sync::Arc;

use crate::config::item::{Item, Parsed, Section};
use crate::diagnostic::Located;
use crate::plan::spec::Definition;
use crate::value::{Row, Text};

type Definitions = Vec<Arc<dyn Definition>>;

/// Reads the files of rows that a config names, since the engine does no I/O.
pub trait RowFiles {
    /// Gives `each` every row with its line, and stops at its first error. Returns the columns that the
    /// file's header names, if it has one, since some may be empty in every row. A file that is far too large
    /// for a table of `cap_bytes` may be refused unread. The header is the line that names the `key`.
    fn read(
        &mut self,
        file: &Located<String>,
        key: &[Text],
        cap_bytes: usize,
        each: &mut EachRow,
    ) -> Parsed<Vec<Text>>;
}

/// Answers with the bytes that the rows so far take.
pub type EachRow<'a> = dyn FnMut(u64, &Row) -> Parsed<usize> + 'a;

pub struct Kind {
    /// Its table at the top of a config.
    pub table: &'static str,
    /// The keys of one definition.
    pub keys: &'static [&'static str],
    read: fn(&Item, &mut dyn RowFiles) -> Parsed<Definitions>,
}

/// Rules come first, since a rollup's pattern matches them.
pub const KINDS: &[Kind] = &[rule::KIND, rollup::KIND, alarm::KIND, table::KIND];

/// Every node of a config.
pub fn read(root: &Section, files: &mut dyn RowFiles) -> Parsed<Definitions> {
    let mut definitions = Vec::new();
    for kind in KINDS {
        if let Some(item) = root.get(kind.table) {
            definitions.extend((kind.read)(item, files)?);
        }
    }
    Ok(definitions)
}
