//! One MQTT sink: its topics, its messages, and what the broker's answers mean for its rows.

use std::fmt::Display;
use std::future::pending;
use std::time::Duration;

use tokio::time::Instant;

use super::config::MqttTarget;
use super::denials::{Denials, key_of};
use crate::codecs::{as_text, column};
use crate::connectors::mqtt::client::{Error, Grant, PACKET_OVERHEAD_BYTES, Reason};
use crate::connectors::mqtt::topic::{Piece, Template, write_level};
use crate::link::net::Backoff;
use crate::link::sending::packer::{Packed, Packer, Route};
use crate::link::sending::triage::{Refusal, Triage};
use crate::link::sending::{MAX_TOPIC_BYTES, note_accepted};
use crate::link::{Feed, LinkKind, Reporter, Reporters};
use crate::record::Record;

/// Going back reads the backlog again, so the wait for it grows by this much for each row.
const REST_PER_PASSED_ROW: Duration = Duration::from_micros(200);
const LONGEST_EXTRA_REST: Duration = Duration::from_secs(600);

/// What a sink needs to know again once a message is answered.
pub struct Sent {
    topic: String,
    /// Zero if a round made no message, and there is only its position to accept.
    rows: usize,
    bytes: usize,
    /// The last row of its round.
    round_end: u64,
    ends_round: bool,
    /// Its one row is at `round_end`.
    is_single_row_round: bool,
    /// Nothing else is in flight on the connection, so even a hang-up is an answer to it.
    pub is_alone: bool,
}

/// What became of a message.
pub enum Outcome {
    Accepted {
        has_subscribers: bool,
    },
    /// The fault may lie with its rows, or one of them.
    Refused {
        refusal: Refusal,
        may_be_too_large: bool,
        cause: String,
    },
    /// The fault lies with permissions or a quota, so its rows are kept.
    Denied(Reason),
}

impl Outcome {
    pub fn of_acknowledgement(reason: Reason) -> Outcome {
        if reason.is_success() {
            Outcome::Accepted { has_subscribers: reason != Reason::NO_SUBSCRIBERS }
        } else if reason.blames_message() {
            let may_be_too_large = reason == Reason::TOO_LARGE;
            Outcome::Refused { refusal: Refusal::Specific, may_be_too_large, cause: reason.to_string() }
        } else if reason.is_vague() {
            Outcome::Refused { refusal: Refusal::General, may_be_too_large: true, cause: reason.to_string() }
        } else {
            Outcome::Denied(reason)
        }
    }

    /// `None` if no message can have caused the connection's end.
    pub fn of_ending(error: &Error) -> Option<Outcome> {
        let refusal = match *error {
            Error::Disconnected(reason) if reason.is_vague() => Refusal::HangUp,
            Error::Disconnected(reason)
                if reason.blames_message() || reason.is_quota() || reason.is_unauthorised() =>
            {
                return Some(Outcome::of_acknowledgement(reason));
            }
            Error::Unacknowledged(_) => Refusal::Silence,
            _ if error.is_closed() => Refusal::HangUp,
            _ => return None,
        };
        Some(Outcome::Refused { refusal, may_be_too_large: true, cause: error.to_string() })
    }
}

/// A round of the packer that is not yet all sent.
#[derive(Clone, Copy)]
struct Round {
    next_message: usize,
    last_row: u64,
    is_single_row: bool,
}

pub struct Publisher {
    name: String,
    target: MqttTarget,
    feed: Feed,
    reporter: Reporter,
    packer: Packer,
    round: Option<Round>,
    in_flight: usize,
    grant: Grant,
    triage: Triage,
    /// Up to this row, messages go alone, to find the one that is refused.
    alone_through: Option<u64>,
    /// Batches may not grow again before this row, or halving might never reach the one at fault.
    halving_before: u64,
    /// A message was refused, and the sink is yet to go back for it.
    has_refusal: bool,
    /// Until then it leaves a new connection to the other sinks.
    yields_until: Option<Instant>,
    denials: Denials,
    /// When to go back and offer the denied rows again.
    retry_at: Option<Instant>,
    passed_rows: u32,
    backoff: Backoff,
    /// Its messages have failed, so it takes an acceptance, not a mere connection, to be up again.
    is_failing: bool,
    /// Since the last report.
    rows_accepted: usize,
    rows_unheard: usize,
}

