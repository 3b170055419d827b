//! Joins: the latest value of each key, for a row to look up, and the pairs of two lists of rows.

mod latest;
mod pairs;

pub use self::latest::{Latest, LatestSettings};
pub use self::pairs::{Allowance, JoinKind, Side, Sides, pair_up};
