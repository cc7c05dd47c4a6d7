//! Promise 1: a node that has nothing left to write has started all that it could of the runs that it has accepted,
//! whatever its links and its clock.

use outstation::engine::alarm::AlarmKind;
use outstation::engine::tasking::Recipe;
use outstation::model::definition::Overlap;
use outstation::model::id::RunId;
use outstation::model::plan::Plan;
use outstation::model::work::Phase;

use super::bounds::BACKOFF;
use crate::fleet::Fleet;
use crate::tally::Seen;

impl Fleet {
    /// The holds that docs/recovery.md states. An alarm excuses only a node that has met with its cause.
    fn may_hold_its_work(&self, index: usize) -> bool {
        let machine = &self.machines[index];
        let alarms = [AlarmKind::Restored, AlarmKind::Recovering, AlarmKind::Clone];
        // It may have got its acceptance of a run back, and not yet what the run needs.
        let is_fetching = || {
            let known = machine.agent.as_ref().unwrap().node.known();
            !known.blobs.wanted().is_empty() || alarms.into_iter().any(|kind| self.has_alarm(index, kind))
        };
        machine.full
            || self.promises.is_revoked(&machine.identity.grant.key)
            || (machine.set_back.is_some() && is_fetching())
    }

    pub fn check_progress(&mut self, index: usize) {
        let machine = &self.machines[index];
        let (Some(agent), Some(runner), past) = (&machine.agent, &machine.runner, &machine.disk.past) else {
            return;
        };
        let is_free = self.is_idle(index) && agent.attachment.is_some() && runner.len() < agent.slots;
        if !is_free || past.switched || self.may_hold_its_work(index) {
            return;
        }
        let plans = &self.promises.plans;
        for run in past.stances.values().filter(|stance| !stance.cancelled).map(|stance| &stance.run) {
            let Some((plan, recipe)) = plans.get(run) else { continue };
            let is_rival = |other: &RunId| {
                other != run && plans.get(other).is_none_or(|it| it.0.header.name == plan.header.name)
            };
            let may_wait = past.halted.contains(run)
                || recipe.workflow.window.is_some()
                || (recipe.workflow.overlap != Overlap::Allow && past.runs.iter().any(is_rival));
            if !(may_wait || self.promises.may_be_pruned(run) || self.promises.may_be_void(run)) {
                self.tally.note(Seen::ProgressChecked);
                let stalled = self.stalled(index, *run, plan, recipe);
                assert_eq!(stalled, None, "promise 1: {} does not go on with run {run}", machine.seat().name);
            }
        }
    }

    /// An assignment of the first wave that waits for nothing, or before which all under its root has completed here.
    fn stalled(&self, index: usize, run: RunId, plan: &Plan, recipe: &Recipe) -> Option<(u32, Phase)> {
        let machine = &self.machines[index];
        let (past, started) = (&machine.disk.past, machine.agent.as_ref()?.started.0);
        let mut completed_so_far = vec![true; plan.roots.len()];
        plan.assignments.iter().enumerate().find_map(|(at, assignment)| {
            let (id, rule) = ((run, assignment.ordinal), &recipe.steps[assignment.step as usize]);
            let history = past.own.get(&id);
            let phase = history.map_or(Phase::Reopened, |it| it.status.phase);
            let may_start = assignment.waits.is_empty() || completed_so_far[assignment.root as usize];
            completed_so_far[assignment.root as usize] &= phase == Phase::Completed;
            let is_own =
                plan.owners[plan.target_of(at).owner as usize].key == Some(machine.identity.grant.key);
            let is_plain =
                rule.flow.when.is_none() && rule.flow.parallel.is_none() && plan.root_of(at).wave == 0;
            let may_lack =
                machine.set_back.is_some() && !(rule.job.artifacts.is_empty() && rule.job.secrets.is_empty());
            let is_due = match history {
                _ if !is_own || !is_plain || may_lack || machine.runner.as_ref()?.has_job_of(id) => false,
                Some(history) if phase == Phase::Asking => {
                    past.answered.contains(&(id, history.status.serial))
                }
                Some(history) if phase == Phase::Retrying => {
                    let backoff = rule.job.retry.backoff.unwrap_or(BACKOFF).0 << history.status.jobs;
                    may_start && self.now > history.since.max(started) + backoff
                }
                _ => phase == Phase::Running || (phase == Phase::Reopened && may_start),
            };
            is_due.then_some((assignment.ordinal, phase))
        })
    }
}
