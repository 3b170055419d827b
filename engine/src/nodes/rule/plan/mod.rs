//! Compiles a rule: each SELECT becomes a stage, whose names are slots.

mod analytic;
pub mod budget;
pub mod calendar;
mod call;
mod delay;
mod derived;
pub mod expr;
mod guard;
mod identity;
pub mod join;
mod merges;
mod names;
pub mod numbers;
mod runs;
pub(super) mod schema;
pub mod scope;
pub mod select;
mod sides;
pub mod stage;
pub mod traps;
mod width;
mod window;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_core::window::Shape;

use self::calendar::CalendarPlan;
use self::schema::Schema;
use self::scope::Surroundings;
use self::stage::{ReorderPlan, Stage};
pub use self::window::hopping;
use super::RuleSpec;
use super::run::RuleNode;
use crate::config::item::{Parsed, too_small};
use crate::diagnostic::abridged;
use crate::node::Node;
use crate::plan::{Guard, NodePlan, Pace, Planner, Stream, Width};
use crate::sql::ast;
use crate::value::Value;

pub struct RulePlan {
    /// The innermost query first.
    pub stages: Vec<Stage>,
    pub schema: Option<Schema>,
    pub event_time: bool,
    /// Whether its input is in event time and comes as it happens, so that no true time is past the wall clock.
    pub follows_wall: bool,
    pub tuning: Tuning,
    /// The values of its `Op::Setting`s.
    pub settings: Vec<Value>,
    /// The most that one row's expressions may build.
    pub row_bytes: usize,
    pub has_state: bool,
    pub slots_digest: u64,
}

/// The settings that may change while a rule keeps its state.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Tuning {
    pub memory_bytes: u64,
    /// Zero in arrival time.
    pub late_tolerance_ms: i64,
    pub idle_close_ms: Option<i64>,
    pub max_wait_ms: Option<i64>,
}

/// The value that all of them have, if there is one.
fn common<T: PartialEq>(mut values: impl Iterator<Item = Option<T>>) -> Option<T> {
    let first = values.next()?;
    values.all(|value| value == first).then_some(first)?
}

