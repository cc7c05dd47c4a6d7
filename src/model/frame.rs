//! What peers say to each other. proto/wire.md describes it. Variants are only ever added at the end.

use std::ops::Range;

use bytes::Bytes;
use ed25519_dalek::Signature;
use serde::{Deserialize, Serialize};

use super::allowance::Allowance;
use super::floor::{Floor, FloorId};
use super::grant::Credential;
use super::id::{Hash, PublicKey};
use super::job::JobId;
use super::stream::{Position, StreamId};
use super::time::Period;
use super::user::UserCredential;

/// The first frame in each direction, which a stranger may send.
pub const GREETING_BYTES: usize = 16 * 1024;
pub const FRAME_BYTES: usize = 8 * 1024 * 1024;
/// What a piece, or an answer about a log, unpacks to at most.
pub const PIECE_BYTES: usize = 256 * 1024;
/// On a connection. A question with more gets `Lacking`.
pub const RANGES_PER_ASK: usize = 4096;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Greeting {
    Hello(Box<Credential>),
    /// From a node that has no grant yet, to its token's issuer.
    Join {
        secret: [u8; 16],
        seal_key: [u8; 32],
    },
    Granted(Box<Credential>),
    Refused(String),
    /// In place of `Hello`: the connection is for the voting group of the two nodes' site.
    Mate(Box<Credential>),
    /// In place of `Hello`: the dialer is a person, and admin messages follow.
    User(Box<UserCredential>),
}

/// Positions in one stream.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holding {
    pub stream: StreamId,
    pub positions: Vec<Position>,
}

/// How far a node holds one stream.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tips {
    pub holding: Holding,
    pub floors: Vec<FloorId>,
}

/// What is fetched by its hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Item {
    Blob(Hash),
    /// By the hash of its list of chunks.
    Artifact(Hash),
}

impl Item {
    pub fn is_allowed_by(self, allowance: Allowance) -> bool {
        match self {
            Self::Blob(_) => allowance.allows_blobs(),
            Self::Artifact(_) => allowance.allows_artifacts(),
        }
    }

    pub fn hash(self) -> Hash {
        let (Self::Blob(hash) | Self::Artifact(hash)) = self;
        hash
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Part {
    /// The bytes that have the item's hash: a blob, or an artifact's list of chunks.
    Hashed,
    /// An artifact's own bytes.
    Data,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ask {
    pub item: Item,
    pub part: Part,
    /// A range may reach past the end.
    pub ranges: Vec<Range<u64>>,
}

/// Some of the bytes that an `Ask` named.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Piece {
    pub item: Item,
    pub part: Part,
    pub offset: u64,
    /// It ends the answer to the `Ask`.
    pub last: bool,
    /// A zstd frame.
    pub packed: Bytes,
}

/// A peer with which the speaker keeps in step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reach {
    pub key: PublicKey,
    pub allowance: Allowance,
    /// Little or nothing is on its way between them.
    pub current: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Frame {
    /// Of the tips of all streams that both may read. A higher round starts the exchange afresh.
    Digest {
        round: u32,
        digest: [u8; 16],
    },
    /// Those tips, if the digests differ.
    Tips {
        round: u32,
        tips: Vec<Tips>,
    },
    /// "I do not know all your tips of this stream, so I cannot tell what you lack."
    Puzzled(StreamId),
    /// The head of every incarnation of a stream, if both are puzzled.
    Heads(Holding),
    Floor(Box<Floor>),
    Records(Box<PackedSpan>),
    /// Asks for a `Stored`.
    Flush,
    /// All that came before the oldest unanswered `Flush` is on disk.
    Stored,
    /// "You now have all that I hold of your orders and your own streams. Act on them up to here."
    /// It also says for how long the sender has had the connection.
    Cleared(Vec<Holding>, Period),
    /// "Your `Cleared` came late. Answer when you have again sent all that you hold of those streams."
    Confirm,
    Confirmed(Period),
    /// Each is answered with pieces, or with `Lacking`.
    Want(Vec<Ask>),
    /// "Send no more of it, and do not offer it."
    Unwant(Item),
    Lacking(Item),
    /// An item that was lacking can be had now.
    Offer(Item),
    /// The peers for which the listener needs no exchange of its own, while it has one with the speaker.
    Reaches(Vec<Reach>),
    /// From the dialer: "Send nothing until my next `Digest`; another node carries it for me."
    Rest,
    /// To a dialer that rests: "Start a round, for I want to `Sync`."
    Rouse,
    /// "I have sent all that I held. Answer when you have too."
    Sync(u64),
    Synced(u64),
    /// Answered with a `Bulk::Log`.
    AskLog {
        ticket: u64,
        ask: LogAsk,
    },
    /// "My folder was set back, so do not take what I hold for all that you wrote."
    Unsure,
}

/// Some of a job's output from `offset` on. A node that is not its owner passes the question on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogAsk {
    pub owner: PublicKey,
    pub job: JobId,
    pub offset: u64,
    /// The nodes that it has come through.
    pub via: Vec<PublicKey>,
}

impl LogAsk {
    /// This offset asks for the output's length, as eight bytes, the highest first.
    pub const LENGTH: u64 = u64::MAX;
}

/// What the bulk lane carries, behind all frames.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Bulk {
    Piece(Piece),
    /// A zstd frame, which is empty at the end of the output so far. Absent: it cannot be had this way.
    Log {
        ticket: u64,
        packed: Option<Bytes>,
    },
}

/// A span that decompresses, verifies and commits alone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PackedSpan {
    pub stream: StreamId,
    pub after: Position,
    pub previous: Hash,
    pub records: Bytes,
    pub signature: Signature,
}
