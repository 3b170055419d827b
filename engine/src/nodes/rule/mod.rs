//! A rule: a query in SQL.

pub mod plan;
pub mod query;
pub mod run;
mod spec;

pub use self::spec::{KIND, RuleSpec};
