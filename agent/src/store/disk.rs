//! Where the store lives: the state directory, with its lock and its reserve of free space.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Seek};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use redb::backends::{FileBackend, InMemoryBackend};
use redb::{Database, DatabaseError, ReadableDatabase, StorageBackend};

use super::committed::Committed;
use super::overlay::Overlay;
use super::{Error, HistoryPage, HistoryQuery};

pub const CACHE_BYTES: usize = 256 << 10;
/// Room for 128 small commits, which is ten minutes at the default interval.
pub const WAL_BYTES: u64 = 512 << 10;

pub const ROLLED_BACK: &str = "the last commit was not whole, and was rolled back. If a power cut or a failed \
    write interrupted it, nothing is lost. If the disk damaged it, its rows are gone and their sequence \
    numbers are used again";

const STORE_FILE: &str = "weir.redb";
pub const WAL_FILE: &str = "weir.wal";
const RESERVE_FILE: &str = "reserve";
/// Deleting rows needs room too, so this much is held back for a full disk.
const RESERVE_BYTES: u64 = 1 << 20;
/// How the names of the files begin that are kept because they cannot be read.
const KEPT_FILES: [&str; 4] = ["weir.redb.damaged-", "weir.redb.newer-", "weir.redb.older-", "unreadable-"];

pub struct Files {
    pub database: Database,
    pub wal: Box<dyn StorageBackend>,
}

/// A store's files, and what a user should know about how they were found.
pub struct Opened {
    pub files: Files,
    pub notices: Vec<String>,
}

/// What the store needs of the file system. The crash simulation supplies one that fails.
pub trait Disk: Send + Sync {
    /// Opens the store, or creates it.
    fn open(&self) -> Result<Opened, Error>;
    /// Opens the store in a way that needs no room on the disk. It must not be given a commit.
    fn open_view(&self) -> Result<Files, Error>;
    /// False once a file that was opened has lost its name, so that a restart would not find it.
    fn is_in_place(&self) -> bool;
    /// Keeps an unreadable store under another name, and says which.
    fn set_aside(&self, label: &str) -> io::Result<String>;
    /// Keeps unreadable state in a durable file of its own, and says which.
    fn keep_state(&self, name: &str, content: &[u8]) -> io::Result<String>;
    /// What `set_aside` and `keep_state` have made, in any run, and nobody has removed.
    fn kept_files(&self) -> Vec<String>;
    fn available_bytes(&self) -> u64;
    /// The space that the store takes.
    fn used_bytes(&self) -> u64;
    /// The size to give the write-ahead log.
    fn wal_bytes(&self) -> u64;
    /// Makes the reserve if there is room for it, or gives it up.
    fn hold_reserve(&self, hold: bool);
}

/// Reads trust the file, so every open verifies it. redb's default cache would be 1 GiB.
pub fn builder() -> redb::Builder {
    let mut builder = Database::builder();
    builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
    builder
}

/// Runs `open`, and notes whether redb had to go back to the commit before the last.
pub fn open_and_repair(
    open: impl FnOnce(&redb::Builder) -> Result<Database, DatabaseError>,
    wal: Box<dyn StorageBackend>,
) -> Result<Opened, Error> {
    // redb reports this point of a repair only when the last commit has failed its checksums.
    const ROLLING_BACK: f64 = 0.3;
    let rolled_back = Arc::new(AtomicBool::new(false));
    let flag = rolled_back.clone();
    let database = open(builder().set_repair_callback(move |repair| {
        flag.fetch_or(repair.progress() == ROLLING_BACK, Ordering::Relaxed);
    }))?;
    let mut notices = Vec::new();
    if rolled_back.load(Ordering::Relaxed) {
        notices.push(ROLLED_BACK.into());
    }
    Ok(Opened { files: Files { database, wal }, notices })
}

/// A stopped agent's store, open to be read.
pub struct Stopped {
    // Before the database, so that it is dropped first.
    committed: Committed,
    _database: Box<dyn ReadableDatabase + Send>,
}

