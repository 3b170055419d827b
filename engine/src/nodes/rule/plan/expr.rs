//! Compiled expressions: names are slots, aliases are inlined, and stateful calls have moved out.

use std::sync::Arc;

use weir_core::aggregate::Aggregate;
use weir_core::window::calendar::Measure;

use super::numbers::{HitCall, RowNumberCall};
use crate::functions::{Cast, Function, Pattern};
use crate::nodes::rollup::Figure;
use crate::report::StreamId;
use crate::sql::ast::Operator;
use crate::value::{Text, Value};

#[derive(Clone)]
pub struct Expr {
    pub op: Op,
    pub args: Vec<Expr>,
}

impl PartialEq for Expr {
    fn eq(&self, other: &Expr) -> bool {
        // 1 and 1.0 are one value, but they divide differently.
        let is_int = |expr: &Expr| expr.constant().and_then(Value::as_number).map(|number| number.is_int());
        self.op == other.op && is_int(self) == is_int(other) && self.args == other.args
    }
}

#[derive(Clone, PartialEq)]
pub enum Op {
    Literal(Value),
    /// A value from the config that may change while the rule keeps its state, so a journal records it.
    Setting(usize),
    /// A value of the row's frame: a column, an analytic result or, after a window, one of its results.
    Slot(usize),
    /// The whole input row, as an object.
    Star,
    /// An object with the columns of several, each the first that is not null. A null has none.
    Overlay,
    /// An object less some keys, with an argument for each key to replace.
    Reshape(Arc<Reshape>),
    Key(Text),
    Operator(Operator),
    /// An operator that gives a truth value, in three-valued logic: null stands for unknown.
    Logic(Operator),
    /// With the compiled pattern, if it is a regular expression and a constant.
    Call(&'static Function, Option<Arc<Pattern>>),
    Cast(Cast),
    Coalesce,
    /// An aggregate over the current row alone. A query with a window turns these into slots.
    Aggregate(Box<Aggregate>),
    /// An aggregate of a window with HOLD, which turns it into a slot.
    Measure(Measure),
    /// In UNTIL, its argument as seen by the waiting row.
    CurrentRow,
    Hit(HitCall),
    /// A condition whose hits are recorded under this number.
    Tracked(usize),
    /// Only until the query's plan is complete.
    RowNumber(Arc<RowNumberCall>),
    EventTime,
    WindowStart,
    WindowEnd,
    /// The number tells two calls apart, and is shared by the uses of one call's alias.
    Rand(u64),
    Uuid(u64),
    /// The arguments are the interval's number and the key.
    Rollup(StreamId, Figure),
}

#[derive(PartialEq)]
pub struct Reshape {
    pub except: Vec<Text>,
    pub replace: Vec<Text>,
}

impl Expr {
    pub fn new(op: Op, mut args: Vec<Expr>) -> Expr {
        args.shrink_to_fit();
        Expr { op, args }
    }

    pub fn leaf(op: Op) -> Expr {
        Expr::new(op, Vec::new())
    }

    pub fn literal(value: Value) -> Expr {
        Expr::leaf(Op::Literal(value))
    }

    pub fn constant(&self) -> Option<&Value> {
        if let Op::Literal(value) = &self.op { Some(value) } else { None }
    }

    /// The same condition in standard SQL's logic, where a comparison with null is unknown and not false.
    pub fn three_valued(self) -> Expr {
        use Operator::*;
        let op = match self.op {
            Op::Operator(
                operator @ (Compare(_)
                | And
                | Or
                | Not
                | In { .. }
                | InArray { .. }
                | Between { .. }
                | Like { .. }),
            ) => Op::Logic(operator),
            op => op,
        };
        Expr::new(op, self.args.into_iter().map(Expr::three_valued).collect())
    }

    /// The conditions that AND joins here.
    pub fn terms(&self) -> Vec<&Expr> {
        match self.op {
            Op::Operator(Operator::And) => self.args.iter().flat_map(Expr::terms).collect(),
            _ => vec![self],
        }
    }

    pub fn any(&self, test: &impl Fn(&Op) -> bool) -> bool {
        test(&self.op) || self.args.iter().any(|arg| arg.any(test))
    }

    pub fn has_aggregate(&self) -> bool {
        self.any(&|op| {
            matches!(op, Op::Hit(HitCall { is_aggregate: true, .. }) | Op::Aggregate(_) | Op::Measure(_))
        })
    }

    pub fn counts_hits(&self) -> bool {
        self.any(&|op| matches!(op, Op::Hit(_)))
    }

    pub fn uses_window(&self) -> bool {
        self.has_aggregate()
            || self.any(&|op| matches!(op, Op::RowNumber(_) | Op::WindowStart | Op::WindowEnd))
    }

    pub fn nodes(&self) -> usize {
        1 + self.args.iter().map(Expr::nodes).sum::<usize>()
    }

    pub fn height(&self) -> usize {
        1 + self.args.iter().map(Expr::height).max().unwrap_or(0)
    }
}
