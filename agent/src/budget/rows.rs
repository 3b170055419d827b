//! How large a config's messages and rows can be.

use weir_engine::plan::Plan;
use weir_engine::value::limits::MAX_ROW_BYTES;

use crate::codecs::decoded_bytes;
use crate::link::wiring::{Arrival, Source, Subscription, Wiring};

/// For the columns that are added to a message, and for a row of `weir_events` or `weir_status`.
const ADDED_BYTES: usize = 16 << 10;

/// The largest of each.
pub struct RowSizes {
    pub message_bytes: usize,
    /// A message, or the JSON message that it is equal to.
    pub json_message_bytes: usize,
    /// A source's row, in memory.
    pub decoded_bytes: usize,
    /// Any stream's row, as JSON.
    pub written_bytes: usize,
}

impl RowSizes {
    pub fn of(wiring: &Wiring, plan: &Plan) -> RowSizes {
        let limits = wiring.subscriptions().map(|(_, subscription)| subscription.max_message_bytes);
        let message_bytes = limits.max().unwrap_or(0);
        let mut sizes = RowSizes {
            message_bytes,
            json_message_bytes: json_message_bytes(wiring),
            decoded_bytes: MAX_ROW_BYTES,
            written_bytes: max_row_bytes(wiring),
        };
        if wiring.sources.iter().all(takes_json) {
            sizes.decoded_bytes = MAX_ROW_BYTES.min(decoded_bytes(message_bytes) + ADDED_BYTES);
            if plan.has_only_filters() {
                sizes.written_bytes = sizes.written_bytes.min(rewritten_bytes(message_bytes) + ADDED_BYTES);
            }
        }
        sizes
    }
}

/// The largest row that the outbox and the history take, as JSON: any message, with some columns added.
pub fn max_row_bytes(wiring: &Wiring) -> usize {
    json_message_bytes(wiring).max(256 << 10) + ADDED_BYTES
}

fn json_message_bytes(wiring: &Wiring) -> usize {
    let json_bytes =
        |subscription: &Subscription| subscription.decoder.json_bytes(subscription.max_message_bytes);
    wiring.subscriptions().map(|(_, subscription)| json_bytes(subscription)).max().unwrap_or(0)
}

fn takes_json(source: &Source) -> bool {
    matches!(&source.arrival, Arrival::Messages(subscription) if subscription.decoder.is_json())
}

/// The most that JSON grows by being read and written.
fn rewritten_bytes(json_bytes: usize) -> usize {
    json_bytes * "100000000000000000000,".len() / "1e20,".len()
}

#[cfg(test)]
mod tests {
    use weir_core::Held;
    use weir_engine::json;

    use super::*;

    #[test]
    fn no_value_grows_more_than_is_counted() {
        let numbers = (0..400).flat_map(|power| [format!("9e{power}"), format!("-1e-{power}")]);
        let deep = "[".repeat(60) + &"]".repeat(60);
        let others = ["0", "nan", "{}", "[]", r#"{"":{"":0}}"#, r#""\b\b\b\b\b\b\b\b\b""#, &deep];
        for element in numbers.chain(others.map(String::from)) {
            let text = format!("[{}]", vec![element.as_str(); 100].join(","));
            let value = json::parse(&text).unwrap();
            assert!(json::to_string(&value).len() <= rewritten_bytes(text.len()), "{element}");
            assert!(value.heap_bytes() <= decoded_bytes(text.len()), "{element}");
        }
    }
}
