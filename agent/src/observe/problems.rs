//! What is wrong, judged once for every view.

use serde::Serialize;
use weir_engine::report::StreamKind;
use weir_engine::units::format_size;

use super::counters::{Meaning, UNEXPLAINED, meaning};
use super::snapshot::{
    Counters, Health, Incident, LinkState, RemoteStatus, SinkStatus, Snapshot, StoreStatus, StreamStatus,
};
use super::text::{age, counted, span};

/// One bad message should not leave a warning up for years. Lost rows do.
const RECENT_FAILURE_MS: i64 = 15 * 60 * 1000;
/// How long a source may take to give its first row before that looks like a wrong topic.
const FIRST_ROW_MS: u64 = 60 * 1000;
/// One topic may carry several shapes of message, so a few rows prove nothing.
const ROWS_WITHOUT_A_VALUE: u64 = 20;
const OUTBOX_WARNING_PERCENT: u64 = 80;
/// A sink that is up and leaves a committed row waiting this long is not keeping up.
const LONGEST_WAIT_MS: u64 = 60 * 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// Data is not flowing, or the config in force is not the one on disk.
    Error,
    Warning,
    Ok,
}

impl Severity {
    pub fn word(self) -> &'static str {
        match self {
            Severity::Error => "error",
            Severity::Warning => "warning",
            Severity::Ok => "ok",
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Problem {
    pub severity: Severity,
    /// `broker field`, `rule step`, `store`.
    pub subject: String,
    /// A word for programs: the name of a counter, or of a state such as `down`.
    pub cause: String,
    /// How often it has happened, where it is counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    pub message: String,
}

/// A snapshot with its problems first: the JSON of `weir status --json` and of the page.
#[derive(Serialize)]
pub struct Verdict<'a> {
    pub health: Severity,
    /// The worst first.
    pub problems: Vec<Problem>,
    #[serde(flatten)]
    pub snapshot: &'a Snapshot,
}

/// One line for `systemctl status`.
pub fn summary(snapshot: &Snapshot) -> String {
    let problems = Verdict::of(snapshot).problems;
    let line = match problems.as_slice() {
        [] => {
            let queued = snapshot.sinks.iter().map(|sink| sink.backlog_rows).sum();
            format!("healthy; {} queued", counted(queued, "row"))
        }
        [only] => format!("{}: {}", only.subject, only.message),
        [worst, rest @ ..] => format!("{}: {} (and {} more)", worst.subject, worst.message, rest.len()),
    };
    weir_engine::diagnostic::printable(&line)
}

impl<'a> Verdict<'a> {
    pub fn of(snapshot: &'a Snapshot) -> Self {
        let mut verdict = Verdict { health: Severity::Ok, problems: Vec::new(), snapshot };
        verdict.judge_store(&snapshot.store);
        verdict.judge_agent();
        for link in &snapshot.links {
            let subject = format!("{} {}", link.kind.word(), link.name);
            verdict.judge_state(&subject, &link.health, "");
            verdict.judge_troubles(&subject, &link.health, link.last_reading_at);
        }
        for sink in &snapshot.sinks {
            verdict.judge_sink(sink);
        }
        for stream in &snapshot.streams {
            verdict.judge_stream(stream);
        }
        verdict.problems.sort_by_key(|problem| problem.severity);
        verdict
    }

    fn add(&mut self, severity: Severity, subject: &str, cause: &str, message: String) -> &mut Problem {
        self.health = self.health.min(severity);
        let problem =
            Problem { severity, subject: subject.into(), cause: cause.into(), count: None, message };
        self.problems.push(problem);
        self.problems.last_mut().expect("one was just added")
    }

    /// Warns of a counter, unless it is 0.
    fn warn_of(&mut self, subject: &str, counter: &str, count: u64, message: String) {
        if count > 0 {
            self.add(Severity::Warning, subject, counter, message).count = Some(count);
        }
    }

    fn age(&self, at: i64) -> String {
        age(at, self.snapshot.taken_at)
    }

    fn is_recent(&self, at: i64) -> bool {
        self.snapshot.taken_at.saturating_sub(at) < RECENT_FAILURE_MS
    }

    // The next functions name every field, so that a new one does not compile until it is judged.

