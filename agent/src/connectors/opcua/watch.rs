//! Keeping every node of a source subscribed to for as long as a session lasts, and saying which are not.

use std::time::Duration;

use opcua_types::{NodeId, StatusCode};
use tokio::select;
use tokio::time::Instant;

use super::Fault;
use super::config::{OpcUaSource, Shape};
use super::notification::{Change, Changes, Flaw};
use super::rows::Rows;
use super::session::Session;
use super::subscription::{ItemId, Message, Pace, Subscriptions};
use crate::link::{Reporter, Stop};

/// How often missing nodes are tried again, and the namespaces are read.
const REVIEW_EVERY: Duration = Duration::from_secs(10);
const MOST_CHANGES_A_MESSAGE: usize = 1000;
/// For the subscriptions that look for a value that is too large.
const TRIAL: Pace = Pace {
    publishing: Duration::from_millis(100),
    sample: Duration::from_secs(1),
    queue: 1,
    changes_a_message: MOST_CHANGES_A_MESSAGE,
};

#[derive(Clone, Copy)]
enum State {
    NoNamespace,
    Refused(StatusCode),
    /// Its value alone passes `max_message`. To try it again would cost the others a message.
    Oversized,
    /// The server has accepted it, and sent no value yet.
    Awaited(ItemId),
    Reporting(ItemId, Option<Flaw>),
    /// Deleted while it was watched, as by a new PLC program. Its item is dead even if it comes back.
    Deleted(ItemId),
}

/// Why the subscriptions must be made anew.
enum Break {
    Stop,
    NamespacesMoved,
    MessagesMissed(u32),
}

struct Watch<'a> {
    session: &'a mut Session,
    source: &'a OpcUaSource,
    rows: &'a Rows<'a>,
    reporter: &'a Reporter,
    namespaces: Vec<String>,
    /// For each field.
    states: Vec<State>,
    /// Lowered when messages turn out too large.
    changes_a_message: usize,
}

pub async fn until_stopped<'a>(
    session: &'a mut Session,
    source: &'a OpcUaSource,
    rows: &'a Rows<'a>,
    reporter: &'a Reporter,
    stop: &Stop,
) -> Result<(), Fault> {
    let states = vec![State::NoNamespace; source.fields.len()];
    let mut watch = Watch {
        session,
        source,
        rows,
        reporter,
        namespaces: Vec::new(),
        states,
        changes_a_message: MOST_CHANGES_A_MESSAGE,
    };
    loop {
        let Some(subscribed) = unless(stop, watch.subscribe()).await else { return Ok(()) };
        let mut subscriptions = subscribed?;
        let outcome = watch.follow(&mut subscriptions, stop).await;
        rows.forget();
        match outcome {
            Ok(Break::Stop) => return Ok(()),
            Ok(Break::NamespacesMoved) => {}
            Ok(Break::MessagesMissed(count)) => {
                reporter.problem("messages_lost", count.into(), "the server skipped messages with changes");
            }
            Err(Fault::TooLarge) => reporter.problem("messages_lost", 1, "one was larger than `max_message`"),
            Err(fault) => return Err(fault),
        }
        let start_over = async {
            subscriptions.delete(watch.session).await?;
            if outcome.is_err() { watch.make_messages_fit().await } else { Ok(()) }
        };
        unless(stop, start_over).await.transpose()?;
    }
}

async fn unless<T>(stop: &Stop, work: impl Future<Output = T>) -> Option<T> {
    select! {
        biased;
        () = stop.requested() => None,
        done = work => Some(done),
    }
}

