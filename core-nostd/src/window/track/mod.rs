mod bands;

use core::ops::Range;

use serde::{Deserialize, Serialize};

use crate::aggregate::{Accumulator, Aggregate, Arguments};
use crate::{Datum, Held, Ring, Storage};

/// The rows of one key, as slices in order of position, with an accumulator for each slice and
/// aggregate. Every kind of window keeps its rows in these.
///
/// A slice is a run of rows that enter and leave windows together: all of a tumbling window, or one
/// row of a sliding one. Small aggregates slide in amortised constant time with two stacks, and
/// nothing is ever subtracted:
///
/// ```text
/// | front: each holds itself and the rest of the front | sealed: merged into `back` | open |
/// ```
///
/// Sketches are too large to keep a running total in every slice of the front, so a sketch's cell holds
/// its own slice alone. Running totals are kept only at every [`stride`] slices, and are called *marks*.
/// A result merges the cells up to the next mark, then that mark, then the sealed slices. Those are
/// merged one by one until there are more than a stride of them, and from then on into `back`.
/// Exact percentiles have [`bands`].
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(super) struct Track<V: Datum, S: Storage> {
    slices: Ring<Slice, S>,
    cells: Ring<Accumulator<V, S>, S>,
    /// Rows of one cell for each aggregate. Row 0 is the total of the sealed slices behind the front.
    /// Row n is mark n: the total of the last n strides of the front.
    back: Ring<Accumulator<V, S>, S>,
    front: u32,
    /// The end of the sealed slices.
    sealed: u32,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Slice {
    pub position: i64,
    /// The arrival number of its first row.
    pub order: u64,
}

impl Held for Slice {
    fn nominal_bytes() -> usize {
        16
    }
}

/// One row's contribution.
pub(super) struct Addition<'a, V> {
    pub aggregates: &'a [Aggregate],
    pub arguments: &'a [Arguments<V>],
    pub order: u64,
}

/// The slices from one mark to the next: enough that marks take less memory than the slices do.
fn stride<V>(aggregates: &[Aggregate]) -> usize {
    (aggregates.iter().map(Aggregate::sketch_bytes::<V>).sum::<usize>() / 64).max(16)
}

fn sketches(aggregates: &[Aggregate]) -> impl Iterator<Item = (usize, &Aggregate)> {
    aggregates.iter().enumerate().filter(|(_, aggregate)| aggregate.is_sketch())
}

impl<V: Datum, S: Storage> Default for Track<V, S> {
    fn default() -> Self {
        Track { slices: Ring::default(), cells: Ring::default(), back: Ring::default(), front: 0, sealed: 0 }
    }
}

impl<V: Datum, S: Storage> Track<V, S> {
    pub fn first(&self) -> Option<Slice> {
        self.slices.get(0).copied()
    }

    pub fn ends_before(&self, position: i64) -> bool {
        self.slices.last().is_none_or(|last| last.position < position)
    }

    /// Adds a row to the slice at `position`. Returns how many values or slices the storage lost.
    #[inline]
    pub fn add(&mut self, position: i64, row: &Addition<V>) -> u64 {
        if self.slices.last().is_some_and(|last| last.position == position) {
            return self.add_to(self.slices.len() - 1, row);
        }
        self.add_elsewhere(position, row)
    }

    #[inline(never)]
    fn add_elsewhere(&mut self, position: i64, row: &Addition<V>) -> u64 {
        let after = self.slices.iter().rposition(|slice| slice.position <= position).map_or(0, |at| at + 1);
        match after
            .checked_sub(1)
            .filter(|at| self.slices.get(*at).is_some_and(|slice| slice.position == position))
        {
            Some(at) => self.add_to(at, row),
            None => self.insert(after, position, row),
        }
    }

    /// Adds a row as a slice of its own, after all others.
    pub fn append(&mut self, position: i64, row: &Addition<V>) -> u64 {
        self.insert(self.slices.len(), position, row)
    }

    fn insert(&mut self, mut at: usize, position: i64, row: &Addition<V>) -> u64 {
        let (width, mut lost) = (row.aggregates.len(), 0);
        while !(self.slices.has_room_for(1) && self.cells.has_room_for(width)) {
            lost += 1;
            if at == 0 {
                return lost;
            }
            self.pop(|_, _| {});
            at -= 1;
        }
        // The loop has made room for all of these.
        let _ = self.slices.insert(at, Slice { position, order: row.order });
        for _ in 0..width {
            let _ = self.cells.insert(at * width, Accumulator::Empty);
        }
        // From three slices on it will be needed, and it must count against the limit before then.
        while self.slices.len() > 2 && self.back.len() < width && self.back.push(Accumulator::Empty).is_ok() {
        }
        if at < self.front as usize {
            self.absorb_next(at, row.aggregates);
            self.front += 1;
            self.keep_marks(0, width);
        }
        self.sealed += u32::from(at < self.sealed as usize);
        lost + self.add_to(at, row)
    }

