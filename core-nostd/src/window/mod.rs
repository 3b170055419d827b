//! Windows: aggregates for each key over spans of time or runs of rows.

#[doc(hidden)]
pub mod calendar;
mod capacity;
mod deadlines;
mod grid;
mod groups;
mod layout;
mod range;
mod runs;
mod shape;
mod sliding;
mod track;
mod width;

use serde::{Deserialize, Serialize};

pub use self::capacity::CapacityError;
pub use self::layout::{Lattice, Layout};
pub use self::range::Range;
pub use self::shape::{Bounds, Ending, GridShape, Shape, WidthShape};
use crate::aggregate::{Accumulator, Aggregate, Arguments};
use crate::storage::item_cost;
use crate::{Datum, Held, Lookup, Losses, Storage, Table, block_bytes};

/// Where a result belongs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    /// The start of its window.
    pub start: i64,
    /// The end of its window.
    pub end: i64,
    /// The result's own time: that of the row that closed the window, or else just before its end.
    pub time: i64,
}

impl Span {
    fn timed(start: i64, end: i64) -> Span {
        Span { start, end, time: end - 1 }
    }
}

/// Receives a window's results.
pub trait Results<V> {
    /// One key's result. `aggregate` computes a value, given its place among the aggregates.
    fn group(&mut self, span: Span, key: &V, aggregate: &dyn Fn(usize) -> V);
    /// The last group of a window has been given.
    fn end(&mut self, _span: Span) {}
    /// A grid has closed every window up to this boundary, empty ones too.
    fn boundary(&mut self, _end: i64) {}
}

/// What stays the same from call to call, and where results go.
pub struct Context<'a, V> {
    /// The shape that the window was made with.
    pub shape: &'a Shape,
    /// What to compute for each key.
    pub aggregates: &'a [Aggregate],
    /// How far a grid's watermark trails the clock.
    pub tolerance_ms: i64,
    /// The most bytes to hold. Past it, the least recently used key is emitted early, and a key
    /// that keeps growing drops its oldest rows.
    pub limit_bytes: usize,
    /// How many more empty results a grid may emit, so that a wild time cannot flood the output.
    /// It counts down, and further ones are left out.
    pub empty_results_left: u32,
    /// Counts what the limits cost.
    pub losses: &'a mut Losses,
    /// Receives the results.
    pub out: &'a mut dyn Results<V>,
}

impl<V> Context<'_, V> {
    fn limited(&mut self, limit_bytes: usize) -> Context<'_, V> {
        let Context { shape, aggregates, tolerance_ms, empty_results_left, .. } = *self;
        Context {
            shape,
            aggregates,
            tolerance_ms,
            limit_bytes,
            empty_results_left,
            losses: self.losses,
            out: self.out,
        }
    }
}

/// What a row adds to a window.
pub struct Member<'a, V> {
    /// Its group.
    pub key: &'a dyn Lookup<V>,
    /// The arguments of each aggregate.
    pub arguments: &'a [Arguments<V>],
}

/// A row, as a window sees it.
pub struct Arrival<'a, V> {
    /// Its time.
    pub time: i64,
    /// `None` for a row that is in no result, but still fills a count or triggers a sliding window.
    pub member: Option<Member<'a, V>>,
    /// Whether it triggers a sliding window or opens a state window.
    pub opens: bool,
    /// Whether it closes a state window.
    pub closes: bool,
    /// Which state window it belongs to.
    pub partition: &'a dyn Lookup<V>,
}

/// Every window that holds the row's time has closed, so it was dropped.
#[derive(Debug, PartialEq)]
pub struct Late;

/// A window of any [`Shape`].
///
/// For each row, call [`observe`](Self::observe) with its time and then [`push`](Self::push). Rows
/// are never reordered. On a grid, a row older than the clock joins the windows that are still
/// open; in the other time windows it takes the clock's time.
///
/// ```
/// use weir_core::aggregate::Aggregate;
/// use weir_core::time::Period::Fixed;
/// use weir_core::window::*;
/// use weir_core::{Inline, Losses, Number};
///
/// struct Peak(Option<Number>);
/// impl Results<Option<Number>> for Peak {
///     fn group(&mut self, _: Span, _: &Option<Number>, aggregate: &dyn Fn(usize) -> Option<Number>) {
///         self.0 = aggregate(0);
///     }
/// }
///
/// let lattice = Some(Lattice { anchor: 0, every: Fixed(1000) });
/// let layout = Layout { lattice, over: Fixed(1000), from: None, to: None };
/// let shape = &Shape::Grid(GridShape { layout, emits_empty: false, ending: Ending::Drain });
/// let (mut window, mut peak) = (Window::<_, Inline<2>>::new(shape), Peak(None));
/// let (aggregates, losses) = (&[Aggregate::Max], &mut Losses::default());
/// let (tolerance_ms, limit_bytes, empty_results_left, out) = (0, usize::MAX, 0, &mut peak);
/// let cx = &mut Context { shape, aggregates, tolerance_ms, limit_bytes, empty_results_left, losses, out };
/// for (time, amps) in [(100, 4), (900, 9), (1100, 5)] {
///     let member = Some(Member { key: &None, arguments: &[[Some(Number::exact(amps)), None]] });
///     window.observe(time, cx);
///     window.push(&Arrival { time, member, opens: false, closes: false, partition: &None }, cx).unwrap();
/// }
/// assert_eq!(peak.0, Some(Number::exact(9)));
/// ```
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Window<V: Datum, S: Storage> {
    clock: Option<i64>,
    kind: Kind<V, S>,
}

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
enum Kind<V: Datum, S: Storage> {
    Grid(grid::Grid<V, S>),
    Sliding(sliding::Sliding<V, S>),
    Session(runs::Session<V, S>),
    Count(runs::Count<V, S>),
    State(runs::State<V, S>),
    Width(width::Width<V, S>),
}

