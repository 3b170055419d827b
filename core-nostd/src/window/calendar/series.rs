//! Series: the latest row of each, whose span is still running, and its counters.

use serde::{Deserialize, Serialize};

use super::measure::Step;
use super::slots::Slots;
use super::{Entry, Measure, Outcome, Rules, Slot};
use crate::aggregate::Arguments;
use crate::analytic::{Counter, Rise};
use crate::storage::{List, item_cost};
use crate::window::{Context, Member};
use crate::{Datum, Held, Lookup, Losses, Number, Ring, Storage, Table, block_bytes};

/// Earlier than any row by more than any hold.
const LONG_AGO: i64 = i64::MIN / 4;

/// What a series keeps for one measure.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Gauge {
    /// The value of the running span.
    value: Option<Number>,
    counter: Counter,
    /// The time of the counter's latest reading.
    read_ms: i64,
}

impl Held for Gauge {
    fn nominal_bytes() -> usize {
        56
    }
}

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
struct LatestRow<V: Datum, S: Storage> {
    time: i64,
    group: V,
    gauges: Ring<Gauge, S>,
}

impl<V: Datum, S: Storage> Default for LatestRow<V, S> {
    fn default() -> Self {
        LatestRow { time: LONG_AGO, group: V::default(), gauges: Ring::default() }
    }
}

impl<V: Datum, S: Storage> Held for LatestRow<V, S> {
    fn nominal_bytes() -> usize {
        56 + V::nominal_bytes()
    }

    fn heap_bytes(&self) -> usize {
        self.group.heap_bytes() + self.gauges.heap_bytes()
    }
}

impl<V: Datum, S: Storage> LatestRow<V, S> {
    /// Writes what `span_ms` of the running span add to each sum.
    #[inline]
    fn weigh(&self, span_ms: i64, measures: &[Measure], sums: &mut [Arguments<V>]) {
        let mut lane = 0;
        for (index, measure) in measures.iter().enumerate() {
            let value = self.gauges.get(index).and_then(|gauge| gauge.value);
            for part in &measure.weigh(value, span_ms)[..measure.sums().len()] {
                sums[lane][0] = part.map(V::from).unwrap_or_default();
                lane += 1;
            }
        }
    }

    /// The time of the latest reading that may yet give a share to a window that ends at `end`.
    #[inline]
    fn awaited_reading(&self, end: i64, not_before: i64) -> Option<i64> {
        let readings = self.gauges.iter().filter(|gauge| gauge.counter.has_reading());
        readings.map(|gauge| gauge.read_ms).filter(|time| (not_before..end).contains(time)).max()
    }
}

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(super) struct AllSeries<V: Datum, S: Storage> {
    latest: Table<V, LatestRow<V, S>, S>,
    /// No span runs past this.
    pub spans_end: i64,
    /// The slot of the table in which the last search found a series to wait for.
    awaited: u32,
    #[serde(skip)]
    sums: List<Arguments<V>, S>,
}

impl<V: Datum, S: Storage> Default for AllSeries<V, S> {
    fn default() -> Self {
        AllSeries { latest: Table::default(), spans_end: LONG_AGO, awaited: 0, sums: List::default() }
    }
}

/// Gives spans and shares to groups.
struct Giver<'a, 'r, V: Datum, S: Storage> {
    slots: &'a mut Slots<V, S>,
    sums: &'a mut [Arguments<V>],
    clock: i64,
    rules: &'a Rules<'r>,
}

impl<V: Datum, S: Storage> Giver<'_, '_, V, S> {
    /// Cuts a part of a row's span at the boundaries.
    #[inline]
    fn span(&mut self, row: &LatestRow<V, S>, mut start: i64, end: i64, cx: &mut Context<V>) {
        while start < end {
            let slot = self.slots.at(start, self.rules);
            row.weigh(slot.end.min(end) - start, self.rules.measures, self.sums);
            self.slots.add(
                slot,
                &Member { key: &row.group, arguments: self.sums },
                self.clock,
                self.rules,
                cx,
            );
            start = slot.end;
        }
    }

    /// Shares a step out. The share of the slot `kept` is returned instead, to go in with the row.
    #[inline]
    fn step(
        &mut self,
        step: &Step,
        lane: usize,
        group: &dyn Lookup<V>,
        kept: Option<Slot>,
        cx: &mut Context<V>,
    ) -> Option<Number> {
        let mut slot = self.slots.at(step.from.max(self.slots.open.start), self.rules);
        // The earliest open window also takes what closed ones have missed.
        let mut start = i64::MIN;
        loop {
            let share = step.share(start, slot.end);
            if kept == Some(slot) {
                return share;
            }
            self.sums.fill_with(Default::default);
            self.sums[lane][0] = share.map(V::from).unwrap_or_default();
            self.slots.add(slot, &Member { key: group, arguments: self.sums }, self.clock, self.rules, cx);
            if step.to <= slot.end {
                return None;
            }
            start = slot.end;
            slot = self.slots.at(start, self.rules);
        }
    }
}

impl<V: Datum, S: Storage> AllSeries<V, S> {
    /// What one series takes, with short keys.
    pub fn bytes_for_one(measures: &[Measure]) -> usize {
        2 * Table::<V, LatestRow<V, S>, S>::cost_of(2) + block_bytes(measures.len() * item_cost::<Gauge, S>())
    }

    fn make_sums(&mut self, rules: &Rules) {
        if self.sums.is_empty() {
            let lanes = rules.measures.iter().map(|measure| measure.sums().len()).sum();
            self.sums.resize_with(lanes, Default::default);
        }
    }

