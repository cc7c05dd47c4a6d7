//! Joins the engine to the store, which know nothing of each other.

use bytes::Bytes;

use super::{Ending, Lifeline};
use crate::engine::pruning::Sieve;
use crate::engine::{Node, Shelf};
use crate::model::codec::Malformed;
use crate::model::entry::Entry;
use crate::model::id::Hash;
use crate::model::stream::{Position, Span, StreamId};
use crate::store::{self, Fold, Piece, Reader, StoreError};

pub struct StoreShelf(pub Reader, pub Lifeline);

/// The engine must not go on as if the data did not exist, and it catches panics. So the thread stops here,
/// and the watchdog ends the process.
pub fn or_halt<T>(read: Result<T, StoreError>, lifeline: &Lifeline) -> T {
    read.unwrap_or_else(|error| {
        lifeline.end(Ending::Store(error));
        loop {
            std::thread::park();
        }
    })
}

impl Shelf for StoreShelf {
    fn blob(&self, hash: &Hash) -> Option<Bytes> {
        or_halt(self.0.blob(hash), &self.1)
    }

    fn piece(&self, key: &[u8]) -> Option<Bytes> {
        let lost = || StoreError::Tables("a run is missing".to_owned());
        Some(or_halt(self.0.piece(key).and_then(|piece| piece.ok_or_else(lost)), &self.1))
    }

    fn spans(&self, stream: &StreamId, after: Position, take: &mut dyn FnMut(Span) -> bool) {
        or_halt(self.0.spans(stream, after, take), &self.1);
    }
}

impl store::Sieve for Sieve {
    fn keeps_span(&self, stream: &StreamId, end: Position) -> bool {
        Sieve::keeps_span(self, stream, end)
    }

    fn keeps_blob(&self, hash: &Hash) -> bool {
        Sieve::keeps_blob(self, hash)
    }

    fn sift(&self, entries: Vec<Entry>) -> Vec<Entry> {
        Sieve::sift(self, entries)
    }
}

impl Fold for Node {
    fn restore(&mut self, key: &[u8], value: &[u8]) -> Result<(), Malformed> {
        Node::restore(self, key, value)
    }

    fn replay(&mut self, entry: Entry) {
        Node::replay(self, &entry);
    }

    fn pieces(&mut self) -> Vec<Piece> {
        Node::pieces(self)
    }
}
