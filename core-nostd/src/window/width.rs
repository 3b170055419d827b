use core::cell::RefCell;

use serde::{Deserialize, Deserializer, Serialize};

use super::deadlines::{Deadlines, Due};
use super::track::{Addition, Track};
use super::{Bounds, Context, Member, Results, Span, WidthShape};
use crate::aggregate::{Accumulator, Aggregate};
use crate::storage::Room;
use crate::{Datum, Handle, Held, Ring, Storage, Table};

/// A queue for each key, closed by a count of rows or by the age of the oldest.
#[derive(Serialize)]
#[serde(bound = "")]
pub(super) struct Width<V: Datum, S: Storage> {
    queues: Table<V, Queue<V, S>, S>,
    arrivals: u64,
    #[serde(skip)]
    deadlines: Deadlines<S>,
}

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
struct Queue<V: Datum, S: Storage> {
    track: Track<V, S>,
    /// Rows shed at the limit still count here, so that the window closes when it should.
    rows: u64,
    start: i64,
    due: Option<Due>,
    delayed: Ring<Delayed<V, S>, S>,
}

/// Evicted values that a histogram goes on counting.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
struct Delayed<V: Datum, S: Storage> {
    until: i64,
    lane: u32,
    values: Accumulator<V, S>,
}

impl<V: Datum, S: Storage> Queue<V, S> {
    fn is_spent(&self, clock: i64) -> bool {
        self.rows == 0 && self.delayed.iter().rev().all(|delayed| delayed.until <= clock)
    }

    fn emit(&mut self, key: &V, span: Span, aggregates: &[Aggregate], out: &mut dyn Results<V>) {
        while self.delayed.get(0).is_some_and(|oldest| oldest.until <= span.end) {
            self.delayed.pop();
        }
        if self.track.seal(i64::MAX, aggregates) > 0 {
            out.group(span, key, &|lane| {
                let mut total = self.track.result(aggregates, lane, 0);
                for delayed in
                    self.delayed.iter().filter(|old| old.lane as usize == lane && old.until > span.end)
                {
                    total.merge(&aggregates[lane], &delayed.values);
                }
                total.finish(&aggregates[lane])
            });
            out.end(span);
        }
    }

    /// Takes one step after a window that ended at `end`. Returns how many values the storage lost.
    fn step(&mut self, step: Bounds, end: i64, shape: &WidthShape, aggregates: &[Aggregate]) -> u64 {
        let (tumbles, mut lost) = (shape.tumbles(), 0);
        let keep_rows = step.messages.map(|count| if tumbles { 0 } else { self.rows.saturating_sub(count) });
        let keep_from = self.start + step.duration_ms.unwrap_or(0);
        while let Some(first) = self.track.first()
            && keep_rows.map_or(first.position < keep_from, |keep| self.track.slices() as u64 > keep)
        {
            self.track.pop(|lane, values| {
                if let Some(&Aggregate::Histogram { delay_ms: delay @ 1.., .. }) = aggregates.get(lane) {
                    lost += u64::from(
                        self.delayed.push(Delayed { until: end + delay, lane: lane as u32, values }).is_err(),
                    );
                }
            });
        }
        self.rows = keep_rows.unwrap_or(self.track.slices() as u64);
        self.restart(shape);
        lost
    }

    fn restart(&mut self, shape: &WidthShape) {
        let first = self.track.first();
        self.start = first.map_or(0, |first| first.position);
        self.due =
            first.zip(shape.width.duration_ms).map(|(first, width)| (first.position + width, first.order));
    }
}

impl WidthShape {
    fn tumbles(&self) -> bool {
        self.step.messages.is_none_or(|step| Some(step) == self.width.messages)
            && self.step.duration_ms.is_none_or(|step| Some(step) == self.width.duration_ms)
    }

    /// If the step has both kinds, only the kind that closed the window applies.
    fn step_after(&self, closed_by_count: bool) -> Bounds {
        match self.step {
            Bounds { messages: Some(_), .. } if closed_by_count => Bounds { duration_ms: None, ..self.step },
            Bounds { duration_ms: Some(_), .. } if !closed_by_count => Bounds { messages: None, ..self.step },
            step => step,
        }
    }
}

