//! Writing line protocol.

use std::sync::Arc;

use weir_engine::config::item::{Item, Parsed, Section};

use crate::codecs::envelope::Origin;
use crate::codecs::{Draft, Encoder, LARGE_BATCH, Unfit, append, as_text, each_column};
use crate::record::Record;

/// Up to here a double holds every integer.
const EXACT_IN_DOUBLE: u128 = 1 << 53;
/// From here on a float is stored in its shortest digits, filled up with zeros.
const LARGE_FLOAT: f64 = 9e18;
const NANOSECONDS_IN_A_MILLISECOND: i64 = 1_000_000;

#[derive(Debug, PartialEq)]
struct InfluxEncoder {
    /// `None` stands for each row's stream.
    measurement: Option<String>,
    /// The columns that are tags.
    tags: Vec<String>,
    /// The columns that are integer fields.
    integers: Vec<String>,
}

pub fn read_encoder(section: &Section) -> Parsed<Arc<dyn Encoder>> {
    let columns = |key| section.or(key, Vec::new(), |item| item.list(Item::nonempty_text));
    Ok(Arc::new(InfluxEncoder {
        measurement: section.optional("measurement", read_measurement)?,
        tags: columns("tags")?,
        integers: columns("integers")?,
    }))
}

fn read_measurement(item: &Item) -> Parsed<String> {
    let name = item.nonempty_text()?;
    if name.starts_with('#') {
        return Err(item.wrong("without a `#` at its start, which would make each line a comment"));
    }
    Ok(name)
}

impl Encoder for InfluxEncoder {
    fn write(&self, origin: &Origin, record: &Record, draft: &mut Draft) -> Result<(), Unfit> {
        write(self, &origin.gateway, record, &mut draft.body)
    }

    fn content_type(&self) -> &'static str {
        "text/plain; charset=utf-8"
    }

    /// Escapes can double a row, and its fields are gathered apart from its tags.
    fn memory_bytes(&self, body_bytes: usize, _messages: usize) -> usize {
        6 * body_bytes
    }

    fn usual_batch(&self) -> usize {
        LARGE_BATCH
    }
}

/// Numbers are floats unless `integers` names their column: InfluxDB fixes a field's type at its
/// first value, and would refuse 21.5 after a sensor's 21.
fn write(encoder: &InfluxEncoder, gateway: &str, record: &Record, out: &mut Vec<u8>) -> Result<(), Unfit> {
    let InfluxEncoder { measurement, tags, integers } = encoder;
    let nanoseconds =
        point_time(record).ok_or(Unfit::Unwritable("its time is beyond what InfluxDB holds"))?;
    let mut fields = Vec::new();
    escape(measurement.as_deref().unwrap_or(record.stream), ", ", out);
    if !tags.iter().any(|tag| tag == "gateway") {
        out.extend_from_slice(b",gateway=");
        escape(gateway, ",= ", out);
    }
    each_column(record.values, |name, json| {
        let is_tag = tags.iter().any(|tag| *tag == name);
        if is_tag && json == "\"\"" {
            return;
        }
        let separator = if is_tag || !fields.is_empty() { b',' } else { b' ' };
        let part = if is_tag { &mut *out } else { &mut fields };
        part.push(separator);
        escape(&name, ",= ", part);
        // InfluxDB refuses these two names.
        part.extend_from_slice(if matches!(&*name, "" | "time") { b"_=" } else { b"=" });
        match is_tag {
            true => escape(&as_text(json), ",= ", part),
            false => write_field(json, integers.iter().any(|column| *column == name), part),
        }
    });
    if fields.is_empty() {
        return Err(Unfit::Unwritable("it has only tags, and line protocol needs a field"));
    }
    out.extend_from_slice(&fields);
    append(out, format_args!(" {nanoseconds}\n"));
    Ok(())
}

