//! The write-ahead log: the commits since the last fold, one after another.
//!
//! A commit takes whole pages, so a torn write cannot harm an earlier one. The file keeps its size and is
//! written over after each fold, so a sync has no metadata to write. Pages that are not in use have a
//! checksum too, or a wiped log would pass for an empty one.
//!
//! A fold stores a new *generation* in redb, in the transaction that takes the log's content. That one
//! step makes every page stale, so no commit is ever lost or applied twice.
//!
//! | Bytes | A page |
//! |---|---|
//! | 4 | A CRC-32 of the log's id, the page's number and the rest of the page |
//! | 8 | The generation |
//! | 4 | The number of its commit's first page |
//! | 4 | The length of the commit's body |
//! | 4,076 | A part of that body, which is the commit's changes as an LZ4 block after its length |

use redb::StorageBackend;
use serde::{Deserialize, Serialize};

use super::Error;
use super::changes::Changes;

pub const PAGE_BYTES: usize = 4096;
const CHECKSUM_BYTES: usize = 4;
const HEADER_BYTES: usize = CHECKSUM_BYTES + 16;
const PART_BYTES: usize = PAGE_BYTES - HEADER_BYTES;
/// No commit takes more, so a power cut cannot tear more.
const COMMIT_PAGES: usize = 48;

type Page = [u8; PAGE_BYTES];

/// What redb holds about the log.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct WalHead {
    /// Random, so that another store's log fails its checksums.
    id: u64,
    generation: u64,
    /// With 0 there is no log, and redb's file is the whole store.
    pages: u32,
}

/// The default is that of a page that has never been used, since generations begin at 1.
#[derive(Default, Serialize, Deserialize)]
struct PageHeader {
    #[serde(with = "postcard::fixint::le")]
    generation: u64,
    #[serde(with = "postcard::fixint::le")]
    first_page: u32,
    #[serde(with = "postcard::fixint::le")]
    body_bytes: u32,
}

/// What a log held when it was opened.
pub struct Replayed {
    pub changes: Changes,
    /// What follows the last whole commit is torn or damaged.
    pub is_torn: bool,
}

pub struct Wal {
    file: Box<dyn StorageBackend>,
    head: WalHead,
    /// The page where the next commit goes. `None` until a fold has begun a generation, since a commit of an
    /// earlier run may have failed its sync, and nothing must come to depend on it.
    end: Option<u32>,
    /// The pages that failed their checksums. The next fold mends them.
    broken: Vec<u32>,
}

impl Wal {
    /// A store without a `head` is new, or of format 1.
    pub fn open(file: Box<dyn StorageBackend>, head: Option<WalHead>) -> Result<(Wal, Replayed), Error> {
        let head = head.unwrap_or_else(|| WalHead { id: fastrand::u64(..), generation: 0, pages: 0 });
        let mut wal = Wal { file, head, end: None, broken: Vec::new() };
        let replayed = wal.replay()?;
        Ok((wal, replayed))
    }

    pub fn bytes(&self) -> u64 {
        offset(self.head.pages)
    }

    /// The file as it is, up to the size that a log can have.
    pub fn content(&self) -> Result<Vec<u8>, Error> {
        let mut content = vec![0; self.file.len()?.min(super::WAL_BYTES) as usize];
        self.file.read(0, &mut content)?;
        Ok(content)
    }

    /// Reads the whole file, since only a later commit tells damage from the end of the log.
    fn replay(&mut self) -> Result<Replayed, Error> {
        let file_pages = whole_pages(self.file.len()?);
        if file_pages < self.head.pages {
            return Err(Error::Damaged("its log is missing or cut short".into()));
        }
        if self.head.pages > 0 {
            // A row must not be sent from a commit that a power cut could still undo.
            self.file.sync_data()?;
        }
        let mut changes = Changes::default();
        let mut page = [0; PAGE_BYTES];
        // The page after the last whole commit, and the parts of the next one.
        let mut end = 0;
        let mut body = Vec::new();
        for number in 0..file_pages {
            self.file.read(offset(number), &mut page)?;
            let Some(header) = self.verify(number, &page) else {
                if number < self.head.pages {
                    self.broken.push(number);
                }
                continue;
            };
            if header.generation < self.head.generation {
                continue;
            }
            if header.generation > self.head.generation {
                return Err(Error::Damaged("its log is ahead of it".into()));
            }
            if header.first_page != end {
                return Err(Error::Damaged("a commit in its log fails its checksum".into()));
            }
            body.extend_from_slice(&page[HEADER_BYTES..]);
            if let Some(whole) = body.get(..header.body_bytes as usize) {
                let encoded = lz4_flex::decompress_size_prepended(whole)
                    .map_err(|error| Error::Damaged(format!("its log is malformed: {error}")))?;
                changes.absorb_encoded(&encoded)?;
                body.clear();
                end = number + 1;
            }
        }
        let is_torn = !body.is_empty() || self.broken.contains(&end);
        if is_torn && self.broken.len() > COMMIT_PAGES {
            return Err(Error::Damaged("much of its log fails its checksums".into()));
        }
        Ok(Replayed { changes, is_torn })
    }

