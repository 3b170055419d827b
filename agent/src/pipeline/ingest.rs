//! From messages and polls to the engine's rows, each decoded once and counted once.

use std::collections::HashMap;
use std::sync::Arc;

use weir_engine::report::StreamId;
use weir_engine::run::Engine;
use weir_engine::value::Row;

use super::cpu_limit::CpuLimit;
use super::egress::Egress;
use super::subscriber::Subscriber;
use crate::link::recent::RecentMessages;
use crate::link::wiring::Arrival;
use crate::link::{Message, SessionState, TopicIndex};
use crate::setup::Setup;
use crate::store::{self, StateKind, Store};

#[derive(Default)]
struct BrokerState {
    name: String,
    subscribers: Vec<Subscriber>,
    index: TopicIndex,
    recent: RecentMessages,
    session: Option<Arc<SessionState>>,
    /// What the session is owed after the next commit.
    packet_ids: Vec<u16>,
}

/// Input that no one will send again.
#[derive(Clone, Copy, Default)]
pub struct Unrepeatable {
    pub polls: u64,
    pub messages: u64,
}

#[derive(Default)]
pub struct Ingest {
    brokers: Vec<BrokerState>,
    polled: HashMap<String, StreamId>,
    row: Row,
    uncommitted: Unrepeatable,
    /// Because commits failed.
    pub lost: Unrepeatable,
    pub redelivered: u64,
}

impl Ingest {
    pub fn configure(&mut self, setup: &Setup, out: &mut Egress) {
        let mut old: HashMap<_, _> =
            self.brokers.drain(..).map(|broker| (broker.name.clone(), broker)).collect();
        for session in setup.wiring.links.iter().filter_map(|link| link.session()) {
            let kept = old.remove(&session.broker).unwrap_or_default();
            self.brokers.push(BrokerState { name: session.broker, subscribers: Vec::new(), ..kept });
        }
        self.polled.clear();
        // Sources that take one message get it in an order that the config's own order has no part in.
        let mut sources: Vec<_> = setup.wiring.sources.iter().collect();
        sources.sort_by_key(|source| source.name());
        for source in sources {
            let stream = setup.plan.stream(source.name()).expect("every source is a stream");
            let Arrival::Messages(subscription) = &source.arrival else {
                self.polled.insert(source.name().into(), stream);
                continue;
            };
            let subscriber = Subscriber::new(source, subscription, &setup.plan, out);
            let broker = self.brokers.iter_mut().find(|broker| broker.name == subscription.broker);
            broker.expect("a subscription has a session").subscribers.push(subscriber);
        }
        for broker in &mut self.brokers {
            broker.index = TopicIndex::new(broker.subscribers.iter().map(Subscriber::patterns));
        }
    }

    /// Returns to the last commit. A broker that is no longer configured stays stored, as its session does.
    pub fn restore(&mut self, store: &Store) -> Result<(), store::Error> {
        for broker in &mut self.brokers {
            let mut recent = RecentMessages::default();
            let outcome = store.restore(StateKind::Link, &broker.name, |record| recent.restore(record))?;
            outcome.map_err(|error| store::Error::Damaged(format!("a value is malformed: {error}")))?;
            if let Some(session) = &broker.session {
                recent.keep_session_of(&broker.recent, session.window);
            }
            broker.recent = recent;
        }
        Ok(())
    }

    pub fn subscribers(&self) -> impl Iterator<Item = &Subscriber> {
        self.brokers.iter().flat_map(|broker| &broker.subscribers)
    }

    pub fn subscribers_mut(&mut self) -> impl Iterator<Item = &mut Subscriber> {
        self.brokers.iter_mut().flat_map(|broker| &mut broker.subscribers)
    }

    pub fn filters(&self, broker: &str) -> Vec<String> {
        let broker = self.brokers.iter().find(|known| known.name == broker);
        broker.map(|broker| broker.recent.filters().to_vec()).unwrap_or_default()
    }

    pub fn connected(&mut self, session: &Arc<SessionState>, session_present: bool) {
        if let Some(broker) = self.brokers.iter_mut().find(|broker| *broker.name == *session.broker) {
            broker.recent.connected(session_present, session.window);
            broker.session = Some(session.clone());
            broker.packet_ids.clear();
        }
    }

