//! A rule: a query in SQL.

pub mod plan;
pub mod run;
