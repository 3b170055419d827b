//! The safety rules of Modbus writes, through lost replies, outages, failing disks, crashes and wrong clocks.
//!
//! Command n asks for the value n, so whatever reaches the wire names the command that it came from.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::time::Duration;

use fastrand::Rng;
use weir_engine::value::{Row, Value};

use super::gateway::{Gateway, at_once, setup_with};
use crate::connectors::modbus::Fault;
use crate::connectors::modbus::config::Bus;
use crate::connectors::modbus::output::queue::Attempt;
use crate::connectors::modbus::output::writers::Writers;

const EXPIRES_MS: i64 = 3000;
const DEVICES: [(&str, u8); 2] = [("east", 1), ("west", 2)];
const FIELDS: [(&str, u16); 2] = [("limit", 10), ("speed", 20)];
const SINK: &str = r#"
type = "modbus"
bus = "plc"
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

struct Plant<'a> {
    bus: &'a Bus,
    gateway: Gateway,
    writers: Writers<'a>,
    random: Rng,
    commands: Vec<Command>,
    /// The last command that each register has had.
    registers: HashMap<(u8, u16), usize>,
    repeats: u32,
}

fn start_writers<'a>(bus: &'a Bus, gateway: &mut Gateway) -> Writers<'a> {
    let (feed, saved) = gateway.attach(bus);
    Writers::new(&bus.sinks, vec![feed], saved, &gateway.reporters())
}

impl Plant<'_> {
    fn restart(&mut self) {
        self.gateway.start(None);
        self.writers = start_writers(self.bus, &mut self.gateway);
    }

    fn crash(&mut self) {
        self.gateway.crash(&mut self.random, 2 * EXPIRES_MS);
        self.writers = start_writers(self.bus, &mut self.gateway);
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
        let ts = self.gateway.wall_ms - age_ms;
        self.commands.push(Command { ts, target: is_sound.then_some((unit, address)) });
        let columns = [("device", Value::text(device)), (field, value), ("ts", Value::exact(ts))];
        let decoys = [("unit", Value::exact(7)), ("address", Value::exact(99))];
        let row: Row = columns.into_iter().chain(decoys).collect();
        self.gateway.poll(row);
    }

    /// Makes the write that is due, if any. With no `result` the agent crashes before the reply.
    fn write(&mut self, arrives: bool, result: Option<Result<(), Fault>>) {
        let now = self.gateway.moment();
        if at_once(self.writers.catch_up(0, now)).is_none() {
            return;
        }
        if let Some(attempt) = self.writers.next(0, now.monotonic_ms) {
            self.check(attempt, arrives);
            let Some(result) = result else { return self.crash() };
            self.gateway.wall_ms += if matches!(result, Err(Fault::Timeout(_))) { 300 } else { 5 };
            self.writers.settle(0, attempt, &result, now.monotonic_ms, self.gateway.moment().monotonic_ms);
        }
        self.writers.save();
    }

    fn check(&mut self, Attempt { unit_id, write, .. }: Attempt, arrives: bool) {
        let &[word] = write.words() else { panic!("{write:?} is wider than its field") };
        let n = usize::from(word);
        let target = (unit_id, write.address);
        let command = self.commands.get(n).expect("nobody asked for this value");
        assert_eq!(command.target, Some(target), "command {n} is altered, or goes astray");
        assert!(self.gateway.wall_ms < command.ts + EXPIRES_MS, "command {n} is stale");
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
            4 => self.gateway.disk.fail_in(self.random.u32(..20), ErrorKind::Other),
            5..10 => self.gateway.disk.mend(),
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
            65..67 => self.gateway.wall_ms += self.random.i64(0..EXPIRES_MS),
            _ => self.write(true, Some(Ok(()))),
        }
        let passing_ms = self.random.i64(0..30);
        self.gateway.turn(passing_ms);
    }
}

#[test]
fn no_write_is_stale_altered_astray_or_out_of_order() {
    let setup = setup_with(SINK);
    let bus: &Bus = setup.wiring.links_of_type().next().unwrap();
    let mut repeats = 0;
    for seed in super::seeds() {
        println!("seed {seed}");
        let mut gateway = Gateway::new(&setup);
        let mut plant = Plant {
            bus,
            writers: start_writers(bus, &mut gateway),
            gateway,
            random: Rng::with_seed(seed),
            commands: Vec::new(),
            registers: HashMap::new(),
            repeats: 0,
        };
        for _ in 0..600 {
            plant.disturb();
        }
        // Safety is not had by writing nothing: a committed command outlasts a crash, and arrives.
        plant.crash();
        plant.gateway.wall_ms += 2 * EXPIRES_MS;
        plant.restart();
        let first = plant.commands.len();
        for (device, field) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            plant.command(device, field, true, 0);
        }
        plant.gateway.turn(1100);
        plant.restart();
        for _ in 0..20 {
            plant.write(true, Some(Ok(())));
            plant.gateway.turn(10);
        }
        assert_eq!(plant.registers.values().filter(|n| **n >= first).count(), 4);
        repeats += plant.repeats;
    }
    assert!(repeats > 0, "no write was ever repeated");
}
