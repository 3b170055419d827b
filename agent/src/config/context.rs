//! What the reader of any table may need, and its only way to the files that a config names.

use std::path::PathBuf;
use std::sync::Arc;

use weir_engine::config::item::{Item, Parsed};
use weir_engine::diagnostic::{Diagnostic, SourceText};

use super::{Agent, Files, folder_of};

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
        let path = self.path(item)?;
        self.files.sheet(&path).map_err(|cause| item.place.error(cause))
    }
}
