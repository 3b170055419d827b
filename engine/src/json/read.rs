//! The reader. It works on bytes, and checks UTF-8 only in the strings that are not plain ASCII.

use std::ops::Range;

use weir_core::block_bytes;

use super::DecodeError;
use super::scan::{Unusual, digits, end_of_plain_ascii, plain_number, unescape};
use crate::value::columns::Columns;
use crate::value::limits::{MAX_DEPTH, MAX_ROW_BYTES};
use crate::value::{Number, Row, Text, Value, text_heap_bytes};

/// The error is boxed so that a result fits in registers.
type Result<T> = std::result::Result<T, Box<DecodeError>>;

/// Methods take the offset at which to start, and return the one after what they have read.
pub struct Reader<'a> {
    bytes: &'a [u8],
    depth: usize,
    /// The memory that the row has taken so far.
    kept_bytes: usize,
}

/// The inside of a string.
#[derive(Clone, Copy)]
struct Quoted {
    start: usize,
    end: usize,
    has_escapes: bool,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Reader { bytes, depth: 0, kept_bytes: 0 }
    }

    #[inline]
    pub fn end(&self, at: usize) -> Result<()> {
        match self.token(at) {
            (at, _) if at >= self.bytes.len() => Ok(()),
            (at, _) => Err(self.error(at, "unexpected text after the JSON")),
        }
    }

    #[inline(always)]
    pub fn value(&mut self, at: usize) -> Result<(Value, usize)> {
        match self.token(at) {
            (at, b'"') => {
                let quoted = self.quoted(at)?;
                let text = self.text(quoted)?;
                self.charge(at, text_heap_bytes(&text))?;
                Ok((Value::Text(text), quoted.end + 1))
            }
            (at, b'0'..=b'9' | b'-') => {
                self.number(at).map(|(number, end)| (number.map_or(Value::Null, Value::Number), end))
            }
            (at, b'{' | b'[') => self.container(at),
            (at, _) => self.word(at),
        }
    }

    #[inline(never)]
    fn container(&mut self, at: usize) -> Result<(Value, usize)> {
        self.charge(at, block_bytes(size_of::<Row>()) * 2)?;
        if self.bytes[at] == b'{' {
            let mut row = Row::new();
            return self.object(at, &Columns::All, &mut row).map(|end| (Value::object(row), end));
        }
        let mut items = Vec::new();
        let end = self.members(at, b'[', |reader, at| {
            reader.charge(at, size_of::<Value>() * 5 / 4)?;
            let (value, end) = reader.value(at)?;
            items.push(value);
            Ok(end)
        })?;
        Ok((Value::Array(items.into()), end))
    }

    pub fn object(&mut self, at: usize, columns: &Columns, row: &mut Row) -> Result<usize> {
        row.clear();
        // A bit for each name, shared by a few: a repeated name must find its bit set.
        let (mut seen, mut may_repeat) = (0_u64, false);
        let end = self.members(at, b'{', |reader, at| {
            let (quoted, at) = reader.name(at)?;
            let picked = match (columns, reader.bytes[quoted.start..].first_chunk()) {
                (Columns::Only(names), Some(padded))
                    if !quoted.has_escapes && names.is_quick(quoted.end - quoted.start) =>
                {
                    names
                        .find_padded(padded, quoted.end - quoted.start)
                        .map(|(index, name)| (index, name.clone()))
                }
                _ => reader.pick(quoted, columns)?,
            };
            let Some((mark, name)) = picked else { return reader.skip(at) };
            may_repeat |= seen & 1 << (mark % 64) != 0;
            seen |= 1 << (mark % 64);
            let (value, end) = reader.value(at)?;
            if value.is_null() && !reader.bytes[..end].ends_with(b"null") {
                row.mark_not_finite(name.clone());
            }
            row.push(name, value);
            reader.charge(at, size_of::<(Text, Value)>()).map(|()| end)
        })?;
        if may_repeat {
            row.merge_repeats();
        }
        Ok(end)
    }

    #[inline(never)]
    fn pick(&mut self, quoted: Quoted, columns: &Columns) -> Result<Option<(usize, Text)>> {
        let name = self.text(quoted)?;
        let Columns::Only(names) = columns else {
            self.charge(quoted.start, text_heap_bytes(&name))?;
            return Ok(Some((name.len() * 7 + usize::from(name.bytes().last().unwrap_or(0)), name)));
        };
        Ok(names.find(&name).map(|(index, name)| (index, name.clone())))
    }

    /// Where each value of an object lies, and its column if that is kept.
    pub fn outline(mut self, columns: &Columns) -> Result<Vec<(Option<Text>, Range<usize>)>> {
        let mut found = Vec::new();
        self.members(0, b'{', |reader, at| {
            let (quoted, at) = reader.name(at)?;
            let (name, start) = (reader.pick(quoted, columns)?.map(|(_, name)| name), reader.token(at).0);
            reader.skip(start).inspect(|end| found.push((name, start..*end)))
        })?;
        Ok(found)
    }

    /// Reads the value that `bytes` start with into `place`, or skips it, and gives its length. `None`
    /// if it is malformed, is not finite or spans lines.
    #[inline(always)]
    pub fn value_on_line(bytes: &[u8], place: Option<&mut Value>) -> Option<usize> {
        match *bytes.first()? {
            b'"' => {
                let end = end_of_plain_ascii(bytes, 1);
                if bytes.get(end) == Some(&b'"') {
                    if let Some(place) = place {
                        *place = Value::Text(Text::new(str::from_utf8(&bytes[1..end]).ok()?));
                    }
                    return Some(end + 1);
                }
            }
            _ => {
                if let Ok((number, end)) = plain_number(bytes, 0) {
                    place.into_iter().for_each(|place| *place = Value::Number(number));
                    return Some(end);
                }
            }
        }
        Reader::new(bytes).other_value_on_line(place)
    }

    #[inline(never)]
    fn other_value_on_line(mut self, place: Option<&mut Value>) -> Option<usize> {
        self.depth = 1;
        let end = match place {
            Some(place) => {
                let end;
                (*place, end) = self.value(0).ok()?;
                (!place.is_null() || self.bytes[..end].ends_with(b"null")).then_some(end)?
            }
            None => self.skip(0).ok()?,
        };
        memchr::memchr2(b'\n', b'\r', &self.bytes[..end]).is_none().then_some(end)
    }

    /// Checks the whole text, which is an array.
    pub fn holds_only_objects(mut self) -> Result<bool> {
        let mut only_objects = true;
        let end = self.members(0, b'[', |reader, at| {
            only_objects &= reader.token(at).1 == b'{';
            reader.skip(at)
        })?;
        self.end(end).map(|()| only_objects)
    }

    pub fn objects(mut self, columns: &Columns, row: &mut Row, mut each: impl FnMut(&mut Row)) -> Result<()> {
        let read = self.members(0, b'[', |reader, at| {
            reader.kept_bytes = 0;
            reader.object(at, columns, row).inspect(|_| each(row))
        });
        read.map(drop)
    }

    /// Checks that the text is objects and arrays one after another, as in JSON Lines, and gives where
    /// each lies.
    pub fn sequence(mut self, mut each: impl FnMut(Range<usize>)) -> Result<()> {
        let mut at = 0;
        while let (start, b'{' | b'[') = self.token(at) {
            at = self.skip(start)?;
            each(start..at);
        }
        self.end(at)
    }

    /// Where each element of an array lies.
    pub fn elements(mut self, mut each: impl FnMut(Range<usize>)) -> Result<()> {
        let end = self.members(0, b'[', |reader, at| {
            let start = reader.token(at).0;
            reader.skip(start).inspect(|end| each(start..*end))
        })?;
        self.end(end)
    }

    /// Where an object has the value of this name. The last of several wins, as it does in a row.
    pub fn member(mut self, name: &str) -> Result<Option<Range<usize>>> {
        let mut found = None;
        self.members(0, b'{', |reader, at| {
            let (quoted, at) = reader.name(at)?;
            let start = reader.token(at).0;
            let end = reader.skip(start)?;
            if reader.text(quoted)? == name {
                found = Some(start..end);
            }
            Ok(end)
        })?;
        Ok(found)
    }

    #[inline(always)]
    fn skip(&mut self, at: usize) -> Result<usize> {
        match self.token(at) {
            (at, b'"') => self.quoted(at).map(|quoted| quoted.end + 1),
            (at, b'0'..=b'9' | b'-') => self.number(at).map(|(_, end)| end),
            (at, _) => self.skip_other(at),
        }
    }

    #[inline(never)]
    fn skip_other(&mut self, at: usize) -> Result<usize> {
        match self.byte(at) {
            b'{' => self.members(at, b'{', |reader, at| reader.name(at).and_then(|(_, at)| reader.skip(at))),
            b'[' => self.members(at, b'[', Self::skip),
            _ => self.word(at).map(|(_, end)| end),
        }
    }

    #[inline(always)]
    fn members(
        &mut self,
        at: usize,
        open: u8,
        mut member: impl FnMut(&mut Self, usize) -> Result<usize>,
    ) -> Result<usize> {
        let ((mut at, first), close) = (self.token(at), if open == b'{' { b'}' } else { b']' });
        if first != open || self.depth == MAX_DEPTH {
            return Err(self.error(
                at,
                if first == open { "JSON is nested more than 64 deep" } else { "expected a JSON object" },
            ));
        }
        if let (end, byte) = self.token(at + 1)
            && byte == close
        {
            return Ok(end + 1);
        }
        self.depth += 1;
        loop {
            let (end, byte);
            end = member(self, at + 1)?;
            (at, byte) = self.token(end);
            if byte != b',' {
                self.depth -= 1;
                return if byte == close {
                    Ok(at + 1)
                } else {
                    Err(self.error(at, "expected a comma or a closing bracket"))
                };
            }
        }
    }

    #[inline(always)]
    fn name(&self, at: usize) -> Result<(Quoted, usize)> {
        let name = match self.token(at) {
            (at, b'"') => self.quoted(at)?,
            (at, _) => return Err(self.error(at, "expected a name in double quotes")),
        };
        match self.token(name.end + 1) {
            (at, b':') => Ok((name, at + 1)),
            (at, _) => Err(self.error(at, "expected a colon")),
        }
    }

    #[inline(always)]
    fn quoted(&self, at: usize) -> Result<Quoted> {
        let end = end_of_plain_ascii(self.bytes, at + 1);
        if self.byte(end) == b'"' {
            Ok(Quoted { start: at + 1, end, has_escapes: false })
        } else {
            self.unusual_quoted(at + 1, end)
        }
    }

    #[inline(never)]
    fn unusual_quoted(&self, start: usize, mut end: usize) -> Result<Quoted> {
        let mut has_escapes = false;
        loop {
            has_escapes |= self.byte(end) == b'\\';
            let taken = match &self.bytes[end..] {
                [b'"', ..] => break,
                [0x80..=0xff, ..] => 1,
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
                [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].into_iter().all(u8::is_ascii_hexdigit) => 6,
                [b'\\', ..] => return Err(self.error(end, "a bad escape in a string")),
                _ => return Err(self.error(end, "a control character in a string")),
            };
            end = end_of_plain_ascii(self.bytes, end + taken);
        }
        let quoted = Quoted { start, end, has_escapes };
        self.written(quoted).map(|_| quoted)
    }

    #[inline(always)]
    fn written(&self, Quoted { start, end, .. }: Quoted) -> Result<&'a str> {
        str::from_utf8(&self.bytes[start..end])
            .map_err(|error| self.error(start + error.valid_up_to(), "not UTF-8"))
    }

    #[inline(always)]
    fn text(&self, quoted: Quoted) -> Result<Text> {
        self.written(quoted).map(|text| if quoted.has_escapes { unescape(text) } else { Text::new(text) })
    }

    /// `None` for a number that is not finite.
    #[inline(always)]
    pub fn number(&self, start: usize) -> Result<(Option<Number>, usize)> {
        match plain_number(self.bytes, start) {
            Ok((number, end)) => Ok((Some(number), end)),
            Err(Unusual { end, is_malformed }) => self.unusual_number(start, end, is_malformed),
        }
    }

    #[inline(never)]
    fn unusual_number(
        &self,
        start: usize,
        mut end: usize,
        is_malformed: bool,
    ) -> Result<(Option<Number>, usize)> {
        let malformed = |at| self.error(at, "a malformed number");
        if is_malformed {
            let word = self.not_finite_word(end).filter(|_| self.bytes.get(start..end) == Some(b"-"));
            return word.map(|end| (None, end)).ok_or_else(|| malformed(end));
        }
        if self.byte(end) | 0x20 == b'e' {
            end = digits(self.bytes, end + 1 + usize::from(matches!(self.byte(end + 1), b'+' | b'-')), 0).1;
        }
        let text = self.written(Quoted { start, end, has_escapes: false })?;
        match text.parse::<i128>() {
            Ok(integer) => Ok((Some(Number::exact(integer)), end)),
            Err(_) => text.parse().map(|float| (Number::float(float), end)).map_err(|_| malformed(end)),
        }
    }

    #[inline(never)]
    fn word(&self, at: usize) -> Result<(Value, usize)> {
        match self.bytes.get(at..).unwrap_or_default() {
            [b't', b'r', b'u', b'e', ..] => Ok((Value::Bool(true), at + 4)),
            [b'f', b'a', b'l', b's', b'e', ..] => Ok((Value::Bool(false), at + 5)),
            [b'n', b'u', b'l', b'l', ..] => Ok((Value::Null, at + 4)),
            _ => self
                .not_finite_word(at)
                .map(|end| (Value::Null, end))
                .ok_or_else(|| self.error(at, "expected a value")),
        }
    }

    fn not_finite_word(&self, at: usize) -> Option<usize> {
        let is_next = |word: &&[u8]| {
            self.bytes.get(at..at + word.len()).is_some_and(|text| text.eq_ignore_ascii_case(word))
        };
        [&b"nan"[..], b"infinity", b"inf"].into_iter().find(is_next).map(|word| at + word.len())
    }

    /// Zero past the end, which nothing accepts.
    #[inline(always)]
    fn byte(&self, at: usize) -> u8 {
        self.bytes.get(at).copied().unwrap_or(0)
    }

    /// The next byte that is not white space, and its offset.
    #[inline(always)]
    fn token(&self, mut at: usize) -> (usize, u8) {
        loop {
            match self.byte(at) {
                byte @ b'!'.. => return (at, byte),
                b' ' | b'\t' | b'\n' | b'\r' => at += 1,
                byte => return (at, byte),
            }
        }
    }

    #[inline(always)]
    fn charge(&mut self, at: usize, bytes: usize) -> Result<()> {
        self.kept_bytes += bytes;
        if self.kept_bytes > MAX_ROW_BYTES {
            Err(self.error(at, "the row takes over 2 MiB of memory"))
        } else {
            Ok(())
        }
    }

    #[cold]
    #[inline(never)]
    fn error(&self, offset: usize, problem: &'static str) -> Box<DecodeError> {
        Box::new(DecodeError {
            problem: if offset >= self.bytes.len() { "the JSON is cut short" } else { problem },
            offset,
        })
    }
}
