//! A rule with its journal: every step is recorded, and a record is replayed by the same code.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::clock::{Limits, Moment, Wall};
use super::context::Context;
use super::eval::{Frame, Workspace};
use super::hits::HitRecord;
use super::lookups::{Live, MAX_ANSWERS, Recorded};
use super::{Rule, RuleStep};
use crate::node::{Call, Due, Emit, Incoming, Node, Signal, Step, Tally};
use crate::nodes::rule::plan::RulePlan;
use crate::saved::journal::{Journal, Record, Replay, Unreadable};
use crate::time::Now;
use crate::value::Value;

/// Between steps, their buffer keeps room for this many.
const KEPT_ANSWERS: usize = 32;

/// State that a snapshot holds after its body, whose shape is frozen. New kinds go at the end.
#[derive(Serialize, Deserialize)]
enum Section<W, Q> {
    /// The plan's `slots_digest`.
    Slots(u64),
    /// For each stage, a time that its window's clock would have reached but for the inputs' watermark.
    Offered(Vec<Option<i64>>),
    /// The window with ZONE or HOLD of the stage with this number.
    Calendar(u32, W),
    Hits(Vec<HitRecord>),
    /// The rows that wait for `reorder`.
    Queue(Q),
}

pub struct RuleNode {
    plan: Arc<RulePlan>,
    state: RefCell<State>,
    workspace: Workspace,
    /// A buffer for what one step has looked up.
    answers: RefCell<Vec<Value>>,
    /// The number of the latest call into the engine that it has had a step in.
    last_call: Cell<u64>,
    /// What to add to the monotonic clock to get the running time. Set when the clock is first seen.
    offset_ms: Cell<Option<i64>>,
}

struct State {
    rule: Rule,
    journal: Journal,
}

impl RuleNode {
    pub fn new(plan: Arc<RulePlan>, seed: u64) -> RuleNode {
        RuleNode {
            state: RefCell::new(State { rule: Rule::new(&plan, seed), journal: Journal::default() }),
            plan,
            workspace: Workspace::default(),
            answers: RefCell::default(),
            last_call: Cell::new(0),
            offset_ms: Cell::new(None),
        }
    }

    #[inline]
    fn offset_ms(&self, rule: &Rule, now: Now) -> i64 {
        let offset_ms = self.offset_ms.get().unwrap_or(rule.running_ms.saturating_sub(now.monotonic_ms));
        self.offset_ms.set(Some(offset_ms));
        offset_ms
    }

    /// A row comes with `RuleStep::Row`, and only with that.
    #[inline(always)]
    fn take(
        &self,
        step: RuleStep,
        incoming: Option<&Incoming>,
        call: &Call,
        out: &mut dyn Emit,
        tally: &mut Tally,
    ) {
        let plan = &*self.plan;
        let State { rule, journal } = &mut *self.state.borrow_mut();
        let wall = match call.now.synced {
            _ if !plan.follows_wall => Wall::Unrelated,
            true => Wall::Synced,
            false => Wall::Unsynced,
        };
        let moment = Moment {
            wall_ms: call.now.wall_ms,
            running_ms: call.now.monotonic_ms.saturating_add(self.offset_ms(rule, call.now)),
            starts_call: self.last_call.replace(call.number) != call.number,
            limits: Limits { wall, watermark: call.watermark },
        };
        let is_recorded =
            plan.has_state && journal.begin(&(plan.tuning, &plan.settings, plan.reorder_ms()), call.unsaved);
        let copies = is_recorded || rule.reorders(plan);
        let row = incoming.and_then(|incoming| rule.stages[0].bind(&plan.stages[0], incoming, copies));
        if is_recorded {
            let frame = incoming.map(|_| &rule.stages[0].frame);
            journal.record(&(moment.limits, step, moment, frame), call.unsaved);
        }
        let lookups = Live { call, answers: is_recorded.then_some(&self.answers) };
        let output_digest = is_recorded.then_some(journal.output_digest);
        let mut cx = Context {
            rule: plan,
            moment,
            workspace: &self.workspace,
            lookups: &lookups,
            tally,
            output_digest,
        };
        rule.step(step, row, &mut cx, out);
        if let Some(digest) = cx.output_digest {
            journal.output_digest = digest;
            let answers = &mut *self.answers.borrow_mut();
            if answers.len() < MAX_ANSWERS {
                journal.record(answers, call.unsaved);
            } else {
                journal.supersede();
            }
            answers.clear();
            answers.shrink_to(KEPT_ANSWERS);
        }
        self.workspace.count_invalid(tally);
    }

    fn load(&self, snapshot: &[u8]) -> Result<(), Unreadable> {
        let state = &mut *self.state.borrow_mut();
        let (mut rule, sections): (Rule, _) = state.journal.read_snapshot(snapshot)?;
        for section in sections {
            match section {
                Section::Slots(digest) if digest != self.plan.slots_digest => return Err(Unreadable::Misfit),
                Section::Slots(_) => {}
                Section::Calendar(stage, window) => {
                    let stage = rule.stages.get_mut(stage as usize).ok_or(Unreadable::Misfit)?;
                    stage.restore_calendar(window);
                }
                Section::Queue(queue) => rule.queue = Some(queue),
                Section::Hits(records) => self.workspace.hits.restore(records),
                Section::Offered(times) => {
                    for (stage, time) in rule.stages.iter_mut().zip(times) {
                        stage.offered = time;
                    }
                }
            }
        }
        if !rule.fits(&self.plan) {
            return Err(Unreadable::Misfit);
        }
        state.rule = rule;
        Ok(())
    }

