//! A rollup as the config defines it.

use std::sync::Arc;

use weir_core::interval::Thresholds;

use super::RollupPlan;
use crate::config::item::{DEFAULT_CAP_BYTES, Item, Parsed, Written};
use crate::diagnostic::{Diagnostic, Located};
use crate::nodes::{Definitions, Kind, RowFiles};
use crate::plan::spec::{Declaration, Definition, is_pattern, matches_pattern};
use crate::plan::{NodePlan, Planner, Stream, empty_pattern};
use crate::report::{RollupEncoding, StreamKind};

pub const KIND: Kind = Kind {
    table: "rollup",
    keys: &[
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
    ],
    read: read_all,
};

const ENCODINGS: [(&str, RollupEncoding); 3] =
    [("none", RollupEncoding::None), ("bounds", RollupEncoding::Bounds), ("arle", RollupEncoding::Arle)];

#[derive(Clone)]
pub struct RollupSpec {
    /// A stream or a pattern.
    pub from: Located<String>,
    /// The streams that another rollup of the same column names. A pattern leaves them out.
    taken: Vec<String>,
    target: Option<Located<String>>,
    /// Above zero.
    pub interval_ms: i64,
    /// Above zero.
    pub intervals: usize,
    pub time_column: String,
    pub value_column: String,
    pub encoding: RollupEncoding,
    /// A percentage from 0 to 100.
    pub tolerance: f64,
    pub thresholds: Thresholds,
    pub by: Vec<String>,
    pub memory_bytes: usize,
}

fn read_all(item: &Item, _: &mut dyn RowFiles) -> Parsed<Definitions> {
    if !matches!(item.value, Written::List(_)) {
        return Err(item
            .key_place
            .error("each rollup starts with [[rollup]], in double brackets and without a name"));
    }
    let all = item.list(read)?;
    let mut definitions = Definitions::new();
    for mut rollup in all.iter().cloned() {
        if is_pattern(&rollup.from.value) {
            let rivals = all.iter().filter(|other| other.value_column == rollup.value_column);
            rollup.taken = rivals.map(|other| other.from.value.clone()).collect();
        }
        definitions.push(Arc::new(rollup));
    }
    Ok(definitions)
}

fn read(item: &Item) -> Parsed<RollupSpec> {
    let section = item.section(&[KIND.keys])?;
    Ok(RollupSpec {
        from: section.need("from")?.located()?,
        taken: Vec::new(),
        target: section.optional("target", Item::located)?,
        interval_ms: section.or("time", 60_000, Item::period_ms)?,
        intervals: section.or("intervals", 10, |item| item.integer(1..=1_000_000))?,
        time_column: section.or("time_column", "timestamp".into(), Item::nonempty_text)?,
        value_column: section.or("value_column", "value".into(), Item::nonempty_text)?,
        encoding: section.or("encoding", RollupEncoding::None, |item| item.choice(&ENCODINGS))?,
        tolerance: section.or("tolerance", 0.0, read_percentage)?,
        thresholds: section.or("thresholds", Thresholds::default(), read_thresholds)?,
        by: section.or("by", Vec::new(), |item| item.list(Item::nonempty_text))?,
        memory_bytes: section.or("memory", DEFAULT_CAP_BYTES, Item::cap)?,
    })
}

fn read_percentage(item: &Item) -> Parsed<f64> {
    match item.word().trim_end_matches('%').trim_end().parse() {
        Ok(number @ 0.0..=100.0) => Ok(number),
        _ => Err(item.wrong("a percentage from 0 to 100")),
    }
}

fn read_thresholds(item: &Item) -> Parsed<Thresholds> {
    let section = item.section(&[&["min", "max", "avg", "count"]])?;
    let limit = |key| section.optional(key, |item| Ok(item.decimal()?.nearest()));
    let thresholds =
        Thresholds { min: limit("min")?, max: limit("max")?, avg: limit("avg")?, count: limit("count")? };
    if thresholds.min.zip(thresholds.max).is_some_and(|(min, max)| min > max) {
        return Err(item.place.error("`min` is above `max`, so every value would be a breach"));
    }
    Ok(thresholds)
}

impl RollupSpec {
    fn declaration(&self, input: &str) -> Parsed<Declaration> {
        let name = match (&self.target, self.encoding) {
            (Some(target), _) if is_pattern(&self.from.value) && !target.value.contains("{stream}") => {
                return Err(target
                    .place
                    .error("with a pattern in `from`, the target must contain `{stream}`"));
            }
            (Some(target), _) => target.value.replace("{stream}", input),
            (None, RollupEncoding::Bounds) => format!("bounds_{input}"),
            (None, RollupEncoding::Arle) => format!("arle_{input}"),
            (None, RollupEncoding::None) => format!("{input}_{}", self.value_column),
        };
        Ok(Declaration {
            name: Located { value: name, place: self.target.as_ref().unwrap_or(&self.from).place.clone() },
            kind: StreamKind::Rollup,
            from: vec![Located { value: input.into(), place: self.from.place.clone() }],
            joins: Vec::new(),
        })
    }
}

impl Definition for RollupSpec {
    fn declare(&self, earlier: &[String], warnings: &mut Vec<Diagnostic>) -> Parsed<Vec<Declaration>> {
        if !is_pattern(&self.from.value) {
            return Ok(vec![self.declaration(&self.from.value)?]);
        }
        let mut matches = earlier.iter().filter(|name| matches_pattern(&self.from.value, name)).peekable();
        if matches.peek().is_none() {
            warnings.push(empty_pattern(&self.from));
        }
        matches.filter(|name| !self.taken.contains(name)).map(|name| self.declaration(name)).collect()
    }

    fn plan(&self, stream: &mut Stream, planner: &mut Planner) -> Parsed<Arc<dyn NodePlan>> {
        Ok(Arc::new(RollupPlan::new(self, stream, planner)?))
    }
}
