//! eKuiper's functions that need the planner, the bounds on the others, and the warnings of traps.

use serde_json::json;

use super::*;
use crate::sql::{self, NormalForm};

/// With and without restarts. A column `ts` gives event time.
fn assert_answer(sql: &str, input: Json, want: Json) {
    let input = input.as_array().unwrap();
    for restarts in EVERY_WAY {
        let got = Rig::query(sql, input[0].get("ts").map(|_| "ts"), restarts).answer(input);
        assert_rows(&got, want.as_array().unwrap(), sql);
    }
}

fn column(name: &str, values: &[i64]) -> Json {
    values.iter().map(|value| json!({ name: value })).collect()
}

#[test]
fn hits_are_counted_by_the_clause_that_has_the_call() {
    let input = || column("v", &[5, 0, 6, 7, 8]);
    assert_answer(
        "SELECT last_hit_count() AS n FROM s WHERE v > 0 AND n < 3",
        input(),
        column("n", &[0, 1, 2]),
    );
    let in_branch = "SELECT CASE WHEN v > 5 THEN last_hit_count() END AS n FROM s";
    assert_answer(in_branch, input(), column("n", &[0, 1, 2]));
    let nested =
        "SELECT last_hit_count() * 10 + n AS n FROM (SELECT v, last_hit_count() AS n FROM s) WHERE v > 5";
    assert_answer(nested, input(), column("n", &[2, 13, 24]));
}

#[test]
fn a_sliding_window_is_held_off_by_its_last_trigger() {
    assert_answer(
        "SELECT window_trigger() AS at FROM s GROUP BY SlidingWindow(ms, 0, 1) OVER (WHEN ts - last_hit_time() >= 50)",
        column("ts", &[100, 120, 150, 199, 200, 210]),
        column("at", &[100, 150, 200]),
    );
}

#[test]
fn a_result_is_one_hit_however_many_rows_it_has() {
    let input = || column("ts", &[1, 2, 3, 4, 5, 6]);
    let rows = "SELECT ts FROM s GROUP BY CountWindow(2) HAVING last_agg_hit_count() < 2";
    assert_answer(rows, input(), column("ts", &[1, 2, 3, 4]));
    let results = "SELECT last_agg_hit_time() AS before FROM s GROUP BY CountWindow(2)";
    assert_answer(results, input(), column("before", &[0, 2, 4]));
}

#[test]
fn rows_are_numbered_after_having_and_before_order_and_limit() {
    let input = || column("v", &[3, 1, 2, 1]);
    assert_answer(
        "SELECT v, row_number() OVER (ORDER BY v) AS n FROM s GROUP BY CountWindow(4) ORDER BY n DESC LIMIT 2",
        input(),
        json!([{"v": 3, "n": 4}, {"v": 2, "n": 3}]),
    );
    assert_answer(
        "SELECT v, row_number() OVER (ORDER BY count(*) DESC) AS n FROM s GROUP BY v, CountWindow(4) HAVING v != 2",
        input(),
        json!([{"v": 1, "n": 1}, {"v": 3, "n": 2}]),
    );
    assert_answer("SELECT row_number() AS n FROM s", input(), column("n", &[1, 1, 1, 1]));
}

#[test]
fn deduplicate_keeps_the_first_row_of_each_key() {
    assert_answer(
        "SELECT deduplicate(k, true) AS rows FROM s GROUP BY CountWindow(4)",
        json!([{"k": "a", "v": 1}, {"v": 2}, {"k": "a", "v": 3}, {"v": 4}]),
        json!([{"rows": [{"k": "a", "v": 1}, {"v": 2}]}]),
    );
}

#[test]
fn percentile_disc_gives_the_nearest_rank() {
    let mut input: Vec<_> = (1..=100).rev().map(|v| json!({"v": v})).collect();
    input.push(json!({"v": "broken"}));
    for percent in [0, 7, 29, 50, 55, 100] {
        let sql = format!(
            "SELECT percentile_disc(v, {:?}) AS p FROM s GROUP BY CountWindow(101)",
            f64::from(percent) / 100.0
        );
        assert_answer(&sql, input.clone().into(), column("p", &[percent.max(1).into()]));
    }
    let moving = "SELECT percentile_disc(ts, 0.5) OVER (RANGE 1h) AS p FROM s";
    assert_answer(moving, column("ts", &[1, 2, 3]), column("p", &[1, 1, 2]));
}

