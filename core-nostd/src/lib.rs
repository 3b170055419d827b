//! Streaming operators whose memory is bounded before they start.
//!
//! There is no allocator, I/O or clock here: the caller passes time in.
//!
//! # On a microcontroller
//!
//! Start with [`firmware`]. It has lag, LEAD, a tumbling window, a rollup and run-length encoding
//! over `f32` or integers, each with its own capacities and a `const` constructor.
//!
//! # The general operators
//!
//! The other modules are what the weir agent runs: every kind of window and aggregate, over values of
//! any type. The caller chooses their [`Storage`], which is a growable vector under a limit in bytes,
//! or [`Inline`]. Each is saved and restored through serde, reports its bytes through [`Held`], and
//! adds what a limit has cost to [`Losses`].
//!
//! The saved form is positional and carries no version of its own. Store it with one, and with a
//! checksum.
#![no_std]
#![warn(missing_docs)]

pub mod aggregate;
#[doc(hidden)]
pub mod alarm;
pub mod analytic;
pub mod firmware;
pub mod interval;
#[doc(hidden)]
pub mod join;
pub mod lead;
#[doc(hidden)]
pub mod reorder;
mod sketch;
mod storage;
mod types;
pub mod window;

pub use storage::{Buffer, Handle, Inline, Ring, Storage, Table};
pub use types::{Datum, Full, Held, Key, Lookup, Losses, Number, block_bytes, digest, time};