    #[inline]
    fn add_to(&mut self, at: usize, row: &Addition<V>) -> u64 {
        let (width, mut lost) = (row.aggregates.len(), 0);
        for lane in 0..width.min(row.arguments.len()) {
            let (aggregate, arguments) = (&row.aggregates[lane], &row.arguments[lane]);
            if aggregate.accepts(arguments) != Some(true) {
                continue;
            }
            let add = |cell: &mut Accumulator<V, S>| cell.add(aggregate, row.order, arguments);
            lost += self.cells.update(at * width + lane, add).unwrap_or(0);
        }
        if lost > 0 {
            (0..width).for_each(|lane| self.forget_band(lane));
        }
        if at < self.sealed as usize {
            self.add_to_partials(at, row);
        }
        lost
    }

    /// A row that comes late must reach the partial results that hold its slice.
    #[inline(never)]
    fn add_to_partials(&mut self, at: usize, row: &Addition<V>) {
        let width = row.aggregates.len();
        for (lane, (aggregate, arguments)) in row.aggregates.iter().zip(row.arguments).enumerate() {
            if aggregate.accepts(arguments) != Some(true) {
                continue;
            }
            let add = |cell: &mut Accumulator<V, S>| cell.add(aggregate, row.order, arguments);
            if aggregate.is_small() {
                if at < self.front as usize {
                    for earlier in 0..at {
                        self.cells.update(earlier * width + lane, add);
                    }
                } else {
                    self.back.update(lane, add);
                }
            } else if aggregate.is_sketch() {
                let holders = match (self.front as usize).checked_sub(at + 1) {
                    Some(later) => later / stride::<V>(row.aggregates) + 1..self.marks(width) + 1,
                    None => 0..usize::from(self.has_back(lane)),
                };
                holders.for_each(|holder| _ = self.back.update(holder * width + lane, add));
            } else {
                self.back.update(lane, |cell| {
                    if let (Accumulator::Band(band), Some(number)) = (cell, arguments[0].number()) {
                        band.add(number);
                    }
                });
            }
        }
    }

    /// The cells of one slice.
    fn width(&self) -> usize {
        self.cells.len().checked_div(self.slices.len()).unwrap_or(0)
    }

    fn has_back(&self, lane: usize) -> bool {
        !matches!(self.back.get(lane), None | Some(Accumulator::Empty))
    }

    fn marks(&self, width: usize) -> usize {
        self.back.len().checked_div(width).unwrap_or(0).saturating_sub(1)
    }

    fn keep_marks(&mut self, count: usize, width: usize) {
        while self.back.len() > (count + 1) * width {
            self.back.pop_last();
        }
    }

    fn merged(
        &self,
        aggregates: &[Aggregate],
        lane: usize,
        slices: Range<usize>,
        total: &mut Accumulator<V, S>,
    ) {
        for cell in slices.filter_map(|at| self.cells.get(at * aggregates.len() + lane)) {
            total.merge(&aggregates[lane], cell);
        }
    }

    /// Brings the sketches' partial results up to date, after the sealed slices have grown from `old`.
    #[inline(never)]
    fn seal_sketches(&mut self, old: usize, is_new_front: bool, aggregates: &[Aggregate]) {
        let (width, stride) = (aggregates.len(), stride::<V>(aggregates));
        let (front, sealed) = (self.front as usize, self.sealed as usize);
        self.keep_marks(front / stride, width);
        for mark in (1..=front / stride).take_while(|_| is_new_front) {
            if self.back.len() != mark * width || !self.back.has_room_for(width) {
                break;
            }
            for (lane, aggregate) in aggregates.iter().enumerate() {
                let mut total = Accumulator::Empty;
                if aggregate.is_sketch() {
                    self.back
                        .get((mark - 1) * width + lane)
                        .into_iter()
                        .for_each(|later| _ = total.merge(aggregate, later));
                    self.merged(
                        aggregates,
                        lane,
                        front - mark * stride..front - (mark - 1) * stride,
                        &mut total,
                    );
                }
                let _ = self.back.push(total);
            }
        }
        for (lane, _) in sketches(aggregates) {
            let is_in_use = self.has_back(lane);
            if (is_in_use || sealed - front > stride)
                && let Some(mut back) = self.back.update(lane, core::mem::take)
            {
                self.merged(aggregates, lane, if is_in_use { old } else { front }..sealed, &mut back);
                self.back.update(lane, |cell| *cell = back);
            }
        }
    }

    fn absorb_next(&mut self, at: usize, aggregates: &[Aggregate]) {
        for (lane, aggregate) in aggregates.iter().enumerate().filter(|(_, aggregate)| aggregate.is_small()) {
            let cell = at * aggregates.len() + lane;
            self.cells.update_from(cell, cell + aggregates.len(), |cell, next| cell.merge(aggregate, next));
        }
    }

