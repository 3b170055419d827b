//! A key's columns as one text, which takes a fraction of the memory of a row.
//!
//! Each column is a line: its name in JSON, a tab, and its value in JSON. One that is left from an
//! earlier message has another tab and the time of that message. JSON has no raw tab or line end.

use std::collections::HashSet;
use std::io::Write;

use weir_engine::json;
use weir_engine::value::{Row, Value};

/// Enough for a register map of 2,000 fields.
const MAX_BYTES: usize = 64 * 1024;
/// Columns of earlier messages stay only up to this size, since each message copies them.
const MAX_CARRIED_BYTES: usize = 8 * 1024;

/// Replaces `out` with the row's columns, and returns how many of them did not fit.
pub fn write(out: &mut Vec<u8>, row: &Row) -> usize {
    let mut left_out = 0;
    out.clear();
    for (name, value) in row {
        let start = out.len();
        json::write_value(out, &Value::Text(name.clone()));
        out.push(b'\t');
        json::write_value(out, value);
        out.push(b'\n');
        if out.len() > MAX_BYTES {
            out.truncate(start);
            left_out += 1;
        }
    }
    left_out
}

/// Adds the columns of `earlier` that `out` lacks. Those without a time of their own get `earlier_at`.
pub fn carry_over(out: &mut Vec<u8>, earlier: &str, earlier_at: i64) {
    if out.len() >= MAX_CARRIED_BYTES {
        return;
    }
    let newer = String::from_utf8_lossy(out);
    // Most messages have the columns of the one before.
    if newer.lines().map(name).eq(earlier.lines().map(name)) {
        return;
    }
    let names: HashSet<&str> = newer.lines().map(name).collect();
    let missing: Vec<&str> = earlier.lines().filter(|line| !names.contains(name(line))).collect();
    for line in missing {
        if out.len() + line.len() > MAX_CARRIED_BYTES {
            return;
        }
        let has_time = line.split('\t').count() > 2;
        let _ = if has_time { writeln!(out, "{line}") } else { writeln!(out, "{line}\t{earlier_at}") };
    }
}

fn name(line: &str) -> &str {
    line.split('\t').next().unwrap_or(line)
}

/// The values that are text, in JSON.
pub fn texts(columns: &str) -> impl Iterator<Item = &str> {
    columns.lines().filter_map(|line| line.split('\t').nth(1)).filter(|value| value.starts_with('"'))
}
