//! A file that seems writable, and keeps what is written in memory.
//!
//! redb can read a store that was not closed only after a repair, and a repair writes a few pages. With
//! this, it needs no room on the disk and changes nothing there.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use redb::{BackendError, StorageBackend};

use super::Error;

const PAGE_BYTES: u64 = 4096;

#[derive(Debug)]
pub struct Overlay<B> {
    file: B,
    changes: Mutex<Changes>,
}

#[derive(Debug)]
struct Changes {
    len: u64,
    /// So much of the file still shows. Beyond it there are zeros.
    file_len: u64,
    /// By offset.
    pages: BTreeMap<u64, Vec<u8>>,
}

impl<B: StorageBackend> Overlay<B> {
    pub fn new(file: B) -> Result<Self, Error> {
        // A row must not be sent from a commit that a power cut could still undo.
        let len = file.sync_data().and_then(|()| file.len())?;
        if len == 0 {
            return Err(Error::Damaged("the file is empty".into()));
        }
        Ok(Overlay { file, changes: Mutex::new(Changes { len, file_len: len, pages: BTreeMap::new() }) })
    }

    fn changes(&self) -> MutexGuard<'_, Changes> {
        self.changes.lock().expect("a panic ends the process")
    }

    fn page(&self, changes: &Changes, start: u64) -> Result<Vec<u8>, BackendError> {
        if let Some(page) = changes.pages.get(&start) {
            return Ok(page.clone());
        }
        let mut page = vec![0; PAGE_BYTES as usize];
        let shown = changes.file_len.saturating_sub(start).min(PAGE_BYTES);
        if shown > 0 {
            self.file.read(start, &mut page[..shown as usize])?;
        }
        Ok(page)
    }
}

/// The start of the page that holds `offset`, and the part of that page that `len` bytes from there cover.
fn first_piece(offset: u64, len: usize) -> (u64, std::ops::Range<usize>) {
    let within = (offset % PAGE_BYTES) as usize;
    (offset - offset % PAGE_BYTES, within..(within + len).min(PAGE_BYTES as usize))
}

impl<B: StorageBackend> StorageBackend for Overlay<B> {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.changes().len)
    }

    fn read(&self, mut offset: u64, mut out: &mut [u8]) -> Result<(), BackendError> {
        let changes = self.changes();
        if offset.saturating_add(out.len() as u64) > changes.len {
            return Err(std::io::Error::from(std::io::ErrorKind::UnexpectedEof).into());
        }
        while !out.is_empty() {
            let (start, part) = first_piece(offset, out.len());
            let (piece, rest) = out.split_at_mut(part.len());
            piece.copy_from_slice(&self.page(&changes, start)?[part]);
            offset += piece.len() as u64;
            out = rest;
        }
        Ok(())
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        let mut changes = self.changes();
        changes.len = len;
        changes.file_len = changes.file_len.min(len);
        changes.pages.retain(|start, _| *start < len);
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(())
    }

    fn write(&self, mut offset: u64, mut data: &[u8]) -> Result<(), BackendError> {
        let mut changes = self.changes();
        while !data.is_empty() {
            let (start, part) = first_piece(offset, data.len());
            let (piece, rest) = data.split_at(part.len());
            let mut page = self.page(&changes, start)?;
            page[part].copy_from_slice(piece);
            changes.pages.insert(start, page);
            offset += piece.len() as u64;
            data = rest;
        }
        Ok(())
    }
}
