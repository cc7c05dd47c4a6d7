//! One file of the journal: a header, then checksummed frames of entries. proto/storage.md gives the format.
//!
//! One group commit is one frame with one checksum, so a power cut can tear only the last frame. A bad
//! frame before a good one is therefore damage.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::{AtPath, StoreError, disk};
use crate::model::codec::{self, Malformed};
use crate::model::entry::Entry;

const MAGIC: &[u8; 8] = b"OUTSJNL1";
/// The magic, the fields of `Header`, and a checksum of those.
const HEADER_BYTES: usize = 8 + 8 + 4 + 4 + 8 + 8 + 4;
/// The segment's salt, a sequence number, the payload's length, and a checksum of all that and the payload.
const FRAME_HEADER_BYTES: usize = 8 + 8 + 4 + 4;
/// A length and a checksum, so that one entry can be read alone.
const ENTRY_HEADER_BYTES: usize = 4 + 4;
/// A segment takes no new frame past this size.
pub const SEGMENT_BYTES: u64 = 4 * 1024 * 1024;
const SUFFIX: &str = ".log";

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Header {
    /// Random, so that a frame inside a blob is never taken for one of this file's.
    pub salt: [u8; 8],
    pub number: u32,
    /// It stands for the segments up to this one, which is more than `number` after a compaction.
    pub last: u32,
    /// One more than the sequence number of the last frame before this segment.
    pub follows: u64,
    /// The sequence number of its first frame. A compaction leaves fewer frames, and keeps the last one's.
    pub first: u64,
}

/// Where one entry is.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub segment: u32,
    pub offset: u64,
    pub bytes: u32,
}

/// The end of a frame, with enough to tell that frame from one at the same place in another journal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Tail {
    pub segment: u32,
    pub end: u64,
    payload_bytes: u32,
    checksum: u32,
    /// The sequence number of the next frame.
    pub next: u64,
}

impl Tail {
    /// Of the frame that ends here.
    pub fn frame_start(self) -> u64 {
        self.end - u64::from(self.payload_bytes) - FRAME_HEADER_BYTES as u64
    }

    /// What should follow it does not.
    pub fn damaged(self, folder: &Path) -> StoreError {
        StoreError::Damaged { path: path(folder, self.segment), offset: self.end }
    }
}

/// A file that is gone, or that the disk cannot read, is damage. Any other error says nothing about the journal.
fn unreadable(path: PathBuf, cause: io::Error) -> StoreError {
    let is_lost = matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::UnexpectedEof);
    match is_lost || cause.raw_os_error() == Some(libc::EIO) {
        true => StoreError::Damaged { path, offset: 0 },
        false => StoreError::Io { path, cause },
    }
}

pub fn read(folder: &Path, number: u32) -> Result<Vec<u8>, StoreError> {
    fs::read(path(folder, number)).map_err(|error| unreadable(path(folder, number), error))
}

pub fn path(folder: &Path, number: u32) -> PathBuf {
    folder.join(format!("{number:08}{SUFFIX}"))
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[at + index])
}

fn frame_checksum(header: &[u8], payload: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&header[..FRAME_HEADER_BYTES - 4]);
    hasher.update(payload);
    hasher.finalize()
}

/// The sequence number, checksum and payload of the frame that `bytes` starts with, if it is whole.
fn parse_frame<'a>(bytes: &'a [u8], salt: &[u8; 8]) -> Option<(u64, u32, &'a [u8])> {
    let (header, rest) = bytes.split_at_checked(FRAME_HEADER_BYTES).filter(|_| bytes.starts_with(salt))?;
    let payload = rest.get(..u32::from_le_bytes(field(header, 16)) as usize)?;
    let checksum = u32::from_le_bytes(field(header, 20));
    (checksum == frame_checksum(header, payload))
        .then(|| (u64::from_le_bytes(field(header, 8)), checksum, payload))
}

/// The entry that `bytes` starts with, and its size, if it is whole.
fn parse_entry(bytes: &[u8]) -> Option<(Result<Entry, Malformed>, usize)> {
    let (header, rest) = bytes.split_at_checked(ENTRY_HEADER_BYTES)?;
    let body = rest.get(..u32::from_le_bytes(field(header, 0)) as usize)?;
    (crc32fast::hash(body) == u32::from_le_bytes(field(header, 4))).then_some(())?;
    Some((codec::decode(body), ENTRY_HEADER_BYTES + body.len()))
}

