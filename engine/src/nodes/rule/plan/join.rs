//! Compiles joins: with a table for each row, and of streams for each window.

use weir_core::aggregate::Aggregate;
use weir_core::join::JoinKind;

use super::expr::{Expr, Op};
use super::scope::{Input, Place, Scope};
use super::sides::{Rows, Side, View};
use super::stage::{Stage, WindowPlan};
use crate::nodes::table::TableSpec;
use crate::plan::spec::is_pattern;
use crate::report::StreamId;
use crate::sql::ast::{self, Comparison, Node, Operator, WindowKind};
use crate::sql::{Result, SqlError};
use crate::value::Text;

/// What one window's join may give, and how many pairs it may try. The second keeps a join with no
/// equality well under the watchdog.
pub const MAX_PAIRS: u32 = 100_000;
pub const MAX_TRIES: u32 = 10_000_000;

#[derive(Clone)]
pub struct TableJoin {
    pub table: StreamId,
    /// Whether a row with no match goes on.
    pub is_left: bool,
    /// An expression for each column of the table's key.
    pub key: Vec<Expr>,
    /// The other terms of ON.
    pub terms: Vec<Expr>,
    pub columns: Vec<JoinedColumn>,
    /// The slot for all its columns, as an object.
    pub whole_row: Option<usize>,
}

#[derive(Clone)]
pub struct JoinedColumn {
    pub slot: usize,
    pub name: Text,
    /// Its place among the columns of the table's file.
    pub in_file: Option<usize>,
}

impl TableJoin {
    /// The slots that a match fills.
    #[inline]
    pub fn slots(&self) -> impl Iterator<Item = usize> {
        self.columns.iter().map(|column| column.slot).chain(self.whole_row)
    }
}

#[derive(Clone)]
pub struct StreamJoin {
    /// What the window holds of each row. The first is the name of its stream.
    held: Vec<Expr>,
    pub sides: Vec<StreamSide>,
}

#[derive(Clone)]
pub struct StreamSide {
    pub stream: Text,
    /// Each of its slots, with the place of that value in a held row.
    pub slots: Vec<(usize, usize)>,
    /// How it joins the sides before it.
    pub kind: JoinKind,
    pub on: Option<Expr>,
    /// What ON equates: expressions over the sides before it, and as many over this one.
    pub equated: [Vec<Expr>; 2],
}

/// What becomes of the rows that a window has held for a join of streams.
#[derive(Clone)]
pub struct Pairing {
    pub sides: Vec<StreamSide>,
    pub tables: Vec<TableJoin>,
    /// WHERE.
    pub condition: Option<Expr>,
    /// The keys and aggregates of the joined rows.
    pub grouping: WindowPlan,
}

impl StreamJoin {
    pub fn hold(&mut self, side: usize, slot: usize, value: Expr) {
        let place = super::window::place_in(&mut self.held, value);
        self.sides[side].slots.push((slot, place));
    }

    /// A stage is compiled as if its window took the joined rows. This has it collect the rows as they come
    /// instead, and moves all that follows to when it closes.
    pub fn install(self, stage: &mut Stage) {
        let grouping = *stage.window.take().expect("a join of streams has a window");
        let collector = WindowPlan {
            keys: Vec::new(),
            aggregates: vec![Aggregate::Collect],
            arguments: Vec::new(),
            results: Vec::new(),
            kept: Some(self.held),
            ..grouping.clone()
        };
        let tables = std::mem::take(&mut stage.joins);
        let pairing = Pairing { sides: self.sides, tables, condition: stage.condition.take(), grouping };
        stage.window = Some(Box::new(WindowPlan { pairing: Some(Box::new(pairing)), ..collector }));
        stage.builds_values = true;
    }
}

/// The two operands of `a = b`, in both orders.
fn equations(term: &ast::Expr) -> Vec<(&ast::Expr, &ast::Expr)> {
    match (&term.node, &term.operands[..]) {
        (Node::Operator(Operator::Compare(Comparison::Equal)), [left, right]) => {
            vec![(left, right), (right, left)]
        }
        _ => Vec::new(),
    }
}

/// For a term such as `m.device = s.device`, the table's column and the expression that it must equal.
pub fn equated_column<'q>(term: &'q ast::Expr, join: &ast::Join) -> Option<(&'q Text, &'q ast::Expr)> {
    let is_joined =
        |name: &Text| *name == join.name.text || join.alias.as_ref().is_some_and(|it| it.text == *name);
    equations(term).into_iter().find_map(|(column, value)| {
        let (_, column) = column.as_qualified().filter(|(side, _)| is_joined(side))?;
        (!value.qualifiers().any(is_joined)).then_some((column, value))
    })
}

