//! The envelope that goes upstream.

use weir_engine::json::write_number;
use weir_engine::value::Number;

use crate::record::Record;

/// What all of an agent's envelopes have in common.
#[derive(Clone, Debug)]
pub struct Origin {
    pub gateway: String,
    pub epoch: u32,
    /// The envelope's text up to the stream's name.
    opening: String,
}

impl Origin {
    pub fn new(gateway: &str, epoch: u32) -> Origin {
        let opening =
            format!(r#"{{"gateway":{},"epoch":{epoch},"stream":"#, serde_json::Value::from(gateway));
        Origin { gateway: gateway.into(), epoch, opening }
    }

    /// Appends a row's envelope, without a line end.
    pub fn write(&self, record: &Record, out: &mut Vec<u8>) {
        out.extend_from_slice(self.opening.as_bytes());
        serde_json::to_writer(&mut *out, record.stream).expect("writing to a Vec cannot fail");
        out.extend_from_slice(br#","seq":"#);
        write_number(out, Number::exact(record.seq));
        out.extend_from_slice(br#","ts":"#);
        write_number(out, Number::exact(record.ts));
        if record.unsynced {
            out.extend_from_slice(br#","unsynced":true"#);
        }
        out.extend_from_slice(br#","values":"#);
        out.extend_from_slice(record.values.as_bytes());
        out.push(b'}');
    }
}
