//! The tables of `weir status`.

use std::fmt::Write;

use weir_engine::diagnostic::printable;
use weir_engine::report::TableView;
use weir_engine::units::format_size;

use super::Verdict;
use super::snapshot::{Counters, Incident, RemoteStatus, SinkStatus, Snapshot};
use super::text::{Table, age, counted, span};

pub fn render(snapshot: &Snapshot) -> String {
    let verdict = Verdict::of(snapshot);
    let state = match verdict.problems.len() {
        0 => "healthy".into(),
        count => counted(count as u64, "problem"),
    };
    let gateway = printable(&snapshot.gateway);
    let uptime = span(snapshot.uptime_ms);
    let mut out = format!("{gateway}: {state} (weir {}, up {uptime})\n", snapshot.version);
    for problem in &verdict.problems {
        let text = printable(&format!("{}: {}", problem.subject, problem.message));
        let _ = writeln!(out, "  {:<8} {text}", problem.severity.word());
    }
    out += &resources(snapshot);
    out.extend(snapshot.remote.as_ref().map(|status| remote(status, snapshot.taken_at)));
    for table in [super::alarms::table, links, streams, tables, sinks, last_errors, other_counts]
        .map(|table| table(snapshot))
    {
        if !table.is_empty() {
            let _ = write!(out, "\n{table}");
        }
    }
    out
}

fn resources(snapshot: &Snapshot) -> String {
    let Snapshot { memory, store, config, .. } = snapshot;
    format!(
        "\nmemory   {} of a ceiling of {} (peak {})\noutbox   {} of {}; the store takes {} after {}\n\
         config   {}, loaded {} ago\n",
        format_size(memory.rss_bytes),
        format_size(memory.ceiling_bytes),
        format_size(memory.peak_rss_bytes),
        format_size(store.outbox_bytes),
        format_size(store.outbox_cap_bytes),
        format_size(store.file_bytes),
        counted(store.commits, "commit"),
        printable(&config.path),
        age(config.loaded_at, snapshot.taken_at),
    )
}

fn remote(status: &RemoteStatus, now: i64) -> String {
    let mut line = match (status.running_version, status.trial_ends_at) {
        (Some(version), Some(end)) => format!("version {version} is on trial for {} more", age(now, end)),
        (Some(version), None) => format!("version {version} is applied"),
        (None, _) => "no bundle is in force".into(),
    };
    if let (Some(version), Some(state), Some(_)) = (status.version, status.state, &status.error) {
        let _ = write!(line, ", and {version} was {}", state.word());
    }
    if let Some(group) = &status.group {
        let _ = write!(line, "; group {}", printable(group));
    }
    format!("remote   {line}; key {}\n", status.key)
}

fn ago(at: Option<i64>, snapshot: &Snapshot) -> String {
    at.map_or("-".into(), |at| format!("{} ago", age(at, snapshot.taken_at)))
}

fn links(snapshot: &Snapshot) -> Table {
    let mut table = Table::new(["LINK", "KIND", "STATE", ">FOR", ">LAST READING", "ADDRESS"]);
    for link in &snapshot.links {
        table.row([
            link.name.clone(),
            link.kind.word().into(),
            link.health.state.word().into(),
            age(link.health.changed_at, snapshot.taken_at),
            ago(link.last_reading_at, snapshot),
            link.address.clone(),
        ]);
    }
    table
}

fn streams(snapshot: &Snapshot) -> Table {
    let mut table =
        Table::new(["STREAM", "KIND", ">IN", ">OUT", ">LATE", ">FAILED", ">DROPPED", ">LAST ROW", "MEMORY"]);
    for stream in &snapshot.streams {
        let counts = [stream.rows_in, stream.rows_out, stream.late, stream.failed, stream.dropped];
        let mark = if stream.limit_hits > 0 { " (cap reached)" } else { "" };
        let memory = stream.memory.map_or("-".into(), |memory| {
            format!("{} of {}{mark}", format_size(memory.used_bytes), format_size(memory.cap_bytes))
        });
        table.row(
            [stream.name.clone(), stream.kind.word().into()]
                .into_iter()
                .chain(counts.map(|count| count.to_string()))
                .chain([ago(stream.last_row_at, snapshot), memory]),
        );
    }
    table
}

