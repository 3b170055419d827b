//! The one reader of CSV, and the writer.
//!
//! [`Reader`] splits a stream into records. [`Sheet`] uses it to read a whole text, such as a register map.

mod reader;
mod sheet;
mod write;

pub use self::reader::{Fed, Reader, Record, separators};
pub use self::sheet::{Cell, Sheet, SheetRow, squeezed};
pub(super) use self::write::starts_like_formula;
pub use self::write::write_record;
