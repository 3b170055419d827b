use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::list::{Sequence, collect};
use super::{Buffer, Storage, item_cost};
use crate::{Full, Held, block_bytes};

/// A ring up to this long keeps exactly the slots that it once needed, so emptying and refilling
/// it costs nothing. A longer one follows its length up and down.
const SMALL: usize = 32;

/// A queue that knows what it holds in bytes.
///
/// ```
/// use weir_core::{Full, Inline, Ring};
///
/// let mut ring = Ring::<u16, Inline<2>>::default();
/// assert_eq!((ring.push(1), ring.push(2), ring.push(3)), (Ok(()), Ok(()), Err(Full(3))));
/// assert_eq!(ring.pop(), Some(1));
/// ```
pub struct Ring<T, S: Storage> {
    slots: S::Buffer<T>,
    head: u32,
    len: u32,
    /// The greatest length so far, but at most `SMALL + 1`.
    peak: u8,
    /// The slots that it may have at this length, and what the items own.
    bytes: usize,
}

impl<T, S: Storage> Default for Ring<T, S> {
    fn default() -> Self {
        Ring { slots: Default::default(), head: 0, len: 0, peak: 0, bytes: 0 }
    }
}

impl<T, S: Storage> Ring<T, S> {
    /// How many items it holds.
    #[inline]
    pub fn len(&self) -> usize {
        self.len as usize
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether the storage can take `count` more.
    pub fn has_room_for(&self, count: usize) -> bool {
        self.len() + count <= S::CAPACITY.min(u32::MAX as usize / 2)
    }

    /// The item `index` places after the oldest.
    #[inline]
    pub fn get(&self, index: usize) -> Option<&T> {
        (index < self.len()).then(|| &self.slots[self.slot(index)])
    }

    /// The newest item.
    #[inline]
    pub fn last(&self) -> Option<&T> {
        self.get(self.len().wrapping_sub(1))
    }

    /// The items, oldest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &T> + ExactSizeIterator {
        (0..self.len()).map(|index| &self.slots[self.slot(index)])
    }

    #[inline]
    fn slot(&self, index: usize) -> usize {
        let slot = self.head as usize + index;
        if slot >= self.slots.len() { slot - self.slots.len() } else { slot }
    }

    fn allowed_slots(&self) -> usize {
        match usize::from(self.peak) {
            peak @ ..=SMALL => peak,
            _ => self.len().max(SMALL) * 3 / 2,
        }
    }
}

impl<T: Default + Held, S: Storage> Ring<T, S> {
    #[inline]
    fn set_len(&mut self, len: u32, peak: u8) {
        let slot_bytes = |ring: &Self| block_bytes(ring.allowed_slots() * item_cost::<T, S>());
        if peak == self.peak && usize::from(peak) <= SMALL {
            self.len = len;
            return;
        }
        self.bytes -= slot_bytes(self);
        (self.len, self.peak) = (len, peak);
        self.bytes += slot_bytes(self);
    }

    /// Adds the newest item.
    pub fn push(&mut self, item: T) -> Result<(), Full<T>> {
        if self.len() == self.slots.len() {
            if !self.has_room_for(1) {
                return Err(Full(item));
            }
            self.resize(if self.len() < SMALL { self.len() + 1 } else { self.len() * 5 / 4 });
        }
        self.bytes += item.heap_bytes();
        let slot = self.slot(self.len());
        self.slots[slot] = item;
        self.set_len(self.len + 1, self.peak.max((self.len() + 1).min(SMALL + 1) as u8));
        Ok(())
    }

    /// Takes the oldest item.
    pub fn pop(&mut self) -> Option<T> {
        self.get(0)?;
        let slot = self.slot(0);
        self.head = self.slot(1) as u32;
        Some(self.vacate(slot))
    }

    /// Takes the newest item.
    pub fn pop_last(&mut self) -> Option<T> {
        let slot = self.slot(self.len().checked_sub(1)?);
        Some(self.vacate(slot))
    }

    /// Changes an item in place, keeping the count of bytes right.
    #[inline]
    pub fn update<R>(&mut self, index: usize, change: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.get(index)?;
        let slot = self.slot(index);
        let item = &mut self.slots[slot];
        self.bytes -= item.heap_bytes();
        let result = change(item);
        self.bytes += item.heap_bytes();
        Some(result)
    }

    /// Changes one item with the help of another.
    pub(crate) fn update_from<R>(
        &mut self,
        target: usize,
        source: usize,
        change: impl FnOnce(&mut T, &T) -> R,
    ) {
        let slots = [self.slot(target), self.slot(source)];
        if target.max(source) < self.len()
            && let Ok([target, source]) = self.slots.get_disjoint_mut(slots)
        {
            self.bytes -= target.heap_bytes();
            change(target, source);
            self.bytes += target.heap_bytes();
        }
    }

    /// Costs as many moves as there are items after `index`.
    pub(crate) fn insert(&mut self, index: usize, item: T) -> Result<(), Full<T>> {
        self.push(item)?;
        (index + 1..self.len()).rev().for_each(|at| self.swap(at - 1, at));
        Ok(())
    }

    pub(crate) fn remove(&mut self, index: usize) -> Option<T> {
        self.get(index)?;
        (index + 1..self.len()).for_each(|at| self.swap(at - 1, at));
        self.pop_last()
    }

    /// Drops every item.
    pub fn clear(&mut self) {
        while self.pop().is_some() {}
    }

    pub(crate) fn swap(&mut self, left: usize, right: usize) {
        let (left, right) = (self.slot(left), self.slot(right));
        self.slots.swap(left, right);
    }

    fn vacate(&mut self, slot: usize) -> T {
        let item = core::mem::take(&mut self.slots[slot]);
        self.bytes -= item.heap_bytes();
        self.set_len(self.len - 1, self.peak);
        if self.slots.len() > self.allowed_slots() {
            self.resize(self.allowed_slots().min(self.len().max(SMALL) * 5 / 4));
        }
        item
    }

    #[cold]
    fn resize(&mut self, slots: usize) {
        self.slots.rotate_left(core::mem::take(&mut self.head) as usize);
        self.slots.truncate(slots);
        self.slots.set_capacity(slots);
        while self.slots.len() < slots && self.slots.push(T::default()).is_ok() {}
    }
}

impl<T: Default + Held, S: Storage> Held for Ring<T, S> {
    #[inline]
    fn heap_bytes(&self) -> usize {
        self.bytes
    }

    fn shed(&mut self) -> bool {
        self.len() > 1 && self.pop().is_some()
    }
}

impl<T: Serialize, S: Storage> Serialize for Ring<T, S> {
    fn serialize<W: Serializer>(&self, serializer: W) -> Result<W::Ok, W::Error> {
        (self.peak, Sequence(|| (self.len(), self.iter()))).serialize(serializer)
    }
}

impl<'de, T: Deserialize<'de> + Default + Held, S: Storage> Deserialize<'de> for Ring<T, S> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Items<T, S: Storage>(Ring<T, S>);

        impl<'de, T: Deserialize<'de> + Default + Held, S: Storage> Deserialize<'de> for Items<T, S> {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                collect(deserializer, |ring: &mut Ring<T, S>, item| ring.push(item).is_ok()).map(Items)
            }
        }

        let (peak, Items(mut ring)) = <(u8, Items<T, S>)>::deserialize(deserializer)?;
        ring.set_len(ring.len, ring.peak.max(peak));
        Ok(ring)
    }
}
