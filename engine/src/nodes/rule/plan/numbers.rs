//! Completes the calls that number rows: `last_hit_count()`, its kin, and `row_number()`.
//!
//! What they count depends on the clause that they end up in, so this runs once aliases are written out.

use std::sync::Arc;

use super::expr::{Expr, Op};
use super::stage::{Item, Stage};
use crate::functions::Hit;
use crate::sql::{Result, Span, SqlError};
use crate::value::Value;

#[derive(Clone, Copy, PartialEq)]
pub struct HitCall {
    pub part: Hit,
    pub is_aggregate: bool,
    pub tracker: Option<Tracker>,
}

/// Which of a rule's records of hits a call reads. They are saved by this number.
#[derive(Clone, Copy, PartialEq)]
pub enum Tracker {
    /// That of the condition around the call, which is an `Op::Tracked`.
    OfCondition(usize),
    /// One of its own, for which every evaluation is a hit.
    Own(usize),
}

/// The call's arguments are the keys of PARTITION BY, and then those of ORDER BY.
#[derive(PartialEq)]
pub struct RowNumberCall {
    pub partition_keys: usize,
    /// For each key.
    pub descending: Vec<bool>,
    pub span: Span,
}

/// A `row_number()` of a window. Its value goes in the next slot of each result.
#[derive(Clone)]
pub struct Numbering {
    pub partition_keys: usize,
    pub order: Vec<(Expr, bool)>,
}

/// Inner expressions come first.
fn visit(expr: &mut Expr, change: &mut impl FnMut(&mut Expr)) {
    for arg in &mut expr.args {
        visit(arg, change);
    }
    change(expr);
}

fn assign_tracker(expr: &mut Expr, mut tracker: impl FnMut() -> Tracker) {
    visit(expr, &mut |expr| {
        if let Op::Hit(call) = &mut expr.op {
            call.tracker.get_or_insert_with(&mut tracker);
        }
    });
}

/// Gives how many records of hits the rule keeps.
pub fn complete(stages: &mut [Stage]) -> Result<usize> {
    let mut trackers = 0;
    for stage in stages {
        track_hits(stage, &mut trackers);
        number_rows(stage)?;
    }
    Ok(trackers)
}

fn track_hits(stage: &mut Stage, trackers: &mut usize) {
    let mut next = || {
        *trackers += 1;
        *trackers - 1
    };
    let mut conditions = vec![&mut stage.condition, &mut stage.having];
    if let Some(window) = &mut stage.window {
        conditions.extend([&mut window.filter, &mut window.opens, &mut window.closes]);
    }
    for condition in conditions {
        if let Some(mut inner) = condition.take_if(|inner| inner.counts_hits()) {
            let number = next();
            assign_tracker(&mut inner, || Tracker::OfCondition(number));
            *condition = Some(Expr::new(Op::Tracked(number), vec![inner]));
        }
    }
    for expr in stage.exprs_after_waiting() {
        assign_tracker(expr, || Tracker::Own(next()));
    }
    for expr in result_exprs(stage) {
        assign_tracker(expr, || Tracker::Own(next()));
    }
}

fn result_exprs(stage: &mut Stage) -> impl Iterator<Item = &mut Expr> {
    stage.items.iter_mut().flat_map(Item::exprs).chain(stage.order.iter_mut().map(|(key, _)| key))
}

fn number_rows(stage: &mut Stage) -> Result<()> {
    let mut misplaced = None;
    if let Some(having) = &mut stage.having {
        visit(having, &mut |expr| {
            if let Op::RowNumber(call) = &expr.op {
                misplaced = Some(call.span.clone());
            }
        });
    }
    if let Some(span) = misplaced {
        let error = SqlError::new(&span, "row_number() cannot be used in HAVING, which comes before it");
        return Err(error.help("filter on it in an outer query"));
    }
    let first_slot = stage.window.as_ref().map(|window| window.results.len());
    let mut calls: Vec<Arc<RowNumberCall>> = Vec::new();
    let mut numberings = Vec::new();
    for expr in result_exprs(stage) {
        visit(expr, &mut |expr| {
            let Op::RowNumber(call) = &expr.op else { return };
            let Some(first_slot) = first_slot else {
                *expr = Expr::literal(Value::int(1));
                return;
            };
            // Every use of an alias has the same call.
            let index = calls.iter().position(|known| Arc::ptr_eq(known, call)).unwrap_or(calls.len());
            if index == calls.len() {
                calls.push(call.clone());
                let order = expr.args.iter().cloned().zip(call.descending.iter().copied()).collect();
                numberings.push(Numbering { partition_keys: call.partition_keys, order });
            }
            *expr = Expr::leaf(Op::Slot(first_slot + index));
        });
    }
    stage.builds_values |= !numberings.is_empty();
    stage.numberings = numberings;
    Ok(())
}
