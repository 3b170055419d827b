//! Packets of both versions, which share no types in rumqttc, behind one reader and one writer.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use rumqttc::mqttbytes::{self as base4, v4};
use rumqttc::v5::mqttbytes::{self as base5, v5};

use super::Error;
use crate::connectors::mqtt::config::{Broker, Version};

/// Quota for all of a message but its payload, and for any other packet.
pub const HEAD_BYTES: usize = 8 << 10;
/// What a packet adds to its topic and payload, at most.
pub const PACKET_OVERHEAD_BYTES: usize = 10;
/// Announced on MQTT 5. It is above any `max_message`, because a broker drops what exceeds it
/// without a word, while what we skip ourselves is counted.
const ANNOUNCED_LIMIT_BYTES: u32 = 17 << 20;

// The kinds of packet that a broker sends.
const CONNACK: u8 = 2;
const PUBLISH: u8 = 3;
const PUBACK: u8 = 4;
const SUBACK: u8 = 9;
const UNSUBACK: u8 = 11;
const PINGRESP: u8 = 13;
const DISCONNECT: u8 = 14;

pub enum Incoming {
    Accepted(Grant),
    Refused(Reason),
    Publish(Publish),
    PubAck(u16, Reason),
    SubAck(u16, Reason),
    PingResponse,
}

/// What a broker said as it accepted the connection.
#[derive(Clone, Copy, Default)]
pub struct Grant {
    pub session_present: bool,
    /// How long it keeps the session, if not as long as we asked.
    pub session_expiry: Option<Duration>,
    pub receive_maximum: Option<u16>,
    pub max_packet_bytes: Option<u32>,
    pub keep_alive: Option<Duration>,
    pub forbids_qos_1: bool,
    pub forbids_retain: bool,
    pub forbids_wildcards: bool,
    pub forbids_shared_filters: bool,
}

impl Grant {
    fn of(ack: v5::ConnAck) -> Grant {
        let Some(properties) = ack.properties else {
            return Grant { session_present: ack.session_present, ..Grant::default() };
        };
        let keep_alive = properties.server_keep_alive.filter(|seconds| *seconds > 0);
        Grant {
            session_present: ack.session_present,
            session_expiry: properties.session_expiry_interval.map(u64::from).map(Duration::from_secs),
            receive_maximum: properties.receive_max,
            max_packet_bytes: properties.max_packet_size,
            keep_alive: keep_alive.map(u64::from).map(Duration::from_secs),
            forbids_qos_1: properties.max_qos == Some(0),
            forbids_retain: properties.retain_available == Some(0),
            forbids_wildcards: properties.wildcard_subscription_available == Some(0),
            forbids_shared_filters: properties.shared_subscription_available == Some(0),
        }
    }

    /// Why the broker would end the connection over a subscription to `filter`.
    pub fn objection_to(&self, filter: &str) -> Option<Reason> {
        let packet_bytes = filter.len() + PACKET_OVERHEAD_BYTES;
        if self.forbids_wildcards && filter.contains(['+', '#']) {
            Some(Reason::NO_WILDCARDS)
        } else if self.forbids_shared_filters && filter.starts_with("$share/") {
            Some(Reason::NO_SHARED_FILTERS)
        } else if self.max_packet_bytes.is_some_and(|limit| packet_bytes > limit as usize) {
            Some(Reason::TOO_LARGE)
        } else {
            None
        }
    }
}

pub struct Publish {
    frame: BytesMut,
    topic: Range<usize>,
    payload_start: usize,
    /// The payload's size, or nearly so if it was skipped.
    pub size: usize,
    pub is_skipped: bool,
    pub packet_id: Option<u16>,
    pub dup: bool,
    pub retain: bool,
}

impl Publish {
    pub fn topic(&self) -> &str {
        str::from_utf8(&self.frame[self.topic.clone()]).unwrap_or("")
    }

    pub fn payload(&self) -> &[u8] {
        &self.frame[self.payload_start..]
    }
}

/// A reason code of MQTT 5. Those of 3.1.1 are mapped onto them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reason(u8);

impl Reason {
    pub const GRANTED_QOS_0: Reason = Reason(0);
    pub const NO_SUBSCRIBERS: Reason = Reason(0x10);
    pub const UNSUPPORTED_VERSION: Reason = Reason(0x84);
    pub const TOO_LARGE: Reason = Reason(0x95);
    pub const NO_RETAIN: Reason = Reason(0x9A);
    pub const QOS_TOO_HIGH: Reason = Reason(0x9B);
    const NO_SHARED_FILTERS: Reason = Reason(0x9E);
    const NO_WILDCARDS: Reason = Reason(0xA2);

