//! Functions that build objects and take them apart.

use super::array::{build, copy};
use super::{Fault, Outcome, Scratch};
use crate::value::costs::COLUMN_BYTES;
use crate::value::{Row, Value};

/// Later keys win.
fn of_pairs<'a>(pairs: impl Iterator<Item = Outcome<[&'a Value; 2]>>, scratch: &Scratch) -> Outcome {
    let mut row = Row::new();
    for pair in pairs {
        let [key, value] = pair?;
        scratch.check_room(row.len() * COLUMN_BYTES)?;
        row.push(key.need_text()?, value.clone());
    }
    row.merge_repeats();
    scratch.keep(Value::object(row))
}

pub fn construct(values: &[Value], scratch: &Scratch) -> Outcome {
    let pairs = values.as_chunks().0.iter().filter(|[key, _]| !key.is_null());
    of_pairs(pairs.map(|[key, value]| Ok([key, value])), scratch)
}

pub fn of_keys_and_values(values: &[Value], scratch: &Scratch) -> Outcome {
    let keys = values[0].need_array()?;
    let contents = values[1].need_array()?;
    if keys.len() != contents.len() {
        return Err(Fault::new(format_args!("there are {} keys but {} values", keys.len(), contents.len())));
    }
    if keys.is_empty() {
        return Ok(Value::Null);
    }
    of_pairs(keys.iter().zip(contents.iter()).map(|(key, value)| Ok([key, value])), scratch)
}

/// From `[key, value]` arrays.
pub fn zip(values: &[Value], scratch: &Scratch) -> Outcome {
    let entries = values[0].need_array()?;
    if entries.is_empty() {
        return Ok(Value::Null);
    }
    let pairs = entries.iter().filter(|entry| !entry.is_null()).map(|entry| {
        let pair = entry.need_array()?;
        match (pair.get(0), pair.get(1), pair.len()) {
            (Some(key), Some(value), 2) => Ok([key, value]),
            _ => Err(Fault::new(format_args!("an entry has {} elements, not a key and a value", pair.len()))),
        }
    });
    of_pairs(pairs, scratch)
}

/// From `{"key": ..., "value": ...}` objects.
pub fn of_entries(values: &[Value], scratch: &Scratch) -> Outcome {
    let pairs = values[0].need_array()?.iter().map(|entry| {
        let pair = entry.need_object()?;
        match (pair.get("key"), pair.get("value"), pair.len()) {
            (Some(key), Some(value), 2) => Ok([key, value]),
            _ => Err(Fault::new("an entry must have `key` and `value`, and nothing else")),
        }
    });
    of_pairs(pairs, scratch)
}

pub fn entries(values: &[Value], scratch: &Scratch) -> Outcome {
    let entries = values[0].need_object()?.iter().map(|(key, value)| {
        let fields = [("key", Value::Text(key.clone())), ("value", value.clone())];
        Ok(Value::object(fields.into_iter().collect()))
    });
    build(entries, scratch)
}

pub fn items(values: &[Value], scratch: &Scratch) -> Outcome {
    let row = values[0].need_object()?;
    if row.is_empty() {
        return Ok(Value::Null);
    }
    let pairs =
        row.iter().map(|(key, value)| Ok([Value::Text(key.clone()), value.clone()].into_iter().collect()));
    build(pairs, scratch)
}

pub fn keys(values: &[Value], scratch: &Scratch) -> Outcome {
    scratch.keep(values[0].need_object()?.iter().map(|(name, _)| Value::Text(name.clone())).collect())
}

pub fn values(values: &[Value], scratch: &Scratch) -> Outcome {
    copy(values[0].need_object()?.iter().map(|(_, value)| value), scratch)
}

pub fn size(values: &[Value], _: &Scratch) -> Outcome {
    let keys = if values[0].is_null() { 0 } else { values[0].need_object()?.len() };
    Ok(Value::int(keys as u64))
}

/// Later keys win.
pub fn merge<'a>(objects: impl IntoIterator<Item = &'a Value>, scratch: &Scratch) -> Outcome {
    let mut merged = Row::new();
    for object in objects {
        let object = object.need_object()?;
        scratch.take(object.len() * COLUMN_BYTES)?;
        merged.extend(object.iter().cloned());
    }
    merged.merge_repeats();
    Ok(Value::object(merged))
}

/// The names among the arguments, sorted. They may come in arrays.
fn names(arguments: &[Value]) -> Outcome<Vec<&str>> {
    let mut names = Vec::new();
    for argument in arguments {
        match argument {
            Value::Array(array) => names.extend(array.iter().filter_map(Value::as_str)),
            _ => names.push(argument.need_text()?),
        }
    }
    names.sort_unstable();
    Ok(names)
}

pub fn erase(values: &[Value], scratch: &Scratch) -> Outcome {
    let names = names(&values[1..])?;
    let mut row = values[0].need_object()?.clone();
    row.retain(|name, _| names.binary_search(&name.as_str()).is_err());
    scratch.keep(Value::object(row))
}

pub fn pick(values: &[Value], scratch: &Scratch) -> Outcome {
    let names = names(&values[1..])?;
    scratch.keep(Value::object(picked(values[0].need_object()?, &names, 0)))
}

/// The sorted `paths` all start with the same `depth_bytes`, which have led to `row`.
fn picked(row: &Row, paths: &[&str], depth_bytes: usize) -> Row {
    let mut kept = Row::new();
    for (key, value) in row {
        if paths.binary_search_by(|path| path[depth_bytes..].cmp(key)).is_ok() {
            kept.push(key.clone(), value.clone());
        } else if let Value::Object(inner) = value {
            let prefix = format!("{key}.");
            let rest = &paths[paths.partition_point(|path| path[depth_bytes..] < *prefix)..];
            let below = &rest[..rest.partition_point(|path| path[depth_bytes..].starts_with(&prefix))];
            if below.is_empty() {
                continue;
            }
            let inner = picked(inner, below, depth_bytes + prefix.len());
            if !inner.is_empty() {
                kept.push(key.clone(), Value::object(inner));
            }
        }
    }
    kept
}
