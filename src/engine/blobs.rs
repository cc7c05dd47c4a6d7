//! Which blobs this node holds, which it wants, and who may fetch them.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Shelf;
use crate::model::codec;
use crate::model::definition::Definition;
use crate::model::grant::Seat;
use crate::model::id::Hash;
use crate::model::plan::Header;
use crate::model::record::Payload;
use crate::model::stream::Audience;

/// What a blob is to the record or blob that names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Content {
    Plan,
    Definition,
    File,
}

impl Content {
    fn names(self, bytes: &[u8]) -> Vec<(Hash, Self)> {
        match self {
            Self::Plan => codec::decode::<Header>(bytes)
                .map(|header| header.pins.hashes().map(|hash| (hash, Self::Definition)).collect())
                .unwrap_or_default(),
            Self::Definition => Definition::from_bytes(bytes)
                .map(|definition| definition.files().iter().map(|file| (file.content, Self::File)).collect())
                .unwrap_or_default(),
            Self::File => Vec::new(),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Reference {
    audiences: BTreeSet<Audience>,
    /// The blobs that it names, once it has been read.
    names: Option<Vec<(Hash, Content)>>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Blobs {
    held: BTreeSet<Hash>,
    wanted: BTreeSet<Hash>,
    references: BTreeMap<(Hash, Content), Reference>,
    /// Blobs in the batch that is being built, which the shelf has not seen yet.
    #[serde(skip)]
    fresh: BTreeMap<Hash, Bytes>,
}

impl Blobs {
    pub fn holds(&self, hash: &Hash) -> bool {
        self.held.contains(hash)
    }

    pub fn wanted(&self) -> &BTreeSet<Hash> {
        &self.wanted
    }

    pub fn read(&self, hash: &Hash, shelf: &dyn Shelf) -> Option<Bytes> {
        self.fresh.get(hash).cloned().or_else(|| self.holds(hash).then(|| shelf.blob(hash))?)
    }

    /// A blob goes to those who may read a record that leads to it.
    pub fn readable_by(&self, hash: &Hash, seat: &Seat) -> bool {
        self.references_to(hash)
            .any(|(_, reference)| reference.audiences.iter().any(|audience| seat.reads(audience)))
    }

    fn references_to(&self, hash: &Hash) -> impl Iterator<Item = (&(Hash, Content), &Reference)> {
        self.references.range((*hash, Content::Plan)..=(*hash, Content::File))
    }

    pub(super) fn refer(
        &mut self,
        payload: &Payload,
        content: Content,
        audience: &Audience,
        shelf: &dyn Shelf,
    ) {
        let mut todo = match payload {
            Payload::Blob(hash) => vec![(*hash, content)],
            Payload::Inline(bytes) if content == Content::Plan => content.names(bytes),
            Payload::Inline(_) => return,
        };
        while let Some(key) = todo.pop() {
            let audiences = &mut self.references.entry(key).or_default().audiences;
            if !audiences.contains(&Audience::Fleet) && audiences.insert(audience.clone()) {
                todo.extend(self.names(key, shelf));
            }
        }
    }

    fn names(&mut self, key @ (hash, content): (Hash, Content), shelf: &dyn Shelf) -> Vec<(Hash, Content)> {
        if !self.holds(&hash) {
            self.wanted.insert(hash);
            return Vec::new();
        }
        if let Some(names) = self.references.get(&key).and_then(|reference| reference.names.clone()) {
            return names;
        }
        let bytes = (content != Content::File).then(|| self.read(&hash, shelf)).flatten();
        let names = bytes.map(|bytes| content.names(&bytes)).unwrap_or_default();
        self.references.entry(key).or_default().names = Some(names.clone());
        names
    }

    pub(super) fn insert(&mut self, hash: Hash, bytes: Bytes, shelf: &dyn Shelf) {
        self.held.insert(hash);
        self.wanted.remove(&hash);
        self.fresh.insert(hash, bytes);
        let references: Vec<_> =
            self.references_to(&hash).map(|(key, reference)| (*key, reference.audiences.clone())).collect();
        for (key, audiences) in references {
            for (named, content) in self.names(key, shelf) {
                for audience in &audiences {
                    self.refer(&Payload::Blob(named), content, audience, shelf);
                }
            }
        }
    }

    /// The shelf now has them.
    pub(super) fn forget_fresh(&mut self) {
        self.fresh.clear();
    }
}
