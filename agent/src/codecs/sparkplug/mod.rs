//! Sparkplug B 3.0.

mod births;
pub mod proto;
mod read;
mod value;

use super::{Codec, Direction};

/// Its sink is a connector of its own, since an edge node has a session to keep.
pub const CODEC: Codec = Codec {
    name: "sparkplug",
    encoder: None,
    decoder: Some(Direction { keys: &["memory"], read: read::read_decoder }),
};
