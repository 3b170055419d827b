use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};

use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Buffer, Storage};
use crate::{Full, block_bytes};

/// A vector that grows in small steps and never gives memory back.
pub(crate) struct List<T, S: Storage> {
    items: S::Buffer<T>,
    reserved: usize,
}

impl<T, S: Storage> Default for List<T, S> {
    fn default() -> Self {
        List { items: Default::default(), reserved: 0 }
    }
}

impl<T, S: Storage> List<T, S> {
    /// Takes room for `len` items at once, and fills as many as the storage holds.
    pub fn resize_with(&mut self, len: usize, mut item: impl FnMut() -> T) {
        self.items.truncate(len);
        if len > self.reserved {
            self.reserve(len);
        }
        while self.len() < len && self.items.push(item()).is_ok() {}
    }

    pub fn push(&mut self, item: T) -> Result<(), Full<T>> {
        if self.len() == self.reserved {
            self.reserve(self.len() + self.len() / 8 + 1);
        }
        self.items.push(item)
    }

    pub fn truncate(&mut self, len: usize) {
        self.items.truncate(len);
    }

    /// The most that a list takes if it has never been longer than `len`.
    pub const fn bytes_for(len: usize) -> usize {
        Self::cost_of(len, size_of::<T>())
    }

    /// The same, for items that count for `item_bytes` each.
    pub const fn cost_of(len: usize, item_bytes: usize) -> usize {
        block_bytes((len + len / 8) * item_bytes)
    }

    fn reserve(&mut self, capacity: usize) {
        self.reserved = capacity;
        self.items.set_capacity(capacity);
    }
}

impl<T, S: Storage> Deref for List<T, S> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.items
    }
}

impl<T, S: Storage> DerefMut for List<T, S> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.items
    }
}

impl<T: Serialize, S: Storage> Serialize for List<T, S> {
    fn serialize<W: Serializer>(&self, serializer: W) -> Result<W::Ok, W::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl<'de, T: Deserialize<'de>, S: Storage> Deserialize<'de> for List<T, S> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        collect(deserializer, |list: &mut Self, item| list.push(item).is_ok())
    }
}

/// Reads a sequence item by item, so that a damaged length cannot reserve memory.
pub(super) fn collect<'de, D: Deserializer<'de>, C: Default, T: Deserialize<'de>>(
    deserializer: D,
    push: fn(&mut C, T) -> bool,
) -> Result<C, D::Error> {
    struct Collector<C, T>(fn(&mut C, T) -> bool, PhantomData<C>);

    impl<'de, C: Default, T: Deserialize<'de>> Visitor<'de> for Collector<C, T> {
        type Value = C;

        fn expecting(&self, f: &mut core::fmt::Formatter) -> core::fmt::Result {
            f.write_str("a sequence")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<C, A::Error> {
            let mut container = C::default();
            while let Some(item) = items.next_element()? {
                if !self.0(&mut container, item) {
                    return Err(A::Error::custom("the saved state does not fit the storage"));
                }
            }
            Ok(container)
        }
    }

    deserializer.deserialize_seq(Collector(push, PhantomData))
}

/// Serializes whatever an iterator of known length yields.
pub(super) struct Sequence<F>(pub F);

impl<I: Iterator<Item: Serialize>, F: Fn() -> (usize, I)> Serialize for Sequence<F> {
    fn serialize<W: Serializer>(&self, serializer: W) -> Result<W::Ok, W::Error> {
        use serde::ser::SerializeSeq;
        let (len, mut items) = self.0();
        let mut sequence = serializer.serialize_seq(Some(len))?;
        items.try_for_each(|item| sequence.serialize_element(&item))?;
        sequence.end()
    }
}
