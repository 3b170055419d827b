//! One value in a Modbus device: where it is and how to read it.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;

use weir_engine::config::decimal::Decimal;
use weir_engine::config::item::{Item, Parsed, Section, parse_integer};
use weir_engine::value::Value;

use super::spelling;

pub const KEYS: &[&str] = &[
    "table",
    "address",
    "type",
    "order",
    "words",
    "bit",
    "scale",
    "divisor",
    "offset",
    "scale_factor",
    "invalid",
];

/// Keeps a polled row within the size of one message.
pub const MAX_FIELDS: usize = 2000;
const MAX_NAME_BYTES: usize = 128;

#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub name: String,
    pub table: Table,
    /// Zero-based, as on the wire.
    pub address: u16,
    pub kind: Kind,
    pub order: Order,
    pub scale: Option<Decimal>,
    pub divisor: Option<Decimal>,
    pub offset: Option<Decimal>,
    /// The index of the field that holds this one's power of ten.
    pub scale_factor: Option<usize>,
    /// That field is too far away to share a request.
    pub factor_is_distant: bool,
    /// Raw values that mean "no reading".
    pub invalid: Vec<Raw>,
    /// Each address holds two words.
    pub is_wide: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Table {
    Coil,
    Discrete,
    Holding,
    Input,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Unsigned {
        words: u8,
    },
    Signed {
        words: u8,
    },
    /// The low byte of a register.
    Byte {
        signed: bool,
    },
    Float {
        words: u8,
    },
    Bcd {
        words: u8,
    },
    Text {
        words: u8,
    },
    /// One bit of a register, or bit 0 for a coil or a discrete input.
    Bit(u8),
    /// These two are SunSpec's, and are given as text.
    MacAddress,
    Ipv6Address,
}

/// How a device departs from high byte first and high word first.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Order {
    pub reverse_words: bool,
    pub swap_bytes: bool,
}

/// A decoded value before scaling.
#[derive(Clone, Debug, PartialEq)]
pub enum Raw {
    Whole(i128),
    Real(f64),
    Text(String),
    Flag(bool),
}

/// How a source's addresses are counted. It is never inferred: 40001 is a real wire address too.
#[derive(Clone, Copy, PartialEq)]
enum Addressing {
    ZeroBased,
    OneBased,
    Reference,
}

/// What a source says for all of its fields.
pub struct Defaults {
    table: Option<Table>,
    order: Order,
    addressing: Addressing,
    /// `register_bits = 32`.
    pub is_wide: bool,
    /// The keys that a field may have beside [`KEYS`].
    pub more_keys: &'static [&'static str],
}

impl Table {
    pub fn name(self) -> &'static str {
        ["coil", "discrete", "holding", "input"][self as usize]
    }

    /// The code of the function that reads it.
    pub fn function(self) -> u8 {
        self as u8 + 1
    }

    pub fn holds_bits(self) -> bool {
        matches!(self, Table::Coil | Table::Discrete)
    }
}

impl Field {
    /// A field that is read as it is.
    pub fn new(name: String, table: Table, address: u16, kind: Kind) -> Field {
        Field {
            name,
            table,
            address,
            kind,
            order: Order::default(),
            scale: None,
            divisor: None,
            offset: None,
            scale_factor: None,
            factor_is_distant: false,
            invalid: Vec::new(),
            is_wide: false,
        }
    }

    pub fn words_an_address(&self) -> u16 {
        if self.is_wide { 2 } else { 1 }
    }

    /// How many addresses it takes.
    pub fn width(&self) -> u16 {
        self.kind.words().div_ceil(self.words_an_address())
    }

    pub fn addresses(&self) -> Range<u32> {
        u32::from(self.address)..u32::from(self.address) + u32::from(self.width())
    }
}

impl Kind {
    pub fn words(self) -> u16 {
        match self {
            Kind::Unsigned { words }
            | Kind::Signed { words }
            | Kind::Float { words }
            | Kind::Bcd { words }
            | Kind::Text { words } => words.into(),
            Kind::Byte { .. } | Kind::Bit(_) => 1,
            Kind::MacAddress => 4,
            Kind::Ipv6Address => 8,
        }
    }
}

impl Defaults {
    pub fn read(source: &Section) -> Parsed<Defaults> {
        use Addressing::*;
        let styles = [("zero-based", ZeroBased), ("one-based", OneBased), ("reference", Reference)];
        Ok(Defaults {
            table: source.optional("table", spelling::table)?,
            order: source.or("order", Order::default(), spelling::order)?,
            addressing: source.or("addressing", ZeroBased, |item| item.choice(&styles))?,
            is_wide: false,
            more_keys: &[],
        })
    }
}

