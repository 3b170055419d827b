//! Which write goes out next, and which never does. It has no I/O, so the crash simulation runs it.
//!
//! Four rules come before delivery:
//! 1. No value is written once its row has expired.
//! 2. No value is clamped or wrapped: see [`Register::encode`].
//! 3. No address is written but those of the sink's fields. A row chooses values and a listed device.
//! 4. No value follows a newer one of the same field.
//!
//! For the last rule, every committed row must be offered before [`Queue::next`] is asked. After a
//! restart the rows come again from [`Queue::oldest_needed`], and the newest of each field wins again.
//!
//! [`Register::encode`]: super::register::Register::encode

use serde::{Deserialize, Serialize};
use weir_engine::diagnostic::abridged;
use weir_engine::json;
use weir_engine::value::columns::Columns;
use weir_engine::value::{Row, Value};

use super::config::WriteSink;
use super::register::columns_of;
use crate::connectors::modbus::Fault;
use crate::connectors::modbus::request::Write;
use crate::record::Record;

const SHORTEST_RETRY_MS: i64 = 250;
const TOO_OLD: &str = "its row is older than `expires`, or of an unknown age";

/// How a value's way ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Done,
    /// By weir.
    Refused,
    /// By the device.
    Failed,
    Expired,
    /// A newer value of the field took its place.
    Superseded,
}

#[derive(Debug)]
pub struct Outcome {
    pub ending: Ending,
    /// An index of the sink's units, unless the row names none of them.
    pub unit: Option<usize>,
    /// An index of the sink's registers.
    pub register: usize,
    pub value: Option<f64>,
    /// Empty where nothing went wrong.
    pub cause: String,
}

/// A write to send now. Its result goes to [`Queue::settle`] before another row is offered.
#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    slot: usize,
    pub unit_id: u8,
    pub write: Write,
    /// It must not leave at or after this time.
    pub deadline_ms: i64,
}

/// The row that a value came from.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct ValueOrigin {
    position: u64,
    ts: i64,
}

struct Waiting {
    origin: ValueOrigin,
    write: Write,
    value: Option<f64>,
    deadline_ms: i64,
    attempts: u32,
}

/// What a queue keeps through a restart.
#[derive(Serialize, Deserialize)]
pub struct SavedWrites {
    sink_digest: u32,
    void_before: u64,
    ended: Vec<Option<ValueOrigin>>,
}

/// Times are milliseconds on the monotonic clock. A slot is one register of one unit.
pub struct Queue<'a> {
    sink: &'a WriteSink,
    columns: Columns,
    /// By slot.
    waiting: Vec<Option<Waiting>>,
    /// By slot: the newest value that no longer waits.
    ended: Vec<Option<ValueOrigin>>,
    /// By unit: its last write got no answer.
    is_silent: Vec<bool>,
    /// Until then, silent units leave the bus to the polls.
    retry_at_ms: i64,
    /// Rows before this position were queued for the sink as it was before a change.
    void_before: u64,
    /// Rows before this position may have been written before a restart.
    inherited_before: u64,
    offered_end: u64,
    outcomes: Vec<Outcome>,
}

impl<'a> Queue<'a> {
    /// `end` is the position after the last committed row.
    pub fn new(sink: &'a WriteSink, saved: Option<SavedWrites>, end: u64) -> Self {
        let slots = sink.units.len() * sink.registers.len();
        // Positions start again in a store that has been replaced.
        let saved = saved.filter(|saved| {
            saved.void_before <= end && saved.ended.iter().flatten().all(|origin| origin.position < end)
        });
        let (void_before, ended) = match saved {
            Some(saved) if saved.sink_digest == sink.digest && saved.ended.len() == slots => {
                (saved.void_before, saved.ended)
            }
            // The slots of a changed sink are others, so each continues from the newest of all.
            Some(saved) => {
                (end, vec![saved.ended.into_iter().flatten().max_by_key(|origin| origin.ts); slots])
            }
            None => (end, vec![None; slots]),
        };
        Queue {
            sink,
            columns: columns_of(&sink.registers),
            waiting: (0..slots).map(|_| None).collect(),
            void_before,
            ended,
            is_silent: vec![false; sink.units.len()],
            retry_at_ms: i64::MIN,
            inherited_before: end,
            offered_end: 0,
            outcomes: Vec::new(),
        }
    }

