//! The journal, which is the truth, and sled above it, which can always be rebuilt.
//!
//! This module knows entries and opaque pieces of state. It never knows what a record means.

mod index;
mod journal;
mod reader;
mod tables;
mod writer;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use serde::Serialize;

use self::index::Index;
use self::journal::{Journal, Tail};
pub use self::reader::Reader;
use self::tables::Tables;
pub use self::writer::{Committer, Writer};
use crate::model::codec::{self, Malformed};
use crate::model::entry::Entry;
use crate::model::id::BootId;

const JOURNAL_FOLDER: &str = "journal";
const SLED_FOLDER: &str = "sled";
/// A rebuild saves after this much of the journal, so that finished runs leave memory as it goes.
const REPLAY_BYTES_PER_SAVE: usize = 8 * 1024 * 1024;

/// Keys that the store uses itself start with a zero byte.
const TAIL_KEY: &[u8] = b"\0tail";
const INDEX_KEY: &[u8] = b"\0index";

/// A key, and its new value.
pub type Piece = (Vec<u8>, Bytes);

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot use {}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("the journal is damaged at byte {offset} of {}", path.display())]
    Damaged { path: PathBuf, offset: u64 },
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
}

impl Shared {
    fn new(folder: &Path, maker: &Maker, tables: Tables, index: Index) -> Arc<Self> {
        Arc::new(Self {
            journal: folder.join(JOURNAL_FOLDER),
            seal: codec::encode(maker),
            tables,
            index: index.into(),
        })
    }

    fn index(&self) -> std::sync::MutexGuard<'_, Index> {
        self.index.lock().expect("no thread panics while it holds the index")
    }

    /// Adds the store's own pieces to a fold's, all as of `tail`.
    fn complete(&self, mut pieces: Vec<Piece>, tail: Tail) -> Vec<Piece> {
        let mut index = self.index();
        pieces.extend(index.take_pages());
        pieces.push((INDEX_KEY.to_vec(), codec::encode(&*index).into()));
        pieces.push((TAIL_KEY.to_vec(), codec::encode(&tail).into()));
        pieces
    }
}

pub fn create(folder: &Path) -> Result<(), StoreError> {
    Journal::create(&folder.join(JOURNAL_FOLDER))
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
    let (mut fold, shared, from) = match restore(folder, maker, &new_fold) {
        Ok(restored) => restored,
        Err(reason) => {
            tracing::debug!("rebuilding from the journal, because {reason}");
            let shared =
                Shared::new(folder, maker, Tables::fresh(&folder.join(SLED_FOLDER))?, Index::default());
            (new_fold(Reader::new(&shared)), shared, Tail::default())
        }
    };
    let mut unsaved = 0;
    let journal = Journal::open(&shared.journal, from, |entries, tail| {
        for (place, entry) in entries {
            unsaved += place.bytes as usize;
            shared.index().note(&entry, place, &shared.tables);
            fold.replay(entry);
        }
        if unsaved >= REPLAY_BYTES_PER_SAVE {
            unsaved = 0;
            shared.tables.write(shared.complete(fold.pieces(), tail), &shared.seal)?;
        }
        Ok(())
    })?;
    Ok((fold, Reader::new(&shared), Writer::new(journal, shared)))
}

fn restore<F: Fold>(
    folder: &Path,
    maker: &Maker,
    new_fold: impl Fn(Reader) -> F,
) -> Result<(F, Arc<Shared>, Tail), StoreError> {
    let missing = || StoreError::Tables("it is incomplete".to_owned());
    let tables = Tables::open(&folder.join(SLED_FOLDER), &codec::encode(maker))?;
    let tail: Tail = codec::decode(&tables.get(TAIL_KEY)?.ok_or_else(missing)?)?;
    let index = codec::decode(&tables.get(INDEX_KEY)?.ok_or_else(missing)?)?;
    let shared = Shared::new(folder, maker, tables, index);
    if !Journal::holds(&shared.journal, tail) {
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
        self.map_err(|source| StoreError::Io { path: path.to_owned(), source })
    }
}

#[cfg(test)]
mod tests;
