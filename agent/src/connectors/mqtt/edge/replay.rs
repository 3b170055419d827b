//! Which of the rows that were sent may leave the outbox.
//!
//! Nothing confirms a message of QoS 0. A ping's answer shows that the broker has read all before it, but
//! the host may have been dead for one and a half keep-alives before its STATE says so. So a row stays for
//! two keep-alives after the broker has read it, and is sent again if the session ends in that time.

use std::collections::VecDeque;
use std::time::Duration;

/// A ping. The rows before the position `sent_before` went ahead of it.
#[derive(Clone, Copy)]
pub struct Checkpoint {
    pub sent_before: u64,
    pub at_ms: i64,
}

pub struct Replay {
    keep_alive_ms: i64,
    /// Those that were answered and have not been held long enough, by rising position. They outlast a
    /// session, or a link that never lasts two keep-alives would send the same backlog for ever.
    answered: VecDeque<Checkpoint>,
    /// Rows before this position have been held long enough.
    held_before: u64,
    pub released_before: u64,
    last_ping_ms: i64,
}

impl Replay {
    pub fn new(keep_alive: Duration) -> Replay {
        Replay {
            keep_alive_ms: keep_alive.as_millis() as i64,
            answered: VecDeque::new(),
            held_before: 0,
            released_before: 0,
            last_ping_ms: i64::MIN,
        }
    }

    fn hold_ms(&self) -> i64 {
        2 * self.keep_alive_ms
    }

    fn read_before(&self) -> u64 {
        self.answered.back().map_or(self.held_before, |last| last.sent_before)
    }

    /// When a ping will be of use. Two a keep-alive at most, since each may lead to a commit.
    pub fn ping_due_ms(&self, sent_before: u64) -> Option<i64> {
        let earliest_ms = self.last_ping_ms + self.keep_alive_ms / 2;
        if sent_before > self.read_before() || sent_before.min(self.held_before) > self.released_before {
            return Some(earliest_ms);
        }
        self.answered.front().map(|oldest| earliest_ms.max(oldest.at_ms + self.hold_ms()))
    }

    /// True if more rows are released.
    pub fn answer(&mut self, ping: Checkpoint, now_ms: i64) -> bool {
        self.last_ping_ms = ping.at_ms;
        if ping.sent_before > self.read_before() {
            // The broker may have read them only just now.
            self.answered.push_back(Checkpoint { at_ms: now_ms, ..ping });
        }
        while let Some(&oldest) = self.answered.front()
            && oldest.at_ms + self.hold_ms() <= ping.at_ms
        {
            self.held_before = oldest.sent_before;
            self.answered.pop_front();
        }
        // Rows of an earlier session must have gone again in this one.
        let released_before = self.held_before.min(ping.sent_before).max(self.released_before);
        std::mem::replace(&mut self.released_before, released_before) < released_before
    }

    /// The host was not listening, so what the broker has read counts for nothing.
    pub fn distrust(&mut self) {
        self.answered.clear();
        self.held_before = self.released_before;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backlog_drains_over_a_link_that_never_lasts_two_keep_alives() {
        let mut replay = Replay::new(Duration::from_secs(60));
        let mut sent_before = 0;
        for second in 0..3000 {
            sent_before = if second % 100 == 0 { replay.released_before } else { sent_before + 1 };
            let at_ms = 1000 * second;
            if replay.ping_due_ms(sent_before).is_some_and(|due_ms| due_ms <= at_ms) {
                replay.answer(Checkpoint { sent_before, at_ms }, at_ms);
            }
            assert!(replay.released_before <= (second - 120).max(0) as u64);
        }
        assert!(replay.released_before > 500, "{}", replay.released_before);
    }
}
