//! The journal, which is the truth, and sled above it, which can always be rebuilt.
//!
//! This module knows entries and opaque pieces of state. It never knows what a record means.

mod compaction;
pub mod depot;
pub mod disk;
mod index;
mod journal;
mod reader;
mod refold;
mod segment;
mod space;
mod survey;
mod tables;
mod writer;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, RwLock};

use bytes::Bytes;
use serde::Serialize;

pub use self::compaction::Sieve;
use self::index::{Contents, Index};
use self::journal::Journal;
pub use self::reader::Reader;
use self::segment::Tail;
pub use self::space::Space;
pub use self::survey::{Surveyor, is_unused, salvage, survey};
use self::tables::Tables;
pub use self::writer::{Committer, Writer};
use crate::model::codec::{self, Malformed};
use crate::model::entry::Entry;
use crate::model::id::BootId;

pub const JOURNAL_FOLDER: &str = "journal";
const BALLAST_FILE: &str = "ballast";
const SLED_FOLDER: &str = "sled";
/// A rebuild saves after this much of the journal, so that finished runs leave memory as it goes.
const REPLAY_BYTES_PER_SAVE: usize = 8 * 1024 * 1024;

/// Keys that the store uses itself start with a zero byte.
const TAIL_KEY: &[u8] = b"\0tail";

/// A key, and its new value. An empty value removes the key.
pub type Piece = (Vec<u8>, Bytes);

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot use {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("the journal is damaged at byte {offset} of {}", path.display())]
    Damaged { path: PathBuf, offset: u64 },
    #[error("{} holds an entry that only a later version can read; install that", .0.display())]
    Later(PathBuf),
    #[error("the state in sled is not usable: {0}")]
    Tables(String),
}

impl From<Malformed> for StoreError {
    fn from(error: Malformed) -> Self {
        Self::Tables(error.to_string())
    }
}

/// State that is a fold of the journal.
pub trait Fold {
    /// Takes back one saved piece.
    fn restore(&mut self, key: &[u8], value: &[u8]) -> Result<(), Malformed>;
    fn replay(&mut self, entry: Entry);
    /// The pieces that have changed since the last call.
    fn pieces(&mut self) -> Vec<Piece>;
}

/// sled's files do not survive a power cut, and another version may fold the same records differently.
#[derive(Serialize)]
pub struct Maker {
    pub boot: BootId,
    pub program: String,
}

struct Shared {
    journal: PathBuf,
    seal: Vec<u8>,
    tables: Tables,
    index: Mutex<Index>,
    /// Held from looking up a place until it is read, since a compaction moves entries.
    places: RwLock<()>,
    ballast: PathBuf,
    has_ballast: AtomicBool,
    stalled: AtomicBool,
    stall_reason: Mutex<Option<String>>,
    /// The committer is finishing, so nothing waits for space any longer.
    closing: AtomicBool,
}

impl Shared {
    fn new(folder: &Path, maker: &Maker, tables: Tables) -> Arc<Self> {
        Arc::new(Self {
            journal: folder.join(JOURNAL_FOLDER),
            seal: codec::encode(maker),
            tables,
            index: Mutex::default(),
            places: RwLock::default(),
            ballast: folder.join(BALLAST_FILE),
            has_ballast: AtomicBool::default(),
            stalled: AtomicBool::default(),
            stall_reason: Mutex::default(),
            closing: AtomicBool::default(),
        })
    }

    fn index(&self) -> std::sync::MutexGuard<'_, Index> {
        self.index.lock().expect("no thread panics while it holds the index")
    }

    /// Adds the store's own pieces to a fold's, all as of `tail`.
    fn complete(&self, mut pieces: Vec<Piece>, tail: Tail) -> Vec<Piece> {
        pieces.extend(self.index().take_unsaved());
        pieces.push((TAIL_KEY.to_vec(), codec::encode(&tail).into()));
        pieces
    }
}

/// A journal that starts with these entries.
pub fn create(folder: &Path, entries: &[Entry]) -> Result<(), StoreError> {
    Journal::create(&folder.join(JOURNAL_FOLDER), entries)
}

