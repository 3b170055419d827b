//! Times are epoch milliseconds. This reads them from rows and writes them for people.

use jiff::Timestamp;
use jiff::fmt::{strtime, temporal};
use jiff::tz::TimeZone;
use weir_core::window::calendar::Era;

use crate::diagnostic::Diagnostic;
use crate::value::{Number, Text, Value};
use crate::{json, written_time};

/// The start of the year 9999. No time beyond it, in either direction, is usable.
pub const MAX_TIME_MS: i64 = 253_370_764_800_000;

/// The start of 2025. A clock that shows less was never set.
pub const EARLIEST_SET_MS: i64 = 1_735_689_600_000;

const HALF_HOUR_MS: i64 = 30 * 60_000;

/// The clocks, as the engine's caller read them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Now {
    pub wall_ms: i64,
    /// From any start. It never steps.
    pub monotonic_ms: i64,
    /// Whether the wall clock has been synchronised.
    pub synced: bool,
}

impl Now {
    /// A moment of virtual time, in which both clocks agree.
    pub fn virtual_at(ms: i64) -> Now {
        Now { wall_ms: ms, monotonic_ms: ms, synced: true }
    }
}

/// Where a row has its own time, and how that is spelled.
#[derive(Clone, Debug, PartialEq)]
pub struct TimeField {
    /// A column, or a dotted path into one.
    pub name: Text,
    pub format: TimeFormat,
}

impl TimeField {
    /// The time of a row, if it has a usable one.
    #[inline]
    pub fn read(&self, row: &crate::value::Row) -> Option<i64> {
        let value = self.find(row)?;
        if let Value::Number(number) = value
            && let Some(ms) = number.integer()
            && self.format.is_epoch_ms()
        {
            return (ms.abs() <= MAX_TIME_MS.into()).then_some(ms as i64);
        }
        self.convert(value, row)
    }

    #[inline(never)]
    fn convert(&self, value: &Value, row: &crate::value::Row) -> Option<i64> {
        match &self.format.time_of_day {
            Some(time_of_day) => self.format.read(&Value::text(format!("{value} {}", row.get(time_of_day)?))),
            None => self.format.read(value),
        }
    }

    /// Like [`read`](Self::read). Autumn's repeated hour has each local time twice: it is the second if that
    /// is close to `expected_ms`, such as the time of the row before.
    #[inline]
    pub fn read_near(&self, row: &crate::value::Row, expected_ms: i64) -> Option<i64> {
        let first_ms = self.read(row)?;
        let is_an_hour_early =
            (HALF_HOUR_MS..=3 * HALF_HOUR_MS).contains(&expected_ms.saturating_sub(first_ms));
        if !is_an_hour_early || self.format.zone.to_fixed_offset().is_ok() {
            return Some(first_ms);
        }
        self.read_second_pass(row)
    }

    #[cold]
    fn read_second_pass(&self, row: &crate::value::Row) -> Option<i64> {
        let mut second = self.clone();
        second.format.is_second_pass = true;
        second.read(row)
    }

    #[inline(always)]
    pub fn find<'a>(&self, row: &'a crate::value::Row) -> Option<&'a Value> {
        row.get(&self.name).or_else(|| self.follow_path(row))
    }

    #[inline(never)]
    fn follow_path<'a>(&self, row: &'a crate::value::Row) -> Option<&'a Value> {
        let mut path = self.name.split('.');
        let column = row.get(path.next()?)?;
        path.try_fold(column, |value, key| match value {
            Value::Object(object) => object.get(key),
            _ => None,
        })
    }

    /// Adds the columns that `read` looks at.
    pub fn want(&self, columns: &mut crate::value::columns::Columns) {
        columns.add(&self.name);
        if let Some(time_of_day) = &self.format.time_of_day {
            columns.add(time_of_day);
        }
        self.name.split('.').take(1).for_each(|column| columns.add(column));
    }
}

