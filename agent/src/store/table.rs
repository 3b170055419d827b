//! Writing the store. A commit goes to the write-ahead log if it can, and is otherwise a *fold*: one redb
//! transaction with all that the log holds, and the commit itself.

use redb::{Database, ReadableTable, WriteTransaction};
use serde::Serialize;

use super::Error;
use super::changes::{Change, Changes};
use super::committed::{Bytes, Committed, Layers, TABLE, WAL_KEY};
use super::disk::Files;
use super::entry::{self, Entry, FORMAT, HEADER_BYTES, Key, KeyKind};
use super::wal::Wal;

/// The most that one commit may change and still go to the log.
pub const LOGGED_COMMIT_BYTES: usize = 160 << 10;
/// The most that the log's commits and the open one may hold together, after their removals.
pub const UNFOLDED_BYTES: usize = 320 << 10;

/// Those changes, and one commit both encoded and compressed, which may add a tenth.
pub const MEMORY_BYTES: usize = UNFOLDED_BYTES + LOGGED_COMMIT_BYTES * 22 / 10;

/// What the next commit completes.
enum Open {
    Changes(Changes),
    /// It has outgrown the log. The transaction has the logged changes too.
    Fold(Box<WriteTransaction>),
}

/// Series of entries. One gains entries at its end, where the last may be replaced, and loses them at its start.
pub struct KeyValues {
    // These two before the database, so that they are dropped first.
    open: Open,
    committed: Committed,
    database: Database,
    wal: Wal,
}

impl KeyValues {
    pub fn open(Files { database, wal }: Files) -> Result<Self, Error> {
        let (committed, wal) = Committed::open(&database, wal)?;
        Ok(KeyValues { open: Open::Changes(Changes::default()), committed, database, wal })
    }

    pub fn committed(&self) -> &Committed {
        &self.committed
    }

    pub fn put(&mut self, key: Key, body: &[u8]) -> Result<(), Error> {
        self.apply(Change::Put { key: &key.bytes(), body })
    }

    pub fn set(&mut self, key: Key, value: &impl Serialize) -> Result<(), Error> {
        self.put(key, &encode(value))
    }

    /// Removes the entries of `key`'s series up to and including it.
    pub fn remove_through(&mut self, Key(kind, name, number): Key) -> Result<(), Error> {
        self.apply(Change::RemoveBelow { floor: &Key(kind, name, number.saturating_add(1)).bytes() })
    }

    pub fn remove_series(&mut self, kind: KeyKind, name: &str) -> Result<(), Error> {
        self.remove_through(Key(kind, name, u64::MAX))
    }

    fn apply(&mut self, change: Change) -> Result<(), Error> {
        let room_bytes =
            LOGGED_COMMIT_BYTES.min(UNFOLDED_BYTES.saturating_sub(self.committed.logged.bytes()));
        if let Open::Changes(open) = &mut self.open
            && open.bytes() + change.bytes() <= room_bytes
        {
            open.apply(change);
            return Ok(());
        }
        let transaction = self.take_transaction()?;
        write(&mut transaction.open_table(TABLE)?, change)?;
        self.open = Open::Fold(transaction);
        Ok(())
    }

    /// Reads the first entry of a series, uncommitted changes included.
    pub fn first<T>(
        &self,
        kind: KeyKind,
        name: &str,
        read: impl Fn(Entry) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        let keys = Key(kind, name, 0).onwards();
        let visit = |entry: Entry| read(entry).map(Some);
        let Committed { folded, logged, .. } = &self.committed;
        match &self.open {
            Open::Changes(open) => {
                Layers { table: folded.as_ref(), changes: &[logged, open] }.find(keys, visit)
            }
            Open::Fold(fold) => {
                Layers { table: Some(&fold.open_table(TABLE)?), changes: &[] }.find(keys, visit)
            }
        }
    }

    /// The number after the last of a series, uncommitted changes included.
    pub fn next_number(&self, kind: KeyKind, name: &str) -> Result<u64, Error> {
        let keys = Key(kind, name, 0).onwards();
        let Committed { folded, logged, .. } = &self.committed;
        let last = match &self.open {
            Open::Changes(open) => {
                Layers { table: folded.as_ref(), changes: &[logged, open] }.last_number(keys)
            }
            Open::Fold(fold) => {
                Layers { table: Some(&fold.open_table(TABLE)?), changes: &[] }.last_number(keys)
            }
        };
        Ok(last?.map_or(0, |number| number + 1))
    }

