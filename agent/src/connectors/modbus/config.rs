//! `[bus.*]`, and which sources and sinks use each bus.

use std::collections::BTreeMap;
use std::fmt;
use std::mem::discriminant;
use std::path::{Component, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use weir_engine::config::item::{Item, Parsed, Section, Written};
use weir_engine::diagnostic::Place;
use weir_engine::plan::spec::SourceSpec;
use weir_engine::units::format_duration;

use super::Pace;
use super::output::config::{self as output, WriteSink};
use super::request::Request;
use super::source::{self, ModbusSource};
use super::units::{List, Listed};
use crate::config::Context;
use crate::config::remote::Right;
use crate::connectors::{Connector, Tables, Type};
use crate::link::peer::{self, Host};
use crate::link::wiring::{SINK_KEYS, Wiring};

pub(in crate::connectors) const CONNECTOR: Connector = Connector {
    name: "modbus",
    shared_table: Some("bus"),
    source_types: &[Type { name: "modbus", keys: &[SourceSpec::KEYS, source::KEYS] }],
    sink_types: &[
        Type { name: "modbus", keys: &[SINK_KEYS, output::FIELDS_KEYS, output::WRITE_KEYS] },
        Type { name: "modbus_server", keys: &[SINK_KEYS, output::FIELDS_KEYS, output::SERVER_KEYS] },
    ],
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
    /// Each with those of its units that are on this bus.
    pub sources: Vec<ModbusSource>,
    pub sinks: Vec<WriteSink>,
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

impl Parity {
    pub fn name(self) -> &'static str {
        ["none", "even", "odd"][self as usize]
    }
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

    /// Whether a key of `[bus.*]` applies to this kind of port.
    fn takes_key(&self, key: &str) -> bool {
        let foreign = match self {
            Port::Tcp(_) => [RTU_KEYS, SERIAL_KEYS],
            Port::RtuOverTcp(_) => [TCP_KEYS, SERIAL_KEYS],
            Port::Serial(_) => [TCP_KEYS, &[]],
        };
        !foreign.concat().contains(&key)
    }

    fn is_outside_dev(&self) -> bool {
        let Port::Serial(SerialPort { path, .. }) = self else { return false };
        !path.starts_with("/dev") || path.components().any(|part| part == Component::ParentDir)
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
    /// A source's or a sink's `timeout` and `pause`.
    pub(super) fn read_pace(&self, section: &Section) -> Parsed<Pace> {
        Ok(Pace {
            timeout: section.or("timeout", self.timeout, Item::period)?,
            pause: section.or("pause", self.pause, Item::duration)?,
        })
    }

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
    let mut buses = Buses::read(tables.shared, context)?;
    for section in &tables.sources {
        let list = List::read(section, context)?;
        let definition = source::Definition::read(section, &list, context)?;
        wiring.sources.push(definition.describe(&list)?);
        let mut units: BTreeMap<usize, Vec<Listed>> = BTreeMap::new();
        for listed in list.units {
            units.entry(buses.find(section, &listed, context)?).or_default().push(listed);
        }
        for (index, units) in units {
            let bus = &mut buses.all[index];
            bus.sources.push(definition.on_bus(bus, units, context)?);
        }
    }
    let mut servers = Vec::new();
    for section in &tables.sinks {
        if section.need("type")?.word().eq_ignore_ascii_case("modbus_server") {
            output::read_server(section, &mut servers, context, wiring)?;
            continue;
        }
        let list = List::read(section, context)?;
        let index = buses.find(section, &list.units[0], context)?;
        for listed in &list.units {
            if buses.find(section, listed, context)? != index {
                let error = listed.place.error("this unit is on another bus than the first of the list");
                return Err(error.help("a sink writes on one bus; give each bus a sink"));
            }
        }
        output::read_write_sink(section, list, &mut buses.all[index], context, wiring)?;
    }
    for (bus, item) in buses.all.into_iter().zip(&buses.items) {
        if context.is_from_bundle(item) && bus.port.is_outside_dev() {
            return Err(item.key_place.error("a bundle's serial port must be under /dev"));
        }
        if !bus.sources.is_empty() || !bus.sinks.is_empty() {
            check_load(&bus, item, context);
            wiring.links.push(Arc::new(bus));
        }
    }
    wiring.links.extend(servers.into_iter().map(|server| Arc::new(server) as _));
    Ok(())
}

/// The buses of the config, and then those that units' own URLs have added.
struct Buses {
    all: Vec<Bus>,
    /// The table of each.
    items: Vec<Item>,
    named: usize,
}

impl Buses {
    fn read(items: &[Item], context: &Context) -> Parsed<Buses> {
        let mut all: Vec<Bus> = Vec::new();
        for item in items {
            let bus = read_bus(item, &context.agent.board.serial_port)?;
            if let Some(other) = all.iter().find(|other| other.port.is_same_as(&bus.port)) {
                let message = format!("the buses `{}` and `{}` are both {}", other.name, bus.name, bus.port);
                let help = "their requests would collide; give all their sources one bus";
                return Err(item.key_place.error(message).help(help));
            }
            all.push(bus);
        }
        Ok(Buses { all, items: items.into(), named: items.len() })
    }

    /// The index of the bus that a unit of a source or a sink is on.
    fn find(&mut self, section: &Section, listed: &Listed, context: &Context) -> Parsed<usize> {
        let names = self.all[..self.named].iter().map(|bus| bus.name.as_str());
        let common = section.optional("bus", |item| item.reference(names.clone()))?;
        let named = listed.bus.as_ref().map(|item| item.reference(names)).transpose()?.or(common);
        let Some(url) = &listed.url else {
            if named.is_none() && listed.unit.device.is_some() {
                let message =
                    format!("`{}` has no `bus`, and this unit has no `bus` or `url`", section.item.key);
                return Err(listed.place.error(message));
            }
            return named
                .ok_or_else(|| section.item.key_place.error(format!("`{}` has no `bus`", section.item.key)));
        };
        context.permit(url, Right::Bus, "give a unit a `url`")?;
        let table = |entries| Item { key: "url".into(), value: Written::Table(entries), ..url.clone() };
        let usual_port = &context.agent.board.serial_port;
        let port = read_bus(&table(vec![url.clone()]), usual_port)?.port;
        if let Some(index) = self.all.iter().position(|bus| bus.port.is_same_as(&port)) {
            let other = &self.all[index].port;
            if discriminant(other) != discriminant(&port) {
                return Err(url.place.error(format!("this is the same port as {other}, with other frames")));
            }
            return Ok(index);
        }
        let settings = named.map_or(Ok(&[][..]), |index| self.items[index].entries())?;
        let inherited = settings.iter().filter(|entry| entry.key != "url" && port.takes_key(&entry.key));
        let item = table(inherited.chain([url]).cloned().collect());
        self.all.push(Bus { name: port.to_string(), ..read_bus(&item, usual_port)? });
        self.items.push(item);
        Ok(self.all.len() - 1)
    }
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
        sinks: Vec::new(),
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
    let parities = [Parity::None, Parity::Even, Parity::Odd].map(|parity| (parity.name(), parity));
    let initials = parities.map(|(word, parity)| (&word[..1], parity));
    Ok(Port::Serial(SerialPort {
        path,
        baud: section.or("baud", 9600, |item| item.integer(50..=4_000_000))?,
        parity: section
            .or("parity", Parity::None, |item| item.choice(&initials).or_else(|_| item.choice(&parities)))?,
        stop_bits: section.or("stop_bits", 1, |item| item.integer(1..=2))?,
    }))
}

/// Warns if pauses and frames alone take more time than the sources' periods leave.
fn check_load(bus: &Bus, item: &Item, context: &mut Context) {
    let is_shared =
        bus.sources.iter().flat_map(|source| &source.units).any(|unit| unit.id != bus.sources[0].units[0].id);
    let poll_time = |source: &ModbusSource| {
        let request_time = |request: &Request| {
            source.pace.pause + bus.port.wire_time(13 + request.block.reply_bytes() as u32)
        };
        let switch =
            if is_shared { bus.unit_pause.saturating_sub(source.pace.pause) } else { Duration::ZERO };
        let connect = if bus.close_after_poll { bus.connect_delay } else { Duration::ZERO };
        (source.layout.requests.iter().map(request_time).sum::<Duration>() + switch)
            * source.units.len() as u32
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
