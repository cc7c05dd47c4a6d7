//! What a node has made durable, and how a node is rebuilt from it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use outstation::engine::pruning::Sieve;
use outstation::engine::{Node, Settings, Shelf};
use outstation::model::entry::Entry;
use outstation::model::grant::Identity;
use outstation::model::id::Hash;
use outstation::model::record::Record;
use outstation::model::recovery::Imprint;
use outstation::model::stream::{Position, Span, StreamId};

use crate::fleet::Instant;
use crate::promises::Past;

pub type Pieces = Vec<(Vec<u8>, Bytes)>;

#[derive(Clone, Default)]
pub struct Disk {
    pub journal: Vec<Entry>,
    pieces: BTreeMap<Vec<u8>, Bytes>,
    /// How many entries the pieces reflect.
    saved: usize,
    pub artifacts: BTreeSet<Hash>,
    /// Of the folder, once that is not the one in which the journal began.
    pub imprint: Option<Imprint>,
    pub past: Past,
}

#[derive(Default)]
struct Shelved {
    blobs: BTreeMap<Hash, Bytes>,
    spans: Vec<Span>,
    pieces: BTreeMap<Vec<u8>, Bytes>,
}

/// It has all that the engine handed over, durable or not.
#[derive(Clone, Default)]
pub struct MemoryShelf(Arc<Mutex<Shelved>>);

impl MemoryShelf {
    pub fn put(&self, entries: &[Entry], pieces: impl IntoIterator<Item = (Vec<u8>, Bytes)>) {
        let mut shelved = self.0.lock().unwrap();
        shelved.pieces.extend(pieces);
        shelved.spans.extend(spans(entries).cloned());
        for entry in entries {
            if let Entry::Blob { hash, bytes } = entry {
                shelved.blobs.insert(*hash, bytes.clone());
            }
        }
    }
}

impl Shelf for MemoryShelf {
    fn blob(&self, hash: &Hash) -> Option<Bytes> {
        self.0.lock().unwrap().blobs.get(hash).cloned()
    }

    fn piece(&self, key: &[u8]) -> Option<Bytes> {
        self.0.lock().unwrap().pieces.get(key).cloned()
    }

    fn spans(&self, stream: &StreamId, after: Position, take: &mut dyn FnMut(Span) -> bool) {
        let found: Vec<Span> = self
            .0
            .lock()
            .unwrap()
            .spans
            .iter()
            .filter(|it| reaches_past(it, stream, after))
            .cloned()
            .collect();
        found.into_iter().all(take);
    }
}

pub fn reaches_past(span: &Span, stream: &StreamId, after: Position) -> bool {
    span.after.incarnation == after.incarnation && span.end() > after && span.stream == *stream
}

pub fn spans(entries: &[Entry]) -> impl DoubleEndedIterator<Item = &Span> {
    entries.iter().filter_map(|entry| if let Entry::Span(span) = entry { Some(span) } else { None })
}

/// If a revocation calls for it.
pub fn refold(node: &mut Node, shelf: &MemoryShelf, journal: &[Entry]) {
    while node.needs_refolding() {
        node.refold(Box::new(shelf.clone()), |node| journal.iter().for_each(|entry| node.replay(entry)));
    }
}

impl Disk {
    pub fn commit(&mut self, entries: Vec<Entry>, pieces: Option<Pieces>) {
        self.journal.extend(entries);
        if let Some(pieces) = pieces {
            self.pieces.extend(pieces);
            self.pieces.retain(|_, value| !value.is_empty());
            self.saved = self.journal.len();
        }
    }

    /// Straight after a save. Like the real journal, it may leave any stretch as it is.
    pub fn compact(&mut self, sieve: &Sieve, mut coin: impl FnMut() -> bool) {
        let last_clock = self.journal.iter().rposition(|entry| matches!(entry, Entry::Clock(_))).unwrap_or(0);
        let (mut rest, mut journal) = (self.journal.split_off(last_clock), Vec::new());
        let segments: Vec<_> =
            self.journal.chunk_by(|_, next| !matches!(next, Entry::Clock(_)) || coin()).collect();
        for segment in segments {
            journal.extend(if coin() { sieve.sift(segment.to_vec()) } else { segment.to_vec() });
        }
        journal.append(&mut rest);
        (self.saved, self.journal) = (journal.len(), journal);
    }

    /// Of the node's own, which its agent has not written.
    pub fn plant(&mut self, span: Span, now: Instant) {
        let records = span.records.iter().filter_map(Record::open);
        records.for_each(|record| self.past.note(&span, &record, span.stream.author, now));
        self.journal.push(Entry::Span(span));
    }

    pub fn lose_pieces(&mut self) {
        (self.pieces, self.saved) = Default::default();
    }

    pub fn rebuild(&self, identity: &Identity, settings: &Settings) -> (Node, MemoryShelf) {
        let shelf = MemoryShelf::default();
        shelf.put(&self.journal, self.pieces.clone());
        let mut node = Node::new(identity.clone(), settings.clone(), Box::new(shelf.clone()));
        for (key, value) in &self.pieces {
            node.restore(key, value).expect("a node reads its own pieces");
        }
        for entry in &self.journal[self.saved..] {
            node.replay(entry);
        }
        refold(&mut node, &shelf, &self.journal);
        self.artifacts.iter().for_each(|content| node.handle_artifact(*content));
        (node, shelf)
    }
}
