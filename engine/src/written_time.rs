//! Dates and times as people and loggers write them, where they can be read only one way.

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::{strtime, temporal};
use jiff::tz::Offset;

const YEAR_FIRST: [&str; 3] = ["%Y %m %d", "%Y %b %d", "%Y %B %d"];
const YEAR_LAST: [&str; 6] = ["%d %m %Y", "%m %d %Y", "%d %b %Y", "%b %d %Y", "%d %B %Y", "%B %d %Y"];
const CLOCKS: [&str; 4] = ["%H:%M", "%H:%M:%S%.f", "%I:%M %p", "%I:%M:%S%.f %p"];

/// A date, and then perhaps a time of day and an offset.
pub fn read(text: &str) -> Option<(DateTime, Option<Offset>)> {
    let mut rest = text;
    let mut first = take_word(&mut rest)?;
    if is_weekday(first) {
        first = take_word(&mut rest)?;
    }
    let date = read_date([first, take_word(&mut rest)?, take_word(&mut rest)?])?;
    // Straight after a date, -05:00 could be an offset as well as a time.
    if rest.len() == "05:00".len() && text[..text.len() - rest.len()].ends_with('-') {
        return None;
    }
    let (clock, offset) = split_offset(rest.strip_prefix('T').unwrap_or(rest))?;
    let civil = match clock.trim() {
        "" => date.into(),
        // Loggers and meters date the end of a day's last interval so.
        "24:00" | "24:00:00" => date.tomorrow().ok()?.into(),
        clock => date.to_datetime(read_clock(clock)?),
    };
    Some((civil, offset))
}

/// A run of digits or of letters. The marks after it are passed over.
fn take_word<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
    let letters = rest.bytes().take_while(u8::is_ascii_alphabetic).count();
    let (word, after) = rest.split_at(digits.max(letters));
    *rest = after.trim_start_matches([' ', ',', '.', '/', '-']);
    (!word.is_empty()).then_some(word)
}

fn is_weekday(word: &str) -> bool {
    word.starts_with(char::is_alphabetic)
        && ["%a", "%A"].iter().any(|pattern| strtime::parse(pattern, word).is_ok())
}

fn read_date(words: [&str; 3]) -> Option<Date> {
    let is_year = |word: &str| word.len() == 4 && word.starts_with(|first: char| first.is_ascii_digit());
    let patterns: &[&str] = match words {
        [first, ..] if is_year(first) => &YEAR_FIRST,
        [.., last] if is_year(last) => &YEAR_LAST,
        // A year of two digits could be the day.
        _ => return None,
    };
    let spaced = words.join(" ");
    let mut readings = patterns.iter().filter_map(|pattern| Date::strptime(pattern, &spaced).ok());
    let first = readings.next()?;
    readings.all(|other| other == first).then_some(first)
}

fn read_clock(clock: &str) -> Option<Time> {
    CLOCKS.iter().find_map(|pattern| Time::strptime(pattern, clock).ok())
}

/// Of the names of zones only UTC's are read, since one such as IST stands for several.
fn split_offset(text: &str) -> Option<(&str, Option<Offset>)> {
    fn before_utc(text: &str) -> Option<&str> {
        ["UTC", "GMT", "Z"].iter().find_map(|name| text.strip_suffix(name))
    }
    let Some(sign) = text.find(['+', '-']) else {
        return Some(before_utc(text).map_or((text, None), |clock| (clock, Some(Offset::UTC))));
    };
    let (clock, rest) = text.split_at(sign);
    // Go and JavaScript print the zone's name after the offset.
    let digits = rest.split(' ').next()?;
    // An interval, as in 10:00-10:15 or 10:00:00-10:15:00, has no offset.
    let is_interval = digits.starts_with('-') && digits.matches(':').count() >= clock.matches(':').count();
    if is_interval {
        return None;
    }
    let zone = temporal::DateTimeParser::new().parse_time_zone(digits).ok()?;
    Some((before_utc(clock).unwrap_or(clock), Some(zone.to_fixed_offset().ok()?)))
}

#[cfg(test)]
mod tests {
    use crate::time::{TimeFormat, parse_iso};
    use crate::value::Value;

    fn in_winter_time(text: &str) -> Option<i64> {
        TimeFormat::default().with_zone("+01:00").unwrap().read(&Value::text(text))
    }

    #[test]
    fn a_time_that_can_be_read_one_way_is_read() {
        for text in [
            "13.03.2026",
            "3/13/2026 00:00",
            "13-Mar-2026",
            "13MAR2026",
            "13. March 2026, 0:00",
            "Friday, March 13, 2026 12:00 AM",
            "2026/3/13 0:00",
            "2026.03.13",
            "2026-03-13-00:00:00",
            "2026-Mar-13 00:00:00.000",
            "2026-03-12 24:00:00",
            "2026-03-12T24:00",
            "12 Mar 2026 24:00",
            "2026-03-12 23:00:00 UTC",
            "Thu, 12 Mar 2026 23:00:00 GMT",
            "Thu, 12 Mar 2026 18:00:00 -0500",
            "Mar 12 2026 6:00:00 PM -05:00",
            "2026-03-13 01:00:00 +0200 EET",
            "Fri Mar 13 2026 01:00:00 GMT+0200 (Eastern European Standard Time)",
        ] {
            assert_eq!(in_winter_time(text), parse_iso("2026-03-12T23:00Z"), "{text}");
        }
    }

    #[test]
    fn a_pattern_takes_the_end_of_a_day() {
        let format = TimeFormat::default().with_format("%d.%m.%Y %H:%M:%S").unwrap();
        let read = |text| format.read(&Value::text(text));
        assert_eq!(read("01.03.2026 24:00:00"), parse_iso("2026-03-02T00:00Z"));
        assert_eq!(read("01.03.2026 24:00:01"), None);
        assert_eq!(read("01.03.2026 25:24:00"), None);
    }

    #[test]
    fn a_time_in_doubt_is_not_read() {
        for text in [
            "01/02/2024",
            "13.03.26",
            "13-Mar-26",
            "2026-13-03",
            "30.02.2026",
            "13.03.2026 24:01",
            "13.03.2026 10:00-10:15",
            "13.03.2026 10:00:00-10:15:00",
            "13.03.2026 10:00 - 10:15",
            "13.03.2026-05:00",
            "2026-03-13 08:00-08:15",
            "2026-03-13 14:00-15:00",
            "13.03.2026 10:00:00 IST",
            "13.03.2026 10",
        ] {
            assert_eq!(in_winter_time(text), None, "{text}");
        }
    }
}
