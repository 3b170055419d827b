//! Compiles a window, and points the clauses after it at the window's results.

use weir_core::aggregate::Aggregate;
use weir_core::time::{MAX_MS, Period};
use weir_core::window::{Ending, GridShape, Lattice, Layout, Shape, WidthShape};

use super::expr::{Expr, Op};
use super::scope::{Place, Scope};
use super::stage::{Item, ResultSlot, WindowPlan};
use crate::plan::Closes;
use crate::sql::ast::{self, Moving, WindowKind};
use crate::sql::{Result, Span, SqlError};

impl Scope<'_> {
    pub fn window(
        &mut self,
        query: &ast::Query,
        window: &ast::Window,
        upstream: Option<Closes>,
    ) -> Result<()> {
        let (row, no_over) = (Place::row("GROUP BY"), ast::Over::default());
        let over = window.over.as_ref().unwrap_or(&no_over);
        let (opens, closes) = match &window.kind {
            WindowKind::State { open, close } => (Some(open), close.as_deref()),
            WindowKind::Sliding { .. } => (over.when.as_ref(), None),
            _ => (None, None),
        };
        let stray_when = over.when.is_some() && !matches!(window.kind, WindowKind::Sliding { .. });
        let stray_partition = !over.partition.is_empty() && !matches!(window.kind, WindowKind::State { .. });
        if stray_when
            || stray_partition
            || over.until.is_some()
            || over.range.is_some()
            || !over.order.is_empty()
        {
            return Err(SqlError::new(&over.span, "this window does not take this OVER")
                .help("SlidingWindow takes OVER (WHEN ...), and StateWindow takes OVER (PARTITION BY ...)"));
        }
        let keys = self.all(&query.keys, row)?;
        let is_named = !matches!(window.kind, WindowKind::Width { .. } | WindowKind::Moving(_));
        let outputs_rows = is_named && keys.is_empty() && !self.selects_aggregate;
        let mut shape = shape(window, keys.is_empty(), upstream.as_ref().map(|closes| closes.layout))?;
        let calendar = match (&window.kind, &mut shape) {
            (WindowKind::Moving(moving), Shape::Grid(grid)) => {
                let inherited_zone =
                    upstream.and_then(|closes| closes.zone).filter(|_| moving.every.is_none());
                self.calendar(moving, inherited_zone, grid, &window.span)?
            }
            _ => None,
        };
        let mut plan = WindowPlan {
            shape,
            calendar,
            pairing: None,
            filter: self.on_arrival(|scope| scope.optional(window.filter.as_ref(), Place::row("FILTER")))?,
            opens: self.on_arrival(|scope| scope.optional(opens, row))?,
            closes: self.on_arrival(|scope| scope.optional(closes, row))?,
            partition: self.on_arrival(|scope| scope.all(&over.partition, row))?,
            keys,
            aggregates: Vec::new(),
            arguments: Vec::new(),
            results: Vec::new(),
            kept: outputs_rows.then(Vec::new),
            limit_bytes: 0,
        };
        let bare = |leaf: Op, clause: &str| {
            let span = if let Op::Slot(slot) = leaf { &self.slot_spans[slot] } else { &self.star_span };
            SqlError::new(
                span,
                format!("{clause} can use this only inside an aggregate or as a GROUP BY key"),
            )
            .help("use first(...) or last(...), or add it to GROUP BY")
        };
        for expr in self
            .stage
            .items
            .iter_mut()
            .flat_map(Item::exprs)
            .chain(self.stage.order.iter_mut().map(|(key, _)| key))
        {
            plan.lift(expr, is_named).map_err(|leaf| bare(leaf, "a query with WINDOW(...)"))?;
        }
        if let Some(having) = &mut self.stage.having {
            plan.lift(having, false).map_err(|leaf| bare(leaf, "HAVING"))?;
        }
        plan.put_sums_first();
        if outputs_rows {
            plan.aggregates.push(Aggregate::Collect);
        }
        self.stage.builds_values |= outputs_rows || !self.stage.order.is_empty();
        if let Shape::Grid(grid) = plan.shape {
            let zone = plan.calendar.as_ref().and_then(|calendar| calendar.zone.clone());
            self.stage.closes = Some(Closes { layout: grid.layout, zone });
        }
        self.stage.window = Some(Box::new(plan));
        Ok(())
    }
}

pub fn place_in<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|known| *known == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

