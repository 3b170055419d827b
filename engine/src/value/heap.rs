//! The core's storage on a gateway.

use std::ops::{Deref, DerefMut};

use weir_core::analytic::Sequence;
use weir_core::{Buffer, Full, Key, Lookup, Storage};

use super::{Array, Value, digest_of_list, is_same_text};

/// Vectors that take exactly what they are asked for. An operator's limit in bytes bounds them, so
/// a rule uses only the memory that it needs.
pub struct Heap;

impl Storage for Heap {
    const CAPACITY: usize = usize::MAX;
    const NOMINAL_COSTS: bool = true;
    type Buffer<T> = Exact<T>;
}

pub struct Exact<T>(Vec<T>);

impl<T> Default for Exact<T> {
    fn default() -> Self {
        Exact(Vec::new())
    }
}

impl<T> Deref for Exact<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> DerefMut for Exact<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

impl<T> Buffer<T> for Exact<T> {
    fn set_capacity(&mut self, capacity: usize) {
        self.0.shrink_to(capacity);
        self.0.reserve_exact(capacity.saturating_sub(self.0.len()));
    }

    fn push(&mut self, item: T) -> Result<(), Full<T>> {
        self.0.push(item);
        Ok(())
    }

    fn truncate(&mut self, len: usize) {
        self.0.truncate(len);
    }
}

impl Sequence<Value> for Array {
    fn count(&self) -> usize {
        self.len()
    }

    fn append(&mut self, value: Value) -> Result<(), Full<Value>> {
        self.push(value);
        Ok(())
    }

    fn replace(&mut self, index: usize, value: Value) {
        self.set(index, value);
    }

    fn drop_oldest(&mut self) {
        self.pop_front();
    }
}

/// The values of PARTITION BY or GROUP BY. As a key, none is null, one is itself and more are an array.
pub struct KeyParts<'a>(pub &'a [Value]);

impl KeyParts<'_> {
    /// The `count` parts of a key.
    pub fn split(key: &Value, count: usize) -> impl Iterator<Item = Value> {
        (0..count).map(move |index| KeyParts::part(key, index, count))
    }

    /// One of them.
    pub fn part(key: &Value, index: usize, count: usize) -> Value {
        match key {
            Value::Array(parts) if count > 1 => parts.get(index).cloned().unwrap_or_default(),
            _ => key.clone(),
        }
    }
}

impl Lookup<Value> for KeyParts<'_> {
    #[inline(always)]
    fn key_digest(&self) -> u64 {
        match self.0 {
            [] => Value::Null.digest(),
            [only] => only.digest(),
            parts => digest_of_list(parts.iter()),
        }
    }

    #[inline(always)]
    fn is_key(&self, key: &Value) -> bool {
        match (self.0, key) {
            ([Value::Text(only)], Value::Text(key)) => is_same_text(only, key),
            ([], _) => key.is_null(),
            ([only], _) => only == key,
            (parts, Value::Array(array)) => parts.iter().eq(array.iter()),
            _ => false,
        }
    }

    fn to_key(&self) -> Value {
        match self.0 {
            [] => Value::Null,
            [only] => only.clone(),
            parts => parts.iter().cloned().collect(),
        }
    }
}
