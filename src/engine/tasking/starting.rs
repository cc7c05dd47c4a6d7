//! Chooses which of this node's assignments starts next.

use super::facts::Facts;
use super::hold::{Hold, Holds};
use super::live::Live;
use super::owner::ABANDONED;
use super::state::State;
use crate::engine::Node;
use crate::engine::supervision::policy;
use crate::model::definition::Overlap;
use crate::model::id::RunId;
use crate::model::job::JobId;
use crate::model::time::SteadyTime;
use crate::model::work::{Action, Phase};

impl Node {
    /// Gives a free slot to the next run in turn. False when there is nothing more to do.
    pub(super) fn start_one(&mut self) -> bool {
        let (runnable, last) = (&self.runs.runnable, self.runs.last_served);
        let after_last = last.and_then(|last| runnable.range(last..).find(|id| **id != last));
        let Some(id) = after_last.or(runnable.first()).copied().filter(|_| self.has_free_slot()) else {
            return false;
        };
        match self.next_to_start(id, false) {
            Some(index) => self.start_job(id, index),
            None => {
                self.runs.runnable.remove(&id);
                self.runs.touched.insert(id);
            }
        }
        self.runs.last_served = Some(id);
        true
    }

    /// Takes approvals or jobs off the agenda until one may start, and parks those that are held.
    pub(super) fn next_to_start(&mut self, id: RunId, approval: bool) -> Option<usize> {
        loop {
            let accepted = self.stance(id).is_some_and(|stance| !stance.cancelled)
                && !self.runs.get(id)?.is_withdrawn(&self.known)
                && self.runs.loaded.get_mut(&id)?.holds_its_files(&self.known);
            let agenda = &mut self.live_mut(id)?.agenda;
            let index = if approval { &mut agenda.to_ask } else { &mut agenda.ready }.pop_first()?;
            let (live, _) = self.live(id)?;
            let (at, step) = (index as usize, live.plan.assignments[index as usize].step);
            let wanted = live.states[at] == State::Ready
                || (live.states[at] == State::Retrying && self.is_due(id, at));
            if wanted
                && live.rule(at).flow.parallel.is_some_and(|limit| live.agenda.running(step) >= limit.get())
            {
                self.live_mut(id)?.agenda.park_over_limit(index, step);
                continue;
            }
            let cleared = accepted && Some(live.plan.root_of(at).wave) <= live.agenda.cleared_wave;
            if wanted && (!cleared || self.has_job_for(id, at)) {
                self.live_mut(id)?.agenda.park(index, approval);
            } else if wanted && self.passes_holds(id, index, approval)? {
                return Some(at);
            }
            self.live_mut(id)?.agenda.pass_turn(step);
        }
    }

    /// If it does not, it is parked or cancelled.
    fn passes_holds(&mut self, id: RunId, index: u32, approval: bool) -> Option<bool> {
        let ((live, facts), at, now) = (self.live(id)?, index as usize, self.known.now);
        let root = live.plan.assignments[at].root;
        let unstarted = !live.roots[root as usize].started;
        let deadline = start_deadline(live, facts, at).filter(|_| unstarted && !self.known.doubts(id));
        let hold = Holds::new(id, live, facts, &self.known, &self.runs).of(at);
        match hold {
            _ if deadline.is_some_and(|deadline| deadline <= now.steady) => {
                let within = live.recipe.workflow.start_within.unwrap_or_default();
                self.cancel_assignment(id, at, format!("the run did not start here within {within}"));
            }
            None if live.may_follow_a_late_completion(facts, at) => {
                let status =
                    policy::with_reason(self.status(id, at), Phase::Interrupted, ABANDONED.to_owned());
                self.report(id, at, status);
            }
            None => {
                let ordinal = live.plan.assignments[at].ordinal;
                let job = JobId { run: id, ordinal, number: self.status(id, at).jobs.saturating_add(1) };
                if live.rule(at).job.lease.clone().is_none_or(|lease| self.claim(&lease, job)) {
                    return Some(true);
                }
                self.live_mut(id)?.agenda.park(index, approval);
            }
            Some(Hold::Queued(other)) if unstarted && live.overlap() == Overlap::Refuse => {
                self.cancel_assignment(
                    id,
                    at,
                    format!("run {other} was under way here, and the workflow refuses overlap"),
                );
            }
            Some(hold) => {
                let opens = match hold {
                    Hold::Window(opens) => opens,
                    Hold::ClockWrong => Some(self.known.clock.right_from()),
                    _ => None,
                };
                let agenda = &mut self.live_mut(id)?.agenda;
                agenda.look_again_at(deadline, opens);
                match hold {
                    Hold::Queued(_) => agenda.park_queued(index, approval, root),
                    _ => agenda.park(index, approval),
                }
            }
        }
        Some(false)
    }
}

impl Live {
    /// The node before has turned out to have completed something under this root that its heir took for interrupted.
    /// Nobody knows how much further it went, so only a retry starts more.
    fn may_follow_a_late_completion(&self, facts: &Facts, index: usize) -> bool {
        let (owner, root) = (self.owner(index), self.plan.assignments[index].root);
        let Some(own) = owner.key.and_then(|key| facts.reports.get(&key)) else { return false };
        let mut theirs =
            owner.predecessors.iter().filter_map(|key| facts.reports.get(key)).flat_map(|it| &it.slots);
        self.slot(facts, index).is_none()
            && theirs.any(|(ordinal, slot)| {
                slot.status.phase == Phase::Completed
                    && own.slots.get(ordinal).is_some_and(|it| it.status.phase == Phase::Interrupted)
                    && self.plan.index_of(*ordinal).is_some_and(|at| self.plan.assignments[at].root == root)
            })
            && !facts.requests.values().any(|filed| matches!(filed.action, Action::Retry(_)))
    }
}

/// The wall clocks are read once, as the release arrives. From then on the steady clock counts.
fn start_deadline(live: &Live, facts: &Facts, index: usize) -> Option<SteadyTime> {
    let within = live.recipe.workflow.start_within?;
    let (_, release) = facts.valid_releases().find(|(wave, _)| *wave >= live.plan.root_of(index).wave)?;
    Some(release.arrived.steady + (release.at + within).since(release.arrived.wall).min(within))
}
