//! The exchange between two peers, written down. proto/bundle.md describes the file.

use bytes::Bytes;
use ed25519_dalek::Signature;
use serde::{Deserialize, Serialize};

use super::floor::Floor;
use super::frame::{Holding, Item, PackedSpan, Piece};
use super::grant::Credential;
use super::id::{Hash, PublicKey};
use super::job::JobId;

/// What a node says that it holds, so that the next bundle for it can leave that out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Word {
    /// The head of every incarnation of each stream that the listener may read.
    pub heads: Vec<Holding>,
    pub artifacts: Vec<Hash>,
    pub wanted: Vec<Item>,
}

/// Variants are only ever added at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Parcel {
    /// Always the first.
    From(Box<Credential>, Word),
    Floor(Box<Floor>),
    Records(Box<PackedSpan>),
    /// The pieces of one part of an item follow each other.
    Piece(Piece),
    /// Some of a job's output, as a zstd frame.
    Log {
        owner: PublicKey,
        job: JobId,
        offset: u64,
        packed: Bytes,
    },
    Cleared(Vec<Holding>),
    /// Always the last: the sender's signature over all that came before.
    Seal(Signature),
}
