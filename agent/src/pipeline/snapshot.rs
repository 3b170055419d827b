//! Filling the status snapshot.

use std::time::{Duration, Instant};

use weir_engine::nodes::alarm::AlarmNode;
use weir_engine::nodes::rollup::RollupNode;
use weir_engine::nodes::table::TableNode;
use weir_engine::report::TablePage;
use weir_engine::report::{Event, EventKind, RollupView, StreamCounters, StreamId};
use weir_engine::value::Row;

use super::{Pipeline, recovery};
use crate::budget::ceiling::resident_bytes;
use crate::link::wiring::Sink;
use crate::link::{self, Endpoint, LinkKind, LinkState};
use crate::observe::snapshot::{
    Clock, ConfigStatus, Counters, Health, Incident, LinkStatus, Memory, SinkStatus, Snapshot, StateMemory,
    StoreStatus, StreamStatus, Trouble,
};
use crate::observe::{Announcement, is_loss};
use crate::setup::milliseconds;

/// The counters of a sink that have fields of their own in the status.
const SENT: &str = "rows_sent";
const EXPIRED: &str = "expired";
const SET_ASIDE: &str = "set_aside";

fn counters<'a>(all: impl IntoIterator<Item = (&'a str, u64)>) -> Counters {
    all.into_iter().map(|(name, count)| (name.to_owned(), count)).collect()
}

impl Pipeline {
    /// As of the last turn, which was at `instant`. Reloads and the remote config are the caller's to add.
    pub fn snapshot(&self, links: &[link::LinkReport], instant: Instant) -> Snapshot {
        let now = self.out.now;
        let setup = &self.setup;
        let (rss_bytes, peak_rss_bytes) = resident_bytes();
        let wall_ms = |then: Instant| now.wall_ms - milliseconds(instant.saturating_duration_since(then));
        let sinks = setup.wiring.sinks.iter().enumerate();
        let streams = setup.definitions().into_iter().enumerate();
        let endpoints: Vec<_> = setup.wiring.links.iter().map(|link| link.endpoints()).collect();
        Snapshot {
            gateway: setup.config.agent.id.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            epoch: self.epoch.into(),
            taken_at: now.wall_ms,
            uptime_ms: self.uptime_ms(),
            clock: Clock { synchronised: now.synced, steps: self.clock_steps },
            config: ConfigStatus {
                path: setup.path.display().to_string(),
                loaded_at: self.configured_at,
                hash: setup.config.hash.clone(),
                ..ConfigStatus::default()
            },
            remote: None,
            memory: Memory { rss_bytes, peak_rss_bytes, ceiling_bytes: setup.ceiling.bytes() },
            store: self.store_status(),
            links: links.iter().filter_map(|link| link_status(&endpoints, link, &wall_ms)).collect(),
            streams: streams.map(|(id, definition)| self.stream_status(id, definition)).collect(),
            sinks: sinks.map(|(index, sink)| self.sink_status(index, sink, links, &wall_ms)).collect(),
            alarms: (0..setup.plan.streams().len())
                .filter_map(|id| self.engine.node(id))
                .map(AlarmNode::view)
                .collect(),
            tables: (0..setup.plan.streams().len())
                .filter_map(|id| self.engine.node(id))
                .map(TableNode::view)
                .collect(),
        }
    }

    /// Adds a problem of the status to `weir_events`.
    pub fn announce_problem(&mut self, Announcement { event, is_about_sink }: Announcement) {
        let sink = self.deliveries.index_of(&event.name).filter(|_| is_about_sink);
        self.announce(event, sink);
    }

    /// As of the last turn.
    pub fn uptime_ms(&self) -> u64 {
        self.out.now.monotonic_ms.unsigned_abs()
    }

    pub fn announce_config(&mut self, name: &str, detail: &str) {
        self.announce(Event::new(EventKind::Config, name, detail), None);
    }

    /// The period of `weir_status`, if anything reads it and the store takes rows.
    pub fn status_every(&self) -> Option<Duration> {
        self.setup.plan.status_stream().and(self.out.store.as_ref())?;
        Some(self.setup.config.agent.status_every)
    }

    /// Adds a row to `weir_status`.
    pub fn report_status(&mut self, row: &Row) {
        if let (Some(stream), Some(_)) = (self.setup.plan.status_stream(), &self.out.store) {
            self.engine.push(stream, row, None, self.out.now, &mut self.out);
        }
    }

    pub fn rollup_view(&self, target: &str, keys: std::ops::Range<usize>) -> Option<RollupView> {
        let rollup: &RollupNode = self.engine.node(self.setup.plan.stream(target)?)?;
        Some(rollup.view(&self.setup.plan, keys, self.out.now))
    }

