//! The owner of a bus's port: opens it, paces requests, and recovers from faults.

use std::io::{self, Write as _};
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::config::{Bus, Port};
use super::ledger::Ledger;
use super::request::{Block, Operation, Write};
use super::{Fault, rtu, tcp};
use crate::link::net;

/// After so many timeouts in a row, an RTU line is opened anew: the adapter may have hung.
const TIMEOUTS_BEFORE_REOPENING: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pace {
    pub timeout: Duration,
    pub pause: Duration,
}

#[derive(Clone, Copy)]
pub struct Ask {
    pub unit: u8,
    pub operation: Operation,
    pub patience: Duration,
    /// When a write expires.
    pub deadline: Option<Instant>,
}

impl Ask {
    /// Called last thing before the request leaves.
    pub fn check_deadline(&self) -> Result<(), Fault> {
        if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Err(Fault::Overdue);
        }
        Ok(())
    }
}

enum Line {
    Tcp(tcp::Line),
    Rtu(rtu::Line),
}

struct LastRequest {
    ended: Instant,
    unit: u8,
    pause: Duration,
}

pub struct Client<'a> {
    bus: &'a Bus,
    line: Option<Line>,
    ledger: Ledger,
    transactions: tcp::Transactions,
    last: Option<LastRequest>,
    timeouts: u32,
    /// No request has been made on the line.
    is_fresh: bool,
    gives_second_chances: bool,
}

impl<'a> Client<'a> {
    pub fn new(bus: &'a Bus) -> Self {
        Client {
            bus,
            line: None,
            ledger: Ledger::new(bus),
            transactions: Default::default(),
            last: None,
            timeouts: 0,
            is_fresh: true,
            gives_second_chances: true,
        }
    }

    /// For a scan, in which most units are absent: an unanswered request is not made again.
    pub fn without_second_chances(self) -> Self {
        Client { gives_second_chances: false, ..self }
    }

    /// Waits out any reply that is owed from before a restart or a reload, if it could pass for another.
    pub async fn let_old_replies_pass(&self) {
        if !matches!(self.bus.port, Port::Tcp(_)) && self.ledger.has_lookalikes() {
            sleep(self.bus.sources.iter().map(|source| source.pace.timeout).max().unwrap_or_default()).await;
        }
    }

    pub fn close(&mut self) {
        self.line = None;
    }

    /// The unit must be left alone while late replies may still come.
    pub fn is_resting(&self, unit: u8) -> bool {
        self.ledger.is_resting(unit)
    }

    /// How often input was discarded since the last call.
    pub fn take_strays(&mut self) -> u64 {
        std::mem::take(&mut self.ledger.strays) + std::mem::take(&mut self.transactions.strays)
    }

    /// Waits out the pause before a request.
    pub async fn rest(&self, unit: u8, pace: Pace) {
        if let Some(last) = &self.last {
            let switch = if unit == last.unit { Duration::ZERO } else { self.bus.unit_pause };
            let pause = pace.pause.max(last.pause).max(switch);
            if last.ended.elapsed() < pause {
                sleep_until(last.ended + pause).await;
            }
        }
    }

    /// Opens the port, unless it is open.
    pub async fn connect(&mut self, timeout: Duration) -> Result<(), Fault> {
        if self.line.is_none() {
            self.timeouts = 0;
            self.is_fresh = true;
            self.line = Some(self.open(timeout).await.map_err(Fault::Port)?);
        }
        Ok(())
    }

    /// Reads a block: its words, or 0 or 1 for each bit.
    pub async fn read(&mut self, unit: u8, block: Block, pace: Pace) -> Result<Vec<u16>, Fault> {
        let operation = Operation::Read(block);
        self.ask(Ask { unit, operation, patience: pace.timeout, deadline: None }, pace).await
    }

    /// Only sinks write: the commands, which are outside this module, cannot.
    pub(super) async fn write(
        &mut self,
        unit: u8,
        write: Write,
        pace: Pace,
        deadline: Instant,
    ) -> Result<(), Fault> {
        let operation = Operation::Write(write);
        self.ask(Ask { unit, operation, patience: pace.timeout, deadline: Some(deadline) }, pace).await?;
        Ok(())
    }

