//! The artifacts and secrets that runs and schedules need.

use std::collections::{BTreeMap, BTreeSet};

use super::live::{Live, Ownership};
use super::schedule::duties;
use crate::engine::{Known, Node};
use crate::model::artifact::Label;
use crate::model::grant::Grant;
use crate::model::id::Hash;
use crate::model::name::Name;

impl Live {
    /// Those of the assignment's step.
    pub fn artifacts_at(&self, index: usize) -> impl Iterator<Item = (Hash, &Label)> {
        let pins = &self.plan.header.pins.artifacts;
        self.rule(index).job.artifacts.iter().filter_map(|label| Some((*pins.get(label)?, label)))
    }

    /// The owner's assignments that are released and have not ended.
    fn open_for(&self, owner: &Ownership) -> impl Iterator<Item = usize> {
        let indices = owner.assignments.iter().map(|index| *index as usize);
        indices.filter(|it| !self.states[*it].is_final() && self.plan.root_of(*it).wave <= self.released)
    }

    fn artifacts_for(&self, owner: &Ownership) -> BTreeMap<Hash, &Label> {
        if self.plan.header.pins.artifacts.is_empty() {
            return BTreeMap::new();
        }
        self.open_for(owner).flat_map(|index| self.artifacts_at(index)).collect()
    }

    /// One that the owner needs and does not hold.
    pub fn missing_secret(&self, owner: &Ownership, known: &Known) -> Option<&Name> {
        let node = &known.members.get(&owner.key.filter(|_| !self.recipe.secrets.is_empty())?)?.grant;
        self.open_for(owner).find_map(|index| known.missing_secret(&self.rule(index).job.secrets, node))
    }

    /// One that this node needs and does not hold.
    pub fn missing_artifact(&self, known: &Known) -> Option<&Label> {
        let needed = self.artifacts_for(&self.owners[self.agenda.owner?]);
        needed.into_iter().find(|(content, _)| !known.artifacts.holds(content)).map(|(_, label)| label)
    }
}

impl Node {
    /// For the chosen owners, in all runs that have not ended.
    pub(in crate::engine) fn artifacts_of_runs(
        &self,
        chosen: impl Fn(&Grant) -> bool,
    ) -> BTreeMap<Hash, Label> {
        let is_chosen = |owner: &&Ownership| {
            owner.key.and_then(|key| self.known.members.get(&key)).is_some_and(|member| chosen(&member.grant))
        };
        let lives = self.runs.loaded().filter_map(|run| run.live.as_ref().ok());
        let needed = lives.filter(|live| !live.plan.header.pins.artifacts.is_empty()).flat_map(|live| {
            live.owners.iter().filter(is_chosen).flat_map(|owner| live.artifacts_for(owner))
        });
        needed.map(|(content, label)| (content, label.clone())).collect()
    }

    /// For the schedules that this member fires.
    pub(in crate::engine) fn artifacts_of_schedules(&self, member: &Grant) -> BTreeMap<Hash, Label> {
        let work: BTreeSet<_> =
            duties(&self.known, &member.seat).into_iter().map(|it| it.schedule.workflow).collect();
        work.iter().flat_map(|name| self.artifacts_of(name, &member.seat.scope())).collect()
    }
}
