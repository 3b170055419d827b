//! Joins the rows that a window has held, and groups the pairs.

use weir_core::join::{Allowance, Side, Sides, pair_up};
use weir_core::window::{self, Arrival, Ending, GridShape, Member, Results, Shape, Span, Window};
use weir_core::{Key, Losses, digest};

use super::context::Context;
use super::eval::Frame;
use super::joiner::Joiner;
use super::results::Emitter;
use super::windowing::fill_arguments;
use crate::functions::Outcome;
use crate::node::Stamp;
use crate::nodes::rule::plan::hopping;
use crate::nodes::rule::plan::join::{MAX_PAIRS, MAX_TRIES, Pairing, StreamSide};
use crate::nodes::rule::plan::stage::WindowPlan;
use crate::value::heap::{Heap, KeyParts};
use crate::value::{Array, Value};

/// In place of a row's number, on a side that had no match.
const ABSENT: u32 = u32::MAX;

/// The rows of a window, and a frame that shows one of them for each side.
struct HeldRows<'a> {
    rows: &'a Array,
    sides: &'a [StreamSide],
    frame: Frame,
    /// The row that the frame has for each side.
    shown: Vec<u32>,
}

impl HeldRows<'_> {
    fn value(&self, row: u32, place: usize) -> &Value {
        match self.rows.get(row as usize) {
            Some(Value::Array(values)) => values.get(place).unwrap_or(&Value::Null),
            _ => &Value::Null,
        }
    }

    /// The numbers of a side's rows.
    fn of_side(&self, side: usize) -> Vec<u32> {
        let stream = Some(self.sides[side].stream.as_str());
        (0..self.rows.len() as u32).filter(|row| self.value(*row, 0).as_str() == stream).collect()
    }

    /// Shows these rows, for the sides from `first_side` on.
    fn show(&mut self, first_side: usize, rows: &[u32]) {
        for (side, &row) in (first_side..).zip(rows) {
            if std::mem::replace(&mut self.shown[side], row) != row {
                for &(slot, place) in &self.sides[side].slots {
                    self.frame.slots[slot] = self.value(row, place).clone();
                }
            }
        }
    }
}

/// One join of a chain. A joined row is the numbers of its sides' rows, and a list has them end to end.
struct Step<'s, 'a, 'c> {
    held: &'s mut HeldRows<'a>,
    cx: &'s Context<'c>,
    /// The side that is being added, and so how many each left row has.
    side: usize,
    left: &'s [u32],
    right: &'s [u32],
    joined: Vec<u32>,
}

impl Step<'_, '_, '_> {
    fn show(&mut self, side: Side, row: usize) {
        self.cx.start_row();
        match side {
            Side::Left => self.held.show(0, &self.left[row * self.side..][..self.side]),
            Side::Right => self.held.show(self.side, &self.right[row..=row]),
        }
    }

    /// A row or a pair for which ON fails is no match, and is counted.
    fn or_no_match<T: Default>(&self, outcome: Outcome<T>) -> T {
        outcome.unwrap_or_else(|fault| {
            self.cx.env(&self.held.frame).skip(fault.within("ON"));
            T::default()
        })
    }
}

impl Sides for Step<'_, '_, '_> {
    fn rows(&self, side: Side) -> usize {
        match side {
            Side::Left => self.left.len() / self.side,
            Side::Right => self.right.len(),
        }
    }

    fn digest(&mut self, side: Side, row: usize) -> Option<u64> {
        self.show(side, row);
        let env = self.cx.env(&self.held.frame);
        let mut state = 0;
        for expr in &self.held.sides[self.side].equated[side as usize] {
            let value = self.or_no_match(env.value(expr));
            if value.is_null() {
                return None;
            }
            state = digest::mix(state, value.digest());
        }
        Some(state)
    }

    fn matches(&mut self, left: usize, right: usize) -> bool {
        self.show(Side::Left, left);
        self.show(Side::Right, right);
        self.or_no_match(self.cx.env(&self.held.frame).passes(&self.held.sides[self.side].on))
    }

    fn keep(&mut self, left: Option<usize>, right: Option<usize>) {
        match left {
            Some(row) => self.joined.extend(&self.left[row * self.side..][..self.side]),
            None => self.joined.extend(std::iter::repeat_n(ABSENT, self.side)),
        }
        self.joined.push(right.map_or(ABSENT, |row| self.right[row]));
    }
}

