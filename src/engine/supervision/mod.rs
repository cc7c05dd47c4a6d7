//! Jobs: the intent is recorded before each launch, and each result before the runner may forget it.

mod environment;
pub mod policy;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use self::policy::Circumstances;
use super::Node;
use super::effect::{Effect, JobEffect};
use super::tasking::Tier;
use crate::model::entry::Note;
use crate::model::id::{RunId, RunnerId};
use crate::model::job::{Exit, JobId, JobResult};
use crate::model::name::env_word;
use crate::model::work::{Detail, Phase, Status};

#[derive(Default)]
pub struct Supervision {
    /// The runner that was given every job that is recorded as running.
    pub(super) runner: Option<RunnerId>,
    attached: bool,
    suspended: bool,
    /// Jobs of runs that a revocation has made void.
    void: BTreeSet<JobId>,
    /// What the runner has, each with whether it has been told to stop.
    jobs: BTreeMap<JobId, bool>,
}

impl Supervision {
    pub(super) fn job_ids(&self) -> impl Iterator<Item = JobId> {
        self.jobs.keys().copied()
    }

    /// While no runner is attached, nothing is known to be.
    pub(super) fn is_dead(&self, job: JobId) -> bool {
        self.attached && !self.jobs.contains_key(&job)
    }
}

/// What a runner had in hand as the driver attached to it.
#[derive(Debug)]
pub struct Attached {
    pub runner: RunnerId,
    pub running: Vec<JobId>,
    pub ended: Vec<JobResult>,
    /// The runner before this one exited in good order, with nothing in hand. Otherwise, if the runner is a
    /// new one, the driver has seen to it that all the old one's jobs are dead.
    pub previous_exited_empty: bool,
}

impl Node {
    pub fn runner(&self) -> Option<RunnerId> {
        self.supervision.runner
    }

    /// The runner's jobs.
    pub fn jobs(&self) -> usize {
        self.supervision.jobs.len()
    }

    /// Whether it has the run's plan, or one of its jobs.
    pub fn uses_folder_of(&self, run: RunId) -> bool {
        run.is_standing()
            || self.runs.tier(run) == Some(Tier::Origin)
            || self.supervision.jobs.keys().any(|job| job.run == run)
    }

    /// Whether any job is recorded as running, and so may have left processes behind.
    pub fn expects_jobs(&self) -> bool {
        let mut own = self
            .runs
            .loaded()
            .filter_map(|run| Some((run.facts.reports.get(&self.known.me.key)?, &run.facts.since)));
        own.any(|(report, since)| {
            since
                .keys()
                .any(|it| report.slots.get(it).is_some_and(|slot| slot.status.phase == Phase::Running))
        })
    }

    pub fn handle_attached(&mut self, Attached { runner, running, ended, previous_exited_empty }: Attached) {
        let same = self.supervision.runner == Some(runner);
        self.supervision.attached = true;
        self.site.charter_due = true;
        self.supervision.jobs =
            running.iter().chain(ended.iter().map(|result| &result.id)).map(|id| (*id, false)).collect();
        for id in self.runs.loaded().map(|run| run.id).collect::<Vec<_>>() {
            self.runs.refresh(id, &self.known);
            self.account_for_jobs(id, same || previous_exited_empty);
        }
        for result in ended {
            self.handle_result(result);
        }
        self.stop_unrecorded_jobs();
        if !same {
            self.note(Note::Runner(runner));
        }
        self.runs.reconsider_all();
    }

    /// Only a journal that was set back has no record of a job. Its assignment waits until it is dead.
    pub(super) fn stop_unrecorded_jobs(&mut self) {
        for job in self.supervision.job_ids().filter(|_| !self.known.recovery.is_unsure()).collect::<Vec<_>>()
        {
            if self.running_index(job).is_none() && self.runs.get(job.run).is_none_or(|run| run.live.is_ok())
            {
                self.stop(job);
            }
        }
    }

