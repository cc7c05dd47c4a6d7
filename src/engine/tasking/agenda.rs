//! This node's own assignments of one run, sorted by what must happen to them next.
//!
//! The sets are hints: whoever takes an assignment from one checks its state again.

use std::collections::{BTreeMap, BTreeSet};

use super::State;
use super::facts::Controls;
use super::recipe::{Recipe, StepRule};
use crate::engine::clock::wake_for;
use crate::model::id::Hash;
use crate::model::time::{Now, SteadyTime, WallTime};

#[derive(Default)]
pub struct Agenda {
    /// This node's index among the plan's owners.
    pub owner: Option<usize>,
    /// How many have not ended.
    pub open: usize,
    /// The requests that hold for this node.
    pub controls: Controls,
    /// The highest wave whose release is cleared.
    pub cleared_wave: Option<u32>,
    /// Files that may not have arrived.
    pub missing: Vec<Hash>,
    /// Jobs that could start.
    pub ready: BTreeSet<u32>,
    /// Approvals that could be asked. They need no slot.
    pub to_ask: BTreeSet<u32>,
    pub under_way: BTreeSet<u32>,
    pub timers: BTreeSet<(SteadyTime, u32)>,
    /// Held by a pause, a switch, a window or the like, with whether each is an approval.
    held: Vec<(u32, bool)>,
    /// The first time at which one of those that wait is too late to start.
    deadline: Option<SteadyTime>,
    /// The first time of day at which one of them is no longer held.
    opens: Option<WallTime>,
    /// By root: behind another run.
    queued: BTreeMap<u32, Vec<(u32, bool)>>,
    /// By step: over its `parallel`.
    over_limit: BTreeMap<u32, BTreeSet<u32>>,
    /// By step, for those with `parallel`.
    running: BTreeMap<u32, u32>,
}

impl Agenda {
    pub fn new(recipe: &Recipe) -> Self {
        Self { missing: recipe.files.iter().map(|file| file.content).collect(), ..Self::default() }
    }

    pub fn adopt<'a>(&mut self, owner: usize, open: impl Iterator<Item = &'a u32>) {
        if self.owner.is_none() {
            (self.owner, self.open) = (Some(owner), open.count());
        }
    }

    pub fn note(
        &mut self,
        index: u32,
        step: u32,
        rule: &StepRule,
        (old, new): (State, State),
        due: Option<SteadyTime>,
    ) {
        self.open = self.open + usize::from(!new.is_final()) - usize::from(!old.is_final());
        if new.is_under_way() {
            self.under_way.insert(index);
            self.timers.extend(due.map(|due| (due, index)));
        } else if old.is_under_way() {
            self.under_way.remove(&index);
        }
        if new == State::Ready {
            self.offer(index, rule.approval.is_some());
        }
        if rule.flow.parallel.is_some() && (old == State::Running) != (new == State::Running) {
            let running = self.running.entry(step).or_default();
            *running = if new == State::Running { *running + 1 } else { running.saturating_sub(1) };
            if old == State::Running {
                self.pass_turn(step);
            }
        }
    }

    pub fn offer(&mut self, index: u32, approval: bool) {
        if approval { &mut self.to_ask } else { &mut self.ready }.insert(index);
    }

    pub fn running(&self, step: u32) -> u32 {
        self.running.get(&step).copied().unwrap_or(0)
    }

    /// Lets the next one that was over the step's limit try again.
    pub fn pass_turn(&mut self, step: u32) {
        self.ready.extend(self.over_limit.get_mut(&step).and_then(BTreeSet::pop_first));
    }

    pub fn park_over_limit(&mut self, index: u32, step: u32) {
        self.over_limit.entry(step).or_default().insert(index);
    }

    pub fn park_queued(&mut self, index: u32, approval: bool, root: u32) {
        self.queued.entry(root).or_default().push((index, approval));
    }

    pub fn park(&mut self, index: u32, approval: bool) {
        self.held.push((index, approval));
    }

    pub fn look_again_at(&mut self, deadline: Option<SteadyTime>, opens: Option<WallTime>) {
        self.deadline = self.deadline.into_iter().chain(deadline).min();
        self.opens = self.opens.into_iter().chain(opens).min();
    }

    pub fn release_if_due(&mut self, now: Now) {
        if self.deadline.is_some_and(|time| time <= now.steady)
            || self.opens.is_some_and(|time| time <= now.wall)
        {
            self.release_all();
        }
    }

    /// Whether any was waiting.
    pub fn release_root(&mut self, root: u32) -> bool {
        let waiting = self.queued.remove(&root).unwrap_or_default();
        for (index, approval) in &waiting {
            self.offer(*index, *approval);
        }
        !waiting.is_empty()
    }

    pub fn release_all(&mut self) {
        (self.deadline, self.opens) = (None, None);
        let queued = std::mem::take(&mut self.queued).into_values().flatten();
        for (index, approval) in std::mem::take(&mut self.held).into_iter().chain(queued) {
            self.offer(index, approval);
        }
    }

    pub fn wake(&self, now: Now) -> Option<SteadyTime> {
        let times = [
            self.timers.first().map(|(due, _)| *due),
            self.deadline,
            self.opens.map(|time| wake_for(time, now)),
        ];
        times.into_iter().flatten().min().filter(|_| self.open > 0)
    }
}
