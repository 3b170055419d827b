//! Deciding whether a refused row is to blame.
//!
//! A wrong URL or a spent quota gets the same answer as a bad row, for every row. So a refused row
//! is only a *suspect*, and later rows are sent as *probes*. One that is accepted is a *witness*: if
//! the suspect is then refused again, it is set aside. Without a witness the sink keeps its rows,
//! shows as down and backs off.

use std::collections::VecDeque;
use std::fmt::Display;
use std::time::Duration;

use tokio::time::Instant;

use crate::link::net::Backoff;
use crate::link::{Feed, Reporter};

/// So many rows may be set aside on the strength of an acceptance before them; see [`Refusal`].
const TRUST: u32 = 3;
/// For so many answers after a row was proven bad, a refused row needs no witness of its own.
const PRECEDENT: u32 = 12;
/// The rows right behind a suspect are tried without a pause.
const QUICK_PROBES: u32 = 4;
/// A bad link also ends connections, so one witness is not enough.
const WITNESSES_FOR_A_HANG_UP: u32 = 2;
/// Without any row behind it, a suspect must end this many connections.
const HANG_UPS_FOR_A_LAST_ROW: u32 = 6;
/// A witness may have used up a rate limit, which must not count against the suspect.
const PAUSE_AFTER_A_WITNESS: Duration = Duration::from_millis(500);
const REMEMBERED_ROWS: usize = 64;

/// How a receiver refused a row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    /// With a code that names a fault in the message. An acceptance shortly before is enough evidence.
    Specific,
    /// With a code that also serves for wrong settings. An acceptance shortly before is enough only
    /// for the last rows, which can have no witness.
    General,
    /// By ending the connection with no clear reason. The last rows are treated as for `General`.
    HangUp,
    /// By never answering. This always takes witnesses.
    Silence,
}

impl Refusal {
    fn is_explicit(self) -> bool {
        matches!(self, Refusal::Specific | Refusal::General)
    }
}

struct Suspect {
    position: u64,
    refusal: Refusal,
    cause: String,
    times_refused: u32,
    witnesses: u32,
    /// Probes that failed, since the last that did not.
    failed_probes: u32,
    /// The row to send next, if not the suspect itself.
    probe: Option<u64>,
}

/// While it has a suspect, the sink sends one row at a time from where this has moved its feed.
pub struct Triage {
    reporter: Reporter,
    suspect: Option<Suspect>,
    /// The latest witness. It is sent again in its turn, unless only rows that were set aside precede it.
    witness: Option<u64>,
    trust: u32,
    precedent: u32,
    backoff: Backoff,
    rest_until: Instant,
    /// The latest rows set aside, which a sink that goes back must not count twice.
    set_aside: VecDeque<u64>,
}

impl Triage {
    pub fn new(reporter: &Reporter) -> Triage {
        Triage {
            reporter: reporter.clone(),
            suspect: None,
            witness: None,
            // Or a bad row that comes alone after a start would keep the sink down.
            trust: 1,
            precedent: 0,
            backoff: Backoff::default(),
            rest_until: Instant::now(),
            set_aside: VecDeque::new(),
        }
    }

    pub fn has_suspect(&self) -> bool {
        self.suspect.is_some()
    }

    /// The next row is sent out of turn, and its answer goes to [`Triage::probed`].
    pub fn is_probing(&self) -> bool {
        self.suspect.as_ref().is_some_and(|suspect| suspect.probe.is_some())
    }

    /// When the next row may go, if not now.
    pub fn busy_until(&self) -> Option<Instant> {
        (self.has_suspect() && self.rest_until > Instant::now()).then_some(self.rest_until)
    }

    /// Moves the feed to the row that is to be sent next, or back to its start if there is no suspect.
    pub fn rewind(&self, feed: &mut Feed) {
        match &self.suspect {
            Some(suspect) => feed.seek(suspect.probe.unwrap_or(suspect.position)),
            None => feed.rewind(),
        }
    }

    /// A message was accepted in its turn.
    pub fn accepted(&mut self) {
        self.precedent = if self.has_suspect() { 0 } else { self.precedent.saturating_sub(1) };
        self.trust = TRUST;
        self.witness = None;
        self.dismiss();
    }

    /// The suspect has left its turn in another way.
    pub fn dismiss(&mut self) {
        self.suspect = None;
        self.backoff.succeeded();
    }

