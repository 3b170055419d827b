//! Writing CSV that a spreadsheet opens safely.

use weir_engine::json;
use weir_engine::value::Value;

/// Writes one line. Arrays and objects become JSON.
pub fn write_record<'a>(out: &mut Vec<u8>, cells: impl IntoIterator<Item = &'a Value>) {
    for (index, cell) in cells.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        match cell {
            Value::Null => {}
            Value::Bool(_) | Value::Number(_) => json::write_value(out, cell),
            Value::Text(text) => write_text(out, text),
            Value::Array(_) | Value::Object(_) => write_text(out, &json::to_string(cell)),
        }
    }
    out.push(b'\n');
}

fn write_text(out: &mut Vec<u8>, text: &str) {
    // A spreadsheet would run this as a formula. The apostrophe keeps it text, and our reader removes it.
    let guard = if starts_like_formula(text.trim_start_matches('\'')) { "'" } else { "" };
    if text.contains([',', ';', '"', '\n', '\r', '\t', '|']) {
        out.extend_from_slice(format!("\"{guard}{}\"", text.replace('"', "\"\"")).as_bytes());
    } else {
        out.extend_from_slice(guard.as_bytes());
        out.extend_from_slice(text.as_bytes());
    }
}

pub fn starts_like_formula(text: &str) -> bool {
    text.starts_with(['=', '+', '-', '@', '\t', '\r'])
}
