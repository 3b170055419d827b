//! Learning which acknowledgements the broker has, so that their messages need not be remembered.
//!
//! Some brokers give each message the lowest free packet id. A new message that a crash cuts off then
//! comes again with DUP set and an id that we remember, and if it is an equal pulse, it looks like a
//! repeat. Nothing answers an acknowledgement, but a broker reads in order, so the answer to a ping
//! confirms those before it.

use std::time::Duration;

use tokio::time::Instant;

/// A broker repeats messages as soon as we connect. After this much silence it has none left.
const REDELIVERY_SILENCE: Duration = Duration::from_secs(3);

struct Ping {
    number: u64,
    /// The messages whose acknowledgements went before it.
    acknowledged: u64,
}

/// Counts one connection's messages that have a packet id.
pub struct Confirmation {
    received: u64,
    acknowledged: u64,
    confirmed: u64,
    ping: Option<Ping>,
    /// While messages of earlier connections may still come again: when the silence began.
    redelivering_at: Option<Instant>,
    last_id: u16,
    /// How many messages came before the present run of rising ids.
    rising_after: u64,
    /// The broker has passed over an id that was free. So it will not use one again soon, and
    /// forgetting would cost pings and commits for nothing.
    counts_up: bool,
}

impl Confirmation {
    pub fn new(now: Instant) -> Self {
        Confirmation {
            received: 0,
            acknowledged: 0,
            confirmed: 0,
            ping: None,
            redelivering_at: Some(now),
            last_id: 0,
            rising_after: 0,
            counts_up: false,
        }
    }

    pub fn received(&mut self, packet_id: u16, dup: bool, now: Instant) {
        // Repeats come before anything new.
        if !dup {
            self.redelivering_at = None;
        } else if self.redelivering_at.is_some() {
            self.redelivering_at = Some(now);
            self.ping = None;
        }
        if packet_id <= self.last_id {
            self.rising_after = self.received;
        }
        self.counts_up = self.rising_after < self.confirmed;
        self.last_id = packet_id;
        self.received += 1;
    }

    pub fn acknowledged(&mut self, count: usize, now: Instant) {
        self.acknowledged += count as u64;
        // This may make room for more repeats.
        if self.redelivering_at.is_some() {
            self.redelivering_at = Some(now);
        }
    }

    /// When a ping will be wanted though nothing happens.
    pub fn deadline(&self) -> Option<Instant> {
        if self.ping.is_some() || self.acknowledged < self.received {
            return None;
        }
        Some(self.redelivering_at? + REDELIVERY_SILENCE)
    }

    pub fn wants_ping(&self, now: Instant) -> bool {
        if self.redelivering_at.is_some() {
            return self.deadline().is_some_and(|deadline| deadline <= now);
        }
        self.ping.is_none() && self.confirmed < self.acknowledged && !self.counts_up
    }

    pub fn pinged(&mut self, number: u64) {
        self.ping = Some(Ping { number, acknowledged: self.acknowledged });
    }

    /// Once the ping is answered: how many of the latest messages the broker could still repeat.
    pub fn take_answer(&mut self, is_answered: impl FnOnce(u64) -> bool) -> Option<usize> {
        let ping = self.ping.take_if(|ping| is_answered(ping.number))?;
        self.confirmed = ping.acknowledged;
        self.redelivering_at = None;
        Some((self.received - self.confirmed) as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes new messages, acknowledges them, and says whether a ping followed and confirmed them.
    fn exchange(confirmation: &mut Confirmation, ids: &[u16]) -> bool {
        let now = Instant::now();
        for id in ids {
            confirmation.received(*id, false, now);
        }
        confirmation.acknowledged(ids.len(), now);
        if confirmation.wants_ping(now) {
            confirmation.pinged(1);
        }
        confirmation.take_answer(|_| true) == Some(0)
    }

    #[test]
    fn only_a_broker_that_reuses_ids_keeps_being_pinged() {
        let mut reusing = Confirmation::new(Instant::now());
        for ids in [&[1, 2][..], &[1], &[1, 2, 3], &[1, 2, 3, 4]] {
            assert!(exchange(&mut reusing, ids));
        }
        let mut counting = Confirmation::new(Instant::now());
        assert!(exchange(&mut counting, &[1, 2]));
        assert!(!exchange(&mut counting, &[3]));
        assert!(!exchange(&mut counting, &[4, 5]));
    }

    #[test]
    fn nothing_is_confirmed_while_repeats_may_still_come() {
        let start = Instant::now();
        let later = start + REDELIVERY_SILENCE;
        let mut confirmation = Confirmation::new(start);
        confirmation.received(1, true, start);
        assert!(!confirmation.wants_ping(later), "the broker may wait for this acknowledgement");
        confirmation.acknowledged(1, later);
        assert!(!confirmation.wants_ping(later));
        assert!(confirmation.wants_ping(later + REDELIVERY_SILENCE));
        confirmation.pinged(1);
        confirmation.received(2, true, later);
        assert_eq!(confirmation.take_answer(|_| true), None);
    }
}
