//! The case files, straight and with the engine saved and restored after every row.

use super::*;

fn cases(name: &str) -> Vec<Json> {
    let text = std::fs::read_to_string(format!("{}/../tests/cases/{name}.jsonl", env!("CARGO_MANIFEST_DIR")))
        .unwrap();
    let cases: Vec<Json> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(!cases.is_empty());
    cases
}

fn assert_case(case: &Json, mut got: Vec<Json>, restarts: Restarts) {
    let tolerance = case["tolerance"].as_f64().filter(|_| case["sql"].is_string()).unwrap_or(1e-9);
    let shown = format!("{} with restarts {restarts:?} gave {got:?}", case["name"]);
    for want in tidy(case["expect"].as_array().unwrap()) {
        let at = got
            .iter()
            .position(|got| same(got, &want, tolerance))
            .filter(|at| *at == 0 || case["unordered"] == true);
        got.remove(at.unwrap_or_else(|| panic!("{shown}, without {want}")));
    }
    assert!(got.is_empty(), "{shown}");
}

#[test]
fn sql_and_windows() {
    for case in cases("sql").iter().chain(&cases("windows")).chain(&cases("time")).chain(&cases("dialect")) {
        let (sql, time_field) = (case["sql"].as_str().unwrap(), case["time_field"].as_str());
        if case["error"] == true {
            let error = plan_query(sql, time_field, 0, 1 << 20).err();
            assert!(
                error.is_some_and(|error| error.contains('^')),
                "{} was not refused with a caret",
                case["name"]
            );
            continue;
        }
        for restarts in EVERY_WAY {
            assert_case(
                case,
                Rig::query(sql, time_field, restarts).answer(case["input"].as_array().unwrap()),
                restarts,
            );
        }
    }
}

#[test]
fn rollups() {
    for case in &cases("rollups") {
        let tolerance = if case["encoding"] == "arle" {
            format!("tolerance = {}", case["tolerance"])
        } else {
            String::new()
        };
        let tables = format!(
            "[[rollup]]\nfrom = 's'\ntarget = 't'\ntime = {}\nencoding = {}\n{tolerance}",
            case["time"], case["encoding"]
        );
        for restarts in EVERY_WAY {
            let mut rig = Rig::config(&tables, restarts);
            for row in case["input"].as_array().unwrap() {
                rig.wait_until(row["timestamp"].as_i64().unwrap().max(rig.now.wall_ms));
                rig.push("s", row);
            }
            rig.finish();
            assert_case(case, rig.rows("t"), restarts);
        }
    }
}

#[test]
fn mistakes_are_refused_with_their_cause() {
    for (sql, cause) in [
        ("SELECT avgg(v) FROM s", "did you mean `avg`"),
        ("SELECT compress(v, 'gzip') FROM s", "`compress` is not supported"),
        ("SELECT v FROM s LEFT JOIN t ON a = b", "table"),
        ("SELECT v FROM s UNION SELECT v FROM t", "FROM a, b"),
        ("SELECT v AS end FROM s", "backticks"),
        ("SELECT abs(v, 1) FROM s", "takes 1 argument, not 2"),
        ("SELECT abs(v) OVER () FROM s", "takes no OVER"),
        ("SELECT sum(v) OVER (PARTITION BY k) FROM s", "RANGE"),
        ("SELECT lag(v, 0) FROM s", "from 1"),
        ("SELECT lag(sum(v)) FROM s", "cannot be used in an analytic call"),
        ("SELECT lead(v) AS n, lag(n) FROM s", "result of lead()"),
        ("SELECT a AS x, b AS x FROM s", "used twice"),
        ("SELECT a + 1 AS b, b + 1 AS a FROM s", "cycle"),
        ("SELECT avg(v) AS m FROM s WHERE m > 1 GROUP BY CountWindow(2)", "HAVING"),
        ("SELECT v FROM s WHERE window_end() > 1 GROUP BY CountWindow(2)", "cannot be used in WHERE"),
        ("SELECT sum(v) FROM s GROUP BY CountWindow(2) HAVING v > 1", "HAVING can use this only"),
        ("SELECT v FROM s GROUP BY CountWindow(2, 3)", "larger than the window"),
        ("SELECT v FROM s GROUP BY CountWindow(2), CountWindow(3)", "at most one window"),
        ("SELECT v FROM s GROUP BY TumbleWindow(ss, 1)", "TumblingWindow"),
        ("SELECT v FROM s GROUP BY TumblingWindow(ss, 0)", "above zero"),
        ("SELECT v FROM s GROUP BY TumblingWindow(dd, 99999999999999)", "too large"),
        ("SELECT * FROM s GROUP BY WINDOW(EVERY 1m)", "only inside an aggregate"),
        ("SELECT sum(v) FROM s GROUP BY WINDOW(WIDTH 1mo DURATION)", "no months"),
        ("SELECT sum(v) FROM s GROUP BY WINDOW(OVER 1h)", "nothing would ever close"),
        ("SELECT sum(v) FROM s GROUP BY WINDOW(EVERY 1h FROM '2024-02-01' TO '2024-01-01')", "after FROM"),
        (
            "SELECT percentile_linear_histogram(v, 50, 8, 0, 9, '1s') FROM s GROUP BY CountWindow(2)",
            "a delay needs",
        ),
        ("SELECT cast(v, 'int') FROM s", "'bigint'"),
        ("SELECT regexp_matches(v, '(') FROM s", "bad regular expression"),
        ("SELECT 'open FROM s", "never closed"),
    ] {
        let error = plan_query(sql, None, 0, 1 << 20).err().unwrap_or_else(|| panic!("{sql} was accepted"));
        assert!(error.contains(cause) && error.contains('^'), "{sql} gave {error}");
    }
}

