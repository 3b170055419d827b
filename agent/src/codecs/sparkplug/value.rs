//! A metric's value, by its declared type.

use weir_engine::value::{Number, Value};

use super::proto::{DataType, MetricValue};

pub const MAX_ELEMENTS: usize = 32_768;

/// `None` for NaN and the infinities.
pub fn read(value: MetricValue, datatype: Option<u32>) -> Result<Option<Value>, &'static str> {
    let datatype =
        datatype.and_then(|code| DataType::try_from(code as i32).ok()).unwrap_or(DataType::Unknown);
    match value {
        MetricValue::Int(bits) => integer(bits.into(), datatype).map(Some),
        MetricValue::Long(bits) => integer(bits, datatype).map(Some),
        MetricValue::Float(single) => Ok(float(single)),
        MetricValue::Double(double) => Ok(Number::float(double).map(Value::Number)),
        MetricValue::Boolean(truth) => Ok(Some(Value::Bool(truth))),
        MetricValue::String(text) => Ok(Some(Value::text(text))),
        MetricValue::Bytes(bytes) => packed(&bytes, datatype).map(Some),
    }
}

/// Writers differ on which field holds an integer and on the bits above its width, so those are cut off.
fn integer(bits: u64, datatype: DataType) -> Result<Value, &'static str> {
    Ok(match datatype {
        DataType::Int8 => Value::exact(bits as i8),
        DataType::Int16 => Value::exact(bits as i16),
        DataType::Int32 => Value::exact(bits as i32),
        DataType::Int64 | DataType::DateTime => Value::exact(bits as i64),
        DataType::UInt8 => Value::exact(bits as u8),
        DataType::UInt16 => Value::exact(bits as u16),
        DataType::UInt32 => Value::exact(bits as u32),
        DataType::UInt64 => Value::exact(bits),
        // These are the same in every type.
        _ if bits <= 127 => Value::exact(bits),
        _ => return Err("is an integer whose sign is unknown, since no birth gave its type"),
    })
}

/// By its shortest decimal form: 230.1, not 230.10000610351562.
fn float(single: f32) -> Option<Value> {
    Number::float(format!("{single:e}").parse().ok()?).map(Value::Number)
}

/// Arrays are little-endian. Other bytes become hex.
fn packed(bytes: &[u8], datatype: DataType) -> Result<Value, &'static str> {
    match datatype {
        DataType::Int8Array => numbers(bytes, |bytes| Value::exact(i8::from_le_bytes(bytes))),
        DataType::Int16Array => numbers(bytes, |bytes| Value::exact(i16::from_le_bytes(bytes))),
        DataType::Int32Array => numbers(bytes, |bytes| Value::exact(i32::from_le_bytes(bytes))),
        DataType::Int64Array | DataType::DateTimeArray => {
            numbers(bytes, |bytes| Value::exact(i64::from_le_bytes(bytes)))
        }
        DataType::UInt8Array => numbers(bytes, |bytes| Value::exact(u8::from_le_bytes(bytes))),
        DataType::UInt16Array => numbers(bytes, |bytes| Value::exact(u16::from_le_bytes(bytes))),
        DataType::UInt32Array => numbers(bytes, |bytes| Value::exact(u32::from_le_bytes(bytes))),
        DataType::UInt64Array => numbers(bytes, |bytes| Value::exact(u64::from_le_bytes(bytes))),
        DataType::FloatArray => numbers(bytes, |bytes| float(f32::from_le_bytes(bytes)).unwrap_or_default()),
        DataType::DoubleArray => numbers(bytes, |bytes| Value::float(f64::from_le_bytes(bytes))),
        DataType::BooleanArray => booleans(bytes),
        DataType::StringArray => {
            let text = str::from_utf8(bytes).map_err(|_| "is an array of text that is not UTF-8")?;
            array(text.split_terminator('\0').map(Value::text))
        }
        DataType::Unknown => Err("is bytes or an array, and no birth said which"),
        _ => Ok(Value::text(hex::encode(bytes))),
    }
}

fn numbers<const WIDTH: usize>(bytes: &[u8], read: fn([u8; WIDTH]) -> Value) -> Result<Value, &'static str> {
    match bytes.as_chunks() {
        (elements, []) => array(elements.iter().copied().map(read)),
        _ => Err("is an array that ends inside an element"),
    }
}

/// Four bytes of count, and then a bit for each, from the highest of each byte.
fn booleans(bytes: &[u8]) -> Result<Value, &'static str> {
    const CUT_SHORT: &str = "is an array with fewer booleans than it says";
    let (count, bits) = bytes.split_first_chunk().ok_or(CUT_SHORT)?;
    let count = u32::from_le_bytes(*count) as usize;
    if count.div_ceil(8) > bits.len() {
        return Err(CUT_SHORT);
    }
    array((0..count).map(|index| Value::Bool(bits[index / 8] & (0x80 >> (index % 8)) != 0)))
}

fn array(elements: impl Iterator<Item = Value> + Clone) -> Result<Value, &'static str> {
    if elements.clone().nth(MAX_ELEMENTS).is_some() {
        return Err("is an array of more than 32,768 elements");
    }
    Ok(elements.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packed_values() {
        let read = |bytes: &[u8], datatype| packed(bytes, datatype).map(|value| value.to_string()).ok();
        assert_eq!(read(&[3, 0, 0, 0, 0b1010_1111], DataType::BooleanArray).unwrap(), "[true,false,true]");
        assert_eq!(read(b"ab\0\0c\0", DataType::StringArray).unwrap(), r#"["ab","","c"]"#);
        assert_eq!(read(&230.1_f32.to_le_bytes(), DataType::FloatArray).unwrap(), "[230.1]");
        assert_eq!(read(&[0, 255], DataType::Bytes).unwrap(), "00ff");
        assert_eq!(read(&[9, 0, 0, 0, 0], DataType::BooleanArray), None);
        assert_eq!(read(&[1, 2, 3], DataType::Int16Array), None);
        assert_eq!(read(&vec![0; MAX_ELEMENTS + 1], DataType::UInt8Array), None);
    }
}
