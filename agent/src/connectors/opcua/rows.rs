//! From changes to rows, in either shape.

use std::cell::RefCell;
use std::convert::Infallible;

use tokio::time::{MissedTickBehavior, interval};
use weir_core::{Held, Key};
use weir_engine::json;
use weir_engine::value::costs::COLUMN_BYTES;
use weir_engine::value::{Row, Value};

use super::config::{OpcUaSource, Shape};
use super::nodes::Field;
use super::notification::{Change, Flaw, LEAST_CHANGE_BYTES};
use crate::link::{InputQueue, Reporter};

/// As JSON. The outbox takes no larger row.
const ROW_BYTES: usize = 256 << 10;
/// The longest number, and the punctuation of a column.
const PLAIN_COLUMN_BYTES: usize = 26;
/// An array takes more memory than JSON. So much of its memory counts as one byte of the row.
const HEAP_BYTES_A_BYTE: usize = 2;
/// Above what the largest value takes, which is an array of arrays, with its JSON.
const VALUE_BYTES: usize = 2 << 20;

/// What a row has left for texts and arrays. `None` if it cannot even hold a number for each field.
pub fn spare_bytes(fields: &[Field]) -> Option<usize> {
    let plain_bytes =
        |field: &Field| json::to_string(&Value::Text(field.name.clone())).len() + PLAIN_COLUMN_BYTES;
    ROW_BYTES.checked_sub(fields.iter().map(plain_bytes).sum())
}

/// Each of the input queue's two batches may pass its limit by one row.
pub fn memory_bytes(source: &OpcUaSource) -> u64 {
    let bytes = match source.shape {
        Shape::Latest => {
            VALUE_BYTES + 3 * (HEAP_BYTES_A_BYTE * ROW_BYTES + COLUMN_BYTES * source.fields.len())
        }
        Shape::Changes { .. } => {
            let most_changes = source.server.max_message_bytes / LEAST_CHANGE_BYTES;
            VALUE_BYTES + 2 * HEAP_BYTES_A_BYTE * ROW_BYTES + most_changes * size_of::<(i64, usize)>()
        }
    };
    bytes as u64
}

/// What a value takes of a row's spare bytes.
fn cost(value: &Value) -> usize {
    match value {
        Value::Null | Value::Bool(_) | Value::Number(_) => 0,
        _ => json::to_string(value).len().max(value.heap_bytes() / HEAP_BYTES_A_BYTE),
    }
}

fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

/// The subscription and the timer share it, and neither holds a borrow across a wait.
pub struct Rows<'a> {
    source: &'a OpcUaSource,
    input_queue: &'a InputQueue,
    reporter: &'a Reporter,
    latest: RefCell<Latest>,
    /// For each field, the last change that became a row of its own.
    given: RefCell<Vec<Option<Given>>>,
}

#[derive(Clone, Copy, PartialEq)]
struct Given {
    ms: i64,
    digest: u64,
    is_good: bool,
}

/// The value of every field.
struct Latest {
    values: Vec<Value>,
    costs: Vec<usize>,
    spare_bytes: usize,
    has_changed: bool,
    /// False until a subscription's first values are in, so that no row has only some of them.
    is_complete: bool,
}

impl Latest {
    fn new(fields: &[Field]) -> Latest {
        Latest {
            values: vec![Value::Null; fields.len()],
            costs: vec![0; fields.len()],
            spare_bytes: spare_bytes(fields).unwrap_or(0),
            has_changed: false,
            is_complete: false,
        }
    }

    fn set(&mut self, field: usize, mut value: Value) -> Option<Flaw> {
        self.spare_bytes += std::mem::take(&mut self.costs[field]);
        let cost = cost(&value);
        let fits = cost <= self.spare_bytes;
        if fits {
            self.spare_bytes -= cost;
            self.costs[field] = cost;
        } else {
            value = Value::Null;
        }
        self.has_changed |= self.values[field] != value;
        self.values[field] = value;
        (!fits).then_some(Flaw::NoRoomInRow)
    }

    fn take_row(&mut self, fields: &[Field]) -> Option<Row> {
        if !self.is_complete || !std::mem::take(&mut self.has_changed) {
            return None;
        }
        let names = fields.iter().map(|field| field.name.clone());
        let time = ("ts".into(), Value::exact(now_ms()));
        Some(names.zip(self.values.iter().cloned()).chain([time]).collect())
    }
}

impl<'a> Rows<'a> {
    pub fn new(source: &'a OpcUaSource, input_queue: &'a InputQueue, reporter: &'a Reporter) -> Rows<'a> {
        let latest = RefCell::new(Latest::new(&source.fields));
        let given = RefCell::new(vec![None; source.fields.len()]);
        Rows { source, input_queue, reporter, latest, given }
    }

    /// `is_first` says that it is the value that the node had when it was subscribed to.
    pub async fn take(&self, change: Change, is_first: bool) -> Option<Flaw> {
        self.reporter.count("changes", 1);
        let flaw = change.flaw;
        let unfit = match self.source.shape {
            Shape::Latest => self.latest.borrow_mut().set(change.handle, change.value),
            Shape::Changes { .. } => self.give_change(change, is_first).await,
        };
        unfit.or(flaw)
    }

    async fn give_change(&self, change: Change, is_first: bool) -> Option<Flaw> {
        let fits = cost(&change.value) <= ROW_BYTES;
        let value = if fits { change.value } else { Value::Null };
        let is_good = fits && change.flaw.is_none();
        let given = change.ms.map(|ms| Given { ms, digest: value.digest(), is_good });
        let earlier = std::mem::replace(&mut self.given.borrow_mut()[change.handle], given);
        // A new subscription starts with the present value, which may have been a row before.
        let is_repeat = is_first && given.is_some() && given == earlier;
        if !is_repeat {
            let columns = [
                ("name", Value::Text(self.source.fields[change.handle].name.clone())),
                ("value", value),
                ("good", Value::Bool(is_good)),
                ("ts", Value::exact(change.ms.unwrap_or_else(now_ms))),
            ];
            self.input_queue.room_for_a_row().await;
            self.input_queue.poll(&self.source.name, columns.into_iter().collect());
        }
        (!fits).then_some(Flaw::NoRoomInRow)
    }

    /// Every node that exists has given a value, or has had its time.
    pub fn complete(&self) {
        self.latest.borrow_mut().is_complete = true;
    }

    /// The subscription has ended: what has changed is given now, and no value outlives it.
    pub fn forget(&self) {
        self.give_latest();
        self.latest.replace(Latest::new(&self.source.fields));
    }

    pub async fn give_each_period(&self) -> Infallible {
        if self.source.shape != Shape::Latest {
            return std::future::pending().await;
        }
        let mut periods = interval(self.source.every);
        periods.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            periods.tick().await;
            self.give_latest();
        }
    }

    fn give_latest(&self) {
        if let Some(row) = self.latest.borrow_mut().take_row(&self.source.fields) {
            self.input_queue.poll(&self.source.name, row);
        }
    }
}
