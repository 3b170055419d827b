use weir_core::join::{Allowance, JoinKind, Latest, LatestSettings, Side, Sides, pair_up};
use weir_core::{Held, Losses};

use crate::{Growing, restart};

type Pair = (Option<usize>, Option<usize>);

/// A key, which may be null, and a value.
type Row = (Option<u8>, u8);

const KINDS: [JoinKind; 4] = [JoinKind::Inner, JoinKind::Left, JoinKind::Right, JoinKind::Full];
const PLENTY: Allowance = Allowance { pairs: u32::MAX, tries: u32::MAX };

#[derive(Default)]
struct Lists {
    sides: [Vec<Row>; 2],
    kept: Vec<Pair>,
}

fn is_match(left: Row, right: Row) -> bool {
    left.0.is_some() && left.0 == right.0 && left.1 <= right.1
}

impl Sides for Lists {
    fn rows(&self, side: Side) -> usize {
        self.sides[side as usize].len()
    }

    fn digest(&mut self, side: Side, row: usize) -> Option<u64> {
        self.sides[side as usize][row].0.map(|key| weir_core::digest::mix(0, key.into()))
    }

    fn matches(&mut self, left: usize, right: usize) -> bool {
        is_match(self.sides[0][left], self.sides[1][right])
    }

    fn keep(&mut self, left: Option<usize>, right: Option<usize>) {
        self.kept.push((left, right));
    }
}

fn random_lists(seed: u64) -> Lists {
    let mut random = fastrand::Rng::with_seed(seed);
    let sides = [(); 2].map(|()| {
        (0..random.usize(..12))
            .map(|_| (Some(random.u8(..5)).filter(|key| *key > 0), random.u8(..3)))
            .collect()
    });
    Lists { sides, kept: Vec::new() }
}

/// Tries every pair.
fn nested_loops(kind: JoinKind, [left, right]: &[Vec<Row>; 2]) -> Vec<Pair> {
    let of_left = |l: usize| (0..right.len()).filter(move |r| is_match(left[l], right[*r]));
    let of_right = |r: usize| (0..left.len()).filter(move |l| is_match(left[*l], right[r]));
    let mut pairs = Vec::new();
    if kind != JoinKind::Right {
        for l in 0..left.len() {
            pairs.extend(of_left(l).map(|r| (Some(l), Some(r))));
            if kind != JoinKind::Inner && of_left(l).next().is_none() {
                pairs.push((Some(l), None));
            }
        }
    }
    for r in 0..right.len() {
        if kind == JoinKind::Right {
            pairs.extend(of_right(r).map(|l| (Some(l), Some(r))));
        }
        if matches!(kind, JoinKind::Right | JoinKind::Full) && of_right(r).next().is_none() {
            pairs.push((None, Some(r)));
        }
    }
    pairs
}

#[test]
fn each_kind_of_join_gives_the_pairs_of_nested_loops() {
    for seed in 0..500 {
        for kind in KINDS {
            let mut lists = random_lists(seed);
            assert_eq!(pair_up::<Growing>(kind, &mut lists, &mut { PLENTY }), 0);
            assert_eq!(lists.kept, nested_loops(kind, &lists.sides), "seed {seed}, {kind:?}");
        }
    }
}

#[test]
fn a_join_that_is_cut_gives_its_first_pairs_and_says_so() {
    for seed in 0..500 {
        for kind in KINDS {
            let few = seed as u32 % 7;
            for mut allowance in [Allowance { pairs: few, ..PLENTY }, Allowance { tries: few, ..PLENTY }] {
                let mut lists = random_lists(seed);
                let untried = pair_up::<Growing>(kind, &mut lists, &mut allowance);
                let all = nested_loops(kind, &lists.sides);
                assert!(all.starts_with(&lists.kept), "seed {seed}, {kind:?}");
                assert!(untried > 0 || all == lists.kept, "seed {seed}, {kind:?}");
            }
        }
    }
}

#[test]
fn an_equality_tries_only_the_rows_that_share_its_key() {
    let rows: Vec<Row> = (0..=255).map(|key| (Some(key), 0)).collect();
    let mut lists = Lists { sides: [rows.clone(), rows], kept: Vec::new() };
    let mut allowance = Allowance { pairs: 256, tries: 256 };
    assert_eq!(pair_up::<Growing>(JoinKind::Full, &mut lists, &mut allowance), 0);
    assert_eq!(lists.kept.len(), 256);
}

#[test]
fn a_key_has_its_latest_value_until_that_lapses_or_is_the_oldest_at_the_limit() {
    let mut evictions = 0;
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let limit_bytes = random.choice([1000, u64::MAX]).unwrap();
        let settings = &LatestSettings { max_age_ms: random.bool().then_some(40), limit_bytes };
        let mut table = Latest::<u32, u32, Growing>::default();
        // Each key with its value and its time, in the order in which they were last set.
        let mut model: Vec<(u32, u32, i64)> = Vec::new();
        let mut now_ms = 0;
        for value in 0..200 {
            now_ms += random.i64(0..5);
            let key = random.u32(..40);
            let mut losses = Losses::default();
            let mut evicted = Vec::new();
            table.set(&key, |place| *place = value, (now_ms, settings), &mut losses, |key| evicted.push(key));
            model.retain(|entry| entry.0 != key);
            model.push((key, value, now_ms));
            let oldest: Vec<_> = model.drain(..evicted.len()).map(|entry| entry.0).collect();
            assert_eq!((&evicted, losses.keys), (&oldest, oldest.len() as u64), "seed {seed}");
            assert!(table.heap_bytes() as u64 <= limit_bytes && table.len() == model.len(), "seed {seed}");
            evictions += evicted.len();
            if random.u8(..10) == 0 {
                restart(&mut table);
            }
            let lapses_at = |set_ms: i64| settings.max_age_ms.map(|age| set_ms + age);
            assert_eq!(table.deadline(settings), lapses_at(model[0].2), "seed {seed}");
            for key in 0..40 {
                let entry = model.iter().find(|entry| entry.0 == key);
                let alive = entry.filter(|entry| lapses_at(entry.2).is_none_or(|end| now_ms < end));
                assert_eq!(table.get(&key, now_ms, settings), alive.map(|entry| &entry.1), "seed {seed}");
            }
        }
    }
    assert!(evictions > 1000);
}
