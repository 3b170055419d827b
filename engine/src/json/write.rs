use std::io::Write;

use super::scan::{end_of_plain_ascii, special_bytes};
use crate::value::{Array, Number, Row, Text, Value, is_same_text};

const LABEL_BYTES: usize = 32;
const ZEROS: u64 = u64::from_le_bytes([b'0'; 8]);

pub fn to_string(value: &Value) -> String {
    let mut out = Vec::new();
    write_value(&mut out, value);
    String::from_utf8_lossy(&out).into_owned()
}

/// Writes a row as an object, leaving out its null columns.
pub fn write_row(out: &mut Vec<u8>, row: &Row) {
    write_object(out, row, false);
}

/// `write_row` for many rows with much the same columns.
#[derive(Default)]
pub struct RowWriter {
    /// The short names of earlier rows by position, each as it is written, padded, and that length.
    labels: Vec<(Text, [u8; LABEL_BYTES], usize)>,
}

impl RowWriter {
    pub fn write(&mut self, out: &mut Vec<u8>, row: &Row) {
        write_members(out, row, false, |out, at, name| match self.labels.get(at) {
            Some((known, label, len)) if is_same_text(known, name) => append_padded(out, label, *len),
            _ => self.learn(out, at, name),
        });
    }

    #[inline(never)]
    fn learn(&mut self, out: &mut Vec<u8>, at: usize, name: &Text) {
        let (start, mut label) = (out.len(), [0; LABEL_BYTES]);
        write_label(out, name);
        let len = out.len() - start;
        if let Some(room) = label.get_mut(..len).filter(|_| at < Row::KEPT_COLUMNS) {
            room.copy_from_slice(&out[start..]);
            let entry = (name.clone(), label, len);
            self.labels.resize(self.labels.len().max(at + 1), entry.clone());
            self.labels[at] = entry;
        }
    }
}

#[inline]
pub fn write_value(out: &mut Vec<u8>, value: &Value) {
    match value {
        Value::Null => out.extend_from_slice(b"null"),
        Value::Bool(truth) => out.extend_from_slice(if *truth { b"true" } else { b"false" }),
        Value::Number(number) => write_number(out, *number),
        Value::Text(text) => write_text(out, text),
        Value::Object(row) => write_object(out, row, true),
        Value::Array(array) => write_array(out, array),
    }
}

fn write_array(out: &mut Vec<u8>, array: &Array) {
    out.push(b'[');
    for (index, item) in array.iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write_value(out, item);
    }
    out.push(b']');
}

fn write_object(out: &mut Vec<u8>, row: &Row, with_nulls: bool) {
    write_members(out, row, with_nulls, |out, _, name| write_label(out, name));
}

#[inline(always)]
fn write_members(
    out: &mut Vec<u8>,
    row: &Row,
    with_nulls: bool,
    mut label: impl FnMut(&mut Vec<u8>, usize, &Text),
) {
    let start = out.len();
    for (at, (name, value)) in row.iter().enumerate() {
        if with_nulls || !value.is_null() {
            label(out, at, name);
            match value {
                Value::Number(number) => write_number(out, *number),
                _ => write_value(out, value),
            }
        }
    }
    // In place of the first label's comma.
    match out.get_mut(start) {
        Some(comma) => *comma = b'{',
        None => out.push(b'{'),
    }
    out.push(b'}');
}

#[inline(always)]
fn write_label(out: &mut Vec<u8>, name: &str) {
    out.push(b',');
    write_text(out, name);
    out.push(b':');
}

/// Whole numbers below 1e21 have no fraction and no exponent.
pub fn write_number(out: &mut Vec<u8>, number: Number) {
    if let Some(whole) = number.whole() {
        if whole < 0 {
            out.push(b'-');
        }
        return write_digits(out, whole.unsigned_abs() as u64);
    }
    let float = number.to_f64();
    // Most readings have few decimals. If those give the same float, they are its shortest form.
    let thousandths = (float.abs() * 1e3 + 0.5) as i64;
    if thousandths < 100_000_000 && thousandths as f64 / 1e3 == float.abs() {
        if float < 0.0 {
            out.push(b'-');
        }
        let digits = eight_digits(thousandths as u32);
        let leading_zeros = (digits | 1 << 32).trailing_zeros() as usize / 8;
        append(out, (digits | ZEROS) >> (8 * leading_zeros), 5 - leading_zeros);
        append(out, (digits | ZEROS) >> 40 << 8 | u64::from(b'.'), 4 - digits.leading_zeros() as usize / 8);
    } else if (9e18..1e21).contains(&float.abs()) {
        let _ = write!(out, "{float}");
    } else {
        out.extend_from_slice(zmij::Buffer::new().format_finite(float).as_bytes());
    }
}

