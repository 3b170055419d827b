use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::list::Sequence;
use super::{List, Storage, item_cost};
use crate::{Full, Held, Key, Lookup, Losses};

/// Names an entry of a [`Table`] until it is removed, across save and restore too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Handle(u32);

impl Handle {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

const NONE: u32 = u32::MAX;
/// The hash and the three links of a slot.
const LINK_BYTES: usize = 16;
/// An entry's share of the buckets, and of the lists in which a window puts its keys in order.
const INDEX_BYTES: usize = 40;

struct Slot<K, T> {
    entry: Option<(K, T)>,
    hash: u32,
    /// The next slot in the same bucket or, for a free slot, the next free one.
    chain: u32,
    older: u32,
    newer: u32,
}

/// State for each key, in order of last use.
///
/// ```
/// use weir_core::{Inline, Losses, Table};
///
/// let (mut counts, mut losses) = (Table::<u8, u32, Inline<2>>::default(), Losses::default());
/// for unit in [1, 2, 1, 3] {
///     counts.with(&unit, usize::MAX, &mut losses, |count| *count += 1);
/// }
/// // Unit 2 was the least recently used when unit 3 needed room.
/// assert_eq!((counts.lookup(&1), counts.lookup(&2), losses.keys), (Some(&2), None, 1));
/// ```
pub struct Table<K, T, S: Storage> {
    slots: List<Slot<K, T>, S>,
    buckets: List<u32, S>,
    oldest: u32,
    newest: u32,
    free: u32,
    len: u32,
    owned_bytes: usize,
}

impl<K, T, S: Storage> Default for Table<K, T, S> {
    fn default() -> Self {
        let (slots, buckets) = Default::default();
        Table { slots, buckets, oldest: NONE, newest: NONE, free: NONE, len: 0, owned_bytes: 0 }
    }
}

impl<K, T, S: Storage> Table<K, T, S> {
    /// How many keys it holds.
    pub fn len(&self) -> usize {
        self.len as usize
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The key and state behind a handle.
    pub fn get(&self, handle: Handle) -> Option<(&K, &T)> {
        self.slots.get(handle.index())?.entry.as_ref().map(|(key, state)| (key, state))
    }

    /// The least recently used entry.
    pub fn oldest(&self) -> Option<Handle> {
        (self.oldest != NONE).then_some(Handle(self.oldest))
    }

    /// The entry that was used next after this one.
    pub fn newer(&self, handle: Handle) -> Option<Handle> {
        Some(Handle(self.slots.get(handle.index())?.newer)).filter(|newer| newer.0 != NONE)
    }

    /// The entries, least recently used first.
    pub fn iter(&self) -> impl Iterator<Item = (Handle, &K, &T)> {
        core::iter::successors(self.oldest(), |handle| self.newer(*handle))
            .filter_map(|handle| self.get(handle).map(|(key, state)| (handle, key, state)))
    }

    /// How many slots it has, in use or free.
    pub(crate) fn slots(&self) -> usize {
        self.slots.len()
    }

    /// The handle of a slot, which need not be in use.
    pub(crate) fn handle_at(slot: usize) -> Handle {
        Handle(slot as u32)
    }

    /// What a table takes for `slots` entries, apart from what they own. Freed slots are reused,
    /// not returned, so they go on counting.
    pub const fn bytes_for(slots: usize) -> usize {
        List::<Slot<K, T>, S>::bytes_for(slots) + slots * INDEX_BYTES
    }

    fn unlink(&mut self, at: u32) {
        let Slot { older, newer, .. } = self.slots[at as usize];
        self.join(older, newer);
    }

    fn join(&mut self, older: u32, newer: u32) {
        match self.slots.get_mut(older as usize) {
            Some(slot) => slot.newer = newer,
            None => self.oldest = newer,
        }
        match self.slots.get_mut(newer as usize) {
            Some(slot) => slot.older = older,
            None => self.newest = older,
        }
    }

    fn link_as_newest(&mut self, at: u32) {
        self.join(self.newest, at);
        self.join(at, NONE);
    }

    /// Makes an entry the first to go.
    pub(crate) fn demote(&mut self, handle: Handle) {
        if self.get(handle).is_some() {
            self.unlink(handle.0);
            self.join(handle.0, self.oldest);
            self.join(NONE, handle.0);
        }
    }

    fn bucket(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.buckets.len() as u64) >> 32) as usize
    }

