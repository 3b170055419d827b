//! The agent's end of the control socket.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Mutex;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::{Question, SOCKET_NAME, TailNotice, at_socket, runtime_socket};
use crate::observe::{Request, Requester, Tail, TapRequest};

const MAX_CLIENTS: usize = 8;
const MAX_QUESTION_BYTES: u64 = 8 * 1024;
const INTERVALS_A_PAGE: usize = 300;
const CLIENT_PATIENCE: Duration = Duration::from_secs(10);
const OWNER_AND_GROUP: u32 = 0o660;

/// Serves until it is dropped, and then removes its socket.
pub struct Server {
    task: AbortHandle,
    path: PathBuf,
}

impl Server {
    /// `socket` is `agent.socket`. The caller must hold the store's lock, which makes `state_dir` its own.
    pub fn start(socket: Option<&Path>, state_dir: &Path, requester: Requester) -> Result<Server, String> {
        let signpost = state_dir.join(SOCKET_NAME);
        let path = socket.map(PathBuf::from).or_else(runtime_socket).unwrap_or(signpost.clone());
        if signpost.is_symlink() {
            let _ = fs::remove_file(&signpost);
        }
        let listener = listen(&path)
            .map_err(|error| format!("cannot open the control socket {}: {error}", path.display()))?;
        // A user's shell has no $RUNTIME_DIRECTORY, but can always work out the state directory.
        if let Ok(target) = path.canonicalize()
            && signpost.canonicalize().ok().as_ref() != Some(&target)
            && let Err(error) = remove_stale(&signpost).and_then(|()| symlink(target, &signpost))
        {
            tracing::warn!("control socket: cannot link to it from {}: {error}", signpost.display());
        }
        Ok(Server { task: tokio::spawn(accept(listener, requester)).abort_handle(), path })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
        let _ = fs::remove_file(&self.path);
    }
}

fn listen(path: &Path) -> io::Result<UnixListener> {
    remove_stale(path)?;
    if let Some(directory) = path.parent() {
        fs::create_dir_all(directory)?;
    }
    let listener = at_socket(path, |path| UnixListener::bind(path))?;
    fs::set_permissions(path, Permissions::from_mode(OWNER_AND_GROUP))?;
    Ok(listener)
}

/// Removes the socket that a killed agent left, and nothing else.
fn remove_stale(path: &Path) -> io::Result<()> {
    let Ok(metadata) = path.symlink_metadata() else { return Ok(()) };
    if !metadata.file_type().is_socket() {
        return Err(io::Error::other("a file that is not a socket is in the way"));
    }
    match at_socket(path, |path| std::os::unix::net::UnixStream::connect(path)) {
        Ok(_) => Err(io::Error::other("another process is listening on it")),
        Err(_) => fs::remove_file(path),
    }
}

async fn accept(listener: UnixListener, requester: Requester) {
    let mut clients = JoinSet::new();
    let history_turn = Arc::new(Mutex::new(()));
    loop {
        while clients.try_join_next().is_some() {}
        if clients.len() >= MAX_CLIENTS {
            clients.join_next().await;
        }
        match listener.accept().await {
            Ok((stream, _)) => drop(clients.spawn(serve(stream, requester.clone(), history_turn.clone()))),
            Err(error) => {
                tracing::warn!("control socket: cannot accept a client: {error}");
                sleep(CLIENT_PATIENCE).await;
            }
        }
    }
}

/// A page of history may hold the largest row, so clients take turns for those.
async fn serve(mut stream: UnixStream, requester: Requester, history_turn: Arc<Mutex<()>>) -> io::Result<()> {
    let mut line = Vec::new();
    let mut reader = BufReader::new((&mut stream).take(MAX_QUESTION_BYTES));
    timeout(CLIENT_PATIENCE, reader.read_until(b'\n', &mut line)).await??;
    let _turn;
    let answer = match serde_json::from_slice(&line) {
        Ok(Question::Status) => encode(&requester.ask(Request::Snapshot).await),
        Ok(Question::Rollup { target, first_key }) => {
            encode(&requester.rollup(&target, first_key, INTERVALS_A_PAGE).await)
        }
        Ok(Question::Table { name, first }) => {
            encode(&requester.ask(|reply| Request::Table(name, first, reply)).await)
        }
        Ok(Question::History(query)) => {
            _turn = history_turn.lock().await;
            encode(&requester.ask(|reply| Request::History(query, reply)).await.flatten())
        }
        Ok(Question::Tail(name)) => {
            match requester.ask(|reply| Request::Tap(TapRequest::Tail(name, reply))).await.flatten() {
                Ok(tail) => return follow(stream, &tail).await,
                Err(reason) => encode(&Err::<(), _>(reason)),
            }
        }
        Err(_) => {
            encode(&Err::<(), _>("the agent does not understand this command; restart it after an upgrade"))
        }
    };
    timeout(CLIENT_PATIENCE, stream.write_all(&answer?)).await?
}

fn encode(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    Ok(line)
}

async fn follow(mut stream: UnixStream, tail: &Tail) -> io::Result<()> {
    stream.write_all(&encode(&Ok::<(), ()>(()))?).await?;
    loop {
        let batch = tokio::select! {
            batch = tail.next() => batch,
            // A client says nothing more, so this is it hanging up.
            _ = stream.read_u8() => return Ok(()),
        };
        if let Some(line) = batch.large_line {
            stream.write_all(&line).await?;
        }
        stream.write_all(&batch.lines).await?;
        if batch.missed > 0 {
            stream.write_all(&encode(&TailNotice::Missed(batch.missed))?).await?;
        }
        if batch.ended {
            return stream.write_all(&encode(&TailNotice::Removed)?).await;
        }
    }
}
