//! How many columns a rule's rows can have, and so what its copies of a row take.

use std::collections::HashSet;

use super::RulePlan;
use super::expr::{Expr, Op};
use super::stage::{Item, Stage};
use crate::plan::Width;
use crate::value::limits::MAX_COLUMNS;

pub fn of_rule(rule: &RulePlan, input_columns: usize) -> Width {
    let mut width = Width { columns: input_columns, copied: 0 };
    for stage in &rule.stages {
        // A rule with state copies its input into a frame.
        if stage.uses_star && rule.has_state {
            width.copied += width.columns;
        }
        width.columns = output_width(stage, width.columns);
        let unnests = stage.items.iter().any(|item| matches!(item, Item::Unnest(..)));
        width.copied += if unnests { 2 * width.columns } else { width.columns };
    }
    width
}

/// Whether a stage gives columns of its input as they are, each at most once.
pub fn only_selects(stage: &Stage) -> bool {
    let mut unselected: HashSet<usize> = stage.columns.iter().map(|(slot, _)| *slot).collect();
    let selects = |item: &Item| match item {
        Item::Column(_, Expr { op: Op::Slot(slot), .. }) => unselected.remove(slot),
        Item::Star(Expr { op: Op::Star, .. }) => stage.items.len() == 1,
        _ => false,
    };
    stage.joins.is_empty() && stage.items.iter().all(selects)
}

fn output_width(stage: &Stage, input_width: usize) -> usize {
    let of_item = |item: &Item| match item {
        Item::Column(..) => 1,
        Item::Star(star) => star_width(star, input_width),
        Item::ChangedCols { values, .. } => values
            .iter()
            .map(|watched| if watched.name.is_some() { 1 } else { star_width(&watched.value, input_width) })
            .sum(),
        Item::Unnest(..) => MAX_COLUMNS,
    };
    stage.items.iter().map(of_item).fold(0, usize::saturating_add).min(MAX_COLUMNS)
}

fn star_width(star: &Expr, input_width: usize) -> usize {
    match &star.op {
        Op::Star => input_width,
        Op::Reshape(reshape) => star_width(&star.args[0], input_width) + reshape.replace.len(),
        _ => MAX_COLUMNS,
    }
}
