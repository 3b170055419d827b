//! What a node knows of its devices: each metric's type and newest value, which a birth must list.

use std::collections::BTreeMap;
use std::ops::Bound;

use serde::{Deserialize, Serialize};

use super::config::EdgeSink;
use super::reading::{HEAD_BYTES, METRIC_BYTES, MetricType, Reading, Sample};
use crate::link::expiry::{Moment, RowTime};
use crate::link::sending::omissions::Omission;

/// Each change of type costs a rebirth, so a sensor that keeps changing its mind must wait this long.
const RETYPE_PAUSE_MS: i64 = 60_000;
/// A value that is dated further ahead of the clock shows that the clock was set back.
const FUTURE_MS: i64 = 60_000;

/// Memory, with a B-tree's nodes half empty. A device has at least one node of metrics.
const DEVICE_COST: usize = 1400;
const METRIC_COST: usize = 320;
/// Names and values are held here, and four times over while they are saved.
const COPIES: usize = 5;

#[derive(Serialize, Deserialize)]
pub struct HeldMetric {
    pub kind: MetricType,
    pub json: String,
    ts: i64,
    is_unsynced: bool,
    /// Its row came after the sink's start.
    #[serde(skip)]
    is_recent: bool,
    #[serde(skip)]
    retyped_at_ms: Option<i64>,
}

impl HeldMetric {
    fn new(sample: &Sample, time: RowTime) -> HeldMetric {
        HeldMetric {
            kind: sample.kind,
            json: sample.json.clone(),
            ts: time.ts,
            is_unsynced: time.is_unsynced,
            is_recent: !time.is_inherited,
            retyped_at_ms: None,
        }
    }

    pub fn time(&self) -> RowTime {
        RowTime { ts: self.ts, is_unsynced: self.is_unsynced, is_inherited: !self.is_recent }
    }

    fn yields_to(&self, time: RowTime, now: Moment) -> bool {
        self.ts <= time.ts || self.ts > now.wall_ms + FUTURE_MS
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct EdgeDevice {
    pub metrics: BTreeMap<String, HeldMetric>,
    /// A dead device is kept until its rows will not be sent again.
    #[serde(skip)]
    is_dead: bool,
    /// The broker would not take its birth, so none of its data may go.
    #[serde(skip)]
    pub is_too_large: bool,
    #[serde(skip)]
    heard_at_ms: i64,
    /// The position after its last row.
    #[serde(skip)]
    rows_end: u64,
    /// Of its metrics' names and values.
    #[serde(skip)]
    text_bytes: usize,
}

/// How much of a row is taken in.
#[derive(Clone, Copy, PartialEq)]
pub enum Intake {
    /// Only what no birth would list otherwise.
    NewMetrics,
    /// Its values too. Types follow them, but not too often.
    Values,
    /// No birth is out, so types follow the values freely.
    ValuesBeforeBirth,
}

pub type SavedDevices = BTreeMap<String, EdgeDevice>;

pub struct Devices<'a> {
    sink: &'a EdgeSink,
    all: SavedDevices,
    used_bytes: usize,
    /// No device has been silent for `silent_for` before this time.
    no_death_before_ms: i64,
}

fn cost(device: &str, metrics: usize, text_bytes: usize) -> usize {
    DEVICE_COST + metrics * METRIC_COST + COPIES * (device.len() + text_bytes)
}

impl<'a> Devices<'a> {
    /// If the cap has been lowered, devices that no longer fit are left out until their next rows.
    pub fn new(sink: &'a EdgeSink, mut all: SavedDevices, now: Moment) -> Self {
        let mut used_bytes = 0;
        all.retain(|name, device| {
            device.heard_at_ms = now.monotonic_ms;
            device.text_bytes = device.metrics.iter().map(|(name, held)| name.len() + held.json.len()).sum();
            let bytes = cost(name, device.metrics.len(), device.text_bytes);
            let fits = used_bytes + bytes <= sink.cap_bytes
                && birth_bytes(device.metrics.len(), device.text_bytes) <= sink.max_message_bytes;
            used_bytes += if fits { bytes } else { 0 };
            fits
        });
        Devices { sink, all, used_bytes, no_death_before_ms: now.monotonic_ms }
    }

    pub fn saved(&self) -> &SavedDevices {
        &self.all
    }

    pub fn get(&self, name: &str) -> Option<&EdgeDevice> {
        self.all.get(name)
    }

    /// The first living device whose name follows `last`. No name is empty.
    pub fn living_after(&mut self, last: &str) -> Option<(&String, &mut EdgeDevice)> {
        let following = (Bound::Excluded(last), Bound::Unbounded);
        self.all.range_mut::<str, _>(following).find(|(_, device)| !device.is_dead)
    }

