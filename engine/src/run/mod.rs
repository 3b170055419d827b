//! The synchronous engine: rows and time in, rows and the next deadline out.
//!
//! It has no I/O and reads no clock, so `run`, `query`, `replay` and the tests all drive the same code.

mod flow;

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::flow::{Flow, Node, Pass};
use crate::functions::Fault;
use crate::nodes::rule::run::context::{Signal, Tally};
use crate::nodes::rule::run::stage::{Due, earlier};
use crate::plan::{JOURNAL_BUDGET_BYTES, Plan};
use crate::report::{Event, RollupView, StreamCounters, StreamId};
use crate::saved::identity::Identity;
use crate::saved::journal::{Replay, Unreadable};
use crate::time::{Now, format_iso};
use crate::value::{Row, Value};

use crate::nodes::rollup::run as rollup;
use crate::nodes::rule::run::{self as rule, node, windowing};
use crate::saved::journal;

const END_OF_1970_MS: i64 = 365 * 24 * 3_600_000;

/// Where a row came from, for `meta()`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Meta<'a> {
    pub topic: &'a str,
    pub qos: u8,
    pub message_id: u16,
    pub retain: bool,
}

impl Meta<'_> {
    /// One key, or all of them as an object.
    pub fn get(&self, key: Option<&str>) -> Value {
        match key {
            Some("topic") => Value::text(self.topic),
            Some("qos") => Value::exact(self.qos),
            Some("messageId") => Value::exact(self.message_id),
            Some("retain") => Value::Bool(self.retain),
            Some(_) => Value::Null,
            None => Value::object(
                ["topic", "qos", "messageId", "retain"]
                    .map(|key| (key, self.get(Some(key))))
                    .into_iter()
                    .collect(),
            ),
        }
    }
}

/// When a row belongs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub ms: i64,
    /// It came from a clock that was not yet synchronised.
    pub unsynced: bool,
}

/// Receives what the engine produces.
pub trait Output {
    /// A row of any stream, sources included. It has at least one column that is not null.
    fn row(&mut self, stream: StreamId, stamp: Stamp, row: &Row);
    /// A row failed, was late or set aside, or a limit was hit. It has been counted; this is for a log.
    fn trouble(&mut self, stream: StreamId, message: &dyn Display);
    /// A source's row goes on with a flaw, which has been counted.
    fn doubt(&mut self, _stream: StreamId, _message: &dyn Display) {}
}

