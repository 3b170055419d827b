//! The Unix socket through which commands reach a running agent.
//!
//! A client sends one [`Question`] as a line of JSON, and gets a `Result` as a line of JSON. After a
//! tail's answer come rows, a line each, with a [`TailNotice`] wherever there is something to tell.

mod client;
mod server;

use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

pub use self::client::{Client, FindError, TailLine};
pub use self::server::Server;
use crate::store::HistoryQuery;
use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

const SOCKET_NAME: &str = "weir.sock";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Question {
    Status,
    Tail(String),
    Rollup { target: String, first_key: usize },
    Table { name: String, first: usize },
    History(HistoryQuery),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum TailNotice {
    Missed(u64),
    Removed,
}

/// Where systemd's `RuntimeDirectory=` puts the socket, if this process has one.
fn runtime_socket() -> Option<std::path::PathBuf> {
    let directories = std::env::var_os("RUNTIME_DIRECTORY").filter(|value| !value.is_empty())?;
    std::env::split_paths(&directories).next().map(|directory| directory.join(SOCKET_NAME))
}

/// Binds or connects at `path`. A socket address holds only 107 bytes, so a longer path goes through
/// its open directory.
fn at_socket<T>(path: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) if path.as_os_str().len() > 100 => {
            let directory = rustix::fs::open(parent, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
            act(&Path::new(&format!("/proc/self/fd/{}", directory.as_raw_fd())).join(name))
        }
        _ => act(path),
    }
}
