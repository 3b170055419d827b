//! Which saved state belongs to a rule.
//!
//! State is reused only while it means the same. So a fingerprint covers the query, and also what the
//! query takes from its input: where the time comes from, and any inherited boundaries.

use weir_core::window::{Ending, Shape};

use super::stage::Stage;
use crate::plan::Stream;
use crate::saved::identity::{Identity, released_fingerprint};
use crate::sql::NormalForm;
use crate::sql::ast::Statement;

/// `named` are the inputs that the query names. What a pattern matches may change without a reset.
pub fn identity(statement: &Statement, stages: &[Stage], named: &[&Stream], event_time: bool) -> Identity {
    let mut form = NormalForm::of(&statement.query);
    for field in named.iter().filter(|_| event_time).filter_map(|input| input.time_field.as_ref()) {
        form.part("time field", &field.name);
        // A mended format moves the times that a window holds. It does not change a running sum.
        if stages.iter().any(Stage::needs_time) {
            form.part("time format", field.format.identity());
        }
    }
    for window in stages.iter().flat_map(|stage| &stage.window) {
        if let Shape::Grid(grid) = window.shape
            && grid.ending == Ending::Upstream
        {
            let lattice = grid.layout.lattice;
            form.part("inherited", (lattice.map(|lattice| lattice.anchor), grid.layout.to));
            form.period("inherited every", lattice.map(|lattice| lattice.every));
        }
    }
    // FROM and TO are placed by the zone database, and steer a replay without being in the journal.
    for calendar in stages.iter().filter_map(Stage::calendar) {
        form.part("calendar", (calendar.range.start, calendar.range.end));
    }
    // A table may take the place of a stream with its name.
    if let Some(pairing) = stages[0].pairing() {
        form.part("joined streams", pairing.sides.len() as u64);
    }
    let mode = if event_time { "event" } else { "arrival" };
    let released = statement.released_forms.iter().map(|text| released_fingerprint([text, mode]));
    Identity { fingerprint: form.fingerprint(), released: released.collect() }
}

/// A digest of what each slot of a frame holds. Waiting rows and journals are saved by slot, so state
/// that was saved under another numbering would swap columns.
pub fn slots_digest(stages: &[Stage]) -> u64 {
    let mut form = NormalForm::default();
    for stage in stages {
        form.part("stage", (stage.slots, &stage.columns, &stage.meta));
        for join in &stage.joins {
            form.part("table", join.slots().map(|slot| slot as u64).collect::<Vec<_>>());
        }
        for side in stage.pairing().iter().flat_map(|pairing| &pairing.sides) {
            form.part("side", &side.slots);
        }
        for call in &stage.analytics {
            form.part("analytic", call.slot);
        }
        for call in &stage.leads {
            form.part("lead", call.slot);
        }
    }
    form.fingerprint()
}
