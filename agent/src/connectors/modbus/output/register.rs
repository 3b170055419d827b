//! From a column's value to registers: the inverse of reading, and never an approximation of it.

use std::fmt;

use weir_engine::config::decimal::Decimal;
use weir_engine::value::columns::Columns;
use weir_engine::value::{Number, Value};

use crate::connectors::modbus::field::{Field, Kind, Raw};
use crate::connectors::modbus::value;

/// A field that weir gives its values.
#[derive(Clone, Debug, PartialEq)]
pub struct Register {
    pub field: Field,
    pub min: Option<Number>,
    pub max: Option<Number>,
}

/// Why a value cannot go into a register.
#[derive(Debug, PartialEq)]
pub enum Refusal {
    NotAFlag,
    NotANumber,
    BelowMin,
    AboveMax,
    OutsideType,
    /// A reader would take it for "no value".
    Invalid,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Refusal::NotAFlag => "is none of true, false, 1 and 0",
            Refusal::NotANumber => "is no number",
            Refusal::BelowMin => "is below `min`",
            Refusal::AboveMax => "is above `max`",
            Refusal::OutsideType => "does not fit the field's type",
            Refusal::Invalid => "is one of the field's `invalid` values",
        })
    }
}

impl Register {
    /// A word for each register, or 0 or 1 for a bit.
    pub fn encode(&self, value: &Value) -> Result<Vec<u16>, Refusal> {
        let field = &self.field;
        if field.table.holds_bits() {
            return match value {
                Value::Bool(flag) => Ok(vec![u16::from(*flag)]),
                _ if *value == Value::exact(0) => Ok(vec![0]),
                _ if *value == Value::exact(1) => Ok(vec![1]),
                _ => Err(Refusal::NotAFlag),
            };
        }
        let number = value.as_number().ok_or(Refusal::NotANumber)?;
        self.check_limits(number)?;
        let words = unscale(field, number).and_then(|raw| words(field, &raw)).ok_or(Refusal::OutsideType)?;
        // Rounding may carry a value past a limit that lies between two steps.
        let read_back = match value::read(field, &words, None) {
            Ok(Raw::Whole(whole)) => Some(Number::exact(whole)),
            Ok(Raw::Real(real)) => Number::float(real),
            Err(value::Missing::Declared) => return Err(Refusal::Invalid),
            _ => None,
        };
        self.check_limits(read_back.ok_or(Refusal::OutsideType)?)?;
        Ok(words)
    }

    /// The words of its first `invalid` value.
    pub fn placeholder(&self) -> Option<Vec<u16>> {
        match self.field.invalid.first()? {
            raw if *raw == Raw::NOT_FINITE => words(&self.field, &Raw::Real(f64::NAN)),
            raw => words(&self.field, raw),
        }
    }

    fn check_limits(&self, number: Number) -> Result<(), Refusal> {
        if self.min.is_some_and(|min| number < min) {
            return Err(Refusal::BelowMin);
        }
        if self.max.is_some_and(|max| number > max) {
            return Err(Refusal::AboveMax);
        }
        Ok(())
    }
}

/// The columns of a row that a sink with these registers reads.
pub fn columns_of(registers: &[Register]) -> Columns {
    let mut columns = Columns::NONE;
    columns.add("device");
    for register in registers {
        columns.add(&register.field.name);
    }
    columns
}

/// In decimal, so that 0.3 at a scale of 0.1 is 3 and not 2.9999999999999996.
fn unscale(field: &Field, number: Number) -> Option<Raw> {
    let value = match number.integer() {
        Some(whole) => Decimal::whole(whole),
        None => Decimal::parse(&format!("{:e}", number.to_f64()))?,
    };
    let scale = field.scale.unwrap_or(Decimal::ONE);
    let divisor = field.divisor.unwrap_or(Decimal::ONE);
    let offset = field.offset.unwrap_or(Decimal::ZERO);
    // Past 38 digits the terms are so far apart that binary rounding no longer shows.
    let in_binary = || {
        let raw = (value.nearest() - offset.nearest()) * divisor.nearest() / scale.nearest();
        Decimal::parse(&format!("{raw:e}"))
    };
    let raw = value.unscaled(scale, divisor, offset).or_else(in_binary)?;
    match field.kind {
        Kind::Float { .. } => Some(Raw::Real(raw.nearest())),
        _ => raw.rounded().map(Raw::Whole),
    }
}

