//! Puts rows that come a little out of order back in the order of their times.

use serde::{Deserialize, Serialize};

use crate::{Full, Held, Ring, Storage};

/// Rows leave by time, and by arrival among equals.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Rank {
    time: i64,
    arrival: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Waiter<T> {
    rank: Rank,
    /// It came before its own time, so it waits on the wall clock.
    is_early: bool,
    row: T,
}

impl<T: Held> Held for Waiter<T> {
    fn nominal_bytes() -> usize {
        24 + T::nominal_bytes()
    }

    fn heap_bytes(&self) -> usize {
        self.row.heap_bytes()
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Timer {
    rank: Rank,
    since_ms: i64,
}

impl Held for Timer {
    fn nominal_bytes() -> usize {
        24
    }
}

/// The present.
#[derive(Clone, Copy)]
pub struct Clocks {
    /// A clock that never steps.
    pub running_ms: i64,
    /// The wall clock, if it is known to be right and the rows' times are on it.
    pub wall_ms: Option<i64>,
}

/// Why a row was refused. It is handed back.
#[derive(Debug, PartialEq)]
pub enum Refused<T> {
    /// A later row has already left.
    Late(T),
    /// The storage has no room.
    Full(T),
}

/// Rows that wait for earlier ones.
///
/// A row leaves once the greatest time observed is `delay_ms` past its own, or once it or a later row has
/// waited that long. A row from a clock that is fast would take the others' rows out early, and make
/// the next ones late. So its wait starts only when the wall clock reaches its time.
#[derive(Serialize, Deserialize)]
#[serde(bound(serialize = "T: Serialize"))]
#[serde(bound(deserialize = "T: Held + Default + Deserialize<'de>"))]
pub struct Reorder<T, S: Storage> {
    /// A binary heap, with the least rank first.
    waiters: Ring<Waiter<T>, S>,
    /// A row that ranks below one that came before it leaves by that one's timer. Only the others have
    /// a timer here, so these rise in rank, and end in order.
    timers: Ring<Timer, S>,
    arrivals: u64,
    greatest: Option<i64>,
    /// The time of the latest row to leave.
    released: Option<i64>,
}

impl<T, S: Storage> Default for Reorder<T, S> {
    fn default() -> Self {
        Reorder {
            waiters: Ring::default(),
            timers: Ring::default(),
            arrivals: 0,
            greatest: None,
            released: None,
        }
    }
}

impl<T: Held + Default, S: Storage> Reorder<T, S> {
    /// The rows that wait, in no order.
    pub fn rows(&self) -> impl Iterator<Item = &T> {
        self.waiters.iter().map(|waiter| &waiter.row)
    }

    /// The time of the next row to leave.
    pub fn earliest(&self) -> Option<i64> {
        self.waiters.get(0).map(|waiter| waiter.rank.time)
    }

    /// How far time has come.
    pub fn clock(&self) -> Option<i64> {
        self.greatest.max(self.released)
    }

    /// Moves the clock, usually to a row's time.
    pub fn observe(&mut self, time: i64) {
        self.greatest = self.greatest.max(Some(time));
    }

    /// Adds a row.
    pub fn push(&mut self, time: i64, row: T, now: Clocks) -> Result<(), Refused<T>> {
        if self.released.is_some_and(|released| time < released) {
            return Err(Refused::Late(row));
        }
        let rank = Rank { time, arrival: self.arrivals };
        let is_early = now.wall_ms.is_some_and(|wall_ms| time > wall_ms);
        self.waiters
            .push(Waiter { rank, is_early, row })
            .map_err(|Full(waiter)| Refused::Full(waiter.row))?;
        self.arrivals += 1;
        self.sift_up();
        if !is_early && self.timers.last().is_none_or(|timer| timer.rank < rank) {
            let pushed = self.timers.push(Timer { rank, since_ms: now.running_ms });
            assert!(pushed.is_ok(), "there are no more timers than rows");
        }
        Ok(())
    }

    /// The running time at which a row's wait next ends.
    pub fn running_deadline(&self, delay_ms: i64) -> Option<i64> {
        self.timers.get(0).map(|timer| timer.since_ms.saturating_add(delay_ms))
    }

    /// The same on the wall clock, for a row that came before its own time.
    pub fn wall_deadline(&self, delay_ms: i64) -> Option<i64> {
        let first = self.waiters.get(0).filter(|first| first.is_early)?;
        Some(first.rank.time.saturating_add(delay_ms))
    }

    /// Whether the earliest row need wait no longer. `wall_ms` need not be known to be right.
    pub fn is_ready(&self, delay_ms: i64, running_ms: i64, wall_ms: i64) -> bool {
        let Some(time) = self.earliest() else { return false };
        self.greatest.is_some_and(|greatest| time.saturating_add(delay_ms) <= greatest)
            || self.running_deadline(delay_ms).is_some_and(|due| due <= running_ms)
            || self.wall_deadline(delay_ms).is_some_and(|due| due <= wall_ms)
    }

    /// Takes out the earliest row, ready or not.
    pub fn pop(&mut self) -> Option<T> {
        self.waiters.swap(0, self.waiters.len().checked_sub(1)?);
        let Waiter { rank, row, .. } = self.waiters.pop_last()?;
        self.sift_down();
        self.released = Some(rank.time);
        if self.timers.get(0).is_some_and(|timer| timer.rank == rank) {
            self.timers.pop();
        }
        Some(row)
    }

    fn rank(&self, at: usize) -> Option<Rank> {
        self.waiters.get(at).map(|waiter| waiter.rank)
    }

    fn sift_up(&mut self) {
        let mut at = self.waiters.len() - 1;
        while at > 0 && self.rank(at) < self.rank((at - 1) / 2) {
            self.waiters.swap(at, (at - 1) / 2);
            at = (at - 1) / 2;
        }
    }

    fn sift_down(&mut self) {
        let mut at = 0;
        loop {
            let family = [at, 2 * at + 1, 2 * at + 2];
            let least = family.into_iter().filter_map(|place| Some((self.rank(place)?, place))).min();
            let Some((_, child)) = least.filter(|(_, place)| *place != at) else { return };
            self.waiters.swap(at, child);
            at = child;
        }
    }
}

impl<T: Held + Default, S: Storage> Held for Reorder<T, S> {
    fn heap_bytes(&self) -> usize {
        self.waiters.heap_bytes() + self.timers.heap_bytes()
    }
}
