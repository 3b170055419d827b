//! JSON with `rows`: a row for each element of an array in the message, with the rest of the message.

use std::ops::Range;
use std::sync::Arc;

use weir_core::Held;
use weir_engine::config::item::{Item, Parsed};
use weir_engine::json;
use weir_engine::value::limits::{MAX_ROW_BYTES, MAX_UNNESTED_BYTES};
use weir_engine::value::{Row, Value};

use super::decode::ROW_TOO_LARGE;
use super::{Decoder, Payload, Rows};

#[derive(Clone)]
pub struct SplitDecoder {
    /// A key, or a dotted path to one.
    path: String,
}

impl Decoder for SplitDecoder {
    fn decode(&mut self, payload: &Payload, rows: &mut Rows) -> Result<(), String> {
        let bytes = json::trim_payload(payload.bytes);
        if !matches!(bytes.first(), Some(b'{' | b'[')) {
            return Err(self.no_array());
        }
        let mut outcome = Ok(());
        let mut split = |object: &[u8]| {
            if let Err(cause) = self.split(object, rows) {
                outcome = Err(cause);
            }
        };
        json::each_in_sequence(bytes, |part| {
            if part.starts_with(b"[") {
                json::each_element(part, &mut split).expect("the sequence has been checked");
            } else {
                split(part);
            }
        })
        .map_err(|error| error.to_string())?;
        outcome
    }

    /// The rest of the message, as text and as a row.
    fn working_bytes(&self, payload_bytes: usize) -> usize {
        payload_bytes + json::decoded_bytes(payload_bytes)
    }

    fn json_bytes(&self, payload_bytes: usize) -> usize {
        payload_bytes
    }

    fn is_json(&self) -> bool {
        true
    }

    fn is_payload(&self, recorded: &Row) -> bool {
        let mut text = Vec::new();
        json::write_row(&mut text, recorded);
        locate(&text, &self.path).is_some()
    }
}

impl SplitDecoder {
    pub fn read(item: &Item) -> Parsed<SplitDecoder> {
        let path = item.nonempty_text()?;
        if path.split('.').any(str::is_empty) {
            return Err(item.wrong("a key or a path, such as \"data.values\""));
        }
        Ok(SplitDecoder { path })
    }

    fn no_array(&self) -> String {
        format!("the message has no array `{}`", self.path)
    }

    /// The array is never built, so it may be as long as a message.
    fn split(&self, object: &[u8], rows: &mut Rows) -> Result<(), String> {
        let array = locate(object, &self.path).ok_or_else(|| self.no_array())?;
        let mut rest = Row::new();
        let text = [&object[..array.start], b"null", &object[array.end..]].concat();
        json::decode_object(text, rows.columns, &mut rest).map_err(|error| error.problem)?;
        remove(&mut rest, &self.path);
        let rest_bytes = rest.heap_bytes();
        let mut copied_bytes = 0usize;
        json::each_element(&object[array], |element| {
            copied_bytes = copied_bytes.saturating_add(rest_bytes);
            if copied_bytes > MAX_UNNESTED_BYTES {
                return rows
                    .fail("a row is dropped, since the copies of its message's other keys pass 256 MiB");
            }
            if let Err(problem) = read_element(element, rows) {
                rows.fail(problem);
            } else if rows.row.heap_bytes() + rest_bytes > MAX_ROW_BYTES {
                rows.fail(ROW_TOO_LARGE);
            } else {
                rows.row.extend(rest.iter().cloned());
                rows.row.merge_repeats_into_first();
                for name in rest.not_finite() {
                    rows.row.mark_not_finite(name.clone());
                }
                rows.finish();
            }
        })
        .map_err(|error| error.to_string())
    }
}

fn read_element(element: &[u8], rows: &mut Rows) -> Result<(), &'static str> {
    if element.starts_with(b"{") {
        return json::decode_object(element, rows.columns, rows.row).map_err(|error| error.problem);
    }
    let value = json::parse(&String::from_utf8_lossy(element)).map_err(|error| error.problem)?;
    let is_finite = !value.is_null() || element == b"null";
    rows.discard();
    rows.push("value", is_finite.then_some(value));
    Ok(())
}

/// Where the array at `path` lies. A key that has dots in it is tried first.
fn locate(object: &[u8], path: &str) -> Option<Range<usize>> {
    if let Some(found) = json::find_member(object, path) {
        return (object[found.start] == b'[').then_some(found);
    }
    let (first, further) = path.split_once('.')?;
    let outer = json::find_member(object, first)?;
    let inner = locate(&object[outer.clone()], further)?;
    Some(outer.start + inner.start..outer.start + inner.end)
}

/// Takes out the key at `path`, and the objects that held nothing else.
fn remove(row: &mut Row, path: &str) {
    let further = path.split_once('.').filter(|_| row.get(path).is_none());
    row.retain(|name, value| match (further, value) {
        (None, _) => name != path,
        (Some((first, further)), Value::Object(inner)) if name == first => {
            remove(Arc::make_mut(inner), further);
            !inner.is_empty()
        }
        _ => true,
    });
}

#[cfg(test)]
mod tests {
    use crate::codecs::tests::{assert_decodes, decoded_on, decoder};

    #[test]
    fn each_element_has_the_rest_of_its_own_message() {
        let path = "rows = 'a.b'";
        assert_decodes(
            path,
            r#"{"k":1,"a":{"b":[{"k":2},7],"c":3}}"#,
            &[r#"{"k":2,"a":{"c":3}}"#, r#"{"value":7,"k":1,"a":{"c":3}}"#],
        );
        assert_decodes(path, r#"{"a":{"b":[{"v":nan}]}}"#, &[r#"{"v":null}"#]);
        assert_decodes(path, r#"{"a.b":[1],"a":{"b":2}}"#, &[r#"{"value":1,"a":{"b":2}}"#]);
        assert_decodes(
            "rows = 'a'",
            "{\"a\":[1]}\n[{\"b\":2},{\"a\":[3]}]",
            &[r#"{"value":1}"#, r#"{"value":3}"#, "!no array `a`"],
        );
        assert_decodes("rows = 'a'", r#"{"a":[1,2],"#, &["!cut short"]);
    }

    #[test]
    fn an_array_may_be_larger_than_a_row() {
        let payload = format!(r#"{{"a":[{}0]}}"#, "0,".repeat(99_999));
        let found = decoded_on(&mut *decoder("rows = 'a'"), "a", payload.as_bytes());
        assert_eq!(found, [r#"{"value":0}"#; 100_000]);
    }
}
