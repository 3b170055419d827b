//! Merging, tables, joins and `reorder`: what the case files cannot show.

use serde_json::json;

use super::*;

const LIMITS: &str = "[table.limits]\nkey = 'k'\nfrom = 's'\n";
const LOOKUP: &str = "SELECT e.k, l.max FROM e LEFT JOIN limits AS l ON l.k = e.k";

fn look_up(rig: &mut Rig, key: impl Into<Json>) -> Json {
    rig.push("e", json!({"k": key.into(), "ts": rig.now.wall_ms}));
    rig.rows("r").pop().unwrap()["max"].clone()
}

#[test]
fn a_full_table_gives_up_the_key_that_was_set_least_recently() {
    for restarts in EVERY_WAY {
        let mut rig = Rig::config(&format!("{LIMITS}memory = '16KiB'\n{}", rule("r", LOOKUP)), restarts);
        for key in 1..=300 {
            rig.push("s", json!({"k": key, "max": key}));
            rig.push("s", json!({"k": 0, "max": key}));
            look_up(&mut rig, 1);
            assert!(rig.engine.state_bytes(rig.id("limits")) <= 16 << 10);
        }
        let held = (0..=300).filter(|key| !look_up(&mut rig, *key).is_null()).count() as u64;
        assert_eq!(held + rig.counters("limits").evicted_keys, 301);
        assert_eq!([0, 1, 300].map(|key| look_up(&mut rig, key)), [json!(300), Json::Null, json!(300)]);
    }
}

#[test]
fn a_row_that_was_set_under_a_wrong_clock_still_lapses() {
    for restarts in EVERY_WAY {
        let mut rig = Rig::config(&format!("{LIMITS}max_age = '10s'\n{}", rule("r", LOOKUP)), restarts);
        rig.step_clock(4_070_908_800_000);
        rig.push("s", json!({"k": "a", "max": 5}));
        rig.step_clock(1_000_000);
        rig.wait_until(1_009_999);
        assert_eq!(look_up(&mut rig, "a"), 5);
        rig.wait_until(1_010_000);
        assert_eq!(look_up(&mut rig, "a"), Json::Null);
    }
}

#[test]
fn a_journal_replays_with_the_table_as_it_was() {
    let sql = "SELECT acc_sum(l.max) AS max, cardinality(acc_collect(e.ts)) AS n FROM e JOIN limits AS l ON l.k = e.k";
    let mut rig = Rig::config(&format!("{LIMITS}{}", rule("r", sql)), Restarts::Never);
    let mut total = 0;
    for max in 0..200 {
        rig.push("s", json!({"k": "a", "max": max}));
        total += max;
        assert_eq!(look_up(&mut rig, "a"), total);
        rig.save(false);
    }
    assert!(rig.store["r"].len() > 1, "there is no journal to replay");
    rig.restart();
    assert_eq!(look_up(&mut rig, "a"), total + 199);
}

#[test]
fn a_window_gives_at_most_a_hundred_thousand_pairs_and_counts_the_rest() {
    let sql = "SELECT count(*) AS n FROM s AS a CROSS JOIN s AS b GROUP BY TumblingWindow(ss, 1)";
    let mut rig = Rig::config(&rule("r", sql), Restarts::Never);
    (0..400).for_each(|_| rig.push("s", "{}"));
    rig.finish();
    assert_eq!(rig.rows("r"), [json!({"n": 100_000})]);
    assert_eq!(rig.counters("r").dropped_pairs, 60_000);
}

