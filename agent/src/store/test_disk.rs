//! A disk in memory that fails on demand, and loses unsynced writes in a power cut.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use redb::{BackendError, StorageBackend};

use super::disk::{Files, Opened, builder, open_and_repair};
use super::overlay::Overlay;
use super::{Arrangement, Disk, Error, Store};

const SECTOR_BYTES: usize = 512;
/// Small, so that folds are frequent.
pub const WAL_BYTES: u64 = 32 << 10;

#[derive(Debug)]
enum Change {
    Write(usize, Vec<u8>),
    Resize(usize),
}

impl Change {
    fn apply(&self, image: &mut Vec<u8>) {
        match self {
            Change::Write(offset, data) => {
                if let Some(place) = image.get_mut(*offset..offset + data.len()) {
                    place.copy_from_slice(data);
                }
            }
            Change::Resize(length) if *length <= image.len() => image.truncate(*length),
            // Unlike `resize`, this is quick in an unoptimised build.
            Change::Resize(length) => image.extend_from_slice(&vec![0; length - image.len()]),
        }
    }
}

#[derive(Debug, Default)]
struct Content {
    visible: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Change>,
}

impl Content {
    fn of(image: Vec<u8>) -> Content {
        Content { visible: image.clone(), durable: image, unsynced: Vec::new() }
    }

    /// Keeps any mix of the unsynced writes. Of one in `torn_in`, it keeps any mix of the sectors.
    fn cut_power(&mut self, torn_in: u8, random: &mut fastrand::Rng) {
        let kept_in_four = random.u8(0..=4);
        for change in self.unsynced.drain(..) {
            match change {
                _ if random.u8(0..4) >= kept_in_four => {}
                Change::Write(offset, data) if random.u8(0..torn_in) == 0 => {
                    let sectors = data.chunks(SECTOR_BYTES).zip((offset..).step_by(SECTOR_BYTES));
                    for (sector, at) in sectors.filter(|_| random.bool()) {
                        Change::Write(at, sector.to_vec()).apply(&mut self.durable);
                    }
                }
                whole => whole.apply(&mut self.durable),
            }
        }
        self.visible.clone_from(&self.durable);
    }
}

/// What a disk has been asked to do to one file.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub writes: u64,
    pub syncs: u64,
    pub written_bytes: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum FileId {
    Redb,
    Wal,
}

#[derive(Debug, Default)]
struct Media {
    /// By `FileId`.
    files: [Content; 2],
    usage: [Usage; 2],
    /// After so many more writes and syncs, all of them fail.
    fails_in: Option<(u32, io::ErrorKind)>,
    has_failed: bool,
    /// By name.
    kept: BTreeMap<String, Vec<u8>>,
}

#[derive(Clone, Debug, Default)]
pub struct TestDisk(Arc<Mutex<Media>>);

impl TestDisk {
    /// With redb's file alone.
    pub fn holding(image: Vec<u8>) -> TestDisk {
        TestDisk::holding_both(image, Vec::new())
    }

    pub fn holding_both(redb: Vec<u8>, wal: Vec<u8>) -> TestDisk {
        TestDisk(Arc::new(Mutex::new(Media { files: [redb, wal].map(Content::of), ..Media::default() })))
    }

    pub fn store(&self, arrangement: &Arrangement) -> Result<Store, Error> {
        Store::new(self.open()?.files, Arc::new(self.clone()), arrangement)
    }

    pub fn image(&self, id: FileId) -> Vec<u8> {
        self.media().files[id as usize].visible.clone()
    }

    pub fn usage(&self, id: FileId) -> Usage {
        self.media().usage[id as usize]
    }

    pub fn kept(&self) -> BTreeMap<String, Vec<u8>> {
        self.media().kept.clone()
    }

    pub fn has_failed(&self) -> bool {
        self.media().has_failed
    }

    pub fn fail_in(&self, steps: u32, kind: io::ErrorKind) {
        self.media().fails_in = Some((steps, kind));
    }

