//! Plans one alarm.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use weir_core::alarm::AlarmSettings;

use super::AlarmNode;
use super::spec::{AlarmSpec, Trigger};
use crate::config::item::{Parsed, too_small};
use crate::diagnostic::{Located, abridged};
use crate::node::Node;
use crate::nodes::rule::plan::expr::Expr;
use crate::nodes::rule::plan::scope::{Input, Place, Scope, Surroundings};
use crate::nodes::rule::plan::stage::Stage;
use crate::nodes::rule::plan::{budget, traps};
use crate::nodes::table::TableSpec;
use crate::plan::{NodePlan, Planner, Stream, Width};
use crate::report::{StreamId, StreamKind};
use crate::saved::identity::Identity;
use crate::sql::{self, NormalForm};
use crate::units::format_duration;
use crate::value::costs::COLUMN_BYTES;
use crate::value::{Text, Value};

/// The columns that every alarm makes, between those of `by` and those of `columns`.
pub const COLUMNS: [&str; 3] = ["alarm", "active", "since"];
/// The most active keys that the status names, and the most characters of each value.
pub const LISTED_KEYS: usize = 100;
pub const LISTED_CHARS: usize = 100;

/// Enough for one key with short values, apart from its columns.
const ONE_KEY_BYTES: usize = 1024;

pub struct AlarmPlan {
    pub name: Text,
    pub settings: AlarmSettings,
    /// `None` for an alarm on silence.
    pub conditions: Option<Conditions>,
    pub expected: Option<Expected>,
    pub by: Vec<Column>,
    pub columns: Vec<Column>,
    /// The slots that its expressions read, and the values of their `Op::Setting`s.
    pub slots: Stage,
    pub constants: Vec<Value>,
}

pub struct Conditions {
    pub when: Expr,
    /// Without it, the alarm clears when `when` is false.
    pub clear: Option<Expr>,
}

/// The table whose keys must report.
pub struct Expected {
    pub table: StreamId,
    /// For each column of `by`, its place in the table's key.
    pub places: Vec<usize>,
}

pub struct Column {
    pub name: Text,
    pub value: Expr,
}

impl AlarmPlan {
    pub fn new(spec: &AlarmSpec, stream: &mut Stream, planner: &mut Planner) -> Parsed<AlarmPlan> {
        let one_key = ONE_KEY_BYTES + 2 * (spec.by.len() + spec.columns.len()) * COLUMN_BYTES;
        if one_key > spec.memory_bytes {
            return Err(too_small(&spec.name.place, spec.memory_bytes, one_key));
        }
        let surroundings = Surroundings {
            reads_file: planner.reads_file,
            rule: &spec.name.value,
            streams: planner.streams,
            variables: planner.variables,
            only_input: None,
        };
        let mut scope = Scope::without_query(&surroundings);
        let conditions = match &spec.trigger {
            Trigger::Condition { when, clear } => Some(Conditions {
                when: condition(when, &mut scope, planner)?,
                clear: clear.as_ref().map(|clear| condition(clear, &mut scope, planner)).transpose()?,
            }),
            Trigger::Silence { .. } => None,
        };
        let mut names = Vec::new();
        let by = columns(&spec.by, &mut names, &mut scope, planner)?;
        names.extend(COLUMNS.map(Text::new));
        let columns = columns(&spec.columns, &mut names, &mut scope, planner)?;
        let slots = scope.stage;
        let expected = match &spec.trigger {
            Trigger::Silence { expect: Some(table) } => Some(expected(table, &by, planner)?),
            _ => None,
        };
        stream.follows = expected.as_ref().map(|expected| expected.table);
        stream.summary = if conditions.is_some() { "alarm" } else { "alarm on silence" }.into();
        stream.description = describe(spec);
        stream.reads = slots.columns();
        stream.needs = slots.column_names().cloned().collect();
        stream.lookups = scope.lookups;
        stream.lookups.extend(stream.follows);
        stream.has_clock = true;
        stream.has_timers = true;
        stream.identity = Some(identity(spec));
        stream.memory_bytes = spec.memory_bytes;
        // The status holds its list of active keys twice: as values, and as the text that it sends.
        let listing_bytes = 2 * LISTED_KEYS * (1024 + by.len() * 4 * LISTED_CHARS);
        stream.resident_bytes = budget::plan_bytes(&slots) + 3 * names.len() * COLUMN_BYTES + listing_bytes;
        stream.passing_bytes = budget::passing_bytes(std::slice::from_ref(&slots), 0);
        stream.keys = names[..by.len()].to_vec();
        stream.names = Some(names);
        Ok(AlarmPlan {
            name: stream.name.clone(),
            settings: AlarmSettings {
                raise_after_ms: spec.raise_after_ms,
                clear_after_ms: spec.clear_after_ms,
                limit_bytes: spec.memory_bytes as u64,
            },
            conditions,
            expected,
            by,
            columns,
            slots,
            constants: scope.settings.into_iter().map(|(_, value)| value).collect(),
        })
    }
}

