use core::fmt;

/// Why a reading was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The key is new, and there is no room for another.
    TooManyKeys {
        /// How many keys fit.
        capacity: usize,
    },
    /// There is no room for another row until one is released.
    TooManyRows {
        /// How many rows fit.
        capacity: usize,
    },
    /// The value is NaN or infinite.
    NotFinite,
    /// The time is in an interval that has closed.
    Late,
    /// The time is further from 0 than [`MAX_MS`](crate::time::MAX_MS).
    TimeOutOfRange,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Error::TooManyKeys { capacity } => write!(f, "no room for a new key: the capacity is {capacity}"),
            Error::TooManyRows { capacity } => write!(f, "no room for a new row: the capacity is {capacity}"),
            Error::NotFinite => f.write_str("the value is NaN or infinite"),
            Error::Late => f.write_str("the time is in an interval that has closed"),
            Error::TimeOutOfRange => f.write_str("the time is out of range"),
        }
    }
}

impl core::error::Error for Error {}
