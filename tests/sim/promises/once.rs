//! Promise 3: one job at a time for an assignment, none after its completion, and no outcome that is guessed.

use outstation::engine::alarm::AlarmKind;
use outstation::model::id::PublicKey;
use outstation::model::job::{Exit, JobId, JobResult};
use outstation::model::revocation::Revocation;
use outstation::model::stream::Audience;
use outstation::model::work::{Phase, Progress};

use super::bounds::is_scheduled;
use super::{Assignment, Completions};
use crate::fleet::Fleet;
use crate::tally::Seen;

const DEFAULT_ATTEMPTS: u32 = 3;

/// Of a node whose disk may lack something that was done under its key.
#[derive(Clone, Default)]
pub struct SetBack {
    /// What it must not repeat all the same, since each peer that it may have relied on held it.
    witnessed: Completions,
    noticed: bool,
}

/// Of a revoked node.
pub(super) struct Estate {
    /// What each hub held as it revoked the node.
    completed: Completions,
    merely_dead: bool,
}

impl Fleet {
    /// The machine's disk is an earlier one, or a copy. If it cannot tell, it goes on with the runs that it holds,
    /// and with its schedules.
    pub fn note_set_back(&mut self, index: usize, noticed: bool) {
        let machine = &mut self.machines[index];
        let is_scheduled = |run| self.promises.plans.get(run).is_some_and(|(plan, _)| is_scheduled(plan));
        let goes_on = |run| machine.disk.past.runs.contains(run) || is_scheduled(run);
        let witnessed = self
            .promises
            .completed
            .iter()
            .filter(|((run, _), _)| noticed || !goes_on(run))
            .copied()
            .collect();
        machine.set_back = Some(SetBack { witnessed, noticed });
        // A job that this disk has as running may since have ended in a way that costs no attempt.
        for history in machine.disk.past.own.values_mut().filter(|it| it.status.phase == Phase::Running) {
            history.attempts = history.attempts.saturating_sub(1);
        }
        // The cancel may have gone with the disk.
        self.promises.stillborn.clear();
    }

    /// `trust-data`, or a bundle for a node that has not noticed: it goes on from what it holds.
    pub fn note_no_witness(&mut self, index: usize, even_if_noticed: bool) {
        if let Some(set_back) = &mut self.machines[index].set_back {
            set_back.witnessed.retain(|_| set_back.noticed && !even_if_noticed);
        }
    }

    pub fn note_contact(&mut self, index: usize, peer: usize) {
        let Some(mut set_back) = self.machines[index].set_back.take() else { return };
        let reports = Audience::Reports(self.machines[index].seat().site.clone());
        let is_unsure = |index| self.has_alarm(index, AlarmKind::Restored);
        if self.machines[peer].seat().reads(&reports)
            && (!set_back.noticed || (is_unsure(index) && !is_unsure(peer)))
        {
            set_back.witnessed.retain(|it| self.machines[peer].disk.past.completed.contains(it));
        }
        self.machines[index].set_back = Some(set_back);
    }

    pub(super) fn note_revocation(&mut self, index: usize, revocation: &Revocation) {
        let held = &self.machines[index].disk.past.completed;
        let first = || Estate { completed: held.clone(), merely_dead: true };
        let estate = self.promises.revoked.entry(revocation.key).or_insert_with(first);
        estate.completed.retain(|it| held.contains(it));
        estate.merely_dead &= revocation.dead;
    }

    pub fn note_ended(&mut self, index: usize, JobResult { id, exit, .. }: &JobResult) {
        let machine = &mut self.machines[index];
        let history = machine.disk.past.own.entry((id.run, id.ordinal)).or_default();
        if matches!(exit, Exit::Code(75) | Exit::Stopped) {
            history.attempts = history.attempts.saturating_sub(1);
        }
        history.failed = matches!(exit, Exit::Code(1..) | Exit::TimedOut).then_some((self.now, machine.boot));
        self.promises.succeeded.extend((*exit == Exit::Code(0)).then_some((id.run, id.ordinal)));
    }

