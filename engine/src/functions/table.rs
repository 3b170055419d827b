//! Every function, in one table that serves the planner, its hints and the check of the docs.

use weir_core::aggregate::{Aggregate, Spread};
use weir_core::analytic::Accumulate;

use super::{
    ANY, Analytic, Arity, Check, Context, Derived, Function, Gives, Hit, Kind, Outcome, OverTime, Run,
    Scalar, Tuned, array, bytes, collection, convert, element, json_path, math, object, pattern, text, time,
};
use crate::value::Value;

impl Function {
    const fn gives(self, gives: Gives) -> Function {
        Function { gives, ..self }
    }

    const fn zoned(self) -> Function {
        Function { takes_zone: true, ..self }
    }

    const fn checks(self, argument: usize, test: fn(&Value) -> Outcome<()>) -> Function {
        Function { check: Some(Check { argument, test, only_warns: false }), ..self }
    }

    const fn warns(self, argument: usize, test: fn(&Value) -> Outcome<()>) -> Function {
        Function { check: Some(Check { argument, test, only_warns: true }), ..self }
    }
}

const fn function(name: &'static str, least: usize, most: usize, kind: Kind) -> Function {
    let arity = Arity::Between { least, most };
    Function {
        name,
        arity,
        kind,
        builds_values: true,
        gives: Gives::Anything,
        takes_zone: false,
        check: None,
    }
}

const fn aggregate(name: &'static str, arguments: usize, aggregate: Aggregate) -> Function {
    function(name, arguments, arguments, Kind::Aggregate(aggregate))
}

const fn gated(name: &'static str, arguments: usize, analytic: Analytic) -> Function {
    Function { arity: Arity::Gated(arguments), ..function(name, 0, 0, Kind::Analytic(analytic)) }
}

const fn float(name: &'static str, apply: fn(f64) -> f64) -> Function {
    flat(function(name, 1, 1, Kind::Float(apply)))
}

/// Marks a function that takes no memory for its result or on the way to it.
pub const fn flat(function: Function) -> Function {
    Function { builds_values: false, ..function }
}

pub const fn strict(name: &'static str, least: usize, most: usize, apply: Scalar) -> Function {
    function(name, least, most, Kind::Strict(apply))
}

pub const fn lenient(name: &'static str, least: usize, most: usize, apply: Scalar) -> Function {
    function(name, least, most, Kind::Lenient(apply))
}

pub(super) const fn context(name: &'static str, least: usize, most: usize, context: Context) -> Function {
    function(name, least, most, Kind::Context(context))
}

const fn of_path(name: &'static str, apply: Scalar) -> Function {
    strict(name, 2, 2, apply).checks(1, |path| json_path::parse(path).map(drop))
}