impl WindowPlan {
    /// Rewrites an expression to read result slots. Fails with a part of the row, unless `reads_rows`.
    fn lift(&mut self, expr: &mut Expr, reads_rows: bool) -> std::result::Result<(), Op> {
        let result = match (&expr.op, self.keys.iter().position(|key| key == expr), &mut self.kept) {
            (_, Some(key), _) => ResultSlot::Key(key),
            (Op::Aggregate(aggregate), ..) => self.aggregate(**aggregate, &expr.args),
            (Op::Measure(measure), ..) => self.measure(*measure, &expr.args),
            (Op::Slot(_) | Op::Star, ..) if !reads_rows => return Err(expr.op.clone()),
            (Op::EventTime, ..) if !reads_rows => return Ok(()),
            (Op::Slot(_) | Op::Star | Op::EventTime, _, Some(kept)) => {
                ResultSlot::Kept(place_in(kept, expr.clone()))
            }
            (Op::Slot(_) | Op::Star | Op::EventTime, ..) => {
                self.aggregate(Aggregate::First { keep_nulls: true }, std::slice::from_ref(expr))
            }
            _ => return expr.args.iter_mut().try_for_each(|arg| self.lift(arg, reads_rows)),
        };
        *expr = Expr::leaf(Op::Slot(place_in(&mut self.results, result)));
        Ok(())
    }

    fn aggregate(&mut self, aggregate: Aggregate, arguments: &[Expr]) -> ResultSlot {
        let known = self
            .aggregates
            .iter()
            .zip(&self.arguments)
            .position(|known| *known.0 == aggregate && known.1 == arguments);
        ResultSlot::Aggregate(known.unwrap_or_else(|| {
            self.aggregates.push(aggregate);
            self.arguments.push(arguments.into());
            self.aggregates.len() - 1
        }))
    }
}

/// Windows of `length_ms` that end at the multiples of `hop_ms`.
pub fn hopping(length_ms: i64, hop_ms: i64) -> Layout {
    let lattice = Some(Lattice { anchor: 0, every: Period::Fixed(hop_ms) });
    Layout { lattice, over: Period::Fixed(length_ms), from: None, to: None }
}

fn shape(window: &ast::Window, has_no_keys: bool, upstream: Option<Layout>) -> Result<Shape> {
    Ok(match window.kind {
        WindowKind::Hopping { length_ms, hop_ms } => Shape::Grid(GridShape {
            layout: hopping(length_ms, hop_ms),
            emits_empty: false,
            ending: Ending::Drain,
        }),
        WindowKind::Sliding { length_ms, delay_ms } => Shape::Sliding { length_ms, delay_ms },
        WindowKind::Session { max_ms, gap_ms } => Shape::Session { max_ms, gap_ms },
        WindowKind::Count { rows, every } => Shape::Count { rows, every },
        WindowKind::State { ref close, .. } => Shape::State { has_close: close.is_some() },
        WindowKind::Width { width, step } => Shape::Width(WidthShape { width, step }),
        WindowKind::Moving(ref moving) => Shape::Grid(GridShape {
            layout: layout(moving, upstream, &window.span)?,
            emits_empty: has_no_keys,
            ending: if moving.every.is_some() { Ending::NextBoundary } else { Ending::Upstream },
        }),
    })
}

fn layout(window: &Moving, upstream: Option<Layout>, span: &Span) -> Result<Layout> {
    let Moving { over, every, on, .. } = *window;
    let from = window.from.map(|from| from.ms);
    let to = window.to.map(|to| to.ms);
    let anchor = on.map(|on| on.add_to(0, 1)).or(from).or(to).unwrap_or(0);
    let (lattice, to) = match (every, upstream) {
        (Some(every), _) => (Some(Lattice { anchor, every }), to),
        (None, Some(upstream)) => (upstream.lattice, to.or(upstream.to)),
        (None, None) => (None, to),
    };
    let whole_input = to.map(|to| Period::Fixed((to - from.unwrap_or(-MAX_MS)).max(1)));
    match over.or(lattice.map(|lattice| lattice.every)).or(whole_input) {
        Some(over) if lattice.is_some() || to.is_some() => Ok(Layout { lattice, over, from, to }),
        _ => Err(SqlError::new(span, "nothing would ever close this window")
            .help("add EVERY or TO, or read a subquery or a rule that has a TumblingWindow")),
    }
}
