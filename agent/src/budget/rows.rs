//! How large a config's messages and rows can be.

use weir_engine::json::{decoded_bytes, rewritten_bytes};
use weir_engine::plan::Plan;
use weir_engine::value::limits::MAX_ROW_BYTES;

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
        let topics = wiring.subscriptions().map(|(_, subscription)| subscription.topics.column_bytes());
        let topic_bytes = topics.max().unwrap_or(0);
        let adds_columns =
            topic_bytes > 0 || wiring.sources.iter().any(|source| !source.spec.added_columns.is_empty());
        let mut sizes = RowSizes {
            message_bytes,
            json_message_bytes: json_message_bytes(wiring),
            decoded_bytes: MAX_ROW_BYTES,
            written_bytes: max_row_bytes(wiring),
        };
        if wiring.sources.iter().all(takes_json) {
            sizes.decoded_bytes = MAX_ROW_BYTES.min(decoded_bytes(message_bytes) + ADDED_BYTES);
            if plan.has_only_filters() && !adds_columns {
                sizes.written_bytes = sizes.written_bytes.min(rewritten_bytes(message_bytes) + ADDED_BYTES);
            }
        }
        sizes.decoded_bytes += topic_bytes;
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
