use weir_core::Number;
use weir_core::analytic::{Band, Counter, CounterLimits, Deadband, Rise};

use crate::restart;

/// The manual's table, line by line.
#[derive(Clone, Copy, Default)]
pub enum Meter {
    #[default]
    Unread,
    At(i64),
    InDoubt {
        high: i64,
        low: i64,
    },
}

impl Meter {
    pub fn read(&mut self, x: i64, wrap: Option<i64>) -> Option<i64> {
        let rollover = |from: i64| {
            let step = wrap? - from + x;
            (x < from && x != 0 && step >= 0 && step * 10 <= wrap?).then_some(step)
        };
        match std::mem::replace(self, Meter::At(x)) {
            Meter::Unread => None,
            Meter::At(high) | Meter::InDoubt { high, .. } if x >= high => Some(x - high),
            Meter::At(high) | Meter::InDoubt { high, .. } if rollover(high).is_some() => rollover(high),
            Meter::InDoubt { low, .. } if x > low => Some(x - low),
            Meter::At(high) | Meter::InDoubt { high, .. } => {
                *self = Meter::InDoubt { high, low: x };
                Some(0)
            }
        }
    }
}

#[test]
fn steps_follow_the_table() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let wrap = random.bool().then_some(100);
        let most = random.bool().then(|| random.i64(0..60));
        let limits = CounterLimits::new(wrap.map(Number::exact), most.map(Number::exact));
        let mut counter = Counter::default();
        let mut model = Meter::default();
        for _ in 0..100 {
            let x = [0, random.i64(0..10), random.i64(90..105), random.i64(0..100)][random.usize(..4)];
            let expected = model.read(x, wrap).map(|step| match most {
                Some(most) if step > most => Rise::TooLarge(Number::exact(step)),
                _ => Rise::By(Number::exact(step)),
            });
            assert_eq!(counter.read(Number::exact(x), limits), expected, "seed {seed}");
            restart(&mut counter);
        }
    }
}

#[test]
fn steps_add_up_to_the_true_count_through_rollovers_and_false_zeros() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let bits = [16, 32, 64][random.usize(..3)];
        let wrap = 1_i128 << bits;
        let limits = CounterLimits::new(Number::float(wrap as f64), None);
        let start = wrap - 5000;
        let mut counter = Counter::default();
        counter.read(Number::exact(start), limits);
        let mut count = start;
        let mut total = 0;
        for _ in 0..500 {
            count += random.i128(0..200);
            let shown = if random.u8(..5) == 0 { 0 } else { count % wrap };
            total += counter.read(Number::exact(shown), limits).unwrap().step().integer().unwrap();
            if shown != 0 {
                assert_eq!(total, count - start, "seed {seed}");
            }
        }
    }
}

#[test]
fn a_deadband_passes_what_whole_tenths_would() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let width = random.i64(0..12);
        let is_percent = random.bool();
        let band = if is_percent { Band::Percent(width as f64) } else { Band::Absolute(width as f64 / 10.0) };
        let heartbeat_ms = random.bool().then_some(20);
        let mut deadband = Deadband::default();
        let mut passed: Option<(i64, i64)> = None;
        let mut tenths = random.i64(-100..100);
        for time in 0..200 {
            tenths += random.i64(-3..=3);
            if random.u8(..10) == 0 {
                assert!(!deadband.passes(&None, band, heartbeat_ms, time));
                restart(&mut deadband);
                continue;
            }
            let expected = passed.is_none_or(|(last, at)| {
                let moved = (tenths - last).abs();
                let is_far = if is_percent { moved * 100 >= width * last.abs() } else { moved >= width };
                (moved > 0 && is_far) || heartbeat_ms.is_some_and(|heartbeat| time - at >= heartbeat)
            });
            if expected {
                passed = Some((tenths, time));
            }
            let value = Number::float(tenths as f64 / 10.0);
            assert_eq!(deadband.passes(&value, band, heartbeat_ms, time), expected, "seed {seed}");
        }
    }
}
