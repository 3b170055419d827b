//! The policies at a memory cap, and the limits on a query.

use serde_json::json;

use super::*;

const CAP_BYTES: usize = 24 << 10;

/// Feeds ever-new keys, or three keys, and checks the cap after every row.
fn flood(sql: &str, keys: usize, restarts: Restarts) -> Rig {
    let mut rig = Rig::new(plan_query(sql, Some("ts"), 0, CAP_BYTES).unwrap(), restarts);
    for id in 0..500 {
        rig.push("input", json!({"id": id, "ts": id, "k": format!("a key too long to be inline {}", id % keys), "note": format!("{id:0>w$}", w = id % 170)}));
        assert!(rig.engine.state_bytes(rig.id("query")) <= CAP_BYTES, "{sql} at row {id}");
    }
    rig.finish();
    assert!(rig.counters("query").limit_hits() > 0, "{sql} never reached its cap");
    assert_eq!(
        rig.rows("weir_events").iter().map(|event| &event["kind"]).next(),
        Some(&json!("limit")),
        "{sql}"
    );
    rig
}

#[test]
fn every_operator_keeps_to_its_cap_and_does_the_same_after_a_restart() {
    for (sql, keys) in [
        (
            "SELECT lag(note) OVER (PARTITION BY k) AS a, had_changed(true, *) OVER (PARTITION BY k) AS b FROM s",
            999,
        ),
        (
            "SELECT acc_sum(id) OVER (PARTITION BY k, note) AS a, latest(note) OVER (PARTITION BY k) AS b FROM s",
            999,
        ),
        (
            "SELECT acc_collect(note)[0] AS a, cardinality(acc_map_agg(id, note) OVER (PARTITION BY k)) AS b FROM s",
            3,
        ),
        ("SELECT *, lead(id) OVER (PARTITION BY k WHEN id < 0) AS a FROM s", 999),
        ("SELECT max(note) OVER (PARTITION BY k RANGE 1h) AS a FROM s", 3),
        ("SELECT k, max(note) AS a FROM s GROUP BY k, HoppingWindow(ms, 400, 100)", 999),
        ("SELECT * FROM s GROUP BY TumblingWindow(hh, 1)", 3),
        ("SELECT max(note) AS a FROM s GROUP BY SlidingWindow(ss, 9, 9)", 3),
        (
            "SELECT k, count(*) AS n FROM s GROUP BY k, StateWindow(true, false) OVER (PARTITION BY id % 50)",
            999,
        ),
        (
            "SELECT k, first(note) AS a FROM s GROUP BY k, WINDOW(WIDTH 100 MESSAGES 9s DURATION STEP 1 MESSAGES)",
            3,
        ),
    ] {
        let straight = flood(sql, keys, Restarts::Never).rows("query");
        assert_eq!(flood(sql, keys, Restarts::FromSnapshot).rows("query"), straight, "{sql}");
    }
}

#[test]
fn a_group_is_emitted_early_and_no_row_is_lost() {
    for window in [
        "TumblingWindow(hh, 1)",
        "SessionWindow(hh, 1, 1)",
        "CountWindow(500)",
        "WINDOW(EVERY 1h)",
        "WINDOW(WIDTH 1h DURATION)",
    ] {
        let rows =
            flood(&format!("SELECT k, count(*) AS n FROM s GROUP BY k, {window}"), 200, Restarts::Never)
                .rows("query");
        assert_eq!(rows.iter().map(|row| row["n"].as_u64().unwrap()).sum::<u64>(), 500, "{window}");
    }
}

#[test]
fn lead_releases_its_oldest_rows_with_defaults_and_collections_keep_the_newest() {
    let rows = flood("SELECT id, lead(id, 1, -1) OVER (WHEN id = 499) AS a FROM s", 1, Restarts::Never)
        .rows("query");
    assert!(rows.iter().enumerate().all(|(id, row)| row["id"] == id) && rows.len() == 500);
    assert_eq!((&rows[0]["a"], &rows[498]["a"]), (&json!(-1), &json!(499)));

    let rows =
        flood("SELECT acc_collect(k) AS a, acc_collect(id) AS ids FROM s WHERE id = 499", 1, Restarts::Never)
            .rows("query");
    let ids = rows[0]["ids"].as_array().unwrap();
    assert_eq!(*ids, (500 - ids.len()..500).map(|id| json!(id)).collect::<Vec<_>>());
    assert!((100..500).contains(&ids.len()));
}

#[test]
fn one_value_that_is_too_large_costs_only_its_own_key() {
    let mut rig = Rig::new(
        plan_query("SELECT lag(v) OVER (PARTITION BY k) AS p FROM s", None, 0, CAP_BYTES).unwrap(),
        Restarts::Never,
    );
    let input = [
        json!({"k": 1, "v": 1}),
        json!({"k": 2, "v": "x".repeat(CAP_BYTES)}),
        json!({"k": 2, "v": 2}),
        json!({"k": 1, "v": 3}),
    ];
    assert_eq!((rig.answer(&input), rig.counters("query").evicted_keys), (vec![json!({"p": 1})], 1));
}

