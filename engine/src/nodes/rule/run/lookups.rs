//! What a rule reads from other nodes. A replay could not ask them again, so a journal has their answers.

use std::cell::RefCell;

use weir_core::window::calendar::Slot;

use crate::node::Call;
use crate::nodes::rollup::{Figure, RollupNode};
use crate::report::StreamId;
use crate::value::Value;

pub trait Lookups {
    /// For `rollup()`.
    fn figure(&self, rollup: StreamId, figure: Figure, interval: u64, key: &[Value]) -> Value;

    /// Boundaries from the zone database.
    fn slot(&self, ask: &dyn Fn() -> Slot) -> Option<Slot>;
}

/// Asks the nodes themselves.
pub struct Live<'a> {
    pub call: &'a Call<'a>,
    /// While a journal is being written, the answers so far.
    pub answers: Option<RefCell<Vec<Value>>>,
}

impl Live<'_> {
    #[inline]
    fn noted(&self, answer: Value) -> Value {
        if let Some(answers) = &self.answers {
            answers.borrow_mut().push(answer.clone());
        }
        answer
    }
}

impl Lookups for Live<'_> {
    fn slot(&self, ask: &dyn Fn() -> Slot) -> Option<Slot> {
        let slot = ask();
        for time in [slot.start, slot.end, slot.window_start] {
            self.noted(Value::int(time));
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
    fn slot(&self, _: &dyn Fn() -> Slot) -> Option<Slot> {
        let time = || self.next().as_number()?.integer()?.try_into().ok();
        Some(Slot { start: time()?, end: time()?, window_start: time()? })
    }

    fn figure(&self, _: StreamId, _: Figure, _: u64, _: &[Value]) -> Value {
        self.next()
    }
}