    /// Makes [`Self::result`] cover the slices before `end`, which must not fall from call to call.
    /// Returns how many there are.
    pub fn seal(&mut self, end: i64, aggregates: &[Aggregate]) -> usize {
        let old = self.sealed as usize;
        let mut sealed = old;
        while self.slices.get(sealed).is_some_and(|slice| slice.position < end) {
            sealed += 1;
        }
        self.sealed = sealed as u32;
        // A front of one slice holds only itself, so it can be built on afresh.
        let is_new_front = self.front <= 1;
        if is_new_front {
            self.empty_back(aggregates.len());
            (0..sealed.saturating_sub(1)).rev().for_each(|at| self.absorb_next(at, aggregates));
            self.front = self.sealed;
        } else if sealed > old {
            for (lane, aggregate) in
                aggregates.iter().enumerate().filter(|(_, aggregate)| aggregate.is_small())
            {
                for cell in (old..sealed).filter_map(|at| self.cells.get(at * aggregates.len() + lane)) {
                    self.back.update(lane, |back| back.merge(aggregate, cell));
                }
            }
        }
        if sketches(aggregates).next().is_some() {
            self.seal_sketches(old, is_new_front, aggregates);
        }
        for (lane, aggregate) in aggregates.iter().enumerate() {
            if let Aggregate::Percentile(fraction) = aggregate {
                self.seal_band(lane, old, *fraction);
            }
        }
        sealed
    }

    /// How many slices lie before `position`. Mostly none, since they have been dropped.
    pub fn count_before(&self, position: i64) -> usize {
        if self.first().is_none_or(|first| first.position >= position) {
            return 0;
        }
        let mut low = 0;
        let mut high = self.slices.len();
        while low < high {
            let middle = low.midpoint(high);
            if self.slices.get(middle).is_some_and(|slice| slice.position < position) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        low
    }

    /// One aggregate over the sealed slices, less the first `skip`.
    pub fn result(&self, aggregates: &[Aggregate], lane: usize, skip: usize) -> Accumulator<V, S> {
        let (aggregate, mut total) = (&aggregates[lane], Accumulator::Empty);
        if skip == 0
            && let Some(result) = self.band_result(aggregate, lane)
        {
            return result;
        }
        let (width, front, sealed) = (aggregates.len(), self.front as usize, self.sealed as usize);
        // The slices to merge one by one, the mark that follows them, and whether `back` has the rest.
        let (end, mark, has_back) = match skip < front {
            true if aggregate.is_small() => (skip + 1, 0, true),
            true if aggregate.is_sketch() => {
                let stride = stride::<V>(aggregates);
                let mark = ((front - skip) / stride).min(self.marks(width));
                (front - mark * stride, mark, self.has_back(lane))
            }
            _ => (front.max(skip), 0, false),
        };
        self.merged(aggregates, lane, skip..end.min(sealed), &mut total);
        let partials = [(mark > 0).then_some(mark * width + lane), has_back.then_some(lane)];
        for partial in partials.into_iter().flatten().filter_map(|at| self.back.get(at)) {
            total.merge(aggregate, partial);
        }
        if !has_back {
            self.merged(aggregates, lane, front.max(skip)..sealed, &mut total);
        }
        total
    }

    /// Drops the oldest slice, showing each of its cells to `evicted`. Only the cells of large
    /// aggregates hold that slice alone.
    pub fn pop(&mut self, mut evicted: impl FnMut(usize, Accumulator<V, S>)) {
        let width = self.width();
        (0..width).for_each(|lane| self.take_oldest_from_band(lane));
        for lane in 0..width {
            self.cells.pop().into_iter().for_each(|cell| evicted(lane, cell));
        }
        self.slices.pop();
        (self.front, self.sealed) = (self.front.saturating_sub(1), self.sealed.saturating_sub(1));
        if self.front == 0 {
            self.sealed = 0;
            self.empty_back(width);
        }
    }

    fn empty_back(&mut self, width: usize) {
        self.keep_marks(0, width);
        for lane in 0..self.back.len() {
            self.back.update(lane, |cell| *cell = Accumulator::Empty);
        }
    }

    #[inline]
    pub fn drop_before(&mut self, position: i64) {
        while self.first().is_some_and(|first| first.position < position) {
            self.pop(|_, _| {});
        }
    }

    pub fn slices(&self) -> usize {
        self.slices.len()
    }
}

impl<V: Datum, S: Storage> Held for Track<V, S> {
    fn nominal_bytes() -> usize {
        152
    }

    #[inline]
    fn heap_bytes(&self) -> usize {
        self.slices.heap_bytes() + self.cells.heap_bytes() + self.back.heap_bytes()
    }

    fn shed(&mut self) -> bool {
        let width = self.width();
        let mut shed = false;
        for lane in 0..width {
            if self.cells.update(lane, Accumulator::shed) == Some(true) {
                self.forget_band(lane);
                shed = true;
            }
        }
        if !shed && self.slices.len() > 1 {
            self.pop(|_, _| {});
            shed = true;
        }
        shed
    }

    fn drop_shortcuts(&mut self) {
        let width = self.width();
        self.keep_marks(0, width);
        for lane in 0..self.back.len() {
            if self.back.get(lane).is_some_and(Accumulator::is_large) {
                self.back.update(lane, |cell| *cell = Accumulator::Empty);
            }
        }
    }
}
