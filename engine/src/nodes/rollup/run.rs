//! A rollup: readings from rows, and rows, events and views from its intervals.

use std::cell::RefCell;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use weir_core::digest::mix;
use weir_core::interval::{self, Breach, Interval, Reading, Report, Summary, Threshold};
use weir_core::{Held, Key, Losses};

use super::listing::Listing;
use super::plan::{COLUMNS, RollupPlan};
use crate::json;
use crate::plan::Plan;
use crate::report::{Event, EventKind, IntervalView, RingView, RollupEncoding, RollupView};
use crate::time::TimeFormat;
use crate::value::heap::{Heap, KeyParts};
use crate::value::{Number, Row, Text, Value};

/// What `rollup()` can read from an interval.
#[derive(Clone, Copy, PartialEq)]
pub enum Figure {
    Of(Threshold),
    Sum,
}

/// Everything that can happen to a rollup, each at some wall time.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum RollupStep {
    /// A value for the key in hand. `None` is an invalid one.
    Reading {
        timestamp: i64,
        value: Option<Number>,
    },
    Tick,
    Realign,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Rollup {
    intervals: interval::Rollup<Value, Heap>,
    /// Whether the latest reading came while the clock was not synchronised.
    pub unsynced: bool,
    /// The key in hand.
    #[serde(skip)]
    pub key: Vec<Value>,
    /// What the last step produced. It is handed on afterwards, so that its readers can look the rollup up.
    #[serde(skip)]
    pub reports: Vec<(Value, Report)>,
    #[serde(skip)]
    listing: RefCell<Listing>,
}

impl Rollup {
    /// Takes the key from a row, and gives the step for its value. A null gives none.
    pub fn read(&mut self, plan: &RollupPlan, row: &Row, row_time: i64) -> Option<RollupStep> {
        let value = row.get(&plan.value_column)?;
        if value.is_null() && !row.not_finite().contains(&plan.value_column) {
            return None;
        }
        self.key.extend(plan.by.iter().map(|column| row.get(column).cloned().unwrap_or_default()));
        let timestamp = row.get(&plan.time_column).and_then(|time| TimeFormat::default().read(time));
        Some(RollupStep::Reading { timestamp: timestamp.unwrap_or(row_time), value: value.as_number() })
    }

    pub fn step(&mut self, settings: &interval::Settings, step: RollupStep, wall_ms: i64) -> Losses {
        let mut losses = Losses::default();
        let report = |key: &Value, report| self.reports.push((key.clone(), report));
        match step {
            RollupStep::Reading { timestamp, value } => {
                let reading = Reading { arrival: wall_ms, timestamp, value };
                self.intervals.push(&KeyParts(&self.key), reading, settings, &mut losses, report);
            }
            RollupStep::Tick => self.intervals.advance(wall_ms, settings, report),
            RollupStep::Realign => self.intervals.realign(wall_ms, settings, report),
        }
        self.key.clear();
        losses
    }

    /// Folds the summaries that the last step produced into `digest`.
    pub fn digest_reports(&self, mut digest: u64) -> u64 {
        for (key, report) in &self.reports {
            if let Report::Summary(ms, summary) = report {
                let mean = summary.mean().map_or(0, |mean| mean.digest());
                let bounds = mix(summary.min.digest(), summary.max.digest());
                let parts = [key.digest(), ms.cast_unsigned(), summary.sum.count(), mean, bounds];
                digest = parts.into_iter().fold(digest, mix);
            }
        }
        digest
    }

    pub fn deadline(&self, plan: &RollupPlan) -> Option<i64> {
        self.intervals.deadline(&plan.settings)
    }

    pub fn heap_bytes(&self) -> usize {
        self.intervals.heap_bytes()
    }

    pub fn figure(
        &self,
        plan: &RollupPlan,
        figure: Figure,
        number: u64,
        key: &[Value],
        wall_ms: i64,
    ) -> Value {
        let key = KeyParts(key);
        let mut intervals = self.intervals.intervals(&key, wall_ms, &plan.settings);
        let summary = intervals
            .find(|(found, _)| *found >= number)
            .filter(|(found, _)| *found == number)
            .map(|(_, it)| it.summary);
        let figure = match figure {
            Figure::Of(Threshold::Count) => {
                Some(Number::int(summary.map_or(0, |summary| summary.sum.count())))
            }
            Figure::Of(Threshold::Min) => summary.map(|summary| summary.min),
            Figure::Of(Threshold::Max) => summary.map(|summary| summary.max),
            Figure::Of(Threshold::Avg) => summary.and_then(|summary| summary.mean()),
            Figure::Sum => summary.and_then(|summary| summary.sum.total()),
        };
        figure.map_or(Value::Null, Value::Number)
    }

