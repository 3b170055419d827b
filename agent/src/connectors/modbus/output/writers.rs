//! The sinks of one bus: each one's queue, between its feed, the saved record and the status.
//!
//! It reads no clock and touches no port, so the crash simulation runs it too.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::task::Poll;

use weir_engine::report::{Event, EventKind};
use weir_engine::value::Value;

use super::config::WriteSink;
use super::queue::{Attempt, Ending, Outcome, Queue, SavedWrites};
use crate::connectors::modbus::Fault;
use crate::link::expiry::{Expiry, Moment};
use crate::link::{Feed, LinkKind, Reporter, Reporters, SavedRecord};

/// A `sink` argument is an index of the bus's sinks.
pub struct Writers<'a> {
    all: Vec<Writer<'a>>,
    saved: SavedRecord,
}

struct Writer<'a> {
    sink: &'a WriteSink,
    queue: Queue<'a>,
    feed: Feed,
    reporter: Reporter,
    is_saved: bool,
    /// The feed has been told that rows before this position are not needed.
    released: u64,
}

impl<'a> Writers<'a> {
    pub fn new(sinks: &'a [WriteSink], feeds: Vec<Feed>, saved: SavedRecord, reporters: &Reporters) -> Self {
        // Without its record a queue drops the rows that wait, which is safe, and reports each.
        let mut records: BTreeMap<String, SavedWrites> =
            postcard::from_bytes(&saved.get()).unwrap_or_default();
        let mut all = Vec::new();
        for (sink, feed) in sinks.iter().zip(feeds) {
            let reporter = reporters.add(LinkKind::Sink, &sink.name);
            reporter.up();
            reporter.count("writes_superseded", 0);
            reporter.count("writes_refused", 0);
            reporter.count("writes_failed", 0);
            reporter.count("writes_expired", 0);
            let queue = Queue::new(sink, records.remove(&sink.name), feed.end());
            all.push(Writer { sink, queue, feed, reporter, is_saved: false, released: 0 });
        }
        let mut writers = Writers { all, saved };
        if sinks.is_empty() && !records.is_empty() {
            writers.saved.set(Vec::new());
        }
        writers.save();
        writers
    }

    /// Safe to cancel.
    pub async fn wait_for_row(&mut self) {
        let mut waits: Vec<_> = self.all.iter_mut().map(|writer| Box::pin(writer.feed.wait())).collect();
        poll_fn(|context| {
            let has_row = waits.iter_mut().any(|wait| wait.as_mut().poll(context).is_ready());
            if has_row { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    /// Takes every row that has been committed. Call it to its end before [`Writers::next`].
    pub async fn catch_up(&mut self, sink: usize, now: Moment) {
        let writer = &mut self.all[sink];
        let end = writer.feed.end();
        let expiry = Expiry::of_feed(Some(writer.sink.expires), &writer.feed, now);
        while let Some((position, record)) = writer.feed.peek().await {
            writer.queue.offer(position, &record, expiry.row_deadline_ms(position, &record));
            writer.feed.advance();
            writer.report();
            // Later rows have never been written, so a flood of them need not be waited out.
            if position + 1 >= end {
                break;
            }
        }
    }

    pub fn waiting_count(&self, sink: usize) -> usize {
        self.all[sink].queue.waiting_count()
    }

    /// When a write is to be made, tried again or given up.
    pub fn due_ms(&self) -> Option<i64> {
        self.all.iter().filter_map(|writer| writer.queue.due_ms()).min()
    }

    pub fn next(&mut self, sink: usize, now_ms: i64) -> Option<Attempt> {
        let writer = &mut self.all[sink];
        let attempt = writer.queue.next(now_ms);
        writer.report();
        attempt
    }

    pub fn settle(
        &mut self,
        sink: usize,
        attempt: Attempt,
        result: &Result<(), Fault>,
        started_ms: i64,
        now_ms: i64,
    ) {
        let writer = &mut self.all[sink];
        writer.queue.settle(attempt, result, started_ms, now_ms);
        if let Err(fault) = result {
            writer.reporter.count(fault.counter(), 1);
            if !fault.is_final_refusal() {
                let Attempt { unit_id, write, .. } = attempt;
                writer.reporter.down(format_args!("unit {unit_id}, address {}: {fault}", write.address));
            }
        }
        writer.report();
    }

    /// Has the next commit store what was written, and forget the rows that are done with.
    pub fn save(&mut self) {
        if !self.all.iter().all(|writer| writer.is_saved) {
            let records: BTreeMap<&str, SavedWrites> =
                self.all.iter().map(|writer| (writer.sink.name.as_str(), writer.queue.save())).collect();
            let bytes = postcard::to_stdvec(&records).expect("writing to a Vec cannot fail");
            if bytes != self.saved.get() {
                self.saved.set(bytes);
            }
        }
        for writer in &mut self.all {
            writer.is_saved = true;
            let needed = writer.queue.oldest_needed();
            if needed > writer.released {
                writer.feed.accept(needed - 1);
                writer.released = needed;
            }
        }
    }
}

impl Writer<'_> {
    fn report(&mut self) {
        let outcomes = self.queue.take_outcomes();
        if outcomes.is_empty() {
            return;
        }
        self.is_saved = false;
        if !self.queue.is_held_up() {
            self.reporter.up();
        }
        for outcome in outcomes {
            self.report_outcome(outcome);
        }
    }

    fn report_outcome(&self, Outcome { ending, unit, register, value, cause }: Outcome) {
        let field = &self.sink.registers[register].field.name;
        let device = unit.and_then(|unit| self.sink.units[unit].device.as_ref());
        let problem = |counter, word| {
            let of_device = device.map_or(String::new(), |device| format!(" of {device}"));
            self.reporter.problem(counter, 1, format_args!("a write to {field}{of_device} {word}: {cause}"));
        };
        let detail = match ending {
            Ending::Superseded => return self.reporter.count("writes_superseded", 1),
            Ending::Done => {
                self.reporter.reading();
                self.reporter.count("rows_sent", 1);
                "done"
            }
            Ending::Refused => {
                problem("writes_refused", "was refused");
                "refused"
            }
            Ending::Failed => {
                problem("writes_failed", "failed");
                "failed"
            }
            Ending::Expired => {
                problem("writes_expired", "expired");
                "expired"
            }
        };
        let mut event = Event { value, ..Event::new(EventKind::Write, self.sink.name.as_str(), detail) };
        event.key.push("field", Value::text(field));
        event.key.extend(device.map(|device| ("device", Value::text(device))));
        event.key.extend((!cause.is_empty()).then(|| ("cause", Value::text(&cause))));
        self.reporter.event(event);
    }
}
