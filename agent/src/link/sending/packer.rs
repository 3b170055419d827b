//! Packs a feed's rows into messages within a sink's limits.

use std::time::Duration;

use super::MAX_TOPIC_BYTES;
use super::omissions::{Omission, Omissions, TOO_LARGE};
use crate::codecs::envelope::Origin;
use crate::codecs::{Draft, Encoding, Flattener, Unfit};
use crate::link::expiry::{self, Expiry, NEVER_MS};
use crate::link::{Feed, Reporter};
use crate::record::Record;

/// Rows for several topics are interleaved, so each topic's message is filled beside the others'.
const MAX_OPEN_MESSAGES: usize = 64;
/// Bounds the work of one round when its rows are all passed over.
const MAX_PASSED_ROWS: usize = 256;

/// Where a row goes.
pub enum Route {
    /// To the topic that the router wrote, if the sink has topics.
    Send,
    /// Nowhere this time: it has been delivered, or will be later.
    Pass,
    SetAside(&'static str),
}

/// A message for a sink to send.
#[derive(Default)]
pub struct Packed {
    pub topic: String,
    pub draft: Draft,
}

pub struct Packer {
    origin: Origin,
    encoding: Encoding,
    reporter: Reporter,
    max_rows: usize,
    /// After a refusal: how many messages must pass before `max_rows` grows again.
    probation: u32,
    /// For a payload and its topic together, where the receiver has named a limit.
    pub max_packet_bytes: usize,
    /// The messages of the last round.
    pub messages: Vec<Packed>,
    spare: Option<Packed>,
    topic: String,
    /// When the first row of `messages` expires.
    deadline_ms: i64,
    expires: Option<Duration>,
    flattener: Option<Flattener>,
    omissions: Omissions,
}

/// What became of a row that was offered to the messages.
enum Placing {
    /// Its message now has so many rows.
    Added(usize),
    Passed,
    NoRoom,
    Omitted(Omission),
}

impl Packer {
    pub fn new(
        gateway: &str,
        feed: &Feed,
        encoding: &Encoding,
        expires: Option<Duration>,
        reporter: &Reporter,
    ) -> Packer {
        reporter.count("rows_sent", 0);
        reporter.count("set_aside", 0);
        Packer {
            origin: Origin::new(gateway, feed.epoch()),
            encoding: encoding.clone(),
            reporter: reporter.clone(),
            max_rows: encoding.batch_rows(),
            probation: 0,
            max_packet_bytes: usize::MAX,
            messages: Vec::new(),
            spare: None,
            topic: String::new(),
            deadline_ms: NEVER_MS,
            expires,
            flattener: encoding.flattens.then(|| Flattener::new(encoding.max_message_bytes)),
            omissions: Omissions::new(reporter),
        }
    }

    /// A round's messages, and what the format remembers of them.
    pub fn memory_bytes(encoding: &Encoding) -> u64 {
        let open_messages = encoding.batch_rows().min(MAX_OPEN_MESSAGES);
        let format_bytes = encoding.encoder.memory_bytes(encoding.max_message_bytes, open_messages);
        let flat_bytes =
            if encoding.flattens { Flattener::memory_bytes(encoding.max_message_bytes) } else { 0 };
        (format_bytes + flat_bytes + MAX_TOPIC_BYTES * open_messages) as u64
    }

    /// A row of `messages` has expired since it was packed.
    pub fn is_stale(&self) -> bool {
        self.deadline_ms != NEVER_MS && self.deadline_ms <= expiry::now().monotonic_ms
    }

    /// The receiver refused a message of `rows` rows. Halving finds the size that fits, or the one
    /// row that is at fault.
    pub fn split(&mut self, rows: usize, may_be_too_large: bool) {
        if rows > 1 {
            self.reporter.count("batches_split", 1);
        }
        self.max_rows = self.max_rows.min(rows / 2).max(1);
        self.probation = self.probation.max(if may_be_too_large && rows > 1 { 100 } else { 2 });
    }

    /// A round has one message at most, and ends with that message's one row.
    pub fn packs_single_rows(&self) -> bool {
        self.max_rows == 1
    }

    /// The receiver accepted a message.
    pub fn passed(&mut self) {
        self.probation = self.probation.saturating_sub(1);
        if self.probation == 0 {
            self.max_rows = (2 * self.max_rows).min(self.encoding.batch_rows());
        }
    }

