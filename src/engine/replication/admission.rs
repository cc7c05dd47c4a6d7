//! Taking in spans, floors and clearances, whether a connection or a bundle brought them.

use super::checkpoint::Verified;
use super::streams::Rejection;
use crate::engine::Node;
use crate::engine::effect::PeerId;
use crate::model::entry::{Entry, Note};
use crate::model::floor::Floor;
use crate::model::frame::Holding;
use crate::model::grant::{Grant, Seat};
use crate::model::stream::{Location, Position, StreamId};

fn check_counts(positions: impl IntoIterator<Item = Position>) -> Result<(), Rejection> {
    positions.into_iter().all(|it| it.count <= Position::LAST_COUNT).then_some(()).ok_or(Rejection::TooFar)
}

impl Node {
    fn check_carrier(&self, carrier: &Grant, stream: &StreamId) -> Result<(), Rejection> {
        let entitled = carrier.seat.reads(&stream.audience) && self.known.me.seat.reads(&stream.audience);
        let barred = self.known.members.revocations().bars(carrier);
        if entitled && !barred { Ok(()) } else { Err(Rejection::NotEntitled) }
    }

    /// Admits a span by whatever path it came. Returns how many of its records were news.
    pub(super) fn take_span(&mut self, carrier: &Grant, verified: Verified) -> Result<usize, Rejection> {
        let (stream, end) = verified.end();
        self.check_carrier(carrier, &stream)?;
        check_counts([end])?;
        let span = match self.known.streams.admit(verified, &self.identity.fleet) {
            Ok(Some(span)) => span,
            Ok(None) => return Ok(0),
            // The carrier follows a floor that it has yet to learn is void.
            Err(Rejection::Gap) if self.known.members.is_revoked(&stream.author) => return Ok(0),
            Err(rejection) => return Err(rejection),
        };
        let records = span.records.len();
        self.enter(Entry::Span(span));
        Ok(records)
    }

    pub(super) fn take_floor(&mut self, carrier: &Grant, floor: Floor) -> Result<(), Rejection> {
        self.check_carrier(carrier, &floor.stream)?;
        check_counts(floor.through.positions().chain(floor.whole_at.iter().copied()))?;
        if self.known.honours(&floor) && self.known.streams.admit_floor(&floor)? {
            if !floor.is_genuine(&self.identity.fleet) {
                return Err(Rejection::Forged);
            }
            self.enter(Entry::Floor(Box::new(floor)));
        }
        Ok(())
    }

    /// Returns what was news.
    pub(super) fn take_cleared(&mut self, voucher: &Seat, holdings: Vec<Holding>) -> Vec<Location> {
        let mut news = Vec::new();
        for Holding { stream, positions } in
            holdings.into_iter().filter(|it| voucher.reads(&it.stream.audience))
        {
            for position in positions {
                let Some((head, _)) = self.known.streams.head(&stream, position.incarnation) else {
                    continue;
                };
                let at = Location { stream: stream.clone(), position: position.min(head) };
                if !self.known.streams.is_cleared(&at) {
                    self.note(Note::Cleared { stream: stream.clone(), through: at.position });
                    news.push(at);
                }
            }
        }
        news
    }

    pub fn handle_span(&mut self, id: PeerId, verified: Verified) {
        let Some(grant) = self.peers.stir(id).map(|peer| peer.grant.clone()) else { return };
        let (stream, end) = verified.end();
        match (self.take_span(&grant, verified), self.peers.exchange(id)) {
            (Ok(_), Some(exchange)) => {
                exchange.handle_holds(&stream, end);
                if stream.author == grant.key {
                    exchange.skip_vouching(&stream, end);
                }
            }
            (Ok(_), None) => {}
            (Err(rejection), _) => self.reject(id, stream, &rejection),
        }
    }

    pub(super) fn handle_floor(&mut self, id: PeerId, floor: Floor) {
        let Some(grant) = self.peers.stir(id).map(|peer| peer.grant.clone()) else { return };
        match (self.take_floor(&grant, floor.clone()), self.peers.exchange(id)) {
            (Ok(()), Some(exchange)) => exchange.handle_holds_floor(&floor),
            (Ok(()), None) => {}
            (Err(rejection), _) => self.reject(id, floor.stream, &rejection),
        }
    }

    pub(super) fn handle_cleared(&mut self, id: PeerId, holdings: Vec<Holding>) {
        let Some(seat) = self.peers.stir(id).map(|peer| peer.grant.seat.clone()) else { return };
        for Location { stream, position } in self.take_cleared(&seat, holdings) {
            // It vouches for our own records whether or not they are cleared to it.
            if let Some(exchange) = self.peers.exchange(id).filter(|_| stream.author != self.known.me.key) {
                exchange.skip_vouching(&stream, position);
            }
        }
    }

    fn reject(&mut self, id: PeerId, stream: StreamId, rejection: &Rejection) {
        let Some(peer) = self.peers.connected.get_mut(&id) else { return };
        // Closing on a fork would only bring the same span again, and shut out every other stream.
        if *rejection == Rejection::Fork || peer.forked.contains(&stream) {
            peer.forked.insert(stream);
        } else {
            self.close(id, rejection.to_string());
        }
    }
}
