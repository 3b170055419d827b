//! Functions that search, combine and reorder arrays. None takes more than n log n steps.

use std::collections::HashSet;
use std::hash::{Hash, Hasher};

use weir_core::digest::mix;
use weir_core::{Held, Key};

use super::text::count;
use super::{Fault, Function, Outcome, Scratch, arithmetic, find};
use crate::json;
use crate::sql::ast::Arithmetic;
use crate::value::Value;
use crate::value::costs::VALUE_BYTES;

/// A list that grows by doubling, and its finished copy.
const GROWING_ELEMENT_BYTES: usize = 3 * VALUE_BYTES;

/// Builds an array, and stops as soon as it is too large.
pub fn build(items: impl IntoIterator<Item = Outcome>, scratch: &Scratch) -> Outcome {
    let mut elements = Vec::new();
    for item in items {
        let item = item?;
        scratch.take(VALUE_BYTES + item.heap_bytes())?;
        scratch.check_room(elements.len() * (GROWING_ELEMENT_BYTES - VALUE_BYTES))?;
        elements.push(item);
    }
    Ok(Value::Array(elements.into()))
}

pub fn copy<'a>(items: impl IntoIterator<Item = &'a Value>, scratch: &Scratch) -> Outcome {
    build(items.into_iter().cloned().map(Ok), scratch)
}

/// Null has none.
fn elements(value: &Value) -> Outcome<impl DoubleEndedIterator<Item = &Value> + Clone> {
    let array = if value.is_null() { None } else { Some(value.need_array()?) };
    Ok(array.into_iter().flat_map(|array| array.iter()))
}

#[derive(PartialEq, Eq)]
struct Member<'a>(&'a Value);

impl Hash for Member<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.digest());
    }
}

/// A set of values. It is never iterated, so its order cannot reach a result.
pub struct Set<'a>(HashSet<Member<'a>>);

impl<'a> Set<'a> {
    pub fn with_room_for(members: usize, scratch: &Scratch) -> Outcome<Set<'a>> {
        scratch.take(members * VALUE_BYTES)?;
        Ok(Set(HashSet::with_capacity(members)))
    }

    fn of(array: &'a Value, scratch: &Scratch) -> Outcome<Set<'a>> {
        let mut set = Set::with_room_for(elements(array)?.count(), scratch)?;
        set.0.extend(elements(array)?.map(Member));
        Ok(set)
    }

    /// Whether the value is new.
    pub fn insert(&mut self, value: &'a Value) -> bool {
        self.0.insert(Member(value))
    }
}

fn places_of<'a>(values: &'a [Value]) -> Outcome<impl Iterator<Item = Value> + 'a> {
    let places = elements(&values[0])?.zip(0_u64..).filter(|(item, _)| **item == values[1]);
    Ok(places.map(|(_, index)| Value::int(index)))
}

pub fn first_position(values: &[Value], _: &Scratch) -> Outcome {
    Ok(places_of(values)?.next().unwrap_or(Value::int(-1)))
}

pub fn last_position(values: &[Value], _: &Scratch) -> Outcome {
    Ok(places_of(values)?.last().unwrap_or(Value::int(-1)))
}

pub fn positions(values: &[Value], scratch: &Scratch) -> Outcome {
    if values[0].is_null() {
        return Ok(Value::Null);
    }
    build(places_of(values)?.map(Ok), scratch)
}

pub fn count_present(values: &[Value], _: &Scratch) -> Outcome {
    Ok(Value::int(elements(&values[0])?.filter(|item| !item.is_null()).count() as u64))
}

pub fn average(values: &[Value], _: &Scratch) -> Outcome {
    let mut sum = Value::exact(0);
    let mut present = 0_u32;
    for item in elements(&values[0])?.filter(|item| !item.is_null()) {
        sum = arithmetic(Arithmetic::Add, &sum, item)?;
        present += 1;
    }
    if present == 0 { Ok(Value::Null) } else { arithmetic(Arithmetic::Divide, &sum, &Value::exact(present)) }
}

pub fn remove(values: &[Value], scratch: &Scratch) -> Outcome {
    if values[0].is_null() {
        return Ok(Value::Null);
    }
    copy(elements(&values[0])?.filter(|item| **item != values[1]), scratch)
}

