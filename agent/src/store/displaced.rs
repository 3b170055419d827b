//! State that no rule of the present config owns. It stays for a while, so that undoing an edit gives it back.

use std::collections::BTreeMap;

use weir_engine::time::Now;
use weir_engine::units::MIB;

use super::entry::{Key, KeyKind};
use super::{Error, Store};

const KEPT_MS: i64 = 7 * 86_400_000;
/// Past this the oldest goes. What the latest edit displaced stays, whatever its size.
const KEPT_BYTES: u64 = 64 * MIB;

pub struct Displaced {
    owner: String,
    bytes: u64,
    /// Unknown until the clock is synchronised.
    since_ms: Option<i64>,
}

impl Store {
    /// Takes the owners of engine state that are not in use, with their bytes. Gives those that were in use until now.
    pub fn displace(&mut self, mut unused: BTreeMap<String, u64>) -> Result<Vec<String>, Error> {
        self.displaced.clear();
        let mut returned = Vec::new();
        self.table.committed().each(KeyKind::Displaced, |entry| {
            match unused.remove_entry(entry.name) {
                Some((owner, bytes)) => {
                    self.displaced.push(Displaced { owner, bytes, since_ms: entry.decode()? })
                }
                None => returned.push(entry.name.to_owned()),
            }
            Ok(())
        })?;
        for owner in returned {
            self.table.remove_series(KeyKind::Displaced, &owner)?;
        }
        self.displaced.sort_by_key(|state| state.since_ms.unwrap_or(i64::MAX));
        let mut bytes =
            unused.values().sum::<u64>() + self.displaced.iter().map(|state| state.bytes).sum::<u64>();
        while bytes > KEPT_BYTES && !unused.is_empty() && !self.displaced.is_empty() {
            bytes -= self.delete_displaced(0)?;
        }
        for (owner, bytes) in &unused {
            self.table.set(Key(KeyKind::Displaced, owner, 0), &None::<i64>)?;
            self.displaced.push(Displaced { owner: owner.clone(), bytes: *bytes, since_ms: None });
        }
        Ok(unused.into_keys().collect())
    }

    /// Deletes the displaced state that has had its time.
    pub fn expire_displaced(&mut self, now: Now) -> Result<(), Error> {
        if !now.synced {
            return Ok(());
        }
        for index in (0..self.displaced.len()).rev() {
            let state = &mut self.displaced[index];
            match state.since_ms.map(|since_ms| now.wall_ms - since_ms) {
                Some(0..=KEPT_MS) => {}
                // A moment of a clock that is years out must not cost the state, so then its time starts again.
                Some(age_ms) if (KEPT_MS..2 * KEPT_MS).contains(&age_ms) => {
                    self.delete_displaced(index)?;
                }
                _ => {
                    state.since_ms = Some(now.wall_ms);
                    self.table.set(Key(KeyKind::Displaced, &state.owner, 0), &state.since_ms)?;
                }
            }
        }
        Ok(())
    }

    /// Gives the bytes that it had.
    fn delete_displaced(&mut self, index: usize) -> Result<u64, Error> {
        let state = self.displaced.remove(index);
        self.table.remove_series(KeyKind::State, &state.owner)?;
        self.table.remove_series(KeyKind::Displaced, &state.owner)?;
        Ok(state.bytes)
    }
}
