//! A broker's output connection, which all its sinks share. The session is clean: after a lost
//! connection each sink starts again from the outbox.

pub mod config;
mod denials;
mod publisher;

use std::collections::VecDeque;
use std::future::{pending, poll_fn};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::select;
use tokio::time::Instant;
use weir_engine::units::{KIB, format_duration};

use self::config::{BrokerSinks, MqttTarget};
use self::publisher::{Outcome, Publisher, Sent};
use super::client as mqtt;
use super::client::{Connection, Dialer, Error, Incoming, Reason};
use crate::link::sending::pacer::Pacer;
use crate::link::sending::packer::Packer;
use crate::link::{Link, LinkContext, Stop, Task, net};

/// Messages that await their acknowledgement, unless the broker allows fewer.
const WINDOW: usize = 64;
/// Messages are queued up to this size before a write.
const QUEUE_BYTES: usize = 32 << 10;
/// After so long without an acknowledgement the sink shows as down, though it still waits.
const OVERDUE: Duration = Duration::from_secs(20);
/// What the other sinks have of a new connection before a message goes that may end it.
const HEAD_START: Duration = Duration::from_millis(200);
/// How long answers may gather, if so many are awaited.
const LINGER: Duration = Duration::from_millis(1);
const LINGER_FLIGHTS: usize = 8;
const LONG_BACKLOG_ROWS: u64 = 25_000;

impl Link for BrokerSinks {
    fn name(&self) -> String {
        format!("output to broker {}", self.broker.name)
    }

    fn memory_bytes(&self) -> u64 {
        let largest = self.sinks.iter().map(|sink| sink.encoding.max_message_bytes).max().unwrap_or(0);
        // Beside its messages, a sink holds the topics of those in flight and of those denied.
        let sink_bytes = |sink: &MqttTarget| Packer::memory_bytes(&sink.encoding) + 96 * KIB;
        mqtt::memory_bytes(&self.broker, 0, QUEUE_BYTES + largest)
            + largest as u64
            + self.sinks.iter().map(sink_bytes).sum::<u64>()
    }

    fn sinks(&self) -> Vec<String> {
        self.sinks.iter().map(|sink| sink.name.clone()).collect()
    }

    fn run(self: Arc<Self>, context: LinkContext) -> Task {
        Box::pin(run(self, context))
    }
}

async fn run(output: Arc<BrokerSinks>, context: LinkContext) {
    let broker = &output.broker;
    let stop = context.stop_sending;
    let mut publishers = Vec::new();
    for (target, feed) in output.sinks.iter().zip(context.feeds) {
        publishers.push(Publisher::new(target.clone(), feed, &output.gateway, &context.reporters));
    }
    let head_start = if publishers.len() > 1 { HEAD_START } else { Duration::ZERO };
    let mut dialer = Dialer::new(broker, None);
    let mut pacer = Pacer::new(broker.rate);
    loop {
        select! {
            biased;
            () = stop.requested() => return,
            () = dialer.rest() => {}
        }
        let nothing_left = async {
            stop.requested().await;
            if !publishers.iter().all(Publisher::is_drained) {
                pending().await
            }
        };
        let dialed = select! {
            dialed = dialer.dial() => dialed,
            () = nothing_left => return,
        };
        let connection = match dialed {
            Ok(connection) => connection,
            Err(cause) => {
                for publisher in &publishers {
                    publisher.disconnected(&cause);
                }
                continue;
            }
        };
        for publisher in &mut publishers {
            publisher.connected(connection.grant, head_start);
        }
        let mut link = Sender {
            connection,
            publishers: &mut publishers,
            pacer: &mut pacer,
            flights: VecDeque::new(),
            awaited_since: Instant::now(),
            is_overdue: false,
            is_clearing: false,
            last_id: 0,
            turn: 0,
        };
        match link.serve(&stop).await {
            Ok(()) => return link.connection.close().await,
            Err(error) => link.end(&error, &mut dialer),
        }
    }
}

