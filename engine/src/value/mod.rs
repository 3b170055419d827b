//! Values, and the rows that hold them.

pub mod binary;
pub mod columns;
pub mod costs;
pub mod heap;
pub mod limits;
pub mod row;

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::sync::Arc;

use weir_core::{Datum, Held, Key, block_bytes, digest};

use self::costs::{ARC_BYTES, ARRAY_BYTES, ROW_BYTES, VALUE_BYTES};
pub use self::row::Row;
pub use weir_core::Number;

/// Up to 23 bytes are held inline, and longer text is shared, so a clone never allocates.
pub type Text = smol_str::SmolStr;

/// `==`, for the comparisons that every row makes. That takes all 23 bytes of a short text, which is one
/// step on a 64-bit processor. On 32-bit ARM it is a call that goes byte by byte, so fewer bytes are quicker.
#[inline(always)]
pub(crate) fn is_same_text(one: &Text, other: &Text) -> bool {
    if cfg!(target_arch = "arm") { one.as_str() == other.as_str() } else { one == other }
}

/// Equality is deep: numbers go by value, array order matters and object key order does not.
#[derive(Debug, Default, PartialEq, Eq)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    Number(Number),
    Text(Text),
    Array(Array),
    Object(Arc<Row>),
}

// Not derived, so that the common kinds are copied in line.
impl Clone for Value {
    #[inline(always)]
    fn clone(&self) -> Value {
        match self {
            Value::Number(number) => Value::Number(*number),
            Value::Text(text) => Value::Text(text.clone()),
            Value::Null => Value::Null,
            Value::Bool(truth) => Value::Bool(*truth),
            Value::Array(array) => Value::Array(array.clone()),
            Value::Object(row) => Value::Object(row.clone()),
        }
    }

    // A whole value is moved in pieces at odd offsets, which stalls the processor when it is next read.
    #[inline(always)]
    fn clone_from(&mut self, source: &Value) {
        match (self, source) {
            (Value::Number(place), Value::Number(number)) => *place = *number,
            (Value::Text(place), Value::Text(text)) => *place = text.clone(),
            (Value::Bool(place), Value::Bool(truth)) => *place = *truth,
            (place, _) => *place = source.clone(),
        }
    }
}

impl Value {
    /// An integer that was read from outside: a register, a timestamp, a JSON number.
    pub fn exact(value: impl Into<i128>) -> Value {
        Value::Number(Number::exact(value))
    }

    /// A count or an index, which SQL divides as an integer.
    pub fn int(value: impl Into<i128>) -> Value {
        Value::Number(Number::int(value))
    }

    /// Null for NaN and the infinities.
    pub fn float(value: f64) -> Value {
        Number::float(value).map_or(Value::Null, Value::Number)
    }

    pub fn text(text: impl AsRef<str>) -> Value {
        Value::Text(Text::new(text))
    }

    pub fn object(mut row: Row) -> Value {
        row.shrink_to_fit();
        Value::Object(Arc::new(row))
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Value::Null)
    }

    pub fn as_number(&self) -> Option<Number> {
        match self {
            Value::Number(number) => Some(*number),
            _ => None,
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        match self {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The type, as a message names it.
    pub fn kind(&self) -> &'static str {
        ["null", "a boolean", "a number", "text", "an array", "an object"][self.type_rank()]
    }

    fn type_rank(&self) -> usize {
        match self {
            Value::Null => 0,
            Value::Bool(_) => 1,
            Value::Number(_) => 2,
            Value::Text(_) => 3,
            Value::Array(_) => 4,
            Value::Object(_) => 5,
        }
    }

    /// How many arrays and objects lie within each other here.
    pub fn depth(&self) -> usize {
        match self {
            Value::Array(array) => 1 + array.iter().map(Value::depth).max().unwrap_or(0),
            Value::Object(row) => 1 + row.iter().map(|(_, value)| value.depth()).max().unwrap_or(0),
            _ => 0,
        }
    }
}

impl Ord for Value {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Value::Bool(left), Value::Bool(right)) => left.cmp(right),
            (Value::Number(left), Value::Number(right)) => left.cmp(right),
            (Value::Text(left), Value::Text(right)) => left.cmp(right),
            (Value::Array(left), Value::Array(right)) => left.iter().cmp(right.iter()),
            (Value::Object(left), Value::Object(right)) => left.by_name().cmp(&right.by_name()),
            _ => self.type_rank().cmp(&other.type_rank()),
        }
    }
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl From<Number> for Value {
    fn from(number: Number) -> Value {
        Value::Number(number)
    }
}

impl FromIterator<Value> for Value {
    fn from_iter<I: IntoIterator<Item = Value>>(items: I) -> Value {
        Value::Array(Array::from(items.into_iter().collect::<Vec<_>>()))
    }
}

#[inline]
pub fn text_heap_bytes(text: &Text) -> usize {
    if text.len() <= 23 { 0 } else { block_bytes(ARC_BYTES + text.len()) }
}

