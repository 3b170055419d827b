//! A short cut for objects that differ from an earlier one only in their values, as the lines of a
//! recording mostly do. Comparing the text between the values takes a third of the time of parsing it.

use super::read::Reader;
use crate::value::columns::Columns;
use crate::value::{Row, Text};

/// Longer objects are left to the reader. One of this size cannot come near the limit on a row's memory.
const MAX_BYTES: usize = 8 << 10;

/// The text from the end of one value to the start of the next, such as `,"ts":`.
struct Gap {
    /// The first 16 bytes, and which of them there are.
    head: u128,
    mask: u128,
    rest: Box<[u8]>,
    len: usize,
}

impl Gap {
    fn new(text: &[u8]) -> Gap {
        let (head, rest) = text.split_at(text.len().min(16));
        let padded =
            |bytes: &[u8]| u128::from_le_bytes(std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0)));
        Gap {
            head: padded(head),
            mask: padded(&[0xff; 16][..head.len()]),
            rest: rest.into(),
            len: text.len(),
        }
    }

    /// What follows it, if `text` starts with it and has at least 16 bytes.
    #[inline(always)]
    fn strip<'t>(&self, text: &'t [u8]) -> Option<&'t [u8]> {
        let (head, rest) = text.split_first_chunk()?;
        let is_same = u128::from_le_bytes(*head) & self.mask == self.head
            && (self.rest.is_empty() || rest.starts_with(&self.rest));
        text.get(self.len..).filter(|_| is_same)
    }
}

pub struct Layout {
    /// What comes before each value, and its column if that is kept.
    members: Vec<(Gap, Option<Text>)>,
    closing: Gap,
}

impl Layout {
    /// The layout of a well-formed object on one line, unless it is long or repeats a name.
    pub fn of(text: &[u8], columns: &Columns) -> Option<Layout> {
        let found = Reader::new(text.get(..MAX_BYTES).unwrap_or(text)).outline(columns).ok()?;
        let mut names: Vec<_> = found.iter().filter_map(|(name, _)| name.as_ref()).collect();
        names.sort_unstable();
        if names.windows(2).any(|pair| pair[0] == pair[1]) {
            return None;
        }
        let mut end = 0;
        let members = found
            .into_iter()
            .map(|(name, value)| (Gap::new(&text[std::mem::replace(&mut end, value.end)..value.start]), name))
            .collect();
        Some(Layout { members, closing: Gap::new(&text[end..]) })
    }

    /// Reads the object at the start of `text` into `row`, and gives its length. With `None`, the
    /// row holds nothing of use, and the reader must say what the text is.
    #[inline(never)]
    pub fn read(&self, text: &[u8], row: &mut Row) -> Option<usize> {
        let text = text.get(..MAX_BYTES).unwrap_or(text);
        let (mut rest, mut kept) = (text, 0);
        for (gap, name) in &self.members {
            rest = gap.strip(rest)?;
            let len = match name {
                Some(name) => {
                    kept += 1;
                    Reader::value_on_line(rest, Some(row.place(kept - 1, name)))?
                }
                None => Reader::value_on_line(rest, None)?,
            };
            rest = rest.get(len..)?;
        }
        row.end_at(kept);
        self.closing.strip(rest).map(|rest| text.len() - rest.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::decode_object;

    #[test]
    fn whatever_it_accepts_the_reader_reads_the_same() {
        let sample = r#"{"a":"d7", "a_name_over_16_bytes" : -1788000000070,"\u00b0":61.5,"n":null,"o":{"x":[1, "é"]},"t":"over 23 bytes, with an \" in it","z":0 }"#;
        let (mut random, mut only) = (fastrand::Rng::with_seed(3), Columns::NONE);
        ["a", "°", "z"].iter().for_each(|name| only.add(name));
        for columns in [&Columns::All, &only] {
            let layout = Layout::of(sample.as_bytes(), columns).unwrap();
            let (mut got, mut want, mut accepted) = (Row::new(), Row::new(), 0);
            for _ in 0..30_000 {
                let mut text = sample.as_bytes().to_vec();
                let pieces = [
                    "", "0", "9", "-", ".", "e9", "e999", "\"", "\\", " ", "\n", "}", "nan", "é", "12345678",
                ];
                for _ in 0..random.usize(1..3) {
                    let at = random.usize(..text.len() - 4);
                    text.splice(at..at + random.usize(..5), random.choice(pieces).unwrap().bytes());
                }
                text.extend([b'\n'; 40]);
                if let Some(len) = layout.read(&text, &mut got) {
                    let shown = String::from_utf8_lossy(&text);
                    assert!(!text[..len].contains(&b'\n'), "{shown}");
                    decode_object(&text[..len], columns, &mut want).expect(&shown);
                    assert_eq!(format!("{got:?}"), format!("{want:?}"), "{shown}");
                    accepted += 1;
                }
            }
            assert!(accepted > 1000, "{accepted}");
        }
    }

    #[test]
    fn a_repeated_name_has_no_layout() {
        assert!(Layout::of(br#"{"a":1,"b":2,"\u0061":3}"#, &Columns::All).is_none());
    }
}
