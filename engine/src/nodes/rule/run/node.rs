//! A rule or a rollup with its journal: every step is recorded, and a record is replayed by the same code.

use std::cell::{Cell, RefCell};

use weir_core::Losses;
use weir_core::interval::Settings;

use super::Rule;
use super::clock::{Moment, Wall};
use super::context::{Context, Incoming, Signal, Tally};
use super::eval::{Frame, Lookups, Workspace};
use crate::nodes::rollup::run as rollup;
use crate::nodes::rollup::run::Rollup;
use crate::nodes::rule::plan::expr::Figure;
use crate::nodes::rule::run as rule;
use crate::report::StreamId;
use crate::run::Record;
use crate::saved::journal::{Journal, Replay, Section, Unreadable};
use crate::time::Now;
use crate::value::Value;

pub struct RuleNode {
    pub rule: Rule,
    /// `None` for a rule with no state.
    pub journal: Option<Journal>,
    workspace: Workspace,
    jump: u64,
    /// What to add to the monotonic clock to get the running time. Set when the clock is first seen.
    offset_ms: Cell<Option<i64>>,
}

/// Passes lookups on and notes the answers, which a replay could not get again.
struct Taping<'a> {
    live: &'a dyn Lookups,
    answers: Option<RefCell<Vec<Value>>>,
}

impl Lookups for Taping<'_> {
    fn figure(&self, rollup: StreamId, figure: Figure, interval: u64, key: &[Value]) -> Value {
        let answer = self.live.figure(rollup, figure, interval, key);
        self.answers.iter().for_each(|answers| answers.borrow_mut().push(answer.clone()));
        answer
    }
}

struct Tape(RefCell<std::vec::IntoIter<Value>>);

impl Lookups for Tape {
    fn figure(&self, _: StreamId, _: Figure, _: u64, _: &[Value]) -> Value {
        self.0.borrow_mut().next().unwrap_or_default()
    }
}

/// What a node needs from the engine for one step.
pub struct Shared<'a> {
    pub now: Now,
    /// Counts the calls into the engine.
    pub jump: u64,
    pub lookups: &'a dyn Lookups,
    pub unsaved_bytes: &'a Cell<usize>,
}

impl RuleNode {
    pub fn new(plan: &crate::nodes::rule::plan::Rule, is_stateful: bool, seed: u64) -> RuleNode {
        let (workspace, offset_ms) = Default::default();
        RuleNode {
            rule: Rule::new(plan, seed),
            journal: is_stateful.then(Journal::default),
            workspace,
            jump: 0,
            offset_ms,
        }
    }

    #[inline]
    pub fn offset_ms(&self, now: Now) -> i64 {
        let offset_ms = self.offset_ms.get().unwrap_or(self.rule.running_ms.saturating_sub(now.monotonic_ms));
        self.offset_ms.set(Some(offset_ms));
        offset_ms
    }

    /// Values that aggregates have skipped since the last call, and why they skipped the latest.
    #[inline]
    pub fn take_invalid(&self) -> Option<(u64, crate::functions::Fault)> {
        self.workspace.last_invalid.take().map(|fault| (self.workspace.invalid_values.take(), fault))
    }

    /// A row comes with `Step::Row`, and only with that.
    #[inline(always)]
    pub fn step(
        &mut self,
        plan: &crate::nodes::rule::plan::Rule,
        (step, incoming): (rule::Step, Option<&Incoming>),
        shared: &Shared,
        out: &mut dyn FnMut(Signal),
    ) -> Tally {
        let moment = Moment {
            wall_ms: shared.now.wall_ms,
            running_ms: shared.now.monotonic_ms.saturating_add(self.offset_ms(shared.now)),
            starts_jump: std::mem::replace(&mut self.jump, shared.jump) != shared.jump,
            wall: match shared.now.synced {
                _ if !plan.follows_wall => Wall::Unrelated,
                true => Wall::Synced,
                false => Wall::Unsynced,
            },
        };
        let mut journal = self.journal.as_mut().and_then(|journal| {
            journal.begin(&(plan.tuning, &plan.settings), shared.unsaved_bytes).then_some(journal)
        });
        let row = incoming
            .and_then(|incoming| self.rule.stages[0].bind(&plan.stages[0], incoming, journal.is_some()));
        if let Some(journal) = &mut journal {
            let frame = matches!(step, rule::Step::Row).then_some(&self.rule.stages[0].frame);
            journal.record(&(moment.wall, step, moment, frame), shared.unsaved_bytes);
        }
        let taping = Taping { live: shared.lookups, answers: journal.is_some().then(RefCell::default) };
        let mut cx = Context {
            rule: plan,
            moment,
            workspace: &self.workspace,
            lookups: &taping,
            tally: Tally::default(),
            output_digest: journal.as_ref().map(|journal| journal.output_digest),
        };
        self.rule.step(step, row, &mut cx, out);
        if let (Some(journal), Some(answers), Some(digest)) = (journal, &taping.answers, cx.output_digest) {
            journal.output_digest = digest;
            journal.record(&*answers.borrow(), shared.unsaved_bytes);
        }
        cx.tally
    }

    pub fn is_fresh(&self) -> bool {
        self.journal.as_ref().is_none_or(Journal::is_fresh)
    }

