//! The one thread that writes the journal, and beside it the one that writes sled.

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use super::compaction::compact;
use super::journal::Journal;
use super::{Piece, Shared, Sieve, StoreError};
use crate::model::entry::Entry;

/// A group commit takes no further batch once it has this many entries.
const ENTRIES_PER_GROUP: usize = 4096;

enum Work<E> {
    Commit(Vec<Entry>, E),
    Save(Vec<Piece>, Option<Box<dyn Sieve>>),
}

struct Save {
    pieces: Vec<Piece>,
    /// With the segment that was being written as it was made.
    sieve: Option<(Box<dyn Sieve>, u32)>,
}

impl Save {
    fn write(self, shared: &Shared) -> Result<(), StoreError> {
        shared.tables.write(self.pieces, &shared.seal)?;
        match self.sieve.map(|(sieve, segment)| compact(shared, &*sieve, segment)) {
            // The old segments stand until the new one does, so nothing is lost but space.
            Some(Err(error @ StoreError::Io { .. })) => {
                tracing::warn!("cannot compact the journal: {error}");
                Ok(())
            }
            outcome => outcome.unwrap_or(Ok(())),
        }
    }
}

/// A journal that is ready to be written.
pub struct Writer {
    journal: Journal,
    shared: Arc<Shared>,
}

/// Takes batches for the journal, each with effects `E` that must wait until it is durable.
pub struct Committer<E> {
    shared: Arc<Shared>,
    work: mpsc::Sender<Work<E>>,
    threads: [JoinHandle<()>; 2],
}

impl Writer {
    pub(super) fn new(journal: Journal, shared: Arc<Shared>) -> Self {
        Self { journal, shared }
    }

    /// `carry_out` runs on the journal's thread, straight after the fdatasync, with the effects of a whole
    /// group in order. After `failed`, nothing more is written or carried out: an fsync is never retried.
    pub fn start<E: Send + 'static>(
        self,
        carry_out: impl FnMut(Vec<E>) + Send + 'static,
        failed: impl Fn(StoreError) + Clone + Send + 'static,
    ) -> std::io::Result<Committer<E>> {
        let (work, inbox) = mpsc::channel();
        let (saves, to_save) = mpsc::channel();
        let (shared, saver, save_failed) =
            (Arc::clone(&self.shared), Arc::clone(&self.shared), failed.clone());
        let journal = thread::Builder::new().name("journal".to_owned()).spawn(move || {
            self.write(&inbox, &saves, carry_out).unwrap_or_else(failed);
        })?;
        let tables = thread::Builder::new().name("sled-save".to_owned()).spawn(move || {
            to_save.iter().try_for_each(|save: Save| save.write(&saver)).unwrap_or_else(save_failed);
        })?;
        Ok(Committer { shared, work, threads: [journal, tables] })
    }

    fn write<E>(
        mut self,
        inbox: &mpsc::Receiver<Work<E>>,
        saves: &mpsc::Sender<Save>,
        mut carry_out: impl FnMut(Vec<E>),
    ) -> Result<(), StoreError> {
        while let Ok(first) = inbox.recv() {
            let (mut entries, mut effects, mut save) = (Vec::new(), Vec::new(), None);
            for work in std::iter::once(first).chain(inbox.try_iter()) {
                match work {
                    Work::Commit(batch, then) => {
                        entries.extend(batch);
                        effects.push(then);
                    }
                    Work::Save(pieces, sieve) => save = Some((pieces, sieve)),
                }
                // A save reflects the batches before it and no others, so it ends its group.
                if save.is_some() || entries.len() >= ENTRIES_PER_GROUP {
                    break;
                }
            }
            if !entries.is_empty() {
                let places = self.journal.append(&entries)?;
                let frame = (self.journal.header(), self.journal.tail());
                self.shared.index().note(frame, places.into_iter().zip(&entries), &self.shared.tables);
            }
            carry_out(effects);
            if let Some((pieces, sieve)) = save {
                let tail = self.journal.tail();
                let sieve = sieve.map(|sieve| (sieve, tail.segment));
                // The other thread has already reported why it is gone.
                let _ = saves.send(Save { pieces: self.shared.complete(pieces, tail), sieve });
            }
        }
        Ok(())
    }
}

impl<E> Committer<E> {
    /// Effects without entries also wait their turn, so nothing is shown or sent that a crash could undo.
    pub fn commit(&self, entries: Vec<Entry>, effects: E) {
        self.shared.index().expect(&entries);
        let _ = self.work.send(Work::Commit(entries, effects));
    }

    /// Saves pieces that reflect exactly the batches committed so far. They can be read back at once.
    /// With a sieve as of the same moment, the journal is then compacted.
    pub fn save(&self, pieces: Vec<Piece>, sieve: Option<Box<dyn Sieve>>) {
        self.shared.tables.stage(&pieces);
        let _ = self.work.send(Work::Save(pieces, sieve));
    }

    /// Returns when all that was handed over is written.
    pub fn finish(self) {
        drop(self.work);
        for thread in self.threads {
            let _ = thread.join();
        }
    }
}
