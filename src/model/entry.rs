//! What the journal holds. Variants are only ever added at the end.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::bundle::Word;
use super::floor::Floor;
use super::grant::{Grant, Seat};
use super::id::{BootId, Hash, PublicKey, RunId, RunnerId};
use super::marks::Marks;
use super::name::Name;
use super::recovery::Provenance;
use super::site::{LogWrite, Memo};
use super::stream::{Position, Span, StreamId};
use super::time::{Now, Period, WallTime};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Entry {
    /// When the entries after it were made or arrived.
    Clock(Now),
    Span(Span),
    Blob {
        hash: Hash,
        bytes: Bytes,
    },
    Note(Note),
    Floor(Box<Floor>),
}

/// What a node must remember, and never sends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Note {
    /// An agent started, and the kernel's boot clock read this.
    Started {
        boot: BootId,
        uptime: Period,
    },
    /// The jobs started from here on belong to this runner.
    Runner(RunnerId),
    Invited {
        secret: Hash,
        seat: Seat,
        /// By whichever clock gets there first.
        expires: Now,
    },
    Redeemed {
        secret: Hash,
        key: PublicKey,
    },
    /// A peer had sent all it held of what bears on the records up to here, so they may be acted on.
    Cleared {
        stream: StreamId,
        through: Position,
    },
    /// The schedule has dealt with every time up to this one. Absent: it is gone.
    Fired {
        timetable: Timetable,
        through: Option<WallTime>,
    },
    /// The wave has had enough successes, and its soak begins.
    Soaking {
        run: RunId,
        wave: u32,
    },
    /// The operator says that the wall clock is right.
    ClockTrusted,
    /// The node has let go of these records, and of the runs that stood on them.
    Swept {
        stream: StreamId,
        through: Marks,
    },
    /// Left by a compaction in place of the entry that brought this grant.
    Member(Grant),
    /// From the bundle that was last imported from this node.
    Word {
        key: PublicKey,
        word: Word,
    },
    /// With its number among this node's.
    GroupLog(u64, LogWrite),
    /// Absent: it is gone.
    Memo(String, Option<Memo>),
    Provenance(Provenance),
}

/// A schedule's pattern in one time zone.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timetable {
    pub schedule: Name,
    pub cron: String,
    pub zone: String,
}
