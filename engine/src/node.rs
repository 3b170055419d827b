//! What the engine asks of a node: a rule, a rollup, or anything else that is made from streams.

use std::any::Any;

use serde::{Deserialize, Serialize};
use weir_core::Losses;

use crate::functions::Fault;
use crate::report::{Event, StreamId};
use crate::saved::journal::{Record, Replay, Unreadable, Unsaved};
use crate::time::Now;
use crate::value::{Row, Text, Value};

/// A node's state is a function of the steps that it has taken, and its journal records them.
///
/// The methods take `&self`, because others may look at a node while its rows are on their way: a rule
/// may read the very rollup that feeds it. A node that can be looked at must therefore let go of its state
/// before it emits. No node is given a step while it is taking one.
pub trait Node: Any + Send {
    /// Whatever goes wrong is added to `tally`.
    fn step(&self, step: Step, call: &Call, out: &mut dyn Emit, tally: &mut Tally);

    /// When it next needs a [`Step::Tick`]. After that step it must name a later time.
    fn due(&self, _now: Now, _input_watermark: Option<i64>) -> Due {
        Due::default()
    }

    /// The least time that a result still to come can have, given the same for its inputs. `None` if
    /// nothing is held back.
    fn watermark(&self, input_watermark: Option<i64>) -> Option<i64> {
        input_watermark
    }

    /// The wall time that [`Step::Finish`] stands for, if that is later than the end of the input.
    fn finishes_at(&self) -> Option<i64> {
        None
    }

    /// What its state takes now, out of its stream's `memory_bytes`.
    fn state_bytes(&self) -> usize;

    /// For a node with a clock, this comes just before `save`, with the time of the latest call into the engine.
    fn before_save(&self, _now: Now, _unsaved: &Unsaved) {}

    /// Hands over what has changed. With `whole`, a journal gives way to a snapshot.
    fn save(&self, whole: bool, write: &mut dyn FnMut(Record));

    /// Takes back a snapshot, then each journal record in order. After an error the node is thrown away.
    fn restore(&self, record: Record) -> Result<Replay, Unreadable>;

    /// Has the next save write a snapshot.
    fn supersede(&self);
}

#[derive(Clone, Copy)]
pub enum Step<'a> {
    Row(&'a Incoming<'a>),
    /// An input has closed every window up to this time, and sent its rows.
    Boundary(i64),
    /// The inputs' watermark has moved. Only a node downstream of a merge is told.
    Watermark,
    /// A timer is due.
    Tick,
    /// The wall clock has stepped, or the agent was down.
    Realign,
    /// A finite input has ended.
    Finish,
    /// Every node has seen the source row, or the timers, in hand. A node that `settles` is told after any
    /// other step, and then each node that `follows` it.
    Settle,
}

/// What a node knows of the engine during a step.
pub struct Call<'a> {
    pub now: Now,
    /// Counts the calls into the engine. All the steps that one source row causes have the same.
    pub number: u64,
    /// The least of its inputs' watermarks. A row has it only downstream of a merge.
    pub watermark: Option<i64>,
    pub unsaved: &'a Unsaved,
    pub nodes: &'a dyn Nodes,
}

/// The other nodes, for those that look something up.
pub trait Nodes {
    fn node(&self, id: StreamId) -> Option<&dyn Node>;
}

impl dyn Nodes + '_ {
    /// The node of a stream, if it is of this kind.
    pub fn get<T: Node>(&self, id: StreamId) -> Option<&T> {
        (self.node(id)? as &dyn Any).downcast_ref()
    }
}

/// Takes what a node produces. Its readers run before these return.
pub trait Emit {
    fn signal(&mut self, signal: Signal);
    fn event(&mut self, event: Event);
}

/// What flows from a stream to those that read it.
#[derive(Clone, Copy)]
pub enum Signal<'a> {
    Row {
        row: &'a Row,
        stamp: Stamp,
        /// False in event time for a row whose stamp is only its arrival.
        has_time: bool,
    },
    /// Every window up to this time has closed, and its rows have been sent.
    Boundary(i64),
}