fn condition(text: &Located<String>, scope: &mut Scope, planner: &mut Planner) -> Parsed<Expr> {
    let known_columns = scope.stage.columns.len();
    let parsed = sql::parse_expression(&text.value).map_err(|error| error.placed(text))?;
    let compiled = scope.compile(&parsed, Place::row("an alarm")).map_err(|error| error.placed(text))?;
    if compiled.counts_hits() {
        return Err(text.place.error("an alarm's condition cannot count hits").help("count them in a rule"));
    }
    planner.warnings.extend(traps::in_expression(&parsed).into_iter().map(|warning| warning.placed(text)));
    let why = "an alarm's condition takes no analytic call";
    scope
        .refuse_analytic_calls(why, "compute it in a rule, and alarm on that")
        .map_err(|error| error.placed(text))?;
    let stage = &scope.stage;
    for (slot, column) in &stage.columns[known_columns..] {
        planner.warn_if_absent(column, || text.place_of(scope.slot_spans[*slot].clone()));
    }
    Ok(compiled.three_valued())
}

fn expected(name: &Located<String>, by: &[Column], planner: &Planner) -> Parsed<Expected> {
    let table =
        planner.find(&name.value).and_then(|(id, stream)| Some((id, stream.defined_as::<TableSpec>()?)));
    let Some((table, TableSpec { key, .. })) = table else {
        let tables = planner.streams.iter().filter(|stream| stream.kind == StreamKind::Table);
        let error = name.place.error(format!("there is no table called `{}`", name.value));
        return Err(error.suggest(&name.value, tables.map(|table| table.name.as_str())));
    };
    if by.is_empty() || by.len() != key.len() {
        let error =
            name.place.error("`by` and the table's `key` must have the same number of columns, at least one");
        return Err(error.help(format!("the table's key is [{}]", key.join(", "))));
    }
    // Columns go by their names if those are the same, and otherwise by their order.
    let by_name = by.iter().map(|column| key.iter().position(|part| *part == column.name));
    Ok(Expected { table, places: by_name.collect::<Option<_>>().unwrap_or_else(|| (0..by.len()).collect()) })
}

/// The columns to copy from a row. `names` has the alarm's columns so far, and gets these.
fn columns(
    written: &[Located<String>],
    names: &mut Vec<Text>,
    scope: &mut Scope,
    planner: &mut Planner,
) -> Parsed<Vec<Column>> {
    let mut columns = Vec::new();
    for column in written {
        let name = Text::new(&column.value);
        if COLUMNS.contains(&name.as_str()) {
            let error = column.place.error(format!("`{name}` is the name of a column that the alarm makes"));
            return Err(error.help("rename it in a rule, and alarm on that"));
        }
        if !names.contains(&name) {
            planner.warn_if_absent_or_dotted(&name, &column.place);
            names.push(name.clone());
            columns.push(Column { value: scope.input(Input::Column(name.clone()), &(0..0)), name });
        }
    }
    Ok(columns)
}

fn describe(spec: &AlarmSpec) -> String {
    let lasting = |ms: i64| match ms {
        0 => String::new(),
        _ => format!(" for {}", format_duration(Duration::from_millis(ms.unsigned_abs()))),
    };
    let Trigger::Condition { when, clear } = &spec.trigger else {
        return format!("silent{}", lasting(spec.raise_after_ms));
    };
    let raised = format!("{}{}", when.value.trim(), lasting(spec.raise_after_ms));
    let text = match clear {
        None if spec.clear_after_ms == 0 => raised,
        _ => {
            let clear = clear.as_ref().map_or("it is false", |clear| clear.value.trim());
            format!("{raised}, until {clear}{}", lasting(spec.clear_after_ms))
        }
    };
    abridged(&text, 500)
}

/// An operator may mend a limit or a delay while an alarm stands, so only these reset it.
fn identity(spec: &AlarmSpec) -> Identity {
    let from: BTreeSet<_> = spec.from.iter().map(|from| &from.value).collect();
    let by: Vec<_> = spec.by.iter().map(|by| &by.value).collect();
    let mut form = NormalForm::default();
    form.part("alarm", (from, by, matches!(spec.trigger, Trigger::Silence { .. })));
    Identity { fingerprint: form.fingerprint(), released: Vec::new() }
}

impl NodePlan for AlarmPlan {
    fn start(self: Arc<Self>, seed: u64) -> Box<dyn Node> {
        Box::new(AlarmNode::new(self, seed))
    }

    fn width(&self, _: usize) -> Width {
        Width { columns: self.by.len() + COLUMNS.len() + self.columns.len(), copied: 0 }
    }
}
