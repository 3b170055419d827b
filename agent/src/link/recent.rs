//! Recognising the messages that a broker delivers again.
//!
//! A crash or a lost connection can come between a commit and its acknowledgements. The broker then
//! repeats those messages with the same packet ids and DUP set. It also sets DUP on messages that never
//! arrived, and it reuses ids, so a repeat must match in id and in content. Even so a
//! counter's equal pulses could pass for repeats, so a message is forgotten once the broker is known
//! to have its acknowledgement.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::Message;

/// What a commit adds. A whole record starts afresh.
#[derive(Serialize, Deserialize)]
struct Saved {
    generation: u32,
    filters: Option<Vec<String>>,
    capacity: u32,
    /// Six bytes a message: its packet id, then its hash.
    messages: Vec<u8>,
}

const ENTRY_BYTES: usize = 6;
/// About what the store adds to a record.
const RECORD_OVERHEAD_BYTES: usize = 48;

/// One broker's session: the latest messages consumed, and the filters subscribed to.
#[derive(Default)]
pub struct RecentMessages {
    /// Counts the sessions that were forgotten.
    generation: u32,
    ids: VecDeque<u16>,
    hashes: VecDeque<u32>,
    capacity: usize,
    filters: Vec<String>,
    unsaved: usize,
    needs_whole_record: bool,
    /// The store remembers messages that have been forgotten here.
    has_forgotten: bool,
    stored_bytes: usize,
}

impl RecentMessages {
    /// Twice the window, because some brokers overshoot theirs. Well short of all packet ids where the
    /// window allows, so that a sensor that repeats itself is not taken for a redelivery.
    fn capacity(window: u16) -> usize {
        let window = usize::from(window);
        // On MQTT 3.1.1 the broker's window is only our guess, so a small one is not trusted.
        (2 * window.max(8192) + 1000).min(usize::from(u16::MAX) - window).max(window)
    }

    /// The ring, a whole record of it twice, and the packet ids that wait for a commit.
    pub fn memory_bytes(window: u16) -> usize {
        3 * ENTRY_BYTES * Self::capacity(window) + 8 * usize::from(window)
    }

    pub fn connected(&mut self, session_present: bool, window: u16) {
        if !session_present && (!self.ids.is_empty() || !self.filters.is_empty()) {
            self.begin(self.generation.wrapping_add(1));
        }
        // Messages from under an earlier, larger window may still be repeated.
        self.resize(Self::capacity(window).max(self.ids.len()));
    }

    fn begin(&mut self, generation: u32) {
        *self = RecentMessages { generation, needs_whole_record: true, ..RecentMessages::default() };
    }

    /// After a rollback: the broker's session is still the one that `undone` knew. A commit that
    /// reported failure may have been durable, so only the generation tells whether we have it.
    pub fn keep_session_of(&mut self, undone: &RecentMessages, window: u16) {
        if self.generation != undone.generation {
            self.begin(undone.generation);
        }
        self.connected(true, window);
    }

    /// The session or its filters changed, which a restart must not forget.
    pub fn is_urgent(&self) -> bool {
        self.needs_whole_record
    }

    pub fn filters(&self) -> &[String] {
        &self.filters
    }

    pub fn subscribed(&mut self, filters: &[String]) {
        if self.filters != filters {
            self.filters = filters.to_vec();
            self.needs_whole_record = true;
        }
    }

    /// Remembers a message, unless it is a repeat.
    pub fn is_new(&mut self, packet_id: u16, message: &Message) -> bool {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(message.topic.as_bytes());
        hasher.update(message.payload);
        let hash = hasher.finalize();
        // `contains` is vectorised, which makes the many misses after a crash cheap.
        if message.dup
            && self.ids.contains(&packet_id)
            && self
                .ids
                .iter()
                .rposition(|id| *id == packet_id)
                .is_some_and(|latest| self.hashes[latest] == hash)
        {
            return false;
        }
        self.push(packet_id, hash);
        self.unsaved += 1;
        true
    }

    /// Forgets all but the latest messages, and says whether that was any.
    pub fn keep_latest(&mut self, count: usize) -> bool {
        let forgotten = self.ids.len().saturating_sub(count);
        self.ids.drain(..forgotten);
        self.hashes.drain(..forgotten);
        self.has_forgotten |= forgotten > 0;
        forgotten > 0
    }

    pub fn is_changed(&self) -> bool {
        self.unsaved > 0 || self.needs_whole_record || self.has_forgotten
    }