impl Header {
    pub fn new(number: u32, last: u32, follows: u64, first: u64) -> io::Result<Self> {
        Ok(Self { salt: (getrandom::u64()? | 1).to_le_bytes(), number, last, follows, first })
    }

    pub fn to_bytes(self) -> Vec<u8> {
        let numbers = [self.number, self.last].map(u32::to_le_bytes);
        let sequence = [self.follows, self.first].map(u64::to_le_bytes);
        let mut bytes = [MAGIC, &self.salt, numbers.as_flattened(), sequence.as_flattened()].concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    fn read(folder: &Path, number: u32) -> Result<Self, StoreError> {
        let (path, mut bytes) = (path(folder, number), [0; HEADER_BYTES]);
        let read = File::open(&path).and_then(|mut file| file.read_exact(&mut bytes));
        read.map_err(|error| unreadable(path, error))?;
        Self::parse(folder, number, &bytes)
    }

    pub fn parse(folder: &Path, number: u32, bytes: &[u8]) -> Result<Self, StoreError> {
        let [last, follows, first] = [20, 24, 32];
        let header = bytes.get(..HEADER_BYTES).map(|bytes| Self {
            salt: field(bytes, 8),
            number,
            last: u32::from_le_bytes(field(bytes, last)),
            follows: u64::from_le_bytes(field(bytes, follows)),
            first: u64::from_le_bytes(field(bytes, first)),
        });
        // Numbers that go back would have a reader go round for ever, and the highest have no next.
        let goes_on = |it: &Self| (number..u32::MAX).contains(&it.last) && it.first < u64::MAX / 2;
        let header = header.filter(|header| bytes.starts_with(&header.to_bytes()) && goes_on(header));
        header.ok_or_else(|| StoreError::Damaged { path: path(folder, number), offset: 0 })
    }

    /// The tail before its first frame.
    pub fn start(self) -> Tail {
        Tail { segment: self.number, end: HEADER_BYTES as u64, next: self.first, ..Tail::default() }
    }

    /// A file that is whole and durable, and has yet to get its name.
    pub fn draft(self, folder: &Path, frames: &[u8]) -> io::Result<NamedTempFile> {
        disk::may_grow()?;
        let mut draft = NamedTempFile::new_in(folder)?;
        draft.write_all(&self.to_bytes())?;
        draft.write_all(frames)?;
        disk::sync(draft.as_file())?;
        Ok(draft)
    }

    /// The frame that follows `tail`, the places of its entries, and the new tail.
    pub fn frame(self, tail: Tail, entries: &[Entry]) -> io::Result<(Vec<u8>, Vec<Place>, Tail)> {
        let mut frame = Vec::with_capacity(1024);
        frame.resize(FRAME_HEADER_BYTES, 0);
        let mut places = Vec::with_capacity(entries.len());
        for entry in entries {
            let start = frame.len();
            frame.extend([0; ENTRY_HEADER_BYTES]);
            codec::encode_into(entry, &mut frame);
            let (header, body) = frame[start..].split_at_mut(ENTRY_HEADER_BYTES);
            header[..4].copy_from_slice(&(body.len() as u32).to_le_bytes());
            header[4..].copy_from_slice(&crc32fast::hash(body).to_le_bytes());
            let bytes = (frame.len() - start) as u32;
            places.push(Place { segment: self.number, offset: tail.end + start as u64, bytes });
        }
        let end = tail.end + frame.len() as u64;
        let (header, payload) = frame.split_at_mut(FRAME_HEADER_BYTES);
        let payload_bytes = u32::try_from(payload.len()).map_err(io::Error::other)?;
        header[..8].copy_from_slice(&self.salt);
        header[8..16].copy_from_slice(&tail.next.to_le_bytes());
        header[16..20].copy_from_slice(&payload_bytes.to_le_bytes());
        let checksum = frame_checksum(header, payload);
        header[20..].copy_from_slice(&checksum.to_le_bytes());
        Ok((frame, places, Tail { end, payload_bytes, checksum, next: tail.next + 1, ..tail }))
    }

    /// Hands each frame to `visit`. Returns the tail, and whether a torn frame follows it.
    pub fn scan(
        self,
        folder: &Path,
        visit: impl FnMut(Vec<(Place, Entry)>, Tail) -> Result<(), StoreError>,
    ) -> Result<(Tail, bool), StoreError> {
        self.scan_bytes(folder, &read(folder, self.number)?, visit)
    }

    pub fn scan_bytes(
        self,
        folder: &Path,
        bytes: &[u8],
        mut visit: impl FnMut(Vec<(Place, Entry)>, Tail) -> Result<(), StoreError>,
    ) -> Result<(Tail, bool), StoreError> {
        let path = path(folder, self.number);
        let damaged = |offset| StoreError::Damaged { path: path.clone(), offset };
        let mut tail = self.start();
        let mut rest = bytes.get(HEADER_BYTES..).ok_or_else(|| damaged(0))?;
        while let Some((_, checksum, payload)) = parse_frame(rest, &self.salt).filter(|it| it.0 == tail.next)
        {
            let start = tail.end + FRAME_HEADER_BYTES as u64;
            let (mut entries, mut read) = (Vec::new(), 0);
            while read < payload.len() {
                let offset = start + read as u64;
                let (entry, size) = parse_entry(&payload[read..]).ok_or_else(|| damaged(offset))?;
                let entry = entry.map_err(|_| StoreError::Later(path.clone()))?;
                entries.push((Place { segment: self.number, offset, bytes: size as u32 }, entry));
                read += size;
            }
            let payload_bytes = payload.len() as u32;
            tail = Tail { end: start + read as u64, payload_bytes, checksum, next: tail.next + 1, ..tail };
            visit(entries, tail)?;
            rest = &rest[FRAME_HEADER_BYTES + read..];
        }
        let torn = rest.iter().any(|byte| *byte != 0);
        if torn && (0..rest.len()).any(|at| parse_frame(&rest[at..], &self.salt).is_some()) {
            return Err(damaged(tail.end));
        }
        Ok((tail, torn))
    }
}

fn files(folder: &Path) -> Result<Vec<String>, StoreError> {
    match fs::read_dir(folder)
        .and_then(|entries| entries.map(|it| Ok(it?.file_name())).collect::<io::Result<Vec<_>>>())
    {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        names => Ok(names.at(folder)?.into_iter().filter_map(|name| name.into_string().ok()).collect()),
    }
}

/// Of all files that are there, in order.
pub fn numbers(folder: &Path) -> Result<Vec<u32>, StoreError> {
    let mut numbers: Vec<u32> =
        files(folder)?.iter().filter_map(|name| name.strip_suffix(SUFFIX)?.parse().ok()).collect();
    numbers.sort_unstable();
    Ok(numbers)
}

/// The headers of a journal, in order. It removes what a compaction that was cut short has left behind.
pub fn list(folder: &Path) -> Result<Vec<Header>, StoreError> {
    for draft in files(folder)?.into_iter().filter(|name| name.starts_with(".tmp")) {
        fs::remove_file(folder.join(draft)).at(folder)?;
    }
    let mut headers = vec![Header::read(folder, 0)?];
    for number in numbers(folder)?.into_iter().skip(1) {
        match headers.last().map_or(0, |header| header.last + 1) {
            next if number < next => fs::remove_file(path(folder, number)).at(folder)?,
            next => headers.push(Header::read(folder, next)?),
        }
    }
    Ok(headers)
}

/// Whether the frame that ends at `tail` is in this journal.
pub fn holds(folder: &Path, tail: Tail) -> bool {
    let mut checksum = [0; 4];
    let at = tail.end.saturating_sub(u64::from(tail.payload_bytes) + 4);
    File::open(path(folder, tail.segment))
        .and_then(|file| file.read_exact_at(&mut checksum, at).and_then(|()| file.metadata()))
        .is_ok_and(|file| file.len() >= tail.end && u32::from_le_bytes(checksum) == tail.checksum)
}

/// Reads single entries, keeping the last segment open.
pub struct Cursor<'a> {
    folder: &'a Path,
    open: Option<(u32, File)>,
}

impl<'a> Cursor<'a> {
    pub fn new(folder: &'a Path) -> Self {
        Self { folder, open: None }
    }

    pub fn read(&mut self, place: Place) -> Result<Entry, StoreError> {
        let path = || path(self.folder, place.segment);
        let file = match &mut self.open {
            Some((segment, file)) if *segment == place.segment => file,
            other => {
                &mut other
                    .insert((place.segment, File::open(path()).map_err(|error| unreadable(path(), error))?))
                    .1
            }
        };
        let mut bytes = vec![0; place.bytes as usize];
        file.read_exact_at(&mut bytes, place.offset).map_err(|error| unreadable(path(), error))?;
        let entry = parse_entry(&bytes).and_then(|(entry, _)| entry.ok());
        entry.ok_or_else(|| StoreError::Damaged { path: path(), offset: place.offset })
    }
}
