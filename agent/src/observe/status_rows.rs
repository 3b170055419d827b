//! The rows of `weir_status`, and when they are due.

use std::time::Duration;

use weir_engine::diagnostic::abridged;
use weir_engine::plan::spec::STATUS_COLUMNS;
use weir_engine::value::{Row, Value};

use super::problems::{Severity, Verdict};

/// A row crosses a metered link each period, however much is wrong.
const MAX_PROBLEMS: usize = 20;
const MAX_PROBLEM_CHARS: usize = 400;

#[derive(Default)]
pub struct StatusRows {
    /// The uptime at which the current period began.
    period_start_ms: u64,
    /// As the last row gave it.
    health: Option<Severity>,
}

impl StatusRows {
    /// How long until the next periodic row. The first comes with the first look at the health.
    pub fn wait(&self, every: Duration, uptime_ms: u64) -> Option<Duration> {
        self.health?;
        Some(every.saturating_sub(Duration::from_millis(uptime_ms - self.period_start_ms)))
    }

    /// A row, if the period is over or the health has changed.
    pub fn next(&mut self, every: Duration, verdict: &Verdict) -> Option<Row> {
        let uptime_ms = verdict.snapshot.uptime_ms;
        match self.wait(every, uptime_ms) {
            None => self.period_start_ms = uptime_ms,
            // A late row does not shift those after it.
            Some(Duration::ZERO) => {
                self.period_start_ms =
                    uptime_ms - (uptime_ms - self.period_start_ms) % every.as_millis() as u64;
            }
            Some(_) if self.health == Some(verdict.health) => return None,
            Some(_) => {}
        }
        self.health = Some(verdict.health);
        Some(row(verdict))
    }
}

fn row(verdict: &Verdict) -> Row {
    let snapshot = verdict.snapshot;
    let oldest_row_at = snapshot.sinks.iter().filter_map(|sink| sink.oldest_row_at).min();
    let oldest_ms = oldest_row_at.map_or(0, |at| snapshot.taken_at.saturating_sub(at).max(0));
    let remote_version = snapshot.remote.as_ref().and_then(|remote| remote.running_version);
    let values: [Value; STATUS_COLUMNS.len()] = [
        Value::text(verdict.health.word()),
        Value::Array(problems(verdict).into()),
        Value::text(&snapshot.version),
        Value::text(&snapshot.config.hash),
        remote_version.map_or(Value::Null, Value::exact),
        Value::exact(snapshot.uptime_ms / 1000),
        Value::exact(snapshot.memory.rss_bytes),
        Value::exact(snapshot.sinks.iter().map(|sink| sink.backlog_rows).sum::<u64>()),
        Value::exact(oldest_ms / 1000),
        Value::exact(snapshot.alarms.iter().map(|alarm| alarm.active).sum::<u64>()),
    ];
    STATUS_COLUMNS.into_iter().zip(values).collect()
}

fn problems(verdict: &Verdict) -> Vec<Value> {
    let mut texts = Vec::new();
    for problem in verdict.problems.iter().take(MAX_PROBLEMS) {
        let text = format!("{}: {}", problem.subject, problem.message);
        texts.push(Value::text(abridged(&text, MAX_PROBLEM_CHARS)));
    }
    if verdict.problems.len() > MAX_PROBLEMS {
        texts.push(Value::text(format!("and {} more", verdict.problems.len() - MAX_PROBLEMS)));
    }
    texts
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observe::snapshot::Snapshot;

    #[test]
    fn a_row_comes_each_period_and_with_each_change_of_health() {
        let mut rows = StatusRows::default();
        let mut comes = |seconds: u64, synchronised: bool| {
            let mut snapshot = Snapshot { uptime_ms: seconds * 1000, ..Snapshot::default() };
            snapshot.clock.synchronised = synchronised;
            rows.next(Duration::from_secs(60), &Verdict::of(&snapshot)).is_some()
        };
        assert!(comes(2, true));
        assert!(!comes(30, true));
        assert!(comes(32, false));
        assert!(!comes(61, false));
        assert!(comes(63, false));
        assert!(comes(122, false));
    }
}
