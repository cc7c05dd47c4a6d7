//! Keeps a run's states up to date: marks the assignments that news may concern, and judges each again.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::facts::{Facts, Slot};
use super::live::Live;
use super::state::State;
use crate::engine::Known;
use crate::model::definition::{OnFailure, Overlap, When};
use crate::model::grant::Scope;
use crate::model::id::{Ordinal, PublicKey};
use crate::model::name::Name;
use crate::model::stream::Audience;
use crate::model::work::{Action, Phase, Signal, Status, StatusRef, Stretch};

/// With more, to sort them once costs less than to take each from the heap.
const MARKS_WORTH_SORTING: usize = 256;

/// Why an assignment with these inputs will never start, as the signal that it passes on.
fn skip(inputs: Signal, when: Option<When>) -> Option<Signal> {
    let skipped = inputs.contains(Signal::CANCELLED)
        || match when {
            None => inputs.contains(Signal::BLOCKING),
            Some(When::Completed) => inputs.intersects(Signal::BLOCKING | Signal::INCOMPLETE),
            Some(When::Failed) => !inputs.intersects(Signal::OPEN | Signal::FAILED),
            Some(When::Always) => false,
        };
    skipped.then(|| Signal::BLOCKING | Signal::INCOMPLETE | (inputs & (Signal::OPEN | Signal::CANCELLED)))
}

const CANCELLED: (State, Signal) =
    (State::Cancelled, Signal::BLOCKING.union(Signal::INCOMPLETE).union(Signal::CANCELLED));

impl Live {
    pub(super) fn mark(&mut self, ordinal: Ordinal) {
        self.stale.extend(self.plan.index_of(ordinal).map(|index| Reverse(index as u32)));
    }

    /// Reads the requests, releases and owners again, and marks the assignments for which they have changed.
    pub(super) fn review(&mut self, facts: &Facts, known: &Known) {
        for owner in 0..self.owners.len() {
            self.review_owner(owner, facts, known);
        }
        if facts
            .origin
            .as_ref()
            .is_some_and(|it| it.home == Audience::Hubs && known.members.is_revoked(&it.author))
        {
            self.review_unordered(facts);
        }
        let mut scopes = self
            .owners
            .iter()
            .filter(|owner| !owner.assignments.is_empty())
            .map(|owner| owner.scope.as_ref());
        let shared = scopes.next().flatten().filter(|first| scopes.all(|scope| scope == Some(first)));
        self.scope =
            shared.or(facts.origin.as_ref().map(|origin| &origin.scope)).cloned().unwrap_or(Scope::Fleet);

        if let Some(origin) = facts.origin.as_ref().filter(|it| !it.scope.covers(&known.me.seat.scope()))
            && self.overlap() != Overlap::Allow
        {
            let names = self.plan.roots.iter().map(|root| &self.plan.targets[root.target as usize].name);
            let mut owners =
                names.filter_map(|name| known.scope_of(&known.inventory().named(name.as_str())?.owner));
            self.trespasses = owners.any(|scope| !origin.scope.covers(&scope));
        }

        let controls = facts.controls(&self.scope);
        let released = facts.valid_releases().next_back().map_or(0, |(wave, _)| wave);
        if (controls.cancelled, released) != (self.controls.cancelled, self.released) {
            self.stale = (0..self.states.len() as u32).map(Reverse).collect();
            self.moved_roots = (0..self.roots.len() as u32).collect();
        }
        (self.controls, self.released) = (controls, released);
        self.revision += 1;
        for filed in facts.requests.values() {
            match &filed.action {
                Action::Retry(statuses) => {
                    for status in statuses {
                        if self.reopening.insert((*status, filed.scope.clone())) {
                            self.mark(status.ordinal);
                            self.note_retry(status.ordinal);
                        }
                    }
                }
                Action::Abort { roots, .. }
                    if facts.origin.as_ref().is_some_and(|it| filed.scope.covers(&it.scope)) =>
                {
                    self.note_abort(roots);
                }
                _ => {}
            }
        }
    }

    /// A site's part is its assignments up to some wave, so its size tells which.
    fn review_unordered(&mut self, facts: &Facts) {
        let mut waves: BTreeMap<Name, Vec<u32>> = BTreeMap::new();
        for (owner, site) in self.owners.iter().filter_map(|owner| Some((owner, owner.site.clone()?))) {
            waves
                .entry(site)
                .or_default()
                .extend(owner.assignments.iter().map(|it| self.plan.root_of(*it as usize).wave));
        }
        waves.values_mut().for_each(|waves| waves.sort_unstable());
        for owner in &mut self.owners {
            let Some(site) = owner.scope.as_ref().and_then(Scope::site) else { continue };
            owner.unordered = waves[site].get(facts.ordered.get(site).map_or(0, |it| *it as usize)).copied();
            self.stale.extend(owner.assignments.iter().copied().map(Reverse));
        }
    }

