//! Puts the results of one window in order, and numbers them.

use std::cmp::Ordering;

use weir_core::window::Span;

use super::context::Context;
use super::eval::{Env, Frame};
use crate::functions::Outcome;
use crate::nodes::rule::plan::expr::Expr;
use crate::nodes::rule::plan::stage::Stage;
use crate::value::Value;

/// A result that waits for the end of its window.
pub struct Pending {
    pub frame: Frame,
    /// What it was last sorted by.
    keys: Vec<Value>,
}

impl Pending {
    /// `extra_slots` are for its row numbers.
    pub fn new(frame: &Frame, extra_slots: usize) -> Pending {
        let mut slots = Vec::with_capacity(frame.slots.len() + extra_slots);
        slots.extend_from_slice(&frame.slots);
        Pending { frame: Frame { slots, star: Default::default(), ..*frame }, keys: Vec::new() }
    }
}

/// Applies each `row_number()`, and then ORDER BY.
pub fn arrange(results: &mut Vec<Pending>, stage: &Stage, span: Span, cx: &mut Context) {
    for numbering in &stage.numberings {
        sort(results, &numbering.order, span, cx);
        let keys = ..numbering.partition_keys;
        for partition in results.chunk_by_mut(|left, right| left.keys[keys] == right.keys[keys]) {
            for (result, number) in partition.iter_mut().zip(1_u32..) {
                result.frame.slots.push(Value::int(number));
            }
        }
    }
    sort(results, &stage.order, span, cx);
}

/// A result whose key fails is counted and dropped.
fn sort(results: &mut Vec<Pending>, order: &[(Expr, bool)], span: Span, cx: &mut Context) {
    results.retain_mut(|result| {
        cx.start_row();
        let env = Env { window: Some((span.start, span.end)), ..cx.env(&result.frame) };
        match order.iter().map(|(key, _)| env.owned(key)).collect::<Outcome<_>>() {
            Ok(keys) => {
                result.keys = keys;
                true
            }
            Err(fault) => {
                cx.tally.fail(fault);
                false
            }
        }
    });
    results.sort_by(|left, right| compare(&left.keys, &right.keys, order));
}

/// Nulls come last in both directions.
fn compare(left: &[Value], right: &[Value], order: &[(Expr, bool)]) -> Ordering {
    for ((left, right), (_, is_descending)) in left.iter().zip(right).zip(order) {
        let by_value = || if *is_descending { right.cmp(left) } else { left.cmp(right) };
        let ordering = left.is_null().cmp(&right.is_null()).then_with(by_value);
        if ordering.is_ne() {
            return ordering;
        }
    }
    Ordering::Equal
}