fn join_streams(held: &mut HeldRows, cx: &mut Context) -> Vec<u32> {
    let mut joined = held.of_side(0);
    let mut allowance = Allowance { pairs: MAX_PAIRS, tries: MAX_TRIES };
    for side in 1..held.sides.len() {
        let kind = held.sides[side].kind;
        let right = &held.of_side(side);
        let mut step = Step { held, cx, side, left: &joined, right, joined: Vec::new() };
        allowance.pairs = MAX_PAIRS;
        let untried = pair_up::<Heap>(kind, &mut step, &mut allowance);
        joined = step.joined;
        cx.tally.dropped_pairs += untried;
    }
    joined
}

/// Passes the groups of the joined rows on as the results of the window that held them.
struct Groups<'g, 'e, 'a, 'b, 'c> {
    emitter: &'g mut Emitter<'e, 'a, 'b, 'c>,
    plan: &'g WindowPlan,
    span: Span,
}

impl Results<Value> for Groups<'_, '_, '_, '_, '_> {
    fn group(&mut self, _: Span, key: &Value, aggregate: &dyn Fn(usize) -> Value) {
        self.emitter.group_of(self.plan, self.span, key, aggregate);
    }
}

/// Takes the rows that a window has held through the joins, WHERE and the groups.
#[inline(never)]
pub fn join(pairing: &Pairing, rows: &Array, span: Span, emitter: &mut Emitter) {
    let stage = emitter.onward.stage;
    let plan = &pairing.grouping;
    let stamp = Stamp { ms: span.time, ..emitter.frame.stamp };
    let frame =
        Frame { slots: vec![Value::Null; stage.slots], stamp, entropy: *emitter.entropy, ..Frame::default() };
    let held = &mut HeldRows { rows, sides: &pairing.sides, frame, shown: vec![ABSENT; pairing.sides.len()] };
    let joined = join_streams(held, emitter.cx);

    // Where each joined row is a result by itself, it need not be held.
    let is_direct = plan.kept.is_some()
        && stage.having.is_none()
        && stage.order.is_empty()
        && stage.numberings.is_empty();
    // The groups are those of a window that has one instant.
    let shape = &Shape::Grid(GridShape { layout: hopping(1, 1), emits_empty: false, ending: Ending::Drain });
    let mut groups = Window::<Value, Heap>::new(shape);
    let mut losses = Losses::default();
    let limit_bytes = emitter.onward.plan.limit_bytes;
    let mut drive = |emitter: &mut Emitter,
                     action: &mut dyn FnMut(&mut Window<_, _>, &mut window::Context<_>)| {
        let out = &mut Groups { emitter, plan, span };
        let aggregates = &plan.aggregates;
        let losses = &mut losses;
        let mut cx = window::Context {
            shape,
            aggregates,
            tolerance_ms: 0,
            limit_bytes,
            empty_results_left: 0,
            losses,
            out,
        };
        action(&mut groups, &mut cx);
    };
    drive(emitter, &mut |groups, cx| groups.observe(0, cx));
    let mut joiner = Joiner::default();
    let mut arguments = Vec::new();
    let mut key = Vec::new();
    for rows in joined.chunks(pairing.sides.len()) {
        emitter.cx.start_row();
        held.show(0, rows);
        held.frame.entropy = digest::mix(held.frame.entropy, 1);
        if !joiner.join(&pairing.tables, &mut held.frame, None, emitter.cx) {
            continue;
        }
        let env = emitter.cx.env(&held.frame);
        let entered = match env.passes(&pairing.condition) {
            Ok(false) => continue,
            Ok(true) => {
                fill_arguments(&mut arguments, &env, plan).and_then(|()| env.key(&plan.keys, &mut key))
            }
            Err(fault) => Err(fault.within("WHERE")),
        };
        match entered {
            Ok(_) if is_direct => {
                emitter.group_of(plan, span, &Value::Null, &|_| Value::from_iter([arguments[0][0].clone()]));
            }
            Ok(key) => {
                let member = Some(Member { key: &KeyParts(key), arguments: &arguments });
                let row = Arrival { time: 0, member, opens: false, closes: false, partition: &KeyParts(&[]) };
                drive(emitter, &mut |groups, cx| {
                    groups.push(&row, cx).expect("the one instant is still open")
                });
            }
            Err(fault) => emitter.cx.tally.fail(fault),
        }
    }
    drive(emitter, &mut |groups, cx| groups.finish(cx));
    emitter.cx.tally.add_losses(losses);
}
