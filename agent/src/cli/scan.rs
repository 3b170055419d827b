//! `weir scan`: finds the units on one bus, and prints a config that polls them. It only reads.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::time::Duration;

use indicatif::ProgressBar;
use weir_engine::units::format_duration;

use super::bus::{BusArgs, block_on};
use super::{Failure, note};
use crate::connectors::modbus::config::{Bus, Parity, Port, SerialPort};
use crate::connectors::modbus::field::Table;
use crate::connectors::modbus::request::Block;
use crate::connectors::modbus::{Client, Fault, Pace, sunspec};
use crate::observe::text::counted;

const TIMEOUT: Duration = Duration::from_millis(250);
/// The silence to wait for after each absent unit on RTU.
const QUIET: Duration = Duration::from_millis(20);
/// The commonest first.
const BAUD_RATES: [u32; 7] = [9600, 19200, 38400, 115_200, 4800, 57600, 2400];
const PARITIES: [Parity; 3] = [Parity::None, Parity::Even, Parity::Odd];
/// Where devices leave the factory, and where a first look tries each setting of a serial line.
const USUAL_UNITS: [u8; 4] = [1, 2, 3, 247];

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    bus: BusArgs,
    /// The unit ids to try
    #[arg(long, default_value = "1-247", value_name = "FIRST-LAST", value_parser = parse_units)]
    units: RangeInclusive<u8>,
}

fn parse_units(text: &str) -> Result<RangeInclusive<u8>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.parse(), last.parse()) {
        (Ok(first @ 1..), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("expected ids from 1 to 255, such as 7 or 1-32"),
    }
}

/// What a unit gave, which its source then polls.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Answer {
    SunSpec,
    /// Data for so many addresses from 0.
    Data(Table, u16),
    OnlyExceptions,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let mut bus = args.bus.find()?;
    let timeout = args.bus.timeout.or((!args.bus.is_url()).then_some(bus.timeout)).unwrap_or(TIMEOUT);
    let settings = settings(&Bus { timeout, quiet: QUIET, ..bus.clone() }, &args.bus);
    let (port, found) = block_on(search(settings, &args.units))??;
    bus.port = port;
    note(format_args!("found {}", counted(found.len() as u64, "unit")));
    if found.len() > 100 && found.len() == args.units.len() {
        note("warning: every id is answered, so this is probably one device that ignores the id; keep one");
    }
    if args.bus.is_url() {
        bus.name = "scanned".into();
    }
    let config = bus_table(&bus) + &source_tables(&bus, &found);
    io::stdout().write_all(config.as_bytes()).map_err(Failure::writing)
}

/// The bus with each baud rate and parity that the arguments leave open.
fn settings(bus: &Bus, args: &BusArgs) -> Vec<Bus> {
    let mut all = vec![bus.clone()];
    let Port::Serial(given) = &bus.port else { return all };
    let rates = if args.baud.is_some() { &[given.baud][..] } else { &BAUD_RATES };
    let parities = if args.parity.is_some() { &[given.parity][..] } else { &PARITIES };
    for &baud in rates {
        for &parity in parities {
            let port = Port::Serial(SerialPort { baud, parity, ..given.clone() });
            if port != bus.port {
                all.push(Bus { port, ..bus.clone() });
            }
        }
    }
    all
}

fn describe(port: &Port) -> String {
    match port {
        Port::Serial(serial) => format!("{port} at {} baud, parity {}", serial.baud, serial.parity.name()),
        _ => port.to_string(),
    }
}

/// The units of the first setting that has any. All devices on a line share one.
async fn search(
    settings: Vec<Bus>,
    units: &RangeInclusive<u8>,
) -> Result<(Port, BTreeMap<u8, Answer>), Failure> {
    let all: Vec<u8> = units.clone().collect();
    let usual: Vec<u8> = USUAL_UNITS.into_iter().filter(|unit| units.contains(unit)).collect();
    let mut usable: Vec<&Bus> = Vec::new();
    for bus in &settings {
        let first_look = if settings.len() > 1 { &usual[..] } else { &[] };
        match sweep(bus, first_look).await {
            Ok(found) if found.is_empty() => usable.push(bus),
            Ok(_) => {
                usable.insert(0, bus);
                break;
            }
            Err(fault) if usable.is_empty() => return Err(Failure::Other(fault.to_string())),
            // Not every port has every speed, or parity.
            Err(fault) => note(format_args!("warning: left out {}: {fault}", describe(&bus.port))),
        }
    }
    for bus in usable {
        let found = sweep(bus, &all).await.map_err(|fault| Failure::Other(fault.to_string()))?;
        if !found.is_empty() {
            return Ok((bus.port.clone(), found));
        }
    }
    let Bus { port, timeout, .. } = &settings[0];
    let timeout = format_duration(*timeout);
    Err(Failure::Other(format!(
        "no unit answers on {port} within {timeout}; check power and wiring, or raise --timeout"
    )))
}

