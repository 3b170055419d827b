use serde::{Deserialize, Serialize};

use super::counter::difference;
use crate::{Datum, Held, Number};

/// A difference that is short of the width by this part of it still reaches it. In floats, 0.3 - 0.2
/// is less than 0.1.
const SLACK: f64 = 1e-9;

/// How far a number must move to count as a change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Band {
    /// By this much.
    Absolute(f64),
    /// By this percentage of the size of the last value that passed.
    Percent(f64),
}

/// Lets a value pass if it is far enough from the last one that did, so that a slow drift is caught too.
///
/// ```
/// use weir_core::Number;
/// use weir_core::analytic::{Band, Deadband};
///
/// let mut deadband = Deadband::default();
/// let passes = [20.0, 20.3, 20.6].map(|x| deadband.passes(&Number::float(x), Band::Absolute(0.5), None, 0));
/// assert_eq!(passes, [true, false, true]);
/// ```
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Deadband<V> {
    passed: V,
    passed_ms: i64,
}

impl<V: Datum> Deadband<V> {
    /// Whether `value` passes. Null never does, and the first value always. Values other than numbers pass
    /// when they differ, and any value does once `heartbeat_ms` has gone by.
    #[inline]
    pub fn passes(&mut self, value: &V, band: Band, heartbeat_ms: Option<i64>, time: i64) -> bool {
        if value.is_null() {
            return false;
        }
        let has_moved = match (self.passed.number(), value.number()) {
            (Some(passed), Some(number)) => is_outside(band, passed, number),
            _ => self.passed != *value,
        };
        let is_due = heartbeat_ms.is_some_and(|heartbeat| time.saturating_sub(self.passed_ms) >= heartbeat);
        if has_moved || is_due {
            self.passed.clone_from(value);
            self.passed_ms = time;
        }
        has_moved || is_due
    }

    /// The time of the last value that passed.
    pub fn passed_ms(&self) -> i64 {
        self.passed_ms
    }

    /// Follows a step back of the clock, which would otherwise put the next heartbeat off by as much.
    pub fn realign(&mut self, now: i64) {
        self.passed_ms = self.passed_ms.min(now);
    }
}

#[inline]
fn is_outside(band: Band, passed: Number, number: Number) -> bool {
    let width = match band {
        Band::Absolute(width) => width,
        Band::Percent(percent) => passed.to_f64().abs() * (percent / 100.0),
    };
    let distance = difference(number.max(passed), number.min(passed)).to_f64();
    number != passed && distance >= width * (1.0 - SLACK)
}

impl<V: Held> Held for Deadband<V> {
    fn nominal_bytes() -> usize {
        8 + V::nominal_bytes()
    }

    fn heap_bytes(&self) -> usize {
        self.passed.heap_bytes()
    }
}
