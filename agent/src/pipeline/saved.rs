//! The engine's state, to and from the store. Its owner there is `stream/fingerprint`.

use std::convert::Infallible;

use weir_engine::run::{Engine, Record};
use weir_engine::saved::journal::{Replay, Unreadable};

use crate::store::{Disk, Error, StateKind, Store};

/// What a user must be told about a restore.
pub enum Finding {
    /// State that could not be read is now in this file.
    Kept {
        path: String,
        message: String,
    },
    Notice(String),
}

fn owner(stream: &str, fingerprint: u64) -> String {
    format!("{stream}/{fingerprint:016x}")
}

pub fn save(engine: &mut Engine, store: &mut Store, whole: bool) -> Result<(), Error> {
    engine.save(whole, &mut |id, record| {
        let owner = owner(id.stream, id.identity.fingerprint);
        match record {
            Record::Snapshot(bytes) => store.save(StateKind::Engine, &owner, bytes, true),
            Record::Journal(bytes) => store.save(StateKind::Engine, &owner, bytes, false),
        }
    })
}

/// Fills a new engine. The next commit puts the store in order: it moves state to its present
/// fingerprint, and marks what the engine has no use for.
pub fn restore(engine: &mut Engine, store: &mut Store, disk: &dyn Disk) -> Result<Vec<Finding>, Error> {
    let mut stored = store.owners(StateKind::Engine)?;
    let mut findings = Vec::new();
    let states = engine.state_ids().into_iter().map(|id| (id.stream.to_owned(), id.identity.clone()));
    for (stream, identity) in states.collect::<Vec<_>>() {
        let present = owner(&stream, identity.fingerprint);
        let released = identity.released.iter().map(|fingerprint| owner(&stream, *fingerprint));
        let mut candidates = [present.clone()].into_iter().chain(released);
        let Some(found) = candidates.find(|owner| stored.remove(owner).is_some()) else { continue };
        match restore_one(engine, store, &stream, &found)? {
            Ok(Replay::Same) if found == present => continue,
            Ok(Replay::Same) => engine.supersede(&stream),
            Ok(Replay::Differs) => {
                engine.supersede(&stream);
                findings.push(Finding::Notice(format!(
                    "the state of {stream} was rebuilt from its journal, which gave other rows than before. \
                     This version computes something differently, so its next results may be off"
                )));
            }
            Err(cause) => {
                let path = disk.keep_state(&found, &export(store, StateKind::Engine, &found)?)?;
                let message = format!("{stream} starts afresh, since its saved state is unreadable: {cause}");
                findings.push(Finding::Kept { path, message });
            }
        }
        store.forget(StateKind::Engine, &found)?;
    }
    for owner in store.displace(stored)? {
        let (stream, _) = owner.rsplit_once('/').unwrap_or((&owner, ""));
        let change = if engine.state_ids().iter().any(|id| id.stream == stream) {
            "starts afresh, since its definition or its input has changed"
        } else {
            "no longer keeps state"
        };
        tracing::info!("{stream} {change}; what it had comes back if the edit is undone within a week");
    }
    Ok(findings)
}

fn restore_one(
    engine: &mut Engine,
    store: &Store,
    stream: &str,
    owner: &str,
) -> Result<Result<Replay, Unreadable>, Error> {
    let mut is_first = true;
    let mut replay = Replay::Same;
    let outcome = store.restore(StateKind::Engine, owner, |bytes| {
        let record = if is_first { Record::Snapshot(bytes) } else { Record::Journal(bytes) };
        is_first = false;
        if engine.restore(stream, record)? == Replay::Differs {
            replay = Replay::Differs;
        }
        Ok(())
    })?;
    Ok(outcome.map(|()| replay))
}

/// An owner's records, each after its length as four bytes, low byte first.
pub fn export(store: &Store, kind: StateKind, owner: &str) -> Result<Vec<u8>, Error> {
    let mut content = Vec::new();
    let Ok(()) = store.restore::<Infallible>(kind, owner, |record| {
        content.reserve_exact(4 + record.len());
        content.extend((record.len() as u32).to_le_bytes());
        content.extend(record);
        Ok(())
    })?;
    Ok(content)
}
