//! Alarms: for each key, a state that conditions and timers raise and clear.

mod queues;

use serde::{Deserialize, Serialize};

use self::queues::{Phase, Queues};
use crate::{Handle, Held, Key, Lookup, Losses, Storage, Table};

/// A moment on both clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Instant {
    /// Measures waits. It never steps or goes back, and stands still while nothing is watching.
    pub running_ms: i64,
    /// Dates changes.
    pub wall_ms: i64,
}

/// What may be edited while the state is kept.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct AlarmSettings {
    /// How long a condition, or a silence, must last before the alarm is raised.
    pub raise_after_ms: i64,
    /// How long the condition for clearing must last.
    pub clear_after_ms: i64,
    /// The most bytes to hold. Past it, inactive keys go first.
    pub limit_bytes: u64,
}

/// A key's alarm, as it is raised or cleared, or while it is active.
pub struct Report<'a, K, T> {
    /// Whose alarm it is.
    pub key: &'a K,
    /// What the latest row left with the key.
    pub details: &'a T,
    /// False if it has just been cleared.
    pub is_active: bool,
    /// When the wait began that raised it.
    pub since_ms: i64,
}

/// Where a key stands.
pub struct Standing<'a, T> {
    /// Whether its alarm has been raised.
    pub is_active: bool,
    /// Whether a timer is running that will raise or clear it.
    pub is_waiting: bool,
    /// Whether [`Alarms::expect`] has named it.
    pub is_expected: bool,
    /// What the latest row left with the key.
    pub details: &'a T,
}

/// What one call needs, and where its changes go.
pub struct Context<'a, K, T> {
    /// The delays and the limit.
    pub settings: AlarmSettings,
    /// The present.
    pub now: Instant,
    /// Counts evicted keys.
    pub losses: &'a mut Losses,
    /// Receives each change, with its time on the wall clock.
    pub changed: &'a mut dyn FnMut(Report<K, T>, i64),
}

#[derive(Serialize, Deserialize)]
struct Watch<T> {
    phase: Phase,
    /// The running time at which it entered the phase.
    entered_ms: i64,
    since_ms: i64,
    is_expected: bool,
    details: T,
}

impl<T: Held> Held for Watch<T> {
    fn nominal_bytes() -> usize {
        24 + T::nominal_bytes()
    }

    fn heap_bytes(&self) -> usize {
        self.details.heap_bytes()
    }
}

/// One alarm for each key `K`, with details `T` that the caller fills in from rows.
///
/// An alarm on a condition takes its rows through [`judge`](Self::judge), and an alarm on silence through
/// [`hear`](Self::hear). Call [`advance`](Self::advance) at each [`deadline`](Self::deadline). Every call
/// fires the timers that are due before it does anything else.
#[derive(Serialize, Deserialize)]
#[serde(bound(serialize = "K: Serialize, T: Serialize"))]
#[serde(bound(deserialize = "K: Key + Deserialize<'de>, T: Held + Deserialize<'de>"))]
pub struct Alarms<K, T, S: Storage> {
    watches: Table<K, Watch<T>, S>,
    queues: Queues<S>,
    /// The running time of the latest call.
    running_ms: i64,
}

impl<K, T, S: Storage> Default for Alarms<K, T, S> {
    fn default() -> Self {
        Alarms { watches: Table::default(), queues: Queues::default(), running_ms: 0 }
    }
}

impl<K: Key, T: Held + Default, S: Storage> Alarms<K, T, S> {
    /// The running time of the latest call.
    pub fn running_ms(&self) -> i64 {
        self.running_ms
    }

