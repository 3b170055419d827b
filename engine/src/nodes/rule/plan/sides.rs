//! Resolves the names of columns, in a query that may have several sides.

use super::expr::{Expr, Op};
use super::join::JoinedColumn;
use super::scope::{Input, Scope};
use crate::nodes::table::TableSpec;
use crate::report::StreamId;
use crate::sql::ast::{self, Comparison, Operator};
use crate::sql::{Result, Span, SqlError};
use crate::value::{Text, Value};

/// What follows FROM or a JOIN.
pub struct Side<'a> {
    /// Its name and its alias.
    pub names: Vec<Text>,
    pub rows: Rows<'a>,
}

#[derive(Clone, Copy)]
pub enum Rows<'a> {
    /// The row in hand.
    Input,
    /// In a join of streams, a row that the window has held. Its side has the same number there.
    Held,
    /// The row that the table join with this number has found.
    Table(usize, &'a TableSpec),
}

/// The sides that an expression can read, where it stands.
#[derive(Clone, Copy)]
pub enum View {
    /// The first so many.
    Sides(usize),
    /// Only the row as it comes. In a join of streams, that is what the window's own clauses see.
    Arrival,
}

impl Scope<'_> {
    /// The side that a name stands for, if any.
    pub fn side_named(&self, name: &Text, span: &Span) -> Result<Option<usize>> {
        if self.merged.contains(name) {
            let error =
                SqlError::new(span, format!("a comma merges streams, so `{name}.` cannot choose one"));
            return Err(error.help("to pair their rows, use JOIN; to tell them apart, use meta(stream)"));
        }
        let mut named = (0..self.sides.len()).filter(|side| self.sides[*side].names.contains(name));
        let Some(side) = named.next() else { return Ok(None) };
        let refuse = |why: &str| Err(SqlError::new(span, format!("`{name}` {why}")));
        match (self.view, self.sides[side].rows) {
            _ if named.next().is_some() => refuse("is on two sides of the join")
                .map_err(|error| error.help("give each an alias, and use that")),
            (View::Sides(visible), _) if side >= visible => refuse("is joined only after this"),
            (View::Arrival, Rows::Table(..)) => refuse("is joined only after the window has closed"),
            _ => Ok(Some(side)),
        }
    }

    /// The same for an expression, which must be a bare name.
    pub fn qualifier(&self, expr: &ast::Expr) -> Result<Option<usize>> {
        match &expr.node {
            ast::Node::Name(name) => self.side_named(name, &expr.span),
            _ => Ok(None),
        }
    }

    /// A name with no side before it: the first that is not null, from left to right.
    pub fn of_any_side(&mut self, input: Input, span: &Span) -> Expr {
        let View::Sides(visible @ 1..) = self.view else { return self.input(input, span) };
        if let Input::Column(name) = &input {
            self.note_bare_column(name, visible, span);
        }
        let has_it =
            |side: &usize| !matches!((&input, self.sides[*side].rows), (Input::Meta(_), Rows::Table(..)));
        let sides: Vec<usize> = (0..visible).filter(has_it).collect();
        let mut layers: Vec<Expr> =
            sides.into_iter().map(|side| self.read_side(side, &input, span)).collect();
        match input {
            Input::Row if layers.len() > 1 || self.stream_join.is_some() => Expr::new(Op::Overlay, layers),
            _ if layers.len() > 1 => Expr::new(Op::Coalesce, layers),
            _ => layers.remove(0),
        }
    }

    /// A stream need not have a column that a table may give.
    fn note_bare_column(&mut self, name: &Text, visible: usize, span: &Span) {
        for side in &self.sides[..visible] {
            let Rows::Table(_, table) = side.rows else { continue };
            let columns = table.file_columns();
            if !table.has_only_file_columns() || columns.contains(name) {
                self.table_columns.insert(name.clone());
            }
            let near = columns.iter().find(|column| column.to_lowercase() == name.to_lowercase());
            if let Some(near) = near.filter(|_| !columns.contains(name)) {
                let warning = SqlError::new(
                    span,
                    format!("the table `{}` has `{near}`, but no `{name}`", table.name.value),
                );
                self.warnings.push(
                    warning.help("names differ by their case; for a stream's column, put its name first"),
                );
            }
        }
    }

    /// `side.name`, `side.*` or `meta(side.key)`.
    pub fn of_side(&mut self, side: usize, input: Input, span: &Span) -> Result<Expr> {
        if let Input::Column(name) = &input
            && let Some(stream) = self.giver_of(side, name)
        {
            self.side_columns.push((stream, name.clone(), span.clone()));
        }
        match (self.sides[side].rows, &input) {
            (Rows::Table(..), Input::Meta(_)) => Err(SqlError::new(span, "a table's rows have no metadata")),
            (Rows::Table(_, table), Input::Column(name))
                if table.has_only_file_columns() && !table.file_columns().contains(name) =>
            {
                let columns = table.file_columns();
                let error =
                    SqlError::new(span, format!("the table `{}` has no column `{name}`", table.name.value));
                let listed = crate::diagnostic::abridged(&columns.join(", "), 200);
                Err(error
                    .help(format!("its file has {listed}"))
                    .suggest(name, columns.iter().map(Text::as_str)))
            }
            (Rows::Table(..) | Rows::Held, Input::Row) => {
                Ok(Expr::new(Op::Overlay, vec![self.read_side(side, &input, span)]))
            }
            _ => Ok(self.read_side(side, &input, span)),
        }
    }

    /// The one stream that can give a joined side's column, if there is just one.
    fn giver_of(&self, side: usize, column: &Text) -> Option<StreamId> {
        let streams = self.surroundings.streams;
        match self.sides[side].rows {
            Rows::Input => None,
            Rows::Held => {
                let name = &self.stream_join.as_ref()?.sides[side].stream;
                streams.iter().position(|stream| stream.name == *name)
            }
            Rows::Table(join, table) => match streams[self.stage.joins[join].table].inputs[..] {
                [only] if !table.file_columns().contains(column) => Some(only),
                _ => None,
            },
        }
    }

    fn read_side(&mut self, side: usize, input: &Input, span: &Span) -> Expr {
        self.stage.nodes += usize::from(side > 0);
        match (self.sides[side].rows, self.view) {
            (Rows::Input, _) => self.input(input.clone(), span),
            (Rows::Held, View::Arrival) => self.if_from_stream(side, input, span),
            _ => {
                let key = (side, input.clone());
                let slot = self
                    .side_slots
                    .get(&key)
                    .copied()
                    .unwrap_or_else(|| self.add_side_slot(side, input, span));
                self.side_slots.insert(key, slot);
                Expr::leaf(Op::Slot(slot))
            }
        }
    }

    /// Null for a row of another stream.
    fn if_from_stream(&mut self, side: usize, input: &Input, span: &Span) -> Expr {
        let join = self.stream_join.as_ref().expect("only a join of streams holds rows");
        let stream = Expr::literal(Value::Text(join.sides[side].stream.clone()));
        let compared = vec![self.input(Input::stream(), span), stream];
        let is_from_it = Expr::new(Op::Operator(Operator::Compare(Comparison::Equal)), compared);
        let branches = vec![is_from_it, self.input(input.clone(), span), Expr::literal(Value::Null)];
        Expr::new(Op::Operator(Operator::Case { has_subject: false }), branches)
    }

    /// A table has a slot even for a name that its file lacks. So an edit of the file leaves the slots,
    /// and with them the rule's saved state, as they are.
    fn add_side_slot(&mut self, side: usize, input: &Input, span: &Span) -> usize {
        let slot = self.new_slot(span);
        match (self.sides[side].rows, input) {
            (Rows::Table(join, table), Input::Column(name)) => {
                let in_file = table.file_columns().iter().position(|column| column == name);
                self.stage.joins[join].columns.push(JoinedColumn { slot, name: name.clone(), in_file });
            }
            (Rows::Table(join, _), _) => self.stage.joins[join].whole_row = Some(slot),
            _ => {
                let value = self.input(input.clone(), span);
                self.stream_join.as_mut().expect("only a join of streams holds rows").hold(side, slot, value);
            }
        }
        slot
    }
}
