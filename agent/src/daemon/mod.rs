//! The running service.
//!
//! One async thread runs every link and server (`service`, `links`). One blocking thread (`worker`)
//! drives the `pipeline`, which owns the engine and the store.

pub mod ceiling;
mod clock;
pub mod control;
mod cpu_limit;
pub mod flash;
mod links;
pub mod logging;
mod pipeline;
mod seen;
mod service;
pub mod setup;
#[cfg(test)]
mod simulation;
mod systemd;
mod time_service;
pub mod traffic;
mod worker;

#[cfg(fuzzing)]
pub use seen::Seen;
pub use service::{Error, run};