impl Publisher {
    pub fn new(target: MqttTarget, feed: Feed, gateway: &str, reporters: &Reporters) -> Publisher {
        let name = target.name.clone();
        let reporter = reporters.add(LinkKind::Sink, &name);
        Publisher {
            packer: Packer::new(gateway, &feed, &target.encoding, target.expires, &reporter),
            triage: Triage::new(&reporter),
            name,
            target,
            feed,
            reporter,
            round: None,
            in_flight: 0,
            grant: Grant::default(),
            alone_through: None,
            halving_before: 0,
            has_refusal: false,
            yields_until: None,
            denials: Denials::default(),
            retry_at: None,
            passed_rows: 0,
            backoff: Backoff::default(),
            is_failing: false,
            rows_accepted: 0,
            rows_unheard: 0,
        }
    }

    pub fn is_drained(&self) -> bool {
        self.feed.is_drained()
    }

    pub fn backlog_rows(&self) -> u64 {
        self.feed.backlog_rows()
    }

    /// `others_first` is how long a message that may end the connection waits for the other sinks.
    pub fn connected(&mut self, grant: Grant, others_first: Duration) {
        if grant.max_packet_bytes != self.grant.max_packet_bytes {
            let limit = grant.max_packet_bytes.map_or(usize::MAX, |bytes| bytes as usize);
            self.packer.max_packet_bytes = limit.saturating_sub(PACKET_OVERHEAD_BYTES);
            self.go_back();
        }
        self.grant = grant;
        self.yields_until = self.sends_alone().then(|| Instant::now() + others_first);
        if self.is_qos_forbidden() {
            return self.reporter.down(
                "the broker allows only QoS 0, which may lose rows, so they are kept; to send them, set `qos = 0`",
            );
        }
        if self.target.retain && grant.forbids_retain {
            self.reporter.problem(
                "retain_refused",
                1,
                "the broker retains nothing, so rows go without `retain`",
            );
        }
        if !self.is_failing || self.feed.is_drained() {
            self.reporter.up();
        }
    }

    pub fn disconnected(&self, cause: impl Display) {
        self.reporter.down(cause);
    }

    /// Its messages fail, whatever becomes of the connection.
    pub fn failing(&mut self, cause: impl Display) {
        self.is_failing = true;
        self.reporter.down(cause);
    }

    /// Sends messages alone until the rows of `sent` have gone.
    pub fn suspect(&mut self, sent: &Sent) {
        self.alone_through = self.alone_through.max(Some(sent.round_end));
    }

    /// Goes back to the first row that the broker has not accepted. Nothing is in flight afterwards.
    pub fn go_back(&mut self) {
        self.round = None;
        self.in_flight = 0;
        self.triage.rewind(&mut self.feed);
        // With a suspect the feed stays beyond the denied rows, so they must stay denied.
        if !self.triage.has_suspect() {
            self.denials.restart();
            self.has_refusal = false;
            self.retry_at = None;
            self.passed_rows = 0;
        }
    }

    pub fn sends_alone(&self) -> bool {
        self.alone_through.is_some() || self.triage.has_suspect()
    }

    pub fn wants_acknowledgements(&self) -> bool {
        self.target.qos > 0
    }

    pub fn retains(&self) -> bool {
        self.target.retain && !self.grant.forbids_retain
    }

    fn is_qos_forbidden(&self) -> bool {
        self.wants_acknowledgements() && self.grant.forbids_qos_1
    }

    /// When it may have something to send though no new row comes.
    pub fn wake_at(&self) -> Option<Instant> {
        if self.is_qos_forbidden() || self.in_flight > 0 {
            return None;
        }
        self.rests_until().or(self.go_back_at())
    }

