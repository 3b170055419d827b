//! A whole text in CSV, as a spreadsheet saves it: a header, and rows whose cells know their place.

use std::sync::Arc;

use weir_engine::diagnostic::{Diagnostic, Place, SourceText};

use super::{Reader, separators};

const MAX_TITLE_LINES: usize = 100;

pub struct Cell {
    /// Without quotes or the white space around it.
    pub text: String,
    pub place: Place,
}

pub struct SheetRow {
    /// The line on which it starts, from 1.
    pub line: u64,
    /// At least one. There may be more or fewer than the header has.
    pub cells: Vec<Cell>,
}

/// Yields the rows under the header, apart from empty ones, repeats of the header, and comments that
/// start with `# ` or `//`.
pub struct Sheet {
    pub header: Vec<Cell>,
    pub separator: u8,
    source: Arc<SourceText>,
    reader: Reader,
    /// How much of the text has been read.
    offset: usize,
}

/// A heading or a word in lower case, without spaces or punctuation.
pub fn squeezed(text: &str) -> String {
    text.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

impl Sheet {
    /// Finds the first line that `is_header` accepts, under whichever separator gives one.
    pub fn open(source: &Arc<SourceText>, is_header: impl Fn(&[Cell]) -> bool) -> Option<Sheet> {
        separators(source.text.as_bytes()).into_iter().find_map(|separator| {
            let reader = Reader::new(separator);
            let mut sheet =
                Sheet { header: Vec::new(), separator, source: source.clone(), reader, offset: 0 };
            sheet.header = sheet.by_ref().take(MAX_TITLE_LINES).find(|row| is_header(&row.cells))?.cells;
            Some(sheet)
        })
    }

    /// Refuses a row with a cell whose later lines look like rows themselves.
    pub fn refuse_open_quote(&self, row: &SheetRow) -> Result<(), Diagnostic> {
        for cell in &row.cells {
            let mut later_lines = cell.text.split(['\n', '\r']).skip(1);
            if later_lines.any(|line| line.split(char::from(self.separator)).count() >= self.header.len()) {
                let error = cell.place.error("this cell opens a quote that takes in the rows below");
                return Err(error.help("close the quote, or remove it"));
            }
        }
        Ok(())
    }

    fn read_row(&mut self) -> Option<SheetRow> {
        let text = self.source.text.as_bytes();
        // Comments never reach the reader, so that a stray quote in one does not open a cell.
        while let line @ ([b'#', b' ', ..] | [b'/', b'/', ..]) = text[self.offset..].trim_ascii_start() {
            let end = text.len() - line.len() + memchr::memchr2(b'\r', b'\n', line).unwrap_or(line.len());
            self.reader.skip(&text[self.offset..end]);
            self.offset = end;
        }
        let mut rest = &text[self.offset..];
        let record = self.reader.next_of_whole(&mut rest)?;
        let mut cells = Vec::new();
        for (bytes, span) in record.cells().zip(record.input_spans()) {
            let cell = String::from_utf8_lossy(bytes);
            let cell = cell.trim_matches(|c: char| c.is_whitespace() || c == '\0');
            let start = self.offset + span.start;
            let written = self.source.text.get(start..self.offset + span.end).unwrap_or("");
            // A cell with a doubled quote is not written as it reads.
            let range = written.find(cell).map_or(start..start, |at| start + at..start + at + cell.len());
            cells.push(Cell { text: cell.into(), place: Place { source: self.source.clone(), range } });
        }
        self.offset = text.len() - rest.len();
        Some(SheetRow { line: record.line, cells })
    }
}

impl Iterator for Sheet {
    type Item = SheetRow;

    fn next(&mut self) -> Option<SheetRow> {
        loop {
            let row = self.read_row()?;
            let texts = || row.cells.iter().map(|cell| &cell.text);
            let repeats_header = texts().eq(self.header.iter().map(|cell| &cell.text));
            if !repeats_header && !texts().all(String::is_empty) {
                return Some(row);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_have_their_lines_and_cells_their_places() {
        let text = "Devices, hall 2\r\n\r\nid;room\r\n# a \"note\r\n7; \"A\"\r\n;\r\nid;room\r\n\"8\";\"B\r\nC\"\r\n9;ü";
        let source = Arc::new(SourceText { name: "list".into(), text: text.into() });
        let sheet = Sheet::open(&source, |cells| cells[0].text == "id").unwrap();
        assert_eq!(sheet.header[1].text, "room");
        let show = |row: SheetRow| format!("{} {} {}", row.line, row.cells[1].text, row.cells[1].place);
        assert_eq!(
            sheet.map(show).collect::<Vec<_>>(),
            ["5 A list:5:5", "8 B\r\nC list:8:6", "10 ü list:10:3"]
        );
        assert!(Sheet::open(&source, |cells| cells[0].text == "unit").is_none());
    }
}