#[test]
fn a_window_join_gives_the_pairs_of_nested_loops() {
    let sql = "SELECT s.n AS a, t.n AS b FROM s JOIN t ON s.k = t.k AND s.n < t.n + 5 GROUP BY TumblingWindow(ss, 1)";
    let keys = [json!(1), json!(1.0), json!("1"), json!(2), json!(true), Json::Null];
    let is_equal = |a: usize, b: usize| a < 5 && (a == b || a + b == 1);
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut rig = Rig::config(&format!("[source.t]\n{}", rule("r", sql)), EVERY_WAY[seed as usize % 3]);
        let mut want = Vec::new();
        for second in 0..3 {
            rig.wait_until(second * 1000);
            let mut sides = [Vec::new(), Vec::new()];
            for n in 0..random.u32(..30) {
                let (side, key) = (random.usize(..2), random.usize(..keys.len()));
                rig.push(["s", "t"][side], json!({"k": keys[key], "n": n}));
                sides[side].push((key, n));
            }
            for &(key, a) in &sides[0] {
                let matches = sides[1].iter().filter(|(other, b)| is_equal(key, *other) && a < b + 5);
                want.extend(matches.map(|(_, b)| json!({"a": a, "b": b})));
            }
        }
        rig.finish();
        assert_rows(&rig.rows("r"), &want, format_args!("seed {seed}"));
    }
}

fn reordering(keys: &str, restarts: Restarts) -> Rig {
    Rig::config(&format!("{}reorder = '10s'\n{keys}", rule("r", "SELECT ts FROM e")), restarts)
}

fn times(rig: &Rig) -> Vec<i64> {
    rig.rows("r").iter().map(|row| row["ts"].as_i64().unwrap()).collect()
}

#[test]
fn a_fast_device_makes_no_row_late_in_reorder() {
    for restarts in EVERY_WAY {
        let mut rig = reordering("", restarts);
        let mut sent = Vec::new();
        for second in 0..60 {
            rig.wait_until(100_000 + second * 1000);
            for ahead_ms in [30_001, -3000] {
                sent.push(rig.now.wall_ms + ahead_ms);
                rig.push("e", json!({"ts": sent.last()}));
            }
        }
        rig.wait_until(300_000);
        sent.sort();
        assert_eq!(times(&rig), sent);
    }
}

#[test]
fn at_the_cap_of_reorder_the_oldest_row_enters_early() {
    for restarts in EVERY_WAY {
        let mut rig = reordering("memory = '16KiB'", restarts);
        rig.wait_until(1000);
        for ts in 0..500 {
            rig.push("e", json!({"ts": ts ^ 1}));
            assert!(rig.engine.state_bytes(rig.id("r")) <= 16 << 10);
        }
        assert_eq!(rig.counters("r").released_early, times(&rig).len() as u64);
        assert!(times(&rig).len() > 100);
        rig.finish();
        assert_eq!(times(&rig), Vec::from_iter(0..500));
    }
}

#[test]
fn reorder_recovers_from_a_wild_time() {
    let mut rig = reordering("", Restarts::FromJournal);
    rig.wait_until(100_000);
    rig.now.synced = false;
    rig.push("e", json!({"ts": 4_070_908_800_000_i64}));
    rig.wait_until(200_000);
    rig.now.synced = true;
    rig.push("e", json!({"ts": 200_000}));
    rig.push("e", json!({"ts": 199_000}));
    rig.wait_until(300_000);
    assert_eq!(times(&rig)[1..], [199_000, 200_000]);
}

#[test]
fn an_alarm_expects_the_keys_that_its_table_has_now() {
    let alarm = "[alarm.a]\nfrom = 'e'\nby = 'k'\nsilent_for = '10s'\nexpect = 'limits'";
    for restarts in EVERY_WAY {
        let mut rig = Rig::config(&format!("{LIMITS}max_age = '1m'\n{alarm}"), restarts);
        rig.wait_until(5000);
        rig.push("s", json!({"k": 7}));
        rig.push("s", json!({"k": 8}));
        rig.wait_until(9000);
        rig.push("e", json!({"k": "8", "ts": 9000}));
        rig.wait_until(100_000);
        let changes: Vec<_> =
            rig.timed_rows("a").iter().map(|(ms, row)| (*ms, row["active"] == true)).collect();
        assert_eq!(changes, [(15_000, true), (19_000, true), (65_000, false), (65_000, false)]);
    }
}
