//! The messages that an edge node writes and reads.
//!
//! Metrics go with their names and types and have no aliases, so a host can read any message alone.

use prost::Message as _;
use serde::Deserialize;

use super::config::EdgeSink;
use super::reading::MetricType;
use crate::codecs::sparkplug::proto::{Metric, MetricValue, Payload};
use crate::link::expiry::Moment;

const REBIRTH: &str = "Node Control/Rebirth";
/// Decoding makes a struct of every two bytes, at worst.
pub const MAX_COMMAND_BYTES: usize = 1024;

pub struct Message {
    pub topic: String,
    pub payload: Vec<u8>,
}

impl Message {
    pub fn new(topic: String, seq: Option<u8>, metrics: Vec<Metric>, now: Moment) -> Message {
        let payload = Payload { timestamp: Some(timestamp(now.wall_ms)), metrics, seq: seq.map(u64::from) };
        Message { topic, payload: payload.encode_to_vec() }
    }

    pub fn bytes(&self) -> usize {
        self.topic.len() + self.payload.len()
    }
}

fn timestamp(ts: i64) -> u64 {
    ts.max(0).unsigned_abs()
}

/// With no value it is null.
pub fn metric(name: &str, kind: MetricType, value: Option<MetricValue>, ts: i64) -> Metric {
    Metric {
        name: Some(name.into()),
        timestamp: Some(timestamp(ts)),
        datatype: Some(kind.data_type() as u32),
        is_null: value.is_none().then_some(true),
        value,
        ..Metric::default()
    }
}

fn bd_seq_metric(bd_seq: u8, now: Moment) -> Metric {
    metric("bdSeq", MetricType::Int64, Some(MetricValue::Long(bd_seq.into())), now.wall_ms)
}

pub fn node_birth(sink: &EdgeSink, bd_seq: u8, now: Moment) -> Message {
    let rebirth = metric(REBIRTH, MetricType::Boolean, Some(MetricValue::Boolean(false)), now.wall_ms);
    Message::new(sink.topic("NBIRTH"), Some(0), vec![bd_seq_metric(bd_seq, now), rebirth], now)
}

pub fn node_death(sink: &EdgeSink, bd_seq: u8, now: Moment) -> Message {
    Message::new(sink.topic("NDEATH"), None, vec![bd_seq_metric(bd_seq, now)], now)
}

/// What an NCMD asks for.
#[derive(Default)]
pub struct Command {
    pub wants_rebirth: bool,
    pub wants_more: bool,
}

impl Command {
    pub fn read(payload: &[u8]) -> Option<Command> {
        if payload.len() > MAX_COMMAND_BYTES {
            return None;
        }
        let mut command = Command::default();
        for metric in Payload::decode(payload).ok()?.metrics {
            if metric.name.as_deref() == Some(REBIRTH) {
                command.wants_rebirth |= metric.value == Some(MetricValue::Boolean(true));
            } else {
                command.wants_more = true;
            }
        }
        Some(command)
    }
}

/// What a host keeps on its STATE topic, as JSON.
#[derive(Clone, Copy, Deserialize)]
pub struct HostState {
    pub online: bool,
    pub timestamp: u64,
}
