//! The end of the journal, to which group commits are appended.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::segment::{self, Header, Place, SEGMENT_BYTES, Tail};
use super::{AtPath, StoreError};
use crate::model::entry::Entry;

/// Zeros are written this far ahead, so that most commits change no file metadata and cost one disk write.
const PREALLOCATE_BYTES: u64 = 256 * 1024;

pub struct Journal {
    folder: PathBuf,
    file: File,
    header: Header,
    allocated: u64,
    tail: Tail,
}

/// Appears under its name only once it is whole and durable.
fn create_segment(folder: &Path, number: u32, first: u64) -> io::Result<(File, Header)> {
    let header = Header::new(number, number, first, first)?;
    let file = header.draft(folder, &[])?.persist_noclobber(segment::path(folder, number))?;
    File::open(folder)?.sync_all()?;
    Ok((file, header))
}

impl Journal {
    pub fn create(folder: &Path) -> Result<(), StoreError> {
        fs::create_dir_all(folder).and_then(|()| create_segment(folder, 0, 0)).map(drop).at(folder)
    }

    /// Goes on from the last segment's last whole frame. Drops a torn one after it, and makes the rest durable.
    pub fn resume(folder: &Path, header: Header, tail: Tail, torn: bool) -> Result<Self, StoreError> {
        let path = segment::path(folder, header.number);
        let file = File::options().write(true).open(&path).at(&path)?;
        if torn {
            file.set_len(tail.end).at(&path)?;
        }
        // A killed agent may have written a frame that it never synced, and we are about to act on it.
        file.sync_data().at(&path)?;
        let allocated = file.metadata().at(&path)?.len();
        Ok(Self { folder: folder.to_owned(), file, header, allocated, tail })
    }

    pub fn header(&self) -> Header {
        self.header
    }

    pub fn tail(&self) -> Tail {
        self.tail
    }

    /// Writes one frame, and returns once it is durable. After an error the journal must not be used again.
    pub fn append(&mut self, entries: &[Entry]) -> Result<Vec<Place>, StoreError> {
        self.try_append(entries).map_err(|source| StoreError::Io { path: self.folder.clone(), source })
    }

    fn try_append(&mut self, entries: &[Entry]) -> io::Result<Vec<Place>> {
        if self.tail.end >= SEGMENT_BYTES {
            (self.file, self.header) = create_segment(&self.folder, self.header.last + 1, self.tail.next)?;
            self.tail = self.header.start();
            self.allocated = self.tail.end;
        }
        let (frame, places, tail) = self.header.frame(self.tail, entries)?;
        if tail.end > self.allocated {
            // The zeros go first: on a full disk they fail, and no whole frame is left that was never acknowledged.
            self.file.write_all_at(&vec![0; PREALLOCATE_BYTES as usize], tail.end)?;
            self.allocated = tail.end + PREALLOCATE_BYTES;
        }
        self.file.write_all_at(&frame, self.tail.end)?;
        self.file.sync_data()?;
        self.tail = tail;
        Ok(places)
    }
}
