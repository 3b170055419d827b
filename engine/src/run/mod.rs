//! The synchronous engine: rows and time in, rows and the next deadline out.

mod flow;
mod sieve;
mod troubles;

use std::fmt::Display;
use std::sync::Arc;

use self::flow::{Flow, Pass};
use crate::functions::Fault;
use crate::node::{Due, Node, Nodes, Step, Tally};
pub use crate::node::{Meta, Stamp};
use crate::plan::Plan;
use crate::report::{Event, StreamCounters, StreamId, StreamKind};
use crate::saved::identity::Identity;
pub use crate::saved::journal::Record;
use crate::saved::journal::{JOURNAL_BUDGET_BYTES, Replay, Unreadable};
use crate::time::{Now, format_iso};
use crate::value::Row;

const END_OF_1970_MS: i64 = 365 * 24 * 3_600_000;
/// Windows that give empty results always have a next timer, so a long gap in virtual time is cut short.
const MAX_TIMERS_IN_A_GAP: u32 = 20_000;

/// Receives what the engine produces.
pub trait Output {
    /// A row of any stream, sources included. It has at least one column that is not null.
    fn row(&mut self, stream: StreamId, stamp: Stamp, row: &Row);
    /// A row failed, was late or set aside, or a limit was hit. It has been counted; this is for a log.
    fn trouble(&mut self, stream: StreamId, message: &dyn Display);
    /// A source's row goes on with a flaw, which has been counted.
    fn doubt(&mut self, _stream: StreamId, _message: &dyn Display) {}
}

/// Names the state of one node.
#[derive(Clone, Copy)]
pub struct StateId<'a> {
    pub stream: &'a str,
    pub identity: &'a Identity,
}

/// Runs a plan. It has no I/O and reads no clock, so `run`, `query`, `replay` and the tests all drive this.
///
/// **Call order.** To continue from saved state, [`restore`](Self::restore) every record and then
/// [`realign`](Self::realign), before anything else. Then [`push`](Self::push) rows, and [`tick`](Self::tick)
/// when [`next_deadline_ms`](Self::next_deadline_ms) says. [`save`](Self::save) may come between any two calls.
/// [`finish`](Self::finish) ends a finite input.
///
/// **Time.** The monotonic clock must never go back. The wall clock is taken never to go back either, except
/// in `realign`. Timers that are due fire before the row of the same instant.
///
/// **Output.** All that a call causes has reached the [`Output`] when it returns. The same calls give the same
/// output, whatever the order of the config's parts. The rows so far and the records of a `save` belong in
/// one commit. If that fails, this engine must be thrown away, and a new one restored.
///
/// **Memory.** It takes at most [`Plan::working_bytes`] and each stream's `memory_bytes`, provided that the
/// caller saves when [`wants_save`](Self::wants_save) asks.
pub struct Engine {
    flow: Flow,
    seed: u64,
    /// The nodes that have a clock, in the order in which timers of one instant fire.
    timed: Vec<StreamId>,
    /// For each source, those of `timed` whose timers one of its rows can move.
    timed_by: Vec<Vec<StreamId>>,
    /// No timer is due before this.
    due: Due,
    wall_ms: i64,
    /// The time field of the row before.
    latest_row_ms: i64,
    /// The buffer for a row with its source's `add_columns`.
    extended: Row,
    /// The rest of the latest call's time: its monotonic clock, and whether the wall clock was synchronised.
    latest: Option<(i64, bool)>,
}

impl Engine {
    /// `seed` starts `newuuid()` and `rand()` in rules that have no saved state.
    pub fn new(plan: Arc<Plan>, seed: u64) -> Engine {
        let flow = Flow::new(plan, seed);
        let streams = flow.plan.streams();
        let mut timed: Vec<StreamId> = (0..streams.len()).filter(|id| streams[*id].has_clock).collect();
        // Among nodes of one depth, those that read a rollup come last, so that they see what has just closed.
        timed.sort_by_key(|id| {
            let stream = &streams[*id];
            let reads_rollup = stream.lookups.iter().any(|other| streams[*other].kind == StreamKind::Rollup);
            (stream.depth, reads_rollup, &stream.name)
        });
        let mut timed_by = vec![Vec::new(); streams.len()];
        for &id in timed.iter().filter(|id| streams[**id].has_timers) {
            let mut moved_by = flow.plan.causes(id);
            // Any row may raise an event.
            if moved_by.contains(&flow.events) {
                moved_by = (0..streams.len()).collect();
            }
            for source in moved_by.into_iter().filter(|source| streams[*source].node.is_none()) {
                timed_by[source].push(id);
            }
        }
        Engine {
            flow,
            seed,
            timed,
            timed_by,
            due: Due::default(),
            wall_ms: i64::MIN,
            latest_row_ms: i64::MIN,
            extended: Row::new(),
            latest: None,
        }
    }

