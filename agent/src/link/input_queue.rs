//! The way from sources to the pipeline, and back for acknowledgements.
//!
//! Sources append to one shared batch, and the pipeline takes it whole. Handing over a message
//! costs a copy, with no allocation and seldom a wake-up, so a source need not batch by itself.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, oneshot};
use weir_core::Held;
use weir_engine::report::Event;
use weir_engine::value::Row;

use super::{LinkKind, lock};

/// A message as a broker delivered it.
#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    pub topic: &'a str,
    pub payload: &'a [u8],
    /// `None` where nothing is to be acknowledged after the commit, as for QoS 0.
    pub packet_id: Option<u16>,
    pub qos: u8,
    pub dup: bool,
    pub retain: bool,
}

/// One thing that a link handed over.
pub enum LinkInput<'a> {
    /// A broker connection began. Its messages follow.
    Connected {
        session: &'a Arc<SessionState>,
        session_present: bool,
    },
    /// The broker's session now has exactly these topic filters.
    Subscribed {
        session: &'a Arc<SessionState>,
        filters: &'a [String],
    },
    /// The broker can repeat none but the latest `unconfirmed` messages that had a packet id.
    Confirmed {
        session: &'a Arc<SessionState>,
        unconfirmed: usize,
    },
    Message {
        session: &'a Arc<SessionState>,
        message: Message<'a>,
    },
    /// A row that a link has read.
    Poll {
        source: &'a str,
        row: &'a Row,
    },
    /// A row for `weir_events`, named after the sink that it is about.
    SinkEvent(&'a Event),
    /// A link or device came up or went down.
    Link {
        kind: LinkKind,
        name: &'a str,
        up: bool,
        detail: &'a str,
    },
}

enum Item {
    Connected { session: usize, session_present: bool },
    Subscribed { session: usize, filters: Vec<String> },
    Confirmed { session: usize, unconfirmed: usize },
    Message { session: usize, packet_id: Option<u16>, qos: u8, dup: bool, retain: bool },
    Poll(Row),
    SinkEvent(Box<Event>),
    Link { kind: LinkKind, up: bool },
}

struct Entry {
    item: Item,
    arrived: Instant,
    /// In `Batch::names`: the topic, source or link.
    name: Range<usize>,
    /// In `Batch::bodies`: the payload or detail.
    body: Range<usize>,
}

/// Input in the order of its arrival.
#[derive(Default)]
pub struct Batch {
    entries: Vec<Entry>,
    names: String,
    bodies: Vec<u8>,
    /// What the rows of polls hold, which has a limit of its own.
    row_bytes: usize,
    sessions: Vec<Arc<SessionState>>,
    /// Links that wait for the commit of this batch. Dropping a sender releases its link.
    pub settling: Vec<oneshot::Sender<()>>,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Instant, LinkInput<'_>)> {
        self.entries.iter().map(|entry| {
            let name = &self.names[entry.name.clone()];
            let body = &self.bodies[entry.body.clone()];
            let input = match entry.item {
                Item::Connected { session, session_present } => {
                    LinkInput::Connected { session: &self.sessions[session], session_present }
                }
                Item::Subscribed { session, ref filters } => {
                    LinkInput::Subscribed { session: &self.sessions[session], filters }
                }
                Item::Confirmed { session, unconfirmed } => {
                    LinkInput::Confirmed { session: &self.sessions[session], unconfirmed }
                }
                Item::Message { session, packet_id, qos, dup, retain } => LinkInput::Message {
                    session: &self.sessions[session],
                    message: Message { topic: name, payload: body, packet_id, qos, dup, retain },
                },
                Item::Poll(ref row) => LinkInput::Poll { source: name, row },
                Item::SinkEvent(ref event) => LinkInput::SinkEvent(event),
                Item::Link { kind, up } => {
                    LinkInput::Link { kind, name, up, detail: str::from_utf8(body).unwrap_or("") }
                }
            };
            (entry.arrived, input)
        })
    }

    fn bytes(&self) -> usize {
        self.entries.len() * size_of::<Entry>() + self.names.len() + self.bodies.len()
    }

    /// Whether input that can wait must do so. The rest of the room is for polls.
    fn holds_others_up(&self) -> bool {
        self.bytes() >= InputQueue::BATCH_BYTES || self.row_bytes >= InputQueue::ROW_BYTES / 2
    }

    fn push(&mut self, item: Item, name: &str, body: &[u8]) {
        self.row_bytes += match &item {
            Item::Poll(row) => row.heap_bytes(),
            Item::SinkEvent(event) => size_of::<Event>() + event.name.len() + event.key.heap_bytes(),
            _ => 0,
        };
        let name_start = self.names.len();
        let body_start = self.bodies.len();
        self.names.push_str(name);
        self.bodies.extend_from_slice(body);
        let name = name_start..self.names.len();
        let body = body_start..self.bodies.len();
        self.entries.push(Entry { item, arrived: Instant::now(), name, body });
    }

    fn index_of(&mut self, session: &Arc<SessionState>) -> usize {
        self.sessions.iter().position(|known| Arc::ptr_eq(known, session)).unwrap_or_else(|| {
            self.sessions.push(session.clone());
            self.sessions.len() - 1
        })
    }

    fn clear(&mut self) {
        self.entries.clear();
        self.names.clear();
        self.bodies.clear();
        self.row_bytes = 0;
        self.sessions.clear();
        self.names.shrink_to(InputQueue::BATCH_BYTES / 2);
        self.bodies.shrink_to(InputQueue::BATCH_BYTES);
    }
}

