//! What an operator can ask of a run. Each is a request, which the owners apply if they still can.

use std::collections::{BTreeMap, BTreeSet};

use super::facts::{Controls, Facts};
use super::live::Live;
use super::state::State;
use crate::engine::{Node, Refusal};
use crate::model::grant::Scope;
use crate::model::id::{Ordinal, RequestId, RunId};
use crate::model::name::Name;
use crate::model::plan::{Assignment, Wait};
use crate::model::record::Record;
use crate::model::stream::Audience;
use crate::model::work::{Action, Released, Request, StatusRef};

/// So that one request fits a record.
const RETRIES_PER_REQUEST: usize = 4096;

/// The scope, and each under it that has made a request.
fn scopes_under<'a>(facts: &'a Facts, scope: &'a Scope) -> impl Iterator<Item = &'a Scope> {
    let below = facts.requests.values().map(|filed| &filed.scope).filter(|other| scope.covers(other));
    below.chain([scope]).collect::<BTreeSet<_>>().into_iter()
}

/// The halts that `scope` can lift, wherever under it they hold.
fn standing(facts: &Facts, scope: &Scope, wanted: impl Fn(&Action) -> bool) -> Vec<RequestId> {
    let halts = scopes_under(facts, scope).flat_map(|scope| facts.standing(scope));
    let halts = halts.filter(|(_, filed)| wanted(&filed.action));
    halts.map(|(id, _)| id).collect::<BTreeSet<_>>().into_iter().collect()
}

/// A site can lift a hub's halt for itself, and the hub must then be able to halt it again.
fn holds_throughout(facts: &Facts, scope: &Scope, holds: impl Fn(Controls) -> bool) -> bool {
    scopes_under(facts, scope).all(|scope| holds(facts.controls(scope)))
}

fn commands(scope: &Scope, live: &Live, index: usize) -> bool {
    scope.covers(live.owner(index).scope.as_ref().unwrap_or(&Scope::Fleet))
}

/// What must end before these start again: a step that is undoing them, a job that is being cancelled, or one
/// that has taken its turn after them on another node.
fn in_the_way(live: &Live, retried: &[usize]) -> Option<usize> {
    let assignments = &live.plan.assignments;
    let roots: BTreeSet<u32> = retried.iter().map(|index| assignments[*index].root).collect();
    let mut in_lane: BTreeSet<Ordinal> = retried.iter().map(|index| assignments[*index].ordinal).collect();
    (0..assignments.len()).find(|index| {
        let Assignment { ordinal, root, waits, .. } = &assignments[*index];
        let follows =
            waits.iter().any(|wait| matches!(wait, Wait::Turn(turn) if in_lane.contains(&turn.first)));
        in_lane.extend(follows.then_some(*ordinal));
        let reacts = live.rule(*index).flow.when.is_some() && roots.contains(root);
        matches!(live.states[*index], State::Running | State::Retrying)
            && (reacts || follows || live.owner(*index).cancelled)
    })
}

fn not_commanded() -> Refusal {
    Refusal::new("an edge commands only the edges of its own site").hint("do this at a hub")
}

impl Node {
    pub(super) fn request(&mut self, id: RunId, action: Action) -> RequestId {
        let request = RequestId(u64::from_le_bytes(self.mint()));
        let home =
            self.runs.get(id).and_then(|run| run.facts.origin.as_ref()).map(|origin| origin.home.clone());
        let audience = home
            .filter(|_| self.known.me.seat.is_hub())
            .unwrap_or(Audience::Orders(self.known.me.seat.site.clone()));
        let by = self.known.person();
        self.write(audience, Record::Request(Request { run: id, id: request, action, by }));
        self.runs.refresh(id, &self.known);
        request
    }

    /// The run, if this node commands any of it.
    fn commanded(&mut self, id: RunId) -> Result<(&Live, &Facts, Scope), Refusal> {
        let scope = self.known.commands()?;
        self.load_run(id);
        let (live, facts) =
            self.live(id).ok_or_else(|| Refusal::new(format!("run {id} has not arrived here yet")))?;
        let any = (0..live.states.len()).any(|index| commands(&scope, live, index));
        if any { Ok((live, facts, scope)) } else { Err(not_commanded()) }
    }

    fn unfinished(&mut self, id: RunId) -> Result<(&Live, &Facts, Scope), Refusal> {
        let run = self.commanded(id)?;
        if run.0.state().is_final() {
            Err(Refusal::new(format!("run {id} has already ended")))
        } else {
            Ok(run)
        }
    }

    pub fn handle_cancel(&mut self, id: RunId) -> Result<Option<RequestId>, Refusal> {
        let (_, facts, scope) = self.unfinished(id)?;
        Ok((!holds_throughout(facts, &scope, |it| it.cancelled)).then(|| self.request(id, Action::Cancel)))
    }

    pub fn handle_pause(&mut self, id: RunId) -> Result<Option<RequestId>, Refusal> {
        let (_, facts, scope) = self.unfinished(id)?;
        Ok((!holds_throughout(facts, &scope, |it| it.paused)).then(|| self.request(id, Action::Pause)))
    }

