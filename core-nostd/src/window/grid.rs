use serde::{Deserialize, Serialize};

use super::groups::Groups;
use super::layout::{Layout, Stretch};
use super::{Context, Ending, GridShape, Late, Member, Span};
use crate::aggregate::Accumulator;
use crate::{Datum, Held, Storage};

/// Windows that end at fixed boundaries: tumbling, hopping, and OVER with EVERY.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(super) struct Grid<V: Datum, S: Storage> {
    groups: Groups<V, S>,
    /// Every boundary up to here has fired. `None` until the first row.
    watermark: Option<i64>,
    /// The next boundary that gives results.
    next: Option<i64>,
    /// Where the window that ends at `next` starts.
    next_start: i64,
    has_fired: bool,
    /// The greatest time among the rows that have joined since the last boundary.
    unreported: Option<i64>,
    /// Rows mostly fall into the same stretch as the row before.
    #[serde(skip)]
    stretch: Stretch,
}

impl<V: Datum, S: Storage> Default for Grid<V, S> {
    fn default() -> Self {
        let (groups, stretch) = Default::default();
        Grid {
            groups,
            watermark: None,
            next: None,
            next_start: 0,
            has_fired: false,
            unreported: None,
            stretch,
        }
    }
}

impl<V: Datum, S: Storage> Grid<V, S> {
    /// Notes a row's time. The first boundary follows the earliest row that was not late.
    #[inline]
    pub fn start(&mut self, time: i64, watermark: i64, layout: &Layout) {
        let Some(closed) = self.watermark else {
            self.watermark = Some(watermark.min(time));
            return self.set_next(layout.result_after(time), layout);
        };
        if !self.has_fired && !(self.stretch.start..self.stretch.end).contains(&time) {
            let first = layout
                .result_after(time.max(closed))
                .filter(|first| time >= closed || layout.start_of(*first) <= time);
            if first.is_some_and(|first| self.next.is_none_or(|next| first < next)) {
                self.set_next(first, layout);
            }
        }
    }

    /// Moves the watermark, if the row is in the same stretch as the last and no boundary is due.
    #[inline]
    pub fn advance_quietly(&mut self, time: i64, watermark: i64) -> bool {
        let is_quiet = (self.stretch.start..self.stretch.end).contains(&time)
            && self.next.is_some_and(|next| watermark < next);
        if is_quiet {
            self.watermark = self.watermark.max(Some(watermark));
        }
        is_quiet
    }

    fn set_next(&mut self, next: Option<i64>, layout: &Layout) {
        (self.next, self.next_start) = (next, next.map_or(i64::MAX, |next| layout.start_of(next)));
    }

    pub fn latest_row(&self) -> Option<i64> {
        self.unreported
    }

    pub fn has_started(&self) -> bool {
        self.watermark.is_some()
    }

    #[inline]
    pub fn push(
        &mut self,
        time: i64,
        clock: i64,
        member: &Member<V>,
        layout: &Layout,
        cx: &mut Context<V>,
    ) -> Result<(), Late> {
        if layout.from.is_some_and(|from| time < from) || layout.to.is_some_and(|to| time >= to) {
            return Ok(());
        }
        if !(self.stretch.start..self.stretch.end).contains(&time) {
            self.stretch = layout.stretch_at(time);
        }
        let closed = self.watermark.unwrap_or(i64::MIN);
        match self.stretch.last_holder {
            Some(end) if end <= closed => return Err(Late),
            Some(end) if self.next.is_some_and(|next| next <= end) => {
                let early = |position: i64| {
                    let end = layout.result_after(position.max(closed)).unwrap_or(position + 1);
                    (Span { start: layout.start_of(end), end, time: clock }, end)
                };
                self.groups.add(
                    member,
                    (layout.over.earliest_start_from(self.next_start), self.stretch.start),
                    cx,
                    early,
                );
            }
            _ if self.stretch.end <= closed => return Ok(()),
            _ => {}
        }
        self.unreported = self.unreported.max(Some(time));
        Ok(())
    }

