//! Plans one rule or one rollup.

pub mod analytic;
pub mod budget;
pub mod call;
pub mod expr;
pub mod schema;
pub mod scope;
pub mod select;
pub mod stage;
pub mod width;
pub mod window;

use serde::{Deserialize, Serialize};
use weir_core::interval::{self, Settings};
use weir_core::window::Shape;

use self::schema::Schema;
use self::scope::Surroundings;
use self::stage::Stage;
use crate::diagnostic::{Diagnostic, Place};
use crate::plan::Plan;
use crate::plan::spec::{Encoding, RollupSpec, RuleSpec};
use crate::report::{StreamId, StreamKind};
use crate::saved::identity::{Identity, slots_digest};
use crate::sql::ast::Statement;
use crate::units::format_size;
use crate::value::heap::Heap;
use crate::value::{Text, Value};

pub const ROLLUP_COLUMNS: [&str; 6] =
    ["timestamp", "end_interval", "min_val", "max_val", "avg_val", "events"];

pub struct Rule {
    pub stream: StreamId,
    /// The innermost query first.
    pub stages: Vec<Stage>,
    pub schema: Option<Schema>,
    pub event_time: bool,
    pub tuning: Tuning,
    /// The most that one row's expressions may build.
    pub row_bytes: usize,
    pub identity: Identity,
    pub slots_digest: u64,
    /// Whether its input is in event time and comes as it happens, so that no true time is past the wall clock.
    pub follows_wall: bool,
    /// The values of its `Op::Setting`s.
    pub settings: Vec<Value>,
    /// The rollups that it reads.
    pub lookups: Vec<StreamId>,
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

impl Rule {
    /// The rule as it was with other settings, for replaying what it did then. Its output is not checked.
    pub fn as_it_was(&self, tuning: Tuning, settings: Vec<Value>) -> Option<Rule> {
        let memory_bytes = tuning.memory_bytes.try_into().ok()?;
        let mut stages = self.stages.clone();
        budget::share_out(&mut stages, memory_bytes).ok()?;
        (settings.len() == self.settings.len()).then(|| Rule {
            stages,
            schema: None,
            tuning,
            row_bytes: budget::row_bytes(memory_bytes),
            identity: self.identity.clone(),
            settings,
            lookups: self.lookups.clone(),
            ..*self
        })
    }

    /// Whether a stage's rows go to a schema, which must see even those that are all null.
    pub fn schema_follows(&self, stage: &Stage) -> bool {
        self.schema.is_some() && self.stages.last().is_some_and(|last| std::ptr::eq(last, stage))
    }

    pub fn has_window(&self) -> bool {
        self.stages.iter().any(|stage| stage.window.is_some())
    }

    /// Whether anything but a row can make it produce output.
    pub fn has_timers(&self) -> bool {
        let mut windows = self.stages.iter().flat_map(|stage| &stage.window);
        !self.event_time
            || (self.follows_wall && self.has_window())
            || self.tuning.idle_close_ms.or(self.tuning.max_wait_ms).is_some()
            || windows.any(|window| matches!(window.shape, Shape::Width(_)))
    }
}

pub struct Rollup {
    pub stream: StreamId,
    pub settings: Settings,
    pub encoding: Encoding,
    pub time_column: Text,
    pub value_column: Text,
    pub by: Vec<Text>,
    /// Whether its input comes straight from the closes of a rollup, or of a window in arrival time.
    pub reads_summaries: bool,
    pub identity: Identity,
}

impl Rollup {
    /// What it may keep of its sorted keys between the pages of a view.
    pub fn listing_bytes(&self) -> usize {
        self.settings.limit_bytes / 16
    }

    /// The columns that it needs. A row may lack `time_column`.
    pub fn column_names(&self) -> impl Iterator<Item = &Text> {
        self.by.iter().chain([&self.value_column])
    }
}

fn too_small(place: &Place, cap_bytes: usize, least_bytes: usize) -> Diagnostic {
    place
        .error(format!("a memory cap of {} is too small for even one key", format_size(cap_bytes as u64)))
        .help(format!("set `memory` to at least \"{}KiB\"", least_bytes.div_ceil(1024)))
}

impl Plan {
    pub fn add_rollup(
        &mut self,
        stream: StreamId,
        input: StreamId,
        spec: &RollupSpec,
    ) -> Result<(), Diagnostic> {
        // Room for text in the key, too.
        let one_key = interval::Rollup::<Value, Heap>::bytes_for_one_key(spec.intervals).saturating_add(512);
        let memory_bytes = if spec.by.is_empty() { one_key } else { spec.memory_bytes };
        if one_key > spec.memory_bytes {
            return Err(too_small(&spec.from.place, spec.memory_bytes, one_key));
        }
        if let Some(clash) = spec.by.iter().find(|key| ROLLUP_COLUMNS.contains(&key.as_str())) {
            let error = spec
                .from
                .place
                .error(format!("the key `{clash}` has the name of a column that the rollup makes"));
            return Err(error.help("rename it in a rule, and roll that up"));
        }
        let encoding = if spec.encoding == Encoding::Arle { "arle" } else { "bounds" };
        let rollup = Rollup {
            stream,
            settings: Settings {
                interval_ms: spec.interval_ms,
                intervals: spec.intervals,
                arle_tolerance: (spec.encoding == Encoding::Arle).then_some(spec.tolerance),
                thresholds: spec.thresholds,
                limit_bytes: memory_bytes,
            },
            encoding: spec.encoding,
            time_column: spec.time_column.as_str().into(),
            value_column: spec.value_column.as_str().into(),
            by: spec.by.iter().map(Text::new).collect(),
            reads_summaries: false,
            identity: self.rollup_identity(spec, input),
        };
        for column in rollup.column_names().chain([&rollup.time_column]) {
            self.streams[input].columns.add(column);
        }
        let planned = &mut self.streams[stream];
        planned.summary = format!("{encoding} of {}", spec.value_column);
        planned.names = Some(rollup.by.iter().cloned().chain(ROLLUP_COLUMNS.map(Text::new)).collect());
        planned.closes = Some(super::plan::window::hopping(spec.interval_ms, spec.interval_ms));
        // A close gathers its rows before it hands them on.
        (planned.memory_bytes, planned.passing_bytes) = (memory_bytes, memory_bytes);
        self.rollups.push(rollup);
        Ok(())
    }

