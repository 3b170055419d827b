//! Reads a file of rows to its end, for a table.

use weir_engine::config::item::Parsed;
use weir_engine::diagnostic::{Diagnostic, Place};
use weir_engine::nodes::EachRow;
use weir_engine::value::{Row, Text};

use super::{Format, Next, Recording};

const MAX_NAMED_LINES: u64 = 5;

impl Recording {
    /// As `RowFiles::read` asks. A line that is no row gets a warning. `place` is where the file is named.
    pub fn read_whole(
        mut self,
        place: &Place,
        key: &[Text],
        each: &mut EachRow,
        warnings: &mut Vec<Diagnostic>,
    ) -> Parsed<Vec<Text>> {
        self.options.known_columns = key.to_vec();
        let mut row = Row::new();
        let mut skipped = 0;
        loop {
            match self.next(&mut row).map_err(|why| place.error(why))? {
                Next::Row => {
                    each(self.line(), &row)?;
                }
                Next::Bad(why) => {
                    skipped += 1;
                    if skipped <= MAX_NAMED_LINES {
                        warnings.push(place.error(format!(
                            "{}, line {} is skipped: {why}",
                            self.name,
                            self.line()
                        )));
                    }
                }
                Next::Drained => self.fill(None).map_err(|why| place.error(why))?,
                Next::End => break,
            }
        }
        if skipped > MAX_NAMED_LINES {
            warnings.push(place.error(format!("{skipped} lines of {} are skipped in all", self.name)));
        }
        warnings.extend(self.warnings().into_iter().map(|warning| place.error(warning)));
        Ok(if let Format::Csv(table) = self.format { table.names } else { Vec::new() })
    }
}
