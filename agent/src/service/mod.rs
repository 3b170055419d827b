//! The service's life: start, reloads and a clean stop.

pub mod clock;
pub mod links;
pub mod logging;
pub mod systemd;
pub mod time_service;
pub mod worker;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::select;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{sleep, timeout};
use weir_engine::diagnostic::Diagnostic;
use weir_engine::units::format_size;

use self::clock::Clock;
use self::links::Links;
use self::worker::{Handle, Worker};
use crate::budget::ceiling;
use crate::fleet::bundle::Bundle;
use crate::link::net::sleep_until;
use crate::link::wiring::Wiring;
use crate::link::{InputQueue, LinkKind, LinkState, Reporters, SessionId};
use crate::observe::snapshot::Incident;
use crate::observe::{Requester, control, web};
use crate::pipeline::Pipeline;
use crate::rollout::{Fitted, Rollout};
use crate::setup::Setup;
use crate::store::StateDir;

/// How long the broker may take to answer at the end of a trial.
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

pub enum Error {
    Config(Diagnostic),
    Other(String),
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Error::Other(format!("cannot start: {error}"))
    }
}

/// Runs the agent until SIGTERM or SIGINT, or for `stop_after`.
pub fn run(config_path: &Path, stop_after: Option<Duration>) -> Result<(), Error> {
    logging::init();
    std::panic::set_hook(Box::new(end_with_a_message));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let tasks = tokio::task::LocalSet::new();
    // As a task it is polled only when it is woken, and not whenever a link is.
    let service = tasks.spawn_local(serve(config_path.into(), stop_after));
    let outcome = tasks.block_on(&runtime, service).expect("a panic ends the process");
    drop(tasks);
    // A sink's request or a name look-up may still be blocked, and has nothing to save.
    runtime.shutdown_background();
    outcome
}

async fn serve(config_path: PathBuf, stop_after: Option<Duration>) -> Result<(), Error> {
    let mut signals = Signals::listen()?;
    let local = Arc::new(Setup::load(&config_path).map_err(Error::Config)?);
    let disk = Arc::new(StateDir::lock(&local.config.agent.state_dir).map_err(Error::Other)?);
    let folder = Box::new(local.config.agent.state_dir.clone());
    let (mut rollout, setup) = Rollout::start(local, folder);
    let started = select! {
        service = Service::start(setup, disk.clone(), &mut rollout) => Some(service?),
        () = signals.stop() => None,
    };
    let Some(mut service) = started else {
        rollout.stop();
        return Ok(());
    };
    let mut time_up = std::pin::pin!(sleep(stop_after.unwrap_or(Duration::MAX)));
    loop {
        select! {
            biased;
            _ = signals.terminate.recv() => break,
            _ = signals.interrupt.recv() => break,
            () = &mut time_up, if stop_after.is_some() => break,
            () = service.worker.new_epoch.notified() => service.restart_sinks().await,
            _ = signals.hang_up.recv() => service.reload(&mut rollout).await,
            () = sleep_until(rollout.trial_ends().map(Into::into)) => service.end_trial(&mut rollout).await,
            bundle = service.worker.mailbox.next_bundle() => service.try_bundle(bundle, &mut rollout).await,
        }
    }
    rollout.stop();
    service.stop().await.map_err(Error::Other)
}

/// redb panics on a page that the disk has damaged since the store was opened.
fn end_with_a_message(panic: &std::panic::PanicHookInfo) {
    let cause = panic.to_string().replace('\n', " ");
    eprintln!(
        "error: weir cannot go on ({cause}). The cause is a damaged store or a fault in weir. \
         The next start checks the store, and continues from its last commit if it is whole"
    );
    std::process::exit(1);
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hang_up: Signal,
}

impl Signals {
    fn listen() -> std::io::Result<Signals> {
        // With a handler, a file size limit makes a write fail as on a full disk, and does not kill.
        drop(signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?);
        Ok(Signals {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hang_up: signal(SignalKind::hangup())?,
        })
    }

    async fn stop(&mut self) {
        select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}

struct Service {
    setup: Arc<Setup>,
    worker: Handle,
    links: Links,
    requester: Requester,
    web: Option<web::Server>,
    control: control::Server,
}

impl Service {
    async fn start(setup: Arc<Setup>, disk: Arc<StateDir>, rollout: &mut Rollout) -> Result<Service, Error> {
        let agent = &setup.config.agent;
        let input_queue = InputQueue::default();
        let clock = Clock::new();
        let pipeline =
            Pipeline::new(setup.clone(), disk, input_queue.clone(), || fastrand::u64(..), clock.now());
        let reporters = Reporters::new(&input_queue);
        let (worker, epoch) =
            Worker::start(pipeline, clock, &input_queue, &reporters).await.map_err(Error::Other)?;
        rollout.time_trial(Instant::now());
        report_remote(&worker, rollout).await;
        let requester = worker.requester();
        let control = control::Server::start(agent.socket.as_deref(), &agent.state_dir, requester.clone())
            .map_err(Error::Other)?;
        let web = agent.listen.map(|address| web::Server::start(address, requester.clone()));
        tracing::info!(
            "weir {} started as {}, with epoch {epoch} and a memory ceiling of {}",
            env!("CARGO_PKG_VERSION"),
            agent.id,
            format_size(setup.ceiling.bytes())
        );
        log_warnings(&setup);
        let mut links = Links::new(input_queue, reporters, worker.clone());
        links.start(&setup.wiring.links).await;
        systemd::ready();
        Ok(Service { setup, worker, links, requester, web, control })
    }