/// The least limit with which a window or a [`Range`] can hold one key.
#[doc(hidden)]
pub fn bytes_for_one_key<V: Datum, S: Storage>(aggregates: &[Aggregate]) -> usize {
    let sketches: usize = aggregates.iter().map(|it| it.sketch_cost(item_cost::<(V, u64), S>())).sum();
    let slice = block_bytes(aggregates.len() * item_cost::<Accumulator<V, S>, S>()) + sketches;
    // Two slices, since one may still be open when the next begins.
    2 * slice + 2 * Table::<V, runs::Open<V, S>, S>::cost_of(2)
}

impl<V: Datum, S: Storage> Window<V, S> {
    /// A window with no rows. On inline storage, prefer [`try_new`](Self::try_new).
    pub fn new(shape: &Shape) -> Self {
        let kind = match shape {
            Shape::Grid(_) => Kind::Grid(Default::default()),
            Shape::Sliding { .. } => Kind::Sliding(Default::default()),
            Shape::Session { .. } => Kind::Session(runs::Session { groups: Default::default(), open: None }),
            Shape::Count { .. } => Kind::Count(runs::Count { groups: Default::default(), rows: 0 }),
            Shape::State { .. } => Kind::State(runs::State(Default::default())),
            Shape::Width(_) => Kind::Width(Default::default()),
        };
        Window { clock: None, kind }
    }

    /// The greatest time seen.
    pub fn clock(&self) -> Option<i64> {
        self.clock
    }

    /// On a grid, the greatest time among the rows since the last boundary. It is past the clock if a
    /// row was pushed whose time had not been observed.
    pub fn latest_row(&self) -> Option<i64> {
        match &self.kind {
            Kind::Grid(grid) => grid.latest_row(),
            _ => None,
        }
    }

    /// Moves the clock to a row's time, closing whatever is due.
    #[inline]
    pub fn observe(&mut self, time: i64, cx: &mut Context<V>) {
        let clock = *self.clock.insert(self.clock.map_or(time, |clock| clock.max(time)));
        if let (Kind::Grid(grid), Shape::Grid(shape)) = (&mut self.kind, cx.shape) {
            grid.start(time, clock - cx.tolerance_ms, &shape.layout);
        }
        self.close_due(clock, cx);
    }

    /// Does what [`observe`](Self::observe) would, if it is quick to tell that nothing closes. That
    /// spares the caller building a [`Context`]. If this returns false, it has done nothing.
    #[inline]
    pub fn observe_quietly(&mut self, time: i64, tolerance_ms: i64) -> bool {
        let clock = self.clock.map_or(time, |clock| clock.max(time));
        let is_quiet = match &mut self.kind {
            Kind::Grid(grid) => grid.advance_quietly(time, clock - tolerance_ms),
            Kind::Width(window) => window.deadline().is_none_or(|deadline| clock < deadline),
            Kind::Count(_) | Kind::State(_) => true,
            Kind::Sliding(_) | Kind::Session(_) => false,
        };
        if is_quiet {
            self.clock = Some(clock);
        }
        is_quiet
    }

    /// Moves the clock to a boundary at which a window upstream has closed. No tolerance applies,
    /// since no earlier row can follow.
    pub fn observe_boundary(&mut self, end: i64, cx: &mut Context<V>) {
        match (&mut self.kind, cx.shape) {
            (Kind::Grid(grid), Shape::Grid(shape)) => {
                if !grid.has_started() && shape.ending != Ending::Upstream {
                    return;
                }
                grid.start(end - 1, end - 1, &shape.layout);
                self.clock = self.clock.max(Some(end));
                grid.close(end, shape, true, cx);
            }
            _ if self.clock.is_some() => self.observe(end, cx),
            _ => {}
        }
    }

