//! Rules, rollups and the timing of sources, as the planner takes them.

use std::time::Duration;

use super::item::{Item, Parsed, Section, Written};
use crate::diagnostic::{Diagnostic, Located};
use crate::plan::spec::{DEFAULT_MAX_FUTURE_MS, Encoding, RollupSpec, RuleSpec, SourceSpec, Thresholds};
use crate::time::{TimeField, TimeFormat};
use crate::units::GIB;

pub const TIMING_KEYS: &[&str] = &["type", "time_field", "time_format", "time_zone", "max_future"];
pub const RULE_KEYS: &[&str] = &["sql", "memory", "schema", "late_tolerance", "idle_close", "max_wait"];
pub const ROLLUP_KEYS: &[&str] = &[
    "from",
    "target",
    "time",
    "intervals",
    "time_column",
    "value_column",
    "encoding",
    "tolerance",
    "thresholds",
    "by",
    "memory",
];

fn millis(duration: Duration) -> i64 {
    duration.as_millis() as i64
}

/// Up to what a 32-bit process can address.
fn read_cap(item: &Item) -> Parsed<usize> {
    Ok(item.size(1..=2 * GIB)? as usize)
}

fn stream_name(item: &Item) -> Parsed<Located<String>> {
    Ok(Located { value: item.name()?, place: item.key_place.clone() })
}

pub fn read_source(section: &Section, columns: Option<Vec<String>>) -> Parsed<SourceSpec> {
    let mut format = TimeFormat::default();
    for (key, apply) in
        [("time_format", TimeFormat::with_format as fn(_, &str) -> _), ("time_zone", TimeFormat::with_zone)]
    {
        if let Some(item) = section.get(key) {
            format = apply(format, &item.text()?)
                .map_err(|error| Diagnostic { place: Some(item.place.clone()), ..error })?;
        }
    }
    let name = section.optional("time_field", Item::nonempty_text)?;
    if name.is_none() {
        section.refuse(&["time_format", "time_zone", "max_future"], "needs a `time_field`")?;
    }
    Ok(SourceSpec {
        name: stream_name(section.item)?,
        time_field: name.map(|name| TimeField { name: name.as_str().into(), format }),
        max_future_ms: section.optional("max_future", Item::duration)?.map_or(DEFAULT_MAX_FUTURE_MS, millis),
        columns,
    })
}

pub fn read_rule(item: &Item) -> Parsed<RuleSpec> {
    let section = item.section(&[RULE_KEYS])?;
    let defaults = RuleSpec::new(stream_name(item)?, section.need("sql")?.located()?);
    let read_idle_close = |item: &Item| match item.value {
        Written::Flag(closes) => Ok(closes.then_some(0)),
        _ => item.duration().map(millis).map(Some),
    };
    let read_schema = |item: &Item| {
        let column = |entry: &Item| {
            Ok((Located { value: entry.key.clone(), place: entry.key_place.clone() }, entry.located()?))
        };
        Ok(Located {
            value: item.entries()?.iter().map(column).collect::<Parsed<_>>()?,
            place: item.key_place.clone(),
        })
    };
    Ok(RuleSpec {
        memory_bytes: section.or("memory", defaults.memory_bytes, read_cap)?,
        schema: section.optional("schema", read_schema)?,
        late_tolerance_ms: section
            .optional("late_tolerance", Item::duration)?
            .map_or(defaults.late_tolerance_ms, millis),
        idle_close_ms: section.or("idle_close", None, read_idle_close)?,
        max_wait_ms: section.optional("max_wait", Item::period)?.map(millis),
        ..defaults
    })
}

pub fn read_rollups(item: &Item) -> Parsed<Vec<RollupSpec>> {
    match item.value {
        Written::List(_) => item.list(read_rollup),
        _ => Err(item
            .key_place
            .error("each rollup starts with [[rollup]], in double brackets and without a name")),
    }
}

fn read_rollup(item: &Item) -> Parsed<RollupSpec> {
    let section = item.section(&[ROLLUP_KEYS])?;
    let defaults = RollupSpec::new(section.need("from")?.located()?);
    let encodings = [("none", Encoding::None), ("bounds", Encoding::Bounds), ("arle", Encoding::Arle)];
    let read_percentage = |item: &Item| {
        let number = item.word().trim_end_matches('%').trim_end().parse().ok();
        number
            .filter(|number| (0.0..=100.0).contains(number))
            .ok_or_else(|| item.wrong("a percentage from 0 to 100"))
    };
    Ok(RollupSpec {
        target: section.optional("target", Item::located)?,
        interval_ms: section.optional("time", Item::period)?.map_or(defaults.interval_ms, millis),
        intervals: section.or("intervals", defaults.intervals, |item| item.integer(1..=1_000_000))?,
        time_column: section.or("time_column", defaults.time_column, Item::nonempty_text)?,
        value_column: section.or("value_column", defaults.value_column, Item::nonempty_text)?,
        encoding: section.or("encoding", defaults.encoding, |item| item.choice(&encodings))?,
        tolerance: section.or("tolerance", defaults.tolerance, read_percentage)?,
        thresholds: section.or("thresholds", defaults.thresholds, read_thresholds)?,
        by: section.or("by", defaults.by, |item| item.list(Item::nonempty_text))?,
        memory_bytes: section.or("memory", defaults.memory_bytes, read_cap)?,
        from: defaults.from,
    })
}

fn read_thresholds(item: &Item) -> Parsed<Thresholds> {
    let section = item.section(&[&["min", "max", "avg", "count"]])?;
    let limit = |key| section.optional(key, |item| Ok(item.decimal()?.nearest()));
    let (min, max) = (limit("min")?, limit("max")?);
    if min.zip(max).is_some_and(|(min, max)| min > max) {
        return Err(item.place.error("`min` is above `max`, so every value would be a breach"));
    }
    Ok(Thresholds { min, max, avg: limit("avg")?, count: limit("count")? })
}
