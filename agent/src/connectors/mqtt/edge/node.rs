//! Which message an edge node sends next. It reads no clock and has no socket, so the crash simulation runs it.
//!
//! It reads its feed at two places. A session's births carry the newest values, so all rows that wait
//! are taken in first. They are then the *backlog*, which goes as historical whenever no *live* row waits.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::config::EdgeSink;
use super::devices::{Devices, EdgeDevice, Intake, SavedDevices};
use super::messages::{self, Message};
use super::reading::{MetricType, Reading, RowReader, Sample};
use super::replay::{Checkpoint, Replay};
use crate::codecs::sparkplug::proto::Metric;
use crate::link::expiry::{Expiry, Moment};
use crate::link::sending::omissions::{Omission, Omissions, TOO_LARGE};
use crate::link::{Feed, Reporter, SavedRecord};

/// Births disturb every host, so new devices and commands share one set of them in this time.
const BIRTH_PAUSE_MS: i64 = 1000;
/// Up to here a double holds every integer.
const EXACT_IN_DOUBLE: u64 = 1 << 53;

#[derive(Serialize, Deserialize)]
struct SavedNode<D> {
    bd_seq: u8,
    sink_digest: u32,
    devices: D,
}

pub enum Step {
    Send(Message),
    /// Work was done that gave no message.
    Again,
    /// Nothing goes before this time on the monotonic clock, though rows may wait.
    Pause(i64),
    /// Every row has gone. Unless more come, nothing goes before this time, if any.
    Idle(Option<i64>),
}

enum Phase {
    /// The session has had no birth.
    Unborn,
    /// Rows before this position have been searched for new metrics.
    BirthsWanted(u64),
    /// The last device that has had its birth, or an empty name.
    Births(String),
    Data,
}

pub struct Node<'a> {
    sink: &'a EdgeSink,
    feed: Feed,
    /// Where the feed stands.
    feed_position: u64,
    saved: SavedRecord,
    reporter: Reporter,
    omissions: Omissions,
    rows: RowReader<'a>,
    devices: Devices<'a>,
    replay: Replay,
    /// Of the present or the coming connection.
    bd_seq: u8,
    /// Of the last message.
    seq: u8,
    phase: Phase,
    born_at_ms: i64,
    /// The position of the first row whose values have not been taken in.
    live: u64,
    backlog: Range<u64>,
    /// For a payload and its topic together, where the broker has named a limit.
    max_packet_bytes: usize,
}

impl<'a> Node<'a> {
    /// The saved record has a new `bdSeq` afterwards. Commit it before connecting.
    pub fn new(sink: &'a EdgeSink, feed: Feed, saved: SavedRecord, reporter: &Reporter, now: Moment) -> Self {
        reporter.count("rows_sent", 0);
        reporter.count("set_aside", 0);
        reporter.count("rows_historical", 0);
        reporter.count("births", 0);
        let mut bd_seq = 0;
        let mut devices = SavedDevices::new();
        // Without its record a node learns its devices again from their rows.
        if let Ok(record) = postcard::from_bytes::<SavedNode<SavedDevices>>(&saved.get()) {
            bd_seq = record.bd_seq.wrapping_add(1);
            if record.sink_digest == sink.digest {
                devices = record.devices;
            }
        }
        let node = Node {
            sink,
            feed,
            feed_position: 0,
            saved,
            reporter: reporter.clone(),
            omissions: Omissions::new(reporter),
            rows: RowReader::new(sink),
            devices: Devices::new(sink, devices, now),
            replay: Replay::new(sink.broker.keep_alive),
            bd_seq,
            seq: 0,
            phase: Phase::Unborn,
            born_at_ms: i64::MIN,
            live: 0,
            backlog: 0..0,
            max_packet_bytes: usize::MAX,
        };
        node.save();
        node
    }

    fn save(&self) {
        let record =
            SavedNode { bd_seq: self.bd_seq, sink_digest: self.sink.digest, devices: self.devices.saved() };
        self.saved.set(postcard::to_stdvec(&record).expect("writing to a Vec cannot fail"));
    }

    /// The will of the coming connection, and its last word.
    pub fn death(&self, now: Moment) -> Message {
        messages::node_death(self.sink, self.bd_seq, now)
    }

    pub fn set_max_packet_bytes(&mut self, bytes: usize) {
        self.max_packet_bytes = bytes;
    }

    /// A CONNECT has been spent. As after [`Node::new`], commit the saved record before the next.
    pub fn end_session(&mut self) {
        self.bd_seq = self.bd_seq.wrapping_add(1);
        self.phase = Phase::Unborn;
        self.feed.set_sent(0);
        self.save();
    }

    /// The primary host has gone, and may have missed any row that is still held.
    pub fn host_lost(&mut self) {
        self.replay.distrust();
    }

    pub fn is_born(&self) -> bool {
        !matches!(self.phase, Phase::Unborn)
    }

