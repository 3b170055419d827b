//! Turns a [`Spec`] into checked streams in order of flow, each with its node's plan and its memory.

mod graph;
mod guard;
mod room;
mod sinks;
pub mod spec;
mod stream;
mod variables;

use std::any::Any;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

pub use self::graph::empty_pattern;
pub use self::guard::{Guard, Span};
use self::room::Room;
use self::spec::Spec;
pub use self::stream::{Closes, Pace, Stream, Width};
pub use self::variables::Variables;
use crate::diagnostic::{Diagnostic, Place};
use crate::node::Node;
use crate::report::{StreamId, StreamKind};
use crate::saved::journal::JOURNAL_BUDGET_BYTES;
use crate::value::Text;
use crate::value::columns::Columns;
use crate::value::costs::COLUMN_BYTES;
use crate::value::limits::MAX_COLUMNS;

/// `"a":1,` in a message.
const SHORTEST_COLUMN_BYTES: usize = 6;
/// Room for the columns of a topic, or of an event.
const ADDED_COLUMNS: usize = 256;

/// A node, compiled.
pub trait NodePlan: Any + Send + Sync {
    /// A node with no state yet. `seed` starts its random functions.
    fn start(self: Arc<Self>, seed: u64) -> Box<dyn Node>;

    /// How many columns its rows have at most, given the same for its inputs.
    fn width(&self, input_columns: usize) -> Width;

    /// Whether it has no state, and each of its rows is a part of one row that it was given.
    fn is_filter(&self) -> bool {
        false
    }

    /// The rows that it need not be given.
    fn guard(&self) -> Option<Guard> {
        None
    }
}

/// What a node can see while it is planned.
pub struct Planner<'a> {
    pub id: StreamId,
    /// Every stream. Those that have not been planned yet have only their name, kind and definition.
    pub streams: &'a [Stream],
    /// Whether the input is a file, whose times have nothing to do with the wall clock.
    pub reads_file: bool,
    pub variables: &'a Variables<'a>,
    pub warnings: &'a mut Vec<Diagnostic>,
}

impl<'a> Planner<'a> {
    pub fn inputs(&self) -> impl Iterator<Item = &'a Stream> + Clone + use<'a> {
        let streams = self.streams;
        streams[self.id].inputs.iter().map(move |input| &streams[*input])
    }

    pub fn find(&self, name: &str) -> Option<(StreamId, &'a Stream)> {
        self.streams.iter().enumerate().find(|(_, stream)| stream.name == name)
    }

    /// Warns of a column that no input can have.
    pub fn warn_if_absent(&mut self, column: &str, place: impl FnOnce() -> Place) {
        self.warn_if_absent_from(&self.streams[self.id].inputs, column, place);
    }

    /// The same for a column that a config names outside SQL, where a dot looks like a path and is none.
    pub fn warn_if_absent_or_dotted(&mut self, column: &str, place: &Place) {
        if column.contains('.') && self.inputs().any(|input| input.names.is_none()) {
            let warning = place.error(format!("`{column}` is the name of one column here, and no path"));
            self.warnings.push(warning.help("to use a part of an object, select it in a rule first"));
        }
        self.warn_if_absent(column, || place.clone());
    }

    pub fn warn_if_absent_from(&mut self, inputs: &[StreamId], column: &str, place: impl FnOnce() -> Place) {
        let inputs: Vec<&Stream> = inputs.iter().map(|input| &self.streams[*input]).collect();
        let Some(lists) = inputs.iter().map(|input| input.names.as_ref()).collect::<Option<Vec<_>>>() else {
            return;
        };
        let known = || lists.iter().copied().flatten().map(Text::as_str);
        if known().all(|name| name != column) {
            let subject = match inputs[..] {
                [only] => format!("`{}` has no column", only.name),
                _ => "no input has a column".into(),
            };
            let warning = place().error(format!("{subject} `{column}`, so this is always null"));
            self.warnings.push(warning.suggest(column, known()));
        }
    }
}

pub struct Plan {
    streams: Vec<Stream>,
    ids: HashMap<Text, StreamId>,
    sinks: Vec<(String, Vec<StreamId>)>,
    warnings: Vec<Diagnostic>,
    used_variables: BTreeSet<String>,
    planning_bytes: u64,
    pub(crate) reads_file: bool,
}

impl Plan {
    /// A plan for input that comes as it happens.
    pub fn new(spec: &Spec) -> Result<Plan, Diagnostic> {
        Plan::build(spec, false)
    }

    /// A plan for input from a file, whose times have nothing to do with the wall clock.
    pub fn for_file(spec: &Spec) -> Result<Plan, Diagnostic> {
        Plan::build(spec, true)
    }

