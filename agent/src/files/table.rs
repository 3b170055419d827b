//! CSV with a header: finds the header among the first lines, then gives a row for each record.

use std::borrow::Cow;

use weir_engine::value::columns::Columns;
use weir_engine::value::{Row, Text};

use super::cells::Cells;
use super::csv::{Fed, Reader, Record, separators};
use super::encoding::{self, Encoding, UTF_8};
use super::headings::{
    Sampled, count_subheadings, find_header, has_row_names, is_annotation, name_columns, rival_header,
};
use super::input::InputBuffer;
use super::{CsvOptions, MAX_RECORD_BYTES, Next, SAMPLE_BYTES, SAMPLE_PATIENCE};

const SAMPLE_RECORDS: usize = 200;
/// How many lines above the header are looked for again further down. Each costs time on every row.
const MAX_TITLES: usize = 8;

pub struct CsvRows {
    reader: Reader,
    /// Unknown for as long as all is ASCII.
    encoding: Option<&'static Encoding>,
    cells: Cells,
    pub names: Vec<Text>,
    /// Those of the first table, where exports with different columns were joined.
    first_names: Vec<Text>,
    has_row_names: bool,
    header_line: u64,
    /// A line that was taken for a title, and may be the header.
    rival_line: Option<u64>,
    /// The header and the lines above it, which come again where exports were joined.
    headings: Vec<Sampled>,
    /// The lines between the header and the readings.
    subheadings: Vec<Sampled>,
    previous: Previous,
    /// Whether the first column holds times or numbers, so that "Total" cannot be one of its values.
    starts_with_data: bool,
}

/// The kind of the record before the one in hand.
#[derive(PartialEq)]
enum Previous {
    Heading,
    /// A line such as InfluxDB's `#datatype`, which announces a table with a header of its own.
    Annotation,
    Row,
}

impl CsvRows {
    /// `None` if more input is needed to tell.
    pub fn recognise(input: &InputBuffer, options: &CsvOptions) -> Result<Option<CsvRows>, String> {
        let text = input.unread();
        let separator = separators(text)[0];
        let encoding = if text.is_ascii() { None } else { Some(detect(text)) };
        let sample = sample(input, separator, encoding, options.header_line.unwrap_or(0));
        let is_ample = input.at_end
            || (text.len() >= SAMPLE_BYTES && sample.len() > 1)
            || text.len() >= MAX_RECORD_BYTES;
        let has_rows = sample.iter().skip(usize::from(options.columns.is_empty())).any(Sampled::has_data)
            || sample.len() > 4;
        if !is_ample && (!has_rows || input.is_ready(SAMPLE_PATIENCE).unwrap_or(false)) {
            return Ok(None);
        }
        if is_binary(text) {
            return Err("it is not text; weir reads JSON Lines, a JSON array or CSV. \
                For UTF-16 with no byte order mark, pass --encoding utf-16le"
                .into());
        }
        let stated = match options.header_line {
            _ if !options.columns.is_empty() => None,
            Some(line) => {
                let header = sample.iter().find(|record| record.line == line);
                Some(header.ok_or(format!("no record starts on line {line}"))?)
            }
            None => sample.iter().find(|record| record.names_all(&options.known_columns)),
        };
        let is_guessed = stated.is_none() && options.columns.is_empty();
        let header = if is_guessed { Some(find_header(&sample)?) } else { stated };
        let header_line = header.map_or(0, |header| header.line);
        let below: Vec<_> =
            sample.iter().filter(|record| record.line > header_line && !record.is_remark()).collect();
        let above = sample.iter().rev().filter(|record| record.line <= header_line && record.cells.len() > 1);
        let headings: Vec<Sampled> = above.take(1 + MAX_TITLES).cloned().collect();
        let (subheadings, rows) = below.split_at(count_subheadings(&below, &headings));
        let mut cells = Cells::new(options.decimal, separator);
        cells.learn_from(rows.iter().flat_map(|record| &record.cells));
        let has_row_names = header.is_some_and(|header| has_row_names(header, rows));
        let rival_line = match (header, rows.first()) {
            (Some(header), Some(first_row)) if is_guessed => rival_header(&sample, header, first_row),
            _ => None,
        };
        let names: Vec<Text> = match header {
            Some(header) => name_columns(header, has_row_names),
            None => options.columns.iter().map(Text::new).collect(),
        };
        Ok(Some(CsvRows {
            reader: Reader::new(separator),
            encoding,
            cells,
            first_names: names.clone(),
            names,
            has_row_names,
            header_line,
            rival_line,
            headings,
            subheadings: subheadings.iter().copied().cloned().collect(),
            previous: Previous::Heading,
            starts_with_data: 2 * rows.iter().filter(|row| row.has_data_at(0)).count() >= rows.len(),
        }))
    }

