//! Compiles a query's clauses into a [`Stage`].

use std::collections::{HashMap, HashSet};

use super::call::{constant_text, resolve};
use super::join::StreamJoin;
use super::scope::{Place, Scope, Surroundings};
use super::stage::{Item, Stage};
use crate::functions::{Analytic, Context, Derived, Kind, hidden};
use crate::plan::Closes;
use crate::report::StreamId;
use crate::sql::ast::{self, Node};
use crate::sql::{Result, Span, SqlError};
use crate::value::{Text, Value};

/// A query and its subqueries, innermost first.
#[derive(Default)]
pub struct Compiled {
    pub stages: Vec<Stage>,
    /// The rollups and tables that it reads.
    pub lookups: Vec<usize>,
    /// The name and value of each `Op::Setting`.
    pub settings: Vec<(String, Value)>,
    /// The columns that only its streams can give, and where it reads them.
    pub columns: Vec<(Text, Span)>,
    /// See [`Scope::side_columns`].
    pub side_columns: Vec<(StreamId, Text, Span)>,
    pub partitioned_lead: Option<Span>,
    /// Of the first stage, which has yet to install it.
    pub stream_join: Option<StreamJoin>,
    pub warnings: Vec<SqlError>,
}

/// `closes` are the boundaries of the stream that the query reads, if that has any.
pub fn compile(query: &ast::Query, closes: Option<Closes>, surroundings: &Surroundings) -> Result<Compiled> {
    let mut compiled = match &query.from {
        ast::From::Subquery(inner) => compile(inner, closes.clone(), surroundings)?,
        ast::From::Streams(_) => Compiled::default(),
    };
    let closes = compiled.stages.last().map_or(closes, |inner| inner.closes.clone());
    refuse_alias_cycles(&query.fields)?;
    let mut scope = Scope::new(query, surroundings);
    scope.settings = std::mem::take(&mut compiled.settings);
    scope.sides(query)?;
    scope.fields(&query.fields)?;
    scope.stage.condition = scope.optional(query.condition.as_ref(), Place::row("WHERE"))?;
    scope.stage.having = scope.optional(query.having.as_ref(), Place::default())?;
    for (key, descending) in &query.order {
        let key = scope.compile(key, Place::default())?;
        scope.stage.order.push((key, *descending));
    }
    scope.stage.limit = query.limit;
    match &query.window {
        Some(window) => scope.window(query, window, closes)?,
        None => scope.stage.closes = closes,
    }
    if scope.stream_join.is_some() {
        let help = "compute it in a rule before or after this one";
        scope.refuse_analytic_calls("a join of streams takes no analytic call", help)?;
    }
    scope.refuse_shared_delay()?;
    if surroundings.reads_file {
        scope.stage.skip_delay();
    }
    scope.size_collections_before_waiting();
    let span = |slot: usize| scope.slot_spans[slot].clone();
    if compiled.stages.is_empty() {
        let columns = scope.stage.columns.iter().filter(|(_, name)| !scope.table_columns.contains(name));
        compiled.columns = columns.map(|(slot, name)| (name.clone(), span(*slot))).collect();
        compiled.stream_join = scope.stream_join;
    }
    let partitioned = scope.stage.leads.iter().find(|call| !call.partition.is_empty());
    compiled.partitioned_lead = compiled.partitioned_lead.or(partitioned.map(|call| span(call.slot)));
    compiled.lookups.append(&mut scope.lookups);
    compiled.side_columns.append(&mut scope.side_columns);
    compiled.warnings.append(&mut scope.warnings);
    compiled.settings = scope.settings;
    // A site may have thousands of small rules, and a list begins with room for four.
    scope.stage.items.shrink_to_fit();
    scope.stage.columns.shrink_to_fit();
    compiled.stages.reserve_exact(1);
    compiled.stages.push(scope.stage);
    Ok(compiled)
}

/// Gives the default names of columns.
#[derive(Default)]
struct Namer {
    unnamed: usize,
}

impl Namer {
    fn name(&mut self, expr: &ast::Expr) -> Text {
        match &expr.node {
            Node::Name(name) | Node::Key { name, arrow: false } => name.clone(),
            Node::Call(call) => call.name.text.clone(),
            _ => {
                self.unnamed += 1;
                format!("kuiper_field_{}", self.unnamed - 1).into()
            }
        }
    }
}

