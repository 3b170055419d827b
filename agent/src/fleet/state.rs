//! What has become of a bundle. A gateway both stores and reports it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Trial,
    Applied,
    Refused,
    Reverted,
}

impl State {
    pub fn word(self) -> &'static str {
        match self {
            State::Trial => "trial",
            State::Applied => "applied",
            State::Refused => "refused",
            State::Reverted => "reverted",
        }
    }
}
