//! The routes of the status page, `/metrics` and `/healthz`.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};
use weir_engine::diagnostic::{abridged, printable};
use weir_engine::report::{RollupView, StreamKind, TablePage};

use super::http::{Head, Response, TEXT, read_head};
use super::latest::{Search, contains_words};
use super::problems::Severity;
use super::snapshot::Snapshot;
use super::{Request, Requester, TapRequest, Verdict, metrics};

const MAX_CONNECTIONS: usize = 24;
/// Answers grow with the config, so few are held at once.
const MAX_ANSWERS: usize = 2;
const CLIENT_PATIENCE: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(5);

const MAX_WORDS: usize = 16;
const SEARCHED_TABLE_PAGES: usize = 32;

const CHARTED_ROLLUPS: usize = 24;
const CHARTED_KEYS: usize = 6;
const CHARTED_KEY_CHARS: usize = 100;
pub(super) const CHARTED_INTERVALS: usize = 1440;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    ("/page.css", "text/css; charset=utf-8", include_str!("page/page.css")),
    ("/alarms.js", SCRIPT, include_str!("page/alarms.js")),
    ("/cards.js", SCRIPT, include_str!("page/cards.js")),
    ("/chart.js", SCRIPT, include_str!("page/chart.js")),
    ("/contact.js", SCRIPT, include_str!("page/contact.js")),
    ("/dom.js", SCRIPT, include_str!("page/dom.js")),
    ("/format.js", SCRIPT, include_str!("page/format.js")),
    ("/gauges.js", SCRIPT, include_str!("page/gauges.js")),
    ("/links.js", SCRIPT, include_str!("page/links.js")),
    ("/page.js", SCRIPT, include_str!("page/page.js")),
    ("/parts.js", SCRIPT, include_str!("page/parts.js")),
    ("/pipeline.js", SCRIPT, include_str!("page/pipeline.js")),
    ("/problems.js", SCRIPT, include_str!("page/problems.js")),
    ("/rates.js", SCRIPT, include_str!("page/rates.js")),
    ("/values.js", SCRIPT, include_str!("page/values.js")),
    ("/views.js", SCRIPT, include_str!("page/views.js")),
];

/// Serves until it is dropped.
pub struct Server(AbortHandle);

impl Server {
    /// A busy port never stops collection: it is logged, and tried again.
    pub fn start(address: SocketAddr, requester: Requester) -> Server {
        let site =
            Site { requester, answers: Semaphore::new(MAX_ANSWERS), loopback: address.ip().is_loopback() };
        Server(tokio::spawn(accept(address, Arc::new(site))).abort_handle())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.0.abort();
    }
}

async fn bind(address: SocketAddr) -> TcpListener {
    let mut reported = false;
    loop {
        match TcpListener::bind(address).await {
            Ok(listener) => {
                tracing::info!("status page: http://{}/", listener.local_addr().unwrap_or(address));
                return listener;
            }
            Err(error) if !reported => tracing::warn!("status page: cannot listen on {address} yet: {error}"),
            Err(_) => {}
        }
        reported = true;
        sleep(RETRY).await;
    }
}

async fn accept(address: SocketAddr, site: Arc<Site>) {
    let listener = bind(address).await;
    let mut tasks = JoinSet::new();
    let mut open = VecDeque::<AbortHandle>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(RETRY).await;
            continue;
        };
        while tasks.try_join_next().is_some() {}
        open.retain(|connection| !connection.is_finished());
        // The oldest gives way, so that idle connections cannot lock a health check out.
        if open.len() >= MAX_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
        }
        open.push_back(tasks.spawn(site.clone().serve(stream)));
        tokio::task::yield_now().await;
    }
}

struct Site {
    requester: Requester,
    answers: Semaphore,
    loopback: bool,
}

impl Site {
    async fn serve(self: Arc<Self>, mut stream: TcpStream) {
        let Ok(head) = timeout(CLIENT_PATIENCE, read_head(&mut stream)).await else { return };
        {
            let _turn = self.answers.acquire().await;
            let (response, with_body) = match head {
                Ok(head) => (self.respond(&head).await.unwrap_or_else(unavailable), head.wants_body),
                Err(refusal) => (refusal, true),
            };
            let _ = stream.set_nodelay(true);
            let _ = timeout(CLIENT_PATIENCE, response.write(&mut stream, with_body)).await;
        }
        // Closing with input unread would reset the connection before the client sees a refusal.
        let mut rest = tokio::io::AsyncReadExt::take(stream, 256 * 1024);
        let _ = timeout(CLIENT_PATIENCE, tokio::io::copy(&mut rest, &mut tokio::io::sink())).await;
    }