    pub fn handle_detached(&mut self) {
        self.supervision.attached = false;
    }

    /// Ends all jobs and starts no more. The next agent goes on from there.
    pub fn handle_suspend(&mut self) {
        self.supervision.suspended = true;
        for job in self.supervision.jobs.keys().copied().collect::<Vec<_>>() {
            self.stop(job);
        }
    }

    /// These runs had their plans before the journal was folded again.
    pub(super) fn stop_void_jobs(&mut self, had_plans: &[RunId]) {
        for job in self.supervision.job_ids().filter(|job| had_plans.contains(&job.run)).collect::<Vec<_>>() {
            if self.runs.tier(job.run) != Some(Tier::Origin) {
                self.supervision.void.insert(job);
                self.stop(job);
            }
        }
    }

    pub fn handle_result(&mut self, result: JobResult) {
        let job = result.id;
        self.supervision.jobs.remove(&job);
        self.load_run(job.run);
        self.site.charter_due |= self.instance_under(job).is_some();
        let is_void = self.supervision.void.remove(&job);
        match self.running_index(job) {
            Some(index) => self.record_result(index, result),
            None if is_void => {}
            None if self.known.recovery.is_unsure() => return self.known.recovery.keep_result(result),
            // This version cannot evaluate the run. The runner keeps the result for one that can.
            None if self
                .runs
                .get(job.run)
                .is_some_and(|run| run.live.is_err() && !run.facts.since.is_empty()) =>
            {
                return;
            }
            None => self.runs.reconsider_all(),
        }
        self.batch.effects.push(Effect::Job(JobEffect::Forget(job)));
    }

    fn running_index(&self, job: JobId) -> Option<usize> {
        let (live, facts) = self.live(job.run)?;
        let index = live
            .plan
            .index_of(job.ordinal)
            .filter(|index| live.owner(*index).key == Some(self.known.me.key))?;
        live.slot(facts, index)
            .filter(|slot| (slot.status.phase, slot.status.jobs) == (Phase::Running, job.number))
            .map(|_| index)
    }

    fn record_result(&mut self, index: usize, result: JobResult) {
        let (job, Some((live, facts))) = (result.id, self.live(result.id.run)) else { return };
        let status = self.status(job.run, index);
        let since = facts.since.get(&job.ordinal).filter(|_| status.unreachable > 0);
        let now = Circumstances {
            cancelled: live.owner(index).cancelled,
            boot: self.known.boot,
            unreachable_for: since
                .map(|since| self.known.now.steady.since(since.unreachable))
                .unwrap_or_default(),
        };
        self.report(job.run, index, policy::after_job(live.rule(index), status, result, &now));
    }

    fn job_id(&self, run: RunId, index: usize) -> Option<JobId> {
        Some(JobId {
            run,
            ordinal: self.live(run)?.0.plan.assignments[index].ordinal,
            number: self.status(run, index).jobs,
        })
    }

    /// Settles what is recorded as running and is not with the runner. If no job can have been lost, the agent
    /// must have stopped between the intent and the launch, so the same job is launched now.
    pub(super) fn account_for_jobs(&mut self, run: RunId, none_lost: bool) {
        let cancelled = self.live(run).is_some_and(|(live, _)| live.is_cancelled_here());
        if self.known.doubts(run) && !cancelled {
            return;
        }
        let none_lost = none_lost && !self.known.recovery.is_unsure();
        let knows_its_past = self.known.streams.is_sound(&self.known.own_reports());
        for index in self.under_way(run) {
            let (status, Some((job, (live, facts)))) =
                (self.status(run, index), self.job_id(run, index).zip(self.live(run)))
            else {
                return;
            };
            let own_write = facts.since.get(&job.ordinal).is_some_and(|since| since.own_write);
            let rebooted = policy::has_rebooted(&status, self.known.boot);
            let lease = live.rule(index).job.lease.clone();
            match status.phase {
                Phase::Rebooting if rebooted => {
                    self.report(run, index, Status { phase: Phase::Completed, ..status })
                }
                Phase::Running if !self.supervision.attached || self.supervision.jobs.contains_key(&job) => {
                    lease.into_iter().for_each(|lease| self.resume_claim(lease, job));
                }
                // Its lease may have run out since.
                Phase::Running
                    if none_lost && own_write && (live.owner(index).cancelled || lease.is_some()) =>
                {
                    self.record_result(index, JobResult::bare(job, Exit::Stopped));
                }
                Phase::Running if none_lost && own_write && rebooted => {
                    self.report(run, index, Status { detail: self.running_detail(true), ..status });
                    self.launch(job, index);
                }
                Phase::Running if none_lost && own_write => self.launch(job, index),
                Phase::Running if own_write || knows_its_past => {
                    self.record_result(index, JobResult::bare(job, Exit::Vanished))
                }
                _ => {}
            }
        }
    }

