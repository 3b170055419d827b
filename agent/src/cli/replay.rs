//! `weir replay`.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use weir_engine::diagnostic::{Diagnostic, printable};
use weir_engine::json;
use weir_engine::plan::Plan;
use weir_engine::report::{StreamId, StreamKind};
use weir_engine::run::{Engine, Output, Stamp};
use weir_engine::time::{Now, TimeField};
use weir_engine::units::format_size;
use weir_engine::value::{Row, Text, Value};

use super::messages::MessageDecoder;
use super::offline::{Console, TimeArgs, account};
use super::watch::ColumnWatch;
use super::{ConfigPath, Failure, note};
use crate::codecs::envelope::Origin;
use crate::files::{CsvOptions, Next, Recording};
use crate::link::wiring::{Arrival, Wiring};
use crate::observe::text::Table;
use crate::record::Record;

const ENVELOPE_FIELDS: [&str; 7] = ["gateway", "epoch", "stream", "seq", "ts", "unsynced", "values"];

#[derive(clap::Args)]
pub struct Args {
    /// A source of the config and its recording. Repeat it for more; the files are merged by time
    #[arg(long, short, value_name = "STREAM=FILE", required = true, value_parser = parse_input)]
    input: Vec<(String, PathBuf)>,
    /// The column that holds each row's arrival time. Give it twice for a date and a time of day [default: the source's time_field, or `ts` for Modbus]
    #[arg(long, value_name = "COLUMN")]
    time_field: Vec<String>,
    #[command(flatten)]
    time: TimeArgs,
    /// Each record is an MQTT message, with its `topic` and its `payload` or `hex`, in the source's format
    #[arg(long)]
    messages: bool,
    /// Run at this many times real time [default: flat out]
    #[arg(long, value_name = "X", value_parser = parse_rate)]
    rate: Option<f64>,
    #[command(flatten)]
    config: ConfigPath,
    #[command(flatten)]
    csv: CsvOptions,
}

fn parse_input(text: &str) -> Result<(String, PathBuf), &'static str> {
    text.split_once('=').map(|(stream, path)| (stream.into(), path.into())).ok_or("write it as STREAM=FILE")
}

fn parse_rate(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|rate| (1e-6..1e15).contains(rate)).ok_or("expected a number above zero")
}

/// One recording, and the row of it that is next to arrive.
struct Track {
    source: StreamId,
    recording: Recording,
    /// For a source that decodes messages.
    messages: Option<MessageDecoder>,
    arrival: TimeField,
    row: Row,
    watch: ColumnWatch,
    name: Text,
    /// Whether no rule or rollup, however far downstream, names a column `values`.
    opens_envelopes: bool,
    foreign_rows: u64,
    undated_rows: u64,
    /// `None` at the end.
    arrives_ms: Option<i64>,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let (mut config, wiring) = args.config.read()?;
    config.spec.sources.iter_mut().for_each(|source| source.max_future_ms = i64::MAX);
    let plan = Arc::new(Plan::new(&config.spec)?);
    plan.warnings().iter().for_each(|warning| note(format!("warning: {warning}")));
    let mut tracks = args
        .input
        .iter()
        .map(|input| Track::open(input, &args, &wiring, &plan))
        .collect::<Result<Vec<_>, _>>()?;
    let console = Console::new(tracks.iter().map(|track| track.recording.progress().1).sum());
    let traffic = vec![Volume::default(); plan.streams().len()];
    let mut out = Envelopes {
        console,
        plan: &plan,
        origin: Origin::new(&config.agent.id, 0),
        traffic,
        values: Vec::new(),
        place: None,
    };
    // A fixed seed, so that a replay repeats exactly.
    let mut engine = Engine::new(plan.clone(), 0);
    let merged = merge(&mut tracks, &mut engine, args.rate, &mut out);
    out.console.flush().and(merged)?;
    let Envelopes { console, traffic, .. } = out;
    drop(console);
    note(summary(&plan, &engine, &tracks, &traffic));
    for Track { name, foreign_rows, undated_rows, watch, .. } in tracks {
        if foreign_rows > 0 {
            note(format!(
                "warning: passed over the envelopes of streams other than `{name}`: {foreign_rows}"
            ));
        }
        if undated_rows > 0 {
            note(format!(
                "warning: rows of `{name}` with no readable time arrived with the row before: {undated_rows}"
            ));
        }
        watch.warn();
    }
    account(&engine, &plan, "raise `memory` in that rule, rollup or alarm")
}

