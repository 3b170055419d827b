//! In steady state, a row of numbers and short text allocates nothing.

use super::*;

struct Counting(u64);

impl Output for Counting {
    fn row(&mut self, stream: StreamId, _: Stamp, _: &Row) {
        self.0 += u64::from(stream > 2);
    }

    fn trouble(&mut self, _: StreamId, message: &dyn std::fmt::Display) {
        panic!("{message}");
    }
}

#[test]
fn steady_rows_allocate_nothing() {
    let rule = |sql: &str| format!("[rule.r]\nsql = \"{sql}\"");
    for tables in [
        rule("SELECT k, round(v * 1.8 + 32, 1) AS f, concat(upper(k), ':', v) AS t FROM e WHERE v > 2 AND k LIKE 'd%'"),
        rule("SELECT * EXCEPT(ts) REPLACE(v + 1 AS v) FROM e"),
        rule("SELECT v - lag(v, 3) OVER (PARTITION BY k, site) AS d, acc_avg(v, v > 1, v > 5) OVER (PARTITION BY k) AS a FROM e"),
        rule("SELECT changed_cols('c_', true, *) FROM e WHERE had_changed(true, k, v)"),
        rule("SELECT *, lead(v) OVER (PARTITION BY k WHEN true UNTIL ts - current_row(ts) > 500) AS n FROM e"),
        rule("SELECT k, avg(v) AS a, stddev(v) AS s, max(k) AS m FROM e GROUP BY k, site, TumblingWindow(ss, 1)"),
        rule("SELECT k, sum(v) AS s FROM e GROUP BY k, WINDOW(OVER 3s EVERY 1s)"),
        rule("SELECT k, sum(v) AS s FROM e GROUP BY k, WINDOW(WIDTH 5 MESSAGES 9s DURATION)"),
        rule("SELECT min(v) AS lo FROM e GROUP BY WINDOW(WIDTH 100 MESSAGES STEP 1 MESSAGES)"),
        rule("SELECT avg(v) OVER (PARTITION BY k RANGE 5s) AS a FROM (SELECT k, v FROM e)"),
        rule("SELECT k, time_avg(v) AS a, increase(ts) AS n FROM e GROUP BY k, site, WINDOW(EVERY 1s ZONE 'Europe/Berlin' HOLD 9s BY k)"),
        rule("SELECT counter_step(ts) OVER (PARTITION BY k) AS n FROM e WHERE deadband(v, '5%') OVER (PARTITION BY k)"),
        rule("SELECT k, v * t.ct AS kw, t.* FROM e JOIN t ON t.k = e.k AND t.site = e.site AND t.ct > 0")
            + "\n[table.t]\nkey = ['k', 'site']\nfile = '[{\"k\": \"d1\", \"site\": \"1\", \"ct\": 40}]'",
        rule("SELECT e.k, v - t.v AS step FROM e LEFT JOIN t ON t.k = e.k") + "\n[table.t]\nkey = 'k'\nfile = '[]'",
        "[alarm.a]\nfrom = 'e'\nby = 'k'\nwhen = 'v > 2'\nfor = '50ms'".into(),
        "[alarm.a]\nfrom = 'e'\nby = 'k'\nsilent_for = '50ms'\ncolumns = 'v'".into(),
        "[[rollup]]\nfrom = 'e'\nvalue_column = 'v'\nby = ['k']\ntime = '1s'\nintervals = 3\nencoding = 'arle'".into(),
    ] {
        let plan = Arc::new(plan_config(&tables).unwrap());
        let (mut engine, mut row, mut out, source) = (Engine::new(plan.clone(), 0), Row::new(), Counting(0), plan.stream("e").unwrap());
        let lines: Vec<_> = (0..4000).map(|at| (at * 10, format!(r#"{{"k":"d{}","site":1,"ts":{},"v":{}.5}}"#, at % 10, at * 10, at % 7))).collect();
        let mut run = |lines: &[(i64, String)]| {
            for (ms, line) in lines {
                json::decode_object(line, &plan.streams()[source].columns, &mut row).unwrap();
                engine.push(source, &row, None, Now::virtual_at(*ms), &mut out);
            }
        };
        run(&lines[..2000]);
        let allocations = allocation_counter::measure(|| run(&lines[2000..])).count_total;
        assert!(allocations == 0 && out.0 > 100, "{allocations} allocations and {} rows from {tables}", out.0);
    }
}

#[test]
fn a_collection_is_not_copied_for_each_row() {
    let mut rig = Rig::query(
        "SELECT acc_collect(v)[-1] AS a, n FROM (SELECT v, cardinality(distinct_acc(v)) AS n, lead(v) AS next FROM s)",
        None,
        Restarts::Never,
    );
    let mut bytes = |rows: std::ops::Range<u32>| {
        allocation_counter::measure(|| rows.for_each(|v| rig.push("input", format!("{{\"v\":{v}}}"))))
            .bytes_total
    };
    let (early, late) = (bytes(0..2000), bytes(2000..4000));
    assert!(late < 2 * early, "{early} bytes, then {late}");
}
