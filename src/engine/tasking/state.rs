//! The states that users see, and counts of them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::recipe::StepRule;
use crate::model::definition::OnFailure;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Pending,
    Waiting,
    Ready,
    Running,
    Retrying,
    AwaitingApproval,
    Completed,
    Failed,
    Interrupted,
    Cancelled,
    Skipped,
}

impl State {
    pub const ALL: [Self; 11] = {
        use State::*;
        [
            Pending,
            Waiting,
            Ready,
            Running,
            Retrying,
            AwaitingApproval,
            Completed,
            Failed,
            Interrupted,
            Cancelled,
            Skipped,
        ]
    };

    pub fn is_final(self) -> bool {
        self >= Self::Completed
    }

    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::Interrupted)
    }

    /// It has started, and not ended.
    pub fn is_under_way(self) -> bool {
        matches!(self, Self::Running | Self::Retrying | Self::AwaitingApproval)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    Pending,
    Running,
    Paused,
    Completed,
    Failed,
    Cancelled,
}

impl RunState {
    pub const ALL: [Self; 6] =
        [Self::Pending, Self::Running, Self::Paused, Self::Completed, Self::Failed, Self::Cancelled];

    pub fn is_final(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Cancelled)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tally {
    pub open: u32,
    pub running: u32,
    /// Only those that fail the run.
    pub failed: u32,
    pub cancelled: u32,
}

impl Tally {
    pub(super) fn count(&mut self, state: State, rule: &StepRule, change: i32) {
        let fails = state.is_failure() && rule.flow.on_failure == OnFailure::Stop;
        let counters = [
            (&mut self.open, !state.is_final()),
            (&mut self.running, state == State::Running),
            (&mut self.failed, fails),
            (&mut self.cancelled, state == State::Cancelled),
        ];
        for (counter, _) in counters.into_iter().filter(|(_, counts)| *counts) {
            *counter = counter.wrapping_add_signed(change);
        }
    }
}
