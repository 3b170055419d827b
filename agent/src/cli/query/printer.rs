//! Prints a query's rows as JSON Lines or CSV.

use std::fmt::Display;

use weir_engine::json::RowWriter;
use weir_engine::nodes::rule::query;
use weir_engine::plan::Plan;
use weir_engine::report::StreamId;
use weir_engine::run::{Output, Stamp};
use weir_engine::value::{Row, Text, Value};

use super::Format;
use crate::cli::Failure;
use crate::cli::offline::Console;
use crate::files::csv;

/// CSV output of a `*` takes its header from at most this many rows.
const HEADER_ROWS: usize = 1000;

pub struct Printer {
    pub console: Console,
    stream: StreamId,
    /// The line being read, or `None` at the end.
    pub line: Option<u64>,
    json: RowWriter,
    csv: Option<CsvOut>,
}

#[derive(Default)]
struct CsvOut {
    names: Vec<Text>,
    has_header: bool,
    /// Rows that wait for the header to be settled.
    held: Vec<Row>,
}

impl Printer {
    pub fn new(plan: &Plan, format: Format, console: Console) -> Printer {
        let stream = plan.stream(query::NAME).expect("the plan is that of a query");
        let mut csv = CsvOut::default();
        plan.streams()[stream].names.iter().flatten().for_each(|name| csv.add_name(name));
        Printer {
            console,
            stream,
            line: None,
            json: RowWriter::default(),
            csv: (format == Format::Csv).then_some(csv),
        }
    }

    pub fn flush(&mut self) -> Result<(), Failure> {
        if self.csv.as_ref().is_some_and(|csv| !csv.held.is_empty()) {
            self.end();
        }
        self.console.flush()
    }

    /// Writes the CSV header, if that is still to do, and the rows held for it.
    pub fn end(&mut self) {
        let Some(csv) = self.csv.as_mut().filter(|csv| !csv.has_header && !csv.names.is_empty()) else {
            return;
        };
        csv.has_header = true;
        csv::write_record(
            &mut self.console.pending,
            &csv.names.iter().cloned().map(Value::Text).collect::<Vec<_>>(),
        );
        std::mem::take(&mut csv.held).iter().for_each(|row| csv.write(row, &mut self.console.pending));
    }
}

impl CsvOut {
    fn add_name(&mut self, name: &Text) {
        if !self.names.contains(name) {
            self.names.push(name.clone());
        }
    }

    fn write(&self, row: &Row, out: &mut Vec<u8>) {
        let mut hint = 0;
        csv::write_record(
            out,
            self.names
                .iter()
                .map(|name| row.get_near(name, &mut hint).inspect(|_| hint += 1).unwrap_or(&Value::Null)),
        );
    }
}

impl Output for Printer {
    fn row(&mut self, stream: StreamId, _: Stamp, row: &Row) {
        match &mut self.csv {
            _ if stream != self.stream => return,
            None => {
                self.json.write(&mut self.console.pending, row);
                self.console.pending.push(b'\n');
            }
            Some(csv) if csv.has_header => {
                csv.write(row, &mut self.console.pending);
                let is_new = |(at, (name, _)): &(usize, &(Text, Value))| {
                    csv.names.get(*at) != Some(name) && !csv.names.contains(name)
                };
                if let Some((_, (name, _))) = row.iter().enumerate().find(is_new) {
                    self.trouble(stream, &format_args!("`{name}` came after the CSV header was written, and is left out; name it in SELECT"));
                }
            }
            Some(csv) => {
                row.iter().for_each(|(name, _)| csv.add_name(name));
                csv.held.push(row.clone());
                if csv.held.len() == HEADER_ROWS {
                    self.end();
                }
            }
        }
        self.console.spill();
    }

    fn trouble(&mut self, _: StreamId, message: &dyn Display) {
        match self.line {
            Some(line) => self.console.report(format_args!("line {line}"), message),
            None => self.console.report("at the end", message),
        }
    }
}
