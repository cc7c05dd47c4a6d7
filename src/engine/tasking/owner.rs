//! What a node does about its own assignments: accept them, run their timers, and report on them.

use super::events::{Happening, Turn};
use super::facts::{Facts, Since, Slot};
use super::live::Live;
use super::recipe::StepRule;
use super::run::{Arrival, Run};
use crate::engine::supervision::policy;
use crate::engine::{Known, Node};
use crate::model::id::RunId;
use crate::model::job::Question;
use crate::model::record::Record;
use crate::model::stream::{Audience, StreamId};
use crate::model::time::SteadyTime;
use crate::model::work::{Action, Detail, Phase, Progress, Stance, Status};

pub const ABANDONED: &str = "its outcome is not known: its node was revoked or replaced";

/// When the assignment's status runs out by itself.
pub(super) fn due(rule: &StepRule, slot: Option<&Slot>, since: Option<&Since>) -> Option<SteadyTime> {
    policy::due(rule, &slot?.status, since?.status, since?.unreachable)
}

impl Node {
    pub(in crate::engine) fn live(&self, id: RunId) -> Option<(&Live, &Facts)> {
        let run = self.runs.get(id)?;
        Some((run.live.as_ref().ok()?, &run.facts))
    }

    pub(super) fn live_mut(&mut self, id: RunId) -> Option<&mut Live> {
        self.runs.loaded.get_mut(&id)?.live.as_mut().ok()
    }

    pub(in crate::engine) fn status(&self, id: RunId, index: usize) -> Status {
        let slot = self.live(id).and_then(|(live, facts)| live.slot(facts, index));
        slot.map(|slot| slot.status.clone()).unwrap_or_default()
    }

    /// Records the status that follows the assignment's present one.
    pub(in crate::engine) fn report(&mut self, id: RunId, index: usize, mut status: Status) {
        let Some(turn) = self.live(id).map(|(live, _)| Turn::new(live, index, &status)) else { return };
        let ordinal = turn.ordinal;
        self.announce(id, Happening::Assignment(turn));
        status.serial = status.serial.saturating_add(1);
        self.write_report(id, Record::Progress(Progress { run: id, ordinal, status }));
    }

    pub(super) fn write_report(&mut self, id: RunId, record: Record) {
        self.write(Audience::Reports(self.known.me.seat.site.clone()), record);
        self.runs.refresh(id, &self.known);
    }

    pub(in crate::engine) fn cancel_assignment(&mut self, id: RunId, index: usize, reason: String) {
        self.report(id, index, policy::with_reason(self.status(id, index), Phase::Cancelled, reason));
    }

    pub(in crate::engine) fn poll_runs(&mut self) {
        self.runs.spread_news(&self.known);
        loop {
            while let Some(id) = self.runs.touched.pop_first() {
                self.attend(id);
            }
            if !self.start_one() {
                break;
            }
        }
    }

    fn attend(&mut self, id: RunId) {
        self.runs.refresh(id, &self.known);
        let Some(run) = self.runs.loaded.get_mut(&id) else { return };
        let reconsider = std::mem::take(&mut run.due.reconsider);
        let live = run.live.as_ref().ok();
        self.known.artifacts.review |= live.is_some_and(|it| {
            !it.plan.header.pins.artifacts.is_empty() && (reconsider || it.agenda.open == 0)
        });
        let owns = live.is_some_and(|live| live.agenda.owner.is_some()) && !run.is_withdrawn(&self.known);
        // A node that is fetching its own lost records does not yet know what it has done.
        if owns && self.known.streams.is_sound(&self.known.own_reports()) && self.take_over(id) {
            let Some(run) = self.runs.loaded.get_mut(&id) else { return };
            if reconsider {
                run.review_agenda(&self.known);
                self.run_timers(id);
                self.answer_requests(id);
                self.account_for_jobs(id, false);
            }
            self.take_stance(id);
            self.run_timers(id);
            while let Some(index) = self.next_to_start(id, true) {
                self.ask(id, index);
            }
            if self.live(id).is_some_and(|(live, _)| !live.agenda.ready.is_empty()) {
                self.runs.runnable.insert(id);
            }
        }
        let soak_ends = self.command(id);
        self.announce_end(id);
        let wake = self
            .live(id)
            .and_then(|(live, _)| live.agenda.wake(self.known.now))
            .filter(|wake| *wake > self.known.now.steady);
        self.runs.list_expectations(id);
        self.runs.set_wake(id, wake.into_iter().chain(soak_ends).min());
    }

