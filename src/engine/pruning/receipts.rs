//! A hub's word that it holds a site's records and can read them, without which the site drops none of its own runs.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::engine::replication::Stream;
use crate::engine::{Known, Node};
use crate::model::frame::Holding;
use crate::model::id::{Hash, RunId};
use crate::model::marks::Marks;
use crate::model::name::Name;
use crate::model::record::Record;
use crate::model::stream::{Audience, Location, Position, StreamId};
use crate::model::time::{Period, SteadyTime};

/// A site that has sent this many gets its receipt at once, and any other at the next thorough pass.
const RECORDS_PER_RECEIPT: u64 = 4096;
/// So that a receipt fits a record.
const HEADS_PER_RECEIPT: usize = 512;
/// For so long a receipt waits for a plan or a definition, which outlasts a month's budget. The blob may have gone
/// with a disk, and the site must not be kept from pruning for ever.
const PATIENCE: Period = Period::days(32);
/// A receipt that has waited for this long is an alarm.
const WORRYING: Period = Period::minutes(60);

#[derive(Default, Serialize, Deserialize)]
pub struct Receipts {
    /// At an edge: what a hub holds.
    received: BTreeMap<StreamId, Marks>,
    /// At a hub: how many records each site has sent since its last receipt.
    owed: BTreeMap<Name, u64>,
    /// At a hub: the blobs that each site's receipt waits for, and until when.
    awaited: BTreeMap<Name, BTreeMap<Hash, SteadyTime>>,
    #[serde(skip)]
    overdue: BTreeSet<Name>,
}

impl Receipts {
    pub fn note_span(&mut self, stream: &StreamId, records: u64, known: &Known) {
        let author =
            known.members.seat(&stream.author).filter(|seat| known.me.seat.is_hub() && !seat.is_hub());
        if let Some(seat) = author {
            let owed = self.owed.entry(seat.site.clone()).or_default();
            *owed += records;
            self.overdue.extend((*owed >= RECORDS_PER_RECEIPT).then(|| seat.site.clone()));
        }
    }

    pub fn note_blob(&mut self, hash: &Hash) {
        let waiting = self.awaited.iter().filter(|(_, blobs)| blobs.contains_key(hash));
        self.overdue.extend(waiting.map(|(site, _)| site.clone()));
    }

    /// Until when the site's receipt waits for these blobs, if it does.
    fn wait_for(&mut self, site: &Name, missing: BTreeSet<Hash>, now: SteadyTime) -> Option<SteadyTime> {
        let before = self.awaited.remove(site).unwrap_or_default();
        let until = |hash| (hash, before.get(&hash).copied().unwrap_or(now + PATIENCE));
        let awaited: BTreeMap<_, _> = missing.into_iter().map(until).collect();
        let last = *awaited.values().max()?;
        self.awaited.insert(site.clone(), awaited);
        (last > now).then_some(last)
    }

    pub fn sweep(&mut self, stream: &StreamId, through: &Marks) {
        if let Some(marks) = self.received.get_mut(stream) {
            *marks = marks.positions().filter(|position| !through.covers(*position)).collect();
        }
    }
}

/// Without the hubs' streams.
fn by_the_site(known: &Known, audience: Audience) -> impl Iterator<Item = (&StreamId, &Stream)> {
    let is_hubs = |id: &StreamId| known.members.seat(&id.author).is_some_and(|seat| seat.is_hub());
    known.streams.of(audience).filter(move |(id, _)| !is_hubs(id))
}

fn heads_of_site<'a>(known: &'a Known, site: &Name) -> impl Iterator<Item = (&'a StreamId, Position)> {
    let audiences = [Audience::Orders(site.clone()), Audience::Reports(site.clone())];
    let streams = audiences.into_iter().flat_map(move |audience| by_the_site(known, audience));
    streams.flat_map(|(id, it)| it.heads().map(move |head| (id, head)))
}

impl Node {
    /// Each site whose receipt has waited for long, with how many blobs it waits for and for how much longer.
    pub(in crate::engine) fn withheld_receipts(&self) -> impl Iterator<Item = (&Name, usize, Period)> {
        let (now, blobs) = (self.known.now.steady, &self.known.blobs);
        self.pruning.receipts.awaited.iter().filter_map(move |(site, awaited)| {
            let missing =
                awaited.iter().filter(|(hash, until)| **until > now && blobs.wanted().contains(hash));
            let left: Vec<Period> = missing.map(|(_, until)| until.since(now)).collect();
            let (least, most) = (left.iter().min()?, left.iter().max()?);
            (least.0 + WORRYING.0 <= PATIENCE.0).then_some((site, left.len(), *most))
        })
    }

    pub(in crate::engine) fn fold_receipt(&mut self, site: &Name, holdings: Vec<Holding>) {
        let receipts = &mut self.pruning.receipts;
        // Another hub's receipt may be older than what this one holds.
        let is_listed = |(id, head): (&StreamId, Position)| {
            holdings.iter().any(|it| {
                it.stream == *id
                    && it
                        .positions
                        .iter()
                        .any(|it| it.incarnation == head.incarnation && it.count >= head.count)
            })
        };
        if receipts.owed.contains_key(site) && heads_of_site(&self.known, site).all(is_listed) {
            receipts.owed.remove(site);
        }
        if self.known.me.seat.scope().site() == Some(site) {
            for Holding { stream, positions } in holdings {
                receipts.received.entry(stream).or_default().extend(positions);
            }
        }
    }

    /// Whether a hub holds every record of the run.
    pub(super) fn is_acknowledged(&self, id: RunId) -> bool {
        let (known, received) = (&self.known, &self.pruning.receipts.received);
        let is_safe = |at: &Location| {
            received.get(&at.stream).is_some_and(|marks| marks.covers(at.position))
                || known.members.seat(&at.stream.author).is_some_and(|seat| seat.is_hub())
                || known.streams.is_withdrawn(at)
        };
        known.me.seat.is_hub() || self.runs.records_of(id, known).iter().all(is_safe)
    }

    pub(super) fn give_receipts(&mut self, all: bool) {
        let receipts = &mut self.pruning.receipts;
        let mut sites = std::mem::take(&mut receipts.overdue);
        sites.extend(receipts.owed.keys().take_while(|_| all).cloned());
        for site in sites {
            self.give_receipt(&site);
        }
    }

    pub(super) fn give_receipt(&mut self, site: &Name) {
        self.pruning.receipts.owed.remove(site);
        let known = &self.known;
        let orders = || by_the_site(known, Audience::Orders(site.clone()));
        // A site that orders nothing itself has no runs of its own.
        if orders().next().is_none() {
            return;
        }
        // Without its plan and definitions, a hub can show nothing of a run.
        let missing = known.blobs.missing(orders().map(|(id, _)| id));
        if let Some(until) = self.pruning.receipts.wait_for(site, missing, known.now.steady) {
            self.pruning.receipts.owed.insert(site.clone(), 0);
            self.pruning.thorough_at = self.pruning.thorough_at.into_iter().chain([until]).min();
            return;
        }
        let heads: Vec<_> = heads_of_site(known, site).map(|(id, head)| (id.clone(), head)).collect();
        for part in heads.chunks(HEADS_PER_RECEIPT) {
            let holding = |same: &[(StreamId, _)]| Holding {
                stream: same[0].0.clone(),
                positions: same.iter().map(|(_, head)| *head).collect(),
            };
            let holdings = part.chunk_by(|a, b| a.0 == b.0).map(holding).collect();
            self.write(Audience::Orders(site.clone()), Record::Receipt(holdings));
        }
    }
}
