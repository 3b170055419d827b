//! Takes turns on a bus: a write that is due goes before the next request of a poll.

use tokio::select;
use tokio::time::Instant;

use super::config::Bus;
use super::output::writers::Writers;
use super::request::Block;
use super::{Client, Fault, Pace};
use crate::link::Reporter;
use crate::link::expiry::{self, instant_of};
use crate::link::net::sleep_until;

pub struct Master<'a> {
    pub client: Client<'a>,
    bus: &'a Bus,
    writers: Writers<'a>,
    reporter: &'a Reporter,
}

impl<'a> Master<'a> {
    /// `reporter` is the bus's.
    pub fn new(bus: &'a Bus, writers: Writers<'a>, reporter: &'a Reporter) -> Self {
        Master { client: Client::new(bus), bus, writers, reporter }
    }

    pub async fn read(&mut self, unit: u8, block: Block, pace: Pace) -> Result<Vec<u16>, Fault> {
        if !self.bus.sinks.is_empty() {
            // A write that comes during the pause goes first too.
            self.client.rest(unit, pace).await;
            self.write_what_is_due().await;
        }
        self.client.read(unit, block, pace).await
    }

    /// Makes writes as they come until `end`, or for ever.
    pub async fn write_until(&mut self, end: Option<Instant>) {
        loop {
            let write_due = self.writers.due_ms().map(instant_of);
            select! {
                biased;
                () = sleep_until(end) => return,
                () = sleep_until(write_due) => {}
                () = self.writers.wait_for_row() => {}
            }
            self.write_what_is_due().await;
            if self.bus.close_after_poll {
                self.client.close();
            }
        }
    }

    /// As many writes as wait now, so that a flood of rows cannot starve the polls.
    pub async fn write_what_is_due(&mut self) {
        for sink in 0..self.bus.sinks.len() {
            self.writers.catch_up(sink, expiry::now()).await;
            for _ in 0..self.writers.waiting_count(sink) {
                if !self.write_one(sink).await {
                    break;
                }
            }
        }
        self.writers.save();
    }

    /// False if no write is due.
    async fn write_one(&mut self, sink: usize) -> bool {
        let pace = self.bus.sinks[sink].pace;
        let started_ms = expiry::now().monotonic_ms;
        let Some(first) = self.writers.next(sink, started_ms) else { return false };
        self.client.rest(first.unit_id, pace).await;
        let connected = self.client.connect(pace.timeout).await;
        // That may have taken seconds, in which the value was replaced or has expired.
        self.writers.catch_up(sink, expiry::now()).await;
        let Some(attempt) = self.writers.next(sink, expiry::now().monotonic_ms) else { return false };
        let result = match connected {
            Ok(()) => {
                self.client.write(attempt.unit_id, attempt.write, pace, instant_of(attempt.deadline_ms)).await
            }
            Err(fault) => Err(fault),
        };
        match &result {
            Err(Fault::Port(cause)) => self.reporter.down(cause),
            _ => self.reporter.up(),
        }
        self.writers.settle(sink, attempt, &result, started_ms, expiry::now().monotonic_ms);
        true
    }
}
