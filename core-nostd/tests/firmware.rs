//! The firmware front against plain models that keep every reading.

use weir_core::aggregate::Aggregate;
use weir_core::firmware::{Arle, Error, Interval, Lag, Lead, Rollup, Tumbling};
use weir_core::interval::Thresholds;
use weir_core::window::{Shape, Window};
use weir_core::{Inline, Number};

const SEEDS: std::ops::Range<u64> = 0..200;

static SIXTEEN_KEYS: Tumbling<u32, f32, 16> = Tumbling::new(1000);

#[test]
fn a_tumbling_window_for_16_keys_takes_under_4_kib() {
    assert!(size_of_val(&SIXTEEN_KEYS) < 4096, "{}", size_of_val(&SIXTEEN_KEYS));
}

#[test]
fn lag_gives_the_earlier_value_of_the_keys_that_fit() {
    for seed in SEEDS {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut lag = const { Lag::<u8, i32, 3, 2>::new() };
        let mut model: [Vec<i32>; 5] = Default::default();
        for value in 0..100 {
            let key = random.u8(..5);
            let keys = model.iter().filter(|values| !values.is_empty()).count();
            let values = &mut model[usize::from(key)];
            if random.u8(..10) == 0 {
                lag.forget(key);
                values.clear();
            } else if values.is_empty() && keys == 3 {
                assert_eq!(lag.push(key, value), Err(Error::TooManyKeys { capacity: 3 }), "seed {seed}");
            } else {
                assert_eq!(lag.push(key, value), Ok(values.iter().rev().nth(1).copied()), "seed {seed}");
                values.push(value);
            }
        }
    }
}

#[test]
fn lead_gives_every_row_once_with_the_later_value_if_that_came_in_time() {
    const ROWS: usize = 6;
    for seed in SEEDS {
        let mut random = fastrand::Rng::with_seed(seed);
        let offset = random.usize(1..4);
        let keys: Vec<u8> = (0..100).map(|_| random.u8(..3)).collect();
        let mut lead = Lead::<u8, usize, ROWS>::new(offset);
        let mut got = Vec::new();
        for (at, key) in keys.iter().enumerate() {
            while let Err(error) = lead.push(*key, at) {
                assert_eq!(error, Error::TooManyRows { capacity: ROWS });
                got.extend(lead.release());
            }
            got.extend(std::iter::from_fn(|| lead.pop_ready()));
        }
        got.extend(std::iter::from_fn(|| lead.release()));
        assert_eq!(got.len(), keys.len());
        for (at, row) in got.iter().enumerate() {
            let within_reach = at..keys.len().min(at + ROWS);
            let later = within_reach.filter(|later| keys[*later] == keys[at]).nth(offset);
            assert_eq!((row.key, row.value, row.lead), (keys[at], at, later), "seed {seed}");
        }
    }
}

#[derive(Debug, PartialEq)]
struct Outcome {
    key: u8,
    start_ms: i64,
    count: u64,
    min: i16,
    max: i16,
    mean: f64,
}

fn outcome(interval: Interval<u8, i16>) -> Outcome {
    let Interval { key, start_ms, figures, .. } = interval;
    Outcome {
        key,
        start_ms,
        count: figures.count(),
        min: figures.min(),
        max: figures.max(),
        mean: figures.mean(),
    }
}

/// The values of one key in one interval.
struct Group {
    key: u8,
    start_ms: i64,
    values: Vec<i16>,
}

impl Group {
    fn outcome(&self) -> Outcome {
        let values = self.values.iter().copied();
        Outcome {
            key: self.key,
            start_ms: self.start_ms,
            count: self.values.len() as u64,
            min: values.clone().min().unwrap(),
            max: values.clone().max().unwrap(),
            mean: values.map(f64::from).sum::<f64>() / self.values.len() as f64,
        }
    }
}

