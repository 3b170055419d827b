use weir_core::analytic::Band;

use super::{Fault, Outcome, Scratch};
use crate::sql::ast::{Arithmetic, Bitwise};
use crate::value::{Number, Value};

#[inline]
pub fn arithmetic(operator: Arithmetic, left: &Value, right: &Value) -> Outcome {
    if left.is_null() || right.is_null() {
        return Ok(Value::Null);
    }
    let (left, right) = (left.need_number()?, right.need_number()?);
    let (x, y) = (left.to_f64(), right.to_f64());
    if y == 0.0 && matches!(operator, Arithmetic::Divide | Arithmetic::Remainder) {
        return Err(Fault::new("division by zero"));
    }
    if let (Some(x), Some(y)) = (left.integer(), right.integer()) {
        let are_ints = left.is_int() && right.is_int();
        let whole = match operator {
            Arithmetic::Add => Some(x + y),
            Arithmetic::Subtract => Some(x - y),
            Arithmetic::Multiply => x.checked_mul(y),
            Arithmetic::Divide => are_ints.then(|| x / y),
            Arithmetic::Remainder => Some(x % y),
        };
        if let Some(whole) = whole {
            return Ok(if are_ints { Value::int(whole) } else { Value::exact(whole) });
        }
    }
    Ok(Value::float(match operator {
        Arithmetic::Add => x + y,
        Arithmetic::Subtract => x - y,
        Arithmetic::Multiply => x * y,
        Arithmetic::Divide => x / y,
        Arithmetic::Remainder => x % y,
    }))
}

pub fn bitwise(operator: Bitwise, left: &Value, right: &Value) -> Outcome {
    let apply = |left: i128, right: i128| match operator {
        Bitwise::And => left & right,
        Bitwise::Or => left | right,
        Bitwise::Xor => left ^ right,
    };
    match (left, right) {
        (Value::Null, _) | (_, Value::Null) => Ok(Value::Null),
        (Value::Bool(left), Value::Bool(right)) => {
            Ok(Value::Bool(apply((*left).into(), (*right).into()) != 0))
        }
        _ => Ok(Value::int(apply(left.need_whole()?, right.need_whole()?))),
    }
}

pub fn of_bits(values: &[Value], apply: fn(i128, i128) -> i128) -> Outcome {
    Ok(Value::int(apply(values[0].need_whole()?, values[1].need_whole()?)))
}

pub fn bitnot(values: &[Value], _: &Scratch) -> Outcome {
    let whole = values[0].need_whole()?;
    // Above 2^63 the number is unsigned, and so is its complement.
    Ok(Value::int(if whole > i64::MAX.into() { whole ^ i128::from(u64::MAX) } else { !whole }))
}

pub fn abs(values: &[Value], _: &Scratch) -> Outcome {
    match values[0].need_number()? < Number::ZERO {
        true => arithmetic(Arithmetic::Subtract, &Value::int(0), &values[0]),
        false => Ok(values[0].clone()),
    }
}

pub fn sign(values: &[Value], _: &Scratch) -> Outcome {
    Ok(Value::int(values[0].need_number()?.cmp(&Number::ZERO) as i8))
}

pub fn to_whole(values: &[Value], apply: fn(f64) -> f64) -> Outcome {
    let number = values[0].need_number()?;
    Ok(number.integer().map_or_else(|| Value::float(apply(number.to_f64())), Value::exact))
}

/// Halves go away from zero.
pub fn round(values: &[Value], _: &Scratch) -> Outcome {
    let number = values[0].need_number()?;
    let places = values.get(1).map_or(Ok(0), Value::need_whole)?.clamp(-308, 308) as i32;
    if let Some(integer) = number.integer() {
        let unit = 10_i128.pow((-places).clamp(0, 30).unsigned_abs());
        return Ok(Value::exact((integer + integer.signum() * (unit / 2)) / unit * unit));
    }
    let (float, scale) = (number.to_f64(), 10_f64.powi(places.abs()));
    Ok(Value::float(match places {
        ..0 => (float / scale).round() * scale,
        // Past 2^53 the product has no fraction left to round.
        _ if (float * scale).abs() > 9e15 => float,
        _ => (float * scale).round() / scale,
    }))
}

pub fn modulo(values: &[Value], _: &Scratch) -> Outcome {
    let remainder = arithmetic(Arithmetic::Remainder, &values[0], &values[1])?;
    Ok(remainder.as_number().map_or(Value::Null, |number| number.into_exact().into()))
}

pub fn of_two(values: &[Value], apply: fn(f64, f64) -> f64) -> Outcome {
    Ok(Value::float(apply(values[0].need_number()?.to_f64(), values[1].need_number()?.to_f64())))
}

pub fn not_negative(value: &Value) -> Outcome<f64> {
    Some(value.need_number()?.to_f64())
        .filter(|float| *float >= 0.0)
        .ok_or_else(|| Fault::expected("zero or more", value))
}

pub fn log(values: &[Value], _: &Scratch) -> Outcome {
    let base = if values.len() == 2 { not_negative(&values[0])? } else { 10.0 };
    let value = not_negative(&values[values.len() - 1])?;
    // The usual bases have functions that are exact at their powers.
    Ok(Value::float(match base {
        10.0 => value.log10(),
        2.0 => value.log2(),
        _ => value.log(base),
    }))
}

/// The width of `deadband()`.
#[inline]
pub fn band(width: &Value) -> Outcome<Band> {
    let band = match width {
        Value::Null => Some(Band::Absolute(0.0)),
        Value::Number(number) => Some(Band::Absolute(number.to_f64())),
        Value::Text(text) => {
            text.trim().strip_suffix('%').and_then(|it| it.trim_end().parse().ok()).map(Band::Percent)
        }
        _ => None,
    };
    match band {
        Some(band @ (Band::Absolute(size) | Band::Percent(size))) if (0.0..=f64::MAX).contains(&size) => {
            Ok(band)
        }
        _ => Err(Fault::expected("a width from 0 up, such as 0.5 or '2%'", width)),
    }
}
