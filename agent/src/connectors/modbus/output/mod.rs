//! Rows that go out as Modbus: written to devices, or served to another master.

pub mod config;
mod image;
pub mod queue;
mod register;
pub mod served;
mod server;
pub mod writers;
