use serde::{Deserialize, Serialize};

use crate::storage::{List, item_cost};
use crate::{Datum, Held, Storage};

/// The counters of Misra and Gries (1982), in order of value.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(crate) struct Frequent<V: Datum, S: Storage> {
    counters: List<(V, u64), S>,
    capacity: u16,
    /// The most counters that there have been.
    peak: u16,
    owned_bytes: u32,
}

impl<V: Datum, S: Storage> Frequent<V, S> {
    pub fn new(capacity: usize) -> Self {
        let capacity = capacity.min(S::CAPACITY).try_into().unwrap_or(u16::MAX);
        Frequent { counters: List::default(), capacity, peak: 0, owned_bytes: 0 }
    }

    pub fn add(&mut self, value: &V, mut count: u64) {
        let search = |counters: &[(V, u64)]| counters.binary_search_by(|(known, _)| known.cmp(value));
        if let Ok(at) = search(&self.counters) {
            self.counters[at].1 += count;
            return;
        }
        if self.counters.len() >= self.capacity.into() {
            let least = self.counters.iter().map(|(_, count)| *count).fold(count, u64::min);
            self.subtract(least);
            count -= least;
        }
        if count > 0
            && let Err(at) = search(&self.counters)
            && self.counters.push((value.clone(), count)).is_ok()
        {
            self.counters[at..].rotate_right(1);
            self.owned_bytes += value.heap_bytes() as u32;
            self.peak = self.peak.max(self.counters.len() as u16);
        }
    }

    fn subtract(&mut self, count: u64) {
        let mut kept = 0;
        for at in 0..self.counters.len() {
            self.counters[at].1 -= count;
            if self.counters[at].1 > 0 {
                self.counters.swap(kept, at);
                kept += 1;
            }
        }
        self.counters.truncate(kept);
        self.owned_bytes = self.counters.iter().map(|(value, _)| value.heap_bytes() as u32).sum();
    }

    pub fn merge(&mut self, other: &Self) {
        other.counters.iter().for_each(|(value, count)| self.add(value, *count));
    }

    /// The most frequent first, and ties by ascending value.
    pub fn top(mut self, count: usize) -> V {
        self.counters.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        V::list(self.counters.iter().take(count).map(|(value, _)| value.clone()))
    }
}

impl<V: Datum, S: Storage> Held for Frequent<V, S> {
    fn heap_bytes(&self) -> usize {
        List::<(V, u64), S>::cost_of(self.peak.into(), item_cost::<(V, u64), S>()) + self.owned_bytes as usize
    }
}
