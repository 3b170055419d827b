//! Warns where a rule with several inputs cannot wait for the results of their windows.

use super::stage::Stage;
use crate::diagnostic::Diagnostic;
use crate::nodes::rule::RuleSpec;
use crate::plan::Planner;

pub fn warning(spec: &RuleSpec, stages: &[Stage], planner: &Planner) -> Option<Diagnostic> {
    let windowed = &planner.inputs().find(|input| input.event_time && input.closes.is_some())?.name;
    if let Some(reorder) = spec.reorder_ms.as_ref().filter(|_| planner.inputs().count() > 1) {
        let message = format!("`reorder` drops a result of `{windowed}` that comes later than it waits");
        let help = "put it on the rules that read the sources; without it, this rule waits for their results";
        return Some(reorder.place.error(message).help(help));
    }
    let by_arrival = &planner.inputs().find(|input| !input.event_time)?.name;
    stages.iter().any(Stage::needs_time).then(|| {
        let message = format!(
            "`{by_arrival}` goes by arrival, so this rule does too, and a result of `{windowed}` \
             counts in the period after its own"
        );
        spec.name.place.error(message).help("let none of their sources have a `time_field`, or all")
    })
}
