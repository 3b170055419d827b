//! Warnings about the columns of a recording.

use weir_engine::diagnostic::{abridged, closest, printable};
use weir_engine::plan::Plan;
use weir_engine::report::StreamId;
use weir_engine::time::TimeField;
use weir_engine::value::{Row, Text, Value};

use super::note;

/// The years 2001 to 2039.
const EPOCH_SECONDS: std::ops::Range<i64> = 1_000_000_000..2_200_000_000;
/// The years 1982 to 2064, as a spreadsheet counts days.
const SERIAL_DAYS: std::ops::Range<i64> = 30_000..60_000;

/// Notices a column that is read and that no row has, which is most often a slip.
pub struct ColumnWatch {
    unseen: Vec<Text>,
    first_names: Option<Vec<Text>>,
    time_field: Option<TimeField>,
    /// Whether any row has had a usable time.
    has_had_time: bool,
    /// The first unusable time, if it came before any usable one.
    bad_time: Option<Value>,
    first_ms: Option<i64>,
}

impl ColumnWatch {
    pub fn new(plan: &Plan, source: StreamId, time_field: Option<TimeField>) -> ColumnWatch {
        // A node with several inputs may find its column in another.
        let readers = plan.streams().iter().filter(|stream| stream.inputs == [source]);
        let mut unseen: Vec<Text> = readers.flat_map(|stream| &stream.needs).cloned().collect();
        let joined = plan.streams().iter().flat_map(|stream| &stream.needs_from);
        unseen.extend(joined.filter(|(giver, _)| *giver == source).map(|(_, column)| column.clone()));
        unseen.sort_unstable();
        unseen.dedup();
        ColumnWatch {
            unseen,
            first_names: None,
            has_had_time: time_field.is_none(),
            time_field,
            bad_time: None,
            first_ms: None,
        }
    }

    /// Whether it still needs a row with all its columns, for the names in its hints.
    pub fn wants_whole_row(&self) -> bool {
        self.first_names.is_none()
    }

    #[inline]
    pub fn see(&mut self, row: &Row) {
        if self.first_names.is_none() || !self.unseen.is_empty() || !self.has_had_time {
            self.look_at(row);
        }
    }

    #[cold]
    fn look_at(&mut self, row: &Row) {
        self.first_names.get_or_insert_with(|| row.iter().map(|(name, _)| name.clone()).collect());
        self.unseen.retain(|name| row.get(name).is_none());
        if let (false, Some(field)) = (self.has_had_time, &self.time_field) {
            self.first_ms = field.read(row);
            self.has_had_time = self.first_ms.is_some();
            if !self.has_had_time && self.bad_time.is_none() {
                self.bad_time = field.find(row).cloned();
            }
        }
    }

    pub fn warn(mut self) {
        let Some(names) = &self.first_names else { return };
        let advice = self.first_ms.and_then(|ms| match ms {
            _ if EPOCH_SECONDS.contains(&ms) => Some("if they are seconds, pass --time-format epoch_s"),
            _ if SERIAL_DAYS.contains(&ms) => {
                Some("if they are a spreadsheet's days, format the column as dates")
            }
            _ => None,
        });
        if let Some(advice) = advice {
            note(format!("warning: as milliseconds, the times fall in January 1970; {advice}"));
        }
        if let Some(time) = self.bad_time {
            let time = printable(&abridged(&time.to_string(), 40));
            note(format!(
                "warning: `{time}` is no time, can be read in two ways, or does not fit --time-format"
            ));
            note(
                "  help: say how it is written, as in --time-format \"%d.%m.%Y %H:%M:%S\" or --time-format epoch_s",
            );
        } else if let Some(field) = self.time_field
            && !self.has_had_time
            && !self.unseen.contains(&field.name)
        {
            self.unseen.push(field.name);
        }
        for name in self.unseen {
            let help = match closest(&name, names.iter().map(Text::as_str)) {
                Some(known) => format!("did you mean `{known}`?"),
                None => format!("the first row has {}", abridged(&names.join(", "), 200)),
            };
            note(printable(&format!("warning: no row has a column `{name}`; {help}")));
        }
    }
}