impl Stopped {
    /// Writes nothing.
    pub fn open(state_dir: &Path) -> Result<Stopped, Error> {
        let path = state_dir.join(STORE_FILE);
        let database: Box<dyn ReadableDatabase + Send> = match builder().open_read_only(&path) {
            // The repair stays in memory, so that the agent finds the crash itself and reports what it cost.
            Err(DatabaseError::RepairAborted) => Box::new(view_of(File::open(path)?)?),
            database => Box::new(database?),
        };
        let wal = match File::open(state_dir.join(WAL_FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            file => Some(file?),
        };
        let (committed, _) = Committed::open(&*database, wal_or_empty(wal))?;
        Ok(Stopped { committed, _database: database })
    }

    pub fn history(&self, query: &HistoryQuery) -> Result<HistoryPage, Error> {
        query.page(&self.committed)
    }
}

fn view_of(file: File) -> Result<Database, Error> {
    Ok(builder().create_with_backend(Overlay::new(FileBackend::new(file))?)?)
}

/// A store that was closed, or is of format 1, needs no log.
fn wal_or_empty(file: Option<File>) -> Box<dyn StorageBackend> {
    match file {
        Some(file) => Box::new(FileBackend::new(file)),
        None => Box::new(InMemoryBackend::new()),
    }
}

/// A file of the store that has been opened. While it is held, deleting it loses nothing.
struct Held {
    file: File,
    device: u64,
    inode: u64,
}

/// A state directory that no other agent uses.
pub struct StateDir {
    path: PathBuf,
    /// Holds the lock, also while the store is closed after a failure.
    directory: File,
    /// By name.
    held: Mutex<BTreeMap<&'static str, Held>>,
}

impl StateDir {
    pub fn lock(path: &Path) -> Result<StateDir, String> {
        let unusable = |error| format!("cannot use the state directory {}: {error}", path.display());
        fs::DirBuilder::new().recursive(true).mode(0o750).create(path).map_err(unusable)?;
        let directory = File::open(path).map_err(unusable)?;
        // `is_locked` holds the lock for an instant, and so does an agent that is just exiting.
        for _ in 0..20 {
            match directory.try_lock() {
                Ok(()) => return Ok(StateDir { path: path.into(), directory, held: Mutex::default() }),
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(50)),
                Err(TryLockError::Error(error)) => return Err(unusable(error)),
            }
        }
        Err(format!(
            "another weir is already running on the state directory {}; stop it, or give this one its own `state_dir`",
            path.display()
        ))
    }

    /// Whether an agent runs on this directory, or is starting.
    pub fn is_locked(path: &Path) -> bool {
        File::open(path).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    fn held(&self) -> MutexGuard<'_, BTreeMap<&'static str, Held>> {
        self.held.lock().expect("a panic ends the process")
    }

    /// Opens a file of the store, and keeps it open.
    fn hold(&self, name: &'static str) -> io::Result<File> {
        let file = File::options().read(true).write(true).open(self.path.join(name))?;
        let metadata = file.metadata()?;
        self.held()
            .insert(name, Held { file: file.try_clone()?, device: metadata.dev(), inode: metadata.ino() });
        Ok(file)
    }

    fn copy_of_held(&self, name: &str) -> io::Result<Option<File>> {
        self.held().get(name).map(|held| held.file.try_clone()).transpose()
    }

    /// Whether a file that is held has lost its name.
    fn is_deleted(&self, name: &str) -> bool {
        self.held().get(name).is_some_and(|held| match fs::metadata(self.path.join(name)) {
            Ok(named) => named.dev() != held.device || named.ino() != held.inode,
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        })
    }

    /// Makes a file that gets its name only once it is whole, so an empty or headless store is always damage.
    fn create<T>(&self, name: &str, fill: impl FnOnce(File) -> io::Result<T>) -> io::Result<T> {
        let draft = self.path.join("weir.new");
        let file =
            File::options().read(true).write(true).create(true).truncate(true).mode(0o640).open(&draft)?;
        let filled = fill(file).inspect_err(|_| drop(fs::remove_file(&draft)))?;
        File::open(&draft)?.sync_all()?;
        fs::rename(draft, self.path.join(name))?;
        self.directory.sync_all()?;
        Ok(filled)
    }

    /// Copies a deleted file from the one that is still held.
    fn put_back(&self, name: &'static str) -> io::Result<()> {
        if self.path.join(name).try_exists()? {
            return Err(io::Error::other("another file has its name; restart weir to use that one"));
        }
        let mut deleted = self.copy_of_held(name)?.expect("only a file that is held can be out of place");
        deleted.rewind()?;
        self.create(name, |mut file| io::copy(&mut deleted, &mut file))?;
        self.hold(name).map(drop)
    }

    fn write_reserve(&self, path: &Path) -> io::Result<()> {
        let mut file = File::create(path)?;
        if rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, RESERVE_BYTES).is_err() {
            io::copy(&mut io::repeat(0).take(RESERVE_BYTES), &mut file)?;
        }
        Ok(())
    }
}

