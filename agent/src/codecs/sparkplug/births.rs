//! The names and types that births gave to metrics, which data messages may leave out.
//!
//! A commit saves the births since the last one, and all that are held once those outweigh them.
//! Restoring takes them in their order, through the same code.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_engine::value::{Text, text_heap_bytes};

use crate::codecs::decode::DecoderState;

/// What a birth and each of its metrics count against the cap, beside their names.
const BIRTH_BYTES: usize = 384;
const METRIC_BYTES: usize = 64;
/// Below this, a journal is not worth replacing.
const LEAST_JOURNAL_BYTES: usize = 16 << 10;
/// About what the store adds to a record.
const RECORD_OVERHEAD_BYTES: usize = 48;

#[derive(Clone, Serialize, Deserialize)]
pub struct BornMetric {
    pub name: Text,
    pub alias: Option<u64>,
    pub datatype: Option<u32>,
}

impl BornMetric {
    pub fn cost_bytes(&self) -> usize {
        METRIC_BYTES + text_heap_bytes(&self.name)
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Birth {
    /// `GROUP/NODE/` for a node, and `GROUP/NODE/DEVICE` for a device.
    sender: String,
    /// In the order of their names.
    metrics: Vec<BornMetric>,
}

/// A record is these one after another. Another shape of birth must be a new variant.
#[derive(Serialize, Deserialize)]
enum SavedBirth<B> {
    First(B),
}

/// The latest birth of one node or device.
#[derive(Clone)]
pub struct Metrics {
    birth: Birth,
    /// The indexes of the metrics that have an alias, in the order of those.
    by_alias: Vec<u32>,
    number: u64,
    bytes: usize,
}

impl Metrics {
    pub fn named(&self, name: &str) -> Option<&BornMetric> {
        let metrics = &self.birth.metrics;
        Some(&metrics[metrics.binary_search_by(|metric| metric.name.as_str().cmp(name)).ok()?])
    }

    /// `None` also if the birth gave the alias to two names.
    pub fn aliased(&self, alias: u64) -> Option<&BornMetric> {
        let metric = |index: &u32| &self.birth.metrics[*index as usize];
        let start = self.by_alias.partition_point(|index| metric(index).alias < Some(alias));
        let end = self.by_alias.partition_point(|index| metric(index).alias <= Some(alias));
        let found = &self.by_alias[start..end];
        let first = metric(found.first()?);
        (first.name == metric(found.last()?).name).then_some(first)
    }
}

#[derive(Clone, Default)]
pub struct Births {
    senders: BTreeMap<String, Metrics>,
    /// The senders by the number of their birth, so the oldest comes first.
    order: BTreeMap<u64, String>,
    next_number: u64,
    used_bytes: usize,
    cap_bytes: usize,
    unsaved: Vec<u8>,
    needs_whole_record: bool,
    stored_bytes: usize,
}

impl Births {
    pub fn new(cap_bytes: usize) -> Births {
        Births { cap_bytes, ..Births::default() }
    }

    pub fn of(&self, sender: &str) -> Option<&Metrics> {
        self.senders.get(sender)
    }

    /// The most that the metrics of one birth may cost.
    pub fn room_bytes(&self, sender: &str) -> usize {
        self.cap_bytes.saturating_sub(BIRTH_BYTES + 3 * sender.len())
    }

    /// Replaces a sender's birth, and gives how many older ones were forgotten to make room.
    pub fn learn(&mut self, sender: &str, mut metrics: Vec<BornMetric>) -> usize {
        metrics.sort_unstable_by(|left, right| left.name.cmp(&right.name));
        let birth = Birth { sender: sender.into(), metrics };
        if !self.needs_whole_record {
            write(&birth, &mut self.unsaved);
        }
        let forgotten = self.insert(birth);
        if self.stored_bytes + self.unsaved.len() > self.used_bytes.max(LEAST_JOURNAL_BYTES) {
            self.needs_whole_record = true;
            self.unsaved = Vec::new();
        }
        forgotten
    }

    fn insert(&mut self, mut birth: Birth) -> usize {
        self.forget(&birth.sender);
        // A node's birth begins a session, in which its devices may have other aliases.
        if birth.sender.ends_with('/') {
            while let Some((device, _)) = self.senders.range(birth.sender.clone()..).next()
                && device.starts_with(&birth.sender)
            {
                self.forget(&device.clone());
            }
        }
        let metric_bytes: usize = birth.metrics.iter().map(BornMetric::cost_bytes).sum();
        if metric_bytes == 0 || metric_bytes > self.room_bytes(&birth.sender) {
            return 0;
        }
        let bytes = BIRTH_BYTES + 3 * birth.sender.len() + metric_bytes;
        let mut forgotten = 0;
        while self.used_bytes + bytes > self.cap_bytes {
            let (_, oldest) = self.order.pop_first().expect("one birth fits the cap");
            self.forget(&oldest);
            forgotten += 1;
        }
        birth.metrics.shrink_to_fit();
        let alias = |index: &u32| birth.metrics[*index as usize].alias;
        let mut by_alias: Vec<u32> =
            (0..birth.metrics.len() as u32).filter(|index| alias(index).is_some()).collect();
        by_alias.sort_unstable_by_key(|index| (alias(index), *index));
        let number = self.next_number;
        self.next_number += 1;
        self.used_bytes += bytes;
        self.order.insert(number, birth.sender.clone());
        self.senders.insert(birth.sender.clone(), Metrics { birth, by_alias, number, bytes });
        forgotten
    }

    fn forget(&mut self, sender: &str) {
        if let Some(old) = self.senders.remove(sender) {
            self.order.remove(&old.number);
            self.used_bytes -= old.bytes;
        }
    }
}

fn write(birth: &Birth, out: &mut Vec<u8>) {
    postcard::to_io(&SavedBirth::First(birth), out).expect("writing to a Vec cannot fail");
}

impl DecoderState for Births {
    fn used_bytes(&self) -> usize {
        self.used_bytes
    }

    fn cap_bytes(&self) -> usize {
        self.cap_bytes
    }

    fn has_changes(&self) -> bool {
        self.needs_whole_record || !self.unsaved.is_empty()
    }

    fn save(&mut self) -> (Vec<u8>, bool) {
        let mut record = std::mem::take(&mut self.unsaved);
        let is_whole = std::mem::take(&mut self.needs_whole_record);
        if is_whole {
            for sender in self.order.values() {
                write(&self.senders[sender].birth, &mut record);
            }
            self.stored_bytes = 0;
        } else {
            self.stored_bytes += record.len() + RECORD_OVERHEAD_BYTES;
        }
        (record, is_whole)
    }

    fn restore(&mut self, mut record: &[u8]) -> Result<(), postcard::Error> {
        self.stored_bytes += record.len() + RECORD_OVERHEAD_BYTES;
        while !record.is_empty() {
            let birth;
            (SavedBirth::First(birth), record) = postcard::take_from_bytes(record)?;
            self.insert(birth);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The model is a list of births, oldest first. Each has one metric, named after its step.
    #[test]
    fn births_agree_with_a_plain_list_through_restarts() {
        const ROOM: usize = 5;
        let senders = ["g/a/", "g/a/1", "g/a/2", "g/ab/", "g/b/", "g/b/1", "g/b/2", "h/a/1"];
        let cap_bytes = ROOM * (BIRTH_BYTES + METRIC_BYTES + 15);
        let mut random = fastrand::Rng::with_seed(3);
        let mut births = Births::new(cap_bytes);
        let mut model: Vec<(&str, Text)> = Vec::new();
        let mut stored: Vec<Vec<u8>> = Vec::new();
        for step in 0..5000 {
            let sender = random.choice(senders).unwrap();
            let name = Text::from(step.to_string());
            model.retain(|(old, _)| *old != sender && !(sender.ends_with('/') && old.starts_with(sender)));
            model.push((sender, name.clone()));
            let forgotten = model.drain(..model.len().saturating_sub(ROOM)).count();
            assert_eq!(
                births.learn(sender, vec![BornMetric { name, alias: Some(1), datatype: None }]),
                forgotten
            );
            if random.bool() {
                let (record, is_whole) = births.save();
                stored.retain(|_| !is_whole);
                stored.push(record);
                assert!(stored.len() < 500);
                if random.u8(..20) == 0 {
                    births = Births::new(cap_bytes);
                    stored.iter().for_each(|record| births.restore(record).unwrap());
                }
            }
            for sender in senders {
                let want = model.iter().find(|(known, _)| *known == sender).map(|(_, name)| name);
                assert_eq!(births.of(sender).map(|metrics| &metrics.aliased(1).unwrap().name), want);
            }
            assert!(births.used_bytes() <= cap_bytes);
        }
    }
}
