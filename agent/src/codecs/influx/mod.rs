//! InfluxDB's line protocol.

mod write;

use super::{Codec, Direction};

pub const CODEC: Codec = Codec {
    name: "influx",
    encoder: Some(Direction { keys: &["tags", "integers"], read: write::read_encoder }),
};