    /// Takes in a row, or none of it. True if the births that are out no longer cover it.
    pub fn admit(&mut self, reading: &Reading, intake: Intake, now: Moment) -> Result<bool, Omission> {
        let replaces = |held: &HeldMetric| intake != Intake::NewMetrics && held.yields_to(reading.time, now);
        let text_bytes = self.reserve(reading, replaces)?;
        let device = self.all.entry(reading.device.clone()).or_default();
        let mut needs_birth = std::mem::take(&mut device.is_dead);
        device.text_bytes = text_bytes;
        if reading.position >= device.rows_end {
            device.rows_end = reading.position + 1;
            device.heard_at_ms = now.monotonic_ms;
        }
        for sample in &reading.samples {
            let mut new = HeldMetric::new(sample, reading.time);
            let Some(held) = device.metrics.get_mut(&sample.name) else {
                device.metrics.insert(sample.name.clone(), new);
                needs_birth = true;
                continue;
            };
            if !replaces(held) {
                continue;
            }
            new.retyped_at_ms = held.retyped_at_ms;
            if new.kind != held.kind && intake == Intake::Values {
                if held.retyped_at_ms.is_some_and(|at_ms| now.monotonic_ms < at_ms + RETYPE_PAUSE_MS) {
                    new.kind = held.kind;
                } else {
                    new.retyped_at_ms = Some(now.monotonic_ms);
                    needs_birth = true;
                }
            }
            *held = new;
        }
        Ok(needs_birth)
    }

    /// Counts the memory that a row will take, and gives its device's `text_bytes` with it.
    fn reserve(
        &mut self,
        reading: &Reading,
        replaces: impl Fn(&HeldMetric) -> bool,
    ) -> Result<usize, Omission> {
        let name = &reading.device;
        let device = self.all.get(name);
        let mut metrics = device.map_or(0, |device| device.metrics.len());
        let mut text_bytes = device.map_or(0, |device| device.text_bytes);
        let others_bytes = self.used_bytes - device.map_or(0, |_| cost(name, metrics, text_bytes));
        for sample in &reading.samples {
            match device.and_then(|device| device.metrics.get(&sample.name)) {
                Some(held) if replaces(held) => text_bytes = text_bytes + sample.json.len() - held.json.len(),
                Some(_) => {}
                None => {
                    metrics += 1;
                    text_bytes += sample.name.len() + sample.json.len();
                }
            }
        }
        if birth_bytes(metrics, text_bytes) > self.sink.max_message_bytes {
            return Err(Omission::SetAside("its device's birth would be larger than `max_message`"));
        }
        let used_bytes = others_bytes + cost(name, metrics, text_bytes);
        if used_bytes > self.sink.cap_bytes {
            return Err(Omission::SetAside(
                "the devices fill the sink's `memory`; raise it, or set `silent_for`",
            ));
        }
        self.used_bytes = used_bytes;
        Ok(text_bytes)
    }

    /// When [`Devices::take_silent`] may have one.
    pub fn death_due_ms(&self) -> Option<i64> {
        self.sink.silent_for.map(|_| self.no_death_before_ms)
    }

    /// The name of a device that has just died of silence.
    pub fn take_silent(&mut self, now: Moment) -> Option<String> {
        let silent_for_ms = self.sink.silent_for?.as_millis() as i64;
        if now.monotonic_ms < self.no_death_before_ms {
            return None;
        }
        let mut earliest_ms = now.monotonic_ms;
        for (name, device) in self.all.iter_mut().filter(|(_, device)| !device.is_dead) {
            if now.monotonic_ms - device.heard_at_ms >= silent_for_ms {
                device.is_dead = true;
                if !device.is_too_large {
                    return Some(name.clone());
                }
            } else {
                earliest_ms = earliest_ms.min(device.heard_at_ms);
            }
        }
        self.no_death_before_ms = earliest_ms + silent_for_ms;
        None
    }

    /// For a new session: a dead device's rows need a birth to be sent again.
    pub fn revive(&mut self, now: Moment) {
        for device in self.all.values_mut() {
            device.is_dead = false;
        }
        self.no_death_before_ms = now.monotonic_ms;
    }

    /// Forgets the dead devices whose rows all lie before `position`. True if there were any.
    pub fn bury(&mut self, position: u64) -> bool {
        let count = self.all.len();
        self.all.retain(|name, device| {
            let is_gone = device.is_dead && device.rows_end <= position;
            if is_gone {
                self.used_bytes -= cost(name, device.metrics.len(), device.text_bytes);
            }
            !is_gone
        });
        self.all.len() < count
    }
}

fn birth_bytes(metrics: usize, text_bytes: usize) -> usize {
    HEAD_BYTES + metrics * METRIC_BYTES + text_bytes
}
