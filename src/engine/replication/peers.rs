//! All connections together, and where each of their frames goes.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::exchange::Exchange;
use super::fetching::{Fetches, Trade};
use super::freshness::Freshness;
use super::standby::Standby;
use super::syncing::Syncing;
use crate::engine::Node;
use crate::engine::authority::REVOKED;
use crate::engine::effect::{Effect, Gap, PeerEffect, PeerId};
use crate::model::allowance::Allowance;
use crate::model::bundle::Word;
use crate::model::frame::Frame;
use crate::model::grant::Grant;
use crate::model::id::PublicKey;
use crate::model::stream::{Position, StreamId};
use crate::model::time::SteadyTime;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Dialed,
    Accepted,
}

pub(super) struct Peer {
    pub grant: Grant,
    pub direction: Direction,
    pub answering: bool,
    pub allowance: Allowance,
    pub round: u32,
    /// Absent while the connection rests.
    pub exchange: Option<Exchange>,
    pub freshness: Freshness,
    pub trade: Trade,
    pub standby: Standby,
    pub syncing: Syncing,
    pub forked: BTreeSet<StreamId>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Peers {
    #[serde(skip)]
    pub(super) connected: BTreeMap<PeerId, Peer>,
    /// Connections that may have something to do.
    #[serde(skip)]
    pub(super) stirred: BTreeSet<PeerId>,
    #[serde(skip)]
    pub(super) timers: BTreeMap<PeerId, SteadyTime>,
    #[serde(skip)]
    changed: BTreeSet<StreamId>,
    #[serde(skip)]
    pub(super) fetches: Fetches,
    /// Connections have come, gone or changed, which may change who rests.
    #[serde(skip)]
    pub(super) regrouped: bool,
    /// The node had jobs at the last poll.
    #[serde(skip)]
    was_working: bool,
    /// For each past peer: its backlog when it left, less the records it could read then.
    pub(super) departed: BTreeMap<PublicKey, i64>,
    /// What each node that sends bundles last said it holds.
    pub(in crate::engine) words: BTreeMap<PublicKey, Word>,
}

impl Peers {
    pub(in crate::engine) fn note_change(&mut self, stream: &StreamId) {
        if !self.connected.is_empty() && !self.changed.contains(stream) {
            self.changed.insert(stream.clone());
        }
    }

    pub(in crate::engine) fn wake(&self) -> Option<SteadyTime> {
        self.timers.values().min().copied()
    }

    /// The nodes at the other end of the connections that answer.
    pub fn answering(&self) -> impl Iterator<Item = PublicKey> {
        self.connected.values().filter(|peer| peer.answering).map(|peer| peer.grant.key)
    }

    pub(in crate::engine) fn forked(&self) -> impl Iterator<Item = &StreamId> {
        self.connected.values().flat_map(|peer| &peer.forked)
    }

    pub(super) fn stir(&mut self, id: PeerId) -> Option<&mut Peer> {
        self.stirred.insert(id);
        self.connected.get_mut(&id)
    }

    pub(super) fn exchange(&mut self, id: PeerId) -> Option<&mut Exchange> {
        self.stir(id)?.exchange.as_mut()
    }

    pub(super) fn flush_changes(&mut self) {
        for stream in std::mem::take(&mut self.changed) {
            for (id, peer) in &mut self.connected {
                if peer.exchange.as_mut().is_some_and(|exchange| exchange.handle_change(&stream)) {
                    self.stirred.insert(*id);
                }
            }
        }
    }
}

impl Node {
    /// The driver has verified the grant, and that its key is the one at the other end.
    pub fn handle_connected(&mut self, id: PeerId, grant: Grant, direction: Direction) {
        if self.known.members.revocations().bars(&grant) {
            return self.tell(id, PeerEffect::Close(REVOKED.to_owned()));
        }
        self.known.members.note_heard(&grant.key, self.known.now.wall);
        let peer = Peer {
            grant,
            direction,
            answering: true,
            allowance: Allowance::Everything,
            round: 0,
            exchange: None,
            freshness: Freshness::new(self.known.now.steady),
            trade: Trade::default(),
            standby: Standby::new(self.known.now.steady),
            syncing: Syncing::default(),
            forked: BTreeSet::new(),
        };
        self.peers.connected.insert(id, peer);
        self.peers.regrouped = true;
        if self.should_rest(id) {
            self.send(id, Frame::Rest);
        } else {
            self.begin_round(id, 0);
        }
        self.begin_refill(id);
        self.peers.stir(id);
    }

