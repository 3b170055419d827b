//! A row as a device's metrics.

use serde::{Deserialize, Serialize};

use super::config::{EdgeSink, MAX_ID_BYTES};
use crate::codecs::sparkplug::proto::{DataType, MetricValue};
use crate::codecs::{Flattener, as_text, each_column};
use crate::connectors::mqtt::topic::write_level;
use crate::link::expiry::{Expiry, RowTime};
use crate::link::sending::omissions::{Omission, TOO_LARGE};
use crate::record::Record;

/// What a message takes for a metric beside its name and its value as JSON, at most.
pub const METRIC_BYTES: usize = 36;
/// What it takes beside its metrics.
pub const HEAD_BYTES: usize = 16;

/// The types that every Sparkplug codec agrees on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum MetricType {
    Double,
    Int64,
    Boolean,
    String,
}

impl MetricType {
    /// Arrays and objects go as their JSON text.
    fn of(json: &str, is_integer: bool) -> MetricType {
        match json {
            "true" | "false" => MetricType::Boolean,
            _ if json.starts_with(['"', '[', '{']) => MetricType::String,
            _ if is_integer => MetricType::Int64,
            _ => MetricType::Double,
        }
    }

    pub fn data_type(self) -> DataType {
        match self {
            MetricType::Double => DataType::Double,
            MetricType::Int64 => DataType::Int64,
            MetricType::Boolean => DataType::Boolean,
            MetricType::String => DataType::String,
        }
    }

    /// `None` if this type cannot hold the value.
    pub fn convert(self, json: &str) -> Option<MetricValue> {
        Some(match self {
            MetricType::Double => MetricValue::Double(json.parse().ok()?),
            MetricType::Int64 => MetricValue::Long(json.parse::<i64>().ok()?.cast_unsigned()),
            MetricType::Boolean => MetricValue::Boolean(json.parse().ok()?),
            MetricType::String => MetricValue::String(as_text(json).into()),
        })
    }
}

pub struct Sample {
    pub name: String,
    pub kind: MetricType,
    pub json: String,
}

pub struct Reading {
    pub position: u64,
    /// Fit for a level of a topic.
    pub device: String,
    pub time: RowTime,
    pub samples: Vec<Sample>,
}

pub struct RowReader<'a> {
    sink: &'a EdgeSink,
    flattener: Option<Flattener>,
}

impl<'a> RowReader<'a> {
    pub fn new(sink: &'a EdgeSink) -> Self {
        RowReader { sink, flattener: sink.flattens.then(|| Flattener::new(sink.max_message_bytes)) }
    }

    pub fn read(&mut self, position: u64, record: &Record, expiry: &Expiry) -> Result<Reading, Omission> {
        let time = expiry.time_of(position, record);
        expiry.deadline_ms(time).ok_or(Omission::Expired)?;
        if time.ts < 0 {
            return Err(Omission::SetAside("its time is before 1970, which Sparkplug cannot say"));
        }
        let values = match &mut self.flattener {
            Some(flattener) => flattener.flatten(record.values).ok_or(Omission::SetAside(TOO_LARGE))?,
            None => record.values,
        };
        let integers = self.sink.integers.get(record.stream);
        let mut device = record.stream.into();
        let mut samples = Vec::new();
        let mut message_bytes = HEAD_BYTES;
        each_column(values, |name, json| {
            if name == "device" {
                device = as_text(json);
                return;
            }
            message_bytes += name.len() + json.len() + METRIC_BYTES;
            if message_bytes <= self.sink.max_message_bytes {
                let kind = MetricType::of(json, integers.is_some_and(|columns| columns.contains(&*name)));
                // A metric must have a name.
                let name = if name.is_empty() { "_".into() } else { name.into() };
                samples.push(Sample { name, kind, json: json.into() });
            }
        });
        if message_bytes > self.sink.max_message_bytes {
            return Err(Omission::SetAside(TOO_LARGE));
        }
        if device.len() > MAX_ID_BYTES {
            return Err(Omission::SetAside("its `device` is longer than 255 bytes"));
        }
        if samples.is_empty() {
            return Err(Omission::SetAside("it has no column to be a metric"));
        }
        let mut level = String::new();
        write_level(&device, &mut level);
        Ok(Reading { position, device: level, time, samples })
    }
}
