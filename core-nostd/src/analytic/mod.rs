//! The state that one partition keeps for an analytic function. Keep these in a [`Table`](crate::Table)
//! for `PARTITION BY`.

mod collect;
mod counter;
mod deadband;
mod history;
mod running;

pub use collect::{Collection, Sequence};
pub use counter::{Counter, CounterLimits, Rise};
pub use deadband::{Band, Deadband};
pub use history::{Changes, Lag, Latest};
pub use running::{Accumulate, Gate, NotANumber, Running};
