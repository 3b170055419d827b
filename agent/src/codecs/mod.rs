//! The formats of messages. Each has a file that reads it, writes it or does both, and a line in [`CODECS`].

mod csv;
mod decode;
mod encode;
pub mod envelope;
mod flatten;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod influx;
mod json;
mod plain;
pub mod postcard;
mod senml;
pub mod sparkplug;
mod split;

use std::sync::Arc;

use weir_engine::config::item::{Parsed, Section};

pub use self::decode::{DECODING_KEYS, Decoded, Decoder, Payload, Rows, TIME_COLUMN, read_decoder};
pub use self::encode::{Draft, ENCODING_KEYS, Encoder, Encoding, Unfit, as_text, column, each_column};
use self::encode::{LARGE_BATCH, append};
pub use self::flatten::Flattener;

/// The first is the default.
const CODECS: &[Codec] = &[
    json::JSON,
    // The rest are in the order of the alphabet.
    csv::CODEC,
    json::FLAT,
    plain::HEX,
    influx::CODEC,
    postcard::CODEC,
    senml::CODEC,
    sparkplug::CODEC,
    plain::TEXT,
    json::THINGSBOARD,
    plain::VALUE,
];

pub struct Codec {
    /// The value of `format`.
    name: &'static str,
    encoder: Option<Direction<dyn Encoder>>,
    decoder: Option<Direction<dyn Decoder>>,
}

/// How a sink's or a source's table sets up a format.
struct Direction<T: ?Sized> {
    /// The keys that no other format has.
    keys: &'static [&'static str],
    read: fn(&Section) -> Parsed<Arc<T>>,
}

/// Reads `format` and that format's keys, and refuses those of the others.
fn read_format<T: ?Sized>(
    section: &Section,
    direction: fn(&Codec) -> Option<&Direction<T>>,
) -> Parsed<(&'static str, Arc<T>)> {
    let mut formats = Vec::new();
    for codec in CODECS {
        formats.extend(direction(codec).map(|direction| (codec.name, (codec.name, direction))));
    }
    let (name, chosen) = section.or("format", formats[0].1, |item| item.choice(&formats))?;
    for (_, (other_name, other)) in formats {
        if other_name != name {
            section.refuse(other.keys, &format!("needs format = \"{other_name}\""))?;
        }
    }
    Ok((name, (chosen.read)(section)?))
}

#[cfg(test)]
mod tests {
    use weir_engine::value::columns::Columns;
    use weir_engine::value::{Row, Value};

    use super::*;
    use crate::record::Record;

    pub const ARRIVED_MS: i64 = 1_788_000_000_000;

    /// The decoder of a source with these keys.
    pub fn decoder(keys: &str) -> Box<dyn Decoder> {
        fuzz::decoder(keys).unwrap()
    }

    /// Each row as JSON, and each failure after a `!`.
    pub fn decoded_on(decoder: &mut dyn Decoder, topic: &str, bytes: &[u8]) -> Vec<String> {
        let mut found = Vec::new();
        let mut each = |decoded: Decoded| match decoded {
            Ok(row) => found.push(Value::object(row.clone()).to_string()),
            Err(cause) => found.push(format!("!{cause}")),
        };
        let payload = Payload { topic, bytes, arrived_ms: ARRIVED_MS };
        let outcome = decoder.decode(&payload, &mut Rows::new(&Columns::All, &mut Row::new(), &mut each));
        found.extend(outcome.err().map(|cause| format!("!{cause}")));
        found
    }

    /// A failure need only contain what `want` has after its `!`.
    #[track_caller]
    pub fn assert_found(found: &[String], want: &[&str]) {
        let agrees = |(found, want): (&String, &&str)| match want.strip_prefix('!') {
            Some(part) => found.starts_with('!') && found.contains(part),
            None => found == want,
        };
        assert!(found.len() == want.len() && found.iter().zip(want).all(agrees), "{found:#?}");
    }

    #[track_caller]
    pub fn assert_decodes(keys: &str, payload: impl AsRef<[u8]>, want: &[&str]) {
        assert_found(&decoded_on(&mut *decoder(keys), "a", payload.as_ref()), want);
    }

    #[test]
    fn a_key_of_another_format_is_refused() {
        for (keys, want) in [
            ("format = 'csv'\nrows = 'a'", "needs format = \"json\""),
            ("header = ['a']", "needs format = \"csv\""),
            ("format = 'postcard'", "one of json, csv"),
            ("format = 'csv'\nheader = ['a', 'a']", "twice"),
        ] {
            let message = fuzz::decoder(keys).err().unwrap().to_string();
            assert!(message.contains(want), "{message}");
        }
    }

    pub fn record(values: &str) -> Record<'_> {
        Record { stream: "step", seq: 41, ts: 1788000000000, unsynced: false, values }
    }
}
