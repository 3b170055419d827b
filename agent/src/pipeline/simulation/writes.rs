//! The safety rules of Modbus writes, through lost replies, outages, failing disks, crashes and wrong clocks.
//!
//! Command n asks for the value n, so whatever reaches the wire names the command that it came from.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use fastrand::Rng;
use weir_engine::time::Now;
use weir_engine::value::{Row, Value};

use super::world::START_MS;
use crate::connectors::modbus::Fault;
use crate::connectors::modbus::config::Bus;
use crate::connectors::modbus::output::queue::Attempt;
use crate::connectors::modbus::output::writers::Writers;
use crate::link::expiry::Moment;
use crate::link::{Batch, InputQueue, Link, Reporters};
use crate::pipeline::Pipeline;
use crate::setup::Setup;
use crate::store::test_disk::TestDisk;

const EXPIRES_MS: i64 = 3000;
const DEVICES: [(&str, u8); 2] = [("east", 1), ("west", 2)];
const FIELDS: [(&str, u16); 2] = [("limit", 10), ("speed", 20)];
const CONFIG: &str = r#"
[agent]
id = "gw"
commit_interval = "1s"
[bus.plc]
url = "tcp://plc"
[source.commands]
type = "modbus"
bus = "plc"
unit = 9
every = "1s"
time_field = "ts"
fields.limit = { table = "input", address = 0, type = "f64" }
[sink.drives]
type = "modbus"
bus = "plc"
from = "commands"
units = { east = 1, west = 2 }
expires = "3s"
table = "holding"
fields.limit = { address = 10, type = "u16", max = 60000 }
fields.speed = { address = 20, type = "u16" }
"#;

struct Command {
    ts: i64,
    /// The unit and the address, unless it must never be written.
    target: Option<(u8, u16)>,
}

struct Agent<'a> {
    pipeline: Pipeline,
    input_queue: InputQueue,
    writers: Writers<'a>,
    booted_ms: i64,
    /// How far its clock is behind, if it has not been synchronised.
    behind_ms: Option<i64>,
}

struct Plant<'a> {
    setup: &'a Arc<Setup>,
    disk: TestDisk,
    random: Rng,
    agent: Option<Agent<'a>>,
    wall_ms: i64,
    commands: Vec<Command>,
    /// The last command that each register has had.
    registers: HashMap<(u8, u16), usize>,
    repeats: u32,
}

impl Agent<'_> {
    fn now(&self, wall_ms: i64) -> Now {
        let monotonic_ms = wall_ms - self.booted_ms;
        Now { wall_ms: wall_ms - self.behind_ms.unwrap_or(0), monotonic_ms, synced: self.behind_ms.is_none() }
    }
}

