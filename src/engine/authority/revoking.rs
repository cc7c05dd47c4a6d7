//! Writing a revocation, and what one does to the records of its key.
//!
//! A void record stays in its chain and is relayed like any other, but it is not folded.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::engine::replication::Stream;
use crate::engine::{Known, Node, Refusal};
use crate::model::entry::Note;
use crate::model::floor::Floor;
use crate::model::grant::Grant;
use crate::model::id::{Hash, Incarnation, PublicKey};
use crate::model::marks::Marks;
use crate::model::name::Name;
use crate::model::record::Record;
use crate::model::revocation::{Kept, Revocation, Tag};
use crate::model::stream::{Audience, Location, Position, Span, StreamId};
use crate::model::work::Phase;

/// Why its connections are closed.
pub const REVOKED: &str = "the key has been revoked";

impl Known {
    /// A node never voids its own records, or it would write each of them again and again.
    fn revoked_author(&self, key: &PublicKey) -> Option<&Grant> {
        self.members.get(key).filter(|it| it.revoked && *key != self.me.key).map(|member| &member.grant)
    }

    /// `None` if all of it counts.
    fn kept(&self, stream: &StreamId, incarnation: Incarnation) -> Option<Kept> {
        let author = self.revoked_author(&stream.author)?;
        Some(self.members.revocations.kept(author, Tag::of_branch(stream, incarnation)))
    }

    /// Whether no revocation has made the record there void.
    pub fn counts(&self, stream: &StreamId, position: Position) -> bool {
        self.kept(stream, position.incarnation).is_none_or(|kept| position.count <= kept.head)
    }

    /// Whether a holder may do without these records.
    pub(in crate::engine) fn may_drop(&self, stream: &StreamId, through: &Marks) -> bool {
        through
            .positions()
            .all(|it| self.kept(stream, it.incarnation).is_none_or(|kept| it.count <= kept.pruned))
    }

    pub(in crate::engine) fn honours(&self, Floor { stream, through, whole_at, .. }: &Floor) -> bool {
        self.may_drop(stream, through) && whole_at.iter().all(|position| self.counts(stream, *position))
    }

    /// Whether the span is in the journal after a gap, which a compaction left under a floor that is now void.
    pub(in crate::engine) fn is_stranded(&self, span: &Span) -> bool {
        let reached = |position: Position| {
            let reach = self.streams.get(&span.stream).map_or(0, |it| it.reach(position.incarnation));
            position.count <= reach || self.may_drop(&span.stream, &Marks::from_iter([position]))
        };
        self.revoked_author(&span.stream.author).is_some()
            && match span.records.first().and_then(Record::open) {
                Some(Record::Opening(opening)) => !opening.parents.iter().all(|(it, _)| reached(*it)),
                _ => !reached(span.after),
            }
    }

    fn streams_of(&self, author: PublicKey) -> impl Iterator<Item = (&StreamId, &Stream)> {
        self.streams.iter().filter(move |(id, _)| id.author == author)
    }

    pub(super) fn has_void_floor(&self, id: &StreamId, stream: &Stream) -> bool {
        !stream.floors.iter().all(|floor| self.honours(floor)) || !self.may_drop(id, &stream.swept)
    }

    fn has_void(&self, id: &StreamId, stream: &Stream) -> bool {
        let is_void = |head: Position, hash: &Hash| {
            self.kept(id, head.incarnation)
                .is_some_and(|kept| head.count > kept.head || kept.contradicts(head.count, hash))
        };
        self.has_void_floor(id, stream) || stream.branches.iter().any(|it| is_void(it.head, &it.hash))
    }

    /// Whether this node holds all that counts of the nodes that it replaces, and so knows what they have done.
    pub(in crate::engine) fn has_inherited(&self) -> bool {
        let holds_all_of = |former: &Grant| {
            let reaches = self.streams_of(former.key).flat_map(|(id, stream)| {
                Vec::from_iter(
                    stream.extent().positions().map(|it| (Tag::of_branch(id, it.incarnation), it.count)),
                )
            });
            let (reaches, revocations) = (reaches.collect::<BTreeMap<_, _>>(), &self.members.revocations);
            revocations.listed(former).all(|tag| {
                let kept = revocations.kept(former, tag);
                kept.head <= kept.pruned.max(reaches.get(&tag).copied().unwrap_or(0))
            })
        };
        let known = self.members.predecessors(self.me.key).filter_map(|key| self.revoked_author(&key));
        let formers: Vec<&Grant> = known.collect();
        formers.last().copied().unwrap_or(&self.me).seat.replaces.is_none()
            && formers.into_iter().all(holds_all_of)
    }
}

impl Node {
    /// Returns the revoked node's grant.
    pub fn handle_revoke(&mut self, name: &Name) -> Result<Grant, Refusal> {
        let members = &self.known.members;
        let retired = members.retired().filter(|member| member.grant.seat.name == *name);
        let found = members
            .named(name.as_str())
            .or_else(|| retired.max_by_key(|member| members.successor(member.grant.key) == member.grant.key));
        let unknown = || {
            let nodes = members.iter().map(|member| member.grant.seat.name.as_str());
            let names = nodes.chain(self.known.users.iter().map(|(user, _)| user.person.name.as_str()));
            Refusal::unknown(
                "node or user",
                name.as_str(),
                names,
                "`outstation nodes` and `user list` list them",
            )
        };
        let grant = found.map(|member| member.grant.clone()).ok_or_else(unknown)?;
        self.check_may_revoke(&grant)?;
        self.retire(&grant, false);
        Ok(grant)
    }