    pub(super) fn review_owner(&mut self, index: usize, facts: &Facts, known: &Known) {
        let (planned, owner) = (&self.plan.owners[index], &mut self.owners[index]);
        let before = (owner.key, owner.accepted, owner.cancelled, owner.orphaned, owner.vacant);
        let members = &known.members;
        let key = planned.key.map(|key| members.successor(key));
        let key = key.or_else(|| members.last_named(planned.name.as_str()).map(|member| member.grant.key));
        let has_reported = |key: PublicKey| facts.reports.contains_key(&key);
        let was_told =
            |key| planned.key.is_some() || members.predecessors(key).chain([key]).any(has_reported);
        // Work that was planned for a revoked node's name waits for the next node of that name.
        let key = key.filter(|key| !members.is_revoked(key) || was_told(*key));
        let seat = key.and_then(|key| known.members.seat(&key));
        let obeys =
            facts.origin.as_ref().zip(seat).is_none_or(|(origin, seat)| origin.scope.covers(&seat.scope()));
        owner.key = key.filter(|_| obeys);
        (owner.scope, owner.site) =
            seat.filter(|_| obeys).map(|seat| (seat.scope(), seat.site.clone())).unzip();
        owner.predecessors = owner.key.into_iter().flat_map(|key| members.predecessors(key)).collect();
        let standing = owner.key.filter(|key| !members.is_revoked(key));
        owner.vacant = owner.key.is_some() && standing.is_none();
        owner.accepted =
            standing.is_some_and(|key| facts.reports.get(&key).is_some_and(|it| it.stance.is_some()));
        let inherited = planned.key.is_some_and(|key| Some(key) != standing)
            || owner.predecessors.iter().copied().any(has_reported);
        owner.orphaned = owner.key.is_some() && !owner.accepted && (standing.is_none() || inherited);
        let stance = owner.reports(facts).find_map(|report| report.stance);
        // Once the cancel is lifted, the owner will take the run up again.
        owner.cancelled = stance.is_some_and(|it| it.cancelled)
            && owner.scope.as_ref().is_some_and(|it| !facts.is_taken_up_again(it));
        if owner.key == Some(known.me.key) {
            self.agenda
                .adopt(index, owner.assignments.iter().filter(|it| !self.states[**it as usize].is_final()));
        }
        if before != (owner.key, owner.accepted, owner.cancelled, owner.orphaned, owner.vacant) {
            self.stale.extend(owner.assignments.iter().copied().map(Reverse));
        }
    }

    /// Takes in what a hub has relayed about the stretch.
    pub(super) fn review_relayed(&mut self, stretch: Stretch, facts: &Facts, known: &Known) {
        if !self.is_part() {
            // Another hub may have told a site something that is out of date.
            self.graph.news.insert(stretch);
        }
        if let Some(vertex) =
            self.graph.vertex_of(stretch, &self.plan).filter(|_| self.remote.contains(&stretch))
        {
            let relayed = facts.relayed.get(&(known.me.seat.site.clone(), stretch));
            let signal = relayed.map_or(Signal::AWAITED, |relayed| relayed.signal & Signal::all());
            self.graph.set(vertex, signal, |index| self.stale.push(Reverse(index)));
        }
    }

    /// Judges each marked assignment, and those that this affects. Each waits only for earlier ones, so taking
    /// the lowest first judges each once.
    pub(super) fn settle(&mut self, facts: &Facts) {
        let mut last = None;
        self.revision += u64::from(!self.stale.is_empty());
        let mut many = Vec::new();
        if self.stale.len() > MARKS_WORTH_SORTING {
            many = std::mem::take(&mut self.stale).into_vec();
            many.sort();
        }
        while let Some(Reverse(index)) =
            many.pop_if(|it| Some(&*it) > self.stale.peek()).or_else(|| self.stale.pop())
        {
            if last.replace(index) == Some(index) {
                continue;
            }
            let index = index as usize;
            let (state, mut signal) = self.judge(index, facts);
            signal.set(
                Signal::BUSY,
                signal.contains(Signal::OPEN) || self.inputs(index).contains(Signal::BUSY),
            );
            self.record(index, state, facts);
            self.graph.set(index, signal, |dependant| self.stale.push(Reverse(dependant)));
        }
        self.stale.shrink_to(64);
    }

