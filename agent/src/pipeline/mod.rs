//! The engine and the store, joined by the single commit.

pub mod cpu_limit;
mod delivery;
mod egress;
mod fill_rate;
mod ingest;
mod link_records;
mod recovery;
mod row_size;
mod saved;
pub mod schedule;
#[cfg(test)]
mod simulation;
mod snapshot;
mod subscriber;

use std::collections::HashMap;
use std::sync::Arc;

use weir_engine::report::{Event, EventKind};
use weir_engine::run::Engine;
use weir_engine::time::Now;

use self::delivery::Deliveries;
use self::egress::Egress;
use self::ingest::Ingest;
use self::link_records::LinkRecords;
use self::recovery::Failure;
use crate::link::{Feed, InputQueue, LinkInput, LinkKind, SavedRecord};
use crate::observe::Taps;
use crate::observe::snapshot::Incident;
use crate::observe::text::{counted, span};
use crate::setup::{Setup, milliseconds};
use crate::store::{self, Disk, HistoryPage, HistoryQuery, Store};

/// How often an agent that commits nothing looks whether its store has been deleted.
const LOCATE_MS: i64 = 2000;
/// How long input may pile up if a row may set a timer, or somebody follows the rows.
const BRIEF_GATHER_MS: i64 = 100;
/// Otherwise nothing waits for it before the commit, and each turn costs a wake-up.
const LONG_GATHER_MS: i64 = 1000;

/// Takes input through the engine into the store, and feeds the sinks from there. It has no thread and
/// is told the time, so the crash simulation drives the very code that runs.
///
/// **Call order.** [`start`](Self::start) until it succeeds. Then [`take`](Self::take) each input in the
/// order of arrival, and [`turn`](Self::turn) after each batch and when [`wait_ms`](Self::wait_ms) has
/// passed. [`commit`](Self::commit) and [`reload`](Self::reload) may come between any two calls, and
/// [`close`](Self::close) comes last.
///
/// **The commit.** One commit holds the new rows and their numbers, the state of nodes and decoders, the
/// ids of the messages consumed, the records of links, and what sinks have delivered. LinkInput is
/// acknowledged, and rows are fed to sinks, only after the commit that holds them.
///
/// **Failure.** After `start`, only `close` returns an error. A failed commit undoes all since the last
/// one: brokers send their messages again, other input is counted as lost, and no more is taken until a
/// later `turn` has reopened the store. Sinks go on with what was committed.
///
/// **Time.** A time earlier than the last is taken as the last. Steps of the wall clock must be told
/// through [`clock_stepped`](Self::clock_stepped).
pub struct Pipeline {
    setup: Arc<Setup>,
    input_queue: InputQueue,
    engine: Engine,
    ingest: Ingest,
    out: Egress,
    deliveries: Deliveries,
    link_records: LinkRecords,
    disk: Arc<dyn Disk>,
    epoch: u32,
    draw_seed: fn() -> u64,
    failure: Failure,
    /// Why this run has kept a store or a state aside, by the path of its file.
    kept: HashMap<String, Incident>,
    /// What else was found when the store was opened.
    notices: Vec<Incident>,
    /// When it was last made sure that the store's file has not been deleted.
    located_ms: i64,
    configured_at: i64,
    commits: u64,
    clock_steps: u64,
}

impl Pipeline {
    /// Nothing is read until [`Pipeline::start`]. `draw_seed` starts the random functions of each new engine.
    pub fn new(
        setup: Arc<Setup>,
        disk: Arc<dyn Disk>,
        input_queue: InputQueue,
        draw_seed: fn() -> u64,
        now: Now,
    ) -> Pipeline {
        let mut pipeline = Pipeline {
            engine: Engine::new(setup.plan.clone(), draw_seed()),
            setup,
            input_queue,
            ingest: Ingest::default(),
            out: Egress::new(now),
            deliveries: Deliveries::default(),
            link_records: LinkRecords::default(),
            disk,
            epoch: 0,
            draw_seed,
            failure: Failure::default(),
            kept: HashMap::new(),
            notices: Vec::new(),
            located_ms: now.monotonic_ms,
            configured_at: now.wall_ms,
            commits: 0,
            clock_steps: 0,
        };
        pipeline.configure();
        pipeline
    }

    fn configure(&mut self) {
        self.out.configure(&self.setup);
        self.ingest.configure(&self.setup, &mut self.out);
        self.deliveries.configure(&self.setup, self.out.now.monotonic_ms);
        self.link_records.configure(&self.setup.wiring);
        self.configured_at = self.out.now.wall_ms;
    }

    /// Replaces the engine with an empty one for `setup`, which keeps the counters.
    fn renew_engine(&mut self, setup: Arc<Setup>) {
        let old = std::mem::replace(&mut self.setup, setup);
        let streams = old.plan.streams().iter().enumerate();
        let counters: HashMap<_, _> =
            streams.map(|(id, stream)| (stream.name.as_str(), self.engine.counters(id))).collect();
        self.engine = Engine::new(self.setup.plan.clone(), (self.draw_seed)());
        self.engine.inherit(|name| counters.get(name).cloned());
    }

