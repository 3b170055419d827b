use serde::{Deserialize, Serialize};

use crate::{Held, Number};

/// What is known about a counter. By default it never rolls over, and every rise is believed.
#[derive(Clone, Copy, Debug, Default)]
pub struct CounterLimits {
    wrap: Option<Number>,
    most: Option<Number>,
}

impl CounterLimits {
    /// The counter rolls over to 0 on reaching `wrap`, and no true step is above `most`.
    pub const fn new(wrap: Option<Number>, most: Option<Number>) -> Self {
        CounterLimits { wrap, most }
    }
}

/// How far a counter rose from one reading to the next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rise {
    /// By this much, which is never negative.
    By(Number),
    /// By this much, which is more than the limits allow. It counts as 0.
    TooLarge(Number),
}

impl Rise {
    /// What to add to a total.
    pub fn step(self) -> Number {
        match self {
            Rise::By(step) => step,
            Rise::TooLarge(_) => Number::ZERO,
        }
    }
}

/// Turns the readings of a counter into steps, through rollovers, resets and false dips.
///
/// A reading that falls without rolling over puts the counter in doubt. The next rise shows whether
/// the dip was false or the counter has started again.
///
/// ```
/// use weir_core::Number;
/// use weir_core::analytic::{Counter, CounterLimits, Rise};
///
/// let mut counter = Counter::default();
/// let limits = CounterLimits::new(Some(Number::exact(65_536)), None);
/// let steps = [65_530, 4, 0, 9].map(|reading| counter.read(Number::exact(reading), limits).map(Rise::step));
/// assert_eq!(steps, [None, Some(10), Some(0), Some(5)].map(|step| step.map(Number::exact)));
/// ```
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Counter {
    previous: Option<Number>,
    /// While the counter is in doubt, the reading before it fell.
    high: Option<Number>,
}

impl Counter {
    /// Takes a reading. The first has no rise.
    #[inline]
    pub fn read(&mut self, reading: Number, limits: CounterLimits) -> Option<Rise> {
        let previous = self.previous.replace(reading)?;
        let high = self.high.take().unwrap_or(previous);
        let step = if reading >= high {
            difference(reading, high)
        } else if let Some(step) = limits.wrap.and_then(|wrap| rollover(high, reading, wrap)) {
            step
        } else if reading > previous {
            difference(reading, previous)
        } else {
            self.high = Some(high);
            return Some(Rise::By(Number::ZERO));
        };
        if limits.most.is_some_and(|most| step > most) {
            return Some(Rise::TooLarge(step));
        }
        Some(Rise::By(step))
    }

    pub(crate) fn has_reading(&self) -> bool {
        self.previous.is_some()
    }
}

impl Held for Counter {
    fn nominal_bytes() -> usize {
        32
    }
}

/// Exact for integers. Floats that are too far apart give the largest float.
#[inline]
pub(super) fn difference(high: Number, low: Number) -> Number {
    match (high.integer(), low.integer()) {
        (Some(high), Some(low)) => Number::exact(high - low),
        _ => Number::float((high.to_f64() - low.to_f64()).min(f64::MAX)).unwrap_or(Number::ZERO),
    }
}

/// The step from `high` over the top to `reading`, if it is at most a tenth of the counter's range.
fn rollover(high: Number, reading: Number, wrap: Number) -> Option<Number> {
    // Devices that fail or restart report 0, so that alone never shows a rollover.
    if reading == Number::ZERO {
        return None;
    }
    // A wrap such as `power(2, 32)` is a float, which must not make the steps of integers inexact.
    if let (Some(high), Some(reading), Some(wrap)) = (high.integer(), reading.integer(), whole(wrap)) {
        let step = wrap - high + reading;
        return (step >= 0 && step * 10 <= wrap).then(|| Number::exact(step));
    }
    let step = wrap.to_f64() - high.to_f64() + reading.to_f64();
    Number::float(step).filter(|_| (0.0..=wrap.to_f64() / 10.0).contains(&step))
}

/// Like [`Number::whole`], but it takes 2^64 too, which is the wrap of the widest counters.
fn whole(wrap: Number) -> Option<i128> {
    const WIDEST: i128 = 1 << 64;
    wrap.whole().or((wrap.to_f64() == WIDEST as f64).then_some(WIDEST))
}
