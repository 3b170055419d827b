//! Warns of SQL that is valid, but seldom does what its author meant.

use std::collections::HashMap;

use super::stage::Stage;
use crate::functions::{Context, Derived, Function, Gives, Kind};
use crate::sql::SqlError;
use crate::sql::ast::{Arithmetic, Call, Expr, From, Node, Operator, Over, Query};
use crate::value::Text;

#[derive(Default)]
pub struct Traps {
    pub warnings: Vec<SqlError>,
    /// The absent columns of the stream that a warning already explains.
    pub explained: Vec<Text>,
}

/// `stages` ends with the query's own. `stream_lacks` tells if a column is known not to be in its stream.
pub fn find(query: &Query, stages: &[Stage], stream_lacks: &dyn Fn(&Text) -> bool) -> Traps {
    let earlier = &stages[..stages.len() - 1];
    let mut traps = match &query.from {
        From::Subquery(inner) if !earlier.is_empty() => find(inner, earlier, stream_lacks),
        _ => Traps::default(),
    };
    let inner_names = earlier.last().map(Stage::output_names);
    let input_lacks = |name: &Text| match &inner_names {
        _ if !query.joins.is_empty() => false,
        Some(names) => names.as_ref().is_some_and(|names| !names.contains(name)),
        None => stream_lacks(name),
    };
    let mut search = Search { aliases: HashMap::new(), warnings: &mut traps.warnings };
    for field in &query.fields {
        let number = search.expr(&field.expr);
        let Some(alias) = &field.alias else { continue };
        search.aliases.insert(&alias.text, number);
        let mut reads_itself = false;
        field.expr.names(&mut |name| reads_itself |= *name == alias.text);
        if reads_itself && input_lacks(&alias.text) {
            let name = &alias.text;
            let message =
                format!("the alias `{name}` is used in its own definition, where it is always null");
            let help = "there it means a column of the input; for a running value, use acc_sum() or latest()";
            search.warnings.push(SqlError::new(&alias.span, message).help(help));
            traps.explained.push(name.clone());
        }
    }
    let mut clauses: Vec<&Expr> = query.condition.iter().chain(&query.keys).chain(&query.having).collect();
    clauses.extend(query.joins.iter().flat_map(|join| &join.on));
    clauses.extend(query.order.iter().map(|(key, _)| key));
    if let Some(window) = &query.window {
        clauses.extend(window.filter.iter().chain(window.over.iter().flat_map(Over::expressions)));
        search.event_time_beside_aggregate(query);
    }
    for clause in clauses {
        search.expr(clause);
    }
    traps
}

/// For an expression that is no part of a query.
pub fn in_expression(expr: &Expr) -> Vec<SqlError> {
    let mut warnings = Vec::new();
    Search { aliases: HashMap::new(), warnings: &mut warnings }.expr(expr);
    warnings
}

/// How an expression divides.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
enum Divides {
    ConstantInt,
    IntFromRow,
    Exactly,
}

struct Search<'a> {
    aliases: HashMap<&'a Text, Divides>,
    warnings: &'a mut Vec<SqlError>,
}

fn function_of(expr: &Expr) -> Option<&'static Function> {
    if let Node::Call(call) = &expr.node { super::call::find(call, expr) } else { None }
}

fn is_aggregate(expr: &Expr) -> bool {
    let has_over = matches!(&expr.node, Node::Call(call) if call.over.is_some());
    !has_over && function_of(expr).is_some_and(Function::is_aggregate)
}

fn has_aggregate(expr: &Expr) -> bool {
    is_aggregate(expr) || expr.operands.iter().any(has_aggregate)
}

/// A call of `event_time()` whose value no aggregate or analytic call takes.
fn bare_event_time(expr: &Expr) -> Option<&Expr> {
    match function_of(expr) {
        Some(Function { kind: Kind::Context(Context::EventTime), .. }) => Some(expr),
        Some(function)
            if function.is_aggregate()
                || matches!(function.kind, Kind::Analytic(_) | Kind::Derived(Derived::Run(_))) =>
        {
            None
        }
        _ => expr.operands.iter().find_map(bare_event_time),
    }
}

impl Search<'_> {
    fn event_time_beside_aggregate(&mut self, query: &Query) {
        let fields = || query.fields.iter().map(|field| &field.expr);
        let is_key = query.keys.iter().any(|key| bare_event_time(key).is_some());
        if let Some(call) = fields().find_map(bare_event_time)
            && fields().any(has_aggregate)
            && !is_key
        {
            let warning =
                SqlError::new(&call.span, "beside an aggregate, event_time() is the time of the first row");
            self.warnings.push(warning.help("write window_end(), first(event_time()) or last(event_time())"));
        }
    }

    fn expr(&mut self, expr: &Expr) -> Divides {
        let operands: Vec<_> = expr.operands.iter().map(|operand| self.expr(operand)).collect();
        let widest = operands.iter().copied().max().unwrap_or(Divides::Exactly);
        let mut reads_row = false;
        let mut int = || {
            expr.names(&mut |_| reads_row = true);
            if reads_row { Divides::IntFromRow } else { Divides::ConstantInt }
        };
        match &expr.node {
            Node::Literal(value) if value.as_number().is_some_and(|number| number.is_int()) => {
                Divides::ConstantInt
            }
            Node::Name(name) => self.aliases.get(name).copied().unwrap_or(Divides::Exactly),
            Node::Operator(Operator::Arithmetic(Arithmetic::Divide)) if widest == Divides::IntFromRow => {
                let warning =
                    SqlError::new(&expr.span, "this divides two integers, so it drops the fraction");
                self.warnings.push(
                    warning.help("write a float, as in `/ 10.0`, and floor() it if a whole number is meant"),
                );
                // Once is enough for a chain of divisions.
                Divides::Exactly
            }
            Node::Operator(Operator::Arithmetic(_) | Operator::Negate) => widest,
            Node::Operator(Operator::Bitwise(_)) => int(),
            Node::Operator(Operator::Case { has_subject }) => {
                let branches = &operands[usize::from(*has_subject)..];
                let results = branches.chunks(2).map(|branch| branch[branch.len() - 1]);
                if results.into_iter().any(|result| result == Divides::IntFromRow) {
                    int()
                } else {
                    Divides::Exactly
                }
            }
            Node::Call(call) => {
                let Some(function) = function_of(expr) else { return Divides::Exactly };
                self.call(function, call, expr);
                match (function.kind, function.gives) {
                    (_, Gives::Int | Gives::Size) => int(),
                    (Kind::Context(Context::Cast), _) if is_text(&expr.operands[1], "bigint") => int(),
                    (Kind::Context(Context::Coalesce), _) | (_, Gives::SameType) => operands[0],
                    _ => Divides::Exactly,
                }
            }
            _ => Divides::Exactly,
        }
    }

    fn call(&mut self, function: &Function, call: &Call, expr: &Expr) {
        for part in call.over.iter().flat_map(Over::expressions) {
            self.expr(part);
        }
        if let Some(check) = function.check
            && let Some(argument @ Expr { node: Node::Literal(value), .. }) =
                expr.operands.get(check.argument)
            && !value.is_null()
            && let Err(fault) = (check.test)(value)
        {
            let message = format!("{}() will fail every row: {fault}", function.name);
            self.warnings
                .push(SqlError::new(&argument.span, message).help("docs/functions.md lists what it takes"));
        }
    }
}

fn is_text(expr: &Expr, wanted: &str) -> bool {
    matches!(&expr.node, Node::Literal(value) if value.as_str().is_some_and(|text| text.eq_ignore_ascii_case(wanted)))
}
