//! Why a request or a connection failed.

use std::fmt;
use std::time::Duration;

use opcua_types::StatusCode;
use weir_engine::units::format_duration;

use crate::link::net;

#[derive(Debug)]
pub enum Fault {
    /// The answer would pass `max_message`. The session goes on.
    TooLarge,
    /// The server turned down the request or the connection.
    Refused(StatusCode),
    Silent(Duration),
    Closed,
    /// The server's certificate has this fingerprint, which the config does not name.
    Untrusted(String),
    /// A sentence that names the cause.
    Other(String),
}

impl Fault {
    /// Whether the same work may succeed in smaller requests.
    pub fn asks_for_less(&self) -> bool {
        use StatusCode as Code;
        matches!(
            self,
            Fault::TooLarge | Fault::Refused(Code::BadTooManyOperations | Code::BadRequestTooLarge)
        )
    }

    pub fn malformed() -> Fault {
        Fault::Other("the server's answer is malformed".into())
    }
}

impl From<StatusCode> for Fault {
    fn from(status: StatusCode) -> Fault {
        match status {
            StatusCode::BadEncodingLimitsExceeded | StatusCode::BadResponseTooLarge => Fault::TooLarge,
            StatusCode::BadConnectionClosed | StatusCode::BadCommunicationError => Fault::Closed,
            StatusCode::BadDecodingError => Fault::malformed(),
            _ => Fault::Refused(status),
        }
    }
}

impl From<opcua_types::Error> for Fault {
    fn from(error: opcua_types::Error) -> Fault {
        error.status().into()
    }
}

impl From<bytes::TryGetError> for Fault {
    fn from(_: bytes::TryGetError) -> Fault {
        Fault::malformed()
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Fault::TooLarge => f.write_str("the server's answer is larger than `max_message`; raise it"),
            Fault::Refused(status) => write!(f, "the server answered {}", status.sub_code()),
            Fault::Silent(time) => write!(f, "the server was silent for {}", format_duration(*time)),
            Fault::Closed => f.write_str(net::CLOSED),
            Fault::Untrusted(fingerprint) => write!(
                f,
                "the server's certificate is not trusted; if this is its SHA-256 fingerprint, \
                 write server_fingerprint = \"{fingerprint}\""
            ),
            Fault::Other(cause) => f.write_str(cause),
        }
    }
}
