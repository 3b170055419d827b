//! The fuzzer's way into the packet reader. A panic is a finding.

use bytes::BytesMut;

use super::packet::{HEAD_BYTES, Incoming, Reader};
use crate::connectors::mqtt::config::Version;

const MAX_PAYLOAD_BYTES: usize = 16;
/// Even of a message that is skipped, the topic is held.
const MAX_HELD_BYTES: usize = MAX_PAYLOAD_BYTES + HEAD_BYTES + (1 << 16);

/// What a broker sends. The first byte chooses the version, and the pieces in which the rest arrives.
pub fn packets(bytes: &[u8]) {
    let Some((choice, stream)) = bytes.split_first() else { return };
    let version = if choice & 1 == 0 { Version::V5 } else { Version::V311 };
    let in_pieces = read(version, stream, usize::from(choice >> 1) + 1);
    let whole = read(version, stream, usize::MAX);
    assert_eq!(in_pieces, whole, "the packets depend on how the bytes arrive");
}

/// Describes each packet, up to the first error.
fn read(version: Version, stream: &[u8], piece_bytes: usize) -> Vec<String> {
    let mut reader = Reader::new(version, MAX_PAYLOAD_BYTES);
    let mut input = BytesMut::new();
    let mut packets = Vec::new();
    for piece in stream.chunks(piece_bytes) {
        input.extend_from_slice(piece);
        loop {
            match reader.next(&mut input) {
                Ok(Some(packet)) => packets.push(describe(packet)),
                Ok(None) => break,
                Err(error) => {
                    packets.push(error.to_string());
                    return packets;
                }
            }
        }
        assert!(input.len() <= MAX_HELD_BYTES, "the reader holds more than its limit");
    }
    packets
}

fn describe(packet: Incoming) -> String {
    match packet {
        Incoming::Accepted(grant) => format!("accepted {:?}", grant.receive_maximum),
        Incoming::Refused(reason) => format!("refused {reason}"),
        Incoming::Publish(one) => format!("{:?} {} {:?}", one.packet_id, one.topic(), one.payload()),
        Incoming::PubAck(id, reason) | Incoming::SubAck(id, reason) => format!("{id} {reason}"),
        Incoming::PingResponse => "pong".into(),
    }
}

#[test]
fn noise_is_read_alike_however_it_is_cut() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..50_000 {
        let mut bytes = vec![random.u8(..8), random.u8(..), random.u8(..14)];
        bytes.extend((0..24).map(|_| random.u8(..) >> random.u8(..8)));
        packets(&bytes);
    }
}
