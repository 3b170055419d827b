//! The way from the outbox to one sink.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use super::{InputQueue, lock};
use crate::record::{Record, Records};

/// Consecutive rows of one sink's queue.
#[derive(Default)]
pub struct Chunk {
    /// The position of the first row.
    pub first: u64,
    /// The position after the last row.
    pub end: u64,
    /// Read with [`Records`].
    pub bytes: Vec<u8>,
}

#[derive(Default)]
struct State {
    loaded: VecDeque<Chunk>,
    loaded_bytes: usize,
    /// The next position to load.
    wanted: u64,
    /// The position after the last committed row.
    end: u64,
    /// What `end` was when the sink started.
    first_end: Option<u64>,
    accepted: u64,
    /// The pipeline has been woken for `accepted`, and has not stored it yet.
    accepted_is_known: bool,
    /// Rows before this position have gone, and stay only to be sent again.
    sent: u64,
    is_clock_synced: bool,
}

struct Shared {
    state: Mutex<State>,
    changed: Notify,
    input_queue: InputQueue,
}

/// A sink's committed rows, in order. Each has a position, which rises but may skip.
///
/// A row stays in the outbox until [`Feed::accept`]. Every method is safe to cancel.
pub struct Feed {
    shared: Arc<Shared>,
    epoch: u32,
    /// `first` moves on with `offset`.
    current: Chunk,
    offset: usize,
    peeked_bytes: usize,
}

impl Feed {
    /// How far the pipeline reads ahead of a sink. The last chunk may pass it.
    pub const READ_AHEAD_BYTES: usize = 64 << 10;

    /// `accepted` is the position of the first row that the receiver still lacks.
    pub fn new(input_queue: &InputQueue, epoch: u32, accepted: u64) -> (Feed, FeedControl) {
        let state = Mutex::new(State { wanted: accepted, end: accepted, accepted, ..State::default() });
        let shared = Arc::new(Shared { state, changed: Notify::new(), input_queue: input_queue.clone() });
        let feed =
            Feed { shared: shared.clone(), epoch, current: Chunk::default(), offset: 0, peeked_bytes: 0 };
        (feed, FeedControl(shared))
    }

    /// The store's epoch, for envelopes.
    pub fn epoch(&self) -> u32 {
        self.epoch
    }

    /// Waits until [`Feed::peek`] has a row.
    pub async fn wait(&mut self) {
        while !self.take_chunk() {
            self.shared.changed.notified().await;
        }
    }

    /// The next row and its position, or `None` if every committed row has been passed.
    /// It waits for the disk, never for a commit.
    pub async fn peek(&mut self) -> Option<(u64, Record<'_>)> {
        while !self.take_chunk() {
            let more_is_stored = {
                let state = lock(&self.shared.state);
                state.wanted < state.end || !state.loaded.is_empty()
            };
            if !more_is_stored {
                return None;
            }
            self.shared.changed.notified().await;
        }
        let unread = &self.current.bytes[self.offset..];
        let mut records = Records(unread);
        let record = records.next();
        self.peeked_bytes = unread.len() - records.0.len();
        Some((self.current.first, record.expect("the store checks a chunk as it loads it")))
    }

    /// Passes the row that [`Feed::peek`] last gave.
    pub fn advance(&mut self) {
        if self.peeked_bytes > 0 {
            self.offset += std::mem::take(&mut self.peeked_bytes);
            self.current.first += 1;
        }
    }

    /// Lets the outbox forget every row up to and including `position`: the receiver has each of
    /// them, or the sink has set it aside and counted it.
    pub fn accept(&self, position: u64) {
        let mut state = lock(&self.shared.state);
        state.accepted = state.accepted.max(position + 1);
        if !std::mem::replace(&mut state.accepted_is_known, true) {
            self.shared.input_queue.wake();
        }
    }

    /// For a sink that accepts rows long after it has sent them: those before `position` are no backlog.
    pub fn set_sent(&self, position: u64) {
        lock(&self.shared.state).sent = position;
    }

    /// Goes back to the first row that was not accepted, as after a lost connection.
    pub fn rewind(&mut self) {
        self.seek(0);
    }

