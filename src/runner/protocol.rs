//! What an agent and its runner say to each other.
//!
//! Each message is JSON behind a four-byte, big-endian length. JSON lets an upgraded agent reattach to the
//! runner of the version before: either side ignores fields that it does not know.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use crate::model::id::RunnerId;
use crate::model::job::{Job, JobId, JobResult};
use crate::model::time::Period;

pub const VERSION: u32 = 1;
pub const MESSAGE_BYTES: usize = 64 * 1024 * 1024;
/// If a job outgrows its cap, no more than this much of its log's end is overwritten as it ends.
pub const REWRITTEN_BYTES: usize = AFTER_CUT_BYTES as usize + 1024;
/// The most that is kept after a cut. It waits in memory until the job ends.
pub(super) const AFTER_CUT_BYTES: u64 = 256 * 1024;

/// What all jobs share. It applies to those spawned from then on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    pub env: Vec<(OsString, OsString)>,
    /// How much of one job's output is kept.
    pub output_bytes: u64,
    /// From TERM to KILL.
    pub grace: Period,
    pub umask: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToRunner {
    /// The first message. It displaces any agent that was attached before.
    Attach { version: u32, settings: Settings },
    /// Does nothing if the runner has this job, or its result.
    Spawn(Job),
    /// Ends the job's tree. Does nothing if it has ended, or is unknown.
    Stop(JobId),
    /// The result is in the journal.
    Forget(JobId),
    /// The answer to `ToAgent::Context`: JSON for the job to print, or a refusal.
    Context { ticket: u64, reply: Result<String, String> },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToAgent {
    /// The first message: all that the runner has in hand.
    Attached {
        version: u32,
        runner: RunnerId,
        running: Vec<JobId>,
        ended: Vec<JobResult>,
    },
    Ended(JobResult),
    /// A job ran `outstation context`. Sent again after the next `Attached` if it went unanswered.
    Context {
        ticket: u64,
        job: JobId,
    },
}
