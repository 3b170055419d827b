//! A config as a tree of items that know their place. Each node and connector reads its own table from it.

pub mod decimal;
pub mod document;
pub mod item;
