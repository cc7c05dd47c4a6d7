//! Blobs and artifacts: whom to ask for each, and whom to serve. The driver moves the bytes.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use super::peers::Peer;
use crate::engine::Node;
use crate::engine::effect::{Effect, PeerEffect, PeerId};
use crate::model::entry::Entry;
use crate::model::frame::{Ask, Frame, Item, RANGES_PER_ASK};
use crate::model::id::Hash;

const ITEMS_IN_FLIGHT: usize = 64;
/// How many of a peer's unmet wants we remember, to offer it those items later.
const WANTS_REMEMBERED: usize = 16 * 1024;

/// The items between this node and one peer.
#[derive(Default)]
pub struct Trade {
    asked: BTreeSet<Item>,
    /// It will be asked for these when it has room.
    queued: BTreeSet<Item>,
    /// It has said that it lacks these.
    lacks: BTreeSet<Item>,
    /// We have said that we lack these.
    wants: BTreeSet<Item>,
}

impl Trade {
    pub fn is_fetching(&self) -> bool {
        !self.asked.is_empty() || !self.queued.is_empty()
    }
}

#[derive(Default)]
pub struct Fetches {
    /// One peer at a time is asked for an item, or has it in its queue.
    source: BTreeMap<Item, PeerId>,
    /// Items for which there may now be a peer to ask.
    due: BTreeSet<Item>,
}

impl Peer {
    fn may_carry(&self, item: Item) -> bool {
        item.is_allowed_by(self.allowance)
    }
}

impl Node {
    pub fn holds(&self, item: Item) -> bool {
        match item {
            Item::Blob(hash) => self.known.blobs.holds(&hash),
            Item::Artifact(hash) => self.known.artifacts.holds(&hash),
        }
    }

    pub fn wants(&self, item: Item) -> bool {
        match item {
            Item::Blob(hash) => self.known.blobs.wanted().contains(&hash),
            Item::Artifact(hash) => self.known.artifacts.wants(&hash),
        }
    }

    /// Whether some peer is being asked for it, and has not said that it lacks it.
    pub fn is_fetching(&self, item: Item) -> bool {
        let source = self.peers.fetches.source.get(&item).and_then(|id| self.peers.connected.get(id));
        source.is_some_and(|peer| peer.answering)
    }

    pub(super) fn wanted(&self) -> impl Iterator<Item = Item> {
        let blobs = self.known.blobs.wanted().iter().copied().map(Item::Blob);
        blobs.chain(self.known.artifacts.wanted().map(Item::Artifact))
    }

    /// The item is wanted now, or no longer is.
    pub(in crate::engine) fn review_item(&mut self, item: Item) {
        if !self.wants(item) {
            let told = self.peers.connected.iter_mut().filter_map(|(id, Peer { trade, .. })| {
                (trade.lacks.remove(&item) | trade.asked.contains(&item)).then_some(*id)
            });
            // A peer that is left to offer a blob loses nothing, but one may be fetching an artifact on our behalf.
            for id in told.filter(|_| matches!(item, Item::Artifact(_))).collect::<Vec<_>>() {
                self.send(id, Frame::Unwant(item));
            }
            self.release(item);
        } else if !self.peers.connected.is_empty() {
            self.peers.fetches.due.insert(item);
        }
    }

    /// Its source is through with the item.
    fn release(&mut self, item: Item) {
        let source = self.peers.fetches.source.remove(&item);
        if let Some(Peer { trade, .. }) = source.and_then(|id| self.peers.stir(id)) {
            trade.queued.remove(&item);
            trade.asked.remove(&item);
        }
    }

    /// The connection has begun a round or come to rest, or what it may carry has changed.
    pub(super) fn review_trade(&mut self, id: PeerId) {
        let Some(peer) = self.peers.connected.get(&id) else { return };
        let barred = |item: &Item| peer.exchange.is_none() || !peer.may_carry(*item);
        let [queued, asked] = [&peer.trade.queued, &peer.trade.asked]
            .map(|items| Vec::from_iter(items.iter().copied().filter(barred)));
        let offers: Vec<Item> =
            peer.trade.wants.iter().copied().filter(|item| self.may_serve(peer, *item)).collect();
        let within_reach = |item: &Item| self.known.blobs.is_named_to(&item.hash(), &peer.grant.seat);
        let due: Vec<Item> = self.wanted().filter(within_reach).collect();
        self.peers.fetches.due.extend(due);
        for item in queued.iter().chain(&asked) {
            self.release(*item);
        }
        for item in asked {
            self.send(id, Frame::Unwant(item));
        }
        for item in offers {
            self.offer(id, item);
        }
    }

    pub(super) fn end_trade(&mut self, Trade { asked, queued, wants, .. }: Trade) {
        for item in asked.into_iter().chain(queued) {
            self.peers.fetches.source.remove(&item);
            self.peers.fetches.due.insert(item);
        }
        self.known.artifacts.review |= wants.iter().any(|item| matches!(item, Item::Artifact(_)));
    }

    fn may_serve(&self, peer: &Peer, item: Item) -> bool {
        self.holds(item)
            && peer.may_carry(item)
            && self.known.blobs.readable_by(&item.hash(), &peer.grant.seat)
    }

    pub(super) fn handle_want(&mut self, id: PeerId, asks: Vec<Ask>) {
        for ask in asks.into_iter().take(ITEMS_IN_FLIGHT) {
            if ask.ranges.len() > RANGES_PER_ASK {
                self.send(id, Frame::Lacking(ask.item));
            } else if self.peers.connected.get(&id).is_some_and(|peer| self.may_serve(peer, ask.item)) {
                self.tell(id, PeerEffect::Serve(ask));
            } else {
                self.handle_unserved(id, ask.item);
            }
        }
    }

