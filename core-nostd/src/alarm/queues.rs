use serde::{Deserialize, Serialize};

use crate::storage::List;
use crate::{Handle, Storage};

/// Where a key stands. A key that is inactive and not waiting is not held at all.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Phase {
    /// Inactive, and waiting to be raised.
    Rising,
    Active,
    /// Active, and waiting to be cleared.
    Falling,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Neighbours {
    earlier: Option<Handle>,
    later: Option<Handle>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Ends {
    first: Option<Handle>,
    last: Option<Handle>,
    len: u32,
}

/// The keys of each phase, in the order in which they entered it.
///
/// All waits of a phase are equally long, so they end in that order too. A timer is therefore set,
/// cancelled or found in constant time, and an edited delay leaves the order right.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(super) struct Queues<S: Storage> {
    /// By handle. A table's cost for a slot covers this.
    neighbours: List<Neighbours, S>,
    ends: [Ends; 3],
}

impl<S: Storage> Default for Queues<S> {
    fn default() -> Self {
        Queues { neighbours: List::default(), ends: Default::default() }
    }
}

impl<S: Storage> Queues<S> {
    pub fn first(&self, phase: Phase) -> Option<Handle> {
        self.ends[phase as usize].first
    }

    pub fn last(&self, phase: Phase) -> Option<Handle> {
        self.ends[phase as usize].last
    }

    pub fn len(&self, phase: Phase) -> usize {
        self.ends[phase as usize].len as usize
    }

    pub fn iter(&self, phase: Phase) -> impl Iterator<Item = Handle> {
        core::iter::successors(self.first(phase), |handle| self.neighbours[handle.index()].later)
    }

    #[inline]
    pub fn push(&mut self, phase: Phase, handle: Handle) {
        while self.neighbours.len() <= handle.index() {
            let pushed = self.neighbours.push(Neighbours::default());
            assert!(pushed.is_ok(), "the list has the same storage as the table");
        }
        self.join(phase, self.last(phase), Some(handle));
        self.join(phase, Some(handle), None);
        self.ends[phase as usize].len += 1;
    }

    #[inline]
    pub fn remove(&mut self, phase: Phase, handle: Handle) {
        let Neighbours { earlier, later } = self.neighbours[handle.index()];
        self.join(phase, earlier, later);
        self.ends[phase as usize].len -= 1;
    }

    #[inline]
    fn join(&mut self, phase: Phase, earlier: Option<Handle>, later: Option<Handle>) {
        let ends = &mut self.ends[phase as usize];
        match earlier {
            Some(earlier) => self.neighbours[earlier.index()].later = later,
            None => ends.first = later,
        }
        match later {
            Some(later) => self.neighbours[later.index()].earlier = earlier,
            None => ends.last = earlier,
        }
    }
}
