//! Alarms through restarts, edits, steps of the clock and their cap.

use serde_json::json;

use super::*;
use crate::nodes::alarm::AlarmNode;
use crate::report::AlarmView;

fn alarm(keys: &str) -> String {
    format!("[alarm.a]\nfrom = 's'\nby = 'id'\n{}\n", keys.replace("; ", "\n"))
}

impl Rig {
    /// The time of each change, and whether it raised the alarm.
    fn changes(&self) -> Vec<(i64, bool)> {
        self.timed_rows("a").into_iter().map(|(ms, row)| (ms, row["active"] == true)).collect()
    }

    fn alarm_view(&self) -> AlarmView {
        self.engine.node::<AlarmNode>(self.id("a")).unwrap().view()
    }

    fn edit_alarm(&mut self, keys: &str) {
        self.plan = Arc::new(plan_config(&alarm(keys)).unwrap());
        self.restart();
    }
}

#[test]
fn mistakes_are_refused_with_their_cause() {
    for (keys, cause) in [
        ("for = '1m'", "`when` or `silent_for`"),
        ("silent_for = '1m'; clear_for = '1m'", "cannot be used with `silent_for`"),
        ("silent_for = '0s'", "longer than zero"),
        ("when = 'c > 1'; expect = 't'", "needs `silent_for`"),
        ("when = 'c > 1 FROM s'", "the end of the condition"),
        ("when = 'c > 1'; clear = 'lead(c) > 1'", "no analytic call"),
        ("when = 'avg(c) OVER (RANGE 1m) > 1'", "no analytic call"),
        ("when = 'avg(c) > 1'", "cannot be used in an alarm"),
        ("when = 'c > 1'; columns = ['since']", "a column that the alarm makes"),
        ("when = 'c > 1'; memory = '100B'", "too small"),
    ] {
        let error = plan_config(&alarm(keys)).err().unwrap_or_else(|| panic!("{keys} was accepted"));
        assert!(error.contains(cause) && error.contains('^'), "{keys} gave {error}");
    }
}

#[test]
fn neither_downtime_nor_a_step_of_the_clock_counts() {
    let mut rig = Rig::config(&alarm("when = 'c > 8'; for = '10s'"), Restarts::Never);
    feed(&mut rig, "s", &[(1000, json!({"id": 1, "c": 9})), (4000, json!({}))]);
    rig.save(false);
    rig.now = Now { wall_ms: 100_000, monotonic_ms: 0, synced: true };
    rig.restart();
    rig.wait_until(102_000);
    rig.step_clock(50_000);
    rig.wait_until(90_000);
    assert_eq!(
        rig.timed_rows("a"),
        [(55_000, json!({"id": 1, "alarm": "a", "active": true, "since": 1000}))]
    );
}

#[test]
fn state_survives_edits_between_a_crash_and_the_replay() {
    let before = "when = 'c > 8'; for = '1h'; columns = ['c', 'room']";
    let mut rig = Rig::config(&alarm(before), Restarts::Never);
    let others: Vec<_> = (1..20).map(|id| (0, json!({"id": id, "c": 9}))).collect();
    feed(&mut rig, "s", &others);
    rig.save(true);
    feed(&mut rig, "s", &[(1000, json!({"id": 0, "c": 9, "room": "cellar"}))]);
    rig.save(false);
    assert_eq!(rig.store["a"].len(), 2, "the last row is in a journal");
    rig.edit_alarm("when = 'c > 50'; for = '5s'; columns = ['room', 'door']");
    rig.wait_until(9000);
    let raised = json!({"id": 0, "alarm": "a", "active": true, "since": 1000, "room": "cellar"});
    assert_eq!(rig.timed_rows("a")[19..], [(6000, raised)]);

    let fingerprint = |tables: &str| {
        let plan = plan_config(tables).unwrap();
        plan.streams()[plan.stream("a").unwrap()].identity.as_ref().unwrap().fingerprint
    };
    let first = fingerprint(&alarm(before));
    assert_eq!(fingerprint(&alarm("when = 'd'; clear_for = '1m'; memory = '2MiB'")), first);
    for other in [
        alarm("silent_for = '1h'"),
        alarm(before).replace("'id'", "'k'"),
        alarm(before).replace("'s'", "'e'"),
    ] {
        assert_ne!(fingerprint(&other), first, "{other}");
    }
}

