//! Why the store cannot be read or written.

use std::fmt;
use std::io::{self, ErrorKind};

#[derive(Debug)]
pub enum Error {
    /// Another process has the file open.
    Busy,
    Damaged(String),
    /// A later version of weir wrote it.
    Newer(String),
    /// Its redb format is one that this version no longer reads.
    Older(String),
    /// The file has lost its name, and this is why it cannot be put back.
    Deleted(io::Error),
    Io(io::Error),
}

impl Error {
    /// For a store that no further try can read, the word for it in the name under which it is kept.
    pub fn label(&self) -> Option<&'static str> {
        match self {
            Error::Damaged(_) => Some("damaged"),
            Error::Newer(_) => Some("newer"),
            Error::Older(_) => Some("older"),
            Error::Busy | Error::Deleted(_) | Error::Io(_) => None,
        }
    }

    pub fn is_disk_full(&self) -> bool {
        use ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        matches!(self, Error::Io(error) if matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Error::Busy => write!(f, "another process has the store open"),
            Error::Damaged(cause) => write!(f, "the store is damaged ({cause})"),
            Error::Newer(cause) => write!(f, "the store is from a newer version of weir ({cause})"),
            Error::Older(cause) => write!(f, "the store is in an older format ({cause})"),
            Error::Deleted(cause) => write!(f, "the store's file was deleted ({cause})"),
            Error::Io(_) if self.is_disk_full() => write!(f, "the disk is full"),
            Error::Io(error) => write!(f, "{error}"),
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            // How redb reports a file that is cut short, or that does not begin like a database.
            ErrorKind::UnexpectedEof | ErrorKind::InvalidData => Error::Damaged(error.to_string()),
            _ => Error::Io(error),
        }
    }
}

impl From<redb::Error> for Error {
    fn from(error: redb::Error) -> Self {
        use redb::Error as Redb;
        match error {
            Redb::DatabaseAlreadyOpen | Redb::LockProtocolMismatch => Error::Busy,
            Redb::Io(error) => error.into(),
            // redb has no error of its own for a file format that is later than it knows.
            Redb::Corrupted(cause) if cause.starts_with("Expected file format version") => {
                Error::Newer(cause)
            }
            Redb::Corrupted(cause) => Error::Damaged(cause),
            Redb::UpgradeRequired(format) => Error::Older(format!("redb's file format {format}")),
            Redb::TableTypeMismatch(_) | Redb::TableIsMultimap(_) => Error::Damaged(error.to_string()),
            other => Error::Io(io::Error::other(other.to_string())),
        }
    }
}

impl From<redb::BackendError> for Error {
    fn from(error: redb::BackendError) -> Self {
        redb::StorageError::from(error).into()
    }
}

macro_rules! through_redb_error {
    ($($name:ident),*) => {$(
        impl From<redb::$name> for Error {
            fn from(error: redb::$name) -> Self {
                redb::Error::from(error).into()
            }
        }
    )*};
}

through_redb_error!(CommitError, CompactionError, DatabaseError, StorageError, TableError, TransactionError);
