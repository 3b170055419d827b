//! The value of a CSV cell.

use weir_engine::json;
use weir_engine::value::{Number, Value};

use super::csv::starts_like_formula;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum DecimalMark {
    Point,
    Comma,
}

impl DecimalMark {
    /// The decimal mark, and the marks that may group thousands beside it.
    fn marks(self) -> (char, [char; 6]) {
        let (decimal, other) = if self == DecimalMark::Point { ('.', ',') } else { (',', '.') };
        (decimal, [other, ' ', '\u{a0}', '\u{202f}', '\'', '’'])
    }

    fn read(self, cell: &str) -> Option<Number> {
        // East Asian keyboards type digits and signs in full width.
        let narrow = |wide: char| matches!(wide, '＋'..='９').then(|| (wide as u32 - 0xfee0) as u8 as char);
        if !cell.is_ascii() && cell.contains(|wide| narrow(wide).is_some()) {
            return self.read(&cell.chars().map(|wide| narrow(wide).unwrap_or(wide)).collect::<String>());
        }
        let (decimal, grouping) = self.marks();
        let (sign, digits) = match cell.strip_prefix(['-', '−']).or(cell.strip_suffix('-')) {
            Some(rest) => ("-", rest),
            None => ("", cell.strip_prefix('+').unwrap_or(cell)),
        };
        if !digits.starts_with(|first: char| first.is_ascii_digit() || first == decimal) {
            return None;
        }
        let (whole, fraction) =
            digits.split_once(decimal).map_or((digits, None), |(whole, fraction)| (whole, Some(fraction)));
        let mut groups = whole.split(grouping);
        let first = groups.next()?;
        let is_grouped = first.len() < whole.len();
        if is_grouped && (first.len() > 3 || first.starts_with('0') || groups.any(|group| group.len() != 3)) {
            return None;
        }
        let whole =
            if whole.is_empty() && fraction != Some("") { "0".into() } else { whole.replace(grouping, "") };
        json::parse_number(&match fraction {
            Some("") | None => format!("{sign}{whole}"),
            Some(fraction) => format!("{sign}{whole}.{fraction}"),
        })
    }
}

pub fn is_number(cell: &str) -> bool {
    DecimalMark::Point.read(cell).or(DecimalMark::Comma.read(cell)).is_some()
}

/// Reads cells, and learns the file's decimal mark from the numbers that leave no doubt.
pub struct Cells {
    /// What the user said, or else the first evidence.
    mark: Option<DecimalMark>,
    separator: u8,
    /// The first cell that could be either of two numbers while no mark was known, and the mark that it was given.
    guess: Option<(String, DecimalMark)>,
}

impl Cells {
    pub fn new(mark: Option<DecimalMark>, separator: u8) -> Cells {
        Cells { mark, separator, guess: None }
    }

    /// Looks ahead for the decimal mark.
    pub fn learn_from<'a>(&mut self, cells: impl Iterator<Item = &'a String>) {
        for cell in cells {
            let _value = self.read(cell);
        }
        self.guess = None;
    }

    /// Tells of a guess that a later number has proved wrong, or that goes against the custom of the separator.
    pub fn doubt(&self) -> Option<String> {
        let (cell, guessed) = self.guess.as_ref()?;
        let customary = if self.separator == b';' { DecimalMark::Comma } else { DecimalMark::Point };
        (*guessed != self.mark.unwrap_or(customary)).then(|| {
            format!(
                "has numbers such as {cell}, whose mark was read as a decimal mark and may group thousands; \
                 pass --decimal comma or --decimal point"
            )
        })
    }

    /// `None` for NaN and the infinities. An error if the cell could be either of two numbers.
    pub fn read(&mut self, cell: &str) -> Result<Option<Value>, String> {
        if is_long_identifier(cell) {
            return Ok(Some(Value::text(cell)));
        }
        if (self.mark == Some(DecimalMark::Point) || !cell.contains('.'))
            && let Some(number) = json::parse_number(cell)
        {
            return Ok(Some(number.into()));
        }
        let number = match (DecimalMark::Point.read(cell), DecimalMark::Comma.read(cell), self.mark) {
            (None, None, _) => return Ok(word(cell)),
            (Some(point), Some(comma), _) if point == comma => point,
            (Some(point), Some(_), Some(DecimalMark::Point)) => point,
            (Some(_), Some(comma), Some(DecimalMark::Comma)) => comma,
            (Some(point), Some(_), None) if cell.contains('.') => {
                self.guess.get_or_insert_with(|| (cell.into(), DecimalMark::Point));
                point
            }
            // Between commas a decimal comma is less likely.
            (Some(_), Some(comma), None) if self.separator != b',' => {
                self.guess.get_or_insert_with(|| (cell.into(), DecimalMark::Comma));
                comma
            }
            (Some(_), Some(_), None) => {
                return Err(format!("{cell} may have a decimal comma or a thousands comma"));
            }
            (Some(point), None, _) => {
                self.mark.get_or_insert(DecimalMark::Point);
                point
            }
            // Several points and no comma: an address or a version, unless the file is known to group so.
            (None, Some(_), mark) if mark != Some(DecimalMark::Comma) && !cell.contains(',') => {
                return Ok(word(cell));
            }
            (None, Some(comma), _) => {
                self.mark.get_or_insert(DecimalMark::Comma);
                comma
            }
        };
        Ok(Some(number.into()))
    }
}

/// A number in form only, which would lose digits: a hex id with one `E`, or a SIM's id of 20 digits.
fn is_long_identifier(cell: &str) -> bool {
    const SHORTEST_BYTES: usize = 12;
    cell.len() >= SHORTEST_BYTES
        && cell.bytes().all(|byte| byte.is_ascii_hexdigit())
        && cell.parse::<u64>().is_err()
}

/// A cell that is no number. `None` for NaN and the infinities.
pub fn word(cell: &str) -> Option<Value> {
    let is = |word: &str| cell.eq_ignore_ascii_case(word);
    match cell.strip_prefix('\'') {
        Some(guarded) if starts_like_formula(guarded.trim_start_matches('\'')) => Some(Value::text(guarded)),
        _ if ["nan", "-nan", "inf", "-inf", "infinity", "-infinity"].into_iter().any(is) => None,
        _ if cell.is_empty() || is("null") || is("#N/A") => Some(Value::Null),
        _ if is("true") || is("false") => Some(Value::Bool(is("true"))),
        _ => Some(Value::text(cell.trim_end_matches('\0'))),
    }
}
