//! The connection of `[remote]`. It hands signed bundles to the service, and publishes the gateway's report.

pub mod operator;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::select;
use tokio::time::Instant;

use super::client::{self, Connection, Dialer, Error, Incoming, Publish};
use super::config::Broker;
use crate::config::remote::Remote;
use crate::fleet::bundle::{self, Bundle, MAX_MESSAGE_BYTES, Target};
use crate::fleet::keys::PublicKey;
use crate::fleet::status::{ONLINE_TOPIC, Report, STATE_TOPIC};
use crate::link::net::sleep_until;
use crate::link::{Endpoint, Link, LinkContext, LinkKind, Mailbox, Reporter, Task};

const MAX_REPORT_BYTES: usize = 16 << 10;
/// The subscriptions have the ids after it.
const REPORT_PACKET_ID: u16 = 1;
/// The applied one, the one on trial, one that waits, one that is being opened, and the first two as they are stored.
const BUNDLES_HELD: usize = 6;
const LONGEST_SPREAD: Duration = Duration::from_secs(10);
/// The spread is this much shorter than the trial, so that it adds little to the wait for an outcome.
const SPREADS_A_TRIAL: u32 = 6;

#[derive(Debug, PartialEq)]
pub struct FleetLink {
    pub broker: Broker,
    key: PublicKey,
    targets: Vec<Target>,
    state_topic: String,
    /// A bundle may make links reconnect, so a group's gateways take it at random moments within this time.
    spread: Duration,
}

impl FleetLink {
    pub fn new(broker: &Broker, remote: &Remote, gateway: &str) -> FleetLink {
        let state_topic = format!("{STATE_TOPIC}{gateway}");
        let broker = Broker {
            status_topic: Some(format!("{state_topic}{ONLINE_TOPIC}")),
            // Bundles are retained, so a session would only queue those that have been replaced.
            session_expiry: Duration::ZERO,
            ..broker.connection(gateway, "fleet", false)
        };
        let mut targets = vec![Target::Gateway(gateway.into())];
        targets.extend(remote.group.clone().map(Target::Group));
        let spread = LONGEST_SPREAD.min(remote.trial / SPREADS_A_TRIAL);
        FleetLink { broker, key: remote.key, targets, state_topic, spread }
    }
}

impl Link for FleetLink {
    fn name(&self) -> String {
        "remote config".into()
    }

    fn memory_bytes(&self) -> u64 {
        client::memory_bytes(&self.broker, MAX_MESSAGE_BYTES, MAX_REPORT_BYTES)
            + (BUNDLES_HELD * MAX_MESSAGE_BYTES) as u64
    }

    fn endpoints(&self) -> Vec<Endpoint> {
        let name = self.broker.name.clone();
        vec![Endpoint { kind: LinkKind::Fleet, name, address: self.broker.address(), streams: Vec::new() }]
    }

    fn run(self: Arc<Self>, context: LinkContext) -> Task {
        Box::pin(run(self, context))
    }
}

async fn run(link: Arc<FleetLink>, context: LinkContext) {
    let LinkContext { reporters, mailbox, stop_reading: stop, .. } = context;
    let reporter = reporters.add(LinkKind::Fleet, &link.broker.name);
    let mut dialer = Dialer::new(&link.broker, Some(MAX_MESSAGE_BYTES));
    loop {
        let dialed = select! {
            biased;
            () = stop.requested() => return,
            dialed = async { dialer.rest().await; dialer.dial().await } => dialed,
        };
        let mut session = match dialed {
            Ok(connection) => Session::new(&link, connection, &mailbox, &reporter),
            Err(cause) => {
                reporter.down(cause);
                continue;
            }
        };
        select! {
            biased;
            () = stop.requested() => return session.connection.close().await,
            Err(cause) = session.serve() => reporter.down(dialer.lost(&cause)),
        }
    }
}

struct Session<'a> {
    link: &'a FleetLink,
    connection: Connection,
    mailbox: &'a Mailbox,
    reporter: &'a Reporter,
    unsent: Option<Report>,
    is_report_in_flight: bool,
    /// When to tell the service of the bundle in the mailbox.
    ring_at: Option<Instant>,
}

