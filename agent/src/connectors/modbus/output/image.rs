//! The values that a server holds, and its answer to each request. It has no I/O.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_engine::diagnostic::abridged;
use weir_engine::json;
use weir_engine::value::Row;
use weir_engine::value::columns::Columns;

use super::register::{Register, columns_of};
use crate::connectors::modbus::field::Table;
use crate::record::Record;

const ILLEGAL_FUNCTION: u8 = 1;
const ILLEGAL_ADDRESS: u8 = 2;
const ILLEGAL_VALUE: u8 = 3;
const DEVICE_FAILURE: u8 = 4;

/// A value as its row had it, so that it outlasts a change of its field's address or type.
#[derive(Clone, Serialize, Deserialize)]
pub struct ServedValue {
    json: String,
    pub ts: i64,
    pub unsynced: bool,
}

/// By the name of the field.
pub type SavedImage = BTreeMap<String, ServedValue>;

struct Held {
    value: ServedValue,
    words: Vec<u16>,
    /// On the monotonic clock.
    deadline_ms: i64,
}

pub struct Image<'a> {
    registers: &'a [Register],
    columns: Columns,
    /// By register.
    held: Vec<Option<Held>>,
}

impl<'a> Image<'a> {
    /// `deadline_ms` says when a saved value expires, or `None` if it has.
    pub fn new(
        registers: &'a [Register],
        mut saved: SavedImage,
        deadline_ms: impl Fn(&ServedValue) -> Option<i64>,
    ) -> Self {
        let restore = |register: &Register| {
            let value = saved.remove(&register.field.name)?;
            let words = register.encode(&json::parse(&value.json).ok()?).ok()?;
            Some(Held { deadline_ms: deadline_ms(&value)?, words, value })
        };
        Image { registers, columns: columns_of(registers), held: registers.iter().map(restore).collect() }
    }

    pub fn save(&self) -> SavedImage {
        let entry = |(register, held): (&Register, &Option<Held>)| {
            Some((register.field.name.clone(), held.as_ref()?.value.clone()))
        };
        self.registers.iter().zip(&self.held).filter_map(entry).collect()
    }

    /// Takes a row's values, and says why any were refused.
    pub fn update(&mut self, record: &Record, deadline_ms: i64, wall_ms: i64) -> Vec<String> {
        let mut row = Row::new();
        if let Err(error) = json::decode_object(record.values, &self.columns, &mut row) {
            return vec![format!("a row cannot be read: {error}")];
        }
        let mut refusals = Vec::new();
        for (register, held) in self.registers.iter().zip(&mut self.held) {
            let name = &register.field.name;
            let Some(value) = row.get(name).filter(|value| !value.is_null()) else { continue };
            // A late row replaces no newer value. A value from the future shows that a clock was wrong.
            let is_newer =
                |held: &Held| !held.value.unsynced && record.ts < held.value.ts && held.value.ts <= wall_ms;
            if !record.unsynced && held.as_ref().is_some_and(is_newer) {
                continue;
            }
            let json = json::to_string(value);
            *held = match register.encode(value) {
                Ok(words) => {
                    let value = ServedValue { json, ts: record.ts, unsynced: record.unsynced };
                    Some(Held { value, words, deadline_ms })
                }
                Err(refusal) => {
                    refusals.push(format!("{name} has no value now: {} {refusal}", abridged(&json, 64)));
                    None
                }
            };
        }
        refusals
    }

    /// The reply to a request. Both start with the function code.
    pub fn answer(&self, request: &[u8], now_ms: i64) -> Vec<u8> {
        let function = request[0];
        match self.read(function, &request[1..], now_ms) {
            Ok(data) => [vec![function, data.len() as u8], data].concat(),
            Err(exception) => vec![function | 0x80, exception],
        }
    }

