//! An estimate of what a config writes to flash. `bench/flash.py` holds it to the truth.

use std::collections::BTreeMap;
use std::time::Duration;

use weir_engine::plan::Plan;
use weir_engine::report::StreamKind;
use weir_engine::value::columns::Columns;

use super::traffic::{Messages, Traffic};
use crate::config::Agent;
use crate::link::wiring::Wiring;
use crate::store::COMMIT_BUDGET_BYTES;

/// To spare the flash, a short `max_delay` forces one commit in this time, after a first burst.
pub const FORCED_PERIOD_MS: i64 = 1000;

const DAY_S: f64 = 86_400.0;
/// The pages that any commit rewrites.
const COMMIT_BYTES: f64 = 22_000.0;
/// Each queue, history and state that a commit changes.
const LOG_BYTES: f64 = 4096.0;
/// Large values are rounded up to a power of two of pages.
const PADDING: f64 = 1.3;
/// The numbers and the stream's name on a stored row.
const RECORD_BYTES: f64 = 20.0;
/// A message's id, stored once when it comes and once in a snapshot.
const ID_BYTES: f64 = 12.0;
/// A row in a state's journal, and its share of the snapshots: a fixed part, and each column.
const STEP_BYTES: f64 = 20.0;
const STEP_COLUMN_BYTES: f64 = 15.0;

pub struct FlashEstimate {
    pub commits_a_day: u64,
    pub bytes_a_day: u64,
    /// If the rules behind sinks with a short `max_delay` give rows all the time.
    pub most_bytes_a_day: u64,
}

/// Something that commits add to: a queue, a stream's history, a state, or a broker's ids.
#[derive(Clone, Copy, Default)]
struct Log {
    changes_a_second: f64,
    bytes_a_second: f64,
}

impl Log {
    fn of_rows(traffic: &Traffic) -> Log {
        let bytes_a_second = traffic.rows_a_second * (traffic.row_bytes + RECORD_BYTES);
        Log { changes_a_second: traffic.bursts_a_second, bytes_a_second }
    }
}

impl FlashEstimate {
    pub fn of(agent: &Agent, wiring: &Wiring, plan: &Plan, messages: Messages) -> FlashEstimate {
        let traffic = Traffic::of_streams(agent, wiring, plan, messages);
        let mut logs = state_logs(plan, &traffic);
        logs.extend(sink_logs(wiring, plan, &traffic));
        let mut rates = BTreeMap::<_, f64>::new();
        for (_, subscription) in wiring.subscriptions() {
            if let Some(window) = subscription.window {
                *rates.entry((&subscription.broker, window)).or_default() += messages.a_second;
            }
        }
        // A broker's window forces a commit when it is half full.
        let mut for_windows = 0f64;
        for ((_, window), rate) in rates {
            for_windows = for_windows.max(rate / f64::from(window.div_ceil(2).max(1)));
            logs.push(Log { changes_a_second: rate, bytes_a_second: rate * ID_BYTES });
        }
        let busiest = logs.iter().map(|log| log.changes_a_second).fold(0.0, f64::max);
        let data: f64 = logs.iter().map(|log| log.bytes_a_second).sum();
        let regular = commit_rate(busiest, agent.commit_interval)
            .max(for_windows)
            .max(data / COMMIT_BUDGET_BYTES as f64);
        let usual = regular.max(forced_commits(agent, wiring, plan, &traffic, |stream| stream.is_certain));
        let most = regular.max(forced_commits(agent, wiring, plan, &traffic, |_| true));
        FlashEstimate {
            commits_a_day: (usual * DAY_S) as u64,
            bytes_a_day: (bytes_a_second(usual, &logs) * DAY_S) as u64,
            most_bytes_a_day: (bytes_a_second(most, &logs) * DAY_S) as u64,
        }
    }
}

/// What the store writes for these commits and these logs.
fn bytes_a_second(commits_a_second: f64, logs: &[Log]) -> f64 {
    let of_log =
        |log: &Log| log.changes_a_second.min(commits_a_second) * LOG_BYTES + log.bytes_a_second * PADDING;
    commits_a_second * COMMIT_BYTES + logs.iter().map(of_log).sum::<f64>()
}

fn state_logs(plan: &Plan, traffic: &[Traffic]) -> Vec<Log> {
    let mut logs = Vec::new();
    for (id, stream) in plan.streams().iter().enumerate() {
        if stream.identity.is_none() {
            continue;
        }
        let input = Traffic::merged(traffic, &stream.inputs);
        // A journal has only the columns that its rule reads.
        let columns_bytes = match stream.reads {
            Columns::All => input.row_bytes,
            _ if stream.kind == StreamKind::Rollup => STEP_COLUMN_BYTES,
            Columns::Only(ref names) => STEP_COLUMN_BYTES * names.count() as f64,
        };
        logs.push(Log {
            // Timers change a state as rows do.
            changes_a_second: input.bursts_a_second.max(traffic[id].bursts_a_second),
            bytes_a_second: input.rows_a_second * (STEP_BYTES + columns_bytes),
        });
    }
    logs
}

fn sink_logs(wiring: &Wiring, plan: &Plan, traffic: &[Traffic]) -> Vec<Log> {
    let mut logs = Vec::new();
    for sink in &wiring.sinks {
        let taken = plan.sink_streams(&sink.name).iter().map(|stream| Log::of_rows(&traffic[*stream]));
        if sink.history.is_some() {
            logs.extend(taken);
            continue;
        }
        let mut queue = Log::default();
        for log in taken {
            // Rows are added by one commit, and released by a later one once they are accepted.
            queue.changes_a_second = queue.changes_a_second.max(2.0 * log.changes_a_second);
            queue.bytes_a_second += log.bytes_a_second;
        }
        logs.push(queue);
    }
    logs
}

/// The commits a second that sinks with a short `max_delay` force, for the streams that `flow`.
fn forced_commits(
    agent: &Agent,
    wiring: &Wiring,
    plan: &Plan,
    traffic: &[Traffic],
    flows: fn(&Traffic) -> bool,
) -> f64 {
    let mut most = 0f64;
    for sink in wiring.sinks.iter().filter(|sink| sink.max_delay < agent.commit_interval) {
        let taken = plan.sink_streams(&sink.name).iter().map(|stream| traffic[*stream]);
        let bursts = taken.filter(flows).map(|stream| stream.bursts_a_second).sum();
        most = most.max(commit_rate(bursts, sink.max_delay));
    }
    most.min(1000.0 / FORCED_PERIOD_MS as f64)
}

/// Commits a second, where each waits `delay` after its first change.
fn commit_rate(changes_a_second: f64, delay: Duration) -> f64 {
    changes_a_second.min(1.0 / delay.as_secs_f64())
}
