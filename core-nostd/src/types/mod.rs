//! What the operators ask of the values that they hold.

pub mod digest;
mod number;
pub mod time;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use number::Number;

/// Something that an operator holds, and whose memory therefore counts against a limit.
pub trait Held {
    /// The bytes that this owns outside itself. It must not depend on whether it has been saved
    /// and restored, or limits would act differently after a restart.
    fn heap_bytes(&self) -> usize {
        0
    }

    /// What it counts for itself in a container whose storage [has nominal costs](crate::Storage::NOMINAL_COSTS).
    /// It must be at least its size.
    fn nominal_bytes() -> usize
    where
        Self: Sized,
    {
        size_of::<Self>()
    }

    /// Drops the oldest of several values to make room. False if there is none to spare.
    fn shed(&mut self) -> bool {
        false
    }

    /// Drops what is kept only for speed. No value is lost.
    fn drop_shortcuts(&mut self) {}
}

/// A partition or group key.
pub trait Key: Held + Clone + Eq {
    /// A hash that equal keys share, and that never changes between runs.
    fn digest(&self) -> u64;
}

/// A borrowed form of a key, so that looking one up need not build it.
pub trait Lookup<K> {
    /// The [`Key::digest`] of the key that this stands for.
    fn key_digest(&self) -> u64;
    /// Whether this stands for `key`.
    fn is_key(&self, key: &K) -> bool;
    /// Builds the key.
    fn to_key(&self) -> K;
}

impl<K: Key> Lookup<K> for K {
    fn key_digest(&self) -> u64 {
        self.digest()
    }

    fn is_key(&self, key: &K) -> bool {
        self == key
    }

    fn to_key(&self) -> K {
        self.clone()
    }
}

/// A value of a column. `Option<Number>` is one, for callers that have only numbers.
///
/// The default value is null. The order is total, and ranks values of different types too.
pub trait Datum: Key + Ord + Default + Serialize + DeserializeOwned + From<Number> {
    /// Whether there is no value.
    fn is_null(&self) -> bool;
    /// The number, if this is one.
    fn number(&self) -> Option<Number>;
    /// The truth value, if this is one.
    fn truth(&self) -> Option<bool>;
    /// The value for a truth value.
    fn from_truth(truth: bool) -> Self;
    /// `min` and `max` look only at the highest tier that they meet, so that a stray text never
    /// beats a reading. `None` for a value that they cannot rank.
    fn tier(&self) -> Option<u8>;

    /// A list of values, for the aggregates that give one. Null for a type that has no lists.
    fn list(_items: impl Iterator<Item = Self>) -> Self {
        Self::default()
    }

    /// Whether merging this over `earlier` would leave nothing of `earlier`.
    fn covers(&self, _earlier: &Self) -> bool {
        true
    }
}

/// The storage had no room. Holds what could not be inserted.
#[derive(Debug, PartialEq, Eq)]
pub struct Full<T = ()>(pub T);

/// What limits have cost. Operators add to it; the caller reads and resets it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Losses {
    /// Keys evicted. A window's group is emitted first.
    pub keys: u64,
    /// Values or rows dropped from a window or a collection.
    pub values: u64,
    /// Empty results left out after a jump in time.
    pub empty_results: u64,
}

/// What a block of `bytes` costs from a general-purpose allocator, with its header and padding.
#[doc(hidden)]
pub const fn block_bytes(bytes: usize) -> usize {
    if bytes == 0 { 0 } else { (bytes + 16).next_multiple_of(16) }
}

macro_rules! integer_keys {
    ($($integer:ty),*) => {$(
        impl Held for $integer {}

        impl Key for $integer {
            fn digest(&self) -> u64 {
                digest::mix(0, *self as u64)
            }
        }
    )*};
}
integer_keys!(u8, u16, u32, u64, i32, i64);

impl Held for () {}
impl Held for Number {}
impl<const N: usize> Held for heapless::String<N> {}

impl<T: Held> Held for Option<T> {
    fn heap_bytes(&self) -> usize {
        self.as_ref().map_or(0, T::heap_bytes)
    }
}

impl<A: Held, B: Held> Held for (A, B) {
    fn nominal_bytes() -> usize {
        A::nominal_bytes().next_multiple_of(8) + B::nominal_bytes().next_multiple_of(8)
    }

    fn heap_bytes(&self) -> usize {
        self.0.heap_bytes() + self.1.heap_bytes()
    }
}

impl Key for () {
    fn digest(&self) -> u64 {
        0
    }
}

impl Key for Number {
    #[inline]
    fn digest(&self) -> u64 {
        match self.whole() {
            Some(whole) => digest::mix(u64::from(whole < 0), whole as u64),
            None => digest::mix(2, self.to_f64().to_bits()),
        }
    }
}

impl<const N: usize> Key for heapless::String<N> {
    fn digest(&self) -> u64 {
        digest::of_bytes(self.as_bytes())
    }
}

impl<K: Key> Key for Option<K> {
    fn digest(&self) -> u64 {
        self.as_ref().map_or(0, K::digest)
    }
}

/// Truth values are 0 and 1 here.
impl Datum for Option<Number> {
    fn is_null(&self) -> bool {
        self.is_none()
    }

    fn number(&self) -> Option<Number> {
        *self
    }

    fn truth(&self) -> Option<bool> {
        self.map(|number| number != Number::ZERO)
    }

    fn from_truth(truth: bool) -> Self {
        Some(Number::int(truth))
    }

    fn tier(&self) -> Option<u8> {
        self.map(|_| 0)
    }
}
