//! `weir history`.

use std::collections::HashMap;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use weir_engine::diagnostic::Diagnostic;
use weir_engine::units::parse_duration;
use weir_engine::value::columns::Columns;
use weir_engine::value::{Row, Text, Value};
use weir_engine::{json, time};

use super::{ConfigPath, Failure};
use crate::config;
use crate::files::csv;
use crate::observe::control::{Client, FindError};
use crate::rollout;
use crate::setup::milliseconds;
use crate::store::{self, HistoryPage, HistoryQuery, StateDir, Stopped};

/// A spreadsheet takes no more.
const MAX_CSV_COLUMNS: usize = 16_384;
/// An agent may be checking a large store on a slow card.
const START_PATIENCE: Duration = Duration::from_secs(120);
const POLL_PERIOD: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    /// A stream that a history sink keeps
    stream: String,
    /// From this time on: ISO 8601 (UTC unless it has an offset), epoch milliseconds, or a span before now, such as 2h
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<i64>,
    /// Up to this time, and not including it
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<i64>,
    /// How to print the rows
    #[arg(long, value_enum, default_value = "json")]
    format: Format,
    #[command(flatten)]
    config: ConfigPath,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// One object a line
    #[value(alias = "jsonl")]
    Json,
    Csv,
}

fn parse_time(text: &str) -> Result<i64, &'static str> {
    let ago = || Some(jiff::Timestamp::now().as_millisecond() - milliseconds(parse_duration(text).ok()?));
    let time = text.parse().ok().or_else(|| time::parse_iso(text)).or_else(ago);
    time.ok_or("expected a time such as 2026-03-01T06:00, epoch milliseconds, or a span such as 2h")
}

pub fn run(args: Args) -> Result<(), Failure> {
    if args.since.zip(args.until).is_some_and(|(since, until)| since > until) {
        return Err(Diagnostic::new("--since is later than --until").into());
    }
    let mut query = HistoryQuery { stream: args.stream, since: args.since, until: args.until, after: None };
    let mut archive = Archive::new(&args.config.path);
    let mut out = BufWriter::new(io::stdout().lock());
    let mut line = Vec::new();
    let columns = match args.format {
        Format::Json => None,
        Format::Csv => Some(columns(&mut archive, &mut query)?),
    };
    if let Some(names @ [_, ..]) = columns.as_deref() {
        csv::write_record(&mut line, &names.iter().cloned().map(Value::Text).collect::<Vec<_>>());
    }
    archive.each_row(&query, |row| {
        match &columns {
            Some(names) => {
                let cells: HashMap<_, _> = row.iter().map(|(name, value)| (name, value)).collect();
                csv::write_record(
                    &mut line,
                    names.iter().map(|name| *cells.get(name).unwrap_or(&&Value::Null)),
                );
            }
            None => {
                json::write_row(&mut line, row);
                line.push(b'\n');
            }
        }
        out.write_all(&line).map(|()| line.clear()).map_err(Failure::writing)
    })?;
    out.flush().map_err(Failure::writing)
}

/// Rows may differ in their columns, so a first pass finds them all. It fixes the query to the rows it saw.
fn columns(archive: &mut Archive, query: &mut HistoryQuery) -> Result<Vec<Text>, Failure> {
    let mut positions = HashMap::new();
    let end = archive.each_row(query, |row| {
        for (name, _) in row {
            let next = positions.len();
            positions.entry(name.clone()).or_insert(next);
        }
        match positions.len() > MAX_CSV_COLUMNS {
            true => Err(Failure::Other(format!(
                "the rows have over {MAX_CSV_COLUMNS} columns; use --format json"
            ))),
            false => Ok(()),
        }
    })?;
    query.after = Some((0, end));
    let mut names: Vec<_> = positions.into_iter().collect();
    names.sort_by_key(|(_, position)| *position);
    Ok(names.into_iter().map(|(name, _)| name).collect())
}