    pub fn save(&self) -> SavedWrites {
        SavedWrites {
            sink_digest: self.sink.digest,
            void_before: self.void_before,
            ended: self.ended.clone(),
        }
    }

    /// Rows before this position will never be needed again, once [`Queue::save`] is stored.
    pub fn oldest_needed(&self) -> u64 {
        let waiting = self.waiting.iter().flatten();
        waiting.map(|waiting| waiting.origin.position).min().unwrap_or(self.offered_end)
    }

    /// Whether a row is from before this queue's start.
    fn is_inherited(&self, position: u64) -> bool {
        position < self.inherited_before
    }

    pub fn take_outcomes(&mut self) -> Vec<Outcome> {
        std::mem::take(&mut self.outcomes)
    }

    /// Takes the next row, which expires at `deadline_ms`. With `None` it has expired.
    pub fn offer(&mut self, position: u64, record: &Record, deadline_ms: Option<i64>) {
        assert!(position >= self.offered_end, "rows are offered in order");
        self.offered_end = position + 1;
        let mut row = Row::new();
        if let Err(error) = json::decode_object(record.values, &self.columns, &mut row) {
            let cause = format!("its row cannot be read: {error}");
            return self.outcomes.push(Outcome {
                ending: Ending::Refused,
                unit: None,
                register: 0,
                value: None,
                cause,
            });
        }
        let device = row.get("device").unwrap_or(&Value::Null);
        let unit = self.sink.unit_named(device);
        for (index, register) in self.sink.registers.iter().enumerate() {
            let Some(value) = row.get(&register.field.name).filter(|value| !value.is_null()) else {
                continue;
            };
            let number = match value {
                Value::Bool(flag) => Some(f64::from(*flag)),
                _ => value.as_number().map(|number| number.to_f64()),
            };
            let mut end = |ending, cause| {
                self.outcomes.push(Outcome { ending, unit, register: index, value: number, cause });
            };
            let shown = |value| abridged(&json::to_string(value), 64);
            if position < self.void_before {
                end(Ending::Expired, "the sink was changed while it waited".into());
                continue;
            }
            let Some(unit) = unit else {
                end(Ending::Refused, format!("its device, {}, is not in `units`", shown(device)));
                continue;
            };
            match register.encode(value) {
                Err(refusal) => end(Ending::Refused, format!("{} {refusal}", shown(value))),
                Ok(words) => {
                    let waiting = Waiting {
                        origin: ValueOrigin { position, ts: record.ts },
                        write: self.sink.write(register, &words),
                        value: number,
                        deadline_ms: deadline_ms.unwrap_or(i64::MIN),
                        attempts: 0,
                    };
                    self.admit(unit * self.sink.registers.len() + index, waiting, record.unsynced);
                }
            }
        }
    }

    fn admit(&mut self, slot: usize, new: Waiting, is_unsynced: bool) {
        if self.ended[slot].is_some_and(|ended| new.origin.position <= ended.position) {
            return;
        }
        let newest = self.waiting[slot].as_ref().map(|waiting| waiting.origin).or(self.ended[slot]);
        let behind_ms = newest.map_or(0, |newest| newest.ts.saturating_sub(new.origin.ts));
        let has_expired = new.deadline_ms == i64::MIN;
        // One sender may be ahead by `expires`, and another behind by as much. A row that is further behind
        // and has not expired shows that a clock was set back.
        let is_overtaken =
            behind_ms > 0 && !is_unsynced && (behind_ms <= 2 * self.sink.expires_ms() || has_expired);
        if is_overtaken {
            // Under another clock it may have been written, and then nothing before it may follow.
            if has_expired && self.is_inherited(new.origin.position) {
                self.end(slot, Ending::Expired, "a later row has expired".into());
            }
            let cause = if has_expired { TOO_OLD.into() } else { "a newer value came before it".into() };
            return self.report(slot, &new, Ending::Expired, cause);
        }
        if let Some(old) = self.waiting[slot].replace(new) {
            self.report(slot, &old, Ending::Superseded, String::new());
        }
        if has_expired {
            self.end(slot, Ending::Expired, TOO_OLD.into());
        }
    }