    pub fn table_page(&self, name: &str, first: usize) -> Option<TablePage> {
        let table: &TableNode = self.engine.node(self.setup.plan.stream(name)?)?;
        Some(table.page(first, self.out.now.wall_ms))
    }

    fn store_status(&self) -> StoreStatus {
        let store = self.readable_store();
        let left_behind = store.into_iter().flat_map(recovery::left_behind);
        let left_behind = left_behind.map(|message| Incident { at: self.configured_at, message });
        let tight = store.filter(|store| store.disk_is_tight()).map(|_| Incident {
            at: self.out.now.wall_ms,
            message: "the disk is nearly full, so new rows push the oldest out".into(),
        });
        let errors = self.kept_files();
        StoreStatus {
            file_bytes: self.disk.used_bytes(),
            outbox_bytes: store.map_or(0, |store| store.outbox_bytes()),
            outbox_cap_bytes: self.setup.config.agent.outbox_bytes,
            commits: self.commits,
            failed_commits: self.failure.count,
            error: self.failure.incident.clone(),
            errors: errors.clone(),
            // Programs have always found a store that was set aside among the notices.
            notices: errors.into_iter().chain(self.notices.clone()).chain(left_behind).chain(tight).collect(),
            counters: counters([
                ("lost_polls", self.ingest.lost.polls + self.input_queue.lost()),
                ("lost_messages", self.ingest.lost.messages),
                ("redelivered_messages", self.ingest.redelivered),
                ("dropped_rows_of_removed_sinks", self.deliveries.left_behind_dropped),
            ]),
        }
    }

    fn stream_status(&self, id: StreamId, definition: String) -> StreamStatus {
        let stream = &self.setup.plan.streams()[id];
        let activity = &self.out.streams[id].activity;
        let counts = self.engine.counters(id);
        let limit_hits = counts.limit_hits();
        // Every field is named, so that a new counter does not compile until it is in the status.
        let StreamCounters {
            rows_in,
            rows_out,
            failed,
            late,
            future,
            undated,
            dated_1970,
            invalid_values,
            evicted_keys,
            dropped_values,
            released_early,
            waits_expired,
            skipped_windows,
            clock_resets,
            dropped_pairs,
            unjoined,
            first_unjoined: _,
            last_failure,
        } = counts;
        let details = [
            ("future", future),
            ("undated", undated),
            ("dated_1970", dated_1970),
            ("invalid_values", invalid_values),
            ("evicted_keys", evicted_keys),
            ("dropped_values", dropped_values),
            ("released_early", released_early),
            ("waits_expired", waits_expired),
            ("skipped_windows", skipped_windows),
            ("dropped_pairs", dropped_pairs),
            ("unjoined", unjoined),
            ("clock_resets", clock_resets),
            ("oversized", activity.oversized),
        ];
        StreamStatus {
            name: stream.name.to_string(),
            kind: stream.kind,
            definition,
            inputs: self.setup.stream_names(&stream.inputs),
            lookups: self.setup.stream_names(&stream.lookups),
            rows_in,
            rows_out,
            late,
            failed,
            dropped: future + activity.oversized,
            limit_hits,
            last_row_at: activity.last_row_at,
            last_failure: last_failure
                .zip(activity.troubled_at)
                .map(|(message, at)| Incident { at, message }),
            last_trouble_at: activity.troubled_at,
            memory: self.state_memory(id),
            counters: counters(details.into_iter().filter(|(_, count)| *count > 0)),
        }
    }

    fn state_memory(&self, id: StreamId) -> Option<StateMemory> {
        let cap_bytes = self.setup.plan.streams()[id].memory_bytes as u64;
        if cap_bytes > 0 {
            return Some(StateMemory { used_bytes: self.engine.state_bytes(id) as u64, cap_bytes });
        }
        self.ingest.subscribers().find(|subscriber| subscriber.stream == id)?.memory()
    }

