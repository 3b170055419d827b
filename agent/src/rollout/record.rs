//! What a gateway keeps of its remote config: one file in the state directory, replaced whole.
//!
//! It is not in the store, since the config must be known before the store is opened, and the highest
//! version must outlive a damaged store.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::fleet::bundle::{Bundle, MAX_MESSAGE_BYTES};
use crate::fleet::keys::PublicKey;
use crate::fleet::status::State;
use crate::link::LinkKind;

const FILE: &str = "remote";
const DRAFT: &str = "remote.new";
/// The status reports a file whose name starts like this until someone removes it.
const UNREADABLE: &str = "unreadable-remote";
const FORMAT: u8 = 1;
/// Two bundles, and the names of the links.
const MAX_FILE_BYTES: u64 = 4 * MAX_MESSAGE_BYTES as u64;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RemoteRecord {
    /// Of the highest version that has been tried.
    pub last: Option<Outcome>,
    pub applied: Option<Arc<Bundle>>,
    pub trial: Option<Trial>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub signer: PublicKey,
    pub version: u64,
    pub bundle: String,
    pub state: State,
    pub error: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub bundle: Arc<Bundle>,
    /// The links that were up before it, as [`link_name`] gives them.
    pub links: Vec<String>,
    /// Set by a clean stop. A start that finds a trial without it follows a crash.
    pub is_paused: bool,
}

pub fn link_name(kind: LinkKind, name: &str) -> String {
    format!("{} {name}", kind.word())
}

/// What the record needs of the file system. The crash simulation supplies one that fails.
pub trait Folder {
    fn read(&self, name: &str) -> io::Result<Vec<u8>>;
    /// Makes or replaces a file. Its content is durable on return, and its name is not.
    fn write(&self, name: &str, content: &[u8]) -> io::Result<()>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Makes the names durable.
    fn sync(&self) -> io::Result<()>;
}

impl Folder for PathBuf {
    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        let mut content = Vec::new();
        File::open(self.join(name))?.take(MAX_FILE_BYTES).read_to_end(&mut content)?;
        Ok(content)
    }

    fn write(&self, name: &str, content: &[u8]) -> io::Result<()> {
        let path = self.join(name);
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o640).open(&path)?;
        // Half a file would keep its room on a full disk.
        file.write_all(content).and_then(|()| file.sync_all()).inspect_err(|_| drop(fs::remove_file(&path)))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.join(from), self.join(to))
    }

    fn sync(&self) -> io::Result<()> {
        File::open(self)?.sync_all()
    }
}

impl RemoteRecord {
    /// A higher version may have been refused while `bundle` was on trial, and then that stays the last.
    pub fn set_outcome(&mut self, bundle: &Bundle, state: State, error: Option<String>) {
        if let Some(last) = self.last.as_mut().filter(|last| last.bundle == bundle.id) {
            last.state = state;
            last.error = error;
        }
    }

    /// An empty record if there is no file. A damaged one is [`io::ErrorKind::InvalidData`].
    pub fn read(folder: &dyn Folder) -> io::Result<RemoteRecord> {
        let content = match folder.read(FILE) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(RemoteRecord::default()),
            content => content?,
        };
        let damaged = || io::Error::new(io::ErrorKind::InvalidData, "it is damaged, or from a later version");
        match content.split_last_chunk() {
            Some((checked @ [FORMAT, body @ ..], checksum))
                if crc32fast::hash(checked).to_le_bytes() == *checksum =>
            {
                postcard::from_bytes(body).map_err(|_| damaged())
            }
            _ => Err(damaged()),
        }
    }

    /// After an error or a crash, the file is either this record or the one before.
    pub fn write(&self, folder: &dyn Folder) -> io::Result<()> {
        const PLAIN: &str = "the record is plain data";
        let size = postcard::experimental::serialized_size(self).expect(PLAIN);
        let mut content = postcard::to_extend(&(FORMAT, self), Vec::with_capacity(size + 5)).expect(PLAIN);
        content.extend(crc32fast::hash(&content).to_le_bytes());
        folder.write(DRAFT, &content)?;
        folder.rename(DRAFT, FILE)?;
        folder.sync()
    }

    /// Keeps a file that cannot be read under another name.
    pub fn set_aside(folder: &dyn Folder) -> io::Result<()> {
        folder.rename(FILE, &format!("{UNREADABLE}-{:08x}", fastrand::u32(..)))
    }
}
