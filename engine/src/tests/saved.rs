//! Which state a rule gets back, and what a replay notices.

use serde_json::json;

use super::*;
use crate::saved::journal::Unreadable;

fn fingerprint(tables: &str) -> u64 {
    let plan = plan_config(tables).unwrap();
    plan.streams()[plan.stream("r").unwrap()].identity.as_ref().unwrap().fingerprint
}

#[test]
fn spelling_does_not_change_a_fingerprint() {
    for (one, other) in [
        (
            "SELECT acc_sum(v) AS t FROM s WHERE v IS NOT NULL",
            "select ACC_SUM( `v` ) as t from s where (v is not null);",
        ),
        (
            "SELECT lag(v, 1, NULL) FROM s WHERE a <> 1",
            "SELECT lag(v, 1, null) /* why */ FROM s WHERE a != 0x1",
        ),
        ("SELECT avg(v) OVER (RANGE 60s) FROM s AS x", "SELECT avg(v) over (range 1m) FROM s x"),
        (
            "SELECT sum(v) AS t FROM s GROUP BY TumblingWindow(ss, 60) ORDER BY t ASC",
            "SELECT sum(v) AS t FROM s GROUP BY tumblingwindow(MI, 1) ORDER BY t",
        ),
    ] {
        assert_eq!(fingerprint(&rule("r", one)), fingerprint(&rule("r", other)), "{other}");
    }
}

#[test]
fn meaning_changes_a_fingerprint() {
    let source = |keys| format!("[source.t]\ntype = 'mqtt'\nbroker = 'b'\ntopic = 't'\n{keys}\n");
    let total =
        |keys| source(keys) + &rule("mid", "SELECT v FROM t") + &rule("r", "SELECT acc_sum(v) FROM mid");
    let window = |keys| source(keys) + &rule("r", "SELECT sum(v) FROM t GROUP BY TumblingWindow(ss, 1)");
    let over = |seconds| {
        rule("up", &format!("SELECT sum(v) AS v FROM s GROUP BY TumblingWindow(ss, {seconds})"))
            + &rule("r", "SELECT sum(v) FROM up GROUP BY WINDOW(OVER 1m)")
    };
    let rollup = |column| format!("[[rollup]]\nfrom = 's'\ntarget = 'r'\ntime_column = '{column}'");
    let all = [
        rule("r", "SELECT acc_sum(v) FROM s"),
        rule("r", "SELECT acc_sum(V) FROM s"),
        rule("r", "SELECT acc_sum(v.end) FROM s"),
        rule("r", "SELECT acc_sum(v.END) FROM s"),
        rule("r", "SELECT acc_sum(v / 2) FROM s"),
        rule("r", "SELECT acc_sum(v / 2.0) FROM s"),
        total(""),
        total("time_field = 'sent'"),
        total("time_field = 'measured'"),
        window("time_field = 'ts'"),
        window("time_field = 'ts'\ntime_format = 'epoch_s'"),
        window("time_field = 'ts'\ntime_zone = '+01:00'"),
        over(10),
        over(20),
        rollup("a"),
        rollup("b"),
    ];
    let distinct: std::collections::HashSet<_> = all.iter().map(|tables| fingerprint(tables)).collect();
    assert_eq!(distinct.len(), all.len());
    let mended = total("time_field = 'sent'\ntime_format = 'epoch_s'");
    assert_eq!(fingerprint(&mended), fingerprint(&total("time_field = 'sent'")));
}

/// Users' state is stored under these numbers. If one changes, so has the normal form, and their rules start afresh.
#[test]
fn fingerprints_never_change() {
    let plan = plan_text(include_str!("../../../tests/fixtures/released-0.1.0/weir.toml")).unwrap();
    let fingerprints = plan.streams().iter().filter_map(|stream| Some(stream.identity.as_ref()?.fingerprint));
    let rules = (0..plan.streams().len()).filter_map(|id| plan.node::<RulePlan>(id));
    let all = fingerprints.chain(rules.map(|rule| rule.slots_digest));
    assert_eq!(all.fold(0, u64::wrapping_add), 11_201_451_398_053_262_686);
}

