//! The compact format. A message stands alone: [`MAGIC`], a [`Header`], then [`Item`]s up to `End`.
//!
//! Names and short texts are sent once a message, times and sequence numbers as steps, and
//! decimals as their digits. Decoding gives back the very same envelopes.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::envelope::Origin;
use super::{Codec, Direction, Draft, Encoder, LARGE_BATCH, Unfit, append, each_column};
use crate::record::Record;

pub const CODEC: Codec = Codec {
    name: "postcard",
    encoder: Some(Direction { keys: &[], read: |_| Ok(Arc::new(PostcardEncoder)) }),
    decoder: None,
};

/// Its second byte is the format's version.
pub const MAGIC: &[u8] = b"W\x01";
/// `Item::End`, encoded.
const END: &[u8] = &[3];
const SHAPE_TAG: u8 = 1;
const ROW_TAG: u8 = 2;

const MAX_SHAPES: usize = 64;
const MAX_TEXTS: usize = 256;
const MAX_SHARED_TEXT_BYTES: usize = 48;

#[derive(Serialize, Deserialize)]
struct Header<'a> {
    gateway: &'a str,
    epoch: u32,
}

#[derive(Deserialize)]
enum Item<'a> {
    /// Never written. A power cut can leave zeros in a file, and they must not end a message.
    Zero,
    /// Defines the next shape number.
    Shape(Shape<'a>),
    /// Steps are from the shape's last row, or from zero.
    Row {
        shape: u8,
        seq_step: u64,
        ts_step: i64,
        #[serde(borrow)]
        cells: Vec<Cell<'a>>,
    },
    End,
}

#[derive(Deserialize)]
struct Shape<'a> {
    stream: &'a str,
    unsynced: bool,
    columns: Vec<&'a str>,
}

#[derive(Serialize, Deserialize)]
enum Cell<'a> {
    Whole(i64),
    /// `digits` / 10^`places`, written with that many places.
    Decimal {
        digits: i64,
        places: u8,
    },
    False,
    True,
    /// Any other value, as JSON. The first short ones of a message are numbered.
    Json(&'a str),
    Again(u8),
}

/// The numbered texts of a message. Writer and reader each build the same list.
#[derive(Default)]
struct Texts {
    /// A line each, which JSON as we write it cannot break.
    lines: String,
    count: usize,
}

#[derive(Debug, PartialEq)]
struct PostcardEncoder;

impl Encoder for PostcardEncoder {
    fn write(&self, origin: &Origin, record: &Record, draft: &mut Draft) -> Result<(), Unfit> {
        let memo = draft.memo.get_or_insert_with(|| Box::new(Dictionary::default()));
        let dictionary: &mut Dictionary = memo.downcast_mut().expect("a draft has one format");
        dictionary.write(origin, record, &mut draft.body)
    }

    fn content_type(&self) -> &'static str {
        "application/octet-stream"
    }

    /// Names and texts are held again in each message's dictionary, and a row is built in pieces.
    fn memory_bytes(&self, body_bytes: usize, messages: usize) -> usize {
        8 * body_bytes + 4096 * messages
    }

    fn usual_batch(&self) -> usize {
        LARGE_BATCH
    }

    fn is_text(&self) -> bool {
        false
    }

    fn ending(&self) -> &'static [u8] {
        END
    }
}

/// What a message has said so far.
#[derive(Default)]
struct Dictionary {
    /// Each encoded, with the seq and ts of its last row.
    shapes: Vec<(Vec<u8>, u64, i64)>,
    texts: Texts,
}

