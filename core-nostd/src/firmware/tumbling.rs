use super::{Error, Interval, Rollup, Sample};

/// Windows that follow each other with no gap, counted from time 0, for up to `KEYS` keys in each.
///
/// ```
/// use weir_core::firmware::Tumbling;
///
/// let mut window = Tumbling::<u8, f32, 16>::new(1000);
/// let mut results = Vec::new();
/// for (motor, time_ms, amps) in [(1, 100, 4.0), (2, 500, 0.5), (1, 900, 9.0), (1, 1100, 5.0)] {
///     window.push(motor, time_ms, amps, |second| {
///         results.push((second.key, second.figures.min(), second.figures.max(), second.figures.mean()));
///     })?;
/// }
/// assert_eq!(results, [(1, 4.0, 9.0, 6.5), (2, 0.5, 0.5, 0.5)]);
/// assert!(size_of_val(&window) < 4096);
/// # Ok::<(), weir_core::firmware::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Tumbling<K, T, const KEYS: usize>(Rollup<K, T, KEYS, 1>);

impl<K: Copy + Eq, T: Sample, const KEYS: usize> Tumbling<K, T, KEYS> {
    /// One with windows of this length.
    ///
    /// # Panics
    ///
    /// Unless the length is from 1 to [`MAX_MS`](crate::time::MAX_MS). In a `static`, that is a compile error.
    pub const fn new(length_ms: i64) -> Self {
        Tumbling(Rollup::new(length_ms))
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
        self.0.push(key, time_ms, value, closed)
    }

    /// Moves time on. If that ends the open window, `closed` gets its keys in order of first arrival.
    pub fn advance(&mut self, now_ms: i64, closed: impl FnMut(Interval<K, T>)) -> Result<(), Error> {
        self.0.advance(now_ms, closed)
    }

    /// When [`advance`](Self::advance) next has something to give.
    pub fn deadline_ms(&self) -> Option<i64> {
        self.0.deadline_ms()
    }

    /// Closes the open window and starts afresh: at the end of input, or when the clock is set back.
    pub fn finish(&mut self, closed: impl FnMut(Interval<K, T>)) {
        self.0.finish(closed);
    }
}
