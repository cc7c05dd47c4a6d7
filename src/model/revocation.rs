//! The record that takes a key's rights away.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use ed25519_dalek::{Signature, Signer, SigningKey};
use serde::{Deserialize, Serialize};

use super::codec;
use super::id::{Hash, Incarnation, PublicKey};
use super::stream::StreamId;

/// So that each fits a record.
const TAGS_PER_PART: usize = 2048;

/// Stands for a branch or a grant, since everyone reads a revocation and must learn no name from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Tag([u8; 16]);

impl Tag {
    pub fn of_branch(stream: &StreamId, incarnation: Incarnation) -> Self {
        Self(Hash::for_purpose("outstation branch", &(stream, incarnation)).prefix())
    }

    /// A node's or a user's.
    pub fn of_grant(grant: &impl Serialize) -> Self {
        Self(Hash::for_purpose("outstation spared", grant).prefix())
    }
}

/// How much of a branch the revoker held. For a grant it is the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kept {
    pub pruned: u64,
    pub head: u64,
    /// The start of the chain's hash at the head, if that is above the floor.
    pub hash: Option<[u8; 16]>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revocation {
    pub key: PublicKey,
    /// The box is dead and not suspect, so a completion that it reported counts wherever it turns up.
    pub dead: bool,
    /// What this part speaks of.
    pub tags: RangeInclusive<Tag>,
    /// The key's branches, and the grants that it signed, that still count.
    pub kept: BTreeMap<Tag, Kept>,
    /// The root key's, without which it does nothing to a hub.
    pub signature: Option<Signature>,
}

impl Revocation {
    /// In as many parts as it takes.
    pub fn parts(key: PublicKey, dead: bool, mut kept: BTreeMap<Tag, Kept>) -> Vec<Self> {
        let (mut parts, mut first) = (Vec::new(), Tag([0; 16]));
        while let Some(next) = kept.keys().nth(TAGS_PER_PART).copied() {
            let rest = kept.split_off(&next);
            let last = Tag((u128::from_be_bytes(next.0) - 1).to_be_bytes());
            parts.push(Self { key, dead, tags: first..=last, kept, signature: None });
            (first, kept) = (next, rest);
        }
        parts.push(Self { key, dead, tags: first..=Tag([u8::MAX; 16]), kept, signature: None });
        parts
    }

    fn message(&self, fleet: &PublicKey) -> Vec<u8> {
        codec::encode(&("outstation revocation", fleet, self.key, self.dead, &self.tags, &self.kept))
    }

    pub fn signed_by(self, root: &SigningKey) -> Self {
        Self { signature: Some(root.sign(&self.message(&PublicKey::of(root)))), ..self }
    }

    /// Whether its signature, if it has one, is the root key's.
    pub fn is_genuine(&self, fleet: &PublicKey) -> bool {
        self.signature.is_none_or(|signature| fleet.signed(&self.message(fleet), &signature))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::limits::RECORD_BYTES;

    #[test]
    fn the_parts_of_a_large_one_fit_records_and_speak_of_each_tag_once() {
        let kept = Kept { pruned: u64::MAX, head: u64::MAX, hash: Some([1; 16]) };
        let tags = || (0..5000_u32).map(|it| Tag(Hash::of(&it.to_le_bytes()).prefix()));
        let parts = Revocation::parts(PublicKey::default(), false, tags().map(|it| (it, kept)).collect());
        assert!(parts.len() == 3 && parts.iter().all(|part| codec::encode(part).len() < RECORD_BYTES));
        for tag in tags() {
            let speaking: Vec<_> = parts.iter().filter(|part| part.tags.contains(&tag)).collect();
            assert!(matches!(speaking[..], [part] if part.kept.contains_key(&tag)));
        }
    }
}
