use serde::{Deserialize, Serialize};

use crate::Number;

/// A sum that is exact for integers and compensated for floats.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Sum {
    count: u64,
    /// The halves of an i128, which would double the alignment.
    integers: (i64, u64),
    floats: f64,
    /// What rounding has taken from `floats`.
    residue: f64,
    kind: Kind,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Kind {
    #[default]
    Int,
    Exact,
    Float,
}

impl Sum {
    pub(crate) const EMPTY: Sum =
        Sum { count: 0, integers: (0, 0), floats: 0.0, residue: 0.0, kind: Kind::Int };

    /// Adds a number.
    #[inline]
    pub fn add(&mut self, number: Number) {
        self.count += 1;
        match number.integer() {
            Some(integer) => {
                self.add_integer(integer);
                self.kind = self.kind.max(if number.is_int() { Kind::Int } else { Kind::Exact });
            }
            None => {
                self.add_float(number.to_f64());
                self.kind = Kind::Float;
            }
        }
    }

    pub(crate) fn merge(&mut self, other: &Sum) {
        self.count += other.count;
        self.add_integer(other.integer());
        self.add_float(other.floats);
        self.residue += other.residue;
        self.kind = self.kind.max(other.kind);
    }

    /// How many numbers were added.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The total, of the kind that `+` would give. `None` if it is not finite.
    pub fn total(&self) -> Option<Number> {
        match self.kind {
            Kind::Int => Some(Number::int(self.integer())),
            Kind::Exact => Some(Number::exact(self.integer())),
            Kind::Float => {
                let (mut sum, rounded) = (*self, self.integer() as f64);
                sum.add_float(rounded);
                sum.add_float(self.integer().wrapping_sub(rounded as i128) as f64);
                Number::float(sum.floats + sum.residue)
            }
        }
    }

    /// The mean, as a float. `None` if there is no number or it is not finite.
    pub fn mean(&self) -> Option<Number> {
        Number::float(self.total()?.to_f64() / self.count as f64)
    }

    fn integer(&self) -> i128 {
        i128::from(self.integers.0) << 64 | i128::from(self.integers.1)
    }

    fn add_integer(&mut self, integer: i128) {
        let total = self.integer().wrapping_add(integer);
        self.integers = ((total >> 64) as i64, total as u64);
    }

    /// Neumaier's variant of Kahan summation.
    fn add_float(&mut self, float: f64) {
        let total = self.floats + float;
        let (larger, smaller) =
            if self.floats.abs() >= float.abs() { (self.floats, float) } else { (float, self.floats) };
        self.residue += (larger - total) + smaller;
        self.floats = total;
    }
}
