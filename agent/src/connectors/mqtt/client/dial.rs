//! Connecting to a broker, and connecting again.

use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout};

use super::packet::{Hello, Will};
use super::{Connection, Error, Incoming, Reason};
use crate::connectors::mqtt::config::{Broker, Version};
use crate::link::net::{self, Backoff, CONNECT_TIMEOUT};
use crate::link::peer::Secret;

/// A connection that ends sooner than this counts as part of the outage before it.
const STEADY: Duration = Duration::from_secs(10);

pub struct Dialer<'a> {
    broker: &'a Broker,
    /// For an input, whose session is kept: the largest payload that it wants.
    max_payload_bytes: Option<usize>,
    backoff: Backoff,
    not_before: Instant,
    connected_at: Instant,
    short_lived: u32,
    has_spoken_v5: bool,
    will: Option<Will>,
    connects_sent: u64,
}

impl<'a> Dialer<'a> {
    pub fn new(broker: &'a Broker, max_payload_bytes: Option<usize>) -> Self {
        let offline = |topic| Will { topic, payload: "offline".into(), qos: 1, retain: true };
        Dialer {
            will: broker.status_topic.clone().map(offline),
            connects_sent: 0,
            broker,
            max_payload_bytes,
            backoff: if broker.serves_a_fleet { Backoff::in_a_crowd() } else { Backoff::default() },
            not_before: Instant::now(),
            connected_at: Instant::now(),
            short_lived: 0,
            has_spoken_v5: false,
        }
    }

    /// For a connection with no status topic.
    pub fn set_will(&mut self, will: Will) {
        self.will = Some(will);
    }

    /// How many times a broker may have been given a will.
    pub fn connects_sent(&self) -> u64 {
        self.connects_sent
    }

    /// Waits until the next attempt is due.
    pub async fn rest(&self) {
        sleep_until(self.not_before).await;
    }

    /// Makes one attempt.
    pub async fn dial(&mut self) -> Result<Connection, String> {
        let host = &self.broker.host;
        let cause = match self.negotiate().await {
            Ok(connection) => {
                self.has_spoken_v5 |= connection.version == Version::V5;
                self.connected_at = Instant::now();
                return Ok(connection);
            }
            Err(error) if error.is_closed() => {
                format!("{host} closed the connection unanswered; does it want TLS, or a client certificate?")
            }
            Err(Error::Refused(Reason::UNSUPPORTED_VERSION)) => {
                format!("{host} does not speak this `version` of MQTT")
            }
            Err(Error::Refused(reason)) => format!("{host} refused the connection: {reason}"),
            Err(error) => error.to_string(),
        };
        self.not_before = self.backoff.failed();
        Err(cause)
    }

    /// Notes the end of a connection, and adds the likely reason to its cause if it keeps happening.
    pub fn lost(&mut self, cause: &Error) -> String {
        if self.connected_at.elapsed() >= STEADY {
            self.short_lived = 0;
            self.backoff.succeeded();
        }
        self.short_lived += 1;
        self.not_before = self.backoff.failed();
        if self.short_lived > 2 && cause.is_closed() {
            let id = &self.broker.client_id;
            return format!("{cause}; it keeps doing so: does another client use the client id `{id}`?");
        }
        cause.to_string()
    }

    /// Notes that the connection ended over one message. Its sink backs off, and the others must not.
    pub fn lost_over_a_message(&mut self) {
        self.short_lived = 0;
        self.backoff.succeeded();
        self.not_before = self.backoff.failed();
    }

    async fn negotiate(&mut self) -> Result<Connection, Error> {
        if let Some(version) = self.broker.version {
            return self.open(version).await;
        }
        match self.open(Version::V5).await {
            Err(Error::Refused(Reason::UNSUPPORTED_VERSION)) => self.open(Version::V311).await,
            // Some 3.1.1 brokers hang up on version 5, and so may any broker while it stops. 3.1.1 is
            // much the worse, so it takes a second time to make us fall back.
            Err(error) if error.is_closed() && !self.has_spoken_v5 => match self.open(Version::V5).await {
                Err(error) if error.is_closed() => self.open(Version::V311).await,
                outcome => outcome,
            },
            outcome => outcome,
        }
    }

    /// The will goes out before the broker names its limits, so a refusal is how we learn of them.
    async fn open(&mut self, version: Version) -> Result<Connection, Error> {
        let mut will = self.will.clone();
        loop {
            match (self.open_with(version, will.clone()).await, &mut will) {
                (Err(Error::Refused(Reason::QOS_TOO_HIGH)), Some(will)) if will.qos > 0 => will.qos = 0,
                (Err(Error::Refused(Reason::NO_RETAIN)), Some(will)) if will.retain => will.retain = false,
                (outcome, _) => return outcome,
            }
        }
    }

    async fn open_with(&mut self, version: Version, will: Option<Will>) -> Result<Connection, Error> {
        let broker = self.broker;
        let login = broker.login.as_ref();
        let reveal = |secret: Option<&Secret>| secret.map(Secret::reveal).transpose().map_err(Error::other);
        let hello = Hello {
            will,
            broker,
            keeps_session: self.max_payload_bytes.is_some(),
            username: reveal(login.map(|login| &login.username))?,
            password: reveal(login.and_then(|login| login.password.as_ref()))?,
        };
        let stream = net::connect(&broker.host, broker.tls.as_ref()).await.map_err(Error::other)?;
        let mut connection = Connection::new(stream, broker, version, self.max_payload_bytes.unwrap_or(0));
        connection.output.connect(hello);
        self.connects_sent += 1;
        let asked_at = Instant::now();
        let Ok(answer) = timeout(CONNECT_TIMEOUT, first_packet(&mut connection)).await else {
            return Err(Error::other(format!(
                "timeout: {} took the connection but does not answer",
                broker.host
            )));
        };
        connection.grant = match answer? {
            Incoming::Accepted(grant) => grant,
            Incoming::Refused(reason) => return Err(Error::Refused(reason)),
            _ => return Err(Error::Malformed),
        };
        connection.round_trip = asked_at.elapsed();
        connection.keep_alive = connection.grant.keep_alive.unwrap_or(broker.keep_alive);
        connection.check_alive()?;
        connection.announce("online");
        Ok(connection)
    }
}

async fn first_packet(connection: &mut Connection) -> Result<Incoming, Error> {
    loop {
        if let Some(packet) = connection.receive()? {
            return Ok(packet);
        }
        connection.exchange().await?;
    }
}
