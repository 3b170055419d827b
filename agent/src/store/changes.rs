//! Changes that redb does not have yet, in memory.
//!
//! A series loses entries only at its start. So one *floor* stands for any number of removals, and an
//! entry that is removed before a fold leaves no trace.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Error;
use super::entry::series;

/// A share of a tree's node, and what the allocator adds to a key and a value.
pub const ENTRY_OVERHEAD_BYTES: usize = 128;

/// Its removals come before its entries.
#[derive(Default)]
pub struct Changes {
    /// By series, the first key that has not been removed.
    floors: BTreeMap<Vec<u8>, Vec<u8>>,
    entries: BTreeMap<Vec<u8>, Vec<u8>>,
    bytes: usize,
}

/// How the log holds a change.
#[derive(Serialize, Deserialize)]
pub enum Change<'a> {
    RemoveBelow {
        #[serde(with = "serde_bytes")]
        floor: &'a [u8],
    },
    Put {
        #[serde(with = "serde_bytes")]
        key: &'a [u8],
        #[serde(with = "serde_bytes")]
        body: &'a [u8],
    },
}

impl Change<'_> {
    /// The most memory that it takes in [`Changes`], which is more than it takes in the log.
    pub fn bytes(&self) -> usize {
        match self {
            Change::RemoveBelow { floor } => ENTRY_OVERHEAD_BYTES + 2 * floor.len(),
            Change::Put { key, body } => ENTRY_OVERHEAD_BYTES + key.len() + body.len(),
        }
    }
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    /// The memory that they take.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn apply(&mut self, change: Change) {
        match change {
            Change::RemoveBelow { floor } => self.remove_below(floor.to_vec()),
            Change::Put { key, body } => self.put(key.to_vec(), body.to_vec()),
        }
    }

    /// Adds changes that came later.
    pub fn absorb(&mut self, later: Changes) {
        for floor in later.floors.into_values() {
            self.remove_below(floor);
        }
        for (key, body) in later.entries {
            self.put(key, body);
        }
    }

    fn put(&mut self, key: Vec<u8>, body: Vec<u8>) {
        let key_bytes = Change::Put { key: &key, body: &[] }.bytes();
        self.bytes += key_bytes + body.len();
        if let Some(replaced) = self.entries.insert(key, body) {
            self.bytes -= key_bytes + replaced.len();
        }
    }

    fn remove_below(&mut self, floor: Vec<u8>) {
        while let Some(key) = self.first_below(&floor) {
            let body = self.entries.remove(&key).expect("it was just found");
            self.bytes -= Change::Put { key: &key, body: &body }.bytes();
        }
        match self.floors.get_mut(series(&floor)) {
            Some(known) if *known < floor => *known = floor,
            Some(_) => {}
            None => {
                self.bytes += Change::RemoveBelow { floor: &floor }.bytes();
                self.floors.insert(series(&floor).to_vec(), floor);
            }
        }
    }

    fn first_below(&self, floor: &[u8]) -> Option<Vec<u8>> {
        self.entries(series(floor)..floor).next().map(|(key, _)| key.to_vec())
    }

    pub fn entries(&self, keys: Range<&[u8]>) -> impl DoubleEndedIterator<Item = (&[u8], &[u8])> {
        let found = self.entries.range::<[u8], _>((Included(keys.start), Excluded(keys.end)));
        found.map(|(key, body)| (&key[..], &body[..]))
    }

    /// The first key, of `key`'s series and from there on, that these changes have not removed.
    pub fn first_kept<'a>(&'a self, key: &'a [u8]) -> &'a [u8] {
        self.floors.get(series(key)).map_or(key, |floor| key.max(floor))
    }

    /// Whether they remove or replace an earlier entry under this key.
    pub fn hides(&self, key: &[u8]) -> bool {
        self.first_kept(key) != key || self.entries.contains_key(key)
    }

    /// In an order that has the same effect.
    pub fn iter(&self) -> impl Iterator<Item = Change<'_>> {
        let removals = self.floors.values().map(|floor| Change::RemoveBelow { floor });
        removals.chain(self.entries.iter().map(|(key, body)| Change::Put { key, body }))
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut encoded = Vec::with_capacity(self.bytes);
        for change in self.iter() {
            postcard::to_io(&change, &mut encoded).expect("writing to a Vec cannot fail");
        }
        encoded
    }

    /// Adds later changes, as [`Changes::encode`] gave them.
    pub fn absorb_encoded(&mut self, mut encoded: &[u8]) -> Result<(), Error> {
        while !encoded.is_empty() {
            let (change, rest) = postcard::take_from_bytes(encoded)
                .map_err(|error| Error::Damaged(format!("a commit in its log is malformed: {error}")))?;
            self.apply(change);
            encoded = rest;
        }
        Ok(())
    }
}