    /// Whether a revoked node has, or may have, started it and not said how it ended.
    pub fn is_abandoned(&self, facts: &Facts, index: usize) -> bool {
        let owner = self.owner(index);
        if !owner.orphaned {
            return false;
        }
        let slot = self.slot(facts, index);
        let own = owner.key.and_then(|key| facts.reports.get(&key)).filter(|report| report.stance.is_none());
        let taken_over = own.is_some_and(|it| it.slots.contains_key(&self.plan.assignments[index].ordinal));
        match slot.map_or(Phase::Reopened, |slot| slot.status.phase) {
            _ if taken_over && !owner.predecessors.is_empty() => false,
            Phase::Reopened => {
                let (inputs, stance) = (self.inputs(index), owner.reports(facts).find_map(|it| it.stance));
                self.plan.root_of(index).wave <= self.released
                    && !stance.is_some_and(|it| it.cancelled)
                    && !inputs.intersects(Signal::OPEN | Signal::BUSY)
                    && skip(inputs, self.rule(index).flow.when).is_none()
            }
            phase => phase < Phase::Cancelled,
        }
    }

    fn judge(&self, index: usize, facts: &Facts) -> (State, Signal) {
        let (owner, rule, inputs) = (self.owner(index), self.rule(index), self.graph.inputs(index));
        let failure = match rule.flow.on_failure {
            OnFailure::Stop => Signal::FAILED | Signal::INCOMPLETE | Signal::BLOCKING,
            OnFailure::Continue => Signal::FAILED | Signal::INCOMPLETE,
        };
        let asked = |serial| {
            let this = StatusRef { ordinal: self.plan.assignments[index].ordinal, serial };
            let mut scopes = [Some(Scope::Fleet), owner.scope.clone()].into_iter().flatten();
            scopes.any(|by| self.reopening.contains(&(this, by)))
        };
        let wave = self.plan.root_of(index).wave;
        let released = wave <= self.released;
        let is_unordered = owner.unordered.is_some_and(|first| first <= wave);
        // No owner can have heard of it or will answer, so no owner's word is needed to cancel it.
        let is_unheard = owner.key.is_none() || owner.vacant || !released || is_unordered;
        let called_off = self.controls.cancelled && is_unheard;
        let reopened = if called_off { CANCELLED } else { (State::Pending, Signal::OPEN) };
        if self.is_abandoned(facts, index) {
            return match asked(self.slot(facts, index).map_or(0, |slot| slot.status.serial)) {
                true => reopened,
                false => (State::Interrupted, failure),
            };
        }
        if let Some(Slot { status, .. }) = self.slot(facts, index) {
            match status.phase {
                Phase::Reopened => {}
                phase if phase.is_setback() && asked(status.serial) => return reopened,
                // Its owner began it under an order that is void, and has forgotten the run.
                phase if phase < Phase::Cancelled && called_off && is_unordered => return CANCELLED,
                Phase::Running | Phase::Rebooting => return (State::Running, Signal::OPEN),
                Phase::Retrying => return (State::Retrying, Signal::OPEN),
                Phase::Asking => return (State::AwaitingApproval, Signal::OPEN),
                Phase::Completed => return (State::Completed, Signal::empty()),
                Phase::Failed => return (State::Failed, failure),
                Phase::Interrupted => return (State::Interrupted, failure),
                Phase::Cancelled => return CANCELLED,
            }
        }
        let cancelled = owner.cancelled || called_off;
        match skip(inputs, rule.flow.when) {
            Some(signal) if !(cancelled && signal.contains(Signal::CANCELLED)) => (State::Skipped, signal),
            _ if cancelled => CANCELLED,
            _ if !owner.accepted || !released => (State::Pending, Signal::OPEN),
            _ if inputs.intersects(Signal::OPEN | Signal::BUSY) => (State::Waiting, Signal::OPEN),
            _ => (State::Ready, Signal::OPEN),
        }
    }

    fn record(&mut self, index: usize, new: State, facts: &Facts) {
        let old = std::mem::replace(&mut self.states[index], new);
        let assignment = &self.plan.assignments[index];
        let rule = &self.recipe.steps[assignment.step as usize];
        self.changed[index] = self.revision;
        if self.agenda.owner == Some(self.plan.target_of(index).owner as usize) {
            let due = super::owner::due(rule, self.slot(facts, index), facts.since.get(&assignment.ordinal));
            self.agenda.note(index as u32, assignment.step, rule, (old, new), due);
        }
        if !self.roots[assignment.root as usize].started {
            let called_off = |status: &Status| status.phase == Phase::Cancelled && status.jobs == 0;
            self.roots[assignment.root as usize].started =
                self.slot(facts, index).is_some_and(|slot| !called_off(&slot.status));
        }
        if old == new {
            return;
        }
        let root = &mut self.roots[assignment.root as usize];
        let before = root.tally.clone();
        for (state, change) in [(old, -1), (new, 1)] {
            self.counts[state as usize] = self.counts[state as usize].wrapping_add_signed(change);
            self.tally.count(state, rule, change);
            root.tally.count(state, rule, change);
        }
        root.begun = root.tally.open > 0
            && (root.begun || new.is_under_way() || new == State::Completed || new.is_failure());
        self.waves.note(
            assignment.root,
            self.plan.roots[assignment.root as usize].wave,
            &before,
            &root.tally,
        );
        self.moved_roots.insert(assignment.root);
    }
}
