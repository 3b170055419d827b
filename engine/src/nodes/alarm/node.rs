//! An alarm in the engine: rows and timers in, a row for each change out.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use weir_core::Held;
use weir_core::alarm::{Context, Instant};

use super::plan::{AlarmPlan, COLUMNS, Column, Expected, LISTED_CHARS, LISTED_KEYS};
use super::reader::Reader;
use super::state::{Change, Report, State, Subject};
use crate::diagnostic::abridged;
use crate::node::{Call, Due, Emit, Incoming, Node, Signal, Stamp, Step, Tally};
use crate::nodes::table::TableNode;
use crate::report::{ActiveKey, AlarmView};
use crate::saved::journal::{Record, Replay, Unreadable, Unsaved};
use crate::time::Now;
use crate::value::heap::KeyParts;
use crate::value::{Row, Text, Value};

pub struct AlarmNode {
    plan: Arc<AlarmPlan>,
    state: RefCell<State>,
    reader: RefCell<Reader>,
    /// Buffers for the row in hand, and for an output row.
    subject: RefCell<Subject>,
    output: RefCell<Row>,
    /// What to add to the monotonic clock to get the running time. Set when the clock is first seen.
    offset_ms: Cell<Option<i64>>,
    /// Whether the keys that must report have been looked at since it was started or restored.
    knows_expected: Cell<bool>,
}

impl AlarmNode {
    pub fn new(plan: Arc<AlarmPlan>, seed: u64) -> AlarmNode {
        AlarmNode {
            state: RefCell::default(),
            reader: RefCell::new(Reader::new(&plan, seed)),
            subject: RefCell::default(),
            output: RefCell::default(),
            offset_ms: Cell::new(None),
            knows_expected: Cell::new(plan.conditions.is_some()),
            plan,
        }
    }

    /// How many keys are active and waiting, and the first few that are active.
    pub fn view(&self) -> AlarmView {
        let alarms = &self.state.borrow().alarms;
        let listed = |report: Report| {
            let parts = self
                .key_of(&report)
                .map(|(name, value)| (name.to_string(), abridged(&value.to_string(), LISTED_CHARS)));
            ActiveKey { key: parts.collect(), since_at: report.since_ms }
        };
        AlarmView {
            name: self.plan.name.to_string(),
            active: alarms.active_count() as u64,
            waiting: alarms.waiting_count() as u64,
            keys: alarms.active().take(LISTED_KEYS).map(listed).collect(),
        }
    }

    /// The `by` columns, as the key's latest row spelled them.
    fn key_of<'a>(&'a self, report: &'a Report) -> impl Iterator<Item = (&'a Text, Value)> {
        self.plan.by.iter().enumerate().map(|(index, Column { name, .. })| {
            let part = || KeyParts::part(report.key, index, self.plan.by.len());
            (name, report.details.0.get(name).cloned().unwrap_or_else(part))
        })
    }

    #[inline]
    fn offset_ms(&self, now: Now) -> i64 {
        self.offset_ms.get().unwrap_or_else(|| {
            let offset_ms = self.state.borrow().alarms.running_ms().saturating_sub(now.monotonic_ms);
            self.offset_ms.set(Some(offset_ms));
            offset_ms
        })
    }

    #[inline]
    fn instant(&self, now: Now) -> Instant {
        Instant { running_ms: now.monotonic_ms.saturating_add(self.offset_ms(now)), wall_ms: now.wall_ms }
    }

    #[inline]
    fn is_due(&self, now: Now) -> bool {
        let running_ms = self.instant(now).running_ms;
        self.state.borrow().alarms.deadline(&self.plan.settings).is_some_and(|due| due <= running_ms)
    }

    #[inline]
    fn take(&self, change: Change, subject: &Subject, call: &Call, out: &mut dyn Emit, tally: &mut Tally) {
        let now = self.instant(call.now);
        let changed =
            &mut |report: Report, ms| self.emit(&report, Stamp { ms, unsynced: !call.now.synced }, out);
        let cx = &mut Context { settings: self.plan.settings, now, losses: &mut tally.losses, changed };
        self.state.borrow_mut().take(change, subject, cx, call.unsaved);
    }

    fn emit(&self, report: &Report, stamp: Stamp, out: &mut dyn Emit) {
        let row = &mut *self.output.borrow_mut();
        row.extend(self.key_of(report).map(|(name, value)| (name.clone(), value)));
        let own = [
            Value::Text(self.plan.name.clone()),
            Value::Bool(report.is_active),
            Value::exact(report.since_ms),
        ];
        row.extend(COLUMNS.into_iter().zip(own));
        for Column { name, .. } in &self.plan.columns {
            row.push(name.clone(), report.details.0.get(name).cloned().unwrap_or_default());
        }
        out.signal(Signal::Row { row, stamp, has_time: true });
        row.clear();
    }

    #[inline]
    fn take_row(&self, incoming: &Incoming, call: &Call, out: &mut dyn Emit, tally: &mut Tally) {
        let subject = &mut *self.subject.borrow_mut();
        let change =
            self.reader.borrow_mut().read(&self.plan, incoming, call, &self.state.borrow().alarms, subject);
        match change {
            Ok(Some(change)) => self.take(change, subject, call, out, tally),
            Ok(None) => {}
            Err(fault) => tally.fail(fault),
        }
        subject.clear();
    }

    /// Starts to watch the keys that must report, and forgets those that have left the table meanwhile.
    #[cold]
    fn follow_expected(&self, call: &Call, out: &mut dyn Emit, tally: &mut Tally) {
        self.knows_expected.set(true);
        let is_watched = self.state.borrow().alarms.standing(&KeyParts(&[])).is_some();
        if self.plan.by.is_empty() && !is_watched {
            self.take(Change::Expect, &Subject::default(), call, out, tally);
        }
        let earlier: Vec<Value> = self.state.borrow().alarms.expected().cloned().collect();
        for key in earlier.iter().filter(|_| !self.plan.by.is_empty()) {
            let key = KeyParts::split(key, self.plan.by.len()).collect();
            self.follow_key(Subject { key, ..Subject::default() }, call, out, tally);
        }
        if let Some(expected) = &self.plan.expected {
            expected.node(call).each_key(0, |key| {
                self.follow_key(expected.subject(key), call, out, tally);
                true
            });
        }
    }

    /// Expects a key if the table has it, and forgets it if the table no longer does.
    fn follow_key(&self, subject: Subject, call: &Call, out: &mut dyn Emit, tally: &mut Tally) {
        let is_listed = self.plan.expected.as_ref().is_some_and(|expected| expected.has(&subject, call));
        let standing = self.state.borrow().alarms.standing(&KeyParts(&subject.key)).map(|it| it.is_expected);
        match (is_listed, standing) {
            (true, None | Some(false)) => self.take(Change::Expect, &subject, call, out, tally),
            (false, Some(true)) => self.take(Change::Forget, &subject, call, out, tally),
            _ => {}
        }
    }
}

