use super::text::text_of;
use super::{Fault, Outcome, Scratch, bytes, time};
use crate::json;
use crate::value::{Number, Value};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cast {
    Bigint,
    Float,
    String,
    Boolean,
    /// Epoch milliseconds, which every time function takes.
    Datetime,
    /// The bytes of base64 text, in hex.
    Bytea,
}

impl Cast {
    pub const NAMES: [(&str, Cast); 6] = [
        ("bigint", Cast::Bigint),
        ("float", Cast::Float),
        ("string", Cast::String),
        ("boolean", Cast::Boolean),
        ("datetime", Cast::Datetime),
        ("bytea", Cast::Bytea),
    ];

    pub fn apply(self, value: &Value, scratch: &Scratch) -> Outcome {
        match (self, value) {
            (_, Value::Null) | (Cast::String, Value::Text(_)) => Ok(value.clone()),
            (Cast::String, _) => scratch.text(|out| write!(out, "{value}")),
            (Cast::Datetime, _) => time::instant(value).map(Value::int),
            (Cast::Bytea, _) => bytes::from_base64(std::slice::from_ref(value), scratch),
            (Cast::Float, _) => Ok(Value::float(Cast::number(value)?.to_f64())),
            (Cast::Bigint, Value::Text(text)) if text.contains("0x") || text.contains("0X") => {
                hexadecimal(text.trim(), value)
            }
            (Cast::Bigint, _) => {
                let number = Cast::number(value)?;
                let truncated = Value::float(number.to_f64().trunc());
                let whole = number.integer().or(truncated.as_number().and_then(Number::whole));
                Ok(whole.map_or(truncated, Value::int))
            }
            (Cast::Boolean, Value::Text(text)) => {
                let is = |words: [&str; 3]| words.iter().any(|word| word.eq_ignore_ascii_case(text.trim()));
                match (is(["true", "t", "1"]), is(["false", "f", "0"])) {
                    (false, false) => Err(Fault::expected("true or false", value)),
                    (truth, _) => Ok(Value::Bool(truth)),
                }
            }
            (Cast::Boolean, _) => Ok(Value::Bool(Cast::number(value)? != Number::ZERO)),
        }
    }

    /// The number that a value stands for, with all its digits.
    pub fn number(value: &Value) -> Outcome<Number> {
        let number = match value {
            Value::Bool(truth) => Some(Number::int(*truth)),
            Value::Text(text) => text
                .trim()
                .parse::<i128>()
                .map(Number::exact)
                .ok()
                .or_else(|| text.trim().parse().ok().and_then(Number::float)),
            _ => value.as_number(),
        };
        number.ok_or_else(|| Fault::expected("a number", value))
    }
}

pub fn to_json(values: &[Value], scratch: &Scratch) -> Outcome {
    scratch.text(|out| out.write_str(&json::to_string(&values[0])))
}

pub fn parse_json(values: &[Value], scratch: &Scratch) -> Outcome {
    scratch.keep(json::parse(values[0].need_text()?).map_err(Fault::new)?)
}

pub fn hex_to_decimal(values: &[Value], _: &Scratch) -> Outcome {
    hexadecimal(values[0].need_text()?, &values[0])
}

fn hexadecimal(text: &str, whole: &Value) -> Outcome {
    let (sign, magnitude) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let digits = magnitude.strip_prefix("0x").or(magnitude.strip_prefix("0X")).unwrap_or(magnitude);
    let parsed = u64::from_str_radix(digits, 16).map_err(|_| Fault::expected("hexadecimal digits", whole))?;
    Ok(Value::int(sign * i128::from(parsed)))
}

pub fn decimal_to_hex(values: &[Value], scratch: &Scratch) -> Outcome {
    let whole = values[0].need_whole()?;
    scratch.text(|out| write!(out, "{}{:#x}", if whole < 0 { "-" } else { "" }, whole.unsigned_abs()))
}

/// MySQL's CONV, which eKuiper follows. Numbers have 64 bits, and a negative base makes them signed.
/// The digits end at the first character that is none.
pub fn change_base(values: &[Value], scratch: &Scratch) -> Outcome {
    let from = values[1].need_whole()?;
    let to = values[2].need_whole()?;
    if [from, to].iter().any(|base| !(2..=36).contains(&base.abs())) {
        return Ok(Value::Null);
    }
    let text = text_of(&values[0])?;
    let mut number = leading_integer(text.trim(), from.unsigned_abs() as u32)
        .ok_or_else(|| Fault::expected("a number that fits 64 bits", &values[0]))?;
    if from < 0 {
        number = number.clamp(i64::MIN.into(), i64::MAX.into());
    }
    let bits = number as u64;
    let is_negative = to < 0 && bits.cast_signed() < 0;
    let mut rest = if is_negative { bits.wrapping_neg() } else { bits };
    let base = to.unsigned_abs() as u64;
    let mut digits = Vec::new();
    while rest > 0 || digits.is_empty() {
        digits.extend(char::from_digit((rest % base) as u32, base as u32));
        rest /= base;
    }
    if is_negative {
        digits.push('-');
    }
    scratch.text(|out| digits.iter().rev().try_for_each(|digit| out.write_char(digit.to_ascii_uppercase())))
}

fn leading_integer(text: &str, base: u32) -> Option<i128> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let mut magnitude = 0_u64;
    for digit in unsigned.chars().map_while(|letter| letter.to_digit(base)) {
        magnitude = magnitude.checked_mul(base.into())?.checked_add(digit.into())?;
    }
    let sign = if text.starts_with('-') { -1 } else { 1 };
    Some(sign * i128::from(magnitude))
}
