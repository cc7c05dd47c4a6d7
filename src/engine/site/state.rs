//! What a site's group replicates. Commands and state are JSON, so a later version can add fields.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::engine::Refusal;
use crate::engine::lease::{Change, Leases};
use crate::engine::scaleset::{self, Sets};
use crate::model::name::Name;
use crate::model::scaleset::lease_name;
use crate::model::site::Fence;
use crate::model::time::WallTime;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    /// Void unless it entered the log in the term in which the leader decided it.
    Lease {
        name: Name,
        change: Change,
        term: u64,
    },
    Absent(BTreeSet<Name>),
    /// The log may have lost its end, so later fences pass all that can have been granted by this time.
    Leap(WallTime),
    /// The first of a recovered group: what its founder held of the last.
    Inherit(Box<SiteState>),
    /// With a fence, it is from the set's controller if that is still the lease's.
    Set {
        set: Name,
        fence: Option<Fence>,
        at: WallTime,
        command: Box<scaleset::Command>,
    },
}

impl Command {
    /// Whether any member may submit it. The others are the leader's own.
    pub fn is_open(&self) -> bool {
        match self {
            Self::Lease { .. } | Self::Absent(_) | Self::Leap(_) | Self::Inherit(_) => false,
            Self::Set { .. } => true,
        }
    }
}

/// What a command has to tell whoever submitted it.
pub type Outcome = Result<serde_json::Value, Refusal>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SiteState {
    /// Of the last entry that was applied.
    pub position: Fence,
    /// What is added to each log index to give its position.
    pub leap: u64,
    /// The nodes in the group, voters and learners.
    pub members: BTreeSet<Name>,
    pub voters: BTreeSet<Name>,
    /// Members that the leader has not heard for a while.
    pub absent: BTreeSet<Name>,
    pub leases: Leases,
    sets: Box<Sets>,
}

impl SiteState {
    /// `position` is already that of the command's entry, whose term this is.
    pub fn apply(&mut self, command: Command, entry_term: u64) -> Outcome {
        match command {
            Command::Lease { term, .. } if term != entry_term => {
                return Err(Refusal::new("the leader has changed"));
            }
            Command::Lease { name, change, .. } => self.leases.apply(name, change, self.position),
            Command::Leap(now) => self.leap = Fence::index_beyond(self.leap, now),
            Command::Absent(absent) => self.absent = absent,
            Command::Inherit(earlier) => {
                (self.leases, self.sets) = (earlier.leases, earlier.sets);
                self.sets.skip_ids();
            }
            Command::Set { set, fence, at, command } => {
                let lease = lease_name(&set).and_then(|lease| self.leases.held.get(&lease));
                let done =
                    self.sets.apply(&set, *command, lease.is_some_and(|it| Some(it.fence) == fence), at)?;
                return Ok(serde_json::json!([self.position, done]));
            }
        }
        Ok(serde_json::Value::Null)
    }

    /// `None` while a recovered group has yet to inherit them.
    pub fn sets(&self) -> Option<&Sets> {
        Some(&*self.sets).filter(|sets| self.position < Fence::new(1, 0) || sets.were_recovered())
    }

    pub fn is_present(&self, node: &Name) -> bool {
        self.members.contains(node) && !self.absent.contains(node)
    }
}
