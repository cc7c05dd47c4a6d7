//! A run's plan with all that follows from it and from its facts.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::sync::Arc;

use super::agenda::Agenda;
use super::facts::{Controls, Facts, Report, Slot};
use super::graph::Graph;
use super::recipe::{Recipe, StepRule};
use super::rollout::Waves;
use super::slice::remote_stretches;
use super::state::{RunState, State, Tally};
use crate::model::grant::Scope;
use crate::model::id::PublicKey;
use crate::model::name::Name;
use crate::model::plan::{Plan, Wait};
use crate::model::work::{Phase, Signal, StatusRef, Stretch};

/// One of the plan's owners, as things stand.
#[derive(Debug, Default)]
pub struct Ownership {
    /// Absent: it has not joined, or the run's author may not command it.
    pub key: Option<PublicKey>,
    /// Absent also for a node that this one has not been told of.
    pub scope: Option<Scope>,
    pub site: Option<Name>,
    /// The revoked nodes in whose place it stands, the latest first. What they have reported stands too.
    pub predecessors: Vec<PublicKey>,
    /// A revoked node may have worked on the run, and no other has taken it over.
    pub orphaned: bool,
    /// It has been revoked, and no node stands in its place.
    pub(super) vacant: bool,
    /// The first wave that the run's author had not ordered it as that was revoked.
    pub(super) unordered: Option<u32>,
    pub accepted: bool,
    pub cancelled: bool,
    pub assignments: Vec<u32>,
}

impl Ownership {
    /// Its own, and then its predecessors'.
    pub fn reports<'a>(&self, facts: &'a Facts) -> impl Iterator<Item = &'a Report> {
        self.key.iter().chain(&self.predecessors).filter_map(|key| facts.reports.get(key))
    }
}

#[derive(Debug, Default)]
pub struct RootStanding {
    pub tally: Tally,
    /// Something under it has started, or been retried, so an abort or `start_within` no longer stops it.
    pub(super) started: bool,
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
    /// A site has given it a root that is not that site's, so it holds up no other run.
    pub(super) trespasses: bool,
    pub(super) graph: Graph,
    pub(super) remote: BTreeSet<Stretch>,
    pub(super) agenda: Agenda,
    pub(super) moved_roots: BTreeSet<u32>,
    /// Statuses that someone has asked to retry. They count as open before their owner has answered.
    pub(super) reopening: BTreeSet<(StatusRef, Scope)>,
    pub(super) stale: BinaryHeap<Reverse<u32>>,
}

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
            trespasses: false,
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
        let (owner, ordinal) = (self.owner(index), &self.plan.assignments[index].ordinal);
        let mut slots = owner.reports(facts).filter_map(|report| report.slots.get(ordinal));
        let latest = slots.next()?;
        Some(slots.find(|slot| slot.status.phase == Phase::Completed).unwrap_or(latest))
    }

    pub fn inputs(&self, index: usize) -> Signal {
        self.graph.inputs(index)
    }

    pub fn signal_of(&self, stretch: Stretch) -> Signal {
        self.graph.vertex_of(stretch, &self.plan).map_or(Signal::AWAITED, |vertex| self.graph.signal(vertex))
    }

    /// Of all the assignments that the wait stands for.
    pub fn signal_through(&self, wait: Wait) -> Signal {
        match wait {
            Wait::Gate(gate) => self.graph.signal(self.states.len() + gate as usize),
            Wait::Turn(stretch) if self.signal_of(stretch).contains(Signal::BUSY) => Signal::OPEN,
            Wait::Turn(_) => Signal::empty(),
            Wait::Need(stretch) | Wait::Upstream(stretch) => self.signal_of(stretch),
        }
    }

    /// Only this site's part of a larger run.
    pub fn is_part(&self) -> bool {
        self.size != u32::MAX
    }

    pub fn state(&self) -> RunState {
        let from_elsewhere =
            || self.remote.iter().map(|stretch| self.signal_of(*stretch)).collect::<Signal>();
        let called_off = self.tally.cancelled > 0
            && (self.controls.cancelled || self.owners.iter().any(|owner| owner.cancelled));
        match &self.tally {
            Tally { open: 0, .. } if called_off => RunState::Cancelled,
            Tally { open: 0, failed: 1.., .. } => RunState::Failed,
            Tally { open: 0, cancelled: 1.., .. } => RunState::Cancelled,
            Tally { open: 0, .. } if from_elsewhere().contains(Signal::CANCELLED) => RunState::Cancelled,
            Tally { open: 0, .. } if from_elsewhere().contains(Signal::BLOCKING | Signal::FAILED) => {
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
}