impl<V: Datum, S: Storage> Width<V, S> {
    #[inline(never)]
    pub fn push(&mut self, time: i64, member: &Member<V>, shape: &WidthShape, cx: &mut Context<V>) {
        self.arrivals += 1;
        let row = Addition { aggregates: cx.aggregates, arguments: member.arguments, order: self.arrivals };
        let deadlines = RefCell::new(&mut self.deadlines);
        let room = &mut Room {
            limit: cx.limit_bytes,
            losses: cx.losses,
            is_spent: |queue: &Queue<V, S>| queue.is_spent(time),
            evicted: |handle, key, mut queue: Queue<V, S>| {
                deadlines.borrow_mut().set(handle, None);
                queue.emit(&key, Span { start: queue.start, end: time, time }, row.aggregates, cx.out);
            },
        };
        let (handle, lost) = self.queues.with_room(member.key, room, |handle, queue| {
            let lost = match queue.track.first() {
                Some(first) if shape.tumbles() => queue.track.add(first.position, &row),
                _ => queue.track.append(time, &row),
            };
            queue.rows += 1;
            if queue.track.slices() == 1 && (queue.rows == 1 || !shape.tumbles()) {
                queue.restart(shape);
                deadlines.borrow_mut().set(handle, queue.due);
            }
            (handle, lost)
        });
        cx.losses.values += lost;
        let is_full =
            |(_, queue): (&V, &Queue<V, S>)| shape.width.messages.is_some_and(|width| queue.rows >= width);
        if self.queues.get(handle).is_some_and(is_full) {
            self.close_key(handle, Some(time), shape, cx);
        }
    }

    pub fn close(&mut self, clock: i64, shape: &WidthShape, cx: &mut Context<V>) {
        while let Some((_, handle)) = self.deadlines.first().filter(|(due, _)| *due <= clock) {
            self.close_key(handle, None, shape, cx);
        }
    }

    /// `filled_at` is the time of the row that filled the window, if one did.
    fn close_key(&mut self, handle: Handle, filled_at: Option<i64>, shape: &WidthShape, cx: &mut Context<V>) {
        let after = self.queues.update(handle, |key, queue| {
            let start = queue.start;
            let by_time = Span::timed(start, start + shape.width.duration_ms.unwrap_or(0));
            let span = filled_at.map_or(by_time, |time| Span { start, end: time, time });
            queue.emit(key, span, cx.aggregates, cx.out);
            cx.losses.values +=
                queue.step(shape.step_after(filled_at.is_some()), span.end, shape, cx.aggregates);
            (queue.due, queue.rows == 0 && queue.delayed.is_empty())
        });
        self.queues.trim(handle, cx.limit_bytes, cx.losses);
        self.deadlines.set(handle, after.and_then(|(due, _)| due));
        if after.is_some_and(|(_, is_spent)| is_spent) {
            self.queues.demote(handle);
        }
    }

    /// Closes each key that has a deadline once, without sliding.
    pub fn drain(&mut self, cx: &mut Context<V>) {
        while let Some((end, handle)) = self.deadlines.first() {
            self.deadlines.set(handle, None);
            if let Some((key, mut queue)) = self.queues.remove(handle) {
                queue.emit(&key, Span::timed(queue.start, end), cx.aggregates, cx.out);
            }
        }
    }

    pub fn deadline(&self) -> Option<i64> {
        self.deadlines.first().map(|(due, _)| due)
    }
}

impl<'de, V: Datum, S: Storage> Deserialize<'de> for Width<V, S> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (queues, arrivals) = <(Table<V, Queue<V, S>, S>, u64)>::deserialize(deserializer)?;
        let mut deadlines = Deadlines::default();
        queues.iter().for_each(|(handle, _, queue)| deadlines.set(handle, queue.due));
        Ok(Width { queues, arrivals, deadlines })
    }
}

impl<V: Datum, S: Storage> Default for Width<V, S> {
    fn default() -> Self {
        Width { queues: Table::default(), arrivals: 0, deadlines: Deadlines::default() }
    }
}

impl<V: Datum, S: Storage> Default for Queue<V, S> {
    fn default() -> Self {
        Queue { track: Track::default(), rows: 0, start: 0, due: None, delayed: Ring::default() }
    }
}

impl<V: Datum, S: Storage> Default for Delayed<V, S> {
    fn default() -> Self {
        Delayed { until: 0, lane: 0, values: Accumulator::Empty }
    }
}

impl<V: Datum, S: Storage> Held for Delayed<V, S> {
    fn nominal_bytes() -> usize {
        16 + Accumulator::<V, S>::nominal_bytes()
    }

    fn heap_bytes(&self) -> usize {
        self.values.heap_bytes()
    }
}

impl<V: Datum, S: Storage> Held for Queue<V, S> {
    fn nominal_bytes() -> usize {
        240
    }

    fn heap_bytes(&self) -> usize {
        self.track.heap_bytes() + self.delayed.heap_bytes()
    }

    fn shed(&mut self) -> bool {
        self.delayed.pop().is_some() || self.track.shed()
    }

    fn drop_shortcuts(&mut self) {
        self.track.drop_shortcuts();
    }
}

impl<V: Datum, S: Storage> Held for Width<V, S> {
    fn heap_bytes(&self) -> usize {
        self.queues.heap_bytes()
    }
}
