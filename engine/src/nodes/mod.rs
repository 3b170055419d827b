//! What makes a stream out of others. Each kind has a folder.

pub mod rollup;
pub mod rule;
