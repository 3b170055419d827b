//! Runs the examples in the docs, and checks that they list every function.

use super::*;
use crate::functions::{FUNCTIONS, UNSUPPORTED};

fn page(name: &str) -> String {
    std::fs::read_to_string(format!("{}/../docs/{name}.md", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// An example is a `sql` block with `-- in:` and `-- out:` lines. A column `ts` gives event time.
#[test]
fn queries_give_the_rows_shown() {
    for name in ["sql", "functions", "windows", "time", "ekuiper"] {
        let text = page(name);
        let blocks: Vec<_> =
            text.split("```sql\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
        assert!(!blocks.is_empty());
        for sql in blocks {
            let rows = |mark| {
                sql.lines()
                    .filter_map(|line| line.strip_prefix(mark))
                    .map(|row| serde_json::from_str(row).unwrap())
                    .collect::<Vec<Json>>()
            };
            let (input, want) = (rows("-- in:"), rows("-- out:"));
            assert!(!want.is_empty(), "{sql} shows no output");
            assert_rows(
                &Rig::query(sql, input[0].get("ts").map(|_| "ts"), Restarts::Never).answer(&input),
                &want,
                sql,
            );
        }
    }
}

/// An example is `` `expression` → `JSON` ``.
#[test]
fn expressions_give_the_values_shown() {
    let text = page("functions") + &page("sql");
    let parts: Vec<_> = text.split("` → `").collect();
    assert!(parts.len() > 60);
    for pair in parts.windows(2) {
        let (expression, value) =
            (pair[0].rsplit('`').next().unwrap().replace("\\|", "|"), pair[1].split('`').next().unwrap());
        let got =
            Rig::query(&format!("SELECT array_create({expression}) AS a FROM s"), None, Restarts::Never)
                .answer(&[serde_json::json!({})]);
        assert_rows(&got, &[serde_json::from_str(&format!("{{\"a\":[{value}]}}")).unwrap()], expression);
    }
}

#[test]
fn every_function_is_listed() {
    let (functions, ekuiper) = (page("functions"), page("ekuiper"));
    for function in FUNCTIONS {
        assert!(
            functions.contains(&format!("`{}(", function.name)),
            "docs/functions.md lacks {}",
            function.name
        );
    }
    for (name, _) in UNSUPPORTED {
        assert!(
            ekuiper.contains(&format!("`{name}`")) && FUNCTIONS.iter().all(|function| function.name != name),
            "{name}"
        );
    }
}
