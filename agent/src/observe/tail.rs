//! The rows on their way to one `weir tail`.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use tokio::sync::Notify;
use weir_engine::json;
use weir_engine::value::Number;

/// How much may wait for one reader, while as much again is being written to it.
pub const TAIL_BYTES: usize = 64 * 1024;

/// The rows waiting for one reader. It ends when the reader drops it.
#[derive(Default)]
pub struct Tail {
    queue: Mutex<TailBatch>,
    wake: Notify,
}

#[derive(Default)]
pub struct TailBatch {
    /// The line of a row that is too large for `lines`. It comes before them.
    pub large_line: Option<Arc<Vec<u8>>>,
    /// `{"ts":..,"values":{..}}`, a line each.
    pub lines: Vec<u8>,
    /// Rows that came after `lines` and did not fit.
    pub missed: u64,
    /// A reload removed the stream.
    pub ended: bool,
}

impl Tail {
    pub(super) fn queue(&self) -> MutexGuard<'_, TailBatch> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn end(&self) {
        self.queue().ended = true;
        self.wake.notify_one();
    }

    /// Waits for rows. Safe to cancel.
    pub async fn next(&self) -> TailBatch {
        self.wake.notified().await;
        std::mem::take(&mut self.queue())
    }
}

/// Gives rows to tails. Only one row of over `TAIL_BYTES` is on its way at a time, and its tails share it.
#[derive(Default)]
pub(super) struct Dispatcher {
    large_line: Weak<Vec<u8>>,
}

impl Dispatcher {
    pub fn send(&mut self, tails: &[Arc<Tail>], ts: i64, values: &[u8]) {
        let is_large = values.len() > TAIL_BYTES;
        let mut large_line = None;
        if is_large && !tails.is_empty() && self.large_line.strong_count() == 0 {
            let mut line = Vec::new();
            write_line(&mut line, ts, values);
            self.large_line = Arc::downgrade(large_line.insert(Arc::new(line)));
        }
        for tail in tails {
            let mut queue = tail.queue();
            if queue.missed == 0 && queue.lines.len() + values.len() <= TAIL_BYTES {
                write_line(&mut queue.lines, ts, values);
            } else if queue.missed == 0 && queue.lines.is_empty() && large_line.is_some() {
                queue.large_line.clone_from(&large_line);
            } else {
                queue.missed += 1;
            }
            tail.wake.notify_one();
        }
    }
}

fn write_line(out: &mut Vec<u8>, ts: i64, values: &[u8]) {
    const ENVELOPE_BYTES: usize = 40;
    out.reserve(values.len() + ENVELOPE_BYTES);
    out.extend_from_slice(b"{\"ts\":");
    json::write_number(out, Number::exact(ts));
    for part in [b",\"values\":", values, b"}\n"] {
        out.extend_from_slice(part);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tails_share_one_large_row_and_count_the_next_as_missed() {
        let tails = [Arc::new(Tail::default()), Arc::new(Tail::default())];
        let large = vec![b'7'; TAIL_BYTES + 1];
        let mut dispatcher = Dispatcher::default();
        for values in [&large[..], b"1", &large] {
            dispatcher.send(&tails, 5, values);
        }
        let batches = tails.each_ref().map(|tail| std::mem::take(&mut *tail.queue()));
        for batch in &batches {
            assert_eq!(Arc::strong_count(batch.large_line.as_ref().unwrap()), 2);
            assert_eq!((&batch.lines[..], batch.missed), (&b"{\"ts\":5,\"values\":1}\n"[..], 1));
        }
        drop(batches);
        dispatcher.send(&tails, 6, &large);
        assert!(tails.iter().all(|tail| tail.queue().large_line.is_some()));
    }
}
