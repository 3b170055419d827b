//! Whether a row's JSON fits a limit, found without writing it: shared values and escapes can make
//! the text many times the size of the row.

use weir_engine::json;
use weir_engine::value::{Number, Row, Value};

const LONGEST_NUMBER_BYTES: usize = 24;
const LONGEST_ESCAPE_BYTES: usize = 6;

pub fn fits(row: &Row, limit_bytes: usize) -> bool {
    // The worst case is quick to add up, and settles it for all but very large rows.
    [false, true].into_iter().any(|exactly| Budget { left: limit_bytes, exactly }.object(row).is_some())
}

struct Budget {
    left: usize,
    exactly: bool,
}

impl Budget {
    fn spend(&mut self, bytes: usize) -> Option<()> {
        self.left.checked_sub(bytes).map(|left| self.left = left)
    }

    fn object(&mut self, row: &Row) -> Option<()> {
        self.spend(2 + 2 * row.len())?;
        row.iter().try_for_each(|(name, value)| self.text(name).and_then(|()| self.value(value)))
    }

    fn value(&mut self, value: &Value) -> Option<()> {
        match value {
            Value::Null | Value::Bool(true) => self.spend("null".len()),
            Value::Bool(false) => self.spend("false".len()),
            Value::Number(number) => self.number(*number),
            Value::Text(text) => self.text(text),
            Value::Object(row) => self.object(row),
            Value::Array(items) => {
                self.spend(1 + items.len().max(1))?;
                items.iter().try_for_each(|item| self.value(item))
            }
        }
    }

    fn number(&mut self, number: Number) -> Option<()> {
        if !self.exactly {
            return self.spend(LONGEST_NUMBER_BYTES);
        }
        let mut written = Vec::new();
        json::write_number(&mut written, number);
        self.spend(written.len())
    }

    fn text(&mut self, text: &str) -> Option<()> {
        let width = |byte| match byte {
            b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 2,
            ..b' ' => LONGEST_ESCAPE_BYTES,
            _ => 1,
        };
        self.spend(
            2 + if self.exactly { text.bytes().map(width).sum() } else { LONGEST_ESCAPE_BYTES * text.len() },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_the_writer_to_a_byte_an_object() {
        let text = r#"{"a\n":[1,-2.5,1e300,[],"\u0001é\"",null,true,false],"b":{"c":1}}"#;
        let mut row = Row::new();
        let mut written = Vec::new();
        json::decode_object(text, &weir_engine::value::columns::Columns::All, &mut row).unwrap();
        json::write_row(&mut written, &row);
        assert!(fits(&row, written.len() + 2) && !fits(&row, written.len() - 1));
    }
}
