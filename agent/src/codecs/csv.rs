//! CSV payloads. Separators and cells are read as in recordings, from each message alone.

use std::collections::HashSet;
use std::sync::Arc;

use weir_engine::config::item::{Item, Parsed, Section};
use weir_engine::value::Text;

use super::decode::utf8;
use super::{Codec, Decoder, Direction, Payload, Rows};
use crate::files::csv::{Fed, Reader, Record, separators};
use crate::files::{Cells, DecimalMark, Sampled, name_columns};

pub const CODEC: Codec = Codec {
    name: "csv",
    encoder: None,
    decoder: Some(Direction { keys: &["header", "decimal"], read: read_decoder }),
};

const MAX_CELLS: usize = 4096;
/// The separator and the decimal mark are found from so much of a message.
const SAMPLE_BYTES: usize = 16 << 10;
/// A message is split in pieces of this size, so that a line with too many cells is seen early.
const PIECE_BYTES: usize = 4096;
/// What the names and the cell ends of the widest line take.
const WIDEST_LINE_BYTES: usize = 160 * MAX_CELLS;

#[derive(Clone)]
struct CsvDecoder {
    header: Option<Vec<Text>>,
    decimal: Option<DecimalMark>,
}

fn read_decoder(section: &Section) -> Parsed<Arc<dyn Decoder>> {
    let marks = [("point", DecimalMark::Point), ("comma", DecimalMark::Comma)];
    Ok(Arc::new(CsvDecoder {
        header: section.optional("header", read_header)?,
        decimal: section.optional("decimal", |item| item.choice(&marks))?,
    }))
}

fn read_header(item: &Item) -> Parsed<Vec<Text>> {
    let mut taken = HashSet::new();
    let names = item.nonempty_list(|item| {
        let name = Text::from(item.nonempty_text()?);
        if !taken.insert(name.clone()) {
            return Err(item.place.error("`header` has this name twice"));
        }
        Ok(name)
    })?;
    if names.len() > MAX_CELLS {
        return Err(item.wrong(format_args!("at most {MAX_CELLS} names")));
    }
    Ok(names)
}

impl Decoder for CsvDecoder {
    fn decode(&mut self, payload: &Payload, rows: &mut Rows) -> Result<(), String> {
        let text = utf8(payload.bytes)?.trim_end_matches('\0').as_bytes();
        let sample = &text[..text.len().min(SAMPLE_BYTES)];
        let separator = self.separator(sample);
        let mut cells = Cells::new(self.decimal, separator);
        // Only to learn the decimal mark. The sample may end inside a line.
        let _cut_short =
            each_record(sample, separator, |record| cells_of(record).for_each(|cell| drop(cells.read(cell))));
        let mut names = self.header.clone();
        let mut is_lone_data = false;
        each_record(text, separator, |record| {
            let Some(names) = &names else {
                let header = Sampled::new(record.line, cells_of(record).map(String::from).collect());
                is_lone_data = header.has_data();
                names = Some(name_columns(&header, false));
                return;
            };
            is_lone_data = false;
            if cells_of(record).eq(names.iter().map(Text::as_str)) {
                return;
            }
            match read_row(record, names, &mut cells, rows) {
                Ok(()) => rows.finish(),
                Err(cause) => {
                    rows.discard();
                    rows.fail(format_args!("line {}: {cause}", record.line));
                }
            }
        })?;
        if is_lone_data {
            return Err("its only line looks like data, not like names; set `header`".into());
        }
        Ok(())
    }

    /// A line in a buffer that may have doubled, and the copies of its cells as names or numbers.
    fn working_bytes(&self, payload_bytes: usize) -> usize {
        6 * payload_bytes + WIDEST_LINE_BYTES.min(160 * payload_bytes)
    }
}

impl CsvDecoder {
    /// A message may have only one line to go by, so a header's width settles what it can.
    fn separator(&self, sample: &[u8]) -> u8 {
        let likeliest = separators(sample);
        let Some(header) = &self.header else { return likeliest[0] };
        let fits_header = |separator: &u8| {
            let mut fits = false;
            let _cut_short = each_record(sample, *separator, |record| {
                fits |= record.width() == header.len();
            });
            fits
        };
        // Split at its decimal commas, a line that lacks a cell may have the header's width by chance.
        let has_decimal_commas = self.decimal == Some(DecimalMark::Comma) && likeliest[0] != b',';
        let mut candidates = likeliest.iter().copied().filter(|it| !(has_decimal_commas && *it == b','));
        candidates.find(fits_header).unwrap_or(likeliest[0])
    }
}

