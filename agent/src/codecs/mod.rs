//! The formats of messages. Each has a file that reads it, writes it or does both, and a line in [`CODECS`].

mod decode;
mod encode;
pub mod envelope;
mod influx;
pub mod json;
pub mod postcard;
pub mod sparkplug;

use std::sync::Arc;

use weir_engine::config::item::{Parsed, Section};

pub use self::decode::Decoder;
pub use self::encode::{Draft, ENCODING_KEYS, Encoder, Encoding, Unfit, as_text, each_column};
use self::encode::{LARGE_BATCH, append};

/// The first is the default.
const CODECS: &[Codec] = &[
    json::JSON,
    // The rest are in the order of the alphabet.
    json::FLAT,
    influx::CODEC,
    postcard::CODEC,
    json::THINGSBOARD,
];

pub struct Codec {
    /// The value of `format`.
    name: &'static str,
    encoder: Option<Direction<dyn Encoder>>,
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
) -> Parsed<Arc<T>> {
    let formats: Vec<_> = CODECS.iter().filter_map(|codec| Some((codec.name, direction(codec)?))).collect();
    let chosen = section.or("format", formats[0].1, |item| item.choice(&formats))?;
    for (name, other) in formats {
        if other.keys != chosen.keys {
            section.refuse(other.keys, &format!("needs format = \"{name}\""))?;
        }
    }
    (chosen.read)(section)
}

#[cfg(test)]
mod tests {
    use crate::record::Record;

    pub fn record(values: &str) -> Record<'_> {
        Record { stream: "step", seq: 41, ts: 1788000000000, unsynced: false, values }
    }
}
