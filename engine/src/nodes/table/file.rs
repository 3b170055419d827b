//! The part of a table that comes from its file.

use std::collections::HashMap;

use hashbrown::HashTable;
use weir_core::{Held, Key, Lookup};

use super::key::KeyReader;
use super::slips::{self, ColumnSurvey};
use crate::config::item::Parsed;
use crate::diagnostic::{Diagnostic, Located, abridged};
use crate::nodes::RowFiles;
use crate::units::format_size;
use crate::value::costs::{COLUMN_BYTES, VALUE_BYTES};
use crate::value::heap::KeyParts;
use crate::value::{Row, Text, Value, text_heap_bytes};

const MAX_SLIPS: usize = 10;
/// A row's start, and its share of an index that has just doubled.
const INDEX_BYTES: usize = 28;

/// All rows lie in one list, each as its key and then its cells, without their names. That halves the
/// memory, and a lookup finds the cells in the cache once it has compared the key.
#[derive(Default)]
pub struct FileRows {
    pub columns: Vec<Text>,
    values: Vec<Value>,
    /// Where each row's key is, in the order of the file.
    starts: Vec<u32>,
    index: HashTable<Extent>,
    bytes: usize,
    /// Warnings of cells that look wrong.
    pub slips: Vec<Diagnostic>,
}

/// Where one row is. Its cells are in the order of the columns, and those past its end are null.
#[derive(Clone, Copy)]
struct Extent {
    start: u32,
    end: u32,
}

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
        let mut lines = Vec::new();
        let header = files.read(file, key, cap_bytes, &mut |line, row| {
            let at_line = |message: String| slips::at_line(file, line, message);
            let parts = keys.read(key, row).map_err(|column| lacks_key(column, row, &at_line))?;
            if let Some(earlier) = table.find(&KeyParts(parts)) {
                let earlier = lines[table.starts.partition_point(|start| *start < earlier.start)];
                return Err(repeats_key(parts, earlier, &at_line));
            }
            let extent = table.add(KeyParts(parts).to_key(), row, &mut places);
            surveys.resize_with(table.columns.len(), ColumnSurvey::default);
            for (survey, cell) in
                surveys.iter_mut().zip(table.cells(extent)).filter(|(_, cell)| !cell.is_null())
            {
                survey.see(cell, lines.len(), line);
            }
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
        table.values.shrink_to_fit();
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
            self.bytes += COLUMN_BYTES + text_heap_bytes(column);
            self.columns.push(column.clone());
            self.columns.len() - 1
        })
    }

    fn add(&mut self, key: Value, row: &Row, places: &mut HashMap<Text, usize>) -> Extent {
        let start = self.values.len();
        let digest = key.digest();
        self.values.push(key);
        for (name, value) in row {
            let at = start + 1 + self.place_of(name, places);
            if !value.is_null() {
                self.values.resize_with(self.values.len().max(at + 1), Value::default);
                self.values[at] = value.clone();
            }
        }
        let value_bytes: usize =
            self.values[start..].iter().map(|value| VALUE_BYTES + value.heap_bytes()).sum();
        self.bytes += INDEX_BYTES + value_bytes;
        let extent = Extent { start: start as u32, end: self.values.len() as u32 };
        self.starts.push(extent.start);
        self.index.insert_unique(digest, extent, |other| self.values[other.start as usize].digest());
        extent
    }

    pub fn len(&self) -> usize {
        self.starts.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    fn find(&self, key: &impl Lookup<Value>) -> Option<Extent> {
        self.index.find(key.key_digest(), |extent| key.is_key(&self.values[extent.start as usize])).copied()
    }

    #[inline]
    fn cells(&self, extent: Extent) -> &[Value] {
        &self.values[extent.start as usize + 1..extent.end as usize]
    }

    /// A key's cells, in the order of `columns`. The last ones are left out if they are null.
    #[inline]
    pub fn get(&self, key: &impl Lookup<Value>) -> Option<&[Value]> {
        self.find(key).map(|extent| self.cells(extent))
    }

    /// The keys from the row with this number on, in the order of the file.
    pub fn keys_from(&self, first: usize) -> impl Iterator<Item = (usize, &Value)> {
        let rows = self.starts.iter().enumerate().skip(first);
        rows.map(|(number, start)| (number, &self.values[*start as usize]))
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
