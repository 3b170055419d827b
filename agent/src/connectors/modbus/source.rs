//! The settings of a source that polls.

use std::sync::Arc;
use std::time::Duration;

use weir_engine::config::item::{Item, Parsed, Section};
use weir_engine::plan::spec::{SourceSpec, is_pattern};
use weir_engine::units::{KIB, format_duration};
use weir_engine::value::Row;

use super::config::{Bus, Port};
use super::field::{self, Defaults, Field, Kind, MAX_FIELDS};
use super::layout::Layout;
use super::request::{self, Limits};
use super::sunspec::Selection;
use super::units::{List, Listed, Unit};
use super::{Pace, map};
use crate::config::Context;
use crate::link::wiring::{Arrival, PolledColumn, Polling, Source};

pub const KEYS: &[&str] = &[
    "bus",
    "unit",
    "units",
    "every",
    "align",
    "timeout",
    "pause",
    "max_registers",
    "max_bits",
    "max_gap",
    "register_bits",
    "table",
    "order",
    "addressing",
    "map",
    "fields",
    "points",
    "max_points",
];

/// For the estimate of flash writes: the points that an inverter implements, and that a pattern matches.
const USUAL_POINTS: usize = 80;
const USUAL_MATCHES: usize = 10;

#[derive(Clone, Debug, PartialEq)]
pub struct ModbusSource {
    pub name: String,
    pub units: Vec<Unit>,
    pub every: Duration,
    /// Polls start at multiples of `every` on the wall clock.
    pub is_aligned: bool,
    pub pace: Pace,
    pub limits: Limits,
    /// The fields that the config lists.
    pub layout: Arc<Layout>,
    pub sunspec: Option<Selection>,
}

impl ModbusSource {
    pub fn memory_bytes(&self) -> u64 {
        let fields = self.layout.fields.len() as u64;
        // A unit that is discovered has fields of its own, and one at a time has a second set.
        let discovered =
            self.sunspec.as_ref().map_or(0, |selection| (selection.max_points as u64 + fields) * 768);
        let column_bytes = |columns: &Row| {
            let texts = columns.iter().map(|(name, value)| name.len() + value.as_str().map_or(0, str::len));
            texts.map(|bytes| 2 * (bytes as u64 + 96)).sum::<u64>()
        };
        // Each field's settings and its part of the row, and for each unit a request and its error at worst.
        let unit_bytes = |unit: &Unit| 2 * KIB + fields * 512 + discovered + column_bytes(&unit.columns);
        fields * KIB + discovered + self.units.iter().map(unit_bytes).sum::<u64>()
    }
}

/// What a source's table says of all its units, whichever bus they are on.
pub struct Definition<'a> {
    section: &'a Section<'a>,
    every: Duration,
    limits: Limits,
    layout: Arc<Layout>,
    sunspec: Option<Selection>,
}

impl<'a> Definition<'a> {
    pub fn read(section: &'a Section<'a>, list: &List, context: &mut Context) -> Parsed<Self> {
        let sunspec = read_selection(section, context)?;
        let mut items = Vec::new();
        if sunspec.is_none() {
            items = section.or("map", Vec::new(), |item| map::read(item, context))?;
        }
        items.extend_from_slice(section.or("fields", &[][..], Item::entries)?);
        if items.is_empty() && sunspec.is_none() {
            let message = format!("`{}` has no `fields` and no `map`", section.item.key);
            return Err(section.item.key_place.error(message));
        }
        for column in &list.columns {
            if let Some(field) = items.iter().find(|field| field.key == column.value) {
                let error =
                    column.place.error(format!("the source has a field called `{}` too", column.value));
                return Err(error.help(format!("rename this column, or the field at {}", field.key_place)));
            }
        }
        let is_wide =
            section.or("register_bits", false, |item| item.choice(&[("16", false), ("32", true)]))?;
        let mut defaults = Defaults::read(section)?;
        defaults.is_wide = is_wide;
        let fields = field::read_all(&items, &defaults, &list.added_columns())?;
        let most_registers = if is_wide { 62 } else { 125 };
        let limits = Limits {
            registers: section.or("max_registers", 125, |item| item.integer(1..=125))?.min(most_registers),
            bits: section.or("max_bits", 2000, |item| item.integer(1..=2000))?,
            gap: section.or("max_gap", 0, |item| item.integer(0..=2000))?,
        };
        for (index, field) in fields.iter().enumerate() {
            if field.scale_factor.is_some() && request::span(&fields, index).len() > limits.registers.into() {
                let message = format!("`{}` and its scale factor do not fit in one request", field.name);
                let help = "they must lie within `max_registers` of each other";
                return Err(items[index].key_place.error(message).help(help));
            }
        }
        let requests = request::plan(&fields, (0..fields.len()).collect(), &limits);
        let layout = Arc::new(Layout { columns: fields.len(), fields, requests, landmarks: Vec::new() });
        Ok(Definition { section, every: section.need("every")?.period()?, limits, layout, sunspec })
    }

