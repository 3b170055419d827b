use heapless::{Deque, LinearMap};

use super::Error;

/// For each of up to `KEYS` keys, the value from `OFFSET` readings ago.
///
/// ```
/// use weir_core::firmware::{Error, Lag};
///
/// let mut previous = Lag::<char, f32, 2, 1>::new();
/// assert_eq!(previous.push('a', 20.5), Ok(None));
/// assert_eq!(previous.push('b', 70.0), Ok(None));
/// assert_eq!(previous.push('a', 21.0), Ok(Some(20.5)));
/// assert_eq!(previous.push('c', 3.0), Err(Error::TooManyKeys { capacity: 2 }));
/// ```
///
/// A capacity of 0 does not compile:
///
/// ```compile_fail,E0080
/// let previous = weir_core::firmware::Lag::<char, f32, 0, 1>::new();
/// ```
#[derive(Clone, Debug)]
pub struct Lag<K: Eq, T, const KEYS: usize, const OFFSET: usize> {
    histories: LinearMap<K, Deque<T, OFFSET>, KEYS>,
}

impl<K: Copy + Eq, T: Copy, const KEYS: usize, const OFFSET: usize> Lag<K, T, KEYS, OFFSET> {
    /// One that has seen no reading.
    pub const fn new() -> Self {
        const { assert!(KEYS > 0 && OFFSET > 0, "KEYS and OFFSET must be at least 1") };
        Lag { histories: LinearMap::new() }
    }

    /// Records a value, and gives the one from `OFFSET` readings of that key before it.
    pub fn push(&mut self, key: K, value: T) -> Result<Option<T>, Error> {
        if !self.histories.contains_key(&key) {
            self.histories.insert(key, Deque::new()).map_err(|_| Error::TooManyKeys { capacity: KEYS })?;
        }
        let history = &mut self.histories[&key];
        let earlier = if history.is_full() { history.pop_front() } else { None };
        let pushed = history.push_back(value);
        debug_assert!(pushed.is_ok());
        Ok(earlier)
    }

    /// Drops a key's values, which makes room for another key.
    pub fn forget(&mut self, key: K) {
        self.histories.remove(&key);
    }
}

impl<K: Copy + Eq, T: Copy, const KEYS: usize, const OFFSET: usize> Default for Lag<K, T, KEYS, OFFSET> {
    fn default() -> Self {
        Self::new()
    }
}
