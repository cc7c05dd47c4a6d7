//! The state of each assignment of a run, derived from its plan and its facts and kept up to date.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::agenda::Agenda;
use super::facts::{Controls, Facts, Slot};
use super::graph::Graph;
use super::recipe::{Recipe, StepRule};
use super::rollout::Waves;
use super::slice::remote_stretches;
use crate::engine::Known;
use crate::model::definition::{OnFailure, When};
use crate::model::grant::Scope;
use crate::model::id::PublicKey;
use crate::model::name::Name;
use crate::model::plan::{Plan, Wait};
use crate::model::work::{Action, Phase, Signal, StatusRef, Stretch};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Pending,
    Waiting,
    Ready,
    Running,
    Retrying,
    AwaitingApproval,
    Completed,
    Failed,
    Interrupted,
    Cancelled,
    Skipped,
}

impl State {
    pub const ALL: [Self; 11] = {
        use State::*;
        [
            Pending,
            Waiting,
            Ready,
            Running,
            Retrying,
            AwaitingApproval,
            Completed,
            Failed,
            Interrupted,
            Cancelled,
            Skipped,
        ]
    };

    pub fn is_final(self) -> bool {
        self >= Self::Completed
    }

    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::Interrupted)
    }

    /// It has started, and not ended.
    pub fn is_under_way(self) -> bool {
        matches!(self, Self::Running | Self::Retrying | Self::AwaitingApproval)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    Pending,
    Running,
    Paused,
    Completed,
    Failed,
    Cancelled,
}

impl RunState {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Cancelled)
    }
}

/// One of the plan's owners, as things stand.
#[derive(Debug, Default)]
pub struct Ownership {
    /// Absent: it has not joined, or the run's author may not command it.
    pub key: Option<PublicKey>,
    /// Absent also for a node that this one has not been told of.
    pub scope: Option<Scope>,
    pub site: Option<Name>,
    pub accepted: bool,
    pub cancelled: bool,
    pub assignments: Vec<u32>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tally {
    pub open: u32,
    pub running: u32,
    /// Only those that fail the run.
    pub failed: u32,
    pub cancelled: u32,
}

impl Tally {
    fn count(&mut self, state: State, rule: &StepRule, change: i32) {
        let fails = state.is_failure() && rule.flow.on_failure == OnFailure::Stop;
        let counters = [
            (&mut self.open, !state.is_final()),
            (&mut self.running, state == State::Running),
            (&mut self.failed, fails),
            (&mut self.cancelled, state == State::Cancelled),
        ];
        counters
            .into_iter()
            .filter(|(_, counts)| *counts)
            .for_each(|(counter, _)| *counter = counter.wrapping_add_signed(change));
    }
}

#[derive(Debug, Default)]
pub struct RootStanding {
    pub tally: Tally,
    /// Something under it has started since it was last at an end.
    pub begun: bool,
    /// All its assignments are on one node and wait for no other, so it can always finish alone.
    pub(super) alone: bool,
    /// Its class in the queue for its target, while it is in it.
    pub(super) queued_as: Option<u8>,
}

pub struct Live {
    pub plan: Plan,
    pub recipe: Arc<Recipe>,
    pub owners: Vec<Ownership>,
    pub states: Vec<State>,
    /// For each assignment, the `revision` at which it last changed.
    pub changed: Vec<u64>,
    pub revision: u64,
    pub counts: [u32; State::ALL.len()],
    pub tally: Tally,
    pub roots: Vec<RootStanding>,
    pub waves: Waves,
    /// The narrowest scope that covers all owners. Hubs and edges judge the run as a whole from here.
    pub scope: Scope,
    pub controls: Controls,
    /// The highest wave that is released.
    pub released: u32,
    /// Its key in `Facts::plans`.
    pub(super) size: u32,
    pub(super) graph: Graph,
    pub(super) remote: BTreeSet<Stretch>,
    pub(super) agenda: Agenda,
    pub(super) moved_roots: BTreeSet<u32>,
    /// Statuses that someone has asked to retry. They count as open before their owner has answered.
    reopening: BTreeSet<(StatusRef, Scope)>,
    stale: BinaryHeap<Reverse<u32>>,
}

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
    /// The caller has checked that the recipe has every step of the plan. `review` and `settle` come next.
    pub(super) fn new(plan: Plan, size: u32, recipe: Arc<Recipe>, revision: u64) -> Self {
        let (count, remote) = (plan.assignments.len(), remote_stretches(&plan));
        let mut owners: Vec<Ownership> = plan.owners.iter().map(|_| Ownership::default()).collect();
        let mut roots: Vec<_> = plan
            .roots
            .iter()
            .map(|_| RootStanding { alone: remote.is_empty(), ..RootStanding::default() })
            .collect();
        let mut root_owners = vec![None; roots.len()];
        for (index, assignment) in plan.assignments.iter().enumerate() {
            let (owner, root) = (plan.target_of(index).owner, assignment.root as usize);
            owners[owner as usize].assignments.push(index as u32);
            roots[root].tally.open += 1;
            roots[root].alone &= *root_owners[root].get_or_insert(owner) == owner;
        }
        let mut counts = [0; State::ALL.len()];
        counts[State::Pending as usize] = count as u32;
        Self {
            owners,
            states: vec![State::Pending; count],
            changed: vec![0; count],
            revision,
            counts,
            tally: Tally { open: count as u32, ..Tally::default() },
            moved_roots: (0..roots.len() as u32).collect(),
            roots,
            waves: Waves::new(&plan),
            scope: Scope::Fleet,
            controls: Controls::default(),
            released: 0,
            size,
            graph: Graph::new(&plan),
            remote,
            agenda: Agenda::new(&recipe),
            reopening: BTreeSet::new(),
            stale: (0..count as u32).map(Reverse).collect(),
            plan,
            recipe,
        }
    }

