//! The pipeline's thread. Commits block, so they must stay off the thread that keeps links alive.

use std::io::ErrorKind;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, oneshot};

use super::clock::Clock;
use super::systemd::{self, Heartbeat};
use crate::fleet::status::{RemoteStatus, Report};
use crate::link::{Batch, InputQueue, Mailbox, Reporters};
use crate::observe::snapshot::{Incident, Snapshot};
use crate::observe::{Announcer, Request, Requester, StatusRows, Verdict};
use crate::pipeline::Pipeline;
use crate::{observe, store};

/// The longest sleep, so that a step of the wall clock is seen in silence too.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// Deeply nested SQL and JSON recurse. Only the pages that are touched count as memory.
const STACK_BYTES: usize = 8 << 20;

enum Command {
    Request(Request),
    /// Runs after all the input that came before it.
    Run(Box<dyn FnOnce(&mut Worker) + Send>),
    Close(oneshot::Sender<Result<(), String>>),
}

/// The async thread's end of the worker.
#[derive(Clone)]
pub struct Handle {
    commands: mpsc::Sender<Command>,
    input_queue: InputQueue,
    /// Notified when the store has been replaced.
    pub new_epoch: Arc<Notify>,
    pub mailbox: Mailbox,
}

impl Handle {
    fn send(&self, command: Command) {
        // Once the worker has ended, dropping the command tells whoever waits for it.
        let _ = self.commands.send(command);
        self.input_queue.wake();
    }

    pub fn requester(&self) -> Requester {
        let handle = self.clone();
        Requester::new(move |request| handle.send(Command::Request(request)))
    }

    pub async fn run<T: Send + 'static>(&self, job: impl FnOnce(&mut Worker) -> T + Send + 'static) -> T {
        let (sender, result) = oneshot::channel();
        self.send(Command::Run(Box::new(|worker| drop(sender.send(job(worker))))));
        result.await.expect("the pipeline runs until it is closed")
    }

    pub async fn close(self) -> Result<(), String> {
        let (sender, result) = oneshot::channel();
        self.send(Command::Close(sender));
        result.await.expect("the pipeline runs until it is closed")
    }
}

pub struct Worker {
    pub pipeline: Pipeline,
    pub clock: Clock,
    pub reloads: u64,
    pub reload_error: Option<Incident>,
    remote: Option<RemoteStatus>,
    mailbox: Mailbox,
    input_queue: InputQueue,
    reporters: Reporters,
    heartbeat: Heartbeat,
    announcer: Announcer,
    status_rows: StatusRows,
    batch: Batch,
}

impl Worker {
    /// Returns once the store is open, with its epoch.
    pub async fn start(
        pipeline: Pipeline,
        clock: Clock,
        input_queue: &InputQueue,
        reporters: &Reporters,
    ) -> Result<(Handle, u32), String> {
        let (commands, inbox) = mpsc::channel();
        let handle = Handle {
            commands,
            input_queue: input_queue.clone(),
            new_epoch: Arc::default(),
            mailbox: Mailbox::default(),
        };
        let mut worker = Worker {
            pipeline,
            clock,
            reloads: 0,
            reload_error: None,
            remote: None,
            mailbox: handle.mailbox.clone(),
            input_queue: input_queue.clone(),
            reporters: reporters.clone(),
            heartbeat: Heartbeat::new(),
            announcer: Announcer::default(),
            status_rows: StatusRows::default(),
            batch: Batch::default(),
        };
        let new_epoch = handle.new_epoch.clone();
        let thread = std::thread::Builder::new().name("pipeline".into()).stack_size(STACK_BYTES);
        let (opened, outcome) = oneshot::channel();
        let spawned = thread.spawn(move || {
            // Each thread allocates from its own heap, so state restored on another would be paid for twice.
            let epoch = worker.open();
            let is_open = epoch.is_ok();
            if opened.send(epoch).is_ok() && is_open {
                worker.serve(&inbox, &new_epoch);
            }
        });
        spawned.map_err(|error| format!("cannot start a thread: {error}"))?;
        Ok((handle, outcome.await.expect("the thread answers before it ends")?))
    }

    /// Gives the store's epoch. It waits out a full or failing disk, since exiting would only make
    /// systemd start the agent again.
    fn open(&mut self) -> Result<u32, String> {
        let mut pause = Duration::from_millis(100);
        while let Err(error) = self.pipeline.start(self.clock.now()) {
            let message =
                format!("cannot open the store in {}: {error}", self.pipeline.state_dir().display());
            match error {
                store::Error::Io(error) if error.kind() == ErrorKind::PermissionDenied => {
                    return Err(message);
                }
                // `weir history` lets go of the store within moments of seeing an agent start.
                store::Error::Busy if pause < Duration::from_secs(1) => {}
                _ => tracing::error!("{message}; trying again"),
            }
            systemd::still_starting(&message);
            std::thread::sleep(pause);
            pause = Duration::from_secs(20).min(pause * 2);
        }
        Ok(self.pipeline.epoch())
    }

