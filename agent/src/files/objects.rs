//! JSON objects: one on each line, or spread over lines, alone or in an array.

use weir_engine::json::{self, Layout};
use weir_engine::value::Row;
use weir_engine::value::columns::Columns;

use super::input::{InputBuffer, count_lines};
use super::{MAX_RECORD_BYTES, Next};

/// Where lines keep changing their layout, learning each would only add to the work.
const LINES_A_LAYOUT: u64 = 32;

#[derive(Default)]
pub struct Objects {
    pub line: u64,
    layout: Option<Layout>,
    /// The line from which a layout may be learnt again.
    learns_from: u64,
    /// Whether brackets, not lines, end a record.
    by_brackets: bool,
    /// In a file of lines, the indent of an object that runs on past its first line.
    spread_indent: Option<usize>,
    lines_done: u64,
    after_return: bool,
    /// How far into the unread input the search for the record's end has come.
    scanned: usize,
    /// The record is too long, and is being skipped.
    overlong: bool,
    in_array: bool,
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Objects {
    /// `None` if this is not JSON, or if more is needed to tell.
    pub fn recognise(sample: &[u8], is_whole: bool) -> Option<Objects> {
        let text = sample.trim_ascii_start();
        let after_first = text.get(1..).unwrap_or_default();
        let next = after_first.trim_ascii_start().first();
        let mut lines = text
            .split(|byte| matches!(byte, b'\n' | b'\r'))
            .map(<[u8]>::trim_ascii)
            .filter(|line| !line.is_empty());
        let is_object = |line: &[u8]| line.starts_with(b"{") && line.ends_with(b"}") && line.contains(&b'"');
        let by_brackets = match (text.first(), next) {
            (None, _) if is_whole => false,
            (Some(b'['), Some(b'{' | b']')) => true,
            (Some(b'{'), Some(_)) => lines.next() == Some(b"{"),
            (Some(b'{'), None) if is_whole => false,
            // A log cut in mid-line, or one with a title.
            _ if lines.take(5).any(is_object) => false,
            _ => return None,
        };
        Some(Objects { by_brackets, ..Objects::default() })
    }

    /// Call when other columns are wanted.
    pub fn forget_layout(&mut self) {
        (self.layout, self.learns_from) = (None, 0);
    }

    #[inline(always)]
    pub fn next(&mut self, input: &mut InputBuffer, columns: &Columns, row: &mut Row) -> Next {
        if self.next_by_layout(input, row).is_some() {
            Next::Row
        } else {
            self.next_in_full(input, columns, row)
        }
    }

    #[inline(always)]
    fn next_by_layout(&mut self, input: &mut InputBuffer, row: &mut Row) -> Option<()> {
        let layout = self.layout.as_ref().filter(|_| self.scanned == 0 && !self.overlong)?;
        let unread = input.unread();
        let unread_line =
            if self.after_return { unread.strip_prefix(b"\n").unwrap_or(unread) } else { unread };
        let len = layout.read(unread_line, row)?;
        let ending @ (b'\n' | b'\r') = *unread_line.get(len)? else { return None };
        input.consume(unread.len() - unread_line.len() + len + 1);
        self.lines_done += 1;
        (self.line, self.after_return) = (self.lines_done, ending == b'\r');
        Some(())
    }

    #[inline(never)]
    fn next_in_full(&mut self, input: &mut InputBuffer, columns: &Columns, row: &mut Row) -> Next {
        loop {
            if self.by_brackets && self.scanned == 0 && !self.overlong {
                self.skip_separators(input);
            }
            let unread = input.unread();
            let by_brackets = self.by_brackets || self.spread_indent.is_some();
            let end = if by_brackets { self.end_of_element(unread) } else { self.end_of_line(unread) };
            let Some(end) =
                end.or((input.at_end && (self.overlong || !unread.is_empty())).then_some(unread.len()))
            else {
                return self.starved(input);
            };
            let record = &unread[..end];
            let was_overlong = std::mem::take(&mut self.overlong);
            self.line = self.lines_done + 1;
            let decoded = match record.trim_ascii() {
                _ if was_overlong => Some(Err("it is longer than 16 MiB".into())),
                [] | [0x1a] => None,
                text => Some(decode(text, columns, row)),
            };
            if !by_brackets && !was_overlong && matches!(decoded, Some(Err(_))) && self.runs_on(record) {
                continue;
            }
            if matches!(decoded, Some(Ok(()))) && !by_brackets && self.line >= self.learns_from {
                self.layout = Layout::of(
                    record.strip_suffix(b"\n").or(record.strip_suffix(b"\r")).unwrap_or(record),
                    columns,
                );
                self.learns_from = self.line + LINES_A_LAYOUT;
            }
            self.lines_done += match record {
                _ if by_brackets => count_lines(record, &mut self.after_return),
                _ => {
                    let ends_crlf = record == b"\n" && self.after_return;
                    self.after_return = record.last() == Some(&b'\r');
                    u64::from(!ends_crlf)
                }
            };
            self.start_record();
            input.consume(end);
            if let Some(decoded) = decoded {
                return decoded.map_or_else(Next::Bad, |()| Next::Row);
            }
        }
    }

    fn start_record(&mut self) {
        self.scanned = 0;
        self.depth = 0;
        self.in_string = false;
        self.escaped = false;
        self.spread_indent = None;
    }

    /// Whether a line opens an object and leaves it open. If so, the search for its end goes on from there.
    fn runs_on(&mut self, line: &[u8]) -> bool {
        let text = line.trim_ascii_start();
        self.start_record();
        if !text.starts_with(b"{") || self.end_of_element(line).is_some() || self.in_string {
            return false;
        }
        self.scanned = line.len();
        self.spread_indent = Some(line.len() - text.len());
        true
    }

    /// Whether the brace at `at` starts the next record, which shows that a spread object was cut short.
    fn starts_next_record(&self, unread: &[u8], at: usize) -> bool {
        let Some(first_indent) = self.spread_indent else { return false };
        let indent = unread[..at].iter().rev().take_while(|byte| matches!(byte, b' ' | b'\t')).count();
        indent <= first_indent && matches!(unread[..at - indent].last(), Some(b'\n' | b'\r'))
    }

    fn starved(&mut self, input: &mut InputBuffer) -> Next {
        if input.at_end {
            let is_cut = std::mem::take(&mut self.in_array);
            return if is_cut { Next::Bad("the array has no closing bracket".into()) } else { Next::End };
        }
        self.scanned = input.unread().len();
        if self.scanned > MAX_RECORD_BYTES {
            self.lines_done += count_lines(input.unread(), &mut self.after_return);
            input.consume(std::mem::take(&mut self.scanned));
            self.overlong = true;
        }
        Next::Drained
    }

    #[inline]
    fn end_of_line(&self, unread: &[u8]) -> Option<usize> {
        memchr::memchr2(b'\n', b'\r', &unread[self.scanned..]).map(|at| self.scanned + at + 1)
    }

    fn skip_separators(&mut self, input: &mut InputBuffer) {
        let is_separator = |byte: &&u8| match byte {
            b'[' => !std::mem::replace(&mut self.in_array, true),
            b']' => std::mem::take(&mut self.in_array),
            _ => **byte == b',' || byte.is_ascii_whitespace(),
        };
        let skipped = input.unread().iter().take_while(is_separator).count();
        self.lines_done += count_lines(&input.unread()[..skipped], &mut self.after_return);
        input.consume(skipped);
    }

    fn end_of_element(&mut self, unread: &[u8]) -> Option<usize> {
        for (at, byte) in unread.iter().enumerate().skip(self.scanned) {
            match byte {
                _ if std::mem::take(&mut self.escaped) => {}
                b'\\' => self.escaped = self.in_string,
                b'"' => self.in_string = !self.in_string,
                b'\n' | b'\r' if self.in_string && self.spread_indent.is_some() => return Some(at + 1),
                _ if self.in_string => {}
                b'{' if self.starts_next_record(unread, at) => return Some(at),
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' if self.depth > 1 => self.depth -= 1,
                b'}' | b']' if self.depth == 1 => return Some(at + 1),
                b',' | b']' | b'\n' if self.depth == 0 => return Some(at.max(1)),
                _ => {}
            }
        }
        None
    }
}

#[inline]
fn decode(text: &[u8], columns: &Columns, row: &mut Row) -> Result<(), String> {
    // Files that were joined end to end have a byte order mark at each seam.
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    json::decode_object(text, columns, row).map_err(|error| error.to_string())
}