    async fn respond(&self, head: &Head) -> Result<Response, String> {
        if let Some((_, content_type, body)) = FILES.iter().find(|(path, ..)| *path == head.path) {
            return Ok(Response::ok(content_type, *body));
        }
        // Any web site can point a name of its own at 127.0.0.1, and would then be able to read rows.
        if self.loopback && head.path.starts_with("/api/") && !head.host.as_deref().is_none_or(is_local) {
            return Ok(Response::refusal(
                "403 Forbidden",
                "open this page as localhost or by its IP address",
            ));
        }
        let snapshot = self.requester.ask(Request::Snapshot);
        match head.path.as_str() {
            "/healthz" => Ok(health(&snapshot.await?, head.query == "strict")),
            "/metrics" => Ok(Response::ok(
                "text/plain; version=0.0.4; charset=utf-8",
                metrics::render(&snapshot.await?),
            )),
            "/api/status" => json(&Verdict::of(&snapshot.await?)),
            "/api/rollups" => json(&self.charts(&snapshot.await?).await?),
            "/api/rows" => json(&self.requester.ask(|reply| Request::Tap(TapRequest::Recent(reply))).await?),
            "/api/latest" => {
                let search = Search {
                    streams: head.parameters("stream").collect(),
                    key: head.parameters("key").next(),
                    words: words(head),
                    first: head.number("first").unwrap_or(0),
                    each: head.number("each"),
                };
                json(&self.requester.ask(|reply| Request::Tap(TapRequest::Latest(search, reply))).await?)
            }
            "/api/table" => json(&self.table_rows(head).await?),
            _ => Ok(Response::refusal("404 Not Found", "weir serves /, /metrics and /healthz")),
        }
    }

    /// The first page of a table that has rows with the words. `next` tells where the search has stopped.
    async fn table_rows(&self, head: &Head) -> Result<TablePage, String> {
        let name = head.parameters("name").next().unwrap_or_default();
        let words = words(head);
        let mut found = TablePage { lines: String::new(), next: Some(head.number("first").unwrap_or(0)) };
        for _ in 0..SEARCHED_TABLE_PAGES {
            let Some(first) = found.next.filter(|_| found.lines.is_empty()) else { break };
            let page = self.requester.ask(|reply| Request::Table(name.clone(), first, reply)).await?;
            let TablePage { lines, next } = page.unwrap_or(TablePage { lines: String::new(), next: None });
            found.lines.extend(lines.split_inclusive('\n').filter(|line| contains_words(line, &words)));
            found.next = next;
        }
        Ok(found)
    }

    /// The first rings of the first rollups. `weir rollups` has the rest.
    async fn charts(&self, snapshot: &Snapshot) -> Result<Vec<RollupView>, String> {
        let rollups = snapshot.streams.iter().filter(|stream| stream.kind == StreamKind::Rollup);
        let rollups = rollups.take(CHARTED_ROLLUPS);
        let share = CHARTED_INTERVALS / rollups.clone().count().max(1);
        let mut views = Vec::new();
        for stream in rollups {
            let Some(mut view) = self.requester.rollup(&stream.name, 0, share).await? else { continue };
            view.rings.truncate(CHARTED_KEYS);
            view.rings.shrink_to_fit();
            for ring in &mut view.rings {
                ring.intervals.truncate(share);
                ring.intervals.shrink_to_fit();
                ring.key.values_mut().for_each(shorten);
            }
            views.push(view);
        }
        Ok(views)
    }
}

fn words(head: &Head) -> Vec<String> {
    let text = head.parameters("find").next().unwrap_or_default().to_lowercase();
    text.split_whitespace().take(MAX_WORDS).map(String::from).collect()
}

/// A chart's title needs only the start of a key.
fn shorten(part: &mut serde_json::Value) {
    let text = part.as_str().map_or_else(|| part.to_string(), String::from);
    if text.chars().count() > CHARTED_KEY_CHARS {
        *part = abridged(&text, CHARTED_KEY_CHARS).into();
    }
}

fn is_local(host: &str) -> bool {
    let name = match host.strip_prefix('[') {
        Some(rest) => rest.split(']').next(),
        None => host.split(':').next(),
    };
    name.is_some_and(|name| name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok())
}

fn json(value: &impl Serialize) -> Result<Response, String> {
    let body = serde_json::to_string(value).map_err(|error| error.to_string())?;
    Ok(Response::ok("application/json", body))
}

fn unavailable(reason: String) -> Response {
    Response::refusal("503 Service Unavailable", &reason)
}

/// A link that is down fails only the strict check: restarting weir would not bring it back.
fn health(snapshot: &Snapshot, strict: bool) -> Response {
    let verdict = Verdict::of(snapshot);
    let mut body = verdict.health.word().to_string();
    for problem in &verdict.problems {
        body.extend(["\n", &printable(&problem.subject), ": ", &printable(&problem.message)]);
    }
    if snapshot.store.error.is_some() || (strict && verdict.health == Severity::Error) {
        unavailable(body)
    } else {
        Response::ok(TEXT, body + "\n")
    }
}
