//! `[bus.*]` and the sources that poll it.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use weir_engine::config::item::{Item, Parsed, Section, Written};
use weir_engine::diagnostic::Place;
use weir_engine::plan::spec::SourceSpec;
use weir_engine::units::format_duration;

use super::field::{self, Defaults, Field, Kind};
use super::map;
use super::request::{self, Limits, Request};
use crate::config::Context;
use crate::connectors::{Connector, Tables, Type};
use crate::link::peer::{self, Host};
use crate::link::wiring::{Arrival, PolledColumn, Polling, Source, Wiring};

pub(in crate::connectors) const CONNECTOR: Connector = Connector {
    shared_table: Some("bus"),
    source_types: &[Type { name: "modbus", keys: &[SourceSpec::KEYS, SOURCE_KEYS] }],
    sink_types: &[],
    read,
};

pub const BUS_KEYS: &[&[&str]] = &[
    &["url", "timeout", "pause", "unit_pause", "connect_delay", "close_after_poll", "trace"],
    TCP_KEYS,
    RTU_KEYS,
    SERIAL_KEYS,
];
const TCP_KEYS: &[&str] = &["lenient"];
const RTU_KEYS: &[&str] = &["quiet", "echo"];
const SERIAL_KEYS: &[&str] = &["baud", "parity", "stop_bits"];
const SOURCE_KEYS: &[&str] = &[
    "bus",
    "unit",
    "units",
    "every",
    "timeout",
    "pause",
    "max_registers",
    "max_bits",
    "max_gap",
    "table",
    "order",
    "addressing",
    "map",
    "fields",
];

const MILLISECOND: Duration = Duration::from_millis(1);

#[derive(Clone, Debug, PartialEq)]
pub struct Bus {
    pub name: String,
    pub port: Port,
    /// Rest between a reply and the next request, unless a source sets its own.
    pub pause: Duration,
    /// Rest before a request to another unit than the last.
    pub unit_pause: Duration,
    /// How long a reply may take, unless a source sets its own.
    pub timeout: Duration,
    /// The silence that RTU waits for after a fault.
    pub quiet: Duration,
    pub connect_delay: Duration,
    pub close_after_poll: bool,
    /// The adapter hands back each request ahead of its reply.
    pub echo: bool,
    /// A TCP reply is framed by its byte count, and may have any unit id.
    pub lenient: bool,
    pub trace: bool,
    pub sources: Vec<ModbusSource>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Port {
    Tcp(Host),
    RtuOverTcp(Host),
    Serial(SerialPort),
}

#[derive(Clone, Debug, PartialEq)]
pub struct SerialPort {
    pub path: PathBuf,
    pub baud: u32,
    pub parity: Parity,
    pub stop_bits: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Parity {
    None,
    Even,
    Odd,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ModbusSource {
    pub name: String,
    pub units: Vec<Unit>,
    pub every: Duration,
    pub timeout: Duration,
    pub pause: Duration,
    pub fields: Vec<Field>,
    /// What one poll asks of each unit.
    pub requests: Vec<Request>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Unit {
    pub id: u8,
    /// The value of the `device` column, where the source has `units`.
    pub device: Option<String>,
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Port::Tcp(host) => write!(f, "tcp://{host}"),
            Port::RtuOverTcp(host) => write!(f, "rtu+tcp://{host}"),
            Port::Serial(serial) => write!(f, "rtu://{}", serial.path.display()),
        }
    }
}

impl Port {
    /// The time that some bytes take on the line, where we know its speed.
    pub fn wire_time(&self, bytes: u32) -> Duration {
        match self {
            Port::Serial(serial) => Duration::from_secs(11) * bytes / serial.baud,
            _ => Duration::ZERO,
        }
    }

