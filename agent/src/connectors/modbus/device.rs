//! One unit of a source: its poll, and what we have learnt about it.

use std::time::Duration;

use tokio::time::Instant;
use weir_engine::value::{Row, Value};

use super::agenda::Agenda;
use super::config::{Bus, ModbusSource, Port, Unit};
use super::field::Raw;
use super::request::Request;
use super::value::{self, Missing};
use super::{Client, Fault, Pace};
use crate::link::net::Backoff;
use crate::link::{LinkKind, Reporter, Reporters};

/// A unit whose outages are this close is unreliable, even while it is up.
const RELAPSE_WITHIN: Duration = Duration::from_secs(15 * 60);
/// Two close outages may be one repair.
const RELAPSES_ALLOWED: u32 = 1;
/// A request of this many registers may be too long for a device.
const LONG_READ: u16 = 16;

pub struct Device<'a> {
    source: &'a ModbusSource,
    unit: &'a Unit,
    reporter: Reporter,
    port: &'a Port,
    shares_bus: bool,
    is_down: bool,
    recovered_at: Option<Instant>,
    relapses: u32,
    agenda: Agenda<'a>,
    backoff: Backoff,
    not_before: Instant,
}

/// What one poll has found so far.
#[derive(Default)]
struct Poll {
    values: Vec<Option<Raw>>,
    /// The time of the first values, in epoch milliseconds.
    read_at: Option<i64>,
    /// The unit has given values or an exception of its own.
    is_alive: bool,
    /// The fault that ended the poll.
    fault: Option<Fault>,
    /// Why the last of the missing fields is missing.
    cause: Option<String>,
}

/// What the status calls a unit.
pub fn name(source: &ModbusSource, unit: &Unit) -> String {
    match &unit.device {
        Some(device) => format!("{}/{device}", source.name),
        None => source.name.clone(),
    }
}

