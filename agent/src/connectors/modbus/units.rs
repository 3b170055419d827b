//! `unit` and `units`: the devices of a source or a sink, inline or from a spreadsheet.

use std::collections::{BTreeMap, HashMap};

use weir_engine::config::item::{Item, Parsed, Section, Written, parse_integer};
use weir_engine::diagnostic::{Located, Place, abridged};
use weir_engine::value::{Row, Value};

use crate::config::Context;
use crate::files::cells::Cells;
use crate::files::csv::{Cell, Sheet, SheetRow, squeezed};

const MAX_UNITS: usize = 1000;
const MAX_COLUMNS: usize = 64;
/// For a device's name, and for a column's name or text.
const MAX_TEXT_BYTES: usize = 256;

/// Each key and the headings that mean it, best first, in lower case and without punctuation.
const HEADINGS: &[(&str, &[&str])] = &[
    ("device", &["device", "devicename", "name"]),
    ("unit", &["unitid", "unit", "slaveid", "slave"]),
    ("bus", &["bus"]),
    ("url", &["url"]),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Unit {
    pub id: u8,
    /// The value of the `device` column, where there is a list of `units`.
    pub device: Option<String>,
    /// Added to each of its rows.
    pub columns: Row,
}

/// A unit, and where its list says that it is.
pub struct Listed {
    pub unit: Unit,
    /// Of its id.
    pub place: Place,
    pub bus: Option<Item>,
    pub url: Option<Item>,
}

#[derive(Default)]
pub struct List {
    pub units: Vec<Listed>,
    /// The further columns that any of the units has.
    pub columns: Vec<Located<String>>,
}

impl List {
    pub fn read(section: &Section, context: &mut Context) -> Parsed<List> {
        let Some(units) = section.get("units") else {
            let id = section.need("unit")?;
            let unit = Unit { id: id.integer(0..=255)?, device: None, columns: Row::new() };
            let listed = Listed { unit, place: id.place.clone(), bus: None, url: None };
            return Ok(List { units: vec![listed], columns: Vec::new() });
        };
        section.refuse(&["unit"], "and `units` exclude each other")?;
        match &units.value {
            Written::Text(_) => read_sheet(units, context),
            Written::Table(entries) if !entries.is_empty() => read_inline(entries),
            _ => Err(units.wrong("a CSV file, or a table such as { pump_a = 1, pump_b = 2 }")),
        }
    }

    /// The columns that a polled row has beside its fields.
    pub fn added_columns(&self) -> Vec<&str> {
        let device = self.units[0].unit.device.as_ref().map(|_| "device");
        device
            .into_iter()
            .chain(self.columns.iter().map(|column| column.value.as_str()))
            .chain(["ts"])
            .collect()
    }

    fn add_column(&mut self, name: &str, place: &Place) -> Parsed<()> {
        if self.columns.iter().any(|column| column.value == name) {
            return Ok(());
        }
        if matches!(name, "ts" | "device") {
            return Err(place.error(format!("every row has a column `{name}` already")).help("rename it"));
        }
        if name.len() > MAX_TEXT_BYTES || self.columns.len() == MAX_COLUMNS {
            let limits = format!("{MAX_COLUMNS} columns, with names of {MAX_TEXT_BYTES} bytes");
            return Err(place.error(format!("a list of units can add {limits} at most")));
        }
        self.columns.push(Located { value: name.into(), place: place.clone() });
        Ok(())
    }

    fn add_unit(&mut self, listed: Listed) -> Parsed<()> {
        if self.units.len() == MAX_UNITS {
            return Err(listed.place.error(format!("a list can have {MAX_UNITS} units at most")));
        }
        self.units.push(listed);
        Ok(())
    }
}

fn read_inline(entries: &[Item]) -> Parsed<List> {
    let mut list = List::default();
    for entry in entries {
        let mut id = Some(entry);
        let mut columns = Row::new();
        let mut bus = None;
        let mut url = None;
        if let Written::Table(keys) = &entry.value {
            id = None;
            for item in keys {
                match item.key.as_str() {
                    "unit" => id = Some(item),
                    "bus" => bus = Some(item.clone()),
                    "url" => url = Some(item.clone()),
                    name => {
                        list.add_column(name, &item.key_place)?;
                        columns.push(name, short(item.scalar()?, &item.place)?);
                    }
                }
            }
        }
        let id = id.ok_or_else(|| entry.key_place.error(format!("`{}` has no `unit`", entry.key)))?;
        let unit = Unit { id: id.integer(0..=255)?, device: Some(entry.key.clone()), columns };
        list.add_unit(Listed { unit, place: id.place.clone(), bus, url })?;
    }
    Ok(list)
}

fn short(value: Value, place: &Place) -> Parsed<Value> {
    if value.as_str().is_some_and(|text| text.len() > MAX_TEXT_BYTES) {
        return Err(place.error(format!("a text in a list of units can have {MAX_TEXT_BYTES} bytes at most")));
    }
    Ok(value)
}

/// The index of the column that holds a key.
fn position(header: &[Cell], key: &str) -> Option<usize> {
    let (_, spellings) = HEADINGS.iter().find(|(known, _)| *known == key)?;
    spellings.iter().find_map(|spelling| header.iter().position(|cell| squeezed(&cell.text) == *spelling))
}

fn read_sheet(item: &Item, context: &mut Context) -> Parsed<List> {
    let source = context.read_sheet(item)?;
    let start = Place { source: source.clone(), range: 0..0 };
    let is_header = |cells: &[Cell]| position(cells, "device").and(position(cells, "unit")).is_some();
    let mut sheet = Sheet::open(&source, is_header).ok_or_else(|| {
        let error = start.error("the list has no header with the columns `device` and `unit`");
        error.help("add a line such as device,unit,url above the devices")
    })?;
    // With room for headings and comments.
    let rows: Vec<SheetRow> = sheet.by_ref().take(2 * MAX_UNITS).collect();
    if let Some(row) = sheet.next() {
        return Err(row.cells[0].place.error(format!("a list can have {MAX_UNITS} units at most")));
    }
    let mut reader = SheetReader::new(&sheet.header, sheet.separator)?;
    // A number further down may settle the decimal mark of one that leaves doubt.
    for row in &rows {
        for &at in &reader.further {
            let _doubtful = row.cells.get(at).map(|cell| reader.cells.read(&cell.text));
        }
    }
    for row in &rows {
        sheet.refuse_open_quote(row)?;
        if reader.is_device(row, context)? {
            reader.add(&row.cells)?;
        }
    }
    if reader.list.units.is_empty() {
        return Err(sheet.header[0].place.error("the list has no devices under its header"));
    }
    reader.warn_of_slips(context);
    Ok(reader.list)
}

struct SheetReader<'a> {
    header: &'a [Cell],
    /// The indexes of the columns that are added to rows.
    further: Vec<usize>,
    cells: Cells,
    devices: HashMap<String, Place>,
    /// By column, the first cell with NaN, or with a text that is no code such as 007.
    first_words: BTreeMap<usize, Place>,
    list: List,
}

