use core::cmp::Ordering;

use serde::{Deserialize, Serialize};

use super::moments::Moments;
use super::percentile::{Band, percentile};
use super::{Aggregate, Arguments, Spread, Sum};
use crate::sketch::{Digest, Frequent, Histogram, Registers};
use crate::storage::List;
use crate::{Datum, Held, Number, Ring, Storage};

/// How many of the latest layers a new one is checked against.
const LAYERS_CHECKED: usize = 16;

/// The state of one aggregate over some rows.
#[derive(Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub(crate) enum Accumulator<V: Datum, S: Storage> {
    #[default]
    Empty,
    Count(u64),
    Sum(Sum),
    Truth(bool),
    /// The best row so far: its arrival number, its value, and what it is ranked by.
    Pick(u64, V, V),
    Moments(Moments),
    /// A lone value of a large aggregate, so that a slice of one row needs no sketch.
    Lone(u64, V),
    Values(Ring<(u64, V), S>),
    Histogram(Histogram<S>),
    Distinct(Registers<S>),
    Quantile(Digest<S>),
    Frequent(Frequent<V, S>),
    /// A shortcut to a sliding percentile. It comes back from saved state empty.
    Band(#[serde(skip)] Band<S>),
}

impl<V: Datum, S: Storage> Accumulator<V, S> {
    /// Adds a row that the aggregate [accepts](Aggregate::accepts). Returns how many values the
    /// storage had no room for.
    #[inline(always)]
    pub fn add(&mut self, aggregate: &Aggregate, order: u64, arguments: &Arguments<V>) -> u64 {
        match (&mut *self, aggregate, arguments[0].number()) {
            (Self::Sum(sum), Aggregate::Sum | Aggregate::Avg, Some(number)) => sum.add(number),
            (Self::Count(count), Aggregate::Count, _) => *count += 1,
            _ => return self.add_any(aggregate, order, arguments),
        }
        0
    }

    #[inline(never)]
    fn add_any(&mut self, aggregate: &Aggregate, order: u64, [x, y]: &Arguments<V>) -> u64 {
        use Aggregate::*;
        let float = |value: &V| value.number().map_or(0.0, Number::to_f64);
        let row = match aggregate {
            Sum | Avg => {
                if !matches!(self, Self::Sum(_)) {
                    *self = Self::Sum(Default::default());
                }
                if let (Self::Sum(sum), Some(number)) = (self, x.number()) {
                    sum.add(number);
                }
                return 0;
            }
            Count => Self::Count(1),
            CountIf => Self::Count(u64::from(x.truth() == Some(true))),
            BoolAnd | BoolOr => Self::Truth(x.truth() == Some(true)),
            Min | Max | First { .. } | Last { .. } | ArgMin | ArgMax => {
                self.pick(aggregate, order, x, y);
                return 0;
            }
            Variance(_) | Deviation(_) => Self::Moments(Moments::of(float(x), float(x))),
            Covariance(_) | Correlation => Self::Moments(Moments::of(float(x), float(y))),
            _ => return self.add_to_large(aggregate, order, x),
        };
        self.merge(aggregate, &row)
    }

    #[inline(never)]
    fn owned_bytes(&self) -> usize {
        match self {
            Self::Empty | Self::Count(_) | Self::Sum(_) | Self::Truth(_) | Self::Moments(_) => 0,
            Self::Band(_) => 0,
            Self::Pick(_, value, by) => value.heap_bytes() + by.heap_bytes(),
            Self::Lone(_, value) => value.heap_bytes(),
            Self::Values(values) => values.heap_bytes(),
            Self::Histogram(sketch) => sketch.heap_bytes(),
            Self::Distinct(sketch) => sketch.heap_bytes(),
            Self::Quantile(sketch) => sketch.heap_bytes(),
            Self::Frequent(sketch) => sketch.heap_bytes(),
        }
    }

    /// Whether it holds something of an aggregate that is not [small](Aggregate::is_small).
    pub fn is_large(&self) -> bool {
        use Accumulator::*;
        !matches!(self, Empty | Count(_) | Sum(_) | Truth(_) | Pick(..) | Moments(_) | Band(_))
    }

