//! A rollup: a ring of intervals for each key.

mod listing;
mod node;
mod plan;
mod run;
mod spec;

pub use self::node::RollupNode;
pub use self::plan::{COLUMNS, RollupPlan};
pub use self::run::Figure;
pub use self::spec::{KIND, RollupSpec};
