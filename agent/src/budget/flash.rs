//! An estimate of what a config writes to flash. `bench/flash.py` holds it to the truth.

use std::collections::BTreeMap;
use std::time::Duration;

use weir_engine::plan::Plan;
use weir_engine::report::StreamKind;
use weir_engine::value::columns::Columns;

use super::traffic::{Messages, Traffic};
use crate::config::Agent;
use crate::link::wiring::Wiring;
use crate::store::{
    COMMIT_BUDGET_BYTES, ENTRY_OVERHEAD_BYTES, LOGGED_COMMIT_BYTES, PAGE_BYTES, UNFOLDED_BYTES, WAL_BYTES,
};

/// To spare the flash, a short `max_delay` forces one commit in this time, after a first burst.
pub const FORCED_PERIOD_MS: i64 = 1000;

const DAY_S: f64 = 86_400.0;
/// The pages that any fold rewrites.
const FOLD_BYTES: f64 = 22_000.0;
/// The keys and the head of a series that a commit changes.
const ENTRY_BYTES: f64 = 60.0;
/// What LZ4 leaves of a commit: between the half of plain readings, and the whole of random text.
const COMPRESSION: f64 = 0.7;
/// How much of a state's journal a fold finds. A small state keeps replacing its journal, and a large one does not.
const LASTING_SHARE_OF_STATE: f64 = 0.2;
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
struct Series {
    changes_a_second: f64,
    bytes_a_second: f64,
    /// How much of it is still there at the next fold. Rows that a receiver has accepted are not.
    lasting_share: f64,
}

impl Series {
    fn of_rows(traffic: &Traffic) -> Series {
        let bytes_a_second = traffic.rows_a_second * (traffic.row_bytes + RECORD_BYTES);
        Series { changes_a_second: traffic.bursts_a_second, bytes_a_second, lasting_share: 1.0 }
    }
}

impl FlashEstimate {
    pub fn of(agent: &Agent, wiring: &Wiring, plan: &Plan, messages: Messages) -> FlashEstimate {
        let traffic = Traffic::of_streams(agent, wiring, plan, messages);
        let mut all = series_of_states(plan, &traffic);
        all.extend(series_of_sinks(wiring, plan, &traffic));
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
            all.push(Series { changes_a_second: rate, bytes_a_second: rate * ID_BYTES, lasting_share: 0.0 });
        }
        let busiest = all.iter().map(|series| series.changes_a_second).fold(0.0, f64::max);
        let data: f64 = all.iter().map(|series| series.bytes_a_second).sum();
        let regular = commit_rate(busiest, agent.commit_interval)
            .max(for_windows)
            .max(data / COMMIT_BUDGET_BYTES as f64);
        let usual = regular.max(forced_commits(agent, wiring, plan, &traffic, |stream| stream.is_certain));
        let most = regular.max(forced_commits(agent, wiring, plan, &traffic, |_| true));
        FlashEstimate {
            commits_a_day: (usual * DAY_S) as u64,
            bytes_a_day: (bytes_a_second(usual, &all) * DAY_S) as u64,
            most_bytes_a_day: (bytes_a_second(most, &all) * DAY_S) as u64,
        }
    }
}

/// What the store writes for these commits and these series: to its log, and to redb in folds.
fn bytes_a_second(commits_a_second: f64, all: &[Series]) -> f64 {
    if commits_a_second == 0.0 {
        return 0.0;
    }
    let mut commit_bytes = 0.0;
    // What a commit adds to the memory that waits for a fold.
    let mut unfolded_bytes = 0.0;
    for series in all {
        let entries = (series.changes_a_second / commits_a_second).min(1.0);
        let bytes = series.bytes_a_second / commits_a_second;
        commit_bytes += bytes + entries * ENTRY_BYTES;
        unfolded_bytes += series.lasting_share * (bytes + entries * ENTRY_OVERHEAD_BYTES as f64);
    }
    let page_bytes = PAGE_BYTES as f64;
    // On average its last page is half full.
    let logged_bytes = page_bytes.max(commit_bytes * COMPRESSION + page_bytes / 2.0);
    let mut logged_a_fold = 0.0;
    if commit_bytes <= LOGGED_COMMIT_BYTES as f64 {
        logged_a_fold = (WAL_BYTES as f64 / logged_bytes).min(UNFOLDED_BYTES as f64 / unfolded_bytes).floor();
    }
    let commits_a_fold = logged_a_fold + 1.0;
    let folds_a_second = commits_a_second / commits_a_fold;
    let mut total = folds_a_second * (logged_a_fold * logged_bytes + FOLD_BYTES);
    for series in all {
        // What the fold's own commit adds reaches redb in any case.
        let folded_share = series.lasting_share.max(1.0 / commits_a_fold);
        total += series.changes_a_second.min(folds_a_second) * page_bytes;
        total += series.bytes_a_second * folded_share * PADDING;
    }
    total
}

fn series_of_states(plan: &Plan, traffic: &[Traffic]) -> Vec<Series> {
    let mut all = Vec::new();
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
        all.push(Series {
            // Timers change a state as rows do.
            changes_a_second: input.bursts_a_second.max(traffic[id].bursts_a_second),
            bytes_a_second: input.rows_a_second * (STEP_BYTES + columns_bytes),
            lasting_share: LASTING_SHARE_OF_STATE,
        });
    }
    all
}

fn series_of_sinks(wiring: &Wiring, plan: &Plan, traffic: &[Traffic]) -> Vec<Series> {
    let mut all = Vec::new();
    for sink in &wiring.sinks {
        let taken = plan.sink_streams(&sink.name).iter().map(|stream| Series::of_rows(&traffic[*stream]));
        if sink.history.is_some() {
            all.extend(taken);
            continue;
        }
        let mut queue = Series::default();
        for series in taken {
            // Rows are added by one commit, and released by a later one once they are accepted.
            queue.changes_a_second = queue.changes_a_second.max(2.0 * series.changes_a_second);
            queue.bytes_a_second += series.bytes_a_second;
        }
        all.push(queue);
    }
    all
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
