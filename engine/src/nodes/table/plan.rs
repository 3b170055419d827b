//! Plans one table.

use std::sync::Arc;
use std::time::Duration;

use weir_core::join::LatestSettings;

use super::file::FileRows;
use super::{TableNode, TableSpec};
use crate::config::item::{Parsed, too_small};
use crate::node::Node;
use crate::plan::{NodePlan, Planner, Stream, Width};
use crate::saved::identity::Identity;
use crate::sql::NormalForm;
use crate::units::format_duration;
use crate::value::Text;
use crate::value::columns::Columns;

/// Enough for one short row.
const ONE_KEY_BYTES: usize = 1024;

pub struct TablePlan {
    pub name: Text,
    pub key: Vec<Text>,
    pub file: Arc<FileRows>,
    pub settings: LatestSettings,
}

impl TablePlan {
    pub fn new(spec: &TableSpec, stream: &mut Stream, planner: &mut Planner) -> Parsed<TablePlan> {
        stream.summary = "table".into();
        stream.keys = spec.key.clone();
        stream.description = describe(spec);
        // A reload reads the file again while the old rows are in use, into lists that grow by doubling.
        stream.resident_bytes = ONE_KEY_BYTES + 3 * spec.file_rows.bytes();
        if let Some(file) = spec.file.as_ref().filter(|_| spec.from.is_empty() && spec.file_rows.len() == 0) {
            planner
                .warnings
                .push(file.place.error(format!("{} has no rows, so no join matches", file.value)));
        }
        planner.warnings.extend(spec.file_rows.slips.iter().cloned());
        if !spec.from.is_empty() {
            if spec.memory_bytes < ONE_KEY_BYTES {
                return Err(too_small(&spec.name.place, spec.memory_bytes, ONE_KEY_BYTES));
            }
            for column in &spec.key {
                planner.warn_if_absent_or_dotted(column, &spec.name.place);
            }
            // A rule that is added later may want any of them.
            stream.reads = Columns::All;
            stream.needs = spec.key.clone();
            stream.settles = true;
            stream.has_clock = spec.max_age_ms.is_some();
            stream.has_timers = stream.has_clock;
            stream.identity = Some(identity(&spec.key));
            stream.memory_bytes = spec.memory_bytes;
            // The rows that wait for the table to change, and the keys that it has just lost.
            stream.resident_bytes = stream.resident_bytes.saturating_add(spec.memory_bytes);
            stream.passing_bytes = spec.memory_bytes;
        }
        Ok(TablePlan {
            name: stream.name.clone(),
            key: spec.key.clone(),
            file: spec.file_rows.clone(),
            settings: LatestSettings { max_age_ms: spec.max_age_ms, limit_bytes: spec.memory_bytes as u64 },
        })
    }
}

fn describe(spec: &TableSpec) -> String {
    let mut parts =
        vec![if spec.key.is_empty() { "one row".into() } else { format!("by {}", spec.key.join(", ")) }];
    parts.extend(spec.file.as_ref().map(|file| format!("from {}", file.value)));
    let max_age = spec.max_age_ms.map(|ms| Duration::from_millis(ms.unsigned_abs()));
    parts.extend(max_age.map(|age| format!("rows lapse after {}", format_duration(age))));
    parts.join("; ")
}

/// What was set over a link may never be sent again, so only another key resets it.
fn identity(key: &[Text]) -> Identity {
    let mut form = NormalForm::default();
    form.part("table", key);
    Identity { fingerprint: form.fingerprint(), released: Vec::new() }
}

impl NodePlan for TablePlan {
    fn start(self: Arc<Self>, _: u64) -> Box<dyn Node> {
        Box::new(TableNode::new(self))
    }

    fn width(&self, input_columns: usize) -> Width {
        Width { columns: input_columns, copied: input_columns }
    }
}
