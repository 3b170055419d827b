//! An alarm's keys with their journal: every change is recorded, and a record is replayed by the same code.

use serde::{Deserialize, Serialize};
use weir_core::alarm::{self, AlarmSettings, Context, Instant};
use weir_core::digest::mix;
use weir_core::{Held, Key, Losses};

use crate::saved::journal::{Journal, NoSection, Record, Replay, Unreadable, Unsaved};
use crate::value::heap::{Heap, KeyParts};
use crate::value::{Row, Value};

pub type Alarms = alarm::Alarms<Value, Details, Heap>;
pub type Report<'a> = alarm::Report<'a, Value, Details>;

/// The columns that a key keeps from its latest row. They go by name, since `columns` may be edited.
#[derive(Default, Serialize, Deserialize)]
pub struct Details(pub Row);

impl Held for Details {
    fn nominal_bytes() -> usize {
        48
    }

    fn heap_bytes(&self) -> usize {
        self.0.heap_bytes()
    }
}

/// Everything that can happen to an alarm. A journal has a condition's answer, and not the row, so the
/// conditions may be edited between a crash and the replay.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Change {
    /// Only time has passed.
    Tick,
    Judge {
        holds: bool,
    },
    Hear,
    Expect,
    Forget,
}

/// The key that a change is about, and what it is to keep.
#[derive(Default, Serialize, Deserialize)]
pub struct Subject {
    pub key: Vec<Value>,
    pub details: Row,
    #[serde(skip)]
    pub buffer: Vec<u8>,
}

impl Subject {
    #[inline]
    pub fn clear(&mut self) {
        self.key.clear();
        self.details.clear();
    }
}

#[derive(Default)]
pub struct State {
    pub alarms: Alarms,
    journal: Journal,
}

impl State {
    /// Makes a change, and records it.
    #[inline]
    pub fn take(
        &mut self,
        change: Change,
        subject: &Subject,
        cx: &mut Context<Value, Details>,
        unsaved: &Unsaved,
    ) {
        if !self.journal.begin(&cx.settings, unsaved) {
            return apply(&mut self.alarms, change, subject, cx);
        }
        self.journal.record(&(change, cx.now, subject), unsaved);
        let changed = &mut |report: Report, time| {
            self.journal.output_digest = digest(self.journal.output_digest, &report, time);
            (cx.changed)(report, time);
        };
        let cx = &mut Context { settings: cx.settings, now: cx.now, losses: cx.losses, changed };
        apply(&mut self.alarms, change, subject, cx);
    }

    pub fn save(&mut self, whole: bool, write: &mut dyn FnMut(Record)) {
        self.journal.save(&self.alarms, Vec::<NoSection>::new, whole, write);
    }

    pub fn supersede(&mut self) {
        self.journal.supersede();
    }

    pub fn restore(&mut self, record: Record) -> Result<Replay, Unreadable> {
        let mut reader = match record {
            Record::Snapshot(bytes) => {
                self.alarms = self.journal.read_snapshot::<_, NoSection>(bytes)?.0;
                return Ok(Replay::Same);
            }
            Record::Journal(bytes) => self.journal.read_steps(bytes)?,
        };
        let settings: AlarmSettings = reader.take()?;
        let mut output_digest = 0;
        while !reader.is_empty() {
            let (change, now, subject): (Change, Instant, Subject) = reader.take()?;
            let changed = &mut |report: Report, time| output_digest = digest(output_digest, &report, time);
            let cx = &mut Context { settings, now, losses: &mut Losses::default(), changed };
            apply(&mut self.alarms, change, &subject, cx);
        }
        Ok(reader.compare(output_digest))
    }
}

#[inline]
fn apply(alarms: &mut Alarms, change: Change, subject: &Subject, cx: &mut Context<Value, Details>) {
    let key = &KeyParts(&subject.key);
    let fill =
        |details: &mut Details| details.0.refill(subject.details.iter().map(|(name, value)| (name, value)));
    match change {
        Change::Tick => alarms.advance(cx),
        Change::Judge { holds } => alarms.judge(key, holds, fill, cx),
        Change::Hear => alarms.hear(key, fill, cx),
        Change::Expect => alarms.expect(key, fill, cx),
        Change::Forget => alarms.forget(key, cx),
    }
}

fn digest(earlier: u64, report: &Report, time: i64) -> u64 {
    let parts =
        [report.key.digest(), report.is_active.into(), report.since_ms.cast_unsigned(), time.cast_unsigned()];
    parts.into_iter().fold(earlier, mix)
}
