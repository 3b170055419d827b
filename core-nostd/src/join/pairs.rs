use serde::Serialize;

use crate::Storage;
use crate::storage::List;

/// Which rows with no match a join keeps.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum JoinKind {
    /// None.
    Inner,
    /// Those on the left.
    Left,
    /// Those on the right.
    Right,
    /// Both.
    Full,
}

/// One of the two lists of rows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    /// The one written first.
    Left,
    /// The other.
    Right,
}

/// The rows to join, which the caller holds and names by their places.
pub trait Sides {
    /// How many rows a side has.
    fn rows(&self, side: Side) -> usize;
    /// A hash that any two rows which match have in common, or `None` for a row that matches nothing.
    /// If every row has the same, every pair is tried.
    fn digest(&mut self, side: Side, row: usize) -> Option<u64>;
    /// Whether two rows with the same digest match.
    fn matches(&mut self, left: usize, right: usize) -> bool;
    /// Receives a pair, or a row that is kept without a match.
    fn keep(&mut self, left: Option<usize>, right: Option<usize>);
}

/// What a join may still do. Both count down.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    /// Calls of [`Sides::keep`].
    pub pairs: u32,
    /// Calls of [`Sides::matches`].
    pub tries: u32,
}

const NONE: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Entry {
    digest: u64,
    /// The next row of the same bucket.
    next: u32,
    /// How many rows the bucket has from this one on.
    remaining: u32,
    is_matched: bool,
}

/// The rows of one side by their digests. Each bucket is in order of arrival.
struct Index<S: Storage> {
    buckets: List<u32, S>,
    entries: List<Entry, S>,
}

impl<S: Storage> Index<S> {
    fn of(side: Side, sides: &mut impl Sides) -> Self {
        let rows = sides.rows(side);
        assert!(rows <= S::CAPACITY.min(NONE as usize), "the storage cannot index {rows} rows");
        let mut index = Index { buckets: List::default(), entries: List::default() };
        index.buckets.resize_with(rows.max(1), || NONE);
        index.entries.resize_with(rows, || Entry { digest: 0, next: NONE, remaining: 0, is_matched: false });
        for row in (0..rows).rev() {
            let Some(digest) = sides.digest(side, row) else { continue };
            let bucket = index.bucket(digest);
            let next = core::mem::replace(&mut index.buckets[bucket], row as u32);
            index.entries[row] =
                Entry { digest, next, remaining: index.remaining(next) + 1, is_matched: false };
        }
        index
    }

    fn bucket(&self, digest: u64) -> usize {
        ((u64::from(digest as u32) * self.buckets.len() as u64) >> 32) as usize
    }

    fn first(&self, digest: Option<u64>) -> u32 {
        digest.map_or(NONE, |digest| self.buckets[self.bucket(digest)])
    }

    fn remaining(&self, row: u32) -> u32 {
        self.entries.get(row as usize).map_or(0, |entry| entry.remaining)
    }
}

fn spend(left: &mut u32) -> bool {
    left.checked_sub(1).map(|rest| *left = rest).is_some()
}

/// Joins two lists of rows, in time proportional to the rows and to the pairs that share a digest.
///
/// A right join goes by right row and the others by left row, each with its matches in order. A full join
/// ends with the right rows that had none. If the allowance runs out, this gives how many pairs it has
/// left untried, and otherwise 0.
///
/// It takes 28 bytes for each row of one side, and panics if the storage cannot hold so many.
pub fn pair_up<S: Storage>(kind: JoinKind, sides: &mut impl Sides, allowance: &mut Allowance) -> u64 {
    let goes_by_right = kind == JoinKind::Right;
    let (outer, inner) = if goes_by_right { (Side::Right, Side::Left) } else { (Side::Left, Side::Right) };
    let mut index = Index::<S>::of(inner, sides);
    let keeps_outer = kind != JoinKind::Inner;
    let mut untried = 0;
    for row in 0..sides.rows(outer) {
        let digest = sides.digest(outer, row);
        let mut at = index.first(digest);
        let mut is_matched = false;
        while untried == 0
            && let Some(entry) = index.entries.get_mut(at as usize)
        {
            let (left, right) = if goes_by_right { (at as usize, row) } else { (row, at as usize) };
            if Some(entry.digest) == digest {
                if !spend(&mut allowance.tries) {
                    break;
                }
                if sides.matches(left, right) {
                    if !spend(&mut allowance.pairs) {
                        break;
                    }
                    sides.keep(Some(left), Some(right));
                    entry.is_matched = true;
                    is_matched = true;
                }
            }
            at = entry.next;
        }
        if at != NONE {
            untried += u64::from(index.remaining(at));
        } else if keeps_outer && !is_matched {
            if untried == 0 && spend(&mut allowance.pairs) {
                sides.keep((!goes_by_right).then_some(row), goes_by_right.then_some(row));
            } else {
                untried += 1;
            }
        }
    }
    // After a cut, a right row may only seem to have no match.
    if kind == JoinKind::Full && untried == 0 {
        for (row, _) in index.entries.iter().enumerate().filter(|(_, entry)| !entry.is_matched) {
            if spend(&mut allowance.pairs) {
                sides.keep(None, Some(row));
            } else {
                untried += 1;
            }
        }
    }
    untried
}
