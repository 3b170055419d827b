//! Rollups among rules: keys, thresholds, lookups and views.

use serde_json::json;

use super::*;

#[test]
fn a_rule_sees_the_ring_as_it_stood_before_its_row() {
    let tables = "[[rollup]]\nfrom = 'clean'\nby = ['k']\ntarget = 't'\ntime = '1s'\nthresholds = { max = 8 }\n\
        [rule.clean]\nsql = 'SELECT k, value FROM s'\n\
        [rule.r]\nsql = \"SELECT acc_sum(rollup('t', 'count', 0, k)) AS n, rollup('t', 'avg', 1, k) AS before, threshold('t', 'max') AS hi FROM s\"";
    for restarts in EVERY_WAY {
        let mut rig = Rig::config(tables, restarts);
        for (arrival, key, value) in [(0, "a", 1), (1, "a", 2), (2, "b", 9), (3, "a", 6), (1000, "a", 0)] {
            rig.wait_until(arrival);
            rig.push("s", json!({"k": key, "value": value}));
        }
        let want = [(0, None), (1, None), (1, None), (3, None), (3, Some(3))]
            .map(|(n, before)| json!({"n": n, "before": before, "hi": 8}));
        assert_rows(&rig.rows("r"), &want, format_args!("{restarts:?}"));
        let view = rig.engine.node::<crate::nodes::rollup::RollupNode>(rig.id("t")).unwrap().view(
            &rig.plan,
            0..9,
            rig.now,
        );
        let rings = view.rings.iter().flat_map(|ring| {
            ring.intervals.iter().map(|it| json!([ring.key["k"], it.number, it.count, it.breaches]))
        });
        assert_eq!(rings.collect::<Json>(), json!([["a", 0, 1, []], ["a", 1, 3, []], ["b", 1, 1, ["max"]]]));
    }
}

#[test]
fn each_threshold_is_breached_once_an_interval_and_equality_is_no_breach() {
    let tables = "[[rollup]]\nfrom = 's'\ntarget = 't'\ntime = '1s'\nthresholds = { min = 0, max = 8, avg = 3, count = 4 }\n\
        [rule.alarms]\nsql = 'SELECT name, detail, `limit`, value FROM weir_events'";
    let mut rig = Rig::config(tables, Restarts::FromJournal);
    [0, 8, 9, 12, -1].iter().for_each(|value| rig.push("s", json!({"value": value})));
    rig.wait_until(1000);
    [3, 3, 3, 3].iter().for_each(|value| rig.push("s", json!({"value": value})));
    rig.finish();
    let want = [("max", 8, 9.0), ("min", 0, -1.0), ("avg", 3, 5.6), ("count", 4, 5.0)];
    assert_rows(
        &rig.rows("alarms"),
        &want.map(
            |(detail, limit, value)| json!({"name": "t", "detail": detail, "limit": limit, "value": value}),
        ),
        "",
    );
}

#[test]
fn text_and_nan_are_counted_and_end_a_run_but_null_does_not() {
    let mut rig = Rig::config("[[rollup]]\nfrom = 's'\nencoding = 'arle'", Restarts::FromJournal);
    ["5", "null", "5", "NaN", "5", "\"off\"", "5", "-Infinity", "1e999"]
        .iter()
        .for_each(|value| rig.push("s", format!("{{\"value\":{value}}}")));
    rig.finish();
    assert_eq!(rig.rows("arle_s").iter().map(|row| &row["events"]).collect::<Vec<_>>(), [2, 1, 1]);
    assert_eq!(rig.counters("arle_s").invalid_values, 4);
}

#[test]
fn a_named_stream_overrides_a_pattern_for_its_column() {
    let plan = plan_config(
        "[[rollup]]\nfrom = '*'\ntarget = 'all_{stream}'\n[[rollup]]\nfrom = 's'\ntarget = 'own'",
    )
    .unwrap();
    assert_eq!(
        ["all_e", "all_s", "own", "all_own", "all_weir_events"].map(|name| plan.stream(name).is_some()),
        [true, false, true, false, false]
    );
}

