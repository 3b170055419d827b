use core::ops::Range;

use serde::{Deserialize, Serialize};

use super::track::{Addition, Track};
use super::{Context, Member, Results, Span};
use crate::aggregate::Aggregate;
use crate::storage::{List, Room};
use crate::{Datum, Held, Storage, Table};

/// The keys of a window that all of them share.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(super) struct Groups<V: Datum, S: Storage> {
    tracks: Table<V, Track<V, S>, S>,
    arrivals: u64,
    /// No slice is before this. `None` if there are no rows.
    earliest: Option<i64>,
    #[serde(skip)]
    order: List<(u64, crate::Handle), S>,
}

impl<V: Datum, S: Storage> Default for Groups<V, S> {
    fn default() -> Self {
        Groups { tracks: Table::default(), arrivals: 0, earliest: None, order: List::default() }
    }
}

/// Emits one key's slices in `positions`, if it has any.
pub(super) fn emit<V: Datum, S: Storage>(
    (key, track): (&V, &mut Track<V, S>),
    positions: Range<i64>,
    span: Span,
    aggregates: &[Aggregate],
    out: &mut dyn Results<V>,
) -> bool {
    let skip = track.count_before(positions.start);
    let has_rows = track.seal(positions.end, aggregates) > skip;
    if has_rows {
        out.group(span, key, &|lane| track.result(aggregates, lane, skip).finish(&aggregates[lane]));
    }
    has_rows
}

impl<V: Datum, S: Storage> Groups<V, S> {
    pub fn count(&self) -> usize {
        self.tracks.len()
    }

    pub fn earliest(&self) -> Option<i64> {
        self.earliest
    }

    /// Adds a row at `position`; slices before `horizon` no longer matter. If a key has to make
    /// room, `early` gives the window that holds a position, and the position at which that ends.
    #[inline]
    pub fn add(
        &mut self,
        member: &Member<V>,
        (horizon, position): (i64, i64),
        cx: &mut Context<V>,
        early: impl Fn(i64) -> (Span, i64),
    ) {
        let (aggregates, out) = (cx.aggregates, &mut *cx.out);
        let room = &mut Room {
            limit: cx.limit_bytes,
            losses: cx.losses,
            is_spent: |track: &Track<V, S>| track.ends_before(horizon),
            evicted: |_, key, mut track: Track<V, S>| {
                track.drop_before(horizon);
                while let Some(first) = track.first() {
                    let (span, end) = early(first.position);
                    emit((&key, &mut track), i64::MIN..end, span, aggregates, out);
                    out.end(span);
                    track.drop_before(end.max(first.position + 1));
                }
            },
        };
        self.arrivals += 1;
        let row = Addition { aggregates, arguments: member.arguments, order: self.arrivals };
        let lost = self.tracks.with_room(member.key, room, |_, track| {
            track.drop_before(horizon);
            track.add(position, &row)
        });
        cx.losses.values += lost;
        self.earliest = Some(self.earliest.map_or(position, |earliest| earliest.min(position)));
    }

    /// Emits every key that has slices in `positions`, in order of first arrival, then drops the
    /// slices before `keep_from`. False if no key had any.
    #[inline(never)]
    pub fn fire(&mut self, positions: Range<i64>, keep_from: i64, span: Span, cx: &mut Context<V>) -> bool {
        self.order.truncate(0);
        let mut next = self.tracks.oldest();
        while let Some(handle) = next {
            next = self.tracks.newer(handle);
            let first = self.tracks.update(handle, |_, track| {
                track.drop_before(positions.start.min(keep_from));
                track.first()
            });
            match first.flatten() {
                // The list has the same storage as the table, so it has room.
                Some(first) => drop(self.order.push((first.order, handle))),
                None => drop(self.tracks.remove(handle)),
            }
        }
        self.order.sort_unstable();
        let mut emitted = false;
        self.earliest = None;
        for (_, handle) in self.order.iter() {
            let first = self.tracks.update(*handle, |key, track| {
                emitted |= emit((key, track), positions.clone(), span, cx.aggregates, cx.out);
                track.drop_before(keep_from);
                track.first()
            });
            // Partial results copy values, such as a long text that is the maximum.
            self.tracks.trim(*handle, cx.limit_bytes, cx.losses);
            match first.flatten() {
                Some(first) => self.earliest = Some(first.position.min(self.earliest.unwrap_or(i64::MAX))),
                // It stays for one more window, so that a steady key keeps its buffers.
                None => self.tracks.demote(*handle),
            }
        }
        if emitted {
            cx.out.end(span);
        }
        emitted
    }

    /// Emits all that is held.
    pub fn fire_all(&mut self, span: Span, cx: &mut Context<V>) {
        self.fire(i64::MIN..i64::MAX, i64::MAX, span, cx);
    }
}

impl<V: Datum, S: Storage> Held for Groups<V, S> {
    fn heap_bytes(&self) -> usize {
        self.tracks.heap_bytes()
    }
}