    /// Records as interrupted what a predecessor has left of the run, once there is something to do for it.
    /// False if the run is not this node's to work on yet.
    fn take_over(&mut self, id: RunId) -> bool {
        let (known, Some((live, facts))) = (&self.known, self.live(id)) else { return false };
        let Some(owner) = live.agenda.owner.map(|index| &live.owners[index]) else { return false };
        if known.members.is_revoked(&known.me.key) {
            return false;
        } else if owner.accepted || facts.origin.as_ref().is_some_and(|it| it.author == known.me.key) {
            return true;
        } else if !known.has_inherited() || (owner.orphaned && live.agenda.open == 0) {
            return false;
        }
        let indices = owner.assignments.iter().take_while(|_| owner.orphaned).map(|index| *index as usize);
        let interrupted = indices.filter(|index| live.is_abandoned(facts, *index)).map(|index| {
            // Under the same serial, which a retry that is on its way names.
            let status =
                policy::with_reason(self.status(id, index), Phase::Interrupted, ABANDONED.to_owned());
            Progress { run: id, ordinal: live.plan.assignments[index].ordinal, status }
        });
        for progress in interrupted.collect::<Vec<_>>() {
            self.write_report(id, Record::Progress(progress));
        }
        true
    }

    pub(super) fn stance(&self, id: RunId) -> Option<Stance> {
        self.runs.get(id)?.facts.reports.get(&self.known.me.key)?.stance
    }

    fn take_stance(&mut self, id: RunId) {
        let (stance, Some((live, facts))) = (self.stance(id), self.live(id)) else { return };
        let was_cancelled = stance.map(|stance| stance.cancelled);
        let is_anothers = facts.origin.as_ref().is_some_and(|origin| origin.author != self.known.me.key);
        let cancelled = match was_cancelled {
            Some(true) => !facts.is_taken_up_again(&self.known.me.seat.scope()),
            _ => live.agenda.controls.cancelled && live.agenda.open > 0,
        };
        if was_cancelled != Some(cancelled)
            && (cancelled || self.runs.loaded.get_mut(&id).is_some_and(|run| run.can_accept(&self.known)))
        {
            let serial = stance.map_or(1, |stance| stance.serial.saturating_add(1));
            self.write_report(id, Record::Stance(Stance { run: id, serial, cancelled }));
            if is_anothers && !cancelled {
                self.announce(id, Happening::Accepted);
            }
        }
        if !cancelled {
            return;
        }
        for index in self.under_way(id) {
            match self.status(id, index).phase {
                Phase::Running => self.stop_job(id, index),
                _ => self.cancel_assignment(id, index, "the run was cancelled".to_owned()),
            }
        }
    }

    pub(in crate::engine) fn under_way(&self, id: RunId) -> Vec<usize> {
        self.live(id)
            .iter()
            .flat_map(|(live, _)| &live.agenda.under_way)
            .map(|index| *index as usize)
            .collect()
    }

    fn run_timers(&mut self, id: RunId) {
        let now = self.known.now;
        if self.known.doubts(id) {
            return;
        }
        if let Some(live) = self.live_mut(id) {
            live.agenda.release_if_due(now);
        }
        while let Some(live) = self.live_mut(id)
            && let Some((_, index)) =
                live.agenda.timers.first().copied().filter(|(due, _)| *due <= now.steady)
        {
            live.agenda.timers.pop_first();
            let index = index as usize;
            let Some((live, _)) = self.live(id).filter(|_| self.is_due(id, index)) else { continue };
            let status = self.status(id, index);
            match status.phase {
                Phase::Asking => self.cancel_assignment(id, index, "it expired without an answer".to_owned()),
                Phase::Rebooting if policy::has_rebooted(&status, self.known.boot) => {}
                Phase::Rebooting => self.report(id, index, policy::did_not_reboot(live.rule(index), status)),
                _ => {
                    if let Some(live) = self.live_mut(id) {
                        live.agenda.offer(index as u32, false);
                    }
                }
            }
        }
    }

