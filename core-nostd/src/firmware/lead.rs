use heapless::Deque;

use super::Error;

/// Holds up to `ROWS` rows, each until a later reading of its key has come.
///
/// Rows leave in the order in which they came, so a key that falls silent holds up the others.
/// When it is full, [`release`](Self::release) the oldest row and push again.
///
/// ```
/// use weir_core::firmware::Lead;
///
/// let mut lead = Lead::<u8, i16, 4>::new(1);
/// lead.push(1, 200)?;
/// lead.push(2, 70)?;
/// assert!(lead.pop_ready().is_none());
/// lead.push(1, 202)?;
/// let row = lead.pop_ready().unwrap();
/// assert_eq!((row.key, row.value, row.lead), (1, 200, Some(202)));
/// # Ok::<(), weir_core::firmware::Error>(())
/// ```
// `crate::lead::Lead` finds a key's rows in constant time, and for that takes ten times the memory.
#[derive(Clone, Debug)]
pub struct Lead<K, T, const ROWS: usize> {
    offset: usize,
    rows: Deque<LeadRow<K, T>, ROWS>,
}

/// A reading, and the later one that it waited for.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct LeadRow<K, T> {
    /// Its key.
    pub key: K,
    /// Its own value.
    pub value: T,
    /// The later value. `None` if the row was released before that came.
    pub lead: Option<T>,
}

impl<K: Copy + Eq, T: Copy, const ROWS: usize> Lead<K, T, ROWS> {
    /// Each row will wait for the `offset`-th reading of its key after it.
    ///
    /// # Panics
    ///
    /// Unless `offset` is at least 1 and less than `ROWS`. In a `static`, that is a compile error.
    pub const fn new(offset: usize) -> Self {
        assert!(0 < offset && offset < ROWS, "the offset must be at least 1 and less than ROWS");
        Lead { offset, rows: Deque::new() }
    }

    /// Adds a reading, which may complete an earlier row.
    pub fn push(&mut self, key: K, value: T) -> Result<(), Error> {
        let row = LeadRow { key, value, lead: None };
        self.rows.push_back(row).map_err(|_| Error::TooManyRows { capacity: ROWS })?;
        let mut newest_first = self.rows.iter_mut().rev().filter(|row| row.key == key);
        if let Some(earlier) = newest_first.nth(self.offset) {
            earlier.lead = Some(value);
        }
        Ok(())
    }

    /// Takes the oldest row if its later value has come.
    pub fn pop_ready(&mut self) -> Option<LeadRow<K, T>> {
        let is_ready = self.rows.front()?.lead.is_some();
        if is_ready { self.release() } else { None }
    }

    /// Takes the oldest row, ready or not: to make room, or at the end of input.
    pub fn release(&mut self) -> Option<LeadRow<K, T>> {
        self.rows.pop_front()
    }
}
