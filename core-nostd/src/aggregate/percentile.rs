//! Exact percentiles: of any values at once, and of a sliding window without going through all of it.

use core::cmp::Ordering;

use crate::storage::List;
use crate::{Number, Storage};

/// Equal numbers of different kinds, such as 7 and 7.0, have an order too. So which of them is the
/// result does not depend on how it was found.
fn order(left: &Number, right: &Number) -> Ordering {
    let kind = |number: &Number| (number.integer().is_none(), number.to_f64().is_sign_positive());
    left.cmp(right).then_with(|| kind(left).cmp(&kind(right)))
}

/// Among `count` sorted values: the place at or below the percentile, and its share of the way to the next.
fn rank(count: usize, fraction: f64) -> Option<(usize, f64)> {
    let rank = fraction.clamp(0.0, 1.0) * count.checked_sub(1)? as f64;
    Some((rank as usize, rank - libm::floor(rank)))
}

fn interpolate(low: Number, high: Option<&Number>, share: f64) -> Option<Number> {
    match high {
        Some(high) if share > 0.0 => {
            Number::float(crate::sketch::between(low.to_f64(), high.to_f64(), share))
        }
        _ => Some(low.into_exact()),
    }
}

pub(super) fn percentile(numbers: &mut [Number], fraction: f64) -> Option<Number> {
    let (place, share) = rank(numbers.len(), fraction)?;
    let (_, low, above) = numbers.select_nth_unstable_by(place, order);
    interpolate(*low, above.iter().min_by(|left, right| order(left, right)), share)
}

/// A run of a window's sorted values around its percentile, with the counts of those on either side.
///
/// A value that enters or leaves the window mostly changes only a count, and moves the percentile by one
/// place at most. So a band lasts for many rows, and the cost of picking it out is spread over them.
pub(crate) struct Band<S: Storage> {
    sorted: List<Number, S>,
    capacity: u32,
    below: u32,
    above: u32,
}

/// An empty band knows nothing, and gives no result.
impl<S: Storage> Default for Band<S> {
    fn default() -> Self {
        Band { sorted: List::default(), capacity: 0, below: 0, above: 0 }
    }
}

impl<S: Storage> Band<S> {
    /// Takes up to `capacity` of the numbers, with the percentile in their middle.
    pub fn around(numbers: &mut [Number], fraction: f64, capacity: usize) -> Self {
        let Some((place, _)) = rank(numbers.len(), fraction) else { return Band::default() };
        let below = place.saturating_sub(capacity / 2);
        numbers.select_nth_unstable_by(below, order);
        let rest = &mut numbers[below..];
        let len = capacity.min(rest.len());
        rest.select_nth_unstable_by(len - 1, order);
        rest[..len].sort_unstable_by(order);
        let mut sorted = List::default();
        sorted.resize_with(capacity, || Number::ZERO);
        sorted.truncate(len);
        sorted.copy_from_slice(&rest[..len]);
        Band { sorted, capacity: capacity as u32, below: below as u32, above: (rest.len() - len) as u32 }
    }

    pub fn capacity(&self) -> usize {
        self.capacity as usize
    }

    pub fn add(&mut self, number: Number) {
        let (Some(first), Some(last)) = (self.sorted.first(), self.sorted.last()) else { return };
        // With nothing beyond it, an end of the band is free to grow.
        if self.below > 0 && order(&number, first).is_le() {
            self.below += 1;
        } else if self.above > 0 && order(&number, last).is_ge() {
            self.above += 1;
        } else {
            self.insert(number);
        }
    }

    /// If the band is full, its greatest value leaves it.
    fn insert(&mut self, number: Number) {
        let place = self.sorted.partition_point(|held| order(held, &number).is_le());
        if self.sorted.len() == self.capacity() || self.sorted.push(number).is_err() {
            self.above += 1;
        }
        if place < self.sorted.len() {
            let end = self.sorted.len() - 1;
            self.sorted.copy_within(place..end, place + 1);
            self.sorted[place] = number;
        }
    }

    /// Takes out a number that is in the window.
    pub fn remove(&mut self, number: Number) {
        let (Some(first), Some(last)) = (self.sorted.first(), self.sorted.last()) else { return };
        if order(&number, first).is_lt() {
            self.below -= 1;
        } else if order(&number, last).is_gt() {
            self.above -= 1;
        } else {
            let place = self.sorted.partition_point(|held| order(held, &number).is_lt());
            self.sorted.copy_within(place + 1.., place);
            self.sorted.truncate(self.sorted.len() - 1);
        }
    }

    /// `None` once the percentile has left the band.
    pub fn percentile(&self, fraction: f64) -> Option<Number> {
        let count = self.below as usize + self.sorted.len() + self.above as usize;
        let (place, share) = rank(count, fraction)?;
        let place = place.checked_sub(self.below as usize)?;
        let high = self.sorted.get(place + 1);
        if high.is_none() && share > 0.0 {
            return None;
        }
        interpolate(*self.sorted.get(place)?, high, share)
    }
}
