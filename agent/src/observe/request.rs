//! How the control socket and the web server ask the pipeline thread.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use weir_engine::report::{RollupView, TablePage};

use super::snapshot::Snapshot;
use super::taps::TapRequest;
use crate::store::{HistoryPage, HistoryQuery};

/// A question for the pipeline, which answers between two batches of input.
pub enum Request {
    Snapshot(Responder<Snapshot>),
    /// For [`Taps::answer`](super::Taps::answer).
    Tap(TapRequest),
    /// The rollup with this target, with the rings of these keys.
    Rollup(String, Range<usize>, Responder<Option<RollupView>>),
    /// Rows of the table with this name, from this place on.
    Table(String, usize, Responder<Option<TablePage>>),
    History(HistoryQuery, Responder<Result<HistoryPage, String>>),
}

/// The way back to whoever asked.
pub struct Responder<T> {
    sender: oneshot::Sender<T>,
    /// Held until the pipeline answers, so that questions cannot pile up behind a stalled one.
    _turn: OwnedSemaphorePermit,
}

impl<T> Responder<T> {
    pub fn send(self, answer: T) {
        // The requester may have hung up, which is their right.
        let _ = self.sender.send(answer);
    }
}

/// The asking end. At most one request waits for the pipeline at a time.
#[derive(Clone)]
pub struct Requester {
    deliver: Arc<dyn Fn(Request) + Send + Sync>,
    turn: Arc<Semaphore>,
}

impl Requester {
    const PATIENCE: Duration = Duration::from_secs(20);

    /// `deliver` puts a request in the pipeline's inbox and wakes it. It must not block.
    pub fn new(deliver: impl Fn(Request) + Send + Sync + 'static) -> Requester {
        Requester { deliver: Arc::new(deliver), turn: Arc::new(Semaphore::new(1)) }
    }

    /// A rollup with as many rings, from `first_key` on, as hold about `intervals` intervals.
    pub async fn rollup(
        &self,
        target: &str,
        first_key: usize,
        intervals: usize,
    ) -> Result<Option<RollupView>, String> {
        let with_keys = |keys| self.ask(|reply| Request::Rollup(target.into(), keys, reply));
        let Some(settings) = with_keys(0..0).await? else { return Ok(None) };
        let keys = (intervals / settings.intervals.max(1)).max(1);
        with_keys(first_key..first_key.saturating_add(keys)).await
    }

    pub async fn ask<T>(&self, request: impl FnOnce(Responder<T>) -> Request) -> Result<T, String> {
        let exchange = async {
            let (sender, answer) = oneshot::channel();
            let turn = self.turn.clone().acquire_owned().await.ok()?;
            (self.deliver)(request(Responder { sender, _turn: turn }));
            answer.await.ok()
        };
        match tokio::time::timeout(Self::PATIENCE, exchange).await {
            Ok(Some(answer)) => Ok(answer),
            Ok(None) => Err("the agent is stopping".into()),
            Err(_) => Err(format!(
                "the pipeline has not answered for {} s; the disk may be stalled",
                Self::PATIENCE.as_secs()
            )),
        }
    }
}
