//! `overlap`: which of a workflow's unfinished runs has its turn on each root.
//!
//! All nodes order the runs that have not started in the same way, by rank, so runs whose root spans nodes cannot
//! wait for each other in a circle. A run goes ahead of that order only while it is sure to give the turn back.

use std::collections::BTreeSet;

use super::live::{Live, RootStanding};
use crate::model::definition::{Kind, Overlap};
use crate::model::id::RunId;
use crate::model::name::Name;
use crate::model::plan::Source;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    workflow: Name,
    target: Name,
    class: u8,
    rank: u64,
    run: RunId,
    root: u32,
}

#[derive(Default)]
pub struct Queues(BTreeSet<Place>);

/// A task has no `overlap`. Its runs may overlap unless a schedule starts them, since nobody watches those pile up.
pub fn overlap(kind: Kind, declared: Overlap, source: &Source) -> Overlap {
    if kind == Kind::Task && !matches!(source, Source::Schedule(_)) { Overlap::Allow } else { declared }
}

fn class(root: &RootStanding) -> u8 {
    match root {
        _ if root.tally.running > 0 => 0,
        RootStanding { begun: true, alone: true, .. } => 1,
        _ => 2,
    }
}

impl Live {
    pub(super) fn overlap(&self) -> Overlap {
        overlap(self.recipe.kind, self.recipe.workflow.overlap, &self.plan.header.source)
    }
}

impl Queues {
    /// The run whose turn it is, and its index for that root.
    pub fn first(&self, workflow: &Name, target: &Name) -> Option<(RunId, u32)> {
        let (workflow, target, run) = (workflow.clone(), target.clone(), RunId(uuid::Uuid::nil()));
        let start = Place { workflow, target, class: 0, rank: 0, run, root: 0 };
        let first = self.0.range(&start..).next()?;
        (first.workflow == start.workflow && first.target == start.target).then_some((first.run, first.root))
    }

    /// Moves the run's roots to where they now belong, or out if `leaving`. Returns those whose turn may have come.
    pub fn update(&mut self, run: RunId, live: &mut Live, leaving: bool) -> Vec<(RunId, u32)> {
        let moved = if leaving {
            (0..live.roots.len() as u32).collect()
        } else {
            std::mem::take(&mut live.moved_roots)
        };
        let mut turns = Vec::new();
        for root in moved.into_iter().filter(|_| live.overlap() != Overlap::Allow).collect::<Vec<_>>() {
            let (planned, standing) = (live.plan.roots[root as usize], &mut live.roots[root as usize]);
            let wanted =
                (!leaving && !live.trespasses && standing.tally.open > 0 && planned.wave <= live.released)
                    .then(|| class(standing));
            let had = std::mem::replace(&mut standing.queued_as, wanted);
            if had == wanted {
                continue;
            }
            let (header, target) = (&live.plan.header, &live.plan.targets[planned.target as usize].name);
            let place = |class| Place {
                workflow: header.name.clone(),
                target: target.clone(),
                class,
                rank: header.rank,
                run,
                root,
            };
            self.0.extend(wanted.map(place));
            if let Some(class) = had {
                self.0.remove(&place(class));
                turns.extend(self.first(&header.name, target));
            }
        }
        turns
    }
}
