//! What a rule's stages share while one step passes through them.

use weir_core::digest::mix;

use super::clock::Moment;
use super::eval::{Env, Frame, Workspace};
use super::lookups::Lookups;
use crate::node::{Signal, Tally};
use crate::nodes::rule::plan::RulePlan;
use crate::value::digest_of_list;

pub type Downstream<'a> = dyn FnMut(Signal, &mut Context) + 'a;

pub struct Context<'a> {
    pub rule: &'a RulePlan,
    pub moment: Moment,
    pub workspace: &'a Workspace,
    pub lookups: &'a dyn Lookups,
    pub tally: &'a mut Tally,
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
