//! What records and notes say of a site's voting group. proto/site.md describes the group.

use std::fmt;

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::id::{Hash, PublicKey};
use super::name::Name;
use super::time::WallTime;

/// Rises with each grant of a lease: the group's epoch above the log index, below 2^53.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Fence(pub u64);

impl Fence {
    const INDEX_BITS: u32 = 40;
    pub const LAST_EPOCH: u16 = (1 << (53 - Self::INDEX_BITS)) - 1;

    /// An index beyond those that a lost part of the log can have reached: 1,024 for each second since 2026, and in
    /// any case well past `last`.
    pub fn index_beyond(last: u64, now: WallTime) -> u64 {
        let by_clock = (now.since(WallTime::EARLIEST).0 / 1000) << 10;
        by_clock.min((1 << Self::INDEX_BITS) - (1 << 34)).max(last + (1 << 20))
    }

    pub fn new(epoch: u16, index: u64) -> Self {
        Self(u64::from(epoch) << Self::INDEX_BITS | index)
    }
}

impl fmt::Display for Fence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Names a site's group. The highest holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct GroupId {
    /// Counts the recoveries.
    pub epoch: u16,
    /// Of two recoveries that knew nothing of each other, the later has the higher fences.
    pub at: WallTime,
    pub founder: PublicKey,
}

/// From the hub with the root key, or from `site recover`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Founding {
    pub group: GroupId,
    /// The nodes that were said to be powered off.
    pub without: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Topic {
    Voters,
    Service(Name),
    Set(Name),
    /// One shard of a scale set's instances.
    Instances(Name, u64),
    /// How far each hub's orders for scale sets have been applied.
    Watermarks,
}

/// A part of the group's state, for those outside it. Of each topic, the highest version holds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Bulletin {
    pub topic: Topic,
    /// The position in the group's log, and a count of the changes that only time has made since.
    pub version: (Fence, u32),
    pub json: Bytes,
}

/// One durable write of the group's log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogWrite {
    /// It replaces all earlier ones.
    pub whole: bool,
    pub json: Bytes,
}

/// What a keeper of a service or the like must find again after a restart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Memo {
    /// They stay on this node for as long as the memo does.
    pub artifacts: Vec<Hash>,
    pub json: Bytes,
}