/// `None` if the field's type cannot hold the value.
fn words(field: &Field, raw: &Raw) -> Option<Vec<u16>> {
    let count = field.kind.words();
    let span = 1i128 << (16 * count);
    let bits = match (field.kind, raw) {
        (Kind::Unsigned { .. }, Raw::Whole(whole)) if (0..span).contains(whole) => *whole as u64,
        (Kind::Signed { .. }, Raw::Whole(whole)) if (-span / 2..span / 2).contains(whole) => *whole as u64,
        (Kind::Bcd { .. }, Raw::Whole(whole)) if (0..10i128.pow(4 * u32::from(count))).contains(whole) => {
            u64::from_str_radix(&whole.to_string(), 16).ok()?
        }
        (Kind::Float { words: 2 }, Raw::Real(real)) if !(*real as f32).is_infinite() => {
            (*real as f32).to_bits().into()
        }
        (Kind::Float { words: 4 }, Raw::Real(real)) if !real.is_infinite() => real.to_bits(),
        _ => return None,
    };
    let mut words: Vec<u16> = (0..count).rev().map(|index| (bits >> (16 * index)) as u16).collect();
    if field.order.reverse_words {
        words.reverse();
    }
    if field.order.swap_bytes {
        words.iter_mut().for_each(|word| *word = word.swap_bytes());
    }
    Some(words)
}

#[cfg(test)]
mod tests {
    use weir_engine::json;

    use super::*;
    use crate::connectors::modbus::field::Table;
    use crate::connectors::modbus::spelling::ORDERS;

    const U16: Kind = Kind::Unsigned { words: 1 };

    fn register(kind: Kind, scale: &str) -> Register {
        let mut field = Field::new("f".into(), Table::Holding, 0, kind);
        field.scale = Decimal::parse(scale);
        Register { field, min: None, max: None }
    }

    fn encode(register: &Register, text: &str) -> Result<Vec<u16>, Refusal> {
        register.encode(&json::parse(text).unwrap())
    }

    #[test]
    fn whatever_is_read_is_written_back_as_the_same_words() {
        let mut random = fastrand::Rng::with_seed(1);
        let integers = |words| [Kind::Unsigned { words }, Kind::Signed { words }];
        let others = [Kind::Float { words: 2 }, Kind::Float { words: 4 }, Kind::Bcd { words: 1 }];
        let kinds = [&integers(1)[..], &integers(2), &integers(4), &others].concat();
        let mut tried = 0;
        for _ in 0..20_000 {
            let kind = kinds[random.usize(..kinds.len())];
            let mut register = register(kind, "");
            register.field.order = ORDERS[random.usize(..4)].1;
            if kind.words() < 4 && !matches!(kind, Kind::Float { .. }) {
                let mut term = |terms: [&str; 3]| Decimal::parse(terms[random.usize(..3)]);
                register.field.scale = term(["", "0.1", "-2.5"]);
                register.field.divisor = term(["", "3", "27648"]);
                register.field.offset = term(["", "-40", "273.15"]);
            }
            let words: Vec<u16> = (0..kind.words()).map(|_| random.u16(..)).collect();
            let Ok(raw) = value::read(&register.field, &words, None) else { continue };
            assert_eq!(encode(&register, &raw.to_string()), Ok(words), "{raw} in {register:?}");
            tried += 1;
        }
        assert!(tried > 15_000);
    }

    #[test]
    fn a_value_is_rounded_to_the_nearest_step_and_never_wrapped() {
        let tenths = register(U16, "0.1");
        for (text, word) in [("0.3", 3), ("12.36", 124), ("0.15", 2), ("6553.54", 65535), ("1e-300", 0)] {
            assert_eq!(encode(&tenths, text), Ok(vec![word]), "{text}");
        }
        for text in ["6553.55", "-0.1", "1e300", "-1e300", "18446744073709551615"] {
            assert_eq!(encode(&tenths, text), Err(Refusal::OutsideType), "{text}");
        }
        for text in ["\"12\"", "true", "[1]"] {
            assert_eq!(encode(&tenths, text), Err(Refusal::NotANumber), "{text}");
        }
        assert_eq!(encode(&register(Kind::Float { words: 2 }, ""), "1e39"), Err(Refusal::OutsideType));
        assert_eq!(encode(&register(Kind::Bcd { words: 1 }, ""), "10000"), Err(Refusal::OutsideType));
    }

    #[test]
    fn limits_hold_before_and_after_rounding() {
        let mut limited =
            Register { min: Number::float(0.1), max: Number::float(0.26), ..register(U16, "0.1") };
        assert_eq!(encode(&limited, "0.24"), Ok(vec![2]));
        assert_eq!(encode(&limited, "0.26"), Err(Refusal::AboveMax));
        assert_eq!(encode(&limited, "0.099"), Err(Refusal::BelowMin));
        limited.field.invalid = vec![Raw::Whole(2)];
        assert_eq!(encode(&limited, "0.2"), Err(Refusal::Invalid));
    }
}
