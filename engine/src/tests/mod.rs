//! Tests of the engine as a whole: SQL and rows in, rows out.

mod alarms;
mod allocation;
mod calendars;
mod cases;
mod clocks;
mod dialect;
mod docs;
mod filters;
mod lead;
mod limits;
mod rollups;
mod saved;
mod sources;
mod streams;
mod timers;
mod windows;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use serde_json::Value as Json;

use crate::config::document;
use crate::config::item::{Item, Parsed};
use crate::diagnostic::{Located, SourceText};
use crate::nodes::rule::plan::RulePlan;
use crate::nodes::rule::query;
use crate::plan::Plan;
use crate::plan::spec::{SinkSpec, SourceSpec, Spec, argument};
use crate::report::{StreamCounters, StreamId};
use crate::run::{Engine, Output, Record, Stamp};
use crate::saved::journal::Replay;
use crate::time::{Now, TimeField};
use crate::value::columns::Columns;
use crate::value::{Row, Text};
use crate::{json, nodes};

/// How a test interrupts the engine after every call.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Restarts {
    Never,
    /// From a snapshot and whatever journal the engine chose to write.
    FromJournal,
    FromSnapshot,
}

const EVERY_WAY: [Restarts; 3] = [Restarts::Never, Restarts::FromJournal, Restarts::FromSnapshot];

#[derive(Default)]
struct Collected(Vec<(StreamId, i64, Json)>);

impl Output for Collected {
    fn row(&mut self, stream: StreamId, stamp: Stamp, row: &Row) {
        let mut text = Vec::new();
        json::write_row(&mut text, row);
        self.0.push((stream, stamp.ms, serde_json::from_slice(&text).unwrap()));
    }

    fn trouble(&mut self, _: StreamId, _: &dyn std::fmt::Display) {}
}

struct Rig {
    plan: Arc<Plan>,
    engine: Engine,
    restarts: Restarts,
    /// For each stream, its snapshot and then its journal.
    store: BTreeMap<String, Vec<Vec<u8>>>,
    out: Collected,
    now: Now,
}

fn plan_query(
    sql: &str,
    time_field: Option<&str>,
    tolerance_ms: i64,
    memory_bytes: usize,
) -> Result<Plan, String> {
    let time_field = time_field.map(|name| TimeField { name: name.into(), format: Default::default() });
    query::plan(argument("query", sql), time_field, Vec::new(), |rule| {
        rule.late_tolerance_ms = tolerance_ms;
        rule.memory_bytes = memory_bytes;
    })
    .map_err(|error| error.to_string())
}

/// A config with the source `s` in arrival time and the source `e` in event time.
fn plan_config(tables: &str) -> Result<Plan, String> {
    plan_text(&format!("[source.s]\n[source.e]\ntime_field = 'ts'\nmax_future = '999d'\n{tables}"))
}

fn plan_text(text: &str) -> Result<Plan, String> {
    read_spec(text).and_then(|spec| Plan::new(&spec)).map_err(|error| error.to_string())
}

/// The engine's part of a config. Links are left out, and every sink is taken for the same history.
fn read_spec(text: &str) -> Parsed<Spec> {
    let root = document::parse(SourceText { name: "weir.toml".into(), text: text.into() })?;
    let kinds: Vec<_> = nodes::KINDS.iter().map(|kind| kind.table).collect();
    let root = root.section(&[&kinds, &["agent", "vars", "broker", "source", "sink"]])?;
    let mut spec = Spec { nodes: nodes::read(&root, &mut InlineFiles)?, ..Spec::default() };
    for item in root.or("vars", &[][..], Item::entries)? {
        spec.variables.insert(item.key.clone(), item.scalar()?);
    }
    for item in root.or("source", &[][..], Item::named)? {
        let section = item.section(&[SourceSpec::KEYS, &["broker", "topic"]])?;
        spec.sources.push(SourceSpec::read(&section, None)?);
    }
    for item in root.or("sink", &[][..], Item::named)? {
        let from = item.entries()?.iter().find(|entry| entry.key == "from").unwrap().list(Item::located)?;
        spec.sinks.push(SinkSpec { name: item.key.clone(), from, retention: Some((1, 1)) });
    }
    Ok(spec)
}

/// Takes a file's name for its content, a JSON array of rows.
struct InlineFiles;

impl nodes::RowFiles for InlineFiles {
    fn read(
        &mut self,
        file: &Located<String>,
        _: &[Text],
        _: usize,
        each: &mut nodes::EachRow,
    ) -> Parsed<Vec<Text>> {
        let rows = json::parse(&file.value).unwrap();
        for (line, row) in (1..).zip(rows.need_array().unwrap().iter()) {
            each(line, row.need_object().unwrap())?;
        }
        Ok(Vec::new())
    }
}

fn rule(name: &str, sql: &str) -> String {
    format!("[rule.{name}]\nsql = \"{sql}\"\n")
}

fn feed(rig: &mut Rig, source: &str, rows: &[(i64, Json)]) {
    for (arrival, row) in rows {
        rig.wait_until(*arrival);
        rig.push(source, row);
    }
}

impl Rig {
    fn new(plan: Plan, restarts: Restarts) -> Rig {
        let plan = Arc::new(plan);
        let (engine, now) = (Engine::new(plan.clone(), 1), Now::virtual_at(0));
        Rig { plan, engine, restarts, store: BTreeMap::new(), out: Collected::default(), now }
    }

    fn query(sql: &str, time_field: Option<&str>, restarts: Restarts) -> Rig {
        Rig::new(plan_query(sql, time_field, 0, 64 << 20).unwrap_or_else(|error| panic!("{error}")), restarts)
    }

