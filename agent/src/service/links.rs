//! The running links: one task for each.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, timeout_at};

use super::worker::{Handle, Worker};
use crate::link::{InputQueue, Link, LinkContext, LinkReport, Reporters, Stop, Stopper};

/// A source's last commit may be slow on a busy card.
const READING_GRACE: Duration = Duration::from_secs(10);
/// What a sink has not delivered by then stays in the outbox.
const SENDING_GRACE: Duration = Duration::from_secs(3);

struct Running {
    link: Arc<dyn Link>,
    updates: watch::Sender<Arc<dyn Link>>,
    reading: Option<Stopper>,
    sending: Stopper,
    join: JoinHandle<()>,
}

pub struct Links {
    running: Vec<Running>,
    input_queue: InputQueue,
    reporters: Reporters,
    worker: Handle,
}

impl Links {
    pub fn new(input_queue: InputQueue, reporters: Reporters, worker: Handle) -> Links {
        Links { running: Vec::new(), input_queue, reporters, worker }
    }

    pub fn health(&self) -> Vec<LinkReport> {
        self.reporters.health()
    }

    /// Starts those of `wanted` that are not running, and updates the rest.
    pub async fn start(&mut self, wanted: &[Arc<dyn Link>]) {
        for link in wanted {
            let Some(running) = self.running.iter_mut().find(|running| running.link.can_become(&**link))
            else {
                let running = self.spawn(link.clone()).await;
                self.running.push(running);
                continue;
            };
            if !running.link.as_ref().equals(link.as_ref().as_any()) {
                running.updates.send_replace(link.clone());
                running.link = link.clone();
            }
        }
    }

    async fn spawn(&self, link: Arc<dyn Link>) -> Running {
        let (reading, stop_reading) = Stop::new();
        let (sending, stop_sending) = Stop::new();
        let (updates, receiver) = watch::channel(link.clone());
        let input_queue = self.input_queue.clone();
        let reporters = self.reporters.clone();
        let settings = link.clone();
        let mailbox = self.worker.mailbox.clone();
        let connect = move |Worker { pipeline, .. }: &mut Worker| {
            let feed = |sink: &String| pipeline.feed(sink).expect("the pipeline has the same config");
            LinkContext {
                input_queue,
                reporters,
                feeds: settings.sinks().iter().map(feed).collect(),
                subscribed: settings
                    .session()
                    .map_or(Vec::new(), |session| pipeline.filters(&session.broker)),
                saved: pipeline.saved_record(&settings.name()),
                mailbox,
                updates: receiver,
                stop_reading,
                stop_sending,
            }
        };
        let context = self.worker.run(connect).await;
        let join = spawn_local(link.clone().run(context));
        Running { link, updates, reading: Some(reading), sending, join }
    }

    /// Stops the chosen links and waits until they have ended. Their input ends first and is
    /// committed, so that their sinks can still deliver its rows.
    pub async fn stop(&mut self, is_chosen: impl Fn(&dyn Link) -> bool) {
        let mut chosen: Vec<_> = self.running.extract_if(.., |running| is_chosen(&*running.link)).collect();
        for running in &mut chosen {
            running.reading = None;
        }
        let (readers, senders) = chosen.into_iter().partition(|running| running.link.sinks().is_empty());
        finish(readers, READING_GRACE).await;
        self.worker.run(|worker| worker.pipeline.commit()).await;
        finish(senders, SENDING_GRACE).await;
    }
}

async fn finish(links: Vec<Running>, grace: Duration) {
    let deadline = Instant::now() + grace;
    let mut joins = Vec::new();
    for Running { sending, join, .. } in links {
        drop(sending);
        joins.push(join);
    }
    for mut join in joins {
        if timeout_at(deadline, &mut join).await.is_err() {
            join.abort();
            let _cancelled = join.await;
        }
    }
}
