//! A bundle as a part of the config. Its items are told from local ones by the names of their files.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use weir_engine::config::document;
use weir_engine::config::item::{Item, Parsed, Written};
use weir_engine::diagnostic::{Diagnostic, Place, SourceText, abridged};
use weir_engine::units::format_size;

use super::{Tree, empty_table, files, take_defaults};
use crate::fleet::bundle::{Bundle, FileKind, MAX_CONTENT_BYTES};

/// What the name of a bundle's file starts with in a message.
const PREFIX: &str = "bundle:";
/// Some checks compare each definition with every other, and a bundle is checked while the links wait.
const MAX_DEFINITIONS: usize = 1000;

pub fn is_in_bundle(place: &Place) -> bool {
    is_of_bundle(&place.source)
}

pub(super) fn is_of_bundle(source: &SourceText) -> bool {
    source.name.starts_with(PREFIX)
}

pub(super) struct Overlay {
    pub bundle: Arc<Bundle>,
    /// Of its CSV files, once for each time that one has been read.
    sheet_bytes: usize,
}

impl Overlay {
    pub fn read_sheet(&mut self, item: &Item, warnings: &mut Vec<Diagnostic>) -> Parsed<SourceText> {
        let written = item.nonempty_text()?;
        let wanted: PathBuf =
            Path::new(&written).components().filter(|part| *part != Component::CurDir).collect();
        let sheets = || self.bundle.content.files(FileKind::Csv);
        let Some((name, bytes)) = sheets().find(|(name, _)| Path::new(name) == wanted) else {
            let error = item.place.error(format!("the bundle has no CSV file `{}`", abridged(&written, 128)));
            let error = error.help("a bundle can name only its own files");
            return Err(error.suggest(&written, sheets().map(|(name, _)| name)));
        };
        self.sheet_bytes += bytes.len();
        if self.sheet_bytes > MAX_CONTENT_BYTES {
            let limit = format_size(MAX_CONTENT_BYTES as u64);
            return Err(item
                .place
                .error(format!("a bundle can use {limit} of CSV, counting a file at each use")));
        }
        Ok(files::decode(format!("{PREFIX}{name}"), bytes, warnings))
    }
}

impl Tree {
    /// Merges a bundle in. The local config uses the variables `reserved`, so the bundle may not set them.
    /// Reading the whole config then fails where it would take more memory than `limit_bytes`.
    pub fn add_bundle(
        &mut self,
        bundle: &Arc<Bundle>,
        reserved: &BTreeSet<String>,
        limit_bytes: Option<u64>,
    ) -> Parsed<()> {
        self.measure.cost.limit_bytes = limit_bytes;
        let mut overlay = empty_table("bundle", &self.root.place);
        let mut definitions = 0;
        for (name, bytes) in bundle.content.files(FileKind::Toml) {
            let source = files::decode(format!("{PREFIX}{name}"), bytes, &mut self.files.warnings);
            let file = self.measure.parse(source)?;
            for table in file.entries()? {
                definitions += match &table.value {
                    Written::List(items) | Written::Table(items) => items.len().max(1),
                    _ => 1,
                };
                if definitions > MAX_DEFINITIONS {
                    let message =
                        format!("a bundle can define {MAX_DEFINITIONS} tables and variables at most");
                    return Err(table.key_place.error(message));
                }
            }
            document::merge(&mut overlay, file)?;
        }
        for (_, bytes) in bundle.content.files(FileKind::Csv) {
            self.measure.hash.update(bytes);
        }
        let defaults = take_defaults(&mut overlay)?;
        if let Some(item) = defaults.iter().find(|item| reserved.contains(&item.key)) {
            let message =
                format!("a bundle may not set `{}`, since the gateway's own config uses it", item.key);
            return Err(item.key_place.error(message));
        }
        self.variables.add_defaults(&defaults)?;
        self.variables.fill_in(&mut overlay)?;
        if let Some(table) =
            overlay.entries()?.iter().find(|table| ["agent", "remote"].contains(&table.key.as_str()))
        {
            return Err(table.key_place.error(format!("a bundle may not touch [{}]", table.key)));
        }
        self.overlay = Some(Overlay { bundle: bundle.clone(), sheet_bytes: 0 });
        document::merge(&mut self.root, overlay)
    }
}
