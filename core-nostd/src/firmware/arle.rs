use core::marker::PhantomData;

use super::{Error, Figures, Sample};
use crate::interval;

/// Approximate run-length encoding of one series.
///
/// A value joins the open run if it is within the tolerance of both the previous value and the run's first.
///
/// ```
/// use weir_core::firmware::Arle;
///
/// let mut runs = Arle::<u16>::new(5.0);
/// assert!(runs.push(0, 100)?.is_none());
/// assert!(runs.push(1000, 104)?.is_none());
/// let run = runs.push(2000, 150)?.unwrap();
/// assert_eq!((run.count(), run.mean(), run.latest_ms()), (2, 102.0, 1000));
/// # Ok::<(), weir_core::firmware::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Arle<T> {
    encoder: interval::Arle,
    tolerance_percent: f64,
    sample: PhantomData<T>,
}

impl<T: Sample> Arle<T> {
    /// With a tolerance of 0, only equal values make a run.
    ///
    /// # Panics
    ///
    /// If the tolerance is negative or NaN. In a `static`, that is a compile error.
    pub const fn new(tolerance_percent: f64) -> Self {
        assert!(tolerance_percent >= 0.0, "the tolerance must be 0 or more");
        Arle { encoder: interval::Arle::EMPTY, tolerance_percent, sample: PhantomData }
    }

    /// Adds a reading, and gives the run that it ended, if any.
    pub fn push(&mut self, time_ms: i64, value: T) -> Result<Option<Figures<T>>, Error> {
        let number = value.to_number().ok_or(Error::NotFinite)?;
        Ok(self.encoder.push(number, time_ms, self.tolerance_percent).map(Figures::new))
    }

    /// Ends the open run: at the end of input, or so that no run spans a fault of the sensor.
    pub fn finish(&mut self) -> Option<Figures<T>> {
        self.encoder.end().map(Figures::new)
    }
}