    fn end(&mut self, slot: usize, ending: Ending, cause: String) {
        if let Some(waiting) = self.waiting[slot].take() {
            self.ended[slot] = Some(waiting.origin);
            self.report(slot, &waiting, ending, cause);
        }
    }

    fn report(&mut self, slot: usize, waiting: &Waiting, ending: Ending, cause: String) {
        let unit = Some(self.unit_of(slot));
        let register = slot % self.sink.registers.len();
        self.outcomes.push(Outcome { ending, unit, register, value: waiting.value, cause });
    }

    fn unit_of(&self, slot: usize) -> usize {
        slot / self.sink.registers.len()
    }

    fn all_waiting(&self) -> impl Iterator<Item = (usize, &Waiting)> {
        self.waiting.iter().enumerate().filter_map(|(slot, waiting)| Some((slot, waiting.as_ref()?)))
    }

    pub fn waiting_count(&self) -> usize {
        self.all_waiting().count()
    }

    /// Whether a value waits for a unit that does not answer.
    pub fn is_held_up(&self) -> bool {
        self.all_waiting().any(|(slot, _)| self.is_silent[self.unit_of(slot)])
    }

    fn ready_at_ms(&self, slot: usize) -> i64 {
        if self.is_silent[self.unit_of(slot)] { self.retry_at_ms } else { i64::MIN }
    }

    /// When [`Queue::next`] has work.
    pub fn due_ms(&self) -> Option<i64> {
        self.all_waiting().map(|(slot, waiting)| self.ready_at_ms(slot).min(waiting.deadline_ms)).min()
    }

    /// Drops what has expired, and gives the write whose turn it is.
    pub fn next(&mut self, now_ms: i64) -> Option<Attempt> {
        for slot in 0..self.waiting.len() {
            if self.waiting[slot].as_ref().is_some_and(|waiting| waiting.deadline_ms <= now_ms) {
                self.end(slot, Ending::Expired, "the device did not confirm it within `expires`".into());
            }
        }
        let ready = self.all_waiting().filter(|(slot, _)| self.ready_at_ms(*slot) <= now_ms);
        // Retries take turns, so that a register that a device ignores holds up no other.
        let (slot, waiting) = ready.min_by_key(|(_, waiting)| (waiting.attempts, waiting.origin.position))?;
        let unit_id = self.sink.units[self.unit_of(slot)].id;
        Some(Attempt { slot, unit_id, write: waiting.write, deadline_ms: waiting.deadline_ms })
    }

    /// Notes the result of an attempt that took from `started_ms` to `now_ms`.
    pub fn settle(&mut self, attempt: Attempt, result: &Result<(), Fault>, started_ms: i64, now_ms: i64) {
        let Attempt { slot, .. } = attempt;
        let unit = self.unit_of(slot);
        let is_answered = result.as_ref().err().is_none_or(Fault::is_final_refusal);
        self.is_silent[unit] = !is_answered;
        match result {
            Ok(()) => self.end(slot, Ending::Done, String::new()),
            Err(fault) if is_answered => self.end(slot, Ending::Failed, fault.to_string()),
            Err(_) => {
                self.waiting[slot].as_mut().expect("an attempt's value waits").attempts += 1;
                // So retries take half of the bus's time at most.
                self.retry_at_ms = now_ms + (now_ms - started_ms).max(SHORTEST_RETRY_MS);
            }
        }
    }
}
