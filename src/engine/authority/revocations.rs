//! What the revocations say together: who is barred, and how much of what they signed still counts.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::grant::Grant;
use crate::model::id::{Hash, PublicKey};
use crate::model::revocation::{Kept, Revocation, Tag};
use crate::model::stream::Location;
use crate::model::user::User;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Revocations {
    /// By the key that each revokes, and with where it was written.
    filed: BTreeMap<PublicKey, Vec<(Revocation, Location)>>,
    /// Branches that reach a listed head by other records than the revoker held.
    forged: BTreeSet<Tag>,
}

impl Revocations {
    pub(super) fn keys(&self) -> impl Iterator<Item = &PublicKey> {
        self.filed.keys()
    }

    /// Whether the key is revoked, given that it is no hub's.
    pub fn names(&self, key: &PublicKey) -> bool {
        self.filed.contains_key(key)
    }

    fn of(&self, key: &PublicKey, is_hub: bool) -> impl Iterator<Item = &Revocation> {
        let filed = self.filed.get(key).into_iter().flatten().map(|(revocation, _)| revocation);
        filed.filter(move |revocation| !is_hub || revocation.signature.is_some())
    }

    fn against(&self, grant: &Grant) -> impl Iterator<Item = &Revocation> {
        self.of(&grant.key, grant.seat.is_hub())
    }

    fn is_unlisted(&self, issuer: &PublicKey, grant: &impl Serialize) -> bool {
        self.of(issuer, true).any(|revocation| {
            let tag = Tag::of_grant(grant);
            revocation.tags.contains(&tag) && !revocation.kept.contains_key(&tag)
        })
    }

    /// Whether a revoked hub signed it, unknown to the revoker.
    pub fn disowns(&self, grant: &Grant) -> bool {
        !grant.seat.is_hub() && self.is_unlisted(&grant.issuer, grant)
    }

    /// Like `bars`.
    pub fn bars_user(&self, user: &User) -> bool {
        self.names(&user.person.key) || self.is_unlisted(&user.issuer, user)
    }

    /// Whether whoever shows this grant gets nothing.
    pub fn bars(&self, grant: &Grant) -> bool {
        self.against(grant).next().is_some() || self.disowns(grant)
    }

    /// How much counts of one of this author's branches.
    pub(super) fn kept(&self, author: &Grant, branch: Tag) -> Kept {
        if self.forged.contains(&branch) || self.disowns(author) {
            return Kept::default();
        }
        let speaking = self.against(author).filter(|revocation| revocation.tags.contains(&branch));
        let listed = speaking.map(|revocation| revocation.kept.get(&branch).copied().unwrap_or_default());
        listed.fold(Kept { pruned: u64::MAX, head: u64::MAX, hash: None }, |all, one| Kept {
            pruned: all.pruned.min(one.pruned),
            ..std::cmp::min_by_key(all, one, |kept| kept.head)
        })
    }

    /// Each of this author's branches that a revocation lists.
    pub(super) fn listed(&self, author: &Grant) -> impl Iterator<Item = Tag> {
        self.against(author).flat_map(|revocation| revocation.kept.keys().copied())
    }

    pub(in crate::engine) fn is_merely_dead(&self, author: &Grant) -> bool {
        !self.disowns(author) && self.against(author).all(|revocation| revocation.dead)
    }

    pub(super) fn has(&self, revocation: &Revocation) -> bool {
        self.of(&revocation.key, false).any(|filed| filed == revocation)
    }

    pub(super) fn file(&mut self, revocation: Revocation, at: Location) {
        self.filed.entry(revocation.key).or_default().push((revocation, at));
    }

    pub(super) fn note_forged(&mut self, branch: Tag) {
        self.forged.insert(branch);
    }

    /// Without those that a hub wrote too late to count. A stolen hub's revocations so end with its own.
    pub(super) fn standing(&self, counts: impl Fn(&Location) -> bool) -> Self {
        let mut standing = self.clone();
        standing.filed.retain(|_, filed| {
            filed.retain(|(revocation, at)| revocation.signature.is_some() || counts(at));
            !filed.is_empty()
        });
        standing
    }
}

impl Kept {
    /// Whether the chain has another hash at the head.
    pub(super) fn contradicts(&self, count: u64, hash: &Hash) -> bool {
        count == self.head && self.hash.is_some_and(|listed| listed != hash.prefix())
    }
}
