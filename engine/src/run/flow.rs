//! Passes rows from each stream to its readers, depth first, and keeps the counters.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::Arc;

use weir_core::digest;
use weir_core::interval::Report;

use super::{Meta, Output, Stamp};
use crate::functions::Fault;
use crate::nodes::rollup::run as rollup;
use crate::nodes::rule::plan::expr::Figure;
use crate::nodes::rule::run as rule;
use crate::nodes::rule::run::context::{Incoming, Signal, Tally};
use crate::nodes::rule::run::eval::Lookups;
use crate::nodes::rule::run::node::{RollupNode, RuleNode, Shared};
use crate::plan::{KEPT_REPORTS, Plan};
use crate::report::{Event, EventKind, StreamCounters, StreamId, StreamKind};
use crate::time::Now;
use crate::value::{Row, Value};

/// A rule at its cap raises one event in this time, however many rows it affects.
const LIMIT_EVENT_MS: i64 = 60_000;
/// Events raised by the readers of `weir_events` wait until those are done.
const MAX_QUEUED_EVENTS: usize = 1024;

/// What makes a stream: an index into the plan's rules or rollups.
pub enum Node {
    Input,
    Rule(usize, Box<RefCell<RuleNode>>),
    Rollup(usize, Box<RefCell<RollupNode>>),
}

pub struct Stream {
    pub node: Node,
    readers: Vec<StreamId>,
    /// Whether some reader has a window, or leads to one.
    wants_boundaries: bool,
    pub reads_events: bool,
    pub counters: RefCell<StreamCounters>,
    last_limit_event_ms: Cell<Option<i64>>,
}

/// The streams form a forest, so no node is entered while it is already at work.
pub struct Flow {
    pub plan: Arc<Plan>,
    pub streams: Vec<Stream>,
    pub events: StreamId,
    queued_events: RefCell<VecDeque<Event>>,
    /// How many readers of `weir_events` are at work.
    busy_with_events: Cell<usize>,
    /// Counts the calls into the engine.
    pub jump: u64,
    pub has_changes: Cell<bool>,
    pub unsaved_bytes: Cell<usize>,
}

/// One call into the engine.
pub struct Pass<'a> {
    pub flow: &'a Flow,
    pub now: Now,
    pub out: &'a mut dyn Output,
}

struct Rings<'a>(&'a Flow, i64);

impl Lookups for Rings<'_> {
    fn figure(&self, rollup: StreamId, figure: Figure, interval: u64, key: &[Value]) -> Value {
        let Node::Rollup(index, node) = &self.0.streams[rollup].node else { return Value::Null };
        node.borrow().rollup.figure(&self.0.plan.rollups[*index], figure, interval, key, self.1)
    }
}

impl Flow {
    pub fn new(plan: Arc<Plan>, seed: u64) -> Flow {
        let events = plan.streams().iter().position(|stream| stream.kind == StreamKind::Events).unwrap_or(0);
        let stream = |id| Stream {
            node: Node::Input,
            readers: Vec::new(),
            wants_boundaries: false,
            reads_events: plan.lineage(id).any(|id| id == events),
            counters: RefCell::default(),
            last_limit_event_ms: Cell::new(None),
        };
        let mut streams: Vec<_> = (0..plan.streams().len()).map(stream).collect();
        // rollup() gives a ring as it stood before the current row, so rules that look come before rollups.
        let mut turn = vec![(false, true); streams.len()];
        for (index, rollup) in plan.rollups.iter().enumerate() {
            streams[rollup.stream].node = Node::Rollup(index, Box::default());
            plan.lineage(rollup.stream).for_each(|id| turn[id].0 = true);
        }
        for (index, rule) in plan.rules.iter().enumerate() {
            let planned = &plan.streams()[rule.stream];
            let is_stateful = planned.memory_bytes > 0;
            let seed = digest::mix(seed, digest::of_bytes(planned.name.as_bytes()));
            streams[rule.stream].node =
                Node::Rule(index, Box::new(RefCell::new(RuleNode::new(rule, is_stateful, seed))));
            plan.lineage(rule.stream).for_each(|id| turn[id].1 &= rule.lookups.is_empty());
            let has_window = rule.has_window();
            plan.lineage(rule.stream).skip(1).for_each(|id| streams[id].wants_boundaries |= has_window);
        }
        let mut readers: Vec<_> = (0..streams.len()).collect();
        readers.sort_by_key(|id| {
            let stream = &plan.streams()[*id];
            (stream.kind == StreamKind::Rollup, turn[*id].0, turn[*id].0 && turn[*id].1, &stream.name)
        });
        for id in readers {
            plan.streams()[id].input.into_iter().for_each(|input| streams[input].readers.push(id));
        }
        let (queued_events, busy_with_events, has_changes, unsaved_bytes) = Default::default();
        Flow { plan, streams, events, queued_events, busy_with_events, jump: 0, has_changes, unsaved_bytes }
    }

