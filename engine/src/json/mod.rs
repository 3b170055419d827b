//! JSON as devices write it.
//!
//! The reader is our own because it reads an unquoted `nan` as null, counts the memory of what it builds,
//! and is faster than serde_json at skipping the columns that nothing reads.

mod growth;
mod layout;
mod read;
mod scan;
mod write;

use std::fmt;
use std::ops::Range;

pub use self::growth::{decoded_bytes, rewritten_bytes};
pub use self::layout::Layout;
use self::read::Reader;
pub use self::write::{RowWriter, to_string, write_number, write_row, write_value};
use crate::value::columns::Columns;
use crate::value::{Number, Row, Value};

#[derive(Clone, Debug, PartialEq)]
pub struct DecodeError {
    pub problem: &'static str,
    /// In bytes from the start of the text.
    pub offset: usize,
}

impl fmt::Display for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} at byte {}", self.problem, self.offset + 1)
    }
}

/// Text as it is, null as nothing, numbers with no exponent, and the rest as JSON.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Value::Null => Ok(()),
            Value::Text(text) => f.write_str(text),
            Value::Number(number) => match number.whole() {
                Some(whole) => write!(f, "{whole}"),
                None => write!(f, "{}", number.to_f64()),
            },
            _ => f.write_str(&to_string(self)),
        }
    }
}

/// Reads one JSON value, with nothing but white space around it.
pub fn parse(text: &str) -> Result<Value, DecodeError> {
    let mut reader = Reader::new(text.as_bytes());
    reader.value(0).and_then(|(value, end)| reader.end(end).map(|()| value)).map_err(|error| *error)
}

/// Reads a JSON number that fills the text.
pub fn parse_number(text: &str) -> Option<Number> {
    // A quick look spares building an error for most other text.
    text.bytes().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte)).then_some(())?;
    Reader::new(text.as_bytes()).number(0).ok().filter(|(_, end)| *end == text.len())?.0
}

/// Reads one JSON object into `row`, keeping only `columns`.
#[inline]
pub fn decode_object(text: impl AsRef<[u8]>, columns: &Columns, row: &mut Row) -> Result<(), DecodeError> {
    let mut reader = Reader::new(text.as_ref());
    reader.object(0, columns, row).and_then(|end| reader.end(end)).map_err(|error| *error)
}

/// Where the object that `text` starts with has the value of this name.
pub fn find_member(text: &[u8], name: &str) -> Option<Range<usize>> {
    Reader::new(text).member(name).ok()?
}

/// Visits the text of each element of an array. If any of it is malformed, none is visited.
pub fn each_element(text: &[u8], mut each: impl FnMut(&[u8])) -> Result<(), DecodeError> {
    Reader::new(text).elements(|_| {}).map_err(|error| *error)?;
    Reader::new(text).elements(|range| each(&text[range])).map_err(|error| *error)
}

/// The same for objects and arrays that follow each other, as in JSON Lines.
pub fn each_in_sequence(text: &[u8], mut each: impl FnMut(&[u8])) -> Result<(), DecodeError> {
    Reader::new(text).sequence(|_| {}).map_err(|error| *error)?;
    Reader::new(text).sequence(|range| each(&text[range])).map_err(|error| *error)
}

/// A payload without its byte order mark and the white space around it.
pub fn trim_payload(payload: &[u8]) -> &[u8] {
    let mut bytes = payload.strip_prefix("\u{feff}".as_bytes()).unwrap_or(payload).trim_ascii();
    // Firmware in C often sends the string's closing NUL too.
    while let [rest @ .., 0] = bytes {
        bytes = rest.trim_ascii();
    }
    bytes
}

/// Turns an MQTT payload into rows, calling `each` for every one with `row` as the buffer.
///
/// An empty payload has no rows, an object is one, and an array of objects is one for each. Any other
/// JSON value, or plain text, is the column `value`. Objects and arrays that follow each other give their
/// rows in order. Malformed JSON gives no rows at all.
pub fn decode_payload(
    payload: &[u8],
    columns: &Columns,
    row: &mut Row,
    mut each: impl FnMut(&mut Row),
) -> Result<(), DecodeError> {
    let bytes = trim_payload(payload);
    let Err(error) = decode_one(bytes, columns, row, &mut each) else { return Ok(()) };
    let mut outcome = Ok(());
    let sequence = each_in_sequence(bytes, |part| {
        if part.len() == bytes.len() {
            outcome = Err(error.clone());
        } else if let Err(error) = decode_one(part, columns, row, &mut each) {
            outcome = Err(error);
        }
    });
    sequence.map_err(|_| error).and(outcome)
}

