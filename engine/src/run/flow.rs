//! Passes rows from each stream to its readers, depth first, and keeps the watermarks.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::Arc;

use weir_core::digest;

use super::Output;
use super::sieve::Sieve;
use crate::functions::Fault;
use crate::node::{Call, Due, Emit, Incoming, Meta, Node, Nodes, Signal, Stamp, Step, Tally};
use crate::plan::spec::EVENTS_STREAM;
use crate::plan::{Plan, Stream};
use crate::report::{Event, StreamCounters, StreamId, StreamKind};
use crate::saved::journal::Unsaved;
use crate::time::Now;
use crate::value::Row;

/// Events raised by the readers of `weir_events` wait until those are done.
const MAX_QUEUED_EVENTS: usize = 1024;

/// A stream while the engine runs.
#[derive(Default)]
pub struct Running {
    pub node: Option<Box<dyn Node>>,
    pub counters: RefCell<StreamCounters>,
    pub last_limit_event_ms: Cell<Option<i64>>,
    /// Whether it reads `weir_events`, directly or not.
    pub reads_events: bool,
    /// How many rows were for all its readers. Each counts them as read, whether or not the sieve spared it.
    pub published: Cell<u64>,
    readers: Vec<Reader>,
    settles: bool,
    /// The nodes that follow its keys.
    followers: Vec<StreamId>,
    sieve: Option<Box<Sieve>>,
    /// Whether some reader has a window, or leads to one. Only then is the watermark kept.
    feeds_window: bool,
    /// Whether it or a stream before it has several inputs, so that a row may overtake results still to come.
    follows_merge: bool,
    /// As of the end of the node's last step. While the node emits it is therefore too low, which is safe.
    watermark: Cell<Option<i64>>,
}

#[derive(Clone, Copy)]
struct Reader {
    id: StreamId,
    /// It merges this stream's event time into arrival time, so this stream's times mean nothing to it.
    restamps: bool,
    /// A boundary promises that no earlier row follows. Beside an input that has no boundaries, it cannot.
    takes_boundaries: bool,
}

/// The streams form no cycle, so no node is given a step while it is taking one.
pub struct Flow {
    pub plan: Arc<Plan>,
    pub streams: Vec<Running>,
    pub events: StreamId,
    /// Counts the calls into the engine.
    pub calls: u64,
    pub unsaved: Unsaved,
    queued_events: RefCell<VecDeque<Event>>,
    /// How many readers of `weir_events` are at work.
    busy_with_events: Cell<usize>,
    /// The nodes that have had a step and are owed a `Step::Settle`.
    unsettled: RefCell<Vec<StreamId>>,
}

impl Nodes for Flow {
    fn node(&self, id: StreamId) -> Option<&dyn Node> {
        self.streams[id].node.as_deref()
    }
}

/// A node with no state. Its seed depends on its name, and not on its place in the config.
pub fn start(stream: &Stream, seed: u64) -> Option<Box<dyn Node>> {
    Some(stream.node.clone()?.start(digest::mix(seed, digest::of_bytes(stream.name.as_bytes()))))
}

fn restamps(input: &Stream, reader: &Stream) -> bool {
    reader.inputs.len() > 1 && input.event_time && !reader.event_time
}

impl Flow {
    pub fn new(plan: Arc<Plan>, seed: u64) -> Flow {
        let planned = plan.streams();
        let events = plan.stream(EVENTS_STREAM).expect("every plan has weir_events");
        let mut streams: Vec<Running> = Vec::new();
        for (id, stream) in planned.iter().enumerate() {
            let inputs = || stream.inputs.iter().map(|input| &streams[*input]);
            streams.push(Running {
                node: start(stream, seed),
                settles: stream.settles,
                reads_events: id == events || inputs().any(|input| input.reads_events),
                follows_merge: stream.inputs.len() > 1 || inputs().any(|input| input.follows_merge),
                ..Running::default()
            });
        }
        for (id, stream) in planned.iter().enumerate().rev() {
            let leads_to_window = stream.has_window || streams[id].feeds_window;
            for &input in &stream.inputs {
                streams[input].feeds_window |= leads_to_window;
            }
        }
        for id in reading_order(planned) {
            if let Some(table) = planned[id].follows {
                streams[table].followers.push(id);
            }
            let inputs = &planned[id].inputs;
            let all_close = inputs.len() == 1 || inputs.iter().all(|input| planned[*input].closes.is_some());
            for &input in inputs {
                let restamps = restamps(&planned[input], &planned[id]);
                streams[input].readers.push(Reader {
                    id,
                    restamps,
                    takes_boundaries: all_close && !restamps,
                });
            }
        }
        for id in 0..streams.len() {
            let guard_of = |reader: &Reader| {
                // After a merge, any step may be the one that passes a watermark on.
                let Running { follows_merge, feeds_window, .. } = streams[reader.id];
                planned[reader.id].node.as_ref()?.guard().filter(|_| !(follows_merge && feeds_window))
            };
            streams[id].sieve = Sieve::new(streams[id].readers.iter().map(guard_of)).map(Box::new);
        }
        Flow {
            plan,
            streams,
            events,
            calls: 0,
            unsaved: Unsaved::default(),
            queued_events: RefCell::default(),
            busy_with_events: Cell::new(0),
            unsettled: RefCell::default(),
        }
    }