    fn chain_in(&mut self, at: u32) {
        let bucket = self.bucket(self.slots[at as usize].hash);
        self.slots[at as usize].chain = core::mem::replace(&mut self.buckets[bucket], at);
    }

    fn rebuild_buckets(&mut self) {
        self.buckets.truncate(0);
        self.buckets.resize_with(2 * self.slots.len(), || NONE);
        for at in 0..self.slots.len() {
            if self.slots[at].entry.is_some() {
                self.chain_in(at as u32);
            }
        }
    }
}

impl<K: Key, T: Held, S: Storage> Table<K, T, S> {
    /// [`bytes_for`](Self::bytes_for), at the storage's costs.
    #[inline]
    pub(crate) fn cost_of(slots: usize) -> usize {
        if !S::NOMINAL_COSTS {
            return Self::bytes_for(slots);
        }
        let slot_bytes = item_cost::<K, S>() + item_cost::<T, S>() + LINK_BYTES;
        List::<Slot<K, T>, S>::cost_of(slots, slot_bytes) + slots * INDEX_BYTES
    }

    /// The handle of a key. Looking does not count as use.
    #[inline]
    pub fn find(&self, key: &(impl Lookup<K> + ?Sized)) -> Option<Handle> {
        let hash = key.key_digest() as u32;
        let mut at = *self.buckets.get(self.bucket(hash))?;
        loop {
            let slot = self.slots.get(at as usize)?;
            if slot.hash == hash && slot.entry.as_ref().is_some_and(|(known, _)| key.is_key(known)) {
                return Some(Handle(at));
            }
            at = slot.chain;
        }
    }

    /// The state of a key.
    pub fn lookup(&self, key: &(impl Lookup<K> + ?Sized)) -> Option<&T> {
        self.get(self.find(key)?).map(|(_, state)| state)
    }

    /// Adds a key that the table does not hold, as the most recently used.
    pub fn insert(&mut self, key: K, state: T) -> Result<Handle, Full<(K, T)>> {
        if self.free == NONE {
            if self.slots.push(Slot { entry: None, hash: 0, chain: NONE, older: NONE, newer: NONE }).is_err()
            {
                return Err(Full((key, state)));
            }
            self.free = self.slots.len() as u32 - 1;
            if self.buckets.len() < self.slots.len() {
                self.rebuild_buckets();
            }
        }
        let at = self.free;
        let slot = &mut self.slots[at as usize];
        self.owned_bytes += key.heap_bytes() + state.heap_bytes();
        (self.free, slot.hash) = (slot.chain, key.digest() as u32);
        slot.entry = Some((key, state));
        self.len += 1;
        self.chain_in(at);
        self.link_as_newest(at);
        Ok(Handle(at))
    }

    /// Takes an entry out.
    pub fn remove(&mut self, handle: Handle) -> Option<(K, T)> {
        let slot = self.slots.get_mut(handle.index())?;
        let (key, state) = slot.entry.take()?;
        let (hash, next) = (slot.hash, core::mem::replace(&mut slot.chain, self.free));
        let bucket = self.bucket(hash);
        let mut at = self.buckets[bucket];
        if at == handle.0 {
            self.buckets[bucket] = next;
        } else {
            while self.slots[at as usize].chain != handle.0 {
                at = self.slots[at as usize].chain;
            }
            self.slots[at as usize].chain = next;
        }
        self.unlink(handle.0);
        self.free = handle.0;
        self.len -= 1;
        self.owned_bytes -= key.heap_bytes() + state.heap_bytes();
        Some((key, state))
    }