    /// What the rest of the agent knows of the source.
    pub fn describe(&self, list: &List) -> Parsed<Source> {
        let fields = self.layout.fields.iter().map(|field| field.name.as_str());
        let names = fields.chain(list.added_columns()).map(String::from).collect();
        let mut columns: Vec<PolledColumn> = self.layout.fields.iter().map(polled_column).collect();
        for (name, value) in &list.units[0].unit.columns {
            columns.push(PolledColumn { name: name.to_string(), text_bytes: value.as_str().map(str::len) });
        }
        if let Some(Selection { patterns, max_points }) = &self.sunspec {
            let matches = |pattern: &String| match pattern.as_str() {
                "*" => USUAL_POINTS,
                _ if is_pattern(pattern) => USUAL_MATCHES,
                _ => 1,
            };
            for _ in 0..patterns.iter().map(matches).sum::<usize>().min(*max_points) {
                columns.push(PolledColumn { name: "inverter_PhVphA".into(), text_bytes: None });
            }
        }
        Ok(Source {
            spec: SourceSpec::read(self.section, self.sunspec.is_none().then_some(names))?,
            definition: format!("polled every {}", format_duration(self.every)),
            arrival: Arrival::Rows(Polling { every: self.every, devices: list.units.len(), columns }),
        })
    }

    /// The source as one bus polls it.
    pub fn on_bus(&self, bus: &Bus, units: Vec<Listed>, context: &mut Context) -> Parsed<ModbusSource> {
        for (index, Listed { unit, place, .. }) in units.iter().enumerate() {
            if unit.id == 0 && !matches!(bus.port, Port::Tcp(_)) {
                let warning = place.error("on RTU, unit 0 is the broadcast address, which no device answers");
                context.warnings.push(warning.help("give the device's own id, from 1 to 247"));
            }
            if let Some(twin) = units[..index].iter().find(|other| other.unit.id == unit.id) {
                let warning = place.error(format!("two devices are unit {} on {}", unit.id, bus.port));
                context.warnings.push(warning.help(format!("the first is at {}", twin.place)));
            }
        }
        Ok(ModbusSource {
            name: self.section.item.name()?,
            units: units.into_iter().map(|listed| listed.unit).collect(),
            every: self.every,
            is_aligned: self.section.or("align", false, Item::flag)?,
            pace: bus.read_pace(self.section)?,
            limits: self.limits,
            layout: self.layout.clone(),
            sunspec: self.sunspec.clone(),
        })
    }
}

fn polled_column(field: &Field) -> PolledColumn {
    let is_text = matches!(field.kind, Kind::Text { .. });
    PolledColumn {
        name: field.name.clone(),
        text_bytes: is_text.then(|| 2 * usize::from(field.kind.words())),
    }
}

fn read_selection(section: &Section, context: &Context) -> Parsed<Option<Selection>> {
    // A register map may have that very name.
    let is_sunspec = |map: &Item| {
        map.word().eq_ignore_ascii_case("sunspec") && !context.path(map).is_ok_and(|path| path.is_file())
    };
    if !section.get("map").is_some_and(is_sunspec) {
        section.refuse(&["points", "max_points"], "needs map = \"sunspec\"")?;
        return Ok(None);
    }
    section.refuse(&["register_bits"], "does not apply to SunSpec")?;
    let patterns = section.or("points", vec!["*".into()], |item| item.nonempty_list(Item::nonempty_text))?;
    let mut max_points = section.or("max_points", 500, |item| item.integer(1..=MAX_FIELDS))?;
    if !patterns.iter().any(|pattern| is_pattern(pattern)) {
        max_points = max_points.min(patterns.len());
    }
    Ok(Some(Selection { patterns, max_points }))
}
