//! What the meter and the two pumps read, as a function of the seconds since start.

/// The fault comes early, so that a first look sees it, and then once a cycle.
const CYCLE_S: f64 = 45.0;
const HEATS_AT_S: f64 = 0.5;
const TRIPS_AT_S: f64 = 5.0;
const RESTARTS_AT_S: f64 = 14.0;

const NORMAL_C: f64 = 58.0;
const TRIP_C: f64 = 88.0;
const COOLING_S: f64 = 6.0;

pub struct Pump {
    flow_m3h: f64,
    bearing_c: f64,
    tripped: bool,
}

impl Pump {
    /// Flow and temperature in tenths, then a status word: bit 0 running, bit 3 tripped.
    pub fn registers(&self) -> [u16; 3] {
        let tenths = |value: f64| (value * 10.0).round() as u16;
        [tenths(self.flow_m3h), tenths(self.bearing_c), if self.tripped { 1 << 3 } else { 1 }]
    }
}

fn noise(amplitude: f64) -> f64 {
    (fastrand::f64() - fastrand::f64()) * amplitude
}

/// Takes up part of the load while the other pump is out.
pub fn healthy_pump(seconds: f64) -> Pump {
    let extra_flow = if failing_pump(seconds).tripped { 14.0 } else { 0.0 };
    Pump {
        flow_m3h: 42.0 + extra_flow + noise(0.8),
        bearing_c: 54.0 + 1.5 * (seconds / 11.0).sin() + noise(0.8),
        tripped: false,
    }
}

/// Its bearing overheats, it trips, cools, and starts again.
pub fn failing_pump(seconds: f64) -> Pump {
    let at = seconds % CYCLE_S;
    let heat = if at < TRIPS_AT_S {
        (at - HEATS_AT_S).max(0.0) / (TRIPS_AT_S - HEATS_AT_S)
    } else {
        (-(at - TRIPS_AT_S) / COOLING_S).exp()
    };
    let tripped = (TRIPS_AT_S..RESTARTS_AT_S).contains(&at);
    Pump {
        flow_m3h: if tripped { 0.0 } else { 40.0 - 5.0 * heat + noise(0.8) },
        bearing_c: NORMAL_C + (TRIP_C - NORMAL_C) * heat + noise(0.3),
        tripped,
    }
}

/// Voltage, current and power as big-endian floats. The voltage sags with the load.
pub fn meter_registers(seconds: f64) -> Vec<u16> {
    let power_kw = 1.2 + 0.13 * (healthy_pump(seconds).flow_m3h + failing_pump(seconds).flow_m3h);
    let voltage = 238.0 - 0.7 * power_kw + 1.2 * (seconds / 7.0).sin() + noise(0.9);
    let current = power_kw * 1000.0 / (3.0 * voltage * 0.86);
    let words = |value: f64| {
        let bits = (((value * 10.0).round() / 10.0) as f32).to_bits();
        [(bits >> 16) as u16, bits as u16]
    };
    [voltage, current, power_kw].into_iter().flat_map(words).collect()
}
