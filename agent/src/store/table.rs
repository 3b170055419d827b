//! The one redb table. Every value carries the format's version and a checksum.
//!
//! One table costs fewer pages a commit than several, and plain bytes keep the file independent of
//! how a later redb encodes types.

use std::ops::Range;

use redb::{Database, ReadOnlyTable, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Error;

/// The version that every value is written with. An older binary refuses a store in which it meets a
/// later one. Format 2 has the values of format 1, and adds `KeyKind::Displaced` and the engine's format 2.
pub const FORMAT: u8 = 2;

/// redb gives a large value a power of two of pages, so values are cut just under one.
pub const CHUNK_BYTES: usize = 16_000;

const TABLE: TableDefinition<&[u8], &[u8]> = TableDefinition::new("weir");
const HEADER_BYTES: usize = 5;

/// The first byte of a key. The small values that most commits change sort together, to share a page.
#[derive(Clone, Copy)]
pub enum KeyKind {
    Epoch = 1,
    State = 2,
    Seen = 3,
    Sequence = 4,
    HistoryHead = 5,
    QueueHead = 6,
    QueueChunk = 7,
    HistoryBlock = 8,
    HistoryChunk = 9,
    Displaced = 10,
}

/// A kind, a name and a number, which sort in that order.
#[derive(Clone, Copy)]
pub struct Key<'a>(pub KeyKind, pub &'a str, pub u64);

impl<'a> Key<'a> {
    fn bytes(self) -> Vec<u8> {
        [&[self.0 as u8], self.1.as_bytes(), &[0], &self.2.to_be_bytes()].concat()
    }

    /// From this key to the last of its name.
    fn onwards(self) -> Range<Vec<u8>> {
        self.bytes()..Key(self.0, self.1, u64::MAX).bytes()
    }
}

/// A stored value whose checksum has been verified.
pub struct Entry<'a> {
    pub format: u8,
    pub name: &'a str,
    pub number: u64,
    pub body: &'a [u8],
}

impl<'a> Entry<'a> {
    fn verify(key: &'a [u8], value: &'a [u8]) -> Result<Self, Error> {
        let damaged = || Error::Damaged("a value fails its checksum".into());
        let (&[format, sum @ ..], body) = value.split_first_chunk::<HEADER_BYTES>().ok_or_else(damaged)?;
        if u32::from_le_bytes(sum) != checksum(format, key, body) {
            return Err(damaged());
        }
        if format > FORMAT {
            return Err(Error::Newer(format!(
                "its format is {format}, and this version reads up to {FORMAT}"
            )));
        }
        let Some(([_kind, name @ .., 0], number)) = key.split_last_chunk() else { return Err(damaged()) };
        Ok(Entry {
            format,
            name: str::from_utf8(name).map_err(|_| damaged())?,
            number: u64::from_be_bytes(*number),
            body,
        })
    }

    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, Error> {
        postcard::from_bytes(self.body)
            .map_err(|error| Error::Damaged(format!("a value is malformed: {error}")))
    }
}

fn checksum(format: u8, key: &[u8], body: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    [&[format], key, body].into_iter().for_each(|part| hasher.update(part));
    hasher.finalize()
}

/// About how much of the file a value of this length takes.
pub fn disk_bytes(body_bytes: usize) -> u64 {
    const KEY_AND_HEADER_BYTES: u64 = 48;
    match body_bytes as u64 + KEY_AND_HEADER_BYTES {
        shares_a_page @ ..=2048 => 4096 / (4096 / shares_a_page),
        larger => larger.next_power_of_two(),
    }
}

/// The store as of its last commit. Hold it briefly: redb reuses no page that it can see.
pub struct Committed(Option<ReadOnlyTable<&'static [u8], &'static [u8]>>);

impl Committed {
    pub fn of(database: &dyn ReadableDatabase) -> Result<Self, Error> {
        match database.begin_read()?.open_table(TABLE) {
            Err(redb::TableError::TableDoesNotExist(_)) => Ok(Committed(None)),
            table => Ok(Committed(Some(table?))),
        }
    }

    pub fn get<T: DeserializeOwned>(&self, key: Key) -> Result<Option<T>, Error> {
        let (Some(table), key) = (&self.0, key.bytes()) else { return Ok(None) };
        table.get(&key[..])?.map(|value| Entry::verify(&key, value.value())?.decode()).transpose()
    }

