//! Artifacts on disk. Each is a whole file under its hash, so that a job can use it in place, beside its list of chunks.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, ErrorKind, Seek};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use fastcdc::v2020::StreamCDC;
use tempfile::{NamedTempFile, TempPath};

use crate::model::artifact::{CHUNK_BYTES, Chunks};
use crate::model::codec;
use crate::model::id::Hash;
use crate::model::limits::{ARTIFACT_BYTES, BLOB_BYTES};

/// The time of a verified file's last change. Any write to it since then shows.
const STAMP: Duration = Duration::from_secs(946_684_800);
/// What an artifact or a bundle must leave free, so that the journal does not find the disk full.
const SPARE_BYTES: u64 = 64 * 1024 * 1024;
/// A download that has not grown for this long is given up.
const PART_KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 60 * 60);

#[derive(Clone)]
pub struct Depot {
    folder: PathBuf,
}

/// An artifact that is being put together. Only one at a time has its file.
pub struct Partial {
    depot: Depot,
    content: Hash,
    file: File,
    /// Absent: the file is the download's, which outlasts this.
    draft: Option<TempPath>,
    bytes: u64,
    missing: Vec<(Range<u64>, Hash)>,
}

fn read_chunk(file: &File, (range, hash): &(Range<u64>, Hash), buffer: &mut Vec<u8>) -> bool {
    buffer.resize((range.end - range.start) as usize, 0);
    file.read_exact_at(buffer, range.start).is_ok() && Chunks::hash(buffer) == *hash
}

fn joined(ranges: impl Iterator<Item = Range<u64>>) -> Vec<Range<u64>> {
    let mut joined: Vec<Range<u64>> = Vec::new();
    for range in ranges {
        match joined.last_mut() {
            Some(last) if last.end == range.start => last.end = range.end,
            _ => joined.push(range),
        }
    }
    joined
}

impl Depot {
    pub fn new(data: &Path) -> Self {
        // A job that runs as another user finds its artifacts only by their real paths.
        Self { folder: data.canonicalize().as_deref().unwrap_or(data).join("artifacts") }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    fn path(&self, content: &Hash, ending: &str) -> PathBuf {
        self.folder.join(format!("{content}{ending}"))
    }

    fn names(&self) -> impl Iterator<Item = String> {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok())
    }

    /// Those that are whole, and have not been written to since they were verified.
    pub fn held(&self) -> Vec<Hash> {
        self.names()
            .filter_map(|name| name.parse().ok())
            .filter(|content| self.open(content).is_ok())
            .collect()
    }

    /// The files of those that are held.
    pub fn files(&self) -> Vec<PathBuf> {
        self.held()
            .iter()
            .flat_map(|content| [".chunks", ""].map(|ending| self.path(content, ending)))
            .collect()
    }

    /// Removes the drafts of an earlier agent, and downloads that were given up. Call it before any other use.
    pub fn tidy(&self) {
        for name in self.names() {
            let path = self.folder.join(&name);
            let is_old = || {
                path.metadata()?.modified().map(|time| time.elapsed().is_ok_and(|age| age > PART_KEPT_FOR))
            };
            match name.strip_suffix(".part").map(str::parse::<Hash>) {
                Some(Ok(content)) if is_old().unwrap_or(false) => self.remove(&content),
                None if name.starts_with(".tmp") => drop(fs::remove_file(path)),
                _ => {}
            }
        }
    }

    pub fn remove(&self, content: &Hash) {
        for ending in ["", ".part", ".chunks"] {
            let _ = fs::remove_file(self.path(content, ending));
        }
    }

    /// One that has been changed goes back to being a download, whose sound chunks are used again.
    pub fn open(&self, content: &Hash) -> io::Result<File> {
        let file = File::open(self.path(content, ""))?;
        if file.metadata()?.modified()? == SystemTime::UNIX_EPOCH + STAMP {
            Ok(file)
        } else {
            self.demote(content)
        }
    }

