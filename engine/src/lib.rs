//! weir's engine: SQL, the plan, and the state machine that runs it. It has no I/O, thread or clock.
//!
//! The crate serves the agent alone, and its interface may change in any release.

pub mod config;
pub mod diagnostic;
pub mod functions;
pub mod json;
pub mod node;
pub mod nodes;
pub mod number_types;
pub mod plan;
pub mod report;
pub mod run;
pub mod saved;
pub mod sql;
#[cfg(test)]
mod tests;
pub mod time;
pub mod units;
pub mod value;
mod written_time;