    pub fn want_births(&mut self) {
        if matches!(self.phase, Phase::Births(_) | Phase::Data) {
            self.phase = Phase::BirthsWanted(self.live);
        }
    }

    /// Waits for a row, after [`Step::Idle`]. Safe to cancel.
    pub async fn wait(&mut self) {
        self.feed.wait().await;
    }

    /// The position of the first row that this session has not sent.
    fn sent_before(&self) -> u64 {
        if self.backlog.is_empty() { self.live } else { self.backlog.start }
    }

    /// When a ping should follow the messages so far.
    pub fn ping_due_ms(&self) -> Option<i64> {
        self.replay.ping_due_ms(self.sent_before()).filter(|_| self.is_born())
    }

    /// For a ping that goes now, behind every message that [`Node::step`] has given.
    pub fn checkpoint(&self, now: Moment) -> Checkpoint {
        Checkpoint { sent_before: self.sent_before(), at_ms: now.monotonic_ms }
    }

    /// That ping was answered in the same session.
    pub fn confirm(&mut self, checkpoint: Checkpoint, now: Moment) {
        if self.replay.answer(checkpoint, now.monotonic_ms) {
            self.devices.bury(self.replay.released_before);
            // The values must be durable no later than their rows are forgotten.
            self.save();
            self.feed.accept(self.replay.released_before - 1);
        }
    }

    /// Handles one row or one birth. Call it only while the broker, and any primary host, is there.
    /// It waits only for the disk, and is safe to cancel.
    pub async fn step(&mut self, now: Moment) -> Step {
        match &self.phase {
            Phase::Unborn => self.catch_up(now).await,
            &Phase::BirthsWanted(searched_before) => self.prepare_births(searched_before, now).await,
            Phase::Births(last) => self.device_birth(&last.clone(), now),
            Phase::Data => {
                let step = self.data(now).await;
                self.feed.set_sent(self.sent_before());
                step
            }
        }
    }

    /// Moves the feed to the first stored row of `positions`, and reads it. The position that it gives
    /// is that row's, and the feed stays there until it is advanced.
    async fn row(&mut self, positions: Range<u64>, now: Moment) -> Option<(u64, Result<Reading, Omission>)> {
        if self.feed_position != positions.start {
            self.feed.seek(positions.start);
            self.feed_position = positions.start;
        }
        let expiry = Expiry::of_feed(self.sink.expires, &self.feed, now);
        let (position, record) = self.feed.peek().await.filter(|(position, _)| *position < positions.end)?;
        Some((position, self.rows.read(position, &record, &expiry)))
    }

    /// Passes the row at `position`, and gives the next position.
    fn pass(&mut self, position: u64) -> u64 {
        self.feed.advance();
        self.feed_position = position + 1;
        self.feed_position
    }

    /// Takes in a row ahead of its turn, where it is counted if it cannot go. Gives the next position.
    async fn look_ahead(&mut self, position: u64, intake: Intake, now: Moment) -> Option<u64> {
        let (position, reading) = self.row(position..u64::MAX, now).await?;
        let _unfit = reading.and_then(|reading| self.devices.admit(&reading, intake, now));
        Some(self.pass(position))
    }

    async fn catch_up(&mut self, now: Moment) -> Step {
        if let Some(next) = self.look_ahead(self.live, Intake::ValuesBeforeBirth, now).await {
            self.live = next;
            return Step::Again;
        }
        self.backlog = self.replay.released_before..self.live;
        self.devices.revive(now);
        self.node_birth(now)
    }

    /// One set of births is to cover all the rows that wait.
    async fn prepare_births(&mut self, searched_before: u64, now: Moment) -> Step {
        if now.monotonic_ms < self.born_at_ms + BIRTH_PAUSE_MS {
            return Step::Pause(self.born_at_ms + BIRTH_PAUSE_MS);
        }
        let Some(next) = self.look_ahead(searched_before, Intake::NewMetrics, now).await else {
            return self.node_birth(now);
        };
        self.phase = Phase::BirthsWanted(next);
        Step::Again
    }

    fn node_birth(&mut self, now: Moment) -> Step {
        self.reporter.count("births", 1);
        self.born_at_ms = now.monotonic_ms;
        self.phase = Phase::Births(String::new());
        self.seq = 0;
        Step::Send(messages::node_birth(self.sink, self.bd_seq, now))
    }

    fn device_birth(&mut self, last: &str, now: Moment) -> Step {
        let expiry = Expiry::of_feed(self.sink.expires, &self.feed, now);
        let Some((name, device)) = self.devices.living_after(last) else {
            self.phase = Phase::Data;
            return Step::Again;
        };
        let mut metrics = Vec::new();
        for (name, held) in &device.metrics {
            let is_fresh = expiry.deadline_ms(held.time()).is_some();
            let value = held.kind.convert(&held.json).filter(|_| is_fresh);
            metrics.push(messages::metric(name, held.kind, value, held.time().ts));
        }
        let message = device_message(self.sink, "DBIRTH", name, self.seq, metrics, now);
        device.is_too_large = message.bytes() > self.max_packet_bytes;
        self.phase = Phase::Births(name.clone());
        if device.is_too_large { Step::Again } else { self.send(message) }
    }

