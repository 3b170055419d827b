//! The settings of the sinks `modbus` and `modbus_server`.

use std::net::SocketAddr;
use std::time::Duration;

use weir_engine::config::item::{Item, Parsed, Section};
use weir_engine::diagnostic::{Located, printable};
use weir_engine::json;
use weir_engine::units::KIB;
use weir_engine::value::{Number, Row, Value};

use super::register::Register;
use crate::config::Context;
use crate::connectors::modbus::Pace;
use crate::connectors::modbus::config::{Bus, Port};
use crate::connectors::modbus::field::{self, Defaults, Field, Kind, Table};
use crate::connectors::modbus::request::{Write, WriteFunction};
use crate::connectors::modbus::units::{List, Unit};
use crate::link::wiring::{Sink, Wiring};
use crate::link::{DeviceWrite, expiry};

pub const FIELDS_KEYS: &[&str] = &["fields", "table", "order", "addressing"];
pub const WRITE_KEYS: &[&str] = &["bus", "unit", "units", "function", "timeout", "pause"];
pub const SERVER_KEYS: &[&str] = &["listen", "max_connections"];
const LIMIT_KEYS: &[&str] = &["min", "max"];

const DEFAULT_EXPIRES: Duration = Duration::from_secs(30);
const DEFAULT_MAX_DELAY: Duration = Duration::from_millis(20);
/// Units times fields. It keeps the sink's saved record small.
const MAX_SLOTS: usize = 4000;

#[derive(Clone, Debug, PartialEq)]
pub struct WriteSink {
    pub name: String,
    pub units: Vec<Unit>,
    pub registers: Vec<Register>,
    /// For devices that know only function 15 or 16.
    forced: Vec<WriteFunction>,
    pub expires: Duration,
    pub pace: Pace,
    /// Of all that decides what is written where. Rows that were queued under another are dropped.
    pub digest: u32,
}

#[derive(Debug, PartialEq)]
pub struct Server {
    pub name: String,
    pub listen: SocketAddr,
    pub registers: Vec<Register>,
    pub expires: Option<Duration>,
    pub max_connections: usize,
}

impl WriteSink {
    pub fn expires_ms(&self) -> i64 {
        self.expires.as_millis() as i64
    }

    pub fn memory_bytes(&self) -> u64 {
        let units = self.units.len() as u64;
        let registers = self.registers.len() as u64;
        // Each value that waits, its outcome, and its part of the saved record.
        16 * KIB + (units + registers) * KIB + units * registers * 384
    }

    /// The index of the unit that a row's `device` chooses.
    pub fn unit_named(&self, device: &Value) -> Option<usize> {
        // A list's names are texts, even where they look like numbers.
        let name = device.as_str().map_or_else(|| json::to_string(device), String::from);
        let is_it = |known: &String| *known == name && !device.is_null();
        self.units.iter().position(|unit| unit.device.as_ref().is_none_or(is_it))
    }

    fn function(&self, field: &Field) -> WriteFunction {
        use WriteFunction::{Coil, Coils, Register, Registers};
        match field.table {
            Table::Coil if self.forced.contains(&Coils) => Coils,
            Table::Coil => Coil,
            _ if field.width() > 1 || self.forced.contains(&Registers) => Registers,
            _ => Register,
        }
    }

    pub fn write(&self, Register { field, .. }: &Register, words: &[u16]) -> Write {
        assert_eq!(words.len(), usize::from(field.width()), "a write covers its field and no more");
        Write::new(self.function(field), field.address, words)
    }

    /// All that it can ever write.
    pub fn writes(&self, bus: &str) -> Vec<DeviceWrite> {
        let describe = |Register { field, min, max }: &Register| {
            let Field { name, table, address, .. } = field;
            let function = self.function(field) as u8;
            let mut request = format!(
                "function {function} ({}), address {address} (0x{address:04X}), count {}: {}",
                table.name(),
                field.width(),
                printable(name)
            );
            for (key, limit) in [("min", min), ("max", max)] {
                request.extend(limit.map(|limit| format!(", {key} {}", json::to_string(&limit.into()))));
            }
            let units = self.units.iter().map(|unit| unit.id).collect();
            DeviceWrite { bus: bus.into(), sink: self.name.clone(), units, request }
        };
        self.registers.iter().map(describe).collect()
    }
}

