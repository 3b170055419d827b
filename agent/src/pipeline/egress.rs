//! Where the engine's rows go: to the store, and to whoever watches.

use std::collections::HashMap;
use std::fmt::Display;
use std::time::Duration;

use weir_engine::json;
use weir_engine::report::{StreamId, StreamKind};
use weir_engine::run::{Output, Stamp};
use weir_engine::time::Now;
use weir_engine::units::format_size;
use weir_engine::value::{Row, Text};

use super::row_size;
use super::schedule::Schedule;
use crate::budget::rows::max_row_bytes;
use crate::link::expiry::{Expiry, Moment, RowTime};
use crate::observe::Taps;
use crate::rate_limit::{RateLimit, TokenBucket};
use crate::setup::{Setup, milliseconds};
use crate::store::{self, NewRow, Retention, Store};

const TROUBLE_LINES: RateLimit = RateLimit { burst: 1, period_ms: 60_000 };
const MAX_LOGGED_ROW_BYTES: usize = 1900;

/// What the status knows of a stream beside the engine's counters.
#[derive(Clone, Default)]
pub struct StreamActivity {
    pub last_row_at: Option<i64>,
    pub troubled_at: Option<i64>,
    /// Rows too large for the outbox.
    pub oversized: u64,
    /// Rows that its history sink left out as older than `expires`, and when that last happened.
    pub expired: u64,
    pub expired_at: i64,
    trouble_lines: TokenBucket,
}

pub struct StreamOutput {
    name: Text,
    kind: StreamKind,
    /// The shortest `max_delay` of its sinks, if it has any.
    max_delay_ms: Option<i64>,
    /// The index of its history sink, if that has an `expires`. Other sinks judge rows as they send them.
    pub history_expires: Option<(usize, Duration)>,
    /// Its subscriber shows this stream's rows to watchers, with the columns that no reader uses.
    pub is_shown_whole: bool,
    pub activity: StreamActivity,
}

impl StreamOutput {
    /// The history sink for which a new row is too old, if any. The row is counted.
    fn expired_for(&mut self, stamp: Stamp, now: Now) -> Option<usize> {
        let (sink, expires) = self.history_expires?;
        let moment = Moment { wall_ms: now.wall_ms, monotonic_ms: now.monotonic_ms };
        let time = RowTime { ts: stamp.ms, is_unsynced: stamp.unsynced, is_inherited: false };
        if Expiry::of_new_rows(expires, moment, now.synced).deadline_ms(time).is_some() {
            return None;
        }
        self.activity.expired += 1;
        self.activity.expired_at = now.wall_ms;
        Some(sink)
    }
}

pub struct Egress {
    /// `None` while commits fail.
    pub store: Option<Store>,
    /// The engine's output cannot fail, so an error waits here until its call returns.
    pub error: Option<store::Error>,
    pub schedule: Schedule,
    pub taps: Taps,
    pub streams: Vec<StreamOutput>,
    pub now: Now,
    /// The sink that the current event is about, which must not be fed it.
    pub subject: Option<usize>,
    max_row_bytes: usize,
    json: Vec<u8>,
}

impl Egress {
    pub fn new(now: Now) -> Egress {
        Egress {
            store: None,
            error: None,
            schedule: Schedule::default(),
            taps: Taps::default(),
            streams: Vec::new(),
            now,
            subject: None,
            max_row_bytes: 0,
            json: Vec::new(),
        }
    }

    pub fn configure(&mut self, setup: &Setup) {
        let mut tallies: HashMap<_, _> = self.streams.drain(..).map(|old| (old.name, old.activity)).collect();
        self.streams.extend(setup.plan.streams().iter().map(|stream| StreamOutput {
            name: stream.name.clone(),
            kind: stream.kind,
            max_delay_ms: None,
            history_expires: None,
            is_shown_whole: false,
            activity: tallies.remove(&stream.name).unwrap_or_default(),
        }));
        for sink in &setup.wiring.sinks {
            for &stream in setup.plan.sink_streams(&sink.name) {
                let shortest = self.streams[stream].max_delay_ms.get_or_insert(i64::MAX);
                *shortest = milliseconds(sink.max_delay).min(*shortest);
            }
        }
        for (output, destinations) in self.streams.iter_mut().zip(setup.arrangement().streams) {
            let Some(Retention { sink, .. }) = destinations.history else { continue };
            let expires = setup.wiring.sinks[sink].expires.as_ref();
            output.history_expires = expires.map(|expires| (sink, expires.value));
        }
        self.taps.set_streams(self.streams.iter().map(|output| (output.name.as_str(), output.kind)));
        match setup.config.agent.listen {
            Some(_) => self.taps.latest.get_or_insert_default().configure(&setup.plan, &setup.wiring),
            None => self.taps.latest = None,
        }
        self.schedule.interval_ms = milliseconds(setup.config.agent.commit_interval);
        self.max_row_bytes = max_row_bytes(&setup.wiring);
    }

