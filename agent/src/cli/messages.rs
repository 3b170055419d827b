//! Recorded messages for `weir replay`, decoded as their source would.

use std::collections::VecDeque;

use weir_engine::json;
use weir_engine::run::Meta;
use weir_engine::value::columns::Columns;
use weir_engine::value::{Row, Value};

use crate::codecs::{Decoded, Decoder, Payload, Rows};
use crate::link::Message;
use crate::link::wiring::Subscription;

pub struct MessageDecoder {
    subscription: Subscription,
    decoder: Box<dyn Decoder>,
    /// Each record is a message's `topic` and its `payload` or `hex`.
    is_capture: bool,
    /// Of the latest message.
    topic: Option<String>,
    /// What is left of it: rows, and why parts gave none.
    pub decoded: VecDeque<Result<Row, String>>,
    /// When it arrived, if its record says.
    pub arrived_ms: Option<i64>,
}

impl MessageDecoder {
    pub fn new(subscription: &Subscription, is_capture: bool) -> MessageDecoder {
        MessageDecoder {
            subscription: subscription.clone(),
            decoder: subscription.decoder.fresh(),
            is_capture,
            topic: None,
            decoded: VecDeque::new(),
            arrived_ms: None,
        }
    }

    /// False if the record is a row already.
    pub fn is_message(&self, record: &Row) -> bool {
        self.is_capture || self.decoder.is_payload(record)
    }

    pub fn meta(&self) -> Option<Meta<'_>> {
        Some(Meta { topic: self.topic.as_deref()?, qos: 1, message_id: 0, retain: false })
    }

    /// Adds what a message gives to `decoded`.
    pub fn decode(&mut self, record: &Row, now_ms: i64) {
        if let Err(cause) = self.try_decode(record, now_ms) {
            self.decoded.push_back(Err(cause));
        }
    }

    fn try_decode(&mut self, record: &Row, arrived_ms: i64) -> Result<(), String> {
        let mut bytes = Vec::new();
        if self.is_capture {
            self.topic = record.get("topic").and_then(Value::as_str).map(String::from);
            bytes = captured_payload(record)?;
        } else {
            json::write_row(&mut bytes, record);
        }
        if bytes.len() > self.subscription.max_message_bytes {
            return Err("the message is larger than the source's `max_message`".into());
        }
        let topics = &self.subscription.topics;
        let is_taken = |topic| {
            topics.takes(&Message {
                topic,
                payload: &bytes,
                packet_id: None,
                qos: 1,
                dup: false,
                retain: false,
            })
        };
        if bytes.is_empty() || !self.topic.as_deref().is_none_or(is_taken) {
            return Ok(());
        }
        let mut each = |decoded: Decoded| {
            let mut decoded = decoded.map(|row| row.clone()).map_err(|cause| cause.to_string());
            if let (Ok(row), Some(topic)) = (&mut decoded, &self.topic) {
                topics.add_columns(topic, row);
            }
            self.decoded.push_back(decoded);
        };
        let payload = Payload { topic: self.topic.as_deref().unwrap_or(""), bytes: &bytes, arrived_ms };
        self.decoder.decode(&payload, &mut Rows::new(&Columns::All, &mut Row::new(), &mut each))
    }
}

fn captured_payload(record: &Row) -> Result<Vec<u8>, &'static str> {
    match (record.get("hex"), record.get("payload")) {
        (Some(digits), _) => {
            digits.as_str().and_then(|digits| hex::decode(digits).ok()).ok_or("`hex` is not text in hex")
        }
        // Text is taken as it is, and any other value as its JSON.
        (None, Some(payload)) => Ok(payload.to_string().into_bytes()),
        (None, None) => Err("it has no `payload` and no `hex`"),
    }
}
