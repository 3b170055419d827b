//! Windows whose boundaries come from the caller's calendar, and in which a row may hold for a span of time.
//!
//! The time between two boundaries is a *slot*. A window is one slot or several.

mod measure;
mod series;
mod slots;
mod wall_clock;

use core::ops::Range;

use serde::{Deserialize, Serialize};

pub use self::measure::{Measure, Sample};
use self::series::AllSeries;
use self::slots::{Slots, Within};
pub use self::wall_clock::{Era, WallClock};
use super::{Context, Member, Span};
use crate::aggregate::{Accumulator, Aggregate, Arguments};
use crate::{Datum, Held, Lookup, Number, Storage};

/// The time from one boundary to the next.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slot {
    /// A boundary.
    pub start: i64,
    /// The next one.
    pub end: i64,
    /// The start of the window that ends at `end`.
    pub window_start: i64,
}

impl Slot {
    /// Whether a time lies in it.
    #[inline]
    pub fn holds(&self, time: i64) -> bool {
        self.start <= time && time < self.end
    }

    /// A zone's rules may have been changed since `open` began. Slots must not overlap even so.
    fn fitted_to(self, open: &Slot, time: i64) -> Slot {
        if time < open.end || self.start >= open.end {
            return self;
        }
        let is_whole_window = self.window_start == self.start;
        let window_start = if is_whole_window { open.end } else { self.window_start };
        Slot { start: open.end, end: self.end, window_start }
    }
}

/// Says where the boundaries are. A window asks only as it reaches a slot, and what it asks depends only
/// on its saved state and its input, so the answers can be recorded for a replay.
pub trait Calendar {
    /// The slot that holds `time`.
    fn slot_at(&self, time: i64) -> Slot;
}

/// What stays the same from call to call, beside the [`Context`], whose `shape` is not used.
pub struct Rules<'a> {
    /// The boundaries.
    pub calendar: &'a dyn Calendar,
    /// Only the windows that lie wholly in this give results.
    pub range: Range<i64>,
    /// Whether a window with no group gives a result, under the null key.
    pub emits_empty: bool,
    /// The longest span of a row. With 0, rows have none. Otherwise a window must be one slot.
    pub hold_ms: i64,
    /// Their [sums](Measure::sums) come first among the context's aggregates.
    pub measures: &'a [Measure],
}

impl Rules<'_> {
    fn has_spans(&self) -> bool {
        self.hold_ms > 0
    }

    /// The series have a fixed part of the limit, so that a flood of groups costs no counter its reading.
    fn series_bytes(&self, limit_bytes: usize) -> usize {
        if self.has_spans() { limit_bytes / 2 } else { 0 }
    }

    /// Runs `action` with the groups' part of the limit, and keeps back results outside the range.
    #[inline]
    fn limit_groups<V, R>(&self, cx: &mut Context<V>, action: impl FnOnce(&mut Context<V>) -> R) -> R {
        let cx = cx.limited(cx.limit_bytes - self.series_bytes(cx.limit_bytes));
        let out = &mut Within { range: &self.range, out: cx.out };
        action(&mut Context { out, ..cx })
    }
}

/// A row, as a [`CalendarWindow`] sees it.
pub struct Entry<'a, V> {
    /// Its time.
    pub time: i64,
    /// Its group.
    pub group: &'a dyn Lookup<V>,
    /// Its series, if rows have spans.
    pub series: &'a dyn Lookup<V>,
    /// One for each measure.
    pub samples: &'a [Sample],
    /// The arguments of each aggregate. Those of the measures' sums are written over.
    pub arguments: &'a mut [Arguments<V>],
}

/// What became of a row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Outcome {
    /// Its windows had closed, or its series has had a later row.
    pub is_late: bool,
    /// A counter's step that was too large to believe.
    pub refused_step: Option<Number>,
}

/// How windows are closed.
#[derive(Clone, Copy)]
struct Closing {
    /// Whether windows with no group give their results.
    gives_empties: bool,
    /// Set if the input is over: spans end at this time, and no counter is waited for.
    input_end: Option<i64>,
}

impl Closing {
    const USUAL: Closing = Closing { gives_empties: true, input_end: None };
}

/// A window on a [`Calendar`]. It is driven like a [`Window`](super::Window) on a grid.
///
/// With a hold, each row has a *span*, from its time until the next row of its series or for the hold if
/// that is sooner. Spans are cut at boundaries, and a counter's step is shared among the windows that it
/// covers. A window with [`Measure::Increase`] waits for the next reading of each counter, for up to the hold,
/// or until the limit could not hold more open windows.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct CalendarWindow<V: Datum, S: Storage> {
    clock: i64,
    watermark: i64,
    /// `None` until the first row.
    slots: Option<Slots<V, S>>,
    series: AllSeries<V, S>,
    /// The greatest time among the rows that have joined a window.
    latest_row: Option<i64>,
}