    async fn restart_sinks(&mut self) {
        self.links.stop(|link| !link.sinks().is_empty()).await;
        self.links.start(&self.setup.wiring.links).await;
    }

    /// Everything that can be refused is checked before anything changes.
    async fn reload(&mut self, rollout: &mut Rollout) {
        systemd::reloading();
        match Setup::load(&self.setup.path).and_then(|local| self.allow(rollout.fit(Arc::new(local)))) {
            Ok(fitted) => {
                self.apply(rollout.adopt(fitted)).await;
                report_remote(&self.worker, rollout).await;
                let ceiling = format_size(self.setup.ceiling.bytes());
                tracing::info!("reloaded {}, with a memory ceiling of {ceiling}", self.setup.path.display());
                let note = |worker: &mut Worker| {
                    worker.reloads += 1;
                    worker.reload_error = None;
                };
                self.worker.run(note).await;
            }
            Err(refusal) => {
                let message = refusal.summary();
                tracing::error!("the reload is refused, and the old config goes on running: {message}");
                let note = |worker: &mut Worker| {
                    worker.pipeline.announce_config("reload", &format!("refused: {message}"));
                    worker.reload_error = Some(Incident { at: worker.clock.now().wall_ms, message });
                };
                self.worker.run(note).await;
            }
        }
        systemd::ready();
    }

    async fn try_bundle(&mut self, bundle: Bundle, rollout: &mut Rollout) {
        let streams = self.worker.run(|worker| worker.snapshot().streams).await;
        if let Some(setup) = rollout.offer(bundle, &self.links.health(), &streams) {
            self.apply(setup).await;
            rollout.time_trial(Instant::now());
        }
        report_remote(&self.worker, rollout).await;
    }

    async fn end_trial(&mut self, rollout: &mut Rollout) {
        let is_down = self
            .links
            .health()
            .iter()
            .any(|link| link.kind == LinkKind::Fleet && link.state == LinkState::Down);
        // A dead connection looks alive until its keep-alive runs out.
        let broker_answers = !is_down && timeout(PROBE_TIMEOUT, self.worker.mailbox.probe()).await.is_ok();
        if let Some(setup) = rollout.end_trial(broker_answers, &self.links.health()) {
            self.apply(setup).await;
        }
        report_remote(&self.worker, rollout).await;
    }

    fn allow(&self, fitted: Fitted) -> Result<Fitted, Diagnostic> {
        let setup = &fitted.setup;
        let old = &self.setup.config.agent;
        let new = &setup.config.agent;
        let fixed = [("state_dir", old.state_dir != new.state_dir), ("socket", old.socket != new.socket)];
        if let Some((key, _)) = fixed.into_iter().find(|(_, has_changed)| *has_changed) {
            return Err(Diagnostic::new(format!("`{key}` has changed, which takes a restart")));
        }
        if let Some(id) = abandoned_session(&self.setup.wiring, &setup.wiring) {
            return Err(Diagnostic::new(format!(
                "the client id `{id}` has changed, which takes a restart, and loses what the broker queues for it"
            )));
        }
        if let Some(address) = new.listen.filter(|new| old.listen.is_none_or(|old| old.port() != new.port()))
        {
            std::net::TcpListener::bind(address)
                .map_err(|error| Diagnostic::new(format!("cannot listen on {address}: {error}")))?;
        }
        Ok(fitted)
    }

    async fn apply(&mut self, setup: Arc<Setup>) {
        let wanted = &setup.wiring.links;
        self.links.stop(|link| !wanted.iter().any(|new| link.can_become(&**new))).await;
        let for_pipeline = setup.clone();
        self.worker.run(|worker| worker.pipeline.reload(for_pipeline)).await;
        self.links.start(wanted).await;
        if setup.config.agent.listen != self.setup.config.agent.listen {
            self.web =
                setup.config.agent.listen.map(|address| web::Server::start(address, self.requester.clone()));
        }
        self.setup = setup;
        log_warnings(&self.setup);
    }

    async fn stop(mut self) -> Result<(), String> {
        systemd::stopping();
        self.links.stop(|_| true).await;
        // While the directory is still locked, or this could remove the next agent's socket.
        drop((self.control, self.web));
        self.worker.close().await.inspect(|()| tracing::info!("stopped"))
    }
}

async fn report_remote(worker: &Handle, rollout: &mut Rollout) {
    let status = rollout.status(Instant::now(), jiff::Timestamp::now().as_millisecond());
    let news = rollout.take_news();
    worker.run(move |worker| worker.set_remote(status, &news)).await;
}

/// The client id of an input that would come back to the same broker under another id.
fn abandoned_session(old: &Wiring, new: &Wiring) -> Option<String> {
    let sessions =
        |wiring: &Wiring| -> Vec<_> { wiring.links.iter().filter_map(|link| link.session()).collect() };
    let is_in = |sessions: &[SessionId], one: &SessionId| {
        sessions.iter().any(|other| other.host == one.host && other.client_id == one.client_id)
    };
    let before = sessions(old);
    let after = sessions(new);
    let is_replaced = |session: &&SessionId| {
        !is_in(&after, session)
            && after.iter().any(|other| other.host == session.host && !is_in(&before, other))
    };
    before.iter().find(is_replaced).map(|session| session.client_id.clone())
}

fn log_warnings(setup: &Setup) {
    setup.warnings().for_each(|warning| tracing::warn!("{}", warning.summary()));
    if let Some(limit) = ceiling::control_group_limit_bytes().filter(|limit| *limit < setup.ceiling.bytes()) {
        tracing::warn!(
            "the service may use only {}, which is under the ceiling; raise its MemoryMax=",
            format_size(limit)
        );
    }
}