#[derive(Default)]
struct Pending {
    batch: Batch,
    /// The pipeline is to run now.
    woken: bool,
    /// The pipeline sleeps with no plan to look again, so the next input must wake it.
    idle: bool,
    /// Commits are failing, so no more is read from brokers.
    paused: bool,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Pending>,
    work: Condvar,
    room: Notify,
    lost: AtomicU64,
}

/// The queue of all input, bounded in bytes.
#[derive(Clone, Default)]
pub struct InputQueue(Arc<Shared>);

impl InputQueue {
    /// Messages wait while the batch holds this much.
    pub const BATCH_BYTES: usize = 192 << 10;
    /// Further room for polls and events, which cannot wait.
    pub const RESERVE_BYTES: usize = 128 << 10;
    /// For the rows of those polls: some 20,000 readings.
    pub const ROW_BYTES: usize = 1 << 20;

    /// Hands over a poll's row. If the pipeline is too far behind, the row is lost, and the queue counts that.
    pub fn poll(&self, source: &str, row: Row) {
        self.push_now(Item::Poll(row), source, b"");
    }

    /// For a link whose rows can wait: returns once [`InputQueue::poll`] will not lose one.
    #[cfg(feature = "opcua")]
    pub async fn room_for_a_row(&self) {
        loop {
            let room = self.0.room.notified();
            let has_room = {
                let queue = lock(&self.0.queue);
                !queue.paused && !queue.batch.holds_others_up()
            };
            if has_room {
                return;
            }
            room.await;
        }
    }

    pub(super) fn link_event(&self, kind: LinkKind, name: &str, up: bool, detail: &str) {
        self.push_now(Item::Link { kind, up }, name, detail.as_bytes());
    }

    pub(super) fn sink_event(&self, event: Event) {
        self.push_now(Item::SinkEvent(Box::new(event)), "", b"");
    }

    /// Polls and events that found no room.
    pub fn lost(&self) -> u64 {
        self.0.lost.load(Relaxed)
    }

    /// Makes the pipeline take a turn now, as for a request sent by another channel.
    pub fn wake(&self) {
        self.wake_locked(&mut lock(&self.0.queue));
    }

    /// Has all that was handed over committed now. The receiver ends when that is done.
    pub fn force_commit(&self) -> oneshot::Receiver<()> {
        let (sender, committed) = oneshot::channel();
        lock(&self.0.queue).batch.settling.push(sender);
        self.wake();
        committed
    }

