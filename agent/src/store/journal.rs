//! Saved state: for each owner, a snapshot followed by the records of what changed since.

use std::collections::BTreeMap;

use super::Error;
use super::committed::Committed;
use super::entry::{CHUNK_BYTES, Key, KeyKind};
use super::table::KeyValues;

/// A record is cut into chunks. The low bit of a chunk's number marks the record's last.
const LAST: u64 = 1;

pub fn append(table: &mut KeyValues, kind: KeyKind, owner: &str, mut record: &[u8]) -> Result<(), Error> {
    let mut number = table.next_number(kind, owner)?;
    loop {
        let (chunk, rest) = record.split_at(record.len().min(CHUNK_BYTES));
        if rest.is_empty() {
            return table.put(Key(kind, owner, number | LAST), chunk);
        }
        table.put(Key(kind, owner, number), chunk)?;
        record = rest;
        number += 2;
    }
}

/// Every owner of records of a kind, with their bytes.
pub fn owners(store: &Committed, kind: KeyKind) -> Result<BTreeMap<String, u64>, Error> {
    let mut owners = BTreeMap::<String, u64>::new();
    store.each(kind, |entry| {
        *owners.entry(entry.name.into()).or_default() += entry.body.len() as u64;
        Ok(())
    })?;
    Ok(owners)
}

/// Visits an owner's records in order, until `visit` fails.
pub fn read<E>(
    store: &Committed,
    kind: KeyKind,
    owner: &str,
    mut visit: impl FnMut(&[u8]) -> Result<(), E>,
) -> Result<Result<(), E>, Error> {
    let mut record = Vec::new();
    let mut expected = 0;
    let failure = store.find(Key(kind, owner, 0), |chunk| {
        if chunk.number & !LAST != expected {
            return Err(Error::Damaged("a part of the saved state is missing".into()));
        }
        expected += 2;
        record.extend_from_slice(chunk.body);
        if chunk.number & LAST == 0 {
            return Ok(None);
        }
        let outcome = visit(&record);
        record.clear();
        Ok(outcome.err())
    })?;
    Ok(failure.map_or(Ok(()), Err))
}
