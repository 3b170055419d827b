//! Splitting bytes into records and cells.

use std::cmp::Reverse;
use std::ops::Range;

use csv_core::ReadFieldResult;

use crate::files::input::count_lines;
use crate::files::{MAX_RECORD_BYTES, SAMPLE_BYTES};

/// The separators that a file may have, likeliest first: the one that it declares with `sep=`, and then
/// by how many of its first records they split into the same number of cells.
pub fn separators(sample: &[u8]) -> Vec<u8> {
    let score = |separator: u8| {
        let mut rest = &sample[..sample.len().min(SAMPLE_BYTES)];
        memchr::memchr(separator, rest)?;
        let mut reader = Reader::new(separator);
        let mut widths = Vec::new();
        while widths.len() < 50
            && let Some(record) = reader.next_of_whole(&mut rest)
        {
            if record.width() > 1 && !record.is_blank() {
                widths.push(record.width());
            }
        }
        widths.iter().map(|width| widths.iter().filter(|other| *other == width).count()).max()
    };
    // A tie goes to the tab or the semicolon, since commas beside them are decimal commas.
    let mut separators = b"\t;,|".to_vec();
    separators.sort_by_cached_key(|separator| match score(*separator) {
        Some(records) => Reverse(1 + records),
        // Where nothing splits the first lines, the comma is the default.
        None => Reverse(usize::from(*separator == b',')),
    });
    if let [b's', b'e', b'p', b'=', declared, ..] = sample {
        separators.insert(0, *declared);
    }
    separators
}

/// One line, or several if a quoted cell spans them.
#[derive(Default)]
pub struct Record {
    /// The line on which it starts, from 1.
    pub line: u64,
    /// The cells one after another, without their quotes, and then spare room.
    bytes: Vec<u8>,
    used: usize,
    ends: Vec<CellEnd>,
}

/// Both fit 32 bits, since a record has at most [`MAX_RECORD_BYTES`].
#[derive(Clone, Copy, Default)]
struct CellEnd {
    in_bytes: u32,
    /// From where the record before this one ended.
    in_input: u32,
}

impl Record {
    pub fn width(&self) -> usize {
        self.ends.len()
    }

    /// The cells, without quotes or the white space around them.
    pub fn cells(&self) -> impl Iterator<Item = &[u8]> {
        self.spans(|end| end.in_bytes).map(|span| match self.bytes[span].trim_ascii() {
            // After a space, csv-core takes quotes to be part of the cell.
            [b'"', inside @ .., b'"'] if !inside.contains(&b'"') => inside,
            cell => cell,
        })
    }

    /// Where each cell and its separator were in the input, from the end of the record before.
    pub(super) fn input_spans(&self) -> impl Iterator<Item = Range<usize>> {
        self.spans(|end| end.in_input)
    }

    pub fn is_blank(&self) -> bool {
        self.cells().all(<[u8]>::is_empty)
    }

    /// Refuses a lone cell, and more cells than the header has unless they are empty.
    pub fn check_width(&self, header_width: usize) -> Result<(), String> {
        let is_stray = self.width() == 1 && header_width > 1;
        let is_wider = self.width() > header_width;
        if is_stray || (is_wider && self.cells().skip(header_width).any(|cell| !cell.is_empty())) {
            return Err(format!("the header has {header_width} cells, and it has {}", self.width()));
        }
        Ok(())
    }

    pub fn is_ascii(&self) -> bool {
        self.bytes[..self.used].is_ascii()
    }

    fn spans(&self, offset: impl Fn(&CellEnd) -> u32) -> impl Iterator<Item = Range<usize>> {
        let mut start = 0;
        self.ends.iter().map(move |end| {
            let span = start..offset(end) as usize;
            start = span.end;
            span
        })
    }
}

pub enum Fed {
    /// [`Reader::record`] is complete.
    Record,
    /// The input was used up inside a record.
    More,
    /// The record is over [`MAX_RECORD_BYTES`], most likely because a quote was never closed.
    TooLong,
    End,
}

/// Splits bytes into records as they come. It looks at each byte once.
pub struct Reader {
    splitter: csv_core::Reader,
    record: Record,
    is_complete: bool,
    /// The input taken since the last record ended.
    taken_bytes: usize,
    lines_done: u64,
    after_return: bool,
}

impl Reader {
    pub fn new(separator: u8) -> Reader {
        Reader {
            splitter: csv_core::ReaderBuilder::new().delimiter(separator).build(),
            record: Record { bytes: vec![0; 256], ..Record::default() },
            is_complete: false,
            taken_bytes: 0,
            lines_done: 0,
            after_return: false,
        }
    }

    pub fn record(&self) -> &Record {
        &self.record
    }

    /// How many line ends have been taken.
    pub fn lines_done(&self) -> u64 {
        self.lines_done
    }

    /// Takes bytes from the front of `input` up to the end of a record. Empty input means its end.
    pub fn feed(&mut self, input: &mut &[u8]) -> Fed {
        if std::mem::take(&mut self.is_complete) {
            self.record.line = 0;
            self.record.used = 0;
            self.record.ends.clear();
            self.taken_bytes = 0;
        }
        let before = *input;
        let fed = self.split(input);
        let taken = &before[..before.len() - input.len()];
        let blank_bytes = taken.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
        self.lines_done += count_lines(&taken[..blank_bytes], &mut self.after_return);
        if self.record.line == 0 && blank_bytes < taken.len() {
            self.record.line = self.lines_done + 1;
        }
        self.lines_done += count_lines(&taken[blank_bytes..], &mut self.after_return);
        fed
    }

    /// The next record, where `rest` is all that remains of the input.
    pub fn next_of_whole(&mut self, rest: &mut &[u8]) -> Option<&Record> {
        loop {
            match self.feed(rest) {
                Fed::Record => return Some(&self.record),
                Fed::More => {}
                Fed::End | Fed::TooLong => return None,
            }
        }
    }

    /// Passes over bytes between two records.
    pub(super) fn skip(&mut self, bytes: &[u8]) {
        self.lines_done += count_lines(bytes, &mut self.after_return);
    }

    fn split(&mut self, input: &mut &[u8]) -> Fed {
        let at_end = input.is_empty();
        let record = &mut self.record;
        loop {
            let (result, read, written) = self.splitter.read_field(input, &mut record.bytes[record.used..]);
            *input = &input[read..];
            self.taken_bytes = self.taken_bytes.saturating_add(read);
            record.used += written;
            if record.used + size_of_val(&record.ends[..]) >= MAX_RECORD_BYTES {
                return Fed::TooLong;
            }
            match result {
                ReadFieldResult::Field { record_end } => {
                    record
                        .ends
                        .push(CellEnd { in_bytes: record.used as u32, in_input: self.taken_bytes as u32 });
                    if record_end {
                        self.is_complete = true;
                        return Fed::Record;
                    }
                }
                ReadFieldResult::End => return Fed::End,
                ReadFieldResult::OutputFull => record.bytes.resize(2 * record.bytes.len(), 0),
                ReadFieldResult::InputEmpty => {}
            }
            if input.is_empty() && !at_end {
                return Fed::More;
            }
        }
    }
}