    pub(super) fn begin_round(&mut self, id: PeerId, round: u32) {
        let Some(peer) = self.peers.stir(id) else { return };
        let (mut exchange, digest) = Exchange::new(peer.grant.clone(), round, &self.known.streams);
        if peer.syncing.is_under_way() {
            exchange.set_goal(&self.known.streams);
        }
        (peer.round, peer.exchange) = (round, Some(exchange));
        peer.freshness.forget_doubts();
        self.send(id, digest);
        self.review_trade(id);
    }

    pub fn handle_disconnected(&mut self, id: PeerId) {
        self.peers.flush_changes();
        let Some(peer) = self.peers.connected.remove(&id) else { return };
        self.peers.timers.remove(&id);
        self.end_trade(peer.trade);
        if let Some(backlog) = peer.exchange.and_then(|exchange| exchange.backlog(&self.known.streams)) {
            self.note_backlog(&peer.grant, backlog);
        }
        self.peers.regrouped = true;
    }

    /// The peer is known to be there at this moment.
    pub fn handle_heard(&mut self, key: &PublicKey) {
        self.known.members.note_heard(key, self.known.now.wall);
    }

    /// Whether the far end acknowledges what it is sent.
    pub fn handle_answering(&mut self, id: PeerId, answering: bool) {
        if let Some(peer) = self.peers.stir(id) {
            peer.answering = answering;
            self.peers.regrouped = true;
        }
    }

    /// What may cross this connection besides records, in either direction.
    pub fn handle_allowance(&mut self, id: PeerId, allowance: Allowance) {
        if let Some(peer) = self.peers.stir(id) {
            peer.allowance = allowance;
            self.peers.regrouped = true;
            self.review_trade(id);
        }
    }

    /// The connections through which the owner's job output may be had, the shortest way first.
    pub fn ways_to(&self, owner: &PublicKey, via: &[PublicKey]) -> Vec<PeerId> {
        let Some(seat) = self.known.members.seat(owner) else { return Vec::new() };
        let usable = self.peers.connected.iter().filter(|(_, peer)| {
            peer.answering
                && peer.allowance.allows_blobs()
                && peer.grant.seat.reads_output_of(seat)
                && !via.contains(&peer.grant.key)
        });
        let mut ways: Vec<_> = usable.collect();
        ways.sort_by_key(|(_, Peer { grant, .. })| {
            (grant.key != *owner, grant.seat.site != seat.site, grant.seat.is_hub())
        });
        ways.dedup_by_key(|(_, peer)| peer.grant.key);
        ways.into_iter().map(|(id, _)| *id).collect()
    }

    pub(super) fn tell(&mut self, id: PeerId, effect: PeerEffect) {
        self.batch.effects.push(Effect::Peer(id, effect));
    }

    pub(super) fn send(&mut self, id: PeerId, frame: Frame) {
        self.tell(id, PeerEffect::Send(frame));
    }

    /// For every frame but `Records`, which the driver verifies first, and `AskLog`, which is the driver's own.
    pub fn handle_frame(&mut self, id: PeerId, frame: Frame) {
        self.peers.flush_changes();
        let Some(peer) = self.peers.stir(id) else { return };
        let accepted = peer.direction == Direction::Accepted;
        match frame {
            Frame::Digest { round, .. } if accepted && round > peer.round => {
                self.begin_round(id, round);
                self.handle_exchange_frame(id, frame);
            }
            Frame::Digest { .. }
            | Frame::Tips { .. }
            | Frame::Puzzled(_)
            | Frame::Heads(_)
            | Frame::Stored
            | Frame::Confirm => {
                self.handle_exchange_frame(id, frame);
            }
            Frame::Floor(floor) => self.handle_floor(id, *floor),
            Frame::Flush => self.send(id, Frame::Stored),
            Frame::Cleared(holdings, age) => {
                let fresh = peer.freshness.handle_cleared(holdings, age, self.known.now.steady);
                self.handle_cleared(id, fresh);
            }
            Frame::Confirmed(age) => {
                let confirmed = peer.freshness.handle_confirmed(age, self.known.now.steady);
                self.handle_cleared(id, confirmed);
            }
            Frame::Want(asks) => self.handle_want(id, asks),
            Frame::Unwant(item) => self.handle_unwant(id, item),
            Frame::Lacking(item) => self.handle_lacking(id, item),
            Frame::Offer(item) => self.handle_offer(id, item),
            Frame::Reaches(reaches) => self.handle_reaches(id, reaches),
            Frame::Rest if accepted => self.rest(id),
            Frame::Unsure => peer.syncing.is_unsure = true,
            Frame::Rouse => peer.syncing.roused = true,
            Frame::Sync(ticket) => peer.handle_their_sync(ticket, &self.known.streams),
            Frame::Synced(ticket) => peer.syncing.handle_answer(ticket),
            Frame::Rest | Frame::Records(_) | Frame::AskLog { .. } => {}
        }
    }

