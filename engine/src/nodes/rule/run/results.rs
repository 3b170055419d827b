//! Takes a window's results through HAVING, ORDER BY and LIMIT.

use weir_core::Key;
use weir_core::digest::mix;
use weir_core::window::{Results, Shape, Span};

use super::context::{Context, Downstream};
use super::eval::{Env, Frame};
use super::order::{self, Pending};
use super::pairing;
use super::project::Projection;
use crate::functions::Outcome;
use crate::node::Signal;
use crate::nodes::rule::plan::expr::Op;
use crate::nodes::rule::plan::stage::{ResultSlot, Stage, WindowPlan};
use crate::value::Value;
use crate::value::heap::KeyParts;

/// The parts of a stage that a window's results pass through.
pub struct Onward<'a, 'b> {
    pub stage: &'a Stage,
    pub plan: &'a WindowPlan,
    pub projection: &'a mut Projection,
    pub next: &'a mut Downstream<'b>,
}

/// Whether output rows have their own times, not the time of their window's result.
pub fn keeps_row_times(plan: &WindowPlan) -> bool {
    plan.kept.is_some() && plan.pairing.is_none() && matches!(plan.shape, Shape::Grid(_))
}

pub struct Emitter<'e, 'a, 'b, 'c> {
    pub onward: &'e mut Onward<'a, 'b>,
    pub cx: &'e mut Context<'c>,
    pub frame: &'e mut Frame,
    pub entropy: &'e mut u64,
    sorted: Vec<Pending>,
    /// What HAVING gave for this group, if it counts its hits. All of a group's rows are one hit.
    verdict: Option<bool>,
    sent: u64,
}

impl<'e, 'a, 'b, 'c> Emitter<'e, 'a, 'b, 'c> {
    #[inline]
    pub fn new(
        onward: &'e mut Onward<'a, 'b>,
        cx: &'e mut Context<'c>,
        frame: &'e mut Frame,
        entropy: &'e mut u64,
    ) -> Self {
        Emitter { onward, cx, frame, entropy, sorted: Vec::new(), verdict: None, sent: 0 }
    }

    /// Takes the result in `frame`.
    fn offer(&mut self, span: Span, key: &Value) -> Outcome<()> {
        let stage = self.onward.stage;
        *self.entropy = mix(*self.entropy, key.digest());
        self.frame.entropy = *self.entropy;
        self.cx.start_row();
        let env = Env { window: Some((span.start, span.end)), ..self.cx.env(self.frame) };
        let passes = self.verdict.map_or_else(|| env.passes(&stage.having), Ok)?;
        if stage.having.as_ref().is_some_and(|having| matches!(having.op, Op::Tracked(_))) {
            self.verdict = Some(passes);
        }
        if !passes {
            return Ok(());
        }
        if stage.order.is_empty() && stage.numberings.is_empty() {
            let frame = std::mem::take(self.frame);
            self.send(&frame, span);
            *self.frame = frame;
        } else {
            self.sorted.push(Pending::new(self.frame, stage.numberings.len()));
        }
        Ok(())
    }

    fn send(&mut self, frame: &Frame, span: Span) {
        let Onward { stage, projection, next, .. } = self.onward;
        if stage.limit.is_none_or(|limit| self.sent < limit) {
            self.sent += 1;
            let env = Env { window: Some((span.start, span.end)), ..self.cx.env(frame) };
            projection.emit(stage, &env, self.cx, next);
        }
    }

    /// Takes one group, whose keys and aggregates are those of `plan`.
    pub fn group_of(
        &mut self,
        plan: &WindowPlan,
        span: Span,
        key: &Value,
        aggregate: &dyn Fn(usize) -> Value,
    ) {
        self.frame.stamp.ms = span.time;
        self.verdict = None;
        self.frame.slots.extend(plan.results.iter().map(|result| match *result {
            ResultSlot::Key(index) => KeyParts::part(key, index, plan.keys.len()),
            ResultSlot::Aggregate(index) => aggregate(index),
            ResultSlot::Measure(index) => {
                let calendar = plan.calendar.as_ref().expect("only a calendar has measures");
                let total = |sum| aggregate(calendar.sums_before(index) + sum).as_number();
                calendar.measures[index].result(total).map_or(Value::Null, Value::Number)
            }
            ResultSlot::Kept(_) => Value::Null,
        }));
        match plan.kept.as_ref().map(|kept| (kept.len(), aggregate(plan.arguments.len()))) {
            Some((time_at, Value::Array(rows))) => {
                for row in rows.iter() {
                    for (slot, result) in self.frame.slots.iter_mut().zip(&plan.results) {
                        if let ResultSlot::Kept(index) = result {
                            *slot = KeyParts::part(row, *index, usize::MAX);
                        }
                    }
                    if let (true, Ok(time)) =
                        (keeps_row_times(plan), KeyParts::part(row, time_at, usize::MAX).need_whole())
                    {
                        self.frame.stamp.ms = time as i64;
                    }
                    self.offer(span, key).unwrap_or_else(|fault| self.cx.tally.fail(fault));
                }
            }
            _ => self.offer(span, key).unwrap_or_else(|fault| self.cx.tally.fail(fault)),
        }
        self.frame.slots.clear();
    }
}

impl Results<Value> for Emitter<'_, '_, '_, '_> {
    fn group(&mut self, span: Span, key: &Value, aggregate: &dyn Fn(usize) -> Value) {
        let plan = self.onward.plan;
        let Some(pairing) = &plan.pairing else { return self.group_of(plan, span, key, aggregate) };
        if let Value::Array(rows) = aggregate(0) {
            pairing::join(pairing, &rows, span, self);
        }
    }

    fn end(&mut self, span: Span) {
        let mut sorted = std::mem::take(&mut self.sorted);
        order::arrange(&mut sorted, self.onward.stage, span, self.cx);
        for Pending { frame, .. } in sorted {
            self.cx.start_row();
            self.send(&frame, span);
        }
        self.sent = 0;
    }

    fn boundary(&mut self, end: i64) {
        (self.onward.next)(Signal::Boundary(end), self.cx);
    }
}
