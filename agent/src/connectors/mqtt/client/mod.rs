//! One MQTT connection, in version 5 or 3.1.1.
//!
//! This uses rumqttc's packets but not its event loop, which flushes after each publish, hides
//! packet ids, and fails the connection on an oversized message, to meet it again after the next
//! connect. Here reads and writes go in batches, and such a message streams past unread.

mod dial;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod packet;

use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::time::{Instant, Sleep, sleep, timeout};
use weir_engine::units::format_duration;

pub use self::dial::Dialer;
pub use self::packet::{Grant, HEAD_BYTES, Incoming, PACKET_OVERHEAD_BYTES, Publish, Reason, Will};
use self::packet::{Reader, Writer};
use super::config::{Broker, Version};
use crate::link::net::Transport;

const READ_BYTES: usize = 32 << 10;
/// Kept free for the status message.
pub const STATUS_PACKET_ID: u16 = u16::MAX;
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(1);

/// The most that a connection holds, given the largest payloads that it reads and writes.
pub fn memory_bytes(broker: &Broker, read_bytes: usize, write_bytes: usize) -> u64 {
    // A growing buffer doubles.
    crate::link::net::memory_bytes(broker.tls.as_ref())
        + 2 * (READ_BYTES + HEAD_BYTES + read_bytes + write_bytes) as u64
}

/// Why a connection ended, or never began.
#[derive(Debug)]
pub enum Error {
    Net(crate::link::net::Error),
    /// The broker's answer to CONNECT.
    Refused(Reason),
    Disconnected(Reason),
    Malformed,
    /// The broker answers pings, but has not acknowledged a message for so long.
    Unacknowledged(Duration),
}

impl Error {
    const CLOSED: Error = Error::Net(crate::link::net::Error::Closed);

    pub fn other(cause: impl Into<String>) -> Error {
        Error::Net(crate::link::net::Error::Other(cause.into()))
    }

    pub fn is_closed(&self) -> bool {
        matches!(self, Error::Net(crate::link::net::Error::Closed))
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Error {
        Error::Net((&error).into())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Error::Net(error) => error.fmt(f),
            Error::Refused(reason) => write!(f, "the broker refused the connection: {reason}"),
            Error::Disconnected(reason) => write!(f, "the broker disconnected us: {reason}"),
            Error::Malformed => f.write_str("the other end sent something that is not MQTT"),
            Error::Unacknowledged(wait) => {
                write!(f, "timeout: a message got no acknowledgement in {}", format_duration(*wait))
            }
        }
    }
}

pub struct Connection {
    stream: Box<dyn Transport>,
    pub version: Version,
    pub grant: Grant,
    /// How long the broker took to answer CONNECT.
    pub round_trip: Duration,
    input: BytesMut,
    reader: Reader,
    /// What is queued here goes out during [`Connection::exchange`].
    pub output: Writer,
    needs_flush: bool,
    status_topic: Option<String>,
    is_status_in_flight: bool,
    keep_alive: Duration,
    alarm: Pin<Box<Sleep>>,
    last_sent: Instant,
    last_heard: Instant,
    /// When the keep-alive's ping went, if nothing has been heard since.
    pinged: Option<Instant>,
    pings_sent: u64,
    pings_answered: u64,
}

impl Connection {
    fn new(
        stream: Box<dyn Transport>,
        broker: &Broker,
        version: Version,
        max_payload_bytes: usize,
    ) -> Connection {
        Connection {
            stream,
            version,
            grant: Grant::default(),
            round_trip: Duration::ZERO,
            input: BytesMut::new(),
            reader: Reader::new(version, max_payload_bytes),
            output: Writer::new(version),
            needs_flush: false,
            status_topic: broker.status_topic.clone(),
            is_status_in_flight: false,
            keep_alive: Duration::MAX,
            alarm: Box::pin(sleep(Duration::MAX)),
            last_sent: Instant::now(),
            last_heard: Instant::now(),
            pinged: None,
            pings_sent: 0,
            pings_answered: 0,
        }
    }

    /// The next packet that has arrived whole.
    pub fn receive(&mut self) -> Result<Option<Incoming>, Error> {
        let packet = self.reader.next(&mut self.input)?;
        match packet {
            Some(Incoming::PubAck(STATUS_PACKET_ID, _)) => self.is_status_in_flight = false,
            Some(Incoming::PingResponse) => self.pings_answered += 1,
            _ => {}
        }
        Ok(packet)
    }

    /// The status message counts against the broker's Receive Maximum until it is acknowledged.
    pub fn is_status_in_flight(&self) -> bool {
        self.is_status_in_flight
    }