    /// Where a key stands, or `None` if it is neither active nor waiting.
    #[inline]
    pub fn standing(&self, key: &(impl Lookup<K> + ?Sized)) -> Option<Standing<'_, T>> {
        self.watches.lookup(key).map(|watch| Standing {
            is_active: watch.phase != Phase::Rising,
            is_waiting: watch.phase != Phase::Active,
            is_expected: watch.is_expected,
            details: &watch.details,
        })
    }

    /// How many keys are active.
    pub fn active_count(&self) -> usize {
        self.queues.len(Phase::Active) + self.queues.len(Phase::Falling)
    }

    /// How many keys have a timer.
    pub fn waiting_count(&self) -> usize {
        self.queues.len(Phase::Rising) + self.queues.len(Phase::Falling)
    }

    /// The keys that are active.
    pub fn active(&self) -> impl Iterator<Item = Report<'_, K, T>> {
        let handles = self.queues.iter(Phase::Active).chain(self.queues.iter(Phase::Falling));
        handles.map(|handle| self.report(handle, true))
    }

    /// The keys that [`expect`](Self::expect) has named.
    pub fn expected(&self) -> impl Iterator<Item = &K> {
        self.watches.iter().filter(|(.., watch)| watch.is_expected).map(|(_, key, _)| key)
    }

    /// The running time at which the next timer is due.
    #[inline]
    pub fn deadline(&self, settings: &AlarmSettings) -> Option<i64> {
        self.next_timer(settings).map(|(due_ms, _)| due_ms)
    }

    /// Fires the timers that are due, each dated at its own moment.
    #[inline]
    pub fn advance(&mut self, cx: &mut Context<K, T>) {
        while let Some((due_ms, handle)) = self.next_timer(&cx.settings)
            && due_ms <= cx.now.running_ms
        {
            // A delay that has been shortened may have ended before the latest call.
            let overdue_ms = cx.now.running_ms - due_ms.max(self.running_ms);
            let time = cx.now.wall_ms - overdue_ms.max(0);
            let is_raised = self.watch(handle).phase == Phase::Rising;
            (cx.changed)(self.report(handle, is_raised), time);
            if is_raised {
                self.enter(handle, Phase::Active, cx.now);
            } else {
                self.remove(handle);
            }
        }
        self.running_ms = self.running_ms.max(cx.now.running_ms);
    }

    /// Takes a row's answer to the condition that would change the key: the one that raises it if it is
    /// inactive, and the one that clears it if it is active. Call `advance` before asking which that is.
    #[inline]
    pub fn judge(
        &mut self,
        key: &(impl Lookup<K> + ?Sized),
        holds: bool,
        fill: impl FnOnce(&mut T),
        cx: &mut Context<K, T>,
    ) {
        self.advance(cx);
        match self.watches.find(key) {
            Some(handle) => {
                self.watches.update(handle, |_, watch| fill(&mut watch.details));
                match (self.watch(handle).phase, holds) {
                    (Phase::Rising, false) => self.remove(handle),
                    (Phase::Active, true) => self.enter(handle, Phase::Falling, cx.now),
                    (Phase::Falling, false) => self.enter(handle, Phase::Active, cx.now),
                    (Phase::Rising | Phase::Falling, true) | (Phase::Active, false) => {}
                }
            }
            None if holds => self.admit(key.to_key(), false, fill, cx),
            None => {}
        }
        // A wait of no length is over already.
        self.advance(cx);
        self.keep_to_limit(key, cx);
    }

    /// Takes a sign of life, which clears the key and starts its wait again.
    #[inline]
    pub fn hear(
        &mut self,
        key: &(impl Lookup<K> + ?Sized),
        fill: impl FnOnce(&mut T),
        cx: &mut Context<K, T>,
    ) {
        self.advance(cx);
        match self.watches.find(key) {
            Some(handle) => {
                self.watches.update(handle, |_, watch| fill(&mut watch.details));
                if self.watch(handle).phase != Phase::Rising {
                    (cx.changed)(self.report(handle, false), cx.now.wall_ms);
                }
                self.enter(handle, Phase::Rising, cx.now);
            }
            None => self.admit(key.to_key(), false, fill, cx),
        }
        self.keep_to_limit(key, cx);
    }

    /// Starts to wait for a key's first sign of life, unless it is watched already.
    pub fn expect(
        &mut self,
        key: &(impl Lookup<K> + ?Sized),
        fill: impl FnOnce(&mut T),
        cx: &mut Context<K, T>,
    ) {
        self.advance(cx);
        match self.watches.find(key) {
            Some(handle) => _ = self.watches.update(handle, |_, watch| watch.is_expected = true),
            None => self.admit(key.to_key(), true, fill, cx),
        }
        self.keep_to_limit(key, cx);
    }

    /// Clears a key, and stops watching it.
    pub fn forget(&mut self, key: &(impl Lookup<K> + ?Sized), cx: &mut Context<K, T>) {
        self.advance(cx);
        let Some(handle) = self.watches.find(key) else { return };
        if self.watch(handle).phase != Phase::Rising {
            (cx.changed)(self.report(handle, false), cx.now.wall_ms);
        }
        self.remove(handle);
    }

    #[inline]
    fn next_timer(&self, settings: &AlarmSettings) -> Option<(i64, Handle)> {
        let timer = |phase, delay_ms: i64| {
            let handle = self.queues.first(phase)?;
            Some((self.watch(handle).entered_ms.saturating_add(delay_ms), handle))
        };
        let raise = timer(Phase::Rising, settings.raise_after_ms);
        let clear = timer(Phase::Falling, settings.clear_after_ms);
        match (raise, clear) {
            (Some(raise), Some(clear)) if clear.0 < raise.0 => Some(clear),
            _ => raise.or(clear),
        }
    }

    #[inline]
    fn watch(&self, handle: Handle) -> &Watch<T> {
        self.watches.get(handle).expect("every key in a queue is in the table").1
    }

    fn report(&self, handle: Handle, is_active: bool) -> Report<'_, K, T> {
        let (key, watch) = self.watches.get(handle).expect("every key in a queue is in the table");
        Report { key, details: &watch.details, is_active, since_ms: watch.since_ms }
    }

    #[inline]
    fn enter(&mut self, handle: Handle, phase: Phase, now: Instant) {
        self.queues.remove(self.watch(handle).phase, handle);
        self.queues.push(phase, handle);
        self.watches.update(handle, |_, watch| {
            watch.phase = phase;
            watch.entered_ms = now.running_ms;
            if phase == Phase::Rising {
                watch.since_ms = now.wall_ms;
            }
        });
    }

    fn remove(&mut self, handle: Handle) {
        if let Some((_, watch)) = self.watches.remove(handle) {
            self.queues.remove(watch.phase, handle);
        }
    }

    /// Starts the wait of a key that is not held.
    fn admit(&mut self, key: K, is_expected: bool, fill: impl FnOnce(&mut T), cx: &mut Context<K, T>) {
        if !self.has_room(cx.settings.limit_bytes) {
            cx.losses.keys += 1;
            let is_raised_at_once = cx.settings.raise_after_ms == 0;
            match self.victim() {
                Some(victim) if is_raised_at_once || self.watch(victim).phase == Phase::Rising => {
                    self.remove(victim);
                }
                // The new key is the only inactive one, so it goes first.
                _ => return,
            }
        }
        let mut details = T::default();
        fill(&mut details);
        let Instant { running_ms, wall_ms } = cx.now;
        let watch =
            Watch { phase: Phase::Rising, entered_ms: running_ms, since_ms: wall_ms, is_expected, details };
        let handle = self.watches.insert(key, watch).ok().expect("room has been made");
        self.queues.push(Phase::Rising, handle);
    }

    fn has_room(&self, limit_bytes: u64) -> bool {
        let slots = self.watches.slots();
        self.watches.len() < slots || (slots < S::CAPACITY && self.would_fit(slots + 1, limit_bytes))
    }

    /// Slots are never given back, so they must leave some of the limit for what keys own.
    fn would_fit(&self, slots: usize, limit_bytes: u64) -> bool {
        let owned_bytes = self.heap_bytes() as u64 - Self::slot_bytes(self.watches.slots());
        Self::slot_bytes(slots) + owned_bytes.max(limit_bytes / 8) <= limit_bytes
    }

    fn slot_bytes(slots: usize) -> u64 {
        Table::<K, Watch<T>, S>::cost_of(slots) as u64
    }

    /// Among waits the newest goes. If the oldest did, too many keys would keep every wait from ending.
    fn victim(&self) -> Option<Handle> {
        self.queues
            .last(Phase::Rising)
            .or(self.queues.first(Phase::Falling))
            .or(self.queues.first(Phase::Active))
    }

    #[inline]
    fn keep_to_limit(&mut self, key: &(impl Lookup<K> + ?Sized), cx: &mut Context<K, T>) {
        if self.heap_bytes() as u64 > cx.settings.limit_bytes {
            if let Some(handle) = self.watches.find(key) {
                self.shed_if_huge(handle, cx);
            }
            self.evict(cx);
        }
    }

    /// One huge value must not cost every other key its alarm.
    #[cold]
    fn shed_if_huge(&mut self, handle: Handle, cx: &mut Context<K, T>) {
        let Report { key, details, .. } = self.report(handle, false);
        let half = cx.settings.limit_bytes / 2;
        if key.heap_bytes() as u64 > half {
            cx.losses.keys += 1;
            self.remove(handle);
        } else if details.heap_bytes() as u64 > half {
            cx.losses.values += 1;
            self.watches.update(handle, |_, watch| watch.details = T::default());
        }
    }

    #[cold]
    fn evict(&mut self, cx: &mut Context<K, T>) {
        let limit_bytes = cx.settings.limit_bytes;
        // Under a limit that has been lowered, the slots themselves must shrink.
        let must_shrink = Self::slot_bytes(self.watches.slots()) > limit_bytes - limit_bytes / 8;
        while !self
            .would_fit(if must_shrink { self.watches.len() } else { self.watches.slots() }, limit_bytes)
            && let Some(victim) = self.victim()
        {
            cx.losses.keys += 1;
            self.remove(victim);
        }
        if must_shrink {
            self.compact();
        }
    }

    fn compact(&mut self) {
        let mut old = core::mem::take(&mut self.watches);
        let queues = core::mem::take(&mut self.queues);
        for phase in [Phase::Rising, Phase::Active, Phase::Falling] {
            for (key, watch) in queues.iter(phase).filter_map(|handle| old.remove(handle)) {
                let handle = self.watches.insert(key, watch).ok().expect("they fitted before");
                self.queues.push(phase, handle);
            }
        }
    }
}

impl<K: Key, T: Held, S: Storage> Held for Alarms<K, T, S> {
    fn heap_bytes(&self) -> usize {
        self.watches.heap_bytes()
    }
}