const fn derived(name: &'static str, arguments: usize, derived: Derived) -> Function {
    function(name, arguments, arguments, Kind::Derived(derived))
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
    function("inc_count", 1, 1, Kind::Analytic(Analytic::Running(Accumulate::Count))),
    function("inc_sum", 1, 1, Kind::Analytic(Analytic::Running(Accumulate::Sum))),
    function("inc_avg", 1, 1, Kind::Analytic(Analytic::Running(Accumulate::Avg))),
    function("inc_min", 1, 1, Kind::Analytic(Analytic::Running(Accumulate::Min))),
    function("inc_max", 1, 1, Kind::Analytic(Analytic::Running(Accumulate::Max))),
    function("inc_collect", 1, 1, Kind::Analytic(Analytic::Collect)),
    derived("inc_last_value", 2, Derived::RunningLast),
    derived("inc_merge_agg", 1, Derived::RunningMerge),
    derived("last_hit_count", 0, Derived::LastHit(Hit::Count)),
    derived("last_hit_time", 0, Derived::LastHit(Hit::Time)),
    derived("last_agg_hit_count", 0, Derived::LastResultHit(Hit::Count)),
    derived("last_agg_hit_time", 0, Derived::LastResultHit(Hit::Time)),
    function("change_to", 1, 3, Kind::Derived(Derived::Run(Run::ChangeTo))),
    function("change_capture", 2, 4, Kind::Derived(Derived::Run(Run::ChangeCapture))),
    derived("consecutive_count", 1, Derived::Run(Run::Count)),
    derived("consecutive_start", 2, Derived::Run(Run::Start)),
    derived("delay", 2, Derived::Delay),
    derived("row_number", 0, Derived::RowNumber),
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
    function("percentile", 2, 2, Kind::Tuned(Tuned::PercentileCont)),
    function("percentile_cont", 2, 2, Kind::Tuned(Tuned::PercentileCont)),
    derived("percentile_disc", 2, Derived::PercentileDisc),
    derived("deduplicate", 2, Derived::Deduplicate),
    function("percentile_linear_histogram", 6, 6, Kind::Tuned(Tuned::Histogram)),
    function("approx_count_distinct", 2, 2, Kind::Tuned(Tuned::Distinct)),
    function("approx_quantile", 3, 3, Kind::Tuned(Tuned::Quantile)),
    function("approx_top_k", 3, 3, Kind::Tuned(Tuned::TopK)),
    function("time_in", 1, 1, Kind::OverTime(OverTime::TimeIn)),
    function("time_avg", 1, 1, Kind::OverTime(OverTime::TimeAvg)),
    function("integral", 2, 2, Kind::OverTime(OverTime::Integral)),
    function("increase", 1, 3, Kind::OverTime(OverTime::Increase)),
    flat(strict("abs", 1, 1, math::abs)).gives(Gives::SameType),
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
    flat(strict("sign", 1, 1, math::sign)).gives(Gives::Int),
    flat(strict("pi", 0, 0, |_, _| Ok(Value::float(std::f64::consts::PI)))),
    flat(strict("bitand", 2, 2, |values, _| math::of_bits(values, |left, right| left & right)))
        .gives(Gives::Int),
    flat(strict("bitor", 2, 2, |values, _| math::of_bits(values, |left, right| left | right)))
        .gives(Gives::Int),
    flat(strict("bitxor", 2, 2, |values, _| math::of_bits(values, |left, right| left ^ right)))
        .gives(Gives::Int),
    flat(strict("bitnot", 1, 1, math::bitnot)).gives(Gives::Int),
    flat(strict("atan2", 2, 2, |values, _| math::of_two(values, f64::atan2))),
    flat(lenient("greatest", 1, ANY, |values, _| collection::extreme_argument(values, std::cmp::max))),
    flat(lenient("least", 1, ANY, |values, _| collection::extreme_argument(values, std::cmp::min))),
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
    flat(lenient("length", 1, 1, text::length)).gives(Gives::Size),
    strict("substring", 2, 3, text::substring),
    lenient("indexof", 2, 2, text::index_of).gives(Gives::Int),
    lenient("startswith", 2, 2, |values, _| text::has(values, |text, part| text.starts_with(part))),
    lenient("endswith", 2, 2, |values, _| text::has(values, |text, part| text.ends_with(part))),
    strict("split_value", 3, 3, text::split_value),
    lenient("numbytes", 1, 1, text::byte_length).gives(Gives::Int),
    strict("reverse", 1, 1, text::reverse),
    strict("chr", 1, 1, text::character),
    function("regexp_matches", 2, 2, Kind::Regex(pattern::matches)).gives(Gives::Truth),
    function("regexp_replace", 3, 3, Kind::Regex(pattern::replace)),
    function("regexp_substr", 2, 2, Kind::Regex(pattern::first_match)),
    function("regexp_substring", 2, 2, Kind::Regex(pattern::first_match)),
    strict("format", 2, 3, text::format).warns(2, |name| text::locale(name).map(drop)),
    context("cast", 2, 2, Context::Cast),
    flat(lenient("isnull", 1, 1, |values, _| Ok(Value::Bool(values[0].is_null())))),
    context("coalesce", 1, ANY, Context::Coalesce),
    strict("to_json", 1, 1, convert::to_json),
    strict("parse_json", 1, 1, convert::parse_json),
    strict("hex2dec", 1, 1, convert::hex_to_decimal).gives(Gives::Int),
    strict("dec2hex", 1, 1, convert::decimal_to_hex),
    strict("conv", 3, 3, convert::change_base),
    flat(lenient("bypass", 1, ANY, |values, _| Ok(values[0].clone()))),
    strict("encode", 2, 2, bytes::encode).checks(1, bytes::scheme),
    strict("decode", 2, 2, bytes::decode).checks(1, bytes::scheme),
    strict("from_base64", 1, 1, bytes::from_base64),
    flat(strict("unpack", 3, 3, bytes::unpack)).checks(2, |name| bytes::Packing::named(name).map(drop)),
    strict("crc32", 1, 1, bytes::crc32),
    strict("md5", 1, 1, bytes::hash::<md5::Md5>),
    strict("sha1", 1, 1, bytes::hash::<sha1::Sha1>),
    strict("sha256", 1, 1, bytes::hash::<sha2::Sha256>),
    strict("sha384", 1, 1, bytes::hash::<sha2::Sha384>),
    strict("sha512", 1, 1, bytes::hash::<sha2::Sha512>),
    flat(lenient("cardinality", 1, 1, collection::cardinality)).gives(Gives::Size),
    strict("element_at", 2, 2, |values, _| element(&values[0], &values[1]).cloned()),
    lenient("array_create", 0, ANY, |values, scratch| scratch.keep(values.iter().cloned().collect())),
    lenient("array_contains", 2, 2, collection::contains),
    strict("array_max", 1, 1, |values, _| collection::extreme_element(values, std::cmp::max)),
    strict("array_min", 1, 1, |values, _| collection::extreme_element(values, std::cmp::min)),
    lenient("array_join", 2, 3, collection::join),
    flat(lenient("array_cardinality", 1, 1, array::count_present)).gives(Gives::Int),
    flat(lenient("array_position", 2, 2, array::first_position)).gives(Gives::Int),
    flat(lenient("array_last_position", 2, 2, array::last_position)).gives(Gives::Int),
    lenient("array_positions", 2, 2, array::positions),
    flat(strict("array_avg", 1, 1, array::average)),
    lenient("array_remove", 2, 2, array::remove),
    strict("array_contains_any", 2, 2, array::contains_any).gives(Gives::Truth),
    strict("array_intersect", 2, 2, array::intersect),
    lenient("array_union", 2, 2, array::union),
    lenient("array_except", 2, 2, array::except),
    strict("array_distinct", 1, 1, array::union),
    lenient("array_concat", 1, ANY, array::concat),
    strict("array_flatten", 1, 1, array::flatten),
    strict("array_sort", 1, 1, array::sort),
    derived("array_shuffle", 1, Derived::Shuffle),
    strict("array_map", 2, 2, array::map).checks(0, |name| array::mapper(name).map(drop)),
    strict("repeat", 2, 2, array::repeat),
    strict("sequence", 2, 3, array::sequence),
    Function { arity: Arity::Pairs, ..lenient("object_construct", 0, 0, object::construct) },
    strict("object_concat", 2, ANY, |values, scratch| object::merge(values, scratch)),
    strict("object_pick", 2, ANY, object::pick),
    strict("erase", 2, ANY, object::erase),
    strict("keys", 1, 1, object::keys),
    strict("values", 1, 1, object::values),
    strict("items", 1, 1, object::items),
    strict("object", 2, 2, object::of_keys_and_values),
    strict("zip", 1, 1, object::zip),
    flat(lenient("object_size", 1, 1, object::size)).gives(Gives::Int),
    strict("obj_to_kvpair_array", 1, 1, object::entries),
    strict("kvpair_array_to_obj", 1, 1, object::of_entries),
    of_path("json_path_query", json_path::query),
    of_path("json_path_query_first", json_path::query_first),
    of_path("json_path_exists", json_path::exists).gives(Gives::Truth),
    derived("extract", 1, Derived::Extract),
    context("unnest", 1, 1, Context::Unnest),
    flat(strict("tstamp", 0, 0, |_, scratch| Ok(Value::int(scratch.wall_ms())))),
    strict("now", 0, 1, |values, scratch| time::clock(values, scratch, "yyyy-MM-dd HH:mm:ss")),
    strict("current_timestamp", 0, 1, |values, scratch| time::clock(values, scratch, "yyyy-MM-dd HH:mm:ss")),
    strict("local_time", 0, 1, |values, scratch| time::clock(values, scratch, "yyyy-MM-dd HH:mm:ss")),
    strict("local_timestamp", 0, 1, |values, scratch| time::clock(values, scratch, "yyyy-MM-dd HH:mm:ss")),
    strict("current_date", 0, 0, |values, scratch| time::clock(values, scratch, "yyyy-MM-dd")),
    strict("cur_date", 0, 0, |values, scratch| time::clock(values, scratch, "yyyy-MM-dd")),
    strict("current_time", 0, 1, |values, scratch| time::clock(values, scratch, "HH:mm:ss")),
    strict("cur_time", 0, 1, |values, scratch| time::clock(values, scratch, "HH:mm:ss")),
    strict("format_time", 2, 3, time::format_time).zoned(),
    strict("from_unix_time", 1, 1, time::from_unix_time),
    strict("from_days", 1, 1, time::from_days),
    strict("convert_tz", 2, 2, time::in_zone)
        .gives(Gives::ZonedTime)
        .checks(1, |name| time::zone(name).map(drop)),
    strict("date_calc", 2, 3, time::shifted).zoned().checks(1, |text| time::duration(text).map(drop)),
    strict("date_diff", 2, 2, time::difference),
    strict("to_seconds", 1, 1, |values, _| Ok(Value::int(time::instant(&values[0])?.div_euclid(1000)))),
    strict("year", 1, 2, |values, _| time::part(values, |time| time.year().into())).zoned().gives(Gives::Int),
    strict("month", 1, 2, |values, _| time::part(values, |time| time.month().into()))
        .zoned()
        .gives(Gives::Int),
    strict("day", 1, 2, |values, _| time::part(values, |time| time.day().into())).zoned().gives(Gives::Int),
    strict("day_of_month", 1, 2, |values, _| time::part(values, |time| time.day().into()))
        .zoned()
        .gives(Gives::Int),
    strict("day_of_week", 1, 2, |values, _| {
        time::part(values, |time| time.weekday().to_sunday_zero_offset().into())
    })
    .zoned()
    .gives(Gives::Int),
    strict("day_of_year", 1, 2, |values, _| time::part(values, |time| time.day_of_year().into()))
        .zoned()
        .gives(Gives::Int),
    strict("hour", 1, 2, |values, _| time::part(values, |time| time.hour().into())).zoned().gives(Gives::Int),
    strict("minute", 1, 2, |values, _| time::part(values, |time| time.minute().into()))
        .zoned()
        .gives(Gives::Int),
    strict("second", 1, 2, |values, _| time::part(values, |time| time.second().into()))
        .zoned()
        .gives(Gives::Int),
    strict("microsecond", 1, 2, |values, _| time::part(values, |time| time.subsec_nanosecond() / 1000))
        .zoned()
        .gives(Gives::Int),
    strict("day_name", 1, 2, |values, scratch| time::named_part(values, scratch, "EEEE")).zoned(),
    strict("month_name", 1, 2, |values, scratch| time::named_part(values, scratch, "MMMM")).zoned(),
    strict("last_day", 1, 2, time::last_day).zoned(),
    context("event_time", 0, 0, Context::EventTime),
    context("window_start", 0, 0, Context::WindowStart),
    context("window_end", 0, 0, Context::WindowEnd),
    derived("window_trigger", 0, Derived::WindowTrigger),
    context("current_row", 1, 1, Context::CurrentRow),
    context("meta", 1, 1, Context::Meta),
    context("mqtt", 1, 1, Context::Meta),
    context("rule_id", 0, 0, Context::RuleId),
    derived("rule_start", 0, Derived::RuleStart),
    context("newuuid", 0, 0, Context::Uuid),
    context("rollup", 2, ANY, Context::Rollup),
    context("threshold", 2, 2, Context::Threshold),
];

/// Functions of eKuiper that weir refuses by name, each with what to use instead.
pub const UNSUPPORTED: [(&str, &str); 5] = [
    ("compress", "weir's SQL has no compression"),
    ("decompress", "weir's SQL has no compression"),
    ("get_keyed_state", "it reads eKuiper's store; keep the values in a table"),
    ("props", "it reads eKuiper's settings; write the value into the query"),
    ("dedup_trigger", "to hold a trigger off, compare its time with last_hit_time()"),
];
