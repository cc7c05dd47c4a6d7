//! Append-only streams with one writer, and the hash chain through their records.

use std::fmt;
use std::ops::RangeInclusive;

use bytes::Bytes;
use ed25519_dalek::Signature;
use serde::{Deserialize, Serialize};

use super::id::{Hash, Incarnation, PublicKey};
use super::name::Name;
use super::time::WallTime;

/// Who receives a stream. The order of the variants is the order in which streams are sent.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Audience {
    Fleet,
    Orders(Name),
    /// What spans sites, and so must not reach any one of them.
    Hubs,
    Reports(Name),
}

impl Audience {
    pub fn is_reports(&self) -> bool {
        matches!(self, Self::Reports(_))
    }
}

impl fmt::Display for Audience {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fleet => f.write_str("the fleet's definitions"),
            Self::Orders(site) => write!(f, "the orders for site {site}"),
            Self::Hubs => f.write_str("the hubs' records"),
            Self::Reports(site) => write!(f, "the reports of site {site}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StreamId {
    pub audience: Audience,
    pub author: PublicKey,
}

impl StreamId {
    /// Those of every author.
    pub fn all_for(audience: Audience) -> RangeInclusive<Self> {
        Self { audience: audience.clone(), author: PublicKey::LOWEST }..=Self {
            audience,
            author: PublicKey::HIGHEST,
        }
    }
}

/// A place in a stream. Each incarnation counts its records from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub incarnation: Incarnation,
    pub count: u64,
}

impl Position {
    /// No author gets this far. A faulty one could claim to, and the counts after that would overflow.
    pub const LAST_COUNT: u64 = 1 << 48;
}

/// Where a record is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Location {
    pub stream: StreamId,
    pub position: Position,
}

/// A record as it is hashed, stored and relayed, whether or not this version knows its kind.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Envelope {
    pub kind: u16,
    pub version: u8,
    /// A node that cannot read this record must start no new work from its stream.
    pub critical: bool,
    /// By the author's clock, for people to read.
    pub at: WallTime,
    pub body: Bytes,
}

impl Envelope {
    /// The chain's hash after this record.
    pub fn chain(&self, previous: &Hash) -> Hash {
        let mut hasher = blake3::Hasher::new();
        hasher.update(&previous.0);
        hasher.update(&self.kind.to_le_bytes());
        hasher.update(&[self.version, u8::from(self.critical)]);
        hasher.update(&self.at.0.to_le_bytes());
        hasher.update(&self.body);
        Hash(hasher.finalize().into())
    }
}

/// Consecutive records of one incarnation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub stream: StreamId,
    /// The position before the first record, and the chain's hash there: zero at the start.
    pub after: Position,
    pub previous: Hash,
    pub records: Vec<Envelope>,
    /// The author's checkpoint at the last record. Absent in the author's own journal: it signs as it sends.
    pub signature: Option<Signature>,
}

impl Span {
    pub fn end(&self) -> Position {
        Position { count: self.after.count.saturating_add(self.records.len() as u64), ..self.after }
    }

    pub fn end_hash(&self) -> Hash {
        self.records.iter().fold(self.previous, |hash, record| record.chain(&hash))
    }

    /// Drops the records up to position `count`.
    pub fn skip_to(&mut self, count: u64) {
        let skipped = count.saturating_sub(self.after.count).min(self.records.len() as u64);
        self.previous =
            self.records.drain(..skipped as usize).fold(self.previous, |hash, record| record.chain(&hash));
        self.after.count += skipped;
    }
}
