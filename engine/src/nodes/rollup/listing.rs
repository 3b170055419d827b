//! A rollup's keys in order, for views that take them a page at a time.

use std::ops::Range;

use weir_core::Held;

use crate::value::Value;

/// A page ends once its keys take this much. As JSON they may take six times more.
const PAGE_BYTES: usize = 128 << 10;

/// A stretch of the sorted keys, kept between pages. Sorting for each page would be quadratic.
#[derive(Default)]
pub struct Listing {
    /// The place of `keys[0]` among all the keys.
    first: usize,
    keys: Vec<Value>,
    pub total: usize,
}

impl Listing {
    /// The keys at these places, or the first of them if they are long. The first page always looks
    /// afresh. `keep_bytes` bounds what is kept for the next.
    pub fn page<'a>(
        &mut self,
        places: Range<usize>,
        all: impl Iterator<Item = &'a Value>,
        keep_bytes: usize,
    ) -> Vec<Value> {
        if places.is_empty() {
            return Vec::new();
        }
        if places.start == 0 || !(self.first..self.first + self.keys.len()).contains(&places.start) {
            let mut sorted: Vec<&Value> = all.collect();
            sorted.sort_unstable();
            self.total = sorted.len();
            self.first = places.start;
            self.keys = within(sorted.into_iter().skip(places.start), keep_bytes);
        }
        let page = within(self.keys[places.start - self.first..].iter().take(places.len()), PAGE_BYTES);
        if places.start + page.len() == self.first + self.keys.len() {
            self.keys = Vec::new();
        }
        page
    }
}

fn size(key: &Value) -> usize {
    size_of::<Value>() + key.heap_bytes()
}

/// As many keys as fit, and one at least.
fn within<'a>(keys: impl Iterator<Item = &'a Value>, limit_bytes: usize) -> Vec<Value> {
    let mut taken = Vec::new();
    let mut bytes = 0;
    for key in keys {
        bytes += size(key);
        if bytes > limit_bytes && !taken.is_empty() {
            break;
        }
        taken.push(key.clone());
    }
    taken.shrink_to_fit();
    taken
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn pages_give_every_key_in_order_from_a_few_passes() {
        for (count, padding) in [(20_000, 5), (50, 40_000), (3, 500_000)] {
            let keys: Vec<_> =
                (0..count).map(|n| Value::text(format!("{n:05}") + &"x".repeat(padding))).collect();
            let keep_bytes = keys.iter().map(size).sum::<usize>() / 8;
            let visits = Cell::new(0);
            let mut listing = Listing::default();
            let mut listed = Vec::new();
            while listed.len() < count {
                let all = keys.iter().rev().inspect(|_| visits.update(|visits| visits + 1));
                listed.extend(listing.page(listed.len()..listed.len() + 100, all, keep_bytes));
                assert!(listing.keys.iter().map(size).sum::<usize>() <= keep_bytes);
            }
            assert!(listed == keys && listing.keys.is_empty());
            assert!(visits.get() <= 16 * count);
        }
    }
}
