//! What the engine asks its driver to do.

use std::sync::Arc;

use super::site::ClaimEffect;
use super::tasking::events::Event;
use crate::model::definition::File;
use crate::model::entry::Entry;
use crate::model::frame::{Ask, Frame, Item};
use crate::model::id::Hash;
use crate::model::job::{Job, JobId};
use crate::model::name::Name;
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
    DropArtifact(Hash),
    /// On the lease of this name.
    Claim(Name, ClaimEffect),
    /// Runs have been forgotten, so their working folders and logs can go.
    Tidy,
    Log(Event),
}

#[derive(Debug)]
pub enum JobEffect {
    /// Put the files in the run's working folder, then spawn.
    Launch {
        job: Job,
        files: Arc<[File]>,
        /// The job's environment has their paths. If one has been changed, call `Node::handle_artifact_lost`.
        artifacts: Vec<Hash>,
    },
    Stop(JobId),
    Forget(JobId),
}

#[derive(Debug)]
pub enum PeerEffect {
    Send(Frame),
    /// Send some of these records and a `Flush`, then call `Node::handle_sent`.
    SendRecords(Gap),
    /// Ask for each. Then call `Node::handle_blob`, `handle_artifact` or `handle_lacking`.
    Fetch(Vec<Item>),
    /// Send the pieces, or else call `Node::handle_unserved`.
    Serve(Ask),
    StopServing(Item),
    Close(String),
}

/// Records that a peer lacks.
#[derive(Clone, Debug, PartialEq)]
pub struct Gap {
    pub stream: StreamId,
    pub after: Position,
    pub through: u64,
}

impl Gap {
    pub fn records(&self) -> u64 {
        self.through - self.after.count
    }
}