    fn rests_until(&self) -> Option<Instant> {
        self.triage.busy_until().max(self.yields_until.filter(|time| *time > Instant::now()))
    }

    fn go_back_at(&self) -> Option<Instant> {
        if self.triage.has_suspect() {
            return None;
        }
        Some(self.retry_at? + (REST_PER_PASSED_ROW * self.passed_rows).min(LONGEST_EXTRA_REST))
    }

    fn is_time_to_go_back(&self) -> bool {
        self.go_back_at().is_some_and(|time| time <= Instant::now())
    }

    /// Messages have waited, as through an outage, and must be packed again without their expired rows.
    fn has_stale_round(&self) -> bool {
        self.round.is_some() && self.packer.is_stale()
    }

    /// It packs no more rows for now.
    fn is_held(&self) -> bool {
        let awaits_last_answers = self.in_flight > 0 && (self.is_time_to_go_back() || self.has_stale_round());
        self.is_qos_forbidden()
            || self.rests_until().is_some()
            || self.denials.is_full()
            || awaits_last_answers
    }

    /// Waits until [`Publisher::prepare`] may succeed, apart from [`Publisher::wake_at`].
    pub async fn wait(&mut self) {
        if self.is_held() {
            pending().await
        } else if self.round.is_none() && !self.is_time_to_go_back() {
            self.feed.wait().await;
        }
    }

    /// Packs more rows if need be, and says whether [`Publisher::take`] has anything.
    pub async fn prepare(&mut self) -> bool {
        if self.is_qos_forbidden() || self.rests_until().is_some() {
            return false;
        }
        let is_stale = self.has_stale_round();
        if is_stale && self.in_flight > 0 {
            return false;
        }
        if self.in_flight == 0 && (is_stale || self.is_time_to_go_back()) {
            self.go_back();
        }
        if self.round.is_none() && !self.is_held() {
            let is_single_row = self.packer.packs_single_rows();
            self.round = self.pack().await.map(|last_row| Round { next_message: 0, last_row, is_single_row });
        }
        self.round.is_some()
    }

    async fn pack(&mut self) -> Option<u64> {
        let route = |position, record: &Record, topic: &mut String| {
            write_topic(&self.target.topic, record, topic);
            if topic.len() > MAX_TOPIC_BYTES {
                Route::SetAside("its topic is too long")
            } else if self.denials.should_send(position, key_of(topic)) {
                Route::Send
            } else {
                self.passed_rows = self.passed_rows.saturating_add(1);
                Route::Pass
            }
        };
        if self.triage.is_probing() {
            self.packer.probe(&mut self.feed, route).await
        } else {
            self.packer.round(&mut self.feed, route).await
        }
    }

    /// The next message, unless the prepared rows needed none.
    pub fn take(&mut self) -> (Option<&Packed>, Sent) {
        let round = self.round.take().expect("a round is prepared");
        let next_message = round.next_message + 1;
        if next_message < self.packer.messages.len() {
            self.round = Some(Round { next_message, ..round });
        }
        self.in_flight += 1;
        let message = self.packer.messages.get(round.next_message);
        let sent = Sent {
            topic: message.map(|message| message.topic.clone()).unwrap_or_default(),
            rows: message.map_or(0, |message| message.draft.rows),
            bytes: message.map_or(0, |message| message.draft.body.len()),
            round_end: round.last_row,
            ends_round: self.round.is_none(),
            is_single_row_round: round.is_single_row,
            is_alone: self.sends_alone(),
        };
        (message, sent)
    }

    /// For errors.
    pub fn describe(&self, sent: &Sent) -> String {
        format!("{}'s message of {} bytes for {}", self.name, sent.bytes, sent.topic)
    }