/// By default, a number is epoch milliseconds and text is ISO 8601, in UTC unless it has an offset.
#[derive(Clone, Debug, PartialEq)]
pub struct TimeFormat {
    nanoseconds_a_unit: i64,
    pattern: Option<String>,
    zone: TimeZone,
    /// A local time that occurs twice is the later one.
    is_second_pass: bool,
    /// The column with the time of day, where the time field has only the date.
    time_of_day: Option<Text>,
}

impl Default for TimeFormat {
    fn default() -> Self {
        TimeFormat {
            nanoseconds_a_unit: 1_000_000,
            pattern: None,
            zone: TimeZone::UTC,
            is_second_pass: false,
            time_of_day: None,
        }
    }
}

impl TimeFormat {
    fn is_epoch_ms(&self) -> bool {
        self.nanoseconds_a_unit == 1_000_000 && self.pattern.is_none() && self.time_of_day.is_none()
    }

    /// Applies `time_format`: `epoch_s`, `epoch_ms`, `epoch_us`, `epoch_ns`, `iso8601`, or a
    /// strftime pattern.
    pub fn with_format(self, format: &str) -> Result<Self, Diagnostic> {
        let nanoseconds_a_unit = match format.to_ascii_lowercase().as_str() {
            "epoch_s" | "unix" | "s" => 1_000_000_000,
            "epoch_ms" | "unix_ms" | "ms" | "iso8601" | "rfc3339" => 1_000_000,
            "epoch_us" | "unix_us" | "us" => 1_000,
            "epoch_ns" | "unix_ns" | "ns" => 1,
            _ if Self::is_complete_pattern(format) => {
                return Ok(Self { pattern: Some(format.into()), ..self });
            }
            _ => {
                return Err(Diagnostic::new(format!("`{format}` is not a time format")).help(
                    "use epoch_s, epoch_ms, epoch_us, epoch_ns, iso8601, or a pattern with a whole date \
                     such as \"%d.%m.%Y %H:%M:%S\"",
                ));
            }
        };
        Ok(Self { nanoseconds_a_unit, ..self })
    }

    /// Equal for formats that read every time alike.
    pub fn identity(&self) -> impl serde::Serialize {
        let offset_s = self.zone.to_fixed_offset().ok().map(|offset| offset.seconds());
        let zone_name = self.zone.iana_name().filter(|_| offset_s.is_none());
        (self.nanoseconds_a_unit, &self.pattern, offset_s, zone_name)
    }

