//! The shape of every stream that this node holds: its incarnations, heads and floors, without the records.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::checkpoint::Verified;
use crate::model::floor::Floor;
use crate::model::grant::Seat;
use crate::model::id::{Hash, Incarnation, PublicKey};
use crate::model::marks::Marks;
use crate::model::record::Record;
use crate::model::stream::{Audience, Location, Position, Span, StreamId};

/// A stream has more than one only while copies of its author prune apart.
const FLOORS_PER_STREAM: usize = 16;

#[derive(Debug, Serialize, Deserialize)]
pub struct Branch {
    pub head: Position,
    pub hash: Hash,
    pub parents: Vec<Position>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Stream {
    /// Those that reach above the floors. Parents come first.
    pub branches: Vec<Branch>,
    /// None replaces another. In the order of their ids.
    pub floors: Vec<Floor>,
    /// The records that this node has let go of. It follows the floors when that is safe.
    pub swept: Marks,
    /// The records that it once let go of, under a floor that is now void.
    revived: Marks,
    /// The records that may be acted on.
    pub cleared: Marks,
    /// It holds a critical record that this version cannot read.
    unreadable: bool,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Rejection {
    #[error("a span does not decompress into records")]
    Malformed,
    #[error("a span's or a floor's signature is not its author's")]
    Forged,
    #[error("a span's author may not write to its audience")]
    NotEntitled,
    #[error("a span does not follow the records that came before")]
    Gap,
    #[error("a span contradicts records that its author signed before")]
    Fork,
    #[error("a span or a floor is further on than any stream can be")]
    TooFar,
}

impl Stream {
    pub fn branch(&self, incarnation: Incarnation) -> Option<&Branch> {
        self.branches.iter().rev().find(|branch| branch.head.incarnation == incarnation)
    }

    pub fn heads(&self) -> impl Iterator<Item = Position> {
        self.branches.iter().map(|branch| branch.head)
    }

    /// The heads that no later incarnation continues, in an order that all holders agree on.
    pub fn tips(&self) -> Vec<(Position, Hash)> {
        let mut tips: BTreeMap<Position, Hash> = self.branches.iter().map(|it| (it.head, it.hash)).collect();
        for parent in self.branches.iter().flat_map(|branch| &branch.parents) {
            tips.remove(parent);
        }
        tips.into_iter().collect()
    }

    /// The count up to which nobody needs this incarnation's records.
    pub fn floor(&self, incarnation: Incarnation) -> u64 {
        self.floors.iter().map(|floor| floor.through.count(incarnation)).max().unwrap_or(0)
    }

    pub fn floor_marks(&self) -> Marks {
        self.floors.iter().flat_map(|floor| floor.through.positions()).collect()
    }

    /// The count up to which this node holds the incarnation's records, or needs none.
    pub fn reach(&self, incarnation: Incarnation) -> u64 {
        self.branch(incarnation).map_or(0, |branch| branch.head.count).max(self.floor(incarnation))
    }

    /// The `reach` of every incarnation.
    pub fn extent(&self) -> Marks {
        let mut all = self.floor_marks();
        all.extend(self.heads());
        all
    }

    /// How many records were ever written to it, so far as this node knows.
    pub fn length(&self) -> u64 {
        self.extent().records()
    }

    fn whole_at(&self) -> impl Iterator<Item = Position> {
        self.floors.iter().flat_map(|floor| floor.whole_at.iter().copied())
    }

    /// Whether all that was written again for the floors has arrived.
    pub fn is_whole(&self) -> bool {
        self.whole_at().all(|position| position.count <= self.reach(position.incarnation))
    }

    fn is_cleared_at(&self, position: Position) -> bool {
        let under_floor = |position: Position| position.count <= self.floor(position.incarnation);
        self.cleared.covers(position)
            || self.swept.covers(position)
            || (under_floor(position) && self.whole_at().all(|it| self.cleared.covers(it) || under_floor(it)))
    }

    pub fn is_whole_and_cleared(&self) -> bool {
        self.is_whole() && self.heads().all(|head| self.is_cleared_at(head))
    }

    /// Whether the floors are ahead of the sweeping, and nothing would be lost by following them.
    pub fn may_be_swept(&self, needs_clearing: bool) -> bool {
        self.floors.iter().any(|floor| !self.swept.includes(&floor.through))
            && self.is_whole()
            && (!needs_clearing || self.whole_at().all(|position| self.is_cleared_at(position)))
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Streams(BTreeMap<StreamId, Stream>);

impl Streams {
    pub fn get(&self, id: &StreamId) -> Option<&Stream> {
        self.0.get(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&StreamId, &Stream)> {
        self.0.iter()
    }

    fn get_or_add(&mut self, id: &StreamId) -> &mut Stream {
        if !self.0.contains_key(id) {
            self.0.insert(id.clone(), Stream::default());
        }
        self.0.get_mut(id).expect("it was added just now")
    }

    pub fn of(&self, audience: Audience) -> impl Iterator<Item = (&StreamId, &Stream)> {
        self.0.range(StreamId::all_for(audience))
    }

    pub(super) fn readable_by(&self, seat: &Seat) -> Vec<(&StreamId, &Stream)> {
        if !seat.reads_only_its_site() {
            return self.0.iter().filter(|(id, _)| seat.reads(&id.audience)).collect();
        }
        let audiences =
            [Audience::Fleet, Audience::Orders(seat.site.clone()), Audience::Reports(seat.site.clone())];
        audiences.into_iter().flat_map(|audience| self.of(audience)).collect()
    }

    /// Every incarnation's head, which is all that two holders need to compare.
    pub fn heads(&self) -> impl Iterator<Item = (&StreamId, Position)> {
        self.0.iter().flat_map(|(id, stream)| stream.heads().map(move |head| (id, head)))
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
        let (mut span, unknown) = (verified.into_span(), Stream::default());
        let (stream, incarnation) = (self.get(&span.stream).unwrap_or(&unknown), span.after.incarnation);
        let reach = stream.reach(incarnation);
        if span.after.count > reach {
            return Err(Rejection::Gap);
        }
        if reach == 0 {
            let Some(Record::Opening(opening)) = span.records.first().and_then(Record::open) else {
                return Err(Rejection::Malformed);
            };
            let grant = opening.credential.verify(fleet).ok_or(Rejection::NotEntitled)?;
            if grant.key != span.stream.author || !grant.seat.writes(&span.stream.audience) {
                return Err(Rejection::NotEntitled);
            }
            let held = |(parent, _): &(Position, Hash)| parent.count <= stream.reach(parent.incarnation);
            let follows = span.previous == Hash::default() && opening.parents.iter().all(held);
            return if follows { Ok(Some(span)) } else { Err(Rejection::Gap) };
        }
        span.skip_to(reach);
        if stream.branch(incarnation).is_some_and(|it| span.after == it.head && span.previous != it.hash) {
            return Err(Rejection::Fork);
        }
        Ok((!span.records.is_empty()).then_some(span))
    }

    /// Whether a genuine floor is news.
    pub(super) fn admit_floor(&self, floor: &Floor) -> Result<bool, Rejection> {
        let held = self.get(&floor.stream).map_or(&[][..], |stream| &stream.floors);
        if held.iter().any(|held| held.replaces(floor)) {
            return Ok(false);
        }
        let beside = held.iter().filter(|held| !floor.replaces(held));
        if beside.count() < FLOORS_PER_STREAM { Ok(true) } else { Err(Rejection::Fork) }
    }

    /// Moves a head past one more record. `parents` counts only for an incarnation's first.
    pub(in crate::engine) fn extend(
        &mut self,
        at: &Location,
        hash: Hash,
        parents: Vec<Position>,
        own_write: bool,
    ) {
        let stream = self.get_or_add(&at.stream);
        if own_write {
            stream.cleared.raise(at.position);
        }
        let incarnation = at.position.incarnation;
        let continues_a_floor = at.position.count > 1;
        match stream.branches.iter_mut().rev().find(|branch| branch.head.incarnation == incarnation) {
            Some(branch) => (branch.head, branch.hash) = (at.position, hash),
            // Its parents are all under the floor, but its children may be here already.
            None if continues_a_floor => {
                stream.branches.insert(0, Branch { head: at.position, hash, parents })
            }
            None => stream.branches.push(Branch { head: at.position, hash, parents }),
        }
    }

    /// The branch that this agent writes stays, whatever a copy of this node has signed.
    pub(in crate::engine) fn raise_floor(&mut self, floor: Floor, writing: Incarnation) {
        let stream = self.get_or_add(&floor.stream);
        stream.branches.retain(|it| it.head.incarnation == writing || !floor.through.covers(it.head));
        stream.floors.retain(|held| !floor.replaces(held));
        stream.floors.push(floor);
        stream.floors.sort_by_key(Floor::id);
    }

    pub(in crate::engine) fn sweep(&mut self, id: &StreamId, through: &Marks) {
        let stream = self.get_or_add(id);
        stream.swept.extend(through.positions());
        stream.cleared = stream.cleared.positions().filter(|it| !through.covers(*it)).collect();
    }

    pub(in crate::engine) fn revive(&mut self, id: &StreamId, through: &Marks) {
        self.get_or_add(id).revived.extend(through.positions());
    }

    pub(in crate::engine) fn is_revived(&self, at: &Location) -> bool {
        self.get(&at.stream).is_some_and(|stream| stream.revived.covers(at.position))
    }

    pub(in crate::engine) fn clear(&mut self, id: &StreamId, through: Position) {
        self.get_or_add(id).cleared.raise(through);
    }

    /// Whether a peer has vouched that nothing it held, such as a cancel, was still to follow this record.
    pub fn is_cleared(&self, at: &Location) -> bool {
        self.get(&at.stream).is_some_and(|stream| stream.is_cleared_at(at.position))
    }

    /// Whether its author has pruned the record, and all that it wrote again in doing so has arrived.
    pub fn is_withdrawn(&self, at: &Location) -> bool {
        let stream = self.get(&at.stream);
        stream.is_some_and(|it| at.position.count <= it.floor(at.position.incarnation) && it.is_whole())
    }

    pub fn is_swept(&self, at: &Location) -> bool {
        self.get(&at.stream).is_some_and(|stream| stream.swept.covers(at.position))
    }

    pub(in crate::engine) fn all_cleared(&self, audience: Audience) -> bool {
        self.of(audience).all(|(_, stream)| stream.is_whole_and_cleared())
    }

    /// Whether the stream is whole and readable, so far as this node can tell.
    pub(in crate::engine) fn is_sound(&self, id: &StreamId) -> bool {
        self.get(id).is_none_or(|stream| !stream.unreadable && stream.is_whole_and_cleared())
    }

    pub(in crate::engine) fn mark_unreadable(&mut self, id: &StreamId) {
        self.get_or_add(id).unreadable = true;
    }

    pub(in crate::engine) fn is_unreadable(&self, id: &StreamId) -> bool {
        self.get(id).is_some_and(|stream| stream.unreadable)
    }

    pub(in crate::engine) fn unreadable(&self) -> impl Iterator<Item = &StreamId> {
        self.0.iter().filter(|(_, stream)| stream.unreadable).map(|(id, _)| id)
    }
}