    /// The data of the reply, or an exception.
    fn read(&self, function: u8, arguments: &[u8], now_ms: i64) -> Result<Vec<u8>, u8> {
        let tables = [Table::Coil, Table::Discrete, Table::Holding, Table::Input];
        let table = tables.into_iter().find(|table| table.function() == function).ok_or(ILLEGAL_FUNCTION)?;
        let (&[first, count], []) = arguments.as_chunks() else { return Err(ILLEGAL_VALUE) };
        let count = u32::from(u16::from_be_bytes(count));
        if !(1..=if table.holds_bits() { 2000 } else { 125 }).contains(&count) {
            return Err(ILLEGAL_VALUE);
        }
        let first = u32::from(u16::from_be_bytes(first));
        let wanted = first..first + count;
        let in_table =
            || self.registers.iter().zip(&self.held).filter(|(register, _)| register.field.table == table);
        let spans = || in_table().map(|(register, _)| register.field.addresses());
        if !spans().any(|span| span.start <= wanted.start) || !spans().any(|span| span.end >= wanted.end) {
            return Err(ILLEGAL_ADDRESS);
        }
        let mut words = vec![0; count as usize];
        for (register, held) in in_table() {
            let span = register.field.addresses();
            if span.end <= wanted.start || wanted.end <= span.start {
                continue;
            }
            let fresh = held.as_ref().filter(|held| now_ms < held.deadline_ms).map(|held| held.words.clone());
            let own = fresh.or_else(|| register.placeholder()).ok_or(DEVICE_FAILURE)?;
            for (address, word) in span.zip(own).filter(|(address, _)| wanted.contains(address)) {
                words[(address - first) as usize] = word;
            }
        }
        if table.holds_bits() {
            let pack = |bits: &[u16]| bits.iter().rev().fold(0, |byte, bit| byte << 1 | *bit as u8);
            return Ok(words.chunks(8).map(pack).collect());
        }
        Ok(words.into_iter().flat_map(u16::to_be_bytes).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::connectors::modbus::field::{Field, Kind, Raw};

    fn registers() -> Vec<Register> {
        let register = |name: &str, table, address, kind, invalid| {
            let field = Field { invalid, ..Field::new(name.into(), table, address, kind) };
            Register { field, min: None, max: None }
        };
        vec![
            register("a", Table::Holding, 2, Kind::Unsigned { words: 2 }, vec![]),
            register("b", Table::Holding, 5, Kind::Float { words: 2 }, vec![Raw::NOT_FINITE]),
            register("c", Table::Coil, 0, Kind::Bit(0), vec![]),
            register("d", Table::Coil, 9, Kind::Bit(0), vec![]),
        ]
    }

    fn record(values: &str) -> Record<'_> {
        Record { stream: "s", seq: 1, ts: 0, unsynced: false, values }
    }

    #[test]
    fn a_value_is_served_until_it_is_replaced_refused_or_old() {
        let registers = registers();
        let mut image = Image::new(&registers, SavedImage::new(), |_| None);
        assert_eq!(image.answer(&[3, 0, 3, 0, 1], 0), [0x83, DEVICE_FAILURE]);
        assert_eq!(image.answer(&[3, 0, 4, 0, 2], 0), [3, 4, 0, 0, 0x7F, 0xC0]);
        assert!(image.update(&record(r#"{"a":65538,"b":1,"c":false,"d":1}"#), 100, 0).is_empty());
        assert_eq!(image.answer(&[3, 0, 3, 0, 3], 99), [3, 6, 0, 2, 0, 0, 0x3F, 0x80]);
        assert_eq!(image.answer(&[1, 0, 0, 0, 10], 99), [1, 2, 0, 2]);
        assert_eq!(image.answer(&[3, 0, 2, 0, 1], 100), [0x83, DEVICE_FAILURE]);
        assert_eq!(image.update(&record(r#"{"a":-1}"#), 100, 0).len(), 1);
        let image = Image::new(&registers, image.save(), |_| Some(100));
        assert_eq!(image.answer(&[3, 0, 2, 0, 1], 0), [0x83, DEVICE_FAILURE]);
        assert_eq!(image.answer(&[3, 0, 5, 0, 1], 0), [3, 2, 0x3F, 0x80]);
    }

    #[test]
    fn a_late_row_replaces_only_a_value_from_the_future() {
        let registers = registers();
        for (wall_ms, served) in [(60, 5), (40, 4)] {
            let mut image = Image::new(&registers, SavedImage::new(), |_| None);
            image.update(&Record { ts: 50, ..record(r#"{"a":5}"#) }, 100, wall_ms);
            image.update(&Record { ts: 30, ..record(r#"{"a":4}"#) }, 100, wall_ms);
            assert_eq!(image.answer(&[3, 0, 3, 0, 1], 0), [3, 2, 0, served]);
        }
    }

    #[test]
    fn any_request_gets_data_of_its_size_or_an_exception() {
        let registers = registers();
        let mut image = Image::new(&registers, SavedImage::new(), |_| None);
        image.update(&record(r#"{"a":1,"b":1,"c":1,"d":1}"#), 1, 0);
        let mut random = fastrand::Rng::with_seed(1);
        let mut served = 0;
        for _ in 0..50_000 {
            let length = random.usize(1..8);
            let request: Vec<u8> =
                (0..length).map(|_| [0, 0, 0, 1, 2, 3, 6, 255][random.usize(..8)]).collect();
            let reply = image.answer(&request, 0);
            assert_eq!(reply[0] & 0x7F, request[0] & 0x7F);
            if reply[0] < 0x80 {
                let count = request[4];
                assert_eq!(reply[1], if request[0] == 1 { count.div_ceil(8) } else { 2 * count });
                assert_eq!(reply.len(), 2 + usize::from(reply[1]));
                served += 1;
            }
        }
        assert!(served > 10, "{served}");
    }
}
