use std::borrow::Cow;

use super::{Fault, Outcome, Scratch, position};
use crate::value::Value;

/// Numbers and booleans stand for their text here, as in eKuiper.
pub fn text_of(value: &Value) -> Outcome<Cow<'_, str>> {
    match value {
        Value::Bool(_) | Value::Number(_) => Ok(value.to_string().into()),
        _ => value.need_text().map(Into::into),
    }
}

fn count(value: &Value) -> Outcome<usize> {
    let whole = value.need_whole()?;
    if whole < 0 {
        Err(Fault::expected("zero or more", value))
    } else {
        Ok(whole.try_into().unwrap_or(usize::MAX))
    }
}

pub fn concat(values: &[Value], scratch: &Scratch) -> Outcome {
    scratch.text(|out| values.iter().try_for_each(|value| write!(out, "{value}")))
}

pub fn lower(values: &[Value], scratch: &Scratch) -> Outcome {
    let text = text_of(&values[0])?;
    scratch
        .text(|out| text.chars().flat_map(char::to_lowercase).try_for_each(|letter| out.write_char(letter)))
}

pub fn upper(values: &[Value], scratch: &Scratch) -> Outcome {
    let text = text_of(&values[0])?;
    scratch
        .text(|out| text.chars().flat_map(char::to_uppercase).try_for_each(|letter| out.write_char(letter)))
}

pub fn part(values: &[Value], scratch: &Scratch, cut: fn(&str) -> &str) -> Outcome {
    scratch.keep(Value::text(cut(&text_of(&values[0])?)))
}

pub fn pad(values: &[Value], scratch: &Scratch, on_left: bool) -> Outcome {
    let text = text_of(&values[0])?;
    let spaces = count(&values[1])?;
    scratch.check_room(spaces.saturating_mul(2))?;
    let padding = " ".repeat(spaces);
    scratch.text(|out| if on_left { write!(out, "{padding}{text}") } else { write!(out, "{text}{padding}") })
}

pub fn length(values: &[Value], _: &Scratch) -> Outcome {
    Ok(Value::int(match &values[0] {
        Value::Null => 0,
        Value::Array(array) => array.len(),
        Value::Object(row) => row.len(),
        other => text_of(other)?.chars().count(),
    } as u64))
}

pub fn substring(values: &[Value], scratch: &Scratch) -> Outcome {
    let (text, start) = (text_of(&values[0])?, count(&values[1])?);
    let end = values.get(2).map_or(Ok(usize::MAX), count)?;
    if start > end {
        return Err(Fault::new(format_args!("the start {start} is after the end {end}")));
    }
    let offset = |index| text.char_indices().nth(index).map_or(text.len(), |(at, _)| at);
    scratch.keep(Value::text(&text[offset(start)..offset(end)]))
}

pub fn index_of(values: &[Value], _: &Scratch) -> Outcome {
    if values.iter().any(Value::is_null) {
        return Ok(Value::int(-1));
    }
    let text = text_of(&values[0])?;
    Ok(Value::int(text.find(&*text_of(&values[1])?).map_or(-1, |at| text[..at].chars().count() as i64)))
}

pub fn has(values: &[Value], test: fn(&str, &str) -> bool) -> Outcome {
    Ok(Value::Bool(!values.iter().any(Value::is_null) && test(&text_of(&values[0])?, &text_of(&values[1])?)))
}

pub fn split_value(values: &[Value], scratch: &Scratch) -> Outcome {
    let (text, separator) = (text_of(&values[0])?, text_of(&values[1])?);
    // An empty separator splits into characters, and Rust adds an empty part at each end.
    let mut parts = text.split(&*separator).filter(|part| !(separator.is_empty() && part.is_empty()));
    let index = position(values[2].need_whole()?, parts.clone().count())?;
    scratch.keep(parts.nth(index).map(Value::text).unwrap_or_default())
}

/// A number with a fixed count of decimals and, given a locale, with its separators.
pub fn format(values: &[Value], scratch: &Scratch) -> Outcome {
    let (number, places) = (values[0].need_number()?, count(&values[1])?.min(340));
    let (thousands, point) = match values.get(2).map(Value::need_text).transpose()? {
        None => ("", "."),
        Some("en_US" | "en_GB" | "zh_CN" | "ja_JP") => (",", "."),
        Some("de_DE" | "es_ES" | "it_IT" | "nl_NL" | "pt_BR") => (".", ","),
        Some("fr_FR") => ("\u{a0}", ","),
        Some(_) => return Err(Fault::expected("a locale such as en_US or de_DE", &values[2])),
    };
    let plain = scratch.text(|out| match number.integer() {
        Some(integer) => write!(out, "{integer}.{:0>places$}", ""),
        None => write!(out, "{:.places$}", number.to_f64()),
    })?;
    let plain = plain.need_text()?;
    let (whole, fraction) = plain.split_once('.').unwrap_or((plain, ""));
    scratch.text(|out| {
        for (at, digit) in whole.char_indices() {
            let is_inside_group = digit == '-' || at + 1 == whole.len() || (whole.len() - at) % 3 != 1;
            write!(out, "{digit}{}", if is_inside_group { "" } else { thousands })?;
        }
        if places > 0 { write!(out, "{point}{fraction}") } else { Ok(()) }
    })
}
