//! A rule: its stages in a chain, and the steps that change them.

mod analytic;
mod calendar;
mod clock;
pub mod context;
pub mod eval;
mod hits;
mod joiner;
mod logic;
pub mod lookups;
mod node;
mod order;
mod pairing;
mod project;
mod reorder;
mod results;
mod stage;
mod waiting;
mod windowing;

use serde::{Deserialize, Serialize};
use weir_core::Held;

use self::context::{Context, Downstream};
pub use self::node::RuleNode;
use self::reorder::Queue;
use self::stage::Stage;
use super::plan::RulePlan;
use super::plan::stage::Stage as StagePlan;
use crate::node::{Due, Emit, Incoming, Signal, earlier};
use crate::value::Row;

/// Everything that can happen to a rule. Its state is a function of the steps that it has taken.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum RuleStep {
    /// The row that the first stage has bound.
    Row,
    Boundary(i64),
    /// `watermark` is the least time that a row still to come from the input can have.
    Tick {
        watermark: Option<i64>,
    },
    Realign {
        watermark: Option<i64>,
    },
    Finish,
    /// The watermark of the inputs has moved, to the one in the moment's limits.
    Watermark,
}

#[derive(Serialize, Deserialize)]
pub struct Rule {
    pub stages: Vec<Stage>,
    /// The running time of the latest step.
    pub running_ms: i64,
    /// The rows that wait for `reorder`. They are saved as a section.
    #[serde(skip)]
    pub queue: Option<Box<Queue>>,
    #[serde(skip)]
    converted: Row,
}

impl Rule {
    pub fn new(plan: &RulePlan, seed: u64) -> Rule {
        let stage = |(index, stage)| Stage::new(stage, weir_core::digest::mix(seed, index));
        Rule {
            stages: (0..).zip(&plan.stages).map(stage).collect(),
            running_ms: 0,
            queue: None,
            converted: Row::new(),
        }
    }

    pub fn fits(&self, plan: &RulePlan) -> bool {
        self.stages.len() == plan.stages.len()
            && self.stages.iter().zip(&plan.stages).all(|(stage, plan)| stage.fits(plan))
            && self
                .queue
                .iter()
                .flat_map(|queue| queue.rows())
                .all(|frame| frame.slots.len() == plan.stages[0].slots)
    }

    /// Whether a row must wait in the queue. One from an earlier config may still have rows.
    #[inline]
    pub fn reorders(&self, plan: &RulePlan) -> bool {
        self.queue.is_some() || plan.stages[0].reorder.is_some()
    }

    fn earliest_queued(&self) -> Option<i64> {
        self.queue.as_ref()?.earliest()
    }

    /// Whether the inputs' watermark keeps a clock or a boundary waiting.
    pub fn is_held_back(&self) -> bool {
        self.stages.iter().any(Stage::is_held_back)
    }

    pub fn heap_bytes(&self) -> usize {
        let queued = self.queue.as_ref().map_or(0, |queue| queue.heap_bytes());
        self.stages.iter().map(Stage::heap_bytes).sum::<usize>() + queued
    }

    pub fn watermark(&self, plan: &RulePlan, upstream: Option<i64>) -> Option<i64> {
        self.stages
            .iter()
            .zip(&plan.stages)
            .fold(earlier(upstream, self.earliest_queued()), |watermark, (stage, plan)| {
                stage.watermark(plan, watermark)
            })
    }

    pub fn due(&self, rule: &RulePlan, mut watermark: Option<i64>) -> Due {
        let mut due = Due::default();
        if let Some(queue) = &self.queue {
            due = reorder::due(queue, rule.stages[0].reorder);
            watermark = earlier(watermark, queue.earliest());
        }
        for (index, (stage, plan)) in self.stages.iter().zip(&rule.stages).enumerate() {
            due = due.or_earlier(stage.due(plan, rule, watermark));
            if index + 1 < self.stages.len() {
                watermark = stage.watermark(plan, watermark);
            }
        }
        due
    }