impl Dictionary {
    /// Encodes [`Item`]s piece by piece, so that a row of many columns takes no more memory than its text.
    fn write(&mut self, origin: &Origin, record: &Record, out: &mut Vec<u8>) -> Result<(), Unfit> {
        if self.shapes.is_empty() {
            out.extend_from_slice(MAGIC);
            put(&Header { gateway: &origin.gateway, epoch: origin.epoch }, out);
        }
        let mut names = Vec::new();
        let mut cells = Vec::new();
        let mut columns = 0usize;
        each_column(record.values, |name, json| {
            put(&name, &mut names);
            put(&self.texts.cell(json), &mut cells);
            columns += 1;
        });
        let mut shape = Vec::new();
        put(&(SHAPE_TAG, record.stream, record.unsynced, columns), &mut shape);
        shape.append(&mut names);
        let index = self.shapes.iter().position(|(known, ..)| *known == shape).unwrap_or(self.shapes.len());
        if index == MAX_SHAPES {
            return Err(Unfit::Full);
        }
        if index == self.shapes.len() {
            out.extend_from_slice(&shape);
            self.shapes.push((shape, 0, 0));
        }
        let (_, seq, ts) = &mut self.shapes[index];
        put(
            &(ROW_TAG, index as u8, record.seq.wrapping_sub(*seq), record.ts.wrapping_sub(*ts), columns),
            out,
        );
        *seq = record.seq;
        *ts = record.ts;
        out.extend_from_slice(&cells);
        Ok(())
    }
}

impl Texts {
    fn cell<'a>(&mut self, json: &'a str) -> Cell<'a> {
        let (whole, fraction) = json.split_once('.').unwrap_or((json, ""));
        let is_number = json.len() <= 24 && json.starts_with(|c: char| c == '-' || c.is_ascii_digit());
        let digits = is_number.then(|| [whole, fraction].concat().parse::<i64>().ok()).flatten();
        match (json, digits.filter(|digits| *digits != 0 || !json.starts_with('-'))) {
            ("false", _) => Cell::False,
            ("true", _) => Cell::True,
            (_, Some(digits)) if fraction.is_empty() => Cell::Whole(digits),
            (_, Some(digits)) => Cell::Decimal { digits, places: fraction.len() as u8 },
            _ => match self.lines.lines().position(|text| text == json) {
                Some(index) => Cell::Again(index as u8),
                None => {
                    self.remember(json);
                    Cell::Json(json)
                }
            },
        }
    }

    fn remember(&mut self, json: &str) {
        if json.len() <= MAX_SHARED_TEXT_BYTES && self.count < MAX_TEXTS {
            self.lines.extend([json, "\n"]);
            self.count += 1;
        }
    }

    fn read_cell(&mut self, cell: &Cell, out: &mut Vec<u8>) -> Option<()> {
        match *cell {
            Cell::Whole(whole) => append(out, format_args!("{whole}")),
            Cell::Decimal { digits, places } => {
                let text = format!("{:01$}", digits.unsigned_abs(), usize::from(places) + 1);
                let (whole, fraction) = text.split_at(text.len() - usize::from(places));
                append(out, format_args!("{}{whole}.{fraction}", if digits < 0 { "-" } else { "" }));
            }
            Cell::False => out.extend_from_slice(b"false"),
            Cell::True => out.extend_from_slice(b"true"),
            Cell::Json(json) => {
                self.remember(json);
                out.extend_from_slice(json.as_bytes());
            }
            Cell::Again(index) => out.extend_from_slice(self.lines.lines().nth(index.into())?.as_bytes()),
        }
        Some(())
    }

    /// The row's values as a JSON object on one line.
    fn read_values(&mut self, columns: &[&str], cells: &[Cell]) -> Option<String> {
        let mut out = vec![b'{'];
        for (index, cell) in cells.iter().enumerate() {
            let name = serde_json::Value::from(*columns.get(index)?);
            append(&mut out, format_args!("{}{name}:", if index == 0 { "" } else { "," }));
            self.read_cell(cell, &mut out)?;
        }
        out.push(b'}');
        serde_json::from_slice::<serde::de::IgnoredAny>(&out).ok()?;
        String::from_utf8(out).ok().filter(|text| !text.contains('\n'))
    }
}

fn put(value: &impl Serialize, out: &mut Vec<u8>) {
    postcard::to_io(value, out).expect("writing to a Vec cannot fail");
}

#[derive(Debug, PartialEq)]
pub enum Undecodable {
    CutShort,
    Damaged,
}

impl From<postcard::Error> for Undecodable {
    fn from(error: postcard::Error) -> Self {
        if error == postcard::Error::DeserializeUnexpectedEnd {
            Undecodable::CutShort
        } else {
            Undecodable::Damaged
        }
    }
}