    /// The numbers that it holds for an exact percentile.
    pub fn numbers(&self) -> impl Iterator<Item = Number> {
        let (lone, values) = match self {
            Self::Lone(_, value) => (Some(value), None),
            Self::Values(values) => (None, Some(values)),
            _ => (None, None),
        };
        let values = values.into_iter().flat_map(Ring::iter).map(|(_, value)| value);
        lone.into_iter().chain(values).filter_map(V::number)
    }

    #[inline(never)]
    pub fn merge(&mut self, aggregate: &Aggregate, other: &Self) -> u64 {
        match (&mut *self, other) {
            (_, Self::Empty) => {}
            (Self::Count(count), Self::Count(more)) => *count += more,
            (Self::Sum(sum), Self::Sum(more)) => sum.merge(more),
            (Self::Moments(moments), Self::Moments(more)) => moments.merge(more),
            (Self::Truth(all), Self::Truth(more)) if *aggregate == Aggregate::BoolAnd => *all &= more,
            (Self::Truth(any), Self::Truth(more)) => *any |= more,
            (_, Self::Count(count)) => *self = Self::Count(*count),
            (_, Self::Sum(sum)) => *self = Self::Sum(*sum),
            (_, Self::Moments(moments)) => *self = Self::Moments(*moments),
            (_, Self::Truth(truth)) => *self = Self::Truth(*truth),
            (_, Self::Pick(order, value, by)) => self.pick(aggregate, *order, value, by),
            (_, Self::Lone(order, value)) => return self.add_to_large(aggregate, *order, value),
            (_, Self::Values(values)) => {
                // Slices are merged by time, not by arrival, so no layer may be judged covered here.
                let keep_all = if *aggregate == Aggregate::Layers { &Aggregate::Collect } else { aggregate };
                return values.iter().map(|(order, value)| self.add_to_large(keep_all, *order, value)).sum();
            }
            _ => {
                self.expand(aggregate);
                match (self, other) {
                    (Self::Histogram(sketch), Self::Histogram(more)) => sketch.merge(more),
                    (Self::Distinct(sketch), Self::Distinct(more)) => sketch.merge(more),
                    (Self::Quantile(sketch), Self::Quantile(more)) => sketch.merge(more),
                    (Self::Frequent(sketch), Self::Frequent(more)) => sketch.merge(more),
                    _ => {}
                }
            }
        }
        0
    }

    #[inline]
    fn pick(&mut self, aggregate: &Aggregate, order: u64, value: &V, by: &V) {
        if let Self::Pick(best_order, best, best_by) = self {
            let (rank, best_rank) = match aggregate {
                Aggregate::ArgMin | Aggregate::ArgMax => (by, &*best_by),
                _ => (value, &*best),
            };
            let tier = rank.tier().cmp(&best_rank.tier());
            let merit = match aggregate {
                Aggregate::First { .. } => Ordering::Equal,
                Aggregate::Last { .. } => order.cmp(best_order),
                Aggregate::Min | Aggregate::ArgMin => tier.then_with(|| best_rank.cmp(rank)),
                _ => tier.then_with(|| rank.cmp(best_rank)),
            };
            if merit.then((*best_order).cmp(&order)).is_le() {
                return;
            }
        }
        *self = Self::Pick(order, value.clone(), by.clone());
    }

    #[inline(never)]
    fn add_to_large(&mut self, aggregate: &Aggregate, order: u64, value: &V) -> u64 {
        if let Self::Empty = self {
            *self = Self::Lone(order, value.clone());
            return 0;
        }
        self.expand(aggregate);
        let float = value.number().map_or(0.0, Number::to_f64);
        match (self, aggregate) {
            (Self::Histogram(sketch), Aggregate::Histogram { buckets, .. }) => sketch.add(buckets, float),
            (Self::Distinct(sketch), _) => sketch.add(value.digest()),
            (Self::Quantile(sketch), _) => sketch.add(float),
            (Self::Frequent(sketch), _) => sketch.add(value, 1),
            (Self::Values(values), _) => {
                if *aggregate == Aggregate::Layers {
                    for index in (0..values.len()).rev().take(LAYERS_CHECKED) {
                        if values
                            .get(index)
                            .is_some_and(|(older, layer)| *older < order && value.covers(layer))
                        {
                            values.remove(index);
                        }
                    }
                }
                let dropped = !values.has_room_for(1) && values.pop().is_some();
                return u64::from(values.push((order, value.clone())).is_err() || dropped);
            }
            _ => {}
        }
        0
    }

