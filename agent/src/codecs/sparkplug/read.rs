//! Births and data as rows: one for each message and each time among its metrics.

use std::sync::Arc;

use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use weir_engine::config::item::{Parsed, Section};
use weir_engine::diagnostic::abridged;
use weir_engine::units::{GIB, KIB, MIB};
use weir_engine::value::{Text, Value};

use super::births::{Births, BornMetric, Metrics};
use super::proto::{Metric, NAMESPACE};
use super::value::{self, MAX_ELEMENTS};
use crate::codecs::decode::{DecoderState, MAX_NAME_BYTES, apart_from};
use crate::codecs::{Decoder, Payload, Rows, TIME_COLUMN};

const OWN_COLUMNS: [&str; 4] = ["group", "node", "device", TIME_COLUMN];
const MAX_METRICS: usize = 32_768;
/// The numbers of the fields of `proto::Payload`.
const TIMESTAMP_FIELD: u32 = 1;
const METRICS_FIELD: u32 = 2;

#[derive(Clone)]
struct SparkplugDecoder {
    births: Births,
}

pub fn read_decoder(section: &Section) -> Parsed<Arc<dyn Decoder>> {
    let cap_bytes = section.or("memory", MIB, |item| item.size(4 * KIB..=GIB / 4))?;
    Ok(Arc::new(SparkplugDecoder { births: Births::new(cap_bytes as usize) }))
}

/// The topic of a birth or of data.
struct Topic<'a> {
    group: &'a str,
    node: &'a str,
    device: Option<&'a str>,
    is_birth: bool,
}

impl Topic<'_> {
    /// `None` for a death, a command or a host's state.
    fn parse(topic: &str) -> Result<Option<Topic<'_>>, &'static str> {
        let levels: Vec<&str> = topic.splitn(6, '/').collect();
        match levels[..] {
            [NAMESPACE, group, kind @ ("NBIRTH" | "NDATA"), node] => {
                Ok(Some(Topic { group, node, device: None, is_birth: kind == "NBIRTH" }))
            }
            [NAMESPACE, group, kind @ ("DBIRTH" | "DDATA"), node, device] if !device.is_empty() => {
                Ok(Some(Topic { group, node, device: Some(device), is_birth: kind == "DBIRTH" }))
            }
            // Before version 3, a host's state was outside the namespace.
            [NAMESPACE, "STATE", _] | ["STATE", _] => Ok(None),
            [NAMESPACE, _, kind, ..] if !kind.ends_with("BIRTH") && !kind.ends_with("DATA") => Ok(None),
            _ => Err("the topic is not spBv1.0/GROUP/TYPE/NODE, with /DEVICE for a device"),
        }
    }

    fn sender(&self) -> String {
        format!("{}/{}/{}", self.group, self.node, self.device.unwrap_or(""))
    }
}

/// A metric that is known to be well formed. It stays encoded, as two bytes can become a whole struct.
struct Encoded<'a> {
    time_ms: Option<u64>,
    bytes: &'a [u8],
}

impl Encoded<'_> {
    fn decode(&self) -> Metric {
        Metric::decode(self.bytes).expect("it was decoded before")
    }
}

impl Decoder for SparkplugDecoder {
    fn decode(&mut self, payload: &Payload, rows: &mut Rows) -> Result<(), String> {
        let Some(topic) = Topic::parse(payload.topic)? else { return Ok(()) };
        let sender = topic.sender();
        let metrics = split(payload.bytes);
        if topic.is_birth {
            // Even a birth that cannot be read ends the aliases of the one before it.
            self.learn(&sender, metrics.as_deref().unwrap_or(&[]), rows);
        }
        let mut metrics = metrics?;
        metrics.sort_unstable_by_key(|metric| (metric.time_ms, metric.bytes.as_ptr()));
        for same_time in metrics.chunk_by(|left, right| left.time_ms == right.time_ms) {
            write_row(&topic, same_time, self.births.of(&sender), rows);
        }
        Ok(())
    }

    /// The list of metrics, one of them decoded, and its value. Beside the births there may be a new
    /// one or a whole record for the store, in a buffer that may have doubled.
    fn working_bytes(&self, payload_bytes: usize) -> usize {
        let list_bytes = 64 * MAX_METRICS.min(payload_bytes / 2);
        let array_bytes = 48 * MAX_ELEMENTS.min(8 * payload_bytes);
        list_bytes + 5 * payload_bytes + array_bytes + 2 * self.births.cap_bytes()
    }