#[test]
fn a_timer_fires_before_a_row_that_another_timer_gives_at_the_same_instant() {
    let tables = rule("r", "SELECT max(c) AS c FROM s GROUP BY TumblingWindow(ss, 10)")
        + "[alarm.a]\nfrom = 'r'\nwhen = 'c > 8'\nfor = '10s'";
    for restarts in EVERY_WAY {
        let mut rig = Rig::config(&tables, restarts);
        feed(&mut rig, "s", &[(0, json!({"c": 9})), (15_000, json!({"c": 1}))]);
        rig.wait_until(60_000);
        assert_eq!(rig.changes(), [(20_000, true), (20_000, false)]);
    }
}

#[test]
fn a_row_that_repeats_the_last_writes_nothing() {
    let mut rig = Rig::config(&alarm("when = 'c > 8'"), Restarts::Never);
    feed(&mut rig, "s", &[(0, json!({"id": 1, "c": 9}))]);
    assert!(rig.save(false) > 0);
    feed(&mut rig, "s", &[(1000, json!({"id": 1, "c": 10})), (2000, json!({"id": 2, "c": 1}))]);
    assert!(!rig.engine.has_changes());
    assert_eq!(rig.save(false), 0);
}

#[test]
fn silent_keys_match_by_their_text_and_keep_their_spelling() {
    for restarts in EVERY_WAY {
        let mut rig = Rig::config(&alarm("silent_for = '10s'"), restarts);
        feed(
            &mut rig,
            "s",
            &[(0, json!({"id": 7})), (1000, json!({"id": "007"})), (2000, json!({"id": "7"}))],
        );
        rig.wait_until(60_000);
        let raised: Vec<_> =
            rig.timed_rows("a").into_iter().map(|(ms, row)| (ms, row["id"].clone())).collect();
        assert_eq!(raised, [(11_000, json!("007")), (12_000, json!("7"))]);
    }
}

#[test]
fn ten_thousand_timers_need_one_deadline_and_a_flood_spares_active_keys() {
    let mut rig = Rig::config(&alarm("when = 'c > 8'; for = '1h'; memory = '2MiB'"), Restarts::Never);
    feed(&mut rig, "s", &[(0, json!({"id": "first", "c": 9}))]);
    let flood: Vec<_> = (0..20_000).map(|id| (3_600_000, json!({"id": id, "c": 9}))).collect();
    feed(&mut rig, "s", &flood);
    let view = rig.alarm_view();
    assert_eq!((view.active, view.keys[0].label()), (1, "id=first".into()));
    assert!(view.waiting >= 10_000, "{}", view.waiting);
    assert_eq!(view.waiting + rig.counters("a").evicted_keys, 20_000);
    assert!(rig.engine.state_bytes(rig.id("a")) <= 2 << 20);
    assert_eq!(rig.engine.next_deadline_ms(rig.now), Some(3_600_000));
}

#[test]
fn a_huge_key_or_column_costs_no_other_key_its_alarm() {
    let mut rig =
        Rig::config(&alarm("when = 'true'; columns = 'note'; memory = '8KiB'"), Restarts::FromJournal);
    let huge = "x".repeat(9000);
    for row in [json!({"id": 1}), json!({"id": 2}), json!({"id": 2, "note": huge}), json!({"id": huge})] {
        rig.push("s", row);
        assert!(rig.engine.state_bytes(rig.id("a")) <= 8 << 10);
    }
    let counters = rig.counters("a");
    assert_eq!((rig.alarm_view().active, counters.dropped_values, counters.evicted_keys), (2, 1, 1));
}
