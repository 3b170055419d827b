//! What the plan knows of one stream, whatever makes it.

use std::any::Any;
use std::sync::Arc;

use jiff::tz::TimeZone;
use weir_core::window::Layout;

use super::NodePlan;
use super::spec::{Definition, SourceSpec};
use crate::report::{StreamId, StreamKind};
use crate::saved::identity::Identity;
use crate::time::TimeField;
use crate::value::columns::Columns;
use crate::value::{Row, Text};

#[derive(Clone)]
pub struct Stream {
    pub name: Text,
    pub kind: StreamKind,
    /// The streams that it reads, in the order of their names.
    pub inputs: Vec<StreamId>,
    /// The length of the longest chain of streams before it.
    pub depth: usize,
    /// The columns that some reader uses; all of them if a sink reads the stream.
    pub columns: Columns,
    /// For a source in event time, how far ahead of a synchronised clock a row may be.
    pub max_future_ms: Option<i64>,
    /// For such a source, whether a row with no time takes its arrival.
    pub is_time_optional: bool,
    /// A source's `add_columns`.
    pub added_columns: Row,
    /// These two are `None` for a source and for `weir_events`.
    pub definition: Option<Arc<dyn Definition>>,
    pub node: Option<Arc<dyn NodePlan>>,

    // Its node fills in the rest.
    /// What it is, in a line: a rule's SQL, a rollup's column.
    pub description: String,
    /// What it does, in a few words.
    pub summary: String,
    /// Its columns, if they are known before any row.
    pub names: Option<Vec<Text>>,
    /// The columns by which it keeps keys apart, as far as they have names.
    pub keys: Vec<Text>,
    /// The columns of its inputs that it uses.
    pub reads: Columns,
    /// Those of them whose absence from every row is worth a warning.
    pub needs: Vec<Text>,
    /// The same for the columns that its joins take from one certain stream.
    pub needs_from: Vec<(StreamId, Text)>,
    /// The rollups and tables that it looks at.
    pub lookups: Vec<StreamId>,
    pub event_time: bool,
    /// Where its event time comes from, if that is one place.
    pub time_field: Option<TimeField>,
    /// The boundaries at which its windows close, if they lie on a grid.
    pub closes: Option<Closes>,
    pub pace: Pace,
    /// Whether the boundaries and watermarks of its inputs matter to it.
    pub has_window: bool,
    /// Whether it needs `Step::Realign` and `Step::Finish`, and whether it can ever be due for a `Step::Tick`.
    pub has_clock: bool,
    pub has_timers: bool,
    /// Whether it needs `Step::Settle`.
    pub settles: bool,
    /// A table whose changes it acts on. It gets a `Step::Settle` after each of the table's.
    pub follows: Option<StreamId>,
    /// `None` if it has no state to save.
    pub identity: Option<Identity>,
    /// The most that its state can take.
    pub memory_bytes: usize,
    /// What its plan and its buffers take all the time.
    pub resident_bytes: usize,
    /// What it takes only while a row passes through it.
    pub passing_bytes: usize,
    /// What it takes only while it is planned, as it is again at a reload.
    pub parsing_bytes: usize,
}

/// Where a stream's windows close.
#[derive(Clone, PartialEq)]
pub struct Closes {
    pub layout: Layout,
    /// The zone on whose wall clock the layout's lattice lies, if it is not UTC.
    pub zone: Option<TimeZone>,
}

/// How the times of a stream's rows relate to the moments at which they come.
#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    /// Each comes at its own time.
    Readings,
    /// Each sums up a period, and comes just as that ends on the wall clock.
    Summaries,
    /// They may come long after their time.
    Delayed,
}

/// How many columns a node's rows have at most.
pub struct Width {
    pub columns: usize,
    /// In all the copies that it makes of one row. Copies share their values.
    pub copied: usize,
}

impl Stream {
    pub(super) fn new(name: &str, kind: StreamKind) -> Stream {
        Stream {
            name: name.into(),
            kind,
            inputs: Vec::new(),
            depth: 0,
            columns: Columns::NONE,
            max_future_ms: None,
            is_time_optional: false,
            added_columns: Row::new(),
            definition: None,
            node: None,
            description: String::new(),
            summary: String::new(),
            names: None,
            keys: Vec::new(),
            reads: Columns::NONE,
            needs: Vec::new(),
            needs_from: Vec::new(),
            lookups: Vec::new(),
            event_time: false,
            time_field: None,
            closes: None,
            pace: Pace::Readings,
            has_window: false,
            has_clock: false,
            has_timers: false,
            settles: false,
            follows: None,
            identity: None,
            memory_bytes: 0,
            resident_bytes: 0,
            passing_bytes: 0,
            parsing_bytes: 0,
        }
    }

    pub(super) fn of_source(source: &SourceSpec) -> Stream {
        let mut stream = Stream::new(&source.name.value, StreamKind::Source);
        stream.names = source.columns.as_ref().map(|columns| columns.iter().map(Text::new).collect());
        stream.added_columns = source.added_columns.clone();
        if let Some(names) = &mut stream.names {
            for (name, _) in &source.added_columns {
                if !names.contains(name) {
                    names.push(name.clone());
                }
            }
        }
        if let Some(field) = &source.time_field {
            field.want(&mut stream.columns);
            stream.summary = format!("event time from {}", field.name);
            stream.event_time = true;
            stream.time_field = Some(field.clone());
            stream.max_future_ms = Some(source.max_future_ms);
            stream.is_time_optional = source.is_time_optional;
        }
        stream
    }

    /// Its definition, if it is of this kind.
    pub fn defined_as<T: Definition>(&self) -> Option<&T> {
        (self.definition.as_deref()? as &dyn Any).downcast_ref()
    }
}