    /// Takes a row of a source. Timers that are due fire first.
    #[inline]
    pub fn push(&mut self, source: StreamId, row: &Row, meta: Option<&Meta>, now: Now, out: &mut dyn Output) {
        let added = &self.flow.plan.streams()[source].added_columns;
        if added.is_empty() {
            return self.push_whole(source, row, meta, now, out);
        }
        let mut extended = std::mem::take(&mut self.extended);
        extended.extend(row.iter().cloned());
        row.not_finite().iter().for_each(|name| extended.mark_not_finite(name.clone()));
        extended.fill_from(added);
        self.push_whole(source, &extended, meta, now, out);
        extended.clear();
        self.extended = extended;
    }

    #[inline]
    fn push_whole(
        &mut self,
        source: StreamId,
        row: &Row,
        meta: Option<&Meta>,
        now: Now,
        out: &mut dyn Output,
    ) {
        let now = self.catch_up(now, out);
        let planned = &self.flow.plan.streams()[source];
        let mut counters = self.flow.streams[source].counters.borrow_mut();
        counters.rows_in += 1;
        if !row.not_finite().is_empty() {
            counters.invalid_values += row.not_finite().len() as u64;
            out.doubt(source, &"a value is NaN or infinite, and became null");
        }
        let mut stamp = Stamp::of_arrival(now);
        let mut has_time = true;
        if let (Some(field), Some(max_future_ms)) = (&planned.time_field, planned.max_future_ms) {
            let expected_ms = if self.flow.plan.reads_file { self.latest_row_ms } else { now.wall_ms };
            match field.read_near(row, expected_ms) {
                Some(ms) if now.synced && ms > now.wall_ms.saturating_add(max_future_ms) => {
                    counters.future += 1;
                    let date = format_iso(ms);
                    return out.trouble(
                        source,
                        &format_args!("a row dated {date} is over max_future ahead, and was set aside"),
                    );
                }
                Some(ms) => {
                    stamp = Stamp { ms, unsynced: false };
                    self.latest_row_ms = ms;
                    if ms < END_OF_1970_MS && now.wall_ms >= END_OF_1970_MS {
                        counters.dated_1970 += 1;
                        out.doubt(source, &"a row is dated 1970 or before");
                    }
                }
                None if planned.is_time_optional && field.find(row).is_none() => {}
                None => {
                    has_time = false;
                    counters.undated += 1;
                    out.doubt(source, &"a row has no `time_field` that can be read");
                }
            }
        }
        drop(counters);
        let mut pass = Pass { flow: &self.flow, now, out };
        pass.publish(source, row, stamp, has_time, meta);
        pass.settle();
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
        let mut pass = Pass { flow: &self.flow, now, out };
        pass.raise(event.clone());
        pass.settle();
        self.note_timers(self.flow.events, now);
    }

    /// Fires the timers that are due.
    pub fn tick(&mut self, now: Now, out: &mut dyn Output) {
        self.catch_up(now, out);
    }

    /// Milliseconds from `now` until `tick` may have work, if it ever will without input.
    pub fn next_deadline_ms(&self, now: Now) -> Option<u64> {
        self.due.wait_ms(now)
    }

    /// Whether a row may ever bring that deadline forward.
    pub fn has_timers(&self) -> bool {
        self.timed.iter().any(|id| self.flow.plan.streams()[*id].has_timers)
    }

    /// Follows a step of the wall clock, or downtime. The caller sends the `clock_step` event.
    pub fn realign(&mut self, now: Now, out: &mut dyn Output) {
        self.wall_ms = now.wall_ms;
        self.latest = Some((now.monotonic_ms, now.synced));
        self.flow.calls += 1;
        self.sweep(now, out, |pass, id| pass.step(id, Step::Realign));
    }

