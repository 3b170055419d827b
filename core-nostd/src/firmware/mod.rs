//! Operators for a microcontroller: plain numbers in, plain numbers out.
//!
//! | Type | Gives | Capacities |
//! |---|---|---|
//! | [`Lag`] | An earlier value of the same key | Keys, and how far back |
//! | [`Lead`] | A later value of the same key | Rows that wait |
//! | [`Tumbling`] | [`Figures`] for each key and window | Keys |
//! | [`Rollup`] | The same, and keeps the last few intervals | Keys and intervals |
//! | [`Arle`] | [`Figures`] for each run of similar values | None |
//!
//! Each has a `const fn new`, so it can be a `static`, and `size_of` is all the memory that it uses.
//! Nothing is evicted: a reading that does not fit is refused with an [`Error`].
//!
//! A key is any `Copy + Eq` type, or `()` for a single series. Keys are searched one by one, which
//! suits tens of them. Times are milliseconds from any start.

mod arle;
mod error;
mod figures;
mod lag;
mod lead;
mod rollup;
mod tumbling;

pub use arle::Arle;
pub use error::Error;
pub use figures::{Figures, Sample};
pub use lag::Lag;
pub use lead::{Lead, LeadRow};
pub use rollup::{Interval, Rollup};
pub use tumbling::Tumbling;
