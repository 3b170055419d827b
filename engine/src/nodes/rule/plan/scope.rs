//! Resolves names, and compiles expressions in the place where they stand.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::derived::compare_as_times;
use super::expr::{Expr, Op, Reshape};
use super::join::StreamJoin;
use super::sides::{Side, View};
use super::stage::Stage;
use crate::functions::hidden;
use crate::plan::{Stream, Variables};
use crate::report::StreamId;
use crate::sql::ast::{self, Node};
use crate::sql::{MAX_HEIGHT, Result, Span, SqlError};
use crate::value::{Text, Value};

/// Aliases are inlined, so a chain of them could otherwise double a query's size at every step.
const MAX_NODES: usize = 100_000;

/// What a query can see of the rest of the config.
pub struct Surroundings<'a> {
    pub rule: &'a str,
    pub streams: &'a [Stream],
    pub variables: &'a Variables<'a>,
    /// Whether it is the one query of `weir query`.
    pub reads_file: bool,
    /// For `weir query`: the stream that every name after FROM or JOIN stands for, unless it is a table's.
    pub only_input: Option<&'a str>,
}

/// What may not be used where an expression stands. Each holds the name of that place.
#[derive(Clone, Copy, Default)]
pub struct Place {
    pub bars_window: Option<&'static str>,
    pub bars_lead: Option<&'static str>,
    pub in_until: bool,
}

impl Place {
    /// A clause that is evaluated for each row, before any window.
    pub fn row(clause: &'static str) -> Place {
        Place { bars_window: Some(clause), ..Place::default() }
    }

    pub fn analytic() -> Place {
        Place { bars_lead: Some("another analytic call"), ..Place::row("an analytic call") }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Input {
    Column(Text),
    /// `None` for all of it.
    Meta(Option<Text>),
    /// Every column.
    Row,
}

impl Input {
    /// `meta(stream)`.
    pub fn stream() -> Input {
        Input::Meta(Some("stream".into()))
    }
}

struct Alias {
    /// `None` for a call that gives several columns or rows.
    expr: Option<Expr>,
    /// Whether it is named after a column that it reads.
    shadows: bool,
}

pub struct Scope<'a> {
    pub stage: Stage,
    pub surroundings: &'a Surroundings<'a>,
    pub sides: Vec<Side<'a>>,
    pub view: View,
    /// The names of a list after FROM. None of them is a side.
    pub merged: Vec<Text>,
    pub stream_join: Option<StreamJoin>,
    /// The slots of the sides other than the row in hand.
    pub side_slots: HashMap<(usize, Input), usize>,
    /// The bare names that a table may give.
    pub table_columns: HashSet<Text>,
    /// The columns that are asked of one stream by its side's name, directly or through a table.
    pub side_columns: Vec<(StreamId, Text, Span)>,
    pub warnings: Vec<SqlError>,
    aliases: HashMap<Text, Alias>,
    inputs: HashMap<Input, usize>,
    /// Where each slot is first used.
    pub slot_spans: Vec<Span>,
    pub star_span: Span,
    /// Whether the window is one in which a histogram may have a delay.
    pub allows_delay: bool,
    /// Whether the window has HOLD.
    pub has_hold: bool,
    /// How long after its trigger a sliding window ends.
    pub delay_ms: i64,
    /// Whether a field of SELECT, even an invisible one, has an aggregate.
    pub selects_aggregate: bool,
    /// The rollups and tables that it reads.
    pub lookups: Vec<usize>,
    /// The name and value of each `Op::Setting` of the whole rule so far.
    pub settings: Vec<(String, Value)>,
}

impl<'a> Scope<'a> {
    pub fn new(query: &ast::Query, surroundings: &'a Surroundings<'a>) -> Scope<'a> {
        let window = query.window.as_ref().map(|window| &window.kind);
        Scope {
            allows_delay: matches!(window, Some(ast::WindowKind::Width { .. })),
            has_hold: matches!(window, Some(ast::WindowKind::Moving(ast::Moving { hold: Some(_), .. }))),
            delay_ms: if let Some(ast::WindowKind::Sliding { delay_ms, .. }) = window {
                *delay_ms
            } else {
                0
            },
            ..Scope::without_query(surroundings)
        }
    }

