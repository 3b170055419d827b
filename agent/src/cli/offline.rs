//! What `query` and `replay` share: buffered output, progress, and the account of what went wrong.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use indicatif::{ProgressBar, ProgressStyle};
use weir_engine::diagnostic::{Diagnostic, printable};
use weir_engine::plan::Plan;
use weir_engine::report::StreamCounters;
use weir_engine::run::Engine;
use weir_engine::time::TimeFormat;

use super::{Failure, note};

const FLUSH_BYTES: usize = 64 << 10;
/// Past this many, troubles are only counted.
const MAX_REPORTS: usize = 50;
/// A smaller file is done before a bar could be read.
const PROGRESS_FROM_BYTES: u64 = 8 << 20;

#[derive(clap::Args)]
pub struct TimeArgs {
    /// How the time field is written: epoch_s, epoch_ms, epoch_us, epoch_ns, or a pattern such as
    /// "%d.%m.%Y %H:%M" [default: epoch milliseconds or ISO 8601]
    #[arg(long, value_name = "FORMAT", requires = "time_field")]
    time_format: Option<String>,
    /// The zone of times that carry no offset, such as Europe/Berlin or +01:00 [default: UTC]
    #[arg(long, value_name = "ZONE", requires = "time_field", allow_hyphen_values = true)]
    time_zone: Option<String>,
}

impl TimeArgs {
    /// `columns` are the values of `--time-field`.
    pub fn apply(&self, format: TimeFormat, columns: &[String]) -> Result<TimeFormat, Diagnostic> {
        let format = match columns {
            [] | [_] => format,
            [_date, time_of_day] => format.with_time_of_day(time_of_day),
            _ => {
                return Err(Diagnostic::new(
                    "give --time-field once, or twice: the date, then the time of day",
                ));
            }
        };
        let format =
            self.time_format.iter().try_fold(format, |format, pattern| format.with_format(pattern))?;
        self.time_zone.iter().try_fold(format, |format, zone| format.with_zone(zone))
    }
}

/// Standard output and standard error.
pub struct Console {
    pub pending: Vec<u8>,
    /// The engine cannot be interrupted, so a failed write waits here for the next `flush`.
    failure: Option<io::Error>,
    reports: usize,
    bar: ProgressBar,
}

impl Console {
    pub fn new(input_bytes: Option<u64>) -> Console {
        let bar = input_bytes
            .filter(|bytes| *bytes >= PROGRESS_FROM_BYTES)
            .map_or_else(ProgressBar::hidden, ProgressBar::new);
        let style =
            ProgressStyle::with_template("{wide_bar} {binary_bytes} of {binary_total_bytes}, {eta} left");
        bar.set_style(style.expect("the template is valid"));
        Console { pending: Vec::new(), failure: None, reports: 0, bar }
    }

    pub fn show_progress(&self, bytes: u64) {
        self.bar.set_position(bytes);
    }

    /// Call after adding a row to `pending`.
    #[inline]
    pub fn spill(&mut self) {
        if self.pending.len() >= FLUSH_BYTES {
            self.write();
        }
    }

    /// Writes what is pending, and tells whether the output still works.
    pub fn write(&mut self) -> bool {
        if self.failure.is_none() && !self.pending.is_empty() {
            let mut stdout = io::stdout().lock();
            let shares_screen = !self.bar.is_hidden() && stdout.is_terminal();
            let mut write = || stdout.write_all(&self.pending).and_then(|()| stdout.flush()).err();
            self.failure = if shares_screen { self.bar.suspend(write) } else { write() };
        }
        self.pending.clear();
        self.failure.is_none()
    }

    pub fn flush(&mut self) -> Result<(), Failure> {
        self.write();
        self.failure.take().map_or(Ok(()), |error| Err(Failure::writing(error)))
    }

    pub fn report(&mut self, place: impl Display, message: &dyn Display) {
        self.reports = self.reports.saturating_add(1);
        if self.reports <= MAX_REPORTS {
            self.bar.suspend(|| note(printable(&format!("{place}: {message}"))));
        } else if self.reports == MAX_REPORTS + 1 {
            self.bar.suspend(|| note("further problems are counted, and not shown"));
        }
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

fn troubles(counters: &StreamCounters) -> String {
    let counts = [
        (counters.failed, "rows that failed"),
        (counters.undated, "rows with no readable time"),
        (counters.late, "late rows dropped"),
        (counters.invalid_values, "invalid values skipped"),
        (counters.skipped_windows, "empty results left out"),
        (counters.waits_expired, "rows released by max_wait"),
        (counters.evicted_keys, "keys evicted"),
        (counters.dropped_values, "values dropped"),
        (counters.released_early, "waiting rows released early"),
        (counters.dropped_pairs, "joined rows left out"),
    ];
    let mut parts: Vec<_> = counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("{what}: {count}"))
        .collect();
    if counters.unjoined > 0 {
        let first =
            counters.first_unjoined.as_ref().map(|key| format!(" (the first is `{}`)", printable(key)));
        parts.push(format!("keys that a table lacked: {}{}", counters.unjoined, first.unwrap_or_default()));
    }
    parts.join(", ")
}

/// Prints what was counted in each stream. Fails if a limit made the results inexact; `remedy` says how to raise it.
pub fn account(engine: &Engine, plan: &Plan, remedy: &str) -> Result<(), Failure> {
    let mut capped = false;
    for (id, stream) in plan.streams().iter().enumerate() {
        let counters = engine.counters(id);
        capped |= counters.limit_hits() > 0;
        let troubles = troubles(&counters);
        if !troubles.is_empty() {
            note(format!("{}: {troubles}", printable(&stream.name)));
        }
    }
    if capped {
        return Err(Failure::Inexact(format!(
            "the memory cap was reached, so the results are not exact; {remedy}"
        )));
    }
    Ok(())
}
