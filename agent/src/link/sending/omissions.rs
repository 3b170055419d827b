//! Counts the rows that a sink leaves out, each once however often the sink goes back over it.

use std::ops::Range;

use crate::link::Reporter;
use crate::record::Record;

const MAX_RUNS: usize = 256;
pub const TOO_LARGE: &str = "it is larger than a message may be (`max_message`, or the receiver's limit)";

/// Why a row is not sent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Omission {
    Expired,
    SetAside(&'static str),
}

pub struct Omissions {
    reporter: Reporter,
    counted: Positions,
}

impl Omissions {
    pub fn new(reporter: &Reporter) -> Omissions {
        Omissions { reporter: reporter.clone(), counted: Positions::default() }
    }

    pub fn count(&mut self, position: u64, record: &Record, omission: Omission) {
        if !self.counted.insert(position) {
            return;
        }
        let Record { seq, stream, .. } = record;
        match omission {
            Omission::Expired => self.reporter.problem(
                "expired",
                1,
                format_args!("row {seq} of {stream} was older than `expires`, or of an unknown age"),
            ),
            Omission::SetAside(cause) => self.reporter.problem(
                "set_aside",
                1,
                format_args!("set aside row {seq} of {stream}: {cause}"),
            ),
        }
    }
}

/// A set, as rising runs. Rows do not expire in the order of their positions, so one mark will not do.
#[derive(Default)]
struct Positions(Vec<Range<u64>>);

impl Positions {
    /// False if it was there already.
    fn insert(&mut self, position: u64) -> bool {
        let runs = &mut self.0;
        let index = runs.partition_point(|run| run.end <= position);
        if runs.get(index).is_some_and(|run| run.contains(&position)) {
            return false;
        }
        match runs[..index].last_mut() {
            Some(before) if before.end == position => before.end += 1,
            _ => runs.insert(index, position..position + 1),
        }
        if runs.len() > MAX_RUNS {
            // The rows between the two oldest runs are the likeliest to have left the outbox.
            runs[1].start = runs[0].start;
            runs.remove(0);
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn positions_are_a_set_that_never_forgets() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut positions = Positions::default();
        let mut model = HashSet::new();
        for position in std::iter::repeat_with(|| random.u64(..MAX_RUNS as u64)).take(1000) {
            assert_eq!(positions.insert(position), model.insert(position));
        }
        let scattered = || (1000..5000).step_by(2);
        assert!(scattered().all(|position| positions.insert(position)));
        assert!(!scattered().any(|position| positions.insert(position)));
        assert_eq!(positions.0.len(), MAX_RUNS);
    }
}