impl RulePlan {
    pub fn new(spec: &RuleSpec, stream: &mut Stream, planner: &mut Planner) -> Parsed<RulePlan> {
        let statement = spec.parse()?;
        let only_input = spec.only_input.as_ref().map(|input| input.value.as_str());
        let surroundings = Surroundings {
            reads_file: planner.reads_file,
            rule: &spec.name.value,
            streams: planner.streams,
            variables: planner.variables,
            only_input,
        };
        let closes = common(planner.inputs().map(|input| input.closes.clone()));
        let mut compiled = select::compile(&statement.query, closes, &surroundings)
            .map_err(|error| error.placed(&spec.sql))?;
        let trackers = numbers::complete(&mut compiled.stages).map_err(|error| error.placed(&spec.sql))?;
        if let Some(join) = compiled.stream_join {
            join.install(&mut compiled.stages[0]);
        }
        compiled.stages[0].reorder = reorder(spec, planner)?;
        let has_operators = budget::share_out(&mut compiled.stages, spec.memory_bytes)
            .map_err(|least| too_small(&spec.name.place, spec.memory_bytes, least))?;
        let has_state = has_operators || trackers > 0;
        let traps = traps::find(&statement.query, &compiled.stages, &|column| {
            planner.inputs().all(|input| input.names.as_ref().is_some_and(|names| !names.contains(column)))
        });
        let warnings = compiled.warnings.into_iter().chain(traps.warnings);
        planner.warnings.extend(warnings.map(|warning| warning.placed(&spec.sql)));
        stream.needs = compiled.columns.iter().map(|(column, _)| column.clone()).collect();
        compiled.columns.retain(|(column, _)| !traps.explained.contains(column));
        for (giver, column, span) in compiled.side_columns {
            compiled.columns.retain(|(_, first_span)| *first_span != span);
            planner.warn_if_absent_from(&[giver], &column, || spec.sql.place_of(span));
            stream.needs_from.push((giver, column));
        }
        for (column, span) in compiled.columns {
            planner.warn_if_absent(&column, || spec.sql.place_of(span));
        }
        // A query has no `max_wait`, and the end of its file releases every row.
        if let Some(span) = compiled.partitioned_lead
            && spec.max_wait_ms.is_none()
            && !planner.reads_file
        {
            let message =
                "this partitioned lead() has no max_wait, so one silent partition holds back the rows of all";
            let warning = spec.sql.place_of(span).error(message);
            planner.warnings.push(warning.help("add max_wait = \"1m\", or whatever suits, to the rule"));
        }
        let stages = compiled.stages;
        if stages.iter().filter_map(Stage::calendar).any(CalendarPlan::lacks_local_zone) {
            let warning =
                spec.name.place.error("the system's time zone cannot be found, so ZONE 'local' is UTC");
            planner.warnings.push(warning.help("name the zone, or set /etc/localtime and install tzdata"));
        }
        planner.warnings.extend(merges::warning(spec, &stages, planner));
        let event_time = planner.inputs().all(|input| input.event_time);
        let names = stages[stages.len() - 1].output_names();
        let plan = RulePlan {
            schema: spec
                .schema
                .as_ref()
                .map(|declared| Schema::new(declared, names.as_deref()))
                .transpose()?,
            event_time,
            follows_wall: event_time && !planner.reads_file,
            tuning: Tuning {
                memory_bytes: spec.memory_bytes as u64,
                late_tolerance_ms: if event_time { spec.late_tolerance_ms } else { 0 },
                idle_close_ms: spec.idle_close_ms,
                max_wait_ms: spec.max_wait_ms,
            },
            settings: compiled.settings.into_iter().map(|(_, value)| value).collect(),
            row_bytes: budget::row_bytes(spec.memory_bytes),
            has_state,
            slots_digest: identity::slots_digest(&stages),
            stages,
        };
        if has_state {
            let named = named_inputs(spec, &statement.query, planner);
            stream.identity = Some(identity::identity(&statement, &plan.stages, &named, event_time));
            stream.memory_bytes = spec.memory_bytes;
        }
        stream.description = abridged(spec.sql.value.trim(), 500);
        stream.names = names;
        stream.keys = statement.query.key_names();
        compiled.lookups.sort_unstable();
        compiled.lookups.dedup();
        stream.lookups = compiled.lookups;
        stream.passing_bytes = budget::passing_bytes(&plan.stages, spec.memory_bytes);
        stream.parsing_bytes = budget::parsing_bytes(&plan.stages);
        plan.describe(stream, planner);
        Ok(plan)
    }

    fn describe(&self, stream: &mut Stream, planner: &Planner) {
        let stages = || self.stages.iter();
        let waits = stages()
            .any(|stage| !stage.leads.is_empty() || stage.calendar().is_some_and(CalendarPlan::waits));
        stream.summary = summary(&self.stages, if self.event_time { "event" } else { "arrival" });
        stream.reads = self.stages[0].columns();
        stream.event_time = self.event_time;
        stream.time_field = common(planner.inputs().map(|input| input.time_field.as_ref())).cloned();
        stream.closes = self.stages[self.stages.len() - 1].closes.clone();
        stream.has_window = stages().any(|stage| stage.window.is_some());
        stream.pace = match common(planner.inputs().map(|input| Some(input.pace))) {
            _ if self.event_time || waits => Pace::Delayed,
            _ if planner.inputs().any(|input| input.pace == Pace::Delayed) => Pace::Delayed,
            _ if stream.has_window => Pace::Summaries,
            pace => pace.unwrap_or(Pace::Readings),
        };
        let reorders = self.stages[0].reorder.is_some();
        stream.has_clock = waits || reorders || stages().any(Stage::needs_time);
        let mut windows = stages().flat_map(|stage| &stage.window);
        stream.has_timers = !self.event_time
            || reorders
            || stages().any(|stage| stage.delay_ms.is_some())
            || (self.follows_wall && stream.has_window)
            || self.tuning.idle_close_ms.or(self.tuning.max_wait_ms).is_some()
            || windows.any(|window| matches!(window.shape, Shape::Width(_)));
        stream.resident_bytes = stages().map(budget::plan_bytes).fold(0, usize::saturating_add);
    }

