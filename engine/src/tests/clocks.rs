//! Event time beside devices and gateways whose clocks are wrong.

use serde_json::json;

use super::*;

const TODAY: i64 = 1_790_000_000_000;
const YEAR_2099: i64 = 4_070_908_800_000;

/// Each of these counts every row once, in a column `n`.
const WINDOWS: [&str; 5] = [
    "SELECT d, count(*) AS n FROM e GROUP BY d, TumblingWindow(ss, 1)",
    "SELECT d, count(*) AS n FROM e GROUP BY d, WINDOW(EVERY 1s)",
    "SELECT d, count(*) AS n FROM e GROUP BY d, SessionWindow(ss, 1, 1)",
    "SELECT d, count(*) AS n FROM e GROUP BY d, WINDOW(WIDTH 1s DURATION)",
    "SELECT d, sum(n) AS n FROM (SELECT d, count(*) AS n FROM e GROUP BY d, TumblingWindow(ss, 1)) GROUP BY d, WINDOW(OVER 1s)",
];

fn started(sql: &str, restarts: Restarts) -> Rig {
    let mut rig = Rig::config(&rule("r", sql), restarts);
    rig.step_clock(TODAY);
    rig
}

/// Sends a row of a device every 250 ms, dated `first_ms` and on.
fn report(rig: &mut Rig, device: &str, first_ms: i64, rows: i64) {
    for n in 0..rows {
        rig.push("e", json!({"d": device, "ts": first_ms + 250 * n}));
        rig.wait_until(rig.now.wall_ms + 250);
    }
}

fn counted(rig: &Rig, device: &str) -> i64 {
    rig.rows("r").iter().filter(|row| row["d"] == device).map(|row| row["n"].as_i64().unwrap()).sum()
}

fn assert_windows_work(rig: &mut Rig, sql: &str) {
    report(rig, "good", TODAY, 12);
    report(rig, "later", TODAY + 3000, 24);
    assert_eq!((counted(rig, "good"), rig.counters("r").late), (12, 0), "{sql}");
}

#[test]
fn windows_recover_from_a_wild_row_that_came_while_unsynchronised() {
    for sql in WINDOWS {
        for becomes_synced in [true, false] {
            let mut rig = started(sql, Restarts::FromJournal);
            rig.now.synced = false;
            rig.push("e", json!({"d": "bad", "ts": YEAR_2099}));
            rig.now.synced = becomes_synced;
            assert_windows_work(&mut rig, sql);
            assert!(rig.counters("r").clock_resets > 0 && counted(&rig, "bad") <= 1, "{sql}");
        }
    }
}

#[test]
fn windows_recover_from_a_moment_of_a_wrong_gateway_clock() {
    for sql in WINDOWS {
        for restarts in EVERY_WAY {
            let mut rig = started(sql, restarts);
            report(&mut rig, "before", TODAY - 9000, 2);
            rig.step_clock(YEAR_2099);
            rig.push("e", json!({"d": "bad", "ts": YEAR_2099}));
            rig.step_clock(TODAY);
            assert_windows_work(&mut rig, sql);
        }
    }
}

#[test]
fn a_range_recovers_too() {
    let mut rig = started("SELECT count(*) OVER (RANGE 1s) AS n FROM e", Restarts::FromJournal);
    rig.now.synced = false;
    rig.push("e", json!({"ts": YEAR_2099}));
    rig.now.synced = true;
    report(&mut rig, "good", TODAY, 9);
    assert_eq!(rig.rows("r").last(), Some(&json!({"n": 4})));
}

#[test]
fn a_fast_device_makes_no_other_late_and_keeps_its_own_rows() {
    for sql in WINDOWS {
        for restarts in EVERY_WAY {
            let mut rig = started(sql, restarts);
            rig.push("e", json!({"d": "fast", "ts": TODAY + 30_000}));
            assert_windows_work(&mut rig, sql);
            report(&mut rig, "later", TODAY + 9000, 120);
            assert_eq!((counted(&rig, "fast"), rig.counters("r").clock_resets), (1, 0), "{sql}");
        }
    }
}

#[test]
fn the_event_clock_follows_the_wall_clock_up_to_a_row_that_was_ahead() {
    for restarts in EVERY_WAY {
        let mut rig = started(WINDOWS[0], restarts);
        rig.push("e", json!({"d": "first", "ts": TODAY + 500}));
        rig.push("e", json!({"d": "second", "ts": TODAY + 20_000}));
        rig.wait_until(TODAY + 2999);
        assert_eq!(counted(&rig, "first"), 0);
        rig.wait_until(TODAY + 3000);
        assert_eq!(counted(&rig, "first"), 1);
        rig.wait_until(TODAY + 99_000);
        assert_eq!((counted(&rig, "second"), rig.engine.next_deadline_ms(rig.now)), (0, None));
    }
}
