//! Reading the store: redb's table, under the changes that it does not have yet.

use std::ops::Range;

use redb::{ReadOnlyTable, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition};
use serde::de::DeserializeOwned;

use super::Error;
use super::changes::Changes;
use super::entry::{Entry, Key, KeyKind};
use super::wal::Wal;

/// One table costs fewer pages a fold than several, and plain bytes keep the file independent of how a
/// later redb encodes types.
pub const TABLE: TableDefinition<Bytes, Bytes> = TableDefinition::new("weir");
pub const WAL_KEY: Key = Key(KeyKind::Wal, "", 0);

pub type Bytes = &'static [u8];

/// The store as of its last commit.
#[derive(Default)]
pub struct Committed {
    /// As of the last fold. There is none before the first.
    pub(super) folded: Option<ReadOnlyTable<Bytes, Bytes>>,
    /// The commits since.
    pub(super) logged: Changes,
    /// The log ended in a commit that was not whole.
    pub(super) is_rolled_back: bool,
}

impl Committed {
    pub(super) fn folded(database: &dyn ReadableDatabase) -> Result<Committed, Error> {
        match database.begin_read()?.open_table(TABLE) {
            Err(redb::TableError::TableDoesNotExist(_)) => Ok(Committed::default()),
            table => Ok(Committed { folded: Some(table?), ..Committed::default() }),
        }
    }

    pub(super) fn open(
        database: &dyn ReadableDatabase,
        wal_file: Box<dyn StorageBackend>,
    ) -> Result<(Committed, Wal), Error> {
        let folded = Committed::folded(database)?;
        let (wal, replayed) = Wal::open(wal_file, folded.get(WAL_KEY)?)?;
        Ok((Committed { logged: replayed.changes, is_rolled_back: replayed.is_torn, ..folded }, wal))
    }

    pub fn get<T: DeserializeOwned>(&self, key: Key) -> Result<Option<T>, Error> {
        self.find(key, |entry| (entry.number == key.2).then(|| entry.decode()).transpose())
    }

    /// Visits the entries of `from`'s series in order, starting there, until `visit` gives a result.
    pub fn find<T>(
        &self,
        from: Key,
        visit: impl FnMut(Entry) -> Result<Option<T>, Error>,
    ) -> Result<Option<T>, Error> {
        Layers { table: self.folded.as_ref(), changes: &[&self.logged] }.find(from.onwards(), visit)
    }

    /// Visits every entry of a kind.
    pub fn each(
        &self,
        kind: KeyKind,
        mut visit: impl FnMut(Entry) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let layers = Layers { table: self.folded.as_ref(), changes: &[&self.logged] };
        layers.find(kind.keys(), |entry| visit(entry).map(|()| None::<()>)).map(drop)
    }
}

/// A table, and the changes since, oldest first.
///
/// A series gains entries only at its end. So reading one layer after another gives them in order.
pub struct Layers<'a, T> {
    pub table: Option<&'a T>,
    pub changes: &'a [&'a Changes],
}

impl<Table: ReadableTable<Bytes, Bytes>> Layers<'_, Table> {
    /// Visits the entries under `keys` until `visit` gives a result.
    pub fn find<T>(
        &self,
        keys: Range<Vec<u8>>,
        mut visit: impl FnMut(Entry) -> Result<Option<T>, Error>,
    ) -> Result<Option<T>, Error> {
        if let Some(table) = self.table
            && let Some(kept) = kept_keys(self.changes, &keys)
        {
            for pair in table.range(kept)? {
                let (key, value) = pair?;
                let entry = Entry::verify(key.value(), value.value())?;
                if !is_hidden(self.changes, key.value())
                    && let Some(found) = visit(entry)?
                {
                    return Ok(Some(found));
                }
            }
        }
        for (index, changes) in self.changes.iter().enumerate() {
            let later = &self.changes[index + 1..];
            let Some(kept) = kept_keys(later, &keys) else { continue };
            for (key, body) in changes.entries(kept) {
                if !is_hidden(later, key)
                    && let Some(found) = visit(Entry::new(key, body)?)?
                {
                    return Ok(Some(found));
                }
            }
        }
        Ok(None)
    }

    /// The number of the last entry under `keys`, which are of one series.
    pub fn last_number(&self, keys: Range<Vec<u8>>) -> Result<Option<u64>, Error> {
        for (index, changes) in self.changes.iter().enumerate().rev() {
            let Some(kept) = kept_keys(&self.changes[index + 1..], &keys) else { return Ok(None) };
            if let Some((key, body)) = changes.entries(kept).next_back() {
                return Ok(Some(Entry::new(key, body)?.number));
            }
        }
        let (Some(table), Some(kept)) = (self.table, kept_keys(self.changes, &keys)) else { return Ok(None) };
        let Some((key, value)) = table.range(kept)?.next_back().transpose()? else { return Ok(None) };
        Ok(Some(Entry::verify(key.value(), value.value())?.number))
    }
}

/// `keys` without those at their start that `later` changes have removed, unless that leaves none.
fn kept_keys<'a>(later: &[&'a Changes], keys: &'a Range<Vec<u8>>) -> Option<Range<&'a [u8]>> {
    let start = later.iter().fold(&keys.start[..], |start, changes| changes.first_kept(start));
    Some(start..&keys.end[..]).filter(|kept| !kept.is_empty())
}

fn is_hidden(later: &[&Changes], key: &[u8]) -> bool {
    later.iter().any(|changes| changes.hides(key))
}
