//! A Sparkplug edge node through lost messages, a host that dies unnoticed, failing disks and crashes.
//!
//! Row n has the value n, so whatever reaches the host names the row that it came from.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::io::ErrorKind;

use fastrand::Rng;
use prost::Message as _;
use weir_engine::value::Value;

use super::gateway::{Gateway, at_once, setup_with};
use crate::codecs::sparkplug::proto::{MetricValue, Payload};
use crate::connectors::mqtt::edge::config::EdgeSink;
use crate::connectors::mqtt::edge::messages::Message;
use crate::connectors::mqtt::edge::node::{Node, Step};
use crate::connectors::mqtt::edge::replay::Checkpoint;

const KEEP_ALIVE_MS: i64 = 4000;
const SINK: &str = r#"
type = "sparkplug"
broker = "scada"
group = "g"
silent_for = "20s"
[broker.scada]
url = "mqtt://scada"
keep_alive = "4s"
"#;

/// It objects to any message that breaks the protocol.
#[derive(Default)]
struct Host {
    seq: u64,
    has_had_data: bool,
    /// By device and metric: the time of its current value.
    devices: HashMap<String, HashMap<String, u64>>,
    /// Each row's value and time, from data messages.
    received: BTreeSet<(usize, u64)>,
    repeats: u32,
}

impl Host {
    fn take(&mut self, message: &Message) {
        let levels: Vec<&str> = message.topic.split('/').collect();
        let payload = Payload::decode(&message.payload[..]).unwrap();
        self.seq = if levels[2] == "NBIRTH" { 0 } else { (self.seq + 1) % 256 };
        assert_eq!(payload.seq, Some(self.seq));
        match levels[2] {
            "NBIRTH" => {
                self.devices.clear();
                self.has_had_data = false;
            }
            "DBIRTH" => {
                assert!(!self.has_had_data, "a birth follows data");
                let times = payload.metrics.iter().map(|metric| (metric.name().into(), metric.timestamp()));
                self.devices.insert(levels[4].into(), times.collect());
            }
            "DDEATH" => assert!(self.devices.remove(levels[4]).is_some(), "a death without a birth"),
            _ => self.take_data(levels[4], &payload),
        }
    }

    fn take_data(&mut self, device: &str, payload: &Payload) {
        self.has_had_data = true;
        let device = self.devices.get_mut(device).expect("data follows its device's birth");
        for metric in &payload.metrics {
            let current = device.get_mut(metric.name()).expect("the birth has listed it");
            if metric.is_historical() {
                assert!(metric.timestamp() <= *current, "history is newer than the current value");
            } else {
                assert!(metric.timestamp() >= *current, "a current value is out of order");
                *current = metric.timestamp();
            }
            if let Some(MetricValue::Double(n)) = metric.value.as_ref().filter(|_| metric.name() != "ts") {
                self.repeats += u32::from(!self.received.insert((*n as usize, metric.timestamp())));
            }
        }
    }
}

enum Packet {
    Publish(Message),
    Ping(Checkpoint),
}

struct Site<'a> {
    sink: &'a EdgeSink,
    gateway: Gateway,
    node: Node<'a>,
    random: Rng,
    /// On their way to the broker.
    wire: VecDeque<Packet>,
    host: Host,
    /// When the broker will notice, if the host has died.
    host_missed_at_ms: Option<i64>,
    /// Each row's time.
    rows: Vec<i64>,
    committed: BTreeSet<(usize, u64)>,
}

fn start_node<'a>(sink: &'a EdgeSink, gateway: &mut Gateway) -> Node<'a> {
    let (feed, saved) = gateway.attach(sink);
    Node::new(sink, feed, saved, &gateway.reporter(), gateway.moment())
}

