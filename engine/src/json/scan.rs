//! Scanning text, eight bytes at a time where there are that many.

use crate::value::{Number, Text};

const ONES: u64 = u64::MAX / 255;
const POWERS_OF_TEN: [f64; 19] =
    [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18];

/// Zero for plain ASCII. Otherwise the lowest bit that is set lies in the first quote, backslash, control
/// character or byte above ASCII.
#[inline(always)]
pub fn special_bytes(chunk: [u8; 8]) -> u64 {
    let word = u64::from_le_bytes(chunk);
    // Subtracting sets the top bit of a byte that was smaller. Flipping bit 1 puts the quote
    // just above the control characters.
    let is_control_or_quote = (word ^ (ONES * 0x02)).wrapping_sub(ONES * 0x21);
    (word | is_control_or_quote | (word ^ (ONES * 0x5c)).wrapping_sub(ONES)) & (ONES * 0x80)
}

/// The first byte from `at` that is not plain ASCII.
#[inline(always)]
pub fn end_of_plain_ascii(bytes: &[u8], mut at: usize) -> usize {
    while let Some(chunk) = bytes.get(at..).and_then(<[u8]>::first_chunk) {
        let found = special_bytes(*chunk);
        if found != 0 {
            return at + found.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    while bytes.get(at).is_some_and(|byte| (0x20..0x80).contains(byte) && !matches!(byte, b'"' | b'\\')) {
        at += 1;
    }
    at
}

/// Appends the digits at `at` to `value`, wrapping, and gives the offset after them.
#[inline(always)]
pub fn digits(bytes: &[u8], mut at: usize, mut value: u64) -> (u64, usize) {
    if let Some(chunk) = bytes.get(at..).and_then(<[u8]>::first_chunk) {
        let word = u64::from_le_bytes(*chunk) ^ (ONES * 0x30);
        if (word | word.wrapping_add(ONES * 0x76)) & (ONES * 0x80) == 0 {
            // Neighbours join into pairs, then fours, then all eight.
            let pairs = (word * 10 + (word >> 8)) & 0x00ff_00ff_00ff_00ff;
            let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
            value = value.wrapping_mul(100_000_000).wrapping_add((fours & 0xffff) * 10_000 + (fours >> 32));
            at += 8;
        }
    }
    while let Some(digit @ 0..=9) = bytes.get(at).map(|byte| byte.wrapping_sub(b'0')) {
        value = value.wrapping_mul(10).wrapping_add(digit.into());
        at += 1;
    }
    (value, at)
}

/// Where the digits end of a number that is long, has an exponent or is no number.
pub struct Unusual {
    pub end: usize,
    pub is_malformed: bool,
}

/// The number at `start`, and the offset after it.
#[inline(always)]
pub fn plain_number(bytes: &[u8], start: usize) -> Result<(Number, usize), Unusual> {
    let byte = |at: usize| bytes.get(at).copied().unwrap_or(0);
    let negative = byte(start) == b'-';
    let first = start + usize::from(negative);
    let (whole, point) = digits(bytes, first, 0);
    let signed = |mantissa: u64| if negative { -(mantissa as i64) } else { mantissa as i64 };
    if point == first || (byte(first) == b'0' && point > first + 1) {
        return Err(Unusual { end: point, is_malformed: true });
    }
    if byte(point) != b'.' {
        let is_plain = point - first <= 18 && byte(point) | 0x20 != b'e';
        return is_plain
            .then(|| (Number::exact(signed(whole)), point))
            .ok_or(Unusual { end: point, is_malformed: false });
    }
    let (mantissa, end) = digits(bytes, point + 1, whole);
    let unusual = Unusual { end, is_malformed: end == point + 1 };
    if unusual.is_malformed || end - first > 18 || byte(end) | 0x20 == b'e' || mantissa > 1 << 53 {
        return Err(unusual);
    }
    // Both operands are exact, so the quotient is the correctly rounded value.
    let quotient = signed(mantissa) as f64 / POWERS_OF_TEN[end - point - 1];
    Number::float(quotient).map(|number| (number, end)).ok_or(unusual)
}

/// The reader has checked the escapes. Half a surrogate pair becomes U+FFFD.
pub fn unescape(mut rest: &str) -> Text {
    let mut out = smol_str::SmolStrBuilder::new();
    while let Some((plain, escape)) = rest.split_once('\\') {
        out.push_str(plain);
        rest = &rest[plain.len()..];
        let units = std::iter::from_fn(|| {
            let (digits, after) = rest.strip_prefix("\\u")?.split_at(4);
            rest = after;
            u16::from_str_radix(digits, 16).ok()
        });
        match escape.as_bytes()[0] {
            b'u' => char::decode_utf16(units).for_each(|unit| out.push(unit.unwrap_or('\u{fffd}'))),
            letter => {
                let control = b"bfnrt".iter().position(|known| *known == letter);
                out.push(control.map_or(letter, |at| b"\x08\x0c\n\r\t"[at]).into());
                rest = &escape[1..];
            }
        }
    }
    out.push_str(rest);
    out.finish()
}
