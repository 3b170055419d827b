//! MQTT, in and out.

pub mod client;
pub mod config;
pub mod sink;
pub mod source;
pub mod topic;
