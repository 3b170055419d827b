//! How a link says how it is doing. The status, `weir_events` and the log all come from here.

use std::fmt::Display;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use weir_engine::diagnostic::{abridged, printable};
use weir_engine::report::Event;

use super::{InputQueue, LinkKind, LinkState, lock};
use crate::rate_limit::{RateLimit, TokenBucket};

const MAX_DETAIL_CHARS: usize = 400;
const WARNINGS: RateLimit = RateLimit { burst: 1, period_ms: 60_000 };
/// An input whose outages are this close is unreliable, even while it is up.
const RELAPSE_WITHIN: Duration = Duration::from_secs(15 * 60);

/// How many outages in a row are no warning. A device's two may be one repair. A broker keeps most messages
/// meanwhile, but not if two clients with one id throw each other out. A sink's rows just wait.
fn outages_allowed(kind: LinkKind) -> u32 {
    match kind {
        LinkKind::Device => 2,
        LinkKind::Broker => 5,
        _ => u32::MAX,
    }
}

/// All that is known of one link.
#[derive(Clone, Debug)]
pub struct LinkReport {
    pub kind: LinkKind,
    pub name: String,
    pub state: LinkState,
    pub since: Instant,
    pub last_error: Option<(Instant, String)>,
    pub last_reading: Option<Instant>,
    pub counters: Vec<Counter>,
    /// The outages since it was last up for `RELAPSE_WITHIN`.
    pub close_outages: u32,
}

#[derive(Clone, Debug)]
pub struct Counter {
    pub name: &'static str,
    pub count: u64,
    pub moved_at: Instant,
    /// The latest cause given to [`Reporter::problem`].
    pub detail: Option<String>,
    created: Instant,
    warnings: TokenBucket,
}

impl LinkReport {
    fn count(&mut self, name: &'static str, amount: u64) -> &mut Counter {
        let now = Instant::now();
        let index = self.counters.iter().position(|counter| counter.name == name).unwrap_or_else(|| {
            self.counters.push(Counter {
                name,
                count: 0,
                moved_at: now,
                detail: None,
                created: now,
                warnings: TokenBucket::default(),
            });
            self.counters.len() - 1
        });
        let counter = &mut self.counters[index];
        if amount > 0 {
            counter.count += amount;
            counter.moved_at = now;
        }
        counter
    }
}

/// Makes [`Reporter`]s, and lists those that are still held.
#[derive(Clone)]
pub struct Reporters {
    input_queue: InputQueue,
    all: Arc<Mutex<Vec<Weak<Mutex<LinkReport>>>>>,
}

impl Reporters {
    pub fn new(input_queue: &InputQueue) -> Self {
        Reporters { input_queue: input_queue.clone(), all: Arc::default() }
    }

    /// The link shows in the status for as long as the reporter or a clone of it lives.
    pub fn add(&self, kind: LinkKind, name: &str) -> Reporter {
        let health = Arc::new(Mutex::new(LinkReport {
            kind,
            name: name.into(),
            state: LinkState::Starting,
            since: Instant::now(),
            last_error: None,
            last_reading: None,
            counters: Vec::new(),
            close_outages: 0,
        }));
        let mut all = lock(&self.all);
        all.retain(|known| known.strong_count() > 0);
        all.push(Arc::downgrade(&health));
        Reporter { input_queue: self.input_queue.clone(), health }
    }

    pub fn health(&self) -> Vec<LinkReport> {
        lock(&self.all).iter().filter_map(Weak::upgrade).map(|health| lock(&health).clone()).collect()
    }
}

/// One link's voice. It writes the log lines itself, escaped and rate-limited, so call it every time.
#[derive(Clone)]
pub struct Reporter {
    input_queue: InputQueue,
    health: Arc<Mutex<LinkReport>>,
}

impl Reporter {
    /// The link works. Only a change is logged and makes an event.
    pub fn up(&self) {
        let mut health = lock(&self.health);
        let detail = match health.state {
            LinkState::Up => return,
            LinkState::Starting => "is up".into(),
            LinkState::Down => format!("is up again after {} s", health.since.elapsed().as_secs()),
        };
        health.state = LinkState::Up;
        health.since = Instant::now();
        let noun = health.kind.noun();
        let name = &health.name;
        tracing::info!("{noun} {} {detail}", printable(name));
        self.input_queue.link_event(health.kind, name, true, &format!("{noun} {name} {detail}"));
    }

    /// The link does not work. Only a change is logged and makes an event; the status shows the latest cause.
    pub fn down(&self, cause: impl Display) {
        let cause = tidy(cause);
        let now = Instant::now();
        let mut health = lock(&self.health);
        let mut is_relapse = false;
        if health.state != LinkState::Down {
            let earlier = if health.since.elapsed() < RELAPSE_WITHIN { health.close_outages } else { 0 };
            health.close_outages = earlier.saturating_add(1);
            is_relapse = health.close_outages > outages_allowed(health.kind);
            health.state = LinkState::Down;
            health.since = now;
            health.count("outages", 1);
            tracing::warn!("{} {} is down: {cause}", health.kind.noun(), printable(&health.name));
            self.input_queue.link_event(health.kind, &health.name, false, &cause);
        } else {
            tracing::debug!("{} {} is still down: {cause}", health.kind.noun(), health.name);
        }
        drop(health);
        if is_relapse {
            self.problem("relapses", 1, format_args!("it keeps going down: {cause}"));
        }
        lock(&self.health).last_error = Some((now, cause));
    }

    /// Adds a row to `weir_events` that is named after this link, which is a sink.
    pub fn event(&self, event: Event) {
        self.input_queue.sink_event(event);
    }

    /// A reading or a message came in, or a row was accepted, just now.
    pub fn reading(&self) {
        lock(&self.health).last_reading = Some(Instant::now());
    }

    /// Adds to a counter, named in snake case. An amount of 0 makes it show before it first moves.
    /// `observe/counters.rs` must say what it means for the health.
    pub fn count(&self, counter: &'static str, amount: u64) {
        lock(&self.health).count(counter, amount);
    }

    /// Counts something that went wrong while the link stays up. It becomes a warning in the health
    /// and a row of `weir_events`, and is logged once a minute at most.
    pub fn problem(&self, counter: &'static str, amount: u64, detail: impl Display) {
        let detail = tidy(detail);
        let now = Instant::now();
        let mut health = lock(&self.health);
        let entry = health.count(counter, amount);
        entry.detail = Some(detail.clone());
        if entry.warnings.take(WARNINGS, entry.created.elapsed().as_millis() as i64) {
            let total = entry.count;
            let name = printable(&health.name);
            tracing::warn!("{} {name}: {detail} ({counter}: {total})", health.kind.noun());
        } else {
            tracing::debug!("{} {}: {detail}", health.kind.noun(), health.name);
        }
        health.last_error = Some((now, detail));
    }
}

fn tidy(detail: impl Display) -> String {
    printable(&abridged(&detail.to_string(), MAX_DETAIL_CHARS))
}
