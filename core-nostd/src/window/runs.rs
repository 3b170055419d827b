//! Windows over runs of rows: by count, by session and by state.

use serde::{Deserialize, Serialize};

use super::groups::Groups;
use super::{Arrival, Context, Member, Span};
use crate::storage::Room;
use crate::time::floor_to;
use crate::{Datum, Held, Losses, Storage, Table};

/// The last so many rows. Positions are row numbers.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(super) struct Count<V: Datum, S: Storage> {
    pub groups: Groups<V, S>,
    pub rows: i64,
}

impl<V: Datum, S: Storage> Count<V, S> {
    #[inline(never)]
    pub fn push(&mut self, row: &Arrival<V>, (length, every): (i64, i64), cx: &mut Context<V>) {
        let span = Span { start: row.time, end: row.time, time: row.time };
        let last_end = floor_to(self.rows, every);
        if let Some(member) = &row.member {
            let slice = last_end.max(floor_to(self.rows + length, every) - length);
            self.groups.add(member, (last_end + every - length, slice), cx, |_| (span, i64::MAX));
        }
        self.rows += 1;
        if self.rows == last_end + every && self.rows >= length {
            self.groups.fire(self.rows - length..self.rows, self.rows + every - length, span, cx);
        }
    }
}

/// Rows that are at most a gap apart.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(super) struct Session<V: Datum, S: Storage> {
    pub groups: Groups<V, S>,
    /// The times of the first and the last row.
    pub open: Option<(i64, i64)>,
}

impl<V: Datum, S: Storage> Session<V, S> {
    #[inline(never)]
    pub fn push(&mut self, time: i64, member: &Member<V>, cx: &mut Context<V>) {
        let start = self.open.map_or(time, |(first, _)| first);
        self.open = Some((start, time));
        self.groups.add(member, (0, 0), cx, |_| (Span { start, end: time, time }, i64::MAX));
    }

    /// The open session's span, and the time at which it closes.
    pub fn closing(&self, (max, gap): (i64, i64)) -> Option<(Span, i64)> {
        let (first, last) = self.open?;
        let cut = floor_to(first, max) + 2 * max;
        Some((Span::timed(first, cut.min(last + gap)), cut.min(last + gap + 1)))
    }

    pub fn close(&mut self, clock: i64, shape: (i64, i64), cx: &mut Context<V>) {
        if let Some((span, _)) = self.closing(shape).filter(|(_, deadline)| *deadline <= clock) {
            self.open = None;
            self.groups.fire_all(span, cx);
        }
    }
}

/// Rows between conditions, with one window for each partition.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(super) struct State<V: Datum, S: Storage>(pub Table<V, Open<V, S>, S>);

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(super) struct Open<V: Datum, S: Storage> {
    start: Option<i64>,
    groups: Groups<V, S>,
}

impl<V: Datum, S: Storage> Default for Open<V, S> {
    fn default() -> Self {
        Open { start: None, groups: Groups::default() }
    }
}

impl<V: Datum, S: Storage> Held for Open<V, S> {
    fn nominal_bytes() -> usize {
        160
    }

    fn heap_bytes(&self) -> usize {
        self.groups.heap_bytes()
    }
}

impl<V: Datum, S: Storage> Open<V, S> {
    fn close(&mut self, time: i64, cx: &mut Context<V>) {
        if let Some(start) = self.start.take() {
            self.groups.fire_all(Span { start, end: time, time }, cx);
        }
    }
}

impl<V: Datum, S: Storage> State<V, S> {
    #[inline(never)]
    pub fn push(&mut self, row: &Arrival<V>, has_close: bool, cx: &mut Context<V>) {
        let (Some(member), time) = (&row.member, row.time) else { return };
        if !row.opens && self.0.lookup(row.partition).is_none_or(|open| open.start.is_none()) {
            return;
        }
        let (limit, mut losses) = (cx.limit_bytes, Losses::default());
        // Less than the whole, so that a lone partition gives up groups or values, not its window.
        let inner = core::cell::RefCell::new(cx.limited(limit - limit / 4));
        let room = &mut Room {
            limit,
            losses: &mut losses,
            is_spent: |open: &Open<V, S>| open.start.is_none(),
            evicted: |_, _, mut open: Open<V, S>| open.close(time, &mut inner.borrow_mut()),
        };
        let closed = self.0.with_room(row.partition, room, |handle, open| {
            let cx = &mut *inner.borrow_mut();
            if row.opens && !has_close {
                open.close(time, cx);
            }
            let closes = has_close && row.closes && open.start.is_some();
            let start = *open.start.get_or_insert(time);
            open.groups.add(member, (0, 0), cx, |_| (Span { start, end: time, time }, i64::MAX));
            closes.then(|| open.close(time, cx)).map(|()| handle)
        });
        closed.into_iter().for_each(|handle| self.0.demote(handle));
        cx.losses.keys += losses.keys;
    }
}