    fn serve(mut self, inbox: &mpsc::Receiver<Command>, new_epoch: &Notify) {
        let mut epoch = self.pipeline.epoch();
        loop {
            self.turn(self.wait());
            if let Ok(command) = inbox.try_recv() {
                // The turn may have begun before the command was sent. This one takes all that came before it.
                self.turn(Duration::ZERO);
                // Another command may have been sent with the wake-up that was just used.
                self.input_queue.wake();
                match command {
                    Command::Request(request) => self.answer(request),
                    Command::Run(job) => job(&mut self),
                    Command::Close(sender) => return drop(sender.send(self.pipeline.close())),
                }
            }
            self.report_health();
            if self.heartbeat.wait() == Some(Duration::ZERO) {
                self.heartbeat.beat(observe::summary(&self.snapshot()));
            }
            if std::mem::replace(&mut epoch, self.pipeline.epoch()) != epoch {
                new_epoch.notify_one();
            }
        }
    }

    fn report_health(&mut self) {
        let is_due = self.announcer.is_due(self.pipeline.uptime_ms());
        if !is_due && self.status_wait() != Some(Duration::ZERO) {
            return;
        }
        let snapshot = self.snapshot();
        for news in self.announcer.news(&snapshot) {
            self.pipeline.announce_problem(news);
        }
        let verdict = Verdict::of(&snapshot);
        self.report_to_fleet(&verdict);
        if let Some(row) =
            self.pipeline.status_every().and_then(|every| self.status_rows.next(every, &verdict))
        {
            self.pipeline.report_status(&row);
        }
    }

    /// Takes the state of the remote config, and its outcomes since the last call.
    pub fn set_remote(&mut self, remote: Option<RemoteStatus>, news: &[String]) {
        self.remote = remote;
        for line in news {
            tracing::info!("remote config: {line}");
            self.pipeline.announce_config("remote", line);
        }
        self.report_to_fleet(&Verdict::of(&self.snapshot()));
    }

    fn report_to_fleet(&self, verdict: &Verdict) {
        let report =
            self.remote.clone().map(|remote| Report { health: verdict.health.word().into(), remote });
        self.mailbox.set_report(report);
    }

    fn status_wait(&self) -> Option<Duration> {
        self.status_rows.wait(self.pipeline.status_every()?, self.pipeline.uptime_ms())
    }

    fn wait(&self) -> Duration {
        let gathering = (!self.batch.is_empty()).then(|| self.pipeline.gather_ms());
        let waits =
            self.pipeline.wait_ms(self.clock.now()).into_iter().chain(gathering).map(Duration::from_millis);
        waits.chain(self.heartbeat.wait()).chain(self.status_wait()).fold(LONGEST_WAIT, Duration::min)
    }

    fn turn(&mut self, wait: Duration) {
        // While input flows, it gathers between turns. After a pause, the first of it starts one.
        let is_flowing = !self.batch.is_empty();
        self.input_queue.take(&mut self.batch, wait, is_flowing);
        if let Some(step_ms) = self.clock.follow() {
            let first_arrival = self.batch.iter().next().map_or_else(Instant::now, |(arrived, _)| arrived);
            self.pipeline.clock_stepped(step_ms, self.clock.at(first_arrival));
        }
        for (arrived, input) in self.batch.iter() {
            self.pipeline.take(input, self.clock.at(arrived));
            self.heartbeat.show_progress();
        }
        self.pipeline.turn(self.clock.now());
        if !self.batch.settling.is_empty() {
            self.pipeline.commit();
            self.batch.settling.clear();
        }
    }

    fn answer(&mut self, request: Request) {
        match request {
            Request::Snapshot(reply) => reply.send(self.snapshot()),
            Request::Tap(request) => self.pipeline.taps().answer(request),
            Request::Rollup(target, keys, reply) => reply.send(self.pipeline.rollup_view(&target, keys)),
            Request::Table(name, first, reply) => reply.send(self.pipeline.table_page(&name, first)),
            Request::History(query, reply) => reply.send(self.pipeline.history(&query)),
        }
    }

    pub fn snapshot(&self) -> Snapshot {
        let mut snapshot = self.pipeline.snapshot(&self.reporters.health(), Instant::now());
        snapshot.remote = self.remote.clone();
        snapshot.config.reloads = self.reloads;
        snapshot.config.reload_error = self.reload_error.clone();
        snapshot
    }
}