    /// The least time that a row still to come into a stream can have.
    #[inline]
    pub fn input_hold(&self, stream: StreamId) -> Option<i64> {
        let input = self.plan.streams()[stream].input?;
        let Node::Rule(index, node) = &self.streams[input].node else { return None };
        node.borrow().rule.hold(&self.plan.rules[*index], self.input_hold(input))
    }
}

impl Pass<'_> {
    /// Sends a stream's row or boundary to the output and to its readers.
    #[inline(always)]
    pub fn publish(&mut self, id: StreamId, signal: Signal, meta: Option<&Meta>) {
        let stream = &self.flow.streams[id];
        match signal {
            Signal::Row { row, stamp, .. } => self.output(id, stamp, row),
            Signal::Boundary(_) if !stream.wants_boundaries => return,
            Signal::Boundary(_) => {}
        }
        for reader in &stream.readers {
            self.deliver(*reader, signal, meta);
        }
    }

    #[inline(always)]
    fn output(&mut self, id: StreamId, stamp: Stamp, row: &Row) {
        self.flow.streams[id].counters.borrow_mut().rows_out += 1;
        if row.iter().any(|(_, value)| !value.is_null()) {
            self.out.row(id, stamp, row);
        }
    }

    #[inline(always)]
    fn deliver(&mut self, id: StreamId, signal: Signal, meta: Option<&Meta>) {
        let stream = &self.flow.streams[id];
        stream.counters.borrow_mut().rows_in += u64::from(matches!(signal, Signal::Row { .. }));
        match (&stream.node, signal) {
            (Node::Rule(..), Signal::Row { row, stamp, has_time }) => {
                self.run_rule(id, rule::Step::Row, Some(&Incoming { row, meta, stamp, has_time }));
            }
            (Node::Rule(..), Signal::Boundary(end)) => self.step_rule(id, rule::Step::Boundary(end)),
            (Node::Rollup(..), Signal::Row { row, stamp, .. }) => self.roll_up(id, row, stamp),
            _ => {}
        }
    }

    #[inline(never)]
    fn roll_up(&mut self, id: StreamId, row: &Row, stamp: Stamp) {
        let Node::Rollup(index, node) = &self.flow.streams[id].node else { return };
        let rollup = &self.flow.plan.rollups[*index];
        let Some(step) = node.borrow_mut().rollup.read(rollup, row, stamp.ms) else { return };
        if let rollup::Step::Reading { value: None, .. } = step {
            let found = row.get(&rollup.value_column).filter(|value| !value.is_null());
            self.skipped(
                id,
                1,
                Fault::new(format_args!(
                    "it cannot use {}",
                    found.map_or("NaN or infinity".into(), Fault::show)
                )),
            );
        }
        // What closes on the wall clock stays in the period that it summarises, though it comes just after.
        self.step_rollup_at(id, step, if rollup.reads_summaries { stamp.ms } else { self.now.wall_ms });
    }

    pub fn step_rule(&mut self, id: StreamId, step: rule::Step) {
        self.run_rule(id, step, None);
    }

    #[inline(never)]
    fn run_rule(&mut self, id: StreamId, step: rule::Step, incoming: Option<&Incoming>) {
        let (flow, stream) = (self.flow, &self.flow.streams[id]);
        let Node::Rule(index, node) = &stream.node else { return };
        let shared = Shared {
            now: self.now,
            jump: flow.jump,
            lookups: &Rings(flow, self.now.wall_ms),
            unsaved_bytes: &flow.unsaved_bytes,
        };
        let mut node = node.borrow_mut();
        flow.has_changes.update(|changed| changed || node.journal.is_some());
        flow.busy_with_events.update(|busy| busy + usize::from(stream.reads_events));
        let tally = node.step(&flow.plan.rules[*index], (step, incoming), &shared, &mut |signal| {
            self.publish(id, signal, None)
        });
        flow.busy_with_events.update(|busy| busy - usize::from(stream.reads_events));
        let invalid = node.take_invalid();
        drop(node);
        invalid.into_iter().for_each(|(count, fault)| self.skipped(id, count, fault));
        if !tally.is_clean() {
            self.count(id, tally);
        }
    }

    pub fn step_rollup(&mut self, id: StreamId, step: rollup::Step) {
        self.step_rollup_at(id, step, self.now.wall_ms);
    }

    #[inline(never)]
    fn step_rollup_at(&mut self, id: StreamId, step: rollup::Step, wall_ms: i64) {
        let flow = self.flow;
        let Node::Rollup(index, node) = &flow.streams[id].node else { return };
        let (plan, mut state) = (&flow.plan.rollups[*index], node.borrow_mut());
        let open_until = state.rollup.deadline(plan);
        let losses = state.step(plan, step, Now { wall_ms, ..self.now }, &flow.unsaved_bytes);
        let (closed_at, unsynced) = (open_until.filter(|end| *end <= wall_ms), state.rollup.unsynced);
        let (mut reports, mut row) =
            (std::mem::take(&mut state.rollup.reports), std::mem::take(&mut state.row));
        drop(state);
        flow.has_changes.set(true);
        for (key, report) in reports.drain(..) {
            match report {
                Report::Summary(ms, summary) => {
                    rollup::fill_row(&mut row, plan, &key, &summary);
                    self.publish(
                        id,
                        Signal::Row { row: &row, stamp: Stamp { ms, unsynced }, has_time: true },
                        None,
                    );
                }
                Report::Breach(breach) => {
                    self.raise(rollup::breach_event(plan, &flow.plan.streams()[id].name, &key, breach))
                }
            }
        }
        closed_at.into_iter().for_each(|end| self.publish(id, Signal::Boundary(end), None));
        reports.shrink_to(KEPT_REPORTS);
        row.clear();
        let mut state = node.borrow_mut();
        (state.rollup.reports, state.row) = (reports, row);
        drop(state);
        if losses != Default::default() {
            self.count(id, Tally { losses, ..Tally::default() });
        }
    }

    #[cold]
    fn skipped(&mut self, id: StreamId, count: u64, fault: Fault) {
        self.flow.streams[id].counters.borrow_mut().invalid_values += count;
        self.out.trouble(id, &format_args!("a value was skipped: {fault}"));
    }

    #[cold]
    pub fn count(&mut self, id: StreamId, tally: Tally) {
        let (stream, Tally { losses, .. }) = (&self.flow.streams[id], &tally);
        let mut counters = stream.counters.borrow_mut();
        counters.failed += tally.failed;
        counters.late += tally.late;
        counters.evicted_keys += losses.keys;
        counters.dropped_values += losses.values;
        counters.released_early += tally.released_early;
        counters.waits_expired += tally.waits_expired;
        counters.clock_resets += tally.clock_resets;
        counters.skipped_windows += losses.empty_results;
        if let Some(fault) = &tally.last_fault {
            counters.last_failure = Some(crate::diagnostic::abridged(&fault.to_string(), 200));
            self.out.trouble(id, fault);
        }
        drop(counters);
        if tally.late > 0 {
            self.out.trouble(id, &"a row came after its windows had closed, and was dropped");
        }
        if tally.clock_resets > 0 {
            self.out
                .trouble(id, &"a wrong time had set its clock ahead, so its windows closed and start afresh");
        }
        if losses.empty_results > 0 {
            self.out.trouble(
                id,
                &format_args!("time jumped ahead, and {} empty results were left out", losses.empty_results),
            );
        }
        let policies = [
            (losses.keys, "memory cap reached: the least recently used key was evicted"),
            (losses.values, "memory cap reached: the oldest values were dropped"),
            (
                tally.released_early,
                "memory cap reached: the oldest lead() row was released with its defaults",
            ),
        ];
        let Some((_, detail)) = policies.into_iter().find(|(count, _)| *count > 0) else { return };
        self.out.trouble(id, &detail);
        if stream.last_limit_event_ms.get().is_none_or(|last| self.now.monotonic_ms - last >= LIMIT_EVENT_MS)
        {
            stream.last_limit_event_ms.set(Some(self.now.monotonic_ms));
            let planned = &self.flow.plan.streams()[id];
            self.raise(Event {
                limit: Some(planned.memory_bytes as f64),
                ..Event::new(EventKind::Limit, planned.name.clone(), detail)
            });
        }
    }

    /// Adds a row to `weir_events`, now or as soon as its readers are free.
    pub fn raise(&mut self, event: Event) {
        let flow = self.flow;
        flow.streams[flow.events].counters.borrow_mut().rows_in += 1;
        if flow.queued_events.borrow().len() == MAX_QUEUED_EVENTS {
            let mut tally = Tally::default();
            tally.fail(Fault::new(
                "readers of weir_events raised too many events at once, and one was dropped",
            ));
            return self.count(flow.events, tally);
        }
        flow.queued_events.borrow_mut().push_back(event);
        self.send_events();
    }

    #[inline]
    pub fn send_events(&mut self) {
        let flow = self.flow;
        while flow.busy_with_events.get() == 0
            && let Some(event) = { flow.queued_events.borrow_mut().pop_front() }
        {
            let (row, stamp) = (&event.to_row(), Stamp { ms: self.now.wall_ms, unsynced: !self.now.synced });
            let subject = flow.plan.stream(&event.name);
            flow.busy_with_events.set(1);
            self.output(flow.events, stamp, row);
            // No event goes back to the reader that it is about, or to one that feeds it.
            for reader in &flow.streams[flow.events].readers {
                if subject.is_none_or(|subject| flow.plan.lineage(subject).all(|id| id != *reader)) {
                    self.deliver(*reader, Signal::Row { row, stamp, has_time: true }, None);
                }
            }
            flow.busy_with_events.set(0);
        }
    }
}