#[test]
fn a_save_is_in_proportion_to_the_input_and_not_to_the_state() {
    let mut rig =
        Rig::query("SELECT acc_sum(v) OVER (PARTITION BY k) AS total FROM s", None, Restarts::Never);
    (0..2000).for_each(|key| rig.push("input", json!({"k": key, "v": 1})));
    let snapshot = rig.save(false);
    let saves = (0..3000).map(|_| {
        rig.push("input", json!({"k": 5, "v": 1}));
        rig.save(false)
    });
    let (large, small): (Vec<_>, Vec<_>) = saves.partition(|bytes| *bytes > 64);
    assert!(
        !large.is_empty() && large.len() * snapshot <= small.iter().sum(),
        "{} snapshots of {snapshot} bytes",
        large.len()
    );
}

#[test]
fn a_query_that_is_too_long_or_too_deep_is_refused() {
    let doubling: String = (0..40).map(|at| format!(", a{at} + a{at} AS a{}", at + 1)).collect();
    for (sql, cause) in [
        (format!("SELECT {}1 FROM s", "1, ".repeat(30_000)), "64 KiB"),
        (format!("SELECT {} FROM s", "(".repeat(30_000)), "nested"),
        (format!("SELECT {}v FROM s", "NOT - ".repeat(9_000)), "nested"),
        (format!("SELECT v{} FROM s", "+v".repeat(30_000)), "chains"),
        (format!("SELECT v{} FROM s", ".k".repeat(30_000)), "chains"),
        (format!("{}s", "SELECT v FROM (".repeat(4_000)), "nested"),
        (format!("SELECT v AS a0{doubling} FROM s"), "too large"),
    ] {
        assert!(plan_query(&sql, None, 0, 1 << 20).err().unwrap().contains(cause), "{cause}");
    }
    let longest = format!("SELECT v{} AS a, a{} AS b FROM s", "+v".repeat(255), "+v".repeat(255));
    let answer = move || Rig::query(&longest, None, Restarts::Never).answer(&[json!({"v": 1})]);
    // The agent's threads have this stack. A test's has a quarter of it, which an unoptimised build fills.
    let thread = std::thread::Builder::new().stack_size(8 << 20).spawn(answer).unwrap();
    assert_eq!(thread.join().unwrap(), [json!({"a": 256, "b": 511})]);
}

#[test]
fn a_row_that_builds_too_much_fails_alone() {
    let mut rig = Rig::new(
        plan_query("SELECT length(lpad('', n)) AS n FROM s", None, 0, 1 << 20).unwrap(),
        Restarts::Never,
    );
    assert_eq!(rig.answer(&[json!({"n": 1_000_000_000_000_u64}), json!({"n": 3})]), [json!({"n": 3})]);
    assert!(rig.counters("query").last_failure.unwrap().contains("2 MiB"));
}

#[test]
fn settings_that_are_edited_after_a_crash_act_as_after_a_clean_stop() {
    let window = "[rule.r]\nsql = 'SELECT k, count(*) AS n FROM e GROUP BY k, TumblingWindow(ss, 10)'\n";
    let lead = "[rule.r]\nsql = 'SELECT ts, lead(k) OVER (WHEN value < 0) AS k FROM e'\n";
    let rollup = "[[rollup]]\nfrom = 'e'\ntarget = 'r'\nby = ['k']\nencoding = 'arle'\n";
    let total =
        "[rule.r]\nsql = \"SELECT acc_sum(value * var('factor')) OVER (PARTITION BY k) AS s FROM e\"\n";
    for (table, settings) in [
        (total, ["[vars]\nfactor = 1", "[vars]\nfactor = 2.5"]),
        (window, ["late_tolerance = '0s'", "late_tolerance = '30s'"]),
        (lead, ["memory = '32KiB'", "memory = '1MiB'"]),
        (rollup, ["tolerance = 0", "tolerance = 50"]),
    ] {
        for [before, after] in [settings, [settings[1], settings[0]]] {
            let [crashed, stopped] = [false, true].map(|is_clean| {
                let mut rig = Rig::config(&format!("{table}{before}"), Restarts::Never);
                for n in 0..520 {
                    rig.push("e", json!({"ts": 20 * n, "k": n % 250, "value": 1000 + n}));
                    if n == 490 {
                        rig.save(true);
                    }
                }
                rig.save(is_clean);
                assert_eq!(rig.store["r"].len(), if is_clean { 1 } else { 2 });
                rig.plan = plan_config(&format!("{table}{after}")).unwrap().into();
                rig.restart();
                rig.finish();
                rig.rows("r")
            });
            assert!(stopped.len() >= 250 && crashed == stopped, "{before}, then {after}");
        }
    }
}

#[test]
fn a_sliding_sketch_gives_up_its_speed_before_its_rows() {
    let sql = "SELECT k, approx_count_distinct(v, 10) AS n FROM s GROUP BY k, HoppingWindow(ss, 48, 1)";
    let input: Vec<_> = (0..150 * 16).map(|n| json!({"ts": n / 16 * 1000, "k": n % 16, "v": n})).collect();
    let answer = |cap_bytes| {
        let mut rig = Rig::new(plan_query(sql, Some("ts"), 0, cap_bytes).unwrap(), Restarts::Never);
        let mut peak_bytes = 0;
        for row in &input {
            rig.push("input", row.clone());
            peak_bytes = peak_bytes.max(rig.engine.state_bytes(rig.id("query")));
        }
        (rig.rows("query"), peak_bytes)
    };
    let (rows, peak_bytes) = answer(1 << 20);
    assert!(answer(peak_bytes * 3 / 4).0 == rows);
}
