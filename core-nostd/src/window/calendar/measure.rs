//! The aggregates over time. Each is kept as ordinary sums, so that a group holds them beside its others.

use crate::Number;
use crate::aggregate::Aggregate;
use crate::analytic::CounterLimits;

/// Spans are weighed in units of this many milliseconds. It is longer than any span, so a product with a
/// value stays finite, and a power of two, so that scaling loses nothing.
const WEIGHT_MS: f64 = (1_u64 << 50) as f64;

/// An aggregate over the spans or the steps of series.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Measure {
    /// The milliseconds of the spans that have a value.
    TimeIn,
    /// The mean of the values, weighted by span.
    TimeAvg,
    /// The sum of each value times its span.
    Integral {
        /// The unit of the spans.
        unit_ms: i64,
    },
    /// How far a counter rose.
    Increase,
}

/// What a row gives to one measure.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sample {
    /// The value of its span, or the counter's reading.
    pub value: Option<Number>,
    /// For a counter.
    pub limits: CounterLimits,
}

impl Measure {
    /// The aggregates that hold it. Those of all measures come first among a window's, in order.
    pub fn sums(self) -> &'static [Aggregate] {
        match self {
            Measure::TimeAvg => &[Aggregate::Sum, Aggregate::Sum],
            _ => &[Aggregate::Sum],
        }
    }

    /// Its result, given the total of each of its sums.
    pub fn result(self, total: impl Fn(usize) -> Option<Number>) -> Option<Number> {
        match self {
            Measure::TimeIn => total(0).or(Some(Number::ZERO)),
            Measure::TimeAvg => Number::float(total(0)?.to_f64() / (total(1)?.to_f64() / WEIGHT_MS)),
            Measure::Integral { unit_ms } => Number::float(total(0)?.to_f64() / (unit_ms as f64 / WEIGHT_MS)),
            Measure::Increase => total(0),
        }
    }

    /// What a span adds to each of its sums.
    #[inline]
    pub(super) fn weigh(self, value: Option<Number>, span_ms: i64) -> [Option<Number>; 2] {
        let Some(value) = value.filter(|_| span_ms > 0) else { return [None, None] };
        let area = || Number::float(value.to_f64() * (span_ms as f64 / WEIGHT_MS));
        match self {
            Measure::TimeIn => [Some(Number::exact(span_ms)), None],
            Measure::TimeAvg => [area(), Some(Number::exact(span_ms))],
            Measure::Integral { .. } => [area(), None],
            Measure::Increase => [None, None],
        }
    }
}

/// A counter's step, and the time over which it is spread.
pub(super) struct Step {
    pub rise: Number,
    pub from: i64,
    pub to: i64,
}

impl Step {
    /// The part that lies between two times. Parts that adjoin add up to the rise.
    pub fn share(&self, start: i64, end: i64) -> Option<Number> {
        if start <= self.from && self.to <= end {
            return Some(self.rise);
        }
        let length = self.to - self.from;
        let elapsed = |time: i64| time.clamp(self.from, self.to) - self.from;
        if let Some(rise) = self.rise.integer() {
            let part = |time| rise * i128::from(elapsed(time)) / i128::from(length);
            return Some(Number::exact(part(end) - part(start)));
        }
        let part = |time| self.rise.to_f64() * (elapsed(time) as f64 / length as f64);
        Number::float(part(end) - part(start))
    }
}
