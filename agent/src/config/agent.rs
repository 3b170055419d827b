//! The `[agent]` table.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use toml::de::DeTable;
use weir_engine::config::item::{Item, Parsed};
use weir_engine::diagnostic::Place;
use weir_engine::units::{KIB, MIB};

use super::board::{self, Board};
use super::{Tree, entry, files, folder_of};
use crate::fleet;

#[derive(Clone, Debug)]
pub struct Agent {
    pub id: String,
    pub board: Board,
    pub state_dir: PathBuf,
    /// Where the control socket goes, if the config says.
    pub socket: Option<PathBuf>,
    /// The highest memory ceiling that is allowed.
    pub memory_bytes: u64,
    /// Where `memory` was set, unless it is the board's default.
    pub memory_place: Option<Place>,
    pub outbox_bytes: u64,
    pub commit_interval: Duration,
    pub listen: Option<SocketAddr>,
    /// The period of `weir_status`.
    pub status_every: Duration,
}

pub const KEYS: &[&str] =
    &["id", "board", "state_dir", "socket", "memory", "outbox", "commit_interval", "listen", "status_every"];

const SECOND: Duration = Duration::from_secs(1);
const WEEK: Duration = Duration::from_secs(7 * 86_400);
const DEFAULT_LISTEN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 9470);

pub(super) fn read(item: &Item, folder: &Path) -> Parsed<Agent> {
    let section = item.section(&[KEYS])?;
    let boards: Vec<_> = Board::names().map(|name| (name, name)).collect();
    let board = section.or("board", board::DEFAULT, |item| item.choice(&boards))?;
    let board = Board::named(board).expect("every listed board has a profile");
    Ok(Agent {
        id: section.optional("id", read_id)?.unwrap_or_else(host_name),
        state_dir: section.or("state_dir", default_state_dir(), |item| item.path(folder))?,
        socket: section.optional("socket", |item| item.path(folder))?,
        memory_bytes: section.or("memory", board.memory_bytes, |item| item.size(MIB..=u64::MAX))?,
        memory_place: section.get("memory").map(|item| item.place.clone()),
        outbox_bytes: section.or("outbox", board.outbox_bytes, |item| item.size(64 * KIB..=u64::MAX))?,
        commit_interval: section.or("commit_interval", board.commit_interval, Item::period)?,
        listen: section.or("listen", Some(DEFAULT_LISTEN), read_listen)?,
        status_every: section.or("status_every", 60 * SECOND, |item| item.duration_within(SECOND..=WEEK))?,
        board,
    })
}

pub(super) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// The id becomes a level of a topic and part of a client id.
pub(super) fn read_id(item: &Item) -> Parsed<String> {
    let id = item.nonempty_text()?;
    if fleet::is_name(&id) { Ok(id) } else { Err(item.wrong(fleet::NAME_RULE)) }
}

fn read_listen(item: &Item) -> Parsed<Option<SocketAddr>> {
    match item.text()?.replace("localhost", "127.0.0.1").as_str() {
        "" => Ok(None),
        text => text
            .parse()
            .map(Some)
            .map_err(|_| item.wrong("an address and a port, such as \"127.0.0.1:9470\", or \"\"")),
    }
}

fn default_state_dir() -> PathBuf {
    // systemd separates several directories with colons.
    let listed = std::env::var_os("STATE_DIRECTORY").filter(|listed| !listed.is_empty());
    listed.and_then(|listed| std::env::split_paths(&listed).next()).unwrap_or("/var/lib/weir".into())
}

/// `agent.socket` and `agent.state_dir`, as far as the files can be read. This finds the running
/// agent even while its config is broken.
pub fn locate(path: &Path) -> (Option<PathBuf>, PathBuf) {
    let paths = files::list(path).unwrap_or(vec![path.into()]);
    let sources: Vec<_> = paths.iter().filter_map(|path| files::read(path).ok()).collect();
    let tree = Tree::load(path).ok();
    let written = |key: &str| {
        sources.iter().find_map(|source| {
            let (table, _) = DeTable::parse_recoverable(&source.text);
            Some(table.get_ref().get("agent")?.get_ref().get(key)?.get_ref().as_str()?.to_owned())
        })
    };
    let setting = |key: &str| {
        let filled_in = tree.as_ref().and_then(|tree| entry(entry(&tree.root, "agent")?, key)?.text().ok());
        Some(folder_of(path).join(filled_in.or_else(|| written(key))?))
    };
    (setting("socket"), setting("state_dir").unwrap_or_else(default_state_dir))
}