impl Held for Value {
    fn nominal_bytes() -> usize {
        VALUE_BYTES
    }

    #[inline]
    fn heap_bytes(&self) -> usize {
        match self {
            Value::Null | Value::Bool(_) | Value::Number(_) => 0,
            Value::Text(text) => text_heap_bytes(text),
            Value::Array(array) => array.heap_bytes(),
            Value::Object(row) => block_bytes(ARC_BYTES + ROW_BYTES) + row.heap_bytes(),
        }
    }
}

impl Key for Value {
    #[inline(always)]
    fn digest(&self) -> u64 {
        match self {
            Value::Null => 0,
            Value::Bool(truth) => digest::mix(3, u64::from(*truth)),
            Value::Number(number) => number.digest(),
            Value::Text(text) => digest::of_bytes(text.as_bytes()),
            Value::Array(array) => digest_of_list(array.iter()),
            Value::Object(row) => digest_of_object(row),
        }
    }
}

pub fn digest_of_list<'a>(values: impl Iterator<Item = &'a Value>) -> u64 {
    values.fold(4, |state, value| digest::mix(state, value.digest()))
}

fn digest_of_object(row: &Row) -> u64 {
    // A sum, because the order of the keys must not matter.
    let fields =
        row.iter().map(|(name, value)| digest::mix(digest::of_bytes(name.as_bytes()), value.digest()));
    digest::mix(5, fields.fold(0, u64::wrapping_add))
}

impl Datum for Value {
    fn is_null(&self) -> bool {
        Value::is_null(self)
    }

    fn number(&self) -> Option<Number> {
        self.as_number()
    }

    fn truth(&self) -> Option<bool> {
        match self {
            Value::Bool(truth) => Some(*truth),
            _ => None,
        }
    }

    fn from_truth(truth: bool) -> Self {
        Value::Bool(truth)
    }

    fn tier(&self) -> Option<u8> {
        match self {
            Value::Bool(_) => Some(0),
            Value::Text(_) => Some(1),
            Value::Number(_) => Some(2),
            _ => None,
        }
    }

    fn list(items: impl Iterator<Item = Value>) -> Value {
        items.collect()
    }

    fn covers(&self, earlier: &Value) -> bool {
        let (Value::Object(later), Value::Object(earlier)) = (self, earlier) else { return false };
        let mut hint = 0;
        earlier.iter().all(|(name, _)| later.get_near(name, &mut hint).inspect(|_| hint += 1).is_some())
    }
}

/// A shared list that is copied on write. A collecting function hands one to each row and, once
/// that row is gone, goes on adding to it in place.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Array(Arc<Items>);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Items {
    values: VecDeque<Value>,
    heap_bytes: usize,
}

const _: () = assert!(size_of::<Items>() <= ARRAY_BYTES);

impl Array {
    pub fn len(&self) -> usize {
        self.0.values.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.values.is_empty()
    }

    pub fn get(&self, index: usize) -> Option<&Value> {
        self.0.values.get(index)
    }

    pub fn iter(&self) -> std::collections::vec_deque::Iter<'_, Value> {
        self.0.values.iter()
    }

    pub fn push(&mut self, value: Value) {
        let items = Arc::make_mut(&mut self.0);
        if items.values.len() == items.values.capacity() {
            items.values.reserve_exact(items.values.len() / 8 + 1);
        }
        items.heap_bytes += value.heap_bytes();
        items.values.push_back(value);
    }

    pub fn pop_front(&mut self) -> Option<Value> {
        let items = Arc::make_mut(&mut self.0);
        let value = items.values.pop_front()?;
        items.heap_bytes -= value.heap_bytes();
        if items.values.capacity() > Self::most_slots(items.values.len()) {
            items.values.shrink_to(items.values.len() + items.values.len() / 8 + 1);
        }
        Some(value)
    }

    pub fn set(&mut self, index: usize, value: Value) {
        let items = Arc::make_mut(&mut self.0);
        if let Some(old) = items.values.get_mut(index) {
            items.heap_bytes = items.heap_bytes - old.heap_bytes() + value.heap_bytes();
            *old = value;
        }
    }

    fn most_slots(len: usize) -> usize {
        len + len / 4 + 1
    }
}

impl From<Vec<Value>> for Array {
    fn from(mut values: Vec<Value>) -> Array {
        values.shrink_to_fit();
        Array(Arc::new(Items {
            heap_bytes: values.iter().map(Value::heap_bytes).sum(),
            values: values.into(),
        }))
    }
}

impl Held for Array {
    fn nominal_bytes() -> usize {
        8
    }

    fn heap_bytes(&self) -> usize {
        let slots = block_bytes(Self::most_slots(self.len()) * VALUE_BYTES);
        block_bytes(ARC_BYTES + ARRAY_BYTES) + slots + self.0.heap_bytes
    }
}