    /// An invalid topic, too large a packet or an invalid payload.
    pub fn blames_message(self) -> bool {
        matches!(self.0, 0x90 | 0x95 | 0x99)
    }

    /// None at all, or an error that is unspecified, in the packet, in the protocol or the broker's own.
    pub fn is_vague(self) -> bool {
        matches!(self.0, 0x00 | 0x80..=0x83)
    }

    pub fn is_quota(self) -> bool {
        matches!(self.0, 0x96 | 0x97)
    }

    pub fn is_unauthorised(self) -> bool {
        self.0 == 0x87
    }

    pub fn is_success(self) -> bool {
        self.0 < 0x80
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self.0 {
            0x00 | 0x80 => "no reason given",
            0x83 => "a rule of the broker's own is broken",
            0x85 => "the client id is not allowed",
            0x86 => "wrong user name or password",
            0x87 => "not authorised",
            0x88 | 0x89 => "the broker is unavailable or busy",
            0x8A => "this client is banned",
            0x8B => "the broker is shutting down",
            0x8D => "the keep-alive ran out",
            0x8E => "another client connected with the same client id",
            0x8F | 0x90 => "the topic is not allowed",
            0x93 => "too many messages are in flight",
            0x95 => "the message is too large",
            0x96 | 0x97 | 0x9F => "a quota or a rate limit is exceeded",
            0x99 => "the payload is not allowed",
            0x9A => "retained messages are not supported",
            0x9B => "this QoS is not supported",
            0x9E | 0xA2 => "this kind of filter is not supported",
            code => return write!(f, "reason code 0x{code:02X}"),
        })
    }
}

/// MQTT's variable-length number and its size, or `None` if more bytes are needed.
fn variable_length(bytes: &[u8]) -> Result<Option<(usize, usize)>, Error> {
    match bytes.iter().take(4).position(|byte| byte & 0x80 == 0) {
        Some(last) => Ok(Some((
            bytes[..=last].iter().rfold(0, |sum, byte| sum << 7 | usize::from(byte & 0x7F)),
            last + 1,
        ))),
        None if bytes.len() < 4 => Ok(None),
        None => Err(Error::Malformed),
    }
}

