use super::{Fault, Outcome, Scratch, time};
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
}

impl Cast {
    pub const NAMES: [(&str, Cast); 5] = [
        ("bigint", Cast::Bigint),
        ("float", Cast::Float),
        ("string", Cast::String),
        ("boolean", Cast::Boolean),
        ("datetime", Cast::Datetime),
    ];

    pub fn apply(self, value: &Value, scratch: &Scratch) -> Outcome {
        match (self, value) {
            (_, Value::Null) | (Cast::String, Value::Text(_)) => Ok(value.clone()),
            (Cast::String, _) => scratch.text(|out| write!(out, "{value}")),
            (Cast::Datetime, _) => time::instant(value).map(Value::int),
            (Cast::Float, _) => Ok(Value::float(Cast::number(value)?.to_f64())),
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
    let text = values[0].need_text()?;
    let (sign, magnitude) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let digits = magnitude.strip_prefix("0x").or(magnitude.strip_prefix("0X")).unwrap_or(magnitude);
    let parsed =
        u64::from_str_radix(digits, 16).map_err(|_| Fault::expected("hexadecimal digits", &values[0]))?;
    Ok(Value::int(sign * i128::from(parsed)))
}

pub fn decimal_to_hex(values: &[Value], scratch: &Scratch) -> Outcome {
    let whole = values[0].need_whole()?;
    scratch.text(|out| write!(out, "{}{:#x}", if whole < 0 { "-" } else { "" }, whole.unsigned_abs()))
}
