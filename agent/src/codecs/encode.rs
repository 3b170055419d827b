//! From stored rows to a sink's messages.

use std::any::Any;
use std::borrow::Cow;
use std::fmt;
use std::io::Write;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use weir_engine::config::item::{Item, Parsed, Section};
use weir_engine::units::MIB;

use super::envelope::Origin;
use crate::config::{Dynamic, Settings};
use crate::record::Record;

/// The keys of a sink that has a `format`, with those of every format.
pub const ENCODING_KEYS: &[&str] =
    &["format", "batch", "max_message", "flatten", "measurement", "tags", "integers"];

/// Rows in a message, for the formats that exist to be batched.
pub const LARGE_BATCH: usize = 1000;

/// Writes one format, with a sink's settings for it.
pub trait Encoder: Settings {
    /// Appends a row to the draft's body.
    fn write(&self, origin: &Origin, record: &Record, draft: &mut Draft) -> Result<(), Unfit>;

    fn content_type(&self) -> &'static str;

    /// The most that `messages` drafts hold, whose bodies have `body_bytes` between them.
    fn memory_bytes(&self, body_bytes: usize, messages: usize) -> usize;

    /// Rows in a message, unless the sink sets `batch`.
    fn usual_batch(&self) -> usize {
        1
    }

    /// Each row is a JSON value, so a batch is an array.
    fn is_json(&self) -> bool {
        false
    }

    /// A file can have a message on each line.
    fn is_text(&self) -> bool {
        true
    }

    /// The column that is a whole message, if the format sends no other.
    fn sole_column(&self) -> Option<&'static str> {
        None
    }

    /// What follows a message's last row.
    fn ending(&self) -> &'static [u8] {
        b""
    }
}

/// How a sink's rows become messages.
#[derive(Clone, Debug, PartialEq)]
pub struct Encoding {
    pub encoder: Dynamic<dyn Encoder>,
    /// The most rows in a message. Where it is set, JSON formats send arrays.
    pub batch: Option<usize>,
    pub max_message_bytes: usize,
    /// Rows go through a [`Flattener`](super::Flattener) first.
    pub flattens: bool,
}

impl Encoding {
    /// Reads [`ENCODING_KEYS`].
    pub fn read(section: &Section, usual_max_bytes: u64) -> Parsed<Encoding> {
        let (format, encoder) = super::read_format(section, |codec| codec.encoder.as_ref())?;
        if encoder.sole_column().is_some() {
            section.refuse(&["batch", "flatten"], &format!("does not apply to format = \"{format}\""))?;
        }
        Ok(Encoding {
            encoder: Dynamic(encoder),
            flattens: section.or("flatten", false, Item::flag)?,
            batch: section.optional("batch", |item| item.integer(1..=100_000))?,
            max_message_bytes: section.or("max_message", usual_max_bytes, |item| item.size(64..=16 * MIB))?
                as usize,
        })
    }

    pub fn batch_rows(&self) -> usize {
        self.batch.unwrap_or(self.encoder.usual_batch())
    }

    fn is_array(&self) -> bool {
        self.batch.is_some() && self.encoder.is_json()
    }

    fn ending(&self) -> &'static [u8] {
        if self.is_array() { b"]" } else { self.encoder.ending() }
    }
}

/// Why a row was not added to a message.
#[derive(Debug, PartialEq)]
pub enum Unfit {
    Full,
    Unwritable(&'static str),
}

/// A message that is being filled.
#[derive(Default)]
pub struct Draft {
    pub body: Vec<u8>,
    pub rows: usize,
    /// What the format remembers of the rows so far.
    pub memo: Option<Box<dyn Any>>,
}

impl Draft {
    pub fn clear(&mut self) {
        self.body.clear();
        self.rows = 0;
        self.memo = None;
    }

    /// Adds a row if that takes no more than `room` bytes, and gives the number of rows. After
    /// [`Unfit::Full`], the message can only be finished.
    pub fn add(
        &mut self,
        encoding: &Encoding,
        origin: &Origin,
        record: &Record,
        room: usize,
    ) -> Result<usize, Unfit> {
        let input = match encoding.encoder.sole_column() {
            Some(name) => column(record.values, name).unwrap_or(""),
            None => record.values,
        };
        // No format makes its input much smaller, and this keeps a huge row out of the buffer.
        if input.len() > encoding.max_message_bytes {
            return Err(Unfit::Full);
        }
        let start = self.body.len();
        if encoding.is_array() {
            self.body.push(if self.rows == 0 { b'[' } else { b',' });
        }
        let written = encoding.encoder.write(origin, record, self);
        let fits = self.body.len() - start + encoding.ending().len() <= room;
        if let Err(unfit) = written.and(if fits { Ok(()) } else { Err(Unfit::Full) }) {
            self.body.truncate(start);
            return Err(unfit);
        }
        self.rows += 1;
        Ok(self.rows)
    }

    pub fn finish(&mut self, encoding: &Encoding) {
        self.body.extend_from_slice(encoding.ending());
    }
}

pub fn append(out: &mut Vec<u8>, text: fmt::Arguments) {
    out.write_fmt(text).expect("writing to a Vec cannot fail");
}

/// A column's name or text, borrowed unless it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// Calls `visit` with each column's name, and its value as JSON. Numbers stay text, and so exact.
pub fn each_column<'a>(values: &'a str, visit: impl FnMut(Cow<'a, str>, &'a str)) {
    struct Columns<F>(F);

    impl<'a, F: FnMut(Cow<'a, str>, &'a str)> Visitor<'a> for Columns<F> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a row")
        }

        fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<(), A::Error> {
            while let Some((Text(name), value)) = map.next_entry::<_, &RawValue>()? {
                self.0(name, value.get());
            }
            Ok(())
        }
    }

    // The values were written by us and are checksummed in the store, so they are an object.
    let _object = serde_json::Deserializer::from_str(values).deserialize_map(Columns(visit));
}

/// One column's value as JSON.
pub fn column<'a>(values: &'a str, wanted: &str) -> Option<&'a str> {
    let mut found = None;
    each_column(values, |name, json| {
        if name == wanted {
            found = Some(json);
        }
    });
    found
}

/// A JSON string's text, or any other JSON as it is.
pub fn as_text(json: &str) -> Cow<'_, str> {
    serde_json::from_str(json).map_or(json.into(), |Text(text)| text)
}
