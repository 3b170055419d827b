//! One connection of an edge node: its subscriptions, its host's state, and the flow of its messages.

use std::time::Duration;

use tokio::select;
use tokio::time::Instant;

use super::config::EdgeSink;
use super::messages::{Command, HostState};
use super::node::{Node, Step};
use super::replay::Checkpoint;
use crate::connectors::mqtt::client::{Connection, Error, Incoming, PACKET_OVERHEAD_BYTES, Publish, Reason};
use crate::link::expiry::{self, instant_of};
use crate::link::net::sleep_until;
use crate::link::sending::pacer::Pacer;
use crate::link::{Reporter, Stop};

/// Messages are queued up to this size before a write.
pub const QUEUE_BYTES: usize = 32 << 10;
/// After so many steps the connection, and the other links, get their turn.
const STEPS_IN_A_ROW: usize = 256;
/// How long the subscriptions and a retained STATE may take before the sink shows as down.
const GREETING: Duration = Duration::from_secs(2);

// Packet ids.
const COMMANDS_ID: u16 = 1;
const STATE_ID: u16 = 2;
const DEATH_ID: u16 = 3;

pub enum Ending {
    Stopped,
    HostLost,
}

/// What the node waits for.
#[derive(PartialEq)]
enum Wait {
    Nothing,
    /// The connection, or this time.
    Link(Option<Instant>),
    /// A row, the connection, or this time.
    Rows(Option<Instant>),
}

pub struct Session<'a, 'sink> {
    sink: &'sink EdgeSink,
    connection: Connection,
    node: &'a mut Node<'sink>,
    pacer: &'a mut Pacer,
    reporter: &'a Reporter,
    has_subscribed: bool,
    host: Option<HostState>,
    greeting_ends: Instant,
    /// The number of the ping that awaits its answer.
    ping: Option<(u64, Checkpoint)>,
}

impl<'a, 'sink> Session<'a, 'sink> {
    pub fn new(
        sink: &'sink EdgeSink,
        mut connection: Connection,
        node: &'a mut Node<'sink>,
        pacer: &'a mut Pacer,
        reporter: &'a Reporter,
    ) -> Self {
        let limit = connection.grant.max_packet_bytes.map_or(usize::MAX, |bytes| bytes as usize);
        node.set_max_packet_bytes(limit.saturating_sub(PACKET_OVERHEAD_BYTES));
        connection.output.subscribe(COMMANDS_ID, &sink.topic("NCMD"), 1, false);
        if let Some(topic) = sink.state_topic() {
            connection.output.subscribe(STATE_ID, &topic, 1, false);
        }
        let greeting_ends = Instant::now() + GREETING + 2 * connection.round_trip;
        Session {
            sink,
            connection,
            node,
            pacer,
            reporter,
            has_subscribed: false,
            host: None,
            greeting_ends,
            ping: None,
        }
    }

    /// Runs until the connection fails, the host goes, or the sink is to stop and has nothing left.
    pub async fn serve(&mut self, stop: &Stop) -> Result<Ending, Error> {
        loop {
            let is_stopping = stop.is_requested();
            let (wait, wake_at) = match self.obstacle() {
                Some(_) if is_stopping => return Ok(Ending::Stopped),
                Some(obstacle) => (Wait::Link(self.report_after_greeting(&obstacle)), None),
                None => (self.fill().await, self.ping_if_due()),
            };
            let (wants_rows, node_wakes_at) = match wait {
                Wait::Rows(_) if is_stopping => return Ok(Ending::Stopped),
                Wait::Rows(time) => (true, time),
                Wait::Link(time) => (false, time),
                Wait::Nothing => (false, None),
            };
            select! {
                biased;
                read = self.connection.exchange() => drop(read?),
                () = tokio::task::yield_now(), if wait == Wait::Nothing => {}
                () = sleep_until(node_wakes_at) => {}
                () = sleep_until(wake_at) => {}
                () = stop.requested(), if !is_stopping => {}
                () = self.node.wait(), if wants_rows => {}
            }
            while let Some(packet) = self.connection.receive()? {
                self.take(packet)?;
                if self.node.is_born()
                    && let Some(obstacle) = self.obstacle()
                {
                    self.reporter.down(obstacle);
                    return Ok(Ending::HostLost);
                }
            }
            if let Some((_, checkpoint)) = self.ping.take_if(|(ping, _)| self.connection.is_answered(*ping)) {
                self.node.confirm(checkpoint, expiry::now());
            }
        }
    }

