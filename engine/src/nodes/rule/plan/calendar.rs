//! Plans a window with ZONE or HOLD, and the aggregates over time.

use std::ops::Range;

use jiff::tz::TimeZone;
use weir_core::time::Period;
use weir_core::window::calendar::{Calendar, Era, Measure, Rules, Slot, WallClock};
use weir_core::window::{GridShape, Lattice};

use super::call::{constant_duration, refuse_misplaced_aggregate};
use super::expr::{Expr, Op};
use super::scope::{Place, Scope};
use super::stage::{ResultSlot, WindowPlan};
use crate::functions::OverTime;
use crate::sql::ast::{self, Date, Moving};
use crate::sql::{Result, Span, SqlError};
use crate::time::{era_at, find_zone};

/// One row may give a result in every window that its span reaches, so this bounds the work of a row.
const MAX_HELD_WINDOWS: i64 = 1_000_000;

#[derive(Clone)]
pub struct CalendarPlan {
    /// `None` for UTC.
    pub zone: Option<TimeZone>,
    wall_clock: WallClock,
    /// FROM and TO.
    pub range: Range<i64>,
    emits_empty: bool,
    /// Zero without HOLD.
    pub hold_ms: i64,
    /// Empty if the query's keys name the series.
    pub series: Vec<Expr>,
    pub measures: Vec<Measure>,
    /// The arguments of each measure.
    pub arguments: Vec<Vec<Expr>>,
}

impl CalendarPlan {
    #[inline]
    pub fn rules<'a>(&'a self, calendar: &'a dyn Calendar) -> Rules<'a> {
        let CalendarPlan { emits_empty, hold_ms, .. } = *self;
        Rules { calendar, range: self.range.clone(), emits_empty, hold_ms, measures: &self.measures }
    }

    /// How many of the window's aggregates are the sums of the first `count` measures.
    #[inline]
    pub fn sums_before(&self, count: usize) -> usize {
        self.measures[..count].iter().map(|measure| measure.sums().len()).sum()
    }

    /// Whether its results may be held back long after their windows have ended.
    pub fn waits(&self) -> bool {
        self.measures.contains(&Measure::Increase)
    }

    pub fn lacks_local_zone(&self) -> bool {
        self.zone.as_ref().is_some_and(TimeZone::is_unknown)
    }

    /// For a named zone, its rules and the list of names that opening the database makes.
    pub fn zone_bytes(&self) -> usize {
        if self.zone.as_ref().is_some_and(|zone| zone.to_fixed_offset().is_err()) { 256 << 10 } else { 0 }
    }

    pub fn exprs(&mut self) -> impl Iterator<Item = &mut Expr> {
        self.series.iter_mut().chain(self.arguments.iter_mut().flatten())
    }
}

impl Calendar for CalendarPlan {
    fn slot_at(&self, time: i64) -> Slot {
        self.wall_clock.slot_at(time, &|time| self.zone.as_ref().map_or(Era::UTC, |zone| era_at(zone, time)))
    }
}

