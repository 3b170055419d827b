//! Payloads that are one value as they stand: text and bytes in hex coming in, and a bare value going out.

use std::sync::Arc;

use weir_engine::value::Value;

use super::decode::utf8;
use super::envelope::Origin;
use super::{Codec, Decoder, Direction, Draft, Encoder, Payload, Rows, Unfit, as_text, column};
use crate::record::Record;

const COLUMN: &str = "value";

pub const TEXT: Codec = Codec {
    name: "text",
    encoder: None,
    decoder: Some(Direction { keys: &[], read: |_| Ok(Arc::new(PlainDecoder::Text)) }),
};

pub const HEX: Codec = Codec {
    name: "hex",
    encoder: None,
    decoder: Some(Direction { keys: &[], read: |_| Ok(Arc::new(PlainDecoder::Hex)) }),
};

pub const VALUE: Codec = Codec {
    name: "value",
    encoder: Some(Direction { keys: &[], read: |_| Ok(Arc::new(ValueEncoder)) }),
    decoder: None,
};

#[derive(Debug, PartialEq)]
struct ValueEncoder;

impl Encoder for ValueEncoder {
    fn write(&self, _origin: &Origin, record: &Record, draft: &mut Draft) -> Result<(), Unfit> {
        let json = column(record.values, COLUMN).ok_or(Unfit::Unwritable("it has no column `value`"))?;
        draft.body.extend_from_slice(as_text(json).as_bytes());
        Ok(())
    }

    fn content_type(&self) -> &'static str {
        "text/plain; charset=utf-8"
    }

    /// The body, and the text as its escapes are undone. Each buffer may have doubled.
    fn memory_bytes(&self, body_bytes: usize, _messages: usize) -> usize {
        5 * body_bytes
    }

    fn sole_column(&self) -> Option<&'static str> {
        Some(COLUMN)
    }
}

#[derive(Clone, PartialEq)]
enum PlainDecoder {
    Text,
    Hex,
}

impl Decoder for PlainDecoder {
    fn decode(&mut self, payload: &Payload, rows: &mut Rows) -> Result<(), String> {
        let value = match self {
            PlainDecoder::Text => Value::text(utf8(payload.bytes)?),
            PlainDecoder::Hex => Value::text(hex::encode(payload.bytes)),
        };
        rows.push(COLUMN, value);
        rows.finish();
        Ok(())
    }

    /// The value is built, and copied, before it is known to fit a row.
    fn working_bytes(&self, payload_bytes: usize) -> usize {
        2 * self.json_bytes(payload_bytes)
    }

    fn json_bytes(&self, payload_bytes: usize) -> usize {
        if *self == PlainDecoder::Hex { 2 * payload_bytes } else { payload_bytes }
    }
}

#[cfg(test)]
mod tests {
    use crate::codecs::tests::assert_decodes;

    #[test]
    fn nothing_is_trimmed_and_a_row_has_its_limit() {
        assert_decodes("format = 'text'", "\u{feff} 7\n", &[r#"{"value":" 7\n"}"#]);
        assert_decodes("format = 'hex'", [0, 0xab, b' '], &[r#"{"value":"00ab20"}"#]);
        assert_decodes("format = 'hex'", vec![1; 1 << 20], &["!2 MiB"]);
    }
}
