//! An author's signed word that the start of one of its streams is no longer needed.

use ed25519_dalek::{Signature, Signer};
use serde::{Deserialize, Serialize};

use super::codec;
use super::grant::{Credential, Identity};
use super::id::PublicKey;
use super::marks::Marks;
use super::stream::{Position, StreamId};

/// It stands beside the chain and not in it, so that a peer which holds nothing can verify it first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Floor {
    pub stream: StreamId,
    /// The records that holders may drop.
    pub through: Marks,
    /// Those of them that still matter stand again before these positions.
    pub whole_at: Vec<Position>,
    /// The author's, since the records that carried it may be gone.
    pub credential: Credential,
    signature: Signature,
}

/// Tells the floors of one stream apart.
pub type FloorId = [u8; 8];

fn message(fleet: &PublicKey, stream: &StreamId, through: &Marks, whole_at: &[Position]) -> Vec<u8> {
    codec::encode(&("outstation floor", fleet, stream, through, whole_at))
}

impl Floor {
    pub fn new(author: &Identity, stream: StreamId, through: Marks, whole_at: Vec<Position>) -> Self {
        let signature = author.key.sign(&message(&author.fleet, &stream, &through, &whole_at));
        Self { stream, through, whole_at, credential: author.credential.clone(), signature }
    }

    pub fn id(&self) -> FloorId {
        std::array::from_fn(|index| self.signature.r_bytes()[index])
    }

    /// Whether the stream's author signed it, and may write that stream.
    pub fn is_genuine(&self, fleet: &PublicKey) -> bool {
        let Self { stream, through, whole_at, credential, signature } = self;
        let grant = credential.verify(fleet);
        grant.is_some_and(|grant| grant.key == stream.author && grant.seat.writes(&stream.audience))
            && stream.author.signed(&message(fleet, stream, through, whole_at), signature)
    }

    /// Of two floors that cover the same records, all holders keep the same one.
    pub fn replaces(&self, other: &Self) -> bool {
        self.through.includes(&other.through) && (self.through != other.through || self.id() >= other.id())
    }
}
