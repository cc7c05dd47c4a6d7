//! A node whose folder was set back syncs on every connection by itself, to learn what it has forgotten.

use crate::engine::Node;
use crate::engine::effect::PeerId;
use crate::model::frame::Frame;
use crate::model::id::PublicKey;
use crate::model::stream::Audience;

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

    /// Whether a node that may hold what this one has forgotten writing there has had its say.
    /// A hub is sure after one sync, and so asks this for each site.
    pub(in crate::engine) fn is_refilled(&self, audience: &Audience) -> bool {
        let known = &self.known;
        if known.recovery.set_back_at().is_none() {
            return true;
        }
        let has_more = |key: PublicKey| {
            let connections = self.peers.connected.values().filter(|peer| peer.grant.key == key);
            connections.filter_map(|peer| peer.exchange.as_ref()).any(|it| it.may_bring_more(known))
        };
        let others = known.members.iter().filter(|it| it.grant.key != known.me.key);
        let mut readers = others.filter(|it| it.grant.seat.reads(audience)).peekable();
        readers.peek().is_none() || readers.any(|it| known.recovery.has_heard(it) && !has_more(it.grant.key))
    }

    /// They dial again, and can then believe this node.
    pub(in crate::engine) fn part_from_the_unsure(&mut self) {
        let unsure = self.peers.connected.iter().filter(|(_, peer)| peer.syncing.is_unsure);
        for id in unsure.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.close(id, "this node has caught up after a restore".to_owned());
        }
    }
}
