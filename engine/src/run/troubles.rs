//! Counts what went wrong in a step, and says so in the log and in `weir_events`.

use super::flow::Pass;
use crate::diagnostic::abridged;
use crate::node::Tally;
use crate::report::{Event, EventKind, StreamId};

/// A node at its cap raises one event in this time, however many rows it affects.
const LIMIT_EVENT_MS: i64 = 60_000;

impl Pass<'_> {
    #[cold]
    pub fn count(&mut self, id: StreamId, tally: Tally) {
        let Tally { losses, .. } = tally;
        let mut counters = self.flow.streams[id].counters.borrow_mut();
        counters.failed += tally.failed;
        counters.invalid_values += tally.invalid_values;
        counters.late += tally.late;
        counters.evicted_keys += losses.keys;
        counters.dropped_values += losses.values;
        counters.released_early += tally.released_early;
        counters.waits_expired += tally.waits_expired;
        counters.clock_resets += tally.clock_resets;
        counters.dropped_pairs += tally.dropped_pairs;
        counters.unjoined += tally.unjoined;
        if let (None, Some(key)) = (&counters.first_unjoined, &tally.unjoined_key) {
            counters.first_unjoined = Some(abridged(&key.to_string(), 40));
        }
        counters.skipped_windows += losses.empty_results;
        if let Some(fault) = &tally.last_invalid {
            self.out.trouble(id, &format_args!("a value was skipped: {fault}"));
        }
        if let Some(fault) = &tally.last_fault {
            counters.last_failure = Some(abridged(&fault.to_string(), 200));
            self.out.trouble(id, fault);
        }
        drop(counters);
        if tally.late > 0 {
            self.out.trouble(
                id,
                &"a row came after its windows had closed or later rows had gone on, and was dropped",
            );
        }
        if tally.clock_resets > 0 {
            self.out
                .trouble(id, &"a wrong time had set its clock ahead, so its windows closed and start afresh");
        }
        if let skipped @ 1.. = losses.empty_results {
            self.out
                .trouble(id, &format_args!("time jumped ahead, and {skipped} empty results were left out"));
        }
        let policies = [
            (losses.keys, "memory cap reached: the least recently used key was evicted"),
            (losses.values, "memory cap reached: the oldest values were dropped"),
            (tally.released_early, "memory cap reached: the oldest waiting row went on early"),
            (tally.dropped_pairs, "limit reached: a window's join was cut short"),
        ];
        if let Some((_, policy)) = policies.into_iter().find(|(count, _)| *count > 0) {
            self.report_limit(id, policy);
        }
    }

    fn report_limit(&mut self, id: StreamId, policy: &str) {
        self.out.trouble(id, &policy);
        let last_ms = &self.flow.streams[id].last_limit_event_ms;
        if last_ms.get().is_none_or(|last| self.now.monotonic_ms - last >= LIMIT_EVENT_MS) {
            last_ms.set(Some(self.now.monotonic_ms));
            let planned = &self.flow.plan.streams()[id];
            let event = Event::new(EventKind::Limit, planned.name.clone(), policy);
            self.raise(Event { limit: Some(planned.memory_bytes as f64), ..event });
        }
    }
}