/// Fails only if the port cannot be opened.
async fn sweep(bus: &Bus, units: &[u8]) -> Result<BTreeMap<u8, Answer>, Fault> {
    let mut found = BTreeMap::new();
    if units.is_empty() {
        return Ok(found);
    }
    note(format_args!("trying {} on {}", counted(units.len() as u64, "unit"), describe(&bus.port)));
    let mut client = Client::new(bus).without_second_chances();
    let pace = Pace { timeout: bus.timeout, pause: bus.pause };
    let progress = ProgressBar::new(units.len() as u64);
    let mut garbled = 0;
    for &unit in units {
        client.connect(pace.timeout).await?;
        match examine(&mut client, unit, pace).await {
            Ok(answer) => {
                progress.suspend(|| note(format_args!("unit {unit} answers")));
                found.insert(unit, answer);
            }
            Err(fault) => garbled += u64::from(matches!(fault, Fault::Crc | Fault::Mismatch(_))),
        }
        progress.inc(1);
    }
    progress.finish_and_clear();
    garbled += client.take_strays();
    if garbled > 0 {
        note(format_args!(
            "warning: late or garbled replies: {garbled}; a slow unit needs a longer --timeout, and two may share an id"
        ));
    }
    Ok(found)
}

/// Without an answer, gives the last fault.
async fn examine(client: &mut Client<'_>, unit: u8, pace: Pace) -> Result<Answer, Fault> {
    let mut answer = Err(Fault::Timeout(pace.timeout));
    for table in [Table::Holding, Table::Input, Table::Coil, Table::Discrete] {
        // Many meters refuse to give half a float.
        let counts: &[u16] = if table.holds_bits() { &[1] } else { &[1, 2] };
        for &count in counts {
            match client.read(unit, Block::new(table, 0, count), pace).await {
                Ok(_) => answer = Ok(Answer::Data(table, count)),
                Err(fault) if fault.is_refusal() => {
                    answer = Ok(Answer::OnlyExceptions);
                    continue;
                }
                Err(fault) => answer = answer.or(Err(fault)),
            }
            break;
        }
        // Some devices ignore a function that they lack, so silence counts only after both kinds of register.
        if matches!(answer, Ok(Answer::Data(..))) || (answer.is_err() && table == Table::Input) {
            break;
        }
    }
    let answer = answer?;
    for base in sunspec::BASES {
        let marker = client.read(unit, Block::new(Table::Holding, base, 2), pace).await;
        if marker.is_ok_and(|words| words == sunspec::MARKER) {
            return Ok(Answer::SunSpec);
        }
    }
    Ok(answer)
}

/// JSON's escapes are TOML's too.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn bus_table(bus: &Bus) -> String {
    let name = quoted(&bus.name);
    let key = if name.contains(|c: char| c == '.' || !c.is_ascii()) { &name } else { name.trim_matches('"') };
    let mut lines = vec![format!("[bus.{key}]"), format!("url = {}", quoted(&bus.port.to_string()))];
    if let Port::Serial(SerialPort { baud, parity, stop_bits, .. }) = &bus.port {
        lines.push(format!("baud = {baud}\nparity = \"{}\"\nstop_bits = {stop_bits}", parity.name()));
    }
    if bus.timeout > Duration::from_secs(1) {
        lines.push(format!("timeout = \"{}ms\"", bus.timeout.as_millis()));
    }
    if bus.echo && !matches!(bus.port, Port::Tcp(_)) {
        lines.push("echo = true".into());
    }
    if bus.lenient {
        lines.push("lenient = true".into());
    }
    lines.join("\n") + "\n"
}

/// One source for the units that answered alike.
fn source_tables(bus: &Bus, found: &BTreeMap<u8, Answer>) -> String {
    let mut groups: BTreeMap<Answer, Vec<u8>> = BTreeMap::new();
    for (unit, answer) in found {
        groups.entry(*answer).or_default().push(*unit);
    }
    let mut text = String::new();
    for (answer, units) in groups {
        let (name, reading) = match answer {
            // With every point, so many devices would not fit a gateway's memory.
            Answer::SunSpec if units.len() > 32 => (
                "sunspec".into(),
                "map = \"sunspec\"\npoints = [\"common_SN\", \"inverter_W\", \"meter_W\"]".into(),
            ),
            Answer::SunSpec => ("sunspec".into(), "map = \"sunspec\"".into()),
            Answer::Data(table, 1) => (table.name().into(), first_field(table, 1)),
            Answer::Data(table, count) => (format!("{}_pair", table.name()), first_field(table, count)),
            Answer::OnlyExceptions => (
                "unknown".into(),
                format!("# These refused address 0 in every table.\n{}", first_field(Table::Holding, 1)),
            ),
        };
        let bus = quoted(&bus.name);
        text += &format!("\n[source.{name}_units]\ntype = \"modbus\"\nbus = {bus}\nevery = \"1m\"\n");
        text.extend(units.iter().map(|unit| format!("units.unit_{unit} = {unit}\n")));
        text += &(reading + "\n");
    }
    text
}

fn first_field(table: Table, count: u16) -> String {
    let kind = if table.holds_bits() { "bit".into() } else { format!("u{}", 16 * count) };
    format!(
        "# Replace this with the fields in the device's manual. `weir probe` helps to find them.\n\
         fields.first = {{ table = \"{}\", address = 0, type = \"{kind}\" }}",
        table.name()
    )
}