type Database = Mutex<Option<Stopped>>;

/// The history, from the agent while it runs and from its store while it does not.
struct Archive {
    config_path: PathBuf,
    state_dir: PathBuf,
    agent: Option<Client>,
    database: Arc<Database>,
}

impl Archive {
    fn new(config_path: &Path) -> Archive {
        let state_dir = config::locate(config_path).1;
        let database = Arc::default();
        let watched = Arc::downgrade(&database);
        let directory = state_dir.clone();
        std::thread::spawn(move || give_way(&watched, &directory));
        Archive { config_path: config_path.into(), state_dir, agent: None, database }
    }

    /// Gives each row its time as `ts`, unless it has such a column. Returns where the history ended.
    fn each_row(
        &mut self,
        query: &HistoryQuery,
        mut visit: impl FnMut(&Row) -> Result<(), Failure>,
    ) -> Result<u64, Failure> {
        let mut query = query.clone();
        let mut row = Row::new();
        loop {
            let HistoryPage { rows, next, end } = self.page(&query).map_err(Failure::Other)?;
            if end == 0 {
                check_is_kept(&query.stream, &self.config_path)?;
            }
            for (ts, values) in rows {
                json::decode_object(&values, &Columns::All, &mut row)
                    .map_err(|error| Failure::Other(format!("cannot read a stored row: {error}")))?;
                if row.get("ts").is_none() {
                    row = [("ts".into(), Value::int(ts))].into_iter().chain(row.iter().cloned()).collect();
                }
                visit(&row)?;
            }
            let Some(next) = next else { return Ok(end) };
            query.after = Some((next, end));
        }
    }

    fn page(&mut self, query: &HistoryQuery) -> Result<HistoryPage, String> {
        let began = Instant::now();
        loop {
            if let Some(Ok(page)) = self.agent.as_ref().map(|agent| agent.history(query)) {
                return Ok(page);
            }
            match Client::find(&self.config_path) {
                Ok(agent) => return self.agent.insert(agent).history(query),
                Err(FindError::Other(message) | FindError::NoConfig(message)) => return Err(message),
                Err(FindError::NotRunning(_)) => self.agent = None,
            }
            match self.page_from_store(query) {
                Err(store::Error::Busy) if began.elapsed() < START_PATIENCE => {
                    std::thread::sleep(POLL_PERIOD)
                }
                Err(error) => {
                    return Err(format!("cannot read the store in {}: {error}", self.state_dir.display()));
                }
                Ok(page) => return Ok(page),
            }
        }
    }

    fn page_from_store(&self, query: &HistoryQuery) -> Result<HistoryPage, store::Error> {
        let mut slot = self.database.lock().unwrap_or_else(PoisonError::into_inner);
        let database = match slot.take() {
            Some(database) => database,
            None if StateDir::is_locked(&self.state_dir) => return Err(store::Error::Busy),
            None => Stopped::open(&self.state_dir)?,
        };
        slot.insert(database).history(query)
    }
}

/// A stream with no rows may be a slip.
fn check_is_kept(stream: &str, config_path: &Path) -> Result<(), Diagnostic> {
    let (setup, _) = rollout::in_force(config_path)?;
    if setup.history_streams().contains(&stream) {
        return Ok(());
    }
    Err(Diagnostic::new(format!("no history is kept of `{stream}`"))
        .help("name it in the `from` of a sink with type = \"history\"")
        .suggest(stream, setup.history_streams()))
}

/// Closes the store as soon as an agent wants it, even while our own output is blocked, as by a pager.
fn give_way(database: &Weak<Database>, state_dir: &Path) {
    loop {
        std::thread::sleep(POLL_PERIOD);
        let Some(database) = database.upgrade() else { return };
        if StateDir::is_locked(state_dir) {
            database.lock().unwrap_or_else(PoisonError::into_inner).take();
        }
    }
}