/// A message on its way, or just a position to accept once all before it have arrived.
struct Flight {
    publisher: usize,
    packet_id: Option<u16>,
    answer: Option<Reason>,
    sent: Sent,
}

struct Sender<'a> {
    connection: Connection,
    publishers: &'a mut [Publisher],
    pacer: &'a mut Pacer,
    flights: VecDeque<Flight>,
    /// When the oldest flight became the oldest.
    awaited_since: Instant,
    is_overdue: bool,
    /// A message is to go alone, so no more are sent until all are answered.
    is_clearing: bool,
    last_id: u16,
    /// The publisher that is asked next.
    turn: usize,
}

impl Sender<'_> {
    /// Runs until the connection fails, or the sinks are to stop and have nothing left.
    async fn serve(&mut self, stop: &Stop) -> Result<(), Error> {
        loop {
            let is_stopping = stop.is_requested();
            let is_dry = self.fill().await;
            // With nothing to write or to await, no event would end the wait below.
            if self.connection.is_flushed()
                && self.flights.front().is_some_and(|flight| flight.packet_id.is_none())
            {
                self.settle();
                tokio::task::yield_now().await;
                continue;
            }
            if is_stopping && is_dry && self.flights.is_empty() {
                return Ok(());
            }
            let busy_until = self.pacer.busy_until();
            let has_room = busy_until.is_none() && self.has_room();
            if has_room && !is_dry {
                continue;
            }
            let wake_at = if has_room {
                self.publishers.iter().filter_map(Publisher::wake_at).min()
            } else {
                busy_until
            };
            if self.may_linger() {
                self.connection.linger(LINGER).await;
            }
            let answer_due_at = self.answer_due_at();
            select! {
                biased;
                read = self.connection.exchange() => drop(read?),
                () = net::sleep_until(wake_at) => {}
                () = stop.requested(), if !is_stopping => {}
                () = any_rows(self.publishers), if has_room => {}
                () = net::sleep_until(answer_due_at) => {}
            }
            self.take_answers()?;
            self.settle();
            self.check_answers()?;
        }
    }

    /// A broker answers each message by itself, and a wake-up costs more than all else that a row does here.
    /// Letting answers gather slows a quick link down, so a long backlog does without.
    fn may_linger(&self) -> bool {
        self.flights.len() >= LINGER_FLIGHTS
            && self.connection.is_flushed()
            && self.publishers.iter().all(|publisher| publisher.backlog_rows() < LONG_BACKLOG_ROWS)
    }

    /// How many flights there may be now.
    fn window(&self) -> usize {
        let allowed = self.connection.grant.receive_maximum.unwrap_or(u16::MAX).max(1);
        WINDOW.min(usize::from(allowed) - usize::from(self.connection.is_status_in_flight()))
    }

    fn has_room(&self) -> bool {
        let is_reserved = self.flights.front().is_some_and(|flight| flight.sent.is_alone || self.is_clearing);
        !is_reserved
            && self.flights.len() < self.window()
            && self.connection.output.queued_bytes() < QUEUE_BYTES
            && self.pacer.busy_until().is_none()
    }

    /// Queues messages from the sinks in turn, so that one's backlog does not hold up another's
    /// alarm. True if none has any left.
    async fn fill(&mut self) -> bool {
        let mut idle = 0;
        while idle < self.publishers.len() && self.has_room() {
            let publisher = &mut self.publishers[self.turn];
            let is_ready = publisher.prepare().await;
            self.is_clearing = is_ready && publisher.sends_alone() && !self.flights.is_empty();
            if self.is_clearing {
                return false;
            }
            if is_ready {
                self.send();
                idle = 0;
            } else {
                idle += 1;
            }
            self.turn = (self.turn + 1) % self.publishers.len();
        }
        idle == self.publishers.len()
    }

    fn send(&mut self) {
        let publisher = &mut self.publishers[self.turn];
        let wants_acknowledgement = publisher.wants_acknowledgements();
        let retain = publisher.retains();
        let (message, sent) = publisher.take();
        let mut packet_id = None;
        if let Some(message) = message {
            if wants_acknowledgement {
                self.last_id = self.last_id % (mqtt::STATUS_PACKET_ID - 1) + 1;
                packet_id = Some(self.last_id);
            }
            self.connection.output.publish(&message.topic, &message.draft.body, packet_id, retain);
            self.pacer.spend(message.topic.len() + message.draft.body.len());
        }
        if self.flights.is_empty() {
            self.awaited_since = Instant::now();
        }
        self.flights.push_back(Flight { publisher: self.turn, packet_id, answer: None, sent });
    }

    fn take_answers(&mut self) -> Result<(), Error> {
        while let Some(packet) = self.connection.receive()? {
            if let Incoming::PubAck(id, reason) = packet
                && let Some(flight) = self.flights.iter_mut().find(|flight| flight.packet_id == Some(id))
            {
                flight.answer = Some(reason);
            }
        }
        Ok(())
    }

    /// Tells the sinks, in the order of sending, what became of their messages.
    fn settle(&mut self) {
        while let Some(flight) = self.flights.front() {
            let outcome = match flight.answer {
                Some(reason) => Outcome::of_acknowledgement(reason),
                None if flight.packet_id.is_none() && self.connection.is_flushed() => {
                    Outcome::Accepted { has_subscribers: true }
                }
                None => break,
            };
            self.publishers[flight.publisher].settle(&flight.sent, outcome);
            self.flights.pop_front();
            self.awaited_since = Instant::now();
            self.is_overdue = false;
        }
        for publisher in self.publishers.iter_mut() {
            publisher.report();
        }
    }

    fn answer_due_at(&self) -> Option<Instant> {
        if self.flights.is_empty() && self.window() > 0 {
            return None;
        }
        let patience = self.connection.patience();
        Some(self.awaited_since + if self.is_overdue { patience } else { patience.min(OVERDUE) })
    }

    /// A throttling broker may discard a message and still answer pings.
    fn check_answers(&mut self) -> Result<(), Error> {
        if self.answer_due_at().is_none_or(|time| time > Instant::now()) {
            return Ok(());
        }
        let patience = self.connection.patience();
        if self.awaited_since.elapsed() >= patience {
            return Err(Error::Unacknowledged(patience));
        }
        self.is_overdue = true;
        for publisher in self.publishers.iter_mut().filter(|publisher| !publisher.is_drained()) {
            publisher.failing(format_args!(
                "the broker has acknowledged nothing for {}",
                format_duration(OVERDUE)
            ));
        }
        Ok(())
    }

    /// Deals with the connection's end, which is also how many brokers refuse a message.
    fn end(mut self, error: &Error, dialer: &mut Dialer) {
        self.settle();
        let outcome = Outcome::of_ending(error);
        let (Some(oldest), Some(outcome)) = (self.flights.front(), outcome) else {
            let cause = dialer.lost(error);
            for publisher in self.publishers.iter_mut() {
                publisher.disconnected(&cause);
                publisher.go_back();
            }
            return;
        };
        let publisher = &mut self.publishers[oldest.publisher];
        let unanswered = publisher.describe(&oldest.sent);
        if oldest.sent.is_alone {
            dialer.lost_over_a_message();
            publisher.failing(format_args!("{error}, leaving {unanswered} unanswered"));
            return publisher.settle(&oldest.sent, outcome);
        }
        // Acknowledgements may have been lost with the connection, so any of them can be the one.
        let cause = format!("{}, leaving {unanswered} unanswered", dialer.lost(error));
        for flight in &self.flights {
            let publisher = &mut self.publishers[flight.publisher];
            publisher.suspect(&flight.sent);
            publisher.failing(&cause);
            publisher.go_back();
        }
    }
}

async fn any_rows(publishers: &mut [Publisher]) {
    let mut waits: Vec<_> = publishers.iter_mut().map(|publisher| Box::pin(publisher.wait())).collect();
    poll_fn(|context| {
        let is_ready = waits.iter_mut().any(|wait| wait.as_mut().poll(context).is_ready());
        if is_ready { Poll::Ready(()) } else { Poll::Pending }
    })
    .await
}