impl<'a> Session<'a> {
    fn new(
        link: &'a FleetLink,
        connection: Connection,
        mailbox: &'a Mailbox,
        reporter: &'a Reporter,
    ) -> Self {
        Session {
            link,
            connection,
            mailbox,
            reporter,
            unsent: None,
            is_report_in_flight: false,
            ring_at: None,
        }
    }

    async fn serve(&mut self) -> Result<Infallible, Error> {
        if self.connection.grant.forbids_retain {
            return Err(Error::other("the broker has no retained messages, which remote config needs"));
        }
        let mut reports = self.mailbox.reports();
        let mut probes = self.mailbox.probes();
        self.unsent = reports.borrow_and_update().clone();
        for (packet_id, target) in (REPORT_PACKET_ID + 1..).zip(&self.link.targets) {
            // At QoS 0 the retained bundles are ahead of the answer to the ping.
            self.connection.output.subscribe(packet_id, &target.topic(), 0, false);
        }
        let first_ping = self.connection.ping();
        let mut probe = (*probes.borrow_and_update(), first_ping);
        loop {
            while let Some(packet) = self.connection.receive()? {
                self.take(packet)?;
            }
            // Until then, the other topic may have a higher version.
            let has_all_retained = self.connection.is_answered(first_ping);
            if has_all_retained {
                self.reporter.up();
            }
            let ring_at = self.ring_at.filter(|_| has_all_retained);
            let (number, ping) = probe;
            if self.connection.is_answered(ping) {
                self.mailbox.answer_probe(number);
            }
            self.send_report();
            select! {
                exchanged = self.connection.exchange() => drop(exchanged?),
                () = sleep_until(ring_at) => {
                    self.ring_at = None;
                    self.mailbox.ring();
                }
                Ok(()) = reports.changed() => self.unsent = reports.borrow_and_update().clone(),
                Ok(()) = probes.changed() => probe = (*probes.borrow_and_update(), self.connection.ping()),
            }
        }
    }

    fn take(&mut self, packet: Incoming) -> Result<(), Error> {
        match packet {
            Incoming::Publish(message) => self.take_bundle(&message),
            Incoming::SubAck(_, reason) if !reason.is_success() => {
                return Err(Error::other(format!(
                    "the broker refused a subscription to weir/fleet/config: {reason}"
                )));
            }
            Incoming::PubAck(REPORT_PACKET_ID, reason) => {
                self.is_report_in_flight = false;
                if !reason.is_success() {
                    let detail =
                        format!("the broker refused the report on {}: {reason}", self.link.state_topic);
                    self.reporter.problem("reports_refused", 1, detail);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn take_bundle(&mut self, message: &Publish) {
        // That is how a retained message is cleared.
        if message.size == 0 {
            return;
        }
        let opened = if message.is_skipped {
            Err(bundle::Error::TooLarge)
        } else {
            Bundle::open(message.payload(), self.link.key)
        };
        let cause = match opened {
            Ok(bundle) if self.link.targets.contains(&bundle.target) => {
                self.reporter.reading();
                let delay = match bundle.target {
                    Target::Gateway(_) => Duration::ZERO,
                    Target::Group(_) => self.link.spread.mul_f32(fastrand::f32()),
                };
                // Old bundles that are published again and again must not put a new one off.
                self.ring_at.get_or_insert(Instant::now() + delay);
                return self.mailbox.deliver(bundle);
            }
            Ok(bundle) => format!("it is signed for {}", bundle.target),
            Err(error) => error.to_string(),
        };
        self.reporter.problem("bundles_ignored", 1, format_args!("a bundle was ignored: {cause}"));
    }

    /// One message is in flight at a time, which every broker allows.
    fn send_report(&mut self) {
        if self.is_report_in_flight || self.connection.is_status_in_flight() {
            return;
        }
        let Some(report) = self.unsent.take() else { return };
        let payload = serde_json::to_vec(&report).expect("a report is plain data");
        let packet_id = (!self.connection.grant.forbids_qos_1).then_some(REPORT_PACKET_ID);
        self.connection.output.publish(&self.link.state_topic, &payload, packet_id, true);
        self.is_report_in_flight = packet_id.is_some();
    }
}