    /// For expressions over one row that are no part of a query.
    pub fn without_query(surroundings: &'a Surroundings<'a>) -> Scope<'a> {
        Scope {
            stage: Stage::default(),
            surroundings,
            sides: Vec::new(),
            view: View::Arrival,
            merged: Vec::new(),
            stream_join: None,
            side_slots: HashMap::new(),
            table_columns: HashSet::new(),
            side_columns: Vec::new(),
            warnings: Vec::new(),
            aliases: HashMap::new(),
            inputs: HashMap::new(),
            slot_spans: Vec::new(),
            star_span: 0..0,
            allows_delay: false,
            has_hold: false,
            delay_ms: 0,
            selects_aggregate: false,
            lookups: Vec::new(),
            settings: Vec::new(),
        }
    }

    pub fn define(&mut self, name: &ast::Name, source: &ast::Expr, expr: Option<Expr>) -> Result<()> {
        let column = Input::Column(name.text.clone());
        let of_sides = (0..self.sides.len()).filter_map(|side| self.side_slots.get(&(side, column.clone())));
        let mut own_slots = self.inputs.get(&column).into_iter().chain(of_sides);
        let reads = |slot: &usize| expr.as_ref().is_some_and(|expr| expr.any(&|op| *op == Op::Slot(*slot)));
        let mut shadows = own_slots.any(reads);
        source.names(&mut |used| shadows |= *used == name.text);
        match self.aliases.insert(name.text.clone(), Alias { expr, shadows }) {
            Some(_) => Err(SqlError::new(&name.span, format!("the alias `{}` is used twice", name.text))),
            None => Ok(()),
        }
    }

    pub fn new_slot(&mut self, span: &Span) -> usize {
        self.slot_spans.push(span.clone());
        self.stage.slots += 1;
        self.stage.slots - 1
    }

    /// A part of the row in hand.
    pub fn input(&mut self, input: Input, span: &Span) -> Expr {
        if let Some(slot) = self.inputs.get(&input) {
            return Expr::leaf(Op::Slot(*slot));
        }
        let slot = self.stage.slots;
        match input.clone() {
            Input::Column(name) => self.stage.columns.push((slot, name)),
            Input::Meta(key) => self.stage.meta.push((slot, key)),
            Input::Row => {
                if !std::mem::replace(&mut self.stage.uses_star, true) {
                    self.star_span = span.clone();
                }
                return Expr::leaf(Op::Star);
            }
        }
        self.inputs.insert(input, slot);
        Expr::leaf(Op::Slot(self.new_slot(span)))
    }

    /// Compiles a clause of the window. In a join of streams that comes before the join, and so before
    /// SELECT's aliases have a value.
    pub fn on_arrival<T>(&mut self, compile: impl FnOnce(&mut Self) -> T) -> T {
        if self.stream_join.is_none() {
            return compile(self);
        }
        let view = std::mem::replace(&mut self.view, View::Arrival);
        let aliases = std::mem::take(&mut self.aliases);
        let compiled = compile(self);
        self.view = view;
        self.aliases = aliases;
        compiled
    }

    pub fn setting(&mut self, name: String, value: Value) -> Expr {
        let index = self.settings.iter().position(|(known, _)| *known == name).unwrap_or_else(|| {
            self.settings.push((name, value));
            self.settings.len() - 1
        });
        Expr::leaf(Op::Setting(index))
    }

    fn column(&mut self, name: &Text, span: &Span) -> Expr {
        self.of_any_side(Input::Column(name.clone()), span)
    }

    pub fn all(&mut self, exprs: &[ast::Expr], place: Place) -> Result<Vec<Expr>> {
        exprs.iter().map(|expr| self.compile(expr, place)).collect()
    }

    pub fn optional(&mut self, expr: Option<&ast::Expr>, place: Place) -> Result<Option<Expr>> {
        expr.map(|expr| self.compile(expr, place)).transpose()
    }

    pub fn compile(&mut self, expr: &ast::Expr, place: Place) -> Result<Expr> {
        self.stage.nodes += 1;
        let op = match &expr.node {
            Node::Literal(value) => Op::Literal(value.clone()),
            Node::Name(name) => return self.name(name, &expr.span, place),
            Node::Call(call) => return self.call(call, expr, place),
            Node::Star { of, except, replace } => {
                return self.star(expr, of.as_deref(), except, replace, place);
            }
            Node::Key { name, arrow } => {
                if !arrow && let Some(side) = self.qualifier(&expr.operands[0])? {
                    return self.of_side(side, Input::Column(name.clone()), &expr.span);
                }
                Op::Key(name.clone())
            }
            Node::Operator(operator) => {
                self.stage.builds_values |= *operator == ast::Operator::Slice;
                Op::Operator(*operator)
            }
        };
        let args = compare_as_times(&op, self.all(&expr.operands, place)?);
        Ok(Expr::new(op, args))
    }

    pub fn whole_row(&mut self, span: &Span) -> Expr {
        self.of_any_side(Input::Row, span)
    }

    fn star(
        &mut self,
        expr: &ast::Expr,
        of: Option<&ast::Expr>,
        except: &[Text],
        replace: &[Text],
        place: Place,
    ) -> Result<Expr> {
        let columns = match of {
            Some(of) => match self.qualifier(of)? {
                Some(side) => self.of_side(side, Input::Row, &expr.span)?,
                None => {
                    let object = self.compile(of, place)?;
                    self.hidden(&hidden::MEMBERS, vec![object])
                }
            },
            None => self.whole_row(&expr.span),
        };
        if except.is_empty() && replace.is_empty() {
            return Ok(columns);
        }
        let mut args = vec![columns];
        args.extend(self.all(&expr.operands, place)?);
        Ok(Expr::new(Op::Reshape(Arc::new(Reshape { except: except.into(), replace: replace.into() })), args))
    }

    fn name(&mut self, name: &Text, span: &Span, place: Place) -> Result<Expr> {
        let Some(Alias { expr, shadows }) = self.aliases.get(name) else {
            return Ok(self.column(name, span));
        };
        let refuse = |why: String| Err(SqlError::new(span, format!("`{name}` {why}")));
        let expr = match (expr, place.bars_window) {
            (Some(expr), Some(clause)) if expr.uses_window() && !shadows => {
                return refuse(format!("is a result of the window, which {clause} cannot use")).map_err(
                    |error| error.help("filter results with HAVING, or read them in an outer query"),
                );
            }
            (Some(expr), barred) if barred.is_none() || !expr.uses_window() => expr,
            _ if *shadows => return Ok(self.column(name, span)),
            _ => return refuse("stands for several rows, so only an outer query can use it".into()),
        };
        let is_lead = |op: &Op| matches!(op, Op::Slot(slot) if self.stage.leads.binary_search_by_key(slot, |call| call.slot).is_ok());
        if let Some(clause) = place.bars_lead.filter(|_| expr.any(&is_lead)) {
            return refuse(format!("is a result of lead(), which {clause} cannot use"));
        }
        if let Some(clause) = place.bars_lead.filter(|_| expr.counts_hits()) {
            return refuse(format!("counts hits, which {clause} cannot use"));
        }
        self.stage.nodes += expr.nodes();
        if self.stage.nodes > MAX_NODES || expr.height() > MAX_HEIGHT {
            return refuse("makes the query too large once aliases are written out".into());
        }
        Ok(expr.clone())
    }
}