    fn judge_store(&mut self, store: &StoreStatus) {
        let StoreStatus {
            outbox_bytes,
            outbox_cap_bytes,
            error,
            errors,
            notices,
            counters,
            file_bytes: _,
            commits: _,
            // What a failed commit loses is in `counters`.
            failed_commits: _,
        } = store;
        if let Some(Incident { message, .. }) = error {
            self.add(Severity::Error, "store", "cannot_commit", format!("cannot commit: {message}"));
        }
        for Incident { at, message } in errors {
            let message = format!("{message} ({} ago)", self.age(*at));
            self.add(Severity::Error, "store", "error", message).count = Some(errors.len() as u64);
        }
        for Incident { at, message } in notices.iter().filter(|notice| !errors.contains(notice)) {
            self.warn_of(
                "store",
                "notice",
                notices.len() as u64,
                format!("{message} ({} ago)", self.age(*at)),
            );
        }
        self.judge_counters("store", counters, true);
        let percent = outbox_bytes.saturating_mul(100).checked_div(*outbox_cap_bytes);
        if let Some(percent @ OUTBOX_WARNING_PERCENT..) = percent {
            let cap = format_size(*outbox_cap_bytes);
            let message =
                format!("{percent}% of {cap} is used; once it is full, the oldest rows are dropped");
            self.add(Severity::Warning, "outbox", "nearly_full", message);
        }
    }

    fn judge_sink(&mut self, sink: &SinkStatus) {
        let SinkStatus {
            name,
            health,
            dropped,
            set_aside,
            backlog_rows,
            backlog_wait_ms,
            // Those of a link, which are judged with its `health`.
            counters: _,
            kind: _,
            address: _,
            inputs: _,
            sent: _,
            backlog_bytes: _,
            oldest_row_at: _,
            outage_hours_left: _,
        } = sink;
        let subject = &format!("sink {name}");
        let queued = counted(*backlog_rows, "row");
        self.judge_state(subject, health, &format!(", {queued} queued"));
        self.judge_troubles(subject, health, None);
        if *backlog_wait_ms > LONGEST_WAIT_MS && health.state != LinkState::Down {
            let wait = span(*backlog_wait_ms);
            let message = format!("is behind: {queued} queued, the oldest for {wait} or more");
            self.add(Severity::Warning, subject, "backlog", message);
        }
        let other_cause =
            if self.snapshot.store.errors.is_empty() { "" } else { ", or with a damaged store" };
        let message = format!("{} dropped for lack of space{other_cause}", counted(*dropped, "row"));
        self.warn_of(subject, "dropped", *dropped, message);
        let message = format!("{} refused or too large, and set aside", counted(*set_aside, "row"));
        self.warn_of(subject, "set_aside", *set_aside, message);
    }

    fn judge_stream(&mut self, stream: &StreamStatus) {
        let StreamStatus {
            name,
            kind,
            definition,
            rows_in,
            late,
            failed,
            limit_hits,
            last_failure,
            last_trouble_at,
            memory,
            counters,
            // The sum of some of `counters`.
            dropped: _,
            inputs: _,
            lookups: _,
            rows_out: _,
            last_row_at: _,
        } = stream;
        let subject = &format!("{} {name}", kind.word());
        // A join's limit is not one that `memory` raises, so its counter has words of its own.
        let at_cap = limit_hits.saturating_sub(counters.get("dropped_pairs").copied().unwrap_or(0));
        let times = counted(at_cap, "time");
        let message = format!("reached its memory cap {times}, so results may be inexact; raise `memory`");
        self.warn_of(subject, "limit_hits", at_cap, message);
        self.judge_counters(subject, counters, last_trouble_at.is_none_or(|at| self.is_recent(at)));
        let holds_nothing = memory.is_some_and(|memory| memory.used_bytes == 0);
        if *kind == StreamKind::Rollup && holds_nothing && *rows_in >= ROWS_WITHOUT_A_VALUE {
            let message = format!("none of its {rows_in} rows had a number in its `value_column`");
            self.add(Severity::Warning, subject, "no_values", message);
        }
        let message = format!("{} came too late; see `late_tolerance` and `reorder`", counted(*late, "row"));
        self.warn_of(subject, "late", *late, message);
        if let Some(Incident { at, message }) = last_failure
            && self.is_recent(*at)
        {
            let message = format!("{failed} failed, the last {} ago: {message}", self.age(*at));
            self.warn_of(subject, "failed", *failed, message);
        }
        if self.is_silent_for_no_known_reason(stream) {
            let uptime = span(self.snapshot.uptime_ms);
            let message = format!("nothing has arrived in {uptime} of running ({definition})");
            self.add(Severity::Warning, subject, "silent", message);
        }
    }

