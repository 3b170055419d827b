//! Keeps a [`Band`] of the sealed slices for each exact percentile of a track, in its cell of `back`.
//!
//! A band only saves time. It is not saved and does not count against a limit, so that it changes no
//! result. It takes less than a sixteenth of what its slices count for.

use core::ops::Range;

use super::Track;
use crate::aggregate::{Accumulator, Aggregate, Band};
use crate::storage::List;
use crate::{Datum, Number, Storage};

/// A shorter window is quick to go through.
const LEAST_SLICES: usize = 32;
const SLICES_A_BAND_VALUE: usize = 8;
/// In a longer band, making room for a value would cost more than it saves.
const MOST_BAND_VALUES: usize = 8192;

impl<V: Datum, S: Storage> Track<V, S> {
    fn band(&self, lane: usize) -> Option<&Band<S>> {
        match self.back.get(lane) {
            Some(Accumulator::Band(band)) => Some(band),
            _ => None,
        }
    }

    fn numbers(&self, lane: usize, slices: Range<usize>) -> impl Iterator<Item = Number> {
        let width = self.width();
        slices.filter_map(move |at| self.cells.get(at * width + lane)).flat_map(Accumulator::numbers)
    }

    /// Shows each number of some slices to the lane's band, if it has one.
    fn update_band(&mut self, lane: usize, slices: Range<usize>, change: fn(&mut Band<S>, Number)) {
        if self.band(lane).is_some()
            && let Some(Accumulator::Band(mut band)) = self.back.update(lane, core::mem::take)
        {
            self.numbers(lane, slices).for_each(|number| change(&mut band, number));
            self.back.update(lane, |cell| *cell = Accumulator::Band(band));
        }
    }

    /// Brings the lane's band up to date, after the sealed slices have grown from `old`.
    #[inline(never)]
    pub(super) fn seal_band(&mut self, lane: usize, old: usize, fraction: f64) {
        let sealed = self.sealed as usize;
        self.update_band(lane, old..sealed, Band::add);
        if sealed < LEAST_SLICES || self.band(lane).is_some_and(|band| band.percentile(fraction).is_some()) {
            return;
        }
        self.forget_band(lane);
        let mut numbers = List::<_, S>::default();
        if self.numbers(lane, 0..sealed).all(|number| numbers.push(number).is_ok()) {
            let capacity = (sealed / SLICES_A_BAND_VALUE).min(MOST_BAND_VALUES);
            let band = Band::around(&mut numbers, fraction, capacity);
            self.back.update(lane, |cell| *cell = Accumulator::Band(band));
        }
    }

    /// For the oldest slice, before it is dropped.
    pub(super) fn take_oldest_from_band(&mut self, lane: usize) {
        let Some(band) = self.band(lane) else { return };
        let is_too_large = band.capacity() * SLICES_A_BAND_VALUE > 2 * self.sealed as usize;
        if is_too_large {
            self.forget_band(lane);
        } else {
            self.update_band(lane, 0..1.min(self.sealed as usize), Band::remove);
        }
    }

    pub(super) fn forget_band(&mut self, lane: usize) {
        if self.band(lane).is_some() {
            self.back.update(lane, |cell| *cell = Accumulator::Empty);
        }
    }

    /// The percentile of all the sealed slices, if the lane's band has it.
    pub(super) fn band_result(&self, aggregate: &Aggregate, lane: usize) -> Option<Accumulator<V, S>> {
        let Aggregate::Percentile(fraction) = aggregate else { return None };
        let number = self.band(lane)?.percentile(*fraction)?;
        Some(Accumulator::Pick(0, number.into(), V::default()))
    }
}
