//! Finds the readers of a stream that a row may concern, without asking each of them.

use std::cell::{Ref, RefCell};

use crate::plan::{Guard, Span};
use crate::value::{Row, Text, Value};

/// With fewer guards, asking each reader is as quick.
const LEAST_GUARDS: usize = 4;

/// Readers are known by their places in the stream's list.
pub struct Sieve {
    readers: usize,
    unguarded: Vec<usize>,
    /// What any guard compares. A row with another kind of value there goes to every reader.
    compared: Vec<(Text, &'static str)>,
    /// By column, an interval tree: in the order of their low ends, with each subtree's root in its middle.
    trees: Vec<(Text, Vec<Branch>)>,
    found: RefCell<Vec<usize>>,
}

struct Branch {
    span: Span,
    reader: usize,
    /// The place in the whole tree of the span that reaches highest in this subtree.
    highest: usize,
}

impl Sieve {
    /// Takes the guard of each reader.
    pub fn new(guards: impl Iterator<Item = Option<Guard>>) -> Option<Sieve> {
        let mut sieve = Sieve {
            readers: 0,
            unguarded: Vec::new(),
            compared: Vec::new(),
            trees: Vec::new(),
            found: RefCell::default(),
        };
        for (reader, guard) in guards.enumerate() {
            sieve.readers += 1;
            match guard {
                Some(guard) => sieve.add(reader, guard),
                None => sieve.unguarded.push(reader),
            }
        }
        sieve.compared.sort();
        sieve.compared.dedup();
        sieve.compared.shrink_to_fit();
        for (_, tree) in &mut sieve.trees {
            tree.shrink_to_fit();
            tree.sort_unstable_by(|left, right| left.span.low.cmp(&right.span.low));
            let end = tree.len();
            mark_highest(tree, 0, end);
        }
        (sieve.readers - sieve.unguarded.len() >= LEAST_GUARDS).then_some(sieve)
    }

    fn add(&mut self, reader: usize, guard: Guard) {
        let known = self.trees.iter().position(|(column, _)| *column == guard.column);
        let index = known.unwrap_or(self.trees.len());
        if known.is_none() {
            self.trees.push((guard.column, Vec::new()));
        }
        self.trees[index].1.extend(guard.spans.into_iter().map(|span| Branch { span, reader, highest: 0 }));
        self.compared.extend(guard.compared);
    }

    /// The readers that must get the row, in their order.
    pub fn readers_of(&self, row: &Row) -> Ref<'_, Vec<usize>> {
        self.find(row, &mut self.found.borrow_mut());
        self.found.borrow()
    }

    fn find(&self, row: &Row, found: &mut Vec<usize>) {
        found.clear();
        let value_of = |column: &Text| row.get(column).filter(|value| !value.is_null());
        for (column, kind) in &self.compared {
            if value_of(column).is_some_and(|value| value.kind() != *kind) {
                return found.extend(0..self.readers);
            }
        }
        found.extend(&self.unguarded);
        for (column, tree) in &self.trees {
            if let Some(value) = value_of(column) {
                search(tree, tree, value, found);
            }
        }
        found.sort_unstable();
        found.dedup();
    }
}

/// Fills in `highest` for the subtree from `start` to `end`, and gives that of its root.
fn mark_highest(tree: &mut [Branch], start: usize, end: usize) -> Option<usize> {
    if start == end {
        return None;
    }
    let root = start + (end - start) / 2;
    let candidates = [Some(root), mark_highest(tree, start, root), mark_highest(tree, root + 1, end)];
    let reach = |index: &usize| (tree[*index].span.high.is_none(), &tree[*index].span.high);
    let highest = candidates.into_iter().flatten().max_by_key(reach)?;
    tree[root].highest = highest;
    Some(highest)
}

/// Adds the readers of the subtree's spans that hold `value`.
fn search(tree: &[Branch], subtree: &[Branch], value: &Value, found: &mut Vec<usize>) {
    let (lower, rest) = subtree.split_at(subtree.len() / 2);
    let Some((root, higher)) = rest.split_first() else { return };
    if !tree[root.highest].span.reaches(value) {
        return;
    }
    search(tree, lower, value, found);
    if root.span.low <= *value {
        if root.span.reaches(value) {
            found.push(root.reader);
        }
        search(tree, higher, value, found);
    }
}