impl Disk for StateDir {
    fn open(&self) -> Result<Opened, Error> {
        let path = self.path.join(STORE_FILE);
        let mut notices = Vec::new();
        // The log first: after a crash between the two, a store without its log would count as damaged.
        for name in [WAL_FILE, STORE_FILE] {
            if self.is_deleted(name) {
                self.put_back(name).map_err(Error::Deleted)?;
                let path = self.path.join(name);
                notices.push(format!(
                    "{} was deleted while in use, and has been put back whole",
                    path.display()
                ));
            }
        }
        if !path.try_exists()? {
            if self.path.join(RESERVE_FILE).exists() {
                let what = "so a new one begins, with a new epoch, no state and no queued rows";
                notices.push(format!("{} was deleted, {what}", path.display()));
            }
            self.create(STORE_FILE, |file| match builder().create_with_backend(FileBackend::new(file)) {
                Err(DatabaseError::Storage(redb::StorageError::Io(error))) => Err(error),
                other => other.map_err(io::Error::other),
            })?;
        }
        self.hold(STORE_FILE)?;
        if !self.path.join(WAL_FILE).try_exists()? {
            self.create(WAL_FILE, |_| Ok(()))?;
        }
        let wal = Box::new(FileBackend::new(self.hold(WAL_FILE)?));
        let mut opened = open_and_repair(|builder| builder.open(path), wal)?;
        opened.notices.extend(notices);
        Ok(opened)
    }

    fn open_view(&self) -> Result<Files, Error> {
        let file = self.copy_of_held(STORE_FILE)?.ok_or(io::Error::from(io::ErrorKind::NotFound))?;
        Ok(Files { database: view_of(file)?, wal: wal_or_empty(self.copy_of_held(WAL_FILE)?) })
    }

    fn is_in_place(&self) -> bool {
        !self.is_deleted(STORE_FILE) && !self.is_deleted(WAL_FILE)
    }

    fn set_aside(&self, label: &str) -> io::Result<String> {
        let kept_as = |name: &str, number: u32| self.path.join(format!("{name}.{label}-{number}"));
        let number = (1..).find(|number| !kept_as(STORE_FILE, *number).exists());
        let number = number.ok_or(io::ErrorKind::AlreadyExists)?;
        // A reserve with no store beside it is the sign that somebody has deleted the store.
        self.hold_reserve(false);
        // The log first, or after a crash between the two a new store would write over it.
        if fs::metadata(self.path.join(WAL_FILE)).is_ok_and(|wal| wal.len() > 0) {
            fs::rename(self.path.join(WAL_FILE), kept_as(WAL_FILE, number))?;
        }
        self.held().remove(WAL_FILE);
        fs::rename(self.path.join(STORE_FILE), kept_as(STORE_FILE, number))?;
        self.held().remove(STORE_FILE);
        Ok(kept_as(STORE_FILE, number).display().to_string())
    }

    fn keep_state(&self, name: &str, content: &[u8]) -> io::Result<String> {
        let name = format!("unreadable-{}-{:08x}", name.replace('/', "-"), crc32fast::hash(content));
        self.create(&name, |mut file| io::Write::write_all(&mut file, content))?;
        Ok(self.path.join(name).display().to_string())
    }

    fn kept_files(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.path).into_iter().flatten().flatten();
        let is_kept = |name: &str| KEPT_FILES.iter().any(|prefix| name.starts_with(prefix));
        let kept = entries.filter(|entry| entry.file_name().to_str().is_some_and(is_kept));
        let mut paths: Vec<_> = kept.map(|entry| entry.path().display().to_string()).collect();
        paths.sort();
        paths
    }

    fn available_bytes(&self) -> u64 {
        match rustix::fs::fstatvfs(&self.directory) {
            // Some file systems report no sizes at all.
            Ok(space) if space.f_blocks > 0 => space.f_bavail.saturating_mul(space.f_frsize),
            _ => u64::MAX,
        }
    }

    fn used_bytes(&self) -> u64 {
        fs::metadata(self.path.join(STORE_FILE)).map_or(0, |file| file.len().min(file.blocks() * 512))
    }

    fn wal_bytes(&self) -> u64 {
        WAL_BYTES
    }

    fn hold_reserve(&self, hold: bool) {
        let path = self.path.join(RESERVE_FILE);
        let is_held = || fs::metadata(&path).is_ok_and(|file| file.len() == RESERVE_BYTES);
        let can_be_made = || self.available_bytes() >= 2 * RESERVE_BYTES && self.write_reserve(&path).is_ok();
        if !(hold && (is_held() || can_be_made())) {
            // It may not be there, which is as good.
            let _ = fs::remove_file(path);
        }
    }
}