    pub fn mend(&self) {
        let media = &mut *self.media();
        (media.fails_in, media.has_failed) = (None, false);
    }

    /// A sync of one file does nothing for the other.
    pub fn cut_power(&self, random: &mut fastrand::Rng) {
        let [redb, wal] = &mut self.media().files;
        redb.cut_power(8, random);
        wal.cut_power(2, random);
    }

    fn file(&self, id: FileId) -> TestFile {
        TestFile { disk: self.clone(), id }
    }

    fn media(&self) -> MutexGuard<'_, Media> {
        self.0.lock().unwrap()
    }

    fn step(&self) -> io::Result<MutexGuard<'_, Media>> {
        let mut media = self.media();
        match &mut media.fails_in {
            &mut Some((0, kind)) => {
                media.has_failed = true;
                return Err(kind.into());
            }
            Some((steps, _)) => *steps -= 1,
            None => {}
        }
        Ok(media)
    }
}

#[derive(Debug)]
struct TestFile {
    disk: TestDisk,
    id: FileId,
}

impl TestFile {
    fn change(&self, change: Change) -> io::Result<()> {
        let file = &mut self.disk.step()?.files[self.id as usize];
        change.apply(&mut file.visible);
        file.unsynced.push(change);
        Ok(())
    }
}

impl StorageBackend for TestFile {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.disk.media().files[self.id as usize].visible.len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let file = &self.disk.media().files[self.id as usize];
        let rest = usize::try_from(offset).ok().and_then(|offset| file.visible.get(offset..));
        out.copy_from_slice(
            rest.and_then(|rest| rest.get(..out.len()))
                .ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))?,
        );
        Ok(())
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        Ok(self.change(Change::Resize(length as usize))?)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        let disk = &self.disk;
        // What has been written has its room, so a disk that has been found full can still sync it.
        let is_full = matches!(disk.media().fails_in, Some((_, io::ErrorKind::StorageFull)));
        let media = &mut *if is_full && disk.has_failed() { disk.media() } else { disk.step()? };
        media.usage[self.id as usize].syncs += 1;
        let file = &mut media.files[self.id as usize];
        file.unsynced.drain(..).for_each(|change| change.apply(&mut file.durable));
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.change(Change::Write(offset as usize, data.to_vec()))?;
        let usage = &mut self.disk.media().usage[self.id as usize];
        usage.writes += 1;
        usage.written_bytes += data.len() as u64;
        Ok(())
    }
}

impl Disk for TestDisk {
    fn open(&self) -> Result<Opened, Error> {
        let wal = Box::new(self.file(FileId::Wal));
        open_and_repair(|builder| builder.create_with_backend(self.file(FileId::Redb)), wal)
    }

    fn open_view(&self) -> Result<Files, Error> {
        let database = builder().create_with_backend(Overlay::new(self.file(FileId::Redb))?)?;
        Ok(Files { database, wal: Box::new(self.file(FileId::Wal)) })
    }

    fn is_in_place(&self) -> bool {
        true
    }

    fn set_aside(&self, label: &str) -> io::Result<String> {
        let media = &mut *self.media();
        let [redb, _] = std::mem::take(&mut media.files);
        media.kept.insert(label.into(), redb.visible);
        Ok(label.into())
    }

    fn keep_state(&self, name: &str, content: &[u8]) -> io::Result<String> {
        self.step()?.kept.insert(name.into(), content.into());
        Ok(name.into())
    }

    fn kept_files(&self) -> Vec<String> {
        self.media().kept.keys().cloned().collect()
    }

    fn available_bytes(&self) -> u64 {
        u64::MAX / 2
    }

    fn used_bytes(&self) -> u64 {
        self.media().files[FileId::Redb as usize].visible.len() as u64
    }

    fn wal_bytes(&self) -> u64 {
        WAL_BYTES
    }

    fn hold_reserve(&self, _: bool) {}
}