    /// For a row, `row` is what the first stage's `bind` returned.
    #[inline(always)]
    pub fn step(&mut self, step: RuleStep, row: Option<&Row>, cx: &mut Context, out: &mut dyn Emit) {
        self.running_ms = cx.moment.running_ms;
        if cx.moment.starts_call {
            self.stages.iter_mut().for_each(Stage::start_call);
        }
        cx.workspace.scratch.set_wall_ms(cx.moment.wall_ms);
        let rule = cx.rule;
        let reorders = self.reorders(rule);
        let converted = &mut self.converted;
        let last: &mut Downstream = &mut |signal, cx| {
            // Before the schema, which may be edited between a crash and the replay.
            cx.note_output(signal);
            let (Signal::Row { row, stamp, has_time }, Some(schema)) = (signal, &rule.schema) else {
                return out.signal(signal);
            };
            match schema.apply(row, converted, &cx.workspace.scratch) {
                Ok(()) if converted.is_empty() => {}
                Ok(()) => out.signal(Signal::Row { row: converted, stamp, has_time }),
                Err(fault) => cx.tally.fail(fault),
            }
            converted.clear();
        };
        match (step, &mut self.stages[..], &rule.stages[..]) {
            (_, stages, plans) if reorders => {
                reorder::step(step, self.queue.get_or_insert_default(), stages, cx, last);
                self.queue.take_if(|queue| plans[0].reorder.is_none() && queue.earliest().is_none());
            }
            (RuleStep::Row, [stage], [plan]) => stage.process(plan, row, cx, last),
            (_, stages, plans) => Rule::step_stages(step, row, stages, plans, cx, last),
        }
    }

    #[inline(never)]
    fn step_stages(
        step: RuleStep,
        row: Option<&Row>,
        mut stages: &mut [Stage],
        mut plans: &[StagePlan],
        cx: &mut Context,
        last: &mut Downstream,
    ) {
        let mut watermark = if let RuleStep::Tick { watermark } | RuleStep::Realign { watermark } = step {
            watermark
        } else {
            None
        };
        while let (Some((stage, rest)), Some((plan, later))) = (stages.split_first_mut(), plans.split_first())
        {
            let is_last = rest.is_empty();
            let mut onward = None;
            let next: &mut Downstream = match is_last {
                true => last,
                false => {
                    onward.insert(|signal: Signal, cx: &mut Context| forward(rest, later, signal, cx, last))
                }
            };
            match step {
                RuleStep::Row => return process(stage, plan, row, cx, next),
                RuleStep::Boundary(end) => return stage.boundary(plan, end, cx, next),
                RuleStep::Watermark => stage.follow_watermark(plan, cx, next),
                RuleStep::Tick { .. } => stage.tick(plan, watermark, cx, next),
                RuleStep::Realign { .. } => stage.realign(plan, watermark, cx, next),
                RuleStep::Finish => stage.finish(
                    plan,
                    later.iter().filter_map(|outer| outer.closes.as_ref()?.layout.to).max(),
                    cx,
                    next,
                ),
            }
            watermark = stage.watermark(plan, watermark);
            (stages, plans) = (rest, later);
        }
    }
}

fn forward(
    stages: &mut [Stage],
    plans: &[StagePlan],
    signal: Signal,
    cx: &mut Context,
    last: &mut Downstream,
) {
    let (Some((stage, rest)), Some((plan, later))) = (stages.split_first_mut(), plans.split_first()) else {
        return last(signal, cx);
    };
    let next: &mut Downstream = &mut |signal, cx| forward(rest, later, signal, cx, last);
    match signal {
        Signal::Row { row, stamp, has_time } => {
            let row = stage.bind(plan, &Incoming { row, stream: None, meta: None, stamp, has_time }, false);
            process(stage, plan, row, cx, next);
        }
        Signal::Boundary(end) => stage.boundary(plan, end, cx, next),
    }
}

/// One copy of the inlined code for all but the commonest path.
#[inline(never)]
fn process(stage: &mut Stage, plan: &StagePlan, row: Option<&Row>, cx: &mut Context, next: &mut Downstream) {
    stage.process(plan, row, cx, next);
}