    /// Makes a commit durable, with one write and one sync. Gives false if that takes a fold instead.
    pub fn append(&mut self, changes: &Changes) -> Result<bool, Error> {
        let Some(first_page) = self.end.filter(|end| *end < self.head.pages) else { return Ok(false) };
        let body = lz4_flex::compress_prepend_size(&changes.encode());
        let count = body.len().div_ceil(PART_BYTES);
        let end = first_page + count as u32;
        if count > COMMIT_PAGES || end > self.head.pages {
            return Ok(false);
        }
        let generation = self.head.generation;
        let header = PageHeader { generation, first_page, body_bytes: body.len() as u32 };
        let mut pages = Vec::with_capacity(count);
        for (number, part) in (first_page..).zip(body.chunks(PART_BYTES)) {
            pages.push(self.page(number, &header, part));
        }
        self.file.write(offset(first_page), pages.as_flattened())?;
        self.file.sync_data()?;
        self.end = Some(end);
        Ok(true)
    }

    /// Gives the head that a fold must store, for a log of this size after it.
    pub fn prepare_fold(&mut self, bytes: u64) -> Result<WalHead, Error> {
        let pages = whole_pages(bytes);
        let mut blank = std::mem::take(&mut self.broken);
        if pages > self.head.pages {
            self.file.set_len(offset(pages))?;
            blank.extend(self.head.pages..pages);
        }
        // Writing claims the blocks now, so a full disk cannot fail a commit. One large write would make
        // Linux cache the file in large units, and count a whole one as written for each commit.
        for &number in &blank {
            self.file.write(offset(number), &self.page(number, &PageHeader::default(), &[]))?;
        }
        if !blank.is_empty() {
            self.file.sync_data()?;
        }
        Ok(WalHead { id: self.head.id, generation: self.head.generation + 1, pages })
    }

    /// The fold that stored `head` is durable.
    pub fn restart(&mut self, head: WalHead) -> Result<(), Error> {
        if head.pages < self.head.pages {
            self.file.set_len(offset(head.pages))?;
        }
        self.head = head;
        self.end = Some(0);
        Ok(())
    }

    fn page(&self, number: u32, header: &PageHeader, part: &[u8]) -> Page {
        let mut page = [0; PAGE_BYTES];
        postcard::to_slice(header, &mut page[CHECKSUM_BYTES..HEADER_BYTES]).expect("it has a fixed size");
        page[HEADER_BYTES..][..part.len()].copy_from_slice(part);
        let checksum = self.checksum(number, &page);
        page[..CHECKSUM_BYTES].copy_from_slice(&checksum);
        page
    }

    fn verify(&self, number: u32, page: &Page) -> Option<PageHeader> {
        if page[..CHECKSUM_BYTES] != self.checksum(number, page) {
            return None;
        }
        postcard::from_bytes(&page[CHECKSUM_BYTES..HEADER_BYTES]).ok()
    }

    fn checksum(&self, number: u32, page: &Page) -> [u8; CHECKSUM_BYTES] {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&self.head.id.to_le_bytes());
        hasher.update(&number.to_le_bytes());
        hasher.update(&page[CHECKSUM_BYTES..]);
        hasher.finalize().to_le_bytes()
    }
}

fn offset(page: u32) -> u64 {
    u64::from(page) * PAGE_BYTES as u64
}

fn whole_pages(bytes: u64) -> u32 {
    u32::try_from(bytes / PAGE_BYTES as u64).unwrap_or(u32::MAX)
}
