//! What a gateway tells of its remote config. The names of the fields are in its JSON.

use serde::{Deserialize, Serialize};

pub use super::state::State;

/// A gateway's [`Report`] is retained on this topic and its id.
pub const STATE_TOPIC: &str = "weir/fleet/state/";
/// After the id, for the topic that holds `online` or `offline`. A will is fixed at the connect, so it
/// cannot carry the report.
pub const ONLINE_TOPIC: &str = "/online";

/// `remote` in `weir status --json`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RemoteStatus {
    /// The broker's name in the config.
    pub broker: String,
    pub group: Option<String>,
    /// The fingerprint of the key that it trusts.
    pub key: String,
    /// The last bundle that was tried. All three are null before the first.
    pub version: Option<u64>,
    pub bundle: Option<String>,
    pub state: Option<State>,
    /// Why it was refused or reverted.
    pub error: Option<String>,
    /// The bundle in force, on trial or applied.
    pub running_version: Option<u64>,
    pub trial_ends_at: Option<i64>,
    /// The applied bundle does not fit the local config, so none is in force.
    pub is_left_out: bool,
}

/// What a gateway publishes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub health: String,
    #[serde(flatten)]
    pub remote: RemoteStatus,
}
