//! Records about runs: what is ordered, and what owners report.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::definition::Values;
use super::id::{BootId, Nonce, Ordinal, RequestId, RunId};
use super::job::Question;
use super::name::Name;
use super::record::Payload;
use super::user::Person;

/// A new run with its whole plan. It releases the first wave.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Submitted {
    pub nonce: Nonce,
    pub plan: Payload,
}

/// One site's part of a run that spans sites. It replaces any part with fewer assignments.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub nonce: Nonce,
    pub wave: u32,
    pub assignments: u32,
    pub plan: Payload,
}

/// The roots up to this wave may start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Released {
    pub run: RunId,
    pub wave: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub run: RunId,
    pub id: RequestId,
    pub action: Action,
    pub by: Option<Person>,
}

/// One recorded status of an assignment. A request that names it is void once the assignment has moved on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StatusRef {
    pub ordinal: Ordinal,
    pub serial: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Action {
    Cancel,
    Pause,
    /// A rollout's own pause, which lets started roots finish. Lifting it accepts these roots' setbacks.
    Abort {
        reason: String,
        /// Each with the number of retries that had been asked for under it.
        roots: Vec<(u32, u32)>,
    },
    /// Ends these pauses, aborts or cancels.
    Lift(Vec<RequestId>),
    Retry(Vec<StatusRef>),
    Decide {
        asked: StatusRef,
        approve: bool,
    },
}

/// Assignments with consecutive ordinals.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Stretch {
    pub first: Ordinal,
    pub count: u32,
}

impl Stretch {
    pub fn ordinals(self) -> Range<Ordinal> {
        self.first..self.first.saturating_add(self.count)
    }
}

bitflags::bitflags! {
    /// What dependants need to know of some assignments. Each flag is set if it holds for any of them.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
    pub struct Signal: u8 {
        /// It has not ended, or what it waits for has not.
        const OPEN = 1;
        /// Dependants without `when` are skipped.
        const BLOCKING = 2;
        /// It was cancelled or rejected, here or upstream: every dependant is skipped.
        const CANCELLED = 4;
        const FAILED = 8;
        /// It ended in any way but completion.
        const INCOMPLETE = 16;
        /// It is open, or so is one whose turn comes before its own.
        const BUSY = 32;
    }
}

impl Signal {
    /// Of assignments elsewhere whose end is not known.
    pub const AWAITED: Self = Self::OPEN.union(Self::BUSY);
}

/// Results from elsewhere that a site waits for, copied in by a hub.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Relayed {
    pub run: RunId,
    pub stretch: Stretch,
    /// Rises with what the hub knows of the run. The highest holds, and equal ones add up.
    pub knowledge: u64,
    pub signal: Signal,
    pub outputs: Vec<StepOutputs>,
}

impl Relayed {
    /// Gives the same in any order.
    pub fn merge(&mut self, mut other: Self) {
        if other.knowledge > self.knowledge {
            (self.knowledge, self.signal, self.outputs) = (other.knowledge, other.signal, Vec::new());
        }
        if other.knowledge == self.knowledge {
            self.signal = std::cmp::max_by_key(self.signal, other.signal, |signal| {
                (!signal.contains(Signal::OPEN), *signal)
            });
            self.outputs.append(&mut other.outputs);
            self.outputs.sort();
            self.outputs.dedup();
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StepOutputs {
    pub ordinal: Ordinal,
    pub step: u32,
    pub target: Name,
    pub values: Values,
}

/// An owner's word on its whole part of a run. The highest serial holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stance {
    pub run: RunId,
    pub serial: u32,
    /// False: accepted. True: none of its assignments that have yet to start will start.
    pub cancelled: bool,
}

/// An assignment's whole new status. A completed one holds over any other, then the highest serial.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub run: RunId,
    pub ordinal: Ordinal,
    pub status: Status,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Status {
    pub serial: u32,
    pub phase: Phase,
    /// Jobs started, which is also the number of the latest.
    pub jobs: u32,
    /// Attempts spent, a running one included.
    pub attempts: u32,
    /// Those that no longer count against the task's policy, because someone asked for a retry.
    pub forgiven: u32,
    /// How many jobs in a row found the target not reachable.
    pub unreachable: u32,
    pub exit_code: Option<u8>,
    pub detail: Option<Box<Detail>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Phase {
    /// A retry was asked for, so it waits and starts like one that never ran.
    #[default]
    Reopened,
    Running,
    /// Its job has ended, and a new boot id will complete it.
    Rebooting,
    Retrying,
    Asking,
    Cancelled,
    Interrupted,
    Failed,
    Completed,
}

impl Phase {
    /// Whether `retry` applies to it.
    pub fn is_setback(self) -> bool {
        matches!(self, Self::Cancelled | Self::Interrupted | Self::Failed)
    }
}

/// The rare parts of a status.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Detail {
    pub reason: String,
    pub tail: String,
    pub outputs: Values,
    pub question: Option<Question>,
    /// For a step that reboots: the boot in which its job started.
    pub boot: Option<BootId>,
}

impl Detail {
    pub fn boxed(self) -> Option<Box<Self>> {
        (self != Self::default()).then(|| Box::new(self))
    }
}

/// An owner's reply to a request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub run: RunId,
    pub request: RequestId,
    /// Absent: it was applied.
    pub refusal: Option<String>,
}
