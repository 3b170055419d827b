//! A rule as the config defines it.

use std::sync::Arc;

use super::plan::RulePlan;
use super::plan::schema::is_integer_type;
use crate::config::item::{DEFAULT_CAP_BYTES, Item, Parsed, Written};
use crate::diagnostic::{Diagnostic, Located};
use crate::nodes::{Definitions, Kind, RowFiles};
use crate::plan::spec::{Declaration, Definition};
use crate::plan::{NodePlan, Planner, Stream};
use crate::report::StreamKind;
use crate::sql::{self, ast};

pub const KIND: Kind = Kind {
    table: "rule",
    keys: &["sql", "memory", "schema", "late_tolerance", "idle_close", "max_wait", "reorder"],
    read: read_all,
};

const DEFAULT_LATE_TOLERANCE_MS: i64 = 2_000;

/// A column and its type as written, such as `f64?`.
type DeclaredColumn = (Located<String>, Located<String>);

#[derive(Clone)]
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
    pub reorder_ms: Option<Located<i64>>,
    /// For `weir query`: the one stream that it reads, whatever names follow FROM.
    pub only_input: Option<Located<String>>,
}

fn read_all(item: &Item, _: &mut dyn RowFiles) -> Parsed<Definitions> {
    item.named()?.iter().map(|item| Ok(Arc::new(RuleSpec::read(item)?) as _)).collect()
}

fn read_idle_close(item: &Item) -> Parsed<Option<i64>> {
    match item.value {
        Written::Flag(closes) => Ok(closes.then_some(0)),
        _ => item.duration_ms().map(Some),
    }
}

fn read_schema(item: &Item) -> Parsed<Located<Vec<DeclaredColumn>>> {
    let mut columns = Vec::new();
    for entry in item.entries()? {
        columns
            .push((Located { value: entry.key.clone(), place: entry.key_place.clone() }, entry.located()?));
    }
    Ok(Located { value: columns, place: item.key_place.clone() })
}

impl RuleSpec {
    /// The columns that its `schema` makes integers.
    pub fn integer_columns(&self) -> impl Iterator<Item = &str> {
        let columns = self.schema.iter().flat_map(|schema| &schema.value);
        columns.filter(|(_, kind)| is_integer_type(&kind.value)).map(|(name, _)| name.value.as_str())
    }

    /// A rule with the defaults of a config.
    pub fn new(name: Located<String>, sql: Located<String>) -> RuleSpec {
        RuleSpec {
            name,
            sql,
            memory_bytes: DEFAULT_CAP_BYTES,
            schema: None,
            late_tolerance_ms: DEFAULT_LATE_TOLERANCE_MS,
            idle_close_ms: None,
            max_wait_ms: None,
            reorder_ms: None,
            only_input: None,
        }
    }

    fn read(item: &Item) -> Parsed<RuleSpec> {
        let section = item.section(&[KIND.keys])?;
        let defaults = RuleSpec::new(item.located_name()?, section.need("sql")?.located()?);
        Ok(RuleSpec {
            memory_bytes: section.or("memory", defaults.memory_bytes, Item::cap)?,
            schema: section.optional("schema", read_schema)?,
            late_tolerance_ms: section.or("late_tolerance", defaults.late_tolerance_ms, Item::duration_ms)?,
            idle_close_ms: section.or("idle_close", None, read_idle_close)?,
            max_wait_ms: section.optional("max_wait", Item::period_ms)?,
            reorder_ms: section.optional("reorder", |item| {
                Ok(Located { value: item.period_ms()?, place: item.key_place.clone() })
            })?,
            ..defaults
        })
    }

    pub fn parse(&self) -> Parsed<ast::Statement> {
        sql::parse(&self.sql.value).map_err(|error| error.placed(&self.sql))
    }

    fn locate(&self, name: &ast::Name) -> Located<String> {
        Located { value: name.text.to_string(), place: self.sql.place_of(name.span.clone()) }
    }
}

impl Definition for RuleSpec {
    fn declare(&self, _: &[String], _: &mut Vec<Diagnostic>) -> Parsed<Vec<Declaration>> {
        let query = self.parse()?.query;
        let (from, joins) = match &self.only_input {
            Some(input) => (vec![input.clone()], Vec::new()),
            None => (
                query.streams().iter().map(|name| self.locate(name)).collect(),
                query.all_joins().into_iter().map(|join| self.locate(&join.name)).collect(),
            ),
        };
        Ok(vec![Declaration { name: self.name.clone(), kind: StreamKind::Rule, from, joins }])
    }

    fn plan(&self, stream: &mut Stream, planner: &mut Planner) -> Parsed<Arc<dyn NodePlan>> {
        Ok(Arc::new(RulePlan::new(self, stream, planner)?))
    }
}
