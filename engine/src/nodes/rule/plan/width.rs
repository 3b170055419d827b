//! How many columns rows can have, and so what the copies of a row take on its way down a chain.

use super::expr::{Expr, Op};
use super::stage::{Item, Stage};
use crate::plan::Plan;
use crate::value::limits::{COLUMN_BYTES, MAX_COLUMNS};

/// `"a":1,` in a message.
const SHORTEST_COLUMN_BYTES: usize = 6;
/// Room for the columns of a topic, or of an event.
const ADDED_COLUMNS: usize = 256;

/// For each stream, the most that its rule's copies of one row take. The copies share their values.
pub fn copied_bytes(plan: &Plan, message_bytes: usize) -> Vec<usize> {
    let message_width = (message_bytes / SHORTEST_COLUMN_BYTES + ADDED_COLUMNS).min(MAX_COLUMNS);
    let mut widths: Vec<usize> = Vec::new();
    let mut copies = Vec::new();
    for (id, stream) in plan.streams().iter().enumerate() {
        let mut width = stream.names.as_ref().map_or(message_width, Vec::len);
        let mut copied_columns = 0;
        if let Some(rule) = plan.rules.iter().find(|rule| rule.stream == id) {
            width = stream.input.map_or(MAX_COLUMNS, |input| widths[input]);
            for stage in &rule.stages {
                // A rule with state copies its input into a frame.
                if stage.uses_star && stream.memory_bytes > 0 {
                    copied_columns += width;
                }
                width = output_width(stage, width);
                let unnests = stage.items.iter().any(|item| matches!(item, Item::Unnest(..)));
                copied_columns += if unnests { 2 * width } else { width };
            }
        }
        widths.push(width);
        copies.push(copied_columns * COLUMN_BYTES);
    }
    copies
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