impl Plant<'_> {
    fn start(&mut self, behind_ms: Option<i64>) {
        let input_queue = InputQueue::default();
        let wall_ms = self.wall_ms - behind_ms.unwrap_or(0);
        let now = Now { wall_ms, monotonic_ms: 0, synced: behind_ms.is_none() };
        let disk = Arc::new(self.disk.clone());
        let mut pipeline = Pipeline::new(self.setup.clone(), disk, input_queue.clone(), 1, now);
        pipeline.start(now).unwrap();
        let bus: &Bus = self.setup.wiring.links_of_type().next().unwrap();
        let feeds = vec![pipeline.feed("drives").unwrap()];
        let saved = pipeline.saved_record(&bus.name());
        let writers = Writers::new(&bus.sinks, feeds, saved, &Reporters::new(&input_queue));
        self.agent = Some(Agent { pipeline, input_queue, writers, booted_ms: self.wall_ms, behind_ms });
    }

    fn crash(&mut self) {
        self.disk.fail_in(0, ErrorKind::Other);
        self.agent = None;
        self.disk.mend();
        if self.random.bool() {
            self.disk.cut_power(&mut self.random);
        }
        let downtime_ms = if self.random.u8(..4) == 0 { self.random.i64(0..2 * EXPIRES_MS) } else { 50 };
        self.wall_ms += downtime_ms;
        // With no battery, the clock goes on from where it stopped.
        let behind_ms = (self.random.u8(..4) == 0).then_some(downtime_ms);
        self.start(behind_ms);
    }

    fn command(&mut self, device: usize, field: usize, is_sound: bool, age_ms: i64) {
        let n = self.commands.len() as i64;
        let (mut device, unit) = DEVICES[device];
        let (field, address) = FIELDS[field];
        let mut value = Value::exact(n);
        if !is_sound {
            match self.random.u8(..4) {
                0 => value = Value::exact(n + 65_536),
                1 => value = Value::exact(n - 65_536),
                2 => value = Value::text(n.to_string()),
                _ => device = "north",
            }
        }
        let ts = self.wall_ms - age_ms;
        self.commands.push(Command { ts, target: is_sound.then_some((unit, address)) });
        let columns = [("device", Value::text(device)), (field, value), ("ts", Value::exact(ts))];
        let decoys = [("unit", Value::exact(7)), ("address", Value::exact(99))];
        let row: Row = columns.into_iter().chain(decoys).collect();
        self.agent.as_ref().unwrap().input_queue.poll("commands", row);
    }

    fn turn(&mut self, passing_ms: i64) {
        let agent = self.agent.as_mut().unwrap();
        let mut batch = Batch::default();
        agent.input_queue.take(&mut batch, Duration::ZERO, false);
        let arrived = agent.now(self.wall_ms);
        batch.iter().for_each(|(_, input)| agent.pipeline.take(input, arrived));
        self.wall_ms += passing_ms;
        agent.pipeline.turn(agent.now(self.wall_ms));
    }

    /// Makes the write that is due, if any. With no `result` the agent crashes before the reply.
    fn write(&mut self, arrives: bool, result: Option<Result<(), Fault>>) {
        let agent = self.agent.as_mut().unwrap();
        let now = agent.now(self.wall_ms);
        let now = Moment { wall_ms: now.wall_ms, monotonic_ms: now.monotonic_ms };
        let catching_up = pin!(agent.writers.catch_up(0, now)).poll(&mut Context::from_waker(Waker::noop()));
        if catching_up.is_pending() {
            return;
        }
        if let Some(attempt) = agent.writers.next(0, now.monotonic_ms) {
            self.check(attempt, arrives);
            let Some(result) = result else { return self.crash() };
            self.wall_ms += if matches!(result, Err(Fault::Timeout(_))) { 300 } else { 5 };
            let agent = self.agent.as_mut().unwrap();
            let ended_ms = agent.now(self.wall_ms).monotonic_ms;
            agent.writers.settle(0, attempt, &result, now.monotonic_ms, ended_ms);
        }
        self.agent.as_mut().unwrap().writers.save();
    }

    fn check(&mut self, Attempt { unit_id, write, .. }: Attempt, arrives: bool) {
        let &[word] = write.words() else { panic!("{write:?} is wider than its field") };
        let n = usize::from(word);
        let target = (unit_id, write.address);
        let command = self.commands.get(n).expect("nobody asked for this value");
        assert_eq!(command.target, Some(target), "command {n} is altered, or goes astray");
        assert!(self.wall_ms < command.ts + EXPIRES_MS, "command {n} is stale");
        if let Some(&last) = self.registers.get(&target) {
            assert!(last <= n && self.commands[last].ts <= command.ts, "command {n} follows {last}");
            self.repeats += u32::from(last == n);
        }
        if arrives {
            self.registers.insert(target, n);
        }
    }

    fn disturb(&mut self) {
        let lost = Err(Fault::Timeout(Duration::from_millis(300)));
        match self.random.u8(..100) {
            0..2 => self.crash(),
            2..4 => self.write(true, None),
            4 => self.disk.fail_in(self.random.u32(..20), ErrorKind::Other),
            5..10 => self.disk.mend(),
            10..45 => {
                let device = self.random.usize(..2);
                let field = self.random.usize(..2);
                let is_sound = self.random.u8(..6) > 0;
                let age_ms = if self.random.u8(..4) == 0 { self.random.i64(0..2 * EXPIRES_MS) } else { 0 };
                self.command(device, field, is_sound, age_ms);
            }
            45..55 => self.write(true, Some(lost)),
            55..62 => self.write(false, Some(lost)),
            62..65 => self.write(false, Some(Err(Fault::Exception(4)))),
            65..67 => self.wall_ms += self.random.i64(0..EXPIRES_MS),
            _ => self.write(true, Some(Ok(()))),
        }
        let passing_ms = self.random.i64(0..30);
        self.turn(passing_ms);
    }
}

#[test]
fn no_write_is_stale_altered_astray_or_out_of_order() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("weir.toml");
    std::fs::write(&path, CONFIG).unwrap();
    let setup = Arc::new(Setup::load(&path).unwrap_or_else(|error| panic!("{error}")));
    let mut repeats = 0;
    for seed in super::seeds() {
        println!("seed {seed}");
        let mut plant = Plant {
            setup: &setup,
            disk: TestDisk::default(),
            random: Rng::with_seed(seed),
            agent: None,
            wall_ms: START_MS,
            commands: Vec::new(),
            registers: HashMap::new(),
            repeats: 0,
        };
        plant.start(None);
        for _ in 0..600 {
            plant.disturb();
        }
        // Safety is not had by writing nothing: a committed command outlasts a crash, and arrives.
        plant.crash();
        plant.agent = None;
        plant.wall_ms += 2 * EXPIRES_MS;
        plant.start(None);
        let first = plant.commands.len();
        for (device, field) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            plant.command(device, field, true, 0);
        }
        plant.turn(1100);
        plant.agent = None;
        plant.start(None);
        for _ in 0..20 {
            plant.write(true, Some(Ok(())));
            plant.turn(10);
        }
        assert_eq!(plant.registers.values().filter(|n| **n >= first).count(), 4);
        repeats += plant.repeats;
    }
    assert!(repeats > 0, "no write was ever repeated");
}
