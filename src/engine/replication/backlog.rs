//! How far each peer is behind this node, and this node behind each.

use std::collections::BTreeMap;

use super::peers::Peer;
use crate::engine::Node;
use crate::model::grant::{Grant, Seat};
use crate::model::id::PublicKey;

impl Node {
    pub(super) fn note_backlog(&mut self, peer: &Grant, backlog: u64) {
        let offset = backlog.cast_signed().wrapping_sub(self.records_for(&peer.seat).cast_signed());
        self.peers.departed.insert(peer.key, offset);
        self.unsaved = true;
    }

    fn records_for(&self, seat: &Seat) -> u64 {
        let streams = self.known.streams.readable_by(seat).into_iter();
        streams.fold(0, |sum, (_, stream)| sum.saturating_add(stream.length()))
    }

    /// For each node that has been a peer, the records held here that it was not known to hold.
    pub fn backlogs(&self) -> BTreeMap<PublicKey, u64> {
        let departed = self.peers.departed.iter().filter_map(|(key, offset)| {
            Some((*key, self.records_for(self.known.members.seat(key)?).saturating_add_signed(*offset)))
        });
        let mut backlogs: BTreeMap<PublicKey, u64> = departed.collect();
        for peer in self.peers.connected.values() {
            match peer.exchange.as_ref().map(|exchange| exchange.backlog(&self.known.streams)) {
                Some(backlog) => backlogs.extend(backlog.map(|backlog| (peer.grant.key, backlog))),
                None => drop(backlogs.remove(&peer.grant.key)),
            }
        }
        backlogs
    }

    /// For each peer that answers, the records that it has announced and that are not here yet.
    pub fn awaited_records(&self) -> BTreeMap<PublicKey, u64> {
        let answering = self.peers.connected.values().filter(|peer| peer.answering);
        let awaited = |peer: &Peer| peer.exchange.as_ref().map_or(0, |it| it.awaited(&self.known));
        answering.map(|peer| (peer.grant.key, awaited(peer))).collect()
    }
}