impl Scope<'_> {
    fn fields(&mut self, fields: &[ast::Field]) -> Result<()> {
        let mut namer = Namer::default();
        let mut named = HashSet::new();
        for field in fields {
            let mut item = self.field(field, &mut namer)?;
            self.selects_aggregate |= item.exprs().any(|expr| expr.has_aggregate());
            if let Some(alias) = &field.alias {
                let expr = if let Item::Column(_, expr) = &item { Some(expr.clone()) } else { None };
                self.define(alias, &field.expr, expr)?;
            }
            if field.invisible {
                continue;
            }
            if let Item::Column(name, _) = &item
                && !named.insert(name.clone())
            {
                self.repeated_name(name, field)?;
            }
            self.stage.items.push(item);
        }
        let names = self.stage.output_names();
        self.stage.names_may_repeat =
            names.is_none_or(|names| names.iter().collect::<HashSet<_>>().len() < names.len());
        self.stage.has_only_columns = !self.stage.names_may_repeat
            && self.stage.items.iter().all(|item| matches!(item, Item::Column(..)));
        Ok(())
    }

    /// The released version accepts this, so it is an error only beside a join.
    fn repeated_name(&mut self, name: &Text, field: &ast::Field) -> Result<()> {
        let span = field.alias.as_ref().map_or(&field.expr.span, |alias| &alias.span);
        let error =
            SqlError::new(span, format!("two fields are called `{name}`, and one would hide the other"))
                .help("give one of them another name with AS");
        if self.sides.len() > 1 {
            return Err(error);
        }
        self.warnings.push(error);
        Ok(())
    }

    fn field(&mut self, field: &ast::Field, namer: &mut Namer) -> Result<Item> {
        let (expr, place) = (&field.expr, Place::default());
        let mut name = || field.alias.as_ref().map_or_else(|| namer.name(expr), |alias| alias.text.clone());
        let (kind, over) = match &expr.node {
            Node::Star { .. } => return self.compile(expr, place).map(Item::Star),
            Node::Call(call) => (Some(resolve(call, expr)?.kind), call.over.as_ref()),
            _ => (None, None),
        };
        match (kind, over, &field.alias) {
            (Some(kind @ (Kind::Context(Context::Unnest) | Kind::Derived(Derived::Extract))), None, _) => {
                if self.stage.items.iter().any(|item| matches!(item, Item::Unnest(..))) {
                    return Err(SqlError::new(&expr.span, "a query has at most one unnest() or extract()")
                        .help("`object.*` gives an object's keys as columns, as often as needed"));
                }
                let mut array = self.compile(&expr.operands[0], place)?;
                if let Kind::Derived(_) = kind {
                    array = self.hidden(&hidden::EXTRACT, vec![array]);
                }
                Ok(Item::Unnest(name(), array))
            }
            (Some(Kind::Analytic(Analytic::ChangedCols)), Some(over), _) => {
                Err(SqlError::new(&over.span, "changed_cols() takes no OVER")
                    .help("use changed_col() for each column"))
            }
            (Some(Kind::Analytic(Analytic::ChangedCols)), _, Some(alias)) => {
                Err(SqlError::new(&alias.span, "changed_cols() takes no alias")
                    .help("its first argument is a prefix for the names"))
            }
            (Some(Kind::Analytic(Analytic::ChangedCols)), None, None) => {
                let prefix = constant_text(&expr.operands[0], "a prefix in quotes")?;
                let ignore_null = self.compile(&expr.operands[1], place)?;
                let values = self.watched(&expr.operands[2..], place, |arg| {
                    format!("{prefix}{}", namer.name(arg)).into()
                })?;
                Ok(Item::ChangedCols { prefix: prefix.into(), ignore_null, values, limit_bytes: 0 })
            }
            _ => Ok(Item::Column(name(), self.compile(expr, place)?)),
        }
    }
}

/// Aliases that are defined by each other could be read in two ways.
fn refuse_alias_cycles(fields: &[ast::Field]) -> Result<()> {
    let aliased: Vec<_> =
        fields.iter().filter_map(|field| Some((field.alias.as_ref()?, &field.expr))).collect();
    let index: HashMap<_, _> = aliased.iter().enumerate().map(|(at, (alias, _))| (&alias.text, at)).collect();
    let (mut uses, mut users) = (vec![Vec::new(); aliased.len()], vec![Vec::new(); aliased.len()]);
    for (at, (_, expr)) in aliased.iter().enumerate() {
        expr.names(&mut |name| uses[at].extend(index.get(name).copied()));
    }
    // An alias named after a column that it reads hides that column; before it, the name is plainly the column.
    let shadows: Vec<_> = uses.iter().enumerate().map(|(at, used)| used.contains(&at)).collect();
    for (at, used) in uses.iter_mut().enumerate() {
        used.retain(|other| *other < at || !shadows[*other]);
        used.iter().for_each(|other| users[*other].push(at));
    }
    let mut unresolved: Vec<_> = uses.iter().map(Vec::len).collect();
    let mut ready: Vec<_> = (0..aliased.len()).filter(|at| unresolved[*at] == 0).collect();
    while let Some(done) = ready.pop() {
        for user in &users[done] {
            unresolved[*user] -= 1;
            ready.extend((unresolved[*user] == 0).then_some(*user));
        }
    }
    match unresolved.iter().position(|count| *count > 0).map(|at| aliased[at].0) {
        Some(alias) => Err(SqlError::new(
            &alias.span,
            format!("the alias `{}` depends on a cycle of aliases", alias.text),
        )
        .help("give one of them a name that no other field reads")),
        None => Ok(()),
    }
}
