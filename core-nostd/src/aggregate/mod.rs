//! Aggregates. Their accumulators merge in any order, because each value carries its arrival number.

mod accumulator;
mod moments;
mod percentile;
mod sum;

pub(crate) use accumulator::Accumulator;
pub(crate) use percentile::Band;
pub use sum::Sum;

pub use crate::sketch::Buckets;
use crate::{Datum, Storage, block_bytes};

/// The arguments of one aggregate for one row. Most use only the first.
pub type Arguments<V> = [V; 2];

/// An aggregate function with its constants. It skips nulls unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Aggregate {
    /// How many values.
    Count,
    /// How many are true.
    CountIf,
    /// The sum.
    Sum,
    /// The mean.
    Avg,
    /// The least value.
    Min,
    /// The greatest value.
    Max,
    /// The first value to arrive.
    First {
        /// Whether a null counts as a value.
        keep_nulls: bool,
    },
    /// The last value to arrive.
    Last {
        /// Whether a null counts as a value.
        keep_nulls: bool,
    },
    /// The first argument, from the earliest row with the least second one.
    ArgMin,
    /// The first argument, from the earliest row with the greatest second one.
    ArgMax,
    /// Whether all are true.
    BoolAnd,
    /// Whether any is true.
    BoolOr,
    /// The variance.
    Variance(Spread),
    /// The standard deviation.
    Deviation(Spread),
    /// The covariance of the two arguments.
    Covariance(Spread),
    /// Pearson's correlation of the two arguments.
    Correlation,
    /// Every value, nulls too, in order of arrival.
    Collect,
    /// The values in order of arrival, less some that a later one [covers](Datum::covers).
    Layers,
    /// The exact value at a fraction of the ranks, interpolated.
    Percentile(f64),
    /// The midpoint of the bucket at a fraction of the ranks.
    Histogram {
        /// From 0 to 100.
        percent: f64,
        /// How the range is divided.
        buckets: Buckets,
        /// In a width window, how long an evicted value goes on counting.
        delay_ms: i64,
    },
    /// HyperLogLog.
    Distinct {
        /// There are 2 to this power registers. From 4 to 16.
        precision: u8,
    },
    /// A t-digest.
    Quantile {
        /// From 0 to 100.
        percent: f64,
        /// The most centroids. At least 32.
        capacity: usize,
    },
    /// The most frequent values, by Misra and Gries.
    TopK {
        /// How many to give.
        count: usize,
        /// How many counters to keep.
        capacity: usize,
    },
}

/// What a variance divides by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spread {
    /// The count.
    Population,
    /// The count less one.
    Sample,
}

impl Aggregate {
    /// Whether its state is a few numbers, so that a sliding window can keep partial results.
    pub fn is_small(&self) -> bool {
        !self.is_sketch()
            && !matches!(self, Aggregate::Collect | Aggregate::Layers | Aggregate::Percentile(_))
    }

    pub(crate) fn is_sketch(&self) -> bool {
        use Aggregate::*;
        matches!(self, Histogram { .. } | Distinct { .. } | Quantile { .. } | TopK { .. })
    }

    /// What a sketch takes, given values of type `V` that own nothing. Zero for other aggregates.
    pub fn sketch_bytes<V>(&self) -> usize {
        self.sketch_cost(size_of::<(V, u64)>())
    }

    /// The same, where a value with its count takes `counter_bytes`.
    pub(crate) fn sketch_cost(&self, counter_bytes: usize) -> usize {
        block_bytes(match *self {
            Aggregate::Histogram { buckets, .. } => 8 * buckets.count,
            Aggregate::Distinct { precision } => 1 << precision,
            Aggregate::Quantile { capacity, .. } => 18 * capacity,
            Aggregate::TopK { capacity, .. } => counter_bytes * capacity * 9 / 8,
            _ => 0,
        })
    }

    /// The result over one row.
    pub fn of_row<V: Datum, S: Storage>(&self, arguments: &Arguments<V>) -> V {
        let mut accumulator = Accumulator::<V, S>::Empty;
        if self.accepts(arguments) == Some(true) {
            accumulator.add(self, 0, arguments);
        }
        accumulator.finish(self)
    }

    /// Whether a row contributes, or `None` if it does not because a value has the wrong type.
    #[inline(always)]
    pub fn accepts<V: Datum>(&self, [x, y]: &Arguments<V>) -> Option<bool> {
        use Aggregate::*;
        let well_typed = match self {
            Collect | First { keep_nulls: true } | Last { keep_nulls: true } => true,
            _ if x.is_null() => return Some(false),
            ArgMin | ArgMax | Covariance(_) | Correlation if y.is_null() => return Some(false),
            Count | First { .. } | Last { .. } | Layers | Distinct { .. } | TopK { .. } => true,
            CountIf | BoolAnd | BoolOr => x.truth().is_some(),
            Min | Max => x.tier().is_some(),
            ArgMin | ArgMax => y.tier().is_some(),
            Covariance(_) | Correlation => x.number().is_some() && y.number().is_some(),
            Sum | Avg | Variance(_) | Deviation(_) | Percentile(_) | Histogram { .. } | Quantile { .. } => {
                x.number().is_some()
            }
        };
        well_typed.then_some(true)
    }
}