/// Names the state of one rule or rollup.
#[derive(Clone, Copy)]
pub struct StateId<'a> {
    pub stream: &'a str,
    pub identity: &'a Identity,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Record<'a> {
    /// Replaces everything stored for this state.
    Snapshot(&'a [u8]),
    /// Follows what is stored. The first record of a state is always a snapshot.
    Journal(&'a [u8]),
}

pub struct Engine {
    flow: Flow,
    seed: u64,
    /// The streams that have timers, each after its input.
    timed: Vec<StreamId>,
    /// For each source, those of `timed` whose timers one of its rows can move.
    timed_by: Vec<Vec<StreamId>>,
    /// No timer is due before this. Its running time is that of the monotonic clock.
    due: Due,
    /// Between steps that are announced, the wall clock is taken never to go back.
    wall_ms: i64,
}

impl Engine {
    /// `seed` starts `newuuid()` and `rand()` in rules that have no saved state.
    pub fn new(plan: Arc<Plan>, seed: u64) -> Engine {
        let rules = plan
            .rules
            .iter()
            .filter(|rule| rule.stages.iter().any(|stage| stage.needs_time() || !stage.leads.is_empty()));
        let mut timed: Vec<_> =
            rules.map(|rule| rule.stream).chain(plan.rollups.iter().map(|rollup| rollup.stream)).collect();
        // Timers of one instant fire in an order that the config's own order has no part in. Among
        // streams of one depth, those that read a rollup come last, so that they see what has just closed.
        let reads_rollups = |id| plan.rules.iter().any(|rule| rule.stream == id && !rule.lookups.is_empty());
        timed.sort_by_cached_key(|id| {
            (plan.lineage(*id).count(), reads_rollups(*id), &plan.streams()[*id].name)
        });
        let flow = Flow::new(plan, seed);
        let never_due: Vec<_> =
            flow.plan.rules.iter().filter(|rule| !rule.has_timers()).map(|rule| rule.stream).collect();
        let moved_by = |source: StreamId| match flow.streams[source].node {
            Node::Input => timed
                .iter()
                .copied()
                .filter(|id| {
                    !never_due.contains(id)
                        && flow.plan.lineage(*id).any(|id| id == source || id == flow.events)
                })
                .collect(),
            _ => Vec::new(),
        };
        let timed_by = (0..flow.streams.len()).map(moved_by).collect();
        Engine { flow, seed, timed, timed_by, due: Due::default(), wall_ms: i64::MIN }
    }

    /// Takes a row of a source. Timers that are due fire first.
    #[inline]
    pub fn push(&mut self, source: StreamId, row: &Row, meta: Option<&Meta>, now: Now, out: &mut dyn Output) {
        let now = self.catch_up(now, out);
        let mut counters = self.flow.streams[source].counters.borrow_mut();
        counters.rows_in += 1;
        if !row.not_finite().is_empty() {
            counters.invalid_values += row.not_finite().len() as u64;
            out.doubt(source, &"a value is NaN or infinite, and became null");
        }
        let (mut stamp, mut has_time) = (Stamp { ms: now.wall_ms, unsynced: !now.synced }, true);
        if let Some((field, max_future_ms)) = &self.flow.plan.streams()[source].timing {
            match field.read(row) {
                Some(ms) if now.synced && ms > now.wall_ms.saturating_add(*max_future_ms) => {
                    counters.future += 1;
                    return out.trouble(
                        source,
                        &format_args!(
                            "a row dated {} is over max_future ahead, and was set aside",
                            format_iso(ms)
                        ),
                    );
                }
                Some(ms) => {
                    stamp = Stamp { ms, unsynced: false };
                    if ms < END_OF_1970_MS && now.wall_ms >= END_OF_1970_MS {
                        counters.dated_1970 += 1;
                        out.doubt(source, &"a row is dated 1970 or before");
                    }
                }
                None => {
                    has_time = false;
                    counters.undated += 1;
                    out.doubt(source, &"a row has no `time_field` that can be read");
                }
            }
        }
        drop(counters);
        let mut pass = Pass { flow: &self.flow, now, out };
        pass.publish(source, Signal::Row { row, stamp, has_time }, meta);
        self.note_timers(source, now);
    }

    /// Counts a message of a source that could not be decoded.
    pub fn reject(&mut self, source: StreamId, why: &dyn Display, out: &mut dyn Output) {
        let mut tally = Tally::default();
        tally.fail(Fault::new(why));
        Pass { flow: &self.flow, now: Now::virtual_at(0), out }.count(source, tally);
    }

    /// Adds a row to `weir_events`.
    pub fn event(&mut self, event: &Event, now: Now, out: &mut dyn Output) {
        let now = self.catch_up(now, out);
        Pass { flow: &self.flow, now, out }.raise(event.clone());
        self.note_timers(self.flow.events, now);
    }

    /// Fires the timers that are due.
    pub fn tick(&mut self, now: Now, out: &mut dyn Output) {
        self.catch_up(now, out);
    }

    /// Milliseconds from `now` until `tick` may have work, if it ever will without input.
    pub fn next_deadline_ms(&self, now: Now) -> Option<u64> {
        wait_ms(self.due, now)
    }

    /// Realigns after the wall clock has stepped, or after downtime: call it once after restoring at
    /// start. The caller sends the `clock_step` event.
    pub fn realign(&mut self, now: Now, out: &mut dyn Output) {
        self.wall_ms = now.wall_ms;
        self.flow.jump += 1;
        self.sweep(now, out, |pass, id| match &pass.flow.streams[id].node {
            Node::Rule(index, node)
                if !pass.flow.plan.rules[*index].event_time && !node.borrow().is_fresh() =>
            {
                pass.step_rule(id, rule::Step::Realign { hold: pass.flow.input_hold(id) });
            }
            Node::Rollup(_, node) if !node.borrow().journal.is_fresh() => {
                pass.step_rollup(id, rollup::Step::Realign)
            }
            _ => {}
        });
    }

    /// Ends a finite input: waiting rows leave with their defaults, and open time windows close.
    pub fn finish(&mut self, now: Now, out: &mut dyn Output) {
        let now = self.catch_up(now, out);
        // Readers of events come last, because the others may still raise some.
        self.timed.sort_by_key(|id| self.flow.streams[*id].reads_events);
        self.sweep(now, out, |pass, id| match &pass.flow.streams[id].node {
            Node::Rollup(index, node) => {
                let deadline = node.borrow().rollup.deadline(&pass.flow.plan.rollups[*index]);
                let now = Now { wall_ms: deadline.unwrap_or(now.wall_ms), ..now };
                Pass { flow: pass.flow, now, out: pass.out }.step_rollup(id, rollup::Step::Tick);
            }
            _ => pass.step_rule(id, rule::Step::Finish),
        });
    }

    /// Lets virtual time pass from `from_ms` to `to_ms`, firing each timer at its own moment as a
    /// running agent would. `reach` is called before each, and may wait for that moment.
    pub fn pass_time<O: Output>(
        &mut self,
        (from_ms, to_ms): (i64, i64),
        out: &mut O,
        mut reach: impl FnMut(i64, &mut O),
    ) {
        self.flow.jump += 1;
        let mut now_ms = from_ms;
        // Windows that give empty results always have a next timer, so a long gap is cut short.
        for _ in 0..2 * windowing::MAX_EMPTY_RESULTS {
            let timer = self
                .next_deadline_ms(Now::virtual_at(now_ms))
                .map(|wait| now_ms.saturating_add_unsigned(wait.max(1)));
            let Some(timer) = timer.filter(|timer| *timer < to_ms) else { break };
            now_ms = timer;
            reach(now_ms, out);
            self.fire_timers(Now::virtual_at(now_ms), out);
        }
        reach(to_ms, out);
        self.fire_timers(Now::virtual_at(to_ms), out);
    }

    #[inline]
    fn catch_up(&mut self, now: Now, out: &mut dyn Output) -> Now {
        self.flow.jump += 1;
        self.fire_timers(now, out)
    }

    #[inline]
    fn fire_timers(&mut self, now: Now, out: &mut dyn Output) -> Now {
        self.wall_ms = self.wall_ms.max(now.wall_ms);
        let now = Now { wall_ms: self.wall_ms, ..now };
        if wait_ms(self.due, now) == Some(0) {
            self.sweep(now, out, |pass, id| match pass.flow.streams[id].node {
                _ if wait_ms(due_of(pass.flow, id, now), now) != Some(0) => {}
                Node::Rollup(..) => pass.step_rollup(id, rollup::Step::Tick),
                _ => pass.step_rule(id, rule::Step::Tick { hold: pass.flow.input_hold(id) }),
            });
        }
        now
    }

    #[inline(never)]
    fn sweep(&mut self, now: Now, out: &mut dyn Output, mut visit: impl FnMut(&mut Pass, StreamId)) {
        let mut pass = Pass { flow: &self.flow, now, out };
        for id in &self.timed {
            visit(&mut pass, *id);
            pass.send_events();
        }
        self.due =
            self.timed.iter().fold(Due::default(), |due, id| due.or_earlier(due_of(&self.flow, *id, now)));
    }

    #[inline]
    fn note_timers(&mut self, source: StreamId, now: Now) {
        for id in &self.timed_by[source] {
            self.due = self.due.or_earlier(due_of(&self.flow, *id, now));
        }
    }

    /// Whether any state has changed since `save`.
    pub fn has_changes(&self) -> bool {
        self.flow.has_changes.get()
    }

    /// Whether the unsaved journals have reached their budget, so that a commit should start.
    pub fn wants_save(&self) -> bool {
        self.flow.unsaved_bytes.get() >= JOURNAL_BUDGET_BYTES
    }

    /// Hands over what has changed. With `whole`, every state that has a journal becomes a snapshot.
    /// If the commit then fails, build a new engine from the store.
    pub fn save<E>(
        &mut self,
        whole: bool,
        write: &mut dyn FnMut(StateId, Record) -> Result<(), E>,
    ) -> Result<(), E> {
        self.flow.has_changes.set(false);
        self.flow.unsaved_bytes.set(0);
        for (id, stream) in self.flow.streams.iter().enumerate() {
            let Some(state) = self.state_id(id) else { continue };
            let write = &mut |record: Record| write(state, record);
            match &stream.node {
                Node::Rule(index, node) => {
                    node.borrow_mut().save(&self.flow.plan.rules[*index], whole, write)?
                }
                Node::Rollup(_, node) => node.borrow_mut().save(whole, write)?,
                Node::Input => {}
            }
        }
        Ok(())
    }

    fn state_id(&self, id: StreamId) -> Option<StateId<'_>> {
        let (plan, stream) = (&self.flow.plan, &self.flow.plan.streams()[id]);
        let identity = match self.flow.streams[id].node {
            Node::Rule(index, _) if stream.memory_bytes > 0 => &plan.rules[index].identity,
            Node::Rollup(index, _) => &plan.rollups[index].identity,
            _ => return None,
        };
        Some(StateId { stream: &stream.name, identity })
    }

    /// The states that this plan has. Stored state under any other id is stale.
    pub fn state_ids(&self) -> Vec<StateId<'_>> {
        (0..self.flow.streams.len()).filter_map(|id| self.state_id(id)).collect()
    }

    /// Takes back a saved record: the snapshot, then each journal in order. After an error that
    /// stream starts afresh, and its further records must be skipped.
    pub fn restore(&mut self, stream: &str, record: Record) -> Result<Replay, Unreadable> {
        let plan = &self.flow.plan;
        // The next call looks at every timer.
        self.due = Due { wall_ms: Some(i64::MIN), running_ms: None };
        match plan.stream(stream).map(|id| &self.flow.streams[id].node) {
            Some(Node::Rule(index, node)) => {
                let (plan, mut node) = (&plan.rules[*index], node.borrow_mut());
                node.restore(plan, record)
                    .inspect_err(|_| *node = node::RuleNode::new(plan, node.journal.is_some(), self.seed))
            }
            Some(Node::Rollup(index, node)) => {
                let mut node = node.borrow_mut();
                node.restore(&plan.rollups[*index], record).inspect_err(|_| *node = Default::default())
            }
            _ => Err(Unreadable::Misfit),
        }
    }

    /// Has the next save write a snapshot of a restored stream, in place of all that is stored for it.
    pub fn supersede(&mut self, stream: &str) {
        self.flow.has_changes.set(true);
        match self.flow.plan.stream(stream).map(|id| &self.flow.streams[id].node) {
            Some(Node::Rule(_, node)) => {
                node.borrow_mut().journal.iter_mut().for_each(journal::Journal::supersede)
            }
            Some(Node::Rollup(_, node)) => node.borrow_mut().journal.supersede(),
            _ => {}
        }
    }

    /// Takes over the counters of the engine that this one replaces, by stream name.
    pub fn inherit(&mut self, counters: impl Fn(&str) -> Option<StreamCounters>) {
        for (stream, planned) in self.flow.streams.iter_mut().zip(self.flow.plan.streams()) {
            *stream.counters.get_mut() = counters(&planned.name).unwrap_or_default();
        }
    }

    pub fn counters(&self, stream: StreamId) -> StreamCounters {
        self.flow.streams[stream].counters.borrow().clone()
    }

    /// What a stream's state takes now, out of its `memory_bytes`.
    pub fn state_bytes(&self, stream: StreamId) -> usize {
        match &self.flow.streams[stream].node {
            Node::Rule(_, node) => node.borrow().rule.heap_bytes(),
            Node::Rollup(_, node) => node.borrow().rollup.heap_bytes(),
            Node::Input => 0,
        }
    }

    /// A rollup's view with the rings of one page of its keys, in key order. `None` for other streams.
    pub fn rollup_view(&self, stream: StreamId, keys: Range<usize>, now: Now) -> Option<RollupView> {
        let Node::Rollup(index, node) = &self.flow.streams[stream].node else { return None };
        Some(node.borrow().rollup.view(&self.flow.plan, &self.flow.plan.rollups[*index], keys, now.wall_ms))
    }
}

#[inline]
fn due_of(flow: &Flow, id: StreamId, now: Now) -> Due {
    match &flow.streams[id].node {
        Node::Rule(index, node) => {
            let node = node.borrow();
            let due = node.rule.due(&flow.plan.rules[*index], flow.input_hold(id));
            Due { running_ms: due.running_ms.map(|ms| ms.saturating_sub(node.offset_ms(now))), ..due }
        }
        Node::Rollup(index, node) => {
            Due { wall_ms: node.borrow().rollup.deadline(&flow.plan.rollups[*index]), running_ms: None }
        }
        Node::Input => Due::default(),
    }
}

#[inline]
fn wait_ms(due: Due, now: Now) -> Option<u64> {
    let until = |due: Option<i64>, now: i64| due.map(|due| due.saturating_sub(now));
    earlier(until(due.wall_ms, now.wall_ms), until(due.running_ms, now.monotonic_ms))
        .map(|ms| ms.max(0).unsigned_abs())
}
