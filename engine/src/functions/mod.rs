//! Every function, in one table that serves the planner, its hints and the check of the docs.

mod collection;
mod convert;
mod fault;
mod math;
mod pattern;
mod text;
mod time;

use weir_core::aggregate::{Aggregate, Spread};
use weir_core::analytic::Accumulate;

pub use self::collection::{element, position};
pub use self::convert::Cast;
pub use self::fault::{Fault, Outcome, Scratch};
pub use self::math::{arithmetic, band, bitwise};
pub use self::pattern::{Pattern, like};
use crate::value::Value;

pub type Scalar = fn(&[Value], &Scratch) -> Outcome;
pub type Search = fn(&Pattern, &[Value], &Scratch) -> Outcome;

pub struct Function {
    pub name: &'static str,
    /// The fewest and the most arguments.
    pub arity: (usize, usize),
    pub kind: Kind,
    /// Whether it can make text, an array or an object, for which the ceiling must leave room.
    pub builds_values: bool,
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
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
    WindowEnd,
    WindowStart,
}

const ANY: usize = usize::MAX;

const fn function(name: &'static str, least: usize, most: usize, kind: Kind) -> Function {
    Function { name, arity: (least, most), kind, builds_values: true }
}

const fn aggregate(name: &'static str, arguments: usize, aggregate: Aggregate) -> Function {
    function(name, arguments, arguments, Kind::Aggregate(aggregate))
}

/// It takes a start and a reset condition after its own arguments, both or neither.
const fn gated(name: &'static str, arguments: usize, analytic: Analytic) -> Function {
    function(name, arguments, arguments + 2, Kind::Analytic(analytic))
}

const fn float(name: &'static str, apply: fn(f64) -> f64) -> Function {
    flat(function(name, 1, 1, Kind::Float(apply)))
}

/// Marks a function that takes no memory for its result or on the way to it.
const fn flat(function: Function) -> Function {
    Function { builds_values: false, ..function }
}

const fn strict(name: &'static str, least: usize, most: usize, apply: Scalar) -> Function {
    function(name, least, most, Kind::Strict(apply))
}

const fn lenient(name: &'static str, least: usize, most: usize, apply: Scalar) -> Function {
    function(name, least, most, Kind::Lenient(apply))
}

const fn context(name: &'static str, least: usize, most: usize, context: Context) -> Function {
    function(name, least, most, Kind::Context(context))
}

