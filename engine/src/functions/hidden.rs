//! Functions that SQL cannot name. The planner builds other functions from them.

use super::array::{self, Set};
use super::table::{context, flat, lenient, strict};
use super::{Context, Function, Outcome, Scratch, object, time};
use crate::value::Value;
use crate::value::costs::VALUE_BYTES;

/// Turns the layers that `merge_agg` has kept into one object.
pub static MERGE_LAYERS: Function =
    strict("merge_agg", 1, 1, |values, scratch| object::merge(values[0].need_array()?.iter(), scratch));

/// `var('NAME')`. The name alone finds the variance.
pub static VARIABLE: Function = context("var", 1, 1, Context::Var);

pub static WALL_CLOCK: Function =
    flat(strict("rule_start", 0, 0, |_, scratch| Ok(Value::int(scratch.wall_ms()))));

/// Takes the array, and a random number.
pub static SHUFFLE: Function = strict("array_shuffle", 2, 2, array::shuffle);

/// An array of the one object, for `unnest` to make columns of.
pub static EXTRACT: Function = lenient("extract", 1, 1, |values, scratch| {
    object_or_null(values)?;
    array::copy(values, scratch)
});

/// Takes what `object.*` stands for. Null has no keys.
pub static MEMBERS: Function = flat(lenient("`object.*`", 1, 1, |values, _| {
    Ok(if values[0].is_null() { Value::object(Default::default()) } else { object_or_null(values)? })
}));

pub static OBJECT: Function = flat(lenient("inc_merge_agg", 1, 1, |values, _| object_or_null(values)));

/// Fails for anything but a number, so that an aggregate counts and skips it.
pub static NUMBER: Function =
    flat(strict("percentile_disc", 1, 1, |values, _| Ok(values[0].need_number()?.into())));

/// Takes the collected numbers, and the fraction.
pub static NEAREST_RANK: Function = strict("percentile_disc", 2, 2, nearest_rank);

/// An array of the one value, so that `latest` keeps even a null.
pub static CAPTURE: Function = lenient("capture", 1, 1, |values, scratch| array::copy(values, scratch));

/// Pairs a key with its row, for the next two.
pub static KEYED_ROW: Function = lenient("deduplicate", 2, 2, |values, scratch| array::copy(values, scratch));
pub static FIRST_OF_EACH_KEY: Function = strict("deduplicate", 1, 1, first_of_each_key);
pub static LAST_IF_NEW: Function = strict("deduplicate", 1, 1, last_if_new);

/// Reads text as a time, to compare it with one.
pub static TEXT_AS_TIME: Function =
    flat(strict("comparing with a datetime", 1, 1, |values, _| match &values[0] {
        text @ Value::Text(_) => time::instant(text).map(Value::int),
        other => Ok(other.clone()),
    }));

fn object_or_null(values: &[Value]) -> Outcome {
    if !values[0].is_null() {
        values[0].need_object()?;
    }
    Ok(values[0].clone())
}

/// The least value with at least the fraction of all values at or below it.
fn nearest_rank(values: &[Value], scratch: &Scratch) -> Outcome {
    let collected = values[0].need_array()?;
    scratch.check_room(collected.len() * VALUE_BYTES)?;
    let mut numbers = Vec::with_capacity(collected.len());
    numbers.extend(collected.iter().filter_map(Value::as_number));
    if numbers.is_empty() {
        return Ok(Value::Null);
    }
    let place = values[1].need_number()?.to_f64() * numbers.len() as f64;
    // 0.07 times 100 is a little over 7, which must not become 8.
    let rank = (place * (1.0 - 4.0 * f64::EPSILON)).ceil() as usize;
    let index = rank.clamp(1, numbers.len()) - 1;
    Ok(numbers.select_nth_unstable(index).1.into_exact().into())
}

/// A row whose key failed has left a null, and is skipped.
fn keyed_rows(collected: &Value) -> Outcome<impl DoubleEndedIterator<Item = (&Value, &Value)>> {
    Ok(collected.need_array()?.iter().filter_map(|pair| match pair {
        Value::Array(pair) => pair.get(0).zip(pair.get(1)),
        _ => None,
    }))
}

fn first_of_each_key(values: &[Value], scratch: &Scratch) -> Outcome {
    let mut seen = Set::with_room_for(values[0].need_array()?.len(), scratch)?;
    let firsts = keyed_rows(&values[0])?.filter(|(key, _)| seen.insert(key));
    array::copy(firsts.map(|(_, row)| row), scratch)
}

fn last_if_new(values: &[Value], _: &Scratch) -> Outcome {
    let mut rows = keyed_rows(&values[0])?;
    let Some((key, row)) = rows.next_back() else { return Ok(Value::Null) };
    let is_repeat = rows.any(|(earlier, _)| earlier == key);
    Ok(if is_repeat { Value::Null } else { row.clone() })
}
