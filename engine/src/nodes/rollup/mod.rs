//! A rollup: a ring of intervals for each key.

pub mod listing;
pub mod run;
