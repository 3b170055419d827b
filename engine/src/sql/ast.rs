//! The syntax tree.

use serde::Serialize;
use weir_core::join::JoinKind;
use weir_core::time::Period;
use weir_core::window::Bounds;

use super::Span;
use crate::value::{Text, Value};

pub struct Statement {
    pub query: Query,
    /// What version 0.1.0 may have tied its state to.
    pub released_forms: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Name {
    pub text: Text,
    pub span: Span,
}

pub struct Query {
    pub fields: Vec<Field>,
    pub from: From,
    pub from_alias: Option<Name>,
    pub joins: Vec<Join>,
    pub condition: Option<Expr>,
    pub keys: Vec<Expr>,
    pub window: Option<Window>,
    pub having: Option<Expr>,
    /// True for descending.
    pub order: Vec<(Expr, bool)>,
    pub limit: Option<u64>,
}

pub enum From {
    /// Streams and patterns, whose rows are merged. There is at least one.
    Streams(Vec<Name>),
    Subquery(Box<Query>),
}

pub struct Join {
    pub kind: JoinKind,
    /// `CROSS JOIN` is an inner join that says that it means to have no condition.
    pub is_cross: bool,
    /// The words up to JOIN.
    pub span: Span,
    /// A stream or a table.
    pub name: Name,
    pub alias: Option<Name>,
    pub on: Option<Expr>,
}

impl Query {
    /// The streams and patterns that the innermost query reads.
    pub fn streams(&self) -> &[Name] {
        match &self.from {
            From::Streams(names) => names,
            From::Subquery(query) => query.streams(),
        }
    }

    /// The name after FROM, if there is just one.
    pub fn only_stream(&self) -> Option<&Name> {
        match &self.from {
            From::Streams(names) if names.len() == 1 => names.first(),
            _ => None,
        }
    }

    /// The columns that it groups or partitions by, and the aliases under which it gives them.
    pub fn key_names(&self) -> Vec<Text> {
        let mut keys: Vec<&Expr> = self.keys.iter().collect();
        if let Some(window) = &self.window {
            keys.extend(window.over.iter().flat_map(|over| &over.partition));
            if let WindowKind::Moving(Moving { hold: Some(hold), .. }) = &window.kind {
                keys.extend(&hold.by);
            }
        }
        for expr in self.fields.iter().map(|field| &field.expr).chain(&self.condition) {
            expr.add_partitions(&mut keys);
        }
        let mut names: Vec<Text> = keys.into_iter().filter_map(Expr::column_name).cloned().collect();
        if let From::Subquery(query) = &self.from {
            names.extend(query.key_names());
        }
        for Field { expr, alias, .. } in &self.fields {
            if expr.column_name().is_some_and(|name| names.contains(name)) {
                names.extend(alias.as_ref().map(|alias| alias.text.clone()));
            }
        }
        names
    }

    /// Its joins and those of its subqueries.
    pub fn all_joins(&self) -> Vec<&Join> {
        let mut joins = if let From::Subquery(query) = &self.from { query.all_joins() } else { Vec::new() };
        joins.extend(&self.joins);
        joins
    }
}

pub struct Field {
    pub expr: Expr,
    pub alias: Option<Name>,
    pub invisible: bool,
}

pub struct Expr {
    pub node: Node,
    pub operands: Vec<Expr>,
    pub span: Span,
    pub height: usize,
}

impl Expr {
    /// The conditions that AND joins here. Any other expression is its own only term.
    pub fn terms(&self) -> Vec<&Expr> {
        match self.node {
            Node::Operator(Operator::And) => self.operands.iter().flat_map(Expr::terms).collect(),
            _ => vec![self],
        }
    }

    /// Every name that stands before a dot in it.
    pub fn qualifiers(&self) -> Box<dyn Iterator<Item = &Text> + '_> {
        let own = self.as_qualified().map(|(qualifier, _)| qualifier);
        Box::new(own.into_iter().chain(self.operands.iter().flat_map(Expr::qualifiers)))
    }

    /// The `x` of `x` or of `a.x`.
    fn column_name(&self) -> Option<&Text> {
        match &self.node {
            Node::Name(name) | Node::Key { name, .. } => Some(name),
            _ => None,
        }
    }

    fn add_partitions<'a>(&'a self, keys: &mut Vec<&'a Expr>) {
        if let Node::Call(call) = &self.node {
            keys.extend(call.over.iter().flat_map(|over| &over.partition));
        }
        for operand in &self.operands {
            operand.add_partitions(keys);
        }
    }

    /// The two names of `a.x`.
    pub fn as_qualified(&self) -> Option<(&Text, &Text)> {
        match (&self.node, self.operands.first().map(|operand| &operand.node)) {
            (Node::Key { name, arrow: false }, Some(Node::Name(qualifier))) => Some((qualifier, name)),
            _ => None,
        }
    }
}

pub enum Node {
    Literal(Value),
    Name(Text),
    /// The operands are the replacements, one for each name in `replace`.
    Star {
        /// What stands before `.*`: a stream's name, or an object.
        of: Option<Box<Expr>>,
        except: Vec<Text>,
        replace: Vec<Text>,
    },
    /// `a.b`, or `a->b` if `arrow`.
    Key {
        name: Text,
        arrow: bool,
    },
    Operator(Operator),
    Call(Box<Call>),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Operator {
    Arithmetic(Arithmetic),
    Bitwise(Bitwise),
    Compare(Comparison),
    And,
    Or,
    Not,
    Negate,
    IsNull,
    Index,
    /// The array, the start and the end. An omitted bound is null.
    Slice,
    /// The value and then the list.
    In {
        negated: bool,
    },
    InArray {
        negated: bool,
    },
    Between {
        negated: bool,
    },
    Like {
        negated: bool,
    },
    /// The subject if there is one, pairs of WHEN and THEN, and the ELSE.
    Case {
        has_subject: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Bitwise {
    And,
    Or,
    Xor,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

pub struct Call {
    /// In lower case.
    pub name: Name,
    pub over: Option<Over>,
}

#[derive(Default)]
pub struct Over {
    pub span: Span,
    pub partition: Vec<Expr>,
    /// True for descending.
    pub order: Vec<(Expr, bool)>,
    pub when: Option<Expr>,
    pub until: Option<Expr>,
    pub range: Option<Period>,
}

impl Over {
    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        let order = self.order.iter().map(|(key, _)| key);
        self.partition.iter().chain(order).chain(&self.when).chain(&self.until)
    }
}

pub struct Window {
    pub kind: WindowKind,
    pub span: Span,
    pub filter: Option<Expr>,
    pub over: Option<Over>,
}

pub enum WindowKind {
    Hopping { length_ms: i64, hop_ms: i64 },
    Sliding { length_ms: i64, delay_ms: i64 },
    Session { max_ms: i64, gap_ms: i64 },
    Count { rows: i64, every: i64 },
    State { open: Expr, close: Option<Box<Expr>> },
    Width { width: Bounds, step: Bounds },
    Moving(Moving),
}

#[derive(Default)]
pub struct Moving {
    pub over: Option<Period>,
    pub every: Option<Period>,
    pub on: Option<Period>,
    pub from: Option<Date>,
    pub to: Option<Date>,
    pub zone: Option<Name>,
    pub hold: Option<Hold>,
}

/// The time after FROM or TO.
#[derive(Clone, Copy)]
pub struct Date {
    /// Without an offset, it has been read as UTC.
    pub ms: i64,
    pub has_offset: bool,
}

pub struct Hold {
    pub length_ms: i64,
    /// Empty if the query's keys name the series.
    pub by: Vec<Expr>,
}
