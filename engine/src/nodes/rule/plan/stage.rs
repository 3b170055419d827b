//! One SELECT, compiled. Its parts are in the order in which a row meets them.

use weir_core::aggregate::Aggregate;
use weir_core::analytic::Accumulate;
use weir_core::time::Period;
use weir_core::window::Shape;

use super::calendar::CalendarPlan;
use super::expr::Expr;
use super::join::{Pairing, TableJoin};
use super::numbers::Numbering;
use crate::plan::Closes;
use crate::value::Text;
use crate::value::columns::Columns;

#[derive(Clone, Default)]
pub struct Stage {
    /// How many slots a row's frame has. Waiting rows are saved by slot, so a change in how slots
    /// are numbered changes the format of saved state.
    pub slots: usize,
    /// The slots that hold columns of the input.
    pub columns: Vec<(usize, Text)>,
    /// The slots that hold a key of the metadata or, with no key, all of it.
    pub meta: Vec<(usize, Option<Text>)>,
    pub uses_star: bool,
    /// Only a rule's first stage can have it.
    pub reorder: Option<ReorderPlan>,
    pub joins: Vec<TableJoin>,
    /// Inner calls come before outer ones.
    pub analytics: Vec<AnalyticCall>,
    pub leads: Vec<LeadCall>,
    pub lead_bytes: usize,
    /// How long `delay()` has each row wait.
    pub delay_ms: Option<i64>,
    /// Collections that a waiting row needs only the size of: each one's slot, and the slot for that size.
    pub sized_before_waiting: Vec<(usize, usize)>,
    /// Boxed, since it is half of a stage, and a site may have thousands of rules with no window.
    pub window: Option<Box<WindowPlan>>,
    /// WHERE.
    pub condition: Option<Expr>,
    /// From here on, a query with a window reads the window's results instead of the row's frame.
    pub having: Option<Expr>,
    pub numberings: Vec<Numbering>,
    pub order: Vec<(Expr, bool)>,
    pub limit: Option<u64>,
    pub items: Vec<Item>,
    /// Whether two items might give a column of the same name.
    pub names_may_repeat: bool,
    /// Whether every item is one column with a name of its own.
    pub has_only_columns: bool,
    /// The boundaries at which its results are complete, which can drive a query that reads them.
    pub closes: Option<Closes>,
    pub nodes: usize,
    pub pattern_bytes: usize,
    /// Whether it can build text, arrays or objects.
    pub builds_values: bool,
}

#[derive(Clone, Copy)]
pub struct ReorderPlan {
    pub delay_ms: i64,
    pub limit_bytes: usize,
}

impl ReorderPlan {
    pub fn new(delay_ms: i64) -> ReorderPlan {
        ReorderPlan { delay_ms, limit_bytes: 0 }
    }
}

#[derive(Clone)]
pub struct AnalyticCall {
    pub slot: usize,
    pub kind: AnalyticKind,
    pub partition: Vec<Expr>,
    pub when: Option<Expr>,
    pub limit_bytes: usize,
}