#[test]
fn incremental_forms_are_running_values() {
    assert_answer(
        "SELECT inc_sum(o.a) AS sum, inc_last_value(o.a, true) AS last, inc_merge_agg(o) AS all FROM s",
        json!([{"o": {"a": 2}}, {"o": {"b": 3}}]),
        json!([{"sum": 2, "last": 2, "all": {"a": 2}}, {"sum": 2, "last": 2, "all": {"a": 2, "b": 3}}]),
    );
}

#[test]
fn a_change_is_captured_for_each_key() {
    assert_answer(
        "SELECT change_to(up, 1, true) OVER (PARTITION BY k) AS starts, change_capture(v, up, 1, true) OVER (PARTITION BY k) AS v0 FROM s",
        json!([{"up": 1, "v": 1}, {"v": 2}, {"up": 1, "v": 3}, {"k": "b", "up": 1, "v": 4}, {"up": 0, "v": 5}, {"up": 1}]),
        json!([
            {"starts": true, "v0": 1}, {"starts": false, "v0": 1}, {"starts": false, "v0": 1},
            {"starts": true, "v0": 4}, {"starts": false, "v0": 1}, {"starts": true},
        ]),
    );
}

#[test]
fn a_rule_remembers_its_start() {
    for restarts in EVERY_WAY {
        let mut rig = Rig::config(&rule("r", "SELECT rule_start() AS since FROM s"), restarts);
        feed(&mut rig, "s", &[(1000, json!({})), (5000, json!({}))]);
        assert_eq!(Json::from(rig.rows("r")), column("since", &[1000, 1000]));
    }
}

#[test]
fn an_extracted_key_wins_and_a_starred_one_does_not() {
    let input = || json!([{"a": 1, "o": {"a": 2, "b": 3}}, {"a": 4}, {"a": 5, "o": "no object"}]);
    assert_answer("SELECT a, extract(o) FROM s", input(), json!([{"a": 2, "b": 3}, {"a": 4}]));
    assert_answer("SELECT a, o.* FROM s", input(), json!([{"a": 1, "b": 3}, {"a": 4}]));
    assert_answer(
        "SELECT parse_json(j).*, s.* EXCEPT(j) FROM s GROUP BY CountWindow(1)",
        json!([{"j": "{\"x\": 1}", "y": 2}]),
        json!([{"x": 1, "y": 2}]),
    );
}

#[test]
fn the_star_of_a_stream_keeps_its_state_and_that_of_an_object_does_not() {
    let fingerprint = |field| {
        let statement = sql::parse(&format!("SELECT {field} FROM s AS t")).unwrap();
        NormalForm::of(&statement.query).fingerprint()
    };
    assert_eq!([fingerprint("s.*"), fingerprint("t.*")], [fingerprint("*"); 2]);
    assert_ne!(fingerprint("a.*"), fingerprint("*"));
    assert_ne!(fingerprint("a.*"), fingerprint("b.*"));
}

#[test]
fn shuffling_reaches_every_order() {
    let input = vec![json!({}); 200];
    let rows =
        Rig::query("SELECT array_shuffle(sequence(1, 3)) AS a FROM s", None, Restarts::Never).answer(&input);
    assert_eq!(rows.iter().map(Json::to_string).collect::<std::collections::BTreeSet<_>>().len(), 6);
}

#[test]
fn bad_or_huge_arguments_fail_only_their_row() {
    for call in [
        "sequence(0, 9000000000000000000)",
        "sequence(1, 5, -1)",
        "sequence(1, 5, 0)",
        "repeat(repeat(lpad('', 1000), 1000), 1000)",
        "repeat(1, -1)",
        "array_map('sha512', sequence(1, 20000))",
        "unpack('0g', 0, 'u8')",
        "unpack('012', 0, 'u8')",
        "unpack('01', -1, 'u8')",
        "from_base64('*')",
        "decode('/w==', 'base64')",
        "chr(55296)",
        "conv('99999999999999999999', 10, 2)",
        "from_days(9000000000000000000)",
        "date_calc(0, '999999999999h')",
        "greatest(1, 'a')",
        "object(sequence(1, 2), sequence(1, 2))",
    ] {
        let sql = format!("SELECT v, CASE WHEN v = 1 THEN {call} END AS x FROM s");
        let mut rig = Rig::new(plan_query(&sql, None, 0, 1 << 20).unwrap(), Restarts::Never);
        assert_eq!(rig.answer(&[json!({"v": 1}), json!({"v": 2})]), [json!({"v": 2})], "{call}");
    }
}

