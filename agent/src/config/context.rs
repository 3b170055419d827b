//! What the reader of any table may need, and its only way to the files that a config names.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use weir_engine::config::item::{Item, Parsed, Written};
use weir_engine::diagnostic::{Diagnostic, Located, Place, SourceText};
use weir_engine::nodes::{EachRow, RowFiles};
use weir_engine::value::{Row, Text};

use super::cost::{BYTES_A_FILE_BYTE, BYTES_A_SHEET_BYTE, Cost};
use super::files::MAX_FILE_BYTES;
use super::overlay::{Overlay, is_in_bundle};
use super::remote::{Remote, Right};
use super::{Agent, Files, agent, empty_table, folder_of};
use crate::files::Recording;

pub struct Context {
    pub agent: Agent,
    pub remote: Option<Remote>,
    pub warnings: Vec<Diagnostic>,
    /// See [`Config::features`](super::Config::features).
    pub features: BTreeSet<&'static str>,
    pub(super) files: Files,
    pub(super) overlay: Option<Overlay>,
    pub(super) cost: Cost,
}

impl Context {
    pub(super) fn new(agent: Agent) -> Context {
        Context {
            agent,
            remote: None,
            warnings: Vec::new(),
            features: BTreeSet::new(),
            files: Files::default(),
            overlay: None,
            cost: Cost::default(),
        }
    }

    /// For a table that a command makes of its flags. Relative paths start at the working directory.
    pub fn without_config() -> Parsed<Context> {
        agent::read(&empty_table("agent", &Place::whole("", "")), Path::new("")).map(Context::new)
    }

    pub fn is_from_bundle(&self, item: &Item) -> bool {
        self.overlay.is_some() && is_in_bundle(&item.place)
    }

    /// Refuses an item of a bundle that lacks the right to it. `what` follows "may not".
    pub fn permit(&self, item: &Item, right: Right, what: &str) -> Parsed<()> {
        let is_allowed = self.remote.as_ref().is_some_and(|remote| remote.allowed.contains(&right));
        if self.is_from_bundle(item) && !is_allowed {
            return Err(item.key_place.error(right.refusal(what)));
        }
        Ok(())
    }

    /// The file on this machine that an item names. A bundle can name none.
    pub fn path(&self, item: &Item) -> Parsed<PathBuf> {
        if self.is_from_bundle(item) {
            return Err(item.key_place.error(format!("a bundle may not name a file with `{}`", item.key)));
        }
        item.path(folder_of(&self.files.path))
    }

    /// The text of the CSV file that an item names. If the item is a bundle's, so must the file be.
    pub fn read_sheet(&mut self, item: &Item) -> Parsed<Arc<SourceText>> {
        let sheet = self.read_up_to(item, MAX_FILE_BYTES)?;
        self.cost.add(BYTES_A_SHEET_BYTE * sheet.text.len() as u64, &sheet)?;
        Ok(sheet)
    }

    fn read_up_to(&mut self, item: &Item, max_bytes: u64) -> Parsed<Arc<SourceText>> {
        if let Some(overlay) = self.overlay.as_mut().filter(|_| is_in_bundle(&item.place)) {
            let sheet = overlay.read_sheet(item, &mut self.warnings)?;
            self.cost.add_heading(&sheet)?;
            return Ok(Arc::new(sheet));
        }
        let path = self.path(item)?;
        self.files.sheet(&path, max_bytes).map_err(|cause| item.place.error(cause))
    }
}

impl RowFiles for Context {
    fn read(
        &mut self,
        file: &Located<String>,
        key: &[Text],
        cap_bytes: usize,
        each: &mut EachRow,
    ) -> Parsed<Vec<Text>> {
        let value = Written::Text(file.value.clone());
        let item =
            Item { key: "file".into(), key_place: file.place.clone(), value, place: file.place.clone() };
        // JSON repeats the names that a table holds once.
        let source = self.read_up_to(&item, MAX_FILE_BYTES.max(2 * cap_bytes as u64))?;
        self.cost.add(BYTES_A_FILE_BYTE * source.text.len() as u64, &source)?;
        let mut counted_bytes = 0;
        let mut count_each = |line: u64, row: &Row| {
            let held_bytes = each(line, row)?;
            // A table's lists grow by doubling.
            self.cost.add(2 * held_bytes.saturating_sub(counted_bytes) as u64, &source)?;
            counted_bytes = held_bytes;
            Ok(held_bytes)
        };
        Recording::of_text(&source).read_whole(&file.place, key, &mut count_each, &mut self.warnings)
    }
}