    /// Call once the rules have been added.
    pub fn note_summaries(&mut self) {
        for index in 0..self.rollups.len() {
            self.rollups[index].reads_summaries = self.reads_summaries(self.rollups[index].stream);
        }
    }

    fn reads_summaries(&self, rollup: StreamId) -> bool {
        let mut has_window = false;
        for stream in self.lineage(rollup).skip(1) {
            let Some(rule) = self.rules.iter().find(|rule| rule.stream == stream) else {
                return has_window || self.streams[stream].kind == StreamKind::Rollup;
            };
            // These rows may come long after their period.
            if rule.event_time || rule.stages.iter().any(|stage| !stage.leads.is_empty()) {
                return false;
            }
            has_window |= rule.has_window();
        }
        has_window
    }

    pub fn add_rule(
        &mut self,
        stream: StreamId,
        input: StreamId,
        spec: &RuleSpec,
        statement: &Statement,
    ) -> Result<(), Diagnostic> {
        let surroundings =
            Surroundings { rule: &spec.name.value, streams: &self.streams, rollups: &self.rollups };
        let mut compiled = select::compile(&statement.query, self.streams[input].closes, &surroundings)
            .map_err(|error| error.placed(&spec.sql))?;
        let is_stateful = budget::share_out(&mut compiled.stages, spec.memory_bytes)
            .map_err(|least| too_small(&spec.name.place, spec.memory_bytes, least))?;
        for (column, span) in compiled.columns {
            self.warn_if_absent(input, &column, || spec.sql.place_of(span));
        }
        if let (Some(span), None) = (compiled.partitioned_lead, spec.max_wait_ms) {
            let message =
                "this partitioned lead() has no max_wait, so one silent partition holds back the rows of all";
            self.warnings.push(
                spec.sql
                    .place_of(span)
                    .error(message)
                    .help("add max_wait = \"1m\", or whatever suits, to the rule"),
            );
        }
        let (stages, event_time) = (compiled.stages, self.streams[input].event_time);
        let (first, last) = (&stages[0], &stages[stages.len() - 1]);
        self.streams[input].columns.add_all(&first.columns());
        let mode = if event_time { "event" } else { "arrival" };
        let identity = self.rule_identity(statement, &stages, input);
        let planned = &mut self.streams[stream];
        planned.summary = summary(&stages, mode);
        (planned.names, planned.closes, planned.event_time) = (last.output_names(), last.closes, event_time);
        planned.memory_bytes = if is_stateful { spec.memory_bytes } else { 0 };
        planned.passing_bytes = budget::passing_bytes(&stages, spec.memory_bytes);
        self.rules.push(Rule {
            stream,
            schema: spec
                .schema
                .as_ref()
                .map(|declared| Schema::new(declared, planned.names.as_deref()))
                .transpose()?,
            identity,
            slots_digest: slots_digest(&stages),
            stages,
            event_time,
            follows_wall: event_time && !self.reads_file,
            settings: compiled.settings.into_iter().map(|(_, value)| value).collect(),
            tuning: Tuning {
                memory_bytes: spec.memory_bytes as u64,
                late_tolerance_ms: if event_time { spec.late_tolerance_ms } else { 0 },
                idle_close_ms: spec.idle_close_ms,
                max_wait_ms: spec.max_wait_ms,
            },
            row_bytes: budget::row_bytes(spec.memory_bytes),
            lookups: compiled.lookups,
        });
        Ok(())
    }

    pub fn warn_if_absent(&mut self, stream: StreamId, column: &str, place: impl FnOnce() -> Place) {
        let stream = &self.streams[stream];
        if let Some(names) = stream.names.as_ref().filter(|names| names.iter().all(|name| name != column)) {
            let warning =
                place().error(format!("`{}` has no column `{column}`, so this is always null", stream.name));
            self.warnings.push(warning.suggest(column, names.iter().map(Text::as_str)));
        }
    }
}

fn summary(stages: &[Stage], mode: &str) -> String {
    let mut parts = Vec::new();
    for stage in stages {
        parts.extend((!stage.analytics.is_empty()).then_some("analytic"));
        parts.extend((!stage.leads.is_empty()).then_some("lead"));
        parts.extend(stage.condition.as_ref().map(|_| "filter"));
        parts.extend(stage.window.as_ref().map(|window| match window.shape {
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
