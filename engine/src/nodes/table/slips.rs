//! Finds the cells of a table's file that are likely slips, and that would change results in silence.

use crate::diagnostic::{Diagnostic, Located, abridged};
use crate::json;
use crate::value::{Text, Value};

/// What has been seen in one column.
#[derive(Default)]
pub struct ColumnSurvey {
    numbers: usize,
    /// The line and the text of the first cell that is text, and of the first that is a number with a
    /// zero before it.
    first_word: Option<(u64, Text)>,
    first_padded: Option<(u64, Text)>,
    /// How many rows from the top have a value here.
    filled_rows: usize,
}

impl ColumnSurvey {
    /// For a cell that is not null, in the row with this number.
    pub fn see(&mut self, value: &Value, row: usize, line: u64) {
        self.filled_rows += usize::from(self.filled_rows == row);
        match value {
            Value::Number(_) => self.numbers += 1,
            Value::Text(text) => {
                let is_padded =
                    text.len() > 1 && text.starts_with('0') && text.bytes().all(|byte| byte.is_ascii_digit());
                let first = if is_padded { &mut self.first_padded } else { &mut self.first_word };
                first.get_or_insert_with(|| (line, text.clone()));
            }
            _ => {}
        }
    }

    pub fn slip_of_key(&self, file: &Located<String>) -> Option<Diagnostic> {
        let (line, text) = self.first_padded.as_ref().filter(|_| self.numbers > 0)?;
        let number = json::parse_number(text.trim_start_matches('0')).map_or(Value::exact(0), Value::Number);
        let message = format!("the key `{text}` is text, so the number {number} does not match it");
        Some(
            at_line(file, *line, message)
                .help("if the rows have a number there, take out the zeros in front"),
        )
    }

    /// `lines` has the line of each row. A stream may fill in what a file leaves empty.
    pub fn slip(
        &self,
        name: &str,
        file: &Located<String>,
        lines: &[u64],
        has_streams: bool,
    ) -> Option<Diagnostic> {
        if 2 * self.numbers <= lines.len() {
            return None;
        }
        let most = format!("and most of `{name}` are numbers");
        if let Some((line, text)) = &self.first_word {
            return Some(at_line(file, *line, format!("`{}` is no number, {most}", abridged(text, 40))));
        }
        let line = lines.get(self.filled_rows).filter(|_| !has_streams)?;
        let warning = at_line(file, *line, format!("a cell is empty, {most}"));
        Some(warning.help("arithmetic on it gives null, which a sum leaves out"))
    }
}

pub(super) fn at_line(file: &Located<String>, line: u64, message: String) -> Diagnostic {
    file.place.error(format!("{}, line {line}: {message}", file.value))
}
