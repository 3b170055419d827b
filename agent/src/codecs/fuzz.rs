//! The fuzz target for every format that is read. A panic is a finding.

use std::hint::black_box;

use weir_engine::config::document;
use weir_engine::config::item::Parsed;
use weir_engine::diagnostic::SourceText;
use weir_engine::value::Row;
use weir_engine::value::columns::Columns;

use super::{DECODING_KEYS, Decoded, Decoder, Payload, Rows, read_decoder};

/// `fuzz/run` makes a seed for each of them.
const SOURCES: &[&str] = &[
    "rows = 'values'",
    "rows = 'data.values'",
    "format = 'csv'",
    "format = 'csv'\nheader = ['a', 'b']",
    "format = 'influx'",
    "format = 'senml'",
    "format = 'sparkplug'\nmemory = '4KiB'",
];
const TOPICS: &[&str] = &["spBv1.0/g/NBIRTH/n", "spBv1.0/g/NDATA/n", "spBv1.0/g/DBIRTH/n/d"];

/// The decoder of a source that has these keys.
pub fn decoder(keys: &str) -> Parsed<Box<dyn Decoder>> {
    let table = document::parse(SourceText { name: "source".into(), text: keys.into() })?;
    Ok(read_decoder(&table.section(&[DECODING_KEYS])?)?.1.fresh())
}

/// The first byte chooses a source, and the rest is its payload, and also its saved state.
pub fn formats(bytes: &[u8]) {
    let Some((choice, bytes)) = bytes.split_first() else { return };
    let mut decoder = decoder(SOURCES[usize::from(*choice) % SOURCES.len()]).expect("valid keys");
    let mut each = |decoded: Decoded| match decoded {
        Ok(row) => {
            let columns = row.len();
            row.merge_repeats();
            assert_eq!(row.len(), columns, "a row has a name twice");
        }
        Err(cause) => drop(black_box(cause.to_string())),
    };
    if let Some(state) = decoder.state_mut() {
        let _unreadable = state.restore(bytes);
    }
    let topics = if decoder.state().is_some() { TOPICS } else { &TOPICS[..1] };
    for topic in topics {
        let payload = Payload { topic, bytes, arrived_ms: 0 };
        let _unreadable = decoder.decode(&payload, &mut Rows::new(&Columns::All, &mut Row::new(), &mut each));
        assert!(decoder.state().is_none_or(|state| state.used_bytes() <= state.cap_bytes()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_payloads_of_the_cases_survive_damage_in_any_format() {
        let mut random = fastrand::Rng::with_seed(1);
        for line in include_str!("../../../tests/cases/formats.jsonl").lines() {
            let case: serde_json::Value = serde_json::from_str(line).unwrap();
            for message in case["messages"].as_array().unwrap() {
                let payload = match message["hex"].as_str() {
                    Some(digits) => hex::decode(digits).unwrap(),
                    None => message["text"].as_str().unwrap_or("").into(),
                };
                for round in 0..100 {
                    let mut bytes = [&[round], &payload[..], b"\n"].concat();
                    for _ in 0..random.u8(1..4) {
                        let at = random.usize(1..bytes.len());
                        bytes[at] = if random.bool() { random.u8(..) } else { bytes[random.usize(..at)] };
                    }
                    formats(&bytes);
                }
            }
        }
    }
}
