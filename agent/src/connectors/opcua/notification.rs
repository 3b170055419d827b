//! From the binary encoding of a DataChangeNotification (part 6 of the standard) to values.
//!
//! One change is decoded at a time, and a value past a limit is stepped over, so it costs no other.

use std::fmt;

use bytes::Buf;
use opcua_types::{
    BinaryDecodable, ContextOwned, DecodingOptions, DiagnosticInfo, ExpandedNodeId, Guid, NamespaceMap,
    NodeId, StatusCode, TypeLoaderCollection, VariantScalarTypeId as Type,
};
use weir_engine::value::Value;

use super::Fault;

/// In one value, counting those of arrays within it.
pub const MAX_ELEMENTS: usize = 10_000;
/// Of all the text in one value. Bytes count as their hex digits.
pub const MAX_TEXT_BYTES: usize = 64 << 10;
const MAX_DEPTH: usize = 8;
/// A handle and a mask.
pub const LEAST_CHANGE_BYTES: usize = 5;

const TICKS_A_MS: i64 = 10_000;
const MS_FROM_1601_TO_1970: i64 = 11_644_473_600_000;

// The mask of a Variant.
const TYPE_BITS: u8 = 0x3F;
const HAS_DIMENSIONS: u8 = 0x40;
const IS_ARRAY: u8 = 0x80;
// The mask of a DataValue.
const HAS_VALUE: u8 = 0x01;
const HAS_STATUS: u8 = 0x02;
const HAS_SOURCE_TIME: u8 = 0x04;
const HAS_SERVER_TIME: u8 = 0x08;
const HAS_SOURCE_PICOSECONDS: u8 = 0x10;
const HAS_SERVER_PICOSECONDS: u8 = 0x20;
// The mask of a LocalizedText.
const HAS_LOCALE: u8 = 0x01;
const HAS_TEXT: u8 = 0x02;

#[derive(Debug, PartialEq)]
pub struct Change {
    /// The index of the field.
    pub handle: usize,
    /// Null if the status is bad.
    pub value: Value,
    pub status: StatusCode,
    /// The source's time, or else the server's.
    pub ms: Option<i64>,
    pub flaw: Option<Flaw>,
}

/// Why a value is not what the device measured.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    Status(StatusCode),
    NotFinite,
    NotUtf8,
    TooManyElements,
    TooMuchText,
    NoRoomInRow,
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Flaw::Status(status) => write!(f, "has the status {}", status.sub_code()),
            Flaw::NotFinite => f.write_str("has NaN or an infinity, which became null"),
            Flaw::NotUtf8 => f.write_str("is not UTF-8, and some characters were replaced"),
            Flaw::TooManyElements => write!(f, "has over {MAX_ELEMENTS} elements, and became null"),
            Flaw::TooMuchText => write!(f, "has over {MAX_TEXT_BYTES} bytes of text, and became null"),
            Flaw::NoRoomInRow => f.write_str("did not fit in the row, and became null; set changes = true"),
        }
    }
}

/// The changes of one notification.
#[derive(Clone)]
pub struct Changes<'a> {
    rest: &'a [u8],
    left: usize,
}

impl<'a> Changes<'a> {
    pub fn new(mut body: &'a [u8]) -> Result<Changes<'a>, Fault> {
        let left = take_length(&mut body)?;
        if left > body.len() / LEAST_CHANGE_BYTES {
            return Err(Fault::malformed());
        }
        Ok(Changes { rest: body, left })
    }

    /// Each change as its bytes, for [`Change::read`], in the order of their times.
    pub fn by_time(mut self) -> Result<impl Iterator<Item = &'a [u8]>, Fault> {
        let whole = self.rest;
        let mut starts = Vec::with_capacity(self.left);
        while self.left > 0 {
            let start = whole.len() - self.rest.len();
            // One with no time takes its arrival, which is later than the others.
            starts.push((Change::read(&mut self.rest)?.ms.unwrap_or(i64::MAX), start));
            self.left -= 1;
        }
        starts.sort_unstable();
        Ok(starts.into_iter().map(move |(_, start)| &whole[start..]))
    }
}

