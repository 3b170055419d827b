//! Figures and tables for people at a terminal.

use std::fmt;
use std::time::Duration;

use unicode_width::UnicodeWidthStr;
use weir_engine::diagnostic::printable;
use weir_engine::units::format_duration;

/// A longer cell pushes the rest of its own line aside, and widens no other.
const MAX_PADDED_WIDTH: usize = 200;

/// A length of time, to the second.
pub fn span(milliseconds: u64) -> String {
    format_duration(Duration::from_secs(milliseconds / 1000))
}

/// The time from `at` to `now`, which a step of the clock cannot make negative.
pub fn age(at: i64, now: i64) -> String {
    span(u64::try_from(now.saturating_sub(at)).unwrap_or(0))
}

/// `1 row`, `2 rows`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Aligned columns under a header. Control characters in cells are escaped.
pub struct Table {
    right_aligned: Vec<bool>,
    rows: Vec<Vec<String>>,
}

impl Table {
    /// A heading that starts with `>` is aligned to the right, as figures are.
    pub fn new<'a>(headings: impl IntoIterator<Item = &'a str>) -> Table {
        let (right_aligned, header) = headings
            .into_iter()
            .map(|heading| (heading.starts_with('>'), printable(heading.trim_start_matches('>'))))
            .unzip();
        Table { right_aligned, rows: vec![header] }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().map(|cell| printable(&cell)).collect());
    }

    pub fn is_empty(&self) -> bool {
        self.rows.len() == 1
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let widest =
            |column| self.rows.iter().filter_map(|row| row.get(column)).map(|c: &String| c.width()).max();
        let widths: Vec<usize> = (0..self.right_aligned.len())
            .filter_map(widest)
            .map(|width| width.min(MAX_PADDED_WIDTH))
            .collect();
        for row in &self.rows {
            let mut line = String::new();
            for ((cell, width), right) in row.iter().zip(&widths).zip(&self.right_aligned) {
                let padding = " ".repeat(width.saturating_sub(cell.width()));
                line.extend(if *right { [&padding, cell, "  "] } else { [cell, &padding, "  "] });
            }
            writeln!(f, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_long_cell_does_not_pad_every_line() {
        let mut table = Table::new(["NOTE", "N"]);
        table.row(["x".repeat(20_000), "1".into()]);
        let widths: Vec<usize> = table.to_string().lines().map(str::len).collect();
        assert_eq!(widths, [203, 20_003]);
    }

    #[test]
    fn columns_line_up_around_wide_and_control_characters() {
        let mut table = Table::new(["NAME", ">N"]);
        table.row(["温度計".into(), "7".into()]);
        table.row(["a\nb".into(), "100".into()]);
        assert_eq!(table.to_string(), "NAME      N\n温度計    7\na\\nb    100\n");
    }
}
