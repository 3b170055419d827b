//! Decimal numbers, so that 2301 x 0.1 is 230.1 and not 230.10000000000002.

/// `digits` x 10^`exponent`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decimal {
    digits: i128,
    exponent: i32,
}

impl Decimal {
    pub const ZERO: Decimal = Decimal::whole(0);
    pub const ONE: Decimal = Decimal::whole(1);

    pub const fn whole(digits: i128) -> Decimal {
        Decimal { digits, exponent: 0 }
    }

    /// Reads `-12`, `0.1` or `1e-3`.
    pub fn parse(text: &str) -> Option<Decimal> {
        let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let exponent = i32::from(exponent.parse::<i16>().ok()?) - i32::try_from(fraction.len()).ok()?;
        Some(Decimal { digits: format!("{whole}{fraction}").parse().ok()?, exponent })
    }

    pub fn is_zero(self) -> bool {
        self.digits == 0
    }

    pub fn times_ten_to(self, power: i32) -> Decimal {
        Decimal { exponent: self.exponent + power, ..self }
    }

    /// The double nearest to `self` x `scale` / `divisor` + `offset`.
    pub fn scaled(self, scale: Decimal, divisor: Decimal, offset: Decimal) -> f64 {
        let exact = || self.times(scale)?.plus(offset.times(divisor)?)?.over(divisor);
        // Past 38 digits the terms are so far apart that binary rounding no longer shows.
        exact().map_or_else(
            || self.nearest() * scale.nearest() / divisor.nearest() + offset.nearest(),
            Self::nearest,
        )
    }

    /// The inverse of [`Decimal::scaled`]. `None` if it needs more than 38 digits.
    pub fn unscaled(self, scale: Decimal, divisor: Decimal, offset: Decimal) -> Option<Decimal> {
        let negative = Decimal { digits: offset.digits.checked_neg()?, ..offset };
        self.plus(negative)?.times(divisor)?.over(scale)
    }

    /// The nearest whole number, if it has 38 digits at most. A half goes away from zero.
    pub fn rounded(self) -> Option<i128> {
        let power = 10i128.checked_pow(self.exponent.unsigned_abs());
        if self.exponent >= 0 {
            return self.digits.checked_mul(power?);
        }
        let Some(power) = power else { return Some(0) };
        let carries = (self.digits % power).abs() >= power / 2;
        Some(self.digits / power + if carries { self.digits.signum() } else { 0 })
    }

    pub fn nearest(self) -> f64 {
        format!("{}e{}", self.digits, self.exponent).parse().unwrap_or(f64::NAN)
    }

    fn times(self, other: Decimal) -> Option<Decimal> {
        Some(Decimal {
            digits: self.digits.checked_mul(other.digits)?,
            exponent: self.exponent + other.exponent,
        })
    }

    fn plus(self, other: Decimal) -> Option<Decimal> {
        if other.is_zero() {
            return Some(self);
        }
        let exponent = self.exponent.min(other.exponent);
        let aligned =
            |term: Decimal| term.digits.checked_mul(10i128.checked_pow(term.exponent.abs_diff(exponent))?);
        Some(Decimal { digits: aligned(self)?.checked_add(aligned(other)?)?, exponent })
    }

    /// Long division, until it is exact or has far more digits than a double.
    fn over(self, divisor: Decimal) -> Option<Decimal> {
        let (mut digits, mut rest) = (self.digits.checked_div(divisor.digits)?, self.digits % divisor.digits);
        let mut exponent = self.exponent - divisor.exponent;
        while rest != 0 && digits.unsigned_abs() < 10u128.pow(36) {
            rest = rest.checked_mul(10)?;
            (digits, rest, exponent) =
                (digits * 10 + rest / divisor.digits, rest % divisor.digits, exponent - 1);
        }
        Some(Decimal { digits, exponent })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scales_without_stray_digits() {
        for (terms, want) in [
            (["2301", "0.1", "1", "0"], 230.1),
            (["68", "1", "10", "0"], 6.8),
            (["613", "1e-1", "1", "-40"], 21.3),
            (["-1", "1", "3", "0"], -1.0 / 3.0),
            (["27648", "100", "27648", "-.5"], 99.5),
            (["3e38", "1", "1", "1e-9"], 3e38),
        ] {
            let [value, scale, divisor, offset] = terms.map(|term| Decimal::parse(term).unwrap());
            assert_eq!(value.scaled(scale, divisor, offset), want, "{terms:?}");
        }
    }

    #[test]
    fn refuses_what_is_no_number() {
        for text in ["", ".", "nan", "inf", "1.2.3", ".-5", "1e", "1e99999"] {
            assert_eq!(Decimal::parse(text), None, "{text}");
        }
    }
}