    pub(super) fn has_free_slot(&self) -> bool {
        let Supervision { attached, suspended, jobs, .. } = &self.supervision;
        *attached
            && !suspended
            && jobs.len() < self.settings.slots
            && self.known.streams.is_sound(&self.known.own_reports())
    }

    pub(super) fn has_job_for(&self, run: RunId, index: usize) -> bool {
        let any_number = |job| JobId { number: 0, ..job }..=JobId { number: u32::MAX, ..job };
        self.job_id(run, index)
            .is_some_and(|job| self.supervision.jobs.range(any_number(job)).next().is_some())
    }

    fn running_detail(&self, reboots: bool) -> Option<Box<Detail>> {
        reboots.then(|| Box::new(Detail { boot: Some(self.known.boot), ..Detail::default() }))
    }

    pub(super) fn start_job(&mut self, run: RunId, index: usize) {
        let (last, Some((live, _))) = (self.status(run, index), self.live(run)) else { return };
        let detail = self.running_detail(live.rule(index).flow.reboots);
        let (jobs, attempts) = (last.jobs.saturating_add(1), last.attempts.saturating_add(1));
        self.report(
            run,
            index,
            Status { phase: Phase::Running, jobs, attempts, exit_code: None, detail, ..last },
        );
        if let Some(job) = self.job_id(run, index) {
            self.launch(job, index);
        }
    }

    fn launch(&mut self, id: JobId, index: usize) {
        let Some((live, facts)) = self.live(id.run) else { return };
        let mut job =
            environment::job(id, self.status(id.run, index).attempts, index, live, facts, &self.known);
        let artifacts = live.artifacts_at(index).map(|(content, label)| {
            let variable = format!("OUTSTATION_ARTIFACT_{}", env_word(label.name()));
            (variable, format!("{}/{content}", self.settings.artifact_folder))
        });
        job.equip(live.rule(index).job.user.as_ref(), artifacts.collect());
        let fence = live.rule(index).job.lease.as_ref().and_then(|lease| self.site.claims.fence(lease, id));
        job.env.extend(fence.map(|fence| ("OUTSTATION_FENCE".to_owned(), fence.to_string())));
        let artifacts = live.artifacts_at(index).map(|(content, _)| content).collect();
        let files = Arc::clone(&live.recipe.files);
        self.supervision.jobs.insert(id, false);
        self.site.charter_due |= self.instance_under(id).is_some();
        self.batch.effects.push(Effect::Job(JobEffect::Launch { job, files, artifacts }));
    }

    pub(super) fn stop_job(&mut self, run: RunId, index: usize) {
        if let Some(job) = self.job_id(run, index) {
            self.stop(job);
        }
    }

    fn stop(&mut self, job: JobId) {
        if self.supervision.jobs.get_mut(&job).is_some_and(|stopping| !std::mem::replace(stopping, true)) {
            self.batch.effects.push(Effect::Job(JobEffect::Stop(job)));
        }
    }
}
