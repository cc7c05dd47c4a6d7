//! Who is in the fleet, and how a node gets in.

mod invitations;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::invitations::Invitations;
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
}

#[derive(Default, Serialize, Deserialize)]
pub struct Members {
    by_key: BTreeMap<PublicKey, Member>,
    /// Should two hubs grant one name at the same time, the lowest key has it.
    by_name: BTreeMap<Name, PublicKey>,
    revision: u64,
}

impl Members {
    /// It rises with each new member or presence.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn get(&self, key: &PublicKey) -> Option<&Member> {
        self.by_key.get(key)
    }

    pub fn seat(&self, key: &PublicKey) -> Option<&Seat> {
        self.get(key).map(|member| &member.grant.seat)
    }

    pub fn named(&self, name: &str) -> Option<&Member> {
        self.get(self.by_name.get(name)?)
    }

    /// In the order of their names.
    pub fn iter(&self) -> impl Iterator<Item = &Member> {
        self.by_name.values().filter_map(|key| self.get(key))
    }

    /// Members whose name another key has.
    pub fn shadowed(&self) -> impl Iterator<Item = &Member> {
        self.by_key
            .values()
            .filter(|member| self.by_name.get(&member.grant.seat.name) != Some(&member.grant.key))
    }

    /// Whether it was news.
    pub(super) fn admit(&mut self, grant: Grant) -> bool {
        if self.by_key.contains_key(&grant.key) {
            return false;
        }
        self.revision += 1;
        let holder = self.by_name.entry(grant.seat.name.clone()).or_insert(grant.key);
        *holder = grant.key.min(*holder);
        self.by_key.insert(grant.key, Member { grant, presence: Presence::default(), heard: None });
        true
    }

    pub(super) fn note_presence(&mut self, key: &PublicKey, presence: Presence) {
        if let Some(member) = self.by_key.get_mut(key).filter(|member| member.presence < presence) {
            member.presence = presence;
            self.revision += 1;
        }
    }

    pub(super) fn note_heard(&mut self, key: &PublicKey, at: WallTime) {
        if let Some(member) = self.by_key.get_mut(key) {
            member.heard = Some(at);
        }
    }
}
