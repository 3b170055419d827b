//! What `last_hit_count()` and its kin remember.

use std::cell::RefCell;

use serde::{Deserialize, Serialize};

use crate::functions::Hit;
use crate::nodes::rule::plan::numbers::{HitCall, Tracker};
use crate::value::Value;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct HitRecord {
    count: u64,
    /// Zero before the first hit.
    last_ms: i64,
}

/// A rule's records, by their trackers' numbers.
#[derive(Default)]
pub struct Hits(RefCell<Vec<HitRecord>>);

impl Hits {
    pub fn note(&self, number: usize, time_ms: i64) {
        let mut records = self.0.borrow_mut();
        if records.len() <= number {
            records.resize(number + 1, HitRecord::default());
        }
        records[number] = HitRecord { count: records[number].count + 1, last_ms: time_ms };
    }

    /// The call's value, from the hits before this row.
    pub fn read(&self, call: HitCall, time_ms: i64) -> Value {
        let tracker = call.tracker.expect("the planner gives one to each call that it accepts");
        let (Tracker::OfCondition(number) | Tracker::Own(number)) = tracker;
        let record = self.0.borrow().get(number).copied().unwrap_or_default();
        if let Tracker::Own(_) = tracker {
            self.note(number, time_ms);
        }
        match call.part {
            Hit::Count => Value::int(record.count),
            Hit::Time => Value::int(record.last_ms),
        }
    }

    /// `None` until there has been a hit.
    pub fn save(&self) -> Option<Vec<HitRecord>> {
        Some(self.0.borrow().clone()).filter(|records| !records.is_empty())
    }

    pub fn restore(&self, records: Vec<HitRecord>) {
        self.0.replace(records);
    }
}
