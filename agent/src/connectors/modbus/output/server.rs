//! The sink `modbus_server`: a read-only Modbus TCP server for the latest values.
//!
//! tokio-modbus's server spawns a task for each connection, and can neither count nor end them. A PLC
//! that restarts leaves its old connection open, so here the one that has been silent longest makes room.

use std::cell::Cell;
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
use super::served::Served;
use crate::connectors::modbus::tcp::{HEADER_BYTES, LENGTH_END, MAX_FRAME_BYTES};
use crate::link::net::{self, Backoff};
use crate::link::sending::has_work;
use crate::link::{Link, LinkContext, LinkKind, Reporter, Task, expiry};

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
    served: Served<'a>,
    reporter: Reporter,
}

struct Connection<'a> {
    heard_at: Rc<Cell<Instant>>,
    task: Pin<Box<dyn Future<Output = io::Result<()>> + 'a>>,
}

async fn run(server: Arc<Server>, mut context: LinkContext) {
    let mut feed = context.only_feed();
    let reporter = context.reporters.add(LinkKind::Sink, &server.name);
    reporter.count("requests", 0);
    let served = Served::new(&server, &feed, context.saved, &reporter, expiry::now());
    served.take_rows(&mut feed, expiry::now()).await;
    let running = Running { server: &server, served, reporter };
    let follow = async {
        while has_work(&mut feed, &context.stop_sending).await {
            running.served.take_rows(&mut feed, expiry::now()).await;
        }
    };
    select! {
        () = follow => {}
        () = running.listen() => {}
    }
}

impl Running<'_> {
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
            let body = self.served.answer(&frame[HEADER_BYTES..end], expiry::now());
            self.reporter.count("requests", 1);
            self.reporter.count("requests_refused", u64::from(body[0] >= 0x80));
            frame[4..LENGTH_END].copy_from_slice(&(1 + body.len() as u16).to_be_bytes());
            socket.write_all(&[&frame[..HEADER_BYTES], &body].concat()).await?;
            // A client that never pauses must not keep the others, or the buses, waiting.
            tokio::task::yield_now().await;
        }
    }
}
