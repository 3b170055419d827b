//! A table: a row for each key, from a file and from streams, for rules to join.

mod file;
mod key;
mod node;
mod plan;
mod slips;
mod spec;
mod state;

pub use self::key::push_key_part;
pub use self::node::TableNode;
pub use self::spec::{KIND, TableSpec};