    /// As `open`, but it reads every chunk.
    pub fn open_verified(&self, content: &Hash) -> io::Result<File> {
        let (file, mut buffer) = (self.open(content)?, Vec::new());
        let is_sound = |chunks: Chunks| chunks.places().all(|chunk| read_chunk(&file, &chunk, &mut buffer));
        if self.chunks(content).is_some_and(is_sound) { Ok(file) } else { self.demote(content) }
    }

    fn demote(&self, content: &Hash) -> io::Result<File> {
        fs::set_permissions(self.path(content, ""), Permissions::from_mode(0o600))?;
        fs::rename(self.path(content, ""), self.path(content, ".part"))?;
        Err(io::Error::new(ErrorKind::InvalidData, "its file has been changed"))
    }

    /// The bytes that have the artifact's hash.
    pub fn list(&self, content: &Hash) -> Option<Vec<u8>> {
        fs::read(self.path(content, ".chunks")).ok().filter(|list| Hash::of(list) == *content)
    }

    fn chunks(&self, content: &Hash) -> Option<Chunks> {
        Chunks::from_bytes(&self.list(content)?).ok()
    }

    /// The parts of it that are in none of the others.
    pub fn ranges_beyond(&self, content: &Hash, others: &[Hash]) -> Option<Vec<Range<u64>>> {
        let mut places: Vec<_> = self.chunks(content)?.places().collect();
        for other in others.iter().filter_map(|other| self.chunks(other)) {
            let known: BTreeSet<Hash> = other.0.into_iter().map(|(_, hash)| hash).collect();
            places.retain(|(_, hash)| !known.contains(hash));
        }
        Some(joined(places.into_iter().map(|(range, _)| range)))
    }

    pub fn check_room(&self, bytes: u64) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        if super::disk::free_bytes(&self.folder)? < bytes.saturating_add(SPARE_BYTES) {
            return Err(io::Error::new(ErrorKind::StorageFull, "the data folder's disk is too full"));
        }
        Ok(())
    }

    /// A file for what a client sends or fetches, which is gone when it is dropped.
    pub fn draft(&self) -> io::Result<NamedTempFile> {
        self.check_room(0)?;
        NamedTempFile::new_in(&self.folder)
    }

    /// Makes an artifact of the draft, and returns its hash and its size.
    pub fn ingest(&self, mut draft: NamedTempFile) -> io::Result<(Hash, u64)> {
        draft.rewind()?;
        let [least, usual, most] = CHUNK_BYTES;
        let cut = StreamCDC::new(BufReader::new(draft.as_file()), least, usual, most);
        let chunks = cut.map(|chunk| Ok(chunk.map(|it| (it.length as u32, Chunks::hash(&it.data)))?));
        let chunks = Chunks(chunks.collect::<io::Result<_>>()?);
        let list = codec::encode(&chunks);
        if chunks.bytes() > ARTIFACT_BYTES || list.len() > BLOB_BYTES {
            return Err(io::Error::new(ErrorKind::FileTooLarge, "it is too large for an artifact"));
        }
        let content = self.put_list(&list)?;
        self.put_in_place(draft.as_file(), draft.path(), &content)?;
        Ok((content, chunks.bytes()))
    }

    fn put_list(&self, list: &[u8]) -> io::Result<Hash> {
        let (draft, content) = (self.draft()?, Hash::of(list));
        draft.as_file().write_all_at(list, 0)?;
        draft.as_file().sync_data()?;
        draft.persist(self.path(&content, ".chunks"))?;
        Ok(content)
    }

    fn put_in_place(&self, file: &File, path: &Path, content: &Hash) -> io::Result<()> {
        file.set_permissions(Permissions::from_mode(0o555))?;
        file.set_modified(SystemTime::UNIX_EPOCH + STAMP)?;
        file.sync_all()?;
        fs::rename(path, self.path(content, ""))?;
        // A download that has been overtaken.
        let _ = fs::remove_file(self.path(content, ".part"));
        [&self.folder, &self.folder.join("..")]
            .into_iter()
            .try_for_each(|folder| File::open(folder)?.sync_all())
    }

    /// Starts or resumes the artifact with this list, and fills in the chunks that other artifacts have.
    pub fn receive(&self, list: &[u8]) -> io::Result<Partial> {
        fs::create_dir_all(&self.folder)?;
        let path = self.path(&Hash::of(list), ".part");
        let file = File::options().read(true).write(true).create(true).truncate(false).open(&path)?;
        file.lock()?;
        if !path.exists() {
            return Err(io::Error::other("it has just arrived by another way"));
        }
        self.begin(list, file, None)
    }

    /// As `receive`, but in a file of its own, so that it need not wait for a slow download of the same artifact.
    pub fn receive_apart(&self, list: &[u8]) -> io::Result<Partial> {
        let (file, path) = self.draft()?.into_parts();
        self.begin(list, file, Some(path))
    }

    fn begin(&self, list: &[u8], file: File, draft: Option<TempPath>) -> io::Result<Partial> {
        let chunks = Chunks::from_bytes(list).map_err(io::Error::other)?;
        let content =
            if self.list(&Hash::of(list)).is_some() { Hash::of(list) } else { self.put_list(list)? };
        let mut partial = Partial {
            depot: self.clone(),
            content,
            file,
            draft,
            bytes: chunks.bytes(),
            missing: chunks.places().collect(),
        };
        partial.verify();
        self.check_room(partial.missing_bytes())?;
        for other in self.held() {
            partial.copy_from(&other)?;
        }
        Ok(partial)
    }

    /// About how much of a download is there.
    pub fn received_bytes(&self, content: &Hash) -> u64 {
        self.path(content, ".part").metadata().map_or(0, |file| file.blocks() * 512)
    }
}

