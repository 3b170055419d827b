//! The one snapshot behind `weir status`, the page, `/metrics` and `/healthz`.
//!
//! Its field names are the JSON of `weir status --json`, so they are a promise. Instants (`*_at`) are
//! epoch milliseconds, and counters run from the start of the process. No field may hold a secret.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
pub use weir_engine::report::{AlarmView, StreamKind, TableView};

pub use crate::fleet::status::RemoteStatus;
pub use crate::link::{LinkKind, LinkState};

/// Counts that only some links, streams or sinks have, under names in snake case.
pub type Counters = BTreeMap<String, u64>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Snapshot {
    pub gateway: String,
    pub version: String,
    pub epoch: u64,
    pub taken_at: i64,
    pub uptime_ms: u64,
    pub clock: Clock,
    pub config: ConfigStatus,
    /// Null without `[remote]`.
    pub remote: Option<RemoteStatus>,
    pub memory: Memory,
    pub store: StoreStatus,
    pub links: Vec<LinkStatus>,
    /// Every stream comes after those that it reads.
    pub streams: Vec<StreamStatus>,
    pub sinks: Vec<SinkStatus>,
    pub alarms: Vec<AlarmView>,
    pub tables: Vec<TableView>,
}

/// Something that went wrong, and when.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Incident {
    pub at: i64,
    pub message: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Clock {
    pub synchronised: bool,
    pub steps: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ConfigStatus {
    pub path: String,
    pub loaded_at: i64,
    /// Of its files, without their secrets.
    pub hash: String,
    /// Reloads that were applied.
    pub reloads: u64,
    /// Why the latest reload was refused. One that succeeds clears it.
    pub reload_error: Option<Incident>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    pub rss_bytes: u64,
    pub peak_rss_bytes: u64,
    pub ceiling_bytes: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StoreStatus {
    pub file_bytes: u64,
    pub outbox_bytes: u64,
    pub outbox_cap_bytes: u64,
    pub commits: u64,
    pub failed_commits: u64,
    /// Set while commits fail.
    pub error: Option<Incident>,
    /// What needs a person, such as state that could not be read. Each is an error in the health.
    pub errors: Vec<Incident>,
    /// What the store did by itself that a user should know, such as setting a damaged file aside.
    pub notices: Vec<Incident>,
    pub counters: Counters,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Health {
    pub state: LinkState,
    /// When `state` last changed.
    pub changed_at: i64,
    /// Stays after a recovery.
    pub last_error: Option<Incident>,
    /// The counters that have moved and stand for a loss, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub troubles: BTreeMap<String, Trouble>,
}

/// A counter of a link that stands for a loss.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Trouble {
    pub count: u64,
    /// When it last moved.
    pub at: i64,
    /// The latest cause, if the link raised it as a problem.
    pub detail: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LinkStatus {
    /// Unique within its kind.
    pub name: String,
    pub kind: LinkKind,
    /// Where it connects, without credentials.
    pub address: String,
    /// The bus that a device is on.
    pub bus: Option<String>,
    /// The source streams that it feeds.
    pub streams: Vec<String>,
    pub health: Health,
    pub last_reading_at: Option<i64>,
    pub counters: Counters,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StreamStatus {
    pub name: String,
    pub kind: StreamKind,
    /// A rule's SQL, a source's topics or poll period, a rollup's column and interval.
    pub definition: String,
    /// The streams that it reads.
    pub inputs: Vec<String>,
    /// The tables and rollups in which it looks things up.
    #[serde(default)]
    pub lookups: Vec<String>,
    pub rows_in: u64,
    pub rows_out: u64,
    pub late: u64,
    /// Undecodable messages, and rows that failed evaluation.
    pub failed: u64,
    /// Rows that a limit kept out or threw away.
    pub dropped: u64,
    /// How often the memory cap evicted a key, released a row early or dropped a value.
    pub limit_hits: u64,
    pub last_row_at: Option<i64>,
    /// The cause, with a sample of the input.
    pub last_failure: Option<Incident>,
    /// When anything last went wrong in it.
    pub last_trouble_at: Option<i64>,
    /// Only where the stream holds state.
    pub memory: Option<StateMemory>,
    pub counters: Counters,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct StateMemory {
    pub used_bytes: u64,
    pub cap_bytes: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SinkStatus {
    pub name: String,
    /// The sink's `type`.
    pub kind: String,
    /// Where rows go, without credentials or a query string.
    pub address: String,
    /// The streams that it takes, with patterns resolved.
    pub inputs: Vec<String>,
    pub health: Health,
    /// Rows that the receiver accepted.
    pub sent: u64,
    /// Rows lost to a full outbox or disk.
    pub dropped: u64,
    /// Rows that the receiver refused for good, or that could never fit its limits.
    pub set_aside: u64,
    pub backlog_rows: u64,
    pub backlog_bytes: u64,
    /// How long, at least, the oldest row has been queued since its commit or the agent's start.
    pub backlog_wait_ms: u64,
    /// The time of the oldest row still queued.
    pub oldest_row_at: Option<i64>,
    /// How long an outage the outbox can still take at the recent rate. None while nothing flows,
    /// and 0 while rows are dropped.
    pub outage_hours_left: Option<f64>,
    pub counters: Counters,
}