    fn build(spec: &Spec, reads_file: bool) -> Result<Plan, Diagnostic> {
        let mut warnings = Vec::new();
        let mut room = Room::new(spec.max_plan_bytes);
        let mut streams = graph::ordered(spec, &mut room, &mut warnings)?;
        let variables = Variables::new(&spec.variables);
        for id in 0..streams.len() {
            let Some(definition) = streams[id].definition.clone() else { continue };
            let mut stream = streams[id].clone();
            let planner = &mut Planner {
                id,
                streams: &streams,
                reads_file,
                variables: &variables,
                warnings: &mut warnings,
            };
            stream.node = Some(definition.plan(&mut stream, planner)?);
            room.take(stream.resident_bytes)?;
            for &input in &stream.inputs {
                streams[input].columns.add_all(&stream.reads);
            }
            streams[id] = stream;
        }
        let sinks = sinks::resolve(&spec.sinks, &streams, &mut warnings)?;
        for id in sinks.iter().flat_map(|(_, streams)| streams) {
            streams[*id].columns = Columns::All;
        }
        let ids = streams.iter().enumerate().map(|(id, stream)| (stream.name.clone(), id)).collect();
        Ok(Plan {
            streams,
            ids,
            sinks,
            warnings,
            used_variables: variables.into_used(),
            planning_bytes: room.used_bytes,
            reads_file,
        })
    }

    /// Indexed by [`StreamId`]. Every stream comes after its inputs.
    pub fn streams(&self) -> &[Stream] {
        &self.streams
    }

    pub fn stream(&self, name: &str) -> Option<StreamId> {
        self.ids.get(name).copied()
    }

    /// The built-in `weir_status`, if anything reads it.
    pub fn status_stream(&self) -> Option<StreamId> {
        self.stream(spec::STATUS_STREAM).filter(|id| self.streams[*id].kind == StreamKind::Events)
    }

    /// The plan of a stream's node, if it is of this kind.
    pub fn node<T: NodePlan>(&self, id: StreamId) -> Option<&T> {
        (self.streams[id].node.as_deref()? as &dyn Any).downcast_ref()
    }

    /// A stream, and every stream that it reads, directly or not.
    pub fn upstream(&self, stream: StreamId) -> Vec<StreamId> {
        graph::reachable(stream, |id| self.streams[id].inputs.iter().copied())
    }

    /// The same, and also what changes a table that any of those follows.
    pub fn causes(&self, stream: StreamId) -> Vec<StreamId> {
        graph::reachable(stream, |id| self.streams[id].inputs.iter().copied().chain(self.streams[id].follows))
    }

    /// The streams that a sink reads. Among history sinks, one that names a stream takes it from a pattern.
    pub fn sink_streams(&self, sink: &str) -> &[StreamId] {
        self.sinks.iter().find(|(name, _)| name == sink).map_or(&[], |(_, streams)| streams)
    }

    pub fn sinks_of(&self, stream: StreamId) -> Vec<String> {
        let readers = self.sinks.iter().filter(|(_, streams)| streams.contains(&stream));
        readers.map(|(name, _)| name.clone()).collect()
    }

    /// The names that `var()` is given anywhere.
    pub fn used_variables(&self) -> &BTreeSet<String> {
        &self.used_variables
    }

    /// What making this plan has taken of [`Spec::max_plan_bytes`].
    pub fn planning_bytes(&self) -> u64 {
        self.planning_bytes
    }

    pub fn warnings(&self) -> &[Diagnostic] {
        &self.warnings
    }

    /// Whether every node is a [filter](NodePlan::is_filter), so that no row is larger than a source's.
    pub fn has_only_filters(&self) -> bool {
        self.streams.iter().flat_map(|stream| &stream.node).all(|node| node.is_filter())
    }

    /// What the engine needs beside the streams' `memory_bytes` and the row that it is given: the plan,
    /// parsing the largest query, unsaved journals, and either evaluation along the costliest chain or the largest snapshot.
    /// `message_bytes` is the largest `max_message`.
    pub fn working_bytes(&self, message_bytes: usize) -> usize {
        let message_columns = (message_bytes / SHORTEST_COLUMN_BYTES + ADDED_COLUMNS).min(MAX_COLUMNS);
        let mut widths: Vec<usize> = Vec::new();
        let mut chains: Vec<usize> = Vec::new();
        let mut total: usize = 0;
        for stream in &self.streams {
            let most = |of: &[usize]| stream.inputs.iter().map(|input| of[*input]).max().unwrap_or(0);
            let width = match &stream.node {
                Some(node) => node.width(most(&widths)),
                None => {
                    let added = stream.added_columns.len();
                    let columns = stream.names.as_ref().map_or(message_columns + added, Vec::len);
                    Width { columns, copied: if added > 0 { columns } else { 0 } }
                }
            };
            let passing = stream.passing_bytes.saturating_add(width.copied.saturating_mul(COLUMN_BYTES));
            chains.push(most(&chains).saturating_add(passing));
            widths.push(width.columns);
            total = total.saturating_add(stream.resident_bytes);
        }
        let is_saved = |stream: &&Stream| stream.identity.is_some();
        let snapshot = self.streams.iter().filter(is_saved).map(|stream| stream.memory_bytes).max();
        let journals = if snapshot.is_some() { 2 * JOURNAL_BUDGET_BYTES } else { 0 };
        let transient = chains.into_iter().chain(snapshot).max().unwrap_or(0);
        let parsing = self.streams.iter().map(|stream| stream.parsing_bytes).max().unwrap_or(0);
        total.saturating_add(journals).saturating_add(transient).saturating_add(parsing)
    }
}