    /// Goes to the first row at or after `position` that was not accepted.
    pub fn seek(&mut self, position: u64) {
        self.current = Chunk::default();
        self.offset = 0;
        self.peeked_bytes = 0;
        let mut state = lock(&self.shared.state);
        state.loaded.clear();
        state.loaded_bytes = 0;
        state.wanted = position.max(state.accepted);
        if state.wanted < state.end {
            self.shared.input_queue.wake();
        }
    }

    /// The position after the last committed row.
    pub fn end(&self) -> u64 {
        lock(&self.shared.state).end
    }

    /// Rows before this position were committed before the sink started.
    pub fn inherited_before(&self) -> u64 {
        // Until the store has been read, any row may be an old one.
        lock(&self.shared.state).first_end.unwrap_or(u64::MAX)
    }

    /// Whether the wall clock was synchronised at the pipeline's last turn.
    pub fn is_clock_synced(&self) -> bool {
        lock(&self.shared.state).is_clock_synced
    }

    /// Every committed row has been accepted.
    pub fn is_drained(&self) -> bool {
        self.backlog_rows() == 0
    }

    /// The committed rows that have not been accepted.
    pub fn backlog_rows(&self) -> u64 {
        let state = lock(&self.shared.state);
        state.end.saturating_sub(state.accepted)
    }

    /// True if `current` holds a row afterwards.
    fn take_chunk(&mut self) -> bool {
        if self.offset < self.current.bytes.len() {
            return true;
        }
        let mut state = lock(&self.shared.state);
        self.current = state.loaded.pop_front().unwrap_or_default();
        self.offset = 0;
        let before = state.loaded_bytes;
        state.loaded_bytes -= self.current.bytes.len();
        let low = Self::READ_AHEAD_BYTES / 4;
        if before > low && state.loaded_bytes <= low && state.wanted < state.end {
            self.shared.input_queue.wake();
        }
        !self.current.bytes.is_empty()
    }
}

/// The pipeline's end of a [`Feed`].
pub struct FeedControl(Arc<Shared>);

impl FeedControl {
    /// The position of the first row that the sink has not accepted.
    pub fn accepted(&self) -> u64 {
        lock(&self.0.state).accepted
    }

    /// The position of the first row that waits to be sent.
    pub fn first_waiting(&self) -> u64 {
        let state = lock(&self.0.state);
        state.accepted.max(state.sent)
    }

    /// Like [`FeedControl::accepted`], for a commit: the next acceptance wakes the pipeline again.
    pub fn take_accepted(&self) -> u64 {
        let mut state = lock(&self.0.state);
        state.accepted_is_known = false;
        state.accepted
    }

    pub fn set_clock_synced(&self, is_synced: bool) {
        lock(&self.0.state).is_clock_synced = is_synced;
    }

    /// Tops up the read-ahead with rows from the `stored` positions. `load` gives the first stored rows at or
    /// after a position, if any are left.
    pub fn fill<E>(
        &self,
        stored: Range<u64>,
        mut load: impl FnMut(u64) -> Result<Option<Chunk>, E>,
    ) -> Result<(), E> {
        let mut state = lock(&self.0.state);
        let end = stored.end;
        // A sink may wait in `peek` for rows that have since been dropped.
        let was_awaited = state.wanted < stored.start;
        state.accepted = state.accepted.max(stored.start);
        state.wanted = state.wanted.max(stored.start);
        state.end = end;
        state.first_end.get_or_insert(end);
        // What has been counted as dropped should not be sent after all.
        while state.loaded.front().is_some_and(|chunk| chunk.end <= stored.start) {
            state.loaded_bytes -= state.loaded.pop_front().map_or(0, |chunk| chunk.bytes.len());
        }
        while state.wanted < end && state.loaded_bytes < Feed::READ_AHEAD_BYTES {
            let wanted = state.wanted;
            drop(state);
            let chunk = load(wanted)?;
            state = lock(&self.0.state);
            match chunk {
                _rewound if state.wanted != wanted => continue,
                Some(chunk) => {
                    state.wanted = chunk.end;
                    state.loaded_bytes += chunk.bytes.len();
                    state.loaded.push_back(chunk);
                }
                None => state.wanted = end,
            }
            self.0.changed.notify_one();
        }
        if was_awaited {
            self.0.changed.notify_one();
        }
        Ok(())
    }
}
