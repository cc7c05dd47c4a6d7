//! The only user of sled. It trusts nothing that sled returns: a damaged file can make sled panic, hang or
//! silently lose keys, so every value has a checksum, and one more value sums them all.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, OnceLock, mpsc};
use std::time::Duration;

use bytes::Bytes;

use super::{AtPath, Piece, StoreError, disk};
use crate::model::codec::Malformed;

const CACHE_BYTES: u64 = 512 * 1024;
const SEGMENT_BYTES: usize = 128 * 1024;
/// An opening that takes longer has hung, or is slower than a rebuild.
const OPEN_TIME: Duration = Duration::from_secs(5);
const SUM_KEY: &[u8] = b"\0sum";
/// Names the boot and the program that may open the files. It is absent while they are being opened, so
/// files that bring the whole process down do that only once.
const SEAL_FILE: &str = "seal";

pub struct Tables {
    folder: PathBuf,
    /// Made at the first write, which keeps sled off the path of a short run.
    db: OnceLock<sled::Db>,
    /// Pieces that can be read before they are written.
    staged: Mutex<BTreeMap<Vec<u8>, Bytes>>,
    /// Those that a full disk has kept from being written.
    owed: Mutex<BTreeMap<Vec<u8>, Bytes>>,
}

impl From<sled::Error> for StoreError {
    fn from(error: sled::Error) -> Self {
        Self::Tables(error.to_string())
    }
}

fn unusable(reason: &str) -> StoreError {
    StoreError::Tables(reason.to_owned())
}

fn open_db(folder: &Path) -> sled::Result<sled::Db> {
    let config = sled::Config::new().path(folder).cache_capacity(CACHE_BYTES).segment_size(SEGMENT_BYTES);
    config.flush_every_ms(None).open()
}

fn checksum(key: &[u8], value: &[u8]) -> u64 {
    let hash = blake3::Hasher::new().update(key).update(value).finalize();
    u64::from_le_bytes(std::array::from_fn(|index| hash.as_bytes()[index]))
}

/// Splits what sled holds into its checksum and the value.
fn verify<'a>(key: &[u8], stored: &'a [u8]) -> Result<(u64, &'a [u8]), StoreError> {
    let (sum, value) = stored.split_first_chunk().ok_or_else(|| unusable("a value is cut short"))?;
    let sum = u64::from_le_bytes(*sum);
    if sum == checksum(key, value) { Ok((sum, value)) } else { Err(unusable("a value is damaged")) }
}

fn stored_sum(db: &sled::Db, key: &[u8]) -> Result<u64, StoreError> {
    Ok(db.get(key)?.and_then(|value| value.first_chunk().copied()).map_or(0, u64::from_le_bytes))
}

fn open_and_verify(folder: &Path) -> Result<sled::Db, StoreError> {
    let db = open_db(folder)?;
    let mut sum = stored_sum(&db, SUM_KEY)?;
    for pair in db.iter() {
        let (key, stored) = pair?;
        if key != SUM_KEY {
            sum ^= verify(&key, &stored)?.0;
        }
    }
    if sum == 0 { Ok(db) } else { Err(unusable("a value is missing")) }
}

/// sled cannot be opened on a full disk, and stays broken after a write has failed. So it is not asked to try.
fn has_room(folder: &Path, bytes: usize) -> bool {
    disk::has_room(folder.parent().unwrap_or(folder), 2 * (bytes + 2 * SEGMENT_BYTES) as u64)
}

impl Tables {
    fn new(folder: &Path, db: OnceLock<sled::Db>) -> Self {
        Self { folder: folder.to_owned(), db, staged: Mutex::default(), owed: Mutex::default() }
    }

    pub fn fresh(folder: &Path) -> Result<Self, StoreError> {
        match fs::remove_dir_all(folder) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error).at(folder),
            _ => Ok(Self::new(folder, OnceLock::new())),
        }
    }

    pub fn open(folder: &Path, seal: &[u8]) -> Result<Self, StoreError> {
        let seal_path = folder.join(SEAL_FILE);
        if fs::read(&seal_path).at(&seal_path)? != seal {
            return Err(unusable("it is from another boot or version"));
        } else if !has_room(folder, 0) {
            return Err(unusable("the disk is full"));
        }
        fs::remove_file(&seal_path).at(&seal_path)?;
        let (opened, outcome) = mpsc::channel();
        let path = folder.to_owned();
        std::thread::Builder::new()
            .name("sled-open".to_owned())
            .spawn(move || drop(opened.send(open_and_verify(&path))))
            .at(folder)?;
        let db = outcome.recv_timeout(OPEN_TIME).map_err(|_| unusable("sled panicked or hung"))??;
        fs::write(&seal_path, seal).at(&seal_path)?;
        Ok(Self::new(folder, db.into()))
    }

    fn staged(&self) -> MutexGuard<'_, BTreeMap<Vec<u8>, Bytes>> {
        self.staged.lock().expect("no thread panics while it holds the staged pieces")
    }

    pub fn stage(&self, pieces: &[Piece]) {
        self.staged().extend(pieces.iter().cloned());
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Bytes>, StoreError> {
        if let Some(value) = self.staged().get(key) {
            return Ok(Some(value.clone()).filter(|value| !value.is_empty()));
        }
        let Some(stored) = self.db.get().map(|db| db.get(key)).transpose()?.flatten() else {
            return Ok(None);
        };
        Ok(Some(Bytes::copy_from_slice(verify(key, &stored)?.1)))
    }

    pub fn each(
        &self,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<(), Malformed>,
    ) -> Result<(), StoreError> {
        for pair in self.db.get().into_iter().flat_map(|db| db.iter()) {
            let (key, stored) = pair?;
            if key != SUM_KEY {
                visit(&key, verify(&key, &stored)?.1)?;
            }
        }
        Ok(())
    }

    /// Writes all of the pieces, which have been staged, or none. Without room they go with the next write.
    pub fn write(&self, pieces: Vec<Piece>, seal: &[u8]) -> Result<(), StoreError> {
        let mut owed = self.owed.lock().expect("no write follows one that panicked");
        owed.extend(pieces);
        if !has_room(&self.folder, owed.values().map(Bytes::len).sum()) {
            return Ok(());
        }
        if self.db.get().is_none() {
            let _ = self.db.set(open_db(&self.folder)?);
            fs::write(self.folder.join(SEAL_FILE), seal).at(&self.folder)?;
        }
        let db = self.db.get().ok_or_else(|| unusable("it is not open"))?;
        let mut sum = stored_sum(db, SUM_KEY)?;
        let mut batch = sled::Batch::default();
        let pieces = std::mem::take(&mut *owed);
        for (key, value) in &pieces {
            sum ^= stored_sum(db, key)?;
            if value.is_empty() {
                batch.remove(key.as_slice());
            } else {
                let checksum = checksum(key, value);
                sum ^= checksum;
                batch.insert(key.as_slice(), [&checksum.to_le_bytes(), &value[..]].concat());
            }
        }
        batch.insert(SUM_KEY, &sum.to_le_bytes());
        db.apply_batch(batch)?;
        db.flush()?;
        let mut staged = self.staged();
        for (key, value) in pieces {
            if staged.get(&key) == Some(&value) {
                staged.remove(&key);
            }
        }
        Ok(())
    }
}
