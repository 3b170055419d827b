//! Times are milliseconds since the Unix epoch, in UTC.

use serde::{Deserialize, Serialize};

/// The start of the year 9999. Times and periods up to this size, of either sign, never overflow.
pub const MAX_MS: i64 = 253_370_764_800_000;

const DAY_MS: i64 = 86_400_000;
const DAYS_IN_400_YEARS: i64 = 146_097;

/// A length of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Period {
    /// Milliseconds.
    Fixed(i64),
    /// Calendar months. The day of the month is kept, or cut back to the month's last day.
    Months(i64),
}

impl Period {
    /// The moment `count` periods after `time`.
    pub fn add_to(self, time: i64, count: i64) -> i64 {
        match self {
            Period::Fixed(ms) => time.saturating_add(ms.saturating_mul(count)),
            Period::Months(months) => add_months(time, months.saturating_mul(count)),
        }
    }

    /// Given where a window of this length starts, the earliest start that a later one can have.
    ///
    /// With months, a later window can start earlier. One month before 30 March at 23:00 is 28 February
    /// at 23:00, and one month before 31 March at 01:00 is 28 February at 01:00. So a start on the last
    /// day of a month promises only that day's midnight.
    #[inline]
    pub(crate) fn earliest_start_from(self, start: i64) -> i64 {
        let Period::Months(_) = self else { return start };
        let day = start.div_euclid(DAY_MS);
        let is_cut_back = start != i64::MAX && month_of(day + 1) != month_of(day);
        if is_cut_back { day * DAY_MS } else { start }
    }

    /// The length in milliseconds, taking a month as 30 days.
    pub fn nominal_ms(self) -> i64 {
        match self {
            Period::Fixed(ms) => ms,
            Period::Months(months) => months.saturating_mul(30 * DAY_MS),
        }
    }
}

/// The greatest multiple of `step` that is not above `time`.
pub fn floor_to(time: i64, step: i64) -> i64 {
    time - time.rem_euclid(step)
}

fn add_months(time: i64, months: i64) -> i64 {
    let day = time.div_euclid(DAY_MS);
    let month = month_of(day);
    let target = month.saturating_add(months).clamp(-12_000_000, 12_000_000);
    let target_day = (first_day_of(target) + day - first_day_of(month)).min(first_day_of(target + 1) - 1);
    target_day * DAY_MS + time.rem_euclid(DAY_MS)
}

/// Months count from January 1970, and days from its first day.
fn first_day_of(month: i64) -> i64 {
    // Years that start in March have their leap day last.
    let since_march = month + 1970 * 12 - 2;
    let (year, month) = (since_march.div_euclid(12), since_march.rem_euclid(12));
    let leap_days = year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
    year * 365 + leap_days + (153 * month + 2) / 5 - 719_468
}

fn month_of(day: i64) -> i64 {
    let estimate = (day * 4800).div_euclid(DAYS_IN_400_YEARS);
    (estimate..=estimate + 1).rev().find(|month| first_day_of(*month) <= day).unwrap_or(estimate - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn months_agree_with_counting_days() {
        let mut day = 0;
        for month in 0..12 * 500 {
            let year = 1970 + month / 12;
            let february = 28 + i64::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0));
            let days = [31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31][month as usize % 12];
            assert_eq!((first_day_of(month), month_of(day), month_of(day + days - 1)), (day, month, month));
            day += days;
        }
        assert_eq!(month_of(-1), -1);
    }

    #[test]
    fn a_short_month_cuts_the_day_back() {
        let january_31 = 30 * DAY_MS + 5;
        assert_eq!(Period::Months(1).add_to(january_31, 1), 58 * DAY_MS + 5);
        assert_eq!(Period::Months(1).add_to(january_31, 2), 89 * DAY_MS + 5);
    }
}
