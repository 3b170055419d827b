//! A broker, a receiver and a clock around the real pipeline, all under a test's control.

use std::collections::{BTreeMap, VecDeque};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use prost::Message as _;
use weir_engine::time::Now;

use crate::codecs::sparkplug::proto::{self, DataType, Metric, MetricValue};
use crate::link::{Batch, BrokerInput, Feed, InputQueue, Message, Receipt, Session};
use crate::pipeline::Pipeline;
use crate::setup::Setup;
use crate::store::HistoryQuery;
use crate::store::test_disk::TestDisk;

pub const HOUR_MS: i64 = 3_600_000;
const DAY_MS: i64 = 24 * HOUR_MS;
/// The start of 2026. The rows' own times begin two years before.
pub const START_MS: i64 = 1_767_225_600_000;
const WINDOW: u16 = 24;

/// The nth message: about a day after the last, some of them late, and some not even JSON.
fn payload(n: usize) -> String {
    let scrambled = (n * n * 31 + n * 17) % 1009;
    let day = n + n / 25 * 4 - if n % 41 == 40 { 20 } else { 0 };
    let ts = START_MS - 730 * DAY_MS + day as i64 * DAY_MS;
    let dev = scrambled % 4;
    let v = (scrambled % 1000) as f64 / 10.0;
    let note = if n.is_multiple_of(5) {
        format!(r#","note":"a text too long to be held inline {n}""#)
    } else {
        String::new()
    };
    let ok = scrambled.is_multiple_of(3);
    let tag = scrambled % 90;
    let whole = format!(r#"{{"n":{n},"ts":{ts},"dev":"d{dev}","v":{v},"ok":{ok},"tag":"{tag:0100}"{note}}}"#);
    if n % 53 == 52 { whole[..20].into() } else { whole }
}

/// Every ninth message is Sparkplug, where the config takes that. Every fifth of those is a birth.
fn sparkplug(n: usize) -> Option<(&'static str, Vec<u8>)> {
    let count = (n % 9 == 4).then_some(n as u64 / 9)?;
    let is_birth = count.is_multiple_of(5);
    let metric = |index: u64| Metric {
        name: is_birth.then(|| format!("m{index}")),
        datatype: is_birth.then_some(DataType::Int8 as u32),
        alias: Some((index + count / 5) % 3),
        value: Some(MetricValue::Int((count * 50 + index) as u32 % 256)),
        ..Metric::default()
    };
    let timestamp = Some((START_MS - DAY_MS) as u64 + count);
    let payload = proto::Payload { timestamp, metrics: (0..3).map(metric).collect(), seq: None };
    let topic = if is_birth { "spBv1.0/g/NBIRTH/n" } else { "spBv1.0/g/NDATA/n" };
    Some((topic, payload.encode_to_vec()))
}

/// What a receiver has, by stream and seq.
pub type Received = BTreeMap<(String, u64), (i64, String)>;

struct Agent {
    pipeline: Pipeline,
    input_queue: InputQueue,
    feed: Feed,
    session: Option<Session>,
    /// Positions that the receiver has and the sink does not know of yet.
    unconfirmed: VecDeque<u64>,
}

pub struct World {
    pub disk: TestDisk,
    pub received: Received,
    pub published: usize,
    pub elapsed_ms: i64,
    pub crashes: u64,
    pub setup: Arc<Setup>,
    agent: Option<Agent>,
    epoch: Option<u32>,
    booted_ms: i64,
    /// The broker's side: messages before `acknowledged` are gone, and those before `ever_sent` get DUP.
    acknowledged: usize,
    next: usize,
    ever_sent: usize,
    has_session: bool,
    acknowledgements: VecDeque<u16>,
}

fn packet_id(n: usize) -> u16 {
    // They wrap around early in the run.
    ((n + 65_500) % 65_535 + 1) as u16
}

impl World {
    pub fn new(setup: &Arc<Setup>, disk: TestDisk) -> World {
        let received = Received::new();
        let acknowledgements = VecDeque::new();
        let setup = setup.clone();
        World {
            disk,
            received,
            published: 0,
            elapsed_ms: 0,
            crashes: 0,
            setup,
            agent: None,
            epoch: None,
            booted_ms: 0,
            acknowledged: 0,
            next: 0,
            ever_sent: 0,
            has_session: false,
            acknowledgements,
        }
    }

    /// As if the broker had sent so many messages earlier, and the last few were never acknowledged.
    pub fn resume_session(&mut self, sent: usize) {
        (self.published, self.ever_sent, self.acknowledged, self.has_session) = (sent, sent, sent - 10, true);
    }

    fn now(&self) -> Now {
        Now {
            wall_ms: START_MS + self.elapsed_ms,
            monotonic_ms: self.elapsed_ms - self.booted_ms,
            synced: true,
        }
    }

    pub fn is_running(&self) -> bool {
        self.agent.is_some()
    }

    pub fn pipeline(&mut self) -> Option<&mut Pipeline> {
        self.agent.as_mut().map(|agent| &mut agent.pipeline)
    }

    pub fn start(&mut self) {
        self.booted_ms = self.elapsed_ms;
        let input_queue = InputQueue::default();
        let mut pipeline = Pipeline::new(
            self.setup.clone(),
            Arc::new(self.disk.clone()),
            input_queue.clone(),
            || 1,
            self.now(),
        );
        if pipeline.start(self.now()).is_ok() {
            assert_eq!(
                pipeline.epoch(),
                *self.epoch.get_or_insert(pipeline.epoch()),
                "the store was replaced"
            );
            let feed = pipeline.feed("up").unwrap();
            self.agent =
                Some(Agent { pipeline, input_queue, feed, session: None, unconfirmed: VecDeque::new() });
        }
    }

    /// Nothing more reaches the disk, not even what closing the store would write.
    pub fn kill(&mut self) {
        self.disk.fail_in(0, std::io::ErrorKind::Other);
        self.agent = None;
        self.disk.mend();
        self.acknowledgements.clear();
    }

    pub fn stop(&mut self) {
        self.acknowledgements.clear();
        // With a failing disk it may report an error, and must lose nothing all the same.
        let _ = self.agent.take().map(|agent| agent.pipeline.close());
    }

    pub fn reload(&mut self) {
        let setup = self.setup.clone();
        self.pipeline().into_iter().for_each(|pipeline| pipeline.reload(setup.clone()));
    }

    /// The acknowledgements on their way are lost with the connection.
    pub fn disconnect_broker(&mut self) {
        self.acknowledgements.clear();
        self.agent.iter_mut().for_each(|agent| agent.session = None);
    }

    pub fn disconnect_receiver(&mut self) {
        if let Some(agent) = &mut self.agent {
            agent.unconfirmed.clear();
            agent.feed.rewind();
        }
    }

    /// The broker sends up to `count` messages, of which the last `lost` never arrive.
    pub fn send(&mut self, count: usize, lost: usize) {
        let Some(agent) = &mut self.agent else { return };
        let session = agent.session.get_or_insert_with(|| {
            self.next = self.acknowledged;
            let input = BrokerInput {
                input_queue: agent.input_queue.clone(),
                broker: "field".into(),
                subscribed: Vec::new(),
            };
            input.connected(std::mem::replace(&mut self.has_session, true), WINDOW)
        });
        let end = (self.next + count).min(self.published).min(self.acknowledged + usize::from(WINDOW));
        while self.next < end.saturating_sub(lost) {
            let (topic, payload) = sparkplug(self.next)
                .filter(|_| self.setup.plan.stream("new_plant").is_some())
                .unwrap_or_else(|| ("sensors/x", payload(self.next).into_bytes()));
            let packet_id = Some(packet_id(self.next));
            let dup = self.next < self.ever_sent;
            if !session.try_message(Message {
                topic,
                payload: &payload,
                packet_id,
                qos: 1,
                dup,
                retain: false,
            }) {
                break;
            }
            self.next += 1;
        }
        self.ever_sent = self.ever_sent.max(if lost > 0 { end } else { self.next });
        if lost > 0 {
            self.disconnect_broker();
        }
    }

    pub fn turn(&mut self, passing_ms: i64) {
        self.elapsed_ms += passing_ms;
        let now = self.now();
        let mut batch = Batch::default();
        let Some(agent) = &mut self.agent else { return };
        agent.input_queue.take(&mut batch, Duration::ZERO, false);
        batch.iter().for_each(|(_, input)| agent.pipeline.take(input, now));
        agent.pipeline.turn(now);
        assert_eq!(Some(agent.pipeline.epoch()), self.epoch, "the store was replaced");
        match agent.session.as_ref().and_then(Session::try_receipt) {
            Some(Receipt::Acknowledge(packet_ids)) => self.acknowledgements.extend(packet_ids),
            Some(Receipt::Reconnect) => self.disconnect_broker(),
            None => {}
        }
    }

    /// Up to `count` acknowledgements reach the broker.
    pub fn acknowledge(&mut self, count: usize) {
        for id in self.acknowledgements.drain(..count.min(self.acknowledgements.len())) {
            assert_eq!(id, packet_id(self.acknowledged), "acknowledged out of order");
            self.acknowledged += 1;
        }
        // Now and then, once nothing is left to repeat, a ping's answer confirms them.
        if let Some(Agent { session: Some(session), .. }) = &self.agent
            && self.next >= self.ever_sent
            && self.acknowledged.is_multiple_of(7)
        {
            session.confirmed(self.next - self.acknowledged);
        }
    }

    /// The receiver gets up to `count` rows, and the sink hears of up to `confirmed`.
    pub fn deliver(&mut self, count: usize, confirmed: usize) {
        let Some(Agent { feed, unconfirmed, .. }) = &mut self.agent else { return };
        for _ in 0..count {
            let peeked = pin!(feed.peek()).poll(&mut Context::from_waker(Waker::noop()));
            let Poll::Ready(Some((position, record))) = peeked else { break };
            let row = (record.ts, record.values.to_owned());
            let first =
                self.received.entry((record.stream.into(), record.seq)).or_insert_with(|| row.clone());
            assert_eq!(*first, row, "{} {} was sent with two contents", record.stream, record.seq);
            unconfirmed.push_back(position);
            feed.advance();
        }
        unconfirmed.drain(..confirmed.min(unconfirmed.len())).for_each(|position| feed.accept(position));
    }

    pub fn is_all_acknowledged(&self) -> bool {
        self.acknowledged == self.published
    }

    /// With no more faults, until the input is consumed and, if `delivering`, the receiver has every row.
    pub fn settle(&mut self, delivering: bool) {
        self.disk.mend();
        let mut calm_turns = 0;
        for _ in 0..2000 {
            if !self.is_running() {
                self.start();
            }
            self.send(usize::MAX / 2, 0);
            self.turn(100);
            self.acknowledge(usize::MAX);
            if delivering {
                self.deliver(usize::MAX, usize::MAX);
            }
            let now = self.now();
            let agent = self.agent.as_ref().unwrap();
            let is_idle = agent.pipeline.wait_ms(now).is_none_or(|wait| wait > 60_000);
            let is_calm = is_idle && self.is_all_acknowledged() && (!delivering || agent.feed.is_drained());
            calm_turns = if is_calm { calm_turns + 1 } else { 0 };
            if calm_turns == 2 {
                return;
            }
        }
        panic!("the pipeline never came to rest");
    }

    pub fn history(&mut self) -> Vec<(i64, String)> {
        let mut query = HistoryQuery { stream: "sensors".into(), since: None, until: None, after: None };
        let mut rows = Vec::new();
        loop {
            let page = self.pipeline().unwrap().history(&query).unwrap();
            rows.extend(page.rows);
            let Some(next) = page.next else { return rows };
            query.after = Some((next, page.end));
        }
    }
}
