//! Dates and times. They are in UTC unless a last argument names a zone.

use std::fmt::{self, Write};

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ZonedDateTime};

use super::{Fault, Outcome, Scratch};
use crate::time::{TimeFormat, parse_zone};
use crate::value::Value;

pub fn instant(value: &Value) -> Outcome<i64> {
    TimeFormat::default()
        .read(value)
        .ok_or_else(|| Fault::expected("epoch milliseconds or an ISO 8601 time", value))
}

pub fn zone(name: &Value) -> Outcome<TimeZone> {
    parse_zone(name.need_text()?).ok_or_else(|| Fault::expected("a time zone", name))
}

fn local(time: &Value, zone_name: Option<&Value>) -> Outcome<ZonedDateTime> {
    let zone = zone_name.map_or(Ok(TimeZone::UTC), zone)?;
    Ok(Timestamp::from_millisecond(instant(time)?).map_err(Fault::new)?.to_zoned_datetime(zone))
}

pub fn part(values: &[Value], read: fn(&ZonedDateTime) -> i32) -> Outcome {
    Ok(Value::int(read(&local(&values[0], values.get(1))?)))
}

pub fn named_part(values: &[Value], scratch: &Scratch, pattern: &str) -> Outcome {
    let time = local(&values[0], values.get(1))?;
    scratch.text(|out| write_time(out, &time, pattern))
}

pub fn last_day(values: &[Value], scratch: &Scratch) -> Outcome {
    let date = local(&values[0], values.get(1))?.date().last_of_month();
    scratch.text(|out| write!(out, "{date}"))
}

pub fn format_time(values: &[Value], scratch: &Scratch) -> Outcome {
    let (time, pattern) = (local(&values[0], values.get(2))?, values[1].need_text()?);
    scratch.text(|out| write_time(out, &time, pattern))
}

pub fn from_unix_time(values: &[Value], scratch: &Scratch) -> Outcome {
    named_part(&[Value::float(values[0].need_number()?.to_f64() * 1e3)], scratch, "yyyy-MM-dd HH:mm:ss")
}

/// ISO 8601 text with the zone's offset.
pub fn in_zone(values: &[Value], scratch: &Scratch) -> Outcome {
    let time = local(&values[0], values.get(1))?;
    scratch.text(|out| write!(out, "{}", time.timestamp().display_with_offset(time.offset())))
}

/// Day 1 is 1 January 1970, and day 0 is no date.
pub fn from_days(values: &[Value], scratch: &Scratch) -> Outcome {
    match values[0].need_whole()? {
        0 => Ok(Value::Null),
        days => named_part(&[Value::int((days - 1) * 86_400_000)], scratch, "yyyy-MM-dd"),
    }
}

pub fn duration(text: &Value) -> Outcome<SignedDuration> {
    text.need_text()?.parse().map_err(|_| Fault::expected("a duration such as '90s' or '-1h30m'", text))
}

pub fn shifted(values: &[Value], scratch: &Scratch) -> Outcome {
    let time = local(&values[0], values.get(2))?.checked_add(duration(&values[1])?).map_err(Fault::new)?;
    scratch.text(|out| write_time(out, &time, "yyyy-MM-dd HH:mm:ss"))
}

/// In nanoseconds, which is how eKuiper writes a duration.
pub fn difference(values: &[Value], _: &Scratch) -> Outcome {
    let ms = instant(&values[1])? - instant(&values[0])?;
    Ok(Value::exact(i128::from(ms) * 1_000_000))
}

/// The wall clock, with as many decimals of a second as the argument asks for.
pub fn clock(values: &[Value], scratch: &Scratch, pattern: &str) -> Outcome {
    let decimals = values.first().map_or(Ok(0), Value::need_whole)?.clamp(0, 6) as usize;
    let time = local(&Value::int(scratch.wall_ms()), None)?;
    let fraction = if decimals > 0 { &".SSSSSS"[..=decimals] } else { "" };
    scratch.text(|out| write_time(out, &time, pattern).and_then(|()| write_time(out, &time, fraction)))
}

/// Writes a time by a pattern in the style of Java, as eKuiper takes it.
fn write_time(out: &mut dyn Write, time: &ZonedDateTime, mut pattern: &str) -> fmt::Result {
    while let Some(letter) = pattern.chars().next() {
        let rest = &pattern[letter.len_utf8()..];
        pattern = match letter {
            '\'' => {
                let (literal, after) = rest.split_once('\'').unwrap_or((rest, ""));
                out.write_str(if literal.is_empty() { "'" } else { literal })?;
                after
            }
            '\\' => {
                let mut after = rest.chars();
                out.write_char(after.next().unwrap_or('\\'))?;
                after.as_str()
            }
            _ => {
                let after = rest.trim_start_matches(letter);
                write_field(out, time, letter, &pattern[..pattern.len() - after.len()])?;
                if letter == 's' && after.starts_with('S') {
                    out.write_char('.')?;
                }
                after
            }
        };
    }
    Ok(())
}

fn write_field(out: &mut dyn Write, time: &ZonedDateTime, letter: char, run: &str) -> fmt::Result {
    let directive = match (letter, run.len()) {
        ('y' | 'Y', 2) => "%y",
        ('y' | 'Y', _) => "%Y",
        ('M', 1) => "%-m",
        ('M', 2) => "%m",
        ('M', 3) => "%b",
        ('M', _) => "%B",
        ('d', 1) => "%-d",
        ('d', _) => "%d",
        ('E', ..=3) => "%a",
        ('E', _) => "%A",
        ('H', 1) => "%-H",
        ('H', _) => "%H",
        ('h', 1) => "%-I",
        ('h', _) => "%I",
        ('a', _) => "%p",
        ('m', 1) => "%-M",
        ('m', _) => "%M",
        ('s', 1) => "%-S",
        ('s', _) => "%S",
        ('S', digits) => {
            let digits = digits.min(9);
            return write!(out, "{:0digits$}", time.subsec_nanosecond() / 10_i32.pow(9 - digits as u32));
        }
        ('z', _) => "%Z",
        ('X', 3) => "%:z",
        ('Z' | 'X', _) => "%z",
        _ => return out.write_str(run),
    };
    write!(out, "{}", time.strftime(directive))
}
