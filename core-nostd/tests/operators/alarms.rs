use std::collections::BTreeMap;

use weir_core::alarm::{AlarmSettings, Alarms, Context, Instant, Report};
use weir_core::{Held, Losses};

use crate::{Growing, restart};

/// How far the wall clock is ahead of the running time.
const EPOCH_MS: i64 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Change {
    time: i64,
    key: u32,
    is_active: bool,
    since: i64,
    details: i64,
}

struct Rig {
    alarms: Alarms<u32, i64, Growing>,
    settings: AlarmSettings,
    losses: Losses,
    changes: Vec<Change>,
}

impl Rig {
    fn new(raise_after_ms: i64, clear_after_ms: i64) -> Rig {
        let settings = AlarmSettings { raise_after_ms, clear_after_ms, limit_bytes: u64::MAX };
        Rig { alarms: Alarms::default(), settings, losses: Losses::default(), changes: Vec::new() }
    }

    fn at(&mut self, time: i64, action: impl FnOnce(&mut Alarms<u32, i64, Growing>, &mut Context<u32, i64>)) {
        let changed = &mut |report: Report<u32, i64>, time: i64| {
            self.changes.push(Change {
                time: time - EPOCH_MS,
                key: *report.key,
                is_active: report.is_active,
                since: report.since_ms - EPOCH_MS,
                details: *report.details,
            });
        };
        let now = Instant { running_ms: time, wall_ms: EPOCH_MS + time };
        action(
            &mut self.alarms,
            &mut Context { settings: self.settings, now, losses: &mut self.losses, changed },
        );
    }
}

#[derive(Default)]
struct Watched {
    raised_since: Option<i64>,
    waiting_since: Option<i64>,
    details: i64,
}

impl Watched {
    fn flip(&mut self, key: u32, time: i64) -> Change {
        let started = self.waiting_since.take();
        let since = self.raised_since.or(started).unwrap();
        let is_active = self.raised_since.is_none();
        self.raised_since = is_active.then_some(since);
        Change { time, key, is_active, since, details: self.details }
    }

    fn flip_if_due(&mut self, key: u32, time: i64, settings: &AlarmSettings) -> Option<Change> {
        let delay =
            if self.raised_since.is_some() { settings.clear_after_ms } else { settings.raise_after_ms };
        (time - self.waiting_since? >= delay).then(|| self.flip(key, time))
    }
}

#[test]
fn changes_are_those_of_looking_at_every_key_every_millisecond() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let is_silence = random.bool();
        let mut rig = Rig::new(random.i64(i64::from(is_silence)..25), random.i64(0..3) * 5);
        let settings = rig.settings;
        let mut model = BTreeMap::<u32, Watched>::new();
        let mut expected = Vec::new();
        for time in 0..=400 {
            for (key, watched) in &mut model {
                expected.extend(watched.flip_if_due(*key, time, &settings));
            }
            while random.u8(..3) == 0 {
                let key = random.u32(..6);
                let holds = random.u8(..3) > 0;
                let watched = model.entry(key).or_default();
                watched.details = time;
                if is_silence {
                    rig.at(time, |alarms, cx| alarms.hear(&key, |details| *details = time, cx));
                    if watched.raised_since.is_some() {
                        expected.push(watched.flip(key, time));
                    }
                    watched.waiting_since = Some(time);
                } else {
                    rig.at(time, |alarms, cx| alarms.judge(&key, holds, |details| *details = time, cx));
                    watched.waiting_since = holds.then_some(watched.waiting_since.unwrap_or(time));
                    expected.extend(watched.flip_if_due(key, time, &settings));
                }
                let active = model.values().filter(|watched| watched.raised_since.is_some()).count();
                assert_eq!((rig.alarms.active_count(), rig.alarms.active().count()), (active, active));
            }
            if random.u8(..40) == 0 {
                restart(&mut rig.alarms);
            }
        }
        rig.at(400, Alarms::advance);
        assert!(rig.changes.is_sorted_by_key(|change| change.time), "seed {seed}");
        rig.changes.sort_by_key(|change| change.key);
        expected.sort_by_key(|change| change.key);
        assert_eq!(rig.changes, expected, "seed {seed}");
    }
}

#[test]
fn a_shortened_delay_counts_from_the_same_start_but_is_not_backdated() {
    let mut rig = Rig::new(1000, 0);
    rig.at(0, |alarms, cx| alarms.judge(&1, true, |_| {}, cx));
    rig.at(450, |alarms, cx| alarms.judge(&2, true, |_| {}, cx));
    rig.settings.raise_after_ms = 100;
    rig.at(600, Alarms::advance);
    let raised: Vec<_> = rig.changes.iter().map(|change| (change.since, change.time)).collect();
    assert_eq!(raised, [(0, 450), (450, 550)]);
}

#[test]
fn at_the_limit_inactive_keys_go_first() {
    let mut rig = Rig::new(10, 0);
    rig.settings.limit_bytes = 20_000;
    for key in 0..20 {
        rig.at(0, |alarms, cx| alarms.judge(&key, true, |_| {}, cx));
    }
    for key in 20..1000 {
        rig.at(10, |alarms, cx| alarms.judge(&key, true, |_| {}, cx));
        assert!(rig.alarms.heap_bytes() <= 20_000);
    }
    assert_eq!(rig.alarms.active_count(), 20);
    assert_eq!(rig.losses.keys as usize + rig.alarms.waiting_count(), 980);

    rig.settings.limit_bytes = 5000;
    rig.at(11, |alarms, cx| alarms.judge(&0, false, |_| {}, cx));
    assert!(rig.alarms.heap_bytes() <= 5000);
    assert_eq!(rig.alarms.active_count(), 20);
    restart(&mut rig.alarms);
    let waiting = rig.alarms.waiting_count();
    rig.at(20, Alarms::advance);
    assert!(waiting > 0 && rig.alarms.active_count() == 20 + waiting);
}
