//! A broker's input connection: subscribes, hands messages over, and acknowledges them once they
//! are committed.

pub mod config;
mod confirmation;
mod stall;
mod subscriptions;

use std::sync::Arc;
use std::time::Duration;

use tokio::select;
use tokio::sync::watch;
use tokio::time::Instant;
use weir_engine::units::{format_duration, format_size};

use self::config::BrokerSources;
use self::confirmation::Confirmation;
use self::stall::StallDetector;
use self::subscriptions::Subscriptions;
use super::client as mqtt;
use super::client::{Connection, Dialer, Error, Grant, Incoming, Publish, Reason};
use super::config::{Broker, Version};
use crate::link::recent::RecentMessages;
use crate::link::{
    BrokerInput, Endpoint, Link, LinkContext, LinkKind, Message, Receipt, Reporter, Session, SessionId, Task,
    TopicIndex, net,
};

/// On a busy connection, how long input gathers between reads.
const LINGER: Duration = Duration::from_millis(10);
/// A read this large means that more is waiting.
const BACKLOG_BYTES: usize = 16 << 10;
/// With a smaller window, lingering would limit the rate.
const LINGER_WINDOW: u16 = 1000;
/// Acknowledgements for every packet id there is.
const MAX_QUEUED_BYTES: usize = 4 << 16;

impl Link for BrokerSources {
    fn name(&self) -> String {
        format!("input from broker {}", self.broker.name)
    }

    fn memory_bytes(&self) -> u64 {
        let recent_bytes = RecentMessages::memory_bytes(self.broker.window(Version::V5)) as u64;
        mqtt::memory_bytes(&self.broker, self.max_payload_bytes(), MAX_QUEUED_BYTES / 2) + recent_bytes
    }

    fn endpoints(&self) -> Vec<Endpoint> {
        vec![Endpoint {
            kind: LinkKind::Broker,
            name: self.broker.name.clone(),
            address: self.broker.address(),
            streams: self.sources.iter().map(|source| source.name.clone()).collect(),
        }]
    }

    fn session(&self) -> Option<SessionId> {
        let Broker { name, host, client_id, .. } = self.broker.clone();
        Some(SessionId { broker: name, host, client_id })
    }

    /// It takes other sources without reconnecting.
    fn can_become(&self, new: &dyn Link) -> bool {
        let new: Option<&BrokerSources> = new.as_any().downcast_ref();
        new.is_some_and(|new| {
            self.broker == new.broker && self.max_payload_bytes() == new.max_payload_bytes()
        })
    }

    fn run(self: Arc<Self>, context: LinkContext) -> Task {
        Box::pin(run(self, context))
    }
}

type Updates = watch::Receiver<Arc<dyn Link>>;

fn latest(updates: &mut Updates) -> BrokerSources {
    let link = updates.borrow_and_update().clone();
    link.as_ref().as_any().downcast_ref().cloned().expect("an input can only become an input")
}

async fn run(input: Arc<BrokerSources>, context: LinkContext) {
    let LinkContext { input_queue, reporters, subscribed, mut updates, stop_reading: stop, .. } = context;
    let mut pipeline = BrokerInput { input_queue, broker: input.broker.name.as_str().into(), subscribed };
    let reporter = reporters.add(LinkKind::Broker, &input.broker.name);
    let mut dialer = Dialer::new(&input.broker, Some(input.max_payload_bytes()));
    loop {
        let mut connection = select! {
            biased;
            () = stop.requested() => return,
            dialed = async { dialer.rest().await; dialer.dial().await } => match dialed {
                Ok(connection) => connection,
                Err(cause) => {
                    reporter.down(cause);
                    continue;
                }
            },
        };
        let window = input.broker.window(connection.version);
        if connection.version == Version::V311
            && input.broker.window.is_none()
            && !input.broker.ack_on_receipt
        {
            tracing::warn!(
                "broker {}: MQTT 3.1.1 forces a commit every {} messages; to spare the disk, raise the \
                 broker's limit of messages in flight, and `window` to match",
                input.broker.name,
                window / 2
            );
        }
        check_session(&input.broker, &connection.grant, !pipeline.subscribed.is_empty(), &reporter);
        if !connection.grant.session_present {
            pipeline.subscribed.clear();
        }
        let session = pipeline.connected(connection.grant.session_present, window);
        let input = latest(&mut updates);
        let subscriptions =
            Subscriptions::start(&input.sources, &pipeline.subscribed, &mut connection, &reporter);
        let mut link = Receiver {
            index: input.index(),
            input,
            reporter: &reporter,
            stalls: StallDetector::new(connection.round_trip, session.commit_threshold(), Instant::now()),
            confirmation: Confirmation::new(Instant::now()),
            has_warned_of_cap: false,
            session,
            connection,
            subscriptions,
        };
        let outcome = select! {
            biased;
            () = stop.requested() => Ok(()),
            Err(cause) = link.serve(&mut updates, &mut pipeline.subscribed, window >= LINGER_WINDOW) => Err(cause),
        };
        match outcome {
            Ok(()) => return link.finish().await,
            Err(cause) => reporter.down(dialer.lost(&cause)),
        }
        if link.subscriptions.is_answered() {
            pipeline.subscribed = link.subscriptions.granted();
        }
    }
}