    fn has_times(&self) -> bool {
        true
    }

    fn state(&self) -> Option<&dyn DecoderState> {
        Some(&self.births)
    }

    fn state_mut(&mut self) -> Option<&mut dyn DecoderState> {
        Some(&mut self.births)
    }
}

impl SparkplugDecoder {
    fn learn(&mut self, sender: &str, metrics: &[Encoded], rows: &mut Rows) {
        let mut room_bytes = self.births.room_bytes(sender);
        let mut born = Vec::new();
        for Metric { name, alias, datatype, .. } in metrics.iter().map(Encoded::decode) {
            let Some(name) = name.filter(|name| is_usable(name)) else { continue };
            let metric = BornMetric { name: name.into(), alias, datatype };
            let Some(left_bytes) = room_bytes.checked_sub(metric.cost_bytes()) else {
                rows.fail("the birth's aliases and types do not all fit the source's `memory`");
                break;
            };
            room_bytes = left_bytes;
            born.push(metric);
        }
        if self.births.learn(sender, born) > 0 {
            rows.fail("the oldest births were forgotten to make room; raise the source's `memory`");
        }
    }
}

fn is_usable(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
}

/// Checks the whole payload, and gives its metrics with their times.
fn split(mut bytes: &[u8]) -> Result<Vec<Encoded<'_>>, String> {
    let broken = |error: prost::DecodeError| error.to_string();
    let mut metrics = Vec::new();
    let mut message_time_ms = None;
    while !bytes.is_empty() {
        match decode_key(&mut bytes).map_err(broken)? {
            (TIMESTAMP_FIELD, WireType::Varint) => {
                message_time_ms = Some(decode_varint(&mut bytes).map_err(broken)?)
            }
            (METRICS_FIELD, WireType::LengthDelimited) => {
                if metrics.len() == MAX_METRICS {
                    return Err("the message has more than 32,768 metrics".into());
                }
                let length = prost::decode_length_delimiter(&mut bytes).map_err(broken)?;
                let metric = bytes.split_off(..length).ok_or("the protobuf is cut short")?;
                metrics.push(Encoded {
                    time_ms: Metric::decode(metric).map_err(broken)?.timestamp,
                    bytes: metric,
                });
            }
            (TIMESTAMP_FIELD | METRICS_FIELD, _) => {
                return Err("the protobuf is not a Sparkplug payload".into());
            }
            (field, wire_type) => {
                skip_field(wire_type, field, &mut bytes, DecodeContext::default()).map_err(broken)?
            }
        }
    }
    for metric in &mut metrics {
        metric.time_ms = metric.time_ms.or(message_time_ms);
    }
    Ok(metrics)
}

fn write_row(topic: &Topic, metrics: &[Encoded], born: Option<&Metrics>, rows: &mut Rows) {
    rows.push("group", Value::text(topic.group));
    rows.push("node", Value::text(topic.node));
    if let Some(device) = topic.device {
        rows.push("device", Value::text(device));
    }
    if let Some(time_ms) = metrics[0].time_ms {
        rows.push(TIME_COLUMN, Value::exact(time_ms));
    }
    let mut has_metric = false;
    for metric in metrics {
        match read_metric(metric.decode(), born) {
            Ok((name, value)) => {
                rows.push(apart_from(|name| OWN_COLUMNS.contains(&name), name), value);
                has_metric = true;
            }
            Err(cause) => rows.fail(cause),
        }
    }
    if !has_metric {
        return rows.discard();
    }
    let columns = rows.row.len();
    rows.row.merge_repeats();
    for _ in rows.row.len()..columns {
        rows.fail("a metric has several values for one time, and the last is kept");
    }
    rows.finish();
}