    /// Changes an entry's state, keeping the count of bytes right.
    #[inline]
    pub fn update<R>(&mut self, handle: Handle, change: impl FnOnce(&K, &mut T) -> R) -> Option<R> {
        let (key, state) = self.slots.get_mut(handle.index())?.entry.as_mut()?;
        self.owned_bytes -= state.heap_bytes();
        let result = change(key, state);
        self.owned_bytes += state.heap_bytes();
        Some(result)
    }

    /// Makes an entry that has grown in an update shed values until the table fits `limit` again.
    pub(crate) fn trim(&mut self, handle: Handle, limit: usize, losses: &mut Losses) {
        if self.is_nearly_full(limit) {
            self.update(handle, |_, state| state.drop_shortcuts());
        }
        while self.heap_bytes() > limit && self.update(handle, |_, state| state.shed()) == Some(true) {
            losses.values += 1;
        }
    }

    /// Above seven eighths of the limit, entries drop what they keep only for speed. Otherwise one key's
    /// cached totals could force another key's rows out.
    #[inline]
    fn is_nearly_full(&self, limit: usize) -> bool {
        self.heap_bytes() > limit - limit / 8
    }
}

/// What happens to entries when room is needed.
pub(crate) struct Room<'a, P, E> {
    pub limit: usize,
    pub losses: &'a mut Losses,
    /// Whether a state holds nothing that matters any more. Such a state goes without loss, and
    /// its buffers serve the next new key.
    pub is_spent: P,
    /// Receives each entry that still mattered.
    pub evicted: E,
}

impl<K: Key, T: Held + Default, S: Storage> Table<K, T, S> {
    /// Runs `change` on a key's state, which starts as the default, and then keeps to `limit` bytes.
    ///
    /// A new key takes the place of the least recently used. A state that has grown sheds its own
    /// oldest values, unless it is among the small ones.
    #[inline]
    pub fn with<R>(
        &mut self,
        key: &(impl Lookup<K> + ?Sized),
        limit: usize,
        losses: &mut Losses,
        change: impl FnOnce(&mut T) -> R,
    ) -> R {
        let room = &mut Room { limit, losses, is_spent: |_: &T| false, evicted: |_, _, _| {} };
        self.with_room(key, room, |_, state| change(state))
    }

    #[inline]
    pub(crate) fn with_room<R>(
        &mut self,
        key: &(impl Lookup<K> + ?Sized),
        room: &mut Room<impl Fn(&T) -> bool, impl FnMut(Handle, K, T)>,
        change: impl FnOnce(Handle, &mut T) -> R,
    ) -> R {
        let found = self.find(key).inspect(|handle| {
            self.unlink(handle.0);
            self.link_as_newest(handle.0);
        });
        let is_new = found.is_none();
        let Some(handle) = found.or_else(|| self.admit(key.to_key(), room)) else {
            room.losses.keys += 1;
            return change(Handle(NONE), &mut T::default());
        };
        let result = self.update(handle, |_, state| change(handle, state)).expect("the entry was just found");
        if self.is_nearly_full(room.limit) {
            self.enforce(handle, is_new, room);
        }
        result
    }

    #[inline(never)]
    fn admit(
        &mut self,
        key: K,
        room: &mut Room<impl Fn(&T) -> bool, impl FnMut(Handle, K, T)>,
    ) -> Option<Handle> {
        let spent =
            self.oldest().filter(|oldest| self.get(*oldest).is_some_and(|(_, state)| (room.is_spent)(state)));
        let state = spent.and_then(|spent| self.remove(spent)).map(|(_, state)| state).unwrap_or_default();
        // Slots are never given back, so they must leave some of the limit for what entries own.
        let grown = Self::cost_of(self.slots.len() + 1);
        let may_grow = self.slots.len() < S::CAPACITY && grown <= room.limit - room.limit / 8;
        if self.free == NONE
            && !(may_grow && grown + self.owned_bytes <= room.limit)
            && let Some(oldest) = self.oldest()
        {
            self.evict(oldest, room);
        }
        self.insert(key, state).ok()
    }

