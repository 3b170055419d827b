//! What the planner needs from a config. Durations are in milliseconds and sizes in bytes.
//!
//! The planner checks what needs the whole picture: names used twice, unknown streams, patterns,
//! cycles, SQL, schemas, and caps that are too small.

use crate::diagnostic::{Located, Place};
use crate::time::TimeField;

pub use weir_core::interval::Thresholds;

/// The built-in stream of link changes, breaches, limits and clock steps.
pub const EVENTS_STREAM: &str = "weir_events";

pub const DEFAULT_STATE_BYTES: usize = 1 << 20;
pub const DEFAULT_LATE_TOLERANCE_MS: i64 = 2_000;
pub const DEFAULT_MAX_FUTURE_MS: i64 = 60_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spec {
    pub sources: Vec<SourceSpec>,
    pub rules: Vec<RuleSpec>,
    pub rollups: Vec<RollupSpec>,
    pub sinks: Vec<SinkSpec>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SourceSpec {
    pub name: Located<String>,
    /// Set for event time.
    pub time_field: Option<TimeField>,
    /// Under `weir run`, how far ahead of a synchronised clock a row's own time may be.
    pub max_future_ms: i64,
    /// Every column, where the config fixes them, so that a slip in a rule can be pointed out.
    pub columns: Option<Vec<String>>,
}

/// A column and its type as written, such as `f64?`.
pub type DeclaredColumn = (Located<String>, Located<String>);

#[derive(Clone, Debug, PartialEq)]
pub struct RuleSpec {
    pub name: Located<String>,
    /// The place covers the TOML string with its quotes.
    pub sql: Located<String>,
    pub memory_bytes: usize,
    pub schema: Option<Located<Vec<DeclaredColumn>>>,
    pub late_tolerance_ms: i64,
    /// In event time, the silence after which windows close as if the clock had run on.
    /// `idle_close = true` is 0.
    pub idle_close_ms: Option<i64>,
    pub max_wait_ms: Option<i64>,
}

impl RuleSpec {
    /// A rule with the defaults of a config.
    pub fn new(name: Located<String>, sql: Located<String>) -> RuleSpec {
        RuleSpec {
            name,
            sql,
            memory_bytes: DEFAULT_STATE_BYTES,
            schema: None,
            late_tolerance_ms: DEFAULT_LATE_TOLERANCE_MS,
            idle_close_ms: None,
            max_wait_ms: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    None,
    Bounds,
    Arle,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RollupSpec {
    /// A stream or a pattern.
    pub from: Located<String>,
    pub target: Option<Located<String>>,
    /// Above zero.
    pub interval_ms: i64,
    /// Above zero.
    pub intervals: usize,
    pub time_column: String,
    pub value_column: String,
    pub encoding: Encoding,
    /// A percentage from 0 to 100.
    pub tolerance: f64,
    pub thresholds: Thresholds,
    pub by: Vec<String>,
    pub memory_bytes: usize,
}

impl RollupSpec {
    /// A rollup with the defaults of a config.
    pub fn new(from: Located<String>) -> RollupSpec {
        RollupSpec {
            from,
            target: None,
            interval_ms: 60_000,
            intervals: 10,
            time_column: "timestamp".into(),
            value_column: "value".into(),
            encoding: Encoding::None,
            tolerance: 0.0,
            thresholds: Thresholds::default(),
            by: Vec::new(),
            memory_bytes: DEFAULT_STATE_BYTES,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct SinkSpec {
    pub name: String,
    /// Streams and patterns.
    pub from: Vec<Located<String>>,
    /// For a history sink, its partition in milliseconds and how many it keeps.
    pub retention: Option<(i64, u64)>,
}

/// A text from an argument, with `label` standing for its file in messages.
pub fn argument(label: &str, text: &str) -> Located<String> {
    Located { value: text.into(), place: Place::whole(label, text) }
}

pub fn is_pattern(name: &str) -> bool {
    name.contains('*')
}

/// Whether `name` fits `pattern`, in which `*` stands for any run of characters.
pub fn matches_pattern(pattern: &str, name: &str) -> bool {
    let Some((first, others)) = pattern.split_once('*') else { return pattern == name };
    let (middle, last) = others.rsplit_once('*').unwrap_or(("", others));
    let between = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    between.is_some_and(|text| {
        middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1)).is_some()
    })
}
