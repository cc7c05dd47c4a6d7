//! What a node has made durable, and how a node is rebuilt from it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use outstation::engine::{Node, Settings, Shelf};
use outstation::model::entry::Entry;
use outstation::model::grant::Identity;
use outstation::model::id::Hash;
use outstation::model::stream::Span;

pub type Pieces = Vec<(Vec<u8>, Bytes)>;

#[derive(Clone, Default)]
pub struct Disk {
    pub journal: Vec<Entry>,
    pieces: BTreeMap<Vec<u8>, Bytes>,
    /// How many entries the pieces reflect.
    saved: usize,
}

#[derive(Default)]
struct Shelved {
    blobs: BTreeMap<Hash, Bytes>,
    pieces: BTreeMap<Vec<u8>, Bytes>,
}

/// It has all that the engine handed over, durable or not.
#[derive(Clone, Default)]
pub struct MemoryShelf(Arc<Mutex<Shelved>>);

impl MemoryShelf {
    pub fn put(&self, entries: &[Entry], pieces: impl IntoIterator<Item = (Vec<u8>, Bytes)>) {
        let mut shelved = self.0.lock().unwrap();
        shelved.pieces.extend(pieces);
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
}

pub fn spans(entries: &[Entry]) -> impl DoubleEndedIterator<Item = &Span> {
    entries.iter().filter_map(|entry| if let Entry::Span(span) = entry { Some(span) } else { None })
}

impl Disk {
    pub fn commit(&mut self, entries: Vec<Entry>, pieces: Option<Pieces>) {
        self.journal.extend(entries);
        if let Some(pieces) = pieces {
            self.pieces.extend(pieces);
            self.saved = self.journal.len();
        }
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
        (node, shelf)
    }
}
