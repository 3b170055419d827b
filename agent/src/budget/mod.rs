//! What a config will cost: its memory ceiling, and its writes to flash.

pub mod ceiling;
pub mod flash;
pub mod traffic;
