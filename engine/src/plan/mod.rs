//! Turns a [`Spec`] into checked streams, compiled queries and a memory budget.

mod graph;
mod sinks;
pub mod spec;

use std::rc::Rc;

use weir_core::interval::Report;
use weir_core::window::Layout;

use self::graph::Maker;
use self::spec::{EVENTS_STREAM, RuleSpec, SourceSpec, Spec};
use crate::diagnostic::{Diagnostic, Located};
use crate::nodes::rule::plan::{Rollup, Rule};
use crate::report::{StreamId, StreamKind};
use crate::time::TimeField;
use crate::value::columns::Columns;
use crate::value::limits::MAX_ROW_BYTES;
use crate::value::{Text, Value};

/// Unsaved journals ask for a commit at this size, and give way to snapshots at twice it.
pub const JOURNAL_BUDGET_BYTES: usize = 256 << 10;
/// A stage with LEAD keeps this much of released rows' buffers for the rows to come.
pub const SPARE_FRAME_BYTES: usize = 32 << 10;
/// A rollup keeps room for the rows of this many keys between closes.
pub const KEPT_REPORTS: usize = 128;

#[derive(Default)]
pub struct Plan {
    pub(crate) streams: Vec<Stream>,
    pub rules: Vec<Rule>,
    pub rollups: Vec<Rollup>,
    sinks: Vec<(String, Vec<StreamId>)>,
    pub(crate) warnings: Vec<Diagnostic>,
    /// Its input has nothing to do with the wall clock.
    pub(crate) reads_file: bool,
}

pub struct Stream {
    pub name: Text,
    pub kind: StreamKind,
    /// The stream that a rule or a rollup reads.
    pub input: Option<StreamId>,
    /// The columns that some reader uses; all of them if a sink reads the stream.
    pub columns: Columns,
    /// The most that its state can take. Zero if it has none.
    pub memory_bytes: usize,
    pub event_time: bool,
    /// What it does, in a few words.
    pub summary: String,
    /// For a source in event time, its time field and `max_future`.
    pub timing: Option<(TimeField, i64)>,
    /// Its columns, if they are known before any row.
    pub names: Option<Vec<Text>>,
    /// The boundaries at which its windows close, if they lie on a grid.
    pub(crate) closes: Option<Layout>,
    pub(crate) passing_bytes: usize,
}

impl Stream {
    fn new(node: &graph::Node, input: Option<StreamId>) -> Stream {
        let (kind, source) = match node.maker {
            Maker::Source(source) => (StreamKind::Source, Some(source)),
            Maker::Events => (StreamKind::Events, None),
            Maker::Rule(..) => (StreamKind::Rule, None),
            Maker::Rollup(_) => (StreamKind::Rollup, None),
        };
        let timing = source.and_then(|source| Some((source.time_field.clone()?, source.max_future_ms)));
        let mut columns = Columns::NONE;
        timing.iter().for_each(|(field, _)| field.want(&mut columns));
        Stream {
            name: node.name.as_str().into(),
            kind,
            input,
            columns,
            memory_bytes: 0,
            event_time: timing.is_some(),
            summary: timing
                .as_ref()
                .map(|(field, _)| format!("event time from {}", field.name))
                .unwrap_or_default(),
            timing,
            names: source.and_then(|source| Some(source.columns.as_ref()?.iter().map(Text::new).collect())),
            closes: None,
            passing_bytes: 0,
        }
    }
}

impl Plan {
    pub fn new(spec: &Spec) -> Result<Plan, Diagnostic> {
        let mut plan = Plan::default();
        let nodes = graph::ordered(spec, &mut plan.warnings)?;
        for node in &nodes {
            let input = node.input.as_ref().and_then(|input| plan.stream(&input.value));
            plan.streams.push(Stream::new(node, input));
        }
        let readers: Vec<_> =
            (0..nodes.len()).filter_map(|id| Some((id, plan.streams[id].input?, &nodes[id].maker))).collect();
        // Rollups first, since a rule may look any of them up.
        for (id, input, maker) in &readers {
            if let Maker::Rollup(rollup) = maker {
                plan.add_rollup(*id, *input, rollup)?;
            }
        }
        for (id, input, maker) in readers {
            match maker {
                Maker::Rule(rule, statement) => plan.add_rule(id, input, rule, statement)?,
                Maker::Rollup(rollup) => {
                    for column in rollup.by.iter().chain([&rollup.value_column]) {
                        plan.warn_if_absent(input, column, || rollup.from.place.clone());
                    }
                }
                Maker::Source(_) | Maker::Events => {}
            }
        }
        plan.note_summaries();
        plan.sinks = sinks::resolve(&spec.sinks, &plan.streams, &mut plan.warnings)?;
        for id in plan.sinks.iter().flat_map(|(_, streams)| streams) {
            plan.streams[*id].columns = Columns::All;
        }
        Ok(plan)
    }

