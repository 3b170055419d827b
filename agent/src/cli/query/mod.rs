//! `weir query`.

mod printer;
mod tables;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use weir_engine::diagnostic::{Diagnostic, Located, printable};
use weir_engine::nodes::rule::query;
use weir_engine::plan::Plan;
use weir_engine::plan::spec::argument;
use weir_engine::run::Engine;
use weir_engine::time::{Now, TimeField, TimeFormat};
use weir_engine::units::{parse_duration, parse_size};
use weir_engine::value::Row;

use self::printer::Printer;
use super::offline::{Console, TimeArgs, account};
use super::watch::ColumnWatch;
use super::{Failure, note};
use crate::files::{CsvOptions, Next, Recording};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  weir query --input log.csv --time-field timestamp \\\n    \
    \"SELECT window_start() AS hour, avg(value) AS mean FROM log GROUP BY TumblingWindow(hh, 1)\"")]
pub struct Args {
    /// The query. Any name may follow FROM
    #[arg(allow_hyphen_values = true, value_parser = not_a_flag)]
    sql: String,
    /// JSON Lines, a JSON array or CSV [default: standard input]
    #[arg(long, short, value_name = "FILE")]
    input: Option<PathBuf>,
    /// The column that holds each row's time. Give it twice for a date and a time of day [default: the time at which the row is read]
    #[arg(long, value_name = "COLUMN")]
    time_field: Vec<String>,
    #[command(flatten)]
    time: TimeArgs,
    /// How long windows stay open for rows that come out of order
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = parse_duration)]
    late_tolerance: Duration,
    /// How long a row waits for earlier ones, so that rows are taken in the order of their times
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, requires = "time_field")]
    reorder: Option<Duration>,
    /// A file for the query to join, keyed by the columns that ON equates; may be given more than once
    #[arg(long, value_name = "NAME=FILE", value_parser = tables::parse)]
    table: Vec<(String, String)>,
    /// The cap on the query's state, and on each table
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = parse_size)]
    memory: u64,
    /// How to print the rows
    #[arg(long, value_enum, default_value = "json")]
    format: Format,
    #[command(flatten)]
    csv: CsvOptions,
}

/// A query may start with a `--` comment, but a lone word that starts so is a misspelt flag.
fn not_a_flag(sql: &str) -> Result<String, &'static str> {
    if sql.starts_with('-') && !sql.contains('\n') { Err("there is no such option") } else { Ok(sql.into()) }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// One object on each line
    Json,
    /// With a header
    Csv,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let format = args.time.apply(TimeFormat::default(), &args.time_field)?;
    let time_field = args.time_field.first().map(|name| TimeField { name: name.into(), format });
    let memory_bytes = usize::try_from(args.memory).unwrap_or(usize::MAX / 2);
    let sql = argument("query", &args.sql);
    let tables = tables::read(&args.table, &sql, memory_bytes)?;
    let plan = Arc::new(query::plan(sql.clone(), time_field.clone(), tables, |rule| {
        let delay_ms = args.reorder.map(|delay| delay.as_millis() as i64).filter(|ms| *ms > 0);
        rule.reorder_ms = delay_ms.map(|value| Located { value, place: sql.place });
        rule.memory_bytes = memory_bytes;
        rule.late_tolerance_ms = args.late_tolerance.as_millis() as i64;
    })?);
    for warning in plan.warnings() {
        note(format!("warning: {warning}"));
    }
    if args.input.is_none() && io::stdin().is_terminal() {
        note("Reading rows from the terminal until Ctrl-D. To read a file, pass --input FILE.");
    }
    let path = args.input.unwrap_or("-".into());
    let mut recording = Recording::open(&path, &args.csv.with_columns(&args.time_field))
        .map_err(|why| Failure::Invalid(Diagnostic::new(why)))?;
    let mut engine = Engine::new(plan.clone(), fastrand::u64(..));
    let mut printer = Printer::new(&plan, args.format, Console::new(recording.progress().1));
    let mut watch = ColumnWatch::new(&plan, query::SOURCE, time_field);
    let read = pump(&mut recording, &plan, &mut engine, &mut printer, &mut watch);
    printer.flush().and(read)?;
    drop(printer);
    for warning in recording.warnings() {
        note(format!("warning: {}", printable(&warning)));
    }
    watch.warn();
    account(&engine, &plan, "raise --memory")
}

/// Time never passes on the monotonic clock, so silence closes no event-time window.
fn now() -> Now {
    Now { wall_ms: jiff::Timestamp::now().as_millisecond(), monotonic_ms: 0, synced: true }
}

fn pump(
    recording: &mut Recording,
    plan: &Plan,
    engine: &mut Engine,
    out: &mut Printer,
    watch: &mut ColumnWatch,
) -> Result<(), Failure> {
    let source = query::SOURCE;
    let mut row = Row::new();
    let mut arrival = now();
    loop {
        let next = recording.next(&mut row);
        out.line = Some(recording.line());
        match next {
            Err(cause) => return Err(Failure::Other(cause)),
            Ok(Next::Row) => {
                if watch.wants_whole_row() {
                    recording.keep_only(&plan.streams()[source].columns);
                }
                watch.see(&row);
                engine.push(source, &row, None, arrival, out);
            }
            Ok(Next::Bad(why)) => engine.reject(source, &why, out),
            Ok(Next::Drained) => {
                out.flush()?;
                out.console.show_progress(recording.progress().0);
                let timer = engine.next_deadline_ms(now()).filter(|_| !plan.streams()[source].event_time);
                recording.fill(timer.map(Duration::from_millis)).map_err(Failure::Other)?;
                arrival = now();
                engine.tick(arrival, out);
            }
            Ok(Next::End) => {
                out.line = None;
                engine.finish(arrival, out);
                out.end();
                return Ok(());
            }
        }
    }
}
