use core::marker::PhantomData;

use heapless::{Deque, Vec};

use super::{Error, Figures, Sample};
use crate::interval::Summary;
use crate::time::{MAX_MS, floor_to};

/// The figures of the last `INTERVALS` intervals, the open one included, for up to `KEYS` keys.
///
/// Intervals count from time 0. A key gives up its place once it has no reading in any of them.
///
/// ```
/// use weir_core::firmware::Rollup;
///
/// let mut minutes = Rollup::<&str, u16, 2, 10>::new(60_000);
/// for (time_ms, volts) in [(1_000, 229), (2_000, 233), (125_000, 230)] {
///     minutes.push("L1", time_ms, volts, |closed| println!("{closed:?}"))?;
/// }
/// let peaks = minutes.intervals("L1").map(|minute| (minute.start_ms, minute.figures.max()));
/// assert!(peaks.eq([(120_000, 230), (0, 233)]));
/// # Ok::<(), weir_core::firmware::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Rollup<K, T, const KEYS: usize, const INTERVALS: usize> {
    interval_ms: i64,
    /// The start of the open interval. `None` until a time has been seen.
    open_ms: Option<i64>,
    /// In order of first arrival. None has an empty ring.
    series: Vec<Series<K, INTERVALS>, KEYS>,
    sample: PhantomData<T>,
}

#[derive(Clone, Debug)]
struct Series<K, const INTERVALS: usize> {
    key: K,
    /// The intervals that have readings, oldest first.
    ring: Deque<Summary, INTERVALS>,
}

/// One key's readings from `start_ms` up to, but not including, `end_ms`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Interval<K, T: Sample> {
    /// The key.
    pub key: K,
    /// When it starts.
    pub start_ms: i64,
    /// When the next one starts.
    pub end_ms: i64,
    /// The count, minimum, maximum and mean.
    pub figures: Figures<T>,
}

impl<K: Copy + Eq, T: Sample, const KEYS: usize, const INTERVALS: usize> Rollup<K, T, KEYS, INTERVALS> {
    /// One with intervals of this length.
    ///
    /// # Panics
    ///
    /// Unless the length is from 1 to [`MAX_MS`]. In a `static`, that is a compile error.
    pub const fn new(interval_ms: i64) -> Self {
        const { assert!(KEYS > 0 && INTERVALS > 0, "each capacity must be at least 1") };
        assert!(0 < interval_ms && interval_ms <= MAX_MS, "the length must be from 1 ms to MAX_MS");
        Rollup { interval_ms, open_ms: None, series: Vec::new(), sample: PhantomData }
    }

    /// Does what [`advance`](Self::advance) does, even for a value or a key that is then refused,
    /// and adds the reading.
    pub fn push(
        &mut self,
        key: K,
        time_ms: i64,
        value: T,
        closed: impl FnMut(Interval<K, T>),
    ) -> Result<(), Error> {
        self.advance(time_ms, closed)?;
        let number = value.to_number().ok_or(Error::NotFinite)?;
        if !self.series.iter().any(|series| series.key == key) {
            let series = Series { key, ring: Deque::new() };
            self.series.push(series).map_err(|_| Error::TooManyKeys { capacity: KEYS })?;
        }
        let series = self.series.iter_mut().find(|series| series.key == key).expect("the key has a place");
        let open_ms = floor_to(time_ms, self.interval_ms);
        if series.ring.back().is_none_or(|newest| newest.earliest < open_ms) {
            series.ring.push_back(Summary::EMPTY).expect("`advance` has dropped the oldest interval");
        }
        series.ring.back_mut().expect("the interval is open").add(number, time_ms);
        Ok(())
    }

    /// Moves time on. If that ends the open interval, `closed` gets each key that had a reading in it.
    pub fn advance(&mut self, now_ms: i64, closed: impl FnMut(Interval<K, T>)) -> Result<(), Error> {
        if !(-MAX_MS..=MAX_MS).contains(&now_ms) {
            return Err(Error::TimeOutOfRange);
        }
        let start_ms = floor_to(now_ms, self.interval_ms);
        match self.open_ms {
            Some(open_ms) if start_ms < open_ms => return Err(Error::Late),
            Some(open_ms) if start_ms == open_ms => return Ok(()),
            _ => self.open_intervals().for_each(closed),
        }
        self.open_ms = Some(start_ms);
        let oldest_ms = start_ms.saturating_sub(self.interval_ms.saturating_mul(INTERVALS as i64 - 1));
        for series in &mut self.series {
            while series.ring.front().is_some_and(|oldest| oldest.earliest < oldest_ms) {
                series.ring.pop_front();
            }
        }
        self.series.retain(|series| !series.ring.is_empty());
        Ok(())
    }

    /// When [`advance`](Self::advance) next has something to give.
    pub fn deadline_ms(&self) -> Option<i64> {
        self.open_intervals().next().map(|open| open.end_ms)
    }

    /// Closes the open interval and starts afresh: at the end of input, or when the clock is set back.
    pub fn finish(&mut self, closed: impl FnMut(Interval<K, T>)) {
        self.open_intervals().for_each(closed);
        self.series.clear();
        self.open_ms = None;
    }

    /// A key's intervals that have readings, newest first.
    pub fn intervals(&self, key: K) -> impl Iterator<Item = Interval<K, T>> {
        let series = self.series.iter().filter(move |series| series.key == key);
        series.flat_map(|series| series.ring.iter().rev()).map(move |summary| self.interval(key, summary))
    }

    fn open_intervals(&self) -> impl Iterator<Item = Interval<K, T>> {
        let newest =
            self.series.iter().filter_map(|series| Some(self.interval(series.key, series.ring.back()?)));
        newest.filter(|interval| Some(interval.start_ms) == self.open_ms)
    }

    fn interval(&self, key: K, summary: &Summary) -> Interval<K, T> {
        let start_ms = floor_to(summary.earliest, self.interval_ms);
        Interval { key, start_ms, end_ms: start_ms + self.interval_ms, figures: Figures::new(*summary) }
    }
}