#[inline]
fn decode_one(
    bytes: &[u8],
    columns: &Columns,
    row: &mut Row,
    each: &mut impl FnMut(&mut Row),
) -> Result<(), DecodeError> {
    let reader = || Reader::new(bytes);
    let text = || {
        str::from_utf8(bytes)
            .map_err(|error| DecodeError { problem: "not UTF-8", offset: error.valid_up_to() })
    };
    let value = match bytes.first() {
        None => return Ok(()),
        Some(b'{') => return decode_object(bytes, columns, row).map(|()| each(row)),
        Some(b'[') if reader().holds_only_objects().map_err(|error| *error)? => {
            return reader().objects(columns, row, each).map_err(|error| *error);
        }
        Some(b'[') => parse(text()?)?,
        Some(_) => {
            let text = text()?;
            match parse(text) {
                // A frame in hex, such as 10E0400, can look like a number that is too large.
                Ok(Value::Null) if bytes.iter().all(u8::is_ascii_hexdigit) => Value::text(text),
                Ok(value) => value,
                Err(_) => Value::text(text),
            }
        }
    };
    row.clear();
    if value.is_null() && bytes != b"null" {
        row.mark_not_finite("value".into());
    }
    row.push("value", value);
    each(row);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(payload: &str, columns: &Columns) -> Result<Vec<String>, &'static str> {
        let mut rows = Vec::new();
        let each = |row: &mut Row| rows.push(to_string(&Value::object(row.clone())));
        decode_payload(payload.as_bytes(), columns, &mut Row::new(), each).map_err(|error| error.problem)?;
        Ok(rows)
    }

    #[test]
    fn payload_shapes() {
        for (payload, want) in [
            (" 63.5\r\n", vec![r#"{"value":63.5}"#]),
            ("ON", vec![r#"{"value":"ON"}"#]),
            ("007", vec![r#"{"value":"007"}"#]),
            ("nancy", vec![r#"{"value":"nancy"}"#]),
            ("[1,{}]", vec![r#"{"value":[1,{}]}"#]),
            (r#"[{"a":1},{"a":NaN}]"#, vec![r#"{"a":1}"#, r#"{"a":null}"#]),
            (r#"{"a":1,"b":2,"a":3}"#, vec![r#"{"a":3,"b":2}"#]),
            (r#"{"\u00b0":"\ud83d\ude00\/\n"}"#, vec![r#"{"°":"😀/\n"}"#]),
            ("{\"a\":1}\r\n{\"a\":2}\n", vec![r#"{"a":1}"#, r#"{"a":2}"#]),
            ("10E0400", vec![r#"{"value":"10E0400"}"#]),
            ("[]", vec![]),
            ("", vec![]),
        ] {
            assert_eq!(rows(payload, &Columns::All).unwrap(), want, "{payload}");
        }
    }

    #[test]
    fn malformed_json_is_refused_even_in_a_skipped_column() {
        for bad in [
            r#"{"a":,"b":0}"#,
            r#"{"a":"x"#,
            r#"[{"a":1},{"a""#,
            r#"{"a":1}x"#,
            r#"{"a":1} {"a""#,
            r#"{"a":[1,]}"#,
            r#"{"a":1.}"#,
        ] {
            assert!(rows(bad, &Columns::All).is_err() && rows(bad, &Columns::NONE).is_err(), "{bad}");
        }
    }

    #[test]
    fn it_agrees_with_serde_json_on_damaged_text() {
        let sample = r#"{"a":"plain text !#[]~ é\n","b":-12345678901.25,"":[1e2,true],"a_name_over_15_bytes":{"c":null},"b":123456789}"#;
        let (mut random, mut only, mut row) = (fastrand::Rng::with_seed(2), Columns::NONE, Row::new());
        ["b", "", "a_name_over_15_bytes"].iter().for_each(|name| only.add(name));
        for _ in 0..20_000 {
            let mut text = sample.as_bytes().to_vec();
            text[random.usize(..sample.len())] =
                random.choice(*b"\0\x1f !\"#,-./09:E[\\]b{}\x7f\x80\xff").unwrap();
            let want = serde_json::from_slice::<serde_json::Value>(&text);
            let is_out_of_range =
                want.as_ref().is_err_and(|error| error.to_string().contains("out of range"));
            for columns in [&Columns::All, &only].into_iter().filter(|_| !is_out_of_range) {
                let got = decode_object(&text, columns, &mut row).ok().map(|()| Value::object(row.clone()));
                let mut want = want.as_ref().ok().and_then(|want| want.as_object().cloned());
                want.iter_mut().for_each(|want| want.retain(|name, _| columns.has(name)));
                let want = want.map(|want| parse(&serde_json::to_string(&want).unwrap()).unwrap());
                assert_eq!(got, want, "{}", String::from_utf8_lossy(&text));
            }
        }
    }

    #[test]
    fn depth_and_size_have_limits() {
        assert!(rows(&"[".repeat(100_000), &Columns::All).unwrap_err().contains("nested"));
        assert!(rows(&r#"{"a":"#.repeat(100_000), &Columns::NONE).unwrap_err().contains("nested"));
        assert!(rows(&format!("[{}1]", "1,".repeat(200_000)), &Columns::All).unwrap_err().contains("2 MiB"));
    }

    #[test]
    fn digits_and_text_of_every_length_print_as_elsewhere() {
        let mut random = fastrand::Rng::with_seed(4);
        for count in 0..50_000 {
            let whole = random.i64(..) >> random.u32(..64);
            assert_eq!(to_string(&Value::exact(whole)), whole.to_string());
            for reading in [f64::from(count) / 1e3, f64::from(random.i32(..) >> random.u32(..32)) / 1e3] {
                assert_eq!(to_string(&Value::float(reading)), reading.to_string());
            }
            let mut text: String = (0..count % 20).map(|_| random.alphanumeric()).collect();
            text.insert_str(
                random.usize(..=text.len()),
                random.choice(["", "\"", "\\", "\n", "\u{1}", "é"]).unwrap(),
            );
            assert_eq!(to_string(&Value::text(&text)), serde_json::to_string(&text).unwrap());
        }
    }

    #[test]
    fn numbers_print_and_parse_without_loss() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let short = f64::from(random.i32(..)) / 10f64.powi(random.i32(0..12));
            for value in [f64::from_bits(random.u64(..)), short].map(Value::float) {
                let text = to_string(&value);
                assert_eq!(parse(&text).unwrap(), value, "{text}");
                assert_eq!(text.parse::<f64>().ok(), value.as_number().map(Number::to_f64), "{text}");
            }
        }
        for text in
            ["9007199254740993", "18446744073709551615", "-9223372036854775808", "100000000000000000000"]
        {
            assert_eq!(to_string(&parse(text).unwrap()), text);
        }
    }
}
