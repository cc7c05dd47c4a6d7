//! All connections together: frames in, blobs fetched, and `sync` answered.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::checkpoint::Verified;
use super::exchange::Exchange;
use super::streams::{Location, Rejection};
use crate::engine::Node;
use crate::engine::effect::{Effect, PeerEffect, PeerId};
use crate::model::entry::{Entry, Note};
use crate::model::frame::{Frame, Holding};
use crate::model::grant::Grant;
use crate::model::id::{Hash, PublicKey};
use crate::model::stream::{Position, StreamId};
use crate::model::time::SteadyTime;

const BLOBS_IN_FLIGHT: usize = 64;
/// How many of a peer's unmet wants we remember, to offer it those blobs later.
const WANTS_REMEMBERED: usize = 16 * 1024;

/// How far a `sync` with one peer has come.
#[derive(Clone, Copy, PartialEq)]
enum Sync {
    Sending,
    AwaitingAnswer,
    Fetching,
}

struct Peer {
    exchange: Exchange,
    asked: BTreeSet<Hash>,
    /// It has said that it lacks these.
    lacks: BTreeSet<Hash>,
    /// We have said that we lack these.
    wants: BTreeSet<Hash>,
    forked: BTreeSet<StreamId>,
    /// Its latest `Sync`. Answering it answers the earlier ones.
    their_sync: Option<u64>,
    our_syncs: BTreeMap<u64, Sync>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Peers {
    #[serde(skip)]
    connected: BTreeMap<PeerId, Peer>,
    /// Connections that may have something to do.
    #[serde(skip)]
    stirred: BTreeSet<PeerId>,
    #[serde(skip)]
    paced: BTreeMap<PeerId, SteadyTime>,
    #[serde(skip)]
    changed: BTreeSet<StreamId>,
    /// For each past peer: its backlog when it left, less the records it could read then. It is only shown.
    departed: BTreeMap<PublicKey, i64>,
}

pub struct PeerStatus {
    pub id: PeerId,
    pub key: PublicKey,
}

impl Peers {
    pub(in crate::engine) fn note_change(&mut self, stream: &StreamId) {
        if !self.connected.is_empty() && !self.changed.contains(stream) {
            self.changed.insert(stream.clone());
        }
    }

    pub(in crate::engine) fn wake(&self) -> Option<SteadyTime> {
        self.paced.values().min().copied()
    }

    pub fn connections(&self) -> impl Iterator<Item = PeerStatus> {
        self.connected.iter().map(|(id, peer)| PeerStatus { id: *id, key: peer.exchange.peer.key })
    }

    pub(in crate::engine) fn forked(&self) -> impl Iterator<Item = &StreamId> {
        self.connected.values().flat_map(|peer| &peer.forked)
    }
}

impl Node {
    /// The driver has verified the grant, and that its key is the one at the other end.
    pub fn handle_connected(&mut self, id: PeerId, grant: Grant) {
        self.known.members.note_heard(&grant.key, self.known.now.wall);
        let (exchange, digest) = Exchange::new(grant, &self.known.streams, self.known.now.steady);
        let (asked, lacks, wants, forked, our_syncs) = Default::default();
        self.peers
            .connected
            .insert(id, Peer { exchange, asked, lacks, wants, forked, their_sync: None, our_syncs });
        self.tell(id, PeerEffect::Send(digest));
    }

    pub fn handle_disconnected(&mut self, id: PeerId) {
        self.flush_changes();
        let Some(peer) = self.peers.connected.remove(&id) else { return };
        self.peers.paced.remove(&id);
        let grant = &peer.exchange.peer;
        if let Some(backlog) = peer.exchange.backlog(&self.known.streams) {
            self.peers
                .departed
                .insert(grant.key, backlog.cast_signed() - self.records_for(grant).cast_signed());
        }
        self.unsaved = true;
    }

    /// The peer is known to be there at this moment.
    pub fn handle_heard(&mut self, key: &PublicKey) {
        self.known.members.note_heard(key, self.known.now.wall);
    }

    fn records_for(&self, grant: &Grant) -> u64 {
        let streams = self.known.streams.readable_by(&grant.seat);
        streams.iter().flat_map(|(_, stream)| &stream.branches).map(|branch| branch.head.count).sum()
    }

    /// For each node that has been a peer, the records held here that it was not known to hold.
    pub fn backlogs(&self) -> BTreeMap<PublicKey, u64> {
        let departed = self.peers.departed.iter().filter_map(|(key, offset)| {
            Some((*key, self.records_for(&self.known.members.get(key)?.grant).saturating_add_signed(*offset)))
        });
        let connected = self.peers.connected.values().map(|peer| &peer.exchange);
        departed
            .chain(connected.filter_map(|it| Some((it.peer.key, it.backlog(&self.known.streams)?))))
            .collect()
    }

    fn tell(&mut self, id: PeerId, effect: PeerEffect) {
        self.batch.effects.push(Effect::Peer(id, effect));
    }

