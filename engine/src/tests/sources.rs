//! What happens to a row at its source.

use serde_json::json;

use super::*;

#[test]
fn added_columns_fill_what_a_row_lacks() {
    let source = "[source.m]\nadd_columns = { site = 'north', ct = 40, share = 0.5, billed = true }\n";
    let select = rule("r", "SELECT site, n / ct AS part, share, billed FROM m");
    let mut rig = Rig::config(&format!("{source}{select}"), Restarts::Never);
    rig.push("m", r#"{"n": 10}"#);
    rig.push("m", r#"{"n": 10, "site": "south", "ct": null, "billed": false}"#);
    let want = [
        json!({"site": "north", "part": 0.25, "share": 0.5, "billed": true}),
        json!({"site": "south", "part": 0.25, "share": 0.5, "billed": false}),
    ];
    assert_rows(&rig.rows("r"), &want, "add_columns");
    let error = plan_config("[source.m]\nadd_columns.site = ['a']").err().unwrap();
    assert!(error.contains("`site` must be a text, a number, true or false"), "{error}");
}