    async fn ask(&mut self, ask: Ask, pace: Pace) -> Result<Vec<u16>, Fault> {
        self.rest(ask.unit, pace).await;
        let was_used = self.line.is_some() && !self.is_fresh;
        let mut outcome = self.attempt(ask, pace.pause).await;
        // Many devices close an idle connection, which shows only at the next request.
        if was_used && matches!(outcome, Err(Fault::Port(_))) {
            outcome = self.attempt(ask, pace.pause).await;
        }
        self.last = Some(LastRequest { ended: Instant::now(), unit: ask.unit, pause: pace.pause });
        outcome
    }

    async fn exchange(&mut self, line: &mut Line, ask: Ask) -> Result<Vec<u16>, Fault> {
        match line {
            Line::Tcp(line) => line.ask(self.bus, &mut self.transactions, ask).await,
            Line::Rtu(line) => line.ask(self.bus, &mut self.ledger, ask).await,
        }
    }

    async fn attempt(&mut self, ask: Ask, pause: Duration) -> Result<Vec<u16>, Fault> {
        self.connect(ask.patience).await?;
        let mut line = self.line.take().expect("the port has just been opened");
        let is_fresh = std::mem::take(&mut self.is_fresh);
        let mut outcome = self.exchange(&mut line, ask).await;
        // Some devices lose or garble the first reply on every connection. If this one is about to be
        // closed, the next would fare no better, so the request gets a second chance here.
        let would_close = matches!(line, Line::Tcp(_)) || self.bus.close_after_poll;
        let is_lost = matches!(outcome, Err(Fault::Timeout(_) | Fault::Mismatch(_)));
        if is_fresh && would_close && is_lost && self.gives_second_chances {
            sleep(pause).await;
            let second = self.exchange(&mut line, ask).await;
            if matches!(second, Ok(_) | Err(Fault::Exception(_) | Fault::Doubtful)) {
                outcome = second;
            }
        }
        self.timeouts = if matches!(outcome, Err(Fault::Timeout(_))) { self.timeouts + 1 } else { 0 };
        let is_write = matches!(ask.operation, Operation::Write(_));
        let stays_open = match (&outcome, &self.bus.port) {
            (Ok(_) | Err(Fault::Exception(_) | Fault::Overdue), _) => true,
            // On TCP, a new connection also mends one that has hung or is out of step.
            (Err(Fault::Port(_)), _) | (Err(_), Port::Tcp(_)) => false,
            // The write may still wait in the socket, and must go with it.
            (Err(_), Port::RtuOverTcp(_)) if is_write => false,
            (Err(_), _) => self.timeouts < TIMEOUTS_BEFORE_REOPENING,
        };
        self.line = stays_open.then_some(line);
        outcome
    }

    async fn open(&self, timeout: Duration) -> Result<Line, String> {
        let connect = async |host| {
            let connected = net::connect_tcp(host, timeout.max(Duration::from_secs(2))).await;
            let socket = connected
                .map_err(|cause| format!("{cause}; is the device on, and free of another client?"))?;
            // The kernel goes on sending for minutes after a gentle close. A write that was held up
            // in an outage would then arrive stale, or after a newer one on the next connection.
            if !self.bus.sinks.is_empty() {
                socket.set_zero_linger().map_err(|error| net::explain(&error))?;
            }
            Ok::<_, String>(socket)
        };
        let line = match &self.bus.port {
            Port::Tcp(host) => Line::Tcp(tcp::Line::new(connect(host).await?)),
            Port::RtuOverTcp(host) => Line::Rtu(rtu::Line::over_tcp(connect(host).await?)),
            Port::Serial(serial) => Line::Rtu(rtu::Line::open(serial)?),
        };
        sleep(self.bus.connect_delay).await;
        Ok(line)
    }
}

/// Logs a frame in hex, if the bus is traced. `arrow` is `>` for sent and `<` for received.
pub fn trace(bus: &Bus, arrow: char, frame: &[u8]) {
    if bus.trace && !frame.is_empty() {
        let hex: Vec<String> = frame.iter().map(|byte| format!("{byte:02X}")).collect();
        // Not through the log, whose limit on repeated lines would cut the trace short.
        let line = format!("bus {} {arrow} {}\n", bus.name, hex.join(" "));
        let _closed = io::stderr().write_all(line.as_bytes());
    }
}
