//! A run in parts, each of which stays small however many assignments it has.

use std::collections::BTreeMap;

use super::RunSight;
use super::reasons::Reasons;
use crate::admin::messages::Filter;
use crate::admin::paging::{Page, Window, fits};
use crate::admin::views::{self, State};
use crate::engine::tasking::StepRule;
use crate::model::id::Ordinal;
use crate::model::name::Name;
use crate::model::time::WallTime;

#[derive(Clone, Default)]
struct Progress {
    counts: [u32; State::ALL.len()],
    started: Option<WallTime>,
    latest: WallTime,
}

impl RunSight<'_> {
    /// Those that the caller may see.
    fn visible(&self) -> impl Iterator<Item = usize> {
        let plan = &self.live.plan;
        let shown: Vec<bool> = plan.owners.iter().map(|owner| self.sight.known.shows(&owner.name)).collect();
        (0..plan.assignments.len()).filter(move |index| shown[plan.target_of(*index).owner as usize])
    }

    fn filtered(&self, filter: &Filter) -> impl Iterator<Item = usize> {
        let live = self.live;
        self.visible().filter(move |index| {
            filter.state.is_none_or(|state| live.states[*index] == state)
                && filter.step.as_ref().is_none_or(|step| live.rule(*index).name == *step)
                && fits(live.plan.target_of(*index).name.as_str(), filter.search.as_deref())
        })
    }

    pub fn outline(&self) -> Option<views::Outline> {
        let (live, recipe) = (self.live, &self.live.recipe);
        let mut progress = vec![Progress::default(); recipe.steps.len()];
        for index in self.visible() {
            let step = &mut progress[live.plan.assignments[index].step as usize];
            step.counts[live.states[index] as usize] += 1;
            let slot = live.slot(self.facts, index);
            if let Some((started, at)) = slot.map(|it| (it.started.map_or(it.at, |(_, at)| at), it.at)) {
                step.started = Some(step.started.map_or(started, |earliest| earliest.min(started)));
                step.latest = step.latest.max(at);
            }
        }
        let step = |((rule, layer), progress): ((&StepRule, u32), Progress)| {
            let counts: BTreeMap<_, _> =
                State::ALL.into_iter().zip(progress.counts).filter(|(_, count)| *count > 0).collect();
            let has_ended = progress.started.is_some() && counts.keys().all(|state| state.is_final());
            views::Step {
                name: rule.name.clone(),
                needs: rule.flow.needs.iter().chain(&rule.flow.needs_all).cloned().collect(),
                layer,
                counts,
                started: progress.started.map(WallTime::timestamp),
                ended: has_ended.then(|| progress.latest.timestamp()),
            }
        };
        let mut steps: Vec<_> = recipe.steps.iter().zip(recipe.layers()).zip(progress).map(step).collect();
        steps.sort_by_key(|step| step.layer);
        Some(views::Outline { head: self.head()?, steps })
    }

    fn listing(&self, page: Page<usize>) -> Option<views::Assignments> {
        let mut reasons = Reasons::new(self);
        Some(views::Assignments {
            run: self.summary()?,
            page: page.map(|index| self.assignment(index, &mut reasons)),
        })
    }

    pub fn page(&self, filter: &Filter, window: Window) -> Option<views::Assignments> {
        self.listing(window.of(self.filtered(filter)))
    }

    pub fn one(&self, ordinal: Ordinal) -> Option<views::Assignments> {
        self.listing(Window { offset: 0, limit: 1 }.of(self.live.plan.index_of(ordinal)))
    }

    /// A row for each target on which an assignment fits the filter, with a cell for each of `steps`.
    pub fn grid(&self, steps: &[Name], filter: &Filter, window: Window) -> Page<views::GridRow> {
        let (live, plan) = (self.live, &self.live.plan);
        let mut fitting = vec![false; plan.targets.len()];
        self.filtered(filter).for_each(|index| fitting[plan.assignments[index].target as usize] = true);
        let targets = window.of((0..plan.targets.len()).filter(|target| fitting[*target]));
        let columns: BTreeMap<&Name, usize> = steps.iter().zip(0..).collect();
        let columns: Vec<_> = live.recipe.steps.iter().map(|rule| columns.get(&rule.name)).collect();
        let mut cells: BTreeMap<usize, _> =
            targets.items.iter().map(|it| (*it, vec![None; steps.len()])).collect();
        for (assignment, state) in plan.assignments.iter().zip(&live.states) {
            if let Some((column, row)) =
                columns[assignment.step as usize].zip(cells.get_mut(&(assignment.target as usize)))
            {
                row[*column] = Some((self.run.id.assignment(assignment.ordinal), *state));
            }
        }
        targets.map(|target| views::GridRow {
            target: plan.targets[target].name.clone(),
            cells: cells.remove(&target).unwrap_or_default(),
        })
    }
}