impl<V: Datum, S: Storage> Default for CalendarWindow<V, S> {
    fn default() -> Self {
        let series = AllSeries::default();
        CalendarWindow { clock: i64::MIN, watermark: i64::MIN, slots: None, series, latest_row: None }
    }
}

impl<V: Datum, S: Storage> CalendarWindow<V, S> {
    /// The least limit with which it can hold one group and one series.
    pub fn bytes_for_one_key(aggregates: &[Aggregate], measures: &[Measure]) -> usize {
        2 * super::bytes_for_one_key::<V, S>(aggregates).max(AllSeries::<V, S>::bytes_for_one(measures))
    }

    /// The greatest time seen.
    pub fn clock(&self) -> Option<i64> {
        self.slots.as_ref().map(|_| self.clock)
    }

    /// The greatest time among the rows that have joined a window.
    pub fn latest_row(&self) -> Option<i64> {
        self.latest_row
    }

    /// Moves the clock to a row's time, closing whatever is due.
    pub fn observe(&mut self, time: i64, rules: &Rules, cx: &mut Context<V>) {
        self.clock = self.clock.max(time);
        self.watermark = self.watermark.max(self.clock - cx.tolerance_ms);
        let slots = self.slots.get_or_insert_with(|| Slots::starting_with(rules.calendar.slot_at(time)));
        // Within the tolerance, a row may show that the first window is an earlier one.
        if time.max(self.watermark) < slots.open.start {
            let first = slots.at(time.max(self.watermark), rules);
            if first.window_start <= time || rules.has_spans() {
                slots.open = first;
            }
        }
        self.close(self.watermark, Closing::USUAL, rules, cx);
    }

    /// Does what [`observe`](Self::observe) would, if it is quick to tell that nothing closes. If this
    /// returns false, call that.
    #[inline]
    pub fn observe_quietly(&mut self, time: i64, tolerance_ms: i64, rules: &Rules) -> bool {
        let Some(slots @ Slots { open, .. }) = &self.slots else { return false };
        let clock = self.clock.max(time);
        let watermark = self.watermark.max(clock - tolerance_ms);
        let mut is_waiting =
            || !slots.is_far_behind(watermark) && self.series.must_wait(open.end, watermark, rules);
        let is_quiet = time >= open.start && (watermark < open.end || is_waiting());
        if is_quiet {
            self.clock = clock;
            self.watermark = watermark;
        }
        is_quiet
    }

    /// Moves the clock to a boundary at which a window upstream has closed. No tolerance applies.
    pub fn observe_boundary(&mut self, end: i64, rules: &Rules, cx: &mut Context<V>) {
        if self.slots.is_some() {
            self.clock = self.clock.max(end);
            self.close(end, Closing::USUAL, rules, cx);
        }
    }

    /// Closes what would be due if the clock stood at `time`, without moving it.
    pub fn close_due(&mut self, time: i64, rules: &Rules, cx: &mut Context<V>) {
        self.close(time - cx.tolerance_ms, Closing::USUAL, rules, cx);
    }

    /// Adds a row, after its time has been observed.
    #[inline]
    pub fn push(&mut self, row: &mut Entry<V>, rules: &Rules, cx: &mut Context<V>) -> Outcome {
        let slots = self.slots.as_mut().expect("a row is observed before it is pushed");
        let mut outcome = Outcome { is_late: row.time < slots.open.window_start, refused_step: None };
        if rules.has_spans() {
            outcome = self.series.push(row, slots, self.clock, rules, cx);
        } else if !rules.range.contains(&row.time) {
            return Outcome { is_late: false, ..outcome };
        } else if !outcome.is_late {
            let slot = slots.at(row.time, rules);
            slots.add(slot, &Member { key: row.group, arguments: row.arguments }, self.clock, rules, cx);
        }
        if !outcome.is_late {
            self.latest_row = self.latest_row.max(Some(row.time));
        }
        // This may be the reading that a window has been waiting for.
        if slots.open.end <= self.watermark {
            self.close(self.watermark, Closing::USUAL, rules, cx);
        }
        outcome
    }

    /// The earliest open window, if time alone will bring a result.
    #[inline]
    pub fn next_span(&self, rules: &Rules) -> Option<Span> {
        let Slots { open, groups, .. } = self.slots.as_ref()?;
        let has_results =
            rules.emits_empty || groups.earliest().is_some() || self.series.spans_end > open.start;
        (has_results && open.end <= rules.range.end).then(|| Span::timed(open.window_start, open.end))
    }

    /// The earliest time at which [`close_due`](Self::close_due) may have a result to give.
    #[inline]
    pub fn deadline(&self, tolerance_ms: i64, rules: &Rules) -> Option<i64> {
        let end = self.next_span(rules)?.end;
        if self.watermark < end {
            return Some(end + tolerance_ms);
        }
        Some(self.series.wait_ends(end, self.watermark, rules).unwrap_or(end) + tolerance_ms)
    }