/// Reads a source's fields, from its map and its `fields` alike. `taken` are the columns that the
/// source adds itself.
pub fn read_all(items: &[Item], defaults: &Defaults, taken: &[&str]) -> Parsed<Vec<Field>> {
    if let Some(item) = items.get(MAX_FIELDS) {
        return Err(item.key_place.error(format!("a source can have {MAX_FIELDS} fields at most")));
    }
    let mut positions = HashMap::new();
    for (position, item) in items.iter().enumerate() {
        let name = item.key.as_str();
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            return Err(item
                .key_place
                .error(format!("a field's name must have 1 to {MAX_NAME_BYTES} bytes")));
        }
        if taken.contains(&name) {
            return Err(item
                .key_place
                .error(format!("every row has a column `{name}` already"))
                .help("rename the field"));
        }
        if let Some(first) = positions.insert(name, position) {
            let error = item.key_place.error(format!("the field `{name}` is defined twice"));
            return Err(error.help(format!("the first is at {}", items[first].key_place)));
        }
    }
    let mut fields: Vec<Field> = items.iter().map(|item| read(item, defaults)).collect::<Parsed<_>>()?;
    for (position, item) in items.iter().enumerate() {
        let Some(reference) = item.section(&[KEYS, defaults.more_keys])?.get("scale_factor") else {
            continue;
        };
        let factor = *positions.get(reference.word()).ok_or_else(|| {
            let names = items.iter().map(|item| item.key.as_str());
            reference.wrong("the name of another field").suggest(reference.word(), names)
        })?;
        if factor == position
            || fields[factor].table != fields[position].table
            || fields[factor].kind != (Kind::Signed { words: 1 })
        {
            return Err(reference.wrong("another field, of type i16, in the same table"));
        }
        fields[position].scale_factor = Some(factor);
    }
    Ok(fields)
}

fn read(item: &Item, defaults: &Defaults) -> Parsed<Field> {
    let section = item.section(&[KEYS, defaults.more_keys])?;
    let (table, address) = read_location(&section, defaults)?;
    let is_wide = defaults.is_wide && !table.holds_bits();
    let (kind, implied_order) = read_kind(&section, table, is_wide)?;
    let plain = Field { is_wide, ..Field::new(item.key.clone(), table, address, kind) };
    if plain.width() * plain.words_an_address() > 125 {
        return Err(section.need("type")?.wrong("short enough for one reply of 250 bytes"));
    }
    if plain.addresses().end > 1 << 16 {
        return Err(section.need("address")?.wrong("low enough for the value to end by 65535"));
    }
    if matches!(kind, Kind::Text { .. } | Kind::Bit(_)) {
        section.refuse(&["scale_factor"], "applies only to numbers")?;
    }
    // Spreadsheets fill whole columns with 1 and 0, which must not cost an integer its exactness.
    let term = |key, neutral: f64| {
        let term = section.optional(key, Item::decimal)?.filter(|term| term.nearest() != neutral);
        match (term, kind) {
            (Some(_), Kind::Text { .. } | Kind::Bit(_)) => {
                section.refuse(&[key], "applies only to numbers").map(|()| None)
            }
            (Some(term), _) if term.is_zero() => Err(section.need(key)?.wrong("other than zero")),
            _ => Ok(term),
        }
    };
    Ok(Field {
        order: section.or("order", implied_order.unwrap_or(defaults.order), spelling::order)?,
        scale: term("scale", 1.0).map_err(|error| match section.get("scale").map(Item::word) {
            Some(word) if word.to_lowercase().ends_with("sf") => {
                error.help("name the field in `scale_factor` instead")
            }
            _ => error,
        })?,
        divisor: term("divisor", 1.0)?,
        offset: term("offset", 0.0)?,
        invalid: section.or("invalid", Vec::new(), |item| item.list(|item| read_invalid(item, kind)))?,
        ..plain
    })
}

fn read_location(section: &Section, defaults: &Defaults) -> Parsed<(Table, u16)> {
    let (address, table) = (section.need("address")?, section.optional("table", spelling::table)?);
    let wire_address = match defaults.addressing {
        Addressing::ZeroBased => address.integer(0..=u16::MAX)?,
        Addressing::OneBased => (address.integer(1..=65_536u32)? - 1) as u16,
        Addressing::Reference => {
            let (implied, wire_address) = split_reference(address.word()).ok_or_else(|| {
                address
                    .wrong("a reference of five or six digits")
                    .help("30001 is input register 0, and 40001 or 400001 holding register 0")
            })?;
            if let Some(table) = table.or(defaults.table).filter(|table| *table != implied) {
                let message = format!(
                    "this reference is in the {} table, not the {} table",
                    implied.name(),
                    table.name()
                );
                return Err(address.place.error(message));
            }
            return Ok((implied, wire_address));
        }
    };
    let table = table.or(defaults.table).ok_or_else(|| {
        let error = section.item.key_place.error(format!("`{}` has no `table`", section.item.key));
        error.help("set `table` here or on the source; for addresses like 40001, set addressing = \"reference\" on the source")
    })?;
    Ok((table, wire_address))
}