/// With one interval, it is the tumbling window.
fn check_rollup<const INTERVALS: usize>(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut rollup = Rollup::<u8, i16, 3, INTERVALS>::new(100);
    let mut groups: Vec<Group> = Vec::new();
    let mut got = Vec::new();
    let mut clock_ms = -500_i64;
    rollup.advance(clock_ms, |_| panic!("nothing is open")).unwrap();
    for _ in 0..200 {
        let key = random.u8(..5);
        let value = random.i16(..);
        let time_ms = clock_ms + if random.u8(..30) == 0 { 450 } else { random.i64(-20..30) };
        clock_ms = clock_ms.max(time_ms);
        let start_ms = clock_ms.div_euclid(100) * 100;
        let is_kept = |group: &&Group| group.start_ms > start_ms - 100 * INTERVALS as i64;
        let has_place = |key: &u8| groups.iter().filter(is_kept).any(|group| group.key == *key);
        let want = if time_ms < start_ms {
            Err(Error::Late)
        } else if !has_place(&key) && (0..5).filter(has_place).count() == 3 {
            Err(Error::TooManyKeys { capacity: 3 })
        } else {
            Ok(())
        };
        assert_eq!(rollup.push(key, time_ms, value, |closed| got.push(outcome(closed))), want, "seed {seed}");
        if want.is_ok() {
            match groups.iter_mut().find(|group| group.key == key && group.start_ms == start_ms) {
                Some(group) => group.values.push(value),
                None => groups.push(Group { key, start_ms, values: vec![value] }),
            }
            assert_eq!(rollup.deadline_ms(), Some(start_ms + 100));
        }
        let kept = groups.iter().rev().filter(is_kept).filter(|group| group.key == key);
        assert!(rollup.intervals(key).map(outcome).eq(kept.map(Group::outcome)), "seed {seed}");
    }
    rollup.finish(|closed| got.push(outcome(closed)));
    if INTERVALS > 1 {
        // A key keeps its place in the order from one interval to the next.
        got.sort_by_key(|outcome| (outcome.start_ms, outcome.key));
        groups.sort_by_key(|group| (group.start_ms, group.key));
    }
    assert_eq!(got, groups.iter().map(Group::outcome).collect::<Vec<_>>(), "seed {seed}");
}

#[test]
fn windows_and_rollups_account_for_every_reading() {
    for seed in SEEDS {
        check_rollup::<1>(seed);
        check_rollup::<4>(seed);
    }
}

#[test]
fn arle_makes_the_longest_runs_within_the_tolerance() {
    for seed in SEEDS {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut arle = const { Arle::<f32>::new(5.0) };
        let mut runs: Vec<Vec<f32>> = Vec::new();
        let mut got = Vec::new();
        for time_ms in 0..100 {
            let value = f32::from(random.u8(190..215)) / 2.0;
            got.extend(arle.push(time_ms, value).unwrap());
            let is_near = |other: f32| (value - other).abs() * 20.0 <= other;
            match runs.last_mut() {
                Some(run) if is_near(run[0]) && is_near(run[run.len() - 1]) => run.push(value),
                _ => runs.push(vec![value]),
            }
        }
        got.extend(arle.finish());
        let want = runs.iter().map(|run| (run.len() as u64, f64::from(run.iter().sum::<f32>())));
        assert!(got.iter().map(|run| (run.count(), run.sum())).eq(want), "seed {seed}");
    }
}

#[test]
fn a_wild_value_or_time_is_refused_and_spoils_nothing() {
    let mut window = Tumbling::<(), f32, 1>::new(10);
    let mut closed = Vec::new();
    window.push((), 1, 0.1, |_| {}).unwrap();
    assert_eq!(window.push((), 2, f32::NAN, |_| {}), Err(Error::NotFinite));
    assert_eq!(window.push((), i64::MAX, 1.0, |_| {}), Err(Error::TimeOutOfRange));
    window.advance(window.deadline_ms().unwrap(), |window| closed.push(window.figures)).unwrap();
    assert_eq!((closed.len(), closed[0].count(), closed[0].max(), window.deadline_ms()), (1, 1, 0.1, None));
    let thresholds = Thresholds { min: Some(0.5), max: Some(0.5), ..Thresholds::default() };
    assert!(closed[0].breaches(&thresholds).map(|breach| breach.threshold.name()).eq(["min"]));
    assert_eq!(Arle::new(1.0).push(0, f64::INFINITY).unwrap_err(), Error::NotFinite);
}

#[test]
fn a_general_window_that_could_never_give_a_result_is_refused() {
    type Small = Window<Option<Number>, Inline<2>>;
    let shape = Shape::Count { rows: 1, every: 1 };
    let aggregates = [Aggregate::Min, Aggregate::Max, Aggregate::Min];
    assert!(Small::try_new(&shape, &aggregates[..2]).is_ok());
    let error = Small::try_new(&shape, &aggregates).err().unwrap();
    assert_eq!(error.to_string(), "the window needs a capacity of at least 3, and its storage has 2");
}