    fn handle_exchange_frame(&mut self, id: PeerId, frame: Frame) {
        let Some(exchange) = self.peers.exchange(id) else { return };
        let mut reply = None;
        match frame {
            Frame::Digest { round, digest } => reply = exchange.handle_digest(round, digest),
            Frame::Tips { round, tips } => exchange.handle_tips(round, &tips),
            Frame::Puzzled(stream) => reply = exchange.handle_puzzled(stream, &self.known),
            Frame::Heads(heads) => exchange.handle_heads(heads, &self.known.streams),
            Frame::Stored => exchange.handle_stored(),
            Frame::Confirm => exchange.owes_confirmation = true,
            _ => {}
        }
        if let Some(frame) = reply {
            self.send(id, frame);
        }
    }

    pub(super) fn close(&mut self, id: PeerId, reason: String) {
        self.handle_disconnected(id);
        self.tell(id, PeerEffect::Close(reason));
    }

    fn close_those(&mut self, chosen: impl Fn(&Grant) -> bool, reason: &str) {
        let ids = self.peers.connected.iter().filter(|(_, peer)| chosen(&peer.grant)).map(|(id, _)| *id);
        for id in ids.collect::<Vec<_>>() {
            self.close(id, reason.to_owned());
        }
    }

    pub(in crate::engine) fn close_barred(&mut self) {
        let revocations = std::sync::Arc::clone(self.known.members.revocations());
        self.close_those(|grant| revocations.bars(grant), REVOKED);
    }

    pub(in crate::engine) fn close_all(&mut self, reason: &str) {
        self.close_those(|_| true, reason);
    }

    /// The driver has carried out a `SendRecords` as far as `reached`. Pruning may have left it nothing to send.
    pub fn handle_sent(&mut self, id: PeerId, gap: &Gap, reached: u64) {
        // What a compaction dropped under a void floor may be in the journal out of order. Another peer has it.
        let passed = reached == gap.after.count && self.known.members.is_revoked(&gap.stream.author);
        if let Some(exchange) = self.peers.exchange(id).filter(|_| passed) {
            exchange.handle_holds(&gap.stream, Position { count: gap.through, ..gap.after });
            exchange.handle_sent(gap, reached, &self.known.streams);
            return;
        }
        if self.peers.exchange(id).is_some_and(|it| !it.handle_sent(gap, reached, &self.known.streams)) {
            self.close(id, "this node cannot find records that it should hold".to_owned());
        }
    }

    pub(in crate::engine) fn poll_peers(&mut self) {
        self.peers.flush_changes();
        let now = self.known.now.steady;
        self.peers.stirred.extend(self.peers.timers.extract_if(.., |_, wake| *wake <= now).map(|(id, _)| id));
        self.choose_who_rests();
        self.ask_for_items();
        // An edge may fetch through a site mate what the peer that it syncs with has told it of.
        let own = self.peers.connected.iter().take_while(|_| self.known.me.seat.reads_only_its_site());
        let busy = own.clone().any(|(_, peer)| peer.answering && peer.trade.is_fetching());
        self.peers.stirred.extend(own.filter(|(_, peer)| peer.syncing.is_under_way()).map(|(id, _)| *id));
        // Once the last job has ended there is nothing more to gather, and someone may be waiting for its result.
        let is_working = self.jobs() > 0;
        let fell_idle = std::mem::replace(&mut self.peers.was_working, is_working) && !is_working;
        for id in std::mem::take(&mut self.peers.stirred) {
            let Some(peer) = self.peers.connected.get_mut(&id) else { continue };
            if let Some(exchange) = &mut peer.exchange {
                if fell_idle {
                    exchange.hurry(now);
                }
                let doubt = peer.freshness.poll(now).map(PeerEffect::Send);
                let sends = exchange.poll(&self.known.streams, now, peer.freshness.age(now));
                self.batch
                    .effects
                    .extend(doubt.into_iter().chain(sends).map(|effect| Effect::Peer(id, effect)));
            }
            peer.poll_syncs(id, busy, &mut self.batch.effects);
            let paced = peer.exchange.as_ref().and_then(|exchange| exchange.wake(now));
            let wake =
                paced.into_iter().chain(peer.standby.wake(now).filter(|_| peer.exchange.is_none())).min();
            self.peers.timers.extend(wake.map(|wake| (id, wake)));
        }
        self.announce_reaches();
    }
}
