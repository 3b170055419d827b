//! Keys and values as redb holds them. Every value carries the format's version and a checksum.

use std::ops::Range;

use serde::de::DeserializeOwned;

use super::Error;

/// The version that every value is written with. An older binary refuses a store in which it meets a
/// later one. Format 2 has the values of format 1, and adds the write-ahead log, `KeyKind::Displaced`
/// and the engine's format 2.
pub const FORMAT: u8 = 2;

/// The format and the checksum.
pub const HEADER_BYTES: usize = 5;

/// The first byte of a key. The small values that most folds change sort together, to share a page.
#[derive(Clone, Copy)]
pub enum KeyKind {
    Wal = 0,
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

impl KeyKind {
    pub fn keys(self) -> Range<Vec<u8>> {
        vec![self as u8]..vec![self as u8 + 1]
    }
}

/// A kind, a name and a number, which sort in that order. The entries of one kind and name are a *series*.
#[derive(Clone, Copy)]
pub struct Key<'a>(pub KeyKind, pub &'a str, pub u64);

impl Key<'_> {
    pub fn bytes(self) -> Vec<u8> {
        [&[self.0 as u8], self.1.as_bytes(), &[0], &self.2.to_be_bytes()].concat()
    }

    /// From this key to the end of its series.
    pub fn onwards(self) -> Range<Vec<u8>> {
        self.bytes()..Key(self.0, self.1, u64::MAX).bytes()
    }
}

/// What the keys of a series have in common.
pub fn series(key: &[u8]) -> &[u8] {
    &key[..key.len().saturating_sub(size_of::<u64>())]
}

/// A stored value whose checksum has been verified.
pub struct Entry<'a> {
    pub format: u8,
    pub name: &'a str,
    pub number: u64,
    pub body: &'a [u8],
}

impl<'a> Entry<'a> {
    /// A value of the log, where one checksum covers a whole commit.
    pub fn new(key: &'a [u8], body: &'a [u8]) -> Result<Self, Error> {
        let malformed = || Error::Damaged("a key is malformed".into());
        let Some(([_kind, name @ .., 0], number)) = key.split_last_chunk() else { return Err(malformed()) };
        Ok(Entry {
            format: FORMAT,
            name: str::from_utf8(name).map_err(|_| malformed())?,
            number: u64::from_be_bytes(*number),
            body,
        })
    }

    /// A value of redb, which begins with its [`header`].
    pub fn verify(key: &'a [u8], value: &'a [u8]) -> Result<Self, Error> {
        let damaged = || Error::Damaged("a value fails its checksum".into());
        let (found, body) = value.split_first_chunk::<HEADER_BYTES>().ok_or_else(damaged)?;
        let format = found[0];
        if *found != header(format, key, body) {
            return Err(damaged());
        }
        if format > FORMAT {
            return Err(Error::Newer(format!(
                "its format is {format}, and this version reads up to {FORMAT}"
            )));
        }
        Ok(Entry { format, ..Entry::new(key, body)? })
    }

    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, Error> {
        postcard::from_bytes(self.body)
            .map_err(|error| Error::Damaged(format!("a value is malformed: {error}")))
    }
}

pub fn header(format: u8, key: &[u8], body: &[u8]) -> [u8; HEADER_BYTES] {
    let mut hasher = crc32fast::Hasher::new();
    [&[format], key, body].into_iter().for_each(|part| hasher.update(part));
    let mut header = [format; HEADER_BYTES];
    header[1..].copy_from_slice(&hasher.finalize().to_le_bytes());
    header
}

/// redb gives a large value a power of two of pages, so values are cut just under one.
pub const CHUNK_BYTES: usize = 16_000;

/// About how much of the file a value of this length takes.
pub fn disk_bytes(body_bytes: usize) -> u64 {
    const KEY_AND_HEADER_BYTES: u64 = 48;
    match body_bytes as u64 + KEY_AND_HEADER_BYTES {
        shares_a_page @ ..=2048 => 4096 / (4096 / shares_a_page),
        larger => larger.next_power_of_two(),
    }
}