/// Reports a session that the broker has lost, or will keep for less long than we asked.
fn check_session(broker: &Broker, grant: &Grant, had_session: bool, reporter: &Reporter) {
    if broker.session_expiry.is_zero() {
        return;
    }
    if had_session && !grant.session_present {
        let id = &broker.client_id;
        let detail = format_args!(
            "the broker has no session for `{id}` any more, so what was published while we were away is lost; \
             check its persistence, and `session_expiry`"
        );
        reporter.problem("sessions_lost", 1, detail);
    }
    match grant.session_expiry {
        Some(Duration::ZERO) => {
            let detail = "the broker keeps no session, so a crash or an outage loses messages";
            reporter.problem("sessions_refused", 1, detail);
        }
        Some(expiry) if expiry < broker.session_expiry => {
            reporter.count("sessions_shortened", 1);
            let expiry = format_duration(expiry);
            tracing::warn!("broker {}: it keeps our messages for only {expiry} of an outage", broker.name);
        }
        _ => {}
    }
}

struct Receiver<'a> {
    input: BrokerSources,
    index: TopicIndex,
    reporter: &'a Reporter,
    session: Session,
    connection: Connection,
    subscriptions: Subscriptions,
    stalls: StallDetector,
    confirmation: Confirmation,
    has_warned_of_cap: bool,
}