#[test]
fn misuse_is_refused_before_start() {
    for (sql, cause) in [
        ("SELECT unpack(h, 0, 'i17') FROM s", "a type of number"),
        ("SELECT encode(h, 'hex') FROM s", "'base64'"),
        ("SELECT json_path_query(a, '$.a[') FROM s", "a key at character 5"),
        ("SELECT array_map('sum', a) FROM s", "a scalar function"),
        ("SELECT date_calc(a, 'soon') FROM s", "a duration"),
        ("SELECT object_construct('a') FROM s", "an even number of arguments"),
        ("SELECT acc_sum(a, b) FROM s", "1 or, with start and reset, 3 arguments"),
        ("SELECT keys(extract(a)) FROM s", "a whole field"),
        ("SELECT lag(last_hit_time()) FROM s", "cannot be used in"),
        ("SELECT last_hit_time() AS t, lag(t) FROM s", "counts hits"),
        ("SELECT a FROM s WHERE last_agg_hit_count() > 0", "cannot be used in WHERE"),
        ("SELECT row_number() AS n FROM s WHERE n = 1 GROUP BY CountWindow(2)", "WHERE cannot use"),
        ("SELECT row_number() AS n FROM s GROUP BY CountWindow(2) HAVING n = 1", "outer query"),
        ("SELECT lag(a) OVER (ORDER BY b) FROM s", "only for row_number()"),
        ("SELECT a FROM s GROUP BY SlidingWindow(ss, 0, 0)", "above zero"),
        ("SELECT a FROM s GROUP BY SlidingWindow(ss, 0)", "above zero"),
        ("SELECT delay(5, sum(a)) FROM s GROUP BY CountWindow(2)", "outer query"),
        ("SELECT lead(a), delay(5, a) FROM s", "outer query"),
        ("SELECT delay(a, a) FROM s", "a constant"),
    ] {
        let error = plan_query(sql, None, 0, 1 << 20).err().unwrap_or_else(|| panic!("{sql} was accepted"));
        assert!(error.contains(cause) && error.contains('^'), "{sql} gave {error}");
    }
}

#[test]
fn traps_get_one_warning_each() {
    for (sql, warning) in [
        ("SELECT (raw & 32767) / 10 FROM s", Some("drops the fraction")),
        ("SELECT hex2dec(h) AS n, -n * 3 / 10 / 2 FROM s", Some("drops the fraction")),
        ("SELECT a FROM s WHERE abs(cast(a, 'bigint')) / 2 > 1", Some("drops the fraction")),
        (
            "SELECT bitand(a, 255) AS n, CASE WHEN n > 127 THEN n - 256 ELSE n END / 2 FROM s",
            Some("drops the fraction"),
        ),
        ("SELECT (raw & 32767) / 10.0, raw / 10, 7 / 2, (raw & 1) / b, unpack(h, 0, 'u8') / 2 FROM s", None),
        ("SELECT coalesce(lag(total), 0) + v AS total FROM known", Some("its own definition")),
        ("SELECT t + 1 AS t FROM (SELECT v FROM s)", Some("its own definition")),
        ("SELECT v * 2 AS v FROM known", None),
        ("SELECT t * 2 AS t FROM s", None),
        ("SELECT avg(v), event_time() / 1000 FROM s GROUP BY CountWindow(2)", Some("the first row")),
        ("SELECT avg(v), last(event_time()) FROM s GROUP BY CountWindow(2)", None),
        ("SELECT v, event_time() FROM s GROUP BY CountWindow(2)", None),
        ("SELECT format(v, 2, 'xx_XX') FROM s", Some("a locale")),
        ("SELECT format(v, 2, 'sv_SE') FROM s", None),
    ] {
        let plan = plan_config(&(rule("known", "SELECT v FROM s") + &rule("r", sql))).unwrap();
        let all = plan.warnings().iter().map(ToString::to_string);
        let placed_in_query: Vec<_> = all.filter(|text| text.contains(sql)).collect();
        assert_eq!(placed_in_query.len(), usize::from(warning.is_some()), "{sql}: {placed_in_query:?}");
        assert!(placed_in_query.iter().all(|text| text.contains(warning.unwrap())), "{placed_in_query:?}");
    }
}
