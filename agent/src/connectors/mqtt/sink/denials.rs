//! Which topics a broker denies, so that their rows wait without holding up the others.
//!
//! The first denied row pins the sink's place in the outbox, while later rows for other topics go
//! on. When the sink goes back to that place, it passes over what has arrived since.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

/// With more denied topics than this, the sink stops until they are allowed.
const MAX_TOPICS: usize = 256;

#[derive(Default)]
pub struct Denials {
    /// Denied since the sink last went back.
    denied: HashSet<u64>,
    /// Denied before that.
    owed: HashSet<u64>,
    /// Rows before this have arrived, unless their topic is owed.
    arrived_before: u64,
    /// The position after the last row that the broker has answered or we have passed over.
    settled_before: u64,
}

pub fn key_of(topic: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    topic.hash(&mut hasher);
    hasher.finish()
}

impl Denials {
    pub fn any(&self) -> bool {
        !self.denied.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.denied.len() >= MAX_TOPICS
    }

    pub fn deny(&mut self, key: u64) {
        self.denied.insert(key);
    }

    pub fn should_send(&self, position: u64, key: u64) -> bool {
        !self.denied.contains(&key) && (position >= self.arrived_before || self.owed.contains(&key))
    }

    /// Notes that rows up to `position` are settled, and says whether they have all arrived.
    pub fn settle(&mut self, position: u64) -> bool {
        self.settled_before = self.settled_before.max(position + 1);
        if !self.any() && position + 1 >= self.arrived_before {
            self.owed.clear();
        }
        !self.any()
    }

    /// The sink goes back to its first row that has not arrived.
    pub fn restart(&mut self) {
        self.owed.extend(self.denied.drain());
        self.arrived_before = self.settled_before;
        if self.owed.len() > 2 * MAX_TOPICS {
            *self = Denials::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn going_back_sends_the_denied_and_the_new_but_not_the_delivered() {
        let (mut denials, [open, shut]) = (Denials::default(), ["open", "shut"].map(key_of));
        assert!(denials.settle(0));
        denials.deny(shut);
        assert!(!denials.settle(1) && !denials.should_send(2, shut) && denials.should_send(3, open));
        assert!(!denials.settle(3));
        denials.restart();
        assert!(denials.should_send(1, shut) && denials.settle(1));
        // A lost connection halfway must not forget what is owed.
        denials.restart();
        assert!(
            denials.should_send(2, shut) && !denials.should_send(3, open) && denials.should_send(4, open)
        );
    }
}
