use core::fmt;
use core::marker::PhantomData;

use crate::Number;
use crate::interval::{Breach, Summary, Threshold, Thresholds};

/// The type of a reading: `f32`, `f64`, or an integer of up to 64 bits.
pub trait Sample: Copy + fmt::Debug + sealed::Convert {}

mod sealed {
    use crate::Number;

    pub trait Convert {
        /// `None` for NaN and the infinities.
        fn to_number(self) -> Option<Number>;
        /// Exact for any number that `to_number` gave.
        fn from_number(number: Number) -> Self;
    }
}

macro_rules! float_samples {
    ($($float:ty),*) => {$(
        impl Sample for $float {}

        impl sealed::Convert for $float {
            fn to_number(self) -> Option<Number> {
                Number::float(self.into())
            }

            fn from_number(number: Number) -> Self {
                number.to_f64() as $float
            }
        }
    )*};
}
float_samples!(f32, f64);

macro_rules! integer_samples {
    ($($integer:ty),*) => {$(
        impl Sample for $integer {}

        impl sealed::Convert for $integer {
            fn to_number(self) -> Option<Number> {
                Some(Number::exact(self))
            }

            fn from_number(number: Number) -> Self {
                number.integer().expect("it was made from an integer") as $integer
            }
        }
    )*};
}
integer_samples!(i8, i16, i32, i64, u8, u16, u32, u64);

/// What is known of one or more readings.
#[derive(Clone, Copy)]
pub struct Figures<T> {
    summary: Summary,
    sample: PhantomData<T>,
}

impl<T: Sample> Figures<T> {
    pub(super) fn new(summary: Summary) -> Self {
        debug_assert!(summary.sum.count() > 0);
        Figures { summary, sample: PhantomData }
    }

    /// How many readings there were. It is never 0.
    pub fn count(&self) -> u64 {
        self.summary.sum.count()
    }

    /// The least value.
    pub fn min(&self) -> T {
        T::from_number(self.summary.min)
    }

    /// The greatest value.
    pub fn max(&self) -> T {
        T::from_number(self.summary.max)
    }

    /// The mean. It is NaN only if a sum of `f64` overflowed.
    pub fn mean(&self) -> f64 {
        self.summary.mean().map_or(f64::NAN, Number::to_f64)
    }

    /// The sum, which does not wrap at the range of `T`. It is NaN only if a sum of `f64` overflowed.
    pub fn sum(&self) -> f64 {
        self.summary.sum.total().map_or(f64::NAN, Number::to_f64)
    }

    /// The time of the earliest reading.
    pub fn earliest_ms(&self) -> i64 {
        self.summary.earliest
    }

    /// The time of the latest reading.
    pub fn latest_ms(&self) -> i64 {
        self.summary.latest
    }

    /// The thresholds that these figures are beyond.
    pub fn breaches(&self, thresholds: &Thresholds) -> impl Iterator<Item = Breach> {
        Threshold::ALL.into_iter().filter_map(|threshold| thresholds.check(threshold, &self.summary))
    }
}

impl<T: Sample> fmt::Debug for Figures<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Figures")
            .field("count", &self.count())
            .field("min", &self.min())
            .field("max", &self.max())
            .field("mean", &self.mean())
            .finish_non_exhaustive()
    }
}
