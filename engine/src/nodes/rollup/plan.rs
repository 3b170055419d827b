//! Plans one rollup.

use std::sync::Arc;

use weir_core::interval::{self, Report, Settings};
use weir_core::time::Period;
use weir_core::window::{Lattice, Layout};

use super::{RollupNode, RollupSpec};
use crate::config::item::{Parsed, too_small};
use crate::node::Node;
use crate::plan::{Closes, NodePlan, Pace, Planner, Stream, Width};
use crate::report::{RollupEncoding, StreamId};
use crate::saved::identity::{Identity, released_fingerprint};
use crate::sql::NormalForm;
use crate::value::heap::Heap;
use crate::value::{Text, Value};

pub const COLUMNS: [&str; 6] = ["timestamp", "end_interval", "min_val", "max_val", "avg_val", "events"];

/// A rollup keeps room for the rows of this many keys between closes.
pub const KEPT_REPORTS: usize = 128;

pub struct RollupPlan {
    pub stream: StreamId,
    pub name: Text,
    pub settings: Settings,
    pub encoding: RollupEncoding,
    pub time_column: Text,
    pub value_column: Text,
    pub by: Vec<Text>,
    /// Whether its input comes straight from the closes of a rollup, or of a window in arrival time.
    pub reads_summaries: bool,
}

impl RollupPlan {
    pub fn new(spec: &RollupSpec, stream: &mut Stream, planner: &mut Planner) -> Parsed<RollupPlan> {
        // Room for text in the key, too.
        let one_key = interval::Rollup::<Value, Heap>::bytes_for_one_key(spec.intervals).saturating_add(512);
        if one_key > spec.memory_bytes {
            return Err(too_small(&spec.from.place, spec.memory_bytes, one_key));
        }
        if let Some(clash) = spec.by.iter().find(|key| COLUMNS.contains(&key.as_str())) {
            let message = format!("the key `{clash}` has the name of a column that the rollup makes");
            return Err(spec.from.place.error(message).help("rename it in a rule, and roll that up"));
        }
        let input = planner.inputs().next().expect("a rollup has one input");
        let memory_bytes = if spec.by.is_empty() { one_key } else { spec.memory_bytes };
        let plan = RollupPlan {
            stream: planner.id,
            name: stream.name.clone(),
            settings: Settings {
                interval_ms: spec.interval_ms,
                intervals: spec.intervals,
                arle_tolerance: (spec.encoding == RollupEncoding::Arle).then_some(spec.tolerance),
                thresholds: spec.thresholds,
                limit_bytes: memory_bytes,
            },
            encoding: spec.encoding,
            time_column: spec.time_column.as_str().into(),
            value_column: spec.value_column.as_str().into(),
            by: spec.by.iter().map(Text::new).collect(),
            reads_summaries: input.pace == Pace::Summaries,
        };
        // A row may lack `time_column`.
        stream.needs = plan.by.iter().chain([&plan.value_column]).cloned().collect();
        stream.reads.add(&plan.time_column);
        for column in &stream.needs {
            stream.reads.add(column);
            planner.warn_if_absent(column, || spec.from.place.clone());
        }
        let encoding = if spec.encoding == RollupEncoding::Arle { "arle" } else { "bounds" };
        let every = Period::Fixed(spec.interval_ms);
        stream.summary = format!("{encoding} of {}", spec.value_column);
        stream.description = stream.summary.clone();
        stream.keys = plan.by.to_vec();
        stream.names = Some(plan.by.iter().cloned().chain(COLUMNS.map(Text::new)).collect());
        let layout =
            Layout { lattice: Some(Lattice { anchor: 0, every }), over: every, from: None, to: None };
        stream.closes = Some(Closes { layout, zone: None });
        stream.pace = Pace::Summaries;
        stream.has_clock = true;
        stream.has_timers = true;
        stream.identity = Some(identity(spec, &input.name, encoding));
        stream.memory_bytes = memory_bytes;
        stream.resident_bytes = KEPT_REPORTS * size_of::<(Value, Report)>() + plan.listing_bytes();
        // A close gathers its rows before it hands them on.
        stream.passing_bytes = memory_bytes;
        Ok(plan)
    }

    /// What it may keep of its sorted keys between the pages of a view.
    pub fn listing_bytes(&self) -> usize {
        self.settings.limit_bytes / 16
    }
}

fn identity(spec: &RollupSpec, from: &str, encoding: &str) -> Identity {
    let mut form = NormalForm::default();
    form.part("rollup", (from, &spec.value_column, &spec.time_column, spec.interval_ms, encoding, &spec.by));
    let length = spec.interval_ms.to_string();
    let parts =
        [from, &spec.value_column, &length, encoding].into_iter().chain(spec.by.iter().map(String::as_str));
    Identity { fingerprint: form.fingerprint(), released: vec![released_fingerprint(parts)] }
}

impl NodePlan for RollupPlan {
    fn start(self: Arc<Self>, _: u64) -> Box<dyn Node> {
        Box::new(RollupNode::new(self))
    }

    fn width(&self, _: usize) -> Width {
        Width { columns: self.by.len() + COLUMNS.len(), copied: 0 }
    }
}