    pub(super) fn is_due(&self, id: RunId, index: usize) -> bool {
        self.live(id).is_some_and(|(live, facts)| {
            let since = facts.since.get(&live.plan.assignments[index].ordinal);
            due(live.rule(index), live.slot(facts, index), since)
                .is_some_and(|due| due <= self.known.now.steady)
        })
    }

    fn ask(&mut self, id: RunId, index: usize) {
        let Some(approval) = self.live(id).and_then(|(live, _)| live.rule(index).approval.clone()) else {
            return;
        };
        let question = Some(Question::new(approval.message, approval.approve_label, approval.reject_label));
        let detail = Detail { question, ..Detail::default() }.boxed();
        self.report(id, index, Status { phase: Phase::Asking, detail, ..self.status(id, index) });
    }
}

impl Live {
    pub(in crate::engine) fn has_open_work_here(&self) -> bool {
        self.agenda.owner.is_some() && self.agenda.open > 0
    }

    pub(in crate::engine) fn is_cancelled_here(&self) -> bool {
        self.agenda.controls.cancelled
    }
}

impl Run {
    fn review_agenda(&mut self, known: &Known) {
        let Ok(Live { agenda, .. }) = &mut self.live else { return };
        agenda.controls = self.facts.controls(&known.me.seat.scope());
        let cleared = self
            .facts
            .valid_releases()
            .rev()
            .position(|(_, release)| known.streams.is_cleared(&release.location));
        agenda.cleared_wave =
            cleared.and_then(|nth| self.facts.valid_releases().nth_back(nth)).map(|(wave, _)| wave);
        self.expects.extend((cleared != Some(0)).then_some(Arrival::Clearance));
        agenda.release_all();
    }

    /// A node that was set back may get its acceptance back before them.
    pub(super) fn holds_its_files(&mut self, known: &Known) -> bool {
        let Ok(Live { agenda, .. }) = &mut self.live else { return false };
        while agenda.missing.pop_if(|hash| known.blobs.holds(hash)).is_some() {}
        self.expects.extend(agenda.missing.last().copied().map(Arrival::Blob));
        agenda.missing.is_empty()
    }

    /// It holds every file, artifact and secret, and all that its peer had to say about the run. From then on the run needs no link.
    fn can_accept(&mut self, known: &Known) -> bool {
        let has_files = self.holds_its_files(known);
        let stocked = self.live.as_ref().is_ok_and(|live| {
            let secret = live.agenda.owner.and_then(|own| live.missing_secret(&live.owners[own], known));
            secret.is_none() && live.missing_artifact(known).is_none()
        });
        let (Ok(Live { agenda, .. }), Some(origin)) = (&mut self.live, &self.facts.origin) else {
            return false;
        };
        let readable = [Audience::Fleet, origin.home.clone()]
            .into_iter()
            .all(|audience| !known.streams.is_unreadable(&StreamId { audience, author: origin.author }));
        let mut lifts = self.facts.requests.values().filter(|filed| matches!(filed.action, Action::Lift(_)));
        let cleared =
            agenda.cleared_wave.is_some() && lifts.all(|filed| known.streams.is_cleared(&filed.location));
        // This node may have finished it, and pruned its reports.
        let revived = self.facts.trail.is_gone(|at| known.streams.is_revived(at));
        let ready = !revived && readable && stocked && cleared && has_files;
        self.expects.extend((!cleared).then_some(Arrival::Clearance));
        if ready {
            agenda.release_all();
        }
        ready
    }
}
