//! The columns of a stream that some reader uses. Decoding skips the others.

use super::Text;

#[derive(Clone, Debug, PartialEq)]
pub enum Columns {
    All,
    Only(Names),
}

/// Sorted, with no repeats. Beside each is its packed form, if it is short.
#[derive(Clone, Debug, PartialEq)]
pub struct Names(Vec<(u128, Text)>);

/// A name of under 16 bytes as one number, so that comparing it takes no loop.
#[inline(always)]
fn packed(padded: &[u8; 16], len: usize) -> u128 {
    u128::from_le_bytes(*padded) & ((1 << (8 * (len % 16))) - 1)
}

impl Names {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// A name and its place.
    pub fn find(&self, name: &str) -> Option<(usize, &Text)> {
        self.search(name).ok().map(|index| (index, &self.0[index].1))
    }

    /// Whether `find_padded` serves for a name of this length.
    #[inline(always)]
    pub fn is_quick(&self, len: usize) -> bool {
        len < 16 && self.0.len() <= 32
    }

    /// `find` for a name with no NUL in it, given the 16 bytes that start with it.
    #[inline(always)]
    pub fn find_padded(&self, padded: &[u8; 16], len: usize) -> Option<(usize, &Text)> {
        let wanted = packed(padded, len);
        self.0
            .iter()
            .enumerate()
            .find(|(_, (known, _))| *known == wanted)
            .map(|(index, (_, name))| (index, name))
    }

    fn search(&self, name: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(_, known)| known.as_str().cmp(name))
    }
}

impl Columns {
    pub const NONE: Columns = Columns::Only(Names(Vec::new()));

    pub fn add(&mut self, name: &str) {
        if let Columns::Only(names) = self
            && let Err(at) = names.search(name)
        {
            let padded = std::array::from_fn(|index| name.as_bytes().get(index).copied().unwrap_or(0));
            let is_short = name.len() < 16 && !name.contains('\0');
            names.0.insert(at, (if is_short { packed(&padded, name.len()) } else { u128::MAX }, name.into()));
        }
    }

    pub fn add_all(&mut self, other: &Columns) {
        match other {
            Columns::All => *self = Columns::All,
            Columns::Only(names) => names.0.iter().for_each(|(_, name)| self.add(name)),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        if let Columns::Only(names) = self { names.search(name).is_ok() } else { true }
    }
}