    /// The settings, and the rings of one page of the keys that have readings.
    pub fn view(&self, whole: &Plan, plan: &RollupPlan, page: Range<usize>, wall_ms: i64) -> RollupView {
        let has_readings =
            |key: &&Value| self.intervals.intervals(*key, wall_ms, &plan.settings).next().is_some();
        let mut listing = self.listing.borrow_mut();
        let keys = listing.page(page, self.intervals.keys().filter(has_readings), plan.listing_bytes());
        let intervals = |key| self.intervals.intervals(key, wall_ms, &plan.settings);
        let rings = keys.iter().map(|key| RingView {
            key: key_columns(plan, key)
                .map(|(name, value)| {
                    (name.into(), serde_json::from_str(&json::to_string(&value)).unwrap_or_default())
                })
                .collect(),
            intervals: intervals(key)
                .map(|(number, interval)| interval_view(plan, number, interval, wall_ms))
                .collect(),
        });
        let (target, settings) = (&whole.streams()[plan.stream], &plan.settings);
        let input = target.inputs[0];
        RollupView {
            input: whole.streams()[input].name.to_string(),
            value_column: plan.value_column.to_string(),
            target: target.name.to_string(),
            encoding: plan.encoding,
            tolerance: settings.arle_tolerance.unwrap_or(0.0),
            interval_ms: settings.interval_ms,
            intervals: settings.intervals,
            thresholds: settings.thresholds,
            input_sinks: whole.sinks_of(input),
            target_sinks: whole.sinks_of(plan.stream),
            keys: listing.total,
            rings: rings.collect(),
        }
    }
}

fn key_columns<'a>(plan: &'a RollupPlan, key: &'a Value) -> impl Iterator<Item = (Text, Value)> + 'a {
    plan.by.iter().enumerate().map(|(index, name)| (name.clone(), KeyParts::part(key, index, plan.by.len())))
}

fn interval_view(plan: &RollupPlan, number: u64, interval: &Interval, wall_ms: i64) -> IntervalView {
    let (summary, length_ms) = (&interval.summary, plan.settings.interval_ms);
    let elapsed_ms = if number == 0 { (wall_ms - interval.start).max(1000) } else { length_ms };
    // Stand-ins for a sum that overflowed.
    let middle = summary.min.to_f64().midpoint(summary.max.to_f64());
    let overflow = f64::MAX.copysign(middle);
    IntervalView {
        number,
        start: interval.start,
        events_per_second: summary.sum.count() as f64 * 1e3 / elapsed_ms as f64,
        count: summary.sum.count(),
        sum: summary.sum.total().map_or(overflow, Number::to_f64),
        min: summary.min.to_f64(),
        max: summary.max.to_f64(),
        avg: summary.mean().map_or(middle, Number::to_f64),
        earliest: summary.earliest,
        latest: summary.latest,
        breaches: interval.breaches().map(|threshold| threshold.name().into()).collect(),
    }
}

/// The row of an interval or, without its bounds, of a run.
pub fn fill_row(row: &mut Row, plan: &RollupPlan, key: &Value, summary: &Summary) {
    let bound = |number: Number| (plan.encoding != RollupEncoding::Arle).then_some(number.into());
    let figures = [
        Some(Value::exact(summary.earliest)),
        Some(Value::exact(summary.latest)),
        bound(summary.min),
        bound(summary.max),
        summary.mean().map(Value::Number),
        Some(Value::exact(summary.sum.count())),
    ];
    row.clear();
    row.extend(key_columns(plan, key));
    row.extend(
        COLUMNS.into_iter().zip(figures).filter_map(|(name, figure)| Some((Text::new_static(name), figure?))),
    );
}

pub fn breach_event(plan: &RollupPlan, key: &Value, breach: Breach) -> Event {
    let event = Event::new(EventKind::Threshold, plan.name.clone(), breach.threshold.name());
    Event {
        limit: Some(breach.limit),
        value: Some(breach.value),
        key: key_columns(plan, key).collect(),
        ..event
    }
}
