//! Turns the problems of the status into rows of `weir_events`, so that the two cannot disagree.

use std::collections::HashMap;

use weir_engine::report::{Event, EventKind};
use weir_engine::value::Value;

use super::problems::{Problem, Verdict};
use super::snapshot::Snapshot;

/// How often the status is looked at.
const CHECK_MS: u64 = 2000;
/// A loss that goes on is announced again after this time.
const REPEAT_MS: u64 = 60_000;
/// These have events of their own kind, or are marked on each row.
const ANNOUNCED_ELSEWHERE: &[&str] =
    &["down", "dropped", "left_out", "limit_hits", "refused", "reload_refused", "reverted", "unsynchronised"];

/// An event, and whether its name is that of a sink.
pub struct Announcement {
    pub event: Event,
    pub is_about_sink: bool,
}

#[derive(Clone, Copy)]
struct Announced {
    count: Option<u64>,
    uptime_ms: u64,
}

#[derive(Default)]
pub struct Announcer {
    /// By subject and cause, for the problems that still stand.
    announced: HashMap<(String, String), Announced>,
    checked_ms: u64,
}

impl Announcer {
    pub fn is_due(&self, uptime_ms: u64) -> bool {
        uptime_ms >= self.checked_ms + CHECK_MS
    }

    /// The problems that are new, and those whose count has grown.
    pub fn news(&mut self, snapshot: &Snapshot) -> Vec<Announcement> {
        let uptime_ms = snapshot.uptime_ms;
        self.checked_ms = uptime_ms;
        // Events are rows, so they must wait for a store that takes them.
        if snapshot.store.error.is_some() {
            return Vec::new();
        }
        let before = std::mem::take(&mut self.announced);
        let mut news = Vec::new();
        for problem in Verdict::of(snapshot).problems {
            if ANNOUNCED_ELSEWHERE.contains(&problem.cause.as_str()) {
                continue;
            }
            let key = (problem.subject.clone(), problem.cause.clone());
            let is_current =
                |last: &&Announced| last.count == problem.count || uptime_ms < last.uptime_ms + REPEAT_MS;
            if let Some(last) = before.get(&key).filter(is_current) {
                self.announced.insert(key, *last);
            } else {
                self.announced.insert(key, Announced { count: problem.count, uptime_ms });
                news.push(announcement(&problem));
            }
        }
        news
    }
}

fn announcement(problem: &Problem) -> Announcement {
    let (kind, name) = problem.subject.split_once(' ').unwrap_or(("", &problem.subject));
    let mut event = Event::new(EventKind::Problem, name, problem.message.as_str());
    event.value = problem.count.map(|count| count as f64);
    event.key.push("cause", Value::text(&problem.cause));
    event.key.push("severity", Value::text(problem.severity.word()));
    Announcement { event, is_about_sink: kind == "sink" }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loss_is_announced_at_once_and_then_once_a_minute_while_it_grows() {
        let mut announcer = Announcer::default();
        let mut announced = |seconds: u64, lost: u64| {
            let mut snapshot = Snapshot { uptime_ms: seconds * 1000, ..Snapshot::default() };
            snapshot.store.counters.insert("lost_polls".into(), lost);
            announcer.news(&snapshot).pop().and_then(|news| news.event.value)
        };
        assert_eq!(announced(0, 0), None);
        assert_eq!(announced(2, 3), Some(3.0));
        assert_eq!(announced(30, 5), None);
        assert_eq!(announced(62, 5), Some(5.0));
        assert_eq!(announced(900, 5), None);
    }
}