fn names_of(name: Option<&ast::Name>, alias: Option<&ast::Name>) -> Vec<Text> {
    name.into_iter().chain(alias).map(|name| name.text.clone()).collect()
}

impl<'a> Scope<'a> {
    /// Takes in FROM and its joins. This comes before SELECT, whose aliases ON must not see.
    pub fn sides(&mut self, query: &ast::Query) -> Result<()> {
        if let ast::From::Streams(names) = &query.from
            && names.len() > 1
        {
            self.merged = names.iter().map(|name| name.text.clone()).collect();
        }
        let tables: Vec<_> = query.joins.iter().map(|join| self.table_named(&join.name.text)).collect();
        let joins_streams = tables.iter().any(Option::is_none);
        let names = names_of(query.only_stream(), query.from_alias.as_ref());
        self.sides.push(Side { names, rows: if joins_streams { Rows::Held } else { Rows::Input } });
        for (join, table) in query.joins.iter().zip(&tables) {
            self.add_side(query, join, *table)?;
        }
        for (index, (join, table)) in query.joins.iter().zip(tables).enumerate() {
            match table {
                Some((_, table)) => self.table_on(index + 1, join, table)?,
                None => self.stream_on(index + 1, join)?,
            }
        }
        self.view = View::Sides(self.sides.len());
        Ok(())
    }

    fn table_named(&self, name: &str) -> Option<(StreamId, &'a TableSpec)> {
        let (id, stream) = self.surroundings.streams.iter().enumerate().find(|(_, it)| it.name == name)?;
        Some((id, stream.defined_as()?))
    }