    /// Sets a row aside that got a [`Refusal::Specific`] among other messages, if that needs no witness.
    pub fn try_set_aside(&mut self, cause: impl Display) -> bool {
        let is_blamed = spend(&mut self.precedent) || spend(&mut self.trust);
        if is_blamed {
            self.count(cause);
        }
        is_blamed
    }

    /// The row at `position` was refused in its turn, alone. If it is set aside, gives the position
    /// of the last row that is thereby settled.
    pub fn refused(
        &mut self,
        position: u64,
        refusal: Refusal,
        cause: String,
        feed: &mut Feed,
    ) -> Option<u64> {
        let earlier = self.suspect.take();
        // A full outbox drops the suspect, and the search for a witness goes on for the next.
        let failed_probes = earlier.as_ref().map_or(0, |earlier| earlier.failed_probes);
        let same = earlier.filter(|earlier| earlier.position == position);
        let mut suspect = Suspect {
            position,
            refusal,
            cause,
            times_refused: same.as_ref().map_or(1, |same| same.times_refused.saturating_add(1)),
            witnesses: same.map_or(0, |same| same.witnesses),
            failed_probes,
            probe: None,
        };
        let rows_behind = feed.end().saturating_sub(position + 1);
        if self.is_to_blame(&suspect, rows_behind) {
            return Some(self.set_aside(&suspect, feed));
        }
        // A witness is the first message on a new connection, so the suspect gets that chance too.
        let has_second_try =
            !refusal.is_explicit() && suspect.failed_probes == 0 && !suspect.times_refused.is_multiple_of(2);
        if !has_second_try {
            suspect.probe = self.choose_probe(&suspect, rows_behind);
            if suspect.probe.is_none() {
                self.back_off(&suspect);
            }
        }
        self.suspect = Some(suspect);
        self.rewind(feed);
        None
    }

    pub fn probed(&mut self, is_accepted: bool, feed: &mut Feed) {
        let mut suspect = self.suspect.take().expect("only a suspect has probes");
        let probe = suspect.probe.take();
        if is_accepted {
            self.witness = probe;
            suspect.witnesses += 1;
            suspect.failed_probes = 0;
            if !suspect.refusal.is_explicit() {
                self.rest_until = Instant::now() + PAUSE_AFTER_A_WITNESS;
            }
        } else {
            self.witness = None;
            suspect.witnesses = 0;
            suspect.failed_probes = suspect.failed_probes.saturating_add(1);
            let rows_behind = feed.end().saturating_sub(suspect.position + 1);
            if u64::from(suspect.failed_probes) < rows_behind.min(QUICK_PROBES.into()) {
                suspect.probe = self.choose_probe(&suspect, rows_behind);
            } else {
                self.back_off(&suspect);
            }
        }
        self.suspect = Some(suspect);
        self.rewind(feed);
    }

    fn is_to_blame(&mut self, suspect: &Suspect, rows_behind: u64) -> bool {
        let is_last = rows_behind < self.trust.into() && rows_behind <= suspect.failed_probes.into();
        if suspect.refusal.is_explicit() && suspect.witnesses > 0 {
            self.precedent = PRECEDENT;
            return true;
        }
        match suspect.refusal {
            _ if suspect.witnesses >= WITNESSES_FOR_A_HANG_UP => true,
            Refusal::Specific => spend(&mut self.precedent) || spend(&mut self.trust),
            Refusal::General => spend(&mut self.precedent) || is_last && spend(&mut self.trust),
            Refusal::HangUp => {
                is_last && suspect.times_refused >= HANG_UPS_FOR_A_LAST_ROW && spend(&mut self.trust)
            }
            Refusal::Silence => false,
        }
    }

    /// The last witness, or the next few rows, or rows ever further on, since bad rows come in runs.
    fn choose_probe(&self, suspect: &Suspect, rows_behind: u64) -> Option<u64> {
        if rows_behind == 0 {
            return None;
        }
        if let Some(witness) = self.witness.filter(|witness| *witness > suspect.position) {
            return Some(witness);
        }
        let tried = suspect.failed_probes;
        let step = match tried.checked_sub(QUICK_PROBES) {
            None => u64::from(tried) + 1,
            Some(leaps) => 4u64.saturating_pow(leaps.saturating_add(2)),
        };
        let step = if step <= rows_behind {
            step
        } else if tried.is_multiple_of(2) {
            rows_behind
        } else {
            fastrand::u64(1..=rows_behind)
        };
        Some(suspect.position + step)
    }

