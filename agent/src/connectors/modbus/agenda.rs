//! What a unit is asked in each poll, and in which order, so that no block starves the others.
//!
//! A request that gets no sound reply ends its poll, since the unit may be off. So such requests go
//! last, and take turns. One that keeps failing while the unit answers others is halved, and once it
//! cannot be halved it is tried ever less often.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::layout::Layout;
use super::request::Request;
use crate::link::net::Backoff;

/// How long split requests stay split. A device that refused while it slept or started may take
/// them whole again.
const SPLIT_MEMORY: Duration = Duration::from_secs(3600);
/// One lost reply proves nothing about a request.
const STRIKES_ALLOWED: u32 = 1;

pub struct Entry {
    pub request: Request,
    /// The number of the poll in which it failed, until it is answered.
    failed_in: Option<u64>,
    /// Its failures in a row, in polls in which the unit answered something else.
    strikes: u32,
    has_worked: bool,
    backoff: Backoff,
    /// While it is left out of polls: until when, and why.
    suspension: Option<(Instant, String)>,
}

impl Entry {
    fn new(request: Request) -> Entry {
        let backoff = Backoff::default();
        Entry { request, failed_in: None, strikes: 0, has_worked: false, backoff, suspension: None }
    }

    /// Why it is left out of this poll, if it is.
    pub fn suspended_for(&self) -> Option<&str> {
        let (until, cause) = self.suspension.as_ref()?;
        (Instant::now() < *until).then_some(cause)
    }
}

pub struct Agenda {
    pub layout: Arc<Layout>,
    entries: Vec<Entry>,
    split_at: Option<Instant>,
    polls: u64,
    /// Polls in a row in which none of the entries was answered.
    silent_polls: usize,
    /// The last probe, if it was answered.
    working_probe: Option<Request>,
}

impl Agenda {
    pub fn new(layout: Arc<Layout>) -> Self {
        let entries = layout.requests.iter().cloned().map(Entry::new).collect();
        Agenda { layout, entries, split_at: None, polls: 0, silent_polls: 0, working_probe: None }
    }

    /// Puts the entries in order, and gives a probe if this poll should start with one.
    ///
    /// A probe reads a single field. It tells a unit that is off from one that ignores every long read.
    pub fn start_poll(&mut self) -> Option<Request> {
        if self.split_at.is_some_and(|at| at.elapsed() > SPLIT_MEMORY) {
            *self = Agenda::new(self.layout.clone());
        }
        self.polls += 1;
        self.entries.sort_by_key(|Entry { failed_in, request, .. }| {
            (*failed_in, request.block.table, request.block.address)
        });
        let turn = self.silent_polls.checked_sub(self.entries.len() + 1);
        self.silent_polls += 1;
        if self.working_probe.is_some() {
            return self.working_probe.take();
        }
        // Every other poll, since some devices answer only whole blocks.
        let turn = turn.filter(|turn| turn.is_multiple_of(2))? / 2;
        let whole = &self.entries[turn % self.entries.len()].request;
        // The first field may be the one that it ignores, so the last has its turn too.
        let is_first = (turn / self.entries.len()).is_multiple_of(2);
        let field = if is_first { whole.fields.first() } else { whole.fields.last() };
        let probe = Request::covering(&self.layout.fields, &[*field?]);
        (probe.block != whole.block).then_some(probe)
    }

    pub fn get(&self, index: usize) -> Option<&Entry> {
        self.entries.get(index)
    }

    /// Whether some request has not failed since the unit fell silent.
    pub fn has_untried(&self) -> bool {
        self.silent_polls < self.entries.len()
    }

    pub fn probe_answered(&mut self, probe: Request) {
        self.working_probe = Some(probe);
    }

    /// The unit gave values, or an exception of its own.
    pub fn answered(&mut self, index: usize) {
        let entry = &mut self.entries[index];
        entry.failed_in = None;
        entry.strikes = 0;
        entry.has_worked = true;
        entry.backoff.succeeded();
        entry.suspension = None;
        self.silent_polls = 0;
        self.working_probe = None;
    }

    /// No sound reply came. `is_alive` says that the unit has answered something else in this poll.
    pub fn failed(&mut self, index: usize, is_alive: bool, cause: &str) {
        let entry = &mut self.entries[index];
        entry.failed_in = Some(self.polls);
        if !is_alive {
            return;
        }
        entry.strikes += 1;
        if entry.strikes > STRIKES_ALLOWED && !self.split(index) {
            let entry = &mut self.entries[index];
            entry.suspension = Some((entry.backoff.failed(), cause.into()));
        }
    }

    /// Puts its halves in place of a request, if it has any.
    pub fn split(&mut self, index: usize) -> bool {
        let whole = &self.entries[index];
        let Some(halves) = whole.request.halves(&self.layout.fields) else { return false };
        // Finding a silent limit costs polls, so a request that was never answered stays split.
        if whole.has_worked {
            self.split_at.get_or_insert_with(Instant::now);
        }
        let halves = halves.map(|request| Entry {
            failed_in: whole.failed_in,
            strikes: whole.strikes.min(STRIKES_ALLOWED),
            ..Entry::new(request)
        });
        self.entries.splice(index..=index, halves);
        true
    }
}