    /// Ends a finite input: waiting rows leave with their defaults, and open time windows close.
    pub fn finish(&mut self, now: Now, out: &mut dyn Output) {
        let now = self.catch_up(now, out);
        // Readers of events come last, because the others may still raise some.
        self.timed.sort_by_key(|id| self.flow.streams[*id].reads_events);
        self.sweep(now, out, |pass, id| {
            let wall_ms = pass.flow.node(id).and_then(Node::finishes_at).unwrap_or(now.wall_ms);
            Pass { flow: pass.flow, now: Now { wall_ms, ..now }, out: pass.out }.step(id, Step::Finish);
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
        self.flow.calls += 1;
        let mut now_ms = from_ms;
        for _ in 0..MAX_TIMERS_IN_A_GAP {
            let Some(wait_ms) = self.next_deadline_ms(Now::virtual_at(now_ms)) else { break };
            now_ms = now_ms.saturating_add_unsigned(wait_ms.max(1));
            if now_ms >= to_ms {
                break;
            }
            reach(now_ms, out);
            self.fire_timers(Now::virtual_at(now_ms), out);
        }
        reach(to_ms, out);
        self.fire_timers(Now::virtual_at(to_ms), out);
    }

    #[inline]
    fn catch_up(&mut self, now: Now, out: &mut dyn Output) -> Now {
        self.flow.calls += 1;
        self.fire_timers(now, out)
    }

    #[inline]
    fn fire_timers(&mut self, now: Now, out: &mut dyn Output) -> Now {
        self.wall_ms = self.wall_ms.max(now.wall_ms);
        let now = Now { wall_ms: self.wall_ms, ..now };
        self.latest = Some((now.monotonic_ms, now.synced));
        if self.due.wait_ms(now) == Some(0) {
            self.sweep(now, out, |pass, id| {
                if pass.flow.due(id, now).wait_ms(now) == Some(0) {
                    pass.step(id, Step::Tick);
                }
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
        pass.settle();
        let timers = self.timed.iter().map(|id| self.flow.due(*id, now));
        self.due = timers.fold(Due::default(), Due::or_earlier);
    }

    #[inline]
    fn note_timers(&mut self, source: StreamId, now: Now) {
        for id in &self.timed_by[source] {
            self.due = self.due.or_earlier(self.flow.due(*id, now));
        }
    }

    /// Whether any state has changed since `save`.
    pub fn has_changes(&self) -> bool {
        self.flow.unsaved.has_changes.get()
    }

    /// Whether the unsaved journals have reached their budget, so that a commit should start.
    pub fn wants_save(&self) -> bool {
        self.flow.unsaved.bytes.get() >= JOURNAL_BUDGET_BYTES
    }

    /// Hands over what has changed. With `whole`, every state that has a journal becomes a snapshot.
    pub fn save<E>(
        &mut self,
        whole: bool,
        write: &mut dyn FnMut(StateId, Record) -> Result<(), E>,
    ) -> Result<(), E> {
        if let Some((monotonic_ms, synced)) = self.latest {
            let now = Now { wall_ms: self.wall_ms, monotonic_ms, synced };
            for node in self.timed.iter().filter_map(|id| self.flow.node(*id)) {
                node.before_save(now, &self.flow.unsaved);
            }
        }
        self.flow.unsaved = Default::default();
        for (planned, stream) in self.flow.plan.streams().iter().zip(&self.flow.streams) {
            let (Some(identity), Some(node)) = (&planned.identity, &stream.node) else { continue };
            let mut outcome = Ok(());
            node.save(whole, &mut |record| {
                outcome = write(StateId { stream: &planned.name, identity }, record)
            });
            outcome?;
        }
        Ok(())
    }

    /// The states that this plan has.
    pub fn state_ids(&self) -> Vec<StateId<'_>> {
        let streams = self.flow.plan.streams().iter();
        streams
            .filter_map(|stream| Some(StateId { stream: &stream.name, identity: stream.identity.as_ref()? }))
            .collect()
    }

    /// Takes back a saved record: the snapshot, then each journal in order. After an error that
    /// stream starts afresh, and its further records must be skipped.
    pub fn restore(&mut self, stream: &str, record: Record) -> Result<Replay, Unreadable> {
        let id = self.flow.plan.stream(stream).ok_or(Unreadable::Misfit)?;
        let outcome = self.flow.node(id).ok_or(Unreadable::Misfit)?.restore(record);
        if outcome.is_err() {
            self.flow.streams[id].node = flow::start(&self.flow.plan.streams()[id], self.seed);
        }
        self.flow.update_watermarks_from(id);
        // The next call looks at every timer.
        self.due = Due { wall_ms: Some(i64::MIN), running_ms: None };
        outcome
    }

    /// Has the next save write a snapshot of a restored stream, in place of all that is stored for it.
    pub fn supersede(&mut self, stream: &str) {
        if let Some(node) = self.flow.plan.stream(stream).and_then(|id| self.flow.node(id)) {
            node.supersede();
            self.flow.unsaved.has_changes.set(true);
        }
    }

    /// Takes over the counters of the engine that this one replaces, by stream name.
    pub fn inherit(&mut self, counters: impl Fn(&str) -> Option<StreamCounters>) {
        for (stream, planned) in self.flow.streams.iter_mut().zip(self.flow.plan.streams()) {
            *stream.counters.get_mut() = counters(&planned.name).unwrap_or_default();
            stream.published.set(0);
        }
    }

    pub fn counters(&self, stream: StreamId) -> StreamCounters {
        self.flow.counters(stream)
    }

    /// What a stream's state takes now, out of its `memory_bytes`.
    pub fn state_bytes(&self, stream: StreamId) -> usize {
        self.flow.node(stream).map_or(0, Node::state_bytes)
    }

    /// The node of a stream, if it is of this kind. Views of a node's state start here.
    pub fn node<T: Node>(&self, stream: StreamId) -> Option<&T> {
        (&self.flow as &dyn Nodes).get(stream)
    }
}
