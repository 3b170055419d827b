//! From registers to a field's value.

use std::net::Ipv6Addr;

use encoding_rs::{UTF_8, WINDOWS_1252};
use weir_engine::config::decimal::Decimal;

use super::field::{Field, Kind, Order, Raw};

/// The range of a SunSpec scale factor. Outside it, the device has no value.
const POWERS: std::ops::RangeInclusive<i128> = -10..=10;
/// The scale factor of a point that a SunSpec device does not have.
const NOT_IMPLEMENTED: i128 = -32768;

/// Why a field that was read has no value.
#[derive(Debug, PartialEq)]
pub enum Missing {
    /// The device says that it has none, in a way that the config or SunSpec declares.
    Declared,
    Unusable,
}

/// `None` for NaN, an infinity or a digit that BCD lacks.
pub fn decode(words: &[u16], kind: Kind, order: Order) -> Option<Raw> {
    let bytes = (0..words.len()).flat_map(|index| {
        let word = words[if order.reverse_words { words.len() - 1 - index } else { index }];
        if order.swap_bytes { word.to_le_bytes() } else { word.to_be_bytes() }
    });
    let bits = bytes.clone().fold(0u64, |bits, byte| bits << 8 | u64::from(byte));
    let signed = |width: u32| Raw::Whole(((bits << (64 - width)) as i64 >> (64 - width)).into());
    let raw = match kind {
        Kind::Unsigned { .. } => Raw::Whole(bits.into()),
        Kind::Signed { words } => signed(16 * u32::from(words)),
        Kind::Byte { signed: true } => signed(8),
        Kind::Byte { signed: false } => Raw::Whole((bits & 0xFF).into()),
        Kind::Float { words: 2 } => Raw::single(f32::from_bits(bits as u32)),
        Kind::Float { .. } => Raw::Real(f64::from_bits(bits)),
        Kind::Bcd { .. } => Raw::Whole(format!("{bits:x}").parse().ok()?),
        Kind::Bit(bit) => Raw::Flag(bits >> bit & 1 == 1),
        Kind::MacAddress => {
            Raw::Text(bytes.skip(2).map(|byte| format!("{byte:02X}")).collect::<Vec<_>>().join(":"))
        }
        Kind::Ipv6Address => Raw::Text(Ipv6Addr::from(<[u16; 8]>::try_from(words).ok()?).to_string()),
        Kind::Text { .. } => {
            let bytes: Vec<u8> = bytes.collect();
            // Devices that do not send UTF-8 send a Western code page.
            let encoding = if str::from_utf8(&bytes).is_ok() { UTF_8 } else { WINDOWS_1252 };
            let (text, _) = encoding.decode_without_bom_handling(&bytes);
            Raw::Text(text.trim_end_matches(['\0', ' ']).into())
        }
    };
    Some(raw).filter(|raw| !matches!(raw, Raw::Real(real) if !real.is_finite()))
}

/// A field's part of a reply whose first word is at the address `first`.
pub fn own_words<'a>(field: &Field, first: u16, reply: &'a [u16]) -> &'a [u16] {
    let step = usize::from(field.words_an_address());
    &reply[usize::from(field.address - first) * step..][..usize::from(field.width()) * step]
}

/// A field's value, scaled, from its own words and from its scale factor and that one's words.
pub fn read(field: &Field, words: &[u16], factor: Option<(&Field, &[u16])>) -> Result<Raw, Missing> {
    let raw = unscaled(field, words)?;
    let factor = factor.map(|(factor, words)| unscaled(factor, words)).transpose()?;
    let power = match factor {
        None if field.scale.or(field.divisor).or(field.offset).is_none() => return Ok(raw),
        None => 0,
        Some(Raw::Whole(power)) if POWERS.contains(&power) => power as i32,
        Some(Raw::Whole(NOT_IMPLEMENTED)) => return Err(Missing::Declared),
        Some(_) => return Err(Missing::Unusable),
    };
    let value = match raw {
        Raw::Whole(whole) => Decimal::whole(whole),
        Raw::Real(real) => Decimal::parse(&format!("{real:e}")).ok_or(Missing::Unusable)?,
        Raw::Text(_) | Raw::Flag(_) => return Ok(raw),
    };
    let [scale, divisor] = [field.scale, field.divisor].map(|term| term.unwrap_or(Decimal::ONE));
    let scaled = value.times_ten_to(power).scaled(scale, divisor, field.offset.unwrap_or(Decimal::ZERO));
    if scaled.is_finite() { Ok(Raw::Real(scaled)) } else { Err(Missing::Unusable) }
}

fn unscaled(field: &Field, words: &[u16]) -> Result<Raw, Missing> {
    let order = if field.table.holds_bits() { Order::default() } else { field.order };
    match decode(words, field.kind, order) {
        Some(raw) if field.invalid.contains(&raw) => Err(Missing::Declared),
        Some(raw) => Ok(raw),
        None if field.invalid.contains(&Raw::NOT_FINITE) => Err(Missing::Declared),
        None => Err(Missing::Unusable),
    }
}