    /// It changes if a damaged store is replaced, and every sink then needs a new feed.
    pub fn epoch(&self) -> u32 {
        self.epoch
    }

    pub fn state_dir(&self) -> &std::path::Path {
        &self.setup.config.agent.state_dir
    }

    pub fn feed(&mut self, sink: &str) -> Option<Feed> {
        let feed = self.deliveries.attach(sink, &self.input_queue, self.epoch);
        self.feed_sinks();
        feed
    }

    /// The topic filters of a broker's session.
    pub fn filters(&self, broker: &str) -> Vec<String> {
        self.ingest.filters(broker)
    }

    /// The record of the link with this name.
    pub fn saved_record(&mut self, link: &str) -> SavedRecord {
        let stored = self.readable_store().map_or(Ok(Vec::new()), |store| link_records::read(store, link));
        let bytes = stored.unwrap_or_else(|error| {
            self.fail(error);
            Vec::new()
        });
        self.link_records.attach(link, SavedRecord::new(&self.input_queue, bytes))
    }

    pub fn taps(&mut self) -> &mut Taps {
        &mut self.out.taps
    }

    /// The store or, while commits fail, a view of its last commit.
    fn readable_store(&self) -> Option<&Store> {
        self.out.store.as_ref().or(self.failure.view.as_ref())
    }

    pub fn history(&self, query: &HistoryQuery) -> Result<HistoryPage, String> {
        let store = self.readable_store().ok_or("the agent cannot open its store; see `weir status`")?;
        store.history(query).map_err(|error| error.to_string())
    }

    /// Takes one input, as of its arrival. Call [`Pipeline::turn`] after each batch of them.
    pub fn take(&mut self, input: LinkInput, arrived: Now) {
        self.out.advance(arrived);
        self.out.taps.set_time(arrived.wall_ms);
        let Pipeline { ingest, engine, out, .. } = self;
        match input {
            LinkInput::Message { session, message } => ingest.message(session, &message, engine, out),
            LinkInput::Poll { source, row } => ingest.poll(source, row, engine, out),
            LinkInput::Connected { session, session_present } => ingest.connected(session, session_present),
            LinkInput::Subscribed { session, filters } => ingest.subscribed(session, filters),
            LinkInput::Confirmed { session, unconfirmed } => ingest.confirmed(session, unconfirmed, out),
            LinkInput::SinkEvent(event) => {
                self.announce(event.clone(), self.deliveries.index_of(&event.name))
            }
            LinkInput::Link { kind, name, up, detail } => {
                let sink = self.deliveries.index_of(name).filter(|_| kind == LinkKind::Sink);
                self.announce(
                    Event::new(if up { EventKind::Up } else { EventKind::Down }, name, detail),
                    sink,
                );
            }
        }
        // The commit interval runs from the input's arrival, however long it has gathered since.
        if self.engine.has_changes() {
            self.out.schedule.change(self.out.now.monotonic_ms);
        }
        if self.out.needs_commit() || self.engine.wants_save() {
            self.commit();
        }
    }

    fn announce(&mut self, event: Event, about_sink: Option<usize>) {
        if self.out.store.is_some() {
            self.out.subject = about_sink;
            self.engine.event(&event, self.out.now, &mut self.out);
            self.out.subject = None;
        }
    }

    pub fn clock_stepped(&mut self, step_ms: i64, now: Now) {
        let now = self.out.advance(now);
        let direction = if step_ms > 0 { "forward" } else { "back" };
        let detail = format!("stepped {direction} by {}", span(step_ms.unsigned_abs()));
        tracing::warn!("clock: {detail}");
        self.clock_steps += 1;
        if self.out.store.is_some() {
            self.engine.realign(now, &mut self.out);
        }
        let event = Event::new(EventKind::ClockStep, "clock", detail);
        self.announce(Event { value: Some(step_ms as f64), ..event }, None);
    }

    /// Fires timers, commits if that is due, and feeds the sinks.
    pub fn turn(&mut self, now: Now) {
        let now = self.out.advance(now);
        self.out.taps.set_time(now.wall_ms);
        let Some(store) = &mut self.out.store else { return self.retry() };
        // Releasing early keeps a full outbox from counting accepted rows as dropped.
        let released = self.deliveries.release(store, false).unwrap_or_else(|error| {
            self.out.error = Some(error);
            false
        });
        self.engine.tick(now, &mut self.out);
        if released || self.engine.has_changes() || self.link_records.have_changes() {
            self.out.schedule.change(now.monotonic_ms);
        }
        let is_due = self.out.schedule.due().is_some_and(|due| due <= now.monotonic_ms);
        let mut is_deleted = false;
        if now.monotonic_ms - self.located_ms >= LOCATE_MS {
            self.located_ms = now.monotonic_ms;
            is_deleted = !self.disk.is_in_place();
        }
        if is_due || is_deleted || self.out.needs_commit() || self.ingest.is_urgent() {
            self.commit();
        } else {
            self.feed_sinks();
        }
    }