impl Iterator for Changes<'_> {
    type Item = Result<Change, Fault>;

    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        Some(Change::read(&mut self.rest))
    }
}

impl Change {
    pub fn read(input: &mut &[u8]) -> Result<Change, Fault> {
        let handle = input.try_get_u32_le()? as usize;
        let mut reader = Reader { input, elements: 0, text_bytes: 0, depth: 0, flaw: None };
        let DataValue { mut value, status, ms } = reader.data_value()?;
        let mut flaw = reader.excess();
        if flaw.is_some() || status.is_bad() {
            value = Value::Null;
        }
        if !status.is_good() {
            flaw = Some(Flaw::Status(status));
        }
        Ok(Change { handle, value, status, ms, flaw: flaw.or(reader.flaw) })
    }
}

/// The length of an array or a string, where -1 is that of a null one.
fn take_length(input: &mut &[u8]) -> Result<usize, Fault> {
    let length = input.try_get_i32_le()?.max(0) as usize;
    if length > input.len() { Err(Fault::malformed()) } else { Ok(length) }
}

pub fn take_bytes<'a>(input: &mut &'a [u8]) -> Result<&'a [u8], Fault> {
    let length = take_length(input)?;
    input.split_off(..length).ok_or_else(Fault::malformed)
}

struct DataValue {
    value: Value,
    status: StatusCode,
    ms: Option<i64>,
}

/// Reads one node's value, and keeps no more of it once it is past a limit.
struct Reader<'a, 'b> {
    input: &'a mut &'b [u8],
    elements: usize,
    text_bytes: usize,
    depth: usize,
    flaw: Option<Flaw>,
}

impl Reader<'_, '_> {
    fn excess(&self) -> Option<Flaw> {
        if self.elements > MAX_ELEMENTS {
            return Some(Flaw::TooManyElements);
        }
        (self.text_bytes > MAX_TEXT_BYTES).then_some(Flaw::TooMuchText)
    }

    fn data_value(&mut self) -> Result<DataValue, Fault> {
        let mask = self.input.try_get_u8()?;
        let mut read = DataValue { value: Value::Null, status: StatusCode::Good, ms: None };
        if mask & HAS_VALUE != 0 {
            read.value = self.variant()?;
        }
        if mask & HAS_STATUS != 0 {
            read.status = self.input.try_get_u32_le()?.into();
        }
        for (time, picoseconds) in
            [(HAS_SOURCE_TIME, HAS_SOURCE_PICOSECONDS), (HAS_SERVER_TIME, HAS_SERVER_PICOSECONDS)]
        {
            if mask & time != 0 {
                read.ms = read.ms.or(self.time()?);
            }
            if mask & picoseconds != 0 {
                self.input.try_get_u16_le()?;
            }
        }
        Ok(read)
    }

