use serde::{Deserialize, Serialize};

use super::{Arle, Breach, Summary, Threshold, Thresholds};
use crate::storage::Room;
use crate::time::floor_to;
use crate::{Held, Key, Lookup, Losses, Number, Ring, Storage, Table};

/// How a [`Rollup`] works. All but `interval_ms` may change between calls.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    /// The length of an interval. Intervals count from the epoch.
    pub interval_ms: i64,
    /// How many the ring holds, the open one and empty ones included.
    pub intervals: usize,
    /// A percentage. With it the rollup reports runs, and without it whole intervals.
    pub arle_tolerance: Option<f64>,
    /// The limits to watch.
    pub thresholds: Thresholds,
    /// The most bytes to hold. Past it the least recently used key is reported early and forgotten.
    pub limit_bytes: usize,
}

/// One reading.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    /// When it arrived, which chooses its interval.
    pub arrival: i64,
    /// Its own time.
    pub timestamp: i64,
    /// `None` for an invalid value, which ends the open run so that no run spans a sensor fault.
    pub value: Option<Number>,
}

/// What a [`Rollup`] produces.
#[derive(Clone, Copy, Debug)]
pub enum Report {
    /// A closed interval or an ended run, and the time that it belongs to.
    Summary(i64, Summary),
    /// The first breach of one threshold in one interval.
    Breach(Breach),
}

/// An interval that holds readings.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Interval {
    /// When it starts.
    pub start: i64,
    /// Its figures.
    pub summary: Summary,
    breaches: u8,
}

impl Interval {
    /// The thresholds that it has breached.
    pub fn breaches(&self) -> impl Iterator<Item = Threshold> {
        Threshold::ALL.into_iter().filter(|threshold| self.breaches & 1 << *threshold as u8 != 0)
    }

    fn check(&mut self, which: [Threshold; 2], settings: &Settings, report: &mut impl FnMut(Report)) {
        for threshold in which {
            let bit = 1 << threshold as u8;
            if self.breaches & bit == 0
                && let Some(breach) = settings.thresholds.check(threshold, &self.summary)
            {
                self.breaches |= bit;
                report(Report::Breach(breach));
            }
        }
    }
}

impl Held for Interval {
    fn nominal_bytes() -> usize {
        112
    }
}

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
struct Series<S: Storage> {
    ring: Ring<Interval, S>,
    arle: Arle,
}

impl<S: Storage> Default for Series<S> {
    fn default() -> Self {
        Series { ring: Ring::default(), arle: Arle::default() }
    }
}

impl<S: Storage> Held for Series<S> {
    fn nominal_bytes() -> usize {
        160
    }

    fn heap_bytes(&self) -> usize {
        self.ring.heap_bytes()
    }
}

impl<S: Storage> Series<S> {
    fn add(&mut self, start: i64, reading: Reading, settings: &Settings, mut report: impl FnMut(Report)) {
        let ended = match (reading.value, settings.arle_tolerance) {
            (Some(value), Some(tolerance)) => self.arle.push(value, reading.timestamp, tolerance),
            _ => self.arle.end(),
        };
        if let Some(run) = ended {
            report(Report::Summary(reading.arrival, run));
        }
        let Some(value) = reading.value else { return };
        if self.ring.last().is_none_or(|last| last.start != start) {
            let horizon = oldest_start(start, settings);
            while self.ring.get(0).is_some_and(|oldest| oldest.start < horizon || !self.ring.has_room_for(1))
            {
                self.ring.pop();
            }
            // The loop has made room.
            let _ = self.ring.push(Interval { start, ..Interval::default() });
        }
        self.ring.update(self.ring.len().wrapping_sub(1), |open| {
            open.summary.add(value, reading.timestamp);
            open.check([Threshold::Min, Threshold::Max], settings, &mut report);
        });
    }

    fn close(&mut self, start: i64, time: i64, settings: &Settings, mut report: impl FnMut(Report)) {
        let run = self.arle.end();
        self.ring.update(self.ring.len().wrapping_sub(1), |last| {
            if last.start == start {
                let summary = if settings.arle_tolerance.is_some() { run } else { Some(last.summary) };
                if let Some(summary) = summary {
                    report(Report::Summary(time, summary));
                }
                last.check([Threshold::Avg, Threshold::Count], settings, &mut report);
            }
        });
    }

    fn is_older_than(&self, horizon: i64) -> bool {
        self.ring.last().is_none_or(|last| last.start < horizon)
    }
}

fn oldest_start(now: i64, settings: &Settings) -> i64 {
    let span = settings.interval_ms.saturating_mul(settings.intervals.saturating_sub(1) as i64);
    floor_to(now, settings.interval_ms).saturating_sub(span)
}

/// A ring of intervals and an encoder for each key. Use `()` as the key for a single series.
///
/// ```
/// use weir_core::interval::{Reading, Report, Rollup, Settings};
/// use weir_core::{Inline, Losses, Number};
///
/// let settings = Settings {
///     interval_ms: 60_000,
///     intervals: 4,
///     arle_tolerance: None,
///     thresholds: Default::default(),
///     limit_bytes: usize::MAX,
/// };
/// let (mut rollup, mut peak) = (Rollup::<(), Inline<4>>::default(), None);
/// for (arrival, volts) in [(1_000, 229), (2_000, 233), (61_000, 230)] {
///     let reading = Reading { arrival, timestamp: arrival, value: Some(Number::exact(volts)) };
///     rollup.push(&(), reading, &settings, &mut Losses::default(), |_, report| {
///         if let Report::Summary(_, minute) = report {
///             peak = Some(minute.max);
///         }
///     });
/// }
/// assert_eq!(peak, Some(Number::exact(233)));
/// ```
#[derive(Serialize, Deserialize)]
#[serde(bound(serialize = "K: Serialize", deserialize = "K: Deserialize<'de>"))]
pub struct Rollup<K: Key, S: Storage> {
    series: Table<K, Series<S>, S>,
    /// The start of the latest interval that has had a reading.
    latest: Option<i64>,
    is_open: bool,
}

