//! One MQTT sink: its topics, its messages, and what the broker's answers mean for its rows.

use std::future::pending;
use std::time::Duration;

use tokio::time::Instant;

use super::Outlet;
use super::denials::{Denials, key_of};
use crate::config::{MAX_TOPIC_BYTES, MqttTarget, Piece, Template};
use crate::model::link::{Feed, LinkKind, Record, Reporter, Reporters};
use crate::net::Backoff;
use crate::net::mqtt::Reason;
use crate::sink::format::{as_text, each_column};
use crate::sink::note_accepted;
use crate::sink::packer::{Packer, Route};

/// Going back reads the backlog again, so the wait for it grows by this much for each row.
const REST_PER_PASSED_ROW: Duration = Duration::from_micros(200);
const LONGEST_EXTRA_REST: Duration = Duration::from_secs(600);

/// What a sink needs to know again once a message is answered.
pub struct Receipt {
    topic: String,
    rows: usize,
    pub bytes: usize,
    /// The last row that is settled with it.
    through: Option<u64>,
}

pub struct Lane {
    pub name: String,
    pub target: MqttTarget,
    pub feed: Feed,
    pub reporter: Reporter,
    packer: Packer,
    /// The packer's next message, and the last row of its round.
    unsent: Option<(usize, u64)>,
    passed_rows: u32,
    in_flight: usize,
    denials: Denials,
    /// When to go back and offer the denied rows again.
    retry_at: Option<Instant>,
    backoff: Backoff,
    is_denied: bool,
    /// Since the last report.
    rows_accepted: usize,
    rows_unheard: usize,
}

impl Lane {
    pub fn new(Outlet { name, target, feed }: Outlet, gateway: &str, reporters: &Reporters) -> Lane {
        let reporter = reporters.add(LinkKind::Sink, &name);
        Lane {
            packer: Packer::new(gateway, &feed, &target.encoding, &reporter),
            name,
            target,
            feed,
            reporter,
            unsent: None,
            passed_rows: 0,
            in_flight: 0,
            denials: Denials::default(),
            retry_at: None,
            backoff: Backoff::default(),
            is_denied: false,
            rows_accepted: 0,
            rows_unheard: 0,
        }
    }

    pub fn connected(&mut self, max_packet_bytes: usize) {
        self.packer.max_packet_bytes = max_packet_bytes;
        if !self.is_denied {
            self.reporter.up();
        }
    }

    /// Goes back to the first row that the broker has not accepted.
    pub fn restart(&mut self) {
        self.denials.restart();
        self.feed.rewind();
        (self.unsent, self.retry_at, self.passed_rows, self.in_flight) = (None, None, 0, 0);
    }

    /// When it will have something to send though no new row comes.
    pub fn retry_at(&self) -> Option<Instant> {
        self.retry_at.filter(|_| self.in_flight == 0).map(|time| time + self.extra_rest())
    }

    /// It sends no more while too much is denied, or while it waits for its last answers to go back.
    fn is_held(&self) -> bool {
        self.denials.is_full() || self.in_flight > 0 && self.is_retry_due()
    }

    fn extra_rest(&self) -> Duration {
        (REST_PER_PASSED_ROW * self.passed_rows).min(LONGEST_EXTRA_REST)
    }

    fn is_retry_due(&self) -> bool {
        self.retry_at.is_some_and(|time| time + self.extra_rest() <= Instant::now())
    }

    pub async fn wait(&mut self) {
        match self.is_held() {
            true => pending().await,
            false => self.feed.wait().await,
        }
    }

    /// The next topic and payload. There is only a receipt if some rows needed no message.
    pub async fn next(&mut self) -> Option<(Option<(&str, &[u8])>, Receipt)> {
        if self.in_flight == 0 && self.is_retry_due() {
            self.restart();
        }
        let (index, last) = match self.unsent.take() {
            Some(unsent) => unsent,
            None => (0, self.pack().await?),
        };
        let message = self.packer.messages.get(index);
        self.unsent = (index + 1 < self.packer.messages.len()).then_some((index + 1, last));
        self.in_flight += 1;
        let receipt = Receipt {
            topic: message.map(|message| message.topic.clone()).unwrap_or_default(),
            rows: message.map_or(0, |message| message.draft.rows),
            bytes: message.map_or(0, |message| message.draft.body.len()),
            through: self.unsent.is_none().then_some(last),
        };
        Some((message.map(|message| (message.topic.as_str(), &message.draft.body[..])), receipt))
    }

    async fn pack(&mut self) -> Option<u64> {
        if self.is_held() {
            return None;
        }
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
        self.packer.round(&mut self.feed, route).await
    }

    /// Takes the answer to the oldest message. There is none for QoS 0.
    pub fn settle(&mut self, Receipt { topic, rows, bytes, through }: Receipt, answer: Option<Reason>) {
        self.in_flight -= 1;
        match answer.filter(|reason| !reason.is_success()) {
            None if rows == 0 => {}
            None => {
                self.packer.passed();
                self.rows_accepted += rows;
                self.rows_unheard += if answer == Some(Reason::NO_SUBSCRIBERS) { rows } else { 0 };
                self.is_denied &= self.denials.any();
            }
            Some(reason @ (Reason::TOO_LARGE | Reason::PAYLOAD_INVALID)) if rows > 1 => {
                self.packer.split(rows, reason == Reason::TOO_LARGE);
                self.denials.deny(key_of(&topic));
                self.retry_at = Some(Instant::now());
            }
            Some(reason @ (Reason::TOO_LARGE | Reason::TOPIC_INVALID | Reason::PAYLOAD_INVALID)) => {
                let detail = format_args!("set aside a message of {bytes} bytes for {topic}: {reason}");
                self.reporter.problem("set_aside", rows as u64, detail);
            }
            Some(reason) => {
                self.reporter.count("denied", 1);
                self.reporter.down(format_args!(
                    "the broker denied the publish to {topic}: {reason}; its rows are kept"
                ));
                self.denials.deny(key_of(&topic));
                self.is_denied = true;
                self.retry_at.get_or_insert_with(|| self.backoff.failed());
            }
        }
        if let Some(position) = through.filter(|position| self.denials.settle(*position)) {
            self.feed.accept(position);
        }
    }

    /// Counts once for many messages.
    pub fn report(&mut self) {
        match std::mem::take(&mut self.rows_accepted) {
            0 => {}
            rows if self.is_denied => self.reporter.count("rows_sent", rows as u64),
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
            Piece::Column(column) => {
                let mut value = "";
                each_column(record.values, |name, json| value = if name == **column { json } else { value });
                write_level(&as_text(value), topic);
            }
        }
    }
}

/// A value stays within its level, and never makes a topic for which a broker would hang up.
fn write_level(text: &str, topic: &mut String) {
    let is_noncharacter = |c: char| matches!(c, '\u{fdd0}'..='\u{fdef}') || u32::from(c) & 0xFFFE == 0xFFFE;
    for character in text.chars().take(MAX_TOPIC_BYTES + 1).chain(text.is_empty().then_some('_')) {
        let is_special = matches!(character, '/' | '+' | '#') || character == '$' && topic.is_empty();
        topic.push(if is_special || character.is_control() || is_noncharacter(character) {
            '_'
        } else {
            character
        });
    }
}
