//! The file sink: a message a line, with rotation.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use weir_engine::units::KIB;

use super::config::{FileTarget, Format};
use crate::link::net::Backoff;
use crate::link::sending::packer::{Packer, Route};
use crate::link::sending::{has_work, note_accepted, rests_until};
use crate::link::{Feed, LinkKind, Reporters, Stop};

/// Each write is synced, so rows are gathered up to this size.
const CHUNK_BYTES: u64 = 64 * KIB;

pub fn memory_bytes(target: &FileTarget) -> u64 {
    // The last term is the thread that writes.
    Packer::memory_bytes(&target.encoding)
        + 2 * (CHUNK_BYTES + target.encoding.max_message_bytes as u64)
        + 64 * KIB
}

pub async fn run(
    name: String,
    target: FileTarget,
    mut feed: Feed,
    gateway: String,
    reporters: Reporters,
    stop: Stop,
) {
    let reporter = reporters.add(LinkKind::Sink, &name);
    let (mut packer, mut backoff) =
        (Packer::new(&gateway, &feed, &target.encoding, &reporter), Backoff::default());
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
                if is_text(&target) && !chunk.ends_with(b"\n") {
                    chunk.push(b'\n');
                }
                rows += message.draft.rows;
            }
        }
        if let Err(cause) = write(&target, chunk).await {
            reporter.down(cause);
            feed.rewind();
            match rests_until(backoff.failed(), &stop).await {
                true => continue,
                false => return,
            }
        }
        last.into_iter().for_each(|position| feed.accept(position));
        backoff.succeeded();
        note_accepted(&reporter, rows);
    }
}

fn is_text(target: &FileTarget) -> bool {
    target.encoding.format != Format::Postcard
}

/// On a thread of its own, since a slow card or a full pipe must not hold up the other links.
async fn write(target: &FileTarget, chunk: Vec<u8>) -> Result<(), String> {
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
    if length > 0 && is_text(target) {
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
