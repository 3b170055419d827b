//! What a rule reads from other nodes. A replay could not ask them again, so a journal has their answers.

use std::cell::RefCell;
use std::sync::Arc;

use weir_core::window::calendar::Slot;

use crate::node::Call;
use crate::nodes::rollup::{Figure, RollupNode};
use crate::nodes::rule::plan::join::TableJoin;
use crate::nodes::table::TableNode;
use crate::report::StreamId;
use crate::value::heap::KeyParts;
use crate::value::{Row, Value};

/// A step with more answers than this is saved as a snapshot. A window's join can look up 100,000 rows.
pub const MAX_ANSWERS: usize = 4096;

pub trait Lookups {
    /// For `rollup()`.
    fn figure(&self, rollup: StreamId, figure: Figure, interval: u64, key: &[Value]) -> Value;

    /// Fills a join's slots from the table's row for a key. False if it has none. `whole_row` is a buffer.
    fn join(&self, join: &TableJoin, key: &[Value], slots: &mut [Value], whole_row: &mut Arc<Row>) -> bool;

    /// Boundaries from the zone database.
    fn slot(&self, ask: &dyn Fn() -> Slot) -> Option<Slot>;
}

/// Asks the nodes themselves.
pub struct Live<'a> {
    pub call: &'a Call<'a>,
    /// While a journal is being written, the answers so far.
    pub answers: Option<&'a RefCell<Vec<Value>>>,
}

impl Live<'_> {
    #[inline]
    fn noted(&self, answer: Value) -> Value {
        self.note(&answer);
        answer
    }

    #[inline]
    fn note(&self, answer: &Value) {
        if let Some(answers) = self.answers.filter(|answers| answers.borrow().len() < MAX_ANSWERS) {
            answers.borrow_mut().push(answer.clone());
        }
    }
}

impl Lookups for Live<'_> {
    fn join(&self, join: &TableJoin, key: &[Value], slots: &mut [Value], whole_row: &mut Arc<Row>) -> bool {
        let table: &TableNode = self.call.nodes.get(join.table).expect("the planner has found a table");
        let found = table.with_row(&KeyParts(key), self.call.now.wall_ms, |row| {
            for column in &join.columns {
                slots[column.slot].clone_from(row.get(&column.name, column.in_file));
            }
            if let Some(slot) = join.whole_row {
                row.copy_to(Arc::make_mut(whole_row));
                slots[slot] = Value::Object(whole_row.clone());
            }
        });
        self.note(&Value::Bool(found.is_some()));
        if found.is_some() && self.answers.is_some() {
            join.slots().for_each(|slot| self.note(&slots[slot]));
        }
        found.is_some()
    }

    fn slot(&self, ask: &dyn Fn() -> Slot) -> Option<Slot> {
        let slot = ask();
        for time in [slot.start, slot.end, slot.window_start] {
            self.note(&Value::int(time));
        }
        Some(slot)
    }

    fn figure(&self, rollup: StreamId, figure: Figure, interval: u64, key: &[Value]) -> Value {
        let rollup: &RollupNode = self.call.nodes.get(rollup).expect("the planner has found a rollup");
        self.noted(rollup.figure(figure, interval, key, self.call.now.wall_ms))
    }
}

/// Gives a journal's answers again, in order.
pub struct Recorded(pub RefCell<std::vec::IntoIter<Value>>);

impl Recorded {
    /// If they run out, the replay's digest will differ.
    fn next(&self) -> Value {
        self.0.borrow_mut().next().unwrap_or_default()
    }
}

impl Lookups for Recorded {
    fn join(&self, join: &TableJoin, _: &[Value], slots: &mut [Value], _: &mut Arc<Row>) -> bool {
        let is_found = self.next() == Value::Bool(true);
        if is_found {
            join.slots().for_each(|slot| slots[slot] = self.next());
        }
        is_found
    }

    fn slot(&self, _: &dyn Fn() -> Slot) -> Option<Slot> {
        let time = || self.next().as_number()?.integer()?.try_into().ok();
        Some(Slot { start: time()?, end: time()?, window_start: time()? })
    }

    fn figure(&self, _: StreamId, _: Figure, _: u64, _: &[Value]) -> Value {
        self.next()
    }
}
