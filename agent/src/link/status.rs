//! The words for links in the status. Their names are in its JSON.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LinkKind {
    /// The input connection to a broker. Output connections show as their sinks.
    #[default]
    Broker,
    Bus,
    /// One unit of a polled source, named `source` or `source/device`, or a source's OPC UA server.
    Device,
    /// The status lists these apart from the rest.
    Sink,
    /// The connection of `[remote]`, named after its broker.
    Fleet,
}

impl LinkKind {
    pub fn word(self) -> &'static str {
        match self {
            LinkKind::Broker => "broker",
            LinkKind::Bus => "bus",
            LinkKind::Device => "device",
            LinkKind::Sink => "sink",
            LinkKind::Fleet => "fleet",
        }
    }

    /// What the log calls it.
    pub fn noun(self) -> &'static str {
        match self {
            LinkKind::Broker => "input from broker",
            LinkKind::Fleet => "fleet connection to broker",
            _ => self.word(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LinkState {
    /// Has neither worked nor failed yet.
    #[default]
    Starting,
    Up,
    Down,
}

impl LinkState {
    pub fn word(self) -> &'static str {
        match self {
            LinkState::Starting => "starting",
            LinkState::Up => "up",
            LinkState::Down => "down",
        }
    }
}
