//! Reads a filter's [`Guard`] from the start of its WHERE.

use super::RulePlan;
use super::expr::{Expr, Op};
use crate::plan::{Guard, Span};
use crate::sql::ast::{Comparison, Operator};
use crate::value::{Text, Value};

/// A term of an AND that compares a column with constants of one kind.
struct Term<'a> {
    column: &'a Text,
    kind: &'static str,
    /// It is false outside them.
    spans: Vec<Span>,
}

pub fn of_rule(rule: &RulePlan) -> Option<Guard> {
    // Joins, analytic calls and a window's clock see the rows that WHERE refuses too.
    if rule.has_state || !rule.stages[0].joins.is_empty() {
        return None;
    }
    let mut terms = Vec::new();
    add_terms(rule, rule.stages[0].condition.as_ref()?, &mut terms);
    let columns = terms.iter().map(|term| (term.column, spans_of(term.column, &terms)));
    let (column, spans) = columns.min_by_key(|(_, spans)| spans.iter().map(breadth).max())?;
    let compared = terms.iter().map(|term| (term.column.clone(), term.kind)).collect();
    Some(Guard { column: column.clone(), spans, compared })
}

/// AND stops at a false term, but any term before that may fail, and a failure is counted. So the terms
/// end at the first that is not a plain comparison, and then this gives `None`.
fn add_terms<'a>(rule: &'a RulePlan, condition: &'a Expr, terms: &mut Vec<Term<'a>>) -> Option<()> {
    if condition.op == Op::Operator(Operator::And) {
        return condition.args.iter().try_for_each(|arg| add_terms(rule, arg, terms));
    }
    terms.push(term(rule, condition)?);
    Some(())
}

fn term<'a>(rule: &'a RulePlan, condition: &'a Expr) -> Option<Term<'a>> {
    let Op::Operator(mut operator) = condition.op else { return None };
    let (mut subject, mut others) = condition.args.split_first()?;
    if let (Operator::Compare(comparison), Some(_)) = (operator, constant(rule, subject)) {
        operator = Operator::Compare(mirrored(comparison));
        (subject, others) = condition.args.split_last()?;
    }
    let (_, column) = rule.stages[0].columns.iter().find(|(slot, _)| subject.op == Op::Slot(*slot))?;
    let values: Vec<&Value> = others.iter().map(|other| constant(rule, other)).collect::<Option<_>>()?;
    let first = *values.first()?;
    let is_comparable = match first {
        Value::Number(_) | Value::Text(_) => true,
        Value::Bool(_) => operator == Operator::Compare(Comparison::Equal),
        _ => false,
    };
    if !is_comparable || values.iter().any(|value| value.kind() != first.kind()) {
        return None;
    }
    let only = |value: &&Value| Span { low: (*value).clone(), high: Some((*value).clone()) };
    let spans = match operator {
        Operator::Compare(Comparison::Equal) | Operator::In { negated: false } => {
            values.iter().map(only).collect()
        }
        Operator::Compare(Comparison::Greater | Comparison::GreaterOrEqual) => {
            vec![Span { low: first.clone(), high: None }]
        }
        Operator::Compare(Comparison::Less | Comparison::LessOrEqual) => {
            vec![Span { high: Some(first.clone()), ..Span::ALL }]
        }
        Operator::Compare(Comparison::NotEqual) => vec![Span::ALL],
        Operator::Between { negated: false } => {
            vec![Span { low: first.clone(), high: Some(values[1].clone()) }]
        }
        _ => return None,
    };
    Some(Term { column, kind: first.kind(), spans })
}

fn constant<'a>(rule: &'a RulePlan, expr: &'a Expr) -> Option<&'a Value> {
    match expr.op {
        Op::Setting(index) => Some(&rule.settings[index]),
        _ => expr.constant(),
    }
}

/// The same comparison with its sides exchanged.
fn mirrored(comparison: Comparison) -> Comparison {
    match comparison {
        Comparison::Less => Comparison::Greater,
        Comparison::LessOrEqual => Comparison::GreaterOrEqual,
        Comparison::Greater => Comparison::Less,
        Comparison::GreaterOrEqual => Comparison::LessOrEqual,
        Comparison::Equal | Comparison::NotEqual => comparison,
    }
}

/// Spans outside which some term on this column is false.
fn spans_of(column: &Text, terms: &[Term]) -> Vec<Span> {
    let mut common = Span::ALL;
    for term in terms.iter().filter(|term| term.column == column) {
        match &term.spans[..] {
            [span] => common = common.within(span),
            list => return list.to_vec(),
        }
    }
    vec![common]
}

/// A guess at how many rows it lets through: one value, a range, a range with an open end, or all.
fn breadth(span: &Span) -> u8 {
    let is_range = span.high.as_ref() != Some(&span.low);
    u8::from(is_range) + u8::from(span.low.is_null()) + u8::from(span.high.is_none())
}
