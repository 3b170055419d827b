//! A rollup with its journal.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use weir_core::interval::{Report, Settings};

use super::plan::{KEPT_REPORTS, RollupPlan};
use super::run::{Figure, Rollup, RollupStep, breach_event, fill_row};
use crate::functions::Fault;
use crate::node::{Call, Due, Emit, Incoming, Node, Signal, Stamp, Step, Tally, earlier};
use crate::plan::Plan;
use crate::report::RollupView;
use crate::saved::journal::{Journal, NoSection, Record, Replay, Unreadable};
use crate::time::Now;
use crate::value::{Row, Value};

pub struct RollupNode {
    plan: Arc<RollupPlan>,
    rollup: RefCell<Rollup>,
    journal: RefCell<Journal>,
    /// The buffer for its output rows.
    row: RefCell<Row>,
}

impl RollupNode {
    pub fn new(plan: Arc<RollupPlan>) -> RollupNode {
        RollupNode { plan, rollup: RefCell::default(), journal: RefCell::default(), row: RefCell::default() }
    }

    pub fn figure(&self, figure: Figure, interval: u64, key: &[Value], wall_ms: i64) -> Value {
        self.rollup.borrow().figure(&self.plan, figure, interval, key, wall_ms)
    }

    /// The settings, and the rings of one page of its keys, in key order.
    pub fn view(&self, whole: &Plan, keys: Range<usize>, now: Now) -> RollupView {
        self.rollup.borrow().view(whole, &self.plan, keys, now.wall_ms)
    }

    fn deadline(&self) -> Option<i64> {
        self.rollup.borrow().deadline(&self.plan)
    }

    fn take_row(&self, incoming: &Incoming, call: &Call, out: &mut dyn Emit, tally: &mut Tally) {
        let plan = &*self.plan;
        let Some(step) = self.rollup.borrow_mut().read(plan, incoming.row, incoming.stamp.ms) else { return };
        if let RollupStep::Reading { value: None, .. } = step {
            let found = incoming.row.get(&plan.value_column).filter(|value| !value.is_null());
            let shown = found.map_or("NaN or infinity".into(), Fault::show);
            tally.skip(1, Fault::new(format_args!("it cannot use {shown}")));
        }
        self.rollup.borrow_mut().unsynced = !call.now.synced;
        // What closes on the wall clock stays in the period that it summarises, though it comes just after.
        let wall_ms = if plan.reads_summaries { incoming.stamp.ms } else { call.now.wall_ms };
        self.take(step, wall_ms, call, out, tally);
    }

    fn take(&self, step: RollupStep, wall_ms: i64, call: &Call, out: &mut dyn Emit, tally: &mut Tally) {
        let plan = &*self.plan;
        let closed_at = self.deadline().filter(|end| *end <= wall_ms);
        let mut rollup = self.rollup.borrow_mut();
        let mut journal = self.journal.borrow_mut();
        let is_recorded = journal.begin(&plan.settings, call.unsaved);
        if is_recorded {
            journal.record(&(step, wall_ms, rollup.unsynced, &rollup.key), call.unsaved);
        }
        tally.add_losses(rollup.step(&plan.settings, step, wall_ms));
        if is_recorded {
            journal.output_digest = rollup.digest_reports(journal.output_digest);
        }
        let unsynced = rollup.unsynced;
        let mut reports = std::mem::take(&mut rollup.reports);
        // Its readers may look it up.
        drop(rollup);
        let row = &mut *self.row.borrow_mut();
        for (key, report) in reports.drain(..) {
            match report {
                Report::Summary(ms, summary) => {
                    fill_row(row, plan, &key, &summary);
                    out.signal(Signal::Row { row, stamp: Stamp { ms, unsynced }, has_time: true });
                }
                Report::Breach(breach) => out.event(breach_event(plan, &key, breach)),
            }
        }
        if let Some(end) = closed_at {
            out.signal(Signal::Boundary(end));
        }
        row.clear();
        reports.shrink_to(KEPT_REPORTS);
        self.rollup.borrow_mut().reports = reports;
    }
}

impl Node for RollupNode {
    fn step(&self, step: Step, call: &Call, out: &mut dyn Emit, tally: &mut Tally) {
        match step {
            Step::Row(incoming) => self.take_row(incoming, call, out, tally),
            Step::Tick | Step::Finish => self.take(RollupStep::Tick, call.now.wall_ms, call, out, tally),
            Step::Realign if !self.journal.borrow().is_fresh() => {
                self.take(RollupStep::Realign, call.now.wall_ms, call, out, tally);
            }
            Step::Realign | Step::Boundary(_) | Step::Watermark | Step::Settle => {}
        }
    }

    fn due(&self, _: Now, _: Option<i64>) -> Due {
        Due { wall_ms: self.deadline(), running_ms: None }
    }

    fn watermark(&self, input_watermark: Option<i64>) -> Option<i64> {
        let own = self.deadline().map(|end| end - 1);
        earlier(own, input_watermark.filter(|_| self.plan.reads_summaries))
    }

    fn finishes_at(&self) -> Option<i64> {
        self.deadline()
    }

    fn state_bytes(&self) -> usize {
        self.rollup.borrow().heap_bytes()
    }

    fn save(&self, whole: bool, write: &mut dyn FnMut(Record)) {
        self.journal.borrow_mut().save(&*self.rollup.borrow(), Vec::<NoSection>::new, whole, write);
    }

    fn restore(&self, record: Record) -> Result<Replay, Unreadable> {
        let rollup = &mut *self.rollup.borrow_mut();
        let mut journal = self.journal.borrow_mut();
        let mut reader = match record {
            Record::Snapshot(bytes) => {
                *rollup = journal.read_snapshot::<_, NoSection>(bytes)?.0;
                return Ok(Replay::Same);
            }
            Record::Journal(bytes) => journal.read_steps(bytes)?,
        };
        let settings = Settings { interval_ms: self.plan.settings.interval_ms, ..reader.take()? };
        let mut output_digest = 0;
        while !reader.is_empty() {
            let (step, wall_ms);
            (step, wall_ms, rollup.unsynced, rollup.key) = reader.take()?;
            rollup.step(&settings, step, wall_ms);
            output_digest = rollup.digest_reports(output_digest);
            rollup.reports.clear();
        }
        Ok(reader.compare(output_digest))
    }

    fn supersede(&self) {
        self.journal.borrow_mut().supersede();
    }
}
