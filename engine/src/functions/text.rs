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

pub fn count(value: &Value) -> Outcome<usize> {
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

pub fn byte_length(values: &[Value], _: &Scratch) -> Outcome {
    let bytes = if values[0].is_null() { 0 } else { text_of(&values[0])?.len() };
    Ok(Value::int(bytes as u64))
}

pub fn reverse(values: &[Value], scratch: &Scratch) -> Outcome {
    let text = text_of(&values[0])?;
    scratch.text(|out| text.chars().rev().try_for_each(|letter| out.write_char(letter)))
}

/// The character with this code. One character stands for itself.
pub fn character(values: &[Value], scratch: &Scratch) -> Outcome {
    let letter = match &values[0] {
        Value::Text(text) => text.parse().ok(),
        code => code.need_whole()?.try_into().ok().and_then(char::from_u32),
    };
    let letter = letter.ok_or_else(|| Fault::expected("the code of a character", &values[0]))?;
    scratch.text(|out| out.write_char(letter))
}

/// The separators that some countries write in a number.
pub struct Locale {
    names: &'static str,
    thousands: &'static str,
    point: &'static str,
}

static PLAIN: Locale = Locale { names: "", thousands: "", point: "." };

static LOCALES: [Locale; 3] = [
    Locale {
        names: "en_US en_GB en_AU en_CA en_NZ en_PH es_MX es_US he_IL ja_JP ko_KR ms_MY th_TH zh_CN zh_HK zh_TW",
        thousands: ",",
        point: ".",
    },
    Locale {
        names: "de_DE de_BE de_LU da_DK el_GR es_ES es_AR es_CL es_CO id_ID it_IT nl_NL nl_BE pt_BR ro_RO tr_TR vi_VN",
        thousands: ".",
        point: ",",
    },
    Locale {
        names: "fr_FR fr_CA cs_CZ fi_FI hu_HU nb_NO pl_PL pt_PT ru_RU sk_SK sv_SE uk_UA",
        thousands: "\u{a0}",
        point: ",",
    },
];

pub fn locale(name: &Value) -> Outcome<&'static Locale> {
    let wanted = smol_str::StrExt::replace_smolstr(name.need_text()?, "-", "_");
    let found = LOCALES
        .iter()
        .find(|locale| locale.names.split(' ').any(|known| known.eq_ignore_ascii_case(&wanted)));
    found.ok_or_else(|| Fault::expected("a locale such as en_US or de_DE", name))
}

/// A number with a fixed count of decimals and, given a locale, with its separators.
pub fn format(values: &[Value], scratch: &Scratch) -> Outcome {
    let (number, places) = (values[0].need_number()?, count(&values[1])?.min(340));
    let Locale { thousands, point, .. } = values.get(2).map_or(Ok(&PLAIN), locale)?;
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