    pub(super) fn unknown_node(&self, name: &Name) -> Refusal {
        let names = self.known.members.iter().map(|member| member.grant.seat.name.as_str());
        Refusal::unknown("node", name.as_str(), names, "`outstation nodes` lists them")
    }

    pub(super) fn check_may_revoke(&self, grant: &Grant) -> Result<(), Refusal> {
        if grant.key == self.known.me.key {
            return Err(Refusal::new("a node cannot revoke itself"));
        }
        self.check_governs(grant.seat.role, "revoke")?;
        if self.known.recovery.is_unsure() {
            let message =
                "this hub's data is an old copy, and a revocation would void all that it has yet to get back";
            return Err(
                Refusal::new(message).hint("run `outstation sync` first, or else `outstation trust-data`")
            );
        }
        Ok(())
    }

    pub(super) fn retire(&mut self, grant: &Grant, dead: bool) {
        let members = &self.known.members;
        let again = members.is_revoked(&grant.key);
        if !again || (!dead && members.revocations.is_merely_dead(grant)) {
            self.revoke(grant.key, dead);
        }
        if !again {
            self.refound_without(&grant.seat);
        }
    }

    /// For any key. All that this node holds of it goes on counting, and nothing else does.
    pub(in crate::engine) fn revoke(&mut self, key: PublicKey, dead: bool) {
        let (known, mut kept, mut heads) = (&self.known, BTreeMap::new(), Vec::new());
        for (id, stream) in known.streams_of(key) {
            heads.extend(stream.heads().map(|head| (id.clone(), head)));
            kept.extend(stream.extent().positions().map(|Position { incarnation: it, count: head }| {
                let hash = stream.branch(it).map(|branch| branch.hash.prefix());
                (Tag::of_branch(id, it), Kept { pruned: stream.floor(it), head, hash })
            }));
        }
        let granted = known.members.ever().map(|member| &member.grant).filter(|grant| grant.issuer == key);
        kept.extend(granted.map(|grant| (Tag::of_grant(grant), Kept::default())));
        let users = known.users.iter().map(|(user, _)| user).filter(|user| user.issuer == key);
        kept.extend(users.map(|user| (Tag::of_grant(user), Kept::default())));
        let is_hub = known.members.seat(&key).is_some_and(|seat| seat.is_hub());
        for part in Revocation::parts(key, dead, kept) {
            let part = match self.identity.root.as_ref().filter(|_| is_hub) {
                Some(root) => part.signed_by(root),
                None => part,
            };
            self.write(Audience::Fleet, Record::Revoked(Box::new(part)));
        }
        // Nothing that counts can follow them.
        self.clear_all(heads);
    }

    pub(in crate::engine) fn clear_all(&mut self, heads: Vec<(StreamId, Position)>) {
        for (stream, position) in heads {
            let at = Location { stream, position };
            if !self.known.streams.is_cleared(&at) {
                self.note(Note::Cleared { stream: at.stream, through: at.position });
            }
        }
    }

    pub(in crate::engine) fn fold_revocation(&mut self, revocation: Revocation, at: &Location) {
        let members = &mut self.known.members;
        if members.revocations.has(&revocation) || !revocation.is_genuine(&self.identity.fleet) {
            return;
        }
        let key = revocation.key;
        Arc::make_mut(&mut members.revocations).file(revocation, at.clone());
        members.review();
        let known = &self.known;
        let concerns = |id: &StreamId| {
            known.revoked_author(&id.author).is_some_and(|it| it.key == key || it.issuer == key)
        };
        self.refolding.due |=
            known.streams.iter().any(|(id, stream)| concerns(id) && known.has_void(id, stream));
        self.note_members_changed(true);
        self.known.secrets.review_all();
        self.refolding.revoked_news = true;
    }

    /// Whether the record, with which the chain has this hash, is to be folded.
    pub(in crate::engine) fn weigh(&mut self, at: &Location, hash: &Hash, record: Option<&Record>) -> bool {
        let Location { stream, position } = at;
        let Some(kept) = self.known.kept(stream, position.incarnation) else { return true };
        self.refolding.revoked_news = true;
        let members = &mut self.known.members;
        if kept.contradicts(position.count, hash) {
            Arc::make_mut(&mut members.revocations).note_forged(Tag::of_branch(stream, position.incarnation));
            self.refolding.due = true;
        }
        let is_dead =
            || members.get(&stream.author).is_some_and(|it| members.revocations.is_merely_dead(&it.grant));
        position.count <= kept.head
            || matches!(record, Some(Record::Progress(it)) if it.status.phase == Phase::Completed && is_dead())
    }

    pub(in crate::engine) fn poll_revocations(&mut self) {
        if !std::mem::take(&mut self.refolding.revoked_news) {
            return;
        }
        self.close_barred();
        self.runs.reconsider_all();
        // No peer may ever vouch for the void end of a branch, and nothing must wait for that.
        let known = &self.known;
        let void_ends = known.streams.heads().filter(|(id, head)| {
            known.kept(id, head.incarnation).is_some_and(|kept| {
                let position = Position { count: kept.head, ..*head };
                known.streams.is_cleared(&Location { stream: (*id).clone(), position })
            })
        });
        self.clear_all(void_ends.map(|(id, head)| (id.clone(), head)).collect());
    }
}
