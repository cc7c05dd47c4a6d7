//! What a node does about its own assignments: accept, answer requests, run timers, and choose what starts.

use std::collections::BTreeSet;

use super::facts::{Facts, Filed, Since, Slot};
use super::hold::{Hold, Holds};
use super::live::{Live, State};
use super::recipe::StepRule;
use super::run::Run;
use crate::engine::clock::{WALL_CLOCK_GLANCE, wake_for};
use crate::engine::supervision::policy;
use crate::engine::{Known, Node};
use crate::model::definition::Overlap;
use crate::model::id::{RequestId, RunId};
use crate::model::job::Question;
use crate::model::record::Record;
use crate::model::stream::{Audience, StreamId};
use crate::model::time::SteadyTime;
use crate::model::work::{Action, Answer, Detail, Phase, Progress, Stance, Status, StatusRef};

/// When the assignment's status runs out by itself.
pub(super) fn due(rule: &StepRule, slot: Option<&Slot>, since: Option<&Since>) -> Option<SteadyTime> {
    policy::due(rule, &slot?.status, since?.status, since?.unreachable)
}

/// The requests that are this node's to answer, and that it has not.
pub(super) fn unanswered<'a>(
    live: &'a Live,
    facts: &'a Facts,
    known: &'a Known,
) -> impl Iterator<Item = (RequestId, &'a Filed)> {
    let answers = facts.reports.get(&known.me.key).map(|report| &report.answers);
    let is_own = |status: &StatusRef| own_index(live, known, status).is_some();
    let concerns = move |filed: &Filed| match &filed.action {
        Action::Retry(statuses) => statuses.iter().any(is_own),
        Action::Decide { asked, .. } => is_own(asked),
        Action::Cancel | Action::Pause | Action::Abort { .. } | Action::Lift(_) => true,
    };
    let open =
        facts.requests.iter().filter(move |(id, _)| answers.is_none_or(|answers| !answers.contains_key(id)));
    open.filter(move |(_, filed)| filed.scope.covers(&known.me.seat.scope()) && concerns(filed))
        .map(|(id, filed)| (*id, filed))
}

fn own_index(live: &Live, known: &Known, status: &StatusRef) -> Option<usize> {
    live.plan.index_of(status.ordinal).filter(|index| live.owner(*index).key == Some(known.me.key))
}

impl Node {
    pub(in crate::engine) fn live(&self, id: RunId) -> Option<(&Live, &Facts)> {
        let run = self.runs.get(id)?;
        Some((run.live.as_ref().ok()?, &run.facts))
    }

    fn live_mut(&mut self, id: RunId) -> Option<&mut Live> {
        self.runs.loaded.get_mut(&id)?.live.as_mut().ok()
    }

    pub(in crate::engine) fn status(&self, id: RunId, index: usize) -> Status {
        let slot = self.live(id).and_then(|(live, facts)| live.slot(facts, index));
        slot.map(|slot| slot.status.clone()).unwrap_or_default()
    }

    /// Records the status that follows the assignment's present one.
    pub(in crate::engine) fn report(&mut self, id: RunId, index: usize, mut status: Status) {
        let Some(ordinal) = self.live(id).map(|(live, _)| live.plan.assignments[index].ordinal) else {
            return;
        };
        status.serial = status.serial.saturating_add(1);
        self.write_report(id, Record::Progress(Progress { run: id, ordinal, status }));
    }

    fn write_report(&mut self, id: RunId, record: Record) {
        self.write(Audience::Reports(self.known.me.seat.site.clone()), record);
        self.runs.refresh(id, &self.known);
    }

    pub(in crate::engine) fn cancel_assignment(&mut self, id: RunId, index: usize, reason: String) {
        self.report(id, index, policy::with_reason(self.status(id, index), Phase::Cancelled, reason));
    }

