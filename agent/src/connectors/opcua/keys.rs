//! The keys of an OPC UA source, which a build without the client must know too.

use weir_engine::plan::spec::SourceSpec;

use crate::connectors::Type;
use crate::link::peer::LOGIN_KEYS;

const KEYS: &[&str] = &[
    "url",
    "every",
    "sample",
    "changes",
    "queue",
    "map",
    "fields",
    "timeout",
    "max_message",
    "security",
    "security_mode",
    "server_fingerprint",
    "cert_file",
    "key_file",
];

pub const SOURCE: Type = Type { name: "opcua", keys: &[SourceSpec::KEYS, KEYS, LOGIN_KEYS] };
