//! What the engine tells the outside about itself: events, counters and the rollups' rings.

use serde::{Deserialize, Serialize};
use weir_core::interval::Thresholds;

use crate::value::{Row, Text, Value};

/// A stream's index in the plan. It can change at a reload, so the store uses names.
pub type StreamId = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StreamKind {
    Source,
    Rule,
    Rollup,
    /// Built in: `weir_events` and `weir_status`.
    Events,
    Table,
    Alarm,
}

impl StreamKind {
    pub fn word(self) -> &'static str {
        match self {
            StreamKind::Source => "source",
            StreamKind::Rule => "rule",
            StreamKind::Rollup => "rollup",
            StreamKind::Events => "events",
            StreamKind::Table => "table",
            StreamKind::Alarm => "alarm",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    Up,
    Down,
    Threshold,
    Limit,
    ClockStep,
    /// A problem of the status.
    Problem,
    /// The outcome of a write to a device.
    Write,
    /// A reload was refused, or a remote config has had an outcome.
    Config,
}

/// A row of `weir_events`.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub kind: EventKind,
    /// The link, device, rollup or rule.
    pub name: Text,
    pub detail: Text,
    pub limit: Option<f64>,
    pub value: Option<f64>,
    /// For a breach in a rollup with `by`, the key columns.
    pub key: Row,
}

impl Event {
    pub fn new(kind: EventKind, name: impl Into<Text>, detail: impl Into<Text>) -> Event {
        Event { kind, name: name.into(), detail: detail.into(), limit: None, value: None, key: Row::new() }
    }

    pub fn to_row(&self) -> Row {
        let kind = match self.kind {
            EventKind::Up => "up",
            EventKind::Down => "down",
            EventKind::Threshold => "threshold",
            EventKind::Limit => "limit",
            EventKind::ClockStep => "clock_step",
            EventKind::Problem => "problem",
            EventKind::Write => "write",
            EventKind::Config => "config",
        };
        let mut row = Row::new();
        row.push("kind", Value::text(kind));
        row.push("name", Value::Text(self.name.clone()));
        row.push("detail", Value::Text(self.detail.clone()));
        for (name, figure) in [("limit", self.limit), ("value", self.value)] {
            row.extend(figure.map(|figure| (name, Value::float(figure))));
        }
        for (name, value) in &self.key {
            // A key column called `name` or `kind` must not hide the event's own.
            let taken = ["kind", "name", "detail", "limit", "value"].contains(&name.as_str());
            row.push(if taken { format!("key_{name}").into() } else { name.clone() }, value.clone());
        }
        row
    }
}

/// What has happened in one stream since the agent started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StreamCounters {
    pub rows_in: u64,
    pub rows_out: u64,
    /// Rows that failed evaluation or a schema, or lacked the time that a window needs.
    pub failed: u64,
    /// Rows whose windows had all closed.
    pub late: u64,
    /// Rows set aside for being over `max_future` ahead.
    pub future: u64,
    /// Rows whose `time_field` was missing or unreadable.
    pub undated: u64,
    /// Rows whose time is that of a clock never set, or of seconds read as milliseconds.
    pub dated_1970: u64,
    /// Values that an aggregate or a rollup skipped: text, NaN, a failing argument.
    pub invalid_values: u64,
    /// At the memory cap: keys evicted, or groups emitted early.
    pub evicted_keys: u64,
    /// At the memory cap: values or rows dropped from a window or a collection.
    pub dropped_values: u64,
    /// At the memory cap: rows that waited for LEAD or for `reorder`, and went on early.
    pub released_early: u64,
    /// LEAD rows released by `max_wait`.
    pub waits_expired: u64,
    /// Empty results left out after a jump in time.
    pub skipped_windows: u64,
    /// How often an event clock that a wrong time had set ahead was put back.
    pub clock_resets: u64,
    /// Pairs of a window's join that were left out, past the limit for one window.
    pub dropped_pairs: u64,
    /// Rows whose key a joined table lacked, and the first such key.
    pub unjoined: u64,
    pub first_unjoined: Option<String>,
    /// Why the latest row failed, cut to a line.
    pub last_failure: Option<String>,
}

impl StreamCounters {
    /// How often the memory cap has made results inexact.
    pub fn limit_hits(&self) -> u64 {
        self.evicted_keys + self.dropped_values + self.released_early + self.dropped_pairs
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RollupEncoding {
    None,
    Bounds,
    Arle,
}

/// How much a table holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TableView {
    pub name: String,
    pub key: Vec<String>,
    /// A key that is in both parts counts in each.
    pub file_rows: u64,
    pub stream_rows: u64,
}

/// Some rows of a table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TablePage {
    /// In JSON Lines.
    pub lines: String,
    /// Where the next page starts, if there may be one.
    pub next: Option<usize>,
}

/// What an alarm has active.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AlarmView {
    pub name: String,
    /// How many keys are active, and how many have a timer running.
    pub active: u64,
    pub waiting: u64,
    /// The first of the active keys.
    pub keys: Vec<ActiveKey>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ActiveKey {
    /// The `by` columns as text, cut short; empty without `by`.
    pub key: std::collections::BTreeMap<String, String>,
    pub since_at: i64,
}

impl ActiveKey {
    /// Such as `device=pump_b, site=north`.
    pub fn label(&self) -> String {
        let parts: Vec<_> = self.key.iter().map(|(column, value)| format!("{column}={value}")).collect();
        parts.join(", ")
    }
}

/// A rollup's settings and its rings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RollupView {
    pub input: String,
    pub value_column: String,
    pub target: String,
    pub encoding: RollupEncoding,
    pub tolerance: f64,
    pub interval_ms: i64,
    pub intervals: usize,
    pub thresholds: Thresholds,
    /// The sinks that read the raw rows, and those that read the rollup's.
    pub input_sinks: Vec<String>,
    pub target_sinks: Vec<String>,
    /// How many keys there are. `rings` holds only the page that was asked for.
    pub keys: usize,
    pub rings: Vec<RingView>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RingView {
    /// The `by` columns; empty without `by`.
    pub key: serde_json::Map<String, serde_json::Value>,
    /// Newest first, without the empty ones.
    pub intervals: Vec<IntervalView>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IntervalView {
    /// 0 is the open interval.
    pub number: u64,
    pub start: i64,
    pub events_per_second: f64,
    pub count: u64,
    pub sum: f64,
    pub min: f64,
    pub max: f64,
    pub avg: f64,
    /// The earliest and latest of the rows' own timestamps.
    pub earliest: i64,
    pub latest: i64,
    /// Of `min`, `max`, `avg` and `count`.
    pub breaches: Vec<String>,
}
