//! Opening the store, and what happens when it fails: roll back, hold input off, go on sending what is
//! queued, and try again.

use weir_engine::time::Now;
use weir_engine::units::MIB;

use super::Pipeline;
use super::saved::{self, Finding};
use crate::observe::snapshot::Incident;
use crate::observe::text::counted;
use crate::store::{Error, ROLLED_BACK, Store};

const LONGEST_PAUSE_MS: i64 = 20_000;
/// So much more free space than at a failure means that somebody has made room.
const FREED_BYTES: u64 = 2 * MIB;

#[derive(Default)]
pub struct Failure {
    /// Set from a failure until the next commit that works.
    pub incident: Option<Incident>,
    pub retry_at: i64,
    pub count: u64,
    /// The last commit, for sinks and the status to read until the next try.
    pub view: Option<Store>,
    pause_ms: i64,
    /// The free space when a write found the disk full. Set until the store has been opened again.
    full_at_bytes: Option<u64>,
    /// Rows are dropped to make room only once, until the disk has had room again.
    has_shed: bool,
    /// Found while the store was open.
    damage: Option<Error>,
}

impl Failure {
    /// A commit has worked.
    pub fn end(&mut self, store: &Store) {
        self.has_shed &= !store.disk_is_ample();
        if self.incident.take().is_some() {
            tracing::info!("store: commits work again");
        }
    }
}

impl Pipeline {
    /// Opens the store and continues from its last commit. After an error it can be called again.
    /// A store on a full disk counts as open if it can be read, so that its rows are sent.
    pub fn start(&mut self, now: Now) -> Result<(), Error> {
        let Err(error) = self.open(now) else { return Ok(()) };
        if !error.is_disk_full() || !self.open_view() {
            return Err(error);
        }
        self.hold_off(error);
        Ok(())
    }

    fn open(&mut self, now: Now) -> Result<(), Error> {
        let now = self.out.advance(now);
        self.failure.view = None;
        let opened = match self.failure.damage.take().map_or_else(|| self.open_as_it_is(), Err) {
            Err(cause) if cause.label().is_some() => self.replace(&cause),
            other => other,
        };
        if let Err(error) = &opened {
            self.out.store = None;
            self.make_room_after(error);
            return opened;
        }
        self.engine.realign(now, &mut self.out);
        self.out.schedule.change(now.monotonic_ms);
        self.input_queue.pause(false);
        Ok(())
    }

    fn open_as_it_is(&mut self) -> Result<(), Error> {
        let opened = self.disk.open()?;
        for message in opened.notices {
            self.notify(message);
        }
        let mut store = Store::new(opened.files, self.disk.clone(), &self.setup.arrangement())?;
        if store.is_rolled_back() {
            self.notify(ROLLED_BACK.into());
        }
        if self.failure.full_at_bytes.is_some() {
            self.free_pages(&mut store)?;
        }
        // Until a store has been opened the engine is as new, and a second one would add to the peak.
        if std::mem::replace(&mut self.epoch, store.epoch()) != 0 {
            self.renew_engine(self.setup.clone());
        }
        self.resume(store)
    }

    /// After a full disk, gives the file pages to reuse: those of the rows that were sent meanwhile or, if
    /// there are none and the disk is still full, those of the oldest rows.
    fn free_pages(&mut self, store: &mut Store) -> Result<(), Error> {
        let has_released = self.deliveries.release(store, true)?;
        let sheds = !has_released && !self.failure.has_shed && !self.room_has_returned();
        if sheds {
            store.shed();
        }
        store.commit()?;
        self.failure.has_shed |= sheds;
        self.failure.full_at_bytes = None;
        self.deliveries.count_changes(store, self.out.now.monotonic_ms);
        Ok(())
    }

    fn room_has_returned(&self) -> bool {
        let freed = |bytes: u64| self.disk.available_bytes().saturating_sub(bytes);
        self.failure.full_at_bytes.is_some_and(|bytes| freed(bytes) > FREED_BYTES)
    }

    /// Collection matters more than what cannot be read, so that is kept for a person to look at.
    fn replace(&mut self, cause: &Error) -> Result<(), Error> {
        let path = self.disk.set_aside(cause.label().expect("only an unreadable store is replaced"))?;
        let queued = match self.deliveries.abandon_backlogs() {
            0 => "no queued rows".into(),
            rows => format!("without the {} that were queued", counted(rows, "row")),
        };
        self.note_kept(
            path,
            format!("{cause}, so a new one begins, with a new epoch, no state and {queued}"),
        );
        self.open_as_it_is()
    }

