//! Stops planning early where the plan alone cannot fit, since making it would take that memory.

use crate::diagnostic::Diagnostic;
use crate::units::format_size;

/// About what planning holds for each stream, and for each input of one.
pub const STREAM_BYTES: usize = 1024;
pub const EDGE_BYTES: usize = 128;

pub struct Room {
    limit_bytes: Option<u64>,
    pub used_bytes: u64,
}

impl Room {
    pub fn new(limit_bytes: Option<u64>) -> Room {
        Room { limit_bytes, used_bytes: 0 }
    }

    pub fn take(&mut self, bytes: usize) -> Result<(), Diagnostic> {
        self.used_bytes = self.used_bytes.saturating_add(bytes as u64);
        match self.limit_bytes {
            Some(limit) if self.used_bytes > limit => Err(Diagnostic::new(format!(
                "the plan of the streams takes over the {} that `memory` leaves for it",
                format_size(limit)
            ))),
            _ => Ok(()),
        }
    }
}