    /// Visits the entries of `from`'s name, starting there, until `visit` gives a result.
    pub fn find<T>(
        &self,
        from: Key,
        visit: impl FnMut(Entry) -> Result<Option<T>, Error>,
    ) -> Result<Option<T>, Error> {
        self.scan(from.onwards(), visit)
    }

    /// Visits every entry of a kind.
    pub fn each(
        &self,
        kind: KeyKind,
        mut visit: impl FnMut(Entry) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.scan(vec![kind as u8]..vec![kind as u8 + 1], |entry| visit(entry).map(|()| None::<()>)).map(drop)
    }

    fn scan<T>(
        &self,
        keys: Range<Vec<u8>>,
        mut visit: impl FnMut(Entry) -> Result<Option<T>, Error>,
    ) -> Result<Option<T>, Error> {
        let Some(table) = &self.0 else { return Ok(None) };
        for pair in table.range(&keys.start[..]..&keys.end[..])? {
            let (key, value) = pair?;
            if let Some(found) = visit(Entry::verify(key.value(), value.value())?)? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }
}

/// The database, with the transaction that the next commit completes.
pub struct KeyValues {
    // Before the database, so that it is dropped first.
    open: Option<WriteTransaction>,
    database: Database,
}

impl KeyValues {
    pub fn new(database: Database) -> Self {
        KeyValues { open: None, database }
    }

    pub fn committed(&self) -> Result<Committed, Error> {
        Committed::of(&self.database)
    }

    pub fn put(&mut self, key: Key, body: &[u8]) -> Result<(), Error> {
        self.put_in_format(FORMAT, key, body)
    }

    pub(super) fn put_in_format(&mut self, format: u8, key: Key, body: &[u8]) -> Result<(), Error> {
        let (key, mut table) = (key.bytes(), self.writable()?);
        let mut value = table.insert_reserve(&key[..], HEADER_BYTES + body.len())?;
        let value = value.as_mut();
        value[0] = format;
        value[1..HEADER_BYTES].copy_from_slice(&checksum(format, &key, body).to_le_bytes());
        value[HEADER_BYTES..].copy_from_slice(body);
        Ok(())
    }

    pub fn set(&mut self, key: Key, value: &impl Serialize) -> Result<(), Error> {
        self.put(key, &postcard::to_stdvec(value).expect("stored types have known lengths"))
    }

    pub fn remove(&mut self, key: Key) -> Result<(), Error> {
        self.writable()?.remove(&key.bytes()[..])?;
        Ok(())
    }

    /// Reads the first entry of a name, uncommitted changes included.
    pub fn first<T>(
        &mut self,
        kind: KeyKind,
        name: &str,
        read: impl FnOnce(Entry) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        let (keys, table) = (Key(kind, name, 0).onwards(), self.writable()?);
        let pair = table.range(&keys.start[..]..&keys.end[..])?.next().transpose()?;
        pair.map(|(key, value)| read(Entry::verify(key.value(), value.value())?)).transpose()
    }

    /// The number after the last of a name, uncommitted changes included.
    pub fn next_number(&mut self, kind: KeyKind, name: &str) -> Result<u64, Error> {
        let (keys, table) = (Key(kind, name, 0).onwards(), self.writable()?);
        let pair = table.range(&keys.start[..]..&keys.end[..])?.next_back().transpose()?;
        pair.map_or(Ok(0), |(key, value)| Ok(Entry::verify(key.value(), value.value())?.number + 1))
    }

    /// Makes every change durable, and says whether there was any.
    pub fn commit(&mut self) -> Result<bool, Error> {
        Ok(self.open.take().map(WriteTransaction::commit).transpose()?.is_some())
    }

    /// Gives free pages back to the file system. Call it straight after a commit.
    pub fn compact(&mut self) -> Result<(), Error> {
        self.database.compact(redb::CompactionMode::Balanced)?;
        Ok(())
    }

    fn writable(&mut self) -> Result<redb::Table<'_, &'static [u8], &'static [u8]>, Error> {
        let transaction = match self.open.take() {
            Some(transaction) => transaction,
            None => self.database.begin_write()?,
        };
        Ok(self.open.insert(transaction).open_table(TABLE)?)
    }
}