    pub(in crate::engine) fn poll_runs(&mut self) {
        self.runs.spread_news(self.known.now.steady);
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
        let owns = run.live.as_ref().is_ok_and(|live| live.agenda.owner.is_some());
        // A node that is fetching its own lost records does not yet know what it has done.
        if owns && self.known.streams.is_sound(&self.known.own_reports()) {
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
        let wake = self
            .live(id)
            .and_then(|(live, _)| live.agenda.wake())
            .filter(|wake| *wake > self.known.now.steady);
        self.runs.set_wake(id, wake.into_iter().chain(soak_ends).min());
    }

    fn stance(&self, id: RunId) -> Option<Stance> {
        self.runs.get(id)?.facts.reports.get(&self.known.me.key)?.stance
    }

    fn take_stance(&mut self, id: RunId) {
        let (stance, Some((live, _))) = (self.stance(id), self.live(id)) else { return };
        let was_cancelled = stance.map(|stance| stance.cancelled);
        let cancelled =
            live.agenda.controls.cancelled && (live.agenda.open > 0 || was_cancelled == Some(true));
        if was_cancelled != Some(cancelled)
            && (cancelled || self.runs.loaded.get_mut(&id).is_some_and(|run| run.can_accept(&self.known)))
        {
            let serial = stance.map_or(1, |stance| stance.serial.saturating_add(1));
            self.write_report(id, Record::Stance(Stance { run: id, serial, cancelled }));
        }
        for index in self.under_way(id).into_iter().filter(|_| cancelled) {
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

    /// In the order in which they reached this node. One that is not yet cleared holds those behind it.
    fn answer_requests(&mut self, id: RunId) {
        let Some((live, facts)) = self.live(id) else { return };
        let mut open: Vec<_> =
            unanswered(live, facts, &self.known).map(|(request, filed)| (filed.arrival, request)).collect();
        open.sort_unstable();
        for (_, request) in open {
            let Some(run) = self.runs.loaded.get_mut(&id) else { return };
            let Some(filed) = run.facts.requests.get(&request) else { continue };
            if !self.known.streams.is_cleared(&filed.location) {
                run.expecting = true;
                return;
            }
            let (action, author) = (filed.action.clone(), filed.author);
            let by = self
                .known
                .members
                .seat(&author)
                .map_or_else(|| author.to_string(), |seat| seat.name.to_string());
            let refusal = self.apply_request(id, &action, &by).err();
            self.write_report(id, Record::Answer(Answer { run: id, request, refusal }));
        }
    }

    fn apply_request(&mut self, id: RunId, action: &Action, by: &str) -> Result<(), String> {
        let Some((live, _)) = self.live(id) else { return Ok(()) };
        match action {
            Action::Cancel
                if live.agenda.open == 0 && !self.stance(id).is_some_and(|stance| stance.cancelled) =>
            {
                Err("it had already ended".to_owned())
            }
            Action::Cancel | Action::Pause | Action::Abort { .. } | Action::Lift(_) => Ok(()),
            Action::Retry(statuses) => {
                let own = statuses
                    .iter()
                    .filter_map(|status| Some((own_index(live, &self.known, status)?, status.serial)));
                let mut outcome = Err("it had been retried already".to_owned());
                for (index, serial) in own.collect::<Vec<_>>() {
                    let status = self.status(id, index);
                    if status.serial == serial && status.phase.is_setback() {
                        let (phase, forgiven) = (Phase::Reopened, status.attempts);
                        self.report(
                            id,
                            index,
                            Status {
                                phase,
                                forgiven,
                                unreachable: 0,
                                exit_code: None,
                                detail: None,
                                ..status
                            },
                        );
                        outcome = Ok(());
                    }
                }
                outcome
            }
            Action::Decide { asked, approve } => {
                let Some(index) = own_index(live, &self.known, asked) else { return Ok(()) };
                let status = self.status(id, index);
                let (phase, word) =
                    if *approve { (Phase::Completed, "approved") } else { (Phase::Cancelled, "rejected") };
                if status.phase == Phase::Asking
                    && status.serial == asked.serial
                    && !live.agenda.controls.cancelled
                {
                    self.report(id, index, policy::with_reason(status, phase, format!("{word} at {by}")));
                    return Ok(());
                }
                match status
                    .detail
                    .map(|detail| detail.reason)
                    .filter(|_| status.serial == asked.serial.saturating_add(1))
                {
                    Some(reason) if status.phase == phase && reason.starts_with(word) => Ok(()),
                    Some(reason) => Err(format!("too late: {reason}")),
                    None => Err("too late: that question is no longer open".to_owned()),
                }
            }
        }
    }

    fn run_timers(&mut self, id: RunId) {
        let now = self.known.now.steady;
        if let Some(live) =
            self.live_mut(id).filter(|live| live.agenda.look_again.is_some_and(|time| time <= now))
        {
            live.agenda.release_all();
        }
        while let Some(live) = self.live_mut(id)
            && let Some((_, index)) = live.agenda.timers.first().copied().filter(|(due, _)| *due <= now)
        {
            live.agenda.timers.pop_first();
            let index = index as usize;
            let Some((live, _)) = self.live(id).filter(|_| self.is_due(id, index)) else { continue };
            let status = self.status(id, index);
            match status.phase {
                Phase::Asking => self.cancel_assignment(id, index, "it expired without an answer".to_owned()),
                Phase::Rebooting if policy::has_rebooted(&status, self.known.boot) => {}
                Phase::Rebooting => self.report(id, index, policy::did_not_reboot(live.rule(index), status)),
                _ => self.live_mut(id).into_iter().for_each(|live| live.agenda.offer(index as u32, false)),
            }
        }
    }

    fn is_due(&self, id: RunId, index: usize) -> bool {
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

    /// Gives a free slot to the next run in turn. False when there is nothing more to do.
    fn start_one(&mut self) -> bool {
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
    fn next_to_start(&mut self, id: RunId, approval: bool) -> Option<usize> {
        loop {
            let accepted = self.stance(id).is_some_and(|stance| !stance.cancelled);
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
        // Asking for a retry overrules the rules that keep a run from starting at all.
        let unstarted = !live.roots[root as usize].begun && live.slot(facts, at).is_none();
        let deadline = start_deadline(live, facts, at).filter(|_| unstarted);
        let hold = Holds::new(id, live, facts, &self.known, &self.runs).of(at);
        match hold {
            _ if deadline.is_some_and(|deadline| deadline <= now.steady) => {
                let within = live.recipe.workflow.start_within.unwrap_or_default();
                self.cancel_assignment(id, at, format!("the run did not start here within {within}"));
            }
            None => return Some(true),
            Some(Hold::Queued(other)) if unstarted && live.overlap() == Overlap::Refuse => {
                self.cancel_assignment(
                    id,
                    at,
                    format!("run {other} was under way here, and the workflow refuses overlap"),
                );
            }
            Some(hold) => {
                let agenda = &mut self.live_mut(id)?.agenda;
                let passes = match hold {
                    Hold::Window(Some(opens)) => Some(wake_for(opens, now)),
                    Hold::ClockWrong => Some(now.steady + WALL_CLOCK_GLANCE),
                    _ => None,
                };
                passes.into_iter().chain(deadline).for_each(|time| agenda.look_again_at(time));
                match hold {
                    Hold::Queued(_) => agenda.park_queued(index, approval, root),
                    _ => agenda.park(index, approval),
                }
            }
        }
        Some(false)
    }
}

/// The wall clocks are read once, as the release arrives. From then on the steady clock counts.
fn start_deadline(live: &Live, facts: &Facts, index: usize) -> Option<SteadyTime> {
    let within = live.recipe.workflow.start_within?;
    let (_, release) = facts.valid_releases().find(|(wave, _)| *wave >= live.plan.root_of(index).wave)?;
    Some(release.arrived.steady + (release.at + within).since(release.arrived.wall).min(within))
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
        self.expecting |= cleared != Some(0);
        agenda.release_all();
    }

    /// It holds every file, and all that its peer had to say about the run. From then on the run needs no link.
    fn can_accept(&mut self, known: &Known) -> bool {
        let (Ok(Live { agenda, .. }), Some(origin)) = (&mut self.live, &self.facts.origin) else {
            return false;
        };
        while agenda.missing.pop_if(|hash| known.blobs.holds(hash)).is_some() {}
        let audiences = BTreeSet::from([Audience::Fleet, origin.home.clone()]);
        let readable = audiences
            .into_iter()
            .all(|audience| !known.streams.is_unreadable(&StreamId { audience, author: origin.author }));
        let lifts = self.facts.requests.values().filter(|filed| matches!(filed.action, Action::Lift(_)));
        let cleared = agenda.cleared_wave.is_some()
            && lifts.into_iter().all(|filed| known.streams.is_cleared(&filed.location));
        let ready = readable && cleared && agenda.missing.is_empty();
        self.expecting |= !ready;
        if ready {
            agenda.release_all();
        }
        ready
    }
}
