//! Divides a rule's `memory` among its operators, and adds up what else it needs.

use weir_core::aggregate::Aggregate;
use weir_core::window::bytes_for_one_key;
use weir_core::window::calendar::CalendarWindow;

use super::calendar::CalendarPlan;
use super::join::MAX_PAIRS;
use super::stage::{Accumulation, AnalyticKind, Item, Stage};
use crate::value::costs::{COLUMN_BYTES, VALUE_BYTES};
use crate::value::heap::Heap;
use crate::value::limits::MAX_ROW_BYTES;
use crate::value::{Row, Value};

/// A stage with LEAD keeps this much of released rows' buffers for the rows to come.
pub const SPARE_FRAME_BYTES: usize = 32 << 10;
/// Enough for the state of one key of an analytic call, with short values.
const ONE_KEY_BYTES: usize = 1024;

/// A share of the cap. The shares are fixed, so one operator under pressure cannot starve another.
struct Claim<'a> {
    least_bytes: usize,
    /// Whether it grows with the number of keys or rows.
    grows: bool,
    limit_bytes: &'a mut usize,
}

impl Claim<'_> {
    fn weight(&self) -> usize {
        if self.grows { 8 } else { 1 }
    }
}

fn claims(stage: &mut Stage) -> Vec<Claim<'_>> {
    let mut claims = Vec::new();
    if let Some(reorder) = &mut stage.reorder {
        let least_bytes = 2 * (ONE_KEY_BYTES + stage.slots * VALUE_BYTES);
        claims.push(Claim { least_bytes, grows: true, limit_bytes: &mut reorder.limit_bytes });
    }
    for call in &mut stage.analytics {
        let (least_bytes, grows) = match &call.kind {
            AnalyticKind::Lag { offset, .. } => {
                (offset.saturating_mul(VALUE_BYTES * 3 / 2).saturating_add(ONE_KEY_BYTES), *offset > 1)
            }
            AnalyticKind::AnyChanged { values, .. } => (ONE_KEY_BYTES + 256 * values.len(), false),
            AnalyticKind::Accumulate { into, .. } => {
                (ONE_KEY_BYTES, !matches!(into, Accumulation::Running(_)))
            }
            AnalyticKind::Range { aggregate, .. } => (bytes_for_one_key::<Value, Heap>(&[*aggregate]), true),
            AnalyticKind::Latest { .. }
            | AnalyticKind::Changed { .. }
            | AnalyticKind::CounterStep { .. }
            | AnalyticKind::Deadband { .. } => (ONE_KEY_BYTES, false),
        };
        claims.push(Claim {
            least_bytes,
            grows: grows || !call.partition.is_empty(),
            limit_bytes: &mut call.limit_bytes,
        });
    }
    if !stage.leads.is_empty() {
        let least_bytes = 8 * ONE_KEY_BYTES * stage.leads.len() + 2 * stage.slots * VALUE_BYTES;
        claims.push(Claim { least_bytes, grows: true, limit_bytes: &mut stage.lead_bytes });
    }
    if let Some(window) = &mut stage.window {
        let least_bytes = match (&window.calendar, &window.pairing) {
            (Some(calendar), _) => {
                CalendarWindow::<Value, Heap>::bytes_for_one_key(&window.aggregates, &calendar.measures)
            }
            (_, Some(pairing)) => {
                ONE_KEY_BYTES + bytes_for_one_key::<Value, Heap>(&pairing.grouping.aggregates)
            }
            _ => bytes_for_one_key::<Value, Heap>(&window.aggregates),
        };
        claims.push(Claim { least_bytes, grows: true, limit_bytes: &mut window.limit_bytes });
    }
    for item in &mut stage.items {
        if let Item::ChangedCols { values, limit_bytes, .. } = item {
            claims.push(Claim { least_bytes: ONE_KEY_BYTES + 256 * values.len(), grows: false, limit_bytes });
        }
    }
    claims
}

