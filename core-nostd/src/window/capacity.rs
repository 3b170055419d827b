use core::fmt;

use super::{Shape, Window};
use crate::aggregate::Aggregate;
use crate::{Datum, Storage};

/// The storage is too small for a window ever to give a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CapacityError {
    /// The least capacity that holds one row.
    pub needed: usize,
    /// The capacity of the storage.
    pub capacity: usize,
}

impl fmt::Display for CapacityError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let CapacityError { needed, capacity } = self;
        write!(f, "the window needs a capacity of at least {needed}, and its storage has {capacity}")
    }
}

impl core::error::Error for CapacityError {}

impl<V: Datum, S: Storage> Window<V, S> {
    /// Like [`new`](Self::new), but refuses storage that cannot hold one row of these aggregates.
    ///
    /// On [`Inline<N>`](crate::Inline), `N` must cover the keys, and also the aggregates times the
    /// slices that a key holds at once: one for a tumbling window, and one a row for a sliding one.
    /// What does not fit later is counted in [`Losses`](crate::Losses).
    pub fn try_new(shape: &Shape, aggregates: &[Aggregate]) -> Result<Self, CapacityError> {
        let needed = aggregates.len().max(1);
        if needed > S::CAPACITY {
            return Err(CapacityError { needed, capacity: S::CAPACITY });
        }
        Ok(Self::new(shape))
    }
}
