//! The snapshot in Prometheus' text format. `docs/operations.md` lists the metrics.

use std::collections::BTreeSet;
use std::fmt::Write;

use super::Verdict;
use super::problems::{Problem, Severity};
use super::snapshot::{Counters, LinkState, LinkStatus, SinkStatus, Snapshot, StreamStatus};

/// A name after `weir_`, its help, and how to read it. A name that ends in `_total` is a counter.
type Metric<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

fn count(value: u64) -> Option<f64> {
    Some(value as f64)
}

fn flag(value: bool) -> Option<f64> {
    count(value.into())
}

fn seconds(milliseconds: Option<i64>) -> Option<f64> {
    milliseconds.map(|milliseconds| milliseconds as f64 / 1000.0)
}

#[rustfmt::skip]
const AGENT: &[Metric<Snapshot>] = &[
    ("uptime_seconds", "Time since the process started.", |s| Some(s.uptime_ms as f64 / 1000.0)),
    ("clock_synchronised", "Whether the wall clock is synchronised.", |s| flag(s.clock.synchronised)),
    ("clock_steps_total", "Steps of the wall clock.", |s| count(s.clock.steps)),
    ("config_reloads_total", "Reloads applied.", |s| count(s.config.reloads)),
    ("config_last_reload_successful", "0 after a refused reload.", |s| flag(s.config.reload_error.is_none())),
    ("config_remote_version", "The remote config in force.", |s| count(s.remote.as_ref()?.running_version?)),
    ("memory_resident_bytes", "Resident memory.", |s| count(s.memory.rss_bytes)),
    ("memory_peak_bytes", "The most resident memory so far.", |s| count(s.memory.peak_rss_bytes)),
    ("memory_ceiling_bytes", "The bound on resident memory.", |s| count(s.memory.ceiling_bytes)),
    ("store_up", "0 while commits fail.", |s| flag(s.store.error.is_none())),
    ("store_file_bytes", "Size of the store.", |s| count(s.store.file_bytes)),
    ("store_commits_total", "Commits made.", |s| count(s.store.commits)),
    ("store_failed_commits_total", "Commits that failed.", |s| count(s.store.failed_commits)),
    ("outbox_bytes", "Queued rows on disk.", |s| count(s.store.outbox_bytes)),
    ("outbox_cap_bytes", "The size at which the oldest rows are dropped.", |s| count(s.store.outbox_cap_bytes)),
];

#[rustfmt::skip]
const LINK: &[Metric<LinkStatus>] = &[
    ("link_up", "Whether a broker, bus or device works.", |l| flag(l.health.state == LinkState::Up)),
    ("link_last_reading_timestamp_seconds", "When it last gave a reading.", |l| seconds(l.last_reading_at)),
];

#[rustfmt::skip]
const STREAM: &[Metric<StreamStatus>] = &[
    ("stream_rows_in_total", "Rows, messages or polls read.", |s| count(s.rows_in)),
    ("stream_rows_out_total", "Rows produced.", |s| count(s.rows_out)),
    ("stream_rows_late_total", "Rows that came after their windows closed.", |s| count(s.late)),
    ("stream_rows_failed_total", "Input that could not be decoded or evaluated.", |s| count(s.failed)),
    ("stream_rows_dropped_total", "Rows dropped at a limit.", |s| count(s.dropped)),
    ("stream_limit_hits_total", "Times that the memory cap was enforced.", |s| count(s.limit_hits)),
    ("stream_last_row_timestamp_seconds", "When it last produced a row.", |s| seconds(s.last_row_at)),
    ("stream_memory_bytes", "State held.", |s| count(s.memory?.used_bytes)),
    ("stream_memory_cap_bytes", "The cap on its state.", |s| count(s.memory?.cap_bytes)),
];

