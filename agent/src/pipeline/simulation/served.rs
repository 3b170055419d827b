//! The Modbus server through failing disks, crashes and wrong clocks. Row n has the value n.

use std::io::ErrorKind;

use fastrand::Rng;
use weir_engine::value::Value;

use super::gateway::{Gateway, at_once, setup_with};
use crate::connectors::modbus::output::config::Server;
use crate::connectors::modbus::output::served::Served;
use crate::link::Feed;

const EXPIRES_MS: i64 = 5000;
const SINK: &str = r#"
type = "modbus_server"
listen = "127.0.0.1:5020"
fields.limit = { table = "holding", address = 0, type = "u16" }
"#;

struct Running<'a> {
    served: Served<'a>,
    feed: Feed,
    is_listening: bool,
}

impl<'a> Running<'a> {
    fn start(server: &'a Server, gateway: &mut Gateway) -> Self {
        let (feed, saved) = gateway.attach(server);
        let served = Served::new(server, &feed, saved, &gateway.reporter(), gateway.moment());
        Running { served, feed, is_listening: false }
    }

    fn take_rows(&mut self, gateway: &Gateway) {
        self.is_listening |= at_once(self.served.take_rows(&mut self.feed, gateway.moment())).is_some();
    }

    /// `None` for the exception that stands for no value.
    fn read(&self, gateway: &Gateway) -> Option<usize> {
        match self.served.answer(&[3, 0, 0, 0, 1], gateway.moment())[..] {
            [3, 2, high, low] => Some(u16::from_be_bytes([high, low]).into()),
            [0x83, 4] => None,
            ref reply => panic!("{reply:?}"),
        }
    }
}

/// Gives the number of reads that got a value.
fn simulate(seed: u64, expires: bool) -> u32 {
    let setup = setup_with(&format!("{SINK}{}", if expires { "expires = '5s'" } else { "" }));
    let server: &Server = setup.wiring.links_of_type().next().unwrap();
    let mut random = Rng::with_seed(seed);
    let mut gateway = Gateway::new(&setup);
    let mut running = Running::start(server, &mut gateway);
    let mut times = Vec::new();
    let mut newest = None;
    let mut reads = 0;
    for _ in 0..400 {
        match random.u8(..100) {
            0..5 => {
                gateway.crash(&mut random, 2 * EXPIRES_MS);
                running = Running::start(server, &mut gateway);
            }
            5 => gateway.disk.fail_in(random.u32(..20), ErrorKind::Other),
            6..12 => gateway.disk.mend(),
            12..30 => {
                let row =
                    [("limit", Value::exact(times.len() as u64)), ("ts", Value::exact(gateway.wall_ms))];
                gateway.poll(row.into_iter().collect());
                times.push(gateway.wall_ms);
            }
            30..32 => gateway.wall_ms += random.i64(0..EXPIRES_MS),
            _ => running.take_rows(&gateway),
        }
        gateway.turn(random.i64(0..300));
        if !running.is_listening {
            continue;
        }
        match running.read(&gateway) {
            Some(n) => {
                assert!(newest <= Some(n), "{n} follows {newest:?}");
                assert!(!expires || gateway.wall_ms < times[n] + EXPIRES_MS, "{n} is stale");
                newest = Some(n);
                reads += 1;
            }
            None => assert!(expires || newest.is_none(), "{newest:?} is lost"),
        }
    }
    reads
}

#[test]
fn a_served_value_outlasts_crashes_and_is_never_stale_or_out_of_order() {
    for expires in [false, true] {
        let reads: u32 =
            super::seeds().inspect(|seed| println!("seed {seed}")).map(|seed| simulate(seed, expires)).sum();
        assert!(reads > 0, "nothing was served");
    }
}