    pub fn subscribed(&mut self, session: &Arc<SessionState>, filters: &[String]) {
        if let Some(broker) = broker_of(&mut self.brokers, session) {
            broker.recent.subscribed(filters);
        }
    }

    pub fn confirmed(&mut self, session: &Arc<SessionState>, unconfirmed: usize, out: &mut Egress) {
        if let Some(broker) = broker_of(&mut self.brokers, session)
            && broker.recent.keep_latest(unconfirmed)
        {
            out.schedule.change(out.now.monotonic_ms);
        }
    }

    pub fn message(
        &mut self,
        session: &Arc<SessionState>,
        message: &Message,
        engine: &mut Engine,
        out: &mut Egress,
    ) {
        let Some(broker) = broker_of(&mut self.brokers, session) else { return };
        let Message { topic, payload, qos, retain, .. } = message;
        let retained = if *retain { ", retained" } else { "" };
        tracing::debug!("broker {}: {} bytes on {topic}, QoS {qos}{retained}", broker.name, payload.len());
        match message.packet_id {
            // Taking a message after one that is to come again would put them out of order.
            Some(_) if out.store.is_none() || session.is_abandoned() => return session.abandon(),
            Some(packet_id) => {
                broker.packet_ids.push(packet_id);
                out.schedule.change(out.now.monotonic_ms);
                if !broker.recent.is_new(packet_id, message) {
                    tracing::debug!("broker {}: that message is a repeat, and is skipped", broker.name);
                    return self.redelivered += 1;
                }
            }
            None if out.store.is_none() => return self.lost.messages += 1,
            None => self.uncommitted.messages += 1,
        }
        let mut limit = CpuLimit::new(CpuLimit::OF_A_MESSAGE);
        for &index in broker.index.candidates(message.topic) {
            broker.subscribers[index].take(message, &mut limit, &mut self.row, engine, out);
        }
    }

    pub fn poll(&mut self, source: &str, row: &Row, engine: &mut Engine, out: &mut Egress) {
        let (Some(&stream), Some(_)) = (self.polled.get(source), &out.store) else {
            return self.lost.polls += 1;
        };
        self.uncommitted.polls += 1;
        engine.push(stream, row, None, out.now, out);
    }

    /// A broker will soon stop sending for want of acknowledgements, or its session has changed.
    pub fn is_urgent(&self) -> bool {
        self.brokers.iter().any(|broker| {
            let is_half_full =
                |session: &Arc<SessionState>| broker.packet_ids.len() >= session.commit_threshold() as usize;
            broker.recent.is_urgent() || broker.session.as_ref().is_some_and(is_half_full)
        })
    }

    pub fn save(&mut self, store: &mut Store) -> Result<(), store::Error> {
        for broker in &mut self.brokers {
            if let Some((record, whole)) = broker.recent.save() {
                store.save(StateKind::Link, &broker.name, &record, whole)?;
            }
        }
        self.subscribers_mut().try_for_each(|subscriber| subscriber.save(store))
    }

    /// The commit is durable.
    pub fn acknowledge(&mut self) {
        self.uncommitted = Unrepeatable::default();
        for broker in &mut self.brokers {
            if let (Some(session), [_, ..]) = (&broker.session, &broker.packet_ids[..]) {
                session.acknowledge(&broker.packet_ids);
                broker.packet_ids.clear();
            }
        }
    }

    /// All since the last commit is undone, so the brokers must deliver it again.
    pub fn roll_back(&mut self) {
        let Unrepeatable { polls, messages } = std::mem::take(&mut self.uncommitted);
        self.lost.polls += polls;
        self.lost.messages += messages;
        for broker in self.brokers.iter_mut().filter(|broker| !broker.packet_ids.is_empty()) {
            broker.packet_ids.clear();
            broker.session.iter().for_each(|session| session.abandon());
        }
    }
}

fn broker_of<'a>(brokers: &'a mut [BrokerState], session: &Arc<SessionState>) -> Option<&'a mut BrokerState> {
    brokers.iter_mut().find(|broker| broker.session.as_ref().is_some_and(|known| Arc::ptr_eq(known, session)))
}