    pub fn handle_resume(&mut self, id: RunId) -> Result<RequestId, Refusal> {
        let (_, facts, scope) = self.unfinished(id)?;
        let pauses = standing(facts, &scope, |action| *action != Action::Cancel);
        if pauses.is_empty() {
            return Err(Refusal::new(format!("run {id} is not paused"))
                .hint(format!("`outstation why {id}` says what it waits for")));
        }
        Ok(self.request(id, Action::Lift(pauses)))
    }

    /// Releases the next wave without waiting for silent sites or for the soak.
    pub fn handle_advance(&mut self, id: RunId) -> Result<(), Refusal> {
        let (live, facts, scope) = self.unfinished(id)?;
        let origin =
            facts.origin.as_ref().filter(|origin| scope.covers(&origin.scope)).ok_or_else(not_commanded)?;
        let wave = live.next_wave().ok_or_else(|| Refusal::new(format!("run {id} has no further wave")))?;
        if live.controls != Default::default() {
            return Err(Refusal::new(format!("run {id} is paused or cancelled"))
                .hint(format!("run `outstation resume {id}` first")));
        }
        let home = origin.home.clone();
        self.write(home, Record::Released(Released { run: id, wave }));
        Ok(())
    }

    /// Repeats one assignment, or all that failed or were cancelled. What they held up follows by itself.
    /// Returns how many it reopens.
    pub fn handle_retry(&mut self, id: RunId, only: Option<Ordinal>) -> Result<usize, Refusal> {
        let (live, facts, scope) = self.commanded(id)?;
        let cancels = standing(facts, &scope, |action| *action == Action::Cancel);
        let only = only.and_then(|ordinal| live.plan.index_of(ordinal));
        let chosen = only
            .map_or(0..live.states.len(), |index| index..index + 1)
            .filter(|index| commands(&scope, live, *index));
        let chosen: Vec<usize> = chosen
            .filter(|index| live.states[*index].is_failure() || live.states[*index] == State::Cancelled)
            .collect();
        if chosen.is_empty() {
            return Err(match only {
                Some(index) if !commands(&scope, live, index) => not_commanded(),
                Some(_) => Refusal::new(
                    "only an assignment that failed, was interrupted or was cancelled can be retried",
                ),
                None => Refusal::new(format!("nothing in run {id} has failed or been cancelled")),
            });
        }
        if only.is_some() && !cancels.is_empty() && live.tally.cancelled > 0 {
            return Err(Refusal::new("its whole run was cancelled")
                .hint(format!("`outstation retry {id}` takes the run up again")));
        }
        if let Some(index) = in_the_way(live, &chosen) {
            let message = format!(
                "the step `{}` is still running on `{}`",
                live.rule(index).name,
                live.plan.target_of(index).name
            );
            return Err(Refusal::new(message).hint("retry once it has ended"));
        }
        let mut by_site: BTreeMap<Option<&Name>, Vec<StatusRef>> = BTreeMap::new();
        for index in chosen.iter().copied() {
            let serial = live.slot(facts, index).map(|slot| slot.status.serial);
            let Some(serial) = serial.or(live.is_abandoned(facts, index).then_some(0)) else { continue };
            let status = StatusRef { ordinal: live.plan.assignments[index].ordinal, serial };
            by_site.entry(live.owner(index).site.as_ref()).or_default().push(status);
        }
        let retries = by_site
            .values()
            .flat_map(|statuses| statuses.chunks(RETRIES_PER_REQUEST))
            .map(|it| Action::Retry(it.to_vec()));
        let lift = (!cancels.is_empty()).then_some(Action::Lift(cancels));
        for action in retries.chain(lift).collect::<Vec<_>>() {
            self.request(id, action);
        }
        Ok(chosen.len())
    }

    pub fn handle_decide(
        &mut self,
        id: RunId,
        ordinal: Ordinal,
        approve: bool,
    ) -> Result<RequestId, Refusal> {
        let person = self.known.person();
        let (live, facts, scope) = self.commanded(id)?;
        let index = live
            .plan
            .index_of(ordinal)
            .filter(|index| commands(&scope, live, *index))
            .ok_or_else(not_commanded)?;
        match live.slot(facts, index) {
            Some(slot) if live.states[index] == State::AwaitingApproval => {
                live.check_answerer(index, person.as_ref(), approve)?;
                let asked = StatusRef { ordinal, serial: slot.status.serial };
                Ok(self.request(id, Action::Decide { asked, approve }))
            }
            slot => {
                let reason = slot
                    .and_then(|slot| slot.status.detail.as_ref())
                    .filter(|detail| detail.question.is_some());
                let because = reason.map(|detail| format!(": {}", detail.reason)).unwrap_or_default();
                let refusal = Refusal::new(format!(
                    "assignment {} is not awaiting approval{because}",
                    id.assignment(ordinal)
                ));
                Err(refusal.hint("`outstation approvals` lists those that are"))
            }
        }
    }
}