    /// Closes what would be due if the clock stood at `time`, without moving it.
    #[inline]
    pub fn close_due(&mut self, time: i64, cx: &mut Context<V>) {
        match (&mut self.kind, *cx.shape) {
            (Kind::Grid(grid), Shape::Grid(shape)) => grid.close(time - cx.tolerance_ms, &shape, true, cx),
            (Kind::Sliding(window), Shape::Sliding { length_ms, delay_ms }) => {
                window.close(time, (length_ms, delay_ms), cx)
            }
            (Kind::Session(window), Shape::Session { max_ms, gap_ms }) => {
                window.close(time, (max_ms, gap_ms), cx)
            }
            (Kind::Width(window), Shape::Width(shape)) => window.close(time, &shape, cx),
            _ => {}
        }
    }

    /// Adds a row.
    #[inline]
    pub fn push(&mut self, row: &Arrival<V>, cx: &mut Context<V>) -> Result<(), Late> {
        let time = self.clock.map_or(row.time, |clock| clock.max(row.time));
        match (&mut self.kind, cx.shape, &row.member) {
            (Kind::Grid(grid), Shape::Grid(shape), Some(member)) => {
                return grid.push(row.time, time, member, &shape.layout, cx);
            }
            (Kind::Sliding(window), &Shape::Sliding { length_ms, delay_ms }, _) => {
                window.push(time, row, (length_ms, delay_ms), cx)
            }
            (Kind::Session(window), _, Some(member)) => window.push(time, member, cx),
            (Kind::Count(window), &Shape::Count { rows, every }, _) => window.push(row, (rows, every), cx),
            (Kind::State(window), &Shape::State { has_close }, _) => window.push(row, has_close, cx),
            (Kind::Width(window), Shape::Width(shape), Some(member)) => window.push(time, member, shape, cx),
            _ => {}
        }
        Ok(())
    }

    /// The time at which [`close_due`](Self::close_due) next has a result to give.
    pub fn deadline(&self, shape: &Shape, tolerance_ms: i64) -> Option<i64> {
        match (&self.kind, shape) {
            (Kind::Grid(grid), Shape::Grid(shape)) => grid.deadline(shape).map(|end| end + tolerance_ms),
            (Kind::Sliding(window), Shape::Sliding { delay_ms, .. }) => window.deadline(*delay_ms),
            (Kind::Session(window), &Shape::Session { max_ms, gap_ms }) => {
                Some(window.closing((max_ms, gap_ms))?.1)
            }
            (Kind::Width(window), _) => window.deadline(),
            _ => None,
        }
    }

    /// The span of the next result that time alone will bring.
    pub fn next_span(&self, shape: &Shape) -> Option<Span> {
        let end = self.deadline(shape, 0)?;
        match (&self.kind, shape) {
            (Kind::Grid(grid), _) => Some(Span::timed(grid.next_start(), end)),
            (Kind::Session(window), &Shape::Session { max_ms, gap_ms }) => {
                Some(window.closing((max_ms, gap_ms))?.0)
            }
            _ => Some(Span::timed(end, end)),
        }
    }

    /// Follows a step of the clock, or downtime. Forwards, what is due closes, with no empty results.
    /// Backwards, every open time window closes once and the window starts afresh.
    pub fn realign(&mut self, now: i64, cx: &mut Context<V>) {
        let is_back = self.clock.is_some_and(|clock| now < clock);
        match (&mut self.kind, cx.shape) {
            (Kind::Grid(grid), Shape::Grid(shape)) if is_back => grid.drain(shape, cx),
            (Kind::Grid(grid), Shape::Grid(shape)) => grid.close(now, shape, false, cx),
            _ if is_back => self.finish(cx),
            _ => self.close_due(now, cx),
        }
        if is_back && cx.shape.needs_time() {
            *self = Window::new(cx.shape);
        }
        self.clock = self.clock.map(|_| now);
    }

    /// Ends the input. Windows that only a count or a condition can close are not emitted.
    pub fn finish(&mut self, cx: &mut Context<V>) {
        match (&mut self.kind, cx.shape) {
            (Kind::Grid(grid), Shape::Grid(shape)) => grid.finish(self.clock.unwrap_or(i64::MIN), shape, cx),
            (Kind::Width(window), _) => window.drain(cx),
            _ => self.close_due(i64::MAX, cx),
        }
    }
}

impl<V: Datum, S: Storage> Held for Window<V, S> {
    fn heap_bytes(&self) -> usize {
        match &self.kind {
            Kind::Grid(window) => window.heap_bytes(),
            Kind::Sliding(window) => window.heap_bytes(),
            Kind::Session(window) => window.groups.heap_bytes(),
            Kind::Count(window) => window.groups.heap_bytes(),
            Kind::State(window) => window.0.heap_bytes(),
            Kind::Width(window) => window.heap_bytes(),
        }
    }
}
