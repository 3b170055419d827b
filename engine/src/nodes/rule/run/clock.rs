//! The clocks as a rule sees them, and how the wall clock keeps event time in bounds.

use serde::{Deserialize, Serialize};

use crate::time::EARLIEST_SET_MS;

/// An event clock that is further than this ahead of a synchronised wall clock was set by a wrong time.
/// A smaller lead is waited out.
const MAX_LEAD_MS: i64 = 60_000;
/// With no wall clock to ask, the only sign of a wrong event clock is a row from long before it.
const MAX_UNSYNCED_LEAD_MS: i64 = 7 * 86_400_000;

/// What the wall clock says about event time.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Wall {
    /// Nothing: the rule is in arrival time, or reads a file.
    #[default]
    Unrelated,
    Unsynced,
    Synced,
}

/// What the event clock must not pass.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Limits {
    pub wall: Wall,
    /// Downstream of a merge, the least time of a result that is still to come.
    pub watermark: Option<i64>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Moment {
    pub wall_ms: i64,
    /// How long the rule has been running. It stands still while the agent is down, so downtime is
    /// neither silence nor waiting.
    pub running_ms: i64,
    /// Whether this is the rule's first step in a call into the engine. Each call has its own allowance
    /// of empty results.
    pub starts_call: bool,
    /// A journal has these beside the other fields, from format 2 on.
    #[serde(skip)]
    pub limits: Limits,
}

impl Moment {
    /// How far a row's time may move the event clock. One fast device must not make all others late.
    #[inline]
    pub fn up_to_wall(&self, time: i64) -> i64 {
        if self.limits.wall == Wall::Synced { time.min(self.wall_ms) } else { time }
    }

    /// The same, and not past a result that is still to come.
    #[inline]
    pub fn bound(&self, time: i64) -> i64 {
        self.up_to_wall(time).min(self.limits.watermark.unwrap_or(i64::MAX))
    }

    /// Whether an event clock at `clock` must be wrong, now that a row dated `time` has come.
    #[inline]
    pub fn refutes(&self, clock: i64, time: i64) -> bool {
        match self.limits.wall {
            Wall::Unrelated => false,
            Wall::Synced => clock.saturating_sub(self.wall_ms) > MAX_LEAD_MS,
            Wall::Unsynced => time >= EARLIEST_SET_MS && clock.saturating_sub(time) > MAX_UNSYNCED_LEAD_MS,
        }
    }
}
