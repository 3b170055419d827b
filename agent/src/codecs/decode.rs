//! From a source's payloads to rows.

use weir_engine::value::Row;
use weir_engine::value::columns::Columns;

use crate::config::Settings;

/// Reads one format, with a source's settings for it.
pub trait Decoder: Settings {
    /// Calls `each` for every row, with `row` as the buffer. Columns other than `columns` may be left out.
    fn decode(
        &self,
        payload: &[u8],
        columns: &Columns,
        row: &mut Row,
        each: &mut dyn FnMut(&mut Row),
    ) -> Result<(), String>;
}