    pub fn counters(&self, id: StreamId) -> StreamCounters {
        let mut counters = self.streams[id].counters.borrow().clone();
        for &input in &self.plan.streams()[id].inputs {
            counters.rows_in += self.streams[input].published.get();
        }
        counters
    }

    /// The least time that a result still to come into a stream can have.
    #[inline]
    fn input_watermark(&self, id: StreamId) -> Option<i64> {
        let planned = self.plan.streams();
        let counted = planned[id].inputs.iter().filter(|input| !restamps(&planned[**input], &planned[id]));
        counted.filter_map(|input| self.streams[*input].watermark.get()).min()
    }

    /// Brings a stream's watermark up to date, and says whether it has moved.
    fn update_watermark(&self, id: StreamId) -> bool {
        let stream = &self.streams[id];
        let Some(node) = stream.node.as_ref().filter(|_| stream.feeds_window) else { return false };
        let watermark = node.watermark(self.input_watermark(id));
        stream.watermark.replace(watermark) != watermark
    }

    /// After a stream's state has been restored.
    pub fn update_watermarks_from(&self, id: StreamId) {
        if self.update_watermark(id) {
            for reader in &self.streams[id].readers {
                self.update_watermarks_from(reader.id);
            }
        }
    }

    #[inline]
    pub fn due(&self, id: StreamId, now: Now) -> Due {
        self.node(id).map_or(Due::default(), |node| node.due(now, self.input_watermark(id)))
    }
}

/// The order in which the readers of a stream get its row. `rollup()` gives a ring as it stood before that
/// row, so those that look at a rollup come before those that feed one. Names settle the rest.
fn reading_order(streams: &[Stream]) -> Vec<StreamId> {
    let is_rollup = |id: StreamId| streams[id].kind == StreamKind::Rollup;
    let mut feeds_rollup: Vec<bool> = (0..streams.len()).map(is_rollup).collect();
    let mut leads_to_lookup: Vec<bool> =
        streams.iter().map(|stream| stream.lookups.iter().copied().any(is_rollup)).collect();
    for (id, stream) in streams.iter().enumerate().rev() {
        for &input in &stream.inputs {
            feeds_rollup[input] |= feeds_rollup[id];
            leads_to_lookup[input] |= leads_to_lookup[id];
        }
    }
    let mut order: Vec<StreamId> = (0..streams.len()).collect();
    order.sort_by_key(|&id| {
        let only_feeds = feeds_rollup[id] && !leads_to_lookup[id];
        (is_rollup(id), feeds_rollup[id], only_feeds, &streams[id].name)
    });
    order
}

/// One call into the engine.
pub struct Pass<'a> {
    pub flow: &'a Flow,
    pub now: Now,
    pub out: &'a mut dyn Output,
}

/// What one node emits during a pass.
struct Emitted<'p, 'a> {
    pass: &'p mut Pass<'a>,
    id: StreamId,
}

impl Emit for Emitted<'_, '_> {
    fn signal(&mut self, signal: Signal) {
        match signal {
            Signal::Row { row, stamp, has_time } => self.pass.publish(self.id, row, stamp, has_time, None),
            Signal::Boundary(end) => self.pass.publish_boundary(self.id, end),
        }
    }

    fn event(&mut self, event: Event) {
        self.pass.raise(event);
    }
}

