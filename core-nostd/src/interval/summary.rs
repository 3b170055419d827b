use serde::{Deserialize, Serialize};

use crate::Number;
use crate::aggregate::Sum;

/// The figures of one or more readings.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Summary {
    /// The count, the total and the mean.
    pub sum: Sum,
    /// The least value.
    pub min: Number,
    /// The greatest value.
    pub max: Number,
    /// The least of the readings' own timestamps.
    pub earliest: i64,
    /// The greatest of them.
    pub latest: i64,
}

impl Default for Summary {
    fn default() -> Self {
        Summary::EMPTY
    }
}

impl Summary {
    pub(crate) const EMPTY: Summary = Summary {
        sum: Sum::EMPTY,
        min: Number::ZERO,
        max: Number::ZERO,
        earliest: i64::MAX,
        latest: i64::MIN,
    };

    pub(crate) fn add(&mut self, value: Number, timestamp: i64) {
        if self.sum.count() == 0 {
            self.min = value;
            self.max = value;
        } else {
            self.min = self.min.min(value);
            self.max = self.max.max(value);
        }
        self.earliest = self.earliest.min(timestamp);
        self.latest = self.latest.max(timestamp);
        self.sum.add(value);
    }

    /// The mean, which rounding never takes outside the bounds. `None` if the sum of values that
    /// differ overflowed.
    pub fn mean(&self) -> Option<Number> {
        let only = || (self.sum.count() > 0 && self.min == self.max).then_some(self.min);
        self.sum.mean().map(|mean| mean.max(self.min).min(self.max)).or_else(only)
    }
}

/// Limits on an interval's figures. Equality is no breach.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Thresholds {
    /// Breached at once by a value below it.
    pub min: Option<f64>,
    /// Breached at once by a value above it.
    pub max: Option<f64>,
    /// Breached by an average above it at the close.
    pub avg: Option<f64>,
    /// Breached by a count above it at the close.
    pub count: Option<f64>,
}

/// One of the [`Thresholds`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Threshold {
    Min,
    Max,
    Avg,
    Count,
}

impl Threshold {
    /// All four.
    pub const ALL: [Threshold; 4] = [Threshold::Min, Threshold::Max, Threshold::Avg, Threshold::Count];

    /// Its name in lower case.
    pub fn name(self) -> &'static str {
        ["min", "max", "avg", "count"][self as usize]
    }
}

/// A figure beyond its threshold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Breach {
    /// Which one.
    pub threshold: Threshold,
    /// Its limit.
    pub limit: f64,
    /// The figure.
    pub value: f64,
}

impl Thresholds {
    /// The limit that is set for one threshold.
    pub fn limit(&self, threshold: Threshold) -> Option<f64> {
        [self.min, self.max, self.avg, self.count][threshold as usize]
    }

    pub(crate) fn check(&self, threshold: Threshold, summary: &Summary) -> Option<Breach> {
        let limit = self.limit(threshold)?;
        let value = match threshold {
            Threshold::Min => summary.min,
            Threshold::Max => summary.max,
            Threshold::Avg => summary.mean()?,
            Threshold::Count => Number::int(summary.sum.count()),
        };
        let bound = Number::float(limit)?;
        let is_beyond = if threshold == Threshold::Min { value < bound } else { value > bound };
        is_beyond.then_some(Breach { threshold, limit, value: value.to_f64() })
    }
}
