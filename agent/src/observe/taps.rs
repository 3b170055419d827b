//! Copies of passing rows, for `weir tail` and the page. They never hold the pipeline back.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use serde::Serialize;
use weir_engine::json;
use weir_engine::report::StreamKind;
use weir_engine::value::Row;

use super::latest::{Found, Latest, Search};
use super::request::Responder;
use super::tail::{Dispatcher, TAIL_BYTES, Tail};

const RECENT_ROWS: usize = 5;
/// Shared equally among the streams.
const RECENT_BYTES: usize = 128 * 1024;
/// Past this many rows a second in all, each stream keeps one row a second. A row counts once a KiB.
const ROWS_A_SECOND: usize = 500;
/// The same while the page is open.
const WATCHED_ROWS_A_SECOND: usize = 2000;
/// A poll of many devices comes all at once, so what is not used adds up to this.
const BURST_ROWS: usize = 5000;
/// The page counts as open, and the values as a sample, for this long.
const LATELY_S: i64 = 10;
const MAX_TAILS: usize = 4;

pub enum TapRequest {
    /// Each stream's latest rows, newest first.
    Recent(Responder<BTreeMap<String, Vec<RecentRow>>>),
    Latest(Search, Responder<Found>),
    Tail(String, Responder<Result<Arc<Tail>, String>>),
}

#[derive(Clone, Default, Serialize)]
pub struct RecentRow {
    ts: i64,
    /// A JSON object, unless `cut`. As text, it also keeps 64-bit integers exact in a browser.
    json: String,
    cut: bool,
}

#[derive(Default)]
struct Tap {
    name: String,
    /// It leaves so many of `rows_left`, so that the results of rules do not crowd out the devices.
    spares_rows: usize,
    recent: VecDeque<RecentRow>,
    /// The latest second in which `recent` took a row.
    sampled_in: i64,
    tails: Vec<Arc<Tail>>,
}

/// Lives on the pipeline thread, and sees every row of every stream.
#[derive(Default)]
pub struct Taps {
    taps: Vec<Tap>,
    /// `None` without a page. Rows then go only to tails.
    pub latest: Option<Latest>,
    now_ms: i64,
    second: i64,
    rows_left: usize,
    /// The seconds until which the page counts as open, and what it shows as a sample.
    watched_until: i64,
    sampled_until: i64,
    scratch: Vec<u8>,
    dispatcher: Dispatcher,
}

impl Taps {
    /// Bounds on what is held for the tails and for the page, apart from copies of the largest row.
    pub const TAILS_BYTES: usize = MAX_TAILS * 2 * TAIL_BYTES;
    pub const PAGE_BYTES: usize = 2 * RECENT_BYTES;

