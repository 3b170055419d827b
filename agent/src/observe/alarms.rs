//! The active alarms, as `weir status` and `/metrics` show them.

use std::collections::BTreeMap;

use weir_engine::time::format_iso;

use super::metrics::{Exposition, label};
use super::snapshot::{AlarmView, Snapshot};
use super::text::{Table, age};

/// `--json` has more.
const KEYS_IN_THE_TABLE: usize = 20;

pub fn table(snapshot: &Snapshot) -> Table {
    let mut table = Table::new(["ACTIVE ALARM", "KEY", ">FOR", "SINCE"]);
    for alarm in &snapshot.alarms {
        let shown = &alarm.keys[..alarm.keys.len().min(KEYS_IN_THE_TABLE)];
        for key in shown {
            let since = format_iso(key.since_at - key.since_at.rem_euclid(1000));
            table.row([alarm.name.clone(), key.label(), age(key.since_at, snapshot.taken_at), since]);
        }
        if let more @ 1.. = alarm.active.saturating_sub(shown.len() as u64) {
            table.row([alarm.name.clone(), format!("and {more} more")]);
        }
    }
    table
}

pub fn metrics(alarms: &[AlarmView], out: &mut Exposition) {
    let each = |count: fn(&AlarmView) -> u64| {
        alarms.iter().map(move |alarm| (label("alarm", &alarm.name), count(alarm) as f64))
    };
    out.family("alarm_active", "Keys whose alarm is active.", each(|alarm| alarm.active));
    out.family("alarm_waiting", "Keys that a timer will raise or clear.", each(|alarm| alarm.waiting));
    // Keys that are cut short may look alike, and a scrape fails on a repeated series.
    let mut starts = BTreeMap::new();
    for alarm in alarms {
        for key in &alarm.keys {
            let labels = [label("alarm", &alarm.name), label("key", &key.label())].join(",");
            starts.insert(labels, key.since_at as f64 / 1000.0);
        }
    }
    out.family("alarm_since_timestamp_seconds", "The `since` of an active key.", starts);
}
