//! `reorder`: rows wait before the first stage, and enter it in the order of their times.

use weir_core::Held;
use weir_core::reorder::{Clocks, Refused, Reorder};

use super::clock::Wall;
use super::context::{Context, Downstream};
use super::eval::Frame;
use super::stage::Stage;
use super::{Rule, RuleStep};
use crate::functions::Fault;
use crate::node::{Due, earlier};
use crate::nodes::rule::plan::stage::ReorderPlan;
use crate::value::heap::Heap;

pub type Queue = Reorder<Frame, Heap>;

/// For the rows that still wait when `reorder` has been taken out of the config.
const NO_WAIT: ReorderPlan = ReorderPlan { delay_ms: 0, limit_bytes: usize::MAX };

pub fn due(queue: &Queue, plan: Option<ReorderPlan>) -> Due {
    let delay_ms = plan.unwrap_or(NO_WAIT).delay_ms;
    Due { wall_ms: queue.wall_deadline(delay_ms), running_ms: queue.running_deadline(delay_ms) }
}

/// Takes a step of a rule that has a queue. A row is in the first stage's frame.
#[inline(never)]
pub fn step(
    step: RuleStep,
    queue: &mut Queue,
    stages: &mut [Stage],
    cx: &mut Context,
    last: &mut Downstream,
) {
    let plans = &cx.rule.stages;
    let mut rule = Reordering { queue, stages, plan: plans[0].reorder.unwrap_or(NO_WAIT), last };
    match step {
        RuleStep::Row => rule.admit(cx),
        RuleStep::Finish => rule.release_all(cx),
        _ => {}
    }
    rule.release_ready(cx);
    // To the stages, the rows that wait are results still to come.
    let earliest = rule.queue.earliest();
    cx.moment.limits.watermark = earlier(cx.moment.limits.watermark, earliest);
    let step = match step {
        RuleStep::Row if stages.iter().any(Stage::is_held_back) => RuleStep::Watermark,
        RuleStep::Row => return,
        RuleStep::Tick { watermark } => {
            Rule::step_stages(RuleStep::Watermark, None, stages, plans, cx, last);
            RuleStep::Tick { watermark: earlier(watermark, earliest) }
        }
        other => other,
    };
    Rule::step_stages(step, None, stages, plans, cx, last);
}

struct Reordering<'a, 'b> {
    queue: &'a mut Queue,
    stages: &'a mut [Stage],
    plan: ReorderPlan,
    last: &'a mut Downstream<'b>,
}

impl Reordering<'_, '_> {
    fn admit(&mut self, cx: &mut Context) {
        let mut frame = std::mem::take(&mut self.stages[0].frame);
        if !frame.has_time {
            return cx.tally.fail(Fault::new("the time field is missing or is not a time"));
        }
        let moment = cx.moment;
        let time = frame.stamp.ms;
        // A clock that a wrong time has set ahead would make every later row late, for good.
        if self.queue.clock().is_some_and(|clock| moment.refutes(clock, moment.up_to_wall(time))) {
            cx.tally.clock_resets += 1;
            self.release_all(cx);
            *self.queue = Queue::default();
        }
        self.queue.observe(moment.bound(time));
        frame.shrink_to_fit();
        let wall_ms = (moment.limits.wall == Wall::Synced).then_some(moment.wall_ms);
        match self.queue.push(time, frame, Clocks { running_ms: moment.running_ms, wall_ms }) {
            Ok(()) => {}
            Err(Refused::Late(_)) => cx.tally.late += 1,
            Err(Refused::Full(_)) => unreachable!("the heap takes any number of rows"),
        }
    }

    fn release_ready(&mut self, cx: &mut Context) {
        loop {
            let is_ready = self.queue.is_ready(self.plan.delay_ms, cx.moment.running_ms, cx.moment.wall_ms);
            if !is_ready && self.queue.heap_bytes() <= self.plan.limit_bytes {
                return;
            }
            let Some(frame) = self.queue.pop() else {
                // An empty queue keeps some slots, which may be over a small limit.
                return;
            };
            cx.tally.released_early += u64::from(!is_ready);
            self.enter(frame, cx);
        }
    }

    fn release_all(&mut self, cx: &mut Context) {
        while let Some(frame) = self.queue.pop() {
            self.enter(frame, cx);
        }
    }

    fn enter(&mut self, frame: Frame, cx: &mut Context) {
        self.stages[0].frame = frame;
        Rule::step_stages(RuleStep::Row, None, self.stages, &cx.rule.stages, cx, self.last);
    }
}
