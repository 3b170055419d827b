use super::{Fault, Outcome, Scratch};
use crate::value::{Row, Value};

/// An index from 0, or from the end if it is negative.
pub fn position(index: i128, len: usize) -> Outcome<usize> {
    let from_start = if index < 0 { index + len as i128 } else { index };
    let found = usize::try_from(from_start).ok().filter(|index| *index < len);
    found.ok_or_else(|| Fault::new(format_args!("index {index} is outside a length of {len}")))
}

/// An array's element or an object's value.
pub fn element<'a>(container: &'a Value, index: &Value) -> Outcome<&'a Value> {
    let found = match container {
        _ if index.is_null() => None,
        Value::Null => None,
        Value::Object(row) => row.get(index.need_text()?),
        _ => {
            let array = container.need_array()?;
            array.get(position(index.need_whole()?, array.len())?)
        }
    };
    Ok(found.unwrap_or(&Value::Null))
}

pub fn cardinality(values: &[Value], _: &Scratch) -> Outcome {
    Ok(Value::int(if let Value::Array(array) = &values[0] { array.len() as u64 } else { 0 }))
}

pub fn contains(values: &[Value], _: &Scratch) -> Outcome {
    Ok(Value::Bool(
        !values.iter().any(Value::is_null) && values[0].need_array()?.iter().any(|item| *item == values[1]),
    ))
}

pub fn extreme(values: &[Value], pick: fn(Value, Value) -> Value) -> Outcome {
    let mut items = values[0].need_array()?.iter().filter(|item| !item.is_null());
    items.try_fold(Value::Null, |best, item| match (&best, item) {
        (Value::Null, Value::Number(_) | Value::Text(_)) => Ok(item.clone()),
        (Value::Number(_), Value::Number(_)) | (Value::Text(_), Value::Text(_)) => {
            Ok(pick(best, item.clone()))
        }
        _ => Err(Fault::expected("only numbers or only text", item)),
    })
}

pub fn join(values: &[Value], scratch: &Scratch) -> Outcome {
    if values[..2].iter().any(Value::is_null) {
        return Ok(Value::Null);
    }
    let (array, separator) = (values[0].need_array()?, values[1].need_text()?);
    let for_null = values.get(2).unwrap_or(&Value::Null);
    let items =
        array.iter().map(|item| if item.is_null() { for_null } else { item }).filter(|item| !item.is_null());
    scratch.text(|out| {
        items
            .enumerate()
            .try_for_each(|(at, item)| write!(out, "{}{item}", if at > 0 { separator } else { "" }))
    })
}

pub fn construct(values: &[Value], scratch: &Scratch) -> Outcome {
    let pairs = values.as_chunks().0.iter().filter(|[key, _]| !key.is_null());
    let row = pairs.map(|[key, value]| Ok((key.need_text()?, value.clone()))).collect::<Outcome<Row>>()?;
    scratch.keep(Value::object(row))
}

/// Later keys win.
pub fn merge<'a>(objects: impl IntoIterator<Item = &'a Value>, scratch: &Scratch) -> Outcome {
    let mut merged = Row::new();
    for object in objects {
        let object = object.need_object()?;
        scratch.take(object.len() * crate::value::costs::COLUMN_BYTES)?;
        merged.extend(object.iter().cloned());
    }
    merged.merge_repeats();
    Ok(Value::object(merged))
}

pub fn merge_layers(values: &[Value], scratch: &Scratch) -> Outcome {
    merge(values[0].need_array()?.iter(), scratch)
}

/// The named keys of an object, or all but those. Names may come in arrays.
pub fn select(values: &[Value], scratch: &Scratch, keep_named: bool) -> Outcome {
    let mut names = Vec::new();
    for value in &values[1..] {
        match value {
            Value::Array(array) => names.extend(array.iter().filter_map(Value::as_str)),
            _ => names.push(value.need_text()?),
        }
    }
    names.sort_unstable();
    let mut row = values[0].need_object()?.clone();
    row.retain(|name, _| names.binary_search(&name.as_str()).is_ok() == keep_named);
    scratch.keep(Value::object(row))
}

pub fn keys(values: &[Value], scratch: &Scratch) -> Outcome {
    scratch.keep(values[0].need_object()?.iter().map(|(name, _)| Value::Text(name.clone())).collect())
}