    /// Turns nothing or a lone value into the aggregate's real state.
    fn expand(&mut self, aggregate: &Aggregate) {
        if !matches!(self, Self::Empty | Self::Lone(..)) {
            return;
        }
        let state = match *aggregate {
            Aggregate::Histogram { buckets, .. } => Self::Histogram(Histogram::new(&buckets)),
            Aggregate::Distinct { precision } => Self::Distinct(Registers::new(precision)),
            Aggregate::Quantile { capacity, .. } => Self::Quantile(Digest::new(capacity)),
            Aggregate::TopK { capacity, .. } => Self::Frequent(Frequent::new(capacity)),
            _ => Self::Values(Ring::default()),
        };
        if let Self::Lone(order, value) = core::mem::replace(self, state) {
            self.add_to_large(aggregate, order, &value);
        }
    }

    pub fn finish(mut self, aggregate: &Aggregate) -> V {
        if let Self::Lone(..) = self {
            self.expand(aggregate);
        }
        let number = |number: Option<Number>| number.map(V::from).unwrap_or_default();
        let float = |float: f64| number(Number::float(float));
        match (self, *aggregate) {
            (Self::Empty, Aggregate::Count | Aggregate::CountIf | Aggregate::Distinct { .. }) => {
                Number::int(0).into()
            }
            (Self::Empty, Aggregate::Collect | Aggregate::TopK { .. }) => V::list(core::iter::empty()),
            (Self::Count(count), _) => Number::int(count).into(),
            (Self::Sum(sum), Aggregate::Sum) => number(sum.total()),
            (Self::Sum(sum), _) => number(sum.mean()),
            (Self::Truth(truth), _) => V::from_truth(truth),
            (Self::Pick(_, value, _), _) => value,
            (Self::Moments(moments), Aggregate::Variance(spread) | Aggregate::Covariance(spread)) => {
                float(moments.covariance(spread == Spread::Sample))
            }
            (Self::Moments(moments), Aggregate::Deviation(spread)) => {
                float(libm::sqrt(moments.covariance(spread == Spread::Sample)))
            }
            (Self::Moments(moments), _) => float(moments.correlation()),
            (values @ Self::Values(_), Aggregate::Percentile(fraction)) => {
                number(percentile(&mut listed::<_, S>(values.numbers()), fraction))
            }
            (Self::Values(values), _) => {
                let mut sorted = listed::<_, S>(values.iter());
                sorted.sort_unstable_by_key(|(order, _)| *order);
                V::list(sorted.iter().map(|(_, value)| value.clone()))
            }
            (Self::Histogram(sketch), Aggregate::Histogram { percent, buckets, .. }) => {
                float(sketch.percentile(&buckets, percent))
            }
            (Self::Distinct(sketch), _) => Number::int(sketch.estimate()).into(),
            (Self::Quantile(mut sketch), Aggregate::Quantile { percent, .. }) => {
                float(sketch.quantile(percent))
            }
            (Self::Frequent(sketch), Aggregate::TopK { count, .. }) => sketch.top(count),
            _ => V::default(),
        }
    }
}

fn listed<T, S: Storage>(items: impl Iterator<Item = T>) -> List<T, S> {
    let mut list = List::default();
    // The items come from a container on the same storage, so they fit.
    items.map_while(|item| list.push(item).ok()).count();
    list
}

impl<V: Datum, S: Storage> Held for Accumulator<V, S> {
    fn nominal_bytes() -> usize {
        24 + 2 * V::nominal_bytes().max(24)
    }

    #[inline(always)]
    fn heap_bytes(&self) -> usize {
        if matches!(self, Self::Count(_) | Self::Sum(_)) { 0 } else { self.owned_bytes() }
    }

    fn shed(&mut self) -> bool {
        match self {
            Self::Values(values) => values.shed(),
            _ => false,
        }
    }
}