    /// An approval needs no job, and a step that reboots ends its own.
    pub(super) fn may_have_completed(&self, (run, ordinal): Assignment) -> bool {
        let Some((plan, recipe)) = self.promises.plans.get(&run) else { return true };
        let Some(assignment) = plan.assignments.get(ordinal as usize) else { return true };
        let rule = &recipe.steps[assignment.step as usize];
        rule.approval.is_some() || rule.flow.reboots || self.promises.succeeded.contains(&(run, ordinal))
    }

    pub(super) fn check_outcome(&mut self, Progress { run, ordinal, status }: &Progress, author: PublicKey) {
        let id = (*run, *ordinal);
        if self.promises.forged_results.contains(&(id, author)) {
            return;
        }
        self.promises.phases.insert((id, status.phase));
        if status.phase == Phase::Completed {
            assert!(
                self.may_have_completed(id),
                "promise 3: {id:?} is completed, and no job of it has succeeded"
            );
            self.promises.completed.insert((id, author));
        }
    }

    pub(super) fn check_once(&mut self, index: usize, job: JobId) {
        let (id, machine) = ((job.run, job.ordinal), &self.machines[index]);
        let (key, past) = (machine.identity.grant.key, &machine.disk.past);
        let busy = self.machines.iter().enumerate().filter(|(_, it)| {
            it.runner.as_ref().is_some_and(|runner| runner.running().any(|it| (it.run, it.ordinal) == id))
        });
        for (other, grant) in busy.map(|(other, it)| (other, &it.identity.grant)) {
            // Nothing stops a copy that has not been found, or a revoked box.
            let is_apart = other != index
                && (grant.key == key || [grant.key, key].iter().any(|it| self.promises.is_revoked(it)));
            assert!(is_apart, "promise 3: {job} starts beside another job of its assignment");
        }
        if past.twins.live {
            let working = *self.promises.working_copies.entry((key, past.twins)).or_insert(index);
            assert_eq!(working, index, "promise 3: {job} starts at a second copy of a node");
        }
        // Two copies that fire one schedule write one run twice, and each prunes its own.
        let is_doubled = self.machines.iter().filter(|it| it.identity.grant.key == key).count() > 1
            && is_scheduled(&self.promises.plans[&job.run].0);
        if is_doubled && self.promises.may_be_pruned(&job.run) {
            return self.tally.note(Seen::RepeatWithinLimit);
        }
        let answers_for = machine.set_back.as_ref().map_or(&self.promises.completed, |it| &it.witnessed);
        let repeats = past.completed.contains(&(id, key)) || answers_for.contains(&(id, key));
        assert!(!repeats, "promise 3: {job} starts after its completion");
        self.tally.note_if(self.promises.completed.contains(&(id, key)), Seen::RepeatWithinLimit);
        self.promises.started.insert((id, key));
        self.check_inheritance(index, job);
        self.check_attempts(index, job);
    }

    fn check_inheritance(&mut self, index: usize, job: JobId) {
        let machine = &self.machines[index];
        let Some(former) = machine.seat().replaces else { return };
        let (its, estate) = (((job.run, job.ordinal), former), &self.promises.revoked[&former]);
        let repeats = estate.completed.contains(&its)
            || (estate.merely_dead && machine.disk.past.completed.contains(&its));
        assert!(!repeats, "promise 3: {job} starts after the node before had completed it");
        let is_unasked = self.promises.started.contains(&its) && !self.promises.retried.contains(&job.run);
        assert!(!is_unasked, "promise 3: {job} starts, with no retry, after the node before had begun it");
        self.tally.note(Seen::JobOfAnHeir);
    }

    fn check_attempts(&mut self, index: usize, job: JobId) {
        let attempts = self.rule_of(job).job.retry.attempts.map_or(DEFAULT_ATTEMPTS, u32::from);
        let history = self.machines[index].disk.past.own.entry((job.run, job.ordinal)).or_default();
        assert!(history.launched.insert(job.number), "promise 3: {job} starts twice");
        history.attempts += 1;
        assert!(history.attempts <= attempts, "promise 7: {job} is past its attempts");
    }
}
