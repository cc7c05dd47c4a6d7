//! Which blobs this node holds, which it wants, and who may fetch them. A blob is kept while a record leads to it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::RangeBounds;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Shelf;
use crate::model::codec;
use crate::model::definition::Definition;
use crate::model::frame::Item;
use crate::model::grant::{Scope, Seat};
use crate::model::id::Hash;
use crate::model::marks::Marks;
use crate::model::name::Name;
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

    fn item(self, hash: Hash) -> Item {
        if self.is_blob() { Item::Blob(hash) } else { Item::Artifact(hash) }
    }
}

/// Records that lead to an item.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Lead {
    audience: Audience,
    by_a_hub: bool,
}

const FLEET_WIDE: Lead = Lead { audience: Audience::Fleet, by_a_hub: true };

#[derive(Default, Serialize, Deserialize)]
struct Roots {
    by_a_hub: bool,
    /// What the records name themselves, and the last of them to do so.
    keys: BTreeMap<Key, Marks>,
}

#[derive(Default, Serialize, Deserialize)]
struct Reference {
    leads: BTreeSet<Lead>,
    /// What it names, once it has been read.
    names: Option<Vec<Key>>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Blobs {
    held: BTreeSet<Hash>,
    wanted: BTreeSet<Hash>,
    references: BTreeMap<Key, Reference>,
    roots: BTreeMap<StreamId, Roots>,
    /// What the records of each stream prove that its site has had, and the last of them to do so.
    proven: BTreeMap<StreamId, BTreeMap<Hash, Marks>>,
    /// Blobs for which a site may now owe that proof.
    #[serde(skip)]
    unproven: BTreeSet<Hash>,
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

    /// Anyone can write a hash into a record. So an item goes to those who may read a hub's record that leads to
    /// it, or a site's record if that site has also proven that it has had the item.
    pub fn readable_by(&self, hash: &Hash, seat: &Seat) -> bool {
        self.leads_for(hash, seat).any(|lead| seat.is_hub() || self.entitles(lead, hash))
    }

    /// Whether it may read a record that leads to the item, and so may have it.
    pub fn is_named_to(&self, hash: &Hash, seat: &Seat) -> bool {
        self.leads_for(hash, seat).next().is_some()
    }

    fn leads_for(&self, hash: &Hash, seat: &Seat) -> impl Iterator<Item = &Lead> {
        let site = seat.reads_only_its_site().then_some(&seat.site);
        self.leads_at(hash, site).filter(|lead| seat.reads(&lead.audience))
    }

    /// Without a site, all of them. A hub may have a lead for each site, so it does not go through those.
    fn leads_at(&self, hash: &Hash, site: Option<&Name>) -> impl Iterator<Item = &Lead> {
        let own = site.into_iter().flat_map(|site| {
            let lead = |by_a_hub| Lead { audience: Audience::Orders(site.clone()), by_a_hub };
            [FLEET_WIDE, lead(true), lead(false)]
        });
        self.references_to(hash).flat_map(move |(_, Reference { leads, .. })| {
            own.clone()
                .filter_map(|lead| leads.get(&lead))
                .chain(leads.iter().take_while(move |_| site.is_none()))
        })
    }

    fn entitles(&self, Lead { audience, by_a_hub }: &Lead, hash: &Hash) -> bool {
        *by_a_hub || self.is_proven(hash, StreamId::all_for(audience.clone()))
    }

    pub(super) fn is_proven(&self, hash: &Hash, by: impl RangeBounds<StreamId>) -> bool {
        self.proven.range(by).any(|(_, proven)| proven.contains_key(hash))
    }

    /// Like `readable_by`, for any node of the site.
    pub(super) fn is_open_to(&self, hash: &Hash, site: &Name) -> bool {
        self.leads_at(hash, Some(site)).any(|lead| self.entitles(lead, hash))
    }

    /// Whether one of the site's own records leads to it.
    pub(super) fn is_named_by(&self, hash: &Hash, site: &Name) -> bool {
        self.leads_at(hash, Some(site)).any(|lead| !lead.by_a_hub)
    }

    pub(super) fn note_proven(&mut self, hash: Hash, at: &Location) {
        self.proven.entry(at.stream.clone()).or_default().entry(hash).or_default().raise(at.position);
        let items = self.references_to(&hash).map(|((_, content), _)| content.item(hash));
        self.news.extend(items.collect::<Vec<_>>());
    }

    pub(super) fn take_unproven(&mut self) -> BTreeSet<Hash> {
        std::mem::take(&mut self.unproven)
    }

    pub fn is_fleet_wide(&self, hash: &Hash) -> bool {
        self.references_to(hash).any(|(_, reference)| reference.leads.contains(&FLEET_WIDE))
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
            self.roots.iter().flat_map(|(stream, roots)| roots.keys.iter().map(move |root| (stream, root)));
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
        let mut todo: Vec<&Key> = roots.flat_map(|roots| roots.keys.keys()).collect();
        let mut seen = BTreeSet::new();
        while let Some(key) = todo.pop() {
            if key.1 <= Content::Definition && seen.insert(key) {
                todo.extend(self.references.get(key).and_then(|it| it.names.as_ref()).into_iter().flatten());
            }
        }
        seen.into_iter().map(|(hash, _)| *hash).filter(|hash| !self.holds(hash)).collect()
    }

    /// The record at this location, whose author commands this scope, holds the payload.
    pub(super) fn refer(
        &mut self,
        payload: &Payload,
        content: Content,
        at: &Location,
        scope: &Scope,
        shelf: &dyn Shelf,
    ) {
        let keys = match payload {
            Payload::Blob(hash) => vec![(*hash, content)],
            Payload::Inline(bytes) => content.names(bytes),
        };
        let lead = Lead { audience: at.stream.audience.clone(), by_a_hub: *scope == Scope::Fleet };
        for key in keys {
            let roots = self.roots.entry(at.stream.clone()).or_default();
            roots.by_a_hub = lead.by_a_hub;
            roots.keys.entry(key).or_default().raise(at.position);
            self.spread(key, &lead, shelf);
        }
    }

    fn spread(&mut self, root: Key, lead: &Lead, shelf: &dyn Shelf) {
        let mut todo = vec![root];
        while let Some(key @ (hash, content)) = todo.pop() {
            let leads = &mut self.references.entry(key).or_default().leads;
            let adds_nothing = lead.by_a_hub && leads.contains(&FLEET_WIDE);
            if !adds_nothing && leads.insert(lead.clone()) {
                self.news.insert(content.item(hash));
                self.unproven.extend((content.is_blob() && !lead.by_a_hub).then_some(hash));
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
            self.references_to(&hash).map(|(key, reference)| (*key, reference.leads.clone())).collect();
        for (key, leads) in references {
            self.unproven.extend(leads.iter().any(|lead| !lead.by_a_hub).then_some(hash));
            for named in self.names(key, shelf) {
                for lead in &leads {
                    self.spread(named, lead, shelf);
                }
            }
        }
    }

    /// The node has let go of these records. `collect` then drops what only they led to.
    pub(super) fn sweep(&mut self, stream: &StreamId, through: &Marks) {
        if let Some(roots) = self.roots.get_mut(stream) {
            roots.keys.retain(|_, marks| !through.includes(marks));
        }
        if let Some(proven) = self.proven.get_mut(stream) {
            proven.retain(|_, marks| !through.includes(marks));
        }
    }

    /// It is no part of the fold: a journal that has been compacted would lead it to drop too much.
    pub(super) fn collect(&mut self, shelf: &dyn Shelf) {
        let unwanted = std::mem::take(&mut self.wanted);
        self.references.values_mut().for_each(|reference| reference.leads.clear());
        let (roots, news) = (std::mem::take(&mut self.roots), std::mem::take(&mut self.news));
        for (stream, Roots { by_a_hub, keys }) in &roots {
            let lead = Lead { audience: stream.audience.clone(), by_a_hub: *by_a_hub };
            for key in keys.keys() {
                self.spread(*key, &lead, shelf);
            }
        }
        (self.roots, self.news) = (roots, news);
        self.news.extend(unwanted.difference(&self.wanted).copied().map(Item::Blob));
        self.references.retain(|_, reference| !reference.leads.is_empty());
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