pub(in crate::connectors::modbus) fn read_write_sink(
    section: &Section,
    list: List,
    bus: &mut Bus,
    context: &Context,
    wiring: &mut Wiring,
) -> Parsed<()> {
    for (index, listed) in list.units.iter().enumerate() {
        if listed.unit.id == 0 && !matches!(bus.port, Port::Tcp(_)) {
            let error =
                listed.place.error("on RTU, unit 0 is the broadcast address: every device would obey");
            return Err(error.help("give the device's own id, from 1 to 247"));
        }
        if let Some(twin) = list.units[..index].iter().find(|other| other.unit.id == listed.unit.id) {
            let error = listed.place.error(format!("two devices are unit {}", listed.unit.id));
            return Err(error.help(format!("the first is at {}", twin.place)));
        }
    }
    let units: Vec<Unit> =
        list.units.into_iter().map(|listed| Unit { columns: Row::new(), ..listed.unit }).collect();
    let taken: &[&str] = if units[0].device.is_some() { &["device"] } else { &[] };
    let registers = read_registers(section, taken)?;
    if units.len() * registers.len() > MAX_SLOTS {
        let message =
            format!("a sink can write {MAX_SLOTS} values at most, counting each field of each unit");
        return Err(section.item.key_place.error(message));
    }
    for (Register { field, .. }, item) in registers.iter().zip(section.need("fields")?.entries()?) {
        if !matches!(field.table, Table::Coil | Table::Holding) {
            let error = item.key_place.error(format!("the {} table cannot be written", field.table.name()));
            return Err(error.help("a sink writes coils and holding registers"));
        }
        // Two queues could not keep an old value from following a newer one.
        let shares_unit =
            |other: &&WriteSink| other.units.iter().any(|one| units.iter().any(|unit| unit.id == one.id));
        for other in bus.sinks.iter().filter(shares_unit) {
            if let Some(rival) = overlapping(&other.registers, field) {
                let message =
                    format!("`{}` overlaps `{}` of the sink `{}`", field.name, rival.name, other.name);
                return Err(item.key_place.error(message).help("one sink can read several streams"));
            }
        }
    }
    let functions = [("15", WriteFunction::Coils), ("16", WriteFunction::Registers)];
    let forced = section.or("function", Vec::new(), |item| item.list(|item| item.choice(&functions)))?;
    let address = match &units[..] {
        [unit] => format!("unit {} on bus {}", unit.id, bus.name),
        _ => format!("{} units on bus {}", units.len(), bus.name),
    };
    let mut sink = read_sink(section, address, context)?;
    let usual = Located { value: DEFAULT_EXPIRES, place: section.item.key_place.clone() };
    let expires = sink.expires.get_or_insert(usual).value;
    sink.max_delay = section.or("max_delay", DEFAULT_MAX_DELAY, Item::duration)?;
    if let Some(item) = section.get("units") {
        sink.columns.push(Located { value: "device".into(), place: item.key_place.clone() });
    }
    let from: Vec<&String> = sink.from.iter().map(|stream| &stream.value).collect();
    // Another version of weir may print these differently. That errs on the side of not writing.
    let settings = format!("{} {from:?} {units:?} {registers:?} {forced:?} {expires:?}", bus.port);
    let digest = crc32fast::hash(settings.as_bytes());
    let pace = bus.read_pace(section)?;
    bus.sinks.push(WriteSink { name: sink.name.clone(), units, registers, forced, expires, pace, digest });
    wiring.sinks.push(sink);
    Ok(())
}

