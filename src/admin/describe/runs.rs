//! Runs, their assignments and their jobs.

use super::reasons::Reasons;
use super::{RunSight, Sight};
use crate::admin::Caller;
use crate::admin::conceal::Veil;
use crate::admin::messages::{RunFilter, RunPage};
use crate::admin::paging::{Page, fits};
use crate::admin::views::{self, State};
use crate::engine::Refusal;
use crate::engine::tasking::{Planned, Summary};
use crate::model::definition::Kind;
use crate::model::id::{Ordinal, PublicKey, RunId};
use crate::model::job::JobId;
use crate::model::name::Name;
use crate::model::work::Phase;

pub fn plan(Planned { plan, recipe, .. }: &Planned) -> views::Plan {
    let assignments = plan.assignments.iter().enumerate().map(|(index, assignment)| {
        let (rule, target, root) =
            (&recipe.steps[assignment.step as usize], plan.target_of(index), plan.root_of(index));
        views::PlannedAssignment {
            step: rule.name.clone(),
            target: target.name.clone(),
            node: plan.owners[target.owner as usize].name.clone(),
            root: plan.targets[root.target as usize].name.clone(),
            wave: root.wave + 1,
            needs: rule.flow.needs.iter().chain(&rule.flow.needs_all).cloned().collect(),
        }
    });
    views::Plan {
        workflow: plan.header.name.clone(),
        params: plan.header.params.clone(),
        assignments: assignments.collect(),
    }
}

impl Sight<'_> {
    fn summary(&self, id: RunId, summary: Summary) -> views::RunSummary {
        views::RunSummary {
            id,
            workflow: summary.workflow,
            state: summary.state,
            started_by: self.name_of(&summary.author),
            user: summary.user,
            schedule: summary.schedule,
            submitted: summary.submitted.timestamp(),
            ended: summary.state.is_final().then(|| summary.latest.timestamp()),
            completed: summary.completed,
            total: summary.assignments,
        }
    }

    /// Oldest first, in an order that all nodes agree on.
    fn summaries(&self, filter: &RunFilter) -> Result<Vec<(RunId, Summary)>, Refusal> {
        let RunFilter { target, workflow, search, states } = filter;
        let is_wanted = |(id, summary): &(RunId, Summary)| {
            (states.is_empty() || states.contains(&summary.state))
                && workflow.as_ref().is_none_or(|workflow| summary.workflow == *workflow)
                && fits(summary.workflow.as_str(), search.as_deref())
                && target.as_ref().is_none_or(|target| self.node.run_touches(*id, summary, target))
        };
        let mut runs: Vec<_> = self.node.runs().summaries(self.known).filter(is_wanted).collect();
        let is_unknown =
            |target: &&Name| runs.is_empty() && self.known.inventory().find(target.as_str()).is_none();
        if let Some(target) = target.as_ref().filter(is_unknown) {
            return Err(self.known.unknown(Kind::Target, target));
        }
        runs.sort_by_cached_key(|(id, summary)| (summary.submitted, summary.rank, *id));
        Ok(runs)
    }

    pub fn runs(&self, target: Option<Name>) -> Result<Vec<views::RunSummary>, Refusal> {
        let runs = self.summaries(&RunFilter { target, ..RunFilter::default() })?;
        Ok(runs.into_iter().map(|(id, summary)| self.summary(id, summary)).collect())
    }

    pub fn run_page(&self, caller: &Caller, wanted: &RunPage) -> Result<Page<views::RunSummary>, Refusal> {
        let (runs, veil) = (self.summaries(&wanted.filter)?, Veil::new(self.node, caller));
        let shown = runs.into_iter().rev().filter(|(id, _)| veil.as_ref().is_none_or(|it| it.shows_run(*id)));
        Ok(wanted.window.of(shown).map(|(id, summary)| self.summary(id, summary)))
    }

    /// Of each unfinished run, the assignments on the target or under it.
    pub fn why_target(&self, target: &Name) -> Vec<views::Why> {
        let whys = Self::oldest_first(self.unfinished()).into_iter().filter_map(|run| {
            let plan = &run.live.plan;
            let on_node = |index| plan.owners[plan.target_of(index).owner as usize].name == *target;
            run.why(|index| {
                on_node(index) || plan.line(plan.assignments[index].target).any(|it| it.name == *target)
            })
        });
        whys.filter(|why| !why.assignments.is_empty()).collect()
    }
}