    /// Fires the boundaries up to `watermark`.
    #[inline]
    pub fn close(&mut self, watermark: i64, shape: &GridShape, empties: bool, cx: &mut Context<V>) {
        if self.watermark.is_some_and(|closed| closed < watermark) {
            self.watermark = Some(watermark);
            if self.next.is_some_and(|next| next <= watermark) {
                self.fire(watermark, &shape.layout, empties && shape.emits_empty, cx);
            }
        }
    }

    #[inline(never)]
    fn fire(&mut self, watermark: i64, layout: &Layout, empties: bool, cx: &mut Context<V>) {
        self.has_fired = true;
        while let Some(end) = self.next.filter(|end| *end <= watermark) {
            let span = Span::timed(self.next_start, end);
            self.set_next(layout.boundary_after(end), layout);
            let emitted =
                self.groups.fire(span.start..end, layout.over.earliest_start_from(self.next_start), span, cx);
            if !emitted && empties && cx.empty_results_left > 0 {
                cx.empty_results_left -= 1;
                let aggregates = cx.aggregates;
                cx.out
                    .group(span, &V::default(), &|lane| Accumulator::<V, S>::Empty.finish(&aggregates[lane]));
                cx.out.end(span);
            } else if !emitted {
                cx.losses.empty_results += u64::from(empties);
            }
            cx.out.boundary(end);
            // With nothing to say, go straight to the next rows or the watermark.
            let quiet_until = self.groups.earliest().map_or(watermark, |earliest| earliest.min(watermark));
            if (!empties || cx.empty_results_left == 0)
                && let Some(last) = layout.boundary_at(quiet_until).filter(|last| *last > end)
            {
                let skipped = layout
                    .lattice
                    .map_or(1, |lattice| lattice.index_at(last - 1) - lattice.index_at(end) + 1);
                cx.losses.empty_results += if empties { skipped as u64 } else { 0 };
                self.set_next(layout.boundary_after(last), layout);
                cx.out.boundary(last);
            }
        }
        self.unreported =
            self.unreported.filter(|time| layout.boundary_at(watermark).is_none_or(|last| *time >= last));
    }

    pub fn finish(&mut self, clock: i64, shape: &GridShape, cx: &mut Context<V>) {
        self.close(clock, shape, true, cx);
        let Some(closed) = self.watermark else { return };
        let open = shape.layout.boundary_after(closed);
        match (shape.layout.to, shape.ending) {
            (Some(to), _) => self.close(to, shape, true, cx),
            (None, Ending::Drain) => {
                open.into_iter().for_each(|end| self.close(end, shape, false, cx));
                self.drain(shape, cx);
            }
            (None, Ending::NextBoundary) => {
                open.filter(|_| self.unreported.is_some())
                    .into_iter()
                    .for_each(|end| self.close(end, shape, true, cx));
            }
            (None, Ending::Upstream) => {}
        }
    }

    /// Closes every window that holds rows.
    pub fn drain(&mut self, shape: &GridShape, cx: &mut Context<V>) {
        while let Some(end) = self.next_with_rows(&shape.layout) {
            self.close(end, shape, false, cx);
        }
    }

    fn next_with_rows(&self, layout: &Layout) -> Option<i64> {
        let (next, earliest) = self.next.zip(self.groups.earliest())?;
        let end = if earliest < next { Some(next) } else { layout.boundary_after(earliest) };
        end.filter(|end| self.watermark.is_some_and(|closed| closed < *end))
    }

    pub fn deadline(&self, shape: &GridShape) -> Option<i64> {
        if shape.emits_empty { self.next } else { self.next_with_rows(&shape.layout) }
    }

    pub fn next_start(&self) -> i64 {
        self.next_start
    }
}

impl<V: Datum, S: Storage> Held for Grid<V, S> {
    fn heap_bytes(&self) -> usize {
        self.groups.heap_bytes()
    }
}
