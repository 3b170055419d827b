//! An alarm: a stream with a row whenever a condition or a silence has lasted, or has ended.

mod node;
mod plan;
mod reader;
mod spec;
mod state;

pub use self::node::AlarmNode;
pub use self::spec::KIND;
