//! The plan of `weir query`: one rule that reads one file.

use std::sync::Arc;

use super::RuleSpec;
use super::plan::join::equated_column;
use crate::diagnostic::{Diagnostic, Located};
use crate::nodes::table::TableSpec;
use crate::plan::Plan;
use crate::plan::spec::{Definition, SourceSpec, Spec};
use crate::report::StreamId;
use crate::sql;
use crate::time::TimeField;
use crate::value::Text;

/// The stream that stands for the file.
pub const SOURCE: StreamId = 0;
/// The name of the rule's stream.
pub const NAME: &str = "query";

/// The rule reads the file, whatever names follow its FROM. `adjust` may change its settings.
pub fn plan(
    sql: Located<String>,
    time_field: Option<TimeField>,
    tables: Vec<TableSpec>,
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
    let mut nodes: Vec<Arc<dyn Definition>> = vec![Arc::new(rule)];
    nodes.extend(tables.into_iter().map(|table| Arc::new(table) as _));
    Plan::for_file(&Spec { sources: vec![source], nodes, ..Spec::default() })
}

/// The key of a table that has no config: the columns that its first join equates.
pub fn table_key(sql: &Located<String>, table: &Located<String>) -> Result<Vec<Text>, Diagnostic> {
    let query = sql::parse(&sql.value).map_err(|error| error.placed(sql))?.query;
    let joins = query.all_joins();
    let Some(join) = joins.iter().find(|join| join.name.text == table.value) else {
        let error = table.place.error(format!("the query does not join `{}`", table.value));
        return Err(error.suggest(&table.value, joins.iter().map(|join| join.name.text.as_str())));
    };
    let mut key = Vec::new();
    for (column, _) in join.on.iter().flat_map(|on| on.terms()).filter_map(|term| equated_column(term, join))
    {
        if !key.contains(column) {
            key.push(column.clone());
        }
    }
    Ok(key)
}