    fn add_side(
        &mut self,
        query: &ast::Query,
        join: &ast::Join,
        table: Option<(StreamId, &'a TableSpec)>,
    ) -> Result<()> {
        let known_as = join.alias.as_ref().unwrap_or(&join.name);
        if self.sides.iter().any(|side| side.names.last() == Some(&known_as.text)) {
            let error = SqlError::new(&known_as.span, format!("two sides are called `{}`", known_as.text));
            return Err(error.help("give each a name of its own with AS"));
        }
        let rows = match table {
            Some((id, table)) => {
                if matches!(join.kind, JoinKind::Right | JoinKind::Full) {
                    let error = SqlError::new(&join.span, "a table's rows give no output of their own");
                    return Err(error.help("write JOIN, or LEFT JOIN to keep the rows that have no match"));
                }
                self.lookups.push(id);
                self.stage.joins.push(TableJoin {
                    table: id,
                    is_left: join.kind == JoinKind::Left,
                    key: Vec::new(),
                    terms: Vec::new(),
                    columns: Vec::new(),
                    whole_row: None,
                });
                Rows::Table(self.stage.joins.len() - 1, table)
            }
            None => {
                self.add_stream(query, join)?;
                Rows::Held
            }
        };
        self.sides.push(Side { names: names_of(Some(&join.name), join.alias.as_ref()), rows });
        Ok(())
    }

    fn add_stream(&mut self, query: &ast::Query, join: &ast::Join) -> Result<()> {
        let refuse = |why: String, help: &str| Err(SqlError::new(&join.name.span, why).help(help));
        let name = &join.name.text;
        let window = query.window.as_ref().map(|window| &window.kind);
        if matches!(window, None | Some(WindowKind::Width { .. } | WindowKind::Moving(_))) {
            let table = match self.surroundings.only_input {
                Some(_) => format!("give a table with --table {name}=FILE"),
                None => format!("join a table that has from = \"{name}\""),
            };
            let help = format!(
                "add GROUP BY TumblingWindow(mi, 1) or the like; to match the latest row of each key, {table}"
            );
            return refuse(
                format!("`{name}` is no table, and a join of streams needs a named window"),
                &help,
            );
        }
        let is_stream = |name: &&ast::Name| {
            !is_pattern(&name.text) || self.surroundings.streams.iter().any(|it| it.name == name.text)
        };
        let Some(first) = query.only_stream().filter(is_stream) else {
            let help = "make what follows FROM a rule of its own, and read that";
            return refuse("in a join of streams, each side is one stream".into(), help);
        };
        if !self.stage.joins.is_empty() {
            return refuse(format!("the stream `{name}` is joined after a table"), "write the tables last");
        }
        if join.on.is_none() && !join.is_cross {
            return refuse(
                format!("the join of `{name}` has no ON"),
                "add one, or write CROSS JOIN for every pair",
            );
        }
        let side = |name: &ast::Name, kind| StreamSide {
            stream: self.surroundings.only_input.map_or(name.text.clone(), Text::new),
            slots: Vec::new(),
            kind,
            on: None,
            equated: Default::default(),
        };
        let [first, joined] = [side(first, JoinKind::Inner), side(&join.name, join.kind)];
        let held = vec![self.input(Input::stream(), &join.span)];
        self.stream_join.get_or_insert(StreamJoin { held, sides: vec![first] }).sides.push(joined);
        Ok(())
    }

    /// A part of ON, which sees the first `sides`.
    fn on(&mut self, expr: &ast::Expr, sides: usize) -> Result<Expr> {
        self.view = View::Sides(sides);
        let compiled = self.compile(expr, Place { bars_lead: Some("ON"), ..Place::row("ON") })?;
        self.refuse_analytic_calls(
            "ON takes no analytic call",
            "compute it in a subquery, or in a rule before",
        )?;
        Ok(compiled)
    }

    pub fn refuse_analytic_calls(&self, why: &str, help: &str) -> Result<()> {
        let leads = self.stage.leads.iter().map(|call| call.slot);
        match self.stage.analytics.iter().map(|call| call.slot).chain(leads).next() {
            Some(slot) => Err(SqlError::new(&self.slot_spans[slot], why).help(help)),
            None => Ok(()),
        }
    }

    fn table_on(&mut self, side: usize, join: &ast::Join, table: &TableSpec) -> Result<()> {
        let mut terms = join.on.as_ref().map_or(Vec::new(), ast::Expr::terms);
        let mut key = Vec::new();
        for column in &table.key {
            let equates = |(at, term): (usize, &&'_ ast::Expr)| {
                equated_column(term, join).filter(|(equated, _)| *equated == column).map(|_| at)
            };
            let Some(at) = terms.iter().enumerate().find_map(equates) else {
                return Err(lacks_key(join, table, column));
            };
            let (_, value) = equated_column(terms.remove(at), join).expect("the term has just been found");
            key.push(self.on(value, side)?);
        }
        if table.keeps_only_the_latest_row()
            && let Some((term, (column, _))) =
                terms.iter().find_map(|term| Some((term, equated_column(term, join)?)))
        {
            let message =
                format!("the table `{}` has no key, so it holds only the latest row", table.name.value);
            let help = format!("for a row for each `{column}`, give it key = \"{column}\"");
            self.warnings.push(SqlError::new(&term.span, message).help(help));
        }
        let terms = terms.into_iter().map(|term| self.on(term, side + 1)).collect::<Result<_>>()?;
        let Rows::Table(index, _) = self.sides[side].rows else { unreachable!("the side is a table") };
        self.stage.joins[index].key = key;
        self.stage.joins[index].terms = terms;
        Ok(())
    }

    fn stream_on(&mut self, side: usize, join: &ast::Join) -> Result<()> {
        let on = join.on.as_ref().map(|on| self.on(on, side + 1)).transpose()?;
        let sides = &mut self.stream_join.as_mut().expect("the side is a stream").sides;
        let reads = |expr: &Expr, sides: &[StreamSide]| {
            let mut slots = sides.iter().flat_map(|side| &side.slots);
            slots.any(|(slot, _)| expr.any(&|op| *op == Op::Slot(*slot)))
        };
        let (earlier, own) = sides[..=side].split_at(side);
        let mut equated: [Vec<Expr>; 2] = Default::default();
        for term in on.iter().flat_map(Expr::terms) {
            let (Op::Operator(Operator::Compare(Comparison::Equal)), [left, right]) =
                (&term.op, &term.args[..])
            else {
                continue;
            };
            let parts = |(first, second): &(&Expr, &Expr)| !reads(first, own) && !reads(second, earlier);
            if let Some((first, second)) = [(left, right), (right, left)].into_iter().find(parts) {
                equated[0].push(first.clone());
                equated[1].push(second.clone());
            }
        }
        sides[side].equated = equated;
        sides[side].on = on;
        Ok(())
    }
}

fn lacks_key(join: &ast::Join, table: &TableSpec, column: &str) -> SqlError {
    let name = &join.alias.as_ref().unwrap_or(&join.name).text;
    let span = join.on.as_ref().map_or(&join.name.span, |on| &on.span);
    let terms: Vec<_> = table.key.iter().map(|column| format!("{name}.{column} = ...")).collect();
    SqlError::new(
        span,
        format!("ON must equate `{name}.{column}`, a key column of the table, with a value of the row"),
    )
    .help(format!("write ON {}", terms.join(" AND ")))
}
