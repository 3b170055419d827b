//! Windows with ZONE and HOLD in a running engine, and what is refused.

use serde_json::json;

use super::*;
use crate::time::parse_iso;

const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 60 * MINUTE_MS;

#[test]
fn mistakes_are_refused_with_their_cause() {
    for (call, window, cause) in [
        ("count(*)", "EVERY 1d ZONE 'Europe/Bern'", "not a known time zone"),
        ("count(*)", "EVERY 1d ZONE Berlin", "in quotes"),
        ("count(*)", "OVER 1d TO '2026-01-01' ZONE 'UTC'", "ZONE needs EVERY"),
        ("count(*)", "OVER 90m EVERY 1h ZONE 'UTC'", "whole multiple"),
        ("count(*)", "OVER 1mo EVERY 1d ZONE 'UTC'", "whole multiple"),
        ("count(*)", "EVERY 1h FROM '2025-01-01T00:00Z' TO '2025-01-01 00:30' ZONE '+01:00'", "after FROM"),
        ("count(*)", "HOLD 1h", "HOLD needs EVERY"),
        ("count(*)", "OVER 2h EVERY 1h HOLD 1h", "no OVER"),
        ("count(*)", "EVERY 1h HOLD 1mo", "no months"),
        ("count(*)", "EVERY 1h HOLD 0s", "above zero"),
        ("count(*)", "EVERY 1s HOLD 30d", "a million"),
        ("count(*)", "EVERY 1h HOLD 1h ZONE 'UTC'", "HOLD goes last"),
        ("time_in(ok)", "EVERY 1h", "HOLD"),
        ("time_avg(v) OVER (RANGE 1h)", "EVERY 1h HOLD 1h", "no OVER"),
        ("sum(time_avg(v))", "EVERY 1h HOLD 1h", "another aggregate"),
        ("integral(v, 'hour')", "EVERY 1h HOLD 1h", "a duration"),
        ("increase(v, -1)", "EVERY 1h HOLD 1h", "from 0 up"),
        ("last(deadband(v, 'two'))", "EVERY 1h", "'2%'"),
        ("last(deadband(v, 1, 60))", "EVERY 1h", "a duration"),
    ] {
        let sql = format!("SELECT {call} FROM s GROUP BY WINDOW({window})");
        let error = plan_query(&sql, None, 0, 1 << 20).err().unwrap_or_else(|| panic!("{sql} was accepted"));
        assert!(error.contains(cause) && error.contains('^'), "{sql} gave {error}");
    }
}

#[test]
fn spans_and_shares_close_on_timers_in_arrival_time() {
    let tables =
        rule("run", "SELECT time_in(up) / 60000 AS minutes FROM s GROUP BY k, WINDOW(EVERY 1h HOLD 2h)")
            + &rule("used", "SELECT increase(n) AS n FROM s GROUP BY k, WINDOW(EVERY 1h HOLD 2h)");
    for restarts in EVERY_WAY {
        let mut rig = Rig::config(&tables, restarts);
        feed(&mut rig, "s", &[(30 * MINUTE_MS, json!({"up": true, "n": 0}))]);
        rig.wait_until(89 * MINUTE_MS);
        assert_eq!(rig.timed_rows("run"), [(HOUR_MS - 1, json!({"minutes": 30}))]);
        assert!(rig.rows("used").is_empty(), "the window waits for the next reading");
        feed(&mut rig, "s", &[(90 * MINUTE_MS, json!({"up": true, "n": 10}))]);
        assert_eq!(rig.timed_rows("used"), [(HOUR_MS - 1, json!({"n": 5}))]);
        rig.wait_until(210 * MINUTE_MS);
        assert_eq!(rig.rows("used").len(), 1, "a dead meter holds the window up for the whole HOLD");
        rig.wait_until(9 * HOUR_MS);
        assert_eq!(rig.rows("used"), [json!({"n": 5}), json!({"n": 5})]);
        assert_eq!(rig.rows("run"), [30, 60, 60, 30].map(|minutes| json!({"minutes": minutes})));
        assert_eq!(rig.engine.next_deadline_ms(rig.now), None);
    }
}

#[test]
fn downtime_is_silence_and_a_step_back_loses_no_rise() {
    let sql =
        "SELECT time_in(true) / 60000 AS minutes, increase(n) AS n FROM s GROUP BY WINDOW(EVERY 1h HOLD 90m)";
    for restarts in EVERY_WAY {
        let mut rig = Rig::config(&rule("r", sql), restarts);
        feed(&mut rig, "s", &[(HOUR_MS, json!({"n": 100}))]);
        rig.step_clock(50 * HOUR_MS);
        rig.push("s", json!({"n": 130}));
        rig.step_clock(20 * HOUR_MS);
        rig.push("s", json!({"n": 137}));
        rig.finish();
        let rises = [30, 7].map(|n| json!({"minutes": 0, "n": n}));
        assert_eq!(rig.rows("r"), [[json!({"minutes": 60}), json!({"minutes": 30})], rises].concat());
    }
}