    /// Queues a ping, and gives its number. Its answer shows that the broker has read all before it.
    pub fn ping(&mut self) -> u64 {
        self.output.ping();
        self.pings_sent += 1;
        self.pings_sent
    }

    pub fn is_answered(&self, ping: u64) -> bool {
        self.pings_answered >= ping
    }

    /// How long the broker may stay silent.
    pub fn patience(&self) -> Duration {
        self.keep_alive.saturating_mul(2)
    }

    /// Everything queued has been handed to the kernel.
    pub fn is_flushed(&self) -> bool {
        self.output.bytes.is_empty() && !self.needs_flush
    }

    /// Sends what is queued and keeps the connection alive, until the queue has just emptied or
    /// something has arrived. Gives the number of bytes read. Safe to cancel.
    pub async fn exchange(&mut self) -> Result<usize, Error> {
        poll_fn(|context| {
            loop {
                // Reading first finds the broker's last words before a write fails.
                if let Poll::Ready(read) = self.poll_read(context) {
                    if read.is_ok() {
                        // A flood of input must not starve the output. A failure will show again.
                        let _progress = self.poll_write(context);
                    }
                    return Poll::Ready(read);
                }
                if !self.is_flushed() && self.poll_write(context)?.is_ready() {
                    return Poll::Ready(Ok(0));
                }
                ready!(self.alarm.as_mut().poll(context));
                self.check_alive()?;
            }
        })
        .await
    }

    /// Lets input gather for a moment, so that it is read with one wake-up.
    pub async fn linger(&mut self, duration: Duration) {
        self.stream.socket().park();
        sleep(duration).await;
    }

    /// Sends what is queued and says goodbye, unless the broker is too slow to listen.
    pub async fn close(mut self) {
        self.announce("offline");
        self.output.disconnect();
        // Closing with unread input resets the connection, and the broker may lose our last packets.
        let drain = async {
            while self.exchange().await.is_ok() {
                self.input.clear();
            }
        };
        let _too_slow = timeout(GOODBYE_TIMEOUT, drain).await;
    }

    fn announce(&mut self, state: &str) {
        if let Some(topic) = &self.status_topic {
            let packet_id = if self.grant.forbids_qos_1 { None } else { Some(STATUS_PACKET_ID) };
            self.output.publish(topic, state.as_bytes(), packet_id, !self.grant.forbids_retain);
            self.is_status_in_flight = packet_id.is_some();
        }
    }

    /// Reads all there is, up to a limit. TLS hands over little at a time.
    fn poll_read(&mut self, context: &mut Context) -> Poll<Result<usize, Error>> {
        let mut total = 0;
        while total < READ_BYTES {
            if self.input.capacity() - self.input.len() < READ_BYTES / 8 {
                self.input.reserve(READ_BYTES);
            }
            let mut limited = (&mut self.stream).take((READ_BYTES - total) as u64);
            match pin!(limited.read_buf(&mut self.input)).poll(context) {
                Poll::Ready(Ok(count @ 1..)) => total += count,
                // An end or an error will show again, once what came before it has been handled.
                _ if total > 0 => break,
                Poll::Ready(Ok(_)) => return Poll::Ready(Err(Error::CLOSED)),
                Poll::Ready(Err(error)) => return Poll::Ready(Err(error.into())),
                Poll::Pending => return Poll::Pending,
            }
        }
        self.last_heard = Instant::now();
        self.pinged = None;
        if self.last_heard >= self.alarm.deadline() {
            self.check_alive()?;
        }
        Poll::Ready(Ok(total))
    }

    fn poll_write(&mut self, context: &mut Context) -> Poll<Result<(), Error>> {
        while !self.output.bytes.is_empty() {
            let written = ready!(Pin::new(&mut self.stream).poll_write(context, &self.output.bytes));
            match written? {
                0 => return Poll::Ready(Err(Error::CLOSED)),
                count => self.output.bytes.advance(count),
            }
            self.needs_flush = true;
            self.last_sent = Instant::now();
        }
        ready!(Pin::new(&mut self.stream).poll_flush(context))?;
        self.needs_flush = false;
        Poll::Ready(Ok(()))
    }

    /// Pings after a silence in either direction, and gives up after a second one.
    fn check_alive(&mut self) -> Result<(), Error> {
        let now = Instant::now();
        let due = self.pinged.unwrap_or(self.last_sent.min(self.last_heard)) + self.keep_alive;
        if now < due {
            self.alarm.as_mut().reset(due);
        } else if self.pinged.replace(now).is_none() {
            self.ping();
            self.alarm.as_mut().reset(now + self.keep_alive);
        } else {
            let silence = format_duration(self.patience());
            return Err(Error::other(format!("timeout: no word from the broker for {silence}")));
        }
        Ok(())
    }
}