impl<K: Key, S: Storage> Default for Rollup<K, S> {
    fn default() -> Self {
        Rollup { series: Table::default(), latest: None, is_open: false }
    }
}

impl<K: Key, S: Storage> Rollup<K, S> {
    /// The most that one key takes, apart from what the key itself owns.
    pub const fn bytes_for_one_key(intervals: usize) -> usize {
        let slots = if intervals > 32 { intervals.saturating_mul(3) / 2 } else { intervals };
        slots
            .saturating_mul(size_of::<Interval>())
            .saturating_add(32 + Table::<K, Series<S>, S>::bytes_for(1))
    }

    /// Adds a reading, first closing the open interval if it is due. An arrival that is earlier
    /// than the open interval counts as inside it.
    pub fn push(
        &mut self,
        key: &(impl Lookup<K> + ?Sized),
        reading: Reading,
        settings: &Settings,
        losses: &mut Losses,
        mut report: impl FnMut(&K, Report),
    ) {
        self.advance(reading.arrival, settings, &mut report);
        if reading.value.is_none() && self.series.find(key).is_none() {
            return;
        }
        let first_unclosed =
            self.latest.map(|latest| latest + if self.is_open { 0 } else { settings.interval_ms });
        let start = floor_to(reading.arrival, settings.interval_ms).max(first_unclosed.unwrap_or(i64::MIN));
        self.latest = Some(start);
        self.is_open = true;
        let horizon = oldest_start(start, settings);
        // Both the eviction and the addition below report.
        let report = core::cell::RefCell::new(report);
        let room = &mut Room {
            limit: settings.limit_bytes,
            losses,
            is_spent: |series: &Series<S>| series.is_older_than(horizon),
            evicted: |_, key, mut series: Series<S>| {
                series.close(start, reading.arrival, settings, |found| report.borrow_mut()(&key, found));
            },
        };
        self.series.with_room(key, room, |_, series| {
            series.add(start, reading, settings, |found| report.borrow_mut()(&key.to_key(), found));
        });
    }

    /// When the open interval is due to close.
    pub fn deadline(&self, settings: &Settings) -> Option<i64> {
        self.latest.filter(|_| self.is_open).map(|start| start + settings.interval_ms)
    }

    /// Closes the open interval if it is due. At the end of input, pass the deadline.
    pub fn advance(&mut self, now: i64, settings: &Settings, mut report: impl FnMut(&K, Report)) {
        let Some(end) = self.deadline(settings).filter(|end| now >= *end) else { return };
        self.is_open = false;
        let start = end - settings.interval_ms;
        let mut next = self.series.oldest();
        while let Some(handle) = next {
            next = self.series.newer(handle);
            let is_spent = self.series.update(handle, |key, series| {
                series.close(start, end - 1, settings, |found| report(key, found));
                series.is_older_than(oldest_start(now, settings))
            });
            if is_spent == Some(true) && self.series.len() > 1 {
                self.series.remove(handle);
            }
        }
    }

    /// Follows a step of the clock. If that leaves the open interval, in either direction, it closes
    /// once. Intervals that now lie ahead leave the ring.
    pub fn realign(&mut self, now: i64, settings: &Settings, report: impl FnMut(&K, Report)) {
        let start = floor_to(now, settings.interval_ms);
        let Some(latest) =
            self.latest.filter(|latest| *latest > start || (*latest == start && !self.is_open))
        else {
            return self.advance(now, settings, report);
        };
        self.advance(latest + settings.interval_ms, settings, report);
        self.latest = None;
        let mut next = self.series.oldest();
        while let Some(handle) = next {
            next = self.series.newer(handle);
            self.series.update(handle, |_, series| {
                while !series.is_older_than(start) {
                    series.ring.pop_last();
                }
            });
        }
    }

    /// The keys that have a ring.
    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.series.iter().map(|(_, key, _)| key)
    }

    /// A key's intervals that hold readings, newest first, each with its number; 0 is the open one.
    pub fn intervals<'a>(
        &'a self,
        key: &(impl Lookup<K> + ?Sized),
        now: i64,
        settings: &'a Settings,
    ) -> impl Iterator<Item = (u64, &'a Interval)> {
        let open = floor_to(now, settings.interval_ms).max(self.latest.unwrap_or(i64::MIN));
        let ring = self.series.lookup(key).into_iter().flat_map(|series| series.ring.iter().rev());
        ring.map(move |interval| (open.abs_diff(interval.start) / settings.interval_ms as u64, interval))
            .take_while(|(number, _)| *number < settings.intervals as u64)
    }
}

impl<K: Key, S: Storage> Held for Rollup<K, S> {
    fn heap_bytes(&self) -> usize {
        self.series.heap_bytes()
    }
}
