//! The part of a table that comes from its file.

use std::collections::HashMap;

use weir_core::join::{Latest, LatestSettings};
use weir_core::{Held, Lookup, Losses};

use super::key::KeyReader;
use super::slips::{self, ColumnSurvey};
use crate::config::item::Parsed;
use crate::diagnostic::{Diagnostic, Located, abridged};
use crate::nodes::RowFiles;
use crate::units::format_size;
use crate::value::costs::{COLUMN_BYTES, VALUE_BYTES};
use crate::value::heap::{Heap, KeyParts};
use crate::value::{Row, Text, Value, text_heap_bytes};

const MAX_SLIPS: usize = 10;

/// The cells of all rows lie in one list, without their names. That halves the memory, and spares a
/// lookup two misses of the cache.
#[derive(Default)]
pub struct FileRows {
    pub columns: Vec<Text>,
    cells: Vec<Value>,
    rows: Latest<Value, Cells, Heap>,
    /// What the names and the cells take.
    content_bytes: usize,
    /// Warnings of cells that look wrong.
    pub slips: Vec<Diagnostic>,
}

/// Where one row's cells are, in the order of the columns. Those past its end are null.
#[derive(Clone, Copy, Default)]
struct Cells {
    start: u32,
    end: u32,
}

impl Held for Cells {}

impl FileRows {
    pub fn read(
        file: &Located<String>,
        key: &[Text],
        cap_bytes: usize,
        has_streams: bool,
        files: &mut dyn RowFiles,
    ) -> Parsed<Self> {
        let mut table = FileRows::default();
        let mut keys = KeyReader::default();
        let mut places = HashMap::new();
        let mut surveys: Vec<ColumnSurvey> = Vec::new();
        // Where each row's cells start, and its line.
        let (mut starts, mut lines) = (Vec::new(), Vec::new());
        let header = files.read(file, key, cap_bytes, &mut |line, row| {
            let at_line = |message: String| slips::at_line(file, line, message);
            let parts = keys.read(key, row).map_err(|column| lacks_key(column, row, &at_line))?;
            if let Some(earlier) = table.find(&KeyParts(parts)) {
                let earlier = lines[starts.partition_point(|start| *start < earlier.start)];
                return Err(repeats_key(parts, earlier, &at_line));
            }
            let start = table.cells.len();
            table.add(parts, row, &mut places);
            surveys.resize_with(table.columns.len(), ColumnSurvey::default);
            for (survey, cell) in
                surveys.iter_mut().zip(&table.cells[start..]).filter(|(_, cell)| !cell.is_null())
            {
                survey.see(cell, lines.len(), line);
            }
            starts.push(start as u32);
            lines.push(line);
            if table.bytes() > cap_bytes {
                let error = at_line(format!("the table takes more than {}", format_size(cap_bytes as u64)));
                return Err(error.help("raise its `memory`, or take out the columns that no rule reads"));
            }
            Ok(table.bytes())
        })?;
        for name in &header {
            table.place_of(name, &mut places);
        }
        table.cells.shrink_to_fit();
        let slips = table.columns.iter().zip(&surveys).filter_map(|(name, survey)| {
            if key.contains(name) {
                survey.slip_of_key(file)
            } else {
                survey.slip(name, file, &lines, has_streams)
            }
        });
        table.slips = slips.take(MAX_SLIPS).collect();
        Ok(table)
    }

    fn place_of(&mut self, column: &Text, places: &mut HashMap<Text, usize>) -> usize {
        *places.entry(column.clone()).or_insert_with(|| {
            self.content_bytes += COLUMN_BYTES + text_heap_bytes(column);
            self.columns.push(column.clone());
            self.columns.len() - 1
        })
    }

    fn add(&mut self, key: &[Value], row: &Row, places: &mut HashMap<Text, usize>) {
        let start = self.cells.len();
        for (name, value) in row {
            let place = self.place_of(name, places);
            if !value.is_null() {
                self.cells.resize_with(self.cells.len().max(start + place + 1), Value::default);
                self.cells[start + place] = value.clone();
                self.content_bytes += value.heap_bytes();
            }
        }
        self.content_bytes += (self.cells.len() - start) * VALUE_BYTES;
        let cells = Cells { start: start as u32, end: self.cells.len() as u32 };
        let unlimited = (0, &LatestSettings::UNLIMITED);
        self.rows.set(&KeyParts(key), |place| *place = cells, unlimited, &mut Losses::default(), drop);
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn bytes(&self) -> usize {
        self.rows.heap_bytes() + self.content_bytes
    }

    #[inline]
    fn find(&self, key: &impl Lookup<Value>) -> Option<Cells> {
        self.rows.get(key, 0, &LatestSettings::UNLIMITED).copied()
    }

    /// A key's cells, in the order of `columns`. The last ones are left out if they are null.
    #[inline]
    pub fn get(&self, key: &impl Lookup<Value>) -> Option<&[Value]> {
        self.find(key).map(|cells| &self.cells[cells.start as usize..cells.end as usize])
    }

    /// The keys from the row with this number on, in the order of the file.
    pub fn keys_from(&self, first: usize) -> impl Iterator<Item = (usize, &Value)> {
        self.rows.iter_from(first).map(|(place, key, _)| (place, key))
    }
}

fn lacks_key(column: &str, row: &Row, at_line: &dyn Fn(String) -> Diagnostic) -> Diagnostic {
    let others = || row.iter().map(|(name, _)| name.as_str()).filter(|name| *name != column);
    let names = abridged(&others().collect::<Vec<_>>().join(", "), 200);
    let error = at_line(format!("the row has no value in the key column `{column}`"));
    error.help(format!("its other columns are {names}")).suggest(column, others())
}

fn repeats_key(parts: &[Value], earlier_line: u64, at_line: &dyn Fn(String) -> Diagnostic) -> Diagnostic {
    if parts.is_empty() {
        let error = at_line("a table with no key holds one row, and this is a second".into());
        return error.help("name the column that tells the rows apart, as in key = \"device\"");
    }
    let key: Vec<_> = parts.iter().map(|part| abridged(&part.to_string(), 64)).collect();
    at_line(format!("the key `{}` is on line {earlier_line} too", key.join(", ")))
}
