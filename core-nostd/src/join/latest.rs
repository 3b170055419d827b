use serde::{Deserialize, Serialize};

use crate::storage::Room;
use crate::{Held, Key, Lookup, Losses, Storage, Table};

/// The limits of a [`Latest`]. They may differ from call to call.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LatestSettings {
    /// A value that was set at `t` is gone from `t + max_age_ms` on.
    pub max_age_ms: Option<i64>,
    /// Past this, the key that was set least recently goes.
    pub limit_bytes: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Dated<T> {
    set_ms: i64,
    value: T,
}

impl<T> Dated<T> {
    fn lapses_at(&self, settings: &LatestSettings) -> Option<i64> {
        Some(self.set_ms.saturating_add(settings.max_age_ms?))
    }

    #[inline]
    fn has_lapsed(&self, now_ms: i64, settings: &LatestSettings) -> bool {
        self.lapses_at(settings).is_some_and(|end| end <= now_ms)
    }
}

impl<T: Held> Held for Dated<T> {
    fn nominal_bytes() -> usize {
        8 + T::nominal_bytes().next_multiple_of(8)
    }

    fn heap_bytes(&self) -> usize {
        self.value.heap_bytes()
    }
}

/// The latest value of each key. Only setting a key counts as its use, so looking one up changes nothing.
#[derive(Serialize, Deserialize)]
#[serde(bound(serialize = "K: Serialize, T: Serialize"))]
#[serde(bound(deserialize = "K: Key + Deserialize<'de>, T: Held + Deserialize<'de>"))]
pub struct Latest<K, T, S: Storage> {
    entries: Table<K, Dated<T>, S>,
}

impl<K, T, S: Storage> Default for Latest<K, T, S> {
    fn default() -> Self {
        Latest { entries: Table::default() }
    }
}

impl<K: Key, T: Held + Default, S: Storage> Latest<K, T, S> {
    /// How many keys it holds.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The value of a key, unless it has lapsed.
    #[inline]
    pub fn get(&self, key: &(impl Lookup<K> + ?Sized), now_ms: i64, settings: &LatestSettings) -> Option<&T> {
        let entry = self.entries.lookup(key)?;
        (!entry.has_lapsed(now_ms, settings)).then_some(&entry.value)
    }

    /// Lets `fill` write a key's value. `evicted` gets each key that the limit pushes out.
    pub fn set(
        &mut self,
        key: &(impl Lookup<K> + ?Sized),
        fill: impl FnOnce(&mut T),
        (now_ms, settings): (i64, &LatestSettings),
        losses: &mut Losses,
        mut evicted: impl FnMut(K),
    ) {
        let limit = usize::try_from(settings.limit_bytes).unwrap_or(usize::MAX);
        let evicted = |_, key, _| evicted(key);
        let room = &mut Room { limit, losses, is_spent: |_: &Dated<T>| false, evicted };
        self.entries.with_room(key, room, |_, entry| {
            entry.set_ms = now_ms;
            fill(&mut entry.value);
        });
    }

    /// Takes out the key that was set least recently.
    pub fn pop(&mut self) -> Option<(K, T)> {
        let (key, entry) = self.entries.remove(self.entries.oldest()?)?;
        Some((key, entry.value))
    }

    /// When that key lapses.
    pub fn deadline(&self, settings: &LatestSettings) -> Option<i64> {
        self.entries.get(self.entries.oldest()?)?.1.lapses_at(settings)
    }

    /// Whether some value was set after `now_ms`, as it is when the clock has been put back.
    pub fn is_ahead_of(&self, now_ms: i64) -> bool {
        self.entries.iter().any(|(.., entry)| entry.set_ms > now_ms)
    }

    /// Takes such values to have been set at `now_ms`. One from a wrong year would otherwise never lapse.
    pub fn realign(&mut self, now_ms: i64) {
        for slot in 0..self.entries.slots() {
            let handle = Table::<K, Dated<T>, S>::handle_at(slot);
            self.entries.update(handle, |_, entry| entry.set_ms = entry.set_ms.min(now_ms));
        }
    }

    /// The entries from a place on, each with its place. A key keeps its place for as long as it is held,
    /// so a listing can be taken in parts while values are being set.
    pub fn iter_from(&self, first: usize) -> impl Iterator<Item = (usize, &K, &T)> {
        (first..self.entries.slots()).filter_map(|slot| {
            let (key, entry) = self.entries.get(Table::<K, Dated<T>, S>::handle_at(slot))?;
            Some((slot, key, &entry.value))
        })
    }
}

impl<K: Key, T: Held, S: Storage> Held for Latest<K, T, S> {
    fn heap_bytes(&self) -> usize {
        self.entries.heap_bytes()
    }
}