impl Expected {
    fn node<'a>(&self, call: &Call<'a>) -> &'a TableNode {
        call.nodes.get(self.table).expect("the planner has found a table")
    }

    /// A key of the table, in the order of `by`.
    fn subject(&self, key: &Value) -> Subject {
        let key = self.places.iter().map(|place| KeyParts::part(key, *place, self.places.len())).collect();
        Subject { key, ..Subject::default() }
    }

    fn has(&self, subject: &Subject, call: &Call) -> bool {
        let mut key = subject.key.clone();
        for (part, place) in subject.key.iter().zip(&self.places) {
            key[*place] = part.clone();
        }
        self.node(call).has_key(&KeyParts(&key), call.now.wall_ms)
    }
}

impl Node for AlarmNode {
    fn step(&self, step: Step, call: &Call, out: &mut dyn Emit, tally: &mut Tally) {
        // A row may come from a timer of the same instant, which must not get in before this one's.
        if self.is_due(call.now) {
            self.take(Change::Tick, &Subject::default(), call, out, tally);
        }
        if !self.knows_expected.get() {
            self.follow_expected(call, out, tally);
        }
        match (step, &self.plan.expected) {
            (Step::Row(incoming), _) => self.take_row(incoming, call, out, tally),
            (Step::Settle, Some(expected)) => {
                for key in expected.node(call).changed_keys().iter() {
                    self.follow_key(expected.subject(key), call, out, tally);
                }
            }
            _ => {}
        }
    }

    fn due(&self, now: Now, _: Option<i64>) -> Due {
        if !self.knows_expected.get() {
            return Due { wall_ms: None, running_ms: Some(now.monotonic_ms) };
        }
        let offset_ms = self.offset_ms(now);
        let deadline = self.state.borrow().alarms.deadline(&self.plan.settings);
        Due { wall_ms: None, running_ms: deadline.map(|ms| ms.saturating_sub(offset_ms)) }
    }

    /// Its rows are dated as they are made, whatever its inputs hold back.
    fn watermark(&self, _: Option<i64>) -> Option<i64> {
        None
    }

    fn state_bytes(&self) -> usize {
        self.state.borrow().alarms.heap_bytes()
    }

    /// Waits go on from the running time that was saved, so every commit must have it.
    fn before_save(&self, now: Now, unsaved: &Unsaved) {
        let is_due = self.is_due(now);
        let now = self.instant(now);
        let state = &mut *self.state.borrow_mut();
        if state.alarms.waiting_count() > 0 && state.alarms.running_ms() < now.running_ms && !is_due {
            let changed = &mut |_: Report, _| unreachable!("no timer is due");
            let cx =
                &mut Context { settings: self.plan.settings, now, losses: &mut Default::default(), changed };
            state.take(Change::Tick, &Subject::default(), cx, unsaved);
        }
    }

    fn save(&self, whole: bool, write: &mut dyn FnMut(Record)) {
        self.state.borrow_mut().save(whole, write);
    }

    fn restore(&self, record: Record) -> Result<Replay, Unreadable> {
        self.offset_ms.set(None);
        self.state.borrow_mut().restore(record)
    }

    fn supersede(&self) {
        self.state.borrow_mut().supersede();
    }
}
