//! The filters of one connection, and the broker's answers to them.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::config::MqttSource;
use crate::connectors::mqtt::client::{Connection, Reason, STATUS_PACKET_ID};
use crate::connectors::mqtt::config::Version;
use crate::link::Reporter;

const RESUBSCRIBE_PAUSE: Duration = Duration::from_secs(30);
/// Packet ids from here on are for unsubscribing.
const FIRST_UNSUBSCRIBE_ID: u16 = 0x8000;

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Asked,
    Granted,
    Refused,
}

#[derive(Default)]
struct Subscription {
    filter: String,
    qos: u8,
    wants_retained: bool,
    state: State,
}

impl Subscription {
    /// How it is remembered between connections: its options, a space, and its filter.
    fn memo(&self) -> String {
        format!("{}{} {}", self.qos, if self.wants_retained { "r" } else { "" }, self.filter)
    }
}

/// Each has its position, from 1, as its packet id.
pub struct Subscriptions {
    all: Vec<Subscription>,
    retry_at: Option<Instant>,
}

impl Subscriptions {
    /// Subscribes even to what the session should have, as `memos` tell: that is harmless, and a crash
    /// may have come between a new session and its subscriptions.
    pub fn start(
        sources: &[MqttSource],
        memos: &[String],
        connection: &mut Connection,
        reporter: &Reporter,
    ) -> Self {
        let mut wanted = BTreeMap::<&str, Subscription>::new();
        for source in sources {
            for filter in &source.filters {
                let subscription = wanted.entry(filter).or_default();
                subscription.filter.clone_from(filter);
                subscription.qos = subscription.qos.max(source.qos);
                subscription.wants_retained |= source.retained;
            }
        }
        let former = memos.iter().filter_map(|memo| Some(memo.split_once(' ')?.1));
        let unwanted = former.filter(|filter| !wanted.contains_key(filter));
        for (filter, packet_id) in unwanted.zip(FIRST_UNSUBSCRIBE_ID..STATUS_PACKET_ID) {
            connection.output.unsubscribe(packet_id, filter);
        }
        let all = wanted.into_values().take(usize::from(FIRST_UNSUBSCRIBE_ID) - 1).collect();
        let mut subscriptions = Subscriptions { all, retry_at: None };
        for index in 0..subscriptions.all.len() {
            let subscription = &mut subscriptions.all[index];
            let is_renewal = memos.contains(&subscription.memo());
            // On 3.1.1 it would bring the retained messages again, to be counted twice.
            if is_renewal && subscription.wants_retained && connection.version == Version::V311 {
                subscription.state = State::Granted;
            } else {
                subscriptions.ask(index, is_renewal, connection, reporter);
            }
        }
        subscriptions
    }

    fn ask(&mut self, index: usize, is_renewal: bool, connection: &mut Connection, reporter: &Reporter) {
        let packet_id = index as u16 + 1;
        let subscription = &mut self.all[index];
        subscription.state = State::Asked;
        // Asking would end the connection, and so stop the other filters too.
        match connection.grant.objection_to(&subscription.filter) {
            Some(reason) => self.answered(packet_id, reason, reporter),
            None => {
                connection.output.subscribe(packet_id, &subscription.filter, subscription.qos, is_renewal)
            }
        }
    }

    pub fn answered(&mut self, packet_id: u16, reason: Reason, reporter: &Reporter) {
        let index = usize::from(packet_id).checked_sub(1);
        let Some(subscription) = index.and_then(|index| self.all.get_mut(index)) else { return };
        let filter = &subscription.filter;
        if !reason.is_success() {
            subscription.state = State::Refused;
            reporter.count("subscriptions_refused", 1);
            reporter.down(format_args!("the broker refused the subscription to {filter}: {reason}"));
            self.retry_at = Some(Instant::now() + RESUBSCRIBE_PAUSE);
            return;
        }
        subscription.state = State::Granted;
        if reason == Reason::GRANTED_QOS_0 && subscription.qos > 0 {
            let detail =
                format_args!("the broker grants {filter} only QoS 0, so a crash or an outage loses messages");
            reporter.problem("subscriptions_downgraded", 1, detail);
        }
    }

    /// When to ask again for those that were refused, if any were.
    pub fn retry_at(&self) -> Option<Instant> {
        self.retry_at
    }

    pub fn retry(&mut self, connection: &mut Connection, reporter: &Reporter) {
        self.retry_at = None;
        for index in 0..self.all.len() {
            if self.all[index].state == State::Refused {
                self.ask(index, false, connection, reporter);
            }
        }
    }

    pub fn is_answered(&self) -> bool {
        self.all.iter().all(|subscription| subscription.state != State::Asked)
    }

    /// The memos of those that the session has.
    pub fn granted(&self) -> Vec<String> {
        let granted = self.all.iter().filter(|subscription| subscription.state == State::Granted);
        granted.map(Subscription::memo).collect()
    }
}