impl Partial {
    /// The first missing chunks that fit in so many bytes, and at least one.
    pub fn missing(&self, most_bytes: u64) -> Vec<Range<u64>> {
        let mut bytes = 0;
        joined(self.missing.iter().map(|(range, _)| range.clone()).take_while(|range| {
            let first = bytes == 0;
            bytes += range.end - range.start;
            first || bytes <= most_bytes
        }))
    }

    pub fn missing_bytes(&self) -> u64 {
        self.missing.iter().map(|(range, _)| range.end - range.start).sum()
    }

    fn copy_from(&mut self, other: &Hash) -> io::Result<()> {
        let Some((chunks, file)) = self.depot.chunks(other).zip(self.depot.open(other).ok()) else {
            return Ok(());
        };
        let places: BTreeMap<Hash, Range<u64>> = chunks.places().map(|(range, hash)| (hash, range)).collect();
        let (mut buffer, mut missing) = (Vec::new(), Vec::new());
        for (range, hash) in std::mem::take(&mut self.missing) {
            match places.get(&hash).filter(|place| read_chunk(&file, &((*place).clone(), hash), &mut buffer))
            {
                Some(_) if buffer.len() as u64 == range.end - range.start => {
                    self.file.write_all_at(&buffer, range.start)?
                }
                _ => missing.push((range, hash)),
            }
        }
        self.missing = missing;
        Ok(())
    }

    /// Only what falls on missing chunks is written, so nothing that has been verified can be spoiled.
    pub fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let end = offset.saturating_add(bytes.len() as u64);
        let first = self.missing.partition_point(|(range, _)| range.end <= offset);
        let touched = self.missing[first..].iter().take_while(|(range, _)| range.start < end);
        for range in joined(touched.map(|(range, _)| range.start.max(offset)..range.end.min(end))) {
            self.file.write_all_at(
                &bytes[(range.start - offset) as usize..(range.end - offset) as usize],
                range.start,
            )?;
        }
        Ok(())
    }

    /// Strikes off the chunks that are there now.
    pub fn verify(&mut self) {
        let mut buffer = Vec::new();
        self.missing.retain(|chunk| !read_chunk(&self.file, chunk, &mut buffer));
    }

    /// Nothing may be missing. Returns the artifact's hash.
    pub fn finish(self) -> io::Result<Hash> {
        self.file.set_len(self.bytes)?;
        let download = self.depot.path(&self.content, ".part");
        self.depot.put_in_place(&self.file, self.draft.as_deref().unwrap_or(&download), &self.content)?;
        Ok(self.content)
    }
}
