//! Checksummed, preallocated, append-only segments. proto/storage.md gives the format.
//!
//! One group commit is one frame with one checksum, so a power cut can tear only the last frame. A bad
//! frame before a good one is therefore damage.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{AtPath, StoreError};
use crate::model::codec;
use crate::model::entry::Entry;

const MAGIC: &[u8; 8] = b"OUTSJNL1";
/// The magic, a random salt, the sequence number of the first frame, and a checksum of those.
const SEGMENT_HEADER_BYTES: usize = 8 + 8 + 8 + 4;
/// The segment's salt, a sequence number, the payload's length, and a checksum of all that and the payload.
const FRAME_HEADER_BYTES: usize = 8 + 8 + 4 + 4;
/// A length and a checksum, so that one entry can be read alone.
const ENTRY_HEADER_BYTES: usize = 4 + 4;
/// A segment takes no new frame past this size.
const SEGMENT_BYTES: u64 = 32 * 1024 * 1024;
/// Zeros are written this far ahead, so that most commits change no file metadata and cost one disk write.
const PREALLOCATE_BYTES: u64 = 256 * 1024;

/// Where one entry is.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    segment: u32,
    offset: u64,
    pub bytes: u32,
}

/// The end of a frame, with enough to tell that frame from one at the same place in another journal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tail {
    segment: u32,
    /// Zero before the segment's first frame.
    end: u64,
    payload_bytes: u32,
    checksum: u32,
    /// The sequence number of the next frame.
    next: u64,
}

pub struct Journal {
    folder: PathBuf,
    file: File,
    salt: [u8; 8],
    allocated: u64,
    tail: Tail,
}