fn merge(
    tracks: &mut [Track],
    engine: &mut Engine,
    rate: Option<f64>,
    out: &mut Envelopes,
) -> Result<(), Failure> {
    tracks.iter_mut().try_for_each(|track| track.advance(engine, out).map(drop))?;
    let started = Instant::now();
    let first_ms = tracks.iter().filter_map(|track| track.arrives_ms).min().unwrap_or(0);
    let mut now = Now::virtual_at(first_ms);
    engine.realign(now, out);
    while let Some((arrives_ms, index)) =
        tracks.iter().enumerate().filter_map(|(index, track)| Some((track.arrives_ms?, index))).min()
    {
        let pace = |ms: i64, out: &mut Envelopes| {
            if let Some(rate) = rate.filter(|_| out.console.write()) {
                let due = Duration::try_from_secs_f64((ms - first_ms) as f64 / 1e3 / rate);
                std::thread::sleep(due.unwrap_or(Duration::MAX).saturating_sub(started.elapsed()));
            }
        };
        engine.pass_time((now.wall_ms, arrives_ms.max(now.wall_ms)), out, pace);
        now = Now::virtual_at(arrives_ms.max(now.wall_ms));
        let track = &mut tracks[index];
        out.place = Some((track.source, track.recording.line()));
        engine.push(
            track.source,
            &track.row,
            track.messages.as_ref().and_then(MessageDecoder::meta).as_ref(),
            now,
            out,
        );
        if track.advance(engine, out)? {
            out.console.show_progress(tracks.iter().map(|track| track.recording.progress().0).sum());
        }
    }
    out.place = None;
    engine.finish(now, out);
    Ok(())
}

impl Track {
    fn open(
        (name, path): &(String, PathBuf),
        args: &Args,
        wiring: &Wiring,
        plan: &Plan,
    ) -> Result<Track, Diagnostic> {
        let sources =
            || plan.streams().iter().enumerate().filter(|(_, stream)| stream.kind == StreamKind::Source);
        let (source, stream) = sources().find(|(_, stream)| stream.name == *name).ok_or_else(|| {
            let known: Vec<_> = sources().map(|(_, stream)| stream.name.as_str()).collect();
            Diagnostic::new(format!("the config has no source called `{name}`"))
                .help(format!("its sources are: {}", known.join(", ")))
        })?;
        let own = stream.time_field.as_ref();
        let is_polled = wiring.source(name).is_some_and(|source| matches!(source.arrival, Arrival::Rows(_)));
        let column = args
            .time_field
            .first()
            .map(Into::into)
            .or(own.map(|field| field.name.clone()))
            .or(is_polled.then(|| "ts".into()));
        let column = column.ok_or_else(|| {
            Diagnostic::new(format!("nothing says when the rows of `{name}` arrived"))
                .help("name the column with --time-field")
        })?;
        let format = args.time.apply(
            own.filter(|field| field.name == column).map(|field| field.format.clone()).unwrap_or_default(),
            &args.time_field,
        )?;
        let subscribed = wiring.subscriptions().find(|(source, _)| source.name() == name);
        let recording =
            Recording::open(path, &args.csv.with_columns(&args.time_field)).map_err(Diagnostic::new)?;
        let downstream = (0..plan.streams().len()).filter(|id| plan.upstream(*id).contains(&source));
        let mut columns = downstream.flat_map(|id| &plan.streams()[id].needs);
        Ok(Track {
            source,
            recording,
            messages: subscribed.map(|(_, subscription)| MessageDecoder::new(subscription, args.messages)),
            arrival: TimeField { name: column, format },
            row: Row::new(),
            name: stream.name.clone(),
            opens_envelopes: columns.all(|column| column != "values"),
            watch: ColumnWatch::new(plan, source, None),
            foreign_rows: 0,
            undated_rows: 0,
            arrives_ms: None,
        })
    }

    /// The values of the row just read, if `weir tail` or a sink wrote it.
    fn enclosed(&self) -> Option<&Row> {
        let is_envelope = || self.row.iter().all(|(name, _)| ENVELOPE_FIELDS.contains(&name.as_str()));
        match self.row.get("values") {
            Some(Value::Object(values)) if self.opens_envelopes && is_envelope() => Some(values),
            _ => None,
        }
    }

    /// A sink's file may hold several streams.
    fn is_of_another_stream(&self) -> bool {
        let stream = self.enclosed().and(self.row.get("stream"));
        stream.and_then(Value::as_str).is_some_and(|stream| stream != self.name)
    }

    /// Gives the time of the row just read, which an envelope has beside the values, not among them.
    fn open_row(&mut self) -> Option<i64> {
        let message_ms = self.messages.as_ref().and_then(|messages| messages.arrived_ms);
        let previous_ms = self.arrives_ms.unwrap_or(i64::MIN);
        let outer_ms = message_ms.or_else(|| self.arrival.read_near(&self.row, previous_ms));
        if let Some(values) = self.enclosed() {
            self.row = Row::clone(values);
        }
        self.watch.see(&self.row);
        let time_ms = outer_ms.or_else(|| self.arrival.read_near(&self.row, previous_ms));
        self.undated_rows += u64::from(time_ms.is_none() && self.arrives_ms.is_some());
        time_ms
    }