/// Calls `visit` for each row of the message that starts `bytes`, and gives the message's length.
pub fn read(bytes: &[u8], mut visit: impl FnMut(&Origin, &Record)) -> Result<usize, Undecodable> {
    let not_ours = if MAGIC.starts_with(bytes) { Undecodable::CutShort } else { Undecodable::Damaged };
    let (Header { gateway, epoch }, mut rest) =
        postcard::take_from_bytes(bytes.strip_prefix(MAGIC).ok_or(not_ours)?)?;
    let origin = Origin::new(gateway, epoch);
    let mut texts = Texts::default();
    let mut shapes = Vec::new();
    loop {
        let item;
        (item, rest) = postcard::take_from_bytes(rest)?;
        match item {
            Item::End => return Ok(bytes.len() - rest.len()),
            Item::Shape(shape) if shapes.len() < MAX_SHAPES => shapes.push((shape, 0u64, 0i64)),
            Item::Shape(_) | Item::Zero => return Err(Undecodable::Damaged),
            Item::Row { shape, seq_step, ts_step, cells } => {
                let known = shapes
                    .get_mut(usize::from(shape))
                    .filter(|(shape, ..)| shape.columns.len() == cells.len());
                let (shape, seq, ts) = known.ok_or(Undecodable::Damaged)?;
                let values = texts.read_values(&shape.columns, &cells).ok_or(Undecodable::Damaged)?;
                *seq = seq.wrapping_add(seq_step);
                *ts = ts.wrapping_add(ts_step);
                visit(
                    &origin,
                    &Record {
                        stream: shape.stream,
                        seq: *seq,
                        ts: *ts,
                        unsynced: shape.unsynced,
                        values: &values,
                    },
                );
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codecs::tests::record;

    fn encode(records: &[Record]) -> Vec<u8> {
        let mut dictionary = Dictionary::default();
        let mut bytes = Vec::new();
        records
            .iter()
            .for_each(|record| dictionary.write(&Origin::new("gw", 7), record, &mut bytes).unwrap());
        [&bytes, END].concat()
    }

    fn awkward() -> [Record<'static>; 3] {
        [
            record(
                r#"{"a":-0.05,"b":-0.0,"c":1.5e300,"d":18446744073709551615,"e":"1.5","f\"\n":[1,{"x":null}]}"#,
            ),
            Record {
                stream: "other",
                seq: 1,
                ts: i64::MIN,
                unsynced: true,
                values: r#"{"e":"1.5","t":true}"#,
            },
            Record {
                seq: 42,
                ts: 5,
                ..record(r#"{"a":230.0,"b":-9223372036854775808,"c":0.30000000000000004}"#)
            },
        ]
    }

    #[test]
    fn rows_come_back_exactly() {
        let bytes = encode(&awkward());
        let mut expected = awkward().into_iter();
        assert_eq!(read(&bytes, |_, record| assert_eq!(Some(*record), expected.next())), Ok(bytes.len()));
        assert_eq!(expected.next(), None);
    }

    #[test]
    fn version_1_is_fixed() {
        let want = b"W\x01\x02gw\x07\x01\x04step\x00\x01\x01v\x02\x00\x29\x06\x01\x01\xfa\x23\x01\x03";
        assert_eq!(encode(&[Record { ts: 3, ..record(r#"{"v":230.1}"#) }]), want);
    }

    #[test]
    fn damage_gives_an_error_or_valid_json() {
        let bytes = encode(&awkward());
        for at in 0..bytes.len() {
            assert_eq!(read(&bytes[..at], |_, _| {}), Err(Undecodable::CutShort));
            assert!(read(&[&bytes[..at], &[0; 100]].concat(), |_, _| {}).is_err());
            for flip in [1, 4, 0x80, 0xFF] {
                let mut damaged = bytes.clone();
                damaged[at] ^= flip;
                let _either = read(&damaged, |_, record| {
                    assert!(serde_json::from_str::<&serde_json::value::RawValue>(record.values).is_ok())
                });
            }
        }
    }
}