impl RunSight<'_> {
    pub fn has_ended(&self) -> bool {
        self.live.tally.open == 0
    }

    pub fn revision(&self) -> u64 {
        self.live.revision
    }

    pub(super) fn summary(&self) -> Option<views::RunSummary> {
        Some(self.sight.summary(self.run.id, self.run.summary(self.sight.known)?))
    }

    pub(super) fn node_of(&self, index: usize) -> &Name {
        let (owner, members) = (self.live.owner(index), &self.sight.known.members);
        let (slot, ordinal) = (self.live.slot(self.facts, index), &self.live.plan.assignments[index].ordinal);
        let reported = |key: &&PublicKey| {
            let own = self.facts.reports.get(key).and_then(|report| report.slots.get(ordinal));
            own.zip(slot).is_some_and(|(own, slot)| std::ptr::eq(own, slot))
        };
        let key = owner.predecessors.iter().find(reported).or(owner.key.as_ref());
        let planned = &self.live.plan.owners[self.live.plan.target_of(index).owner as usize];
        key.filter(|_| !owner.predecessors.is_empty())
            .and_then(|key| members.seat(key))
            .map_or(&planned.name, |it| &it.name)
    }

    pub(super) fn as_of(&self, index: usize) -> Option<jiff::Timestamp> {
        let recorded = self.live.slot(self.facts, index).map(|slot| slot.at.timestamp());
        if self.live.states[index].is_final() {
            return recorded.or(Some(self.facts.latest.timestamp()));
        }
        self.live.owner(index).key.and_then(|key| self.sight.last_contact(&key)).or(recorded)
    }

    pub(super) fn assignment(&self, index: usize, reasons: &mut Reasons<'_>) -> views::Assignment {
        let (live, slot) = (self.live, self.live.slot(self.facts, index));
        let detail = slot.and_then(|slot| slot.status.detail.as_deref());
        views::Assignment {
            id: self.run.id.assignment(live.plan.assignments[index].ordinal),
            step: live.rule(index).name.clone(),
            target: live.plan.target_of(index).name.clone(),
            node: self.node_of(index).clone(),
            state: live.states[index],
            attempts: slot.map_or(0, |slot| slot.status.attempts),
            exit_code: slot.and_then(|slot| slot.status.exit_code),
            reason: reasons.of(index),
            as_of: self.as_of(index),
            started: slot.and_then(|slot| slot.started).map(|(_, at)| at.timestamp()),
            tail: detail.map(|detail| detail.tail.clone()).unwrap_or_default(),
            outputs: detail.map(|detail| detail.outputs.clone()).unwrap_or_default(),
        }
    }

    fn assignments(&self, wanted: impl Fn(usize) -> bool) -> Vec<views::Assignment> {
        let (indices, mut reasons) = (0..self.live.states.len(), Reasons::new(self));
        indices.filter(|index| wanted(*index)).map(|index| self.assignment(index, &mut reasons)).collect()
    }

    pub fn whole(&self) -> Option<views::Run> {
        Some(views::Run { head: self.head()?, assignments: self.assignments(|_| true) })
    }

    pub(super) fn head(&self) -> Option<views::RunHead> {
        let waves =
            self.live.waves.tallies.iter().filter(|_| self.live.recipe.workflow.rollout.is_some()).map(
                |(wave, tally)| views::Wave {
                    released: *wave <= self.live.released,
                    roots: tally.roots,
                    succeeded: tally.succeeded,
                    ended: tally.ended,
                },
            );
        Some(views::RunHead {
            summary: self.summary()?,
            params: self.live.plan.header.params.clone(),
            partial: self.live.is_part(),
            shared: false,
            reason: self.reason(),
            waves: waves.collect(),
            requests: self.requests(),
        })
    }

    /// Without `since`, only the assignments that failed. Those that merely wait are left out either way.
    pub fn progress(&self, since: Option<u64>) -> Option<views::Progress> {
        let live = self.live;
        // A revision from before the agent restarted says nothing.
        let since = since.map(|since| if since > live.revision { 0 } else { since });
        let changed = |index: usize| match since {
            Some(since) => live.changed[index] > since && live.states[index] >= State::Running,
            None => live.states[index].is_failure(),
        };
        Some(views::Progress {
            summary: self.summary()?,
            reason: self.reason().or_else(|| self.stall()),
            revision: live.revision,
            counts: State::ALL.into_iter().zip(live.counts).filter(|(_, count)| *count > 0).collect(),
            changed: self.assignments(changed),
        })
    }

    /// While nothing is under way, what the first assignment that could start waits for.
    fn stall(&self) -> Option<String> {
        let busy =
            State::ALL.into_iter().any(|state| state.is_under_way() && self.live.counts[state as usize] > 0);
        let first = self
            .live
            .states
            .iter()
            .position(|state| matches!(state, State::Ready | State::Pending))
            .filter(|_| !busy)?;
        Reasons::new(self).obstacle(first)
    }

    pub fn why(&self, wanted: impl Fn(usize) -> bool) -> Option<views::Why> {
        let views::RunSummary { id, workflow, state, .. } = self.summary()?;
        let assignments = self.assignments(|index| !self.live.states[index].is_final() && wanted(index));
        Some(views::Why { run: id, workflow, state, reason: self.reason(), assignments })
    }

    pub fn jobs(&self, only: Option<Ordinal>) -> views::Jobs {
        /// An assignment whose target is not reachable for days has more, and they all say the same.
        const JOBS_PER_ASSIGNMENT: u32 = 100;
        let live = self.live;
        let indices = only
            .and_then(|ordinal| live.plan.index_of(ordinal))
            .map_or(0..live.states.len(), |index| index..index + 1);
        let mut jobs = Vec::new();
        for index in indices.clone() {
            let Some((owner, slot)) = live.owner(index).key.zip(live.slot(self.facts, index)) else {
                continue;
            };
            let (status, ordinal) = (&slot.status, live.plan.assignments[index].ordinal);
            jobs.extend((status.jobs.saturating_sub(JOBS_PER_ASSIGNMENT)..status.jobs).map(|before| {
                let is_last = before + 1 == status.jobs;
                views::Job {
                    id: JobId { run: self.run.id, ordinal, number: before + 1 },
                    owner,
                    running: is_last && status.phase == Phase::Running,
                    assignment: self.run.id.assignment(ordinal),
                    step: live.rule(index).name.clone(),
                    target: live.plan.target_of(index).name.clone(),
                    node: self.node_of(index).clone(),
                    tail: status
                        .detail
                        .as_ref()
                        .filter(|_| is_last)
                        .map(|detail| detail.tail.clone())
                        .unwrap_or_default(),
                }
            }));
        }
        views::Jobs { ended: live.states[indices].iter().all(|state| state.is_final()), jobs }
    }
}
