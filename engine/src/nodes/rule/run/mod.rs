//! A rule: its stages in a chain, and the steps that change them.

pub mod analytic;
pub mod clock;
pub mod context;
pub mod eval;
pub mod node;
pub mod project;
pub mod stage;
pub mod waiting;
pub mod windowing;

use serde::{Deserialize, Serialize};

use self::context::{Context, Downstream, Incoming, Signal};
use self::stage::{Due, Stage};
use crate::value::Row;

/// Everything that can happen to a rule. Its state is a function of the steps that it has taken.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Step {
    /// The row that the first stage has bound.
    Row,
    Boundary(i64),
    /// `hold` is the least time that a row still to come from the input can have.
    Tick {
        hold: Option<i64>,
    },
    Realign {
        hold: Option<i64>,
    },
    Finish,
}

#[derive(Serialize, Deserialize)]
pub struct Rule {
    pub stages: Vec<Stage>,
    /// The running time of the latest step.
    pub running_ms: i64,
    #[serde(skip)]
    converted: Row,
}

impl Rule {
    pub fn new(plan: &crate::nodes::rule::plan::Rule, seed: u64) -> Rule {
        let stage = |(index, stage)| Stage::new(stage, weir_core::digest::mix(seed, index));
        Rule { stages: (0..).zip(&plan.stages).map(stage).collect(), running_ms: 0, converted: Row::new() }
    }

    pub fn fits(&self, plan: &crate::nodes::rule::plan::Rule) -> bool {
        self.stages.len() == plan.stages.len()
            && self.stages.iter().zip(&plan.stages).all(|(stage, plan)| stage.fits(plan))
    }

    pub fn heap_bytes(&self) -> usize {
        self.stages.iter().map(Stage::heap_bytes).sum()
    }

    pub fn hold(&self, plan: &crate::nodes::rule::plan::Rule, upstream: Option<i64>) -> Option<i64> {
        self.stages.iter().zip(&plan.stages).fold(upstream, |hold, (stage, plan)| stage.hold(plan, hold))
    }

    pub fn due(&self, rule: &crate::nodes::rule::plan::Rule, mut hold: Option<i64>) -> Due {
        let mut due = Due::default();
        for (index, (stage, plan)) in self.stages.iter().zip(&rule.stages).enumerate() {
            due = due.or_earlier(stage.due(plan, rule, hold));
            if index + 1 < self.stages.len() {
                hold = stage.hold(plan, hold);
            }
        }
        due
    }

    /// For a row, `row` is what the first stage's `bind` returned.
    #[inline(always)]
    pub fn step(&mut self, step: Step, row: Option<&Row>, cx: &mut Context, out: &mut dyn FnMut(Signal)) {
        self.running_ms = cx.moment.running_ms;
        if cx.moment.starts_jump {
            self.stages.iter_mut().for_each(Stage::start_jump);
        }
        cx.workspace.scratch.set_wall_ms(cx.moment.wall_ms);
        let (rule, converted) = (cx.rule, &mut self.converted);
        let last: &mut Downstream = &mut |signal, cx| {
            // Before the schema, which may be edited between a crash and the replay.
            cx.note_output(signal);
            let (Signal::Row { row, stamp, has_time }, Some(schema)) = (signal, &rule.schema) else {
                return out(signal);
            };
            match schema.apply(row, converted, &cx.workspace.scratch) {
                Ok(()) if converted.is_empty() => {}
                Ok(()) => out(Signal::Row { row: converted, stamp, has_time }),
                Err(fault) => cx.tally.fail(fault),
            }
            converted.clear();
        };
        match (step, &mut self.stages[..], &rule.stages[..]) {
            (Step::Row, [stage], [plan]) => stage.process(plan, row, cx, last),
            (_, stages, plans) => Rule::step_stages(step, row, stages, plans, cx, last),
        }
    }

    #[inline(never)]
    fn step_stages(
        step: Step,
        row: Option<&Row>,
        mut stages: &mut [Stage],
        mut plans: &[crate::nodes::rule::plan::stage::Stage],
        cx: &mut Context,
        last: &mut Downstream,
    ) {
        let mut hold = if let Step::Tick { hold } | Step::Realign { hold } = step { hold } else { None };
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
                Step::Row => return process(stage, plan, row, cx, next),
                Step::Boundary(end) => return stage.boundary(plan, end, cx, next),
                Step::Tick { .. } => stage.tick(plan, hold, cx, next),
                Step::Realign { .. } => stage.realign(plan, hold, cx, next),
                Step::Finish => {
                    stage.finish(plan, later.iter().filter_map(|outer| outer.closes?.to).max(), cx, next)
                }
            }
            hold = stage.hold(plan, hold);
            (stages, plans) = (rest, later);
        }
    }
}

fn forward(
    stages: &mut [Stage],
    plans: &[crate::nodes::rule::plan::stage::Stage],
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
            let row = stage.bind(plan, &Incoming { row, meta: None, stamp, has_time }, false);
            process(stage, plan, row, cx, next);
        }
        Signal::Boundary(end) => stage.boundary(plan, end, cx, next),
    }
}

/// One copy of the inlined code for all but the commonest path.
#[inline(never)]
fn process(
    stage: &mut Stage,
    plan: &crate::nodes::rule::plan::stage::Stage,
    row: Option<&Row>,
    cx: &mut Context,
    next: &mut Downstream,
) {
    stage.process(plan, row, cx, next);
}