    fn variant(&mut self) -> Result<Value, Fault> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(Fault::malformed());
        }
        let mask = self.input.try_get_u8()?;
        // Types that are yet to be assigned are sent as bytes.
        let kind = Type::try_from(u32::from(mask & TYPE_BITS)).unwrap_or(Type::ByteString);
        let value = match mask {
            0 => Value::Null,
            _ if mask & IS_ARRAY != 0 => self.array(kind)?,
            _ => self.scalar(kind)?,
        };
        // A matrix stays one flat array.
        if mask & HAS_DIMENSIONS != 0 {
            for _ in 0..take_length(self.input)? {
                self.input.try_get_i32_le()?;
            }
        }
        self.depth -= 1;
        Ok(value)
    }

    fn array(&mut self, kind: Type) -> Result<Value, Fault> {
        let length = take_length(self.input)?;
        self.elements += length;
        let mut values = Vec::with_capacity(if self.excess().is_none() { length } else { 0 });
        for _ in 0..length {
            let value = self.scalar(kind)?;
            if self.excess().is_none() {
                values.push(value);
            }
        }
        Ok(Value::Array(values.into()))
    }

    fn scalar(&mut self, kind: Type) -> Result<Value, Fault> {
        Ok(match kind {
            Type::Boolean => Value::Bool(self.input.try_get_u8()? != 0),
            Type::SByte => Value::exact(self.input.try_get_i8()?),
            Type::Byte => Value::exact(self.input.try_get_u8()?),
            Type::Int16 => Value::exact(self.input.try_get_i16_le()?),
            Type::UInt16 => Value::exact(self.input.try_get_u16_le()?),
            Type::Int32 => Value::exact(self.input.try_get_i32_le()?),
            Type::UInt32 | Type::StatusCode => Value::exact(self.input.try_get_u32_le()?),
            Type::Int64 => Value::exact(self.input.try_get_i64_le()?),
            Type::UInt64 => Value::exact(self.input.try_get_u64_le()?),
            Type::Float => {
                // By way of its shortest decimal, so that 0.1 stays 0.1.
                let decimal = format!("{:e}", self.input.try_get_f32_le()?);
                self.float(decimal.parse().unwrap_or(f64::NAN))
            }
            Type::Double => {
                let number = self.input.try_get_f64_le()?;
                self.float(number)
            }
            Type::DateTime => self.time()?.map_or(Value::Null, Value::exact),
            Type::String | Type::XmlElement => self.string()?,
            Type::ByteString => self.hex()?,
            Type::QualifiedName => {
                let _namespace = self.input.try_get_u16_le()?;
                self.string()?
            }
            Type::LocalizedText => self.localized_text()?,
            Type::Guid => self.printed::<Guid>()?,
            Type::NodeId => self.printed::<NodeId>()?,
            Type::ExpandedNodeId => self.printed::<ExpandedNodeId>()?,
            Type::ExtensionObject => {
                self.decode::<NodeId>()?;
                let has_body = self.input.try_get_u8()? != 0;
                if has_body { self.hex()? } else { Value::Null }
            }
            Type::Variant => self.variant()?,
            Type::DataValue => {
                let inner = self.data_value()?;
                if inner.status.is_bad() { Value::Null } else { inner.value }
            }
            Type::DiagnosticInfo => self.decode::<DiagnosticInfo>().map(|_| Value::Null)?,
        })
    }

    fn float(&mut self, number: f64) -> Value {
        if !number.is_finite() {
            self.flaw = Some(Flaw::NotFinite);
        }
        Value::float(number)
    }

    /// In epoch milliseconds. The least and the greatest count of ticks both mean that there is none.
    fn time(&mut self) -> Result<Option<i64>, Fault> {
        let ticks = self.input.try_get_i64_le()?;
        Ok((1..i64::MAX).contains(&ticks).then(|| ticks / TICKS_A_MS - MS_FROM_1601_TO_1970))
    }

    fn has_room_for_text(&mut self, bytes: usize) -> bool {
        self.text_bytes += bytes;
        self.excess().is_none()
    }

    fn string(&mut self) -> Result<Value, Fault> {
        let bytes = take_bytes(self.input)?;
        if !self.has_room_for_text(bytes.len()) {
            return Ok(Value::Null);
        }
        let text = String::from_utf8_lossy(bytes);
        if text.as_bytes() != bytes {
            self.flaw = Some(Flaw::NotUtf8);
            self.text_bytes += text.len() - bytes.len();
        }
        Ok(Value::text(text))
    }

    fn hex(&mut self) -> Result<Value, Fault> {
        let bytes = take_bytes(self.input)?;
        Ok(if self.has_room_for_text(2 * bytes.len()) {
            Value::text(hex::encode(bytes))
        } else {
            Value::Null
        })
    }

    fn localized_text(&mut self) -> Result<Value, Fault> {
        let mask = self.input.try_get_u8()?;
        if mask & HAS_LOCALE != 0 {
            take_bytes(self.input)?;
        }
        if mask & HAS_TEXT != 0 { self.string() } else { Ok(Value::text("")) }
    }

    fn printed<T: BinaryDecodable + fmt::Display>(&mut self) -> Result<Value, Fault> {
        let text = self.decode::<T>()?.to_string();
        Ok(if self.has_room_for_text(text.len()) { Value::text(text) } else { Value::Null })
    }

    fn decode<T: BinaryDecodable>(&mut self) -> Result<T, Fault> {
        let loaders = TypeLoaderCollection::new_empty();
        let context = ContextOwned::new(NamespaceMap::default(), loaders, DecodingOptions::default());
        T::decode(self.input, &context.context()).map_err(|_| Fault::malformed())
    }
}

