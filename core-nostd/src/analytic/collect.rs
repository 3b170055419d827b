use serde::{Deserialize, Serialize};

use crate::{Datum, Full, Held, Ring, Storage, Table};

/// Where a [`Collection`] keeps its values. A caller whose values can be lists supplies that list
/// type, so that handing out the result copies nothing.
pub trait Sequence<V>: Default + Held {
    /// How many values it holds.
    fn count(&self) -> usize;
    /// Adds the newest value.
    fn append(&mut self, value: V) -> Result<(), Full<V>>;
    /// Replaces a value.
    fn replace(&mut self, index: usize, value: V);
    /// Drops the oldest value.
    fn drop_oldest(&mut self);
}

impl<V: Default + Held, S: Storage> Sequence<V> for Ring<V, S> {
    fn count(&self) -> usize {
        self.len()
    }

    fn append(&mut self, value: V) -> Result<(), Full<V>> {
        self.push(value)
    }

    fn replace(&mut self, index: usize, value: V) {
        self.update(index, |old| *old = value);
    }

    fn drop_oldest(&mut self) {
        self.pop();
    }
}

/// Values in order of arrival, optionally one for each key. No operation costs more as it grows.
///
/// ```
/// use weir_core::analytic::Collection;
/// use weir_core::{Inline, Number, Ring};
///
/// let mut codes = Collection::<_, Ring<_, Inline<4>>, Inline<4>>::default();
/// for code in [7, 9, 7].map(|code| Some(Number::exact(code))) {
///     codes.put(code, code).unwrap();
/// }
/// assert_eq!(codes.values().len(), 2);
/// ```
#[derive(Serialize, Deserialize)]
#[serde(bound(serialize = "L: Serialize", deserialize = "L: Deserialize<'de>"))]
pub struct Collection<V: Datum, L, S: Storage> {
    values: L,
    /// For each key, how many values came before its own. Lookups do not reorder the table, so its
    /// oldest key is that of the oldest value.
    places: Table<V, u64, S>,
    dropped: u64,
}

impl<V: Datum, L: Default, S: Storage> Default for Collection<V, L, S> {
    fn default() -> Self {
        Collection { values: L::default(), places: Table::default(), dropped: 0 }
    }
}

impl<V: Datum, L: Sequence<V>, S: Storage> Collection<V, L, S> {
    /// The values.
    pub fn values(&self) -> &L {
        &self.values
    }

    /// Adds a value. A collection takes either `push` or `put`, not both.
    pub fn push(&mut self, value: V) -> Result<(), Full<V>> {
        self.values.append(value)
    }

    /// Adds a value or, if `key` has one already, replaces that in its place.
    pub fn put(&mut self, key: V, value: V) -> Result<(), Full<V>> {
        if let Some(place) = self.places.lookup(&key) {
            self.values.replace(place.wrapping_sub(self.dropped) as usize, value);
            return Ok(());
        }
        let Ok(handle) = self.places.insert(key, self.dropped + self.values.count() as u64) else {
            return Err(Full(value));
        };
        self.values.append(value).inspect_err(|_| drop(self.places.remove(handle)))
    }
}

impl<V: Datum, L: Sequence<V>, S: Storage> Held for Collection<V, L, S> {
    fn nominal_bytes() -> usize {
        96 + L::nominal_bytes()
    }

    fn heap_bytes(&self) -> usize {
        self.values.heap_bytes() + self.places.heap_bytes()
    }

    fn shed(&mut self) -> bool {
        if self.values.count() < 2 {
            return false;
        }
        self.values.drop_oldest();
        self.places.shed();
        self.dropped += 1;
        true
    }
}