impl Receiver<'_> {
    /// Runs until the connection fails. `memos` keeps what was granted before a change, in case it fails midway.
    async fn serve(
        &mut self,
        updates: &mut Updates,
        memos: &mut Vec<String>,
        may_linger: bool,
    ) -> Result<(), Error> {
        let mut last_read = Instant::now();
        self.note_if_subscribed();
        self.take_packets().await?;
        loop {
            self.confirm();
            let retry_at = self.subscriptions.retry_at();
            let stall_at = self.stalls.deadline();
            let read_bytes = select! {
                biased;
                receipt = self.session.receipt() => self.obey(receipt).map(|()| 0)?,
                () = net::sleep_until(retry_at) => {
                    self.subscriptions.retry(&mut self.connection, self.reporter);
                    0
                }
                Ok(()) = updates.changed(), if self.subscriptions.is_answered() => {
                    self.input = latest(updates);
                    self.index = self.input.index();
                    *memos = self.subscriptions.granted();
                    self.subscriptions = Subscriptions::start(&self.input.sources, memos, &mut self.connection, self.reporter);
                    self.note_if_subscribed();
                    0
                }
                read = self.connection.exchange() => read?,
                () = net::sleep_until(stall_at) => {
                    self.stalls.commit_requested();
                    self.reporter.count("forced_commits", 1);
                    drop(self.session.force_commit());
                    0
                }
                () = net::sleep_until(self.confirmation.deadline()) => 0,
            };
            if read_bytes == 0 {
                continue;
            }
            let is_busy = last_read.elapsed() < LINGER && read_bytes < BACKLOG_BYTES;
            self.take_packets().await?;
            if may_linger && is_busy && self.stalls.cap().is_none() && self.connection.is_flushed() {
                self.connection.linger(LINGER).await;
            }
            last_read = Instant::now();
        }
    }

    async fn finish(mut self) {
        for packet_id in self.session.settle().await {
            self.connection.output.acknowledge(packet_id);
        }
        self.connection.close().await;
    }

    fn obey(&mut self, receipt: Receipt) -> Result<(), Error> {
        let Receipt::Acknowledge(packet_ids) = receipt else {
            return Err(Error::other("a commit failed, so the broker has to send its messages again"));
        };
        if packet_ids.len() >= self.session.commit_threshold() as usize {
            self.reporter.count("forced_commits", 1);
        }
        self.stalls.acknowledged(packet_ids.len(), Instant::now());
        self.confirmation.acknowledged(packet_ids.len(), Instant::now());
        for packet_id in packet_ids {
            self.acknowledge(packet_id)?;
        }
        Ok(())
    }

    /// Asks whether the broker has our acknowledgements, and tells the pipeline once it has.
    fn confirm(&mut self) {
        if let Some(unconfirmed) = self.confirmation.take_answer(|ping| self.connection.is_answered(ping)) {
            self.session.confirmed(unconfirmed);
        }
        if self.confirmation.wants_ping(Instant::now()) {
            self.confirmation.pinged(self.connection.ping());
        }
    }

    fn warn_of_cap(&mut self) {
        if let Some(cap) = self.stalls.cap()
            && !self.has_warned_of_cap
        {
            self.has_warned_of_cap = true;
            tracing::warn!(
                "broker {}: it sends only {cap} messages unacknowledged, which forces a commit for every {cap}; \
                 to spare the disk, raise its limit of messages in flight",
                self.input.broker.name
            );
        }
    }

    fn acknowledge(&mut self, packet_id: u16) -> Result<(), Error> {
        self.connection.output.acknowledge(packet_id);
        if self.connection.output.queued_bytes() > MAX_QUEUED_BYTES {
            return Err(Error::other("the broker does not read our acknowledgements"));
        }
        Ok(())
    }

    async fn take_packets(&mut self) -> Result<(), Error> {
        let mut messages = 0;
        let now = Instant::now();
        while let Some(packet) = self.connection.receive()? {
            match packet {
                Incoming::Publish(publish) => {
                    self.hand_over(&publish, now).await?;
                    messages += 1;
                }
                Incoming::SubAck(packet_id, reason) => self.note_answer(packet_id, reason),
                _ => {}
            }
        }
        if messages > 0 {
            self.reporter.count("messages", messages);
            self.reporter.reading();
            self.warn_of_cap();
            // A flood must not hold up the polls, which share this thread.
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// A message that nobody wants still goes by way of the pipeline, emptied, because
    /// acknowledgements must keep their order.
    async fn hand_over(&mut self, publish: &Publish, now: Instant) -> Result<(), Error> {
        let topic = publish.topic();
        let acks_now = self.input.broker.ack_on_receipt;
        let message = Message {
            topic,
            payload: if self.is_wanted(publish, topic) { publish.payload() } else { &[] },
            packet_id: publish.packet_id.filter(|_| !acks_now),
            qos: publish.packet_id.is_some().into(),
            dup: publish.dup,
            retain: publish.retain,
        };
        while !self.session.try_message(message) {
            select! {
                receipt = self.session.receipt() => self.obey(receipt)?,
                () = self.session.message(message) => break,
            }
        }
        let Some(packet_id) = publish.packet_id else { return Ok(()) };
        if acks_now {
            return self.acknowledge(packet_id);
        }
        self.stalls.received(now);
        self.confirmation.received(packet_id, publish.dup, now);
        Ok(())
    }

    fn is_wanted(&mut self, publish: &Publish, topic: &str) -> bool {
        let mut is_matched = false;
        let mut is_wanted = false;
        let candidates = self.index.candidates(topic).iter().map(|index| &self.input.sources[*index]);
        for source in candidates.filter(|source| source.receives(topic)) {
            is_matched = true;
            if publish.retain && !source.retained {
                self.reporter.count("retained_skipped", 1);
            } else if publish.is_skipped || publish.size > source.max_message_bytes {
                let name = &source.name;
                let size = publish.size;
                let limit = format_size(source.max_message_bytes as u64);
                let detail = format_args!(
                    "skipped a message of {size} bytes, over {name}'s `max_message` of {limit}, on {topic}"
                );
                self.reporter.problem("oversized", 1, detail);
            } else {
                is_wanted = true;
            }
        }
        if !is_matched {
            self.reporter.count("unmatched", 1);
        }
        is_wanted
    }

    fn note_answer(&mut self, packet_id: u16, reason: Reason) {
        self.subscriptions.answered(packet_id, reason, self.reporter);
        self.note_if_subscribed();
    }

    fn note_if_subscribed(&self) {
        if self.subscriptions.is_answered() {
            self.session.subscribed(self.subscriptions.granted());
            if self.subscriptions.retry_at().is_none() {
                self.reporter.up();
            }
        }
    }
}