impl Site<'_> {
    fn add_row(&mut self) -> (usize, u64) {
        let n = self.rows.len();
        let ts = self.gateway.wall_ms - if self.random.u8(..8) == 0 { self.random.i64(0..5000) } else { 0 };
        let device = Value::text(format!("d{}", self.random.u8(..6)));
        let metric = ["a", "b", "c"][self.random.usize(..3)];
        let row = [("device", device), (metric, Value::exact(n as u64)), ("ts", Value::exact(ts))];
        self.gateway.poll(row.into_iter().collect());
        self.rows.push(ts);
        (n, ts as u64)
    }

    fn commit_rows(&mut self) {
        self.gateway.recover();
        for _ in 0..self.random.u8(1..5) {
            let row = self.add_row();
            self.committed.insert(row);
        }
        self.gateway.recover();
    }

    fn send(&mut self, steps: u32) {
        let now = self.gateway.moment();
        for _ in 0..steps {
            if let Some(Step::Send(message)) = at_once(self.node.step(now)) {
                self.wire.push_back(Packet::Publish(message));
            }
        }
        let has_ping = self.wire.iter().any(|packet| matches!(packet, Packet::Ping(_)));
        if !has_ping && self.node.ping_due_ms().is_some_and(|due_ms| due_ms <= now.monotonic_ms) {
            self.wire.push_back(Packet::Ping(self.node.checkpoint(now)));
        }
    }

    fn deliver(&mut self, count: usize) {
        if self.host_missed_at_ms.is_some_and(|at_ms| at_ms <= self.gateway.wall_ms) {
            self.node.host_lost();
            return self.reconnect();
        }
        for packet in self.wire.drain(..count.min(self.wire.len())) {
            match packet {
                Packet::Publish(message) if self.host_missed_at_ms.is_none() => self.host.take(&message),
                Packet::Publish(_) => {}
                Packet::Ping(checkpoint) => self.node.confirm(checkpoint, self.gateway.moment()),
            }
        }
    }

    /// The host is back for the next session.
    fn reconnect(&mut self) {
        self.wire.clear();
        self.host_missed_at_ms = None;
        self.node.end_session();
    }

    fn crash(&mut self) {
        self.wire.clear();
        self.host_missed_at_ms = None;
        self.gateway.crash(&mut self.random, 5 * KEEP_ALIVE_MS);
        self.node = start_node(self.sink, &mut self.gateway);
    }

    fn disturb(&mut self) {
        match self.random.u16(..400) {
            0..2 => self.crash(),
            2..4 => self.reconnect(),
            4..7 => {
                self.host_missed_at_ms =
                    self.host_missed_at_ms.or(Some(self.gateway.wall_ms + KEEP_ALIVE_MS * 3 / 2))
            }
            7..10 => self.gateway.disk.fail_in(self.random.u32(..20), ErrorKind::Other),
            10..14 => self.node.want_births(),
            14..40 => self.commit_rows(),
            40..70 => drop(self.add_row()),
            70..240 => {
                let steps = self.random.u32(..20);
                self.send(steps);
            }
            _ => {
                let count = self.random.usize(..30);
                self.deliver(count);
            }
        }
        let passing_ms = self.random.i64(0..400);
        self.gateway.turn(passing_ms);
    }
}

#[test]
fn every_committed_row_reaches_the_host_by_the_rules_of_sparkplug() {
    let setup = setup_with(SINK);
    let sink: &EdgeSink = setup.wiring.links_of_type().next().unwrap();
    let mut repeats = 0;
    for seed in super::seeds() {
        println!("seed {seed}");
        let mut gateway = Gateway::new(&setup);
        let mut site = Site {
            sink,
            node: start_node(sink, &mut gateway),
            gateway,
            random: Rng::with_seed(seed),
            wire: VecDeque::new(),
            host: Host::default(),
            host_missed_at_ms: None,
            rows: Vec::new(),
            committed: BTreeSet::new(),
        };
        for _ in 0..600 {
            site.disturb();
        }
        site.gateway.recover();
        for _ in 0..200 {
            site.send(30);
            site.deliver(usize::MAX);
            site.gateway.turn(400);
        }
        let lost: Vec<_> = site.committed.difference(&site.host.received).collect();
        assert!(lost.is_empty(), "{lost:?}");
        assert!(site.host.received.iter().all(|(n, ts)| site.rows[*n] == *ts as i64));
        assert!(site.host.devices.is_empty(), "silent devices are still alive");
        assert!(site.gateway.attach(sink).0.is_drained(), "rows are held for ever");
        repeats += site.host.repeats;
    }
    assert!(repeats > 0, "no row was ever sent again");
}
