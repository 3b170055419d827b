//! The memory that reading a config takes. That comes before its ceiling is known, so it is estimated on
//! the way, and a bundle is refused before it takes more than is free.

use weir_engine::config::item::Parsed;
use weir_engine::diagnostic::Diagnostic;
use weir_engine::units::format_size;

/// A reload parses one config beside another. Dense tables of fields took up to 32 times their text.
pub const BYTES_A_CONFIG_BYTE: u64 = 48;
/// Each key, table and element of a list costs about this much, however short it is written.
const BYTES_A_MARK: u64 = 500;
/// A file of rows is read as bytes, as text and into a buffer, beside the text of the config before.
pub const BYTES_A_FILE_BYTE: u64 = 4;
/// The rows of a map or a list of units, once they have been read.
pub(super) const BYTES_A_SHEET_BYTE: u64 = 24;

#[derive(Default)]
pub(super) struct Cost {
    pub bytes: u64,
    pub limit_bytes: Option<u64>,
}

impl Cost {
    pub fn add(&mut self, bytes: u64) -> Parsed<()> {
        self.bytes += bytes;
        let Some(limit) = self.limit_bytes.filter(|limit| self.bytes > *limit) else { return Ok(()) };
        Err(Diagnostic::new(format!(
            "reading the bundle may take over the {} that the gateway's `memory` leaves for that",
            format_size(limit)
        )))
    }

    /// Call it before the text is parsed.
    pub fn add_toml(&mut self, text: &str) -> Parsed<()> {
        let marks = text.bytes().filter(|byte| b"=.,[{".contains(byte)).count();
        self.add(u64::max(BYTES_A_CONFIG_BYTE * text.len() as u64, BYTES_A_MARK * marks as u64))
    }
}
