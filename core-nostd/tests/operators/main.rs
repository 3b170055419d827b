//! Zones, spans, counters, deadbands, alarms, joins and `reorder` against plain models, on seeded input.

mod alarms;
mod counters;
mod joins;
mod reorder;
mod windows;
mod zones;

use std::ops::{Deref, DerefMut};

use serde::Serialize;
use serde::de::DeserializeOwned;
use weir_core::{Buffer, Full, Held, Storage};

/// Storage as on a gateway, where only a limit in bytes bounds an operator.
struct Growing;

impl Storage for Growing {
    const CAPACITY: usize = usize::MAX;
    type Buffer<T> = Items<T>;
}

struct Items<T>(Vec<T>);

impl<T> Default for Items<T> {
    fn default() -> Self {
        Items(Vec::new())
    }
}

impl<T> Deref for Items<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> DerefMut for Items<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

impl<T> Buffer<T> for Items<T> {
    fn set_capacity(&mut self, _: usize) {}

    fn push(&mut self, item: T) -> Result<(), Full<T>> {
        self.0.push(item);
        Ok(())
    }

    fn truncate(&mut self, len: usize) {
        self.0.truncate(len);
    }
}

/// Saves and restores, which must not change what the state counts against its limit.
fn restart<T: Serialize + DeserializeOwned + Held>(state: &mut T) {
    let copy: T = postcard::from_bytes(&postcard::to_allocvec(state).unwrap()).unwrap();
    assert_eq!(copy.heap_bytes(), state.heap_bytes());
    *state = copy;
}
