//! A table as the config defines it.

use std::sync::Arc;

use super::file::FileRows;
use super::plan::TablePlan;
use crate::config::item::{DEFAULT_CAP_BYTES, Item, Parsed};
use crate::diagnostic::{Diagnostic, Located};
use crate::nodes::{Definitions, Kind, RowFiles};
use crate::plan::spec::{Declaration, Definition};
use crate::plan::{NodePlan, Planner, Stream};
use crate::report::StreamKind;
use crate::value::Text;

pub const KIND: Kind =
    Kind { table: "table", keys: &["key", "file", "from", "max_age", "memory"], read: read_all };

const MAX_KEY_COLUMNS: usize = 16;

pub struct TableSpec {
    pub name: Located<String>,
    /// With no column, the table is one row.
    pub key: Vec<Text>,
    pub(super) file: Option<Located<String>>,
    pub(super) file_rows: Arc<FileRows>,
    pub(super) from: Vec<Located<String>>,
    pub(super) max_age_ms: Option<i64>,
    /// The cap of each part.
    pub(super) memory_bytes: usize,
}

fn read_all(item: &Item, files: &mut dyn RowFiles) -> Parsed<Definitions> {
    item.named()?.iter().map(|item| Ok(Arc::new(TableSpec::read(item, files)?) as _)).collect()
}

fn read_key(item: &Item) -> Parsed<Vec<Text>> {
    let columns = item.list(|item| item.nonempty_text().map(Text::from))?;
    if columns.len() > MAX_KEY_COLUMNS {
        return Err(item.wrong(format_args!("a list of at most {MAX_KEY_COLUMNS} columns")));
    }
    match (1..columns.len()).find(|at| columns[..*at].contains(&columns[*at])) {
        Some(at) => Err(item.place.error(format!("the key has the column `{}` twice", columns[at]))),
        None => Ok(columns),
    }
}

impl TableSpec {
    /// A table that is only a file.
    pub fn of_file(
        name: Located<String>,
        key: Vec<Text>,
        file: Located<String>,
        memory_bytes: usize,
        files: &mut dyn RowFiles,
    ) -> Parsed<TableSpec> {
        let file_rows = Arc::new(FileRows::read(&file, &key, memory_bytes, false, files)?);
        Ok(TableSpec {
            name,
            key,
            file: Some(file),
            file_rows,
            from: Vec::new(),
            max_age_ms: None,
            memory_bytes,
        })
    }

    fn read(item: &Item, files: &mut dyn RowFiles) -> Parsed<TableSpec> {
        let section = item.section(&[KIND.keys])?;
        let key = section.or("key", Vec::new(), read_key)?;
        let memory_bytes = section.or("memory", DEFAULT_CAP_BYTES, Item::cap)?;
        let file = section.optional("file", Item::located)?;
        let from = section.or("from", Vec::new(), |item| item.nonempty_list(Item::located))?;
        if from.is_empty() {
            section.need("file").map_err(|error| error.help("a table needs `file`, `from` or both"))?;
            section.refuse(&["max_age"], "needs `from`, since the rows of a file never lapse")?;
        }
        let file_rows = file
            .as_ref()
            .map(|file| FileRows::read(file, &key, memory_bytes, !from.is_empty(), files))
            .transpose()?;
        Ok(TableSpec {
            name: item.located_name()?,
            key,
            file,
            file_rows: Arc::new(file_rows.unwrap_or_default()),
            from,
            max_age_ms: section.optional("max_age", Item::period_ms)?,
            memory_bytes,
        })
    }

    /// The columns of its file, in the order of a row's cells.
    pub fn file_columns(&self) -> &[Text] {
        &self.file_rows.columns
    }

    /// Whether each row from a stream replaces the one before, whatever it is about.
    pub fn keeps_only_the_latest_row(&self) -> bool {
        self.key.is_empty() && !self.from.is_empty()
    }

    /// Whether no row can have any other column. An empty file does not tell.
    pub fn has_only_file_columns(&self) -> bool {
        self.from.is_empty() && !self.file_columns().is_empty()
    }
}

impl Definition for TableSpec {
    fn declare(&self, _: &[String], _: &mut Vec<Diagnostic>) -> Parsed<Vec<Declaration>> {
        let name = self.name.clone();
        Ok(vec![Declaration { name, kind: StreamKind::Table, from: self.from.clone(), joins: Vec::new() }])
    }

    fn plan(&self, stream: &mut Stream, planner: &mut Planner) -> Parsed<Arc<dyn NodePlan>> {
        Ok(Arc::new(TablePlan::new(self, stream, planner)?))
    }
}