    pub fn save<E>(
        &mut self,
        plan: &crate::nodes::rule::plan::Rule,
        whole: bool,
        write: &mut dyn FnMut(Record) -> Result<(), E>,
    ) -> Result<(), E> {
        let Some(journal) = &mut self.journal else { return Ok(()) };
        journal.save(&self.rule, &[Section::Slots(plan.slots_digest)], whole, write)
    }

    pub fn restore(
        &mut self,
        plan: &crate::nodes::rule::plan::Rule,
        record: Record,
    ) -> Result<Replay, Unreadable> {
        self.offset_ms.set(None);
        match record {
            Record::Snapshot(bytes) => self.load(plan, bytes).map(|()| Replay::Same),
            Record::Journal(bytes) => self.replay(plan, bytes),
        }
    }

    fn load(&mut self, plan: &crate::nodes::rule::plan::Rule, snapshot: &[u8]) -> Result<(), Unreadable> {
        let journal = self.journal.as_mut().ok_or(Unreadable::Misfit)?;
        let (rule, sections): (Rule, _) = journal.read_snapshot(snapshot)?;
        let has_same_slots = sections.iter().all(|Section::Slots(digest)| *digest == plan.slots_digest);
        if !rule.fits(plan) || !has_same_slots {
            return Err(Unreadable::Misfit);
        }
        self.rule = rule;
        Ok(())
    }

    fn replay(&mut self, plan: &crate::nodes::rule::plan::Rule, record: &[u8]) -> Result<Replay, Unreadable> {
        let mut reader = self.journal.as_mut().ok_or(Unreadable::Misfit)?.read_steps(record)?;
        let tuning = reader.take()?;
        // Format 1 did not record them.
        let settings = if reader.format >= 2 { reader.take()? } else { plan.settings.clone() };
        let former;
        let mut plan = plan;
        if tuning != plan.tuning || settings != plan.settings {
            former = plan.as_it_was(tuning, settings).ok_or(Unreadable::Misfit)?;
            plan = &former;
        }
        let mut output_digest = Some(0);
        while !reader.is_empty() {
            let wall = reader.take_since(2)?;
            let (step, moment, frame, answers): (rule::Step, Moment, Option<Frame>, Vec<Value>) =
                reader.take()?;
            if let rule::Step::Row = step {
                let frame = frame.filter(|frame| frame.slots.len() == plan.stages[0].slots);
                self.rule.stages[0].frame = frame.ok_or(Unreadable::Misfit)?;
            }
            let mut cx = Context {
                rule: plan,
                moment: Moment { wall, ..moment },
                workspace: &self.workspace,
                lookups: &Tape(RefCell::new(answers.into_iter())),
                tally: Tally::default(),
                output_digest,
            };
            // Its rows went into the same commit as the step, and were counted then.
            self.rule.step(step, None, &mut cx, &mut |_| {});
            output_digest = cx.output_digest;
            self.take_invalid();
        }
        Ok(reader.compare(output_digest.unwrap_or_default()))
    }
}

#[derive(Default)]
pub struct RollupNode {
    pub rollup: Rollup,
    pub journal: Journal,
    /// The buffer for its output rows.
    pub row: crate::value::Row,
}

impl RollupNode {
    pub fn step(
        &mut self,
        plan: &crate::nodes::rule::plan::Rollup,
        step: rollup::Step,
        now: Now,
        unsaved_bytes: &Cell<usize>,
    ) -> Losses {
        if let rollup::Step::Reading { .. } = step {
            self.rollup.unsynced = !now.synced;
        }
        let is_journalled = self.journal.begin(&plan.settings, unsaved_bytes);
        if is_journalled {
            self.journal.record(&(step, now.wall_ms, self.rollup.unsynced, &self.rollup.key), unsaved_bytes);
        }
        let losses = self.rollup.step(&plan.settings, step, now.wall_ms);
        if is_journalled {
            self.journal.output_digest = self.rollup.digest_reports(self.journal.output_digest);
        }
        losses
    }

    pub fn save<E>(&mut self, whole: bool, write: &mut dyn FnMut(Record) -> Result<(), E>) -> Result<(), E> {
        self.journal.save(&self.rollup, &[], whole, write)
    }

    pub fn restore(
        &mut self,
        plan: &crate::nodes::rule::plan::Rollup,
        record: Record,
    ) -> Result<Replay, Unreadable> {
        let mut reader = match record {
            Record::Snapshot(bytes) => {
                self.rollup = self.journal.read_snapshot(bytes)?.0;
                return Ok(Replay::Same);
            }
            Record::Journal(bytes) => self.journal.read_steps(bytes)?,
        };
        let settings = Settings { interval_ms: plan.settings.interval_ms, ..reader.take()? };
        let mut output_digest = 0;
        while !reader.is_empty() {
            let (step, wall_ms);
            (step, wall_ms, self.rollup.unsynced, self.rollup.key) = reader.take()?;
            self.rollup.step(&settings, step, wall_ms);
            output_digest = self.rollup.digest_reports(output_digest);
            self.rollup.reports.clear();
        }
        Ok(reader.compare(output_digest))
    }
}
