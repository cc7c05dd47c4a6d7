//! How much the journal can still take, and the ballast that it falls back on.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering::SeqCst;

use super::disk::{self, BALLAST_BYTES, LOW_BYTES};
use super::{Reader, Shared, segment};

#[derive(Clone, Debug, PartialEq)]
pub enum Space {
    Ample,
    /// The disk is full, but the journal has room of its own.
    Short,
    /// Half of that is gone, and the rest is for the results of running jobs.
    Scant,
    /// Nothing is written, for this reason.
    Stalled(String),
}

impl Shared {
    pub(super) fn stall(&self, reason: Option<String>) {
        self.stalled.store(reason.is_some(), SeqCst);
        *self.stall_reason.lock().expect("no thread panics while it holds the reason") = reason;
    }

    /// Whether the ballast is whole. It is made again as soon as there is room.
    fn keep_ballast(&self, free_bytes: u64) -> bool {
        if !self.has_ballast.load(SeqCst) {
            let held_bytes = self.ballast.metadata().map_or(0, |file| file.blocks() * 512);
            let open = || File::options().create(true).append(true).open(&self.ballast);
            let fits = free_bytes.saturating_add(held_bytes) >= BALLAST_BYTES + LOW_BYTES;
            self.has_ballast.store(fits && disk::allocate(open(), BALLAST_BYTES), SeqCst);
        }
        self.has_ballast.load(SeqCst)
    }

    /// What is left of the ballast, and of the space that the last segment already has.
    fn own_room_bytes(&self) -> u64 {
        let length = |path: &std::path::Path| path.metadata().map_or(0, |file| file.len());
        let tail = self.index().tail();
        length(&segment::path(&self.journal, tail.segment)).saturating_sub(tail.end) + length(&self.ballast)
    }
}

impl Reader {
    pub fn is_stalled(&self) -> bool {
        self.0.stalled.load(SeqCst)
    }

    pub fn stall_reason(&self) -> Option<String> {
        self.0.stall_reason.lock().ok()?.clone()
    }

    /// Asks the filesystem.
    pub fn space(&self, with_ballast: bool) -> Space {
        let shared = &self.0;
        if let Some(reason) = self.stall_reason() {
            return Space::Stalled(reason);
        }
        let free_bytes = disk::free_bytes(&shared.journal).unwrap_or(u64::MAX);
        if free_bytes >= LOW_BYTES && (!with_ballast || shared.keep_ballast(free_bytes)) {
            Space::Ample
        } else if free_bytes.saturating_add(shared.own_room_bytes()) >= BALLAST_BYTES / 2 {
            Space::Short
        } else {
            Space::Scant
        }
    }
}