    /// The stream from which the only rule of [`Plan::of_query`] reads.
    pub const QUERY_SOURCE: StreamId = 0;

    /// A plan of one rule, which reads one source whatever name follows its FROM.
    pub fn of_query(
        sql: Located<String>,
        time_field: Option<TimeField>,
        adjust: impl FnOnce(&mut RuleSpec),
    ) -> Result<Plan, Diagnostic> {
        let statement = Rc::new(crate::sql::parse(&sql.value).map_err(|error| error.placed(&sql))?);
        let mut rule = RuleSpec::new(Located { value: "query".into(), place: sql.place.clone() }, sql);
        adjust(&mut rule);
        let source =
            SourceSpec { name: rule.name.clone(), time_field, max_future_ms: i64::MAX, columns: None };
        let stream = |name: &str, maker, input| {
            Stream::new(&graph::Node { name: name.into(), maker, input: None }, input)
        };
        let mut plan = Plan { reads_file: true, ..Plan::default() };
        plan.streams.push(stream("input", Maker::Source(&source), None));
        plan.streams.push(stream(EVENTS_STREAM, Maker::Events, None));
        plan.streams.push(stream("query", Maker::Rule(&rule, statement.clone()), Some(Plan::QUERY_SOURCE)));
        plan.add_rule(2, Plan::QUERY_SOURCE, &rule, &statement).map(|()| plan)
    }

    /// Indexed by [`StreamId`]. Every stream comes after its input.
    pub fn streams(&self) -> &[Stream] {
        &self.streams
    }

    pub fn stream(&self, name: &str) -> Option<StreamId> {
        self.streams.iter().position(|stream| stream.name == name)
    }

    /// A stream, then its input, and so on to the source.
    pub fn lineage(&self, stream: StreamId) -> impl Iterator<Item = StreamId> {
        std::iter::successors(Some(stream), |id| self.streams[*id].input)
    }

    /// The streams that a sink reads. Among history sinks, one that names a stream takes it from a pattern.
    pub fn sink_streams(&self, sink: &str) -> &[StreamId] {
        self.sinks.iter().find(|(name, _)| name == sink).map_or(&[], |(_, streams)| streams)
    }

    pub fn sinks_of(&self, stream: StreamId) -> Vec<String> {
        self.sinks
            .iter()
            .filter(|(_, streams)| streams.contains(&stream))
            .map(|(name, _)| name.clone())
            .collect()
    }

    pub fn warnings(&self) -> &[Diagnostic] {
        &self.warnings
    }

    /// What the engine needs beside the streams' `memory_bytes`: the plan, one decoded row, unsaved
    /// journals, and either evaluation along the costliest chain or the largest snapshot.
    /// `message_bytes` is the largest `max_message`.
    pub fn working_bytes(&self, message_bytes: usize) -> usize {
        let total = |sizes: &mut dyn Iterator<Item = usize>| sizes.fold(0, usize::saturating_add);
        let plans = total(
            &mut self
                .rules
                .iter()
                .flat_map(|rule| &rule.stages)
                .map(crate::nodes::rule::plan::budget::plan_bytes),
        );
        let reports = self.rollups.len() * KEPT_REPORTS * size_of::<(Value, Report)>();
        let copies = crate::nodes::rule::plan::width::copied_bytes(self, message_bytes);
        let passing_in = |id: StreamId| self.streams[id].passing_bytes.saturating_add(copies[id]);
        let chain = |id| total(&mut self.lineage(id).map(passing_in));
        let passing = (0..self.streams.len()).map(chain).max().unwrap_or(0);
        let snapshot = self.streams.iter().map(|stream| stream.memory_bytes).max().unwrap_or(0);
        let journals = if snapshot > 0 { 2 * JOURNAL_BUDGET_BYTES } else { 0 };
        let listings = total(&mut self.rollups.iter().map(Rollup::listing_bytes));
        total(&mut [plans, reports, listings, MAX_ROW_BYTES, journals, passing.max(snapshot)].into_iter())
    }
}