/// Visits the records that are not blank. An error ends the message, after those before it.
fn each_record(text: &[u8], separator: u8, mut each: impl FnMut(&Record)) -> Result<(), String> {
    let mut reader = Reader::new(separator);
    // The last line end completes every record but one whose quote is open.
    for mut piece in text.chunks(PIECE_BYTES).chain([&b"\n"[..]]) {
        while !piece.is_empty() {
            let fed = reader.feed(&mut piece);
            let record = reader.record();
            if record.width() > MAX_CELLS || matches!(fed, Fed::TooLong) {
                return Err(format!("line {} has more than {MAX_CELLS} cells or 16 MiB", record.line));
            }
            let declares_separator = record.line == 1 && text.starts_with(b"sep=");
            if matches!(fed, Fed::Record) && !record.is_blank() && !declares_separator {
                each(record);
            }
        }
    }
    match reader.feed(&mut &[][..]) {
        Fed::End => Ok(()),
        _ => Err(format!("line {}: a quote is never closed", reader.record().line)),
    }
}

/// Only a sample's last cell can be cut inside a character.
fn cells_of(record: &Record) -> impl Iterator<Item = &str> {
    record.cells().map(|cell| str::from_utf8(cell).unwrap_or("\u{fffd}"))
}

fn read_row(record: &Record, names: &[Text], cells: &mut Cells, rows: &mut Rows) -> Result<(), String> {
    record.check_width(names.len())?;
    for (name, cell) in names.iter().zip(cells_of(record)) {
        if !cell.is_empty() && rows.columns.has(name) {
            rows.push(name.clone(), cells.read(cell).map_err(|doubt| doubt + "; set `decimal`")?);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::codecs::tests::assert_decodes;

    const CSV: &str = "format = 'csv'";
    const NAMED: &str = "format = 'csv'\nheader = ['a', 'b']";

    #[test]
    fn every_way_of_writing_gives_the_same_row() {
        let want = [r#"{"a":"ü","b":1.5}"#];
        for payload in ["a,b\nü,1.5", "\u{feff}a;b\r\n\r\nü;1,5\r\n\0", "sep=|\na|b\nü|1.5", "a\tb\rü\t1,5\r"]
        {
            assert_decodes(CSV, payload, &want);
            assert_decodes(NAMED, payload, &want);
        }
        for payload in ["ü,1.5", "ü;1,5", "\"ü\", 1.5,\n"] {
            assert_decodes(NAMED, payload, &want);
        }
        assert_decodes("format = 'csv'\nheader = 'v'", "21,5", &[r#"{"v":21.5}"#]);
    }

    #[test]
    fn a_short_line_is_not_split_at_its_decimal_commas() {
        let source = "format = 'csv'\nheader = ['t', 'h', 'p']\ndecimal = 'comma'";
        for payload in ["21,5;40,2", "21,5\t40,2", "21,5;40,2;"] {
            assert_decodes(source, payload, &[r#"{"t":21.5,"h":40.2}"#]);
        }
    }

    #[test]
    fn what_is_in_doubt_is_named() {
        assert_decodes(CSV, "7,21.5\n", &["!set `header`"]);
        assert_decodes(CSV, "a,b\n", &[]);
        assert_decodes(NAMED, "1,\"1,234\"", &["!set `decimal`"]);
        assert_decodes(NAMED, "1,\"1,234\"\n2,0.5", &[r#"{"a":1,"b":1234}"#, r#"{"a":2,"b":0.5}"#]);
        assert_decodes(&format!("{NAMED}\ndecimal = 'comma'"), "1,\"1,234\"", &[r#"{"a":1,"b":1.234}"#]);
        assert_decodes(
            NAMED,
            "1,\"x\ny\"\n2,\"z\n3,4",
            &[r#"{"a":1,"b":"x\ny"}"#, "!line 3: a quote is never closed"],
        );
        assert_decodes(NAMED, b"1,2\n3,\xff", &["!not UTF-8 at byte 7"]);
        assert_decodes(NAMED, ",".repeat(5000), &["!more than 4096 cells"]);
    }
}
