//! The rules of `needs`, turned into a few waits for each assignment.
//!
//! One step's assignments under one root have consecutive ordinals, in the depth-first order of their targets.
//! So "all of them" and "those in this subtree" are each one stretch, which any number of dependants share.

use std::collections::BTreeMap;

use super::recipe::Recipe;
use crate::engine::catalog::Inventory;
use crate::model::id::Ordinal;
use crate::model::plan::Wait;
use crate::model::work::Stretch;

#[derive(Clone, Copy)]
pub struct Need {
    pub step: usize,
    /// `needs_all`.
    pub all: bool,
}

/// Where one step's assignments are under the root.
#[derive(Clone, Copy, Default)]
pub struct Placed<'a> {
    pub first: Ordinal,
    /// Rising indices into the inventory.
    pub targets: &'a [u32],
    /// All that is upstream of it is the same from every target.
    pub waits_alike: bool,
}

impl Placed<'_> {
    /// Whether needing it, and so all that is upstream of it, means the same on every target.
    pub fn is_awaited_alike(&self, needs_all: bool) -> bool {
        self.waits_alike && (needs_all || self.targets.len() <= 1)
    }

    fn stretch(&self, from: usize, to: usize) -> Stretch {
        Stretch { first: self.first + from as u32, count: (to - from) as u32 }
    }

    fn has(&self, target: u32) -> bool {
        self.targets.binary_search(&target).is_ok()
    }
}

/// The gates of a whole run. Equal ones are made once.
#[derive(Default)]
pub struct Gates {
    pub list: Vec<Vec<Wait>>,
    index: BTreeMap<Vec<Wait>, u32>,
    /// Waits looked at so far, which the caller bounds.
    pub effort: usize,
}

impl Gates {
    fn join(&mut self, mut waits: Vec<Wait>) -> Option<Wait> {
        waits.sort_unstable();
        waits.dedup();
        if waits.len() <= 1 {
            return waits.pop();
        }
        let next = self.list.len() as u32;
        let gate = *self.index.entry(waits).or_insert_with_key(|waits| {
            self.list.push(waits.clone());
            next
        });
        Some(Wait::Gate(gate))
    }
}

/// Works out the waits under one root.
pub struct Waits<'a> {
    pub inventory: &'a Inventory,
    pub recipe: &'a Recipe,
    /// For each step.
    pub needs: &'a [Vec<Need>],
    pub placed: &'a [Placed<'a>],
    pub root: u32,
    pub gates: &'a mut Gates,
    /// For a step and a target: what lies upstream of that step, seen from that target.
    pub beyond: BTreeMap<(usize, u32), Option<Wait>>,
}

impl Waits<'_> {
    pub fn of(&mut self, step: usize, target: u32) -> Vec<Wait> {
        for need in self.needs[step].iter() {
            self.work_out_beyond(need.step, target);
        }
        self.gather(step, target, Wait::Need)
    }

    /// The waits on each step that `step` needs, and on what lies beyond it, which must be worked out already.
    fn gather(&mut self, step: usize, target: u32, kind: fn(Stretch) -> Wait) -> Vec<Wait> {
        let mut waits = Vec::with_capacity(self.needs[step].len());
        for need in &self.needs[step] {
            waits.extend(self.on_line(*need, target).into_iter().map(kind));
            waits.extend(self.beyond.get(&(need.step, target)).copied().flatten());
        }
        self.gates.effort += waits.len() + self.needs[step].len();
        waits
    }

    /// The needed step's assignments on the target's line, the farthest ancestor's first; or else all of them.
    fn on_line(&mut self, need: Need, target: u32) -> Vec<Stretch> {
        let placed = self.placed[need.step];
        let mut stretches = Vec::new();
        if !need.all && placed.targets.len() > 1 {
            let tree = self.inventory.tree(target);
            let [from, to] =
                [tree.start, tree.end].map(|bound| placed.targets.partition_point(|other| *other < bound));
            stretches.extend((from < to).then(|| placed.stretch(from, to)));
            for ancestor in
                self.inventory.line(target).skip(1).take_while(|ancestor| *ancestor >= placed.targets[0])
            {
                stretches.extend(
                    placed.targets.binary_search(&ancestor).ok().map(|at| placed.stretch(at, at + 1)),
                );
            }
            stretches.reverse();
        }
        if stretches.is_empty() && !placed.targets.is_empty() {
            stretches.push(placed.stretch(0, placed.targets.len()));
        }
        stretches
    }

    /// Transitivity ends at a step with `when`. It also need not go past an assignment that has itself waited for
    /// all of that, such as one on the same target or on the root: this keeps a long chain linear.
    fn ends_at(&self, step: usize, target: u32) -> bool {
        let placed = self.placed[step];
        let judges = self.recipe.steps[step].flow.when.is_some();
        let has_waited = placed.waits_alike || placed.has(self.root) || placed.has(target);
        self.needs[step].is_empty() || (!placed.targets.is_empty() && (judges || has_waited))
    }

    fn work_out_beyond(&mut self, step: usize, target: u32) {
        let is_open =
            |this: &Self, step| !this.ends_at(step, target) && !this.beyond.contains_key(&(step, target));
        if !is_open(self, step) {
            return;
        }
        let mut todo = vec![(step, false)];
        while let Some((step, ready)) = todo.pop() {
            if ready {
                let waits = self.gather(step, target, Wait::Upstream);
                let joined = self.gates.join(waits);
                self.beyond.insert((step, target), joined);
            } else if is_open(self, step) {
                todo.push((step, true));
                todo.extend(self.needs[step].iter().map(|need| (need.step, false)));
            }
        }
    }
}
