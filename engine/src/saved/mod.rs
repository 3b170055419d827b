//! Saved state: whose it is, and how it is written and read.

pub mod identity;
pub mod journal;
