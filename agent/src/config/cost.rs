//! The memory that reading a config takes. That comes before its ceiling is known, so it is estimated on
//! the way, and a bundle is refused before it takes more than is free.

use weir_engine::config::item::Parsed;
use weir_engine::diagnostic::{Diagnostic, SourceText};
use weir_engine::units::format_size;

use super::overlay::is_of_bundle;

/// A reload parses one config beside another. Dense tables of fields took up to 32 times their text.
pub const BYTES_A_CONFIG_BYTE: u64 = 48;
/// Each key, table, element of a list and operator of SQL costs about this much, however short it is.
const BYTES_A_MARK: u64 = 500;
const MARKS: &[u8] = b"=.,[{(+-*/%<>&|^";
/// A file of rows is read as bytes, as text and into a buffer, beside the text of the config before.
pub const BYTES_A_FILE_BYTE: u64 = 4;
/// The rows of a map or a list of units, once they have been read.
pub(super) const BYTES_A_SHEET_BYTE: u64 = 24;
/// Each name of a heading costs about this much, and may be written in one byte.
const BYTES_A_HEADING_BYTE: u64 = 256;

#[derive(Default)]
pub(super) struct Cost {
    pub bytes: u64,
    pub limit_bytes: Option<u64>,
}

impl Cost {
    /// Counts what is made of `source`.
    pub fn add(&mut self, bytes: u64, source: &SourceText) -> Parsed<()> {
        // The local config is read twice: alone, and with the bundle.
        self.bytes += if is_of_bundle(source) { bytes } else { 2 * bytes };
        let Some(limit) = self.limit_bytes.filter(|limit| self.bytes > *limit) else { return Ok(()) };
        Err(Diagnostic::new(format!(
            "reading the bundle may take over the {} that the gateway's `memory` leaves for that",
            format_size(limit)
        )))
    }

    /// What remains for the plan, if there is a limit.
    pub fn left_bytes(&self) -> Option<u64> {
        self.limit_bytes.map(|limit| limit.saturating_sub(self.bytes))
    }

    /// Call it before the text is parsed.
    pub fn add_toml(&mut self, source: &SourceText) -> Parsed<()> {
        let code = source.text.lines().filter(|line| !line.starts_with('#')).flat_map(str::bytes);
        let marks = code.filter(|byte| MARKS.contains(byte)).count() as u64;
        self.add(u64::max(BYTES_A_CONFIG_BYTE * source.text.len() as u64, BYTES_A_MARK * marks), source)
    }

    /// For a bundle's CSV file, any line of which may be its heading.
    pub fn add_heading(&mut self, source: &SourceText) -> Parsed<()> {
        let longest = source.text.split(['\n', '\r']).map(str::len).max().unwrap_or(0);
        self.add(BYTES_A_HEADING_BYTE * longest as u64, source)
    }
}