    fn stir(&mut self, id: PeerId) -> Option<&mut Peer> {
        self.peers.stirred.insert(id);
        self.peers.connected.get_mut(&id)
    }

    /// For every frame but `Records`, which the driver verifies first, and `Log`, which is the driver's own.
    pub fn handle_frame(&mut self, id: PeerId, frame: Frame) {
        self.flush_changes();
        self.peers.stirred.insert(id);
        let (Some(peer), streams) = (self.peers.connected.get_mut(&id), &self.known.streams) else { return };
        let mut reply = None;
        match frame {
            Frame::Digest(digest) => reply = peer.exchange.handle_digest(digest),
            Frame::Tips(tips) => peer.exchange.handle_tips(tips),
            Frame::Puzzled(stream) => reply = peer.exchange.handle_puzzled(stream, streams),
            Frame::Heads(heads) => peer.exchange.handle_heads(heads),
            Frame::Flush => reply = Some(Frame::Stored),
            Frame::Stored => peer.exchange.handle_stored(),
            Frame::Cleared(holdings, age) => {
                let fresh = peer.exchange.freshness.handle_cleared(holdings, age, self.known.now.steady);
                self.handle_cleared(id, fresh);
            }
            Frame::Confirm => peer.exchange.owes_confirmation = true,
            Frame::Confirmed(age) => {
                let confirmed = peer.exchange.freshness.handle_confirmed(age, self.known.now.steady);
                self.handle_cleared(id, confirmed);
            }
            Frame::Want(hashes) => {
                hashes.into_iter().take(BLOBS_IN_FLIGHT).for_each(|hash| self.handle_want(id, hash))
            }
            Frame::Lacking(hash) if peer.asked.remove(&hash) => drop(peer.lacks.insert(hash)),
            Frame::Offer(hash) => drop(peer.lacks.remove(&hash)),
            Frame::Sync(ticket) => {
                peer.exchange.set_goal(streams);
                peer.their_sync = Some(ticket);
            }
            Frame::Synced(ticket) => {
                let answered =
                    peer.our_syncs.range_mut(..=ticket).filter(|(_, sync)| **sync == Sync::AwaitingAnswer);
                answered.for_each(|(_, sync)| *sync = Sync::Fetching);
            }
            Frame::AskLog { ticket, job, offset }
                if peer.exchange.peer.seat.scope().covers(&self.known.me.seat.scope()) =>
            {
                self.tell(id, PeerEffect::SendLog { ticket, job, offset });
            }
            Frame::AskLog { ticket, .. } => reply = Some(Frame::Log { ticket, bytes: None }),
            Frame::Lacking(_) | Frame::Records(_) | Frame::Log { .. } => {}
        }
        if let Some(frame) = reply {
            self.tell(id, PeerEffect::Send(frame));
        }
    }

    pub fn handle_span(&mut self, id: PeerId, verified: Verified) {
        self.peers.stirred.insert(id);
        let Some(peer) = self.peers.connected.get_mut(&id) else { return };
        let (stream, end) = verified.end();
        let entitled =
            peer.exchange.peer.seat.reads(&stream.audience) && self.known.me.seat.reads(&stream.audience);
        let admitted = if entitled {
            self.known.streams.admit(verified, &self.identity.fleet)
        } else {
            Err(Rejection::NotEntitled)
        };
        match admitted {
            Ok(new) => {
                peer.exchange.handle_holds(&stream, end);
                if stream.author == peer.exchange.peer.key {
                    peer.exchange.skip_vouching(&stream, end);
                }
                new.into_iter().for_each(|span| self.enter(Entry::Span(span)));
            }
            // Closing would only bring the same span again, and shut out every other stream.
            Err(Rejection::Fork) => drop(peer.forked.insert(stream)),
            Err(_) if peer.forked.contains(&stream) => {}
            Err(rejection) => {
                self.handle_disconnected(id);
                self.tell(id, PeerEffect::Close(rejection.to_string()));
            }
        }
    }

    fn handle_cleared(&mut self, id: PeerId, holdings: Vec<Holding>) {
        let Some(seat) = self.stir(id).map(|peer| peer.exchange.peer.seat.clone()) else { return };
        for Holding { stream, positions } in
            holdings.into_iter().filter(|holding| seat.reads(&holding.stream.audience))
        {
            for position in positions {
                let Some((head, _)) = self.known.streams.head(&stream, position.incarnation) else {
                    continue;
                };
                let through = Position { count: position.count.min(head.count), ..position };
                if !self.known.streams.is_cleared(&Location { stream: stream.clone(), position: through }) {
                    self.stir(id).into_iter().for_each(|peer| peer.exchange.skip_vouching(&stream, through));
                    self.note(Note::Cleared { stream: stream.clone(), through });
                }
            }
        }
    }

