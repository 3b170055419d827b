//! Polling a Modbus bus. One task owns the bus, with one request in flight.

mod agenda;
mod client;
pub mod config;
mod device;
mod fault;
pub mod field;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod ledger;
pub mod map;
pub mod request;
mod rtu;
pub mod spelling;
mod tcp;
mod value;

use std::sync::Arc;
use std::time::Duration;

use tokio::select;
use tokio::time::{Instant, sleep_until};
use weir_engine::diagnostic::printable;
use weir_engine::units::{KIB, format_duration};

pub use self::client::{Client, Pace};
pub(super) use self::config::CONNECTOR;
use self::config::{Bus, ModbusSource};
use self::device::Device;
pub use self::fault::Fault;
pub use self::value::decode;
use crate::link::{DeviceRequest, Endpoint, InputQueue, Link, LinkContext, LinkKind, Reporter, Task, net};

impl Link for Bus {
    fn name(&self) -> String {
        format!("bus {}", self.name)
    }

    fn memory_bytes(&self) -> u64 {
        // Each field's settings and its part of the row, and for each unit a request and its error at worst.
        let source_bytes = |source: &ModbusSource| {
            let fields = source.fields.len() as u64;
            fields * KIB + source.units.len() as u64 * (2 * KIB + fields * 512)
        };
        net::memory_bytes(None) + 32 * KIB + self.sources.iter().map(source_bytes).sum::<u64>()
    }

    fn endpoints(&self) -> Vec<Endpoint> {
        let mut endpoints = vec![Endpoint {
            kind: LinkKind::Bus,
            name: self.name.clone(),
            address: self.port.to_string(),
            streams: self.sources.iter().map(|source| source.name.clone()).collect(),
        }];
        for source in &self.sources {
            endpoints.extend(source.units.iter().map(|unit| Endpoint {
                kind: LinkKind::Device,
                name: device::name(source, unit),
                address: format!("unit {} on bus {}", unit.id, self.name),
                streams: vec![source.name.clone()],
            }));
        }
        endpoints
    }

    fn requests(&self) -> Vec<DeviceRequest> {
        let mut requests = Vec::new();
        for source in &self.sources {
            for request in &source.requests {
                let names: Vec<&str> =
                    request.fields.iter().map(|index| source.fields[*index].name.as_str()).collect();
                let request = printable(&format!("{}: {}", request.block, names.join(", ")));
                requests.push(DeviceRequest { bus: self.name.clone(), source: source.name.clone(), request });
            }
        }
        requests
    }

    fn run(self: Arc<Self>, context: LinkContext) -> Task {
        Box::pin(run(self, context))
    }
}

struct Schedule<'a> {
    source: &'a ModbusSource,
    devices: Vec<Device<'a>>,
    due: Instant,
}

async fn run(bus: Arc<Bus>, context: LinkContext) {
    let LinkContext { input_queue, reporters, stop_reading: stop, .. } = context;
    let reporter = reporters.add(LinkKind::Bus, &bus.name);
    reporter.count("overruns", 0);
    let schedule =
        |source| Schedule { source, devices: Device::all(&bus, source, &reporters), due: Instant::now() };
    let schedules = bus.sources.iter().map(schedule).collect();
    select! {
        () = stop.requested() => {}
        () = poll_for_ever(&bus, schedules, &input_queue, &reporter) => {}
    }
}

async fn poll_for_ever(
    bus: &Bus,
    mut schedules: Vec<Schedule<'_>>,
    input_queue: &InputQueue,
    reporter: &Reporter,
) {
    let mut client = Client::new(bus);
    client.let_old_replies_pass().await;
    schedules.iter_mut().for_each(|schedule| schedule.due = Instant::now());
    while let Some(schedule) = schedules.iter_mut().min_by_key(|schedule| schedule.due) {
        sleep_until(schedule.due).await;
        let source = schedule.source;
        let started = Instant::now();
        for device in &mut schedule.devices {
            if let Some(row) = device.poll(&mut client, reporter).await {
                input_queue.poll(&source.name, row);
            }
        }
        if let strays @ 1.. = client.take_strays() {
            reporter.problem(
                "stray_replies",
                strays,
                "discarded a late reply or noise; is `timeout` too short?",
            );
        }
        if bus.close_after_poll {
            client.close();
        }
        let skipped;
        (schedule.due, skipped) = next_due(schedule.due, source.every, Instant::now());
        if skipped > 0 {
            let [took, every] = [started.elapsed(), source.every].map(format_duration);
            let detail = format_args!(
                "skipped polls of {}, due every {every}: the bus was busy, and its last poll took {took}",
                source.name
            );
            reporter.problem("overruns", skipped, detail);
        }
    }
}

/// The next time on the grid, and how many were missed. Polls never bunch up to catch up.
fn next_due(last_due: Instant, every: Duration, now: Instant) -> (Instant, u64) {
    let skipped = u32::try_from((now - last_due).as_nanos() / every.as_nanos()).unwrap_or(u32::MAX - 1);
    (last_due + every * (skipped + 1), skipped.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn polls_stay_on_their_grid() {
        let (start, ms) = (Instant::now(), Duration::from_millis);
        assert_eq!(next_due(start, ms(100), start + ms(37)), (start + ms(100), 0));
        assert_eq!(next_due(start, ms(100), start + ms(350)), (start + ms(400), 3));
    }
}