    /// The rule as it was with other settings, for replaying what it did then. Its output is not checked.
    pub fn as_it_was(
        &self,
        tuning: Tuning,
        settings: Vec<Value>,
        reorder_ms: Option<i64>,
    ) -> Option<RulePlan> {
        let memory_bytes = tuning.memory_bytes.try_into().ok()?;
        let mut stages = self.stages.clone();
        stages[0].reorder = reorder_ms.map(ReorderPlan::new);
        budget::share_out(&mut stages, memory_bytes).ok()?;
        let row_bytes = budget::row_bytes(memory_bytes);
        (settings.len() == self.settings.len()).then_some(RulePlan {
            stages,
            schema: None,
            tuning,
            settings,
            row_bytes,
            ..*self
        })
    }

    pub fn reorder_ms(&self) -> Option<i64> {
        self.stages[0].reorder.map(|reorder| reorder.delay_ms)
    }

    /// Whether a stage's rows go to a schema, which must see even those that are all null.
    pub fn schema_follows(&self, stage: &Stage) -> bool {
        self.schema.is_some() && self.stages.last().is_some_and(|last| std::ptr::eq(last, stage))
    }
}

impl NodePlan for RulePlan {
    fn start(self: Arc<Self>, seed: u64) -> Box<dyn Node> {
        Box::new(RuleNode::new(self, seed))
    }

    fn width(&self, input_columns: usize) -> Width {
        width::of_rule(self, input_columns)
    }

    fn is_filter(&self) -> bool {
        !self.has_state && self.schema.is_none() && self.stages.iter().all(width::only_selects)
    }

    fn guard(&self) -> Option<Guard> {
        guard::of_rule(self)
    }
}

fn reorder(spec: &RuleSpec, planner: &Planner) -> Parsed<Option<ReorderPlan>> {
    let Some(delay) = &spec.reorder_ms else { return Ok(None) };
    match planner.inputs().find(|input| !input.event_time) {
        Some(input) => Err(delay
            .place
            .error(format!("`reorder` needs event time, and `{}` goes by arrival", input.name))
            .help("give the source a `time_field`")),
        None => Ok(Some(ReorderPlan::new(delay.value))),
    }
}

/// The inputs that the query names, and not those that only a pattern fits.
fn named_inputs<'a>(spec: &RuleSpec, query: &ast::Query, planner: &Planner<'a>) -> Vec<&'a Stream> {
    let joined = query.all_joins().into_iter().map(|join| &join.name);
    let names: Vec<_> = query.streams().iter().chain(joined).map(|name| &name.text).collect();
    planner.inputs().filter(|input| spec.only_input.is_some() || names.contains(&&input.name)).collect()
}

fn summary(stages: &[Stage], mode: &str) -> String {
    let mut parts = Vec::new();
    for stage in stages {
        parts.extend(stage.reorder.map(|_| "reorder"));
        parts.extend((!stage.joins.is_empty() || stage.pairing().is_some()).then_some("join"));
        parts.extend((!stage.analytics.is_empty()).then_some("analytic"));
        parts.extend(stage.leads.first().map(|_| if stage.delay_ms.is_some() { "delay" } else { "lead" }));
        parts.extend(stage.condition.as_ref().map(|_| "filter"));
        parts.extend(stage.window.as_ref().map(|window| match window.shape {
            _ if window.calendar.as_ref().is_some_and(|calendar| calendar.hold_ms > 0) => {
                "time window with spans"
            }
            Shape::Grid(_) => "time window",
            Shape::Sliding { .. } => "sliding window",
            Shape::Session { .. } => "session window",
            Shape::Count { .. } => "count window",
            Shape::State { .. } => "state window",
            _ => "width window",
        }));
    }
    match parts.join(", ") {
        parts if parts.is_empty() => "select".into(),
        parts if stages.iter().any(Stage::needs_time) => format!("{parts} in {mode} time"),
        parts => parts,
    }
}