    /// Also for the driver, when it cannot go on with a `Serve`.
    pub fn handle_unserved(&mut self, id: PeerId, item: Item) {
        let Some(Peer { trade, .. }) = self.peers.stir(id) else { return };
        if trade.wants.len() < WANTS_REMEMBERED {
            trade.wants.insert(item);
        }
        self.known.artifacts.review |= matches!(item, Item::Artifact(_));
        self.send(id, Frame::Lacking(item));
        if self.peers.connected.get(&id).is_some_and(|peer| self.may_serve(peer, item)) {
            self.offer(id, item);
        }
    }

    pub(super) fn handle_unwant(&mut self, id: PeerId, item: Item) {
        if let Some(Peer { trade, .. }) = self.peers.stir(id) {
            self.known.artifacts.review |= trade.wants.remove(&item);
            self.tell(id, PeerEffect::StopServing(item));
        }
    }

    /// Also for the driver, when what the peer sent is not the item.
    pub fn handle_lacking(&mut self, id: PeerId, item: Item) {
        if let Some(Peer { trade, .. }) = self.peers.stir(id).filter(|peer| peer.trade.asked.contains(&item))
        {
            trade.lacks.insert(item);
            self.release(item);
            self.peers.fetches.due.insert(item);
        }
    }

    pub(super) fn handle_offer(&mut self, id: PeerId, item: Item) {
        if self.peers.stir(id).is_some_and(|peer| peer.trade.lacks.remove(&item)) {
            self.peers.fetches.due.insert(item);
        }
    }

    /// The driver has hashed the bytes.
    pub fn handle_blob(&mut self, hash: Hash, bytes: Bytes) {
        if self.wants(Item::Blob(hash)) {
            self.enter(Entry::Blob { hash, bytes });
        }
    }

    fn offer(&mut self, id: PeerId, item: Item) {
        if self.peers.stir(id).is_some_and(|peer| peer.trade.wants.remove(&item)) {
            self.send(id, Frame::Offer(item));
        }
    }

    /// The item has arrived, or more peers may now read it.
    pub(in crate::engine) fn offer_to_all(&mut self, item: Item) {
        let wanting = self.peers.connected.iter().filter(|(_, peer)| peer.trade.wants.contains(&item));
        let served = wanting.filter(|(_, peer)| self.may_serve(peer, item)).map(|(id, _)| *id);
        for id in served.collect::<Vec<_>>() {
            self.offer(id, item);
        }
    }

    /// The artifacts that this node fetches because a peer that depends on it has asked for them. A hub asks its
    /// peers only for what their sites have pushed, or every edge that it asked would fetch the artifact.
    pub(in crate::engine) fn wanted_by_peers(&self) -> impl Iterator<Item = Hash> {
        let me = &self.known.me.seat;
        self.peers.connected.values().flat_map(move |peer| {
            let seat = &peer.grant.seat;
            let depends = move |hash: &Hash| {
                let from_afar =
                    !(me.reads_only_its_site() || seat.is_hub() && self.known.blobs.is_fleet_wide(hash));
                (seat.site == me.site || from_afar) && self.known.blobs.readable_by(hash, seat)
            };
            let artifacts = peer.trade.wants.range(Item::Artifact(Hash::default())..);
            artifacts.filter(|item| peer.may_carry(**item)).map(|item| item.hash()).filter(depends)
        })
    }

    /// A site mate is asked first, since that costs no uplink; then a hub, then a relay.
    fn source_for(&self, item: Item) -> Option<PeerId> {
        let (me, hash) = (&self.known.me.seat, item.hash());
        let only_hubs = matches!(item, Item::Artifact(_)) && self.known.artifacts.is_only_stocked(&hash);
        let able = self.peers.connected.iter().filter(|(_, peer)| {
            peer.exchange.is_some()
                && (!only_hubs || peer.grant.seat.is_hub())
                && peer.may_carry(item)
                && !peer.trade.lacks.contains(&item)
                && self.known.blobs.is_named_to(&hash, &peer.grant.seat)
                && self.stand_in(peer).is_none()
        });
        let rank = |Peer { grant, answering, .. }: &Peer| {
            (*answering, grant.seat.site == me.site, grant.seat.is_hub(), !grant.seat.reads_only_its_site())
        };
        able.max_by_key(|(_, peer)| rank(peer)).map(|(id, _)| *id)
    }

    pub(super) fn ask_for_items(&mut self) {
        for item in self.known.blobs.take_news() {
            self.known.artifacts.review |= matches!(item, Item::Artifact(_));
            self.review_item(item);
            self.offer_to_all(item);
        }
        self.review_artifacts();
        if self.peers.regrouped && self.known.me.seat.reads_only_its_site() {
            self.peers.fetches.due.extend(self.wanted().collect::<Vec<_>>());
        }
        for item in std::mem::take(&mut self.peers.fetches.due) {
            let open = self.wants(item) && !self.peers.fetches.source.contains_key(&item);
            if let Some(id) = open.then(|| self.source_for(item)).flatten()
                && let Some(Peer { trade, .. }) = self.peers.stir(id)
            {
                trade.queued.insert(item);
                self.peers.fetches.source.insert(item, id);
            }
        }
        for id in &self.peers.stirred {
            let Some(Peer { trade, .. }) = self.peers.connected.get_mut(id) else { continue };
            let room = ITEMS_IN_FLIGHT.saturating_sub(trade.asked.len());
            let items: Vec<Item> = std::iter::from_fn(|| trade.queued.pop_first()).take(room).collect();
            if !items.is_empty() {
                trade.asked.extend(&items);
                self.batch.effects.push(Effect::Peer(*id, PeerEffect::Fetch(items)));
            }
        }
    }
}
