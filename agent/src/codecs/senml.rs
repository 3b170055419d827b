//! SenML in JSON, resolved as section 4.6 of RFC 8428 says.

use std::sync::Arc;

use weir_engine::json;
use weir_engine::time::MAX_TIME_MS;
use weir_engine::value::columns::Columns;
use weir_engine::value::{Number, Row, Value};

use super::decode::MAX_NAME_BYTES;
use super::{Codec, Decoder, Direction, Payload, Rows, TIME_COLUMN};

pub const CODEC: Codec = Codec {
    name: "senml",
    encoder: None,
    decoder: Some(Direction { keys: &[], read: |_| Ok(Arc::new(SenmlDecoder)) }),
};

const BASE_FIELDS: [&str; 6] = ["bn", "bt", "bu", "bv", "bs", "bver"];
/// A time below this many seconds counts from now.
const FIRST_ABSOLUTE_TIME_S: f64 = (1 << 28) as f64;
const LATEST_VERSION: i128 = 10;
/// RFC 9100's version for packs with secondary units, which need nothing of us.
const SECONDARY_UNITS_VERSION: i128 = 26;

#[derive(Clone)]
struct SenmlDecoder;

impl Decoder for SenmlDecoder {
    fn decode(&mut self, payload: &Payload, rows: &mut Rows) -> Result<(), String> {
        let pack = json::trim_payload(payload.bytes);
        if !pack.starts_with(b"[") {
            return Err("a SenML pack is a JSON array".into());
        }
        let mut reader = PackReader { bases: Row::new(), record: Row::new(), arrived_ms: payload.arrived_ms };
        let mut records = 0;
        json::each_element(pack, |text| {
            records += 1;
            if let Err(cause) = reader.read(text, rows) {
                rows.fail(format_args!("record {records}: {cause}"));
            }
        })
        .map_err(|error| error.to_string())
    }

    /// A record, and the bases that it sets.
    fn working_bytes(&self, payload_bytes: usize) -> usize {
        json::decoded_bytes(payload_bytes) + payload_bytes
    }

    fn json_bytes(&self, payload_bytes: usize) -> usize {
        payload_bytes
    }

    fn has_times(&self) -> bool {
        true
    }
}

struct PackReader {
    /// Each holds until it is replaced. One of the wrong type fails the records that it applies to.
    bases: Row,
    record: Row,
    arrived_ms: i64,
}

impl PackReader {
    fn read(&mut self, text: &[u8], rows: &mut Rows) -> Result<(), String> {
        json::decode_object(text, &Columns::All, &mut self.record).map_err(|error| error.problem)?;
        let record = &self.record;
        let is_base = |name: &str| BASE_FIELDS.contains(&name);
        for (name, value) in record.iter().filter(|(name, _)| is_base(name)) {
            let is_plain = !matches!(value, Value::Array(_) | Value::Object(_));
            self.bases.set(name.clone(), if is_plain { value.clone() } else { Value::Null });
        }
        if record.iter().all(|(name, _)| is_base(name)) {
            return Ok(());
        }
        self.check_understood()?;
        let base_name = short_text(&self.bases, "bn")?.unwrap_or("");
        let name = [base_name, short_text(record, "n")?.unwrap_or("")].concat();
        if name.is_empty() {
            return Err("it has no name".into());
        }
        let value = self.value()?;
        let sum = add(number(&self.bases, "bs")?, number(record, "s")?)?;
        if value.is_none() && sum.is_none() {
            return Err("it has no value and no sum".into());
        }
        let unit = short_text(record, "u")?.or(short_text(&self.bases, "bu")?);
        let time_ms = self.time_ms()?;
        rows.push("name", Value::text(name));
        for (column, value) in
            [("value", value), ("unit", unit.map(Value::text)), ("sum", sum.map(Value::Number))]
        {
            if value.is_some() {
                rows.push(column, value);
            }
        }
        rows.push(TIME_COLUMN, Value::exact(time_ms));
        rows.finish();
        Ok(())
    }

    fn check_understood(&self) -> Result<(), String> {
        if self.record.iter().any(|(name, _)| name.ends_with('_')) {
            return Err("it has a field that ends with `_`, which must be understood".into());
        }
        match number(&self.bases, "bver")?.map(Number::whole) {
            None | Some(Some(..=LATEST_VERSION | SECONDARY_UNITS_VERSION)) => Ok(()),
            Some(_) => Err("its `bver` is not known".into()),
        }
    }