/// Its name and its value, which is `None` for NaN and the infinities.
fn read_metric(metric: Metric, born: Option<&Metrics>) -> Result<(Text, Option<Value>), String> {
    let (name, known) = match (metric.name.as_deref().filter(|name| !name.is_empty()), metric.alias) {
        (Some(name), _) if is_usable(name) => (Text::new(name), born.and_then(|born| born.named(name))),
        (Some(_), _) => return Err(format!("a metric's name is over {MAX_NAME_BYTES} bytes")),
        (None, Some(alias)) => match born.and_then(|born| born.aliased(alias)) {
            Some(known) => (known.name.clone(), Some(known)),
            None => return Err(format!("no birth that weir has seen gives the alias {alias} to one metric")),
        },
        (None, None) => return Err("a metric has no name and no alias".into()),
    };
    // Some writers send the type Unknown, which is 0, for one that they leave out.
    let datatype = metric.datatype.filter(|code| *code != 0).or(known.and_then(|known| known.datatype));
    let value = match metric.value {
        _ if metric.is_null == Some(true) => Ok(Some(Value::Null)),
        Some(value) => value::read(value, datatype),
        None => Err("has no value, or is a data set or a template, which weir does not read"),
    };
    match value {
        Ok(value) => Ok((name, value)),
        Err(cause) => Err(format!("the metric `{}` {cause}", abridged(&name, 64))),
    }
}

#[cfg(test)]
mod tests {
    use super::super::proto::{self, DataType, MetricValue};
    use super::*;
    use crate::codecs::tests::{assert_found, decoded_on, decoder};

    fn aliased(alias: u64, bits: u32) -> Metric {
        Metric { alias: Some(alias), value: Some(MetricValue::Int(bits)), ..Metric::default() }
    }

    fn named(name: &str, alias: u64) -> Metric {
        Metric { name: Some(name.into()), datatype: Some(DataType::Int8 as u32), ..aliased(alias, 0) }
    }

    /// What a message with no time gives, without the group and the node.
    fn send(decoder: &mut Box<dyn Decoder>, levels: &str, metrics: Vec<Metric>) -> Vec<String> {
        let bytes = proto::Payload { metrics, ..Default::default() }.encode_to_vec();
        let found = decoded_on(&mut **decoder, &format!("spBv1.0/g/{levels}"), &bytes);
        found.iter().map(|row| row.replace(r#""group":"g","node":"n","#, "")).collect()
    }

    #[test]
    fn an_alias_never_takes_the_name_of_another_session_or_node() {
        let decoder = &mut decoder("format = 'sparkplug'");
        send(decoder, "DBIRTH/n/d", vec![named("old", 1)]);
        assert_found(&send(decoder, "DDATA/n/d", vec![aliased(1, 251)]), &[r#"{"device":"d","old":-5}"#]);
        assert_found(&send(decoder, "DDATA/m/d", vec![aliased(1, 0)]), &["!alias 1"]);
        send(decoder, "NBIRTH/n", vec![named("a", 2), named("b", 3), named("c", 3)]);
        assert_found(&send(decoder, "DDATA/n/d", vec![aliased(1, 0)]), &["!alias 1"]);
        assert_found(
            &send(decoder, "NDATA/n", vec![aliased(3, 0), aliased(2, 7)]),
            &["!alias 3", r#"{"a":7}"#],
        );
        assert_found(&decoded_on(&mut **decoder, "spBv1.0/g/NBIRTH/n", &[0x12, 9]), &["!cut short"]);
        assert_found(&send(decoder, "NDATA/n", vec![aliased(2, 7)]), &["!alias 2"]);
    }

    #[test]
    fn what_is_lost_or_unknown_is_counted() {
        let decoder = &mut decoder("format = 'sparkplug'\nmemory = '4KiB'");
        let untyped = |bits| Metric { name: Some("ts".into()), ..aliased(9, bits) };
        let metrics = vec![untyped(200), untyped(1), untyped(2), Metric { value: None, ..named("set", 1) }];
        assert_found(
            &send(decoder, "NDATA/n", metrics),
            &["!sign", "!data set", "!several values", r#"{"ts_":2}"#],
        );
        let many = |count| (0..count).map(|alias| named(&format!("m{alias}"), alias)).collect();
        assert!(send(decoder, "NBIRTH/n", many(100))[0].contains("do not all fit"));
        assert!(send(decoder, "NBIRTH/m", many(10))[0].contains("were forgotten"));
        assert_found(
            &send(decoder, "NDATA/n", vec![Metric::default(); MAX_METRICS + 1]),
            &["!32,768 metrics"],
        );
        assert_found(&send(decoder, "DDATA/n", Vec::new()), &["!the topic"]);
    }
}
