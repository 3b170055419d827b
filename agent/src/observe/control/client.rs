//! A command's end of the control socket.

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::DeserializeOwned;
use weir_engine::report::{RollupView, TablePage};

use super::{Question, SOCKET_NAME, TailNotice, at_socket, runtime_socket};
use crate::config;
use crate::observe::snapshot::Snapshot;
use crate::store::{HistoryPage, HistoryQuery};

/// Longer than the agent waits for its own pipeline, so that its explanation comes first.
const PATIENCE: Duration = Duration::from_secs(30);
const PACKAGED_CONFIG: &str = "/etc/weir/weir.toml";
const PACKAGED_RUNTIME_DIRECTORY: &str = "/run/weir";

pub enum FindError {
    NotRunning(String),
    NoConfig(String),
    Other(String),
}

impl FindError {
    pub fn message(self) -> String {
        let (FindError::NotRunning(message) | FindError::NoConfig(message) | FindError::Other(message)) =
            self;
        message
    }
}

pub struct Client {
    socket: PathBuf,
}

pub enum TailLine<'a> {
    /// `{"ts":..,"values":{..}}`, and the object inside it.
    Row {
        json: &'a str,
        values: &'a str,
    },
    Missed(u64),
}

impl Client {
    /// Finds the agent that runs this config, even if the file has since been broken.
    pub fn find(config_path: &Path) -> Result<Client, FindError> {
        let (configured, state_dir) = config::locate(config_path);
        // The service's socket must not answer for some other config.
        let packaged = (config_path == Path::new(PACKAGED_CONFIG))
            .then(|| Path::new(PACKAGED_RUNTIME_DIRECTORY).join(SOCKET_NAME));
        let signpost = state_dir.join(SOCKET_NAME);
        let expected = configured.clone().unwrap_or(signpost.clone());
        if let (Err(error), None) = (std::fs::File::open(config_path), &packaged) {
            return Err(FindError::NoConfig(format!("cannot read {}: {error}", config_path.display())));
        }
        let mut obstacle = None;
        for socket in [configured, Some(signpost), runtime_socket(), packaged].into_iter().flatten() {
            match connect(&socket) {
                Ok(_) => return Ok(Client { socket }),
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {}
                Err(error) => obstacle = Some((socket, error)),
            }
        }
        Err(match obstacle {
            Some((socket, error)) => FindError::Other(format!(
                "cannot connect to {}: {error}\n  help: only the agent's user and group may; try sudo",
                socket.display()
            )),
            None => FindError::NotRunning(format!(
                "no agent is running with {}: nothing listens on {}\n  \
                 help: start it, or name the config that it runs with --config; if `state_dir` or `socket` \
                 was edited since it started, undo that",
                config_path.display(),
                expected.display()
            )),
        })
    }

    pub fn status(&self) -> Result<Snapshot, String> {
        self.ask(&Question::Status).map(|(snapshot, _)| snapshot)
    }

    /// A rollup with all its rings, fetched a page at a time. None if a reload has just removed it.
    pub fn rollup(&self, target: &str) -> Result<Option<RollupView>, String> {
        let mut rings = Vec::new();
        let mut seen = HashSet::new();
        let mut first_key = 0;
        loop {
            let question = Question::Rollup { target: target.into(), first_key };
            let (Some(page), _) = self.ask::<Option<RollupView>>(&question)? else { return Ok(None) };
            first_key += page.rings.len();
            let is_last = page.rings.is_empty() || first_key >= page.keys;
            // A key that arrives between two pages moves the others along, and one that left has no intervals.
            let held = page.rings.into_iter().filter(|ring| !ring.intervals.is_empty());
            rings.extend(held.filter(|ring| seen.insert(ring.key.clone())));
            if is_last {
                return Ok(Some(RollupView { rings, ..page }));
            }
        }
    }

    /// A table's rows in JSON Lines, fetched a page at a time.
    pub fn table(&self, name: &str) -> Result<String, String> {
        let mut lines = String::new();
        let mut next = Some(0);
        while let Some(first) = next {
            let (page, _) = self.ask::<Option<TablePage>>(&Question::Table { name: name.into(), first })?;
            let page = page.ok_or("a reload removed the table")?;
            lines += &page.lines;
            next = page.next;
        }
        Ok(lines)
    }

    pub fn history(&self, query: &HistoryQuery) -> Result<HistoryPage, String> {
        self.ask(&Question::History(query.clone())).map(|(page, _)| page)
    }

    pub fn tail(&self, stream: &str) -> Result<TailReader, String> {
        let ((), reader) = self.ask(&Question::Tail(stream.into()))?;
        reader.get_ref().set_read_timeout(None).map_err(lost)?;
        Ok(TailReader { reader, line: String::new() })
    }

    fn ask<T: DeserializeOwned>(&self, question: &Question) -> Result<(T, BufReader<UnixStream>), String> {
        let mut line = String::new();
        let mut exchange = || {
            let mut stream = connect(&self.socket)?;
            stream.set_read_timeout(Some(PATIENCE))?;
            stream.write_all((serde_json::to_string(question)? + "\n").as_bytes())?;
            let mut reader = BufReader::new(stream);
            read_line(&mut reader, &mut line).map(|()| reader)
        };
        let reader = exchange().map_err(lost)?;
        let answer: Result<T, String> = serde_json::from_str(&line).map_err(unreadable)?;
        Ok((answer?, reader))
    }
}

pub struct TailReader {
    reader: BufReader<UnixStream>,
    line: String,
}

impl TailReader {
    pub fn next(&mut self) -> Result<TailLine<'_>, String> {
        read_line(&mut self.reader, &mut self.line).map_err(lost)?;
        let json = self.line.trim_end();
        if let Some((_, values)) = json.strip_suffix('}').and_then(|row| row.split_once(",\"values\":")) {
            return Ok(TailLine::Row { json, values });
        }
        match serde_json::from_str(&self.line).map_err(unreadable)? {
            TailNotice::Missed(count) => Ok(TailLine::Missed(count)),
            TailNotice::Removed => Err("a reload removed the stream".into()),
        }
    }
}

fn connect(socket: &Path) -> io::Result<UnixStream> {
    at_socket(socket, |path| UnixStream::connect(path))
}

fn read_line(reader: &mut impl BufRead, line: &mut String) -> io::Result<()> {
    line.clear();
    reader.read_line(line)?;
    if line.ends_with('\n') { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
}

fn lost(error: io::Error) -> String {
    match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::TimedOut => {
            format!("the agent has not answered for {} s", PATIENCE.as_secs())
        }
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => "the agent has stopped".into(),
        _ => format!("lost contact with the agent: {error}"),
    }
}

fn unreadable(error: serde_json::Error) -> String {
    format!("cannot read the agent's answer ({error}); restart it after an upgrade")
}
