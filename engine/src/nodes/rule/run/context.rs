//! What a rule's stages share while one event passes through them.

use weir_core::Losses;
use weir_core::digest::mix;

use super::clock::Moment;
use super::eval::{Env, Frame, Lookups, Workspace};
use crate::functions::Fault;
use crate::nodes::rule::plan::Rule;
use crate::run::{Meta, Stamp};
use crate::value::{Row, digest_of_list};

/// What flows from one query to those that read it.
#[derive(Clone, Copy)]
pub enum Signal<'a> {
    Row {
        row: &'a Row,
        stamp: Stamp,
        has_time: bool,
    },
    /// Every window up to this time has closed, and its rows have been sent.
    Boundary(i64),
}

/// A row on its way into a query.
#[derive(Clone, Copy)]
pub struct Incoming<'a> {
    pub row: &'a Row,
    pub meta: Option<&'a Meta<'a>>,
    pub stamp: Stamp,
    pub has_time: bool,
}

pub type Downstream<'a> = dyn FnMut(Signal, &mut Context) + 'a;

/// What went wrong during one event.
#[derive(Default)]
pub struct Tally {
    pub losses: Losses,
    pub failed: u64,
    pub last_fault: Option<Fault>,
    pub late: u64,
    pub released_early: u64,
    pub waits_expired: u64,
    pub clock_resets: u64,
}

impl Tally {
    #[cold]
    pub fn fail(&mut self, fault: Fault) {
        self.failed += 1;
        self.last_fault = Some(fault);
    }

    pub fn add_losses(&mut self, losses: Losses) {
        self.losses.keys += losses.keys;
        self.losses.values += losses.values;
        self.losses.empty_results += losses.empty_results;
    }

    #[inline]
    pub fn is_clean(&self) -> bool {
        self.losses == Losses::default()
            && self.failed | self.late | self.released_early | self.waits_expired | self.clock_resets == 0
    }
}

pub struct Context<'a> {
    pub rule: &'a Rule,
    pub moment: Moment,
    pub workspace: &'a Workspace,
    pub lookups: &'a dyn Lookups,
    pub tally: Tally,
    /// Of the rows that the rule has output, while a journal is being written or replayed.
    pub output_digest: Option<u64>,
}

impl<'a> Context<'a> {
    #[inline]
    pub fn env<'f>(&self, frame: &'f Frame) -> Env<'f>
    where
        'a: 'f,
    {
        Env {
            frame,
            in_place: None,
            origin: None,
            window: None,
            workspace: self.workspace,
            lookups: self.lookups,
            settings: &self.rule.settings,
        }
    }

    #[inline]
    pub fn note_output(&mut self, signal: Signal) {
        if let (Some(digest), Signal::Row { row, stamp, .. }) = (&mut self.output_digest, signal)
            && !row.is_empty()
        {
            let values = digest_of_list(row.iter().map(|(_, value)| value));
            *digest = mix(mix(*digest, stamp.ms.cast_unsigned()), values);
        }
    }

    /// Gives the next row or result its own allowance for the values that it builds.
    #[inline]
    pub fn start_row(&self) {
        self.workspace.scratch.start_row(self.rule.row_bytes);
    }
}