impl Scope<'_> {
    /// The calendar of a window that needs one. It moves the grid's anchor, FROM and TO into the zone.
    /// A window with no EVERY inherits the zone of the closes that drive it.
    pub fn calendar(
        &mut self,
        window: &Moving,
        inherited_zone: Option<TimeZone>,
        grid: &mut GridShape,
        span: &Span,
    ) -> Result<Option<CalendarPlan>> {
        let refuse = |why: &str| Err(SqlError::new(span, why));
        let zone = match &window.zone {
            Some(name) => Some(find_zone(&name.text).map_err(|error| SqlError::at(&name.span, error))?),
            None => inherited_zone,
        };
        if zone.is_none() && window.hold.is_none() {
            return Ok(None);
        }
        let lattice = grid.layout.lattice.expect("the window or its input has EVERY");
        let hold_ms = window.hold.as_ref().map_or(0, |hold| hold.length_ms);
        if hold_ms > 0 && window.over.is_some() {
            return refuse("a window with HOLD takes no OVER")
                .map_err(|error| error.help("add its results up in an outer query"));
        }
        if hold_ms / lattice.every.nominal_ms() > MAX_HELD_WINDOWS {
            return refuse("HOLD may be at most a million times EVERY");
        }
        let Some(slots_a_window) = whole_multiple(grid.layout.over, lattice.every) else {
            return refuse("in a time zone, OVER must be a whole multiple of EVERY");
        };
        if let Some(zone) = &zone {
            move_into_zone(window, zone, grid);
        }
        let range = grid.layout.from.unwrap_or(i64::MIN)..grid.layout.to.unwrap_or(i64::MAX);
        if range.is_empty() {
            return refuse("TO must be after FROM");
        }
        let by = window.hold.as_ref().map_or(&[][..], |hold| &hold.by);
        Ok(Some(CalendarPlan {
            zone,
            wall_clock: WallClock { lattice: grid.layout.lattice.unwrap_or(lattice), slots_a_window },
            range,
            emits_empty: grid.emits_empty,
            hold_ms,
            series: self.all(by, Place::row("HOLD ... BY"))?,
            measures: Vec::new(),
            arguments: Vec::new(),
        }))
    }

    pub fn measure(
        &mut self,
        kind: OverTime,
        call: &ast::Call,
        expr: &ast::Expr,
        place: Place,
    ) -> Result<Expr> {
        let name = &call.name.text;
        if !self.has_hold || call.over.is_some() {
            return Err(SqlError::new(&expr.span, format!("{name}() needs a window with HOLD, and takes no OVER"))
                .help("write GROUP BY WINDOW(EVERY 1h HOLD 2h), where HOLD is how long a row counts without another"));
        }
        refuse_misplaced_aggregate(expr, place)?;
        let args = &expr.operands;
        let inside = Place::row("another aggregate");
        let (measure, arguments) = match kind {
            OverTime::TimeIn => (Measure::TimeIn, vec![self.compile(&args[0], inside)?.three_valued()]),
            OverTime::TimeAvg => (Measure::TimeAvg, self.all(args, inside)?),
            OverTime::Integral => {
                (Measure::Integral { unit_ms: constant_duration(&args[1])? }, self.all(&args[..1], inside)?)
            }
            OverTime::Increase => (Measure::Increase, self.counter(args, inside)?),
        };
        Ok(Expr::new(Op::Measure(measure), arguments))
    }
}

fn whole_multiple(over: Period, every: Period) -> Option<i64> {
    match (over, every) {
        (Period::Fixed(over), Period::Fixed(every)) | (Period::Months(over), Period::Months(every)) => {
            (over % every == 0).then_some(over / every)
        }
        _ => None,
    }
}

fn move_into_zone(window: &Moving, zone: &TimeZone, grid: &mut GridShape) {
    let layout = &mut grid.layout;
    let instant = |date: Date| if date.has_offset { date.ms } else { first_showing(zone, date.ms) };
    layout.from = window.from.map(instant);
    layout.to = window.to.map(instant).or(layout.to);
    let anchor = window.from.or(window.to).filter(|_| window.every.is_some() && window.on.is_none());
    if let (Some(Date { ms, has_offset: true }), Some(lattice)) = (anchor, &mut layout.lattice) {
        lattice.anchor = ms + era_at(zone, ms).offset_ms;
    }
}

/// When a zone's clock first shows `reading`, or skips it.
fn first_showing(zone: &TimeZone, reading: i64) -> i64 {
    const YEAR_MS: i64 = 365 * 86_400_000;
    let yearly =
        WallClock { lattice: Lattice { anchor: reading, every: Period::Fixed(YEAR_MS) }, slots_a_window: 1 };
    yearly.slot_at(reading + YEAR_MS / 2, &|time| era_at(zone, time)).start
}

impl WindowPlan {
    pub(super) fn measure(&mut self, measure: Measure, arguments: &[Expr]) -> ResultSlot {
        let calendar = self.calendar.as_mut().expect("a measure compiles only in a query with HOLD");
        let mut known = calendar.measures.iter().zip(&calendar.arguments);
        let place = known.position(|known| *known.0 == measure && known.1 == arguments);
        ResultSlot::Measure(place.unwrap_or_else(|| {
            calendar.measures.push(measure);
            calendar.arguments.push(arguments.into());
            calendar.measures.len() - 1
        }))
    }

    /// Adds the sums that hold the measures, before the other aggregates, where the core expects them.
    pub(super) fn put_sums_first(&mut self) {
        let Some(calendar) = &self.calendar else { return };
        let count = calendar.sums_before(calendar.measures.len());
        self.aggregates.splice(..0, calendar.measures.iter().flat_map(|measure| measure.sums()).copied());
        self.arguments.splice(..0, vec![Vec::new(); count]);
        for result in &mut self.results {
            if let ResultSlot::Aggregate(index) = result {
                *index += count;
            }
        }
    }
}
