//! Keys match by their text: 7, 7.0 and "7" are one key, and "007" is another.

use crate::json;
use crate::value::{Row, Text, Value};

/// Adds a value to a key, in the one form that all values with its text have. False for null, which
/// matches nothing. `buffer` spares an allocation.
#[inline]
pub fn push_key_part(key: &mut Vec<Value>, value: &Value, buffer: &mut Vec<u8>) -> bool {
    match value {
        Value::Null => return false,
        Value::Text(text) => key.push(spelled(text, buffer).unwrap_or_else(|| value.clone())),
        _ => key.push(value.clone()),
    }
    true
}

/// The number or boolean that JSON output writes as this text.
#[inline]
fn spelled(text: &str, buffer: &mut Vec<u8>) -> Option<Value> {
    match text.as_bytes() {
        b"true" => Some(Value::Bool(true)),
        b"false" => Some(Value::Bool(false)),
        [b'-' | b'0'..=b'9', ..] => {
            let number = json::parse_number(text)?;
            buffer.clear();
            json::write_number(buffer, number);
            (buffer == text.as_bytes()).then_some(Value::Number(number))
        }
        _ => None,
    }
}

/// Reads the keys of a table's own rows.
#[derive(Default)]
pub struct KeyReader {
    parts: Vec<Value>,
    buffer: Vec<u8>,
}

impl KeyReader {
    /// The parts of a row's key, or the column that it lacks.
    pub fn read<'c>(&mut self, columns: &'c [Text], row: &Row) -> Result<&[Value], &'c Text> {
        self.parts.clear();
        for column in columns {
            if !push_key_part(&mut self.parts, row.get(column).unwrap_or(&Value::Null), &mut self.buffer) {
                return Err(column);
            }
        }
        Ok(&self.parts)
    }
}
