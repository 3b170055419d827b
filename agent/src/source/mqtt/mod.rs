//! A broker's input connection: subscribes, hands messages over, and acknowledges them once they
//! are committed.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::select;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::config::{Input, MqttSource, Version};
use crate::model::link::{BrokerInput, LinkKind, Message, Receipt, Reporter, Reporters, Session, Stop};
use crate::model::units::format_size;
use crate::net;
use crate::net::mqtt::{self, Connection, Dialer, Incoming, Publish, Reason};

/// On a busy connection, how long input gathers between reads.
const LINGER: Duration = Duration::from_millis(10);
/// A read this large means that more is waiting.
const BACKLOG_BYTES: usize = 16 << 10;
/// With a smaller window, lingering would limit the rate.
const LINGER_WINDOW: u16 = 1000;
/// Acknowledgements for every packet id there is.
const MAX_QUEUED_BYTES: usize = 4 << 16;
const RESUBSCRIBE_PAUSE: Duration = Duration::from_secs(30);

fn max_payload_bytes(input: &Input) -> usize {
    input.sources.iter().map(|source| source.max_message_bytes).max().unwrap_or(0)
}

pub fn memory_bytes(input: &Input) -> u64 {
    mqtt::memory_bytes(&input.broker, max_payload_bytes(input), MAX_QUEUED_BYTES / 2)
}

/// Whether the two differ only in what one connection can change.
pub fn shares_connection(old: &Input, new: &Input) -> bool {
    old.broker == new.broker && max_payload_bytes(old) == max_payload_bytes(new)
}

/// A reload may send other sources through `inputs`.
pub async fn run(
    mut inputs: watch::Receiver<Input>,
    mut pipeline: BrokerInput,
    reporters: Reporters,
    stop: Stop,
) {
    let input = inputs.borrow().clone();
    let reporter = reporters.add(LinkKind::BrokerInput, &input.broker.name);
    let mut dialer = Dialer::new(&input.broker, Some(max_payload_bytes(&input)));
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
        let session = pipeline.connected(connection.grant.session_present, window);
        let input = inputs.borrow_and_update().clone();
        let memos = if connection.grant.session_present { &pipeline.subscribed[..] } else { &[] };
        let subscriptions = Subscriptions::start(&input.sources, memos, &mut connection);
        let mut link = Link { input, reporter: &reporter, session, connection, subscriptions };
        let outcome = select! {
            biased;
            () = stop.requested() => Ok(()),
            Err(cause) = link.serve(&mut inputs, &mut pipeline.subscribed, window >= LINGER_WINDOW) => Err(cause),
        };
        match outcome {
            Ok(()) => return link.finish().await,
            Err(cause) => reporter.down(dialer.lost(cause)),
        }
        if link.subscriptions.is_answered() {
            pipeline.subscribed = link.subscriptions.granted();
        }
    }
}

struct Link<'a> {
    input: Input,
    reporter: &'a Reporter,
    session: Session,
    connection: Connection,
    subscriptions: Subscriptions,
}