#[rustfmt::skip]
const SINK: &[Metric<SinkStatus>] = &[
    ("sink_up", "0 while delivery fails.", |s| flag(s.health.state != LinkState::Down)),
    ("sink_rows_sent_total", "Rows that the receiver accepted.", |s| count(s.sent)),
    ("sink_rows_dropped_total", "Rows lost to a full outbox or disk.", |s| count(s.dropped)),
    ("sink_rows_set_aside_total", "Rows refused for good, or too large to send.", |s| count(s.set_aside)),
    ("sink_backlog_rows", "Rows queued.", |s| count(s.backlog_rows)),
    ("sink_backlog_bytes", "Size of the rows queued.", |s| count(s.backlog_bytes)),
    ("sink_backlog_wait_seconds", "How long the oldest row has been queued.", |s| Some(s.backlog_wait_ms as f64 / 1000.0)),
    ("sink_oldest_row_timestamp_seconds", "The time of the oldest row queued.", |s| seconds(s.oldest_row_at)),
    ("sink_outage_left_seconds", "The outage that still fits.", |s| Some(s.outage_hours_left? * 3600.0)),
];

pub fn render(snapshot: &Snapshot) -> String {
    let mut out = Exposition(String::new());
    let identity = [label("gateway", &snapshot.gateway), label("version", &snapshot.version)].join(",");
    out.family("info", "The gateway's id and weir's version.", [(identity, 1.0)]);
    let problems = Verdict::of(snapshot).problems;
    let of_severity = |severity: Severity| {
        let count = problems.iter().filter(|problem| problem.severity == severity).count();
        (label("severity", severity.word()), count as f64)
    };
    out.family("problems", "Problems in the status.", [Severity::Error, Severity::Warning].map(of_severity));
    let labels = |problem: &Problem| {
        let severity = label("severity", problem.severity.word());
        [severity, label("subject", &problem.subject), label("cause", &problem.cause)].join(",")
    };
    let standing: BTreeSet<String> = problems.iter().map(labels).collect();
    out.family("problem", "A problem that stands.", standing.into_iter().map(|labels| (labels, 1.0)));
    out.group("store", AGENT, std::slice::from_ref(snapshot), |_| String::new(), |s| &s.store.counters);
    let link_labels =
        |link: &LinkStatus| [label("kind", link.kind.word()), label("link", &link.name)].join(",");
    out.group("link", LINK, &snapshot.links, link_labels, |link| &link.counters);
    out.group("stream", STREAM, &snapshot.streams, |s| label("stream", &s.name), |stream| &stream.counters);
    out.group("sink", SINK, &snapshot.sinks, |sink| label("sink", &sink.name), |sink| &sink.counters);
    super::alarms::metrics(&snapshot.alarms, &mut out);
    out.0
}

pub(super) fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

pub(super) struct Exposition(String);

impl Exposition {
    pub(super) fn family(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (String, f64)>,
    ) {
        for (index, (labels, value)) in samples.into_iter().enumerate() {
            if index == 0 {
                let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
                let _ = writeln!(self.0, "# HELP weir_{name} {help}\n# TYPE weir_{name} {kind}");
            }
            let _ = if labels.is_empty() {
                writeln!(self.0, "weir_{name} {value}")
            } else {
                writeln!(self.0, "weir_{name}{{{labels}}} {value}")
            };
        }
    }

    fn group<T>(
        &mut self,
        group: &str,
        metrics: &[Metric<T>],
        items: &[T],
        labels: impl Fn(&T) -> String,
        counters: impl Fn(&T) -> &Counters,
    ) {
        for (name, help, read) in metrics {
            self.family(name, help, items.iter().filter_map(|item| Some((labels(item), read(item)?))));
        }
        let others = items.iter().flat_map(|item| {
            let labels = labels(item);
            counters(item).iter().map(move |(name, count)| {
                let comma = if labels.is_empty() { "" } else { "," };
                (format!("{labels}{comma}{}", label("event", name)), *count as f64)
            })
        });
        self.family(&format!("{group}_events_total"), "Other counts, by name.", others);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_break_out_of_its_label() {
        let mut snapshot = Snapshot::default();
        snapshot.sinks.push(SinkStatus { name: "a\"} 1\n\\".into(), sent: 7, ..Default::default() });
        assert!(render(&snapshot).contains("\nweir_sink_rows_sent_total{sink=\"a\\\"} 1\\n\\\\\"} 7\n"));
    }
}