#[test]
fn config_mistakes_and_warnings_are_named() {
    let rollup = |keys: &str| format!("[[rollup]]\n{keys}\n");
    for (tables, cause) in [
        (
            "[rule.a]\nsql = 'SELECT v FROM b'\n[rule.b]\nsql = 'SELECT v FROM a'".into(),
            "cycle: a reads b reads a",
        ),
        (
            "[rule.alarm]\nsql = 'SELECT v FROM s'\n[rule.b]\nsql = 'SELECT v FROM alram'".into(),
            "did you mean `alarm`",
        ),
        (
            "[rule.a]\nsql = 'SELECT lag(v, 9000) FROM s'\nmemory = '64KiB'".into(),
            "too small for even one key",
        ),
        ("[rule.a]\nsql = 'SELECT v, w FROM s'\nschema = { v = 'f64' }".into(), "which the schema lacks"),
        ("[rule.a]\nsql = 'SELECT v FROM s'\nschema = { v = 'f64', w = 'f64' }".into(), "does not output"),
        ("[rule.a]\nsql = 'SELECT v FROM s'\nschema = { v = 'real' }".into(), "unknown type"),
        (rollup("from = 's'") + &rollup("from = 's'\ntime = '1h'"), "two rollups have the target `s_value`"),
        (rollup("from = '*'\ntarget = 't'"), "{stream}"),
    ] {
        let error = plan_config(&tables).err().unwrap_or_else(|| panic!("{tables} was accepted"));
        assert!(error.contains(cause), "{tables} gave {error}");
    }
    for (tables, warning) in [
        (rollup("from = 'meter_*'"), "matches no stream"),
        ("[rule.a]\nsql = 'SELECT lead(v) OVER (PARTITION BY k) FROM s'".into(), "max_wait"),
        (
            "[rule.a]\nsql = 'SELECT volts FROM s'\n[rule.b]\nsql = 'SELECT volt FROM a'".into(),
            "did you mean `volts`",
        ),
        (
            rollup("from = 's'") + "[sink.h]\ntype = 'history'\nfrom = 's*'\npartition = '1d'\nkeep = 7",
            "one retention",
        ),
    ] {
        let plan = plan_config(&tables).unwrap();
        assert!(plan.warnings().iter().any(|found| found.to_string().contains(warning)), "{tables}");
    }
}

#[test]
fn a_schema_converts_values_and_fails_the_rows_that_do_not_fit() {
    let mut rig = Rig::config(
        "[rule.r]\nsql = 'SELECT id, n, v FROM s'\nschema = { id = 'string', n = 'u8', v = 'f64?' }",
        Restarts::Never,
    );
    for row in [
        r#"{"id":7,"n":"12"}"#,
        r#"{"n":1}"#,
        "{}",
        r#"{"id":"a","n":256}"#,
        r#"{"id":"a","n":1.5}"#,
        r#"{"id":"b","n":2.0,"v":"0.5"}"#,
    ] {
        rig.push("s", row);
    }
    assert_eq!(
        rig.rows("r"),
        [serde_json::json!({"id": "7", "n": 12}), serde_json::json!({"id": "b", "n": 2, "v": 0.5})]
    );
    assert_eq!(rig.counters("r").failed, 4);
}

