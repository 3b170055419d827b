use weir_core::time::Period;
use weir_core::window::Lattice;
use weir_core::window::calendar::{Era, Slot, WallClock};

const STEP_MS: i64 = 15 * 60_000;

/// A zone whose clock is changed every few hours, by up to two.
fn random_eras(random: &mut fastrand::Rng) -> Vec<Era> {
    let mut eras = vec![Era::UTC];
    let mut start = 0;
    for _ in 0..8 {
        start += random.i64(20..70) * STEP_MS;
        let before = eras.last_mut().unwrap();
        before.end = start;
        let offset_before_ms = before.offset_ms;
        let offset_ms = offset_before_ms + random.i64(-8..=8) * STEP_MS;
        eras.push(Era { start, end: Era::UTC.end, offset_ms, offset_before_ms });
    }
    eras
}

#[test]
fn boundaries_are_those_that_watching_the_clock_finds() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let eras = random_eras(&mut random);
        let era_at = |time| *eras.iter().find(|era| time < era.end).unwrap();
        let every = [1, 2, 3, 4, 5, 8, 32, 96][random.usize(..8)] * STEP_MS;
        let anchor = random.i64(0..96) * STEP_MS;
        let is_on_lattice = |reading: i64| (reading - anchor) % every == 0;
        let mut boundaries = Vec::new();
        let mut highest = -600 * STEP_MS;
        for time in (-599..900).map(|step| step * STEP_MS) {
            let reading = time + era_at(time).offset_ms;
            let is_reached = (highest + STEP_MS..=reading).step_by(STEP_MS as usize).any(is_on_lattice);
            if is_reached || (every <= 4 * STEP_MS && is_on_lattice(reading)) {
                boundaries.push(time);
            }
            highest = highest.max(reading);
        }
        let slots = random.usize(1..6);
        let lattice = Lattice { anchor, every: Period::Fixed(every) };
        let clock = WallClock { lattice, slots_a_window: slots as i64 };
        for window in boundaries.windows(slots + 1) {
            let slot = Slot { start: window[slots - 1], end: window[slots], window_start: window[0] };
            for time in [slot.start, random.i64(slot.start..slot.end), slot.end - 1] {
                assert_eq!(clock.slot_at(time, &era_at), slot, "seed {seed}, at {time}");
            }
        }
    }
}