    /// Ends the span of the series' previous row, and adds this row and its steps to its group.
    #[inline]
    pub fn push(
        &mut self,
        row: &mut Entry<V>,
        slots: &mut Slots<V, S>,
        clock: i64,
        rules: &Rules,
        cx: &mut Context<V>,
    ) -> Outcome {
        self.make_sums(rules);
        let mut giver = Giver { slots, sums: &mut self.sums, clock, rules };
        let mut losses = Losses::default();
        let limit_bytes = rules.series_bytes(cx.limit_bytes);
        let outcome = self.latest.with(row.series, limit_bytes, &mut losses, |latest| {
            if row.time < latest.time {
                return Outcome { is_late: true, refused_step: None };
            }
            follow(latest, row, &mut giver, cx)
        });
        cx.losses.keys += losses.keys;
        self.spans_end = self.spans_end.max(row.time + rules.hold_ms);
        outcome
    }

    /// Gives the earliest open window its part of every running span, none of which goes past `until`.
    pub fn close(
        &mut self,
        slots: &mut Slots<V, S>,
        until: i64,
        clock: i64,
        rules: &Rules,
        cx: &mut Context<V>,
    ) {
        let open = slots.open;
        if self.spans_end <= open.start {
            return;
        }
        self.make_sums(rules);
        let mut giver = Giver { slots, sums: &mut self.sums, clock, rules };
        let mut next = self.latest.oldest();
        while let Some(handle) = next
            && let Some((_, row)) = self.latest.get(handle)
        {
            next = self.latest.newer(handle);
            let span_end = row.time + rules.hold_ms;
            giver.span(row, row.time.max(open.start), span_end.min(open.end).min(until), cx);
            if span_end <= open.end && !row.gauges.iter().any(|gauge| gauge.counter.has_reading()) {
                self.latest.remove(handle);
            }
        }
    }

    /// Whether a counter's next reading may still give a share to a window that ends at `end`.
    ///
    /// One such series is proof enough, so the search goes on from the last that was found, and a window
    /// costs about one pass in all. It goes backwards, since series mostly report in the order of their slots.
    #[inline]
    pub fn must_wait(&mut self, end: i64, watermark: i64, rules: &Rules) -> bool {
        if !rules.measures.contains(&Measure::Increase) {
            return false;
        }
        for _ in 0..self.latest.slots() {
            if self.wait_ends(end, watermark, rules).is_some() {
                return true;
            }
            self.awaited = self.awaited.checked_sub(1).unwrap_or(self.latest.slots() as u32 - 1);
        }
        false
    }

    /// The watermark at which the series that was last found stops holding up a window that ends at `end`.
    #[inline]
    pub fn wait_ends(&self, end: i64, watermark: i64, rules: &Rules) -> Option<i64> {
        let (_, row) = self.latest.get(Table::<V, LatestRow<V, S>, S>::handle_at(self.awaited as usize))?;
        Some(row.awaited_reading(end, watermark - rules.hold_ms)? + rules.hold_ms + 1)
    }

    /// Ends every span and forgets all times. Counters keep their readings, so no rise is lost.
    pub fn forget_times(&mut self) {
        self.spans_end = LONG_AGO;
        let mut next = self.latest.oldest();
        while let Some(handle) = next {
            next = self.latest.newer(handle);
            self.latest.update(handle, |_, row| {
                row.time = LONG_AGO;
                for index in 0..row.gauges.len() {
                    row.gauges.update(index, |gauge| gauge.read_ms = LONG_AGO);
                }
            });
        }
    }
}

/// Makes `row` the latest of its series.
#[inline]
fn follow<V: Datum, S: Storage>(
    latest: &mut LatestRow<V, S>,
    row: &mut Entry<V>,
    giver: &mut Giver<V, S>,
    cx: &mut Context<V>,
) -> Outcome {
    let rules = giver.rules;
    let open = giver.slots.open;
    let home = (row.time >= open.start).then(|| giver.slots.at(row.time, rules));
    let start = latest.time.max(open.start);
    let end = row.time.min(latest.time + rules.hold_ms);
    let is_same_group = row.group.is_key(&latest.group);
    // Mostly the span lies in the row's own slot and group, and goes in with it in one step.
    let cut = match home {
        Some(home) if is_same_group => home.start.max(start).min(end),
        _ => end,
    };
    giver.span(latest, start, cut, cx);
    latest.weigh(end - cut, rules.measures, row.arguments);
    latest.time = row.time;
    if !is_same_group {
        latest.group = row.group.to_key();
    }
    let mut outcome = Outcome { is_late: home.is_none(), refused_step: None };
    let mut lane = 0;
    for (index, (measure, sample)) in rules.measures.iter().zip(row.samples).enumerate() {
        if latest.gauges.len() == index && latest.gauges.push(Gauge::default()).is_err() {
            cx.losses.values += 1;
        }
        latest.gauges.update(index, |gauge| match (measure, sample.value) {
            (Measure::Increase, Some(reading)) => {
                let read_ms = core::mem::replace(&mut gauge.read_ms, row.time);
                let Some(rise) = gauge.counter.read(reading, sample.limits) else { return };
                if let Rise::TooLarge(step) = rise {
                    outcome.refused_step = Some(step);
                }
                let from = if row.time - read_ms <= rules.hold_ms { read_ms } else { row.time };
                let step = Step { rise: rise.step(), from, to: row.time };
                row.arguments[lane][0] =
                    giver.step(&step, lane, row.group, home, cx).map(V::from).unwrap_or_default();
            }
            (_, value) => gauge.value = value,
        });
        lane += measure.sums().len();
    }
    if let Some(home) = home {
        giver.slots.add(home, &Member { key: row.group, arguments: row.arguments }, giver.clock, rules, cx);
    }
    outcome
}

impl<V: Datum, S: Storage> Held for AllSeries<V, S> {
    fn heap_bytes(&self) -> usize {
        self.latest.heap_bytes()
    }
}
