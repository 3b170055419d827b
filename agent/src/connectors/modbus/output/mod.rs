//! Rows that go out as Modbus: written to devices, or served to another master.

pub mod config;
pub mod expiry;
mod image;
pub mod queue;
mod register;
mod server;
pub mod writers;
