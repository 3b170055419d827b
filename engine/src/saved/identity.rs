//! Which saved state belongs to a node. It is reused only while it means the same.

use weir_core::digest;

#[derive(Clone)]
pub struct Identity {
    pub fingerprint: u64,
    /// The fingerprints under which version 0.1.0 may have stored this state.
    pub released: Vec<u64>,
}

/// How version 0.1.0 made a fingerprint.
pub fn released_fingerprint<'a>(parts: impl IntoIterator<Item = &'a str>) -> u64 {
    parts.into_iter().fold(0, |state, part| digest::mix(state, digest::of_bytes(part.as_bytes())))
}
