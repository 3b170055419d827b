//! A table in the engine: rows go in, and rules look them up.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use weir_core::{Held, Lookup};

use super::key::KeyReader;
use super::plan::TablePlan;
use super::state::{Change, Context, Rows, State};
use crate::functions::Fault;
use crate::json;
use crate::node::{Call, Due, Emit, Node, Step, Tally};
use crate::report::{TablePage, TableView};
use crate::saved::journal::{Record, Replay, Unreadable};
use crate::time::Now;
use crate::value::heap::KeyParts;
use crate::value::{Row, Text, Value};

/// A page of a listing ends with the row that takes it past this.
const PAGE_BYTES: usize = 64 << 10;

pub struct TableNode {
    plan: Arc<TablePlan>,
    state: RefCell<State>,
    keys: RefCell<KeyReader>,
    /// The rows that have come since the table last changed. It changes only once every rule has seen
    /// their cause, so the order of a config's parts makes no difference.
    pending: RefCell<Rows>,
    /// The keys that its latest `Step::Settle` has set or taken out.
    changed_keys: RefCell<Vec<Value>>,
    must_realign: Cell<bool>,
}

/// A key's row: what a stream has set, laid over the file's.
pub struct TableRow<'a> {
    set: Option<&'a Row>,
    file_columns: &'a [Text],
    cells: &'a [Value],
}

impl<'a> TableRow<'a> {
    /// `in_file` is the column's place among the file's.
    #[inline]
    pub fn get(&self, name: &str, in_file: Option<usize>) -> &'a Value {
        let set = self.set.and_then(|row| row.get(name));
        set.or_else(|| self.cells.get(in_file?)).unwrap_or(&Value::Null)
    }

    /// Writes its columns into `row`, the file's first. The rows of a file all fit one buffer.
    pub fn copy_to(&self, row: &mut Row) {
        let set = || self.set.into_iter().flat_map(Row::present);
        if self.cells.is_empty() && self.set.is_some() {
            return row.refill(set());
        }
        let in_file = self.file_columns.iter().enumerate().map(|(at, name)| (name, self.get(name, Some(at))));
        row.refill(in_file.chain(set().filter(|(name, _)| !self.file_columns.contains(name))));
    }
}

impl TableNode {
    pub fn new(plan: Arc<TablePlan>) -> TableNode {
        TableNode {
            plan,
            state: RefCell::default(),
            keys: RefCell::default(),
            pending: RefCell::default(),
            changed_keys: RefCell::default(),
            must_realign: Cell::new(false),
        }
    }

    /// Shows a key's row to `read`, if there is one. The key's parts come from [`super::push_key_part`].
    #[inline]
    pub fn with_row<R>(
        &self,
        key: &impl Lookup<Value>,
        wall_ms: i64,
        read: impl FnOnce(&TableRow) -> R,
    ) -> Option<R> {
        let rows = &self.state.borrow().rows;
        let set = if rows.is_empty() { None } else { rows.get(key, wall_ms, &self.plan.settings) };
        let cells = self.plan.file.get(key).or(set.map(|_| &[][..]))?;
        Some(read(&TableRow { set, file_columns: &self.plan.file.columns, cells }))
    }

    pub fn has_key(&self, key: &impl Lookup<Value>, wall_ms: i64) -> bool {
        self.with_row(key, wall_ms, |_| ()).is_some()
    }

