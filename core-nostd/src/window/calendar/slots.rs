//! The groups of the windows that are open, filed by slot.

use core::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Rules, Slot};
use crate::aggregate::Accumulator;
use crate::storage::item_cost;
use crate::window::groups::Groups;
use crate::window::track::Slice;
use crate::window::{Context, Member, Results, Span};
use crate::{Datum, Held, Storage};

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(super) struct Slots<V: Datum, S: Storage> {
    pub groups: Groups<V, S>,
    /// The last slot of the earliest window that is open.
    pub open: Slot,
    /// The slot that was asked for last. It is saved, so that a replay asks the calendar the same questions.
    recent: Slot,
}

impl<V: Datum, S: Storage> Slots<V, S> {
    pub fn starting_with(open: Slot) -> Self {
        Slots { groups: Groups::default(), open, recent: open }
    }

    /// The slot that holds `time`.
    #[inline]
    pub fn at(&mut self, time: i64, rules: &Rules) -> Slot {
        if self.open.holds(time) {
            return self.open;
        }
        if !self.recent.holds(time) {
            self.recent = rules.calendar.slot_at(time);
            assert!(self.recent.holds(time), "a calendar must give the slot around the time");
        }
        self.recent.fitted_to(&self.open, time)
    }

    /// Whether two windows or more are overdue.
    #[inline]
    pub fn is_far_behind(&self, watermark: i64) -> bool {
        watermark - self.open.end >= self.open.end - self.open.start
    }

    /// Whether every group can have a slice in each slot up to the watermark. If not, waiting any longer
    /// would cost shares, while closing only moves them to a later window.
    pub fn can_wait(&self, watermark: i64, rules: &Rules, cx: &Context<V>) -> bool {
        if !self.is_far_behind(watermark) {
            return true;
        }
        let slots = ((watermark - self.open.start) / (self.open.end - self.open.start) + 2).unsigned_abs();
        let slice_bytes = item_cost::<Slice, S>() + cx.aggregates.len() * item_cost::<Accumulator<V, S>, S>();
        // A ring takes up to half as much again as its items, and the groups' table needs room too.
        let needed =
            slots.saturating_mul(2 * slice_bytes as u64).saturating_mul(self.groups.count().max(1) as u64);
        needed <= (cx.limit_bytes - rules.series_bytes(cx.limit_bytes)) as u64
    }

    /// Adds to a group in one slot.
    #[inline]
    pub fn add(&mut self, slot: Slot, member: &Member<V>, clock: i64, rules: &Rules, cx: &mut Context<V>) {
        let open = self.open;
        let early = |position: i64| {
            let slot = if position < open.end { open } else { rules.calendar.slot_at(position) };
            (Span { start: slot.window_start, end: slot.end, time: clock }, slot.end)
        };
        let positions = (open.window_start, slot.start);
        rules.limit_groups(cx, |cx| self.groups.add(member, positions, cx, early));
    }
}

impl<V: Datum, S: Storage> Held for Slots<V, S> {
    fn heap_bytes(&self) -> usize {
        self.groups.heap_bytes()
    }
}

/// Passes on the results of the windows that lie wholly in a range.
pub(super) struct Within<'a, V> {
    pub range: &'a Range<i64>,
    pub out: &'a mut dyn Results<V>,
}

impl<V> Results<V> for Within<'_, V> {
    fn group(&mut self, span: Span, key: &V, aggregate: &dyn Fn(usize) -> V) {
        if self.range.start <= span.start && span.end <= self.range.end {
            self.out.group(span, key, aggregate);
        }
    }

    fn end(&mut self, span: Span) {
        if self.range.start <= span.start && span.end <= self.range.end {
            self.out.end(span);
        }
    }
}