    fn replay(&self, record: &[u8]) -> Result<Replay, Unreadable> {
        let State { rule, journal } = &mut *self.state.borrow_mut();
        let mut reader = journal.read_steps(record)?;
        let mut plan = &*self.plan;
        let tuning = reader.take()?;
        // Format 1 did not record them.
        let settings = if reader.format >= 2 { reader.take()? } else { plan.settings.clone() };
        let reorder_ms = reader.take_since(2)?;
        let former;
        if tuning != plan.tuning || settings != plan.settings || reorder_ms != plan.reorder_ms() {
            former = plan.as_it_was(tuning, settings, reorder_ms).ok_or(Unreadable::Misfit)?;
            plan = &former;
        }
        let mut output_digest = Some(0);
        // Its rows went into the same commit as the steps, and its troubles were counted then.
        let tally = &mut Tally::default();
        while !reader.is_empty() {
            let limits = reader.take_since(2)?;
            let (step, moment, frame, answers): (RuleStep, Moment, Option<Frame>, Vec<Value>) =
                reader.take()?;
            if let RuleStep::Row = step {
                let frame = frame.filter(|frame| frame.slots.len() == plan.stages[0].slots);
                rule.stages[0].frame = frame.ok_or(Unreadable::Misfit)?;
            }
            let moment = Moment { limits, ..moment };
            let lookups = &Recorded(RefCell::new(answers.into_iter()));
            let mut cx =
                Context { rule: plan, moment, workspace: &self.workspace, lookups, tally, output_digest };
            rule.step(step, None, &mut cx, &mut Discard);
            output_digest = cx.output_digest;
        }
        self.workspace.count_invalid(tally);
        Ok(reader.compare(output_digest.unwrap_or_default()))
    }
}

struct Discard;

impl Emit for Discard {
    fn signal(&mut self, _: Signal) {}

    fn event(&mut self, _: crate::report::Event) {}
}

impl Node for RuleNode {
    fn step(&self, step: Step, call: &Call, out: &mut dyn Emit, tally: &mut Tally) {
        let watermark = call.watermark;
        let (step, incoming) = match step {
            Step::Row(incoming) => (RuleStep::Row, Some(incoming)),
            Step::Boundary(end) => (RuleStep::Boundary(end), None),
            Step::Tick => (RuleStep::Tick { watermark }, None),
            Step::Finish => (RuleStep::Finish, None),
            // A step that changes nothing would still be written to the store.
            Step::Realign if !self.plan.event_time && !self.state.borrow().journal.is_fresh() => {
                (RuleStep::Realign { watermark }, None)
            }
            Step::Watermark if self.state.borrow().rule.is_held_back() => (RuleStep::Watermark, None),
            Step::Realign | Step::Watermark | Step::Settle => return,
        };
        self.take(step, incoming, call, out, tally);
    }

    fn due(&self, now: Now, input_watermark: Option<i64>) -> Due {
        let rule = &self.state.borrow().rule;
        let due = rule.due(&self.plan, input_watermark);
        Due { running_ms: due.running_ms.map(|ms| ms.saturating_sub(self.offset_ms(rule, now))), ..due }
    }

    fn watermark(&self, input_watermark: Option<i64>) -> Option<i64> {
        self.state.borrow().rule.watermark(&self.plan, input_watermark)
    }

    fn state_bytes(&self) -> usize {
        self.state.borrow().rule.heap_bytes()
    }

    fn save(&self, whole: bool, write: &mut dyn FnMut(Record)) {
        let State { rule, journal } = &mut *self.state.borrow_mut();
        let sections = || {
            let offered = rule.stages.iter().map(|stage| stage.offered).collect();
            let mut sections = vec![Section::Slots(self.plan.slots_digest), Section::Offered(offered)];
            for (number, stage) in (0..).zip(&rule.stages) {
                sections.extend(stage.calendar().map(|window| Section::Calendar(number, window)));
            }
            sections.extend(self.workspace.hits.save().map(Section::Hits));
            sections.extend(rule.queue.as_ref().map(Section::Queue));
            sections
        };
        journal.save(rule, sections, whole, write);
    }

    fn restore(&self, record: Record) -> Result<Replay, Unreadable> {
        if !self.plan.has_state {
            return Err(Unreadable::Misfit);
        }
        self.offset_ms.set(None);
        match record {
            Record::Snapshot(bytes) => self.load(bytes).map(|()| Replay::Same),
            Record::Journal(bytes) => self.replay(bytes),
        }
    }

    fn supersede(&self) {
        self.state.borrow_mut().journal.supersede();
    }
}
