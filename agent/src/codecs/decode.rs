//! From a source's payloads to rows.

use std::fmt::Display;
use std::sync::Arc;

use weir_core::Held;
use weir_engine::config::item::{Parsed, Section};
use weir_engine::value::columns::Columns;
use weir_engine::value::costs::COLUMN_BYTES;
use weir_engine::value::limits::MAX_ROW_BYTES;
use weir_engine::value::{Row, Text, Value, text_heap_bytes};

/// The keys of a source that has a `format`, with those of every format.
pub const DECODING_KEYS: &[&str] = &["format", "rows", "header", "decimal", "memory"];

/// Where a format that has times puts them, in epoch milliseconds.
pub const TIME_COLUMN: &str = "ts";

/// Of a name that a payload gives once and many rows repeat.
pub const MAX_NAME_BYTES: usize = 1024;

pub const ROW_TOO_LARGE: &str = "a row takes more than 2 MiB of memory";

pub struct Payload<'a> {
    pub topic: &'a str,
    pub bytes: &'a [u8],
    /// In epoch milliseconds.
    pub arrived_ms: i64,
}

/// Reads one format, with a source's settings for it.
pub trait Decoder: Fresh + Send + Sync {
    /// An error means that the whole payload is unreadable. Decoding a payload twice in a row must leave
    /// the same state as decoding it once.
    fn decode(&mut self, payload: &Payload, rows: &mut Rows) -> Result<(), String>;

    /// The most that it holds while it decodes a payload of this size, apart from the row and its state.
    fn working_bytes(&self, payload_bytes: usize) -> usize;

    /// The size of a JSON message that may have as large a row as this payload may.
    fn json_bytes(&self, payload_bytes: usize) -> usize {
        2 * payload_bytes
    }

    /// Whether its rows are JSON objects that the payload spells out, so that its size bounds theirs.
    fn is_json(&self) -> bool {
        false
    }

    /// Whether its rows have their own time, in [`TIME_COLUMN`].
    fn has_times(&self) -> bool {
        false
    }

    /// Whether a recorded row is in truth a whole message, which `weir replay` must still decode.
    fn is_payload(&self, _recorded: &Row) -> bool {
        false
    }

    fn state(&self) -> Option<&dyn DecoderState> {
        None
    }

    fn state_mut(&mut self) -> Option<&mut dyn DecoderState> {
        None
    }
}

/// What a decoder remembers from one payload to the next. It is saved in the one commit.
pub trait DecoderState {
    fn used_bytes(&self) -> usize;

    fn cap_bytes(&self) -> usize;

    fn has_changes(&self) -> bool;

    /// The record for the next commit, and whether it replaces those before it.
    fn save(&mut self) -> (Vec<u8>, bool);

    /// Takes the saved records in their order.
    fn restore(&mut self, record: &[u8]) -> Result<(), postcard::Error>;
}

/// A config holds a decoder that has read nothing, and whoever decodes takes a copy of it.
pub trait Fresh {
    fn fresh(&self) -> Box<dyn Decoder>;
}

impl<T: Decoder + Clone + 'static> Fresh for T {
    fn fresh(&self) -> Box<dyn Decoder> {
        Box::new(self.clone())
    }
}

/// Reads [`DECODING_KEYS`], and gives the format's name too.
pub fn read_decoder(section: &Section) -> Parsed<(&'static str, Arc<dyn Decoder>)> {
    super::read_format(section, |codec| codec.decoder.as_ref())
}

/// A row, or why a line, a record or a metric gave none.
pub type Decoded<'a> = Result<&'a mut Row, &'a dyn Display>;

/// Where a decoder builds its rows, one at a time and within the limit on a row's size.
pub struct Rows<'a> {
    /// The columns that some reader uses. The others may be left out.
    pub(super) columns: &'a Columns,
    pub(super) row: &'a mut Row,
    pub(super) each: &'a mut dyn FnMut(Decoded),
    row_bytes: usize,
}

impl<'a> Rows<'a> {
    pub fn new(columns: &'a Columns, buffer: &'a mut Row, each: &'a mut dyn FnMut(Decoded)) -> Rows<'a> {
        buffer.clear();
        Rows { columns, row: buffer, each, row_bytes: 0 }
    }

    /// Adds a column to the row in hand. `None` stands for NaN or an infinity.
    pub(super) fn push(&mut self, name: impl AsRef<str> + Into<Text>, value: impl Into<Option<Value>>) {
        if !self.columns.has(name.as_ref()) {
            return;
        }
        let name = name.into();
        let value = value.into();
        self.row_bytes += COLUMN_BYTES + text_heap_bytes(&name) + value.as_ref().map_or(0, Value::heap_bytes);
        if self.row_bytes > MAX_ROW_BYTES {
            self.row_bytes = MAX_ROW_BYTES + 1;
            return;
        }
        if value.is_none() {
            self.row.mark_not_finite(name.clone());
        }
        self.row.push(name, value.unwrap_or_default());
    }

    /// Hands over the row in hand, and begins another.
    pub(super) fn finish(&mut self) {
        if self.row_bytes > MAX_ROW_BYTES {
            self.fail(ROW_TOO_LARGE);
        } else {
            (self.each)(Ok(self.row));
        }
        self.discard();
    }

    pub(super) fn discard(&mut self) {
        self.row.clear();
        self.row_bytes = 0;
    }

    /// Counts a part of the payload that cannot be read. The row in hand stays.
    pub(super) fn fail(&mut self, cause: impl Display) {
        (self.each)(Err(&cause));
    }
}

/// A payload's text, without a byte order mark.
pub(super) fn utf8(bytes: &[u8]) -> Result<&str, String> {
    let text =
        str::from_utf8(bytes).map_err(|error| format!("not UTF-8 at byte {}", error.valid_up_to() + 1))?;
    Ok(text.strip_prefix('\u{feff}').unwrap_or(text))
}

/// A device's own name for a column, with `_` after it if the format has a column of that name.
pub(super) fn apart_from(taken: impl Fn(&str) -> bool, mut name: Text) -> Text {
    while taken(&name) {
        name = format!("{name}_").into();
    }
    name
}
