//! The records that links keep, to and from the store.

use std::collections::BTreeMap;
use std::convert::Infallible;

use crate::link::SavedRecord;
use crate::link::wiring::Wiring;
use crate::store::{Error, StateKind, Store};

/// By the name of the link. The record of a link that is removed stays in the store.
#[derive(Default)]
pub struct LinkRecords(BTreeMap<String, SavedRecord>);

/// A broker's name has no slash, so this cannot be taken for its session.
fn owner(link: &str) -> String {
    format!("link/{link}")
}

pub fn read(store: &Store, link: &str) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    let Ok(()) = store.restore::<Infallible>(StateKind::Link, &owner(link), |record| {
        bytes = record.to_vec();
        Ok(())
    })?;
    Ok(bytes)
}

impl LinkRecords {
    pub fn configure(&mut self, wiring: &Wiring) {
        self.0.retain(|name, _| wiring.links.iter().any(|link| link.name() == *name));
    }

    /// A link that starts again gets the record that it had, which may be newer than `stored`.
    pub fn attach(&mut self, link: &str, stored: SavedRecord) -> SavedRecord {
        self.0.entry(link.into()).or_insert(stored).clone()
    }

    pub fn have_changes(&self) -> bool {
        !self.0.values().all(SavedRecord::is_committed)
    }

    pub fn save(&self, store: &mut Store) -> Result<(), Error> {
        for (link, record) in &self.0 {
            if let Some(bytes) = record.begin_commit() {
                store.save(StateKind::Link, &owner(link), &bytes, true)?;
            }
        }
        Ok(())
    }

    pub fn committed(&self) {
        self.0.values().for_each(SavedRecord::end_commit);
    }
}