    /// What had to be guessed so far. Each follows the file's name.
    pub fn guesses(&self) -> Vec<String> {
        let mut guesses = Vec::new();
        if let Some(encoding) = self.encoding.filter(|encoding| *encoding != UTF_8) {
            guesses
                .push(format!("is not UTF-8, and was read as {}; --encoding names another", encoding.name()));
        }
        if self.has_row_names {
            let guess = "has a cell more in its rows than in its header, which was taken to be the first, as R \
                writes it; if it is another, add its heading";
            guesses.push(guess.into());
        }
        if let Some(rival) = self.rival_line {
            guesses.push(format!(
                "has rows of text, so line {} was taken for its header and line {rival} for a title; \
                 if line {rival} is the header, add the heading that it lacks",
                self.header_line
            ));
        }
        guesses.extend(self.cells.doubt());
        guesses
    }

    /// The line on which the latest record starts.
    pub fn line(&self) -> u64 {
        self.reader.record().line
    }

    pub fn next(
        &mut self,
        input: &mut InputBuffer,
        columns: &Columns,
        row: &mut Row,
    ) -> Result<Next, String> {
        loop {
            let mut unread = input.unread();
            let available = unread.len();
            if available == 0 && !input.at_end {
                return Ok(Next::Drained);
            }
            let fed = self.reader.feed(&mut unread);
            input.consume(available - unread.len());
            let line = self.line();
            match fed {
                Fed::Record => {}
                Fed::More => continue,
                Fed::End => return Ok(Next::End),
                Fed::TooLong => {
                    return Err(format!(
                        "the record on line {line} is longer than 16 MiB; is a quote left open?"
                    ));
                }
            }
            if self.encoding.is_none() && !self.reader.record().is_ascii() {
                let cells: Vec<&[u8]> = self.reader.record().cells().chain([input.unread()]).collect();
                self.encoding = Some(detect(&cells.join(&b'\n')));
            }
            if line <= self.header_line || self.pass_over() {
                continue;
            }
            if available == 0 && self.reader.lines_done() > line {
                return Ok(Next::Bad("a quote is never closed, so the rest of the file is one cell".into()));
            }
            return Ok(self.fill(columns, row).map_or_else(Next::Bad, |()| Next::Row));
        }
    }

    /// Whether the record is blank, a comment or a heading.
    fn pass_over(&mut self) -> bool {
        let record = self.reader.record();
        let first = record.cells().next().unwrap_or_default();
        let is_comment = first.starts_with(b"# ") || first == b"\x1a";
        if record.is_blank() || (is_comment && record.width() != self.names.len()) {
            return true;
        }
        let starts_alike =
            |heading: &Sampled| heading.line < self.header_line && heading.cells[0].as_bytes() == first;
        if is_annotation(first) && self.headings.iter().any(starts_alike) {
            self.previous = Previous::Annotation;
            return true;
        }
        if self.previous == Previous::Annotation {
            let header = sampled(record, self.encoding);
            if !header.has_data() && header.cells.len() > 1 {
                self.names = name_columns(&header, false);
                self.previous = Previous::Heading;
                return true;
            }
        }
        if self.headings.iter().any(|heading| self.repeats(heading)) {
            self.previous = Previous::Heading;
            // The columns may have been others in between.
            if self.headings.first().is_some_and(|header| self.repeats(header)) {
                self.names.clone_from(&self.first_names);
            }
            return true;
        }
        // Where times or numbers belong, the first column's name can only begin another header.
        if self.starts_with_data && self.first_names.first().is_some_and(|name| name.as_bytes() == first) {
            let header = sampled(record, self.encoding);
            if !header.has_data() {
                self.names = name_columns(&header, false);
                self.previous = Previous::Heading;
                return true;
            }
        }
        false
    }

