//! Limits on a row. `docs/sql.md` states them.

use super::costs::COLUMN_BYTES;

/// Arrays and objects within each other.
pub const MAX_DEPTH: usize = 64;

/// The memory of one decoded row, counting only the columns that are kept.
pub const MAX_ROW_BYTES: usize = 2 << 20;

/// The columns of a rule's output row. No decoded row has more.
pub const MAX_COLUMNS: usize = MAX_ROW_BYTES / COLUMN_BYTES;

/// The memory of all the rows that `unnest` makes of one. Their readers' work grows with it.
pub const MAX_UNNESTED_BYTES: usize = 256 << 20;