    /// Takes the outcome of the oldest message.
    pub fn settle(&mut self, sent: &Sent, outcome: Outcome) {
        self.in_flight -= 1;
        if self.triage.is_probing() {
            let is_accepted = sent.rows > 0 && matches!(outcome, Outcome::Accepted { .. });
            return self.triage.probed(is_accepted, &mut self.feed);
        }
        match outcome {
            Outcome::Accepted { .. } if sent.rows == 0 => self.triage.dismiss(),
            Outcome::Accepted { has_subscribers } => self.accepted(sent, has_subscribers),
            Outcome::Refused { refusal, may_be_too_large, cause } => {
                let cause = format!("{cause}, at {}", self.describe(sent));
                if sent.is_alone && sent.is_single_row_round {
                    return self.refused_alone(sent.round_end, refusal, cause);
                }
                self.refused(sent, refusal, may_be_too_large, &cause);
            }
            Outcome::Denied(reason) => self.denied(sent, reason),
        }
        if sent.ends_round {
            self.settle_through(sent.round_end);
        }
    }

    fn settle_through(&mut self, position: u64) {
        if self.denials.settle(position) {
            self.feed.accept(position);
        }
    }

    fn accepted(&mut self, sent: &Sent, has_subscribers: bool) {
        self.triage.accepted();
        self.rows_accepted += sent.rows;
        if !has_subscribers {
            self.rows_unheard += sent.rows;
        }
        self.is_failing &= self.denials.any();
        if self.has_refusal {
            return;
        }
        if sent.round_end >= self.halving_before {
            self.packer.passed();
        }
        if sent.is_alone {
            self.alone_through.take_if(|last| *last <= sent.round_end);
        }
    }

    fn refused_alone(&mut self, position: u64, refusal: Refusal, cause: String) {
        self.packer.split(1, false);
        let Some(through) = self.triage.refused(position, refusal, cause, &mut self.feed) else {
            self.is_failing = true;
            return;
        };
        self.settle_through(through);
        self.is_failing &= self.denials.any();
        if !self.is_failing {
            self.reporter.up();
        }
    }

    /// Of a message that may have several rows, or others behind it.
    fn refused(&mut self, sent: &Sent, refusal: Refusal, may_be_too_large: bool, cause: &str) {
        let blames_one_row = sent.rows == 1 && refusal == Refusal::Specific;
        // After a denial the sink will go back, and meet the row again.
        if blames_one_row && !self.denials.any() && self.triage.try_set_aside(cause) {
            return;
        }
        // Whatever follows the first refused message on its topic is sent again, so let that be little.
        if !self.has_refusal {
            self.has_refusal = true;
            self.halving_before = sent.round_end + 1;
            self.suspect(sent);
        }
        self.packer.split(sent.rows, may_be_too_large);
        self.denials.deny(key_of(&sent.topic));
        self.retry_at = Some(Instant::now());
    }

    fn denied(&mut self, sent: &Sent, reason: Reason) {
        self.triage.dismiss();
        self.reporter.count("denied", 1);
        let topic = &sent.topic;
        self.failing(format_args!("the broker denied the publish to {topic}: {reason}; its rows are kept"));
        // A message that is larger than the whole quota would never pass.
        if reason.is_quota() {
            self.packer.split(sent.rows, true);
        }
        self.denials.deny(key_of(topic));
        self.retry_at.get_or_insert_with(|| self.backoff.failed());
    }

    /// Counts once for many messages.
    pub fn report(&mut self) {
        match std::mem::take(&mut self.rows_accepted) {
            0 => {}
            rows if self.is_failing => self.reporter.count("rows_sent", rows as u64),
            rows => {
                self.backoff.succeeded();
                note_accepted(&self.reporter, rows);
            }
        }
        if let rows @ 1.. = std::mem::take(&mut self.rows_unheard) {
            self.reporter.count("no_subscribers", rows as u64);
        }
    }
}

fn write_topic(template: &Template, record: &Record, topic: &mut String) {
    for piece in &template.0 {
        match piece {
            Piece::Text(text) => topic.push_str(text),
            Piece::Stream => write_level(record.stream, topic),
            Piece::Column(name) => write_level(&as_text(column(record.values, name).unwrap_or("")), topic),
        }
    }
}