impl Link<'_> {
    /// Runs until the connection fails. `memos` keeps what was granted before a change, in case it fails midway.
    async fn serve(
        &mut self,
        inputs: &mut watch::Receiver<Input>,
        memos: &mut Vec<String>,
        may_linger: bool,
    ) -> Result<(), String> {
        let mut last_read = Instant::now();
        self.note_if_subscribed();
        self.take_packets().await?;
        loop {
            let retry_at = self.subscriptions.retry_at;
            let read_bytes = select! {
                biased;
                receipt = self.session.receipt() => self.obey(receipt).map(|()| 0)?,
                () = net::sleep_until(retry_at) => {
                    self.subscriptions.retry(&mut self.connection);
                    0
                }
                Ok(()) = inputs.changed(), if self.subscriptions.is_answered() => {
                    self.input = inputs.borrow_and_update().clone();
                    *memos = self.subscriptions.granted();
                    self.subscriptions = Subscriptions::start(&self.input.sources, memos, &mut self.connection);
                    self.note_if_subscribed();
                    0
                }
                read = self.connection.exchange() => read?,
            };
            if read_bytes == 0 {
                continue;
            }
            let is_busy = last_read.elapsed() < LINGER && read_bytes < BACKLOG_BYTES;
            self.take_packets().await?;
            if may_linger && is_busy && self.connection.is_flushed() {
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

    fn obey(&mut self, receipt: Receipt) -> Result<(), String> {
        let Receipt::Acknowledge(packet_ids) = receipt else {
            return Err("a commit failed, so the broker has to send its messages again".into());
        };
        packet_ids.into_iter().try_for_each(|packet_id| self.acknowledge(packet_id))
    }

    fn acknowledge(&mut self, packet_id: u16) -> Result<(), String> {
        self.connection.output.acknowledge(packet_id);
        match self.connection.output.queued_bytes() > MAX_QUEUED_BYTES {
            true => Err("the broker does not read our acknowledgements".into()),
            false => Ok(()),
        }
    }

    async fn take_packets(&mut self) -> Result<(), String> {
        let mut messages = 0;
        while let Some(packet) = self.connection.receive()? {
            match packet {
                Incoming::Publish(publish) => {
                    self.hand_over(&publish).await?;
                    messages += 1;
                }
                Incoming::SubAck(packet_id, reason) => self.note_answer(packet_id, reason),
                _ => {}
            }
        }
        if messages > 0 {
            self.reporter.count("messages", messages);
            self.reporter.reading();
            // A flood must not hold up the polls, which share this thread.
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// A message that nobody wants still goes by way of the pipeline, emptied, because
    /// acknowledgements must keep their order.
    async fn hand_over(&mut self, publish: &Publish) -> Result<(), String> {
        let (topic, acks_now) = (publish.topic(), self.input.broker.ack_on_receipt);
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
        publish.packet_id.filter(|_| acks_now).map_or(Ok(()), |packet_id| self.acknowledge(packet_id))
    }

    fn is_wanted(&self, publish: &Publish, topic: &str) -> bool {
        let (mut is_matched, mut is_wanted) = (false, false);
        for source in self.input.sources.iter().filter(|source| source.receives(topic)) {
            is_matched = true;
            if publish.retain && !source.retained {
                self.reporter.count("retained_skipped", 1);
            } else if publish.is_skipped || publish.size > source.max_message_bytes {
                let (name, size, limit) =
                    (&source.name, publish.size, format_size(source.max_message_bytes as u64));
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
        let all = &mut self.subscriptions.all;
        if let Some(subscription) = usize::from(packet_id).checked_sub(1).and_then(|index| all.get_mut(index))
        {
            subscription.answer = Some(reason.is_success());
            if !reason.is_success() {
                let cause =
                    format!("the broker refused the subscription to {}: {reason}", subscription.filter);
                self.reporter.count("subscriptions_refused", 1);
                self.reporter.down(cause);
                self.subscriptions.retry_at = Some(Instant::now() + RESUBSCRIBE_PAUSE);
            } else if reason == Reason::GRANTED_QOS_0 && subscription.qos > 0 {
                let filter = &subscription.filter;
                let detail = format_args!(
                    "the broker grants {filter} only QoS 0, so a crash or an outage loses messages"
                );
                self.reporter.problem("subscriptions_downgraded", 1, detail);
            }
        }
        self.note_if_subscribed();
    }

    fn note_if_subscribed(&self) {
        if self.subscriptions.is_answered() {
            self.session.subscribed(self.subscriptions.granted());
            if self.subscriptions.retry_at.is_none() {
                self.reporter.up();
            }
        }
    }
}

struct Subscription {
    filter: String,
    qos: u8,
    wants_retained: bool,
    answer: Option<bool>,
}

impl Subscription {
    /// How it is remembered between connections: its options, a space, and its filter.
    fn memo(&self) -> String {
        format!("{}{} {}", self.qos, if self.wants_retained { "r" } else { "" }, self.filter)
    }
}

/// Each has its position, from 1, as its packet id.
struct Subscriptions {
    all: Vec<Subscription>,
    retry_at: Option<Instant>,
}

impl Subscriptions {
    /// Subscribes even to what the session should have: that is harmless, and a crash may have
    /// come between a new session and its subscriptions.
    fn start(sources: &[MqttSource], memos: &[String], connection: &mut Connection) -> Self {
        let mut wanted = BTreeMap::<&str, (u8, bool)>::new();
        for source in sources {
            for filter in &source.filters {
                let (qos, retained) = wanted.entry(filter).or_default();
                (*qos, *retained) = (source.qos.max(*qos), *retained || source.retained);
            }
        }
        let former = memos.iter().filter_map(|memo| Some(memo.split_once(' ')?.1));
        for (filter, packet_id) in
            former.filter(|filter| !wanted.contains_key(filter)).zip(0x8000..mqtt::STATUS_PACKET_ID)
        {
            connection.output.unsubscribe(packet_id, filter);
        }
        let mut all = Vec::new();
        for ((filter, (qos, wants_retained)), packet_id) in wanted.into_iter().zip(1..0x8000) {
            let mut subscription = Subscription { filter: filter.into(), qos, wants_retained, answer: None };
            let is_renewal = memos.contains(&subscription.memo());
            // On 3.1.1 it would bring the retained messages again, to be counted twice.
            if is_renewal && wants_retained && connection.version == Version::V311 {
                subscription.answer = Some(true);
            } else {
                connection.output.subscribe(packet_id, filter, qos, is_renewal);
            }
            all.push(subscription);
        }
        Subscriptions { all, retry_at: None }
    }

    fn retry(&mut self, connection: &mut Connection) {
        self.retry_at = None;
        for (subscription, packet_id) in
            self.all.iter_mut().zip(1..).filter(|(one, _)| one.answer == Some(false))
        {
            subscription.answer = None;
            connection.output.subscribe(packet_id, &subscription.filter, subscription.qos, false);
        }
    }

    fn is_answered(&self) -> bool {
        self.all.iter().all(|subscription| subscription.answer.is_some())
    }

    fn granted(&self) -> Vec<String> {
        self.all
            .iter()
            .filter(|subscription| subscription.answer == Some(true))
            .map(Subscription::memo)
            .collect()
    }
}