    /// The record for the next commit, and whether it is whole.
    pub fn save(&mut self) -> Option<(Vec<u8>, bool)> {
        if !self.is_changed() {
            return None;
        }
        let outweighed = self.stored_bytes > 2 * ENTRY_BYTES * self.capacity;
        let whole = self.needs_whole_record || self.has_forgotten || outweighed;
        let skipped = if whole { 0 } else { self.ids.len().saturating_sub(self.unsaved) };
        let mut messages = Vec::with_capacity(ENTRY_BYTES * (self.ids.len() - skipped));
        for (id, hash) in self.ids.range(skipped..).zip(self.hashes.range(skipped..)) {
            messages.extend(id.to_le_bytes());
            messages.extend(hash.to_le_bytes());
        }
        let saved = Saved {
            generation: self.generation,
            filters: whole.then(|| self.filters.clone()),
            capacity: self.capacity as u32,
            messages,
        };
        let record = postcard::to_stdvec(&saved).expect("its lengths are known");
        self.stored_bytes = record.len() + RECORD_OVERHEAD_BYTES + if whole { 0 } else { self.stored_bytes };
        self.unsaved = 0;
        self.needs_whole_record = false;
        self.has_forgotten = false;
        Some((record, whole))
    }

    pub fn restore(&mut self, record: &[u8]) -> Result<(), postcard::Error> {
        let Saved { generation, filters, capacity, messages } = postcard::from_bytes(record)?;
        self.generation = generation;
        self.filters = filters.unwrap_or(std::mem::take(&mut self.filters));
        self.resize(capacity.min(u16::MAX.into()) as usize);
        for &[id_low, id_high, hash @ ..] in messages.as_chunks::<ENTRY_BYTES>().0 {
            self.push(u16::from_le_bytes([id_low, id_high]), u32::from_le_bytes(hash));
        }
        self.stored_bytes += record.len() + RECORD_OVERHEAD_BYTES;
        Ok(())
    }

    fn resize(&mut self, capacity: usize) {
        self.capacity = capacity;
        self.ids.reserve_exact(capacity.saturating_sub(self.ids.len()));
        self.hashes.reserve_exact(capacity.saturating_sub(self.hashes.len()));
    }

    fn push(&mut self, packet_id: u16, hash: u32) {
        while self.ids.len() >= self.capacity.max(1) {
            self.ids.pop_front();
            self.hashes.pop_front();
        }
        self.ids.push_back(packet_id);
        self.hashes.push_back(hash);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offer(recent: &mut RecentMessages, id: u16, payload: &str, dup: bool) -> bool {
        let payload = payload.as_bytes();
        let packet_id = Some(id);
        recent.is_new(id, &Message { topic: "t", payload, packet_id, qos: 1, dup, retain: false })
    }

    #[test]
    fn a_repeat_needs_dup_the_id_and_the_content() {
        let mut recent = RecentMessages::default();
        recent.connected(false, 20);
        assert!(offer(&mut recent, 1, "a", true));
        assert!(!offer(&mut recent, 1, "a", true));
        assert!(offer(&mut recent, 1, "a", false));
        assert!(offer(&mut recent, 2, "a", true));
        assert!(offer(&mut recent, 1, "b", true));
        assert!(offer(&mut recent, 1, "a", true), "only an id's latest message can be repeated");
        recent.connected(false, 20);
        assert!(offer(&mut recent, 1, "a", true), "a new session repeats nothing");
    }

    #[test]
    fn a_confirmed_message_stays_forgotten_after_a_restart() {
        let mut recent = RecentMessages::default();
        recent.connected(false, 20);
        offer(&mut recent, 1, "pulse", false);
        offer(&mut recent, 2, "pulse", false);
        recent.save();
        assert!(recent.keep_latest(1));
        let (record, whole) = recent.save().unwrap();
        assert!(whole);
        let mut restored = RecentMessages::default();
        restored.restore(&record).unwrap();
        assert!(offer(&mut restored, 1, "pulse", true));
        assert!(!offer(&mut restored, 2, "pulse", true));
    }

    #[test]
    fn a_whole_window_is_recognised_after_a_restart_and_no_more_than_it_needs() {
        let mut recent = RecentMessages::default();
        let mut records = Vec::new();
        recent.connected(false, 8192);
        recent.subscribed(&["t".into()]);
        for id in 1..=60_000 {
            offer(&mut recent, id, "same", false);
            if id % 500 == 0 {
                let (record, whole) = recent.save().unwrap();
                records.retain(|_| !whole);
                records.push(record);
            }
        }
        assert!(records.concat().len() < 250_000);
        let mut restored = RecentMessages::default();
        records.iter().for_each(|record| restored.restore(record).unwrap());
        restored.connected(true, 8192);
        assert_eq!(restored.filters(), ["t"]);
        assert!((60_000 - 9192..=60_000).step_by(97).all(|id| !offer(&mut restored, id, "same", true)));
        assert!(offer(&mut restored, 8192, "same", true));
    }
}
