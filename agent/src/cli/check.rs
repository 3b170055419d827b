//! `weir check`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;
use weir_engine::diagnostic::{Diagnostic, abridged};
use weir_engine::report::StreamKind;
use weir_engine::units::format_size;

use super::fleet::read_content;
use super::status::print_json;
use super::{ConfigPath, Failure, note};
use crate::budget::ceiling::Part;
use crate::budget::flash::FlashEstimate;
use crate::budget::traffic::Messages;
use crate::link::{DeviceRequest, DeviceWrite};
use crate::observe::text::{Table, counted};
use crate::rollout;
use crate::setup::Setup;

/// At this rate, an ordinary SD card may not last the years that a gateway stays in its cabinet.
const HEAVY_BYTES_A_DAY: u64 = 2_000_000_000;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigPath,
    /// A folder for `weir fleet push`, to check in place of the stored remote config
    #[arg(long, value_name = "DIR")]
    bundle: Option<PathBuf>,
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
    /// Messages a second on each MQTT source, for the estimate of flash writes
    #[arg(long, value_name = "N", default_value = "10", value_parser = parse_rate)]
    message_rate: f64,
    /// Bytes in each of those messages
    #[arg(long, value_name = "BYTES", default_value = "100")]
    message_size: u32,
}

fn parse_rate(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|rate| (0.0..=1e6).contains(rate)).ok_or("expected a number from 0 to 1000000")
}

/// Its field names are the JSON of `weir check --json`.
#[derive(Serialize)]
struct Report<'a> {
    gateway: &'a str,
    board: &'a str,
    /// The remote config that is a part of all this.
    remote_version: Option<u64>,
    streams: Vec<Stream<'a>>,
    modbus_requests: Vec<DeviceRequest>,
    modbus_writes: Vec<DeviceWrite>,
    memory_parts: &'a [Part],
    memory_ceiling_bytes: u64,
    memory_limit_bytes: u64,
    commits_per_day: u64,
    flash_bytes_per_day: u64,
    flash_bytes_per_day_at_most: u64,
    /// What the flash figures assume, where there is an MQTT source.
    assumed_message_rate: Option<f64>,
    assumed_message_bytes: Option<u32>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct Stream<'a> {
    name: &'a str,
    kind: StreamKind,
    definition: String,
    inputs: Vec<String>,
    /// Tables and rollups.
    lookups: Vec<String>,
    sinks: Vec<String>,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let (setup, left_out) = match &args.bundle {
        Some(folder) => (Arc::new(rollout::with_content(&args.config.path, read_content(folder)?)?), None),
        None => rollout::in_force(&args.config.path)?,
    };
    let messages = Messages { a_second: args.message_rate, bytes: args.message_size.into() };
    let flash = FlashEstimate::of(&setup.config.agent, &setup.wiring, &setup.plan, messages);
    let takes_messages = setup.wiring.subscriptions().next().is_some();
    let warnings: Vec<_> = setup.warnings().cloned().chain(left_out).chain(wear_warning(&flash)).collect();
    warnings.iter().for_each(|warning| note(format_args!("warning: {warning}")));
    let report = Report {
        gateway: &setup.config.agent.id,
        board: setup.config.agent.board.name,
        remote_version: setup.config.bundle_version,
        streams: streams(&setup),
        modbus_requests: setup.wiring.links.iter().flat_map(|link| link.requests()).collect(),
        modbus_writes: setup.wiring.links.iter().flat_map(|link| link.writes()).collect(),
        memory_parts: &setup.ceiling.parts,
        memory_ceiling_bytes: setup.ceiling.bytes(),
        memory_limit_bytes: setup.config.agent.memory_bytes,
        commits_per_day: flash.commits_a_day,
        flash_bytes_per_day: flash.bytes_a_day,
        flash_bytes_per_day_at_most: flash.most_bytes_a_day,
        assumed_message_rate: takes_messages.then_some(args.message_rate),
        assumed_message_bytes: takes_messages.then_some(args.message_size),
        warnings: warnings.iter().map(Diagnostic::summary).collect(),
    };
    if args.json {
        return print_json(&report);
    }
    write_tables(&mut io::stdout().lock(), &report).map_err(Failure::writing)
}