fn tables(snapshot: &Snapshot) -> Table {
    let mut table = Table::new(["TABLE", "KEY", ">FROM FILE", ">FROM STREAMS", "USED BY"]);
    let listed = |names: Vec<&str>| if names.is_empty() { "-".into() } else { names.join(", ") };
    for TableView { name, key, file_rows, stream_rows } in &snapshot.tables {
        let users = snapshot.streams.iter().filter(|stream| stream.lookups.contains(name));
        table.row([
            name.clone(),
            listed(key.iter().map(String::as_str).collect()),
            file_rows.to_string(),
            stream_rows.to_string(),
            listed(users.map(|stream| stream.name.as_str()).collect()),
        ]);
    }
    table
}

fn sinks(snapshot: &Snapshot) -> Table {
    let mut table = Table::new([
        "SINK",
        "TYPE",
        "STATE",
        ">SENT",
        ">DROPPED",
        ">SET ASIDE",
        ">BACKLOG",
        ">OLDEST",
        ">OUTAGE FITS",
        "ADDRESS",
    ]);
    for sink in &snapshot.sinks {
        table.row([
            sink.name.clone(),
            sink.kind.clone(),
            sink.health.state.word().into(),
            sink.sent.to_string(),
            sink.dropped.to_string(),
            sink.set_aside.to_string(),
            format!("{} ({})", sink.backlog_rows, format_size(sink.backlog_bytes)),
            ago(sink.oldest_row_at, snapshot),
            outage_that_fits(sink),
            sink.address.clone(),
        ]);
    }
    table
}

fn outage_that_fits(sink: &SinkStatus) -> String {
    match sink.outage_hours_left {
        None => "-".into(),
        Some(0.0) if sink.dropped > 0 => "dropping".into(),
        Some(hours @ ..1.0) => span((hours * 3_600_000.0) as u64),
        Some(hours @ ..100.0) => format!("{hours:.1} h"),
        Some(hours) => format!("{hours:.0} h"),
    }
}

fn last_errors(snapshot: &Snapshot) -> Table {
    let links = snapshot.links.iter().map(|link| (link.kind.word(), &link.name, &link.health.last_error));
    let streams = snapshot.streams.iter().map(|s| (s.kind.word(), &s.name, &s.last_failure));
    let sinks = snapshot.sinks.iter().map(|sink| ("sink", &sink.name, &sink.health.last_error));
    let mut table = Table::new(["LAST ERROR OF", ">WHEN", "CAUSE"]);
    for (kind, name, incident) in links.chain(streams).chain(sinks) {
        if let Some(Incident { at, message }) = incident {
            table.row([format!("{kind} {name}"), ago(Some(*at), snapshot), message.clone()]);
        }
    }
    table
}

fn other_counts(snapshot: &Snapshot) -> Table {
    let mut table = Table::new(["OTHER COUNTS OF", ""]);
    let mut add = |subject: String, counters: &Counters| {
        let nonzero = counters.iter().filter(|(_, count)| **count > 0);
        let counts: Vec<_> = nonzero.map(|(name, count)| format!("{name} {count}")).collect();
        if !counts.is_empty() {
            table.row([subject, counts.join(", ")]);
        }
    };
    snapshot.links.iter().for_each(|link| add(format!("{} {}", link.kind.word(), link.name), &link.counters));
    snapshot.streams.iter().for_each(|s| add(format!("{} {}", s.kind.word(), s.name), &s.counters));
    snapshot.sinks.iter().for_each(|sink| add(format!("sink {}", sink.name), &sink.counters));
    add("store".into(), &snapshot.store.counters);
    table
}
