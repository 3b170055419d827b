//! The weir agent. Its interface is the `weir` command; `docs/architecture.md` maps the modules.

mod budget;
mod cli;
mod codecs;
mod config;
mod connectors;
mod files;
mod fleet;
#[cfg(fuzzing)]
pub mod fuzz;
mod link;
mod observe;
mod pipeline;
mod rate_limit;
mod record;
mod rollout;
mod service;
mod setup;
mod store;

pub use crate::cli::main;
