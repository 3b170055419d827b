use crate::time::{MAX_MS, Period};

/// Boundaries at `anchor + k * every`, for every integer k.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lattice {
    /// One of the boundaries.
    pub anchor: i64,
    /// The distance between them. Calendar boundaries are each counted from the anchor.
    pub every: Period,
}

/// Where the windows of a [grid](super::Shape::Grid) lie. Each is `[boundary - over, boundary)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Layout {
    /// `None` if `to` is the only boundary.
    pub lattice: Option<Lattice>,
    /// The length of a window.
    pub over: Period,
    /// Earlier rows are ignored, and no window starts before it.
    pub from: Option<i64>,
    /// The last boundary, even if it is off the lattice. Rows from then on are ignored.
    pub to: Option<i64>,
}

impl Lattice {
    pub(super) fn boundary(&self, index: i64) -> i64 {
        self.every.add_to(self.anchor, index)
    }

    /// The index of the last boundary that is not after `time`.
    pub(super) fn index_at(&self, time: i64) -> i64 {
        match self.every {
            Period::Fixed(ms) => time.saturating_sub(self.anchor).div_euclid(ms),
            Period::Months(_) => self.search(|index| self.boundary(index) <= time),
        }
    }

    fn start(&self, index: i64, over: Period) -> i64 {
        match (self.every, over) {
            // From the anchor, so that months tile even after a short one.
            (Period::Months(every), Period::Months(over)) => {
                Period::Months(1).add_to(self.anchor, index * every - over)
            }
            _ => over.add_to(self.boundary(index), -1),
        }
    }

    /// The index of the last window that starts at or before `time`.
    fn last_started(&self, time: i64, over: Period) -> i64 {
        match over {
            Period::Fixed(ms) => self.index_at(time.saturating_add(ms)),
            Period::Months(_) => self.search(|index| self.start(index, over) <= time),
        }
    }

    /// The last index for which `holds` is true.
    fn search(&self, holds: impl Fn(i64) -> bool) -> i64 {
        let reach = 8 * MAX_MS / self.every.nominal_ms() + 2;
        let (mut low, mut high) = (-reach, reach);
        while high - low > 1 {
            let middle = low + (high - low) / 2;
            *(if holds(middle) { &mut low } else { &mut high }) = middle;
        }
        low
    }
}

/// A run of time in which no window starts or ends.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Stretch {
    pub start: i64,
    pub end: i64,
    /// The end of the last window that holds it. `None` if it lies between windows.
    pub last_holder: Option<i64>,
}

impl Layout {
    /// The first boundary after `time`. Beyond the calendar's reach there is none, so stepping on always ends.
    pub(super) fn boundary_after(&self, time: i64) -> Option<i64> {
        let on_lattice =
            self.lattice.map(|lattice| lattice.boundary(lattice.index_at(time).saturating_add(1)));
        let on_lattice = on_lattice.filter(|boundary| *boundary > time);
        match self.to {
            Some(to) if time >= to => None,
            Some(to) => Some(on_lattice.map_or(to, |boundary| boundary.min(to))),
            None => on_lattice,
        }
    }

    /// The first boundary after `time` whose window does not start before `from`.
    pub(super) fn result_after(&self, time: i64) -> Option<i64> {
        self.boundary_after(self.from.map_or(time, |from| time.max(self.over.add_to(from, 1) - 1)))
    }

    /// The last boundary that is not after `time`.
    pub(super) fn boundary_at(&self, time: i64) -> Option<i64> {
        self.to
            .filter(|to| *to <= time)
            .or(self.lattice.map(|lattice| lattice.boundary(lattice.index_at(time))))
    }

    /// The start of the window that ends at `boundary`.
    pub(super) fn start_of(&self, boundary: i64) -> i64 {
        match self.lattice.map(|lattice| (lattice, lattice.index_at(boundary))) {
            Some((lattice, index)) if lattice.boundary(index) == boundary => lattice.start(index, self.over),
            _ => self.over.add_to(boundary, -1),
        }
    }

    /// The stretch around a time that is before `to`.
    pub(super) fn stretch_at(&self, time: i64) -> Stretch {
        let mut stretch = Stretch { start: i64::MIN, end: i64::MAX, last_holder: None };
        let mut edge = |edge: i64| match edge <= time {
            true => stretch.start = stretch.start.max(edge),
            false => stretch.end = stretch.end.min(edge),
        };
        let mut last_holder = None;
        if let Some(lattice) = self.lattice {
            let (index, started) = (lattice.index_at(time), lattice.last_started(time, self.over));
            [index, index + 1].map(|index| lattice.boundary(index)).into_iter().for_each(&mut edge);
            [started, started + 1]
                .map(|index| lattice.start(index, self.over))
                .into_iter()
                .for_each(&mut edge);
            last_holder = Some(lattice.boundary(started)).filter(|end| *end > time);
        }
        if let Some(to) = self.to {
            let start = self.start_of(to);
            [start, to].into_iter().for_each(&mut edge);
            last_holder = if start <= time { Some(to) } else { last_holder };
        }
        Stretch { last_holder, ..stretch }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_boundary_follows_a_time_beyond_the_calendar() {
        for (every, wild) in [(Period::Months(1), 9 * MAX_MS), (Period::Fixed(1), i64::MAX)] {
            let layout =
                Layout { lattice: Some(Lattice { anchor: 0, every }), over: every, from: None, to: None };
            assert!(layout.boundary_after(MAX_MS).is_some_and(|boundary| boundary > MAX_MS));
            assert_eq!(layout.boundary_after(wild), None);
        }
    }
}
