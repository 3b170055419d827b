//! The latest values of each device or key of each stream, for the page.

mod columns;
mod key;
mod search;

use std::collections::{BTreeMap, HashMap};

use weir_engine::plan::Plan;
use weir_engine::report::StreamKind;
use weir_engine::value::Row;

use self::key::KeyColumns;
pub use self::search::{Found, Search, contains_words};
use crate::link::wiring::{Arrival, Polling, Wiring};

/// All streams share this much, and `SHARED_BYTES_A_STREAM` more for each.
const SHARED_BYTES: usize = 512 * 1024;
const SHARED_BYTES_A_STREAM: usize = 16 * 1024;
/// A key's place in the map, and the allocator's share of its two texts.
const ENTRY_BYTES: usize = 192;
/// A polled column beside its name: quotes, separators and the longest number.
const POLLED_COLUMN_BYTES: usize = 30;

struct Entry {
    /// When its latest row came, by the wall clock.
    at: i64,
    /// As [`columns::write`] writes them.
    columns: Box<str>,
    /// How many columns of that row did not fit.
    left_out: usize,
}

#[derive(Default)]
struct StreamValues {
    name: String,
    key: KeyColumns,
    is_source: bool,
    /// Events name every device, and would crowd a search.
    is_built_in: bool,
    /// A message may hold only some of a device's values, so the others stay.
    takes_messages: bool,
    /// The topic of the message in hand.
    topic: String,
    /// By the text that [`KeyColumns::write`] writes.
    entries: BTreeMap<Box<str>, Entry>,
    used_bytes: usize,
    /// Room for its polled devices, which no other stream can take.
    own_bytes: usize,
    /// How many keys have made room for others.
    forgotten: u64,
}

impl StreamValues {
    fn shared_bytes(&self) -> usize {
        self.used_bytes.saturating_sub(self.own_bytes)
    }

    /// Forgets a quarter of the keys at once, so that endless new keys cost no search each.
    fn forget_oldest(&mut self) {
        let mut times: Vec<i64> = self.entries.values().map(|entry| entry.at).collect();
        let mut left = times.len().div_ceil(4);
        let (_, &mut newest, _) = times.select_nth_unstable(left - 1);
        self.entries.retain(|key, entry| {
            let goes = left > 0 && entry.at <= newest;
            if goes {
                left -= 1;
                self.used_bytes -= entry_bytes(key, entry);
                self.forgotten += 1;
            }
            !goes
        });
    }
}

fn entry_bytes(key: &str, entry: &Entry) -> usize {
    ENTRY_BYTES + key.len() + entry.columns.len()
}

fn polled_bytes(wiring: &Wiring) -> impl Iterator<Item = (&str, usize)> {
    wiring.sources.iter().filter_map(|source| {
        let Arrival::Rows(Polling { devices, columns, .. }) = &source.arrival else { return None };
        let texts: usize = columns.iter().map(|c| c.name.len() + c.text_bytes.unwrap_or(0)).sum();
        // `ts` and the key count as columns too.
        Some((source.name(), devices * (ENTRY_BYTES + texts + (columns.len() + 2) * POLLED_COLUMN_BYTES)))
    })
}

fn shared_cap_bytes(streams: usize) -> usize {
    SHARED_BYTES + streams * SHARED_BYTES_A_STREAM
}

#[derive(Default)]
pub struct Latest {
    /// By the index of their stream.
    streams: Vec<StreamValues>,
    shared_bytes: usize,
    key: String,
    columns: Vec<u8>,
}

impl Latest {
    /// The most that it holds, apart from a copy of the largest row.
    pub fn memory_bytes(plan: &Plan, wiring: &Wiring) -> usize {
        shared_cap_bytes(plan.streams().len()) + polled_bytes(wiring).map(|(_, bytes)| bytes).sum::<usize>()
    }

    /// At start and after a reload. A stream keeps its values while its name and its key stay.
    pub fn configure(&mut self, plan: &Plan, wiring: &Wiring) {
        let mut old: HashMap<_, _> = self.streams.drain(..).map(|old| (old.name.clone(), old)).collect();
        let polled: HashMap<_, _> = polled_bytes(wiring).collect();
        let keys = KeyColumns::of_streams(plan, wiring);
        for (stream, key) in plan.streams().iter().zip(keys) {
            let name = stream.name.as_str();
            let is_source = stream.kind == StreamKind::Source;
            self.streams.push(StreamValues {
                name: name.into(),
                is_source,
                is_built_in: stream.kind == StreamKind::Events,
                takes_messages: is_source && !polled.contains_key(name),
                own_bytes: polled.get(name).copied().unwrap_or(0),
                ..old
                    .remove(name)
                    .filter(|old| old.key == key)
                    .unwrap_or(StreamValues { key, ..Default::default() })
            });
        }
        self.shared_bytes = self.streams.iter().map(StreamValues::shared_bytes).sum();
        self.keep_under_cap();
    }

    /// Call it before the rows of each message.
    pub fn set_topic(&mut self, stream: usize, topic: &str) {
        let kept = &mut self.streams[stream].topic;
        kept.clear();
        kept.push_str(key::shortened(topic));
    }

    /// Returns how many bytes it wrote, as a measure of the work.
    pub fn record(&mut self, stream: usize, row: &Row, at: i64) -> usize {
        let values = &mut self.streams[stream];
        values.key.write(&mut self.key, row, &values.topic);
        let earlier = values.entries.remove_entry(self.key.as_str());
        let left_out = columns::write(&mut self.columns, row);
        self.shared_bytes -= values.shared_bytes();
        if let Some((key, entry)) = &earlier {
            values.used_bytes -= entry_bytes(key, entry);
            if values.takes_messages {
                columns::carry_over(&mut self.columns, &entry.columns, entry.at);
            }
        }
        let key = earlier.map_or_else(|| self.key.as_str().into(), |(key, _)| key);
        let entry = Entry { at, columns: String::from_utf8_lossy(&self.columns).into(), left_out };
        values.used_bytes += entry_bytes(&key, &entry);
        values.entries.insert(key, entry);
        self.shared_bytes += values.shared_bytes();
        self.keep_under_cap();
        self.columns.len()
    }

    /// The stream that takes the most gives way, so a flood of keys hides no other stream's.
    fn keep_under_cap(&mut self) {
        while self.shared_bytes > shared_cap_bytes(self.streams.len())
            && let Some(largest) = self.streams.iter_mut().max_by_key(|values| values.shared_bytes())
        {
            self.shared_bytes -= largest.shared_bytes();
            largest.forget_oldest();
            self.shared_bytes += largest.shared_bytes();
        }
    }
}

#[cfg(test)]
pub mod tests;
