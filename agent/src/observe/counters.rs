//! What each counter means for the health.
//!
//! A counter of a stream or of the store that is not listed here is taken for a loss, and so is any
//! that a link raises with `Reporter::problem`. A test makes sure that the rest are listed.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Meaning {
    /// Nothing was lost, or the config asked for it, or another counter has the loss.
    Harmless,
    /// A warning while it goes on, and for a while after. The words follow the count.
    Passing(&'static str),
    /// A warning until the agent restarts.
    Lasting(&'static str),
    /// A field of the status has the same loss, and is judged in its place.
    InField,
}

use Meaning::{Harmless, InField, Lasting, Passing};

#[rustfmt::skip]
const COUNTERS: &[(&str, Meaning)] = &[
    // The store.
    ("lost_polls", Lasting("lost before a commit")),
    ("lost_messages", Lasting("lost before a commit")),
    ("dropped_rows_of_removed_sinks", Lasting("dropped to make room")),
    ("redelivered_messages", Harmless),
    // Streams.
    ("future", Lasting("dated past `max_future`, and set aside; check the device's clock")),
    ("undated", Passing("had no `time_field` that could be read; check it and `time_format`")),
    ("dated_1970", Passing("dated 1970 or before; check the device's clock and `time_format`")),
    ("invalid_values", Passing("could not be used, and became null or were skipped")),
    ("skipped_windows", Passing("empty results were left out after a jump in time")),
    ("clock_resets", Passing("times a wrong time had set its clock ahead, and its windows closed early")),
    ("oversized", Lasting("dropped as too large")),
    ("evicted_keys", InField),
    ("dropped_values", InField),
    ("released_early", InField),
    ("dropped_pairs", Lasting("were past the limit of a join for one window; narrow ON or the window")),
    ("waits_expired", Harmless),
    // A join with a list of the wanted devices is meant to drop the others.
    ("unjoined", Harmless),
    // Any link. While it is down, its state is the problem.
    ("outages", Harmless),
    // Brokers.
    ("messages", Harmless),
    ("forced_commits", Harmless),
    ("sessions_shortened", Harmless),
    ("retained_skipped", Harmless),
    ("unmatched", Passing("came on a topic that no source takes, and were dropped")),
    ("subscriptions_refused", InField),
    // The fleet's connection.
    ("bundles_ignored", Passing("were damaged, or not meant for this gateway")),
    ("reports_refused", Passing("were refused by the broker")),
    // Buses and devices. A request that fails makes its poll partial, or its device down.
    ("polls", Harmless),
    ("polls_failed", InField),
    ("polls_skipped", InField),
    ("polls_partial", Passing("lacked some fields")),
    ("relapses", Passing("outages came soon after others")),
    ("overruns", Passing("polls were skipped")),
    ("stray_replies", Passing("were discarded")),
    ("port_errors", InField),
    ("timeouts", InField),
    ("crc_errors", InField),
    ("bad_replies", InField),
    ("exceptions", InField),
    ("doubtful_replies", InField),
    ("discoveries", Harmless),
    ("points_left_out", Lasting("were not read")),
    ("points_unmatched", Passing("matched nothing")),
    // OPC UA sources. What is missing or bad is counted again for as long as it stays so.
    ("changes", Harmless),
    ("nodes_missing", Passing("could not be read")),
    ("bad_values", Passing("were bad, uncertain or too large")),
    ("queue_overflows", Lasting("times the server dropped changes")),
    ("messages_lost", Lasting("messages with changes were lost")),
    // Modbus sinks.
    ("writes_superseded", Harmless),
    ("writes_refused", Lasting("values were not written")),
    ("writes_failed", Lasting("values were not taken by the device")),
    ("writes_expired", Lasting("values were not written in time")),
    ("requests", Harmless),
    ("requests_refused", Harmless),
    ("values_refused", Passing("could not be served")),
    ("connections_evicted", Passing("were closed")),
    ("bad_requests", Passing("were not understood")),
    // Sparkplug sinks.
    ("births", Harmless),
    ("rows_historical", Harmless),
    ("old_states", Harmless),
    ("bad_states", Passing("could not be read")),
    ("commands_ignored", Passing("were not obeyed")),
    ("commands_unheard", Lasting("subscriptions were refused")),
    ("values_rounded", Passing("lost digits")),
    // Sinks.
    ("rows_sent", Harmless),
    ("set_aside", InField),
    ("expired", Passing("rows were older than `expires`, or of an unknown age")),
    ("denied", InField),
    ("batches_split", Harmless),
    // A broker that passes rows to a rule engine or a database says this of every one.
    ("no_subscribers", Harmless),
    ("rows_kept", Harmless),
    ("bytes_kept", Harmless),
    ("rows_expired", Harmless),
];

/// What is assumed of a counter that nobody has explained.
pub const UNEXPLAINED: Meaning = Lasting("so far");

pub fn meaning(counter: &str) -> Option<Meaning> {
    let entry = COUNTERS.iter().find(|(name, _)| *name == counter);
    entry.map(|(_, meaning)| *meaning)
}

/// Whether the health warns of a counter that a link raises with no cause.
pub fn is_loss(counter: &str) -> bool {
    matches!(meaning(counter), Some(Passing(_) | Lasting(_)))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;

    /// The names that the code under `folder` gives to `Reporter::count`.
    fn counted_in(folder: &Path, names: &mut Vec<String>) {
        for entry in fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            if path.is_dir() {
                counted_in(&path, names);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let code: String = fs::read_to_string(&path).unwrap().split_whitespace().collect();
                for call in code.split(concat!("reporter.count", "(\"")).skip(1) {
                    names.extend(call.split('"').next().map(String::from));
                }
            }
        }
    }

    #[test]
    fn every_counter_of_a_link_has_been_judged() {
        let mut names = Vec::new();
        counted_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &mut names);
        assert!(names.iter().any(|name| name == "rows_sent"), "the search finds no counters");
        names.retain(|name| meaning(name).is_none());
        assert!(names.is_empty(), "list {names:?} in COUNTERS, or raise them with `Reporter::problem`");
    }
}