    /// Follows a step of the clock, or downtime. Forwards, what is due closes, with no empty results.
    /// Backwards, every open window closes once and the window starts afresh, but for counters' readings.
    pub fn realign(&mut self, now: i64, rules: &Rules, cx: &mut Context<V>) {
        if self.slots.is_none() {
            return;
        }
        if now >= self.clock {
            self.clock = now;
            return self.close(now, Closing { gives_empties: false, input_end: None }, rules, cx);
        }
        let closing = Closing { gives_empties: false, input_end: Some(self.clock) };
        while let Some(Slots { open, groups, .. }) = &self.slots
            && (groups.earliest().is_some() || open.start < self.clock.min(self.series.spans_end))
        {
            let end = groups.earliest().unwrap_or(open.start).max(open.end);
            self.close(end, closing, rules, cx);
        }
        self.series.forget_times();
        *self = CalendarWindow { series: core::mem::take(&mut self.series), ..Self::default() };
    }

    /// Ends the input. Spans end at the clock, and empty windows follow up to `runs_to` and the range's end.
    pub fn finish(&mut self, runs_to: Option<i64>, rules: &Rules, cx: &mut Context<V>) {
        // A row may have been pushed whose time had not been observed.
        self.clock = self.clock.max(self.latest_row.unwrap_or(i64::MIN));
        let closing = Closing { gives_empties: true, input_end: Some(self.clock) };
        self.close(self.clock, closing, rules, cx);
        let Some(Slots { open, .. }) = self.slots else { return };
        let has_new_row = self.latest_row.is_some_and(|time| time >= open.start);
        if has_new_row || (rules.has_spans() && open.holds(self.clock)) {
            self.close(open.end, closing, rules, cx);
        }
        let range_end = Some(rules.range.end).filter(|end| *end < i64::MAX);
        if let Some(end) = range_end.or(runs_to) {
            self.close(end, closing, rules, cx);
        }
    }

    /// Closes the windows that end by `watermark`, as far as no counter holds them up.
    fn close(&mut self, watermark: i64, closing: Closing, rules: &Rules, cx: &mut Context<V>) {
        let Some(slots) = &mut self.slots else { return };
        self.watermark = self.watermark.max(watermark);
        let until = closing.input_end.unwrap_or(i64::MAX);
        while slots.open.end <= self.watermark {
            let open = slots.open;
            if closing.input_end.is_none() && self.series.must_wait(open.end, self.watermark, rules) {
                if slots.can_wait(self.watermark, rules, cx) {
                    return;
                }
                cx.losses.keys += 1;
            }
            self.series.close(slots, until, self.clock, rules, cx);
            slots.open = slots.at(open.end, rules);
            let span = Span::timed(open.window_start, open.end);
            let keep_from = slots.open.window_start;
            let has_groups =
                rules.limit_groups(cx, |cx| slots.groups.fire(span.start..span.end, keep_from, span, cx));
            let wants_empties = closing.gives_empties && rules.emits_empty;
            if wants_empties && !has_groups && rules.range.start <= span.start && span.end <= rules.range.end
            {
                emit_empty::<V, S>(span, cx);
            }
            cx.out.boundary(open.end);
            if self.series.spans_end.min(until) < slots.open.start {
                skip_quiet_slots(slots, self.watermark, wants_empties, rules, cx);
            }
        }
    }
}

fn emit_empty<V: Datum, S: Storage>(span: Span, cx: &mut Context<V>) {
    if cx.empty_results_left == 0 {
        cx.losses.empty_results += 1;
        return;
    }
    cx.empty_results_left -= 1;
    let aggregates = cx.aggregates;
    cx.out.group(span, &V::default(), &|lane| Accumulator::<V, S>::Empty.finish(&aggregates[lane]));
    cx.out.end(span);
}

/// With no span running, goes straight to the next window that has something to say, or to the watermark.
fn skip_quiet_slots<V: Datum, S: Storage>(
    slots: &mut Slots<V, S>,
    watermark: i64,
    wants_empties: bool,
    rules: &Rules,
    cx: &mut Context<V>,
) {
    let open = slots.open;
    let mut quiet_until = slots.groups.earliest().map_or(watermark, |earliest| earliest.min(watermark));
    let owes_empties = wants_empties && open.end <= rules.range.end;
    if owes_empties && cx.empty_results_left > 0 {
        quiet_until = quiet_until.min(rules.range.start);
    }
    if quiet_until < open.end {
        return;
    }
    slots.open = slots.at(quiet_until, rules);
    if owes_empties {
        // Slots differ in length, so this count is an estimate.
        let skipped_ms = slots.open.start.min(rules.range.end) - open.start.max(rules.range.start);
        cx.losses.empty_results += (skipped_ms.max(0) / (open.end - open.start)).unsigned_abs();
    }
    cx.out.boundary(slots.open.start);
}

impl<V: Datum, S: Storage> Held for CalendarWindow<V, S> {
    fn heap_bytes(&self) -> usize {
        self.slots.heap_bytes() + self.series.heap_bytes()
    }
}
