//! Durations and sizes as users write them.

use std::time::Duration;

pub const KIB: u64 = 1024;
pub const MIB: u64 = 1024 * KIB;
pub const GIB: u64 = 1024 * MIB;

const DAY_MS: u64 = 86_400_000;
/// Keeps every sum of a duration and a clock reading far from overflow.
const LONGEST_MS: u64 = 36_525 * DAY_MS;
const LARGEST_BYTES: u64 = 1 << 50;

/// Reads `500ms`, `1.5s`, `1h30m` or `7 days`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let wrong = || "expected a duration with a unit, such as 500ms, 5s, 1m, 12h or 7d".to_string();
    let (mut rest, mut total_ms) = (text.trim(), 0.0);
    if rest == "0" {
        return Ok(Duration::ZERO);
    }
    loop {
        let (amount, unit, after) = split_quantity(rest).ok_or_else(wrong)?;
        let unit_ms = match unit.to_ascii_lowercase().as_str() {
            "ms" | "msec" | "millisecond" | "milliseconds" => 1,
            "s" | "sec" | "secs" | "second" | "seconds" => 1000,
            "m" | "min" | "mins" | "minute" | "minutes" if unit != "M" => 60_000,
            "h" | "hr" | "hour" | "hours" => 3_600_000,
            "d" | "day" | "days" => DAY_MS,
            "w" | "week" | "weeks" => 7 * DAY_MS,
            _ => return Err(wrong()),
        };
        total_ms += amount * unit_ms as f64;
        rest = after.trim_start();
        if rest.is_empty() {
            break;
        }
    }
    if total_ms > LONGEST_MS as f64 {
        return Err("a duration can be 100 years at most".into());
    }
    if (total_ms - total_ms.round()).abs() > 1e-3 {
        return Err("a duration must be a whole number of milliseconds".into());
    }
    Ok(Duration::from_millis(total_ms.round() as u64))
}

/// Reads `4096`, `256KiB` or `1.5 GB`. `kB`, `MB` and `GB` count in thousands; `K`, `M` and `G`
/// count in 1024s, as they do in a systemd unit.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let wrong = || "expected a size such as 512B, 256KiB, 32MiB or 1GiB".to_string();
    let Some((amount, unit, "")) = split_quantity(text.trim()) else { return Err(wrong()) };
    let unit_bytes = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => 1,
        "k" | "kib" => KIB,
        "m" | "mib" => MIB,
        "g" | "gib" => GIB,
        "kb" => 1_000,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        _ => return Err(wrong()),
    };
    match (amount * unit_bytes as f64).round() {
        bytes if bytes <= LARGEST_BYTES as f64 => Ok(bytes as u64),
        _ => Err("that size is larger than any disk".into()),
    }
}

/// Splits off a leading number and the letters after it.
fn split_quantity(text: &str) -> Option<(f64, &str, &str)> {
    let (number, rest) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let rest = rest.trim_start();
    let (unit, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(rest.len()));
    Some((number.parse().ok()?, unit, rest))
}

/// The two largest units of a duration, such as `250ms`, `5s` or `1h30m`.
pub fn format_duration(duration: Duration) -> String {
    const UNITS: [(u128, &str); 5] =
        [(DAY_MS as u128, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s"), (1, "ms")];
    let ms = duration.as_millis();
    let Some(first) = UNITS.iter().position(|(size, _)| ms >= *size) else { return "0s".into() };
    let (size, unit) = UNITS[first];
    match UNITS.get(first + 1) {
        Some((1, _)) => format!("{}s", ms as f64 / 1000.0),
        Some((small, small_unit)) if ms % size >= *small => {
            format!("{}{unit}{}{small_unit}", ms / size, ms % size / small)
        }
        _ => format!("{}{unit}", ms / size),
    }
}

/// A size to one decimal, such as `512 B`, `256 KiB` or `1.5 MiB`.
pub fn format_size(bytes: u64) -> String {
    let units = [(GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")];
    let (size, unit) = units.into_iter().find(|(size, _)| bytes >= *size).unwrap_or((1, "B"));
    format!("{} {unit}", (bytes as f64 / size as f64 * 10.0).round() / 10.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_durations() {
        for (text, ms) in
            [("20ms", 20), ("1.1s", 1100), ("1h30m", 5_400_000), (" 2 Days ", 2 * DAY_MS), ("0", 0)]
        {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(ms)), "{text}");
        }
        for text in ["", "5", "s", "-1s", "1M", "1mo", "0.5ms", "1,5s", "99999999999d", "1s!"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn reads_sizes() {
        for (text, bytes) in [("4096", 4096), ("256KiB", 262_144), ("1.5 MB", 1_500_000), ("8g", 8 * GIB)] {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
        for text in ["", "MiB", "-1B", "1MiB2", "1 parsec", "99999999999999GiB"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn writes_what_it_reads() {
        for text in ["0s", "250ms", "1.5s", "5m", "1h30m", "7d"] {
            assert_eq!(format_duration(parse_duration(text).unwrap()), text);
        }
        for text in ["0 B", "512 B", "256 KiB", "1.5 MiB"] {
            assert_eq!(format_size(parse_size(text).unwrap()), text);
        }
    }
}