#[test]
fn no_event_is_fed_back_to_the_reader_that_it_is_about() {
    let tables = "[[rollup]]\nfrom = 's'\ntarget = 'first'\nthresholds = { max = 1 }\n\
        [rule.seen]\nsql = 'SELECT name, value FROM weir_events'\n\
        [[rollup]]\nfrom = 'seen'\ntarget = 'second'\nthresholds = { max = 1 }\n\
        [rule.all]\nsql = 'SELECT name FROM weir_events'";
    let mut rig = Rig::config(tables, Restarts::Never);
    rig.push("s", json!({"value": 5}));
    assert_eq!(rig.rows("seen"), [json!({"name": "first", "value": 5})]);
    assert_eq!(rig.rows("all"), [json!({"name": "first"}), json!({"name": "second"})]);
}

#[test]
fn a_summary_stays_in_its_period_when_it_is_rolled_up_again() {
    let window = "[rule.a]\nsql = 'SELECT sum(value) AS avg_val FROM s GROUP BY TumblingWindow(ss, 1)'";
    let filtered = "[[rollup]]\nfrom = 's'\ntarget = 'r'\ntime = '1s'\n[rule.a]\nsql = 'SELECT * FROM r WHERE events > 0'";
    for first in [window, "[[rollup]]\nfrom = 's'\ntarget = 'a'\ntime = '1s'", filtered] {
        let second = "[[rollup]]\nfrom = 'a'\ntarget = 'b'\ntime = '2s'\nvalue_column = 'avg_val'";
        for restarts in EVERY_WAY {
            let mut rig = Rig::config(&format!("{first}\n{second}"), restarts);
            for second in 0..5 {
                rig.wait_until(1000 * second + 500);
                rig.push("s", json!({"value": second}));
            }
            rig.finish();
            let bounds =
                rig.timed_rows("b").into_iter().map(|(ms, row)| json!([ms, row["min_val"], row["max_val"]]));
            assert_eq!(
                bounds.collect::<Json>(),
                json!([[1999, 0, 1], [3999, 2, 3], [5999, 4, 4]]),
                "{first}"
            );
        }
    }
}

#[test]
fn the_largest_float_swallows_no_reading() {
    let mut rig = Rig::config("[[rollup]]\nfrom = 's'\nencoding = 'arle'\ntolerance = 5", Restarts::Never);
    [f64::MAX, f64::MAX, 20.0, 21.0].iter().for_each(|value| rig.push("s", json!({"value": value})));
    rig.finish();
    let runs = rig.rows("arle_s").into_iter().map(|row| json!([row["avg_val"], row["events"]]));
    assert_eq!(runs.collect::<Json>(), json!([[f64::MAX, 2], [20.5, 2]]));
}

#[test]
fn a_summary_that_lead_has_held_back_makes_nothing_late() {
    let config = "[rule.a]\nsql = 'SELECT count(*) AS n FROM s GROUP BY TumblingWindow(ss, 1)'\n\
                  [rule.held]\nsql = 'SELECT lead(n, 3, 0) AS value FROM a'\n\
                  [[rollup]]\nfrom = 'held'\ntarget = 'b'\ntime = '1s'\n\
                  [rule.c]\nsql = 'SELECT sum(events) AS n FROM b GROUP BY TumblingWindow(ss, 2)'";
    let mut rig = Rig::config(config, Restarts::Never);
    for second in 0..10 {
        rig.wait_until(1000 * second + 500);
        rig.push("s", json!({"value": second}));
    }
    rig.finish();
    assert_eq!(rig.rows("c").iter().filter_map(|row| row["n"].as_i64()).sum::<i64>(), 10);
    assert_eq!(rig.counters("c").late, 0);
}
