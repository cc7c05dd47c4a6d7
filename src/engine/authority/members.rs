//! The nodes that this one knows, those that are revoked too, and who has replaced whom.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Revocations;
use crate::model::grant::{Grant, Seat};
use crate::model::id::PublicKey;
use crate::model::name::Name;
use crate::model::record::Presence;
use crate::model::time::WallTime;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    pub grant: Grant,
    pub presence: Presence,
    /// By our clock: when it was last connected, or when a record of its last arrived.
    pub heard: Option<WallTime>,
    /// Or a revoked hub made its grant too late.
    pub revoked: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Members {
    by_key: BTreeMap<PublicKey, Member>,
    /// Those that are not revoked. Should two hubs grant one name at the same time, the lowest key has it.
    by_name: BTreeMap<Name, PublicKey>,
    /// By the node that each replaces.
    heirs: BTreeMap<PublicKey, PublicKey>,
    pub(super) revocations: Arc<Revocations>,
    pub(super) revision: u64,
}

impl Members {
    /// It rises with each new member, presence or revocation.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn revocations(&self) -> &Arc<Revocations> {
        &self.revocations
    }

    /// For any key, a member's or not.
    pub fn is_revoked(&self, key: &PublicKey) -> bool {
        self.get(key).map_or_else(|| self.revocations.names(key), |member| member.revoked)
    }

    /// One that is revoked too.
    pub fn get(&self, key: &PublicKey) -> Option<&Member> {
        self.by_key.get(key)
    }

    pub fn seat(&self, key: &PublicKey) -> Option<&Seat> {
        self.get(key).map(|member| &member.grant.seat)
    }

    /// Never one that is revoked.
    pub fn named(&self, name: &str) -> Option<&Member> {
        self.get(self.by_name.get(name)?)
    }

    /// Those that are not revoked, in the order of their names.
    pub fn iter(&self) -> impl Iterator<Item = &Member> {
        self.by_name.values().filter_map(|key| self.get(key))
    }

    /// All that have ever had a grant.
    pub fn ever(&self) -> impl Iterator<Item = &Member> {
        self.by_key.values()
    }

    /// Those that were members until they were revoked.
    pub fn retired(&self) -> impl Iterator<Item = &Member> {
        let named = self.revocations.keys().filter_map(|key| self.get(key));
        named.filter(|member| member.revoked && !self.revocations.disowns(&member.grant))
    }

    /// Members whose name another key has.
    pub fn shadowed(&self) -> impl Iterator<Item = &Member> {
        self.ever().filter(|it| !it.revoked && self.by_name.get(&it.grant.seat.name) != Some(&it.grant.key))
    }

    /// The node, and each that replaced the one before.
    fn line(&self, key: PublicKey) -> impl Iterator<Item = PublicKey> {
        std::iter::successors(Some(key), |key| self.heirs.get(key).copied()).take(self.heirs.len() + 1)
    }

    /// The node that stands in this one's place now, which is itself unless it has been replaced.
    pub fn successor(&self, key: PublicKey) -> PublicKey {
        self.line(key).last().unwrap_or(key)
    }

    /// The nodes in whose place this one stands, the latest first.
    pub fn predecessors(&self, key: PublicKey) -> impl Iterator<Item = PublicKey> {
        let before = |key: &PublicKey| self.seat(key)?.replaces.filter(|it| self.heirs.get(it) == Some(key));
        std::iter::successors(before(&key), before).take(self.heirs.len())
    }

    /// The node of this name; or, if that is revoked, the last to stand in its place.
    pub fn last_named(&self, name: &str) -> Option<&Member> {
        let once = || self.retired().find(|member| member.grant.seat.name.as_str() == name);
        self.named(name).or_else(|| self.get(&self.successor(once()?.grant.key)))
    }

    /// The names of replaced nodes, each with the name of the node in its place.
    pub fn aliases(&self) -> BTreeMap<Name, Name> {
        let alias = |key: &PublicKey| {
            let (old, heir) = (&self.seat(key)?.name, self.get(&self.successor(*key))?);
            (self.named(old.as_str()).is_none() && heir.grant.seat.name != *old)
                .then(|| (old.clone(), heir.grant.seat.name.clone()))
        };
        self.heirs.keys().filter_map(alias).collect()
    }

    /// Whether it was news.
    pub(in crate::engine) fn admit(&mut self, grant: Grant) -> bool {
        let revocations = &self.revocations;
        let known = self.get(&grant.key).map(|member| &member.grant);
        if known.is_some_and(|known| !revocations.disowns(known) || revocations.disowns(&grant)) {
            return false;
        }
        let (key, name, revoked) = (grant.key, grant.seat.name.clone(), revocations.bars(&grant));
        let plain = !revoked && grant.seat.replaces.is_none();
        self.by_key.insert(key, Member { grant, presence: Presence::default(), heard: None, revoked });
        if plain {
            self.revision += 1;
            self.give_name(name, key);
        } else {
            self.review();
        }
        true
    }

    fn give_name(&mut self, name: Name, key: PublicKey) {
        let holder = self.by_name.entry(name).or_insert(key);
        *holder = key.min(*holder);
    }

    /// Derives all that follows from the revocations again.
    pub(super) fn review(&mut self) {
        self.revision += 1;
        for member in self.by_key.values_mut() {
            member.revoked = self.revocations.bars(&member.grant);
        }
        self.by_name.clear();
        let standing =
            self.ever().filter(|it| !it.revoked).map(|it| (it.grant.seat.name.clone(), it.grant.key));
        for (name, key) in standing.collect::<Vec<_>>() {
            self.give_name(name, key);
        }
        let inherits = |heir: &Member| {
            let (seat, former) = (&heir.grant.seat, self.get(&heir.grant.seat.replaces?)?);
            let alike = former.grant.seat.site == seat.site && former.grant.seat.role == seat.role;
            (former.revoked && alike && !self.revocations.disowns(&heir.grant)).then_some((
                heir.revoked,
                heir.grant.key,
                former.grant.key,
            ))
        };
        // Of two that replace one node, the last in this order has its place.
        let mut heirs: Vec<_> = self.ever().filter_map(inherits).collect();
        heirs.sort_by(|a, b| b.cmp(a));
        self.heirs = heirs.into_iter().map(|(_, heir, former)| (former, heir)).collect();
    }

    pub(in crate::engine) fn note_presence(&mut self, key: &PublicKey, presence: Presence) {
        if let Some(member) = self.by_key.get_mut(key).filter(|member| member.presence < presence) {
            member.presence = presence;
            self.revision += 1;
        }
    }

    pub(in crate::engine) fn note_heard(&mut self, key: &PublicKey, at: WallTime) {
        if let Some(member) = self.by_key.get_mut(key) {
            member.heard = Some(at);
        }
    }
}
