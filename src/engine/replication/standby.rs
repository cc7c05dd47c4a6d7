//! Who rests, so that what a site sends and receives crosses its uplink once.
//!
//! A node rests on a connection that it dialled out of its site while another node stands in for it: a site mate
//! with a lower key that reaches the same peer, or a hub with a lower key that reaches the other hub. Keys only
//! fall along such a chain, so it always ends at a connection that works.

use super::checkpoint::SPAN_RECORDS;
use super::peers::{Direction, Peer};
use crate::engine::Node;
use crate::engine::effect::PeerId;
use crate::model::frame::{Frame, Reach};
use crate::model::grant::Grant;
use crate::model::time::{Period, SteadyTime};

/// A link that returns does so for the whole site, and the nodes' dials are this far apart at most.
const STAND_IN_WAIT: Period = Period(1300);
const REACHES_PER_PEER: usize = 64;

pub struct Standby {
    connected: SteadyTime,
    /// What it has last announced, and what we have.
    theirs: Vec<Reach>,
    ours: Vec<Reach>,
}

impl Standby {
    pub fn new(connected: SteadyTime) -> Self {
        Self { connected, theirs: Vec::new(), ours: Vec::new() }
    }

    pub fn wake(&self, now: SteadyTime) -> Option<SteadyTime> {
        Some(self.connected + STAND_IN_WAIT).filter(|wake| *wake > now)
    }
}

fn is_mate(me: &Grant, other: &Grant) -> bool {
    me.seat.site == other.seat.site
}

fn may_rest(me: &Grant, peer: &Peer) -> bool {
    peer.direction == Direction::Dialed && me.seat.reads_only_its_site() && !is_mate(me, &peer.grant)
}

fn may_stand_in(me: &Grant, other: &Grant, far: &Grant) -> bool {
    if is_mate(me, other) {
        other.key < me.key
    } else {
        other.seat.is_hub() && far.seat.is_hub() && other.key < far.key
    }
}

impl Node {
    /// Whether a stand-in reaches this peer, and if so whether it is current.
    pub(super) fn stand_in(&self, peer: &Peer) -> Option<bool> {
        let me = &self.known.me;
        may_rest(me, peer).then_some(())?;
        let working =
            self.peers.connected.values().filter(|other| other.answering && other.exchange.is_some());
        let able = working.filter(|other| may_stand_in(me, &other.grant, &peer.grant));
        let current = able.filter_map(|other| {
            let reach = other.standby.theirs.iter().find(|reach| reach.key == peer.grant.key)?;
            let enough = reach.allowance.includes(peer.allowance) && other.allowance.includes(peer.allowance);
            enough.then(|| reach.current && self.is_current(other))
        });
        current.max()
    }

    /// A `sync` needs the connection itself, but waits until little is left to send twice.
    pub(super) fn should_rest(&self, id: PeerId) -> bool {
        let me = &self.known.me;
        let Some(peer) = self.peers.connected.get(&id).filter(|peer| may_rest(me, peer)) else {
            return false;
        };
        if let Some(current) = self.stand_in(peer) {
            return !(peer.syncing.is_under_way() && (current || peer.exchange.is_some()));
        }
        let past = self.peers.departed.keys().filter_map(|key| Some(&self.known.members.get(key)?.grant));
        let mut met = self.peers.connected.values().map(|other| &other.grant).chain(past);
        peer.exchange.is_none()
            && peer.standby.wake(self.known.now.steady).is_some()
            && met.any(|other| may_stand_in(me, other, &peer.grant))
    }

    pub(super) fn choose_who_rests(&mut self) {
        if !self.known.me.seat.reads_only_its_site() || self.peers.stirred.is_empty() && !self.peers.regrouped
        {
            return;
        }
        let dialed = self.peers.connected.iter().filter(|(_, peer)| may_rest(&self.known.me, peer));
        let states: Vec<_> = dialed.map(|(id, peer)| (*id, peer.round, peer.exchange.is_none())).collect();
        for (id, round, resting) in states {
            match (resting, self.should_rest(id)) {
                (true, false) => self.begin_round(id, round.saturating_add(1)),
                (false, true) => {
                    self.rest(id);
                    self.send(id, Frame::Rest);
                }
                _ => {}
            }
        }
    }

    pub(super) fn rest(&mut self, id: PeerId) {
        if let Some(peer) = self.peers.stir(id) {
            peer.exchange = None;
            peer.freshness.forget_doubts();
            self.review_trade(id);
        }
    }

    pub(super) fn handle_reaches(&mut self, id: PeerId, mut reaches: Vec<Reach>) {
        reaches.truncate(REACHES_PER_PEER);
        if let Some(peer) = self.peers.stir(id) {
            peer.standby.theirs = reaches;
        }
    }

    fn is_current(&self, peer: &Peer) -> bool {
        let few = |backlog: u64| backlog <= SPAN_RECORDS as u64;
        !peer.trade.is_fetching()
            && peer.exchange.as_ref().is_none_or(|it| it.backlog(&self.known.streams).is_some_and(few))
    }

    /// A hub tells everyone which hubs it reaches. Any other node tells its mates whom it has dialled.
    pub(super) fn announce_reaches(&mut self) {
        let (me, regrouped) = (&self.known.me, std::mem::take(&mut self.peers.regrouped));
        let is_hub = me.seat.is_hub();
        if is_hub && !regrouped {
            return;
        }
        let reached = |peer: &&Peer| match is_hub {
            true => peer.grant.seat.is_hub(),
            false => peer.direction == Direction::Dialed && !is_mate(me, &peer.grant),
        };
        let listens =
            |peer: &Peer| peer.grant.seat.reads_only_its_site() && (is_hub || is_mate(me, &peer.grant));
        if !self.peers.connected.values().any(listens) {
            return;
        }
        let reach = |peer: &Peer| Reach {
            key: peer.grant.key,
            allowance: peer.allowance,
            current: is_hub || self.is_current(peer),
        };
        let answering = self.peers.connected.values().filter(|peer| peer.answering);
        let reaches: Vec<Reach> = answering.filter(reached).map(reach).take(REACHES_PER_PEER).collect();
        let outdated =
            self.peers.connected.iter().filter(|(_, peer)| listens(peer) && peer.standby.ours != reaches);
        for id in outdated.map(|(id, _)| *id).collect::<Vec<_>>() {
            if let Some(peer) = self.peers.connected.get_mut(&id) {
                peer.standby.ours.clone_from(&reaches);
            }
            self.send(id, Frame::Reaches(reaches.clone()));
        }
    }
}