#[cfg(test)]
mod tests {
    use opcua_types::{
        BinaryEncodable, ByteString, DataChangeNotification, DataValue, DateTime, LocalizedText,
        MonitoredItemNotification, Variant,
    };
    use weir_engine::json;

    use super::*;

    fn encoded(values: Vec<DataValue>) -> Vec<u8> {
        let item = |(client_handle, value)| MonitoredItemNotification { client_handle, value };
        let monitored_items = Some((0..).zip(values).map(item).collect());
        let notification = DataChangeNotification { monitored_items, diagnostic_infos: None };
        let mut bytes = Vec::new();
        let mut context = ContextOwned::default();
        context.options_mut().max_string_length = usize::MAX;
        notification.encode(&mut bytes, &context.context()).unwrap();
        bytes
    }

    fn samples() -> Vec<(Variant, &'static str, Option<Flaw>)> {
        vec![
            (Variant::Empty, "null", None),
            (0.1f32.into(), "0.1", None),
            (u64::MAX.into(), "18446744073709551615", None),
            (vec![1.5, f64::NAN].into(), "[1.5,null]", Some(Flaw::NotFinite)),
            (vec![7u8; MAX_ELEMENTS + 1].into(), "null", Some(Flaw::TooManyElements)),
            ("x".repeat(MAX_TEXT_BYTES + 1).into(), "null", Some(Flaw::TooMuchText)),
            (ByteString::from(vec![0x0b, 0xc4]).into(), "\"0bc4\"", None),
            (LocalizedText::new("de", "läuft").into(), "\"läuft\"", None),
            (DateTime::ymd(1970, 1, 2).into(), "86400000", None),
            (NodeId::new(2, "a").into(), "\"ns=2;s=a\"", None),
            (Variant::Variant(Box::new((-5i8).into())), "-5", None),
        ]
    }

    #[test]
    fn what_the_library_encodes_is_read_back_and_a_value_past_a_limit_costs_no_other() {
        let bytes = encoded(samples().into_iter().map(|(variant, ..)| DataValue::new_now(variant)).collect());
        let read =
            |change: Result<Change, _>| change.map(|it| (json::to_string(&it.value), it.flaw)).unwrap();
        let expected: Vec<_> = samples().into_iter().map(|(_, text, flaw)| (text.to_owned(), flaw)).collect();
        assert_eq!(Changes::new(&bytes).unwrap().map(read).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn changes_come_in_the_order_of_their_times_and_keep_their_own_among_equals() {
        let on = |day| DataValue::new_at(1, DateTime::ymd(2026, 1, day));
        let bytes = encoded(vec![on(3), DataValue::value_only(1), on(1), on(3), on(2)]);
        let sorted = Changes::new(&bytes).unwrap().by_time().unwrap();
        let handles: Vec<_> = sorted.map(|mut bytes| Change::read(&mut bytes).unwrap().handle).collect();
        assert_eq!(handles, [2, 4, 0, 3, 1]);
    }

    #[test]
    fn damaged_notifications_are_refused_or_stay_within_the_limits() {
        let small = samples().into_iter().filter(|(_, text, _)| *text != "null");
        let sound =
            encoded(small.map(|(variant, ..)| DataValue::new_at(variant, DateTime::epoch())).collect());
        let mut random = fastrand::Rng::with_seed(1);
        let mut refused = 0;
        for _ in 0..20_000 {
            let mut bytes = sound.clone();
            for _ in 0..3 {
                bytes[random.usize(..sound.len())] = random.u8(..);
            }
            match Changes::new(&bytes).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
                Ok(changes) => assert!(changes.iter().all(|change| change.value.depth() <= MAX_DEPTH)),
                Err(_) => refused += 1,
            }
        }
        assert!((1000..19_000).contains(&refused), "{refused}");
    }
}
