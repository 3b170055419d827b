//! Tells, from the first records of a CSV file, which name the columns and which are readings.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use weir_engine::diagnostic::abridged;
use weir_engine::time::parse_iso;
use weir_engine::value::{Text, Value};

use super::cells::{is_number, word};

/// A count of rows stays under this, and a time in seconds has been over it since 2004.
const LEAST_EPOCH_S: u32 = 1 << 30;

/// One of the first records.
#[derive(Clone)]
pub struct Sampled {
    pub line: u64,
    /// Without the empty ones at the end.
    pub cells: Vec<String>,
    /// With them.
    width: usize,
}

impl Sampled {
    pub fn new(line: u64, mut cells: Vec<String>) -> Sampled {
        let width = cells.len();
        while cells.pop_if(|cell| cell.is_empty()).is_some() {}
        Sampled { line, cells, width }
    }

    pub fn has_data(&self) -> bool {
        self.cells.iter().any(|cell| is_data(cell))
    }

    pub fn has_data_at(&self, column: usize) -> bool {
        self.cells.get(column).is_some_and(|cell| is_data(cell))
    }

    /// Whether it has each of these names, of which there is at least one, and a name beside them.
    pub fn names_all(&self, names: &[Text]) -> bool {
        (1..self.cells.len()).contains(&names.len())
            && names.iter().all(|name| self.cells.iter().any(|cell| cell == name))
    }

    pub fn is_remark(&self) -> bool {
        let Some(first) = self.cells.first() else { return true };
        (first.starts_with('#') && first != "#") || first.ends_with(':') || first.starts_with("sep=")
    }

    /// Whether its words stand over several columns, as a device's name does over its channels.
    /// A spreadsheet writes such a word in each of the cells, or only in the first.
    fn names_groups(&self) -> bool {
        if self.cells.iter().skip_while(|cell| cell.is_empty()).any(String::is_empty) {
            return true;
        }
        let mut counts = HashMap::new();
        for cell in self.cells.iter().filter(|cell| !cell.is_empty()) {
            *counts.entry(cell).or_insert(0) += 1;
        }
        counts.values().all(|count| *count > 1)
    }
}

/// A number, or a time in any order of day, month and year.
fn is_data(cell: &str) -> bool {
    is_number(cell) || is_time(cell)
}

fn is_time(cell: &str) -> bool {
    let date = cell.split([' ', 'T']).next().unwrap_or(cell);
    let lengths: Vec<usize> = date.split(['.', '/', '-']).map(str::len).collect();
    let is_date = matches!(lengths[..], [1..=2, 1..=2, 2 | 4] | [4, 1..=2, 1..=2])
        && date.bytes().all(|byte| b"0123456789./-".contains(&byte));
    is_date || parse_iso(cell).is_some()
}

/// The first full record with data.
///
/// A logger's headings may hold numbers too, such as its serial number. So if the file has times in
/// its first column, and more headings lie above the first time, the readings start at that time.
fn first_reading<'a>(records: &[&'a Sampled], usual_width: usize) -> Option<&'a Sampled> {
    let first = records.iter().position(|record| record.cells.len() >= usual_width && record.has_data())?;
    let first_time = records.iter().position(|record| is_time(&record.cells[0])).unwrap_or(first);
    let is_heading = |record: &&Sampled| record.cells.len() >= usual_width && !record.has_data();
    if first < first_time && records[first..first_time].iter().any(is_heading) {
        return Some(records[first_time]);
    }
    Some(records[first])
}

/// Whether a line with this first cell describes the table below it, as InfluxDB's `#datatype` does.
pub fn is_annotation(first_cell: &[u8]) -> bool {
    matches!(first_cell, [b'#', letter, ..] if letter.is_ascii_alphabetic())
}

/// Up to where the annotation that opens the file comes again, after some readings.
fn first_table(sample: &[Sampled]) -> &[Sampled] {
    let opening = sample.first().and_then(|record| record.cells.first());
    if !opening.is_some_and(|cell| is_annotation(cell.as_bytes())) {
        return sample;
    }
    let first_data = sample.iter().position(|record| !record.is_remark() && record.has_data());
    let again =
        (first_data.unwrap_or(sample.len())..sample.len()).find(|at| sample[*at].cells.first() == opening);
    &sample[..again.unwrap_or(sample.len())]
}

