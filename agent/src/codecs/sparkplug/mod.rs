//! Sparkplug B 3.0.

#[allow(dead_code)]
pub mod proto;