/// InfluxDB merges points of one series and time. The digits below the millisecond carry `seq`, so the
/// rows of a burst stay apart, while a row that is sent again is the same point.
fn point_time(record: &Record) -> Option<i64> {
    let below_millisecond = record.seq % NANOSECONDS_IN_A_MILLISECOND.unsigned_abs();
    record.ts.checked_mul(NANOSECONDS_IN_A_MILLISECOND)?.checked_add_unsigned(below_millisecond)
}

fn write_field(json: &str, is_integer: bool, out: &mut Vec<u8>) {
    if json.starts_with(['"', '[', '{']) {
        // The protocol has no escape for a line break, so one becomes the two characters `\n`.
        let text = as_text(json).replace('\n', "\\n").replace('\r', "\\r");
        return append(out, format_args!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")));
    }
    let whole = if is_integer { json.strip_suffix(".0").unwrap_or(json) } else { json };
    out.extend_from_slice(whole.as_bytes());
    out.extend(integer_suffix(whole, is_integer));
}

/// What marks a number as an integer, if it is to be one and InfluxDB has an integer that holds it.
fn integer_suffix(digits: &str, is_integer: bool) -> Option<u8> {
    let whole: i128 = digits.parse().ok()?;
    let float = whole as f64;
    let was_float = float.abs() >= LARGE_FLOAT && float.to_string() == digits;
    if !is_integer && (whole.unsigned_abs() <= EXACT_IN_DOUBLE || was_float) {
        None
    } else if i64::try_from(whole).is_ok() {
        Some(b'i')
    } else if u64::try_from(whole).is_ok() {
        Some(b'u')
    } else {
        None
    }
}

/// Versions of InfluxDB disagree on a backslash at the end of a name or before a special
/// character, and could take the rest of the line for part of the name. There it becomes a slash.
fn escape(text: &str, special: &str, out: &mut Vec<u8>) {
    let mut characters = text.chars().map(|c| if c.is_control() { ' ' } else { c }).peekable();
    while let Some(character) = characters.next() {
        match character {
            '\\' if characters.peek().is_none_or(|next| ",= \\\"".contains(*next)) => out.push(b'/'),
            _ if special.contains(character) => out.extend([b'\\', character as u8]),
            _ => out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codecs::tests::record;

    fn line(values: &str) -> Result<String, Unfit> {
        let mut out = Vec::new();
        let encoder =
            InfluxEncoder { measurement: None, tags: vec!["tag".into()], integers: vec!["n".into()] };
        write(&encoder, "g w", &record(values), &mut out).map(|()| String::from_utf8(out).unwrap())
    }

    #[test]
    fn numbers_keep_one_type_and_all_their_digits() {
        assert_eq!(
            line(r#"{"t":21,"n":3.0,"big":9007199254740993,"huge":18446744073709551615,"ok":true}"#).unwrap(),
            "step,gateway=g\\ w t=21,n=3i,big=9007199254740993i,huge=18446744073709551615u,ok=true 1788000000000000041\n"
        );
    }

    #[test]
    fn a_large_float_stays_a_float() {
        for digits in ["-15000000000000000000", "15000000000000000000", "9100000000000000000", "1e21"] {
            assert!(line(&format!(r#"{{"v":{digits}}}"#)).unwrap().contains(&format!(" v={digits} ")));
        }
        assert!(line(r#"{"n":100000000000000000000}"#).unwrap().contains(" n=100000000000000000000 "));
    }

    #[test]
    fn text_cannot_start_another_line_or_field() {
        assert_eq!(
            line(r#"{"a=b":"\"\nx y=1","tag":"c,\nd\\"}"#).unwrap(),
            concat!(r#"step,gateway=g\ w,tag=c\,\ d/ a\=b="\"\\nx y=1" 1788000000000000041"#, "\n")
        );
        assert!(matches!(line(r#"{"tag":"alone"}"#), Err(Unfit::Unwritable(_))));
    }
}
