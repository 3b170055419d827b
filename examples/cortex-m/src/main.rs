//! The operators of `weir_core::firmware` on a Cortex-M3, with no allocator.
//!
//! With `rustup target add thumbv7m-none-eabi` and QEMU installed, `cargo run --release` runs it.
#![no_std]
#![no_main]

use cortex_m_rt::entry;
use cortex_m_semihosting::{debug, hprintln};
use panic_semihosting as _;
use weir_core::firmware::{Arle, Error, Figures, Lag, Lead, LeadRow, Rollup, Tumbling};
use weir_core::interval::Thresholds;

/// The second, the pump and its pressure in kPa. Pump 2 falls silent after two readings.
const READINGS: [(i64, u8, i16); 10] = [
    (0, 1, 200),
    (20, 2, 204),
    (40, 1, 202),
    (60, 2, 260),
    (80, 1, 264),
    (100, 1, 256),
    (120, 1, 120),
    (140, 1, 122),
    (250, 1, 124),
    (260, 1, 200),
];

#[entry]
fn main() -> ! {
    for example in [minutes_of_each_pump, rise_of_each_pump, next_of_each_pump, ring_of_minutes, runs] {
        example().expect("the readings fit");
    }
    debug::exit(debug::EXIT_SUCCESS);
    unreachable!("the emulator has stopped")
}

const _: () = assert!(size_of::<Tumbling<u8, f32, 16>>() < 4096);

/// The minimum, maximum and mean in bar, for each minute and up to 16 pumps.
fn minutes_of_each_pump() -> Result<(), Error> {
    let mut window = const { Tumbling::<u8, f32, 16>::new(60_000) };
    for (second, pump, kpa) in READINGS {
        window.push(pump, second * 1000, f32::from(kpa) / 100.0, |minute| {
            let bar = minute.figures;
            hprintln!("pump {}: min {}, max {}, mean {:.2}", minute.key, bar.min(), bar.max(), bar.mean());
        })?;
    }
    Ok(())
}

/// `kpa - lag(kpa) OVER (PARTITION BY pump)`, with room for one pump only.
fn rise_of_each_pump() -> Result<(), Error> {
    let mut lag = Lag::<u8, i16, 1, 1>::new();
    for &(second, pump, kpa) in &READINGS[..3] {
        match lag.push(pump, kpa) {
            Ok(Some(previous)) => hprintln!("lag {} s, pump {}: {:+}", second, pump, kpa - previous),
            Ok(None) => {}
            Err(error) => hprintln!("lag {} s, pump {}: {}", second, pump, error),
        }
    }
    Ok(())
}

/// `lead(kpa) OVER (PARTITION BY pump)`, with room for four waiting rows.
fn next_of_each_pump() -> Result<(), Error> {
    let show = |row: LeadRow<u8, (i64, i16)>| match row.lead {
        Some((_, kpa)) => hprintln!("lead {} s, pump {}: {}", row.value.0, row.key, kpa),
        None => hprintln!("lead {} s, pump {}: none", row.value.0, row.key),
    };
    let mut lead = Lead::<_, _, 4>::new(1);
    for (second, pump, kpa) in READINGS {
        if lead.push(pump, (second, kpa)).is_err() {
            // The oldest row leaves without its later value. No row is lost.
            show(lead.release().expect("it is full"));
            lead.push(pump, (second, kpa))?;
        }
        while let Some(row) = lead.pop_ready() {
            show(row);
        }
    }
    while let Some(row) = lead.release() {
        show(row);
    }
    Ok(())
}

/// The last four minutes of both pumps together.
fn ring_of_minutes() -> Result<(), Error> {
    let thresholds = Thresholds { max: Some(250.0), ..Thresholds::default() };
    let mut rollup = Rollup::<(), i16, 1, 4>::new(60_000);
    for (second, _, kpa) in READINGS {
        rollup.push((), second * 1000, kpa, |minute| {
            show("closed", minute.figures);
            for breach in minute.figures.breaches(&thresholds) {
                hprintln!("breach {}: {}", breach.threshold.name(), breach.value);
            }
        })?;
    }
    for minute in rollup.intervals(()) {
        show("ring", minute.figures);
    }
    Ok(())
}

/// Runs of readings within five percent.
fn runs() -> Result<(), Error> {
    let mut arle = Arle::new(5.0);
    for (second, _, kpa) in READINGS {
        if let Some(run) = arle.push(second * 1000, kpa)? {
            show("run", run);
        }
    }
    if let Some(run) = arle.finish() {
        show("run", run);
    }
    Ok(())
}

fn show(label: &str, figures: Figures<i16>) {
    hprintln!(
        "{} {}..{} s: count {}, min {}, mean {}, max {}",
        label,
        figures.earliest_ms() / 1000,
        figures.latest_ms() / 1000,
        figures.count(),
        figures.min(),
        figures.mean(),
        figures.max(),
    );
}