/// Sets every operator's limit. Gives whether there is any state or, on failure, the least cap that would do.
pub fn share_out(stages: &mut [Stage], cap_bytes: usize) -> Result<bool, usize> {
    let mut claims: Vec<_> = stages.iter_mut().flat_map(claims).collect();
    let least = claims.iter().map(|claim| claim.least_bytes).fold(0, usize::saturating_add);
    let spare = cap_bytes.checked_sub(least).ok_or(least)?;
    let weights: usize = claims.iter().map(Claim::weight).sum();
    for claim in &mut claims {
        *claim.limit_bytes = claim.least_bytes + spare / weights * claim.weight();
    }
    Ok(weights > 0)
}

/// The compiled form of a stage, and the buffers that it keeps between rows.
pub fn plan_bytes(stage: &Stage) -> usize {
    let wide_rows = if stage.uses_star { 2 * Row::KEPT_COLUMNS * COLUMN_BYTES } else { 0 };
    let spare_frames = if stage.leads.is_empty() { 0 } else { SPARE_FRAME_BYTES };
    let zone = stage.calendar().map_or(0, CalendarPlan::zone_bytes);
    let joins = stage.joins.iter().chain(stage.pairing().into_iter().flat_map(|pairing| &pairing.tables));
    let joined_rows =
        joins.filter(|join| join.whole_row.is_some()).count() * 2 * Row::KEPT_COLUMNS * COLUMN_BYTES;
    // A sliding percentile keeps the values that lie near it in order, beside its limit.
    let bands: usize = percentile_limits(stage).map(|limit_bytes| limit_bytes / 16).sum();
    2048 + 256 * stage.nodes + joined_rows + zone + stage.pattern_bytes + wide_rows + spare_frames + bands
}

/// The tokens, the tree and the normal form of a query.
pub fn parsing_bytes(stages: &[Stage]) -> usize {
    stages.iter().map(|stage| 384 * stage.nodes).sum()
}

/// The most that one row's expressions may build, and the most that one output row may take.
pub fn row_bytes(cap_bytes: usize) -> usize {
    MAX_ROW_BYTES.max(cap_bytes)
}

/// What a rule takes only while a row passes through it: built values and, for a window, the rows
/// that it is putting in order.
pub fn passing_bytes(stages: &[Stage], cap_bytes: usize) -> usize {
    let of_stage = |stage: &Stage| {
        let sorted = stage.window.as_ref().map_or(0, |window| window.limit_bytes);
        if stage.builds_values {
            row_bytes(cap_bytes).saturating_add(sorted).saturating_add(pairing_bytes(stage, sorted))
        } else {
            percentile_bytes(stage)
        }
    };
    stages.iter().map(of_stage).fold(0, usize::saturating_add)
}

/// A join of streams lists and indexes the rows that its window has held, in less room than they take. It
/// then groups the pairs under the window's limit. A pair is a number for each side, in a list that grows
/// by doubling. A chain of joins has two such lists, and may index one.
fn pairing_bytes(stage: &Stage, window_bytes: usize) -> usize {
    let Some(pairing) = stage.pairing() else { return 0 };
    let list_bytes = 2 * size_of::<u32>() * pairing.sides.len();
    let pair_bytes = if pairing.sides.len() > 2 { 2 * list_bytes + 28 } else { list_bytes };
    window_bytes.saturating_mul(2).saturating_add(MAX_PAIRS as usize * pair_bytes)
}

/// The limit of each operator that has an exact percentile.
fn percentile_limits(stage: &Stage) -> impl Iterator<Item = usize> {
    let is_percentile = |aggregate: &Aggregate| matches!(aggregate, Aggregate::Percentile(_));
    let window = stage.window.iter().filter(move |window| window.aggregates.iter().any(is_percentile));
    let ranges = stage.analytics.iter().filter(
        move |call| matches!(&call.kind, AnalyticKind::Range { aggregate, .. } if is_percentile(aggregate)),
    );
    window.map(|window| window.limit_bytes).chain(ranges.map(|call| call.limit_bytes))
}

/// An exact percentile works on a copy of its values, and on a list of their numbers, which is half as large.
fn percentile_bytes(stage: &Stage) -> usize {
    let held_bytes = percentile_limits(stage).max().unwrap_or(0);
    held_bytes.saturating_add(held_bytes / 2)
}
