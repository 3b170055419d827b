//! What happens with no input: timers, silence, waits and steps of the clock.

use serde_json::json;

use super::*;

#[test]
fn arrival_windows_close_on_time_and_drive_the_rules_that_read_them() {
    let tables = rule("inner", "SELECT sum(v) AS v FROM s GROUP BY TumblingWindow(ms, 10)")
        + &rule("outer", "SELECT count(*) AS n, sum(v) AS v FROM inner GROUP BY WINDOW(OVER 20ms)");
    for restarts in EVERY_WAY {
        let mut rig = Rig::config(&tables.replace("inner", "tens"), restarts);
        feed(&mut rig, "s", &[(1, json!({"v": 1})), (9, json!({"v": 2})), (10, json!({"v": 4}))]);
        rig.wait_until(40);
        assert_eq!(rig.timed_rows("tens"), [(9, json!({"v": 3})), (19, json!({"v": 4}))]);
        let want = [
            (9, json!({"n": 1, "v": 3})),
            (19, json!({"n": 2, "v": 7})),
            (29, json!({"n": 1, "v": 4})),
            (39, json!({"n": 0})),
        ];
        assert_eq!(rig.timed_rows("outer"), want);
    }
}

#[test]
fn an_idle_engine_has_no_deadline_and_nothing_to_save() {
    let mut rig = Rig::config(
        &(rule("r", "SELECT sum(v) AS v FROM s GROUP BY TumblingWindow(ms, 10)") + "[[rollup]]\nfrom = 's'"),
        Restarts::Never,
    );
    rig.step_clock(5);
    assert!(!rig.engine.has_changes());
    rig.push("s", json!({"v": 1, "value": 1}));
    rig.wait_until(60_000);
    assert!(rig.save(false) > 0);
    rig.wait_until(9_000_000);
    assert_eq!(
        (rig.engine.next_deadline_ms(rig.now), rig.engine.has_changes(), rig.save(false)),
        (None, false, 0)
    );
}

#[test]
fn delay_holds_each_row_for_its_own_time_and_makes_none_late() {
    let tables = rule("held", "SELECT delay(100, v) AS v FROM s")
        + "max_wait = '5ms'\n"
        + &rule("sums", "SELECT sum(v) AS v FROM held GROUP BY TumblingWindow(ms, 10)");
    for restarts in EVERY_WAY {
        let mut rig = Rig::config(&tables, restarts);
        feed(&mut rig, "s", &[(1, json!({"v": 1})), (2, json!({"v": 2})), (35, json!({"v": 4}))]);
        for (time, rows) in [(100, 0), (101, 1), (134, 2), (135, 3)] {
            rig.wait_until(time);
            assert_eq!(rig.timed_rows("held").len(), rows, "at {time}");
        }
        assert_eq!(rig.timed_rows("sums"), [(9, json!({"v": 3})), (39, json!({"v": 4}))]);
        assert_eq!((rig.counters("sums").late, rig.counters("held").waits_expired), (0, 0));
    }
}

#[test]
fn waiting_for_lead_makes_no_row_late_and_max_wait_ends_it() {
    let tables = rule("ahead", "SELECT lead(v, 1, 0) AS v FROM s")
        + "max_wait = '100ms'\n"
        + &rule("sums", "SELECT sum(v) AS v, count(*) AS n FROM ahead GROUP BY TumblingWindow(ms, 10)");
    for restarts in EVERY_WAY {
        let mut rig = Rig::config(&tables, restarts);
        feed(&mut rig, "s", &[(1, json!({"v": 1})), (2, json!({"v": 2})), (35, json!({"v": 4}))]);
        rig.wait_until(134);
        assert_eq!(rig.timed_rows("sums"), [(9, json!({"v": 6, "n": 2}))]);
        rig.wait_until(135);
        assert_eq!(rig.timed_rows("sums")[1..], [(39, json!({"v": 0, "n": 1}))]);
        assert_eq!((rig.counters("sums").late, rig.counters("ahead").waits_expired), (0, 1));
    }
}

#[test]
fn in_event_time_silence_closes_only_width_windows_and_those_that_ask() {
    let tumbling = "SELECT count(*) AS n FROM e GROUP BY TumblingWindow(ss, 1)";
    let tables = rule("width", "SELECT count(*) AS n FROM e GROUP BY WINDOW(WIDTH 9 MESSAGES 1s DURATION)")
        + &rule("patient", tumbling)
        + &rule("eager", tumbling)
        + "idle_close = '5s'";
    let mut rig = Rig::config(&tables, Restarts::FromJournal);
    feed(&mut rig, "e", &[(50_000, json!({"ts": 100})), (50_010, json!({"ts": 400}))]);
    let mut closed = |at| {
        rig.wait_until(at);
        ["width", "eager", "patient"].map(|name| rig.rows(name).len())
    };
    assert_eq!(
        [50_709, 50_710, 55_009, 55_010, 999_999].map(&mut closed),
        [[0, 0, 0], [1, 0, 0], [1, 0, 0], [1, 1, 0], [1, 1, 0]]
    );
}

#[test]
fn a_step_of_the_clock_closes_each_window_once_and_realigns() {
    let tables = rule("r", "SELECT count(*) AS n FROM s GROUP BY WINDOW(EVERY 1s)")
        + "[[rollup]]\nfrom = 's'\ntime = '1s'\ntarget = 't'";
    for restarts in EVERY_WAY {
        let mut rig = Rig::config(&tables, restarts);
        for now in [5_100, 5_200, 900_500, 70_300] {
            rig.step_clock(now);
            rig.push("s", json!({"value": 1}));
        }
        rig.wait_until(71_000);
        let counts = |stream, column| {
            rig.timed_rows(stream)
                .iter()
                .map(|(ms, row)| (*ms, row[column].as_i64().unwrap()))
                .collect::<Vec<_>>()
        };
        assert_eq!(counts("r", "n"), [(5_999, 2), (900_999, 1), (70_999, 1)]);
        assert_eq!(counts("t", "events"), counts("r", "n"));
    }
}

#[test]
fn a_row_from_the_future_is_set_aside_only_by_a_synchronised_clock() {
    let mut rig = Rig::config(&rule("r", "SELECT ts FROM e"), Restarts::Never);
    rig.push("e", json!({"ts": "2099-01-01"}));
    rig.now.synced = false;
    rig.push("e", json!({"ts": "2026-01-01"}));
    assert_eq!((rig.rows("r"), rig.counters("e").future), (vec![json!({"ts": "2026-01-01"})], 1));
}

#[test]
fn virtual_time_fires_each_timer_at_its_own_moment_and_a_gap_cannot_flood() {
    let tables = rule("tens", "SELECT count(*) AS value FROM s GROUP BY WINDOW(EVERY 10s)")
        + &rule("nested", "SELECT count(*) AS n FROM tens GROUP BY WINDOW(EVERY 1s) HAVING n = 0")
        + "[[rollup]]\nfrom = 'tens'\ntarget = 't'";
    let mut rig = Rig::config(&tables, Restarts::Never);
    rig.push("s", json!({}));
    rig.engine.pass_time((0, 4_000_000_000_000), &mut rig.out, |_, _| {});
    assert_eq!(rig.rows("t")[..2].iter().map(|row| &row["events"]).collect::<Vec<_>>(), [6, 6]);
    assert_eq!((rig.rows("tens").len(), rig.rows("nested").len()), (10_001, 10_000));
}
