//! The shape of every stream that this node holds: its incarnations and their heads, without the records.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::checkpoint::Verified;
use crate::model::grant::Seat;
use crate::model::id::{Hash, Incarnation, PublicKey};
use crate::model::record::Record;
use crate::model::stream::{Audience, Position, Span, StreamId};

/// Where a record is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Location {
    pub stream: StreamId,
    pub position: Position,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Branch {
    pub head: Position,
    pub hash: Hash,
    pub parents: Vec<Position>,
    /// The records up to here may be acted on.
    pub cleared: u64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Stream {
    /// Parents come first.
    pub branches: Vec<Branch>,
    /// It holds a critical record that this version cannot read.
    unreadable: bool,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Rejection {
    #[error("a span does not decompress into records")]
    Malformed,
    #[error("a span's signature is not its author's")]
    Forged,
    #[error("a span's author may not write to its audience")]
    NotEntitled,
    #[error("a span does not follow the records that came before")]
    Gap,
    #[error("a span contradicts records that its author signed before")]
    Fork,
}

impl Stream {
    pub fn branch(&self, incarnation: Incarnation) -> Option<&Branch> {
        self.branches.iter().rev().find(|branch| branch.head.incarnation == incarnation)
    }

    fn branch_mut(&mut self, incarnation: Incarnation) -> Option<&mut Branch> {
        self.branches.iter_mut().rev().find(|branch| branch.head.incarnation == incarnation)
    }

    /// The heads that no later incarnation continues, in an order that all holders agree on.
    pub fn tips(&self) -> Vec<(Position, Hash)> {
        let mut tips: BTreeMap<Position, Hash> = BTreeMap::new();
        for branch in &self.branches {
            for parent in &branch.parents {
                tips.remove(parent);
            }
            tips.insert(branch.head, branch.hash);
        }
        tips.into_iter().collect()
    }

    fn is_cleared(&self) -> bool {
        self.branches.iter().all(|branch| branch.cleared >= branch.head.count)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Streams(BTreeMap<StreamId, Stream>);

impl Streams {
    pub(super) fn get(&self, id: &StreamId) -> Option<&Stream> {
        self.0.get(id)
    }

    fn of(&self, audience: Audience) -> impl Iterator<Item = (&StreamId, &Stream)> {
        let bound = |byte| StreamId { audience: audience.clone(), author: PublicKey([byte; 32]) };
        self.0.range(bound(0)..=bound(u8::MAX))
    }

    pub(super) fn readable_by(&self, seat: &Seat) -> Vec<(&StreamId, &Stream)> {
        if seat.is_hub() || !seat.carries.is_empty() {
            return self.0.iter().filter(|(id, _)| seat.reads(&id.audience)).collect();
        }
        let audiences =
            [Audience::Fleet, Audience::Orders(seat.site.clone()), Audience::Reports(seat.site.clone())];
        audiences.into_iter().flat_map(|audience| self.of(audience)).collect()
    }

    /// Every incarnation's head, which is all that two holders need to compare.
    pub fn heads(&self) -> impl Iterator<Item = (&StreamId, Position)> {
        self.0.iter().flat_map(|(id, stream)| stream.branches.iter().map(move |branch| (id, branch.head)))
    }

    pub(in crate::engine) fn head(
        &self,
        id: &StreamId,
        incarnation: Incarnation,
    ) -> Option<(Position, Hash)> {
        self.get(id)?.branch(incarnation).map(|branch| (branch.head, branch.hash))
    }

    pub(in crate::engine) fn tips(&self, id: &StreamId) -> Vec<(Position, Hash)> {
        self.get(id).map(Stream::tips).unwrap_or_default()
    }

    /// Checks contiguity and the author's right to the audience, and returns the part that is new.
    pub(super) fn admit(&self, verified: Verified, fleet: &PublicKey) -> Result<Option<Span>, Rejection> {
        let mut span = verified.into_span();
        let held = |incarnation| self.head(&span.stream, incarnation);
        let Some((head, hash)) = held(span.after.incarnation) else {
            if span.after.count > 0 || span.previous != Hash::default() {
                return Err(Rejection::Gap);
            }
            let Some(Record::Opening(opening)) = span.records.first().and_then(Record::open) else {
                return Err(Rejection::Malformed);
            };
            let grant = opening.credential.verify(fleet).ok_or(Rejection::NotEntitled)?;
            if grant.key != span.stream.author || !grant.seat.writes(&span.stream.audience) {
                return Err(Rejection::NotEntitled);
            }
            let follows = |(parent, _): &(Position, Hash)| {
                held(parent.incarnation).is_some_and(|(head, _)| head >= *parent)
            };
            return if opening.parents.iter().all(follows) { Ok(Some(span)) } else { Err(Rejection::Gap) };
        };
        if span.after > head {
            return Err(Rejection::Gap);
        }
        span.skip_to(head.count);
        if span.after == head && span.previous != hash {
            return Err(Rejection::Fork);
        }
        Ok((!span.records.is_empty()).then_some(span))
    }

    /// Moves a head past one more record. `parents` counts only for an incarnation's first.
    pub(in crate::engine) fn extend(
        &mut self,
        at: &Location,
        hash: Hash,
        parents: Vec<Position>,
        own_write: bool,
    ) {
        let stream = match self.0.get_mut(&at.stream) {
            Some(stream) => stream,
            None => self.0.entry(at.stream.clone()).or_default(),
        };
        let cleared = if own_write { at.position.count } else { 0 };
        match stream.branch_mut(at.position.incarnation) {
            Some(branch) => {
                (branch.head, branch.hash, branch.cleared) = (at.position, hash, branch.cleared.max(cleared))
            }
            None => stream.branches.push(Branch { head: at.position, hash, parents, cleared }),
        }
    }

    pub(in crate::engine) fn clear(&mut self, id: &StreamId, through: Position) {
        if let Some(branch) = self.0.get_mut(id).and_then(|stream| stream.branch_mut(through.incarnation)) {
            branch.cleared = branch.cleared.max(through.count);
        }
    }

    /// Whether a peer has vouched that nothing it held, such as a cancel, was still to follow this record.
    pub fn is_cleared(&self, at: &Location) -> bool {
        let branch = self.get(&at.stream).and_then(|stream| stream.branch(at.position.incarnation));
        branch.is_some_and(|branch| branch.cleared >= at.position.count)
    }

    pub(in crate::engine) fn all_cleared(&self, audience: Audience) -> bool {
        self.of(audience).all(|(_, stream)| stream.is_cleared())
    }

    /// Whether the stream is whole and readable, so far as this node can tell.
    pub(in crate::engine) fn is_sound(&self, id: &StreamId) -> bool {
        self.get(id).is_none_or(|stream| !stream.unreadable && stream.is_cleared())
    }

    pub(in crate::engine) fn mark_unreadable(&mut self, id: &StreamId) {
        self.0.entry(id.clone()).or_default().unreadable = true;
    }

    pub(in crate::engine) fn is_unreadable(&self, id: &StreamId) -> bool {
        self.get(id).is_some_and(|stream| stream.unreadable)
    }

    pub(in crate::engine) fn unreadable(&self) -> impl Iterator<Item = &StreamId> {
        self.0.iter().filter(|(_, stream)| stream.unreadable).map(|(id, _)| id)
    }
}