/// Coils' references start with a zero, which TOML and spreadsheets drop.
fn split_reference(text: &str) -> Option<(Table, u16)> {
    let digits = format!("{text:0>5}");
    let (prefix, number) = digits.split_at_checked(1).filter(|_| digits.len() <= 6)?;
    let table = match prefix {
        "0" => Table::Coil,
        "1" => Table::Discrete,
        "3" => Table::Input,
        "4" => Table::Holding,
        _ => return None,
    };
    Some((table, number.parse::<u32>().ok()?.checked_sub(1)?.try_into().ok()?))
}

fn read_kind(section: &Section, table: Table, is_wide: bool) -> Parsed<(Kind, Option<Order>)> {
    let (kind, order) = match section.get("type") {
        None if table.holds_bits() || section.get("bit").is_some() => (Kind::Bit(0), None),
        _ => spelling::kind(section.need("type")?)?,
    };
    let words = section.optional("words", |item| item.integer(1..=125u8))?;
    let kind = match kind {
        Kind::Bit(_) if table.holds_bits() => {
            section.refuse(&["bit"], "applies only to registers").map(|()| kind)?
        }
        _ if table.holds_bits() => {
            return Err(section.need("type")?.wrong("bit, for a coil or a discrete input"));
        }
        Kind::Bit(_) => Kind::Bit(section.need("bit")?.integer(0..=if is_wide { 31 } else { 15 })?),
        Kind::Text { words: 0 } => Kind::Text { words: section.need("words")?.integer(1..=125)? },
        Kind::Text { words: 126.. } => {
            return Err(section.need("type")?.wrong("a string of at most 125 registers"));
        }
        _ => section.refuse(&["bit"], "needs type = \"bit\"").map(|()| kind)?,
    };
    if words.is_some_and(|words| u16::from(words) != kind.words()) {
        return Err(section.need("words")?.wrong(format_args!("{} for this type", kind.words())));
    }
    Ok((kind, order))
}

fn read_invalid(item: &Item, kind: Kind) -> Parsed<Raw> {
    let bits = if matches!(kind, Kind::Byte { .. }) { 8 } else { 16 * u32::from(kind.words()) };
    Ok(match kind {
        Kind::Signed { .. } | Kind::Byte { signed: true } => {
            let half = 1i128 << (bits - 1);
            Raw::Whole(item.integer(-half..=half - 1).map_err(|error| match parse_integer(item.word()) {
                Some(unsigned) if (half..2 * half).contains(&unsigned) => {
                    error.help(format!("as a signed value that is {}", unsigned - 2 * half))
                }
                _ => error,
            })?)
        }
        Kind::Unsigned { .. } | Kind::Bcd { .. } | Kind::Byte { .. } => {
            Raw::Whole(item.integer(0..=(1 << bits) - 1)?)
        }
        Kind::Float { words } => {
            let parsed = if words == 2 {
                item.word().parse().map(Raw::single)
            } else {
                item.word().parse().map(Raw::Real)
            };
            match parsed.map_err(|_| item.wrong("a number"))? {
                Raw::Real(real) if !real.is_finite() => Raw::NOT_FINITE,
                raw => raw,
            }
        }
        Kind::Text { .. } | Kind::MacAddress | Kind::Ipv6Address => Raw::Text(item.text()?),
        Kind::Bit(_) => return Err(item.key_place.error("`invalid` does not apply to a bit")),
    })
}

impl Raw {
    /// In `invalid`, NaN and the infinities. NaN itself would make every reload see a changed bus.
    pub const NOT_FINITE: Raw = Raw::Real(f64::INFINITY);

    /// An f32 by its shortest decimal form: 230.1, not 230.10000610351562.
    pub fn single(value: f32) -> Raw {
        Raw::Real(format!("{value:e}").parse().unwrap_or(f64::NAN))
    }
}

impl From<Raw> for Value {
    fn from(raw: Raw) -> Value {
        match raw {
            Raw::Whole(whole) => Value::exact(whole),
            Raw::Real(real) => Value::float(real),
            Raw::Text(text) => Value::text(text),
            Raw::Flag(flag) => Value::Bool(flag),
        }
    }
}

/// As JSON.
impl fmt::Display for Raw {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Raw::Whole(whole) => write!(f, "{whole}"),
            Raw::Real(real) => write!(f, "{}", serde_json::Value::from(*real)),
            Raw::Text(text) => write!(f, "{}", serde_json::Value::from(text.as_str())),
            Raw::Flag(flag) => write!(f, "{flag}"),
        }
    }
}