    fn judge_agent(&mut self) {
        if let Some(Incident { at, message }) = &self.snapshot.config.reload_error {
            let message = format!("reload refused {} ago, so the old config runs: {message}", self.age(*at));
            self.add(Severity::Error, "config", "reload_refused", message);
        }
        if let Some(RemoteStatus { version, state: Some(state), error: Some(error), is_left_out, .. }) =
            &self.snapshot.remote
        {
            match version {
                Some(version) if !is_left_out => {
                    let message = format!("version {version} was {}: {error}", state.word());
                    self.add(Severity::Warning, "remote config", state.word(), message)
                }
                _ => self.add(
                    Severity::Error,
                    "remote config",
                    "left_out",
                    format!("none is in force: {error}"),
                ),
            };
        }
        if !self.snapshot.clock.synchronised {
            let message = "not synchronised, so row times may be wrong".into();
            self.add(Severity::Warning, "clock", "unsynchronised", message);
        }
    }

    fn judge_state(&mut self, subject: &str, health: &Health, consequence: &str) {
        if health.state == LinkState::Down {
            let cause = health.last_error.as_ref().map_or("no cause was given", |error| &error.message);
            let message = format!("down for {}{consequence}: {cause}", self.age(health.changed_at));
            self.add(Severity::Error, subject, "down", message);
        }
    }

    /// The counters of a stream or of the store.
    fn judge_counters(&mut self, subject: &str, counters: &Counters, is_recent: bool) {
        for (counter, count) in counters {
            let words = match meaning(counter).unwrap_or(UNEXPLAINED) {
                Meaning::Lasting(words) => words,
                Meaning::Passing(words) if is_recent => words,
                Meaning::Passing(_) | Meaning::Harmless | Meaning::InField => continue,
            };
            self.warn_of(subject, counter, *count, format!("{counter}: {count} {words}"));
        }
    }

    fn judge_troubles(&mut self, subject: &str, health: &Health, last_reading_at: Option<i64>) {
        for (counter, trouble) in &health.troubles {
            // A device that is polled once an hour has not recovered after 15 minutes.
            let goes_on = last_reading_at.is_some_and(|reading_at| reading_at <= trouble.at);
            let is_over = !goes_on && !self.is_recent(trouble.at);
            let words = match (meaning(counter), &trouble.detail) {
                (Some(Meaning::Passing(_)), _) if is_over => continue,
                (_, Some(detail)) => detail,
                (Some(Meaning::Passing(words) | Meaning::Lasting(words)), None) => words,
                (Some(Meaning::Harmless | Meaning::InField) | None, None) => continue,
            };
            let message =
                format!("{counter}: {}, the last {} ago: {words}", trouble.count, self.age(trouble.at));
            self.warn_of(subject, counter, trouble.count, message);
        }
    }

    fn is_silent_for_no_known_reason(&self, stream: &StreamStatus) -> bool {
        let Snapshot { links, config, taken_at, .. } = self.snapshot;
        let mut feeds = links.iter().filter(|link| link.streams.contains(&stream.name));
        stream.kind == StreamKind::Source
            && stream.rows_in + stream.failed == 0
            && taken_at.abs_diff(config.loaded_at).min(self.snapshot.uptime_ms) > FIRST_ROW_MS
            && feeds.all(|link| link.health.state != LinkState::Down)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observe::snapshot::{Clock, LinkStatus, Trouble};

    fn quiet_hour() -> Snapshot {
        let clock = Clock { synchronised: true, steps: 0 };
        Snapshot { taken_at: 3_600_000, uptime_ms: 3_600_000, clock, ..Snapshot::default() }
    }

    fn source() -> StreamStatus {
        let json = r#"{"name": "s", "kind": "source", "definition": "a/#", "inputs": [], "rows_in": 0, "rows_out": 0,
            "late": 0, "failed": 0, "dropped": 0, "limit_hits": 0, "counters": {}}"#;
        serde_json::from_str(json).unwrap()
    }

