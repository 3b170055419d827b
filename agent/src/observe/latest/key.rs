//! Which columns tell the devices or keys of a stream apart.

use std::collections::HashMap;
use std::fmt::Write;

use weir_engine::json;
use weir_engine::plan::Plan;
use weir_engine::report::StreamKind;
use weir_engine::value::{Row, Text, Value};

use crate::link::wiring::{Arrival, Wiring};

/// The first of these that a row has names its device.
const DEVICE_COLUMNS: &[&str] = &["device", "device_id", "deviceId", "sensor", "measurement", "name", "id"];
const EVENT_COLUMNS: [&str; 4] = ["kind", "name", "device", "field"];
const MAX_COLUMNS: usize = 8;
const MAX_PART_BYTES: usize = 200;
/// Stands between a key and its topic. MQTT forbids it in a topic.
pub const BEFORE_TOPIC: char = '\0';

#[derive(Clone, Default, PartialEq)]
pub struct KeyColumns {
    /// Those of its own GROUP BY, PARTITION BY or `by`.
    own: Vec<Text>,
    device: &'static [&'static str],
    /// For a row with none of the above: the keys of a source's readers, or of a rule's inputs.
    borrowed: Vec<Text>,
}

fn add(columns: &mut Vec<Text>, more: &[Text]) {
    for column in more {
        if columns.len() < MAX_COLUMNS && !columns.contains(column) {
            columns.push(column.clone());
        }
    }
}

impl KeyColumns {
    pub fn of_streams(plan: &Plan, wiring: &Wiring) -> Vec<KeyColumns> {
        let mut polled_devices = HashMap::new();
        for source in &wiring.sources {
            if let Arrival::Rows(polling) = &source.arrival {
                polled_devices.insert(source.name(), polling.devices);
            }
        }
        let streams = plan.streams();
        let mut all = vec![KeyColumns::default(); streams.len()];
        for (id, stream) in streams.iter().enumerate() {
            if stream.kind == StreamKind::Events {
                all[id].own = EVENT_COLUMNS.map(Text::new).into();
            } else if polled_devices.get(stream.name.as_str()) == Some(&1) {
                // A field of its one device may be called `id` or `name`, and is no key.
                all[id].own = vec![Text::new("device")];
            } else {
                add(&mut all[id].own, &stream.keys);
                all[id].device = DEVICE_COLUMNS;
            }
            for &input in &stream.inputs {
                let is_polled = polled_devices.contains_key(streams[input].name.as_str());
                if streams[input].kind == StreamKind::Source && !is_polled {
                    add(&mut all[input].borrowed, &stream.keys);
                }
            }
        }
        for (id, stream) in streams.iter().enumerate() {
            for &input in &stream.inputs {
                let KeyColumns { own, borrowed, .. } = all[input].clone();
                add(&mut all[id].borrowed, &own);
                add(&mut all[id].borrowed, &borrowed);
            }
        }
        all
    }

    /// Replaces `out` with the row's key, such as `north / m17`, and then the topic.
    pub fn write(&self, out: &mut String, row: &Row, topic: &str) {
        let value = |column: &str| row.get(column).filter(|value| !value.is_null());
        out.clear();
        self.own.iter().filter_map(|column| value(column)).for_each(|part| append(out, part));
        if let Some((column, part)) = self.device.iter().find_map(|column| Some((column, value(column)?)))
            && !self.own.iter().any(|own| own == column)
        {
            append(out, part);
        }
        if out.is_empty() {
            self.borrowed.iter().filter_map(|column| value(column)).for_each(|part| append(out, part));
        }
        out.push(BEFORE_TOPIC);
        out.push_str(topic);
    }
}

fn append(key: &mut String, part: &Value) {
    let separator = if key.is_empty() { "" } else { " / " };
    let _ = match part.as_str() {
        Some(text) => write!(key, "{separator}{}", shortened(text)),
        None => write!(key, "{separator}{}", shortened(&json::to_string(part))),
    };
}

pub fn shortened(text: &str) -> &str {
    let end = (0..=MAX_PART_BYTES.min(text.len())).rfind(|end| text.is_char_boundary(*end));
    &text[..end.unwrap_or(0)]
}
