//! The operator's end: publishing a bundle, and collecting the gateways' reports.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::{Instant, timeout, timeout_at};

use super::MAX_REPORT_BYTES;
use crate::connectors::mqtt::client::{Connection, Dialer, Error, Incoming, PACKET_OVERHEAD_BYTES, Publish};
use crate::connectors::mqtt::config::Broker;
use crate::fleet::status::{ONLINE_TOPIC, Report, STATE_TOPIC};

const PACKET_ID: u16 = 1;
/// MQTT has no mark for the end of the retained messages, so a silence this long is taken for it.
const QUIET: Duration = Duration::from_millis(300);
const MAX_GATEWAYS: usize = 100_000;

#[derive(Default)]
pub struct Gateway {
    pub is_online: bool,
    pub report: Option<Report>,
}

pub struct Operator {
    connection: Connection,
    /// By id.
    pub gateways: BTreeMap<String, Gateway>,
}

impl Operator {
    pub async fn connect(broker: &Broker) -> Result<Operator, Error> {
        let connection = Dialer::new(broker, Some(MAX_REPORT_BYTES)).dial().await.map_err(Error::other)?;
        if connection.grant.forbids_retain {
            return Err(Error::other("the broker has no retained messages, which remote config needs"));
        }
        Ok(Operator { connection, gateways: BTreeMap::new() })
    }

    /// Subscribes to the reports, and returns with those that are retained.
    pub async fn collect(&mut self) -> Result<(), Error> {
        self.connection.output.subscribe(PACKET_ID, &format!("{STATE_TOPIC}#"), 0, false);
        let ping = self.connection.ping();
        while !self.connection.is_answered(ping) {
            self.next().await?;
        }
        let quiet = QUIET + 2 * self.connection.round_trip;
        while let Ok(retained) = timeout(quiet, self.next_retained()).await {
            retained?;
        }
        Ok(())
    }

    async fn next_retained(&mut self) -> Result<(), Error> {
        while !matches!(self.next().await?, Incoming::Publish(Publish { retain: true, .. })) {}
        Ok(())
    }

    /// Returns once the broker has the message, retained.
    pub async fn publish(&mut self, topic: &str, payload: &[u8]) -> Result<(), Error> {
        let grant = self.connection.grant;
        let packet_bytes = topic.len() + payload.len() + PACKET_OVERHEAD_BYTES;
        if let Some(limit) = grant.max_packet_bytes.filter(|limit| packet_bytes > *limit as usize) {
            return Err(Error::other(format!(
                "the bundle takes {packet_bytes} bytes, and the broker {limit} at most"
            )));
        }
        self.connection.output.publish(topic, payload, (!grant.forbids_qos_1).then_some(PACKET_ID), true);
        let ping = self.connection.ping();
        loop {
            match self.next().await? {
                Incoming::PubAck(PACKET_ID, reason) if reason.is_success() => return Ok(()),
                Incoming::PubAck(PACKET_ID, reason) => {
                    return Err(Error::other(format!("the broker refused the bundle: {reason}")));
                }
                _ if grant.forbids_qos_1 && self.connection.is_answered(ping) => return Ok(()),
                _ => {}
            }
        }
    }

    /// Waits for news, and takes all that comes in the moment after it.
    pub async fn next_reports(&mut self) -> Result<(), Error> {
        self.next().await?;
        let until = Instant::now() + QUIET;
        while let Ok(packet) = timeout_at(until, self.next()).await {
            packet?;
        }
        Ok(())
    }

    /// Waits for a packet, and notes what it tells of a gateway. Safe to cancel.
    async fn next(&mut self) -> Result<Incoming, Error> {
        let packet = loop {
            match self.connection.receive()? {
                Some(packet) => break packet,
                None => drop(self.connection.exchange().await?),
            }
        };
        match &packet {
            Incoming::SubAck(_, reason) if !reason.is_success() => {
                return Err(Error::other(format!(
                    "the broker refused a subscription to {STATE_TOPIC}#: {reason}"
                )));
            }
            Incoming::Publish(message) => self.note(message)?,
            _ => {}
        }
        Ok(packet)
    }

    fn note(&mut self, message: &Publish) -> Result<(), Error> {
        let Some(rest) = message.topic().strip_prefix(STATE_TOPIC) else { return Ok(()) };
        if self.gateways.len() > MAX_GATEWAYS {
            return Err(Error::other(format!("over {MAX_GATEWAYS} gateways report to this broker")));
        }
        if let Some(id) = rest.strip_suffix(ONLINE_TOPIC) {
            self.gateways.entry(id.into()).or_default().is_online = message.payload() == b"online";
        } else if !rest.contains('/') {
            let unreadable = || {
                let mut report = Report::default();
                report.remote.error = Some("its report cannot be read".into());
                report
            };
            let report = (message.size > 0)
                .then(|| serde_json::from_slice(message.payload()).unwrap_or_else(|_| unreadable()));
            self.gateways.entry(rest.into()).or_default().report = report;
        }
        Ok(())
    }

    pub async fn close(self) {
        self.connection.close().await;
    }
}
