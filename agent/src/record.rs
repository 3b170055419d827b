//! A numbered row, as the outbox and the history hold it.

use serde::{Deserialize, Serialize};

/// One row of a stream. With the gateway's id and the store's epoch, it makes an envelope.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record<'a> {
    pub stream: &'a str,
    pub seq: u64,
    /// The row's time in epoch milliseconds.
    pub ts: i64,
    /// The time came from a clock that was not synchronised.
    pub unsynced: bool,
    /// A JSON object of the columns that are not null. Kept as text, a row is written once however
    /// many sinks take it, and is sent again with the very same bytes.
    pub values: &'a str,
}

impl Record<'_> {
    pub fn append_to(&self, bytes: &mut Vec<u8>) {
        postcard::to_io(self, bytes).expect("writing to a Vec cannot fail");
    }
}

/// Reads back what [`Record::append_to`] wrote.
#[derive(Clone)]
pub struct Records<'a>(pub &'a [u8]);

impl<'a> Iterator for Records<'a> {
    type Item = Record<'a>;

    fn next(&mut self) -> Option<Record<'a>> {
        let (record, rest) = postcard::take_from_bytes(self.0).ok()?;
        self.0 = rest;
        Some(record)
    }
}
