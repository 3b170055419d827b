//! Reads a lattice as the wall clock of a time zone.

use super::Slot;
use crate::window::Lattice;

/// A boundary that the clock shows twice counts twice if boundaries are at most this far apart.
const REPEATS_UP_TO_MS: i64 = 3_600_000;

/// A run of time in which a zone's clock is not changed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Era {
    /// The change that began it.
    pub start: i64,
    /// The next change.
    pub end: i64,
    /// What the clock shows, less UTC.
    pub offset_ms: i64,
    /// The same, just before `start`.
    pub offset_before_ms: i64,
}

impl Era {
    /// All of time in UTC. Its ends are beyond any usable time, and far from overflow.
    pub const UTC: Era = Era { start: i64::MIN / 4, end: i64::MAX / 4, offset_ms: 0, offset_before_ms: 0 };
}

/// Boundaries by the clock on the wall.
///
/// A boundary that a change of the clock skips is the instant of that change. One that the clock shows twice
/// counts both times if boundaries are an hour apart or less, and otherwise only the first time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WallClock {
    /// The boundaries, with the clock's readings taken as times in UTC.
    pub lattice: Lattice,
    /// How many slots a window has, from 1.
    pub slots_a_window: i64,
}

impl WallClock {
    /// The slot that holds `time`. `era_at` gives the zone's era around any time.
    pub fn slot_at(&self, time: i64, era_at: &dyn Fn(i64) -> Era) -> Slot {
        let start = self.boundary_before(time, 0, era_at);
        let window_start = match self.slots_a_window {
            1 => start,
            slots => self.boundary_before(time, slots - 1, era_at),
        };
        Slot { start, end: self.boundary_after(time, era_at), window_start }
    }

    /// The least reading that counts as a boundary in an era. Skipped ones count, at its start.
    fn least_reading(&self, era: &Era) -> i64 {
        if self.lattice.every.nominal_ms() <= REPEATS_UP_TO_MS {
            era.start + era.offset_before_ms.min(era.offset_ms)
        } else {
            era.start + era.offset_before_ms
        }
    }

    fn boundary_after(&self, time: i64, era_at: &dyn Fn(i64) -> Era) -> i64 {
        let mut era = era_at(time);
        let mut after = (time + era.offset_ms).max(self.least_reading(&era) - 1);
        loop {
            let reading = self.lattice.boundary(self.lattice.index_at(after) + 1);
            let boundary = (reading - era.offset_ms).max(era.start);
            if boundary < era.end {
                return boundary;
            }
            era = era_at(era.end);
            after = self.least_reading(&era) - 1;
        }
    }

    /// The last boundary that is not after `time`, or the one `skip` boundaries before that.
    fn boundary_before(&self, mut time: i64, mut skip: i64, era_at: &dyn Fn(i64) -> Era) -> i64 {
        loop {
            let era = era_at(time);
            let last = self.lattice.index_at(time + era.offset_ms);
            let first_reading = era.start + era.offset_ms;
            let least = self.least_reading(&era);
            let reading = self.lattice.boundary(last - skip);
            if reading > first_reading && reading >= least {
                return reading - era.offset_ms;
            }
            skip -= (last - self.lattice.index_at(first_reading.max(least - 1))).max(0);
            // However many boundaries fall on the change itself, they count once.
            if self.lattice.boundary(self.lattice.index_at(first_reading)) >= least {
                if skip == 0 {
                    return era.start;
                }
                skip -= 1;
            }
            time = era.start - 1;
        }
    }
}
