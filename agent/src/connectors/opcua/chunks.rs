//! Checks on each chunk that a server sends, before the library sees it.
//!
//! The library would buffer a chunk of any length. It would also take an `OPN` chunk, which may answer any
//! request, with no signature or with anyone's.

use std::io;
use std::sync::{Arc, OnceLock};

use bytes::{Buf, Bytes, BytesMut};
use opcua_types::StatusCode;
use tokio_util::codec::Decoder;

use super::notification::take_bytes;

/// The least that the standard allows. So no server's are smaller, and their count bounds a message.
pub const CHUNK_BYTES: usize = 8192;
const HEADER_BYTES: usize = 8;
/// The headers and the signature of a message's chunk on a secure channel.
const LEAST_SIGNED_BYTES: usize = 56;

/// Why a connection ended, which the library does not keep.
#[derive(Debug, PartialEq)]
pub enum Ending {
    /// The server's last words.
    Error(StatusCode, String),
    Violation(&'static str),
}

/// Who must have signed the chunks that open and renew a secure channel.
#[derive(Clone)]
pub struct Signer {
    pub policy_uri: &'static str,
    pub certificate: Vec<u8>,
}

pub struct Chunks {
    pub signer: Option<Signer>,
    pub ending: Arc<OnceLock<Ending>>,
}

impl Chunks {
    fn split_off(&self, buffer: &mut BytesMut) -> Result<Option<Bytes>, Ending> {
        let Some(header) = buffer.get(..HEADER_BYTES) else { return Ok(None) };
        if !matches!(&header[..3], b"ACK" | b"ERR" | b"OPN" | b"MSG" | b"CLO") {
            return Err(Ending::Violation("the other end does not speak OPC UA"));
        }
        let length = (&header[4..]).get_u32_le() as usize;
        if !(HEADER_BYTES + 1..=CHUNK_BYTES).contains(&length) {
            return Err(Ending::Violation("the server sent a chunk of a size that was not agreed"));
        }
        if buffer.len() < length {
            return Ok(None);
        }
        let chunk = buffer.split_to(length).freeze();
        let mut body = &chunk[HEADER_BYTES..];
        let is_signed = match (&chunk[..3], &self.signer) {
            (b"ERR", _) => {
                let status = body.try_get_u32_le().map_or(StatusCode::BadDecodingError, StatusCode::from);
                let reason = take_bytes(&mut body).unwrap_or_default();
                return Err(Ending::Error(status, String::from_utf8_lossy(reason).into()));
            }
            (b"ACK", _) | (_, None) => true,
            (b"OPN", Some(signer)) => signer.is_named_in(body),
            (_, Some(_)) => length >= LEAST_SIGNED_BYTES,
        };
        if !is_signed {
            return Err(Ending::Violation("an answer was not signed with the trusted certificate"));
        }
        Ok(Some(chunk))
    }
}

impl Signer {
    /// The library then checks the signature with what the chunk names.
    fn is_named_in(&self, mut body: &[u8]) -> bool {
        let channel_id = body.try_get_u32_le();
        channel_id.is_ok()
            && take_bytes(&mut body).is_ok_and(|policy| policy == self.policy_uri.as_bytes())
            && take_bytes(&mut body).is_ok_and(|sender| sender.starts_with(&self.certificate))
    }
}

impl Decoder for Chunks {
    type Item = Bytes;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Bytes>> {
        self.split_off(buffer).map_err(|ending| {
            self.ending.get_or_init(|| ending);
            io::ErrorKind::InvalidData.into()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chunk(kind: &str, number: u32, texts: &[&str]) -> BytesMut {
        let mut body = number.to_le_bytes().to_vec();
        for text in texts {
            body.extend((text.len() as u32).to_le_bytes());
            body.extend(text.bytes());
        }
        let length = (HEADER_BYTES + body.len()) as u32;
        [kind.as_bytes(), &length.to_le_bytes(), &body].concat()[..].into()
    }

    #[test]
    fn only_whole_chunks_of_the_agreed_size_and_signer_pass() {
        let signer = Signer { policy_uri: "strong", certificate: b"server".into() };
        let chunks = Chunks { signer: Some(signer), ending: Arc::default() };
        let check = |mut bytes: BytesMut| chunks.split_off(&mut bytes);
        let opening = chunk("OPNF", 1, &["strong", "server"]);
        assert_eq!(check(opening.clone()), Ok(Some(opening.clone().freeze())));
        assert_eq!(check(opening[..20].into()), Ok(None));
        for wrong in [
            chunk("OPNF", 1, &["none", "server"]),
            chunk("OPNF", 1, &["strong", "another"]),
            chunk("MSGF", 1, &[]),
            chunk("MSGC", 1, &[&"x".repeat(CHUNK_BYTES)])[..HEADER_BYTES].into(),
            "HTTP/1.1 400".into(),
        ] {
            assert!(matches!(check(wrong), Err(Ending::Violation(_))));
        }
        let busy = StatusCode::BadTcpServerTooBusy;
        assert_eq!(check(chunk("ERRF", busy.bits(), &["later"])), Err(Ending::Error(busy, "later".into())));
    }
}