    fn handle_want(&mut self, id: PeerId, hash: Hash) {
        let Some(peer) = self.peers.connected.get_mut(&id) else { return };
        if self.known.blobs.holds(&hash) && self.known.blobs.readable_by(&hash, &peer.exchange.peer.seat) {
            return self.tell(id, PeerEffect::SendBlob(hash));
        }
        if peer.wants.len() < WANTS_REMEMBERED {
            peer.wants.insert(hash);
        }
        self.tell(id, PeerEffect::Send(Frame::Lacking(hash)));
    }

    /// The driver has hashed the bytes.
    pub fn handle_blob(&mut self, id: PeerId, hash: Hash, bytes: Bytes) {
        if self.stir(id).is_some_and(|peer| peer.asked.remove(&hash)) && !self.known.blobs.holds(&hash) {
            self.enter(Entry::Blob { hash, bytes });
        }
    }

    /// The driver has carried out a `SendRecords` as far as `reached`.
    pub fn handle_sent(&mut self, id: PeerId, reached: u64) {
        self.stir(id).into_iter().for_each(|peer| peer.exchange.handle_sent(reached));
    }

    /// `Effect::Synced` follows when both ends hold all that the other held. Tickets must rise.
    pub fn handle_sync(&mut self, id: PeerId, ticket: u64) {
        self.flush_changes();
        self.peers.stirred.insert(id);
        if let Some(peer) = self.peers.connected.get_mut(&id) {
            peer.exchange.set_goal(&self.known.streams);
            peer.our_syncs.insert(ticket, Sync::Sending);
        }
    }

    fn flush_changes(&mut self) {
        for stream in std::mem::take(&mut self.peers.changed) {
            for (id, peer) in &mut self.peers.connected {
                if peer.exchange.peer.seat.reads(&stream.audience) {
                    peer.exchange.handle_change(&stream);
                    self.peers.stirred.insert(*id);
                }
            }
        }
    }

    pub(in crate::engine) fn poll_peers(&mut self) {
        self.flush_changes();
        self.ask_for_blobs();
        let now = self.known.now.steady;
        self.peers.stirred.extend(self.peers.paced.extract_if(.., |_, wake| *wake <= now).map(|(id, _)| id));
        for id in std::mem::take(&mut self.peers.stirred) {
            let Some(peer) = self.peers.connected.get_mut(&id) else { continue };
            let (blobs, seat) = (&self.known.blobs, peer.exchange.peer.seat.clone());
            let mut out = peer.exchange.poll(&self.known.streams, now);
            let offers =
                peer.wants.extract_if(.., |hash| blobs.holds(hash) && blobs.readable_by(hash, &seat));
            out.extend(offers.map(|hash| PeerEffect::Send(Frame::Offer(hash))));
            if peer.exchange.reached_goal() {
                if peer.asked.is_empty() {
                    out.extend(peer.their_sync.take().map(|ticket| PeerEffect::Send(Frame::Synced(ticket))));
                }
                for (ticket, sync) in peer.our_syncs.iter_mut().filter(|(_, sync)| **sync == Sync::Sending) {
                    *sync = Sync::AwaitingAnswer;
                    out.push(PeerEffect::Send(Frame::Sync(*ticket)));
                }
            }
            self.batch.effects.extend(out.into_iter().map(|effect| Effect::Peer(id, effect)));
            let done = peer.our_syncs.extract_if(.., |_, sync| {
                *sync == Sync::Fetching && peer.asked.is_empty() && peer.exchange.freshness.is_settled()
            });
            self.batch.effects.extend(done.map(|(ticket, _)| Effect::Synced { peer: id, ticket }));
            self.peers.paced.extend(peer.exchange.wake(now).map(|wake| (id, wake)));
        }
    }

    /// A blob that has arrived may be one that a peer asked for.
    pub(in crate::engine) fn stir_wanting(&mut self, hash: &Hash) {
        let wanting = self.peers.connected.iter().filter(|(_, peer)| peer.wants.contains(hash));
        self.peers.stirred.extend(wanting.map(|(id, _)| *id));
    }

    /// Asks one peer at a time for each blob, a hub if there is one.
    fn ask_for_blobs(&mut self) {
        let (blobs, peers) = (&self.known.blobs, &mut self.peers.connected);
        let mut asks: BTreeMap<PeerId, Vec<Hash>> = BTreeMap::new();
        for hash in blobs.wanted() {
            if peers.values().all(|peer| peer.asked.len() >= BLOBS_IN_FLIGHT) {
                break;
            }
            if peers.values().any(|peer| peer.asked.contains(hash)) {
                continue;
            }
            let able = peers.iter_mut().filter(|(_, peer)| {
                peer.asked.len() < BLOBS_IN_FLIGHT
                    && !peer.lacks.contains(hash)
                    && blobs.readable_by(hash, &peer.exchange.peer.seat)
            });
            if let Some((id, peer)) = able.max_by_key(|(_, peer)| peer.exchange.peer.seat.is_hub()) {
                peer.asked.insert(*hash);
                asks.entry(*id).or_default().push(*hash);
            }
        }
        asks.into_iter().for_each(|(id, hashes)| self.tell(id, PeerEffect::Send(Frame::Want(hashes))));
    }
}