    fn is_complete_pattern(pattern: &str) -> bool {
        let sample = strtime::format(pattern, &Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC));
        sample.is_ok_and(|sample| Self::default().read_pattern(pattern, &sample).is_some())
    }

    /// Applies `time_zone`, the zone of times that carry no offset.
    pub fn with_zone(self, zone: &str) -> Result<Self, Diagnostic> {
        Ok(Self { zone: find_zone(zone)?, ..self })
    }

    pub fn with_time_of_day(self, column: &str) -> Self {
        Self { time_of_day: Some(column.into()), ..self }
    }

    pub fn read(&self, value: &Value) -> Option<i64> {
        let ms = match (value, &self.pattern) {
            (Value::Number(number), None) => self.read_epoch(*number),
            (Value::Number(_), Some(pattern)) => self.read_pattern(pattern, &value.to_string()),
            (Value::Text(text), Some(pattern)) => self.read_pattern(pattern, text.trim()),
            (Value::Text(text), None) => match json::parse_number(text.trim()) {
                Some(number) => self.read_epoch(number),
                None => self.read_iso(text.trim()).or_else(|| self.read_written(text.trim())),
            },
            _ => None,
        };
        ms.filter(|ms| (-MAX_TIME_MS..=MAX_TIME_MS).contains(ms))
    }

    fn read_epoch(&self, number: Number) -> Option<i64> {
        match number.whole() {
            Some(whole) if self.nanoseconds_a_unit == 1_000_000 => whole.try_into().ok(),
            Some(whole) => {
                (whole * i128::from(self.nanoseconds_a_unit)).div_euclid(1_000_000).try_into().ok()
            }
            // Rounded to the microsecond first: 0.42 s is stored as a little less than 420 ms.
            None => Some(
                ((number.to_f64() * self.nanoseconds_a_unit as f64 / 1e3).round() as i64).div_euclid(1000),
            ),
        }
    }

    fn read_iso(&self, text: &str) -> Option<i64> {
        if text.as_bytes().get(4) == Some(&b'/') {
            // With the year first, slashes leave no doubt.
            return self.read_iso(&text.replacen('/', "-", 2));
        }
        let pieces = temporal::Pieces::parse(text).ok()?;
        let civil = pieces.date().to_datetime(pieces.time().unwrap_or_default());
        let offset = pieces.to_numeric_offset();
        // No zone is so far behind, or behind by a quarter of an hour. This is an interval, as in 08:00-08:15.
        let behind_ms = offset.map_or(0, |offset| -1000 * i64::from(offset.seconds()));
        if behind_ms > 24 * HALF_HOUR_MS || behind_ms.max(0) % HALF_HOUR_MS != 0 {
            return None;
        }
        self.resolve(civil, offset)
    }

    fn read_written(&self, text: &str) -> Option<i64> {
        let (civil, offset) = written_time::read(text)?;
        self.resolve(civil, offset)
    }

    fn read_pattern(&self, pattern: &str, text: &str) -> Option<i64> {
        let Ok(parts) = strtime::parse(pattern, text) else { return self.read_end_of_day(pattern, text) };
        match parts.timestamp() {
            Some(instant) => Some(instant.as_millisecond()),
            None => self.resolve(parts.to_datetime().ok()?, parts.offset()),
        }
    }

    /// Meters date a day's last interval 24:00, which no pattern takes.
    fn read_end_of_day(&self, pattern: &str, text: &str) -> Option<i64> {
        let (before, after) = text.split_once("24:00")?;
        let parts = strtime::parse(pattern, format!("{before}00:00{after}")).ok()?;
        let start = parts.to_datetime().ok().filter(|civil| *civil == civil.start_of_day())?;
        self.resolve(start.tomorrow().ok()?, parts.offset())
    }

    fn resolve(&self, civil: jiff::civil::DateTime, offset: Option<jiff::tz::Offset>) -> Option<i64> {
        let instant = match offset {
            Some(offset) => offset.to_timestamp(civil),
            None if self.is_second_pass => self.zone.to_ambiguous_timestamp(civil).later(),
            None => self.zone.to_timestamp(civil),
        };
        instant.ok().map(|instant| instant.as_millisecond())
    }
}

/// A zone by its name, an offset, or `local`.
pub fn parse_zone(zone: &str) -> Option<TimeZone> {
    let parse = |text: &str| temporal::DateTimeParser::new().parse_time_zone(text).ok();
    match zone.to_ascii_lowercase().as_str() {
        "utc" | "z" => Some(TimeZone::UTC),
        "local" => Some(TimeZone::system()),
        lower => match offset_from_utc(lower) {
            Some(offset) => parse(&offset),
            None => parse(zone),
        },
    }
}

/// `utc+1` as `+01`. People mean an hour ahead, where the rules of POSIX would give an hour behind.
fn offset_from_utc(zone: &str) -> Option<String> {
    let offset = zone.strip_prefix("utc").or(zone.strip_prefix("gmt"))?.trim_start();
    let (sign, digits) = offset.split_at_checked(1).filter(|(sign, _)| matches!(*sign, "+" | "-"))?;
    if !digits.bytes().all(|byte| byte.is_ascii_digit() || byte == b':') {
        return None;
    }
    let padding = if digits.find(':').unwrap_or(digits.len()) == 1 { "0" } else { "" };
    Some(format!("{sign}{padding}{digits}"))
}

/// [`parse_zone`] for a config, with the cause of a failure.
pub fn find_zone(zone: &str) -> Result<TimeZone, Diagnostic> {
    parse_zone(zone).ok_or_else(|| {
        let help = if jiff::tz::db().is_definitively_empty() {
            "this system has no zone database: install the tzdata package, or write an offset such as +01:00"
        } else {
            "use a name such as \"Europe/Berlin\" (from the tzdata package), \"+01:00\" or \"local\""
        };
        Diagnostic::new(format!("`{zone}` is not a known time zone")).help(help)
    })
}