    /// Replaces `messages` with those for the next rows, without waiting for more. Gives the position
    /// of the last row that they account for, or `None` if the feed had none.
    pub async fn round(
        &mut self,
        feed: &mut Feed,
        mut route: impl FnMut(u64, &Record, &mut String) -> Route,
    ) -> Option<u64> {
        self.clear();
        let expiry = Expiry::of_feed(self.expires, feed, expiry::now());
        let mut last = None;
        let mut passed = 0;
        while let Some((position, record)) = feed.peek().await {
            let mut rows = 0;
            match self.offer(position, &record, &expiry, &mut route) {
                Placing::NoRoom => break,
                Placing::Added(total) => rows = total,
                Placing::Passed => passed += 1,
                Placing::Omitted(omission) => {
                    self.omissions.count(position, &record, omission);
                    passed += 1;
                }
            }
            feed.advance();
            last = Some(position);
            if rows >= self.max_rows || passed >= MAX_PASSED_ROWS {
                break;
            }
        }
        self.finish();
        last
    }

    /// Like [`Packer::round`], for one row out of its turn. If it makes no message, that is not yet counted.
    pub async fn probe(
        &mut self,
        feed: &mut Feed,
        route: impl FnOnce(u64, &Record, &mut String) -> Route,
    ) -> Option<u64> {
        self.clear();
        let expiry = Expiry::of_feed(self.expires, feed, expiry::now());
        let (position, record) = feed.peek().await?;
        self.offer(position, &record, &expiry, route);
        self.finish();
        Some(position)
    }

    fn clear(&mut self) {
        self.spare = self.messages.drain(..).next().or(self.spare.take());
        self.deadline_ms = NEVER_MS;
    }

    fn finish(&mut self) {
        for message in &mut self.messages {
            message.draft.finish(&self.encoding);
        }
    }

    fn offer(
        &mut self,
        position: u64,
        record: &Record,
        expiry: &Expiry,
        route: impl FnOnce(u64, &Record, &mut String) -> Route,
    ) -> Placing {
        let Some(mut flattener) = self.flattener.take() else {
            return self.place(position, record, expiry, route);
        };
        // Before the route, whose topic may name one of the new columns.
        let placing = match flattener.flatten(record.values) {
            Some(values) => self.place(position, &Record { values, ..*record }, expiry, route),
            None => Placing::Omitted(Omission::SetAside(TOO_LARGE)),
        };
        self.flattener = Some(flattener);
        placing
    }

    fn place(
        &mut self,
        position: u64,
        record: &Record,
        expiry: &Expiry,
        route: impl FnOnce(u64, &Record, &mut String) -> Route,
    ) -> Placing {
        self.topic.clear();
        match route(position, record, &mut self.topic) {
            Route::Send => {}
            Route::Pass => return Placing::Passed,
            Route::SetAside(cause) => return Placing::Omitted(Omission::SetAside(cause)),
        }
        let Some(deadline_ms) = expiry.row_deadline_ms(position, record) else {
            return Placing::Omitted(Omission::Expired);
        };
        match self.add(record) {
            Ok(rows) => {
                self.deadline_ms = self.deadline_ms.min(deadline_ms);
                Placing::Added(rows)
            }
            Err(Unfit::Full) if !self.messages.is_empty() => Placing::NoRoom,
            Err(Unfit::Full) => Placing::Omitted(Omission::SetAside(TOO_LARGE)),
            Err(Unfit::Unwritable(cause)) => Placing::Omitted(Omission::SetAside(cause)),
        }
    }

    /// Gives the number of rows that the row's message now has.
    fn add(&mut self, record: &Record) -> Result<usize, Unfit> {
        let held_bytes: usize = self.messages.iter().map(|message| message.draft.body.len()).sum();
        let limit =
            self.encoding.max_message_bytes.min(self.max_packet_bytes.saturating_sub(self.topic.len()));
        let room = limit.saturating_sub(held_bytes);
        if let Some(message) = self.messages.iter_mut().find(|message| message.topic == self.topic) {
            return message.draft.add(&self.encoding, &self.origin, record, room);
        }
        if self.messages.len() >= MAX_OPEN_MESSAGES {
            return Err(Unfit::Full);
        }
        let mut message = self.spare.take().unwrap_or_default();
        message.draft.clear();
        message.topic.clone_from(&self.topic);
        let rows = message.draft.add(&self.encoding, &self.origin, record, room)?;
        self.messages.push(message);
        Ok(rows)
    }
}
