//! Which blobs this node holds, which it wants, and who may fetch them. A blob is kept while a record leads to it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Shelf;
use crate::model::codec;
use crate::model::definition::Definition;
use crate::model::frame::Item;
use crate::model::grant::Seat;
use crate::model::id::Hash;
use crate::model::marks::Marks;
use crate::model::plan::Header;
use crate::model::record::Payload;
use crate::model::stream::{Audience, Location, StreamId};

/// What a hash is to the record or blob that names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Content {
    Plan,
    Definition,
    File,
    /// An artifact that a label points at. Artifacts are no blobs, but the same records give the right to them.
    Labelled,
    /// An artifact that a plan has pinned.
    Pinned,
}

type Key = (Hash, Content);

impl Content {
    fn names(self, bytes: &[u8]) -> Vec<Key> {
        match self {
            Self::Plan => codec::decode::<Header>(bytes).map_or_else(
                |_| Vec::new(),
                |Header { pins, .. }| {
                    let artifacts = pins.artifacts.values().map(|hash| (*hash, Self::Pinned));
                    pins.definitions().map(|hash| (hash, Self::Definition)).chain(artifacts).collect()
                },
            ),
            Self::Definition => match Definition::from_bytes(bytes) {
                Ok(Definition::Artifact(artifact)) => vec![(artifact.content, Self::Labelled)],
                Ok(other) => other.files().iter().map(|file| (file.content, Self::File)).collect(),
                Err(_) => Vec::new(),
            },
            Self::File | Self::Labelled | Self::Pinned => Vec::new(),
        }
    }