/// Makes the next `open` fold the whole journal again.
pub fn discard_tables(folder: &Path) -> Result<(), StoreError> {
    Tables::fresh(&folder.join(SLED_FOLDER)).map(drop)
}

/// Brings a fold up to the end of the journal: from the state in sled if that is sound, else from nothing.
pub fn open<F: Fold>(
    folder: &Path,
    maker: &Maker,
    new_fold: impl Fn(Reader) -> F,
) -> Result<(F, Reader, Writer), StoreError> {
    let mut was_cut = false;
    let (mut fold, shared, from) = match restore(folder, maker, &new_fold, &mut was_cut) {
        Ok(restored) => restored,
        Err(reason) => {
            tracing::debug!("rebuilding from the journal, because {reason}");
            let shared = Shared::new(folder, maker, Tables::fresh(&folder.join(SLED_FOLDER))?);
            (new_fold(Reader::new(&shared)), shared, Tail::default())
        }
    };
    let mut journal = replay(&mut fold, &shared, from)?;
    journal.was_put_back |= was_cut;
    Ok((fold, Reader::new(&shared), Writer::new(journal, shared)))
}

/// Indexes every segment, and folds the frames after `from`.
fn replay(fold: &mut impl Fold, shared: &Shared, from: Tail) -> Result<Journal, StoreError> {
    let (folder, tables, mut unsaved) = (&shared.journal, &shared.tables, 0);
    let headers = segment::list(folder)?;
    let (mut tail, mut torn) = (Tail::default(), false);
    for header in headers.iter().copied() {
        if torn || header.follows != tail.next {
            return Err(tail.damaged(folder));
        }
        shared.index().close(tables);
        let saved = Contents::saved(header.number, tables)?;
        if let Some(contents) = saved.filter(|it| it.header == header && header.number < from.segment) {
            shared.index().adopt(&contents);
            tail = contents.tail;
            continue;
        }
        (tail, torn) = header.scan(folder, |entries, tail| {
            shared.index().note((header, tail), entries.iter().map(|(place, entry)| (*place, entry)), tables);
            for (place, entry) in entries.into_iter().filter(|_| tail > from) {
                unsaved += place.bytes as usize;
                fold.replay(entry);
            }
            if unsaved >= REPLAY_BYTES_PER_SAVE {
                unsaved = 0;
                let pieces = shared.complete(fold.pieces(), tail);
                tables.stage(&pieces);
                tables.write(pieces, &shared.seal)?;
            }
            Ok(())
        })?;
    }
    let header = headers.last().copied().unwrap_or_default();
    // sled reflects a commit that was acknowledged, so this is no torn write.
    if tail < from {
        return Err(tail.damaged(folder));
    }
    Journal::resume(folder, header, tail, torn)
}

fn restore<F: Fold>(
    folder: &Path,
    maker: &Maker,
    new_fold: impl Fn(Reader) -> F,
    was_cut: &mut bool,
) -> Result<(F, Arc<Shared>, Tail), StoreError> {
    let missing = || StoreError::Tables("it is incomplete".to_owned());
    let tables = Tables::open(&folder.join(SLED_FOLDER), &codec::encode(maker))?;
    let tail: Tail = codec::decode(&tables.get(TAIL_KEY)?.ok_or_else(missing)?)?;
    let shared = Shared::new(folder, maker, tables);
    if !segment::holds(&shared.journal, tail) {
        *was_cut = true;
        return Err(StoreError::Tables("it reflects another journal".to_owned()));
    }
    let mut fold = new_fold(Reader::new(&shared));
    shared.tables.each(|key, value| if key.starts_with(&[0]) { Ok(()) } else { fold.restore(key, value) })?;
    Ok((fold, shared, tail))
}

trait AtPath<T> {
    fn at(self, path: &Path) -> Result<T, StoreError>;
}

impl<T> AtPath<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T, StoreError> {
        self.map_err(|cause| StoreError::Io { path: path.to_owned(), cause })
    }
}

#[cfg(test)]
mod tests;