    fn sink_status(
        &self,
        index: usize,
        sink: &Sink,
        links: &[link::LinkReport],
        wall_ms: WallMs,
    ) -> SinkStatus {
        let delivery = &self.deliveries.sinks[index];
        let store = self.readable_store();
        let mut status = SinkStatus {
            name: sink.name.clone(),
            kind: sink.kind.clone(),
            address: sink.address.clone(),
            inputs: self.setup.stream_names(self.setup.plan.sink_streams(&sink.name)),
            dropped: delivery.dropped,
            ..SinkStatus::default()
        };
        if sink.history.is_some() {
            let (rows, bytes) = store.map_or((0, 0), |store| store.history_size(index));
            let state = if self.out.store.is_some() { LinkState::Up } else { LinkState::Down };
            let last_error = self.failure.incident.clone();
            status.health = Health { state, changed_at: self.configured_at, last_error, ..Health::default() };
            status.sent = delivery.kept;
            status.counters =
                counters([("rows_kept", rows), ("bytes_kept", bytes), ("rows_expired", delivery.expired)]);
            if let Some(trouble) = self.expired_for_history(index) {
                status.counters.insert(EXPIRED.into(), trouble.count);
                status.health.troubles.insert(EXPIRED.into(), trouble);
            }
            return status;
        }
        if let Some(link) = links.iter().find(|link| link.kind == LinkKind::Sink && link.name == sink.name) {
            status.health = health(link, wall_ms);
            status.counters = link_counters(link);
            status.sent = status.counters.remove(SENT).unwrap_or(0);
            status.set_aside = status.counters.remove(SET_ASIDE).unwrap_or(0);
            status.health.troubles.remove(SET_ASIDE);
        }
        if let Some(store) = store {
            let backlog = store.backlog(index);
            let first = backlog.start.max(delivery.first_waiting());
            status.backlog_rows = backlog.end.saturating_sub(first);
            status.backlog_bytes = store.backlog_bytes(index);
            status.backlog_wait_ms = delivery.wait_ms(first, self.out.now.monotonic_ms);
            status.oldest_row_at = store.time_at(index, first);
            let rate = self.outage_bytes_an_hour(index);
            // Dropping frees a chunk at a time, and that room is no reserve.
            let is_dropping = delivery.dropped > 0 && store.outbox_is_full();
            let room_bytes = if is_dropping { 0 } else { store.outbox_room_bytes() };
            status.outage_hours_left = (rate >= 1.0).then(|| room_bytes as f64 / rate);
        }
        status
    }

    fn expired_for_history(&self, index: usize) -> Option<Trouble> {
        let outputs = self.out.streams.iter();
        let own = outputs.filter(|output| output.history_expires.is_some_and(|(sink, _)| sink == index));
        let expired = own.map(|output| &output.activity).filter(|activity| activity.expired > 0);
        Some(Trouble {
            at: expired.clone().map(|activity| activity.expired_at).max()?,
            count: expired.map(|activity| activity.expired).sum(),
            detail: None,
        })
    }

    /// A dead uplink stops every sink that uses the network, and they fill one outbox.
    fn outage_bytes_an_hour(&self, index: usize) -> f64 {
        let sinks = &self.setup.wiring.sinks;
        let is_remote = |sink: usize| sinks[sink].uses_network;
        let stopped =
            (0..sinks.len()).filter(|other| *other == index || is_remote(index) && is_remote(*other));
        stopped
            .map(|sink| self.deliveries.sinks[sink].fill_rate.bytes_an_hour(self.out.now.monotonic_ms))
            .sum()
    }
}

type WallMs<'a> = &'a dyn Fn(Instant) -> i64;

fn health(link: &link::LinkReport, wall_ms: WallMs) -> Health {
    let last_error = link.last_error.clone().map(|(at, message)| Incident { at: wall_ms(at), message });
    let mut health =
        Health { state: link.state, changed_at: wall_ms(link.since), last_error, ..Health::default() };
    for counter in &link.counters {
        if counter.count > 0 && (counter.detail.is_some() || is_loss(counter.name)) {
            let at = wall_ms(counter.moved_at);
            let trouble = Trouble { count: counter.count, at, detail: counter.detail.clone() };
            health.troubles.insert(counter.name.into(), trouble);
        }
    }
    health
}

fn link_counters(link: &link::LinkReport) -> Counters {
    counters(link.counters.iter().map(|counter| (counter.name, counter.count)))
}

fn link_status(endpoints: &[Vec<Endpoint>], link: &link::LinkReport, wall_ms: WallMs) -> Option<LinkStatus> {
    let is_own = |endpoint: &&Endpoint| endpoint.kind == link.kind && endpoint.name == link.name;
    let (endpoint, of_task) = endpoints.iter().find_map(|all| Some((all.iter().find(is_own)?, all)))?;
    let bus = of_task.first().filter(|first| first.kind == LinkKind::Bus && link.kind == LinkKind::Device);
    Some(LinkStatus {
        name: link.name.clone(),
        kind: link.kind,
        address: endpoint.address.clone(),
        bus: bus.map(|bus| bus.name.clone()),
        streams: endpoint.streams.clone(),
        health: health(link, wall_ms),
        last_reading_at: link.last_reading.map(wall_ms),
        counters: link_counters(link),
    })
}