    pub fn rule(&self, index: usize) -> &StepRule {
        &self.recipe.steps[self.plan.assignments[index].step as usize]
    }

    pub fn owner(&self, index: usize) -> &Ownership {
        &self.owners[self.plan.target_of(index).owner as usize]
    }

    pub fn slot<'a>(&self, facts: &'a Facts, index: usize) -> Option<&'a Slot> {
        facts.reports.get(self.owner(index).key.as_ref()?)?.slots.get(&self.plan.assignments[index].ordinal)
    }

    pub fn inputs(&self, index: usize) -> Signal {
        self.graph.inputs(index)
    }

    pub fn signal_of(&self, stretch: Stretch) -> Signal {
        self.graph.vertex_of(stretch, &self.plan).map_or(Signal::OPEN, |vertex| self.graph.signal(vertex))
    }

    /// Of all the assignments that the wait stands for.
    pub fn signal_through(&self, wait: Wait) -> Signal {
        match wait {
            Wait::Gate(gate) => self.graph.signal(self.states.len() + gate as usize),
            Wait::Need(stretch) | Wait::Upstream(stretch) | Wait::Turn(stretch) => self.signal_of(stretch),
        }
    }

    /// Only this site's part of a larger run.
    pub fn is_part(&self) -> bool {
        self.size != u32::MAX
    }

    pub fn state(&self) -> RunState {
        let from_elsewhere = self.remote.iter().map(|stretch| self.signal_of(*stretch)).collect::<Signal>();
        let called_off = self.tally.cancelled > 0
            && (self.controls.cancelled || self.owners.iter().any(|owner| owner.cancelled));
        match &self.tally {
            Tally { open: 0, .. } if called_off => RunState::Cancelled,
            Tally { open: 0, failed: 1.., .. } => RunState::Failed,
            Tally { open: 0, cancelled: 1.., .. } => RunState::Cancelled,
            Tally { open: 0, .. } if from_elsewhere.contains(Signal::CANCELLED) => RunState::Cancelled,
            Tally { open: 0, .. } if from_elsewhere.contains(Signal::BLOCKING | Signal::FAILED) => {
                RunState::Failed
            }
            Tally { open: 0, .. } => RunState::Completed,
            _ if !self.controls.cancelled && (self.controls.paused || self.controls.aborted.is_some()) => {
                RunState::Paused
            }
            _ if self.owners.iter().any(|owner| owner.accepted) => RunState::Running,
            _ => RunState::Pending,
        }
    }

    pub(super) fn mark(&mut self, index: usize) {
        self.stale.push(Reverse(index as u32));
    }

    /// Reads the requests, releases and owners again, and marks the assignments for which they have changed.
    pub(super) fn review(&mut self, facts: &Facts, known: &Known) {
        (0..self.owners.len()).for_each(|owner| self.review_owner(owner, facts, known));
        let mut scopes = self
            .owners
            .iter()
            .filter(|owner| !owner.assignments.is_empty())
            .map(|owner| owner.scope.as_ref());
        let shared = scopes.next().flatten().filter(|first| scopes.all(|scope| scope == Some(first)));
        self.scope =
            shared.or(facts.origin.as_ref().map(|origin| &origin.scope)).cloned().unwrap_or(Scope::Fleet);

        let controls = facts.controls(&self.scope);
        let released = facts.valid_releases().next_back().map_or(0, |(wave, _)| wave);
        if (controls.cancelled, released) != (self.controls.cancelled, self.released) {
            self.stale = (0..self.states.len() as u32).map(Reverse).collect();
            self.moved_roots = (0..self.roots.len() as u32).collect();
        }
        (self.controls, self.released) = (controls, released);
        self.revision += 1;
        for filed in facts.requests.values() {
            for status in if let Action::Retry(statuses) = &filed.action { statuses.as_slice() } else { &[] }
            {
                if self.reopening.insert((*status, filed.scope.clone())) {
                    self.plan.index_of(status.ordinal).into_iter().for_each(|index| self.mark(index));
                }
            }
        }
    }

    pub(super) fn review_owner(&mut self, index: usize, facts: &Facts, known: &Known) {
        let (planned, owner) = (&self.plan.owners[index], &mut self.owners[index]);
        let before = (owner.key, owner.accepted, owner.cancelled);
        let key =
            planned.key.or_else(|| known.members.named(planned.name.as_str()).map(|member| member.grant.key));
        let seat = key.and_then(|key| known.members.seat(&key));
        let obeys =
            facts.origin.as_ref().zip(seat).is_none_or(|(origin, seat)| origin.scope.covers(&seat.scope()));
        owner.key = key.filter(|_| obeys);
        (owner.scope, owner.site) =
            seat.filter(|_| obeys).map(|seat| (seat.scope(), seat.site.clone())).unzip();
        let stance = owner.key.and_then(|key| facts.reports.get(&key)?.stance);
        owner.accepted = stance.is_some();
        // Once the cancel is lifted, the owner will take the run up again.
        owner.cancelled = stance.is_some_and(|it| it.cancelled)
            && owner.scope.as_ref().is_some_and(|it| facts.controls(it).cancelled);
        if owner.key == Some(known.me.key) {
            self.agenda
                .adopt(index, owner.assignments.iter().filter(|it| !self.states[**it as usize].is_final()));
        }
        if before != (owner.key, owner.accepted, owner.cancelled) {
            self.stale.extend(owner.assignments.iter().copied().map(Reverse));
        }
    }

    pub(super) fn review_remote(&mut self, facts: &Facts, known: &Known) {
        for stretch in &self.remote {
            let relayed = facts.relayed.get(&(known.me.seat.site.clone(), *stretch));
            let signal = relayed.map_or(Signal::OPEN, |relayed| relayed.signal & Signal::all());
            if let Some(vertex) = self.graph.vertex_of(*stretch, &self.plan) {
                self.graph.set(vertex, signal, |index| self.stale.push(Reverse(index)));
            }
        }
    }

    /// Judges each marked assignment, and those that this affects. Each waits only for earlier ones, so taking
    /// the lowest first judges each once.
    pub(super) fn settle(&mut self, facts: &Facts) {
        let mut last = None;
        self.revision += u64::from(!self.stale.is_empty());
        while let Some(Reverse(index)) = self.stale.pop() {
            if last.replace(index) == Some(index) {
                continue;
            }
            let index = index as usize;
            let (state, signal) = self.judge(index, facts);
            self.record(index, state, facts);
            self.graph.set(index, signal, |dependant| self.stale.push(Reverse(dependant)));
        }
        self.stale.shrink_to(64);
    }

    fn judge(&self, index: usize, facts: &Facts) -> (State, Signal) {
        let (owner, rule, inputs) = (self.owner(index), self.rule(index), self.graph.inputs(index));
        let failure = match rule.flow.on_failure {
            OnFailure::Stop => Signal::FAILED | Signal::INCOMPLETE | Signal::BLOCKING,
            OnFailure::Continue => Signal::FAILED | Signal::INCOMPLETE,
        };
        if let Some(Slot { status, .. }) = self.slot(facts, index) {
            let this = StatusRef { ordinal: self.plan.assignments[index].ordinal, serial: status.serial };
            let asked = || {
                [Some(Scope::Fleet), owner.scope.clone()]
                    .into_iter()
                    .flatten()
                    .any(|by| self.reopening.contains(&(this, by)))
            };
            match status.phase {
                Phase::Reopened => {}
                phase if phase.is_setback() && asked() => return (State::Pending, Signal::OPEN),
                Phase::Running | Phase::Rebooting => return (State::Running, Signal::OPEN),
                Phase::Retrying => return (State::Retrying, Signal::OPEN),
                Phase::Asking => return (State::AwaitingApproval, Signal::OPEN),
                Phase::Completed => return (State::Completed, Signal::empty()),
                Phase::Failed => return (State::Failed, failure),
                Phase::Interrupted => return (State::Interrupted, failure),
                Phase::Cancelled => return CANCELLED,
            }
        }
        let released = self.plan.root_of(index).wave <= self.released;
        // No owner can have heard of it, so no owner's word is needed to cancel it.
        let cancelled = owner.cancelled || (self.controls.cancelled && (owner.key.is_none() || !released));
        match skip(inputs, rule.flow.when) {
            Some(signal) if !(cancelled && signal.contains(Signal::CANCELLED)) => (State::Skipped, signal),
            _ if cancelled => CANCELLED,
            _ if !owner.accepted || !released => (State::Pending, Signal::OPEN),
            _ if inputs.contains(Signal::OPEN) => (State::Waiting, Signal::OPEN),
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