    fn send(&mut self, message: Message) -> Step {
        self.seq = self.seq.wrapping_add(1);
        Step::Send(message)
    }

    async fn data(&mut self, now: Moment) -> Step {
        // The feed moves to the live rows only if there are any, since each move reads the disk.
        if self.backlog.is_empty() || self.live < self.feed.end() {
            let end = self.feed.end();
            if let Some((position, reading)) = self.row(self.live..u64::MAX, now).await {
                let Some(step) = self.send_row(position, reading, Intake::Values, now).await else {
                    return Step::Again;
                };
                self.live = self.pass(position);
                return step;
            }
            // A full outbox has dropped whatever lay between.
            self.live = self.live.max(end);
        }
        if !self.backlog.is_empty() {
            let Some((position, reading)) = self.row(self.backlog.clone(), now).await else {
                self.backlog.start = self.backlog.end;
                return Step::Again;
            };
            let Some(step) = self.send_row(position, reading, Intake::NewMetrics, now).await else {
                return Step::Again;
            };
            self.backlog.start = self.pass(position);
            return step;
        }
        let Some(name) = self.devices.take_silent(now) else {
            return Step::Idle(self.devices.death_due_ms());
        };
        if self.devices.bury(self.replay.released_before) {
            self.save();
        }
        self.send(device_message(self.sink, "DDEATH", &name, self.seq, Vec::new(), now))
    }

    /// For the row at which the feed stands. `None` if births must go first.
    async fn send_row(
        &mut self,
        position: u64,
        reading: Result<Reading, Omission>,
        intake: Intake,
        now: Moment,
    ) -> Option<Step> {
        match reading.and_then(|reading| self.data_message(&reading, intake, now)) {
            Ok(Some(message)) => Some(self.send(message)),
            Ok(None) => {
                self.want_births();
                None
            }
            Err(omission) => {
                if let Some((_, record)) = self.feed.peek().await {
                    self.omissions.count(position, &record, omission);
                }
                Some(Step::Again)
            }
        }
    }

    fn data_message(
        &mut self,
        reading: &Reading,
        intake: Intake,
        now: Moment,
    ) -> Result<Option<Message>, Omission> {
        if self.devices.admit(reading, intake, now)? {
            return Ok(None);
        }
        let device = self.devices.get(&reading.device).expect("it has just been admitted");
        if device.is_too_large {
            return Err(Omission::SetAside("its device's birth is larger than the broker allows"));
        }
        let is_backlog = intake == Intake::NewMetrics;
        let metrics =
            reading.samples.iter().map(|sample| self.data_metric(reading, sample, device, is_backlog));
        let message = device_message(self.sink, "DDATA", &reading.device, self.seq, metrics.collect(), now);
        if message.bytes() > self.max_packet_bytes {
            return Err(Omission::SetAside(TOO_LARGE));
        }
        self.reporter.reading();
        self.reporter.count("rows_sent", 1);
        self.reporter.count("rows_historical", is_backlog.into());
        Ok(Some(message))
    }

    fn data_metric(
        &self,
        reading: &Reading,
        sample: &Sample,
        device: &EdgeDevice,
        is_backlog: bool,
    ) -> Metric {
        let Sample { name, json, .. } = sample;
        let held = &device.metrics[name];
        let value = held.kind.convert(json);
        let device = &reading.device;
        if value.is_none() {
            let kind = held.kind;
            let detail = format_args!("{name} of {device} went as null, since its value is no {kind:?}");
            self.reporter.problem("values_refused", 1, detail);
        } else if held.kind == MetricType::Double && loses_digits(json) {
            let detail = format_args!("{name} of {device} has more digits than a Double; see `schema`");
            self.reporter.problem("values_rounded", 1, detail);
        }
        // Current values must come in the order of their times.
        let is_historical = is_backlog || reading.time.ts < held.time().ts;
        let metric = messages::metric(name, held.kind, value, reading.time.ts);
        Metric { is_historical: is_historical.then_some(true), ..metric }
    }
}

/// The message that follows the one numbered `last_seq`.
fn device_message(
    sink: &EdgeSink,
    kind: &str,
    device: &str,
    last_seq: u8,
    metrics: Vec<Metric>,
    now: Moment,
) -> Message {
    Message::new(format!("{}/{device}", sink.topic(kind)), Some(last_seq.wrapping_add(1)), metrics, now)
}

/// A large float is written with zeros after its shortest digits, and loses nothing.
fn loses_digits(json: &str) -> bool {
    json.parse::<i128>().is_ok_and(|whole| {
        let float = whole as f64;
        whole.unsigned_abs() > EXACT_IN_DOUBLE.into() && float as i128 != whole && float.to_string() != json
    })
}
