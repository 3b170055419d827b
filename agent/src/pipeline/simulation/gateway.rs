//! A pipeline with a failing disk and a clock with no battery, for the simulations of single sinks.

use std::io::ErrorKind;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use fastrand::Rng;
use weir_engine::time::Now;
use weir_engine::value::Row;

use super::world::START_MS;
use crate::link::expiry::Moment;
use crate::link::{Batch, Feed, InputQueue, Link, LinkKind, Reporter, Reporters, SavedRecord};
use crate::pipeline::Pipeline;
use crate::setup::Setup;
use crate::store::test_disk::TestDisk;

/// The source `input`, whose rows have their own times. A sink follows.
const CONFIG: &str = r#"
[agent]
id = "gw"
commit_interval = "1s"
[bus.plc]
url = "tcp://plc"
[source.input]
type = "modbus"
bus = "plc"
unit = 9
every = "1s"
time_field = "ts"
fields.limit = { table = "input", address = 0, type = "f64" }
[sink.out]
from = "input"
"#;

/// `sink` has the other keys of the sink `out`, and any further tables.
pub fn setup_with(sink: &str) -> Arc<Setup> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("weir.toml");
    std::fs::write(&path, format!("{CONFIG}{sink}")).unwrap();
    Arc::new(Setup::load(&path).unwrap_or_else(|error| panic!("{error}")))
}

/// `None` if it waits for the disk, and is then cancelled.
pub fn at_once<T>(work: impl Future<Output = T>) -> Option<T> {
    match pin!(work).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(outcome) => Some(outcome),
        Poll::Pending => None,
    }
}

pub struct Gateway {
    setup: Arc<Setup>,
    pub disk: TestDisk,
    pipeline: Option<Pipeline>,
    input_queue: InputQueue,
    /// The true time.
    pub wall_ms: i64,
    booted_ms: i64,
    /// How far its clock is behind, if it has not been synchronised.
    behind_ms: Option<i64>,
}

impl Gateway {
    pub fn new(setup: &Arc<Setup>) -> Gateway {
        let mut gateway = Gateway {
            setup: setup.clone(),
            disk: TestDisk::default(),
            pipeline: None,
            input_queue: InputQueue::default(),
            wall_ms: START_MS,
            booted_ms: START_MS,
            behind_ms: None,
        };
        gateway.start(None);
        gateway
    }

    pub fn start(&mut self, behind_ms: Option<i64>) {
        self.pipeline = None;
        self.input_queue = InputQueue::default();
        self.booted_ms = self.wall_ms;
        self.behind_ms = behind_ms;
        let disk = Arc::new(self.disk.clone());
        let mut pipeline =
            Pipeline::new(self.setup.clone(), disk, self.input_queue.clone(), || 1, self.now());
        pipeline.start(self.now()).unwrap();
        self.pipeline = Some(pipeline);
    }

    /// Starts again, now and then after a long time or with a clock that is not synchronised.
    pub fn crash(&mut self, random: &mut Rng, longest_downtime_ms: i64) {
        self.disk.fail_in(0, ErrorKind::Other);
        self.pipeline = None;
        self.disk.mend();
        if random.bool() {
            self.disk.cut_power(random);
        }
        let downtime_ms = if random.u8(..4) == 0 { random.i64(0..longest_downtime_ms) } else { 50 };
        self.wall_ms += downtime_ms;
        // With no battery, the clock goes on from where it stopped.
        self.start((random.u8(..4) == 0).then_some(downtime_ms));
    }

    /// What the link that carries the sink is given as it starts.
    pub fn attach(&mut self, link: &dyn Link) -> (Feed, SavedRecord) {
        let pipeline = self.pipeline.as_mut().unwrap();
        (pipeline.feed("out").unwrap(), pipeline.saved_record(&link.name()))
    }

    pub fn reporters(&self) -> Reporters {
        Reporters::new(&self.input_queue)
    }

    pub fn reporter(&self) -> Reporter {
        self.reporters().add(LinkKind::Sink, "out")
    }

    fn now(&self) -> Now {
        let Moment { wall_ms, monotonic_ms } = self.moment();
        Now { wall_ms, monotonic_ms, synced: self.behind_ms.is_none() }
    }

    pub fn moment(&self) -> Moment {
        let wall_ms = self.wall_ms - self.behind_ms.unwrap_or(0);
        Moment { wall_ms, monotonic_ms: self.wall_ms - self.booted_ms }
    }

    pub fn poll(&self, row: Row) {
        self.input_queue.poll("input", row);
    }

    pub fn turn(&mut self, passing_ms: i64) {
        let arrived = self.now();
        self.wall_ms += passing_ms;
        let now = self.now();
        let pipeline = self.pipeline.as_mut().unwrap();
        let mut batch = Batch::default();
        self.input_queue.take(&mut batch, Duration::ZERO, false);
        batch.iter().for_each(|(_, input)| pipeline.take(input, arrived));
        pipeline.turn(now);
    }

    /// Mends the disk and commits, so that all input from now on is safe at the next call.
    pub fn recover(&mut self) {
        self.disk.mend();
        self.turn(0);
        while self.pipeline.as_ref().unwrap().out.store.is_none() {
            self.turn(1000);
        }
        self.pipeline.as_mut().unwrap().commit();
    }
}