    /// For the pipeline: holds brokers' messages back, or lets them in again.
    pub fn pause(&self, paused: bool) {
        lock(&self.0.queue).paused = paused;
        self.0.room.notify_waiters();
    }

    /// For the pipeline: waits, then swaps `batch` for what has arrived.
    ///
    /// It waits for `limit` at most. With `gather` it lets input pile up that long, and without
    /// it returns for the first input. A full batch, a half-full window or [`InputQueue::wake`] always end the wait.
    pub fn take(&self, batch: &mut Batch, limit: Duration, gather: bool) {
        batch.clear();
        let mut queue = lock(&self.0.queue);
        queue.idle = !gather;
        let asleep = |queue: &mut Pending| !queue.woken && (gather || queue.batch.is_empty());
        (queue, _) =
            self.0.work.wait_timeout_while(queue, limit, asleep).unwrap_or_else(PoisonError::into_inner);
        queue.woken = false;
        queue.idle = false;
        std::mem::swap(batch, &mut queue.batch);
        drop(queue);
        if batch.holds_others_up() {
            self.0.room.notify_waiters();
        }
    }

    fn push_now(&self, item: Item, name: &str, body: &[u8]) {
        let mut queue = lock(&self.0.queue);
        // A message at the size limit may have filled the batch alone, so it is not held against a poll.
        let largest = queue.batch.entries.iter().map(|entry| entry.body.len());
        let limit = Self::BATCH_BYTES + Self::RESERVE_BYTES;
        let is_full =
            queue.batch.bytes() >= limit && queue.batch.bytes() - largest.max().unwrap_or(0) >= limit;
        if is_full || (matches!(item, Item::Poll(_)) && queue.batch.row_bytes >= Self::ROW_BYTES) {
            self.0.lost.fetch_add(1, Relaxed);
            return;
        }
        queue.batch.push(item, name, body);
        self.announce(&mut queue, false);
    }

    fn announce(&self, queue: &mut Pending, urgent: bool) {
        let is_filling =
            queue.batch.bytes() >= Self::BATCH_BYTES / 4 * 3 || queue.batch.row_bytes >= Self::ROW_BYTES / 2;
        if urgent || queue.idle || is_filling {
            self.wake_locked(queue);
        }
    }

    fn wake_locked(&self, queue: &mut Pending) {
        if !std::mem::replace(&mut queue.woken, true) {
            self.0.work.notify_one();
        }
    }
}

/// The input side of one broker, through all its connections.
pub struct BrokerInput {
    pub input_queue: InputQueue,
    pub broker: Arc<str>,
    /// The topic filters that the broker's session had when this task began, even before a restart.
    pub subscribed: Vec<String>,
}

impl BrokerInput {
    /// Call on each CONNACK. `window` is how many messages the broker may leave unacknowledged.
    pub fn connected(&self, session_present: bool, window: u16) -> Session {
        let state = Arc::new(SessionState {
            broker: self.broker.clone(),
            window,
            uncommitted: AtomicU32::new(0),
            abandoned: AtomicBool::new(false),
            committed: Mutex::default(),
            changed: Notify::new(),
        });
        let session = Session { input_queue: self.input_queue.clone(), state };
        session.note(|session| Item::Connected { session, session_present });
        session
    }
}

/// What the pipeline asks of a broker connection.
#[derive(Debug, PartialEq)]
pub enum Receipt {
    /// These messages are committed. Acknowledge them in this order.
    Acknowledge(Vec<u16>),
    /// A commit failed. Connect again, so that the broker repeats what was not acknowledged.
    Reconnect,
}

/// One connection to a broker. Drop it with the connection: its late receipts then go nowhere.
pub struct Session {
    input_queue: InputQueue,
    state: Arc<SessionState>,
}

impl Session {
    /// Hands over a message, waiting for room. If cancelled, it has handed over nothing.
    pub async fn message(&self, message: Message<'_>) {
        while !self.try_message(message) {
            let room = self.input_queue.0.room.notified();
            if self.try_message(message) {
                return;
            }
            room.await;
        }
    }

