//! The functions of SQL: what the planner knows of each, and the bodies of the scalar ones.

mod array;
mod bytes;
mod collection;
mod convert;
mod fault;
pub mod hidden;
mod json_path;
mod math;
mod object;
mod pattern;
mod table;
mod text;
mod time;

use std::fmt;

use weir_core::aggregate::Aggregate;
use weir_core::analytic::Accumulate;

pub use self::bytes::widen;
pub use self::collection::{element, position};
pub use self::convert::Cast;
pub use self::fault::{Fault, Outcome, Scratch};
pub use self::math::{arithmetic, band, bitwise};
pub use self::pattern::{Pattern, like};
pub use self::table::{FUNCTIONS, UNSUPPORTED};
use crate::value::Value;

pub type Scalar = fn(&[Value], &Scratch) -> Outcome;
pub type Search = fn(&Pattern, &[Value], &Scratch) -> Outcome;

pub struct Function {
    pub name: &'static str,
    pub arity: Arity,
    pub kind: Kind,
    /// Whether it can make text, an array or an object, for which the ceiling must leave room.
    pub builds_values: bool,
    pub gives: Gives,
    /// Whether its last argument, which may be left out, is a time zone.
    pub takes_zone: bool,
    pub check: Option<Check>,
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

/// How many arguments a function takes.
#[derive(Clone, Copy)]
pub enum Arity {
    Between {
        least: usize,
        most: usize,
    },
    Pairs,
    /// So many of its own, and then a start and a reset condition, both or neither.
    Gated(usize),
}

impl Arity {
    pub fn allows(self, given: usize) -> bool {
        match self {
            Arity::Between { least, most } => (least..=most).contains(&given),
            Arity::Pairs => given.is_multiple_of(2),
            Arity::Gated(own) => given == own || given == own + 2,
        }
    }
}

impl fmt::Display for Arity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Arity::Between { least: 1, most: 1 } => write!(f, "1 argument"),
            Arity::Between { least: 1, most: ANY } => write!(f, "at least 1 argument"),
            Arity::Between { least, most: ANY } => write!(f, "at least {least} arguments"),
            Arity::Between { least, most } if least == most => write!(f, "{least} arguments"),
            Arity::Between { least, most } => write!(f, "{least} to {most} arguments"),
            Arity::Pairs => write!(f, "an even number of arguments"),
            Arity::Gated(own) => write!(f, "{own} or, with start and reset, {} arguments", own + 2),
        }
    }
}

/// What is known of a function's result before it runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Gives {
    Anything,
    /// An int, so that dividing it by another truncates.
    Int,
    /// An int that is the number of an array's elements.
    Size,
    /// An int for an int.
    SameType,
    /// True or false, and false for a null argument.
    Truth,
    /// The time in its first argument, in the zone in its second.
    ZonedTime,
}

/// Tests an argument before start, if that is a constant.
#[derive(Clone, Copy)]
pub struct Check {
    pub argument: usize,
    pub test: fn(&Value) -> Outcome<()>,
    /// For an argument that an earlier release accepted.
    pub only_warns: bool,
}

#[derive(Clone, Copy)]
pub enum Kind {
    /// A null argument gives null.
    Strict(Scalar),
    /// It deals with nulls itself.
    Lenient(Scalar),
    /// A function of one number that gives a float.
    Float(fn(f64) -> f64),
    /// Its second argument is a regular expression.
    Regex(Search),
    Analytic(Analytic),
    Aggregate(Aggregate),
    /// An aggregate whose later arguments are constants.
    Tuned(Tuned),
    /// An aggregate over the spans or steps of a window with HOLD.
    OverTime(OverTime),
    Context(Context),
    Derived(Derived),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Analytic {
    Lag,
    Lead,
    Latest,
    ChangedCol,
    ChangedCols,
    HadChanged,
    Running(Accumulate),
    Collect,
    DistinctCollect,
    MapAgg,
    CounterStep,
    Deadband,
}

#[derive(Clone, Copy, PartialEq)]
pub enum OverTime {
    TimeIn,
    TimeAvg,
    Integral,
    Increase,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Tuned {
    LastValue,
    PercentileCont,
    Histogram,
    Distinct,
    Quantile,
    TopK,
}

/// Functions that need more than their arguments' values.
#[derive(Clone, Copy, PartialEq)]
pub enum Context {
    Cast,
    Coalesce,
    CurrentRow,
    EventTime,
    Meta,
    Rand,
    Rollup,
    RuleId,
    Threshold,
    Unnest,
    Uuid,
    Var,
    WindowEnd,
    WindowStart,
}

/// Functions that the planner writes in terms of others.
#[derive(Clone, Copy, PartialEq)]
pub enum Derived {
    Deduplicate,
    Delay,
    Extract,
    LastHit(Hit),
    /// The same, but it counts as an aggregate.
    LastResultHit(Hit),
    PercentileDisc,
    RowNumber,
    RuleStart,
    Run(Run),
    RunningLast,
    RunningMerge,
    Shuffle,
    WindowTrigger,
}

/// Functions of runs: rows in a row that have one value, or for which a condition holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Run {
    ChangeTo,
    ChangeCapture,
    Count,
    Start,
}

/// What a call remembers of the rows that have passed it.
#[derive(Clone, Copy, PartialEq)]
pub enum Hit {
    Count,
    Time,
}

impl Function {
    /// Whether its result depends on nothing but its arguments' values and the clock.
    pub fn is_scalar(&self) -> bool {
        matches!(self.kind, Kind::Strict(_) | Kind::Lenient(_) | Kind::Float(_) | Kind::Regex(_))
    }

    pub fn is_aggregate(&self) -> bool {
        match self.kind {
            Kind::Derived(derived) => {
                matches!(derived, Derived::Deduplicate | Derived::PercentileDisc | Derived::LastResultHit(_))
            }
            Kind::Analytic(_) | Kind::Context(_) => false,
            _ => !self.is_scalar(),
        }
    }

    /// Calls a scalar function. `pattern` is its regular expression, if that is a constant.
    #[inline]
    pub fn apply(&self, values: &[Value], pattern: Option<&Pattern>, scratch: &Scratch) -> Outcome {
        let has_null = values.iter().any(Value::is_null);
        let result = match (self.kind, pattern) {
            (Kind::Lenient(apply), _) => apply(values, scratch),
            _ if has_null && self.gives == Gives::Truth => Ok(Value::Bool(false)),
            _ if has_null => Ok(Value::Null),
            (Kind::Strict(apply), _) => apply(values, scratch),
            (Kind::Float(apply), _) => {
                values[0].need_number().map(|number| Value::float(apply(number.to_f64())))
            }
            (Kind::Regex(apply), Some(pattern)) => apply(pattern, values, scratch),
            (Kind::Regex(apply), None) => {
                let computed = values[1].need_text().and_then(Pattern::computed);
                computed.and_then(|pattern| apply(&pattern, values, scratch))
            }
            _ => unreachable!("the planner gives other kinds their own operations"),
        };
        result.map_err(|fault| fault.within(self.name))
    }
}

/// No upper limit on the arguments.
const ANY: usize = usize::MAX;

pub fn find(name: &str) -> Option<&'static Function> {
    FUNCTIONS.iter().find(|function| function.name == name)
}
