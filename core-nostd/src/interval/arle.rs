use serde::{Deserialize, Serialize};

use super::Summary;
use crate::Number;

/// Approximate run-length encoding.
///
/// A value joins the open run only if it is within the tolerance of both the previous value and
/// the run's first. So no value is further from its run's mean than twice the tolerance, as a
/// percentage of the first value.
///
/// ```
/// use weir_core::Number;
/// use weir_core::interval::Arle;
///
/// let mut arle = Arle::default();
/// let ended = [100, 102, 104, 106].map(|value| arle.push(Number::exact(value), 0, 5.0));
/// assert_eq!(ended.map(|run| run.and_then(|run| run.mean())), [None, None, None, Number::float(102.0)]);
/// ```
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Arle {
    run: Summary,
    first: f64,
    previous: f64,
}

impl Arle {
    pub(crate) const EMPTY: Arle = Arle { run: Summary::EMPTY, first: 0.0, previous: 0.0 };

    /// Adds a value, and returns the run that it ended, if any. `tolerance` is a percentage.
    pub fn push(&mut self, value: Number, timestamp: i64, tolerance: f64) -> Option<Summary> {
        let float = value.to_f64();
        // Both sides may overflow beside the largest float, which some devices send for a bad reading.
        let is_near = |other: f64| (float - other).abs() * 100.0 <= (tolerance * other.abs()).min(f64::MAX);
        // Integers beyond 2^53 can differ and still round to one float.
        let joins = if tolerance == 0.0 {
            value == self.run.min
        } else {
            is_near(self.previous) && is_near(self.first)
        };
        let ended = if joins { None } else { self.end() };
        if self.run.sum.count() == 0 {
            self.first = float;
        }
        self.previous = float;
        self.run.add(value, timestamp);
        ended
    }

    /// Ends the open run, if there is one.
    pub fn end(&mut self) -> Option<Summary> {
        let run = core::mem::take(&mut self.run);
        if run.sum.count() > 0 { Some(run) } else { None }
    }
}
