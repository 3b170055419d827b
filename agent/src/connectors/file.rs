//! The file sink: a message a line, with rotation.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use weir_engine::config::item::{Parsed, Section};
use weir_engine::units::{KIB, MIB};

use super::{Connector, Tables, Type};
use crate::codecs::{ENCODING_KEYS, Encoding};
use crate::config::Context;
use crate::link::net::Backoff;
use crate::link::sending::packer::{Packer, Route};
use crate::link::sending::{has_work, note_accepted, rests_until};
use crate::link::wiring::{SINK_KEYS, Sink, Wiring};
use crate::link::{Link, LinkContext, LinkKind, Task, expiry};

pub(super) const CONNECTOR: Connector = Connector {
    name: "file",
    shared_table: None,
    source_types: &[],
    sink_types: &[Type { name: "file", keys: &[SINK_KEYS, ENCODING_KEYS, &["path", "max_size", "keep"]] }],
    read,
};

/// Each write is synced, so rows are gathered up to this size.
const CHUNK_BYTES: u64 = 64 * KIB;
const THREAD_BYTES: u64 = 64 * KIB;

#[derive(Clone, Debug, PartialEq)]
struct FileTarget {
    name: String,
    gateway: String,
    /// `None` is standard output.
    path: Option<PathBuf>,
    /// The size at which the file is rotated.
    max_bytes: u64,
    /// How many rotated files stay.
    keep: u32,
    encoding: Encoding,
    expires: Option<Duration>,
}

fn read(tables: &Tables, context: &mut Context, wiring: &mut Wiring) -> Parsed<()> {
    let mut earlier: Vec<Arc<FileTarget>> = Vec::new();
    for section in &tables.sinks {
        let target = Arc::new(read_target(section, context)?);
        if let Some(other) = earlier.iter().find(|other| other.path.is_some() && other.path == target.path) {
            let message = format!("the sinks `{}` and `{}` write the same file", other.name, target.name);
            return Err(section.item.key_place.error(message).help("one sink can read several streams"));
        }
        let address =
            target.path.as_ref().map_or("standard output".into(), |path| path.display().to_string());
        let sink = Sink::read_encoded(section, address, &target.encoding, context)?;
        wiring.sinks.push(Sink { uses_network: false, ..sink });
        wiring.links.push(target.clone());
        earlier.push(target);
    }
    Ok(())
}

fn read_target(section: &Section, context: &Context) -> Parsed<FileTarget> {
    let path = section.need("path")?;
    let is_standard_output = path.word() == "-";
    if is_standard_output {
        section.refuse(&["max_size", "keep"], "does not apply to standard output")?;
    }
    Ok(FileTarget {
        name: section.item.name()?,
        gateway: context.agent.id.clone(),
        path: if is_standard_output { None } else { Some(context.path(path)?) },
        max_bytes: section.or("max_size", 64 * MIB, |item| item.size(KIB..=u64::MAX))?,
        keep: section.or("keep", 4, |item| item.integer(0..=1000))?,
        encoding: Encoding::read(section, 320 * KIB)?,
        expires: expiry::read(section)?,
    })
}

impl Link for FileTarget {
    fn name(&self) -> String {
        format!("sink {}", self.name)
    }

    fn memory_bytes(&self) -> u64 {
        let chunk_bytes = CHUNK_BYTES + self.encoding.max_message_bytes as u64;
        Packer::memory_bytes(&self.encoding) + 2 * chunk_bytes + THREAD_BYTES
    }

    fn sinks(&self) -> Vec<String> {
        vec![self.name.clone()]
    }

    fn run(self: Arc<Self>, context: LinkContext) -> Task {
        Box::pin(run(self, context))
    }
}