    fn config(tables: &str, restarts: Restarts) -> Rig {
        Rig::new(plan_config(tables).unwrap_or_else(|error| panic!("{error}")), restarts)
    }

    fn id(&self, stream: &str) -> StreamId {
        self.plan.stream(stream).unwrap()
    }

    fn push(&mut self, source: &str, text: impl ToString) {
        let (mut row, source) = (Row::new(), self.id(source));
        let columns: &Columns = &self.plan.streams()[source].columns;
        json::decode_object(text.to_string(), columns, &mut row).unwrap();
        self.engine.push(source, &row, None, self.now, &mut self.out);
        self.interrupt();
    }

    /// Lets time pass as the agent does: it wakes only at the deadlines that the engine names.
    fn wait_until(&mut self, wall_ms: i64) {
        for _ in 0..10_000 {
            let wait = self
                .engine
                .next_deadline_ms(self.now)
                .map(|wait| wait as i64)
                .filter(|wait| self.now.wall_ms + wait <= wall_ms);
            let elapsed = wait.unwrap_or(wall_ms - self.now.wall_ms);
            self.now = Now {
                wall_ms: self.now.wall_ms + elapsed,
                monotonic_ms: self.now.monotonic_ms + elapsed,
                ..self.now
            };
            if wait.is_none() {
                return;
            }
            self.engine.tick(self.now, &mut self.out);
        }
        panic!("a timer stays due, so the agent would spin");
    }

    fn step_clock(&mut self, wall_ms: i64) {
        self.now.wall_ms = wall_ms;
        self.engine.realign(self.now, &mut self.out);
        self.interrupt();
    }

    /// Returns the bytes written.
    fn save(&mut self, whole: bool) -> usize {
        let mut written = 0;
        let Ok(()) = self.engine.save::<Infallible>(whole, &mut |id, record| {
            let stored = self.store.entry(id.stream.into()).or_default();
            let (Record::Snapshot(bytes) | Record::Journal(bytes)) = record;
            if let Record::Snapshot(_) = record {
                stored.clear();
            }
            stored.push(bytes.into());
            written += bytes.len();
            Ok(())
        });
        written
    }

    fn interrupt(&mut self) {
        if self.restarts == Restarts::Never {
            return;
        }
        self.save(self.restarts == Restarts::FromSnapshot);
        self.restart();
    }

    fn restart(&mut self) {
        let mut engine = Engine::new(self.plan.clone(), 1);
        for (stream, records) in &self.store {
            engine.restore(stream, Record::Snapshot(&records[0])).unwrap();
            for record in &records[1..] {
                assert_eq!(engine.restore(stream, Record::Journal(record)), Ok(Replay::Same));
            }
            assert_eq!(engine.state_bytes(self.id(stream)), self.engine.state_bytes(self.id(stream)));
        }
        engine.inherit(|stream| Some(self.counters(stream)));
        engine.tick(self.now, &mut self.out);
        self.engine = engine;
    }

    fn counters(&self, stream: &str) -> StreamCounters {
        self.engine.counters(self.id(stream))
    }

    fn timed_rows(&self, stream: &str) -> Vec<(i64, Json)> {
        self.out
            .0
            .iter()
            .filter(|(id, ..)| *id == self.id(stream))
            .map(|(_, ms, row)| (*ms, row.clone()))
            .collect()
    }

    fn rows(&self, stream: &str) -> Vec<Json> {
        self.timed_rows(stream).into_iter().map(|(_, row)| row).collect()
    }

    fn finish(&mut self) {
        self.engine.finish(self.now, &mut self.out);
    }

    /// Runs a query to the end of its input.
    fn answer(&mut self, input: &[Json]) -> Vec<Json> {
        input.iter().for_each(|row| self.push("input", row));
        self.finish();
        self.rows("query")
    }
}

/// Integers must be equal, and other numbers within `tolerance` of each other, relatively.
fn same(got: &Json, want: &Json, tolerance: f64) -> bool {
    match (got, want) {
        (Json::Object(got), Json::Object(want)) => {
            got.len() == want.len()
                && want.iter().all(|(key, want)| got.get(key).is_some_and(|got| same(got, want, tolerance)))
        }
        (Json::Array(got), Json::Array(want)) => {
            got.len() == want.len() && got.iter().zip(want).all(|(got, want)| same(got, want, tolerance))
        }
        (Json::Number(got), Json::Number(want)) if tolerance > 1e-9 || got.is_f64() || want.is_f64() => {
            let (got, want) = (got.as_f64().unwrap(), want.as_f64().unwrap());
            (got - want).abs() <= (tolerance * want.abs()).max(1e-12)
        }
        _ => got == want,
    }
}

/// As they are output: without null columns, and without rows that have none left.
fn tidy(rows: &[Json]) -> Vec<Json> {
    let columns = |row: &Json| {
        row.as_object().unwrap().clone().into_iter().filter(|(_, value)| !value.is_null()).collect()
    };
    rows.iter().map(columns).filter(|row: &serde_json::Map<_, _>| !row.is_empty()).map(Json::Object).collect()
}

#[track_caller]
fn assert_rows(got: &[Json], want: &[Json], context: impl std::fmt::Display) {
    let want = tidy(want);
    let at = got
        .iter()
        .zip(&want)
        .position(|(got, want)| !same(got, want, 1e-9))
        .unwrap_or(got.len().min(want.len()));
    assert!(
        at == got.len() && at == want.len(),
        "{context}\nrow {at}: got {:?}, want {:?}",
        got.get(at),
        want.get(at)
    );
}