/// SQL, the input and the output. A column `ts` in the first row gives event time.
const CORNERS: [(&str, &str, &str); 14] = [
    (
        "SELECT sum(CASE WHEN v > 1 THEN 1 ELSE 0 END) AS n, sum(CASE WHEN v > 1 THEN 1.0 ELSE 0 END) / count(*) AS share FROM s GROUP BY CountWindow(2)",
        r#"[{"v":1},{"v":2}]"#,
        r#"[{"n":1,"share":0.5}]"#,
    ),
    (
        "SELECT meta(topic) AS t, count(*) AS n FROM s GROUP BY mqtt(topic), WINDOW(WIDTH 1 MESSAGES)",
        "[{}]",
        r#"[{"n":1}]"#,
    ),
    (
        "SELECT event_time() AS t FROM s GROUP BY CountWindow(2)",
        r#"[{"ts":1},{"ts":2}]"#,
        r#"[{"t":1},{"t":2}]"#,
    ),
    (
        "SELECT event_time() AS t, count(*) AS n FROM s GROUP BY TumblingWindow(ss, 1)",
        r#"[{"ts":1},{"ts":2}]"#,
        r#"[{"t":1,"n":2}]"#,
    ),
    (
        "SELECT sum(v) AS v FROM (SELECT sum(v) AS v FROM s GROUP BY CountWindow(1)) GROUP BY TumblingWindow(ss, 1)",
        r#"[{"ts":-900,"v":1},{"v":2},{"ts":-800,"v":4}]"#,
        r#"[{"v":5}]"#,
    ),
    (
        "SELECT had_changed(false, *) AS c FROM (SELECT v, 1 AS k FROM s)",
        r#"[{"v":1},{},{"v":1}]"#,
        r#"[{"c":true},{"c":false},{"c":false}]"#,
    ),
    (
        "SELECT avg(s.v) AS v, max(v) AS hi FROM s WHERE v > 0 GROUP BY CountWindow(2)",
        r#"[{"v":1},{"v":3}]"#,
        r#"[{"v":2,"hi":3}]"#,
    ),
    ("SELECT v * 10 AS v, * FROM s", r#"[{"k":1,"v":2}]"#, r#"[{"v":20,"k":1}]"#),
    (
        "SELECT count(*) AS n INVISIBLE, v FROM s GROUP BY CountWindow(2) HAVING n > 1",
        r#"[{"v":1},{"v":2}]"#,
        r#"[{"v":1}]"#,
    ),
    (
        r"SELECT v LIKE 'a\b\%' AS hit FROM s",
        r#"[{"v":"a\\b%"},{"v":"a\\bc"}]"#,
        r#"[{"hit":true},{"hit":false}]"#,
    ),
    (
        "SELECT cardinality(acc_collect(v)) AS n, acc_collect(v)[0] AS f, lead(v) AS next FROM s",
        r#"[{"v":5},{"v":6}]"#,
        r#"[{"n":1,"f":5,"next":6},{"n":2,"f":5}]"#,
    ),
    (
        "SELECT count(*) OVER (RANGE 1mo) AS n FROM s",
        r#"[{"ts":"2025-02-28T06:00"},{"ts":"2025-03-28T12:00"},{"ts":"2025-03-29T00:00"}]"#,
        r#"[{"n":1},{"n":1},{"n":3}]"#,
    ),
    (
        "SELECT format_time(window_end(), 'd HH') AS t FROM s GROUP BY WINDOW(OVER 1mo EVERY 12h TO '2025-04-09') HAVING count(*) > 0 AND window_end() > 1743120000000",
        r#"[{"ts":"2025-02-28T06:00"}]"#,
        r#"[{"t":"29 00"},{"t":"30 00"},{"t":"31 00"}]"#,
    ),
    (
        "SELECT window_end() AS t FROM (SELECT count(*) AS n FROM s GROUP BY WINDOW(WIDTH 2s DURATION STEP 1s DURATION)) \
         GROUP BY WINDOW(EVERY 1s TO '1970-01-01T00:00:05') HAVING count(*) > 0",
        r#"[{"ts":0},{"ts":1500}]"#,
        r#"[{"t":2000},{"t":4000}]"#,
    ),
];

#[test]
fn corners_of_the_language() {
    for (sql, input, want) in CORNERS {
        let [input, want] = [input, want].map(|rows| serde_json::from_str::<Vec<Json>>(rows).unwrap());
        for restarts in EVERY_WAY {
            assert_rows(
                &Rig::query(sql, input[0].get("ts").map(|_| "ts"), restarts).answer(&input),
                &want,
                sql,
            );
        }
    }
}

/// The black-box tests compare their rows with the expected ones, and give them their files.
#[test]
fn whole_configs_give_the_same_rows_through_restarts() {
    for case in cases("streams").iter().chain(&cases("alarms")) {
        // The agent reads files and buses, so `test_cases.py` has those cases.
        let has_bus = case["config"].as_str().unwrap().contains("[bus.");
        if case["error"] == true || case["files"].is_object() || has_bus {
            continue;
        }
        let inputs = case["inputs"].as_object().unwrap();
        let mut config = case["config"].as_str().unwrap().to_owned();
        let mut arrivals = Vec::new();
        for (stream, rows) in inputs {
            if !config.contains(&format!("[source.{stream}]")) {
                config += &format!("\n[source.'{stream}']\n");
                if let Some(field) = case["event_time"][stream].as_str() {
                    config += &format!("time_field = '{field}'\n");
                }
            }
            arrivals.extend(
                rows.as_array().unwrap().iter().map(|row| (row["at"].as_i64().unwrap(), stream, row)),
            );
        }
        arrivals.sort_by_key(|(at, ..)| *at);
        let outputs = EVERY_WAY.map(|restarts| {
            let plan = plan_text(&config).unwrap_or_else(|error| panic!("{error}"));
            let events = plan.stream("weir_events").unwrap();
            let mut rig = Rig::new(plan, restarts);
            for (at, stream, row) in &arrivals {
                rig.wait_until(*at);
                rig.push(stream, row);
            }
            rig.finish();
            // A trouble is told once in a while, and again after a restart.
            rig.out.0.retain(|(stream, ..)| *stream != events);
            rig.out.0
        });
        assert!(outputs.iter().all(|output| *output == outputs[0]), "{}: {outputs:#?}", case["name"]);
    }
}
