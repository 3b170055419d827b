//! Where the store lives: the state directory, with its lock and its reserve of free space.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Seek};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use redb::backends::FileBackend;
use redb::{Database, DatabaseError, ReadableDatabase};

use super::Error;
use super::overlay::Overlay;

pub const CACHE_BYTES: usize = 512 << 10;

const STORE_FILE: &str = "weir.redb";
const RESERVE_FILE: &str = "reserve";
/// Deleting rows needs room too, so this much is held back for a full disk.
const RESERVE_BYTES: u64 = 1 << 20;
/// How the names of the files begin that are kept because they cannot be read.
const KEPT_FILES: [&str; 4] = ["weir.redb.damaged-", "weir.redb.newer-", "weir.redb.older-", "unreadable-"];

/// An open database, and what a user should know about how it was found.
pub struct Opened {
    pub database: Database,
    pub notices: Vec<String>,
}

/// What the store needs of the file system. The crash simulation supplies one that fails.
pub trait Disk: Send + Sync {
    /// Opens the database, or creates it.
    fn open(&self) -> Result<Opened, Error>;
    /// Opens the database in a way that needs no room on the disk. What is written to it is not kept.
    fn open_view(&self) -> Result<Database, Error>;
    /// False once the file that was opened has lost its name, so that a restart would not find it.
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
        notices.push(
            "the last commit was not whole, and was rolled back. If a power cut interrupted it, nothing is \
             lost. If the disk damaged it, its rows are gone and their sequence numbers are used again"
                .into(),
        );
    }
    Ok(Opened { database, notices })
}

/// A state directory that no other agent uses.
pub struct StateDir {
    path: PathBuf,
    /// Holds the lock, also while the store is closed after a failure.
    directory: File,
    /// The store's file, once it has been opened. While this is held, deleting it loses nothing.
    held: Mutex<Option<File>>,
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

    /// Opens a stopped agent's store. It is written to only if it needs repair after a crash.
    pub fn open_to_read(path: &Path) -> Result<Box<dyn ReadableDatabase + Send>, Error> {
        match builder().open_read_only(path.join(STORE_FILE)) {
            Err(DatabaseError::RepairAborted) => {
                // The repair stays in memory, so that the agent finds the crash itself and reports what it cost.
                let file = FileBackend::new(File::open(path.join(STORE_FILE))?);
                Ok(Box::new(builder().create_with_backend(Overlay::new(file)?)?))
            }
            database => Ok(Box::new(database?)),
        }
    }

    fn held(&self) -> MutexGuard<'_, Option<File>> {
        self.held.lock().expect("a panic ends the process")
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

    /// Copies the deleted store from the file that is still held.
    fn put_back(&self) -> io::Result<()> {
        if self.path.join(STORE_FILE).try_exists()? {
            return Err(io::Error::other("another file has its name; restart weir to use that one"));
        }
        let held = self.held();
        let mut deleted = held.as_ref().expect("only a store that was opened can be out of place");
        deleted.rewind()?;
        self.create(STORE_FILE, |mut file| io::copy(&mut deleted, &mut file)).map(drop)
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
        let mut notice = None;
        if !self.is_in_place() {
            self.put_back().map_err(Error::Deleted)?;
            notice =
                Some(format!("{} was deleted while in use, and has been put back whole", path.display()));
        } else if !path.try_exists()? {
            if self.path.join(RESERVE_FILE).exists() {
                let what = "so a new one begins, with a new epoch, no state and no queued rows";
                notice = Some(format!("{} was deleted, {what}", path.display()));
            }
            self.create(STORE_FILE, |file| match builder().create_with_backend(FileBackend::new(file)) {
                Err(DatabaseError::Storage(redb::StorageError::Io(error))) => Err(error),
                other => other.map_err(io::Error::other),
            })?;
        }
        *self.held() = Some(File::open(&path)?);
        let mut opened = open_and_repair(|builder| builder.open(path))?;
        opened.notices.extend(notice);
        Ok(opened)
    }

    fn open_view(&self) -> Result<Database, Error> {
        let file = self.held().as_ref().ok_or(io::Error::from(io::ErrorKind::NotFound))?.try_clone()?;
        Ok(builder().create_with_backend(Overlay::new(FileBackend::new(file))?)?)
    }

    fn is_in_place(&self) -> bool {
        let Some(Ok(held)) = self.held().as_ref().map(File::metadata) else { return true };
        match fs::metadata(self.path.join(STORE_FILE)) {
            Ok(named) => named.dev() == held.dev() && named.ino() == held.ino(),
            Err(error) => error.kind() != io::ErrorKind::NotFound,
        }
    }

    fn set_aside(&self, label: &str) -> io::Result<String> {
        let mut paths = (1u32..).map(|number| self.path.join(format!("{STORE_FILE}.{label}-{number}")));
        let path = paths.find(|path| !path.exists()).ok_or(io::ErrorKind::AlreadyExists)?;
        // A reserve with no store beside it is the sign that somebody has deleted the store.
        self.hold_reserve(false);
        fs::rename(self.path.join(STORE_FILE), &path)?;
        *self.held() = None;
        Ok(path.display().to_string())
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
