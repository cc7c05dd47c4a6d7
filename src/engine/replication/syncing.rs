//! `sync` on one connection: done when each end holds all that the other held as it began.

use std::collections::BTreeMap;

use super::peers::{Direction, Peer};
use super::refill::REFILL_TICKET;
use super::streams::Streams;
use crate::engine::Node;
use crate::engine::effect::{Effect, PeerEffect, PeerId};
use crate::model::frame::Frame;

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Sending,
    AwaitingAnswer,
    Fetching,
}

#[derive(Default)]
pub struct Syncing {
    /// Its latest `Sync`. Answering it answers the earlier ones.
    theirs: Option<u64>,
    /// It has asked for a round, and its `Sync` is to follow.
    pub roused: bool,
    /// It has said that its folder was set back.
    pub is_unsure: bool,
    /// The sync with which this node refills itself has ended.
    pub refilled: bool,
    said_rouse: bool,
    ours: BTreeMap<u64, Stage>,
}

impl Syncing {
    pub fn is_under_way(&self) -> bool {
        self.roused || self.theirs.is_some() || !self.ours.is_empty()
    }

    pub fn handle_answer(&mut self, ticket: u64) {
        for (_, stage) in self.ours.range_mut(..=ticket).filter(|(_, stage)| **stage == Stage::AwaitingAnswer)
        {
            *stage = Stage::Fetching;
        }
    }
}

impl Peer {
    fn set_goal(&mut self, streams: &Streams) {
        if let Some(exchange) = &mut self.exchange {
            exchange.set_goal(streams);
        }
    }

    pub(super) fn handle_their_sync(&mut self, ticket: u64, streams: &Streams) {
        self.set_goal(streams);
        (self.syncing.theirs, self.syncing.roused) = (Some(ticket), false);
    }

    /// `busy`: the node is fetching from another peer, and that counts too.
    pub(super) fn poll_syncs(&mut self, id: PeerId, busy: bool, effects: &mut Vec<Effect>) {
        let fetched = !busy && !self.trade.is_fetching() && self.freshness.is_settled();
        let syncing = &mut self.syncing;
        let mut send = |frame| effects.push(Effect::Peer(id, PeerEffect::Send(frame)));
        let mut sending = syncing.ours.iter_mut().filter(|(_, stage)| **stage == Stage::Sending);
        match self.exchange.as_mut().map(|exchange| exchange.reached_goal()) {
            Some(true) => {
                for (ticket, stage) in sending {
                    (*stage, syncing.said_rouse) = (Stage::AwaitingAnswer, false);
                    send(Frame::Sync(*ticket));
                }
                if let Some(ticket) = syncing.theirs.take_if(|_| fetched) {
                    send(Frame::Synced(ticket));
                }
            }
            None if self.direction == Direction::Accepted
                && !syncing.said_rouse
                && sending.next().is_some() =>
            {
                syncing.said_rouse = true;
                send(Frame::Rouse);
            }
            Some(false) | None => {}
        }
        let done = syncing.ours.extract_if(.., |_, stage| *stage == Stage::Fetching && fetched);
        for (ticket, _) in done {
            match ticket {
                REFILL_TICKET => syncing.refilled = true,
                ticket => effects.push(Effect::Synced { peer: id, ticket }),
            }
        }
    }
}

impl Node {
    /// `Effect::Synced` follows when both ends hold all that the other held. Tickets must rise from 1.
    pub fn handle_sync(&mut self, id: PeerId, ticket: u64) {
        self.peers.flush_changes();
        if let Some(peer) = self.peers.stir(id) {
            peer.set_goal(&self.known.streams);
            peer.syncing.ours.insert(ticket, Stage::Sending);
        }
    }
}
