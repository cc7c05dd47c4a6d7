//! Folds the whole journal again while it stays open.

use std::sync::mpsc;

use super::{Committer, Fold, REPLAY_BYTES_PER_SAVE, Reader, Sieve, StoreError, segment};
use crate::model::entry::Entry;
use crate::model::id::Hash;
use crate::model::stream::{Position, StreamId};

/// A sieve that keeps everything. It is dropped once all that was handed over before it is written and compacted.
struct Marker(#[expect(dead_code, reason = "it is only dropped")] mpsc::Sender<()>);

impl Sieve for Marker {
    fn keeps_span(&self, _: &StreamId, _: Position) -> bool {
        true
    }

    fn keeps_blob(&self, _: &Hash) -> bool {
        true
    }

    fn sift(&self, entries: Vec<Entry>) -> Vec<Entry> {
        entries
    }
}

impl<E> Committer<E> {
    /// The fold must refuse to restore the pieces that it gives before it is through. Nobody else may commit meanwhile.
    pub fn replay_all(&self, reader: &Reader, fold: &mut impl Fold) -> Result<(), StoreError> {
        let (marker, passed) = mpsc::channel();
        self.save(fold.pieces(), Some(Box::new(Marker(marker))));
        let _ = passed.recv();
        let (folder, mut unsaved) = (reader.journal_folder(), 0);
        for header in segment::list(folder)? {
            header.scan(folder, |entries, _| {
                for (place, entry) in entries {
                    unsaved += place.bytes as usize;
                    fold.replay(entry);
                }
                if unsaved >= REPLAY_BYTES_PER_SAVE {
                    unsaved = 0;
                    self.save(fold.pieces(), None);
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}