    fn value(&self) -> Result<Option<Value>, String> {
        let record = &self.record;
        let mut values = record.iter().filter(|(name, _)| ["v", "vs", "vb", "vd"].contains(&name.as_str()));
        let Some((name, value)) = values.next() else { return Ok(None) };
        if values.next().is_some() {
            return Err("it has more than one value".into());
        }
        match (name.as_str(), value) {
            ("v", _) => Ok(add(number(&self.bases, "bv")?, number(record, "v")?)?.map(Value::Number)),
            ("vs" | "vd", Value::Text(_)) | ("vb", Value::Bool(_)) => Ok(Some(value.clone())),
            _ => Err(format!("`{name}` is {}", value.kind())),
        }
    }

    fn time_ms(&self) -> Result<i64, String> {
        let seconds =
            add(number(&self.bases, "bt")?, number(&self.record, "t")?)?.map_or(0.0, Number::to_f64);
        let start_ms = if seconds < FIRST_ABSOLUTE_TIME_S { self.arrived_ms } else { 0 };
        let time_ms = start_ms as f64 + (1000.0 * seconds).round();
        if time_ms.abs() > MAX_TIME_MS as f64 {
            return Err("its time is out of range; SenML counts seconds".into());
        }
        Ok(time_ms as i64)
    }
}

fn short_text<'a>(fields: &'a Row, name: &str) -> Result<Option<&'a str>, String> {
    match fields.get(name) {
        None => Ok(None),
        Some(Value::Text(text)) if text.len() <= MAX_NAME_BYTES => Ok(Some(text)),
        Some(_) => Err(format!("`{name}` is not text of at most {MAX_NAME_BYTES} bytes")),
    }
}

fn number(fields: &Row, name: &str) -> Result<Option<Number>, String> {
    let read = |value: &Value| value.as_number().ok_or_else(|| format!("`{name}` is not a number"));
    fields.get(name).map(read).transpose()
}

/// A missing term is zero. Integers stay exact.
fn add(base: Option<Number>, own: Option<Number>) -> Result<Option<Number>, String> {
    let (Some(base), Some(own)) = (base, own) else { return Ok(base.or(own)) };
    let sum = match (base.integer(), own.integer()) {
        (Some(base), Some(own)) => Some(Number::exact(base + own)),
        _ => Number::float(base.to_f64() + own.to_f64()),
    };
    sum.map(Some).ok_or_else(|| "a number is too large once its base is added".into())
}

#[cfg(test)]
mod tests {
    use crate::codecs::tests::assert_decodes;

    const SENML: &str = "format = 'senml'";

    #[test]
    fn bases_may_stand_alone_and_integers_stay_exact() {
        assert_decodes(
            SENML,
            r#"[{"bn":"m/","bv":9007199254740992,"bver":10},{"n":"a","v":1,"t":-1.5,"x":0},{"vd":"AQI","t":268435456}]"#,
            &[
                r#"{"name":"m/a","value":9007199254740993,"ts":1787999998500}"#,
                r#"{"name":"m/","value":"AQI","ts":268435456000}"#,
            ],
        );
    }

    #[test]
    fn a_bad_record_costs_only_itself() {
        for record in [
            "7",
            r#"{"v":1}"#,
            r#"{"n":"a"}"#,
            r#"{"n":"a","v":"1"}"#,
            r#"{"n":"a","v":null}"#,
            r#"{"n":"a","vb":1}"#,
            r#"{"n":"a","v":1,"vs":"x"}"#,
            r#"{"n":"a","v":1,"x_":1}"#,
            r#"{"n":"a","v":1,"t":1788000000000}"#,
        ] {
            let pack = format!(r#"[{record},{{"n":"b","v":2}}]"#);
            assert_decodes(SENML, pack, &["!record 1", r#"{"name":"b","value":2,"ts":1788000000000}"#]);
        }
    }

    #[test]
    fn a_bad_base_fails_its_records_until_it_is_replaced() {
        let pack = r#"[{"bt":"now","bn":"a"},{"v":1},{"bt":1e9,"v":2},{"bver":11,"v":3}]"#;
        assert_decodes(SENML, pack, &["!`bt`", r#"{"name":"a","value":2,"ts":1000000000000}"#, "!`bver`"]);
    }
}
