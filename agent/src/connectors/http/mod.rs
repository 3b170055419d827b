//! The HTTP sink: a POST a message, one at a time.

mod client;
pub mod config;
mod secrets;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use weir_engine::units::KIB;

use self::client::{Client, Reply};
pub(super) use self::config::CONNECTOR;
use self::config::HttpTarget;
use crate::link::net::{self, Backoff};
use crate::link::sending::pacer::Pacer;
use crate::link::sending::packer::{Packer, Route};
use crate::link::sending::triage::{Refusal, Triage};
use crate::link::sending::{has_work, note_accepted, rests_until};
use crate::link::{Feed, Link, LinkContext, LinkKind, Reporter, Task};

/// A wrong clock or a wild header must not silence the sink for longer.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

impl Link for HttpTarget {
    fn name(&self) -> String {
        format!("sink {}", self.name)
    }

    fn memory_bytes(&self) -> u64 {
        let message_bytes = self.encoding.max_message_bytes as u64;
        let gzip_bytes = if self.gzip { 384 * KIB + 2 * message_bytes } else { 0 };
        net::memory_bytes(self.tls.as_ref())
            + Packer::memory_bytes(&self.encoding)
            + message_bytes
            + gzip_bytes
            + 160 * KIB
    }

    fn sinks(&self) -> Vec<String> {
        vec![self.name.clone()]
    }

    fn run(self: Arc<Self>, context: LinkContext) -> Task {
        Box::pin(run(self, context))
    }
}

/// What a reply means for the rows that were sent.
enum Disposition {
    Accepted,
    /// The fault may lie with these rows, or one of them.
    Refused {
        is_too_large: bool,
        cause: String,
    },
    /// The fault lies elsewhere, so the rows are kept.
    Later {
        wait: Duration,
        cause: String,
    },
}

fn judge(outcome: Result<Reply, String>) -> Disposition {
    let Reply { status, retry_after, excerpt } = match outcome {
        Ok(reply) => reply,
        Err(cause) => return Disposition::Later { wait: Duration::ZERO, cause },
    };
    let hint = match status {
        200..=299 => return Disposition::Accepted,
        409 if !retry_after.is_zero() => "the server cannot take rows now",
        400 | 409 | 413 | 422 => {
            return Disposition::Refused {
                is_too_large: status == 413,
                cause: format!("HTTP {status} {excerpt}"),
            };
        }
        300..=399 => "weir follows no redirect; set `url` to the new address",
        401 | 403 => "the server refuses our credentials",
        404 | 405 | 410 => "check `url`",
        415 => "check `format`, `gzip` and the Content-Type header",
        429 => "too many requests; consider `batch` or `max_rate`",
        _ => "the server cannot take rows now",
    };
    let quoted = if excerpt.is_empty() { excerpt } else { format!(" ({excerpt})") };
    Disposition::Later {
        wait: retry_after.min(LONGEST_RETRY_AFTER),
        cause: format!("HTTP {status}: {hint}{quoted}"),
    }
}

async fn run(target: Arc<HttpTarget>, mut context: LinkContext) {
    let feed = context.only_feed();
    let stop = context.stop_sending;
    let reporter = context.reporters.add(LinkKind::Sink, &target.name);
    let mut sink = HttpSink {
        packer: Packer::new(&target.gateway, &feed, &target.encoding, target.expires, &reporter),
        triage: Triage::new(&reporter),
        client: Client::new(&target),
        pacer: Pacer::new(target.rate),
        backoff: Backoff::default(),
        reporter,
        feed,
    };
    while has_work(&mut sink.feed, &stop).await {
        if let Some(time) = sink.pacer.busy_until() {
            sleep_until(time).await;
        }
        if let Some(time) = sink.send_next().await
            && !rests_until(time, &stop).await
        {
            return;
        }
    }
}

struct HttpSink<'a> {
    feed: Feed,
    packer: Packer,
    triage: Triage,
    client: Client<'a>,
    pacer: Pacer,
    backoff: Backoff,
    reporter: Reporter,
}

impl HttpSink<'_> {
    /// Posts one message. Gives the time for the next, if that has to wait.
    async fn send_next(&mut self) -> Option<Instant> {
        let is_probe = self.triage.is_probing();
        let last = if is_probe {
            self.packer.probe(&mut self.feed, |_, _, _| Route::Send).await?
        } else {
            self.packer.round(&mut self.feed, |_, _, _| Route::Send).await?
        };
        let Some(message) = self.packer.messages.first() else {
            if is_probe {
                self.triage.probed(false, &mut self.feed);
            } else {
                self.triage.dismiss();
                self.feed.accept(last);
            }
            tokio::task::yield_now().await;
            return self.triage.busy_until();
        };
        let rows = message.draft.rows;
        self.pacer.spend(message.draft.body.len());
        match judge(self.client.post(&message.draft.body).await) {
            Disposition::Later { wait, cause } => {
                self.reporter.down(cause);
                self.triage.rewind(&mut self.feed);
                return Some(self.backoff.failed().max(Instant::now() + wait));
            }
            verdict if is_probe => {
                self.triage.probed(matches!(verdict, Disposition::Accepted), &mut self.feed)
            }
            Disposition::Accepted => {
                note_accepted(&self.reporter, rows);
                self.feed.accept(last);
                self.backoff.succeeded();
                self.packer.passed();
                self.triage.accepted();
            }
            Disposition::Refused { cause, .. } if self.packer.packs_single_rows() => {
                if let Some(through) = self.triage.refused(last, Refusal::General, cause, &mut self.feed) {
                    self.feed.accept(through);
                    self.reporter.up();
                }
            }
            Disposition::Refused { is_too_large, .. } => {
                self.packer.split(rows, is_too_large);
                self.feed.rewind();
            }
        }
        self.triage.busy_until()
    }
}
