//! A node whose folder was set back syncs on every connection by itself, to learn what it has forgotten.

use crate::engine::Node;
use crate::engine::effect::PeerId;
use crate::model::frame::Frame;

/// Below those of the driver.
pub(super) const REFILL_TICKET: u64 = 0;

impl Node {
    pub(super) fn begin_refill(&mut self, id: PeerId) {
        if self.known.recovery.is_unsure() {
            self.send(id, Frame::Unsure);
            self.handle_sync(id, REFILL_TICKET);
        }
    }

    /// For each that has ended: whether that peer can be believed about this node's reports.
    pub(in crate::engine) fn refills(&self) -> Vec<bool> {
        let audience = self.known.own_reports().audience;
        let ended = self.peers.connected.values().filter(|peer| peer.syncing.refilled);
        ended.map(|peer| !peer.syncing.is_unsure && peer.grant.seat.reads(&audience)).collect()
    }

    /// They dial again, and can then believe this node.
    pub(in crate::engine) fn part_from_the_unsure(&mut self) {
        let unsure = self.peers.connected.iter().filter(|(_, peer)| peer.syncing.is_unsure);
        for id in unsure.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.close(id, "this node has caught up after a restore".to_owned());
        }
    }
}
