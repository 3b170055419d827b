//! What a config will cost: its memory ceiling, and its writes to flash.

pub mod ceiling;
mod code;
pub mod flash;
pub mod rows;
pub mod traffic;