/// A row on its way into a node.
#[derive(Clone, Copy)]
pub struct Incoming<'a> {
    pub row: &'a Row,
    /// The input that it came from.
    pub stream: Option<&'a Text>,
    pub meta: Option<&'a Meta<'a>>,
    pub stamp: Stamp,
    pub has_time: bool,
}

impl Incoming<'_> {
    /// One key of `meta()`, or with no key those of the message as an object.
    pub fn meta(&self, key: Option<&str>) -> Value {
        match (key, self.meta) {
            (Some("stream"), _) => self.stream.cloned().map_or(Value::Null, Value::Text),
            (Some("topic"), Some(meta)) => Value::text(meta.topic),
            (Some("qos"), Some(meta)) => Value::exact(meta.qos),
            (Some("messageId"), Some(meta)) => Value::exact(meta.message_id),
            (Some("retain"), Some(meta)) => Value::Bool(meta.retain),
            (None, Some(_)) => {
                let columns = ["topic", "qos", "messageId", "retain"].map(|key| (key, self.meta(Some(key))));
                Value::object(Row::from_iter(columns))
            }
            _ => Value::Null,
        }
    }
}

/// The message that a source's row came in.
#[derive(Clone, Copy, Debug, Default)]
pub struct Meta<'a> {
    pub topic: &'a str,
    pub qos: u8,
    pub message_id: u16,
    pub retain: bool,
}

/// When a row belongs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub ms: i64,
    /// It came from a clock that was not yet synchronised.
    pub unsynced: bool,
}

impl Stamp {
    pub fn of_arrival(now: Now) -> Stamp {
        Stamp { ms: now.wall_ms, unsynced: !now.synced }
    }
}

/// When a timer is next due, on each clock.
#[derive(Clone, Copy, Default)]
pub struct Due {
    pub wall_ms: Option<i64>,
    /// Inside a node this may be its own running time. It gives the engine monotonic time.
    pub running_ms: Option<i64>,
}

/// The lesser of two times, where `None` is never.
pub fn earlier(left: Option<i64>, right: Option<i64>) -> Option<i64> {
    match (left, right) {
        (Some(left), Some(right)) => Some(left.min(right)),
        _ => left.or(right),
    }
}

impl Due {
    pub fn or_earlier(self, other: Due) -> Due {
        Due {
            wall_ms: earlier(self.wall_ms, other.wall_ms),
            running_ms: earlier(self.running_ms, other.running_ms),
        }
    }

    /// Milliseconds from `now`, and 0 if it is overdue.
    #[inline]
    pub fn wait_ms(self, now: Now) -> Option<u64> {
        let on_wall = self.wall_ms.map(|due| due.saturating_sub(now.wall_ms));
        let on_monotonic = self.running_ms.map(|due| due.saturating_sub(now.monotonic_ms));
        earlier(on_wall, on_monotonic).map(|ms| ms.max(0).unsigned_abs())
    }
}

/// What went wrong during one step. [`crate::report::StreamCounters`] says what each count is.
#[derive(Default)]
pub struct Tally {
    pub losses: Losses,
    pub failed: u64,
    pub last_fault: Option<Fault>,
    pub invalid_values: u64,
    pub last_invalid: Option<Fault>,
    pub late: u64,
    pub released_early: u64,
    pub waits_expired: u64,
    pub clock_resets: u64,
    pub dropped_pairs: u64,
    pub unjoined: u64,
    /// The first part of the latest key that a table lacked.
    pub unjoined_key: Option<Value>,
}

impl Tally {
    #[cold]
    pub fn fail(&mut self, fault: Fault) {
        self.failed += 1;
        self.last_fault = Some(fault);
    }

    #[cold]
    pub fn skip(&mut self, values: u64, fault: Fault) {
        self.invalid_values += values;
        self.last_invalid = Some(fault);
    }

    pub fn add_losses(&mut self, losses: Losses) {
        self.losses.keys += losses.keys;
        self.losses.values += losses.values;
        self.losses.empty_results += losses.empty_results;
    }

    #[inline]
    pub fn is_clean(&self) -> bool {
        let Losses { keys, values, empty_results } = self.losses;
        let rows = self.failed | self.invalid_values | self.late | self.released_early | self.waits_expired;
        keys | values | empty_results | rows | self.clock_resets | self.dropped_pairs | self.unjoined == 0
    }
}
