//! The one thread that writes the journal, and beside it the one that writes sled.

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::compaction::compact;
use super::journal::Journal;
use super::{AtPath, Piece, Shared, Sieve, StoreError, disk};
use crate::model::entry::Entry;

/// A group commit takes no further batch once it has this many entries.
const ENTRIES_PER_GROUP: usize = 4096;
/// Between tries of a write that finds no room.
const FULL_PAUSE: Duration = Duration::from_millis(250);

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

    /// Whether the journal shows signs of having been replaced by an earlier state of itself.
    pub fn was_put_back(&self) -> bool {
        self.journal.was_put_back
    }

    /// `carry_out` runs on the journal's thread, straight after the fdatasync, with the effects of a whole
    /// group in order. After `failed`, nothing more is written or carried out: an fsync is never retried.
    pub fn start<E: Send + 'static>(
        self,
        mut carry_out: impl FnMut(Vec<E>) + Send + 'static,
        failed: impl Fn(StoreError) + Clone + Send + 'static,
    ) -> io::Result<Committer<E>> {
        let (work, inbox) = mpsc::channel();
        let (saves, to_save) = mpsc::channel();
        let (shared, saver, save_failed) =
            (Arc::clone(&self.shared), Arc::clone(&self.shared), failed.clone());
        let journal = thread::Builder::new().name("journal".to_owned()).spawn(move || {
            let shared = Arc::clone(&self.shared);
            if let Err(error) = self.write(&inbox, &saves, &mut carry_out).at(&shared.journal) {
                shared.stall(Some(error.to_string()));
                failed(error);
            }
        })?;
        let tables = thread::Builder::new().name("sled-save".to_owned()).spawn(move || {
            to_save.iter().try_for_each(|save: Save| save.write(&saver)).unwrap_or_else(save_failed);
        })?;
        Ok(Committer { shared, work, threads: [journal, tables] })
    }

    /// On a full disk it takes the ballast if that may help. Then it waits for space, and all effects with it.
    fn patiently<T>(&mut self, grows: bool, write: impl Fn(&mut Journal) -> io::Result<T>) -> io::Result<T> {
        let (Self { journal, shared }, mut tries) = (self, 0u64);
        loop {
            let error = match write(journal) {
                Err(error) if disk::is_full(&error) && !shared.closing.load(SeqCst) => error,
                Ok(written) if tries > 0 => {
                    shared.stall(None);
                    return Ok(written);
                }
                outcome => return outcome,
            };
            tries += 1;
            if tries == 1 && grows {
                let taken = journal.take_ballast(&shared.ballast);
                shared.has_ballast.store(false, SeqCst);
                taken.or_else(|error| if disk::is_full(&error) { Ok(()) } else { Err(error) })?;
            } else {
                shared.stall(Some(format!("the disk is full ({error})")));
                thread::sleep(FULL_PAUSE);
            }
        }
    }

    fn write<E>(
        mut self,
        inbox: &mpsc::Receiver<Work<E>>,
        saves: &mpsc::Sender<Save>,
        mut carry_out: impl FnMut(Vec<E>),
    ) -> io::Result<()> {
        self.patiently(false, Journal::prove)?;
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
                let places = self.patiently(true, |journal| journal.append(&entries))?;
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

    /// Returns when all that was handed over is written, or has found no room.
    pub fn finish(self) {
        self.shared.closing.store(true, SeqCst);
        drop(self.work);
        for thread in self.threads {
            let _ = thread.join();
        }
    }
}
