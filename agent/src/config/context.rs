//! What the reader of any table may need, and its only way to the files that a config names.

use std::path::PathBuf;
use std::sync::Arc;

use weir_engine::config::item::{Item, Parsed, Written};
use weir_engine::diagnostic::{Diagnostic, Located, SourceText};
use weir_engine::nodes::{EachRow, RowFiles};
use weir_engine::value::Text;

use super::files::MAX_FILE_BYTES;
use super::{Agent, Files, folder_of};
use crate::files::Recording;

pub struct Context {
    pub agent: Agent,
    pub warnings: Vec<Diagnostic>,
    pub(super) files: Files,
}

impl Context {
    /// The file on this machine that an item names.
    pub fn path(&self, item: &Item) -> Parsed<PathBuf> {
        item.path(folder_of(&self.files.path))
    }

    /// The text of the CSV file that an item names.
    pub fn read_sheet(&mut self, item: &Item) -> Parsed<Arc<SourceText>> {
        self.read_up_to(item, MAX_FILE_BYTES)
    }

    fn read_up_to(&mut self, item: &Item, max_bytes: u64) -> Parsed<Arc<SourceText>> {
        let path = self.path(item)?;
        self.files.sheet(&path, max_bytes).map_err(|cause| item.place.error(cause))
    }
}

impl RowFiles for Context {
    fn read(&mut self, file: &Located<String>, cap_bytes: usize, each: &mut EachRow) -> Parsed<Vec<Text>> {
        let value = Written::Text(file.value.clone());
        let item =
            Item { key: "file".into(), key_place: file.place.clone(), value, place: file.place.clone() };
        // JSON repeats the names that a table holds once.
        let source = self.read_up_to(&item, MAX_FILE_BYTES.max(2 * cap_bytes as u64))?;
        Recording::of_text(&source).read_whole(&file.place, each, &mut self.warnings)
    }
}
