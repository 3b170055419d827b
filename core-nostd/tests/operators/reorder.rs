use weir_core::reorder::{Clocks, Refused, Reorder};

use crate::{Growing, restart};

const DELAY_MS: i64 = 20;

type Queue = Reorder<u32, Growing>;

/// The manual's rules, on a list.
#[derive(Default)]
struct Model {
    /// Each row's time, its number, and when it came.
    waiting: Vec<(i64, u32, i64)>,
    greatest: i64,
    entered: i64,
}

impl Model {
    fn push(&mut self, time: i64, row: u32, now_ms: i64) -> bool {
        self.greatest = self.greatest.max(time);
        let is_taken = time >= self.entered;
        self.waiting.extend(is_taken.then_some((time, row, now_ms)));
        self.waiting.sort();
        is_taken
    }

    fn ready(&mut self, now_ms: i64) -> Vec<u32> {
        let is_due = |&(time, _, came_ms): &(i64, u32, i64)| {
            time + DELAY_MS <= self.greatest || came_ms + DELAY_MS <= now_ms
        };
        let count = self.waiting.iter().rposition(is_due).map_or(0, |last| last + 1);
        let rows: Vec<_> = self.waiting.drain(..count).collect();
        self.entered = rows.last().map_or(self.entered, |row| row.0);
        rows.iter().map(|row| row.1).collect()
    }
}

fn ready(queue: &mut Queue, now_ms: i64) -> Vec<u32> {
    std::iter::from_fn(|| queue.is_ready(DELAY_MS, now_ms, now_ms).then(|| queue.pop().unwrap())).collect()
}

#[test]
fn rows_leave_in_order_once_time_or_their_wait_has_run() {
    let mut late = 0;
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut queue, mut model) = (Queue::default(), Model::default());
        let mut now_ms = 100;
        for row in 0..200 {
            now_ms += random.choice([0, 1, 2, 3, 30]).unwrap();
            assert_eq!(ready(&mut queue, now_ms), model.ready(now_ms), "seed {seed}");
            let time = now_ms - random.i64(0..30);
            queue.observe(time);
            let pushed = queue.push(time, row, Clocks { running_ms: now_ms, wall_ms: None });
            let expected = if model.push(time, row, now_ms) { Ok(()) } else { Err(Refused::Late(row)) };
            late += u32::from(expected.is_err());
            assert_eq!(pushed, expected, "seed {seed}");
            assert_eq!(ready(&mut queue, now_ms), model.ready(now_ms), "seed {seed}");
            let deadline = model.waiting.iter().map(|row| row.2 + DELAY_MS).min();
            assert_eq!(queue.running_deadline(DELAY_MS), deadline, "seed {seed}");
            if random.u8(..10) == 0 {
                restart(&mut queue);
            }
        }
    }
    assert!(late > 100);
}

#[test]
fn a_row_from_a_fast_clock_waits_for_the_wall_clock_and_makes_no_other_late() {
    let mut queue = Queue::default();
    let mut left = Vec::new();
    for now_ms in 0..400 {
        let times = if now_ms < 100 { vec![now_ms + 200, now_ms] } else { Vec::new() };
        for time in times {
            queue.observe(time.min(now_ms));
            queue.push(time, time as u32, Clocks { running_ms: now_ms, wall_ms: Some(now_ms) }).unwrap();
        }
        left.extend(ready(&mut queue, now_ms).into_iter().map(|time| (i64::from(time), now_ms)));
    }
    let expected: Vec<_> = (0..100).chain(200..300).map(|time| (time, time + DELAY_MS)).collect();
    assert_eq!(left, expected);
}