    /// Whether both lead to one device or line, perhaps under two names.
    pub fn is_same_as(&self, other: &Port) -> bool {
        let real = |serial: &SerialPort| serial.path.canonicalize().unwrap_or(serial.path.clone());
        match (self, other) {
            (Port::Serial(one), Port::Serial(other)) => real(one) == real(other),
            (Port::Tcp(one) | Port::RtuOverTcp(one), Port::Tcp(other) | Port::RtuOverTcp(other)) => {
                one == other
            }
            _ => false,
        }
    }
}

impl Bus {
    /// A bus from command-line flags, given as the keys of a `[bus.*]` table.
    pub fn from_flags(flags: &[(&str, String)]) -> Parsed<Bus> {
        let item = |key: &str, value, text: &str| {
            let place = Place::whole(key, text);
            Item { key: key.into(), key_place: place.clone(), value, place }
        };
        let entries = flags.iter().map(|(key, text)| item(key, Written::Text(text.clone()), text)).collect();
        read_bus(&item("probe", Written::Table(entries), ""), "/dev/ttyUSB0")
    }
}

fn read(tables: &Tables, context: &mut Context, wiring: &mut Wiring) -> Parsed<()> {
    let mut buses = read_buses(tables.shared, context)?;
    for section in &tables.sources {
        let index = section.need("bus")?.reference(buses.iter().map(|bus| bus.name.as_str()))?;
        let source = read_source(section, &buses[index], context)?;
        wiring.sources.push(describe(&source, section)?);
        buses[index].sources.push(source);
    }
    for (bus, item) in buses.into_iter().zip(tables.shared) {
        if !bus.sources.is_empty() {
            check_load(&bus, item, context);
            wiring.links.push(Arc::new(bus));
        }
    }
    Ok(())
}

/// What the rest of the agent knows of a source.
fn describe(source: &ModbusSource, section: &Section) -> Parsed<Source> {
    let fields = source.fields.iter().map(|field| field.name.as_str());
    let names = fields.chain(added_columns(&source.units).iter().copied()).map(String::from).collect();
    let column = |field: &Field| PolledColumn {
        name: field.name.clone(),
        text_bytes: match field.kind {
            Kind::Text { words } => Some(2 * usize::from(words)),
            _ => None,
        },
    };
    Ok(Source {
        spec: SourceSpec::read(section, Some(names))?,
        definition: format!("polled every {}", format_duration(source.every)),
        arrival: Arrival::Rows(Polling {
            every: source.every,
            devices: source.units.len(),
            columns: source.fields.iter().map(column).collect(),
        }),
    })
}

fn read_buses(items: &[Item], context: &Context) -> Parsed<Vec<Bus>> {
    let mut buses: Vec<Bus> = Vec::new();
    for item in items {
        let bus = read_bus(item, &context.agent.board.serial_port)?;
        if let Some(other) = buses.iter().find(|other| other.port.is_same_as(&bus.port)) {
            let error = item
                .key_place
                .error(format!("the buses `{}` and `{}` are both {}", other.name, bus.name, bus.port));
            return Err(error.help("their requests would collide; give all their sources one bus"));
        }
        buses.push(bus);
    }
    Ok(buses)
}

/// `usual_port` is the board's, for a bare `rtu://`.
fn read_bus(item: &Item, usual_port: &str) -> Parsed<Bus> {
    let section = item.section(BUS_KEYS)?;
    let port = read_port(&section, usual_port)?;
    let is_rtu = !matches!(port, Port::Tcp(_));
    if is_rtu {
        section.refuse(TCP_KEYS, "applies only to tcp://")?;
    } else {
        section.refuse(RTU_KEYS, "applies only to rtu:// and rtu+tcp://")?;
    }
    let pause =
        section.or("pause", if is_rtu { 20 * MILLISECOND } else { Duration::ZERO }, Item::duration)?;
    Ok(Bus {
        name: item.name()?,
        port,
        pause,
        unit_pause: section.or("unit_pause", Duration::ZERO, Item::duration)?,
        timeout: section.or("timeout", 1000 * MILLISECOND, Item::period)?,
        quiet: section.or("quiet", 200 * MILLISECOND, Item::period)?,
        connect_delay: section.or("connect_delay", Duration::ZERO, Item::duration)?,
        close_after_poll: section.or("close_after_poll", false, Item::flag)?,
        echo: section.or("echo", false, Item::flag)?,
        lenient: section.or("lenient", false, Item::flag)?,
        trace: section.or("trace", false, Item::flag)?,
        sources: Vec::new(),
    })
}

fn read_port(section: &Section, usual_port: &str) -> Parsed<Port> {
    let url = section.need("url")?;
    let schemes =
        [("tcp", Some(Port::Tcp as fn(Host) -> Port)), ("rtu", None), ("rtu+tcp", Some(Port::RtuOverTcp))];
    let path = match peer::split_scheme(url, &schemes)? {
        (Some(port), rest) => {
            section.refuse(SERIAL_KEYS, "applies only to a serial port: rtu:///dev/...")?;
            return Ok(port(peer::read_host(url, &rest, 502)?));
        }
        (None, rest) if rest.is_empty() => usual_port.into(),
        (None, rest) if rest.starts_with('/') => rest.into(),
        _ => return Err(url.wrong("like rtu:///dev/ttyUSB0, with three slashes")),
    };
    let parities = [("none", Parity::None), ("even", Parity::Even), ("odd", Parity::Odd)];
    let initials = parities.map(|(word, parity)| (&word[..1], parity));
    Ok(Port::Serial(SerialPort {
        path,
        baud: section.or("baud", 9600, |item| item.integer(50..=4_000_000))?,
        parity: section
            .or("parity", Parity::None, |item| item.choice(&initials).or_else(|_| item.choice(&parities)))?,
        stop_bits: section.or("stop_bits", 1, |item| item.integer(1..=2))?,
    }))
}

fn read_source(section: &Section, bus: &Bus, context: &mut Context) -> Parsed<ModbusSource> {
    let units = read_units(section)?;
    if !matches!(bus.port, Port::Tcp(_)) && units.iter().any(|unit| unit.id == 0) {
        let item = section.get("units").or(section.get("unit")).unwrap_or(section.item);
        let warning = item.place.error("on RTU, unit 0 is the broadcast address, which no device answers");
        context.warnings.push(warning.help("give the device's own id, from 1 to 247"));
    }
    let mut items = section.or("map", Vec::new(), |item| map::read(item, context))?;
    items.extend_from_slice(section.or("fields", &[][..], Item::entries)?);
    if items.is_empty() {
        return Err(section
            .item
            .key_place
            .error(format!("`{}` has no `fields` and no `map`", section.item.key)));
    }
    let fields = field::read_all(&items, &Defaults::read(section)?, added_columns(&units))?;
    let limits = Limits {
        registers: section.or("max_registers", 125, |item| item.integer(1..=125))?,
        bits: section.or("max_bits", 2000, |item| item.integer(1..=2000))?,
        gap: section.or("max_gap", 0, |item| item.integer(0..=2000))?,
    };
    let too_wide = |index: &usize| request::span(&fields, *index).len() > limits.registers.into();
    if let Some(index) =
        (0..fields.len()).filter(too_wide).find(|index| fields[*index].scale_factor.is_some())
    {
        let message = format!("`{}` and its scale factor do not fit in one request", fields[index].name);
        return Err(items[index]
            .key_place
            .error(message)
            .help("they must lie within `max_registers` of each other"));
    }
    Ok(ModbusSource {
        name: section.item.name()?,
        units,
        every: section.need("every")?.period()?,
        timeout: section.or("timeout", bus.timeout, Item::period)?,
        pause: section.or("pause", bus.pause, Item::duration)?,
        requests: request::plan(&fields, &limits),
        fields,
    })
}

/// The columns of a polled row beside its fields.
fn added_columns(units: &[Unit]) -> &'static [&'static str] {
    if units.iter().any(|unit| unit.device.is_some()) { &["device", "ts"] } else { &["ts"] }
}

fn read_units(section: &Section) -> Parsed<Vec<Unit>> {
    let Some(units) = section.get("units") else {
        return Ok(vec![Unit { id: section.need("unit")?.integer(0..=255)?, device: None }]);
    };
    section.refuse(&["unit"], "and `units` exclude each other")?;
    let entries = units.entries().ok().filter(|entries| (1..=256).contains(&entries.len()));
    let entries = entries.ok_or_else(|| units.wrong("a table such as { pump_a = 1, pump_b = 2 }"))?;
    entries
        .iter()
        .map(|entry| Ok(Unit { id: entry.integer(0..=255)?, device: Some(entry.key.clone()) }))
        .collect()
}

/// Warns if pauses and frames alone take more time than the sources' periods leave.
fn check_load(bus: &Bus, item: &Item, context: &mut Context) {
    let is_shared =
        bus.sources.iter().flat_map(|source| &source.units).any(|unit| unit.id != bus.sources[0].units[0].id);
    let poll_time = |source: &ModbusSource| {
        let request_time =
            |request: &Request| source.pause + bus.port.wire_time(13 + request.block.reply_bytes() as u32);
        let switch = if is_shared { bus.unit_pause.saturating_sub(source.pause) } else { Duration::ZERO };
        let connect = if bus.close_after_poll { bus.connect_delay } else { Duration::ZERO };
        (source.requests.iter().map(request_time).sum::<Duration>() + switch) * source.units.len() as u32
            + connect
    };
    let load = |source: &ModbusSource| poll_time(source).div_duration_f64(source.every);
    let total: f64 = bus.sources.iter().map(load).sum();
    if let Some(worst) = bus.sources.iter().max_by(|a, b| load(a).total_cmp(&load(b))).filter(|_| total > 1.0)
    {
        let message = format!(
            "the polls on `{}` cannot fit: pauses and frames take {:.0}% of its time",
            bus.name,
            total * 100.0
        );
        let [needs, every] = [poll_time(worst), worst.every].map(format_duration);
        let help = format!(
            "`{}` needs {needs} every {every}; raise its `every`, or `max_gap` for fewer requests",
            worst.name
        );
        context.warnings.push(item.key_place.error(message).help(help));
    }
}
