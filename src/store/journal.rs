//! The end of the journal, to which group commits are appended.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::disk::{self, BALLAST_BYTES};
use super::segment::{self, Header, Place, SEGMENT_BYTES, Tail};
use super::{AtPath, StoreError};
use crate::model::entry::Entry;

/// Zeros are written this far ahead, so that most commits change no file metadata and cost one disk write.
const PREALLOCATE_BYTES: u64 = 256 * 1024;

/// After an error that is not `disk::is_full`, it must not be used again.
pub struct Journal {
    folder: PathBuf,
    file: File,
    header: Header,
    allocated: u64,
    tail: Tail,
    /// A tool that keeps times, such as rsync, has put its last file in place.
    pub was_put_back: bool,
}

/// Appears under its name only once it is whole and durable.
fn create_segment(folder: &Path, header: Header, frames: &[u8]) -> io::Result<File> {
    let file = header.draft(folder, frames)?.persist_noclobber(segment::path(folder, header.number))?;
    disk::sync_folder(folder)?;
    Ok(file)
}

impl Journal {
    pub fn create(folder: &Path, entries: &[Entry]) -> Result<(), StoreError> {
        let create = || {
            fs::create_dir_all(folder)?;
            let header = Header::new(0, 0, 0, 0)?;
            let frame =
                if entries.is_empty() { Vec::new() } else { header.frame(header.start(), entries)?.0 };
            create_segment(folder, header, &frame).map(drop)
        };
        create().at(folder)
    }

    /// Goes on from the last segment's last whole frame, and drops a torn one after it. `prove` must follow.
    pub fn resume(folder: &Path, header: Header, tail: Tail, torn: bool) -> Result<Self, StoreError> {
        let path = segment::path(folder, header.number);
        let file = File::options().read(true).write(true).open(&path).at(&path)?;
        let found = file.metadata().at(&path)?;
        let was_moved = (found.ctime(), found.ctime_nsec()) > (found.mtime(), found.mtime_nsec());
        if torn {
            file.set_len(tail.end).and_then(|()| disk::sync(&file)).at(&path)?;
        }
        let allocated = if torn { tail.end } else { found.len() };
        let was_put_back = was_moved && tail != header.start() && found.len() > tail.end;
        Ok(Self { folder: folder.to_owned(), file, header, allocated, tail, was_put_back })
    }

    /// Makes durable what the last agent may not have, before anything acts on it. The last frame is written again,
    /// because after a failed fsync the kernel shows pages that it has given up on, and a second fsync skips them.
    pub fn prove(&mut self) -> io::Result<()> {
        if self.tail == self.header.start() {
            return disk::sync_folder(&self.folder);
        }
        // Zeros follow every frame that was appended, unless a later commit had begun.
        if self.allocated > self.tail.end {
            let start = self.tail.frame_start();
            let mut frame = vec![0; (self.tail.end - start) as usize];
            self.file.read_exact_at(&mut frame, start)?;
            self.file.write_all_at(&frame, start)?;
            disk::sync(&self.file)?;
        }
        Ok(())
    }

    pub fn header(&self) -> Header {
        self.header
    }

    pub fn tail(&self) -> Tail {
        self.tail
    }

    fn next_header(&self) -> io::Result<Header> {
        Header::new(self.header.last + 1, self.header.last + 1, self.tail.next, self.tail.next)
    }

    fn go_on_in(&mut self, file: File, header: Header) -> io::Result<()> {
        (self.file, self.header, self.tail) = (file, header, header.start());
        self.allocated = self.file.metadata()?.len();
        Ok(())
    }

    /// Makes the ballast the next segment. Merely deleting it would give its space to whatever fills the disk.
    pub fn take_ballast(&mut self, ballast: &Path) -> io::Result<()> {
        let file = File::options().write(true).open(ballast);
        let is_whole = |file: &File| file.metadata().is_ok_and(|file| file.len() >= BALLAST_BYTES);
        let Some(file) = file.ok().filter(is_whole) else { return Ok(()) };
        let header = self.next_header()?;
        file.write_all_at(&header.to_bytes(), 0)?;
        disk::sync(&file)?;
        fs::rename(ballast, segment::path(&self.folder, header.number))?;
        disk::sync_folder(&self.folder)?;
        self.go_on_in(file, header)
    }

    /// Writes one frame, and returns once it is durable.
    pub fn append(&mut self, entries: &[Entry]) -> io::Result<Vec<Place>> {
        if self.tail.end >= SEGMENT_BYTES {
            let header = self.next_header()?;
            self.go_on_in(create_segment(&self.folder, header, &[])?, header)?;
        }
        let (frame, places, tail) = self.header.frame(self.tail, entries)?;
        if tail.end >= self.allocated {
            // The zeros go first: on a full disk they fail, and no whole frame is left that was never acknowledged.
            disk::may_grow()?;
            self.file.write_all_at(&vec![0; PREALLOCATE_BYTES as usize], tail.end)?;
            self.allocated = tail.end + PREALLOCATE_BYTES;
        }
        if let Err(error) = self.file.write_all_at(&frame, self.tail.end) {
            // A part of a frame is damage once another segment follows.
            self.file.set_len(self.tail.end).map_err(io::Error::other)?;
            self.allocated = self.tail.end;
            return disk::sync(&self.file).and(Err(error));
        }
        disk::sync(&self.file)?;
        self.tail = tail;
        Ok(places)
    }
}
