//! What values count against a memory cap.
//!
//! The costs decide what a cap evicts, also while a journal is replayed. So they are fixed numbers, the
//! same on every processor and in every release. Each is at least the true size.

use super::{Row, Text, Value};

pub const VALUE_BYTES: usize = 24;
/// A name and its value.
pub const COLUMN_BYTES: usize = 48;
pub const ROW_BYTES: usize = 48;
/// What an array has beside its values.
pub const ARRAY_BYTES: usize = 40;
/// The two counts at the start of every `Arc`.
pub const ARC_BYTES: usize = 16;

const _: () = assert!(size_of::<Value>() <= VALUE_BYTES);
const _: () = assert!(size_of::<(Text, Value)>() <= COLUMN_BYTES);
const _: () = assert!(size_of::<Row>() <= ROW_BYTES);