/// The first of the widest lines of text above the first reading.
pub fn find_header(sample: &[Sampled]) -> Result<&Sampled, String> {
    let records: Vec<_> = first_table(sample).iter().filter(|record| !record.is_remark()).collect();
    let count = |width: usize| records.iter().filter(|record| record.cells.len() == width).count();
    let widths = records.iter().map(|record| record.cells.len());
    let usual_width = widths.max_by_key(|width| (count(*width), *width)).unwrap_or(0);
    let reading = first_reading(&records, usual_width);
    let mut above = sample
        .iter()
        .take_while(|record| reading.is_none_or(|reading| record.line < reading.line))
        .peekable();
    // A logger's preamble of names and values ends with a number, such as its serial, and the table follows.
    let is_setting =
        |record: &&&Sampled| record.cells.len() == 2 && !record.has_data_at(0) && record.has_data_at(1);
    if let Some(reading) = reading.filter(|reading| usual_width == 2 && reading.has_data_at(0))
        && let Some(last) = records.iter().filter(is_setting).rfind(|record| record.line < reading.line)
    {
        while above.next_if(|record| record.line <= last.line).is_some() {}
    }
    let candidates = above
        .filter(|record| !record.has_data() && (reading.is_none() || 2 * record.cells.len() > usual_width));
    // A header may be written as a comment, but a plain line is preferred.
    let merit = |record: &&Sampled| {
        let is_over_readings = reading.is_some_and(|reading| reading.has_data_at(0));
        let names_columns = !(is_over_readings && record.names_groups());
        (record.cells.len().min(usual_width), !record.is_remark(), names_columns, Reverse(record.line))
    };
    candidates.max_by_key(merit).ok_or_else(|| {
        let (line, text) = reading.map_or((1, String::new()), |reading| (reading.line, reading.cells.join(",")));
        format!(
            "found no header: line {line} ({}) looks like data. Name the columns with --columns a,b,c, or pass --header-line {line}",
            abridged(&text, 60)
        )
    })
}

/// The line of a title that may be the header. Above rows of text, only its width tells a header from a row.
pub fn rival_header(sample: &[Sampled], header: &Sampled, first_row: &Sampled) -> Option<u64> {
    let is_rival = |title: &&Sampled| {
        !title.is_remark() && !title.has_data() && 2 * title.cells.len() > header.cells.len()
    };
    let mut above = sample.iter().take_while(|record| record.line < header.line);
    above.find(is_rival).filter(|_| !first_row.has_data()).map(|title| title.line)
}

/// How many of the rows under the header are further headings, such as units.
pub fn count_subheadings(rows: &[&Sampled], headings: &[Sampled]) -> usize {
    let starts_over = |row: &&Sampled| headings.iter().any(|heading| heading.cells == row.cells);
    let rows = &rows[..rows.iter().position(starts_over).unwrap_or(rows.len())];
    let Some(first_data) = rows.iter().position(|row| row.has_data()) else { return 0 };
    // Headings with numbers in them end before the first time, and their last line is all text.
    let first_time = rows.iter().position(|row| is_time(&row.cells[0])).unwrap_or(0);
    let last_text = rows[..first_time].iter().rposition(|row| !row.has_data());
    let count = last_text.map_or(first_data, |last| last + 1);
    let (above, readings) = rows.split_at(count);
    let data_columns: Vec<usize> =
        (0..readings[0].cells.len()).filter(|at| readings[0].has_data_at(*at)).collect();
    let is_label = |cell: &String| matches!(word(cell), Some(Value::Text(_)));
    let labels_data = |row: &&Sampled| data_columns.iter().filter_map(|at| row.cells.get(*at)).any(is_label);
    // Where rows of text come later too, as "offline" may, the first ones are readings like those.
    let is_text = |row: &&Sampled| !row.has_data() && row.cells.len() > 1;
    let are_headings =
        data_columns.len() > 1 && above.iter().any(labels_data) && !readings.iter().any(is_text);
    if are_headings { count } else { 0 }
}

/// Whether the rows begin with a name of their own, for which R writes no heading and no separator.
pub fn has_row_names(header: &Sampled, rows: &[&Sampled]) -> bool {
    let is_one_wider =
        |row: &&&Sampled| row.width == header.width + 1 && row.cells.len() > header.cells.len();
    // A time is what the first heading names. The cell with no heading is then the last.
    let is_name = |cell: &String| {
        !is_time(cell) && (!is_number(cell) || cell.parse::<u32>().is_ok_and(|n| n < LEAST_EPOCH_S))
    };
    let mut firsts = HashSet::new();
    2 * rows.iter().filter(is_one_wider).count() > rows.len()
        && rows.iter().all(|row| is_name(&row.cells[0]) && firsts.insert(&row.cells[0]))
}

/// Makes the names unique, and gives one to each column that has none.
pub fn name_columns(header: &Sampled, has_row_names: bool) -> Vec<Text> {
    let mut written: Vec<&str> = header.cells.iter().map(String::as_str).collect();
    written.resize(header.width, "");
    if has_row_names {
        written.insert(0, "");
    }
    let mut taken = HashSet::new();
    let mut names = Vec::new();
    for (position, written) in (1..).zip(written) {
        let written = written.strip_prefix("# ").unwrap_or(written);
        let mut name = if written.is_empty() { format!("column_{position}") } else { written.into() };
        while !taken.insert(name.clone()) {
            name = format!("{name}_{position}");
        }
        names.push(Text::from(name));
    }
    names
}
