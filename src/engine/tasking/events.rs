//! What the driver is told of runs, for its log. Nothing depends on it.

use super::RunState;
use super::live::Live;
use crate::engine::Node;
use crate::engine::effect::Effect;
use crate::model::id::{Ordinal, RunId};
use crate::model::name::Name;
use crate::model::work::{Phase, Status};

#[derive(Debug)]
pub struct Event {
    pub run: RunId,
    pub workflow: Name,
    pub what: Happening,
}

#[derive(Debug)]
pub enum Happening {
    Submitted,
    /// This node has taken on its part of another's run.
    Accepted,
    Ended(RunState),
    /// One of this node's own assignments has a new status.
    Assignment(Turn),
}

/// It is made for every job, so it allocates only for a reason.
#[derive(Debug)]
pub struct Turn {
    pub ordinal: Ordinal,
    pub step: Name,
    pub target: Name,
    pub phase: Phase,
    pub job: u32,
    pub exit_code: Option<u8>,
    pub reason: Option<String>,
}

impl Turn {
    pub(super) fn new(live: &Live, index: usize, status: &Status) -> Self {
        Self {
            ordinal: live.plan.assignments[index].ordinal,
            step: live.rule(index).name.clone(),
            target: live.plan.target_of(index).name.clone(),
            phase: status.phase,
            job: status.jobs,
            exit_code: status.exit_code,
            reason: status.detail.as_ref().map(|it| it.reason.clone()).filter(|it| !it.is_empty()),
        }
    }
}

impl Node {
    pub(super) fn announce(&mut self, run: RunId, what: Happening) {
        if let Some(workflow) = self.live(run).map(|(live, _)| live.plan.header.name.clone()) {
            self.batch.effects.push(Effect::Log(Event { run, workflow, what }));
        }
    }

    /// Only of a run that this agent has seen unfinished, and not of each old one that is looked at.
    pub(super) fn announce_end(&mut self, id: RunId) {
        let Some(run) = self.runs.loaded.get_mut(&id) else { return };
        let Ok(live) = &run.live else { return };
        let end = (live.tally.open == 0).then(|| live.state());
        if std::mem::replace(&mut run.seen_open, end.is_none())
            && let Some(state) = end
        {
            self.announce(id, Happening::Ended(state));
        }
    }
}
