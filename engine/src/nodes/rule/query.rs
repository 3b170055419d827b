//! The plan of `weir query`: one rule that reads one file.

use std::sync::Arc;

use super::RuleSpec;
use crate::diagnostic::{Diagnostic, Located};
use crate::plan::Plan;
use crate::plan::spec::{SourceSpec, Spec};
use crate::report::StreamId;
use crate::time::TimeField;

/// The stream that stands for the file.
pub const SOURCE: StreamId = 0;
/// The name of the rule's stream.
pub const NAME: &str = "query";

/// The rule reads the file, whatever names follow its FROM. `adjust` may change its settings.
pub fn plan(
    sql: Located<String>,
    time_field: Option<TimeField>,
    adjust: impl FnOnce(&mut RuleSpec),
) -> Result<Plan, Diagnostic> {
    let named = |name: &str| Located { value: name.into(), place: sql.place.clone() };
    let source = SourceSpec {
        name: named("input"),
        time_field,
        max_future_ms: i64::MAX,
        columns: None,
        is_time_optional: false,
        added_columns: Default::default(),
    };
    let mut rule = RuleSpec::new(named(NAME), sql.clone());
    rule.only_input = Some(source.name.clone());
    adjust(&mut rule);
    Plan::for_file(&Spec { sources: vec![source], nodes: vec![Arc::new(rule)], ..Spec::default() })
}
