//! Saves state in proportion to the input.
//!
//! Rules and rollups are deterministic, so the steps since a snapshot are as good as a newer one.
//! Each keeps a journal of them, until that outweighs the snapshot.
//!
//! | Format | A snapshot | A journal record |
//! |---|---|---|
//! | 1 | `1`, the body | `1`, the settings, the steps |
//! | 2 | `2`, the same body, a list of sections | `2`, the settings, the steps, a digest of their output |
//!
//! The shape of a body is frozen. State that is added later is a section: a variant of the node's own enum.

use std::cell::Cell;
use std::fmt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The first byte of every snapshot and journal record that this version writes.
const FORMAT: u8 = 2;

/// Unsaved journals ask for a commit at this size, and give way to snapshots at twice it.
pub const JOURNAL_BUDGET_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Record<'a> {
    /// Replaces everything stored for this state.
    Snapshot(&'a [u8]),
    /// Follows what is stored. The first record of a state is always a snapshot.
    Journal(&'a [u8]),
}

/// For a node whose snapshot is only its body.
#[derive(Serialize, Deserialize)]
pub enum NoSection {}

/// What all the journals of an engine have that is not saved yet.
#[derive(Default)]
pub struct Unsaved {
    pub has_changes: Cell<bool>,
    pub bytes: Cell<usize>,
}

/// Why a saved record cannot be used.
#[derive(Debug, PartialEq)]
pub enum Unreadable {
    UnknownFormat(u8),
    Malformed(postcard::Error),
    /// It has other parts than the plan has.
    Misfit,
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Unreadable::UnknownFormat(format) => write!(f, "this version does not know its format, {format}"),
            Unreadable::Malformed(cause) => write!(f, "it cannot be decoded: {cause}"),
            Unreadable::Misfit => write!(f, "it does not fit the query"),
        }
    }
}

/// Whether a record, replayed, gave the rows that it gave when it was written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Replay {
    Same,
    Differs,
}

#[derive(Default)]
pub struct Journal {
    /// Steps that have not been saved. Empty if the next save will be a snapshot.
    pending: Vec<u8>,
    /// Of all that the pending steps have output.
    pub output_digest: u64,
    has_changed: bool,
    /// The size of the stored snapshot, and of the stored steps after it.
    snapshot_bytes: usize,
    stored_bytes: usize,
}

impl Journal {
    /// Whether the state has never changed, here or in the store.
    pub fn is_fresh(&self) -> bool {
        !self.has_changed && self.snapshot_bytes == 0
    }

    /// Has the next save write a snapshot.
    pub fn supersede(&mut self) {
        self.has_changed = true;
        self.pending = Vec::new();
    }

    /// Notes a change, and tells whether its step should be recorded. A record starts with the `settings`
    /// of its steps, since the config may be edited between a crash and the replay.
    #[inline]
    pub fn begin(&mut self, settings: &impl Serialize, unsaved: &Unsaved) -> bool {
        unsaved.has_changes.set(true);
        let was_unchanged = !std::mem::replace(&mut self.has_changed, true);
        if was_unchanged && self.stored_bytes < self.snapshot_bytes {
            self.pending.push(FORMAT);
            self.output_digest = 0;
            self.record(settings, unsaved);
        }
        !self.pending.is_empty()
    }

    /// Appends to the step in hand.
    #[inline(never)]
    pub fn record(&mut self, part: &impl Serialize, unsaved: &Unsaved) {
        if self.pending.is_empty() {
            return;
        }
        let before = self.pending.len() - 1;
        let size = postcard::experimental::serialized_size(part).unwrap_or(usize::MAX);
        let is_worthwhile = size <= self.snapshot_bytes.saturating_sub(self.stored_bytes + before);
        if is_worthwhile
            && unsaved.bytes.get() + size <= 2 * JOURNAL_BUDGET_BYTES
            && postcard::to_io(part, &mut self.pending).is_ok()
        {
            unsaved.bytes.update(|bytes| bytes + size);
        } else {
            unsaved.bytes.update(|bytes| bytes - before);
            self.pending = Vec::new();
        }
    }

    /// Hands over the pending steps or a snapshot, if anything needs saving.
    pub fn save<S: Serialize>(
        &mut self,
        body: &impl Serialize,
        sections: impl FnOnce() -> Vec<S>,
        whole: bool,
        write: &mut dyn FnMut(Record),
    ) {
        let mut pending = std::mem::take(&mut self.pending);
        let has_changed = std::mem::take(&mut self.has_changed);
        if !whole && !pending.is_empty() {
            pending.reserve_exact(8);
            pending.extend(self.output_digest.to_le_bytes());
            self.stored_bytes += pending.len();
            return write(Record::Journal(&pending));
        }
        if !(has_changed || whole && self.stored_bytes > 0) {
            return;
        }
        const INFALLIBLE: &str = "state is plain data whose sequences know their lengths";
        let content = (FORMAT, body, sections());
        let size = postcard::experimental::serialized_size(&content).expect(INFALLIBLE);
        let snapshot = postcard::to_io(&content, Vec::with_capacity(size)).expect(INFALLIBLE);
        self.snapshot_bytes = size;
        self.stored_bytes = 0;
        write(Record::Snapshot(&snapshot));
    }

    /// Reads a stored snapshot.
    pub fn read_snapshot<T: DeserializeOwned, S: DeserializeOwned>(
        &mut self,
        bytes: &[u8],
    ) -> Result<(T, Vec<S>), Unreadable> {
        *self = Journal { snapshot_bytes: bytes.len(), ..Journal::default() };
        let mut reader = Reader::new(bytes)?;
        let body = reader.take()?;
        let sections = reader.take_since(2)?;
        if !reader.is_empty() {
            return Err(Unreadable::Misfit);
        }
        Ok((body, sections))
    }

    /// Opens a stored journal record.
    pub fn read_steps<'a>(&mut self, bytes: &'a [u8]) -> Result<Reader<'a>, Unreadable> {
        self.stored_bytes += bytes.len();
        let mut reader = Reader::new(bytes)?;
        if reader.format >= 2 {
            let (steps, digest) = reader.rest.split_last_chunk().ok_or(Unreadable::Misfit)?;
            reader.rest = steps;
            reader.output_digest = Some(u64::from_le_bytes(*digest));
        }
        Ok(reader)
    }
}

/// The content of a record, read piece by piece.
pub struct Reader<'a> {
    pub format: u8,
    rest: &'a [u8],
    output_digest: Option<u64>,
}

impl<'a> Reader<'a> {
    fn new(bytes: &'a [u8]) -> Result<Reader<'a>, Unreadable> {
        match *bytes {
            [format @ 1..=FORMAT, ref rest @ ..] => Ok(Reader { format, rest, output_digest: None }),
            [format, ..] => Err(Unreadable::UnknownFormat(format)),
            [] => Err(Unreadable::Misfit),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn take<T: DeserializeOwned>(&mut self) -> Result<T, Unreadable> {
        let (piece, rest) = postcard::take_from_bytes(self.rest).map_err(Unreadable::Malformed)?;
        self.rest = rest;
        Ok(piece)
    }

    /// A piece that records have from `format` on. For earlier ones it is the default.
    pub fn take_since<T: DeserializeOwned + Default>(&mut self, format: u8) -> Result<T, Unreadable> {
        if self.format >= format { self.take() } else { Ok(T::default()) }
    }

    /// Compares the digest of what the replay has output with the record's own, if it has one.
    pub fn compare(&self, output_digest: u64) -> Replay {
        match self.output_digest {
            Some(recorded) if recorded != output_digest => Replay::Differs,
            _ => Replay::Same,
        }
    }
}