    fn back_off(&mut self, suspect: &Suspect) {
        let cause = &suspect.cause;
        self.reporter.down(format_args!("no row is accepted, so all are kept: {cause}"));
        self.rest_until = self.backoff.failed();
    }

    fn set_aside(&mut self, suspect: &Suspect, feed: &mut Feed) -> u64 {
        self.dismiss();
        if !self.set_aside.contains(&suspect.position) {
            self.count(&suspect.cause);
            self.set_aside.truncate(REMEMBERED_ROWS - 1);
            self.set_aside.push_front(suspect.position);
        }
        let Some(witness) = self.witness.take_if(|witness| *witness == suspect.position + 1) else {
            return suspect.position;
        };
        self.reporter.count("rows_sent", 1);
        feed.seek(witness + 1);
        witness
    }

    fn count(&self, cause: impl Display) {
        self.reporter.problem("set_aside", 1, format_args!("set aside a row that was refused: {cause}"));
    }
}

/// Takes one from an allowance, if it has any left.
fn spend(allowance: &mut u32) -> bool {
    let has_any = *allowance > 0;
    *allowance = allowance.saturating_sub(1);
    has_any
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::pin::pin;
    use std::task::{Context, Poll, Waker};

    use super::*;
    use crate::link::{Chunk, FeedControl, InputQueue, LinkKind, Reporters};
    use crate::record::Record;

    const ROWS: u64 = 500;

    fn next_position(feed: &mut Feed, control: &FeedControl) -> Option<u64> {
        let load = |first| {
            let mut bytes = Vec::new();
            let values = " ".repeat(Feed::READ_AHEAD_BYTES);
            Record { stream: "s", seq: first, ts: 0, unsynced: false, values: &values }.append_to(&mut bytes);
            Ok::<_, ()>(Some(Chunk { first, end: first + 1, bytes }))
        };
        control.fill(0..ROWS, load).unwrap();
        let peeked = pin!(feed.peek()).poll(&mut Context::from_waker(Waker::noop()));
        let Poll::Ready(peeked) = peeked else { panic!("the row was loaded") };
        let position = peeked?.0;
        feed.advance();
        Some(position)
    }

    /// Sends every row to a receiver that judges by the row and the number of the request. Gives the
    /// rows that never arrived.
    fn lost_rows(refusal: Refusal, accepts: impl Fn(u64, u32) -> bool) -> BTreeSet<u64> {
        let input_queue = InputQueue::default();
        let (mut feed, control) = Feed::new(&input_queue, 1, 0);
        let mut triage = Triage::new(&Reporters::new(&input_queue).add(LinkKind::Sink, "up"));
        let mut lost: BTreeSet<u64> = (0..ROWS).collect();
        for request in 0..10_000 {
            let Some(position) = next_position(&mut feed, &control) else { return lost };
            let is_accepted = accepts(position, request);
            if is_accepted {
                lost.remove(&position);
            }
            if triage.is_probing() {
                triage.probed(is_accepted, &mut feed);
            } else if is_accepted {
                triage.accepted();
                feed.accept(position);
            } else if let Some(through) = triage.refused(position, refusal, "no".into(), &mut feed) {
                feed.accept(through);
            }
        }
        panic!("the sink is stuck");
    }

    #[test]
    fn exactly_the_bad_rows_are_set_aside() {
        for refusal in [Refusal::Specific, Refusal::General, Refusal::HangUp] {
            for bad in [0..1, 7..8, 7..10, 0..300, 20..ROWS - 1, ROWS - 3..ROWS] {
                let lost = lost_rows(refusal, |position, _| !bad.contains(&position));
                assert_eq!(lost, bad.collect(), "{refusal:?}");
            }
        }
    }

    #[test]
    fn a_time_of_refusing_everything_costs_few_rows_or_none() {
        for (refusal, most) in
            [(Refusal::Specific, 3), (Refusal::General, 0), (Refusal::HangUp, 0), (Refusal::Silence, 0)]
        {
            for outage in [0..200, 50..51, 50..52, 50..1000, 50..1001] {
                let lost = lost_rows(refusal, |_, request| !outage.contains(&request));
                assert!(lost.len() <= most, "{refusal:?} {outage:?} {lost:?}");
            }
            for start in 10..40 {
                let lost = lost_rows(refusal, |row, request| row != 10 && !(start..500).contains(&request));
                assert!(lost.len() <= 20, "{refusal:?} {start} {lost:?}");
            }
        }
    }
}
