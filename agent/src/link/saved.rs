//! A small record that a link keeps across restarts, in the pipeline's one commit.

use std::sync::{Arc, Mutex};

use super::{InputQueue, lock};

#[derive(Default)]
struct Versions {
    bytes: Vec<u8>,
    /// Counts the changes to `bytes`.
    latest: u64,
    /// The version in the commit that is under way.
    written: u64,
    committed: u64,
}

/// The link and the pipeline each hold a clone. A link counts three copies of it in its memory.
#[derive(Clone)]
pub struct SavedRecord {
    input_queue: InputQueue,
    versions: Arc<Mutex<Versions>>,
}

impl SavedRecord {
    pub fn new(input_queue: &InputQueue, bytes: Vec<u8>) -> SavedRecord {
        let versions = Arc::new(Mutex::new(Versions { bytes, ..Versions::default() }));
        SavedRecord { input_queue: input_queue.clone(), versions }
    }

    /// Empty if nothing was ever set.
    pub fn get(&self) -> Vec<u8> {
        lock(&self.versions).bytes.clone()
    }

    /// The next commit stores it, so it is durable no later than a [`Feed::accept`](super::Feed::accept)
    /// that follows.
    pub fn set(&self, bytes: Vec<u8>) {
        let mut versions = lock(&self.versions);
        if versions.latest == versions.committed {
            self.input_queue.wake();
        }
        versions.bytes = bytes;
        versions.latest += 1;
    }

    /// Forces a commit and waits for it. False if it failed.
    pub async fn commit(&self) -> bool {
        let _dropped = self.input_queue.force_commit().await;
        self.is_committed()
    }

    pub fn is_committed(&self) -> bool {
        let versions = lock(&self.versions);
        versions.latest == versions.committed
    }

    /// For the pipeline: what a commit is to store, if anything.
    pub fn begin_commit(&self) -> Option<Vec<u8>> {
        let mut versions = lock(&self.versions);
        versions.written = versions.latest;
        (versions.latest != versions.committed).then(|| versions.bytes.clone())
    }

    /// For the pipeline: that commit is durable.
    pub fn end_commit(&self) {
        let mut versions = lock(&self.versions);
        versions.committed = versions.written;
    }
}
