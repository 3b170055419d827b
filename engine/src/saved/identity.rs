//! Which saved state belongs to a rule or a rollup.
//!
//! State is reused only while it means the same. So a fingerprint covers the definition, and also what
//! the definition takes from its input: where the time comes from, and any inherited boundaries.

use weir_core::digest;
use weir_core::window::{Ending, Shape};

use crate::nodes::rule::plan::stage::Stage;
use crate::plan::Plan;
use crate::plan::spec::{Encoding, RollupSpec};
use crate::report::StreamId;
use crate::sql::NormalForm;
use crate::sql::ast::Statement;

#[derive(Clone)]
pub struct Identity {
    pub fingerprint: u64,
    /// The fingerprints under which version 0.1.0 may have stored this state.
    pub released: Vec<u64>,
}

fn released_fingerprint<'a>(parts: impl IntoIterator<Item = &'a str>) -> u64 {
    parts.into_iter().fold(0, |state, part| digest::mix(state, digest::of_bytes(part.as_bytes())))
}

impl Plan {
    pub fn rule_identity(&self, statement: &Statement, stages: &[Stage], input: StreamId) -> Identity {
        let event_time = self.streams[input].event_time;
        let mut form = NormalForm::of(&statement.query);
        let timing = self.lineage(input).find_map(|id| self.streams[id].timing.as_ref());
        if let Some((field, _)) = timing.filter(|_| event_time) {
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
        let mode = if event_time { "event" } else { "arrival" };
        let released = statement.released_forms.iter().map(|text| released_fingerprint([text, mode]));
        Identity { fingerprint: form.fingerprint(), released: released.collect() }
    }

    pub fn rollup_identity(&self, spec: &RollupSpec, input: StreamId) -> Identity {
        let from = self.streams[input].name.as_str();
        let encoding = if spec.encoding == Encoding::Arle { "arle" } else { "bounds" };
        let mut form = NormalForm::default();
        form.part(
            "rollup",
            (from, &spec.value_column, &spec.time_column, spec.interval_ms, encoding, &spec.by),
        );
        let length = spec.interval_ms.to_string();
        let keys = spec.by.iter().map(String::as_str);
        let released =
            released_fingerprint([from, &spec.value_column, &length, encoding].into_iter().chain(keys));
        Identity { fingerprint: form.fingerprint(), released: vec![released] }
    }
}

/// A digest of what each slot of a frame holds. Waiting rows and journals are saved by slot, so state
/// that was saved under another numbering would swap columns.
pub fn slots_digest(stages: &[Stage]) -> u64 {
    let mut form = NormalForm::default();
    for stage in stages {
        form.part("stage", (stage.slots, &stage.columns, &stage.meta));
        for call in &stage.analytics {
            form.part("analytic", call.slot);
        }
        for call in &stage.leads {
            form.part("lead", call.slot);
        }
    }
    form.fingerprint()
}