    /// Continues from the store's last commit, with an engine that is new.
    pub(super) fn resume(&mut self, mut store: Store) -> Result<(), Error> {
        let mut findings = saved::restore(&mut self.engine, &mut store, &*self.disk)?;
        for subscriber in self.ingest.subscribers_mut() {
            findings.extend(subscriber.restore(&mut store, &*self.disk)?);
        }
        for finding in findings {
            match finding {
                Finding::Kept { path, message } => self.note_kept(path, message),
                Finding::Notice(message) => self.notify(message),
            }
        }
        self.ingest.restore(&store)?;
        left_behind(&store).for_each(|message| tracing::warn!("{message}"));
        self.deliveries.note_backlogs(&store);
        self.out.store = Some(store);
        Ok(())
    }

    fn notify(&mut self, message: String) {
        tracing::warn!("store: {message}");
        self.notices.retain(|known| known.message != message);
        self.notices.push(Incident { at: self.out.now.wall_ms, message });
    }

    fn note_kept(&mut self, path: String, cause: String) {
        let message = format!("{cause}. It is kept as {path}");
        tracing::error!("{message}");
        self.kept.insert(path, Incident { at: self.out.now.wall_ms, message });
    }

    /// One error for each file that holds what could not be read, for as long as the file is there.
    pub(super) fn kept_files(&self) -> Vec<Incident> {
        let mut errors = Vec::new();
        for path in self.disk.kept_files() {
            let mut error = self.kept.get(&path).cloned().unwrap_or_else(|| Incident {
                at: self.configured_at,
                message: format!("an earlier run could not read what is now in {path}"),
            });
            error.message += "; move that file away to clear this";
            errors.push(error);
        }
        errors
    }

    pub(super) fn fail(&mut self, error: Error) {
        self.out.store = None;
        self.out.error = None;
        self.failure.view = None;
        self.out.schedule.clear(self.out.now.monotonic_ms);
        self.ingest.roll_back();
        self.make_room_after(&error);
        let was_readable = error.label().is_none();
        self.hold_off(error);
        if was_readable && self.failure.pause_ms > 0 {
            self.open_view();
        }
    }

    /// Stops the input until the next try.
    fn hold_off(&mut self, error: Error) {
        self.input_queue.pause(true);
        let now = self.out.now;
        let failure = &mut self.failure;
        if failure.incident.is_none() {
            tracing::error!("store: cannot commit: {error}; input is held off while it tries again");
        }
        // The first try is at once. Reopening reads the whole file, so further ones back off.
        let is_repeat = failure.count > 0 && now.monotonic_ms - failure.retry_at < 3 * LONGEST_PAUSE_MS;
        failure.pause_ms = if is_repeat { (2 * failure.pause_ms).clamp(250, LONGEST_PAUSE_MS) } else { 0 };
        failure.retry_at = now.monotonic_ms + failure.pause_ms;
        failure.count += 1;
        failure.incident = Some(Incident { at: now.wall_ms, message: error.to_string() });
        failure.damage = Some(error).filter(|error| matches!(error, Error::Damaged(_)));
    }

    /// Says whether the last commit can be read. If not, the next try says why.
    fn open_view(&mut self) -> bool {
        let view = self
            .disk
            .open_view()
            .and_then(|view| Store::new(view, self.disk.clone(), &self.setup.arrangement()));
        // An epoch that has only been made up in memory must not reach a receiver.
        self.failure.view = view.ok().filter(|view| !view.is_new() && self.ingest.restore(view).is_ok());
        if let Some(view) = &self.failure.view {
            self.epoch = view.epoch();
        }
        self.failure.view.is_some()
    }

    fn make_room_after(&mut self, error: &Error) {
        if error.is_disk_full() {
            self.disk.hold_reserve(false);
            self.failure.full_at_bytes = Some(self.disk.available_bytes());
        }
    }

    /// A turn while the store is closed.
    pub(super) fn retry(&mut self) {
        if (self.out.now.monotonic_ms >= self.failure.retry_at || self.room_has_returned())
            && let Err(error) = self.open(self.out.now)
        {
            self.fail(error);
        }
        self.feed_sinks();
    }
}

/// What becomes of each removed sink's backlog.
pub fn left_behind(store: &Store) -> impl Iterator<Item = String> {
    store.left_behind().map(|(sink, rows)| {
        format!(
            "sink {sink} was removed with {} queued. They are sent if a sink of that name returns, \
             and are the first to be dropped when the outbox is full",
            counted(rows, "row")
        )
    })
}
