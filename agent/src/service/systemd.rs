//! Notifications to systemd. Outside a service they do nothing.

use std::ffi::OsStr;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::{Duration, Instant};

use sd_notify::NotifyState;

/// How often the status line is refreshed.
const STATUS_PERIOD: Duration = Duration::from_secs(10);

fn notify(states: &[NotifyState]) {
    if let Some(Err(error)) = std::env::var_os("NOTIFY_SOCKET").map(|socket| send(&socket, states)) {
        tracing::warn!("systemd: cannot notify it: {error}");
    }
}

/// The crate's own sender knows no abstract sockets, and would block on a manager that does not read.
fn send(socket: &OsStr, states: &[NotifyState]) -> io::Result<usize> {
    let address = match socket.as_bytes() {
        [b'@', name @ ..] => SocketAddr::from_abstract_name(name)?,
        _ => SocketAddr::from_pathname(socket)?,
    };
    let sender = UnixDatagram::unbound()?;
    sender.set_write_timeout(Some(Duration::from_millis(250)))?;
    let lines: String = states.iter().map(|state| format!("{state}\n")).collect();
    sender.send_to_addr(lines.as_bytes(), &address)
}

pub fn ready() {
    notify(&[NotifyState::Ready]);
}

pub fn reloading() {
    let now = NotifyState::monotonic_usec_now().ok();
    notify(&[NotifyState::Reloading].into_iter().chain(now).collect::<Vec<_>>());
}

pub fn stopping() {
    notify(&[NotifyState::Stopping]);
}

/// Says why start-up is not done, and asks for the time to try again.
pub fn still_starting(reason: &str) {
    notify(&[
        NotifyState::Status(reason),
        NotifyState::ExtendTimeoutUsec(600_000_000),
        NotifyState::Watchdog,
    ]);
}

/// The watchdog and the status line. It lives on the pipeline's thread, so a stuck engine or disk stops it.
pub struct Heartbeat {
    period: Duration,
    /// `None` outside a service.
    next: Option<Instant>,
    line: String,
}

impl Heartbeat {
    pub fn new() -> Heartbeat {
        let period =
            sd_notify::watchdog_enabled().map_or(STATUS_PERIOD, |limit| STATUS_PERIOD.min(limit / 3));
        Heartbeat {
            period,
            next: std::env::var_os("NOTIFY_SOCKET").map(|_| Instant::now()),
            line: String::new(),
        }
    }

    /// How long until the next beat is due.
    pub fn wait(&self) -> Option<Duration> {
        self.next.map(|next| next.saturating_duration_since(Instant::now()))
    }

    /// Keeps the watchdog content during a long batch of input.
    pub fn show_progress(&mut self) {
        if self.next.is_some_and(|next| Instant::now() > next + self.period) {
            self.next = Some(Instant::now());
            notify(&[NotifyState::Watchdog]);
        }
    }

    pub fn beat(&mut self, line: String) {
        self.next = Some(Instant::now() + self.period);
        if line == self.line {
            return notify(&[NotifyState::Watchdog]);
        }
        notify(&[NotifyState::Watchdog, NotifyState::Status(&line)]);
        self.line = line;
    }
}