    /// Time never runs back, though input can be stamped just before the previous turn's end.
    pub fn advance(&mut self, now: Now) -> Now {
        let behind = (self.now.monotonic_ms - now.monotonic_ms).max(0);
        self.now = Now { wall_ms: now.wall_ms + behind, monotonic_ms: now.monotonic_ms + behind, ..now };
        self.now
    }

    /// A write has failed, or the rows that wait have reached their budget.
    pub fn needs_commit(&self) -> bool {
        self.error.is_some()
            || self.store.as_ref().is_some_and(|store| self.schedule.bytes >= store.commit_budget_bytes())
    }

    /// Shows a row to whoever watches, unless it is too large.
    pub fn show(&mut self, stream: StreamId, ts: i64, row: &Row) {
        if self.taps.wants(stream) && row_size::fits(row, self.max_row_bytes) {
            self.taps.show(stream, ts, row);
        }
    }

    fn keep(&mut self, stream: StreamId, stamp: Stamp, row: &Row, max_delay_ms: i64) {
        let (Some(store), None) = (&mut self.store, &self.error) else { return };
        if !row_size::fits(row, self.max_row_bytes) {
            store.skip(stream);
            self.schedule.change(self.now.monotonic_ms);
            self.streams[stream].activity.oversized += 1;
            let limit = format_size(self.max_row_bytes as u64);
            return self.trouble(stream, &format_args!("a row is dropped, since it is over {limit} as JSON"));
        }
        self.json.clear();
        json::write_row(&mut self.json, row);
        self.schedule.row(self.now.monotonic_ms, max_delay_ms, self.json.len());
        let values = str::from_utf8(&self.json).expect("JSON is UTF-8");
        let now = self.now;
        let output = &mut self.streams[stream];
        let subject = self.subject.filter(|_| output.kind == StreamKind::Events);
        let except = subject.or_else(|| output.expired_for(stamp, now));
        self.error = store
            .append(NewRow { stream, ts: stamp.ms, unsynced: stamp.unsynced, values, now, except })
            .err();
    }
}

fn row_for_log(row: &Row) -> String {
    if !row_size::fits(row, MAX_LOGGED_ROW_BYTES) {
        return format!("a long row of {} columns", row.len());
    }
    let mut text = Vec::new();
    json::write_row(&mut text, row);
    String::from_utf8_lossy(&text).into()
}

impl Output for Egress {
    fn row(&mut self, stream: StreamId, stamp: Stamp, row: &Row) {
        let output = &mut self.streams[stream];
        output.activity.last_row_at = Some(self.now.wall_ms);
        let max_delay_ms = output.max_delay_ms;
        tracing::trace!("{} {}: {}", output.kind.word(), output.name, row_for_log(row));
        if !output.is_shown_whole {
            self.show(stream, stamp.ms, row);
        }
        if let Some(max_delay_ms) = max_delay_ms {
            self.keep(stream, stamp, row, max_delay_ms);
        }
    }

    fn doubt(&mut self, stream: StreamId, message: &dyn Display) {
        self.trouble(stream, message);
    }

    fn trouble(&mut self, stream: StreamId, message: &dyn Display) {
        let StreamOutput { name, kind, activity, .. } = &mut self.streams[stream];
        activity.troubled_at = Some(self.now.wall_ms);
        // Checked here as well as in the logger, so that a flood of bad rows is not even formatted.
        if activity.trouble_lines.take(TROUBLE_LINES, self.now.monotonic_ms) {
            tracing::warn!("{} {name}: {message}", kind.word());
        } else {
            tracing::debug!("{} {name}: {message}", kind.word());
        }
    }
}
