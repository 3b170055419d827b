use serde::{Deserialize, Serialize};

use crate::{Datum, Held, Losses, Ring, Storage};

/// The last few values.
///
/// ```
/// use weir_core::analytic::Lag;
/// use weir_core::{Inline, Losses};
///
/// let mut lag = Lag::<i32, Inline<2>>::default();
/// let before = [20, 21, 25].map(|reading| {
///     let before = lag.get(2).copied();
///     lag.record(reading, 2, &mut Losses::default());
///     before
/// });
/// assert_eq!(before, [None, None, Some(20)]);
/// ```
#[derive(Serialize, Deserialize)]
#[serde(bound(serialize = "V: Serialize", deserialize = "V: Deserialize<'de> + Default + Held"))]
pub struct Lag<V, S: Storage>(Ring<V, S>);

impl<V, S: Storage> Default for Lag<V, S> {
    fn default() -> Self {
        Lag(Ring::default())
    }
}

impl<V: Default + Held, S: Storage> Lag<V, S> {
    /// The value recorded `offset` values ago; 1 is the latest.
    pub fn get(&self, offset: usize) -> Option<&V> {
        self.0.get(self.0.len().checked_sub(offset)?)
    }

    /// Records a value, and keeps the last `offset` of them.
    #[inline]
    pub fn record(&mut self, value: V, offset: usize, losses: &mut Losses) {
        if offset == 1 && self.0.len() == 1 {
            self.0.update(0, |only| *only = value);
            return;
        }
        if self.0.len() >= offset || !self.0.has_room_for(1) {
            losses.values += u64::from(self.0.len() < offset);
            self.0.pop();
        }
        losses.values += u64::from(self.0.push(value).is_err());
    }
}

impl<V: Default + Held, S: Storage> Held for Lag<V, S> {
    fn nominal_bytes() -> usize {
        48
    }

    fn heap_bytes(&self) -> usize {
        self.0.heap_bytes()
    }

    fn shed(&mut self) -> bool {
        self.0.shed()
    }
}

/// The last value, for `latest` and for change detection. It starts as null.
///
/// ```
/// use weir_core::Number;
/// use weir_core::analytic::Latest;
///
/// let (mut latest, seven) = (Latest::default(), Some(Number::exact(7)));
/// assert_eq!([seven, None, seven].map(|value| latest.update(&value, true)), [true, false, false]);
/// ```
#[derive(Default, Serialize, Deserialize)]
pub struct Latest<V>(V);

impl<V: Datum> Latest<V> {
    /// The saved value.
    pub fn get(&self) -> &V {
        &self.0
    }

    /// Saves a value, and tells whether it is a change.
    pub fn update(&mut self, value: &V, ignore_null: bool) -> bool {
        if ignore_null && value.is_null() {
            return false;
        }
        core::mem::replace(&mut self.0, value.clone()) != *value
    }
}

impl<V: Held> Held for Latest<V> {
    fn nominal_bytes() -> usize {
        V::nominal_bytes()
    }

    fn heap_bytes(&self) -> usize {
        self.0.heap_bytes()
    }
}

/// Change detection for several values, each under a name of its own.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Changes<V: Datum, S: Storage>(crate::Table<V, Latest<V>, S>);

impl<V: Datum, S: Storage> Default for Changes<V, S> {
    fn default() -> Self {
        Changes(Default::default())
    }
}

impl<V: Datum, S: Storage> Changes<V, S> {
    /// [`Latest::update`] for one name. Past `limit` bytes, the name least recently seen is forgotten.
    pub fn update(
        &mut self,
        name: &V,
        value: &V,
        ignore_null: bool,
        limit: usize,
        losses: &mut Losses,
    ) -> bool {
        self.0.with(name, limit, losses, |latest| latest.update(value, ignore_null))
    }
}

impl<V: Datum, S: Storage> Held for Changes<V, S> {
    fn nominal_bytes() -> usize {
        88
    }

    fn heap_bytes(&self) -> usize {
        self.0.heap_bytes()
    }

    fn shed(&mut self) -> bool {
        self.0.shed()
    }
}