fn segment_path(folder: &Path, segment: u32) -> PathBuf {
    folder.join(format!("{segment:08}.log"))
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

/// The entry that `bytes` starts with, and its size.
fn parse_entry(bytes: &[u8]) -> Option<(Entry, usize)> {
    let (header, rest) = bytes.split_at_checked(ENTRY_HEADER_BYTES)?;
    let body = rest.get(..u32::from_le_bytes(field(header, 0)) as usize)?;
    (crc32fast::hash(body) == u32::from_le_bytes(field(header, 4))).then_some(())?;
    Some((codec::decode(body).ok()?, ENTRY_HEADER_BYTES + body.len()))
}

/// Appears under its name only once it is whole and durable.
fn create_segment(folder: &Path, segment: u32, first: u64) -> io::Result<(File, [u8; 8])> {
    let salt = (getrandom::u64()? | 1).to_le_bytes();
    let mut header = [&MAGIC[..], &salt, &first.to_le_bytes()].concat();
    header.extend(crc32fast::hash(&header).to_le_bytes());
    let draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.as_file().write_all_at(&header, 0)?;
    draft.as_file().sync_data()?;
    let file = draft.persist_noclobber(segment_path(folder, segment))?;
    File::open(folder)?.sync_all()?;
    Ok((file, salt))
}

impl Journal {
    pub fn create(folder: &Path) -> Result<(), StoreError> {
        fs::create_dir_all(folder).and_then(|()| create_segment(folder, 0, 0)).map(drop).at(folder)
    }

    /// Whether the frame that ends at `tail` is in this journal.
    pub fn holds(folder: &Path, tail: Tail) -> bool {
        let mut checksum = [0; 4];
        let at = tail.end.saturating_sub(u64::from(tail.payload_bytes) + 4);
        File::open(segment_path(folder, tail.segment))
            .and_then(|file| file.read_exact_at(&mut checksum, at).and_then(|()| file.metadata()))
            .is_ok_and(|file| file.len() >= tail.end && u32::from_le_bytes(checksum) == tail.checksum)
    }

    /// Hands each frame after `from` to `visit`, drops a torn last frame, and makes the rest durable.
    pub fn open(
        folder: &Path,
        from: Tail,
        mut visit: impl FnMut(Vec<(Place, Entry)>, Tail) -> Result<(), StoreError>,
    ) -> Result<Self, StoreError> {
        let mut last = 0;
        for entry in fs::read_dir(folder).at(folder)? {
            let name = entry.at(folder)?.file_name();
            last =
                last.max(name.to_str().and_then(|name| name.strip_suffix(".log")?.parse().ok()).unwrap_or(0));
        }
        let mut tail = from;
        loop {
            let path = segment_path(folder, tail.segment);
            let damaged = |offset| StoreError::Damaged { path: path.clone(), offset };
            let mut file = File::options().read(true).write(true).open(&path).at(&path)?;
            let mut header = [0; SEGMENT_HEADER_BYTES];
            file.read_exact(&mut header).map_err(|_| damaged(0))?;
            let sound =
                header.starts_with(MAGIC) && crc32fast::hash(&header[..24]).to_le_bytes() == header[24..];
            if !sound || (tail.end == 0 && u64::from_le_bytes(field(&header, 16)) != tail.next) {
                return Err(damaged(0));
            }
            let salt = field(&header, 8);
            tail.end = tail.end.max(SEGMENT_HEADER_BYTES as u64);
            let mut bytes = Vec::new();
            file.seek(SeekFrom::Start(tail.end)).and_then(|_| file.read_to_end(&mut bytes)).at(&path)?;

            let mut rest = bytes.as_slice();
            while let Some((_, checksum, payload)) =
                parse_frame(rest, &salt).filter(|frame| frame.0 == tail.next)
            {
                let start = tail.end + FRAME_HEADER_BYTES as u64;
                let (mut entries, mut read) = (Vec::new(), 0);
                while read < payload.len() {
                    let offset = start + read as u64;
                    let (entry, size) = parse_entry(&payload[read..]).ok_or_else(|| damaged(offset))?;
                    entries.push((Place { segment: tail.segment, offset, bytes: size as u32 }, entry));
                    read += size;
                }
                let payload_bytes = payload.len() as u32;
                tail =
                    Tail { end: start + read as u64, payload_bytes, checksum, next: tail.next + 1, ..tail };
                visit(entries, tail)?;
                rest = &rest[FRAME_HEADER_BYTES + read..];
            }

            let torn = rest.iter().any(|byte| *byte != 0);
            let good_frame_follows = || (0..rest.len()).any(|at| parse_frame(&rest[at..], &salt).is_some());
            if torn && (tail.segment < last || good_frame_follows()) {
                return Err(damaged(tail.end));
            }
            if tail.segment < last {
                tail = Tail { segment: tail.segment + 1, end: 0, ..tail };
                continue;
            }
            if torn {
                file.set_len(tail.end).at(&path)?;
            }
            // A killed agent may have written a frame that it never synced, and we are about to act on it.
            file.sync_data().at(&path)?;
            let allocated = file.metadata().at(&path)?.len();
            return Ok(Self { folder: folder.to_owned(), file, salt, allocated, tail });
        }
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
            let segment = self.tail.segment + 1;
            (self.file, self.salt) = create_segment(&self.folder, segment, self.tail.next)?;
            self.tail = Tail { segment, end: SEGMENT_HEADER_BYTES as u64, ..self.tail };
            self.allocated = self.tail.end;
        }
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
            places.push(Place { segment: self.tail.segment, offset: self.tail.end + start as u64, bytes });
        }
        let end = self.tail.end + frame.len() as u64;
        let (header, payload) = frame.split_at_mut(FRAME_HEADER_BYTES);
        let payload_bytes = u32::try_from(payload.len()).map_err(io::Error::other)?;
        header[..8].copy_from_slice(&self.salt);
        header[8..16].copy_from_slice(&self.tail.next.to_le_bytes());
        header[16..20].copy_from_slice(&payload_bytes.to_le_bytes());
        let checksum = frame_checksum(header, payload);
        header[20..].copy_from_slice(&checksum.to_le_bytes());

        if end > self.allocated {
            // The zeros go first: on a full disk they fail, and no whole frame is left that was never acknowledged.
            self.file.write_all_at(&vec![0; PREALLOCATE_BYTES as usize], end)?;
            self.allocated = end + PREALLOCATE_BYTES;
        }
        self.file.write_all_at(&frame, self.tail.end)?;
        self.file.sync_data()?;
        self.tail = Tail { end, payload_bytes, checksum, next: self.tail.next + 1, ..self.tail };
        Ok(places)
    }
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
        let path = || segment_path(self.folder, place.segment);
        let file = match &mut self.open {
            Some((segment, file)) if *segment == place.segment => file,
            other => &mut other.insert((place.segment, File::open(path()).at(self.folder)?)).1,
        };
        let mut bytes = vec![0; place.bytes as usize];
        file.read_exact_at(&mut bytes, place.offset).at(self.folder)?;
        let (entry, _) =
            parse_entry(&bytes).ok_or_else(|| StoreError::Damaged { path: path(), offset: place.offset })?;
        Ok(entry)
    }
}
