//! A buffer over a file or a pipe that can wait with a deadline.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::encoding::{Encoding, transcoded};

const CHUNK_BYTES: usize = 128 << 10;

pub struct InputBuffer {
    /// The file that `reader` reads, to wait on and to ask its position. A text in memory has none.
    file: Option<File>,
    reader: Box<dyn Read>,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    pub at_end: bool,
    pub file_bytes: Option<u64>,
}

impl InputBuffer {
    pub fn open(path: &Path, encoding: Option<&'static Encoding>) -> io::Result<InputBuffer> {
        let file =
            if path == "-" { io::stdin().as_fd().try_clone_to_owned()?.into() } else { File::open(path)? };
        let about = file.metadata()?;
        Ok(InputBuffer {
            reader: Box::new(transcoded(file.try_clone()?, encoding)),
            file: Some(file),
            buffer: Vec::new(),
            start: 0,
            end: 0,
            at_end: false,
            file_bytes: about.is_file().then_some(about.len()),
        })
    }

    pub fn of_text(text: &str) -> InputBuffer {
        InputBuffer {
            file: None,
            reader: Box::new(io::empty()),
            buffer: text.into(),
            start: 0,
            end: text.len(),
            at_end: true,
            file_bytes: None,
        }
    }

    /// How far into the file it has read. A pipe has no position, and gives 0.
    pub fn position(&self) -> u64 {
        self.file.as_ref().and_then(|mut file| file.stream_position().ok()).unwrap_or(0)
    }

    #[inline]
    pub fn unread(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    #[inline]
    pub fn consume(&mut self, bytes: usize) {
        self.start += bytes;
    }

    /// Whether a read would return within `patience`.
    pub fn is_ready(&self, patience: Duration) -> io::Result<bool> {
        let Some(file) = &self.file else { return Ok(true) };
        let timeout = Timespec::try_from(patience.min(Duration::from_secs(3600))).unwrap_or_default();
        match poll(&mut [PollFd::new(file, PollFlags::IN)], Some(&timeout)) {
            Err(rustix::io::Errno::INTR) => Ok(false),
            ready => Ok(ready? > 0),
        }
    }

    /// Reads once, after whatever is still unread.
    pub fn fill(&mut self, patience: Option<Duration>) -> io::Result<()> {
        if self.at_end || !patience.map_or(Ok(true), |patience| self.is_ready(patience))? {
            return Ok(());
        }
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            self.end -= self.start;
            self.start = 0;
        }
        self.buffer.resize(self.buffer.len().max(self.end + CHUNK_BYTES), 0);
        let read = match self.reader.read(&mut self.buffer[self.end..]) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(()),
            read => read?,
        };
        self.at_end = read == 0;
        self.end += read;
        Ok(())
    }
}

/// How many lines end in `bytes`. `after_return` carries a CRLF from one call to the next.
pub fn count_lines(bytes: &[u8], after_return: &mut bool) -> u64 {
    let follows_return = |at: usize| at.checked_sub(1).map_or(*after_return, |before| bytes[before] == b'\r');
    let count = memchr::memchr2_iter(b'\n', b'\r', bytes)
        .filter(|at| bytes[*at] == b'\r' || !follows_return(*at))
        .count();
    *after_return = bytes.last().map_or(*after_return, |last| *last == b'\r');
    count as u64
}
