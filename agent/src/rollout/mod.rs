//! A gateway's remote config through its life: checked, on trial, and applied or reverted.

mod check;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod record;

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use weir_engine::diagnostic::Diagnostic;

use self::record::{Folder, Outcome, RemoteRecord, Trial, link_name};
use crate::config::remote::Remote;
use crate::fleet::bundle::{Bundle, Content, Target};
use crate::fleet::status::{RemoteStatus, State};
use crate::link::{LinkKind, LinkReport, LinkState};
use crate::observe::snapshot::StreamStatus;
use crate::setup::{Setup, milliseconds};
use crate::store::StateDir;

/// Decides which config is in force. It has no task and is told the time, so the crash simulation drives it.
///
/// Each method that gives a [`Setup`] has made it the one in force, and the caller must go over to it.
///
/// **Crashes.** A version is stored as tried before it is checked, and a trial before it runs. So a bundle
/// that kills the agent does so once. A stored trial that is not paused counts as reverted, so going back
/// needs no write and works on a full disk.
///
/// **State.** Nothing is copied for a revert. The store keeps the state that a changed rule had, and gives
/// it back when the rule returns.
pub struct Rollout {
    /// The local config alone.
    local: Arc<Setup>,
    folder: Box<dyn Folder>,
    record: RemoteRecord,
    trial_ends: Option<Instant>,
    /// The memory that the config in force leaves for reading another.
    reading_bytes: u64,
    /// Why the applied bundle is not in force, though no other is.
    left_out: Option<String>,
    /// Outcomes that have not been announced.
    news: Vec<String>,
}

/// A local config with the best of the stored bundles that fits it.
pub struct Fitted {
    pub setup: Arc<Setup>,
    local: Arc<Setup>,
    /// Why the bundle on trial does not fit, and why the applied one does not.
    trial_error: Option<Diagnostic>,
    applied_error: Option<Diagnostic>,
}

impl Fitted {
    fn new(local: Arc<Setup>, record: &RemoteRecord) -> Fitted {
        let mut fitted = Fitted { setup: local.clone(), local, trial_error: None, applied_error: None };
        let Some(remote) = &fitted.local.config.remote else {
            fitted.trial_error = record.trial.as_ref().map(|_| Diagnostic::new("[remote] was removed"));
            return fitted;
        };
        if let Some(Trial { bundle, .. }) = &record.trial {
            match check::with_bundle(&fitted.local, bundle, None) {
                _ if bundle.signer != remote.key => {
                    fitted.trial_error = Some(Diagnostic::new("the key was changed"))
                }
                Ok(setup) => return Fitted { setup: Arc::new(setup), ..fitted },
                Err(error) => fitted.trial_error = Some(error),
            }
        }
        match record.applied.as_ref().map(|bundle| check::with_bundle(&fitted.local, bundle, None)) {
            Some(Ok(setup)) => fitted.setup = Arc::new(setup),
            Some(Err(error)) => fitted.applied_error = Some(error),
            None => {}
        }
        fitted
    }
}

/// For commands: the config at `path` as the agent runs it, or would at its next start. It changes nothing.
/// Also gives a warning if a stored bundle is not a part of it.
pub fn in_force(path: &Path) -> Result<(Arc<Setup>, Option<Diagnostic>), Diagnostic> {
    let local = Arc::new(Setup::load(path)?);
    if local.config.remote.is_none() {
        return Ok((local, None));
    }
    let state_dir = &local.config.agent.state_dir;
    let mut record = match RemoteRecord::read(state_dir) {
        Ok(record) => record,
        Err(error) => {
            let message = format!("the remote config in {} is left out: {error}", state_dir.display());
            return Ok((local, Some(Diagnostic::new(message))));
        }
    };
    record.trial.take_if(|trial| !trial.is_paused && !StateDir::is_locked(state_dir));
    let Fitted { setup, trial_error, applied_error, .. } = Fitted::new(local, &record);
    let warning = applied_error.or(trial_error).map(|error| Diagnostic {
        message: format!("the remote config is left out: {}", error.message),
        ..error
    });
    Ok((setup, warning))
}

/// For `weir check`: the config at `path` as it would be with a bundle of these files.
pub fn with_content(path: &Path, content: Content) -> Result<Setup, Diagnostic> {
    let local = Setup::load(path)?;
    let Some(remote) = &local.config.remote else {
        return Err(Diagnostic::new(format!("{} has no [remote], so it takes no bundle", path.display())));
    };
    let target = Target::Gateway(local.config.agent.id.clone());
    let bundle = Bundle { signer: remote.key, id: String::new(), target, version: 0, content };
    let mut setup = check::with_bundle(&local, &Arc::new(bundle), Some(local.ceiling.reading_bytes))?;
    setup.config.bundle_version = None;
    Ok(setup)
}