impl<'a> SheetReader<'a> {
    fn new(header: &'a [Cell], separator: u8) -> Parsed<Self> {
        let keys: Vec<usize> = HEADINGS.iter().filter_map(|(key, _)| position(header, key)).collect();
        let mut list = List::default();
        let mut further = Vec::new();
        for (at, heading) in header.iter().enumerate().filter(|(_, heading)| !heading.text.is_empty()) {
            let repeats_key =
                keys.iter().any(|key| *key < at && squeezed(&header[*key].text) == squeezed(&heading.text));
            if repeats_key || header[..at].iter().any(|earlier| earlier.text == heading.text) {
                return Err(heading
                    .place
                    .error(format!("two columns are called `{}`", abridged(&heading.text, 64))));
            }
            if !keys.contains(&at) {
                list.add_column(&heading.text, &heading.place)?;
                further.push(at);
            }
        }
        let cells = Cells::new(None, separator);
        Ok(SheetReader {
            header,
            further,
            cells,
            devices: HashMap::new(),
            first_words: BTreeMap::new(),
            list,
        })
    }

    /// False for a comment or a heading.
    fn is_device(&self, SheetRow { line, cells }: &SheetRow, context: &mut Context) -> Parsed<bool> {
        let filled: Vec<(usize, &Cell)> =
            cells.iter().enumerate().filter(|(_, cell)| !cell.text.is_empty()).collect();
        if cells[0].text.starts_with('#') {
            if self.item(cells, "unit").is_some_and(|unit| parse_integer(unit.word()).is_some()) {
                let message = format!("row {line} starts with `#`, so it is left out");
                context.warnings.push(cells[0].place.error(message));
            }
            return Ok(false);
        }
        if let [(_, only)] = filled[..]
            && parse_integer(&only.text).is_none()
        {
            context.warnings.push(only.place.error("this line is taken for a heading, and ignored"));
            return Ok(false);
        }
        for (at, cell) in filled {
            if self.header.get(at).is_none_or(|heading| heading.text.is_empty()) {
                let help = "name its column, or put quotes around a cell that holds the separator";
                return Err(cell.place.error("this cell has no heading").help(help));
            }
            if cell.text.starts_with('=') && cell.text.contains('(') {
                return Err(cell.place.error("this cell holds a formula").help("save its value instead"));
            }
        }
        Ok(true)
    }

