//! What lists show of a run, which stays in memory when the run does not.

use serde::{Deserialize, Serialize};

use super::run::Run;
use super::runs::Runs;
use super::state::{RunState, State};
use crate::engine::{Known, Node};
use crate::model::id::{AssignmentId, Ordinal, PublicKey, RunId};
use crate::model::name::Name;
use crate::model::plan;
use crate::model::stream::Audience;
use crate::model::time::{SteadyTime, WallTime};
use crate::model::work::Action;

/// A summary names the targets of a run that has no more than this.
const TARGETS_IN_SUMMARY: usize = 8;

/// An answer to an approval that this node gave, and the owner did not take.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Overruled {
    pub assignment: AssignmentId,
    pub reason: String,
    pub told: SteadyTime,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub workflow: Name,
    pub state: RunState,
    pub author: PublicKey,
    pub user: Option<Name>,
    pub schedule: Option<Name>,
    pub submitted: WallTime,
    pub latest: WallTime,
    pub arrived: SteadyTime,
    pub home: Audience,
    pub rank: u64,
    pub completed: u32,
    pub assignments: u32,
    /// One past the highest.
    pub ordinals: Ordinal,
    pub targets: Option<Box<[Name]>>,
    overruled: Vec<Overruled>,
}

impl Run {
    pub fn summary(&self, known: &Known) -> Option<Summary> {
        let (live, origin) = (self.live.as_ref().ok()?, self.facts.origin.as_ref()?);
        let plan = &live.plan;
        let own = self.facts.requests.iter().filter(|(_, filed)| filed.author == known.me.key);
        let overruled = own.filter_map(|(id, filed)| {
            let Action::Decide { asked, .. } = filed.action else { return None };
            let owner = live.owner(plan.index_of(asked.ordinal)?).key?;
            let (reason, told) = self.facts.reports.get(&owner)?.answers.get(id)?.clone();
            Some(Overruled { assignment: self.id.assignment(asked.ordinal), reason: reason?, told })
        });
        Some(Summary {
            workflow: plan.header.name.clone(),
            state: live.state(),
            author: origin.author,
            user: plan.header.by.as_ref().map(|person| person.name.clone()),
            schedule: if let plan::Source::Schedule(name) = &plan.header.source {
                Some(name.clone())
            } else {
                None
            },
            submitted: origin.at,
            latest: self.facts.latest,
            arrived: self.facts.arrived,
            home: origin.home.clone(),
            rank: plan.header.rank,
            completed: live.counts[State::Completed as usize],
            assignments: plan.assignments.len() as u32,
            ordinals: plan.assignments.last().map_or(0, |last| last.ordinal + 1),
            targets: (plan.targets.len() <= TARGETS_IN_SUMMARY)
                .then(|| plan.targets.iter().map(|it| it.name.clone()).collect()),
            overruled: overruled.collect(),
        })
    }
}

impl Runs {
    /// Each run whose plan this node holds, with one past its highest ordinal.
    pub fn ids(&self) -> impl Iterator<Item = (RunId, Ordinal)> {
        let loaded = self
            .loaded()
            .filter_map(|run| Some((run.id, run.live.as_ref().ok()?.plan.assignments.last()?.ordinal + 1)));
        loaded.chain(self.shelved.iter().filter_map(|(id, it)| Some((*id, it.summary.as_ref()?.ordinals))))
    }

    pub fn summaries(&self, known: &Known) -> impl Iterator<Item = (RunId, Summary)> {
        let loaded = self.loaded().filter_map(|run| Some((run.id, run.summary(known)?)));
        loaded.chain(self.shelved.iter().filter_map(|(id, it)| Some((*id, *it.summary.clone()?))))
    }

    pub(in crate::engine) fn overruled(&self, known: &Known) -> impl Iterator<Item = Overruled> {
        let asked = self.loaded().filter(|run| !run.facts.requests.is_empty());
        let loaded = asked.filter_map(|run| run.summary(known)).flat_map(|summary| summary.overruled);
        loaded.chain(
            self.shelved.values().flat_map(|it| &it.summary).flat_map(|summary| summary.overruled.clone()),
        )
    }
}

impl Node {
    pub fn run_summary(&self, id: RunId) -> Option<Summary> {
        match self.runs.get(id) {
            Some(run) => run.summary(&self.known),
            None => Some(*self.runs.shelved.get(&id)?.summary.clone()?),
        }
    }

    /// Whether the run has an assignment on the target or under it. It does not stay in memory for this.
    pub fn run_touches(&self, id: RunId, summary: &Summary, target: &Name) -> bool {
        if let Some(targets) = &summary.targets {
            return targets.contains(target);
        }
        self.look_at_plan(id, |plan| plan.targets.iter().any(|planned| planned.name == *target)) == Some(true)
    }
}