impl<'a> Device<'a> {
    pub fn all(bus: &'a Bus, source: &'a ModbusSource, reporters: &Reporters) -> Vec<Device<'a>> {
        let device = |unit: &'a Unit| Device {
            source,
            unit,
            reporter: reporters.add(LinkKind::Device, &name(source, unit)),
            port: &bus.port,
            shares_bus: bus.sources.len() > 1 || source.units.len() > 1,
            is_down: false,
            recovered_at: None,
            relapses: 0,
            agenda: Agenda::new(source),
            backoff: Backoff::default(),
            not_before: Instant::now(),
        };
        source.units.iter().map(device).collect()
    }

    /// The row, unless nothing could be read.
    pub async fn poll(&mut self, client: &mut Client<'_>, bus_reporter: &Reporter) -> Option<Row> {
        if Instant::now() < self.not_before || client.is_resting(self.unit.id) {
            self.reporter.count("polls_skipped", 1);
            return None;
        }
        let started = Instant::now();
        let poll = self.read_all(client).await;
        self.reporter.count("polls", 1);
        match &poll.fault {
            Some(Fault::Port(cause)) if !poll.is_alive => bus_reporter.down(cause),
            _ => bus_reporter.up(),
        }
        let Some(ts) = poll.read_at else {
            if poll.fault != Some(Fault::Doubtful) {
                self.back_off(started.elapsed());
            }
            self.go_down(&poll.cause.unwrap_or_default());
            return None;
        };
        self.backoff.succeeded();
        if std::mem::take(&mut self.is_down) {
            self.recovered_at = Some(Instant::now());
        }
        self.reporter.up();
        self.reporter.reading();
        if let Some(cause) = poll.cause {
            self.reporter.problem("polls_partial", 1, cause);
        }
        Some(self.row(poll.values, ts))
    }

    fn go_down(&mut self, cause: &str) {
        if !self.is_down {
            let is_relapse = self.recovered_at.is_some_and(|at| at.elapsed() < RELAPSE_WITHIN);
            self.relapses = if is_relapse { self.relapses + 1 } else { 0 };
            if self.relapses > RELAPSES_ALLOWED {
                self.reporter.problem("relapses", 1, format_args!("it keeps missing polls: {cause}"));
            }
        }
        self.is_down = true;
        self.reporter.count("polls_failed", 1);
        self.reporter.down(cause);
    }

    /// From its second failure on, a dead unit gets a tenth of a shared bus's time at most.
    fn back_off(&mut self, cost: Duration) {
        if self.agenda.has_untried() {
            self.backoff.succeeded();
        }
        self.not_before = self.backoff.failed();
        if self.is_down && self.shares_bus {
            self.not_before = self.not_before.max(Instant::now() + 9 * cost);
        }
    }

    async fn read_all(&mut self, client: &mut Client<'_>) -> Poll {
        let mut poll = Poll { values: vec![None; self.source.fields.len()], ..Poll::default() };
        if let Some(probe) = self.agenda.start_poll() {
            match self.read(client, &probe, &mut poll).await {
                Err(fault) if !fault.is_refusal() => {
                    let cause = self.describe(&fault, &probe);
                    // A doubtful reply is a sign of life too, so the same probe is asked again.
                    if fault == Fault::Doubtful {
                        self.agenda.probe_answered(probe);
                    }
                    return Poll { fault: Some(fault), cause: Some(cause), ..poll };
                }
                _ => self.agenda.probe_answered(probe),
            }
        }
        let mut next = 0;
        while let Some(entry) = self.agenda.get(next) {
            if let Some(cause) = entry.suspended_for().filter(|_| poll.is_alive) {
                poll.cause = Some(cause.into());
                next += 1;
                continue;
            }
            let Err(fault) = self.read(client, &entry.request, &mut poll).await else {
                self.agenda.answered(next);
                next += 1;
                continue;
            };
            let cause = self.describe(&fault, &entry.request);
            if !fault.is_refusal() {
                if fault != Fault::Doubtful {
                    self.agenda.failed(next, poll.is_alive, &cause);
                }
                return Poll { fault: Some(fault), cause: Some(cause), ..poll };
            }
            self.agenda.answered(next);
            let is_split = matches!(fault, Fault::Exception(2 | 3)) && self.agenda.split(next);
            if !is_split {
                poll.cause = Some(cause);
                next += 1;
            }
        }
        poll
    }

    /// Makes one request, and puts its values in the poll.
    async fn read(&self, client: &mut Client<'_>, request: &Request, poll: &mut Poll) -> Result<(), Fault> {
        let pace = Pace { timeout: self.source.timeout, pause: self.source.pause };
        let words = client.read(self.unit.id, request.block, pace).await.inspect_err(|fault| {
            poll.is_alive |= fault.is_refusal();
            self.reporter.count(fault.counter(), 1);
        })?;
        poll.is_alive = true;
        poll.read_at.get_or_insert_with(|| jiff::Timestamp::now().as_millisecond());
        let fields = &self.source.fields;
        for &index in &request.fields {
            let value = value::read(fields, index, request.block.address, &words);
            if matches!(value, Err(Missing::Unusable)) {
                let name = &fields[index].name;
                let detail = format_args!("{name} is null, since its registers hold no usable number");
                self.reporter.problem("invalid_values", 1, detail);
            }
            poll.values[index] = value.ok();
        }
        Ok(())
    }

    fn describe(&self, fault: &Fault, request: &Request) -> String {
        if let Fault::Port(cause) = fault {
            return cause.clone();
        }
        let hint = fault.hint(self.port);
        let is_long = request.fields.len() > 1 && request.block.reply_bytes() > usize::from(2 * LONG_READ);
        let length_hint = match request.block.table.holds_bits() {
            _ if !is_long || fault.is_refusal() || *fault == Fault::Doubtful => "",
            true => " (some devices need a lower `max_bits`)",
            false => " (some devices need a lower `max_registers`)",
        };
        let first = &self.source.fields[request.fields[0]].name;
        let more = if request.fields.len() > 1 { ", ..." } else { "" };
        format!("unit {}, {} ({first}{more}): {fault}{hint}{length_hint}", self.unit.id, request.block)
    }

    fn row(&self, values: Vec<Option<Raw>>, ts: i64) -> Row {
        let mut row = Row::new();
        if let Some(device) = &self.unit.device {
            row.push("device", Value::text(device));
        }
        for (field, value) in self.source.fields.iter().zip(values) {
            row.push(field.name.as_str(), value.map_or(Value::Null, Value::from));
        }
        row.push("ts", Value::exact(ts));
        row.shrink_to_fit();
        row
    }
}
