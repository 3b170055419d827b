//! The protocols. Each has a folder with its config, its I/O and its memory.

pub mod config;
pub mod file;
pub mod http;
pub mod modbus;
pub mod mqtt;
#[cfg(test)]
mod tests;