    /// Names the streams by their index, at start and after a reload. Tails follow their stream's name.
    pub fn set_streams<'a>(&mut self, streams: impl IntoIterator<Item = (&'a str, StreamKind)>) {
        let mut old: HashMap<_, _> = self.taps.drain(..).map(|tap| (tap.name.clone(), tap)).collect();
        for (name, kind) in streams {
            let is_input = matches!(kind, StreamKind::Source | StreamKind::Events);
            let spares_rows = if is_input { 0 } else { BURST_ROWS / 4 };
            self.taps.push(Tap { name: name.into(), spares_rows, ..old.remove(name).unwrap_or_default() });
        }
        let (rows, bytes) = self.share();
        for tap in &mut self.taps {
            tap.recent.retain(|row| row.json.capacity() <= bytes);
            tap.recent.drain(..tap.recent.len().saturating_sub(rows));
        }
        for tail in old.values().flat_map(|tap| &tap.tails) {
            tail.end();
        }
    }

    /// Call with the wall clock before each batch of rows.
    pub fn set_time(&mut self, now_ms: i64) {
        self.now_ms = now_ms;
        let second = now_ms / 1000;
        if second != self.second {
            let rate = if second < self.watched_until { WATCHED_ROWS_A_SECOND } else { ROWS_A_SECOND };
            let seconds = second.abs_diff(self.second).min(BURST_ROWS as u64) as usize;
            self.rows_left = BURST_ROWS.min(self.rows_left + seconds * rate);
            self.second = second;
        }
    }

    #[inline]
    pub fn wants(&self, stream: usize) -> bool {
        self.taps.get(stream).is_some_and(|tap| {
            let is_sampled = self.rows_left > tap.spares_rows || tap.sampled_in != self.second;
            (is_sampled && self.latest.is_some()) || !tap.tails.is_empty()
        })
    }

    /// Whether a `weir tail` waits for rows.
    pub fn is_tailed(&self) -> bool {
        self.taps.iter().any(|tap| !tap.tails.is_empty())
    }

    /// Call it before the rows of a source's message.
    #[inline]
    pub fn set_topic(&mut self, stream: usize, topic: &str) {
        if self.wants(stream)
            && let Some(latest) = &mut self.latest
        {
            latest.set_topic(stream, topic);
        }
    }

    /// Shows a row to whoever watches. Ask [`Taps::wants`] first.
    pub fn show(&mut self, stream: usize, ts: i64, row: &Row) {
        self.scratch.clear();
        json::write_row(&mut self.scratch, row);
        let kept_bytes = self.latest.as_mut().map_or(0, |latest| latest.record(stream, row, self.now_ms));
        self.rows_left = self.rows_left.saturating_sub(1 + self.scratch.len().max(kept_bytes) / 1024);
        if self.rows_left <= self.taps[stream].spares_rows {
            self.sampled_until = self.second + LATELY_S;
        }
        self.record(stream, ts);
    }

    /// How many rows each stream keeps, and how many bytes of each.
    fn share(&self) -> (usize, usize) {
        let bytes = RECENT_BYTES / self.taps.len().max(1);
        let rows = (bytes / 512).clamp(1, RECENT_ROWS);
        (rows, bytes / rows)
    }

    fn record(&mut self, stream: usize, ts: i64) {
        let (rows, bytes) = self.share();
        let tap = &mut self.taps[stream];
        tap.tails.retain(|tail| Arc::strong_count(tail) > 1);
        self.dispatcher.send(&tap.tails, ts, &self.scratch);
        if self.latest.is_none() {
            return;
        }
        tap.sampled_in = self.second;
        let oldest = if tap.recent.len() >= rows { tap.recent.pop_front() } else { None };
        let mut json = oldest.unwrap_or_default().json;
        let kept = &self.scratch[..self.scratch.len().min(bytes)];
        json.clear();
        json.reserve_exact(kept.len());
        json.push_str(kept.utf8_chunks().next().map_or("", |chunk| chunk.valid()));
        tap.recent.push_back(RecentRow { ts, cut: json.len() < self.scratch.len(), json });
    }

    pub fn answer(&mut self, request: TapRequest) {
        match request {
            TapRequest::Recent(reply) => {
                let rows = |tap: &Tap| (tap.name.clone(), tap.recent.iter().rev().cloned().collect());
                reply.send(self.taps.iter().map(rows).collect());
            }
            TapRequest::Latest(search, reply) => {
                self.watched_until = self.second + LATELY_S;
                let found = self.latest.as_ref().map(|latest| latest.search(&search)).unwrap_or_default();
                reply.send(Found { is_sample: self.second < self.sampled_until, ..found });
            }
            TapRequest::Tail(name, reply) => reply.send(self.open_tail(&name)),
        }
    }

    fn open_tail(&mut self, name: &str) -> Result<Arc<Tail>, String> {
        for tap in &mut self.taps {
            tap.tails.retain(|tail| Arc::strong_count(tail) > 1);
        }
        if self.taps.iter().map(|tap| tap.tails.len()).sum::<usize>() >= MAX_TAILS {
            return Err(format!("{MAX_TAILS} tails are running already, which is the limit"));
        }
        let tail = Arc::new(Tail::default());
        let tap = self.taps.iter_mut().find(|tap| tap.name == name).ok_or("there is no such stream")?;
        tap.tails.push(tail.clone());
        Ok(tail)
    }
}