    #[test]
    fn a_silent_source_is_blamed_only_while_its_link_is_up() {
        let mut snapshot = quiet_hour();
        snapshot.streams.push(source());
        snapshot.links.push(LinkStatus { name: "b".into(), streams: vec!["s".into()], ..Default::default() });
        assert_eq!(summary(&snapshot), "source s: nothing has arrived in 1h of running (a/#)");
        let last_error = Some(Incident { at: 0, message: "refused".into() });
        snapshot.links[0].health =
            Health { state: LinkState::Down, changed_at: 3_595_000, last_error, ..Health::default() };
        assert_eq!(summary(&snapshot), "broker b: down for 5s: refused");
    }

    #[test]
    fn an_old_failure_stops_being_a_problem_but_lost_rows_do_not() {
        let mut snapshot = quiet_hour();
        let last_failure = Some(Incident { at: 0, message: "bad".into() });
        snapshot.streams.push(StreamStatus { rows_in: 1, failed: 1, last_failure, ..source() });
        assert_eq!(Verdict::of(&snapshot).health, Severity::Ok);
        snapshot.sinks.push(SinkStatus { dropped: 3, ..Default::default() });
        assert_eq!(Verdict::of(&snapshot).health, Severity::Warning);
    }

    fn causes(snapshot: &Snapshot) -> Vec<String> {
        Verdict::of(snapshot).problems.into_iter().map(|problem| problem.cause).collect()
    }

    fn troubled(counter: &str, at: i64) -> Health {
        let trouble = Trouble { count: 1, at, detail: Some("why".into()) };
        Health { troubles: [(counter.into(), trouble)].into(), ..Health::default() }
    }

    #[test]
    fn a_counter_that_nobody_has_explained_is_a_problem() {
        let mut snapshot = quiet_hour();
        snapshot.store.counters.insert("of_store".into(), 1);
        snapshot.links.push(LinkStatus { health: troubled("of_link", 0), ..Default::default() });
        snapshot.sinks.push(SinkStatus { health: troubled("of_sink", 0), ..Default::default() });
        let counters = [("of_stream".into(), 1), ("waits_expired".into(), 1)].into();
        snapshot.streams.push(StreamStatus { rows_in: 1, counters, ..source() });
        assert_eq!(causes(&snapshot), ["of_store", "of_link", "of_sink", "of_stream"]);
    }

    #[test]
    fn an_old_partial_poll_is_a_problem_until_a_whole_one_comes() {
        let mut snapshot = quiet_hour();
        let health = troubled("polls_partial", 5);
        snapshot.links.push(LinkStatus { health, last_reading_at: Some(5), ..Default::default() });
        assert_eq!(causes(&snapshot), ["polls_partial"]);
        snapshot.links[0].last_reading_at = Some(6);
        assert!(causes(&snapshot).is_empty());
    }

    #[test]
    fn a_sink_that_is_behind_is_a_warning_and_lost_state_is_an_error() {
        let mut snapshot = quiet_hour();
        snapshot.sinks.push(SinkStatus { backlog_wait_ms: 59_000, ..Default::default() });
        assert!(causes(&snapshot).is_empty());
        snapshot.sinks[0].backlog_wait_ms = 61_000;
        assert_eq!(causes(&snapshot), ["backlog"]);
        snapshot.store.errors.push(Incident::default());
        assert_eq!(Verdict::of(&snapshot).health, Severity::Error);
    }

    #[test]
    fn errors_come_before_warnings() {
        let mut snapshot = quiet_hour();
        snapshot.clock.synchronised = false;
        snapshot.sinks.push(SinkStatus { name: "up".into(), ..Default::default() });
        snapshot.sinks[0].health.state = LinkState::Down;
        let subjects: Vec<_> = Verdict::of(&snapshot).problems.into_iter().map(|p| p.subject).collect();
        assert_eq!(subjects, ["sink up", "clock"]);
    }
}
