//! Many filters on one stream give what each gives alone, though a row is shown to few of them.

use fastrand::Rng;
use serde_json::json;

use super::*;

const COLUMNS: [&str; 3] = ["a", "b", "c"];

/// Mostly of the column's own kind.
fn value(column: &str, odd_in: u8, random: &mut Rng) -> Json {
    let kind = if random.u8(..odd_in) == 0 { ["a", "b", "c", "null"][random.usize(..4)] } else { column };
    match kind {
        "a" if random.bool() => json!(random.i32(-3..4)),
        "a" => json!(f64::from(random.i32(-6..8)) / 2.0),
        "b" => json!(format!("d{}", random.u8(..5))),
        "c" => json!(random.bool()),
        _ => Json::Null,
    }
}

fn term(odd_in: u8, random: &mut Rng) -> String {
    let column = COLUMNS[random.usize(..COLUMNS.len())];
    let [one, other] = [(); 2].map(|()| value(column, odd_in, random).to_string().replace('"', "'"));
    let comparison = ["=", "=", "!=", "<", "<=", ">", ">="][random.usize(..7)];
    match random.u8(..12) {
        0 => format!("{column} IN ({one}, {other}, {one})"),
        1 => format!("{column} NOT IN ({one}, {other})"),
        2 => format!("{column} BETWEEN {one} AND {other}"),
        3 => format!("{column} NOT BETWEEN {one} AND {other}"),
        4 => format!("({column} = {one} OR 1 / a > 0)"),
        5 => format!("a {comparison} var('limit')"),
        6 | 7 => format!("{one} {comparison} {column}"),
        _ => format!("{column} {comparison} {one}"),
    }
}

#[test]
fn each_of_many_filters_gives_the_rows_and_counts_that_it_gives_alone() {
    for seed in 0..40 {
        let mut random = Rng::with_seed(seed);
        // One filter that compares a column with another kind sends most rows to all.
        let odd_in = if seed % 4 == 0 { 20 } else { u8::MAX };
        let mut rules = Vec::new();
        for number in 0..random.usize(5..30) {
            let terms: Vec<_> = (0..random.u8(1..4)).map(|_| term(odd_in, &mut random)).collect();
            let select = if random.u8(..8) == 0 { "n, lag(n) AS before" } else { "n" };
            let name = format!("r{number:02}");
            let table = rule(&name, &format!("SELECT {select} FROM s WHERE {}", terms.join(" AND ")));
            rules.push((name, table));
        }
        let mut rows = Vec::new();
        for n in 0..60 {
            let [a, b, c] = COLUMNS.map(|column| value(column, 8, &mut random));
            rows.push((n, json!({"n": n, "a": a, "b": b, "c": c})));
        }
        let run = |tables: &str, restarts| {
            let mut rig = Rig::config(&format!("[vars]\nlimit = 1\n{tables}"), restarts);
            feed(&mut rig, "s", &rows);
            rig
        };
        let tables: String = rules.iter().map(|(_, table)| table.as_str()).collect();
        let together = run(&tables, EVERY_WAY[seed as usize % 2]);
        for (name, table) in &rules {
            let outcome = |rig: &Rig| {
                let StreamCounters { rows_in, rows_out, failed, .. } = rig.counters(name);
                (rig.rows(name), rows_in, rows_out, failed)
            };
            assert_eq!(outcome(&together), outcome(&run(table, Restarts::Never)), "seed {seed}: {table}");
        }
        let results =
            together.out.0.iter().filter(|(id, ..)| together.plan.streams()[*id].name.starts_with('r'));
        let order = results.map(|(id, ms, _)| (*ms, &together.plan.streams()[*id].name));
        assert!(order.is_sorted(), "seed {seed}");
    }
}

#[test]
fn a_guard_takes_the_narrowest_column_before_any_term_that_may_fail() {
    let guard = |condition: &str| {
        let plan = plan_config(&rule("r", &format!("SELECT a FROM s WHERE {condition}"))).unwrap();
        let guard = plan.streams()[plan.stream("r").unwrap()].node.as_ref().unwrap().guard()?;
        Some((guard.column.to_string(), guard.spans.len()))
    };
    assert_eq!(guard("a > -5 AND b = 'x'"), Some(("b".into(), 1)));
    assert_eq!(guard("b != 'x' AND a >= 1 AND 2 > a"), Some(("a".into(), 1)));
    assert_eq!(guard("a > 5 AND b IN ('x', 'y')"), Some(("b".into(), 2)));
    assert_eq!(guard("a > 5 AND 1 / a > 0 AND b = 'x'"), Some(("a".into(), 1)));
    assert_eq!(guard("a = 1 OR a = 2"), None);
    assert_eq!(guard("a = 1 AND lag(a) = 2"), None);
}
