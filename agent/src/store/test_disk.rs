//! A disk in memory that fails on demand, and loses unsynced writes in a power cut.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use redb::{BackendError, Database, StorageBackend};

use super::disk::{Opened, builder, open_and_repair};
use super::overlay::Overlay;
use super::{Arrangement, Disk, Error, Store};

const SECTOR_BYTES: usize = 512;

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
struct Media {
    visible: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Change>,
    /// After so many more writes and syncs, all of them fail.
    fails_in: Option<(u32, io::ErrorKind)>,
    has_failed: bool,
    /// By name.
    kept: BTreeMap<String, Vec<u8>>,
}

#[derive(Clone, Debug, Default)]
pub struct TestDisk(Arc<Mutex<Media>>);

impl TestDisk {
    pub fn holding(image: Vec<u8>) -> TestDisk {
        TestDisk(Arc::new(Mutex::new(Media { visible: image.clone(), durable: image, ..Media::default() })))
    }

    pub fn store(&self, arrangement: &Arrangement) -> Result<Store, Error> {
        Store::new(self.open()?.database, Arc::new(self.clone()), arrangement)
    }

    pub fn image(&self) -> Vec<u8> {
        self.media().visible.clone()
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

    /// Keeps any mix of the unsynced writes, some of them torn between sectors.
    pub fn cut_power(&self, random: &mut fastrand::Rng) {
        let media = &mut *self.media();
        let kept_in_four = random.u8(0..=4);
        for change in media.unsynced.drain(..).filter(|_| random.u8(0..4) < kept_in_four).collect::<Vec<_>>()
        {
            match change {
                Change::Write(offset, data) if random.u8(0..8) == 0 => {
                    let sectors = data.chunks(SECTOR_BYTES).zip((offset..).step_by(SECTOR_BYTES));
                    for (sector, at) in sectors.filter(|_| random.bool()) {
                        Change::Write(at, sector.to_vec()).apply(&mut media.durable);
                    }
                }
                whole => whole.apply(&mut media.durable),
            }
        }
        media.visible.clone_from(&media.durable);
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

    fn change(&self, change: Change) -> io::Result<()> {
        let mut media = self.step()?;
        change.apply(&mut media.visible);
        media.unsynced.push(change);
        Ok(())
    }
}

impl StorageBackend for TestDisk {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.media().visible.len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let media = self.media();
        let rest = usize::try_from(offset).ok().and_then(|offset| media.visible.get(offset..));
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
        // What has been written has its room, so a disk that has been found full can still sync it.
        let is_full = matches!(self.media().fails_in, Some((_, io::ErrorKind::StorageFull)));
        let media = &mut *if is_full && self.has_failed() { self.media() } else { self.step()? };
        media.unsynced.drain(..).for_each(|change| change.apply(&mut media.durable));
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        Ok(self.change(Change::Write(offset as usize, data.to_vec()))?)
    }
}

impl Disk for TestDisk {
    fn open(&self) -> Result<Opened, Error> {
        open_and_repair(|builder| builder.create_with_backend(self.clone()))
    }

    fn open_view(&self) -> Result<Database, Error> {
        Ok(builder().create_with_backend(Overlay::new(self.clone())?)?)
    }

    fn is_in_place(&self) -> bool {
        true
    }

    fn set_aside(&self, label: &str) -> io::Result<String> {
        let media = &mut *self.media();
        media.kept.insert(label.into(), std::mem::take(&mut media.visible));
        media.durable.clear();
        media.unsynced.clear();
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
        self.media().visible.len() as u64
    }

    fn hold_reserve(&self, _: bool) {}
}