/// A rule with a snapshot and one journal record, which holds a row of 100.
fn journalled(tables: &str) -> Vec<Vec<u8>> {
    let mut rig = Rig::config(tables, Restarts::Never);
    for v in [1, 100] {
        rig.push("s", json!({"v": v, "w": 0}));
        rig.save(false);
    }
    let records = rig.store.remove("r").unwrap();
    assert_eq!(records.len(), 2);
    records
}

fn restored(tables: &str, records: &[Vec<u8>]) -> (Rig, Result<Replay, Unreadable>) {
    let mut rig = Rig::config(tables, Restarts::Never);
    let snapshot = rig.engine.restore("r", Record::Snapshot(&records[0]));
    let outcome = snapshot.and_then(|_| rig.engine.restore("r", Record::Journal(&records[1])));
    (rig, outcome)
}

fn with_ballast(fields: &str) -> String {
    rule("r", &format!("SELECT {fields}, lag(lpad('', 500)) AS ballast INVISIBLE FROM s"))
}

#[test]
fn a_journal_is_replayed_with_the_threshold_that_it_was_written_under() {
    let tables = |limit| {
        with_ballast("acc_count(v) OVER (WHEN v > threshold('ring', 'max')) AS n")
            + &format!("[[rollup]]\nfrom = 's'\ntarget = 'ring'\nthresholds.max = {limit}")
    };
    let (mut rig, outcome) = restored(&tables(500), &journalled(&tables(50)));
    assert_eq!(outcome, Ok(Replay::Same));
    rig.push("s", json!({"v": 400}));
    assert_eq!(rig.rows("r"), [json!({"n": 1})]);
}

#[test]
fn a_replay_that_gives_other_rows_is_noticed() {
    let records = journalled(&with_ballast("acc_sum(v) AS t"));
    assert_eq!(restored(&with_ballast("acc_sum(v + 1) AS t"), &records).1, Ok(Replay::Differs));
}

#[test]
fn state_under_other_slots_or_of_an_unknown_format_is_refused() {
    let mut records = journalled(&with_ballast("acc_sum(v - w) AS t"));
    assert_eq!(restored(&with_ballast("acc_sum(w - v) AS t"), &records).1, Err(Unreadable::Misfit));
    records[0][0] = 99;
    assert_eq!(
        restored(&with_ballast("acc_sum(v - w) AS t"), &records).1,
        Err(Unreadable::UnknownFormat(99))
    );
}

#[test]
fn the_order_of_a_config_changes_no_result() {
    let mut parts = [
        rule("sub", "SELECT avg(w) AS w FROM s GROUP BY TumblingWindow(ss, 10)"),
        rule(
            "balance",
            "SELECT rollup('ring', 'avg', 1) AS last, count(*) AS n FROM s GROUP BY TumblingWindow(ss, 10)",
        ),
        rule("chance", "SELECT rand() AS r FROM s"),
        rule("echo", "SELECT w FROM s"),
        rule("peek", "SELECT rollup('echoes', 'count') AS n, w FROM s"),
        "[[rollup]]\nfrom = 'sub'\nvalue_column = 'w'\ntime = '10s'\ntarget = 'ring'\n".into(),
        "[[rollup]]\nfrom = 'echo'\nvalue_column = 'w'\ntime = '10s'\ntarget = 'echoes'\n".into(),
    ];
    let output = |parts: &[String]| {
        let mut rig = Rig::config(&parts.concat(), Restarts::Never);
        feed(&mut rig, "s", &(0..20).map(|n| (100 + 2000 * n, json!({"w": n / 5}))).collect::<Vec<_>>());
        assert_eq!(rig.rows("balance")[1], json!({"last": 1, "n": 5}));
        rig.out
            .0
            .iter()
            .map(|(id, ms, row)| (rig.plan.streams()[*id].name.clone(), *ms, row.clone()))
            .collect()
    };
    let first: Vec<_> = output(&parts);
    for seed in 0..20 {
        fastrand::Rng::with_seed(seed).shuffle(&mut parts);
        assert_eq!(output(&parts), first, "seed {seed}");
    }
}