impl Watch<'_> {
    async fn subscribe(&mut self) -> Result<Subscriptions, Fault> {
        for state in self.states.iter_mut().filter(|state| !matches!(state, State::Oversized)) {
            *state = State::NoNamespace;
        }
        let queue = match self.source.shape {
            Shape::Latest => 1,
            Shape::Changes { queue } => queue,
        };
        let pace = Pace {
            publishing: self.source.publishing_interval(),
            sample: self.source.sample,
            queue,
            changes_a_message: self.changes_a_message,
        };
        self.namespaces = self.session.namespaces().await?;
        let mut subscriptions = Subscriptions::create(self.session, pace).await?;
        self.monitor_the_missing(&mut subscriptions).await?;
        Ok(subscriptions)
    }

    /// A stop waits for the changes in hand to become rows.
    async fn follow(&mut self, subscriptions: &mut Subscriptions, stop: &Stop) -> Result<Break, Fault> {
        let mut review_at = Instant::now() + REVIEW_EVERY;
        let first_values_by = Instant::now() + subscriptions.keep_alive + self.source.server.timeout;
        loop {
            let Some(message) = unless(stop, subscriptions.publish(self.session)).await else {
                return Ok(Break::Stop);
            };
            let message = message?;
            self.take(&message).await?;
            if message.missed > 0 {
                return Ok(Break::MessagesMissed(message.missed));
            }
            drop(message);
            let is_awaiting = self.states.iter().any(|state| matches!(state, State::Awaited(_)));
            if !is_awaiting || Instant::now() >= first_values_by {
                self.rows.complete();
                self.report_state();
            }
            if Instant::now() < review_at {
                continue;
            }
            match unless(stop, self.review(subscriptions)).await.transpose()? {
                None => return Ok(Break::Stop),
                Some(Some(reason)) => return Ok(reason),
                Some(None) => review_at = Instant::now() + REVIEW_EVERY,
            }
        }
    }

    async fn take(&mut self, message: &Message) -> Result<(), Fault> {
        for notification in &message.notifications {
            let changes = Changes::new(notification.as_ref())?;
            if self.source.shape == Shape::Latest {
                for change in changes {
                    self.take_change(change?).await;
                }
            } else {
                // A server lists them node by node, and a window would find all but the first node's late.
                for mut bytes in changes.by_time()? {
                    self.take_change(Change::read(&mut bytes)?).await;
                }
            }
            self.reporter.reading();
        }
        Ok(())
    }

    async fn take_change(&mut self, change: Change) {
        let Change { handle, status, .. } = change;
        let (item, is_first) = match self.states.get(handle) {
            Some(State::Awaited(item)) => (*item, true),
            Some(State::Reporting(item, _) | State::Deleted(item)) => (*item, false),
            _ => return,
        };
        let name = &self.source.fields[handle].name;
        if status.overflow() && self.source.shape != Shape::Latest {
            let detail =
                format_args!("the server's queue for `{name}` overflowed; raise `queue` or `sample`");
            self.reporter.problem("queue_overflows", 1, detail);
        }
        let flaw = self.rows.take(change, is_first).await;
        if let Some(flaw) = flaw {
            self.reporter.problem("bad_values", 1, format_args!("`{name}` {flaw}"));
        }
        self.states[handle] = match status {
            StatusCode::BadNodeIdUnknown | StatusCode::BadNodeIdInvalid => State::Deleted(item),
            _ => State::Reporting(item, flaw),
        };
    }

    async fn review(&mut self, subscriptions: &mut Subscriptions) -> Result<Option<Break>, Fault> {
        let namespaces = self.session.namespaces().await?;
        if !namespaces.starts_with(&self.namespaces) {
            return Ok(Some(Break::NamespacesMoved));
        }
        self.namespaces = namespaces;
        let mut dead = Vec::new();
        for (field, state) in self.source.fields.iter().zip(&mut self.states) {
            let name = &field.name;
            match *state {
                State::Deleted(item) => {
                    dead.push(item);
                    *state = State::Refused(StatusCode::BadNodeIdUnknown);
                }
                // The server says so only once, and the warning must last as long as the trouble.
                State::Reporting(_, Some(flaw)) => {
                    self.reporter.problem("bad_values", 1, format_args!("`{name}` {flaw}"));
                }
                State::Awaited(_) => {
                    self.reporter.problem("bad_values", 1, format_args!("`{name}` has given no value"));
                }
                _ => {}
            }
        }
        subscriptions.remove(self.session, &dead).await?;
        self.monitor_the_missing(subscriptions).await?;
        Ok(None)
    }

    /// The fields in a wanted state whose namespaces the server has, with their handles.
    fn nodes(&self, is_wanted: impl Fn(&State) -> bool) -> Vec<(usize, NodeId)> {
        let handles = (0..self.states.len()).filter(|handle| is_wanted(&self.states[*handle]));
        let resolve =
            |handle: usize| Some((handle, self.source.fields[handle].node.resolve(&self.namespaces)?));
        handles.filter_map(resolve).collect()
    }

    async fn monitor_the_missing(&mut self, subscriptions: &mut Subscriptions) -> Result<(), Fault> {
        let nodes = self.nodes(|state| matches!(state, State::NoNamespace | State::Refused(_)));
        for (handle, outcome) in subscriptions.monitor(self.session, nodes).await? {
            self.states[handle] = outcome.map_or_else(State::Refused, State::Awaited);
        }
        let count = self.missing().count();
        if count > 0 {
            let fields = self.states.len();
            let some = self.missing().take(5).collect::<Vec<_>>().join(", ");
            let detail = format_args!("{count} of {fields} nodes cannot be read: {some}");
            self.reporter.problem("nodes_missing", count as u64, detail);
        }
        Ok(())
    }

    /// Each field that the server does not watch, and why.
    fn missing(&self) -> impl Iterator<Item = String> {
        self.source.fields.iter().zip(&self.states).filter_map(|(field, state)| {
            let cause = match state {
                State::NoNamespace => "no such namespace",
                State::Refused(status) => status.sub_code().name(),
                State::Deleted(_) => "deleted",
                State::Oversized => "larger than `max_message`",
                State::Awaited(_) | State::Reporting(..) => return None,
            };
            Some(format!("`{}` ({cause})", field.name))
        })
    }

    fn report_state(&self) {
        if self.states.iter().any(|state| matches!(state, State::Reporting(..))) {
            return self.reporter.up();
        }
        let example = self.missing().next().map(|first| format!(", such as {first}")).unwrap_or_default();
        self.reporter.down(format_args!("the server answers, but gives none of the nodes{example}"));
    }

    /// A message that is too large does not say which values made it so. Halving the list finds out.
    async fn make_messages_fit(&mut self) -> Result<(), Fault> {
        let nodes = self.nodes(|state| matches!(state, State::Awaited(_) | State::Reporting(..)));
        let fewer = self.changes_a_message / 2;
        if self.fit_in_messages(&nodes).await? {
            // It was a burst of changes, or a value that has shrunk since.
            self.changes_a_message = fewer.max(1);
            return Ok(());
        }
        let mut too_large = vec![&nodes[..]];
        while let Some(group) = too_large.pop() {
            if let [(handle, _)] = group {
                self.states[*handle] = State::Oversized;
                continue;
            }
            let (first, second) = group.split_at(group.len() / 2);
            let mut both_fit = true;
            for half in [first, second] {
                if !self.fit_in_messages(half).await? {
                    too_large.push(half);
                    both_fit = false;
                }
            }
            if both_fit {
                self.changes_a_message = self.changes_a_message.min(fewer).min(first.len());
            }
        }
        // Only a server that ignores the number can bring it this low.
        if self.changes_a_message == 0 { Err(Fault::TooLarge) } else { Ok(()) }
    }

    /// Whether the present values of these nodes get through.
    async fn fit_in_messages(&mut self, nodes: &[(usize, NodeId)]) -> Result<bool, Fault> {
        let mut trial = Subscriptions::create(self.session, TRIAL).await?;
        let outcomes = trial.monitor(self.session, nodes.into()).await?;
        let mut awaited = outcomes.iter().filter(|(_, outcome)| outcome.is_ok()).count();
        let deadline = Instant::now() + self.source.server.timeout;
        let mut fit = true;
        while fit && awaited > 0 && Instant::now() < deadline {
            match trial.publish(self.session).await {
                Ok(message) => {
                    for notification in &message.notifications {
                        awaited = awaited.saturating_sub(Changes::new(notification.as_ref())?.count());
                    }
                }
                Err(Fault::TooLarge) => fit = false,
                Err(fault) => return Err(fault),
            }
        }
        trial.delete(self.session).await?;
        Ok(fit)
    }
}