impl Rollout {
    /// `folder` is the state directory, which must be locked.
    pub fn start(local: Arc<Setup>, folder: Box<dyn Folder>) -> (Rollout, Arc<Setup>) {
        let record = RemoteRecord::read(&*folder).unwrap_or_else(|error| {
            tracing::error!("the stored remote config is left out, since it cannot be read: {error}");
            if let Err(error) = RemoteRecord::set_aside(&*folder) {
                tracing::error!("the stored remote config cannot be set aside: {error}");
            }
            RemoteRecord::default()
        });
        let mut rollout = Rollout {
            local: local.clone(),
            folder,
            record,
            trial_ends: None,
            reading_bytes: 0,
            left_out: None,
            news: Vec::new(),
        };
        rollout.resume_trial();
        let setup = rollout.adopt(rollout.fit(local));
        (rollout, setup)
    }

    fn resume_trial(&mut self) {
        let Some(trial) = &mut self.record.trial else { return };
        if !std::mem::take(&mut trial.is_paused) {
            return self.revert("the agent crashed or lost power during the trial".into());
        }
        if let Err(error) = self.record.write(&*self.folder) {
            self.revert(format!("the trial cannot be stored: {error}"));
        }
    }

    /// Call it once the config runs. Opening the store may take minutes, which must not count as a trial.
    pub fn time_trial(&mut self, now: Instant) {
        let remote = self.remote().filter(|_| self.record.trial.is_some());
        self.trial_ends = remote.map(|remote| now + remote.trial);
    }

    fn remote(&self) -> Option<&Remote> {
        self.local.config.remote.as_ref()
    }

    /// What a reload of the local config would put in force. It changes nothing.
    pub fn fit(&self, local: Arc<Setup>) -> Fitted {
        Fitted::new(local, &self.record)
    }

    /// The local config always wins: a bundle that does not fit it is reverted or left out.
    pub fn adopt(&mut self, fitted: Fitted) -> Arc<Setup> {
        self.local = fitted.local;
        self.reading_bytes = fitted.setup.ceiling.reading_bytes;
        if let Some(error) = fitted.trial_error {
            let error = self.refusal(error);
            self.revert(format!("it no longer fits the local config: {error}"));
        }
        self.left_out = fitted.applied_error.map(|error| self.refusal(error));
        if let (Some(error), Some(bundle)) = (&self.left_out, &self.record.applied) {
            self.news.push(format!("version {} is left out: {error}", bundle.version));
        }
        fitted.setup
    }

    /// Logs the whole of an error, and gives what may be reported of it.
    fn refusal(&self, error: Diagnostic) -> String {
        tracing::warn!("remote config: {}", error.summary());
        check::for_the_fleet(&self.local, error)
    }

    /// The last outcome under the present key.
    fn last(&self) -> Option<&Outcome> {
        let key = self.remote()?.key;
        self.record.last.as_ref().filter(|last| last.signer == key)
    }

    /// Puts a bundle on trial, if it is new and passes. `links` and `streams` are as they are just now.
    pub fn offer(
        &mut self,
        bundle: Bundle,
        links: &[LinkReport],
        streams: &[StreamStatus],
    ) -> Option<Arc<Setup>> {
        let is_trusted = self.remote().is_some_and(|remote| remote.key == bundle.signer);
        if !is_trusted || self.last().is_some_and(|last| bundle.version <= last.version) {
            return None;
        }
        let bundle = Arc::new(bundle);
        self.record.last = Some(Outcome {
            signer: bundle.signer,
            version: bundle.version,
            bundle: bundle.id.clone(),
            state: State::Refused,
            error: Some("the agent stopped while it checked the bundle".into()),
        });
        match self.begin_trial(&bundle, links, streams) {
            Ok(setup) => {
                self.reading_bytes = setup.ceiling.reading_bytes;
                self.left_out = None;
                self.news.push(format!("version {} is on trial", bundle.version));
                Some(Arc::new(setup))
            }
            Err(error) => {
                self.conclude(&bundle, State::Refused, error);
                None
            }
        }
    }

