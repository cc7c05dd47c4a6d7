//! What a workflow says of when its jobs start: needs, waves, windows and cancels.

use outstation::engine::tasking::StepRule;
use outstation::model::definition::{OnFailure, When};
use outstation::model::job::JobId;
use outstation::model::name::Name;
use outstation::model::record::Record;
use outstation::model::stream::Span;
use outstation::model::time::WallTime;
use outstation::model::work::Phase;

use super::{Promises, run_of};
use crate::fleet::Fleet;
use crate::tally::Seen;

/// The window of the random workflows.
pub const WINDOW: &str = "*/10 * * * * *";
const WINDOW_EVERY_MILLIS: u64 = 10_000;

impl Promises {
    pub fn note_sent(&mut self, span: &Span) {
        if !span.stream.audience.is_reports() || span.signature.is_none() {
            self.sent.extend(span.records.iter().filter_map(|it| run_of(span, &Record::open(it)?)));
        }
    }
}

impl Fleet {
    pub(super) fn rule_of(&self, job: JobId) -> &StepRule {
        let (plan, recipe) = &self.promises.plans[&job.run];
        &recipe.steps[plan.assignments[job.ordinal as usize].step as usize]
    }

    pub fn was_revoked(&self, node: &Name) -> bool {
        self.machines
            .iter()
            .any(|it| it.seat().name == *node && self.promises.is_revoked(&it.identity.grant.key))
    }

    pub(super) fn check_window(&mut self, record: &Record, at: WallTime) {
        let Record::Progress(progress) = record else { return };
        let Some((plan, recipe)) = self.promises.plans.get(&progress.run) else { return };
        let window = recipe.workflow.window.as_ref().filter(|window| window.cron.to_string() == WINDOW);
        if let Some(window) = window.filter(|_| progress.status.phase == Phase::Running) {
            let undoes = recipe.steps[plan.assignments[progress.ordinal as usize].step as usize].flow.when;
            let is_open = at.0 % WINDOW_EVERY_MILLIS < window.length.0;
            assert!(
                is_open || undoes == Some(When::Failed),
                "a job of {} starts outside its window",
                progress.run
            );
            self.tally.note(Seen::JobInWindow);
        }
    }

    pub(super) fn check_order(&self, job: JobId) {
        let promises = &self.promises;
        let is_lifted = promises.retried.contains(&job.run) || promises.may_be_void(&job.run);
        assert!(
            is_lifted || !promises.stillborn.contains(&job.run),
            "{job} starts though its run was cancelled"
        );
        let wave = promises.plans[&job.run].0.root_of(job.ordinal as usize).wave;
        assert!(wave <= promises.waves.get(&job.run).copied().unwrap_or(0), "{job} starts before its wave");
        self.check_needs(job);
    }

    /// Of the steps that it names. The reference test covers those further upstream.
    fn check_needs(&self, job: JobId) {
        let (plan, recipe) = &self.promises.plans[&job.run];
        let own = &plan.assignments[job.ordinal as usize];
        let flow = &recipe.steps[own.step as usize].flow;
        let is_under = |below, above: u32| plan.line(below).any(|it| *it == plan.targets[above as usize]);
        let reached = |ordinal, phase| self.promises.phases.contains(&((job.run, ordinal), phase));
        let mut any_failed = false;
        for (step, rule) in (0..).zip(&recipe.steps) {
            let waits_for_all = flow.needs_all.contains(&rule.name);
            if !waits_for_all && !flow.needs.contains(&rule.name) {
                continue;
            }
            let all = plan.assignments.iter().filter(|it| (it.root, it.step) == (own.root, step));
            let (on_line, others): (Vec<_>, Vec<_>) = all.partition(|it| {
                waits_for_all || is_under(it.target, own.target) || is_under(own.target, it.target)
            });
            for needed in if on_line.is_empty() { others } else { on_line } {
                let owner = &plan.owners[plan.target_of(needed.ordinal as usize).owner as usize].name;
                let failed = reached(needed.ordinal, Phase::Failed)
                    || reached(needed.ordinal, Phase::Interrupted)
                    || self.was_revoked(owner);
                any_failed |= failed;
                let met = match flow.when {
                    None if failed && rule.flow.on_failure == OnFailure::Continue => true,
                    None | Some(When::Completed) => reached(needed.ordinal, Phase::Completed),
                    Some(When::Failed | When::Always) => true,
                };
                assert!(met, "{job} starts before assignment {} has let it", needed.ordinal);
            }
        }
        assert!(any_failed || flow.when != Some(When::Failed), "{job} starts though nothing has failed");
    }
}