    pub fn has_changes(&self) -> bool {
        !matches!(&self.open, Open::Changes(open) if open.is_empty())
    }

    /// The size of the log, or 0 while there is none.
    pub fn wal_bytes(&self) -> u64 {
        self.wal.bytes()
    }

    pub fn wal_content(&self) -> Result<Vec<u8>, Error> {
        self.wal.content()
    }

    /// Commits through the log. Gives false if the commit must be a fold.
    pub fn log(&mut self) -> Result<bool, Error> {
        let Open::Changes(open) = &mut self.open else { return Ok(false) };
        if !self.wal.append(open)? {
            return Ok(false);
        }
        self.committed.logged.absorb(std::mem::take(open));
        Ok(true)
    }

    /// Commits through redb, and leaves an empty log of `wal_bytes`.
    pub fn fold(&mut self, wal_bytes: u64) -> Result<(), Error> {
        let head = self.wal.prepare_fold(wal_bytes)?;
        let transaction = self.take_transaction()?;
        write(
            &mut transaction.open_table(TABLE)?,
            Change::Put { key: &WAL_KEY.bytes(), body: &encode(&head) },
        )?;
        // redb frees no page that a reader can see.
        self.committed = Committed::default();
        transaction.commit()?;
        self.committed = Committed::folded(&self.database)?;
        self.wal.restart(head)
    }

    /// Gives free pages back to the file system. Call it straight after a commit.
    pub fn compact(&mut self) -> Result<(), Error> {
        if !self.committed.logged.is_empty() {
            self.fold(self.wal_bytes())?;
        }
        self.committed = Committed::default();
        self.database.compact(redb::CompactionMode::Balanced)?;
        self.committed = Committed::folded(&self.database)?;
        Ok(())
    }

    /// A transaction with every change since the last fold.
    fn take_transaction(&mut self) -> Result<Box<WriteTransaction>, Error> {
        let open = match std::mem::replace(&mut self.open, Open::Changes(Changes::default())) {
            Open::Fold(transaction) => return Ok(transaction),
            Open::Changes(open) => open,
        };
        let transaction = self.database.begin_write()?;
        let mut table = transaction.open_table(TABLE)?;
        for change in self.committed.logged.iter() {
            let is_superseded = matches!(change, Change::Put { key, .. } if open.hides(key));
            if !is_superseded {
                write(&mut table, change)?;
            }
        }
        for change in open.iter() {
            write(&mut table, change)?;
        }
        drop(table);
        Ok(Box::new(transaction))
    }

    #[cfg(test)]
    pub(super) fn put_in_format(&mut self, format: u8, key: Key, body: &[u8]) {
        let transaction = self.take_transaction().unwrap();
        let value = [&entry::header(format, &key.bytes(), body), body].concat();
        transaction.open_table(TABLE).unwrap().insert(&key.bytes()[..], &value[..]).unwrap();
        self.open = Open::Fold(transaction);
    }
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("stored types have known lengths")
}

fn write(table: &mut redb::Table<Bytes, Bytes>, change: Change) -> Result<(), Error> {
    match change {
        Change::Put { key, body } => {
            let mut value = table.insert_reserve(key, HEADER_BYTES + body.len())?;
            let (header, rest) = value.as_mut().split_at_mut(HEADER_BYTES);
            header.copy_from_slice(&entry::header(FORMAT, key, body));
            rest.copy_from_slice(body);
        }
        Change::RemoveBelow { floor } => {
            while let Some(key) = first_below(table, floor)? {
                table.remove(&key[..])?.ok_or_else(|| Error::Damaged("its keys are out of order".into()))?;
            }
        }
    }
    Ok(())
}

fn first_below(table: &redb::Table<Bytes, Bytes>, floor: &[u8]) -> Result<Option<Vec<u8>>, Error> {
    let first = table.range(entry::series(floor)..floor)?.next().transpose()?;
    Ok(first.map(|(key, _)| key.value().to_vec()))
}