#[test]
fn an_outer_query_inherits_the_zone() {
    let sql = "SELECT sum(n) AS n, (window_end() - window_start()) / 3600000 AS hours \
        FROM (SELECT count(*) AS n FROM s GROUP BY WINDOW(EVERY 1d ZONE 'Europe/Berlin')) GROUP BY WINDOW(OVER 2d)";
    let input = ["2025-03-29T00:30+01:00", "2025-03-30T23:30+02:00", "2025-03-31T00:30+02:00"]
        .map(|ts| json!({"ts": ts}));
    let want = [(1, 48), (2, 47), (2, 47)].map(|(n, hours)| json!({"n": n, "hours": hours}));
    for restarts in EVERY_WAY {
        assert_eq!(Rig::query(sql, Some("ts"), restarts).answer(&input), want);
    }
}

/// Another zone's rules stand in for an update of the database. The restart checks each journal's digest.
#[test]
fn a_journal_replays_the_same_after_the_zone_has_changed() {
    let tables = |zone: &str| {
        let window = format!("WINDOW(EVERY 1d ZONE '{zone}' HOLD 9d BY k)");
        rule(
            "r",
            &format!("SELECT window_end() AS e, time_in(k = 0) / 3600000 AS hours FROM s GROUP BY {window}"),
        )
    };
    let start = parse_iso("2025-06-01T00:00+02:00").unwrap();
    let mut rig = Rig::config(&tables("Europe/Berlin"), Restarts::Never);
    let rows: Vec<_> = (0..100).map(|k| (start, json!({"k": k}))).collect();
    feed(&mut rig, "s", &rows);
    rig.save(true);
    rig.wait_until(start + 50 * HOUR_MS);
    rig.save(false);
    assert_eq!(rig.store["r"].len(), 2, "the closes are in a journal");
    rig.plan = Arc::new(plan_config(&tables("Europe/London")).unwrap());
    rig.restart();
    rig.wait_until(start + 100 * HOUR_MS);
    let days = [(24, 24), (48, 24), (72, 24), (73, 1), (97, 24)];
    assert_eq!(rig.rows("r"), days.map(|(end, hours)| json!({"e": start + end * HOUR_MS, "hours": hours})));
}

#[test]
fn what_is_late_or_not_believed_is_counted() {
    let sql = "SELECT increase(n, null, 50) AS rise, sum(counter_step(n, null, 50)) AS steps FROM s GROUP BY WINDOW(EVERY 1h HOLD 1h)";
    let mut rig = Rig::query(sql, Some("ts"), Restarts::Never);
    let input = [(1, 0), (2, 10), (3, 900), (4, 905), (0, 905)].map(|(ts, n)| json!({"ts": ts, "n": n}));
    assert_eq!(rig.answer(&input), [json!({"rise": 15, "steps": 15})]);
    let counters = rig.counters("query");
    assert_eq!((counters.invalid_values, counters.late), (2, 1));
}

#[test]
fn the_ends_of_time_give_no_flood_and_no_overflow() {
    let wild = crate::time::MAX_TIME_MS;
    for window in [
        "EVERY 1s ZONE 'Europe/Berlin' HOLD 1m",
        "OVER 8000y EVERY 1000y ZONE 'Europe/Berlin'",
        "EVERY 1mo HOLD 999d",
    ] {
        let mut rig = Rig::query(
            &format!("SELECT count(*) AS n FROM s GROUP BY WINDOW({window})"),
            Some("ts"),
            Restarts::Never,
        );
        let rows = rig.answer(&[json!({"ts": -wild}), json!({"ts": wild})]);
        assert!(
            rows.len() < 11_000 && rows[0] == json!({"n": 1}) && rows[rows.len() - 1] == rows[0],
            "{window}"
        );
    }
}

#[test]
fn conditions_of_aggregates_are_three_valued() {
    for (condition, want) in [
        ("NOT gone > 1", Json::Null),
        ("gone > 1 OR v = 2", json!(true)),
        ("gone > 1 AND v = 3", json!(false)),
        ("v NOT IN (1, gone)", Json::Null),
        ("v IN (gone, 2)", json!(true)),
        ("v NOT BETWEEN 3 AND gone", json!(true)),
        ("NOT gone LIKE 'a%'", Json::Null),
        ("(gone > 1) IS NULL", json!(true)),
        ("coalesce(gone > 1, true)", json!(true)),
    ] {
        let sql = format!("SELECT v, bool_and({condition}) AS truth FROM s");
        let got = Rig::query(&sql, None, Restarts::Never).answer(&[json!({"v": 2})]);
        assert_rows(&got, &[json!({"v": 2, "truth": want})], condition);
    }
}

#[test]
fn a_heartbeat_survives_a_step_back_of_the_clock() {
    let mut rig =
        Rig::config(&rule("r", "SELECT v FROM s WHERE deadband(v, 5, '1m')"), Restarts::FromJournal);
    feed(&mut rig, "s", &[(HOUR_MS, json!({"v": 1}))]);
    rig.step_clock(0);
    feed(&mut rig, "s", &[(0, json!({"v": 2})), (MINUTE_MS, json!({"v": 3}))]);
    assert_eq!(rig.rows("r"), [json!({"v": 1}), json!({"v": 3})]);
}