    /// For a node that `settles` after this one.
    pub fn changed_keys(&self) -> std::cell::Ref<'_, Vec<Value>> {
        self.changed_keys.borrow()
    }

    /// Visits the keys from a place on, the file's first, for as long as `visit` says so. Gives the place
    /// at which to go on, if it has stopped early.
    pub fn each_key(&self, first: usize, mut visit: impl FnMut(&Value) -> bool) -> Option<usize> {
        let file = &self.plan.file;
        let rows = &self.state.borrow().rows;
        let set =
            rows.iter_from(first.saturating_sub(file.len())).filter(|(_, key, _)| file.get(*key).is_none());
        let mut keys = file.keys_from(first).chain(set.map(|(place, key, _)| (file.len() + place, key)));
        keys.find(|(_, key)| !visit(key)).map(|(place, _)| place + 1)
    }

    pub fn view(&self) -> TableView {
        TableView {
            name: self.plan.name.to_string(),
            key: self.plan.key.iter().map(Text::to_string).collect(),
            file_rows: self.plan.file.len() as u64,
            stream_rows: self.state.borrow().rows.len() as u64,
        }
    }

    /// Some of its rows, from a place on.
    pub fn page(&self, first: usize, wall_ms: i64) -> TablePage {
        let mut lines = Vec::new();
        let mut row = Row::new();
        let next = self.each_key(first, |key| {
            if self.with_row(key, wall_ms, |found| found.copy_to(&mut row)).is_some() {
                json::write_row(&mut lines, &row);
                lines.push(b'\n');
            }
            lines.len() < PAGE_BYTES
        });
        TablePage { lines: String::from_utf8(lines).expect("JSON is UTF-8"), next }
    }

    fn hold(&self, row: &Row, wall_ms: i64, tally: &mut Tally) {
        match self.keys.borrow_mut().read(&self.plan.key, row) {
            Ok(key) => {
                let fill = |place: &mut Row| place.refill(row.present());
                let now = (wall_ms, &self.plan.settings);
                self.pending.borrow_mut().set(&KeyParts(key), fill, now, &mut tally.losses, drop);
            }
            Err(column) => {
                tally.fail(Fault::new(format_args!("the row has no value in the key column {column}")))
            }
        }
    }

    fn settle(&self, call: &Call, tally: &mut Tally) {
        let changed_keys = &mut *self.changed_keys.borrow_mut();
        changed_keys.clear();
        changed_keys.shrink_to(16);
        let state = &mut *self.state.borrow_mut();
        let cx = &mut Context {
            wall_ms: call.now.wall_ms,
            settings: &self.plan.settings,
            losses: &mut tally.losses,
            changed: &mut |key| changed_keys.push(key),
        };
        if self.must_realign.take() {
            state.take(Change::Realign, cx, call.unsaved);
        }
        if state.rows.deadline(cx.settings).is_some_and(|due| due <= cx.wall_ms) {
            state.take(Change::Tick, cx, call.unsaved);
        }
        let pending = &mut *self.pending.borrow_mut();
        // Its slots would count against the next burst, and so make that depend on when the agent started.
        let is_burst = pending.len() != 1;
        while let Some((key, row)) = pending.pop() {
            state.take(Change::Set { key, row }, cx, call.unsaved);
        }
        if is_burst {
            *pending = Rows::default();
        }
    }
}

impl Node for TableNode {
    fn step(&self, step: Step, call: &Call, _: &mut dyn Emit, tally: &mut Tally) {
        match step {
            Step::Row(incoming) => self.hold(incoming.row, call.now.wall_ms, tally),
            Step::Realign => {
                self.must_realign
                    .set(call.now.synced && self.state.borrow().rows.is_ahead_of(call.now.wall_ms));
            }
            Step::Settle => self.settle(call, tally),
            // Rows that have lapsed are found no more, and are taken out as it settles.
            Step::Tick | Step::Boundary(_) | Step::Watermark | Step::Finish => {}
        }
    }

    fn due(&self, _: Now, _: Option<i64>) -> Due {
        Due { wall_ms: self.state.borrow().rows.deadline(&self.plan.settings), running_ms: None }
    }

    fn state_bytes(&self) -> usize {
        self.state.borrow().rows.heap_bytes()
    }

    fn save(&self, whole: bool, write: &mut dyn FnMut(Record)) {
        self.state.borrow_mut().save(whole, write);
    }

    fn restore(&self, record: Record) -> Result<Replay, Unreadable> {
        self.state.borrow_mut().restore(record)
    }

    fn supersede(&self) {
        self.state.borrow_mut().supersede();
    }
}
