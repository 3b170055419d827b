//! The sink `modbus_server`: a read-only Modbus TCP server for the latest values.
//!
//! tokio-modbus's server spawns a task for each connection, and can neither count nor end them. A PLC
//! that restarts leaves its old connection open, so here the one that has been silent longest makes room.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::select;
use tokio::time::{Instant, sleep_until};
use weir_engine::units::KIB;

use super::config::Server;
use super::expiry::{self, Circumstances};
use super::image::Image;
use crate::connectors::modbus::tcp::{HEADER_BYTES, LENGTH_END, MAX_FRAME_BYTES};
use crate::link::net::{self, Backoff};
use crate::link::sending::has_work;
use crate::link::{Feed, Link, LinkContext, LinkKind, Reporter, SavedRecord, Task};

impl Link for Server {
    fn name(&self) -> String {
        format!("sink {}", self.name)
    }

    fn memory_bytes(&self) -> u64 {
        // A field's settings, its value, and its part of the saved record.
        32 * KIB + self.registers.len() as u64 * 2 * KIB + self.max_connections as u64 * 2 * KIB
    }

    fn sinks(&self) -> Vec<String> {
        vec![self.name.clone()]
    }

    fn run(self: Arc<Self>, context: LinkContext) -> Task {
        Box::pin(run(self, context))
    }
}

struct Running<'a> {
    server: &'a Server,
    image: RefCell<Image<'a>>,
    saved: SavedRecord,
    reporter: Reporter,
    /// Rows before this position are from before a restart.
    inherited_before: u64,
}

struct Connection<'a> {
    heard_at: Rc<Cell<Instant>>,
    task: Pin<Box<dyn Future<Output = io::Result<()>> + 'a>>,
}

async fn run(server: Arc<Server>, mut context: LinkContext) {
    let mut feed = context.only_feed();
    let reporter = context.reporters.add(LinkKind::Sink, &server.name);
    reporter.count("requests", 0);
    reporter.count("values_refused", 0);
    // The record is another link's if the sink had another type. Then there are no values yet.
    let saved = postcard::from_bytes(&context.saved.get()).unwrap_or_default();
    let is_clock_synced = feed.is_clock_synced();
    let image = Image::new(&server.registers, saved, |value| {
        server.deadline_ms(
            value.ts,
            Circumstances { is_clock_synced, is_inherited: true, is_row_unsynced: value.unsynced },
        )
    });
    let inherited_before = feed.end();
    let running = Running {
        server: &server,
        image: RefCell::new(image),
        saved: context.saved,
        reporter,
        inherited_before,
    };
    // Before it listens, so that no client sees a value again that had been replaced before a crash.
    running.take_rows(&mut feed).await;
    let follow = async {
        while has_work(&mut feed, &context.stop_sending).await {
            running.take_rows(&mut feed).await;
        }
    };
    select! {
        () = follow => {}
        () = running.listen() => {}
    }
}

impl Server {
    fn deadline_ms(&self, ts: i64, circumstances: Circumstances) -> Option<i64> {
        match self.expires {
            Some(expires) => expiry::deadline_ms(ts, circumstances, expires, expiry::now()),
            None => Some(i64::MAX),
        }
    }
}

impl Running<'_> {
    async fn take_rows(&self, feed: &mut Feed) {
        let end = feed.end();
        let is_clock_synced = feed.is_clock_synced();
        let mut last = None;
        while let Some((position, record)) = feed.peek().await {
            let is_inherited = position < self.inherited_before;
            let circumstances =
                Circumstances { is_clock_synced, is_inherited, is_row_unsynced: record.unsynced };
            if let Some(deadline_ms) = self.server.deadline_ms(record.ts, circumstances) {
                for refusal in self.image.borrow_mut().update(&record, deadline_ms) {
                    self.reporter.problem("values_refused", 1, refusal);
                }
                self.reporter.reading();
                self.reporter.count("rows_sent", 1);
            } else {
                self.reporter.problem(
                    "rows_too_old",
                    1,
                    "a row was older than `expires`, or of an unknown age",
                );
            }
            feed.advance();
            last = Some(position);
            if position + 1 >= end {
                break;
            }
        }
        if let Some(position) = last {
            self.saved
                .set(postcard::to_stdvec(&self.image.borrow().save()).expect("writing to a Vec cannot fail"));
            feed.accept(position);
        }
    }

    async fn listen(&self) {
        let address = self.server.listen;
        let mut backoff = Backoff::default();
        loop {
            let error = match TcpListener::bind(address).await {
                Ok(listener) => {
                    self.reporter.up();
                    self.accept(listener).await
                }
                Err(error) => error,
            };
            let is_privileged = error.kind() == io::ErrorKind::PermissionDenied;
            let hint = if is_privileged { "; a port below 1024 needs CAP_NET_BIND_SERVICE" } else { "" };
            self.reporter.down(format_args!("cannot listen on {address}: {}{hint}", net::explain(&error)));
            sleep_until(backoff.failed()).await;
        }
    }

    /// Serves connections until the listener fails.
    async fn accept(&self, listener: TcpListener) -> io::Error {
        let mut connections: Vec<Connection> = Vec::new();
        loop {
            let next = poll_fn(|context| {
                connections.retain_mut(|connection| connection.task.as_mut().poll(context).is_pending());
                listener.poll_accept(context)
            });
            let socket = match next.await {
                Ok((socket, _)) => socket,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
                Err(error) => return error,
            };
            if connections.len() == self.server.max_connections {
                connections.sort_by_key(|connection| connection.heard_at.get());
                connections.remove(0);
                let detail =
                    "closed the connection that was silent longest, to stay within `max_connections`";
                self.reporter.problem("connections_evicted", 1, detail);
            }
            let heard_at = Rc::new(Cell::new(Instant::now()));
            connections.push(Connection { task: Box::pin(self.serve(socket, heard_at.clone())), heard_at });
        }
    }

    async fn serve(&self, mut socket: TcpStream, heard_at: Rc<Cell<Instant>>) -> io::Result<()> {
        socket.set_nodelay(true)?;
        let mut frame = [0; MAX_FRAME_BYTES];
        loop {
            socket.read_exact(&mut frame[..HEADER_BYTES]).await?;
            let end = LENGTH_END + usize::from(u16::from_be_bytes([frame[4], frame[5]]));
            if frame[2..4] != [0, 0] || !(HEADER_BYTES + 1..=MAX_FRAME_BYTES).contains(&end) {
                self.reporter.problem(
                    "bad_requests",
                    1,
                    "closed a connection that does not speak Modbus TCP",
                );
                return Ok(());
            }
            socket.read_exact(&mut frame[HEADER_BYTES..end]).await?;
            heard_at.set(Instant::now());
            let body = self.image.borrow().answer(&frame[HEADER_BYTES..end], expiry::now().monotonic_ms);
            self.reporter.count("requests", 1);
            self.reporter.count("requests_refused", u64::from(body[0] >= 0x80));
            frame[4..LENGTH_END].copy_from_slice(&(1 + body.len() as u16).to_be_bytes());
            socket.write_all(&[&frame[..HEADER_BYTES], &body].concat()).await?;
            // A client that never pauses must not keep the others, or the buses, waiting.
            tokio::task::yield_now().await;
        }
    }
}
