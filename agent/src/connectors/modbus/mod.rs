//! Modbus: polling and writing on a bus, and a server. One task owns a bus, with one request in flight.

mod agenda;
mod client;
pub mod config;
mod device;
mod fault;
pub mod field;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod layout;
mod ledger;
pub mod map;
mod master;
pub mod output;
pub mod request;
mod rtu;
mod schedule;
pub mod source;
pub mod spelling;
pub mod sunspec;
mod tcp;
mod units;
mod value;

use std::sync::Arc;

use tokio::select;
use tokio::time::{Instant, sleep};
use weir_engine::diagnostic::printable;
use weir_engine::units::{KIB, format_duration};

pub use self::client::{Client, Pace};
pub(super) use self::config::CONNECTOR;
use self::config::{Bus, Port};
use self::device::Device;
pub use self::fault::Fault;
use self::master::Master;
use self::output::config::WriteSink;
use self::output::writers::Writers;
use self::schedule::{Clocks, Schedule};
use self::source::ModbusSource;
pub use self::value::decode;
use crate::link::{
    DeviceRequest, DeviceWrite, Endpoint, InputQueue, Link, LinkContext, LinkKind, Reporter, Reporters, Task,
    net,
};

impl Link for Bus {
    fn name(&self) -> String {
        format!("bus {}", self.name)
    }

    fn memory_bytes(&self) -> u64 {
        let sources: u64 = self.sources.iter().map(ModbusSource::memory_bytes).sum();
        let sinks: u64 = self.sinks.iter().map(WriteSink::memory_bytes).sum();
        net::memory_bytes(None) + 32 * KIB + sources + sinks
    }

    fn sinks(&self) -> Vec<String> {
        self.sinks.iter().map(|sink| sink.name.clone()).collect()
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
            let mut add = |request: &str| {
                let request = printable(request);
                requests.push(DeviceRequest { bus: self.name.clone(), source: source.name.clone(), request });
            };
            for request in &source.layout.requests {
                let names: Vec<&str> =
                    request.fields.iter().map(|index| source.layout.fields[*index].name.as_str()).collect();
                add(&format!("{}: {}", request.block, names.join(", ")));
            }
            if let Some(selection) = &source.sunspec {
                add(&format!(
                    "function 3 (holding), as SunSpec discovery finds: {}",
                    selection.patterns.join(", ")
                ));
            }
        }
        requests
    }

    fn writes(&self) -> Vec<DeviceWrite> {
        self.sinks.iter().flat_map(|sink| sink.writes(&self.name)).collect()
    }

    fn run(self: Arc<Self>, context: LinkContext) -> Task {
        Box::pin(run(self, context))
    }
}

async fn run(bus: Arc<Bus>, context: LinkContext) {
    let LinkContext { input_queue, reporters, feeds, saved, stop_reading, stop_sending, .. } = context;
    let reporter = reporters.add(LinkKind::Bus, &bus.name);
    reporter.count("overruns", 0);
    let writers = Writers::new(&bus.sinks, feeds, saved, &reporters);
    let mut master = Master::new(&bus, writers, &reporter);
    select! {
        () = stop_reading.requested() => {}
        () = poll_for_ever(&bus, &mut master, &input_queue, &reporters, &reporter) => {}
    }
    if bus.sinks.is_empty() {
        return;
    }
    stop_sending.requested().await;
    if !matches!(bus.port, Port::Tcp(_)) {
        // The reply to a request that was given up may be on the line.
        sleep(bus.quiet).await;
    }
    master.write_what_is_due().await;
}

struct Poller<'a> {
    source: &'a ModbusSource,
    devices: Vec<Device<'a>>,
}

async fn poll_for_ever(
    bus: &Bus,
    master: &mut Master<'_>,
    input_queue: &InputQueue,
    reporters: &Reporters,
    reporter: &Reporter,
) {
    let poller = |source| Poller { source, devices: Device::all(bus, source, reporters) };
    let mut pollers: Vec<Poller> = bus.sources.iter().map(poller).collect();
    master.client.let_old_replies_pass().await;
    let now = Clocks::read();
    let mut schedules: Vec<Schedule> = bus.sources.iter().map(|source| Schedule::new(source, now)).collect();
    loop {
        master.write_until(schedules.iter().map(Schedule::wake_at).min()).await;
        let now = Clocks::read();
        let due = schedules
            .iter_mut()
            .zip(&mut pollers)
            .filter_map(|(schedule, poller)| schedule.is_due(now).then_some((schedule, poller)));
        let Some((schedule, Poller { source, devices })) = due.min_by_key(|(schedule, _)| schedule.due)
        else {
            continue;
        };
        let started = Instant::now();
        for device in devices {
            if let Some(row) = device.poll(master, reporter).await {
                input_queue.poll(&source.name, row);
            }
        }
        // Units that are all being left alone make no request for a write to go before.
        master.write_what_is_due().await;
        if let strays @ 1.. = master.client.take_strays() {
            reporter.problem(
                "stray_replies",
                strays,
                "discarded a late reply or noise; is `timeout` too short?",
            );
        }
        if bus.close_after_poll {
            master.client.close();
        }
        let skipped = schedule.advance(Instant::now());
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