fn number_at(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

pub struct Reader {
    version: Version,
    max_frame_bytes: usize,
    /// What is still to come of an oversized message.
    skipping: usize,
}

impl Reader {
    pub fn new(version: Version, max_payload_bytes: usize) -> Reader {
        Reader { version, max_frame_bytes: max_payload_bytes + HEAD_BYTES, skipping: 0 }
    }

    pub fn next(&mut self, input: &mut BytesMut) -> Result<Option<Incoming>, Error> {
        loop {
            let skipped = self.skipping.min(input.len());
            input.advance(skipped);
            self.skipping -= skipped;
            let Some((body_bytes, length_bytes)) = variable_length(input.get(1..).unwrap_or(&[]))? else {
                return Ok(None);
            };
            let kind = input[0] >> 4;
            let body_start = 1 + length_bytes;
            let frame_bytes = body_start + body_bytes;
            if kind == PUBLISH {
                return Ok(self.publish(input, body_start, frame_bytes)?.map(Incoming::Publish));
            }
            if frame_bytes > HEAD_BYTES
                || !matches!(kind, CONNACK | PUBACK | SUBACK | UNSUBACK | PINGRESP | DISCONNECT)
            {
                return Err(Error::Malformed);
            }
            if input.len() < frame_bytes {
                return Ok(None);
            }
            if let Some(packet) = control_packet(input.split_to(frame_bytes), body_start)? {
                return Ok(Some(packet));
            }
        }
    }

    /// Read in place, since rumqttc needs the whole message and copies its topic.
    fn publish(
        &mut self,
        input: &mut BytesMut,
        body_start: usize,
        frame_bytes: usize,
    ) -> Result<Option<Publish>, Error> {
        let Some(topic_bytes) = number_at(input, body_start) else { return Ok(None) };
        let topic = body_start + 2..body_start + 2 + usize::from(topic_bytes);
        let flags = input[0];
        let is_skipped = frame_bytes > self.max_frame_bytes;
        let has_id = flags & 0b0110 != 0;
        let head_bytes = topic.end + 2 * usize::from(has_id);
        if head_bytes > frame_bytes || flags & 0b0100 != 0 {
            return Err(Error::Malformed);
        }
        let kept_bytes = if is_skipped { head_bytes } else { frame_bytes };
        if input.len() < kept_bytes {
            return Ok(None);
        }
        let frame = input.split_to(kept_bytes);
        self.skipping = frame_bytes - kept_bytes;
        let mut payload_start = head_bytes;
        if self.version == Version::V5 && !is_skipped {
            let (properties_bytes, length_bytes) =
                variable_length(&frame[head_bytes..])?.ok_or(Error::Malformed)?;
            payload_start += length_bytes + properties_bytes;
        }
        Ok(Some(Publish {
            size: frame_bytes.checked_sub(payload_start).ok_or(Error::Malformed)?,
            packet_id: number_at(&frame, topic.end).filter(|_| has_id),
            dup: flags & 0b1000 != 0,
            retain: flags & 1 != 0,
            is_skipped,
            payload_start,
            topic,
            frame,
        }))
    }
}

/// Reason codes are taken as they come: brokers send some that rumqttc refuses to parse.
fn control_packet(mut frame: BytesMut, body_start: usize) -> Result<Option<Incoming>, Error> {
    let id = number_at(&frame, body_start).ok_or(Error::Malformed);
    Ok(Some(match (frame[0] >> 4, &frame[body_start..]) {
        // The codes of 3.1.1.
        (CONNACK, [_, code @ 1..=5]) => {
            Incoming::Refused(Reason([0x84, 0x85, 0x88, 0x86, 0x87][usize::from(code - 1)]))
        }
        (CONNACK, [_, code @ 1..=255, ..]) => Incoming::Refused(Reason(*code)),
        (CONNACK, [flags, _]) => {
            Incoming::Accepted(Grant { session_present: flags & 1 != 0, ..Grant::default() })
        }
        (CONNACK, _) => match v5::Packet::read(&mut frame, None) {
            Ok(v5::Packet::ConnAck(ack)) => Incoming::Accepted(Grant::of(ack)),
            _ => return Err(Error::Malformed),
        },
        (PUBACK, body) => Incoming::PubAck(id?, Reason(body.get(2).copied().unwrap_or(0))),
        // We subscribe to one filter at a time, so its code is the last byte.
        (SUBACK, [_, _, .., code]) => Incoming::SubAck(id?, Reason(*code)),
        (PINGRESP, _) => Incoming::PingResponse,
        (DISCONNECT, body) => return Err(Error::Disconnected(Reason(body.first().copied().unwrap_or(0)))),
        _ => return Ok(None),
    }))
}

/// What the broker publishes if the connection breaks.
#[derive(Clone)]
pub struct Will {
    pub topic: String,
    pub payload: Vec<u8>,
    pub qos: u8,
    pub retain: bool,
}

pub struct Hello<'a> {
    pub will: Option<Will>,
    pub broker: &'a Broker,
    pub keeps_session: bool,
    pub username: Option<String>,
    pub password: Option<String>,
}

pub struct Writer {
    version: Version,
    pub(super) bytes: BytesMut,
}

impl Writer {
    pub fn new(version: Version) -> Writer {
        Writer { version, bytes: BytesMut::new() }
    }

    pub fn queued_bytes(&self) -> usize {
        self.bytes.len()
    }

    fn v4(&mut self, packet: v4::Packet) {
        packet.write(&mut self.bytes, usize::MAX).expect("the config bounds what a packet holds");
    }

    fn v5(&mut self, packet: v5::Packet) {
        packet.write(&mut self.bytes, None).expect("the config bounds what a packet holds");
    }