#[derive(Clone)]
pub enum AnalyticKind {
    Lag {
        value: Expr,
        offset: usize,
        default: Expr,
        ignore_null: Expr,
    },
    Latest {
        value: Expr,
        default: Expr,
    },
    /// `changed_col` gives the value, and `had_changed` of one argument a boolean.
    Changed {
        ignore_null: Expr,
        value: Expr,
        gives_value: bool,
    },
    AnyChanged {
        ignore_null: Expr,
        values: Vec<Watched>,
    },
    /// `gate` holds the start and reset conditions.
    Accumulate {
        into: Accumulation,
        arguments: Vec<Expr>,
        gate: Option<Box<[Expr; 2]>>,
    },
    Range {
        aggregate: Aggregate,
        length: Period,
        arguments: Vec<Expr>,
    },
    CounterStep {
        arguments: Vec<Expr>,
    },
    Deadband {
        value: Expr,
        width: Expr,
        heartbeat_ms: Option<i64>,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Accumulation {
    Running(Accumulate),
    List,
    Distinct,
    Map,
}

/// An argument of change detection. Without a name, it is an object whose every key is watched.
#[derive(Clone)]
pub struct Watched {
    pub name: Option<Text>,
    pub value: Expr,
}

#[derive(Clone)]
pub struct LeadCall {
    pub slot: usize,
    pub value: Expr,
    pub offset: u64,
    pub default: Expr,
    pub ignore_null: Expr,
    pub partition: Vec<Expr>,
    pub when: Option<Expr>,
    pub until: Option<Until>,
}

#[derive(Clone)]
pub struct Until {
    pub condition: Expr,
    /// The distinct arguments of `current_row`.
    pub origins: Vec<Expr>,
    /// Set if there is one origin and the condition is monotonic in it. Rows whose origins come in
    /// this order expire in the order in which they arrived.
    pub expires_in_order: Option<std::cmp::Ordering>,
}

#[derive(Clone)]
pub struct WindowPlan {
    pub shape: Shape,
    /// Set with ZONE or HOLD. `shape` is then a grid, which gives the boundaries as the wall clock shows them.
    pub calendar: Option<CalendarPlan>,
    /// Set in a join of streams. The window then only collects its rows, for this.
    pub pairing: Option<Box<Pairing>>,
    pub filter: Option<Expr>,
    pub opens: Option<Expr>,
    pub closes: Option<Expr>,
    pub partition: Vec<Expr>,
    pub keys: Vec<Expr>,
    pub aggregates: Vec<Aggregate>,
    /// The arguments of each aggregate.
    pub arguments: Vec<Vec<Expr>>,
    /// Where each slot of a result comes from.
    pub results: Vec<ResultSlot>,
    /// Set if every row is output. The last aggregate then collects these values, and the row's time.
    pub kept: Option<Vec<Expr>>,
    pub limit_bytes: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ResultSlot {
    Key(usize),
    Aggregate(usize),
    /// One of the calendar's measures.
    Measure(usize),
    Kept(usize),
}

#[derive(Clone)]
pub enum Item {
    Column(Text, Expr),
    /// Every key of an object.
    Star(Expr),
    /// Names carry the prefix already, apart from those that come from a `*`.
    ChangedCols {
        prefix: Text,
        ignore_null: Expr,
        values: Vec<Watched>,
        limit_bytes: usize,
    },
    Unnest(Text, Expr),
}

impl Item {
    pub fn exprs(&mut self) -> impl Iterator<Item = &mut Expr> {
        let (first, rest) = match self {
            Item::Column(_, expr) | Item::Star(expr) | Item::Unnest(_, expr) => (expr, &mut [][..]),
            Item::ChangedCols { ignore_null, values, .. } => (ignore_null, &mut values[..]),
        };
        [first].into_iter().chain(rest.iter_mut().map(|watched| &mut watched.value))
    }
}

impl Stage {
    /// The expressions that may read a row's frame once it has begun to wait for `lead`.
    pub fn exprs_after_waiting(&mut self) -> Vec<&mut Expr> {
        let untils = self.leads.iter_mut().flat_map(|call| &mut call.until);
        let mut exprs: Vec<_> =
            untils.flat_map(|until| until.origins.iter_mut().chain([&mut until.condition])).collect();
        exprs.extend(&mut self.condition);
        match self.window.as_deref_mut() {
            Some(WindowPlan {
                filter, opens, closes, partition, keys, arguments, kept, calendar, ..
            }) => {
                exprs.extend(calendar.iter_mut().flat_map(CalendarPlan::exprs));
                exprs.extend([filter, opens, closes].into_iter().flatten());
                exprs.extend([partition, keys].into_iter().chain(arguments).chain(kept).flatten());
            }
            None => exprs.extend(self.items.iter_mut().flat_map(Item::exprs).chain(&mut self.having)),
        }
        exprs
    }

    pub fn columns(&self) -> Columns {
        let mut columns = if self.uses_star { Columns::All } else { Columns::NONE };
        self.column_names().for_each(|name| columns.add(name));
        columns
    }

    pub fn column_names(&self) -> impl Iterator<Item = &Text> {
        self.columns.iter().map(|(_, name)| name)
    }

    /// `None` if they depend on the rows.
    pub fn output_names(&self) -> Option<Vec<Text>> {
        let mut names = Vec::with_capacity(self.items.len());
        for item in &self.items {
            match item {
                Item::Column(name, _) => names.push(name.clone()),
                Item::ChangedCols { values, .. } => {
                    names.extend(
                        values.iter().map(|watched| watched.name.clone()).collect::<Option<Vec<_>>>()?,
                    );
                }
                Item::Star(_) | Item::Unnest(..) => return None,
            }
        }
        Some(names)
    }

    pub fn pairing(&self) -> Option<&Pairing> {
        self.window.as_ref()?.pairing.as_deref()
    }

    pub fn calendar(&self) -> Option<&CalendarPlan> {
        self.window.as_ref()?.calendar.as_ref()
    }

    /// Whether it drops a row that has no usable time.
    pub fn needs_time(&self) -> bool {
        self.window.as_ref().is_some_and(|window| window.shape.needs_time())
            || self.analytics.iter().any(|call| matches!(call.kind, AnalyticKind::Range { .. }))
    }
}
