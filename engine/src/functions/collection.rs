//! Reads arrays: an element, the size, the extremes.

use super::{Fault, Outcome, Scratch};
use crate::value::Value;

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

pub type Pick = fn(Value, Value) -> Value;

pub fn extreme_element(values: &[Value], pick: Pick) -> Outcome {
    extreme(values[0].need_array()?.iter(), pick)
}

/// The result divides like a reading, so that `greatest(x, 5) / 2` never truncates.
pub fn extreme_argument(values: &[Value], pick: Pick) -> Outcome {
    let best = extreme(values.iter(), pick)?;
    Ok(best.as_number().map_or(best, |number| number.into_exact().into()))
}

fn extreme<'a>(items: impl Iterator<Item = &'a Value>, pick: Pick) -> Outcome {
    let mut items = items.filter(|item| !item.is_null());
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
