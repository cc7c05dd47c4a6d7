//! What peers say to each other. proto/wire.md describes it. Variants are only ever added at the end.

use bytes::Bytes;
use ed25519_dalek::Signature;
use serde::{Deserialize, Serialize};

use super::grant::Credential;
use super::id::Hash;
use super::job::JobId;
use super::stream::{Position, StreamId};
use super::time::Period;

/// The first frame in each direction, which a stranger may send.
pub const GREETING_BYTES: usize = 16 * 1024;
pub const FRAME_BYTES: usize = 8 * 1024 * 1024;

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
}

/// Positions in one stream.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holding {
    pub stream: StreamId,
    pub positions: Vec<Position>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Frame {
    /// Of the tips of all streams that both may read.
    Digest([u8; 16]),
    /// Those tips, if the digests differ.
    Tips(Vec<Holding>),
    /// "I do not know all your tips of this stream, so I cannot tell what you lack."
    Puzzled(StreamId),
    /// The head of every incarnation of a stream, if both are puzzled.
    Heads(Holding),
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
    /// Each blob arrives as bulk data, or is answered with `Lacking`.
    Want(Vec<Hash>),
    Lacking(Hash),
    /// A blob that was lacking has arrived.
    Offer(Hash),
    /// "I have sent all that I held. Answer when you have too."
    Sync(u64),
    Synced(u64),
    AskLog {
        ticket: u64,
        job: JobId,
        offset: u64,
    },
    /// Empty at the end of the output so far. Absent: the asker may not read it.
    Log {
        ticket: u64,
        bytes: Option<Bytes>,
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