pub static FUNCTIONS: &[Function] = &[
    function("lag", 1, 4, Kind::Analytic(Analytic::Lag)),
    function("lead", 1, 4, Kind::Analytic(Analytic::Lead)),
    function("latest", 1, 2, Kind::Analytic(Analytic::Latest)),
    function("changed_col", 2, 2, Kind::Analytic(Analytic::ChangedCol)),
    function("changed_cols", 3, ANY, Kind::Analytic(Analytic::ChangedCols)),
    function("had_changed", 2, ANY, Kind::Analytic(Analytic::HadChanged)),
    function("counter_step", 1, 3, Kind::Analytic(Analytic::CounterStep)),
    function("deadband", 2, 3, Kind::Analytic(Analytic::Deadband)),
    gated("acc_count", 1, Analytic::Running(Accumulate::Count)),
    gated("acc_sum", 1, Analytic::Running(Accumulate::Sum)),
    gated("acc_avg", 1, Analytic::Running(Accumulate::Avg)),
    gated("acc_min", 1, Analytic::Running(Accumulate::Min)),
    gated("acc_max", 1, Analytic::Running(Accumulate::Max)),
    gated("acc_min_by", 2, Analytic::Running(Accumulate::MinBy)),
    gated("acc_max_by", 2, Analytic::Running(Accumulate::MaxBy)),
    gated("acc_collect", 1, Analytic::Collect),
    gated("acc_distinct_collect", 1, Analytic::DistinctCollect),
    gated("distinct_acc", 1, Analytic::DistinctCollect),
    gated("acc_map_agg", 2, Analytic::MapAgg),
    aggregate("count", 1, Aggregate::Count),
    aggregate("count_if", 1, Aggregate::CountIf),
    aggregate("sum", 1, Aggregate::Sum),
    aggregate("avg", 1, Aggregate::Avg),
    aggregate("min", 1, Aggregate::Min),
    aggregate("max", 1, Aggregate::Max),
    aggregate("first", 1, Aggregate::First { keep_nulls: false }),
    aggregate("last", 1, Aggregate::Last { keep_nulls: false }),
    aggregate("arg_min", 2, Aggregate::ArgMin),
    aggregate("arg_max", 2, Aggregate::ArgMax),
    aggregate("bool_and", 1, Aggregate::BoolAnd),
    aggregate("bool_or", 1, Aggregate::BoolOr),
    aggregate("var_pop", 1, Aggregate::Variance(Spread::Population)),
    aggregate("var", 1, Aggregate::Variance(Spread::Population)),
    aggregate("var_samp", 1, Aggregate::Variance(Spread::Sample)),
    aggregate("vars", 1, Aggregate::Variance(Spread::Sample)),
    aggregate("stddev_pop", 1, Aggregate::Deviation(Spread::Population)),
    aggregate("stddev", 1, Aggregate::Deviation(Spread::Population)),
    aggregate("stddev_samp", 1, Aggregate::Deviation(Spread::Sample)),
    aggregate("stddevs", 1, Aggregate::Deviation(Spread::Sample)),
    aggregate("covar_pop", 2, Aggregate::Covariance(Spread::Population)),
    aggregate("covar_samp", 2, Aggregate::Covariance(Spread::Sample)),
    aggregate("corr", 2, Aggregate::Correlation),
    aggregate("collect", 1, Aggregate::Collect),
    aggregate("merge_agg", 1, Aggregate::Layers),
    aggregate("median", 1, Aggregate::Percentile(0.5)),
    function("last_value", 1, 2, Kind::Tuned(Tuned::LastValue)),
    function("percentile_cont", 2, 2, Kind::Tuned(Tuned::PercentileCont)),
    function("percentile_linear_histogram", 6, 6, Kind::Tuned(Tuned::Histogram)),
    function("approx_count_distinct", 2, 2, Kind::Tuned(Tuned::Distinct)),
    function("approx_quantile", 3, 3, Kind::Tuned(Tuned::Quantile)),
    function("approx_top_k", 3, 3, Kind::Tuned(Tuned::TopK)),
    function("time_in", 1, 1, Kind::OverTime(OverTime::TimeIn)),
    function("time_avg", 1, 1, Kind::OverTime(OverTime::TimeAvg)),
    function("integral", 2, 2, Kind::OverTime(OverTime::Integral)),
    function("increase", 1, 3, Kind::OverTime(OverTime::Increase)),
    flat(strict("abs", 1, 1, math::abs)),
    flat(strict("round", 1, 2, math::round)),
    flat(strict("trunc", 2, 2, math::round)),
    flat(strict("floor", 1, 1, |values, _| math::to_whole(values, f64::floor))),
    flat(strict("ceil", 1, 1, |values, _| math::to_whole(values, f64::ceil))),
    flat(strict("ceiling", 1, 1, |values, _| math::to_whole(values, f64::ceil))),
    flat(strict("power", 2, 2, |values, _| math::of_two(values, f64::powf))),
    flat(strict("pow", 2, 2, |values, _| math::of_two(values, f64::powf))),
    flat(strict("sqrt", 1, 1, |values, _| Ok(Value::float(math::not_negative(&values[0])?.sqrt())))),
    flat(strict("ln", 1, 1, |values, _| Ok(Value::float(math::not_negative(&values[0])?.ln())))),
    flat(strict("log", 1, 2, math::log)),
    flat(strict("mod", 2, 2, math::modulo)),
    flat(strict("sign", 1, 1, math::sign)),
    flat(strict("pi", 0, 0, |_, _| Ok(Value::float(std::f64::consts::PI)))),
    flat(strict("bitand", 2, 2, |values, _| math::of_bits(values, |left, right| left & right))),
    flat(strict("bitor", 2, 2, |values, _| math::of_bits(values, |left, right| left | right))),
    flat(strict("bitxor", 2, 2, |values, _| math::of_bits(values, |left, right| left ^ right))),
    flat(strict("bitnot", 1, 1, math::bitnot)),
    flat(strict("atan2", 2, 2, |values, _| math::of_two(values, f64::atan2))),
    float("exp", f64::exp),
    float("sin", f64::sin),
    float("cos", f64::cos),
    float("tan", f64::tan),
    float("cot", |angle| 1.0 / angle.tan()),
    float("asin", f64::asin),
    float("acos", f64::acos),
    float("atan", f64::atan),
    float("sinh", f64::sinh),
    float("cosh", f64::cosh),
    float("tanh", f64::tanh),
    float("degrees", f64::to_degrees),
    float("radians", f64::to_radians),
    context("rand", 0, 0, Context::Rand),
    lenient("concat", 1, ANY, text::concat),
    strict("lower", 1, 1, text::lower),
    strict("upper", 1, 1, text::upper),
    strict("trim", 1, 1, |values, scratch| text::part(values, scratch, str::trim)),
    strict("ltrim", 1, 1, |values, scratch| text::part(values, scratch, str::trim_start)),
    strict("rtrim", 1, 1, |values, scratch| text::part(values, scratch, str::trim_end)),
    strict("lpad", 2, 2, |values, scratch| text::pad(values, scratch, true)),
    strict("rpad", 2, 2, |values, scratch| text::pad(values, scratch, false)),
    flat(lenient("length", 1, 1, text::length)),
    strict("substring", 2, 3, text::substring),
    lenient("indexof", 2, 2, text::index_of),
    lenient("startswith", 2, 2, |values, _| text::has(values, |text, part| text.starts_with(part))),
    lenient("endswith", 2, 2, |values, _| text::has(values, |text, part| text.ends_with(part))),
    strict("split_value", 3, 3, text::split_value),
    function("regexp_matches", 2, 2, Kind::Regex(pattern::matches)),
    function("regexp_replace", 3, 3, Kind::Regex(pattern::replace)),
    function("regexp_substr", 2, 2, Kind::Regex(pattern::first_match)),
    strict("format", 2, 3, text::format),
    context("cast", 2, 2, Context::Cast),
    flat(lenient("isnull", 1, 1, |values, _| Ok(Value::Bool(values[0].is_null())))),
    context("coalesce", 1, ANY, Context::Coalesce),
    strict("to_json", 1, 1, convert::to_json),
    strict("parse_json", 1, 1, convert::parse_json),
    strict("hex2dec", 1, 1, convert::hex_to_decimal),
    strict("dec2hex", 1, 1, convert::decimal_to_hex),
    flat(lenient("cardinality", 1, 1, collection::cardinality)),
    strict("element_at", 2, 2, |values, _| element(&values[0], &values[1]).cloned()),
    lenient("array_create", 0, ANY, |values, scratch| scratch.keep(values.iter().cloned().collect())),
    lenient("array_contains", 2, 2, collection::contains),
    strict("array_max", 1, 1, |values, _| collection::extreme(values, std::cmp::max)),
    strict("array_min", 1, 1, |values, _| collection::extreme(values, std::cmp::min)),
    lenient("array_join", 2, 3, collection::join),
    lenient("object_construct", 0, ANY, collection::construct),
    strict("object_concat", 2, ANY, |values, scratch| collection::merge(values, scratch)),
    strict("object_pick", 2, ANY, |values, scratch| collection::select(values, scratch, true)),
    strict("erase", 2, ANY, |values, scratch| collection::select(values, scratch, false)),
    strict("keys", 1, 1, collection::keys),
    context("unnest", 1, 1, Context::Unnest),
    flat(strict("tstamp", 0, 0, |_, scratch| Ok(Value::int(scratch.wall_ms())))),
    strict("now", 0, 1, |values, scratch| time::clock(values, scratch, "yyyy-MM-dd HH:mm:ss")),
    strict("current_timestamp", 0, 1, |values, scratch| time::clock(values, scratch, "yyyy-MM-dd HH:mm:ss")),
    strict("current_date", 0, 0, |values, scratch| time::clock(values, scratch, "yyyy-MM-dd")),
    strict("cur_date", 0, 0, |values, scratch| time::clock(values, scratch, "yyyy-MM-dd")),
    strict("current_time", 0, 1, |values, scratch| time::clock(values, scratch, "HH:mm:ss")),
    strict("cur_time", 0, 1, |values, scratch| time::clock(values, scratch, "HH:mm:ss")),
    strict("format_time", 2, 3, time::format_time),
    strict("from_unix_time", 1, 1, time::from_unix_time),
    strict("to_seconds", 1, 1, |values, _| Ok(Value::int(time::instant(&values[0])?.div_euclid(1000)))),
    strict("year", 1, 2, |values, _| time::part(values, |time| time.year().into())),
    strict("month", 1, 2, |values, _| time::part(values, |time| time.month().into())),
    strict("day", 1, 2, |values, _| time::part(values, |time| time.day().into())),
    strict("day_of_month", 1, 2, |values, _| time::part(values, |time| time.day().into())),
    strict("day_of_week", 1, 2, |values, _| {
        time::part(values, |time| time.weekday().to_sunday_zero_offset().into())
    }),
    strict("day_of_year", 1, 2, |values, _| time::part(values, |time| time.day_of_year().into())),
    strict("hour", 1, 2, |values, _| time::part(values, |time| time.hour().into())),
    strict("minute", 1, 2, |values, _| time::part(values, |time| time.minute().into())),
    strict("second", 1, 2, |values, _| time::part(values, |time| time.second().into())),
    strict("microsecond", 1, 2, |values, _| time::part(values, |time| time.subsec_nanosecond() / 1000)),
    strict("day_name", 1, 2, |values, scratch| time::named_part(values, scratch, "EEEE")),
    strict("month_name", 1, 2, |values, scratch| time::named_part(values, scratch, "MMMM")),
    strict("last_day", 1, 2, time::last_day),
    context("event_time", 0, 0, Context::EventTime),
    context("window_start", 0, 0, Context::WindowStart),
    context("window_end", 0, 0, Context::WindowEnd),
    context("current_row", 1, 1, Context::CurrentRow),
    context("meta", 1, 1, Context::Meta),
    context("mqtt", 1, 1, Context::Meta),
    context("rule_id", 0, 0, Context::RuleId),
    context("newuuid", 0, 0, Context::Uuid),
    context("rollup", 2, ANY, Context::Rollup),
    context("threshold", 2, 2, Context::Threshold),
];

/// Turns the layers that `merge_agg` has kept into one object. SQL cannot name it.
pub static MERGE_LAYERS: Function = strict("merge_agg", 1, 1, collection::merge_layers);

/// Functions of eKuiper that weir refuses by name.
pub const UNSUPPORTED: &str = "array_cardinality array_concat array_contains_any array_distinct array_except \
    array_flatten array_intersect array_last_position array_map array_position array_remove array_shuffle array_sort \
    array_union bypass chr compress conv convert_tz crc32 date_calc date_diff decode decompress dedup_trigger \
    deduplicate delay encode extract from_days get_keyed_state inc_avg inc_collect inc_count inc_last_value inc_max \
    inc_merge_agg inc_min inc_sum items json_path_exists json_path_query json_path_query_first kvpair_array_to_obj \
    last_agg_hit_count last_agg_hit_time last_hit_count last_hit_time local_time local_timestamp md5 numbytes \
    obj_to_kvpair_array object object_size percentile_disc props repeat reverse row_number rule_start sequence sha1 \
    sha256 sha384 sha512 values window_trigger zip";

pub fn find(name: &str) -> Option<&'static Function> {
    FUNCTIONS.iter().find(|function| function.name == name)
}
