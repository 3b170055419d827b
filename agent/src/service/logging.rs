//! Log lines on standard error: one line an event, with levels that the journal understands, and a
//! rate limit that spares the SD card.
//!
//! Write messages as `subject: detail`. Each subject has its own allowance at each place in the code,
//! so one noisy rule cannot hide another's trouble.

use std::collections::HashMap;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write as _};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;
use weir_engine::diagnostic::{abridged, printable};

use crate::rate_limit::{RateLimit, TokenBucket};

const MAX_LINE_CHARS: usize = 2000;
const MAX_SUBJECTS: usize = 1024;

const TROUBLE: RateLimit = RateLimit { burst: 10, period_ms: 60_000 };
const NEWS: RateLimit = RateLimit { burst: 100, period_ms: 60_000 };
const ALL_LINES: RateLimit = RateLimit { burst: 2000, period_ms: 5000 };

/// Starts logging at the level in `WEIR_LOG`, by default `info`.
pub fn init() {
    if stderr_is_the_journal() {
        std::panic::set_hook(Box::new(|panic| last_words(panic)));
    }
    let wanted = std::env::var("WEIR_LOG").ok().filter(|level| !level.is_empty());
    let level = wanted.as_deref().map_or(Ok(LevelFilter::INFO), str::parse);
    // Only weir's own lines, since what libraries log may hold secrets.
    let filter = Targets::new().with_target("weir", *level.as_ref().unwrap_or(&LevelFilter::INFO));
    let format =
        LineFormat { journal: stderr_is_the_journal(), started: Instant::now(), limiter: Mutex::default() };
    // Reporting a failed write would be another write to standard error, and that one panics.
    let lines = tracing_subscriber::fmt::layer()
        .log_internal_errors(false)
        .with_writer(io::stderr)
        .event_format(format);
    if tracing_subscriber::registry().with(filter).with(lines).try_init().is_ok() && level.is_err() {
        tracing::warn!("WEIR_LOG: expected error, warn, info, debug or trace; using info");
    }
}

/// Writes why the process ends, which may take several lines. The journal files each as an error.
pub fn last_words(reason: impl fmt::Display) {
    let priority = if stderr_is_the_journal() { "<3>" } else { "" };
    for line in reason.to_string().lines() {
        let _ = writeln!(io::stderr(), "{priority}{line}");
    }
}

/// Children inherit `JOURNAL_STREAM` even when their output is redirected, so it must be compared.
fn stderr_is_the_journal() -> bool {
    let (Ok(announced), Ok(stat)) = (std::env::var("JOURNAL_STREAM"), rustix::fs::fstat(io::stderr())) else {
        return false;
    };
    announced == format!("{}:{}", stat.st_dev, stat.st_ino)
}

struct LineFormat {
    journal: bool,
    started: Instant,
    limiter: Mutex<Limiter>,
}

impl LineFormat {
    fn prefix(&self, level: Level) -> String {
        let (priority, word) = match level {
            Level::ERROR => (3, "error"),
            Level::WARN => (4, "warn"),
            Level::INFO => (6, "info"),
            _ => (7, "debug"),
        };
        if self.journal {
            format!("<{priority}>")
        } else {
            format!("{:.3} {word:<5} ", jiff::Timestamp::now())
        }
    }

    /// If a line may be written, says how many like it were held back since the last.
    fn admit(&self, event: &Event, text: &str) -> Option<u64> {
        let limit = match *event.metadata().level() {
            Level::ERROR | Level::WARN => TROUBLE,
            Level::INFO => NEWS,
            // Whoever turns on debug lines wants them all.
            _ => return Some(0),
        };
        let mut subject = DefaultHasher::new();
        (event.metadata().callsite(), text.split(": ").next()).hash(&mut subject);
        let mut limiter = self.limiter.lock().unwrap_or_else(PoisonError::into_inner);
        limiter.admit(subject.finish(), limit, self.started.elapsed().as_millis() as i64)
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>, F: for<'a> FormatFields<'a> + 'static> FormatEvent<S, F>
    for LineFormat
{
    fn format_event(&self, context: &FmtContext<S, F>, mut out: Writer, event: &Event) -> fmt::Result {
        let mut text = String::new();
        context.format_fields(Writer::new(&mut text), event)?;
        let Some(held_back) = self.admit(event, &text) else { return Ok(()) };
        write!(
            out,
            "{}{}",
            self.prefix(*event.metadata().level()),
            printable(&abridged(&text, MAX_LINE_CHARS))
        )?;
        if held_back > 0 {
            write!(out, " ({held_back} more like it were not logged)")?;
        }
        writeln!(out)
    }
}

#[derive(Default)]
struct Subject {
    bucket: TokenBucket,
    held_back: u64,
}

#[derive(Default)]
struct Limiter {
    subjects: HashMap<u64, Subject>,
    all: TokenBucket,
}

impl Limiter {
    fn admit(&mut self, subject: u64, limit: RateLimit, now_ms: i64) -> Option<u64> {
        if self.subjects.len() >= MAX_SUBJECTS && !self.subjects.contains_key(&subject) {
            self.subjects.clear();
        }
        let subject = self.subjects.entry(subject).or_default();
        if subject.bucket.take(limit, now_ms) && self.all.take(ALL_LINES, now_ms) {
            return Some(std::mem::take(&mut subject.held_back));
        }
        subject.held_back += 1;
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_noisy_subject_is_held_back_and_counted_without_hiding_others() {
        let mut limiter = Limiter::default();
        assert_eq!((0..500).filter_map(|_| limiter.admit(1, TROUBLE, 0)).count(), 10);
        assert_eq!(limiter.admit(2, TROUBLE, 0), Some(0));
        assert_eq!(limiter.admit(1, TROUBLE, TROUBLE.period_ms), Some(490));
        assert_eq!(limiter.admit(1, TROUBLE, TROUBLE.period_ms), None);
    }

    #[test]
    fn endless_new_subjects_fill_neither_the_log_nor_memory() {
        let mut limiter = Limiter::default();
        assert_eq!((0..50_000).filter_map(|subject| limiter.admit(subject, TROUBLE, 0)).count(), 2000);
        assert!(limiter.subjects.len() <= MAX_SUBJECTS);
    }
}