/// Appends the `len` lowest bytes.
#[inline(always)]
fn append(out: &mut Vec<u8>, word: u64, len: usize) {
    append_padded(out, &word.to_le_bytes(), len);
}

/// Appends the first `len` bytes. Writing them all and cutting back is quicker than a call to copy a few.
#[inline(always)]
fn append_padded<const N: usize>(out: &mut Vec<u8>, padded: &[u8; N], len: usize) {
    let end = out.len() + len;
    out.extend_from_slice(padded);
    out.truncate(end);
}

fn write_digits(out: &mut Vec<u8>, value: u64) {
    const EIGHT: u64 = 100_000_000;
    let eight = |value: u64| eight_digits((value % EIGHT) as u32);
    let append_first = |out: &mut Vec<u8>, digits: u64| {
        let leading_zeros = (digits | 1 << 56).trailing_zeros() as usize / 8;
        append(out, (digits | ZEROS) >> (8 * leading_zeros), 8 - leading_zeros);
    };
    if value < EIGHT {
        return append_first(out, eight(value));
    } else if value < EIGHT * EIGHT {
        append_first(out, eight(value / EIGHT));
    } else {
        write_digits(out, value / EIGHT);
    }
    append(out, eight(value) | ZEROS, 8);
}

/// A digit from 0 to 9 in each byte, with the first in the lowest.
#[inline(always)]
fn eight_digits(value: u32) -> u64 {
    // Fours split into pairs, and pairs into digits. Each product and shift divides all of them at once.
    let fours = u64::from(value / 10_000) | u64::from(value % 10_000) << 32;
    let hundreds = ((fours * 10_486) >> 20) & 0x0000_007f_0000_007f;
    let pairs = hundreds | (fours - hundreds * 100) << 16;
    let tens = ((pairs * 103) >> 10) & 0x000f_000f_000f_000f;
    tens | (pairs - tens * 10) << 8
}

/// Writes text in quotes, with escapes.
#[inline(always)]
fn write_text(out: &mut Vec<u8>, text: &str) {
    let (text, start) = (text.as_bytes(), out.len());
    out.extend_from_slice(&[b'"'; 18]);
    let room = &mut out[start + 1..];
    let is_done = match text.len() {
        8..=16 => copy_ends::<8>(text, room),
        4..8 => copy_ends::<4>(text, room),
        2..4 => copy_ends::<2>(text, room),
        1 => copy_ends::<1>(text, room),
        _ => false,
    };
    if is_done {
        return out.truncate(start + text.len() + 2);
    }
    out.truncate(start + 1);
    write_escaped(out, text);
}

/// Copies text of N to 2N bytes as its two ends, and tells whether it is plain ASCII.
#[inline(always)]
fn copy_ends<const N: usize>(text: &[u8], room: &mut [u8]) -> bool {
    let mut copy = |at: usize| {
        let mut chunk = [b' '; 8];
        chunk[..N].copy_from_slice(&text[at..at + N]);
        room[at..at + N].copy_from_slice(&chunk[..N]);
        special_bytes(chunk)
    };
    copy(0) | copy(text.len() - N) == 0
}

/// Writes text and its closing quote.
#[inline(never)]
fn write_escaped(out: &mut Vec<u8>, text: &[u8]) {
    let (plain, rest) = text.split_at(end_of_plain_ascii(text, 0));
    out.extend_from_slice(plain);
    for byte in rest {
        match byte {
            b'"' | b'\\' => out.extend_from_slice(&[b'\\', *byte]),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            b'\t' => out.extend_from_slice(b"\\t"),
            ..b' ' => drop(write!(out, "\\u{byte:04x}")),
            _ => out.push(*byte),
        }
    }
    out.push(b'"');
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_writer_writes_what_write_row_does_as_columns_come_and_go() {
        let names = ["a", "", "quo\"te", "°C", "a name that is too long to be kept as a label", "ts"];
        let (mut random, mut writer) = (fastrand::Rng::with_seed(1), RowWriter::default());
        let (mut got, mut want) = (Vec::new(), Vec::new());
        for _ in 0..1000 {
            let value = |name: &'static str| match random.u8(..8) {
                0 => None,
                1 => Some((name, Value::Null)),
                number => Some((name, Value::int(number))),
            };
            let row = Row::from_iter(names.into_iter().filter_map(value));
            writer.write(&mut got, &row);
            write_row(&mut want, &row);
        }
        assert_eq!(String::from_utf8(got), String::from_utf8(want));
    }
}
