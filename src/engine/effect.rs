//! What the engine asks its driver to do.

use std::sync::Arc;

use crate::model::definition::File;
use crate::model::entry::Entry;
use crate::model::frame::Frame;
use crate::model::id::Hash;
use crate::model::job::{Job, JobId};
use crate::model::stream::{Position, StreamId};

/// The driver's name for one connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PeerId(pub u64);

/// The driver makes `entries` durable, all or none, and only then carries out `effects` in order.
/// Batches take effect in the order in which they were polled, also those without entries.
#[derive(Debug, Default)]
pub struct Batch {
    pub entries: Vec<Entry>,
    pub effects: Vec<Effect>,
}

#[derive(Debug)]
pub enum Effect {
    Job(JobEffect),
    Peer(PeerId, PeerEffect),
    /// This `sync` is done with this peer.
    Synced {
        peer: PeerId,
        ticket: u64,
    },
}

#[derive(Debug)]
pub enum JobEffect {
    /// Put the files in the run's working folder, then spawn.
    Launch {
        job: Job,
        files: Arc<[File]>,
    },
    Stop(JobId),
    Forget(JobId),
}

#[derive(Debug)]
pub enum PeerEffect {
    Send(Frame),
    /// Send some of these records and a `Flush`, then call `Node::handle_sent`.
    SendRecords(Gap),
    SendBlob(Hash),
    /// Answer with a `Frame::Log`.
    SendLog {
        ticket: u64,
        job: JobId,
        offset: u64,
    },
    Close(String),
}

/// Records that a peer lacks.
#[derive(Clone, Debug, PartialEq)]
pub struct Gap {
    pub stream: StreamId,
    pub after: Position,
    pub through: u64,
}