    pub(super) fn connect(&mut self, Hello { will, broker, keeps_session, username, password }: Hello) {
        let client_id = broker.client_id.clone();
        let keep_alive = broker.keep_alive.as_secs_f32().ceil() as u16;
        let password = password.unwrap_or_default();
        if self.version == Version::V311 {
            return self.v4(v4::Packet::Connect(v4::Connect {
                keep_alive,
                clean_session: !keeps_session || broker.session_expiry.is_zero(),
                last_will: will
                    .map(|will| v4::LastWill::new(will.topic, will.payload, qos4(will.qos), will.retain)),
                login: username.map(|username| v4::Login { username, password }),
                ..v4::Connect::new(client_id)
            }));
        }
        let properties = keeps_session.then(|| v5::ConnectProperties {
            session_expiry_interval: Some(broker.session_expiry.as_secs().try_into().unwrap_or(u32::MAX)),
            receive_maximum: Some(broker.window(Version::V5)),
            max_packet_size: Some(ANNOUNCED_LIMIT_BYTES),
            ..v5::ConnectProperties::new()
        });
        self.v5(v5::Packet::Connect(
            v5::Connect { keep_alive, client_id, clean_start: !keeps_session, properties },
            will.map(|will| v5::LastWill::new(will.topic, will.payload, qos5(will.qos), will.retain, None)),
            username.map(|username| v5::Login { username, password }),
        ));
    }

    /// With a packet id the QoS is 1, and without it 0.
    pub fn publish(&mut self, topic: &str, payload: &[u8], packet_id: Option<u16>, retain: bool) {
        let pkid = packet_id.unwrap_or(0);
        let payload = Bytes::copy_from_slice(payload);
        let qos = u8::from(packet_id.is_some());
        match self.version {
            Version::V311 => self.v4(v4::Packet::Publish(v4::Publish {
                pkid,
                retain,
                ..v4::Publish::from_bytes(topic, qos4(qos), payload)
            })),
            Version::V5 => self.v5(v5::Packet::Publish(v5::Publish {
                pkid,
                retain,
                ..v5::Publish::new(topic, qos5(qos), payload, None)
            })),
        }
    }

    /// `is_renewal` spares us the retained messages on MQTT 5, if the session has the filter.
    pub fn subscribe(&mut self, pkid: u16, filter: &str, qos: u8, is_renewal: bool) {
        if self.version == Version::V311 {
            return self
                .v4(v4::Packet::Subscribe(v4::Subscribe { pkid, ..v4::Subscribe::new(filter, qos4(qos)) }));
        }
        let mut filter = v5::Filter::new(filter, qos5(qos));
        if is_renewal {
            filter.retain_forward_rule = v5::RetainForwardRule::OnNewSubscribe;
        }
        self.v5(v5::Packet::Subscribe(v5::Subscribe { pkid, ..v5::Subscribe::new(filter, None) }));
    }

    pub fn unsubscribe(&mut self, pkid: u16, filter: &str) {
        match self.version {
            Version::V311 => {
                self.v4(v4::Packet::Unsubscribe(v4::Unsubscribe { pkid, ..v4::Unsubscribe::new(filter) }))
            }
            Version::V5 => self
                .v5(v5::Packet::Unsubscribe(v5::Unsubscribe { pkid, ..v5::Unsubscribe::new(filter, None) })),
        }
    }

    // In their short forms, these three are the same in both versions.

    pub fn acknowledge(&mut self, packet_id: u16) {
        self.v4(v4::Packet::PubAck(v4::PubAck::new(packet_id)));
    }

    pub(super) fn ping(&mut self) {
        self.v4(v4::Packet::PingReq);
    }

    pub(super) fn disconnect(&mut self) {
        self.v4(v4::Packet::Disconnect);
    }
}

fn qos4(level: u8) -> base4::QoS {
    if level == 0 { base4::QoS::AtMostOnce } else { base4::QoS::AtLeastOnce }
}

fn qos5(level: u8) -> base5::QoS {
    if level == 0 { base5::QoS::AtMostOnce } else { base5::QoS::AtLeastOnce }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_oversized_message_streams_past_however_it_is_cut() {
        for (version, piece_bytes) in [(Version::V5, 1), (Version::V311, 7), (Version::V5, 4096)] {
            let mut writer = Writer::new(version);
            writer.publish("big", &[b'x'; 100_000], Some(1), false);
            writer.publish("small", b"21.5", Some(2), true);
            let mut reader = Reader::new(version, 64);
            let mut input = BytesMut::new();
            let mut seen = Vec::new();
            for piece in writer.bytes.chunks(piece_bytes) {
                input.extend_from_slice(piece);
                while let Some(Incoming::Publish(message)) = reader.next(&mut input).unwrap() {
                    seen.push((message.topic().to_string(), message.packet_id, message.payload().to_vec()));
                }
                assert!(input.len() < 64);
            }
            assert_eq!(seen, [("big".into(), Some(1), vec![]), ("small".into(), Some(2), b"21.5".to_vec())]);
        }
    }
}