    /// Says goodbye. A clean end of the connection withdraws the will, so the death is published first.
    pub async fn close(mut self) {
        if self.node.is_born() {
            let death = self.node.death(expiry::now());
            let packet_id = (!self.connection.grant.forbids_qos_1).then_some(DEATH_ID);
            self.connection.output.publish(&death.topic, &death.payload, packet_id, false);
        }
        self.connection.close().await;
    }

    /// Why the node may not publish.
    fn obstacle(&self) -> Option<String> {
        if !self.has_subscribed {
            return Some("the broker has not answered the subscription to NCMD".into());
        }
        let name = self.sink.primary_host.as_ref()?;
        match self.host {
            Some(HostState { online: true, .. }) => None,
            Some(_) => Some(format!("the primary host `{name}` is offline, so rows are kept")),
            None => Some(format!("the primary host `{name}` has published no STATE, so rows are kept")),
        }
    }

    /// Gives the time to try again, if it is too early to complain.
    fn report_after_greeting(&self, obstacle: &str) -> Option<Instant> {
        if Instant::now() < self.greeting_ends {
            return Some(self.greeting_ends);
        }
        self.reporter.down(obstacle);
        None
    }

    /// Queues the node's next messages.
    async fn fill(&mut self) -> Wait {
        self.reporter.up();
        for _ in 0..STEPS_IN_A_ROW {
            let busy_until = self.pacer.busy_until();
            if busy_until.is_some() || self.connection.output.queued_bytes() >= QUEUE_BYTES {
                return Wait::Link(busy_until);
            }
            match self.node.step(expiry::now()).await {
                Step::Send(message) => {
                    self.connection.output.publish(&message.topic, &message.payload, None, false);
                    self.pacer.spend(message.bytes());
                }
                Step::Again => {}
                Step::Pause(until_ms) => return Wait::Link(Some(instant_of(until_ms))),
                Step::Idle(until_ms) => return Wait::Rows(until_ms.map(instant_of)),
            }
        }
        Wait::Nothing
    }

    /// Gives the time for the next ping, if one is to come.
    fn ping_if_due(&mut self) -> Option<Instant> {
        let due_ms = self.node.ping_due_ms().filter(|_| self.ping.is_none())?;
        let now = expiry::now();
        if due_ms > now.monotonic_ms {
            return Some(instant_of(due_ms));
        }
        self.ping = Some((self.connection.ping(), self.node.checkpoint(now)));
        None
    }

    fn take(&mut self, packet: Incoming) -> Result<(), Error> {
        match packet {
            Incoming::SubAck(id, reason) => return self.take_grant(id, reason),
            Incoming::Publish(message) => {
                if let Some(packet_id) = message.packet_id {
                    self.connection.output.acknowledge(packet_id);
                }
                if self.sink.state_topic().as_deref() == Some(message.topic()) {
                    self.take_state(&message);
                } else {
                    self.take_command(&message);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn take_grant(&mut self, packet_id: u16, reason: Reason) -> Result<(), Error> {
        self.has_subscribed |= packet_id == COMMANDS_ID;
        if reason.is_success() {
            return Ok(());
        }
        if packet_id == STATE_ID {
            return Err(Error::other(format!(
                "the broker refused the subscription to the host's STATE: {reason}"
            )));
        }
        let detail = format_args!("no host can ask for a rebirth: the subscription to NCMD failed: {reason}");
        self.reporter.problem("commands_unheard", 1, detail);
        Ok(())
    }

    fn take_state(&mut self, message: &Publish) {
        match serde_json::from_slice::<HostState>(message.payload()) {
            // The will of a host's earlier connection can come after the birth of its next.
            Ok(state) if self.host.is_some_and(|last| state.timestamp < last.timestamp) => {
                self.reporter.count("old_states", 1);
            }
            Ok(state) => self.host = Some(state),
            Err(error) => {
                self.reporter.problem(
                    "bad_states",
                    1,
                    format_args!("the host's STATE cannot be read: {error}"),
                );
            }
        }
    }

    fn take_command(&mut self, message: &Publish) {
        let command = Command::read(message.payload()).filter(|_| !message.is_skipped);
        if command.as_ref().is_some_and(|command| command.wants_rebirth) {
            self.node.want_births();
        }
        if command.is_none_or(|command| command.wants_more) {
            self.reporter.problem("commands_ignored", 1, "ignored a command: the node obeys only rebirth");
        }
    }
}