    /// Of what spreadsheets have, and is sound in a list too: a word among numbers, and a row of sums.
    fn warn_of_slips(&self, context: &mut Context) {
        let units = &self.list.units;
        for (at, place) in &self.first_words {
            let name = &self.header[*at].text;
            let values = || units.iter().filter_map(|listed| listed.unit.columns.get(name));
            if 2 * values().filter_map(Value::as_number).count() > values().count() {
                context
                    .warnings
                    .push(place.error(format!("this is no number, and most of `{name}` are numbers")));
            }
        }
        let Some((last, others)) = units.split_last() else { return };
        let name = squeezed(last.unit.device.as_deref().unwrap_or_default());
        let sum: u32 = others.iter().map(|listed| u32::from(listed.unit.id)).sum();
        if u32::from(last.unit.id) == sum
            && ["total", "sum", "gesamt"].iter().any(|word| name.starts_with(word))
        {
            let warning =
                last.place.error("this row looks like the sum of the others, and is taken for a device");
            context.warnings.push(warning.help("remove it if it is none"));
        }
    }

    /// A row's cell for a key, as it would be in TOML.
    fn item(&self, row: &[Cell], key: &str) -> Option<Item> {
        let Cell { text, place } = row.get(position(self.header, key)?)?;
        // A whole number comes out as 16.0 from some tools.
        let whole = [".0", ",0", ".00", ",00"].iter().find_map(|zeros| text.strip_suffix(zeros));
        let text = whole.filter(|_| key == "unit").unwrap_or(text);
        let value = Written::Text(text.into());
        let item = Item { key: key.into(), key_place: place.clone(), value, place: place.clone() };
        (!matches!(text, "" | "-" | "–")).then_some(item)
    }

    fn add(&mut self, row: &[Cell]) -> Parsed<()> {
        let need =
            |key| self.item(row, key).ok_or_else(|| row[0].place.error(format!("this row has no {key}")));
        let device = need("device")?;
        let id = need("unit")?;
        let name = device.text()?;
        short(Value::text(&name), &device.place)?;
        if let Some(first) = self.devices.insert(name.clone(), device.place.clone()) {
            let error = device.place.error(format!("the device `{name}` is listed twice"));
            return Err(error.help(format!("the first is at {first}")));
        }
        let mut columns = Row::new();
        for &at in &self.further {
            let Some(Cell { text, place }) = row.get(at) else { continue };
            let value = self.cells.read(text).map_err(|_| {
                let error =
                    place.error(format!("`{text}` could have a decimal mark or a thousands separator"));
                error.help("write thousands without a separator, and a fraction with a point")
            })?;
            let is_text = value.as_ref().is_none_or(|value| value.as_str().is_some());
            if is_text && !text.bytes().all(|byte| byte.is_ascii_digit()) {
                self.first_words.entry(at).or_insert_with(|| place.clone());
            }
            if let Some(value) = value.filter(|value| !value.is_null()) {
                columns.push(self.header[at].text.as_str(), short(value, place)?);
            }
        }
        let unit = Unit { id: id.integer(0..=255)?, device: Some(name), columns };
        self.list.add_unit(Listed {
            unit,
            place: id.place,
            bus: self.item(row, "bus"),
            url: self.item(row, "url"),
        })
    }
}