    /// How long `turn` can wait if no input comes.
    pub fn wait_ms(&self, now: Now) -> Option<u64> {
        let until = |due: i64| (due - now.monotonic_ms).max(0).unsigned_abs();
        match self.out.store {
            Some(_) => {
                self.out.schedule.due().map(until).into_iter().chain(self.engine.next_deadline_ms(now)).min()
            }
            None => Some(until(self.failure.retry_at)),
        }
    }

    /// How long input may pile up before it is taken, without making any row late.
    pub fn gather_ms(&self) -> u64 {
        let delays = self.setup.wiring.sinks.iter().map(|sink| sink.max_delay);
        let shortest = delays.fold(self.setup.config.agent.commit_interval, Ord::min);
        let is_awaited = self.engine.has_timers() || self.out.taps.is_tailed();
        let longest_ms = if is_awaited { BRIEF_GATHER_MS } else { LONG_GATHER_MS };
        (milliseconds(shortest) / 2).min(longest_ms).unsigned_abs()
    }

    /// Commits now. If that fails, all since the last commit is undone.
    pub fn commit(&mut self) {
        self.commit_with(false);
    }

    fn commit_with(&mut self, snapshots: bool) {
        if let Err(error) = self.try_commit(snapshots) {
            self.fail(error);
        }
        self.feed_sinks();
    }

    fn try_commit(&mut self, snapshots: bool) -> Result<(), store::Error> {
        if let Some(error) = self.out.error.take() {
            return Err(error);
        }
        let Some(store) = &mut self.out.store else { return Ok(()) };
        let now_ms = self.out.now.monotonic_ms;
        self.deliveries.release(store, true)?;
        saved::save(&mut self.engine, store, snapshots)?;
        store.expire_displaced(self.out.now)?;
        self.ingest.save(store)?;
        self.link_records.save(store)?;
        self.commits += u64::from(store.commit()?);
        tracing::debug!(
            "store: at commit {}, with {} bytes of new rows",
            self.commits,
            self.out.schedule.bytes
        );
        self.ingest.acknowledge();
        self.link_records.committed();
        self.out.schedule.clear(now_ms);
        self.deliveries.count_changes(store, now_ms);
        // Only now, so that the copy that is put back has this commit too.
        if !self.disk.is_in_place() {
            return Err(store::Error::Deleted(std::io::Error::other("it is being put back")));
        }
        self.failure.end(store);
        let disk_is_tight = store.disk_is_tight();
        store.compact_if_drained()?;
        for (sink, rows) in self.deliveries.unreported_losses(now_ms) {
            self.report_loss(sink, rows, disk_is_tight);
        }
        Ok(())
    }

    fn report_loss(&mut self, index: usize, rows: u64, disk_is_tight: bool) {
        let sink = &self.setup.wiring.sinks[index];
        let cause = if disk_is_tight {
            "the disk is nearly full"
        } else if sink.history.is_some() {
            "the history has reached its `max_size`"
        } else {
            "the outbox is full"
        };
        let detail = format!("{cause}, so it lost its oldest {}", counted(rows, "row"));
        tracing::warn!("sink {}: {detail}", sink.name);
        let event = Event::new(EventKind::Limit, sink.name.as_str(), detail);
        self.announce(Event { value: Some(rows as f64), ..event }, Some(index));
    }

    fn feed_sinks(&mut self) {
        self.deliveries.set_clock_synced(self.out.now.synced);
        if let Some(Err(error)) = self.readable_store().map(|store| self.deliveries.fill(store)) {
            self.fail(error);
        }
    }

    /// Goes over to another config. Its state comes through the store, just as at a restart.
    pub fn reload(&mut self, setup: Arc<Setup>) {
        self.turn(self.out.now);
        self.commit_all();
        self.renew_engine(setup);
        self.configure();
        let Some(mut store) = self.out.store.take() else {
            // The view has the sinks of the old config.
            self.failure.view = None;
            self.failure.retry_at = self.out.now.monotonic_ms;
            return;
        };
        match store.arrange(&self.setup.arrangement()).and_then(|()| self.resume(store)) {
            Ok(()) => {
                // State that an undone edit has given back has missed the time between.
                self.engine.realign(self.out.now, &mut self.out);
                self.commit();
            }
            Err(error) => self.fail(error),
        }
    }

    /// Commits with snapshots in place of journals, which another version might replay differently.
    fn commit_all(&mut self) {
        self.commit_with(true);
        // Reporting a loss makes a row of its own.
        if self.out.schedule.due().is_some() {
            self.commit_with(true);
        }
    }

    /// A clean stop. It closes no window.
    pub fn close(mut self) -> Result<(), String> {
        self.commit_all();
        if let Some(Err(error)) = self.out.store.take().map(Store::close) {
            tracing::warn!("store: its log stays until the next start, and nothing is lost: {error}");
        }
        self.failure
            .incident
            .map_or(Ok(()), |incident| Err(format!("the last commit failed: {}", incident.message)))
    }
}