/// The run of time around `ms` in which a zone's clock is not changed.
pub fn era_at(zone: &TimeZone, ms: i64) -> Era {
    let instant = |ms: i64| {
        let usable = ms.clamp(-MAX_TIME_MS, MAX_TIME_MS);
        Timestamp::from_second(usable.div_euclid(1000)).expect("every usable time is a timestamp")
    };
    let offset_at = |ms| i64::from(zone.to_offset(instant(ms)).seconds()) * 1000;
    // Changes fall on whole seconds, and `preceding` leaves out one at the very instant.
    let earlier =
        zone.preceding(instant(ms.saturating_add(1000))).map(|change| change.timestamp().as_millisecond());
    let later = zone.following(instant(ms)).map(|change| change.timestamp().as_millisecond());
    let start = earlier.into_iter().find(|change| *change <= ms).unwrap_or(Era::UTC.start);
    let end = later.into_iter().find(|change| *change > ms).filter(|change| *change <= MAX_TIME_MS);
    Era {
        start,
        end: end.unwrap_or(Era::UTC.end),
        offset_ms: offset_at(ms),
        offset_before_ms: offset_at(start - 1),
    }
}

/// Whether an ISO 8601 time says which zone it is in.
pub fn has_offset(text: &str) -> bool {
    let elsewhere = TimeFormat { zone: TimeZone::fixed(jiff::tz::offset(1)), ..TimeFormat::default() };
    elsewhere.read_iso(text) == parse_iso(text)
}

/// Reads an ISO 8601 date or time, in UTC unless it has an offset.
pub fn parse_iso(text: &str) -> Option<i64> {
    TimeFormat::default().read_iso(text).filter(|ms| ms.abs() <= MAX_TIME_MS)
}

/// ISO 8601 in UTC, with a fraction only if there is one.
pub fn format_iso(ms: i64) -> String {
    Timestamp::from_millisecond(ms).map_or_else(|_| format!("{ms} ms"), |instant| instant.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_after_utc_has_its_usual_sign() {
        for (zone, minutes) in
            [("UTC+1", 60), ("gmt-08:00", -480), ("UTC +5:30", 330), ("GMT+0", 0), ("JST-9", 540)]
        {
            assert_eq!(era_at(&parse_zone(zone).unwrap(), 0).offset_ms, minutes * 60_000, "{zone}");
        }
        assert!(parse_zone("UTC+").is_none() && parse_zone("UTC+99").is_none());
    }

    #[test]
    fn spellings_of_one_moment() {
        let plain = TimeFormat::default;
        let with = |format| plain().with_format(format).unwrap();
        for (format, json) in [
            (plain(), "1741680971420"),
            (plain(), r#""1741680971420""#),
            (plain(), r#""2025-03-11 08:16:11.42""#),
            (plain(), r#""2025-03-11T09:16:11.420+0100""#),
            (plain().with_zone("+01:00").unwrap(), r#""2025-03-11T09:16:11.420""#),
            (plain(), r#""11 Mar 2025 08:16:11.42""#),
            (plain(), r#""March 11, 2025 8:16:11.42 AM""#),
            (with("epoch_s"), "1741680971.42"),
            (with("epoch_ns"), "1741680971420999999"),
            (with("%d.%m.%Y %H:%M:%S%.f"), r#""11.03.2025 08:16:11.42""#),
        ] {
            assert_eq!(format.read(&json::parse(json).unwrap()), Some(1741680971420), "{json}");
        }
        for unusable in ["1e30", "true", "-9223372036854775808"] {
            assert_eq!(plain().read(&json::parse(unusable).unwrap()), None, "{unusable}");
        }
        assert!(plain().with_format("%H:%M").is_err() && plain().with_zone("Mars/Base").is_err());
    }
}