    #[cold]
    fn enforce(
        &mut self,
        current: Handle,
        is_new: bool,
        room: &mut Room<impl Fn(&T) -> bool, impl FnMut(Handle, K, T)>,
    ) {
        self.update(current, |_, state| state.drop_shortcuts());
        while self.heap_bytes() > room.limit
            && let Some(oldest) = self.oldest()
        {
            let own = self.get(current).map_or(0, |(key, state)| key.heap_bytes() + state.heap_bytes());
            let fits_alone = own + Self::cost_of(self.slots.len()) <= room.limit;
            let is_large = !is_new && own >= self.owned_bytes / self.len() / 2;
            let oldest_is_spent = self.get(oldest).is_some_and(|(_, state)| (room.is_spent)(state));
            if oldest_is_spent {
                self.remove(oldest);
            } else if (is_large || !fits_alone) && self.update(current, |_, state| state.shed()) == Some(true)
            {
                room.losses.values += 1;
            } else {
                // One value that is too large for the limit must not cost every other key its state.
                self.evict(if !fits_alone && own > 0 { current } else { oldest }, room);
            }
        }
        if self.is_empty() {
            // The slots alone may be over a limit that has been lowered.
            *self = Self::default();
        }
    }

    fn evict(&mut self, handle: Handle, room: &mut Room<impl Fn(&T) -> bool, impl FnMut(Handle, K, T)>) {
        if let Some((key, state)) = self.remove(handle) {
            room.losses.keys += 1;
            (room.evicted)(handle, key, state);
        }
    }
}

impl<K: Key, T: Held, S: Storage> Held for Table<K, T, S> {
    fn heap_bytes(&self) -> usize {
        Self::cost_of(self.slots.len()) + self.owned_bytes
    }

    fn shed(&mut self) -> bool {
        self.len > 1 && self.remove(Handle(self.oldest)).is_some()
    }
}

/// Saved as every slot's entry, then the handles in order of use.
impl<K: Serialize, T: Serialize, S: Storage> Serialize for Table<K, T, S> {
    fn serialize<W: Serializer>(&self, serializer: W) -> Result<W::Ok, W::Error> {
        let order = Sequence(|| (self.len(), self.iter().map(|(handle, ..)| handle)));
        (&self.slots, order).serialize(serializer)
    }
}

impl<K: Serialize, T: Serialize> Serialize for Slot<K, T> {
    fn serialize<W: Serializer>(&self, serializer: W) -> Result<W::Ok, W::Error> {
        self.entry.serialize(serializer)
    }
}

impl<'de, K: Key + Deserialize<'de>, T: Deserialize<'de>> Deserialize<'de> for Slot<K, T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let entry = Option::<(K, T)>::deserialize(deserializer)?;
        let hash = entry.as_ref().map_or(0, |(key, _)| key.digest() as u32);
        Ok(Slot { entry, hash, chain: NONE, older: NONE, newer: NONE })
    }
}

impl<'de, K: Key + Deserialize<'de>, T: Held + Deserialize<'de>, S: Storage> Deserialize<'de>
    for Table<K, T, S>
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (slots, order) = <(List<Slot<K, T>, S>, List<Handle, S>)>::deserialize(deserializer)?;
        let mut table = Table { slots, ..Table::default() };
        for handle in order.iter() {
            let is_unlinked = table.newer(*handle).is_none() && table.newest != handle.0;
            let (key, state) =
                table.get(*handle).filter(|_| is_unlinked).ok_or(D::Error::custom("a bad handle"))?;
            table.owned_bytes += key.heap_bytes() + state.heap_bytes();
            table.len += 1;
            table.link_as_newest(handle.0);
        }
        if table.slots.iter().filter(|slot| slot.entry.is_some()).count() != table.len() {
            return Err(D::Error::custom("an entry is missing from the order"));
        }
        for (at, slot) in table.slots.iter_mut().enumerate().filter(|(_, slot)| slot.entry.is_none()) {
            slot.chain = core::mem::replace(&mut table.free, at as u32);
        }
        table.rebuild_buckets();
        Ok(table)
    }
}