    /// Hands over a message if there is room.
    pub fn try_message(&self, Message { topic, payload, packet_id, qos, dup, retain }: Message) -> bool {
        let mut queue = lock(&self.input_queue.0.queue);
        if queue.paused || queue.batch.bytes() >= InputQueue::BATCH_BYTES {
            return false;
        }
        let session = queue.batch.index_of(&self.state);
        queue.batch.push(Item::Message { session, packet_id, qos, dup, retain }, topic, payload);
        let urgent = packet_id.is_some() && {
            self.state.uncommitted.fetch_add(1, Relaxed) + 1 >= self.state.commit_threshold()
        };
        self.input_queue.announce(&mut queue, urgent);
        true
    }

    /// Stores the session's filters, for [`BrokerInput::subscribed`].
    pub fn subscribed(&self, filters: Vec<String>) {
        self.note(|session| Item::Subscribed { session, filters });
    }

    /// See [`LinkInput::Confirmed`].
    pub fn confirmed(&self, unconfirmed: usize) {
        self.note(|session| Item::Confirmed { session, unconfirmed });
    }

    /// So many unacknowledged messages make the pipeline commit unasked.
    pub fn commit_threshold(&self) -> u32 {
        self.state.commit_threshold()
    }

    /// Waits for the next receipt. Safe to cancel.
    pub async fn receipt(&self) -> Receipt {
        loop {
            match self.try_receipt() {
                Some(receipt) => return receipt,
                None => self.state.changed.notified().await,
            }
        }
    }

    pub fn try_receipt(&self) -> Option<Receipt> {
        let committed = std::mem::take(&mut *lock(&self.state.committed));
        if committed.is_empty() {
            self.state.is_abandoned().then_some(Receipt::Reconnect)
        } else {
            Some(Receipt::Acknowledge(committed))
        }
    }

    pub fn force_commit(&self) -> oneshot::Receiver<()> {
        self.input_queue.force_commit()
    }

    /// For a clean stop: forces a commit, and gives the last packet ids to acknowledge.
    pub async fn settle(&self) -> Vec<u16> {
        let _dropped = self.force_commit().await;
        std::mem::take(&mut *lock(&self.state.committed))
    }

    fn note(&self, item: impl FnOnce(usize) -> Item) {
        let mut queue = lock(&self.input_queue.0.queue);
        let session = queue.batch.index_of(&self.state);
        queue.batch.push(item(session), "", b"");
        self.input_queue.announce(&mut queue, false);
    }
}

/// The pipeline's end of a [`Session`].
pub struct SessionState {
    pub broker: Arc<str>,
    pub window: u16,
    uncommitted: AtomicU32,
    abandoned: AtomicBool,
    committed: Mutex<Vec<u16>>,
    changed: Notify,
}

impl SessionState {
    /// So many unacknowledged messages force a commit: half the window.
    pub fn commit_threshold(&self) -> u32 {
        u32::from(self.window).div_ceil(2).max(1)
    }

    pub fn acknowledge(&self, packet_ids: &[u16]) {
        self.uncommitted.fetch_sub(packet_ids.len() as u32, Relaxed);
        lock(&self.committed).extend_from_slice(packet_ids);
        self.changed.notify_one();
    }

    /// Asks for [`Receipt::Reconnect`]. The session's further messages are to be ignored.
    pub fn abandon(&self) {
        self.abandoned.store(true, Relaxed);
        self.changed.notify_one();
    }

    pub fn is_abandoned(&self) -> bool {
        self.abandoned.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use weir_engine::value::Value;

    use super::*;

    #[test]
    fn polls_wait_through_a_slow_commit_and_beyond_their_room_are_counted() {
        let queue = InputQueue::default();
        let row: Row = (0..100).map(|field| (format!("field_{field}"), Value::exact(field))).collect();
        for _ in 0..300 {
            queue.poll("meter", row.clone());
        }
        let mut batch = Batch::default();
        queue.take(&mut batch, Duration::ZERO, false);
        let taken = batch.iter().count();
        assert!((200..300).contains(&taken), "{taken}");
        assert_eq!(queue.lost(), 300 - taken as u64);
    }
}