impl Pass<'_> {
    /// Sends a stream's row to the output and to its readers.
    #[inline(always)]
    pub fn publish(&mut self, id: StreamId, row: &Row, stamp: Stamp, has_time: bool, meta: Option<&Meta>) {
        self.output(id, stamp, row);
        let incoming =
            Incoming { row, stream: Some(&self.flow.plan.streams()[id].name), meta, stamp, has_time };
        let stream = &self.flow.streams[id];
        stream.published.update(|count| count + 1);
        if let Some(sieve) = &stream.sieve {
            return self.deliver_through(sieve, &stream.readers, &incoming);
        }
        for reader in &stream.readers {
            self.deliver(*reader, &incoming);
        }
    }

    #[inline(never)]
    fn deliver_through(&mut self, sieve: &Sieve, readers: &[Reader], incoming: &Incoming) {
        for &index in sieve.readers_of(incoming.row).iter() {
            self.deliver(readers[index], incoming);
        }
    }

    fn publish_boundary(&mut self, id: StreamId, end: i64) {
        let stream = &self.flow.streams[id];
        for reader in stream.readers.iter().filter(|reader| stream.feeds_window && reader.takes_boundaries) {
            self.step(reader.id, Step::Boundary(end));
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
    fn deliver(&mut self, reader: Reader, incoming: &Incoming) {
        if reader.restamps {
            let restamped = Incoming { stamp: Stamp::of_arrival(self.now), has_time: true, ..*incoming };
            self.step(reader.id, Step::Row(&restamped));
        } else {
            self.step(reader.id, Step::Row(incoming));
        }
    }

    #[inline(never)]
    pub fn step(&mut self, id: StreamId, step: Step) {
        let flow = self.flow;
        let stream = &flow.streams[id];
        let node = stream.node.as_ref().expect("only a node is given steps");
        let is_timer = matches!(step, Step::Tick | Step::Realign);
        let watermark = if is_timer || stream.follows_merge { flow.input_watermark(id) } else { None };
        let call = Call { now: self.now, number: flow.calls, watermark, unsaved: &flow.unsaved, nodes: flow };
        let mut tally = Tally::default();
        flow.busy_with_events.update(|busy| busy + usize::from(stream.reads_events));
        node.step(step, &call, &mut Emitted { pass: self, id }, &mut tally);
        if stream.feeds_window {
            self.pass_watermark_on(id);
        }
        flow.busy_with_events.update(|busy| busy - usize::from(stream.reads_events));
        if stream.settles && !matches!(step, Step::Settle) {
            let mut unsettled = flow.unsettled.borrow_mut();
            if !unsettled.contains(&id) {
                unsettled.push(id);
            }
        }
        if !tally.is_clean() {
            self.count(id, tally);
        }
    }

    fn pass_watermark_on(&mut self, id: StreamId) {
        if !self.flow.update_watermark(id) {
            return;
        }
        for reader in &self.flow.streams[id].readers {
            if self.flow.streams[reader.id].follows_merge {
                self.step(reader.id, Step::Watermark);
            } else {
                self.pass_watermark_on(reader.id);
            }
        }
    }

    /// Ends the work that one source row, or the timers of one instant, have caused.
    #[inline]
    pub fn settle(&mut self) {
        self.send_events();
        while let Some(id) = { self.flow.unsettled.borrow_mut().pop() } {
            self.step(id, Step::Settle);
            for follower in &self.flow.streams[id].followers {
                self.step(*follower, Step::Settle);
            }
            self.send_events();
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
            self.send_event(&event);
        }
    }

    #[inline(never)]
    fn send_event(&mut self, event: &Event) {
        let flow = self.flow;
        let incoming = Incoming {
            row: &event.to_row(),
            stream: Some(&flow.plan.streams()[flow.events].name),
            meta: None,
            stamp: Stamp::of_arrival(self.now),
            has_time: true,
        };
        // No event goes back to the reader that it is about, or to one that feeds it.
        let spared = flow.plan.stream(&event.name).map_or(Vec::new(), |subject| flow.plan.upstream(subject));
        flow.busy_with_events.set(1);
        self.output(flow.events, incoming.stamp, incoming.row);
        for reader in &flow.streams[flow.events].readers {
            if !spared.contains(&reader.id) {
                flow.streams[reader.id].counters.borrow_mut().rows_in += 1;
                self.deliver(*reader, &incoming);
            }
        }
        flow.busy_with_events.set(0);
    }
}
