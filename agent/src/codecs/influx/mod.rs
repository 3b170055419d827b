//! InfluxDB's line protocol.

mod read;
mod write;

use std::sync::Arc;

use super::{Codec, Direction};

pub const CODEC: Codec = Codec {
    name: "influx",
    encoder: Some(Direction { keys: &["measurement", "tags", "integers"], read: write::read_encoder }),
    decoder: Some(Direction { keys: &[], read: |_| Ok(Arc::new(read::InfluxDecoder)) }),
};