pub fn contains_any(values: &[Value], scratch: &Scratch) -> Outcome {
    let wanted = Set::of(&values[1], scratch)?;
    Ok(Value::Bool(elements(&values[0])?.any(|item| wanted.0.contains(&Member(item)))))
}

/// In the order of the second array, as in eKuiper.
pub fn intersect(values: &[Value], scratch: &Scratch) -> Outcome {
    let mut first = Set::of(&values[0], scratch)?;
    copy(elements(&values[1])?.filter(|item| first.0.remove(&Member(item))), scratch)
}

/// The elements of all the arrays, each once.
pub fn union(values: &[Value], scratch: &Scratch) -> Outcome {
    let arrays = values.iter().map(elements).collect::<Outcome<Vec<_>>>()?;
    let items = arrays.into_iter().flatten();
    let mut seen = Set::with_room_for(items.clone().count(), scratch)?;
    copy(items.filter(|item| seen.insert(item)), scratch)
}

pub fn except(values: &[Value], scratch: &Scratch) -> Outcome {
    if values[0].is_null() {
        return Ok(Value::Null);
    }
    let items = elements(&values[0])?;
    let unwanted = elements(&values[1])?;
    let mut seen = Set::with_room_for(items.clone().count() + unwanted.clone().count(), scratch)?;
    seen.0.extend(unwanted.map(Member));
    copy(items.filter(|item| seen.insert(item)), scratch)
}

pub fn concat(values: &[Value], scratch: &Scratch) -> Outcome {
    let arrays = values.iter().map(elements).collect::<Outcome<Vec<_>>>()?;
    copy(arrays.into_iter().flatten(), scratch)
}

/// By one level.
pub fn flatten(values: &[Value], scratch: &Scratch) -> Outcome {
    let items = elements(&values[0])?.flat_map(|item| {
        let inner = if let Value::Array(inner) = item { Some(inner) } else { None };
        let itself = inner.is_none().then_some(item);
        inner.into_iter().flat_map(|inner| inner.iter()).chain(itself)
    });
    copy(items, scratch)
}

pub fn repeat(values: &[Value], scratch: &Scratch) -> Outcome {
    copy(std::iter::repeat_n(&values[0], count(&values[1])?), scratch)
}

pub fn sequence(values: &[Value], scratch: &Scratch) -> Outcome {
    let start = values[0].need_whole()?;
    let stop = values[1].need_whole()?;
    let step = match values.get(2) {
        Some(step) => step.need_whole()?,
        None if start < stop => 1,
        None => -1,
    };
    if step == 0 || (stop - start).signum() == -step.signum() {
        return Err(Fault::new(format_args!("steps of {step} do not lead from {start} to {stop}")));
    }
    build((0..=(stop - start) / step).map(|index| Ok(Value::int(start + index * step))), scratch)
}

pub fn sort(values: &[Value], scratch: &Scratch) -> Outcome {
    scratch.take(3 * values[0].heap_bytes())?;
    let mut items: Vec<_> = elements(&values[0])?.cloned().collect();
    // Two objects are compared by sorting their keys, which is too slow to do for every pair.
    items.sort_by_cached_key(|item| match item {
        Value::Array(_) | Value::Object(_) => (true, Value::text(json::to_string(item))),
        _ => (false, item.clone()),
    });
    Ok(Value::Array(items.into()))
}

/// The second argument is the chance to use, so that a replay gives the same order.
pub fn shuffle(values: &[Value], scratch: &Scratch) -> Outcome {
    scratch.take(values[0].heap_bytes())?;
    let mut items: Vec<_> = elements(&values[0])?.cloned().collect();
    let seed = values[1].digest();
    for last in (1..items.len()).rev() {
        let other = mix(seed, last as u64) % (last as u64 + 1);
        items.swap(last, other as usize);
    }
    Ok(Value::Array(items.into()))
}

pub fn mapper(name: &Value) -> Outcome<&'static Function> {
    let found = find(&name.need_text()?.to_ascii_lowercase());
    found
        .filter(|function| function.is_scalar() && function.arity.allows(1))
        .ok_or_else(|| Fault::expected("the name of a scalar function of one argument", name))
}

pub fn map(values: &[Value], scratch: &Scratch) -> Outcome {
    let function = mapper(&values[0])?;
    let results = elements(&values[1])?.map(|item| function.apply(std::slice::from_ref(item), None, scratch));
    build(results, scratch)
}