    fn begin_trial(
        &mut self,
        bundle: &Arc<Bundle>,
        links: &[LinkReport],
        streams: &[StreamStatus],
    ) -> Result<Setup, String> {
        let unstored = |error| format!("it cannot be stored: {error}");
        self.record.write(&*self.folder).map_err(unstored)?;
        let setup = check::with_bundle(&self.local, bundle, Some(self.reading_bytes))
            .and_then(|setup| check::refuse_eviction(streams, &setup).map(|()| setup))
            .map_err(|error| self.refusal(error))?;
        let up = links.iter().filter(|link| link.state == LinkState::Up);
        // A bundle that replaces one on trial must not take what that has broken for granted.
        let links = match &self.record.trial {
            Some(earlier) => earlier.links.clone(),
            None => up.map(|link| link_name(link.kind, &link.name)).collect(),
        };
        let trial = Some(Trial { bundle: bundle.clone(), links, is_paused: false });
        let mut record = RemoteRecord { trial, ..self.record.clone() };
        record.set_outcome(bundle, State::Trial, None);
        record.write(&*self.folder).map_err(unstored)?;
        self.record = record;
        Ok(setup)
    }

    pub fn trial_ends(&self) -> Option<Instant> {
        self.trial_ends
    }

    /// Applies the bundle on trial, or gives the config to go back to.
    pub fn end_trial(&mut self, broker_answers: bool, links: &[LinkReport]) -> Option<Arc<Setup>> {
        let trial = self.record.trial.clone()?;
        let was_up = |link: &&LinkReport| trial.links.contains(&link_name(link.kind, &link.name));
        let is_lost = |link: &&LinkReport| link.state == LinkState::Down && link.kind != LinkKind::Fleet;
        let cause = match links.iter().filter(is_lost).find(was_up) {
            _ if !broker_answers => "the broker was down at the end of the trial".into(),
            Some(link) => {
                format!("{} was up before the trial, and down at its end", link_name(link.kind, &link.name))
            }
            None => match self.apply(&trial.bundle) {
                Ok(()) => return None,
                Err(error) => format!("it cannot be stored as applied: {error}"),
            },
        };
        self.revert(cause);
        Some(self.adopt(self.fit(self.local.clone())))
    }

    fn apply(&mut self, bundle: &Arc<Bundle>) -> std::io::Result<()> {
        let mut record = RemoteRecord { applied: Some(bundle.clone()), trial: None, ..self.record.clone() };
        record.set_outcome(bundle, State::Applied, None);
        record.write(&*self.folder)?;
        self.record = record;
        self.trial_ends = None;
        self.news.push(format!("version {} is applied", bundle.version));
        Ok(())
    }

    fn revert(&mut self, cause: String) {
        self.trial_ends = None;
        if let Some(trial) = self.record.trial.take() {
            self.conclude(&trial.bundle, State::Reverted, cause);
        }
    }

    /// Notes a bad outcome. It holds for this run even if it cannot be stored.
    fn conclude(&mut self, bundle: &Bundle, state: State, error: String) {
        self.news.push(format!("version {} is {}: {error}", bundle.version, state.word()));
        self.record.set_outcome(bundle, state, Some(error));
        self.store();
    }

    fn store(&self) {
        if let Err(error) = self.record.write(&*self.folder) {
            tracing::error!("remote config: its state cannot be stored: {error}");
        }
    }

    /// A clean stop. The next start begins the trial again.
    pub fn stop(&mut self) {
        if let Some(trial) = &mut self.record.trial {
            trial.is_paused = true;
            self.store();
        }
    }

    /// The outcomes since the last call, a line each.
    pub fn take_news(&mut self) -> Vec<String> {
        std::mem::take(&mut self.news)
    }

    /// `now` is `wall_ms` on the wall clock.
    pub fn status(&self, now: Instant, wall_ms: i64) -> Option<RemoteStatus> {
        let remote = self.remote()?;
        let last = self.last();
        let applied = self.record.applied.as_ref().filter(|_| self.left_out.is_none());
        let running = self.record.trial.as_ref().map(|trial| &trial.bundle).or(applied);
        let mut status = RemoteStatus {
            broker: remote.broker.word().into(),
            group: remote.group.clone(),
            key: remote.key.fingerprint(),
            version: last.map(|last| last.version),
            bundle: last.map(|last| last.bundle.clone()),
            state: last.map(|last| last.state),
            error: last.and_then(|last| last.error.clone()),
            running_version: running.map(|bundle| bundle.version),
            trial_ends_at: self
                .trial_ends
                .map(|end| wall_ms + milliseconds(end.saturating_duration_since(now))),
            is_left_out: self.left_out.is_some(),
        };
        if let (Some(error), Some(bundle)) = (&self.left_out, &self.record.applied) {
            let later = status.error.map(|error| format!("{error}; ")).unwrap_or_default();
            status.error =
                Some(format!("{later}version {} no longer fits the local config: {error}", bundle.version));
            status.state = status.state.filter(|state| *state == State::Reverted).or(Some(State::Refused));
        }
        Some(status)
    }
}