    fn repeats(&self, heading: &Sampled) -> bool {
        let record = self.reader.record();
        // Files that were joined end to end have a byte order mark at each seam.
        let is_same =
            |(name, cell): (&String, &[u8])| name == text(cell, self.encoding).trim_start_matches('\u{feff}');
        heading.cells.len() <= record.width() && heading.cells.iter().zip(record.cells()).all(is_same)
    }

    fn fill(&mut self, columns: &Columns, row: &mut Row) -> Result<(), String> {
        if self.previous == Previous::Heading && self.subheadings.iter().any(|heading| self.repeats(heading))
        {
            return Err("it has text where all other rows have numbers, so it is taken to give units".into());
        }
        self.previous = Previous::Row;
        let record = self.reader.record();
        record.check_width(self.names.len())?;
        if self.starts_with_data && is_totals(record) {
            return Err("it is a row of totals".into());
        }
        if self.starts_with_data && self.names.len() > 1 && is_footer(record) {
            return Err("it has only a text where the other rows begin with a time or a number".into());
        }
        row.clear();
        for (name, cell) in self.names.iter().zip(record.cells()) {
            if cell.is_empty() || !columns.has(name) {
                continue;
            }
            let encoding = self.encoding.unwrap_or(UTF_8);
            let cell =
                encoding.decode_without_bom_handling_and_without_replacement(cell).ok_or_else(|| {
                    format!("`{name}` is not {}, as the lines before it are; see --encoding", encoding.name())
                })?;
            let value = self
                .cells
                .read(&cell)
                .map_err(|doubt| doubt + "; pass --decimal comma or --decimal point")?;
            if value.is_none() {
                row.mark_not_finite(name.clone());
            }
            row.push(name.clone(), value.unwrap_or_default());
        }
        Ok(())
    }
}

/// Looks at a sample from the first byte that is not ASCII.
fn detect(bytes: &[u8]) -> &'static Encoding {
    let end = bytes.len().min(Encoding::ascii_valid_up_to(bytes) + SAMPLE_BYTES);
    encoding::detect(&bytes[..end], false)
}

fn text<'a>(cell: &'a [u8], encoding: Option<&'static Encoding>) -> Cow<'a, str> {
    encoding.unwrap_or(UTF_8).decode_without_bom_handling(cell).0
}

fn sampled(record: &Record, encoding: Option<&'static Encoding>) -> Sampled {
    Sampled::new(record.line, record.cells().map(|cell| text(cell, encoding).into()).collect())
}

fn sample(
    input: &InputBuffer,
    separator: u8,
    encoding: Option<&'static Encoding>,
    through_line: u64,
) -> Vec<Sampled> {
    let mut reader = Reader::new(separator);
    let mut rest = input.unread();
    let mut sample = Vec::new();
    while (sample.len() < SAMPLE_RECORDS || reader.lines_done() <= through_line)
        && (input.at_end || !rest.is_empty())
    {
        match reader.feed(&mut rest) {
            Fed::Record => sample.push(sampled(reader.record(), encoding)),
            Fed::More => {}
            Fed::End | Fed::TooLong => break,
        }
    }
    sample
}

fn is_binary(bytes: &[u8]) -> bool {
    let start = &bytes[..bytes.len().min(1024)];
    let controls = start.iter().filter(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace());
    controls.count() > 8 + start.len() / 16
}

fn is_footer(record: &Record) -> bool {
    let mut cells = record.cells();
    let is_word = cells.next().and_then(<[u8]>::first).is_some_and(u8::is_ascii_alphabetic);
    is_word && cells.all(<[u8]>::is_empty) && !sampled(record, None).has_data()
}

fn is_totals(record: &Record) -> bool {
    let label = record.cells().find(|cell| !cell.is_empty()).unwrap_or_default();
    let label = label.strip_suffix(b":").unwrap_or(label);
    ["total", "totals", "sum"].iter().any(|word| label.eq_ignore_ascii_case(word.as_bytes()))
}
