//! The formats of what goes upstream.

pub mod envelope;
mod influx;
pub mod postcard;

use std::borrow::Cow;
use std::fmt;
use std::io::Write;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use self::envelope::Origin;
use crate::connectors::config::{Encoding, Format};
use crate::record::Record;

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
    dictionary: postcard::Dictionary,
}

impl Draft {
    pub fn clear(&mut self) {
        self.body.clear();
        self.rows = 0;
        self.dictionary = postcard::Dictionary::default();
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
        // No format makes a row much smaller, and this keeps a huge one out of the buffer.
        if record.values.len() > encoding.max_message_bytes {
            return Err(Unfit::Full);
        }
        let start = self.body.len();
        let written = self.write(encoding, origin, record);
        let fits = self.body.len() - start + ending(encoding).len() <= room;
        if let Err(unfit) = written.and(if fits { Ok(()) } else { Err(Unfit::Full) }) {
            self.body.truncate(start);
            return Err(unfit);
        }
        self.rows += 1;
        Ok(self.rows)
    }

    fn write(&mut self, encoding: &Encoding, origin: &Origin, record: &Record) -> Result<(), Unfit> {
        let body = &mut self.body;
        if is_array(encoding) {
            body.push(if self.rows == 0 { b'[' } else { b',' });
        }
        match &encoding.format {
            Format::Json => origin.write(record, body),
            Format::Flat => body.extend_from_slice(record.values.as_bytes()),
            Format::Thingsboard => {
                append(body, format_args!(r#"{{"ts":{},"values":{}}}"#, record.ts, record.values))
            }
            Format::Postcard => self.dictionary.write(origin, record, body)?,
            Format::Influx { tags, integers } => {
                influx::write(&origin.gateway, record, tags, integers, body)?
            }
        }
        Ok(())
    }

    pub fn finish(&mut self, encoding: &Encoding) {
        self.body.extend_from_slice(ending(encoding));
    }
}

fn is_array(encoding: &Encoding) -> bool {
    encoding.batch.is_some() && matches!(encoding.format, Format::Json | Format::Flat | Format::Thingsboard)
}

fn ending(encoding: &Encoding) -> &'static [u8] {
    match encoding.format {
        Format::Postcard => postcard::END,
        _ if is_array(encoding) => b"]",
        _ => b"",
    }
}

fn append(out: &mut Vec<u8>, text: fmt::Arguments) {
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

/// A JSON string's text, or any other JSON as it is.
pub fn as_text(json: &str) -> Cow<'_, str> {
    serde_json::from_str(json).map_or(json.into(), |Text(text)| text)
}

#[cfg(test)]
mod tests {
    use super::*;

    pub fn record(values: &str) -> Record<'_> {
        Record { stream: "step", seq: 41, ts: 1788000000000, unsynced: false, values }
    }

    #[test]
    fn json_formats() {
        let envelope =
            r#"{"gateway":"gw","epoch":7,"stream":"step","seq":41,"ts":1788000000000,"values":{"a":1}}"#;
        for (format, batch, want) in [
            (Format::Json, None, envelope),
            (Format::Flat, Some(1), r#"[{"a":1}]"#),
            (Format::Thingsboard, None, r#"{"ts":1788000000000,"values":{"a":1}}"#),
        ] {
            let (encoding, mut draft) =
                (Encoding { format, batch, max_message_bytes: 1000 }, Draft::default());
            let mut add = |room| draft.add(&encoding, &Origin::new("gw", 7), &record(r#"{"a":1}"#), room);
            assert_eq!(add(want.len() - 1), Err(Unfit::Full));
            assert_eq!(add(want.len()), Ok(1));
            draft.finish(&encoding);
            assert_eq!(str::from_utf8(&draft.body), Ok(want));
        }
    }
}