#[cfg(test)]
mod tests {
    use weir_engine::value::Value;

    use super::*;

    fn offer(taps: &mut Taps, stream: usize, n: i64) {
        if taps.wants(stream) {
            taps.show(stream, n, &Row::from_iter([("n", Value::exact(n))]));
        }
    }

    fn with_page() -> Taps {
        Taps { latest: Some(crate::observe::latest::tests::streams(&["first", "second"])), ..Taps::default() }
    }

    fn sources<const N: usize>(names: [&str; N]) -> [(&str, StreamKind); N] {
        names.map(|name| (name, StreamKind::Source))
    }

    #[test]
    fn a_flood_of_results_leaves_room_for_a_poll_of_every_device() {
        let mut taps = with_page();
        taps.set_streams([("meters", StreamKind::Source), ("rule", StreamKind::Rule)]);
        taps.set_time(60_000);
        (0..50_000).for_each(|n| offer(&mut taps, 1, n));
        (0..1000).for_each(|n| offer(&mut taps, 0, n));
        assert_eq!(taps.taps[0].recent.back().unwrap().json, r#"{"n":999}"#);
    }

    #[test]
    fn every_row_reaches_a_tail_or_is_counted_as_missed() {
        let mut taps = with_page();
        taps.set_streams(sources(["a"]));
        let tail = taps.open_tail("a").unwrap();
        (0..50_000).for_each(|n| offer(&mut taps, 0, n));
        let queue = tail.queue();
        assert!(queue.lines.len() < TAIL_BYTES + 100);
        assert_eq!(queue.lines.iter().filter(|byte| **byte == b'\n').count() as u64 + queue.missed, 50_000);
    }

    #[test]
    fn a_flood_on_one_stream_does_not_hide_a_rare_row_on_another() {
        let mut taps = with_page();
        taps.set_streams(sources(["flood", "alarm"]));
        taps.set_time(5000);
        (0..50_000).for_each(|n| offer(&mut taps, 0, n));
        offer(&mut taps, 1, 7);
        assert_eq!(taps.taps[0].recent.len(), RECENT_ROWS);
        assert_eq!(taps.taps[1].recent[0].json, r#"{"n":7}"#);
    }

    #[test]
    fn tails_follow_their_name_through_a_reload_and_end_with_their_stream() {
        let mut taps = with_page();
        taps.set_streams(sources(["a", "b"]));
        let a = taps.open_tail("a").unwrap();
        let b = taps.open_tail("b").unwrap();
        taps.set_streams(sources(["b"]));
        offer(&mut taps, 0, 1);
        assert!(a.queue().ended);
        assert_eq!(b.queue().lines, b"{\"ts\":1,\"values\":{\"n\":1}}\n");
    }

    #[test]
    fn without_a_page_only_a_tail_wants_rows() {
        let mut taps = Taps::default();
        taps.set_streams(sources(["a"]));
        taps.set_time(5000);
        assert!(!taps.wants(0));
        let tail = taps.open_tail("a").unwrap();
        offer(&mut taps, 0, 1);
        assert!(!tail.queue().lines.is_empty() && taps.taps[0].recent.is_empty());
    }

    #[test]
    fn a_long_row_is_cut_between_characters() {
        let mut taps = with_page();
        taps.set_streams(sources(["a"]));
        taps.set_time(5000);
        taps.show(0, 0, &Row::from_iter([("xy", Value::text("é".repeat(RECENT_BYTES)))]));
        let row = &taps.taps[0].recent[0];
        assert!(row.cut && row.json.ends_with('é') && row.json.len() <= RECENT_BYTES / RECENT_ROWS);
    }
}
