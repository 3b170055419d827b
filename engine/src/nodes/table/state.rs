//! The rows that a table has from streams, with their journal.

use serde::{Deserialize, Serialize};
use weir_core::Losses;
use weir_core::join::{Latest, LatestSettings};

use crate::saved::journal::{Journal, NoSection, Record, Replay, Unreadable, Unsaved};
use crate::value::heap::Heap;
use crate::value::{Row, Value};

pub type Rows = Latest<Value, Row, Heap>;

/// Everything that can happen to them. Rows that have lapsed go first, in each case.
#[derive(Serialize, Deserialize)]
pub enum Change {
    /// Only time has passed.
    Tick,
    Set {
        key: Value,
        row: Row,
    },
    /// The wall clock has been put back.
    Realign,
}

/// What a change needs, and where its effects go.
pub struct Context<'a> {
    pub wall_ms: i64,
    pub settings: &'a LatestSettings,
    pub losses: &'a mut Losses,
    /// Receives each key that is set or taken out.
    pub changed: &'a mut dyn FnMut(Value),
}

#[derive(Default)]
pub struct State {
    pub rows: Rows,
    journal: Journal,
}

impl State {
    /// Makes a change, and records it.
    pub fn take(&mut self, change: Change, cx: &mut Context, unsaved: &Unsaved) {
        if self.journal.begin(cx.settings, unsaved) {
            self.journal.record(&(cx.wall_ms, &change), unsaved);
        }
        apply(&mut self.rows, change, cx);
    }

    pub fn save(&mut self, whole: bool, write: &mut dyn FnMut(Record)) {
        self.journal.save(&self.rows, Vec::<NoSection>::new, whole, write);
    }

    pub fn supersede(&mut self) {
        self.journal.supersede();
    }

    /// A table outputs nothing, so a replay cannot differ.
    pub fn restore(&mut self, record: Record) -> Result<Replay, Unreadable> {
        match record {
            Record::Snapshot(bytes) => self.rows = self.journal.read_snapshot::<_, NoSection>(bytes)?.0,
            Record::Journal(bytes) => {
                let mut reader = self.journal.read_steps(bytes)?;
                let settings = &reader.take()?;
                while !reader.is_empty() {
                    let (wall_ms, change) = reader.take()?;
                    let cx = &mut Context {
                        wall_ms,
                        settings,
                        losses: &mut Losses::default(),
                        changed: &mut drop,
                    };
                    apply(&mut self.rows, change, cx);
                }
            }
        }
        Ok(Replay::Same)
    }
}

fn apply(rows: &mut Rows, change: Change, cx: &mut Context) {
    while rows.deadline(cx.settings).is_some_and(|due| due <= cx.wall_ms)
        && let Some((key, _)) = rows.pop()
    {
        (cx.changed)(key);
    }
    match change {
        Change::Tick => {}
        Change::Realign => rows.realign(cx.wall_ms),
        Change::Set { key, row } => {
            rows.set(&key, |place| *place = row, (cx.wall_ms, cx.settings), cx.losses, &mut *cx.changed);
            (cx.changed)(key);
        }
    }
}