fn wear_warning(flash: &FlashEstimate) -> Option<Diagnostic> {
    let message = format!(
        "if no rule filters rows out, about {} a day is written, which wears a card out",
        format_size(flash.bytes_a_day)
    );
    let help = "send or keep fewer rows, or commit less often: raise `commit_interval`, `max_delay` or a broker's `window`";
    (flash.bytes_a_day > HEAVY_BYTES_A_DAY).then(|| Diagnostic::new(message).help(help))
}

fn streams(setup: &Setup) -> Vec<Stream<'_>> {
    let streams = setup.plan.streams().iter().zip(setup.definitions()).map(|(stream, definition)| Stream {
        name: &stream.name,
        kind: stream.kind,
        definition,
        inputs: setup.stream_names(&stream.inputs),
        lookups: setup.stream_names(&stream.lookups),
        sinks: Vec::new(),
    });
    let mut streams: Vec<_> = streams.collect();
    for sink in &setup.wiring.sinks {
        setup.plan.sink_streams(&sink.name).iter().for_each(|id| streams[*id].sinks.push(sink.name.clone()));
    }
    streams
}

fn write_tables(out: &mut impl Write, report: &Report) -> io::Result<()> {
    let listed = |names: &[String]| if names.is_empty() { "-".into() } else { names.join(", ") };
    let mut streams = Table::new(["STREAM", "KIND", "READS", "SINKS", "DEFINITION"]);
    for Stream { name, kind, definition, inputs, lookups, sinks } in &report.streams {
        let definition = abridged(&definition.split_whitespace().collect::<Vec<_>>().join(" "), 70);
        streams.row([
            name.to_string(),
            kind.word().into(),
            listed(&[&inputs[..], lookups].concat()),
            listed(sinks),
            definition,
        ]);
    }
    writeln!(out, "{streams}")?;

    let mut requests = Table::new(["BUS", "SOURCE", "MODBUS REQUEST, FOR EACH UNIT"]);
    for DeviceRequest { bus, source, request } in &report.modbus_requests {
        requests.row([bus.to_string(), source.to_string(), request.clone()]);
    }
    if !requests.is_empty() {
        writeln!(out, "{requests}")?;
    }

    let mut writes = Table::new(["BUS", "SINK", "UNITS", "MODBUS WRITE"]);
    for DeviceWrite { bus, sink, units, request } in &report.modbus_writes {
        let units: Vec<String> = units.iter().map(u8::to_string).collect();
        writes.row([bus.clone(), sink.clone(), units.join(" "), request.clone()]);
    }
    if !writes.is_empty() {
        writeln!(out, "{writes}")?;
    }

    let mut memory = Table::new(["MEMORY", ">AT MOST"]);
    report.memory_parts.iter().for_each(|part| memory.row([part.name.clone(), format_size(part.bytes)]));
    writeln!(out, "{memory}")?;
    let ceiling = format_size(report.memory_ceiling_bytes);
    let limit = format_size(report.memory_limit_bytes);
    writeln!(out, "Memory ceiling: {ceiling}, of {limit} allowed.")?;

    let bytes = format_size(report.flash_bytes_per_day);
    let commits = counted(report.commits_per_day, "commit");
    writeln!(out, "Flash writes: about {bytes} a day, in {commits}.")?;
    if let (Some(rate), Some(size)) = (report.assumed_message_rate, report.assumed_message_bytes) {
        writeln!(
            out,
            "  This takes each MQTT source to get {rate} messages of {size} bytes a second; see --message-rate and --message-size."
        )?;
    }
    if report.flash_bytes_per_day_at_most > report.flash_bytes_per_day {
        let most = format_size(report.flash_bytes_per_day_at_most);
        writeln!(out, "  It rises to {most} if rules keep a sink with a short `max_delay` busy.")?;
    }
    if let Some(version) = report.remote_version {
        writeln!(out, "Version {version} of the remote config is included.")?;
    }
    writeln!(out, "The config is valid, with {}.", counted(report.warnings.len() as u64, "warning"))
}