pub(in crate::connectors::modbus) fn read_server(
    section: &Section,
    servers: &mut Vec<Server>,
    context: &Context,
    wiring: &mut Wiring,
) -> Parsed<()> {
    let item = section.need("listen")?;
    let listen: Option<SocketAddr> = item.text()?.replace("localhost", "127.0.0.1").parse().ok();
    let listen = listen.filter(|listen| listen.port() != 0);
    let listen = listen.ok_or_else(|| item.wrong("an address and a port, such as \"127.0.0.1:5020\""))?;
    let collides = |other: SocketAddr| {
        let is_any = other.ip().is_unspecified() || listen.ip().is_unspecified();
        other.port() == listen.port() && (is_any || other.ip() == listen.ip())
    };
    if let Some(other) = servers.iter().find(|other| collides(other.listen)) {
        return Err(item.place.error(format!("the sink `{}` listens on this port too", other.name)));
    }
    if context.agent.listen.is_some_and(collides) {
        return Err(item.place.error("the status page listens on this port too"));
    }
    let sink = read_sink(section, format!("tcp://{listen}"), context)?;
    servers.push(Server {
        name: sink.name.clone(),
        listen,
        registers: read_registers(section, &[])?,
        expires: expiry::read(section)?,
        max_connections: section.or("max_connections", 16, |item| item.integer(1..=256))?,
    });
    wiring.sinks.push(sink);
    Ok(())
}

fn read_sink(section: &Section, address: String, context: &Context) -> Parsed<Sink> {
    let column = |field: &Item| Located { value: field.key.clone(), place: field.key_place.clone() };
    let columns = section.need("fields")?.entries()?.iter().map(column).collect();
    // A dead uplink does not stop it, and it keeps no backlog for long.
    Ok(Sink { uses_network: false, columns, ..Sink::read(section, address, context)? })
}

fn read_registers(section: &Section, taken: &[&str]) -> Parsed<Vec<Register>> {
    let table = section.need("fields")?;
    let items = table.entries()?;
    if items.is_empty() {
        return Err(table.wrong("a table of at least one field"));
    }
    let mut defaults = Defaults::read(section)?;
    defaults.more_keys = LIMIT_KEYS;
    let mut registers = Vec::new();
    for (field, item) in field::read_all(items, &defaults, taken)?.into_iter().zip(items) {
        let keys = item.section(&[field::KEYS, LIMIT_KEYS])?;
        keys.refuse(&["scale_factor"], "applies only to reading; give a fixed `scale`")?;
        if field.table.holds_bits() {
            keys.refuse(LIMIT_KEYS, "applies only to numbers")?;
        } else if matches!(field.kind, Kind::Bit(_) | Kind::Byte { .. }) {
            let error = item.key_place.error(format!("`{}` is only a part of a register", field.name));
            return Err(
                error.help("the rest of the register would change too; compute all of it in a rule, as u16")
            );
        } else if matches!(field.kind, Kind::Text { .. }) {
            return Err(keys.need("type")?.wrong("a type of number, in a sink"));
        }
        if let Some(rival) = overlapping(&registers, &field) {
            return Err(item.key_place.error(format!("`{}` overlaps `{}`", field.name, rival.name)));
        }
        let min = keys.optional("min", read_limit)?;
        let max = keys.optional("max", read_limit)?;
        if min.zip(max).is_some_and(|(min, max)| min > max) {
            return Err(keys.need("min")?.wrong("no higher than `max`"));
        }
        registers.push(Register { field, min, max });
    }
    Ok(registers)
}

fn read_limit(item: &Item) -> Parsed<Number> {
    item.scalar()?.as_number().ok_or_else(|| item.wrong("a number"))
}

fn overlapping<'a>(registers: &'a [Register], field: &Field) -> Option<&'a Field> {
    let own = field.addresses();
    registers.iter().map(|register| &register.field).find(|other| {
        other.table == field.table && other.addresses().start < own.end && own.start < other.addresses().end
    })
}