    /// The next record or, where records are messages, the next row of one.
    fn next(&mut self) -> Result<Next, String> {
        let Some(messages) = &mut self.messages else { return self.recording.next(&mut self.row) };
        loop {
            match messages.decoded.pop_front() {
                Some(Ok(row)) => {
                    self.row = row;
                    return Ok(Next::Row);
                }
                Some(Err(why)) => return Ok(Next::Bad(why)),
                None => messages.arrived_ms = None,
            }
            match self.recording.next(&mut self.row)? {
                Next::Row if messages.is_message(&self.row) => {
                    messages.arrived_ms = self.arrival.read(&self.row);
                    messages.decode(&self.row, messages.arrived_ms.or(self.arrives_ms).unwrap_or(0));
                }
                other => return Ok(other),
            }
        }
    }

    /// Reads the next row, and tells whether that took more input.
    fn advance(&mut self, engine: &mut Engine, out: &mut Envelopes) -> Result<bool, Failure> {
        let mut has_filled = false;
        loop {
            // Every column, so that the summary has the true size of the raw rows.
            let why = match self.next().map_err(Failure::Other)? {
                Next::Row if self.is_of_another_stream() => {
                    self.foreign_rows += 1;
                    continue;
                }
                // A row with no time of its own arrives with the one before it.
                Next::Row => match self.open_row().or(self.arrives_ms) {
                    None => format!(
                        "`{}` is missing or is not a time; see --time-field and --time-format",
                        self.arrival.name
                    ),
                    arrives_ms => {
                        self.arrives_ms = arrives_ms;
                        return Ok(has_filled);
                    }
                },
                Next::Bad(why) => why,
                Next::Drained => {
                    out.console.flush()?;
                    self.recording.fill(None).map_err(Failure::Other)?;
                    has_filled = true;
                    continue;
                }
                Next::End => {
                    for warning in self.recording.warnings() {
                        note(format!("warning: {}", printable(&warning)));
                    }
                    self.arrives_ms = None;
                    return Ok(true);
                }
            };
            out.place = Some((self.source, self.recording.line()));
            engine.reject(self.source, &why, out);
        }
    }
}

/// A stream's rows, and the bytes of their envelopes.
#[derive(Clone, Default)]
struct Volume {
    rows: u64,
    bytes: u64,
}

struct Envelopes<'a> {
    console: Console,
    plan: &'a Plan,
    origin: Origin,
    traffic: Vec<Volume>,
    values: Vec<u8>,
    /// The source and line of the row in hand.
    place: Option<(StreamId, u64)>,
}

impl Output for Envelopes<'_> {
    fn row(&mut self, id: StreamId, stamp: Stamp, row: &Row) {
        let stream = &self.plan.streams()[id];
        let traffic = &mut self.traffic[id];
        let start = self.console.pending.len();
        self.values.clear();
        json::write_row(&mut self.values, row);
        traffic.rows += 1;
        let values = &String::from_utf8_lossy(&self.values);
        let record =
            Record { stream: &stream.name, seq: traffic.rows, ts: stamp.ms, unsynced: false, values };
        self.origin.write(&record, &mut self.console.pending);
        traffic.bytes += (self.console.pending.len() - start) as u64;
        match stream.kind {
            StreamKind::Source | StreamKind::Events => self.console.pending.truncate(start),
            _ => self.console.pending.push(b'\n'),
        }
        self.console.spill();
    }

    fn trouble(&mut self, id: StreamId, message: &dyn Display) {
        let name = |id: StreamId| &self.plan.streams()[id].name;
        match self.place {
            Some((source, line)) if source == id => {
                self.console.report(format_args!("{} line {line}", name(id)), message)
            }
            Some((source, line)) => {
                self.console.report(format_args!("{} line {line}: {}", name(source), name(id)), message)
            }
            None => self.console.report(format_args!("at the end: {}", name(id)), message),
        }
    }
}

fn summary(plan: &Plan, engine: &Engine, tracks: &[Track], traffic: &[Volume]) -> String {
    let mut table = Table::new(["STREAM", ">ROWS IN", ">BYTES IN", ">ROWS OUT", ">BYTES OUT", ">OUT/IN"]);
    for (id, stream) in plan.streams().iter().enumerate() {
        let read = || {
            tracks.iter().filter(|track| track.source == id).map(|track| track.recording.progress().0).sum()
        };
        let rows_in = engine.counters(id).rows_in;
        let bytes_in: u64 = match stream.inputs[..] {
            [] => read(),
            _ => stream.inputs.iter().map(|input| traffic[*input].bytes).sum(),
        };
        let out = &traffic[id];
        let share = (!stream.inputs.is_empty() && bytes_in > 0)
            .then(|| format!("{:.1}%", 100.0 * out.bytes as f64 / bytes_in as f64));
        if !matches!(stream.kind, StreamKind::Events | StreamKind::Table) || rows_in > 0 {
            let name = stream.name.to_string();
            table.row([
                name,
                rows_in.to_string(),
                format_size(bytes_in),
                out.rows.to_string(),
                format_size(out.bytes),
                share.unwrap_or_default(),
            ]);
        }
    }
    format!(
        "{table}A source's bytes in are those of its file. All others are JSON envelopes, as a sink sends them."
    )
}
