use serde::{Deserialize, Serialize};

use crate::aggregate::Sum;
use crate::{Datum, Held, Number};

/// The start and reset conditions of an accumulator. It begins idle.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Gate {
    active: bool,
}

impl Gate {
    /// Takes one row, which clears `state` if the gate is idle. `add` runs only if it is or becomes
    /// active, so the starting row and the resetting row both count. If `add` fails, `reset` is
    /// not looked at.
    pub fn step<T: Default, E>(
        &mut self,
        state: &mut T,
        (start, reset): (bool, bool),
        add: impl FnOnce(&mut T) -> Result<(), E>,
    ) -> Result<(), E> {
        if !self.active {
            (*state, self.active) = (T::default(), start);
        }
        if self.active {
            add(state)?;
        }
        self.active &= !reset;
        Ok(())
    }
}

/// What a [`Running`] value computes.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Accumulate {
    /// How many values, of any type.
    Count,
    /// The sum.
    Sum,
    /// The mean.
    Avg,
    /// The least number.
    Min,
    /// The greatest number.
    Max,
    /// The value from the latest row with the least `by`.
    MinBy,
    /// The value from the latest row with the greatest `by`.
    MaxBy,
}

/// A value that had to be a number was not. Nothing was added.
#[derive(Debug, PartialEq)]
pub struct NotANumber;

/// An accumulator over all the rows so far.
///
/// ```
/// use weir_core::Number;
/// use weir_core::analytic::{Accumulate, Running};
///
/// let mut total = Running::default();
/// for litres in [Some(Number::exact(4)), None, Some(Number::exact(3))] {
///     total.add(Accumulate::Sum, &litres, &None).unwrap();
/// }
/// assert_eq!(total.get(Accumulate::Sum), Some(Number::exact(7)));
/// ```
#[derive(Default, Serialize, Deserialize)]
pub struct Running<V>(State<V>);

#[derive(Default, Serialize, Deserialize)]
enum State<V> {
    #[default]
    Empty,
    Sum(Sum),
    Best(Number, V),
}

impl<V: Datum> Running<V> {
    /// Adds a row, unless it is null. Only `MinBy` and `MaxBy` look at `by`, and they store a null `value`.
    pub fn add(&mut self, kind: Accumulate, value: &V, by: &V) -> Result<(), NotANumber> {
        use Accumulate::*;
        let (measure, payload) =
            if matches!(kind, MinBy | MaxBy) { (by, value.clone()) } else { (value, V::default()) };
        if measure.is_null() {
            return Ok(());
        }
        let number = if kind == Count { Number::ZERO } else { measure.number().ok_or(NotANumber)? };
        match (kind, &mut self.0) {
            (Count | Sum | Avg, State::Sum(sum)) => sum.add(number),
            (Count | Sum | Avg, state) => {
                let mut sum = self::Sum::default();
                sum.add(number);
                *state = State::Sum(sum);
            }
            (Min | MinBy, State::Best(best, _)) if number > *best => {}
            (Max | MaxBy, State::Best(best, _)) if number < *best => {}
            (_, state) => *state = State::Best(number, payload),
        }
        Ok(())
    }

    /// The value so far. With no rows, it is null for `MinBy` and `MaxBy` and otherwise 0.
    pub fn get(&self, kind: Accumulate) -> V {
        let number = match (kind, &self.0) {
            (Accumulate::MinBy | Accumulate::MaxBy, State::Best(_, value)) => return value.clone(),
            (Accumulate::MinBy | Accumulate::MaxBy, _) => None,
            (Accumulate::Count, State::Sum(sum)) => Some(Number::int(sum.count())),
            (Accumulate::Count, _) => Some(Number::int(0)),
            (Accumulate::Avg, State::Sum(sum)) => sum.mean(),
            (_, State::Sum(sum)) => sum.total().map(Number::into_exact),
            (_, State::Best(best, _)) => Some(best.into_exact()),
            (_, State::Empty) => Some(Number::ZERO),
        };
        number.map(V::from).unwrap_or_default()
    }
}

impl<V: Held> Held for Running<V> {
    fn nominal_bytes() -> usize {
        2 * V::nominal_bytes().max(24)
    }

    fn heap_bytes(&self) -> usize {
        match &self.0 {
            State::Best(_, value) => value.heap_bytes(),
            _ => 0,
        }
    }
}
