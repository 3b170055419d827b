//! One unit of a source: its poll, and what we have learnt about it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use weir_engine::value::{Row, Value};

use super::Fault;
use super::agenda::Agenda;
use super::config::{Bus, Port};
use super::field::Raw;
use super::master::Master;
use super::request::{self, Block, Limits, Request};
use super::source::ModbusSource;
use super::sunspec::{Discovery, Failure, Selection};
use super::units::Unit;
use super::value::{self, Missing};
use crate::link::net::Backoff;
use crate::link::{LinkKind, Reporter, Reporters};

/// A request of this many registers may be too long for a device.
const LONG_READ: u16 = 16;
/// A SunSpec device may gain a model without an outage, as when its battery is switched on.
const DISCOVERY_LASTS: Duration = Duration::from_secs(3600);

pub struct Device<'a> {
    source: &'a ModbusSource,
    unit: &'a Unit,
    reporter: Reporter,
    port: &'a Port,
    shares_bus: bool,
    is_down: bool,
    agenda: Agenda,
    discovery: Discovery,
    /// For SunSpec, while the agenda's layout is believed.
    discovered_at: Option<Instant>,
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
            agenda: Agenda::new(source.layout.clone()),
            discovery: Discovery::default(),
            discovered_at: None,
            backoff: Backoff::default(),
            not_before: Instant::now(),
        };
        source.units.iter().map(device).collect()
    }

    /// The row, unless nothing could be read.
    pub async fn poll(&mut self, master: &mut Master<'_>, bus_reporter: &Reporter) -> Option<Row> {
        if Instant::now() < self.not_before || master.client.is_resting(self.unit.id) {
            self.reporter.count("polls_skipped", 1);
            return None;
        }
        let started = Instant::now();
        let poll = match &self.source.sunspec {
            Some(selection) => self.read_sunspec(master, selection).await,
            None => self.read_all(master).await,
        };
        self.reporter.count("polls", 1);
        tracing::debug!(
            "device {}: polled unit {} in {} ms: {}",
            name(self.source, self.unit),
            self.unit.id,
            started.elapsed().as_millis(),
            poll.cause.as_deref().unwrap_or("all fields were read")
        );
        match &poll.fault {
            Some(Fault::Port(cause)) if !poll.is_alive => bus_reporter.down(cause),
            _ => bus_reporter.up(),
        }
        let Some(ts) = poll.read_at else {
            if poll.fault != Some(Fault::Doubtful) {
                self.back_off(started.elapsed());
                // It may come back with other settings or firmware.
                self.discovered_at = None;
            }
            self.go_down(&poll.cause.unwrap_or_default());
            return None;
        };
        self.backoff.succeeded();
        self.is_down = false;
        self.reporter.up();
        self.reporter.reading();
        if let Some(cause) = poll.cause {
            self.reporter.problem("polls_partial", 1, cause);
        }
        Some(self.row(poll.values, ts))
    }

    fn go_down(&mut self, cause: &str) {
        self.is_down = true;
        self.reporter.count("polls_failed", 1);
        self.reporter.down(cause);
    }

    /// From its second failure on, a dead unit gets a tenth of a shared bus's time at most.
    fn back_off(&mut self, cost: Duration) {
        let has_agenda = self.source.sunspec.is_none() || self.discovered_at.is_some();
        if has_agenda && self.agenda.has_untried() {
            self.backoff.succeeded();
        }
        self.not_before = self.backoff.failed();
        if self.is_down && self.shares_bus {
            self.not_before = self.not_before.max(Instant::now() + 9 * cost);
        }
    }

    async fn read_sunspec(&mut self, master: &mut Master<'_>, selection: &Selection) -> Poll {
        for _ in 0..2 {
            if self.discovered_at.is_none_or(|at| at.elapsed() > DISCOVERY_LASTS)
                && let Err(failed) = self.discover(master, selection).await
            {
                return failed;
            }
            if master.client.is_resting(self.unit.id) {
                let cause = Some(Fault::Doubtful.to_string());
                return Poll { fault: Some(Fault::Doubtful), cause, ..Poll::default() };
            }
            let poll = self.read_all(master).await;
            let mut has_moved = false;
            for landmark in &self.agenda.layout.landmarks {
                let value = poll.values[landmark.field].as_ref();
                has_moved |= value.is_some_and(|value| *value != landmark.value);
                let is_refused = value.is_none() && poll.fault.is_none();
                if has_moved || is_refused {
                    self.discovered_at = None;
                }
            }
            if !has_moved {
                return poll;
            }
        }
        Poll { is_alive: true, cause: Some("its SunSpec models keep moving".into()), ..Poll::default() }
    }

    /// Brings the agenda up to date, or gives the poll that has failed.
    async fn discover(&mut self, master: &mut Master<'_>, selection: &Selection) -> Result<(), Poll> {
        let id = self.unit.id;
        let pace = self.source.pace;
        let failed = |cause: &str| Poll {
            is_alive: true,
            cause: Some(format!("unit {id} {cause}")),
            ..Poll::default()
        };
        let found = match self.discovery.run(&mut async |block| master.read(id, block, pace).await).await {
            Ok(found) => found,
            Err(Failure::NoMarker) => {
                return Err(failed(
                    "has no SunSpec marker at 40000, 0 or 50000; is SunSpec turned on, and the unit id right?",
                ));
            }
            Err(Failure::TooManyModels) => return Err(failed("has a list of SunSpec models with no end")),
            Err(Failure::Request(block, fault)) => {
                self.reporter.count(fault.counter(), 1);
                let cause = match &fault {
                    Fault::Port(cause) => cause.clone(),
                    _ => format!("unit {id}, {block} (SunSpec discovery): {fault}{}", fault.hint(self.port)),
                };
                return Err(Poll { fault: Some(fault), cause: Some(cause), ..Poll::default() });
            }
        };
        let taken: Vec<&str> = self.unit.columns.iter().map(|(name, _)| name.as_str()).collect();
        let selected = selection.apply(&self.source.layout, &found, &taken, &self.source.limits);
        if selected.layout.columns == 0 {
            return Err(failed("has no SunSpec point that weir knows and `points` matches"));
        }
        self.discovered_at = Some(Instant::now());
        // What has been learnt about its requests still holds if nothing has moved.
        if selected.layout == *self.agenda.layout {
            return Ok(());
        }
        self.reporter.count("discoveries", 1);
        if selected.left_out > 0 {
            let detail = "it has more SunSpec points than `max_points`; raise that, or choose with `points`";
            self.reporter.problem("points_left_out", selected.left_out, detail);
        }
        for pattern in selected.unmatched_patterns {
            self.reporter.problem("points_unmatched", 1, format_args!("it has no SunSpec point `{pattern}`"));
        }
        self.agenda = Agenda::new(Arc::new(selected.layout));
        Ok(())
    }

    async fn read_all(&mut self, master: &mut Master<'_>) -> Poll {
        let mut poll = Poll { values: vec![None; self.agenda.layout.fields.len()], ..Poll::default() };
        if let Some(probe) = self.agenda.start_poll() {
            match self.read(master, &probe, &mut poll).await {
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
            let Err(fault) = self.read(master, &entry.request, &mut poll).await else {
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

    async fn fetch(&self, master: &mut Master<'_>, block: Block, poll: &mut Poll) -> Result<Vec<u16>, Fault> {
        let outcome = master.read(self.unit.id, block, self.source.pace).await;
        poll.is_alive |= outcome.as_ref().err().is_none_or(Fault::is_refusal);
        outcome.inspect_err(|fault| self.reporter.count(fault.counter(), 1))
    }

    /// The scale factors that a request needs and does not cover, each with its index.
    async fn fetch_distant_factors(
        &self,
        master: &mut Master<'_>,
        request: &Request,
        poll: &mut Poll,
    ) -> Result<BTreeMap<usize, Vec<u16>>, Fault> {
        let fields = &self.agenda.layout.fields;
        let distant =
            request.fields.iter().map(|index| &fields[*index]).filter(|field| field.factor_is_distant);
        let wanted = distant.filter_map(|field| field.scale_factor).collect();
        let limits = Limits { gap: self.source.limits.registers, ..self.source.limits };
        let mut factors = BTreeMap::new();
        for Request { block, fields: indexes } in request::plan(fields, wanted, &limits) {
            let words = self.fetch(master, block, poll).await?;
            for index in indexes {
                factors.insert(index, value::own_words(&fields[index], block.address, &words).to_vec());
            }
        }
        Ok(factors)
    }

    /// Makes one request, and puts its values in the poll.
    async fn read(&self, master: &mut Master<'_>, request: &Request, poll: &mut Poll) -> Result<(), Fault> {
        // A device may change a factor at any time, so one that is read apart must hold on both sides.
        let factors = self.fetch_distant_factors(master, request, poll).await?;
        let words = self.fetch(master, request.block, poll).await?;
        let factors_after = self.fetch_distant_factors(master, request, poll).await?;
        poll.read_at.get_or_insert_with(|| jiff::Timestamp::now().as_millisecond());
        let fields = &self.agenda.layout.fields;
        let own_words = |index: usize| value::own_words(&fields[index], request.block.address, &words);
        for &index in &request.fields {
            let field = &fields[index];
            let factor = match field.scale_factor {
                None => None,
                Some(factor) if !field.factor_is_distant => Some((&fields[factor], own_words(factor))),
                Some(factor) if factors[&factor] == factors_after[&factor] => {
                    Some((&fields[factor], &factors[&factor][..]))
                }
                Some(_) => {
                    poll.cause =
                        Some(format!("the scale factor of {} changed while it was read", field.name));
                    continue;
                }
            };
            let value = value::read(field, own_words(index), factor);
            if matches!(value, Err(Missing::Unusable)) {
                let name = &field.name;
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
        let first = &self.agenda.layout.fields[request.fields[0]].name;
        let more = if request.fields.len() > 1 { ", ..." } else { "" };
        format!("unit {}, {} ({first}{more}): {fault}{hint}{length_hint}", self.unit.id, request.block)
    }

    fn row(&self, values: Vec<Option<Raw>>, ts: i64) -> Row {
        let mut row = Row::new();
        if let Some(device) = &self.unit.device {
            row.push("device", Value::text(device));
        }
        row.extend(self.unit.columns.iter().cloned());
        let layout = &self.agenda.layout;
        for (field, value) in layout.fields[..layout.columns].iter().zip(values) {
            // Most points of a SunSpec model are not implemented.
            if value.is_none() && self.source.sunspec.is_some() {
                continue;
            }
            row.push(field.name.as_str(), value.map_or(Value::Null, Value::from));
        }
        row.push("ts", Value::exact(ts));
        row.shrink_to_fit();
        row
    }
}