async fn run(target: Arc<FileTarget>, mut context: LinkContext) {
    let mut feed = context.only_feed();
    let stop = context.stop_sending;
    let reporter = context.reporters.add(LinkKind::Sink, &target.name);
    let mut packer = Packer::new(&target.gateway, &feed, &target.encoding, target.expires, &reporter);
    let mut backoff = Backoff::default();
    // Says at once whether the file can be written, not just at the first row.
    write(&target, Vec::new()).await.map_or_else(|cause| reporter.down(cause), |()| reporter.up());
    while has_work(&mut feed, &stop).await {
        let mut chunk = Vec::new();
        let mut rows = 0;
        let mut last = None;
        while (chunk.len() as u64) < CHUNK_BYTES.min(target.max_bytes / 8)
            && let Some(position) = packer.round(&mut feed, |_, _, _| Route::Send).await
        {
            last = Some(position);
            for message in &packer.messages {
                chunk.extend_from_slice(&message.draft.body);
                if target.encoding.encoder.is_text() && !message.draft.body.ends_with(b"\n") {
                    chunk.push(b'\n');
                }
                rows += message.draft.rows;
            }
        }
        if let Err(cause) = write(&target, chunk).await {
            reporter.down(cause);
            feed.rewind();
            if !rests_until(backoff.failed(), &stop).await {
                return;
            }
            continue;
        }
        if let Some(position) = last {
            feed.accept(position);
        }
        backoff.succeeded();
        note_accepted(&reporter, rows);
    }
}

/// On a thread of its own, since a slow card or a full pipe must not hold up the other links.
async fn write(target: &Arc<FileTarget>, chunk: Vec<u8>) -> Result<(), String> {
    let target = target.clone();
    let work = move || match &target.path {
        Some(path) => {
            append(path, &target, &chunk).map_err(|error| format!("cannot write {}: {error}", path.display()))
        }
        None => {
            let mut out = io::stdout().lock();
            out.write_all(&chunk)
                .and_then(|()| out.flush())
                .map_err(|error| format!("cannot write to standard output: {error}"))
        }
    };
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| Err(error.to_string()))
}

/// Opens the file each time, so it may be moved or deleted while we run.
fn append(path: &Path, target: &FileTarget, chunk: &[u8]) -> io::Result<()> {
    let mut length = match fs::metadata(path) {
        Ok(metadata) if !metadata.is_file() => {
            return OpenOptions::new().write(true).open(path)?.write_all(chunk);
        }
        found => found.map_or(0, |metadata| metadata.len()),
    };
    if length > 0 && !chunk.is_empty() && length + chunk.len() as u64 > target.max_bytes {
        // A link stays as it is, and the files turn over where it points.
        rotate(&fs::canonicalize(path)?, target.keep)?;
        length = 0;
    }
    let mut file = OpenOptions::new().create(true).read(true).append(true).open(path)?;
    if chunk.is_empty() {
        return Ok(());
    }
    let mut last_byte = [b'\n'];
    if length > 0 && target.encoding.encoder.is_text() {
        file.read_exact_at(&mut last_byte, length - 1)?;
    }
    // A power cut may have left half a line, which must not spoil the next.
    let mend: &[u8] = if last_byte == [b'\n'] { b"" } else { b"\n" };
    if let Err(error) =
        file.write_all(mend).and_then(|()| file.write_all(chunk)).and_then(|()| file.sync_data())
    {
        let _best_effort = file.set_len(length);
        return Err(error);
    }
    match path.parent().filter(|folder| length == 0 && folder.is_dir()) {
        // Some network file systems cannot sync a folder, and need not.
        Some(folder) => File::open(folder)?.sync_all().or(Ok(())),
        None => Ok(()),
    }
}

/// `rows.jsonl` becomes `rows.jsonl.1`, and so on up to `keep`.
fn rotate(path: &Path, keep: u32) -> io::Result<()> {
    let numbered = |number: u32| {
        let mut name = path.as_os_str().to_owned();
        name.push(format!(".{number}"));
        PathBuf::from(name)
    };
    for number in (1..keep).rev().filter(|number| numbered(*number).exists()) {
        fs::rename(numbered(number), numbered(number + 1))?;
    }
    if keep == 0 { fs::remove_file(path) } else { fs::rename(path, numbered(1)) }
}
