//! What the planner needs from a config. Durations are in milliseconds and sizes in bytes.
//!
//! The planner checks what needs the whole picture: names used twice, unknown streams, patterns,
//! cycles, SQL, schemas, and caps that are too small.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::{NodePlan, Planner, Stream};
use crate::config::item::{Item, Parsed, Section};
use crate::diagnostic::{Diagnostic, Located, Place};
use crate::report::StreamKind;
use crate::time::{TimeField, TimeFormat};
use crate::value::{Row, Value};

/// The built-in stream of link changes, breaches, limits and clock steps.
pub const EVENTS_STREAM: &str = "weir_events";
/// The built-in stream of the agent's health. A plan has it only if something names it.
pub const STATUS_STREAM: &str = "weir_status";
pub const STATUS_COLUMNS: [&str; 10] = [
    "health",
    "problems",
    "version",
    "config",
    "remote_version",
    "uptime_s",
    "rss_bytes",
    "backlog_rows",
    "oldest_s",
    "alarms",
];

const DEFAULT_MAX_FUTURE_MS: i64 = 60_000;
const MAX_ADDED_COLUMNS: usize = 64;

#[derive(Clone, Default)]
pub struct Spec {
    pub sources: Vec<SourceSpec>,
    /// In the order of [`crate::nodes::KINDS`].
    pub nodes: Vec<Arc<dyn Definition>>,
    pub sinks: Vec<SinkSpec>,
    /// For `var()`.
    pub variables: BTreeMap<String, Value>,
    /// Planning gives up as soon as the plan takes more memory than this.
    pub max_plan_bytes: Option<u64>,
}

/// A node as the config defines it.
pub trait Definition: Any + Send + Sync {
    /// The streams that it makes. `earlier` has the sources and the rules, for one that makes a stream
    /// for each match of a pattern.
    fn declare(&self, earlier: &[String], warnings: &mut Vec<Diagnostic>) -> Parsed<Vec<Declaration>>;

    /// Plans one of them, and fills in what others must know of it. Its inputs have been planned.
    fn plan(&self, stream: &mut Stream, planner: &mut Planner) -> Parsed<Arc<dyn NodePlan>>;
}

pub struct Declaration {
    pub name: Located<String>,
    pub kind: StreamKind,
    /// The streams and patterns that it reads.
    pub from: Vec<Located<String>>,
    /// Names that are further inputs if they are streams, and are only looked up if they are tables.
    pub joins: Vec<Located<String>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SourceSpec {
    pub name: Located<String>,
    /// Set for event time.
    pub time_field: Option<TimeField>,
    /// The format leaves the time out of some rows, and those take their arrival.
    pub is_time_optional: bool,
    /// Under `weir run`, how far ahead of a synchronised clock a row's own time may be.
    pub max_future_ms: i64,
    /// Every column, where the config fixes them, so that a slip in a rule can be pointed out.
    pub columns: Option<Vec<String>>,
    /// For each row that has no value of its own in them.
    pub added_columns: Row,
}

impl SourceSpec {
    /// The keys that every source has.
    pub const KEYS: &[&str] =
        &["type", "time_field", "time_format", "time_zone", "max_future", "add_columns"];

    pub fn read(section: &Section, columns: Option<Vec<String>>) -> Parsed<SourceSpec> {
        SourceSpec::read_with_time(section, columns, None)
    }

    /// `usual_time` is the column in which the source's format gives epoch milliseconds, if it has one.
    pub fn read_with_time(
        section: &Section,
        columns: Option<Vec<String>>,
        usual_time: Option<&str>,
    ) -> Parsed<SourceSpec> {
        let mut format = TimeFormat::default();
        if let Some(item) = section.get("time_format") {
            format = format.with_format(&item.text()?).map_err(|error| error.at(&item.place))?;
        }
        if let Some(item) = section.get("time_zone") {
            format = format.with_zone(&item.text()?).map_err(|error| error.at(&item.place))?;
        }
        let name = section.optional("time_field", Item::nonempty_text)?;
        if name.is_none() {
            section.refuse(&["time_format", "time_zone"], "needs a `time_field`")?;
        }
        let name = name.or(usual_time.map(String::from));
        if name.is_none() {
            section.refuse(&["max_future"], "needs a `time_field`")?;
        }
        Ok(SourceSpec {
            name: section.item.located_name()?,
            is_time_optional: name.is_some() && name.as_deref() == usual_time,
            time_field: name.map(|name| TimeField { name: name.as_str().into(), format }),
            max_future_ms: section.or("max_future", DEFAULT_MAX_FUTURE_MS, Item::duration_ms)?,
            columns,
            added_columns: section.or("add_columns", Row::new(), read_added_columns)?,
        })
    }
}

fn read_added_columns(item: &Item) -> Parsed<Row> {
    let entries = item.entries()?;
    if let Some(entry) = entries.get(MAX_ADDED_COLUMNS) {
        return Err(entry.key_place.error(format!("a source can add {MAX_ADDED_COLUMNS} columns at most")));
    }
    entries.iter().map(|entry| Ok((entry.key.as_str(), entry.scalar()?))).collect()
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
