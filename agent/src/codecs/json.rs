//! JSON: payloads as devices write them, and three shapes for what goes upstream.

use std::sync::Arc;

use weir_engine::config::item::{Parsed, Section};
use weir_engine::json;

use super::envelope::Origin;
use super::split::SplitDecoder;
use super::{Codec, Decoder, Direction, Draft, Encoder, Payload, Rows, Unfit, append};
use crate::record::Record;

pub const JSON: Codec = Codec {
    name: "json",
    encoder: Some(Direction { keys: &[], read: |_| Ok(Arc::new(JsonEncoder::Envelope)) }),
    decoder: Some(Direction { keys: &["rows"], read: read_decoder }),
};

pub const FLAT: Codec = Codec {
    name: "flat",
    encoder: Some(Direction { keys: &[], read: |_| Ok(Arc::new(JsonEncoder::Flat)) }),
    decoder: None,
};

pub const THINGSBOARD: Codec = Codec {
    name: "thingsboard",
    encoder: Some(Direction { keys: &[], read: |_| Ok(Arc::new(JsonEncoder::Thingsboard)) }),
    decoder: None,
};

#[derive(Debug, PartialEq)]
enum JsonEncoder {
    Envelope,
    Flat,
    Thingsboard,
}

impl Encoder for JsonEncoder {
    fn write(&self, origin: &Origin, record: &Record, draft: &mut Draft) -> Result<(), Unfit> {
        let body = &mut draft.body;
        match self {
            JsonEncoder::Envelope => origin.write(record, body),
            JsonEncoder::Flat => body.extend_from_slice(record.values.as_bytes()),
            JsonEncoder::Thingsboard => {
                append(body, format_args!(r#"{{"ts":{},"values":{}}}"#, record.ts, record.values))
            }
        }
        Ok(())
    }

    fn content_type(&self) -> &'static str {
        "application/json"
    }

    /// Buffers may have doubled, and a row is written before it is known not to fit.
    fn memory_bytes(&self, body_bytes: usize, _messages: usize) -> usize {
        3 * body_bytes
    }

    fn is_json(&self) -> bool {
        true
    }
}

fn read_decoder(section: &Section) -> Parsed<Arc<dyn Decoder>> {
    match section.get("rows") {
        Some(path) => Ok(Arc::new(SplitDecoder::read(path)?)),
        None => Ok(Arc::new(JsonDecoder)),
    }
}

#[derive(Clone)]
struct JsonDecoder;

impl Decoder for JsonDecoder {
    fn decode(&mut self, payload: &Payload, rows: &mut Rows) -> Result<(), String> {
        json::decode_payload(payload.bytes, rows.columns, rows.row, |row| (rows.each)(Ok(row)))
            .map_err(|error| error.to_string())
    }

    fn working_bytes(&self, _payload_bytes: usize) -> usize {
        0
    }

    fn json_bytes(&self, payload_bytes: usize) -> usize {
        payload_bytes
    }

    fn is_json(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codecs::Encoding;
    use crate::codecs::tests::record;
    use crate::config::Dynamic;

    #[test]
    fn json_formats() {
        let envelope =
            r#"{"gateway":"gw","epoch":7,"stream":"step","seq":41,"ts":1788000000000,"values":{"a":1}}"#;
        for (format, batch, want) in [
            (JsonEncoder::Envelope, None, envelope),
            (JsonEncoder::Flat, Some(1), r#"[{"a":1}]"#),
            (JsonEncoder::Thingsboard, None, r#"{"ts":1788000000000,"values":{"a":1}}"#),
        ] {
            let encoding = Encoding {
                encoder: Dynamic(Arc::new(format)),
                batch,
                max_message_bytes: 1000,
                flattens: false,
            };
            let mut draft = Draft::default();
            let mut add = |room| draft.add(&encoding, &Origin::new("gw", 7), &record(r#"{"a":1}"#), room);
            assert_eq!(add(want.len() - 1), Err(Unfit::Full));
            assert_eq!(add(want.len()), Ok(1));
            draft.finish(&encoding);
            assert_eq!(str::from_utf8(&draft.body), Ok(want));
        }
    }
}