    fn is_blob(self) -> bool {
        self <= Self::File
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Reference {
    audiences: BTreeSet<Audience>,
    /// What it names, once it has been read.
    names: Option<Vec<Key>>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Blobs {
    held: BTreeSet<Hash>,
    wanted: BTreeSet<Hash>,
    references: BTreeMap<Key, Reference>,
    /// What the records of each stream name themselves, and the last of them to do so.
    roots: BTreeMap<StreamId, BTreeMap<Key, Marks>>,
    /// Blobs in the batch that is being built, which the shelf has not seen yet.
    #[serde(skip)]
    fresh: BTreeMap<Hash, Bytes>,
    /// Items that have arrived, are wanted, are no longer wanted, or can be read by more nodes.
    #[serde(skip)]
    news: BTreeSet<Item>,
}

impl Blobs {
    pub fn holds(&self, hash: &Hash) -> bool {
        self.held.contains(hash)
    }

    pub fn held(&self) -> &BTreeSet<Hash> {
        &self.held
    }

    pub fn wanted(&self) -> &BTreeSet<Hash> {
        &self.wanted
    }

    pub fn read(&self, hash: &Hash, shelf: &dyn Shelf) -> Option<Bytes> {
        self.fresh.get(hash).cloned().or_else(|| self.holds(hash).then(|| shelf.blob(hash))?)
    }

    /// An item goes to those who may read a record that leads to it.
    pub fn readable_by(&self, hash: &Hash, seat: &Seat) -> bool {
        let own = [Audience::Fleet, Audience::Orders(seat.site.clone())];
        self.references_to(hash).any(|(_, Reference { audiences, .. })| match seat.reads_only_its_site() {
            true => own.iter().any(|audience| audiences.contains(audience)),
            false => audiences.iter().any(|audience| seat.reads(audience)),
        })
    }

    pub fn is_fleet_wide(&self, hash: &Hash) -> bool {
        self.references_to(hash).any(|(_, reference)| reference.audiences.contains(&Audience::Fleet))
    }

    pub fn pinned_artifacts(&self) -> impl Iterator<Item = Hash> {
        self.references.keys().filter(|(_, content)| *content == Content::Pinned).map(|(hash, _)| *hash)
    }

    fn references_to(&self, hash: &Hash) -> impl Iterator<Item = (&Key, &Reference)> {
        self.references.range((*hash, Content::Plan)..=(*hash, Content::Pinned))
    }

    /// The held blobs that the chosen records lead to, or that `also` do, each after one that names it.
    pub fn reachable(&self, chosen: impl Fn(&StreamId, &Marks) -> bool, also: &BTreeSet<Hash>) -> Vec<Hash> {
        let roots =
            self.roots.iter().flat_map(|(stream, roots)| roots.iter().map(move |root| (stream, root)));
        let mut todo: VecDeque<Key> =
            roots.filter(|(stream, (_, marks))| chosen(stream, marks)).map(|(_, (key, _))| *key).collect();
        todo.extend(also.iter().flat_map(|hash| self.references_to(hash)).map(|(key, _)| *key));
        let (mut seen, mut found) = (BTreeSet::new(), Vec::new());
        while let Some(key @ (hash, content)) = todo.pop_front() {
            if content.is_blob() && self.holds(&hash) && seen.insert(key) {
                found.push(hash);
                todo.extend(self.references.get(&key).and_then(|it| it.names.as_ref()).into_iter().flatten());
            }
        }
        found
    }

    /// The plans and definitions that the records of these streams lead to, and that have yet to arrive.
    pub(super) fn missing<'a>(&self, streams: impl Iterator<Item = &'a StreamId>) -> BTreeSet<Hash> {
        let roots = streams.take_while(|_| !self.wanted.is_empty()).filter_map(|id| self.roots.get(id));
        let mut todo: Vec<&Key> = roots.flat_map(BTreeMap::keys).collect();
        let mut seen = BTreeSet::new();
        while let Some(key) = todo.pop() {
            if key.1 <= Content::Definition && seen.insert(key) {
                todo.extend(self.references.get(key).and_then(|it| it.names.as_ref()).into_iter().flatten());
            }
        }
        seen.into_iter().map(|(hash, _)| *hash).filter(|hash| !self.holds(hash)).collect()
    }

    /// The record at this location holds the payload.
    pub(super) fn refer(&mut self, payload: &Payload, content: Content, at: &Location, shelf: &dyn Shelf) {
        let keys = match payload {
            Payload::Blob(hash) => vec![(*hash, content)],
            Payload::Inline(bytes) => content.names(bytes),
        };
        for key in keys {
            self.roots.entry(at.stream.clone()).or_default().entry(key).or_default().raise(at.position);
            self.spread(key, &at.stream.audience, shelf);
        }
    }

    fn spread(&mut self, root: Key, audience: &Audience, shelf: &dyn Shelf) {
        let mut todo = vec![root];
        while let Some(key @ (hash, content)) = todo.pop() {
            let audiences = &mut self.references.entry(key).or_default().audiences;
            if !audiences.contains(&Audience::Fleet) && audiences.insert(audience.clone()) {
                self.news.insert(if content.is_blob() { Item::Blob(hash) } else { Item::Artifact(hash) });
                todo.extend(self.names(key, shelf));
            }
        }
    }

    fn names(&mut self, key @ (hash, content): Key, shelf: &dyn Shelf) -> Vec<Key> {
        if !content.is_blob() || !self.holds(&hash) {
            self.wanted.extend(content.is_blob().then_some(hash));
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
        self.news.insert(Item::Blob(hash));
        let references: Vec<_> =
            self.references_to(&hash).map(|(key, reference)| (*key, reference.audiences.clone())).collect();
        for (key, audiences) in references {
            for named in self.names(key, shelf) {
                for audience in &audiences {
                    self.spread(named, audience, shelf);
                }
            }
        }
    }

    /// The node has let go of these records. `collect` then drops what only they led to.
    pub(super) fn sweep(&mut self, stream: &StreamId, through: &Marks) {
        if let Some(roots) = self.roots.get_mut(stream) {
            roots.retain(|_, marks| !through.includes(marks));
        }
    }

    /// It is no part of the fold: a journal that has been compacted would lead it to drop too much.
    pub(super) fn collect(&mut self, shelf: &dyn Shelf) {
        let unwanted = std::mem::take(&mut self.wanted);
        self.references.values_mut().for_each(|reference| reference.audiences.clear());
        let (roots, news) = (std::mem::take(&mut self.roots), std::mem::take(&mut self.news));
        for (stream, keys) in &roots {
            for key in keys.keys() {
                self.spread(*key, &stream.audience, shelf);
            }
        }
        (self.roots, self.news) = (roots, news);
        self.news.extend(unwanted.difference(&self.wanted).copied().map(Item::Blob));
        self.references.retain(|_, reference| !reference.audiences.is_empty());
        self.held =
            self.held.iter().copied().filter(|hash| self.references_to(hash).next().is_some()).collect();
    }

    pub(super) fn take_news(&mut self) -> BTreeSet<Item> {
        std::mem::take(&mut self.news)
    }

    /// The shelf now has them.
    pub(super) fn forget_fresh(&mut self) {
        self.fresh.clear();
    }
}
