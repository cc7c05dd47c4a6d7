//! All that relates to a job's assignment.

use std::collections::BTreeMap;

use super::RunSight;
use crate::admin::views;
use crate::model::definition::Values;
use crate::model::id::Ordinal;
use crate::model::name::Name;
use crate::model::plan::PlannedTarget;

impl RunSight<'_> {
    pub fn context(&self, ordinal: Ordinal) -> Option<views::Context> {
        let (live, plan, known) = (self.live, &self.live.plan, self.sight.known);
        let index = plan.index_of(ordinal)?;
        let line: Vec<&PlannedTarget> = plan.line(plan.assignments[index].target).collect();

        // From the top down, so that each inherits from those before it.
        let (mut inherited, mut ancestors) = (Values::new(), Vec::new());
        for target in line.iter().rev() {
            inherited.extend(target.properties.values());
            let node = plan.owners[target.owner as usize].name.clone();
            ancestors.push(views::Target {
                name: target.name.clone(),
                kind: target.kind.to_string(),
                node,
                properties: inherited.clone(),
            });
        }
        let target = ancestors.pop()?;
        ancestors.reverse();
        let inventory = known.inventory();
        let children = inventory
            .find(target.name.as_str())
            .into_iter()
            .flat_map(|parent| inventory.children(parent))
            .map(|child| {
                let item = inventory.get(child);
                let properties = inherited.clone().into_iter().chain(item.properties.values()).collect();
                views::Target {
                    name: item.name.clone(),
                    kind: item.kind.to_string(),
                    node: item.owner.clone(),
                    properties,
                }
            });

        let mut outputs_by_target: BTreeMap<Name, BTreeMap<Name, Values>> = BTreeMap::new();
        for found in live.outputs_upstream(self.facts, &known.me.seat.site, &plan.assignments[index].waits) {
            outputs_by_target
                .entry(live.recipe.steps[found.step as usize].name.clone())
                .or_default()
                .insert(found.target, found.values);
        }
        let merge = |by_target: &BTreeMap<Name, Values>| {
            let on_line: Vec<&Values> =
                line.iter().rev().filter_map(|target| by_target.get(&target.name)).collect();
            let chosen = if on_line.is_empty() { by_target.values().collect() } else { on_line };
            chosen.into_iter().flat_map(Values::clone).collect()
        };
        Some(views::Context {
            assignment: self.run.id.assignment(ordinal),
            run: self.run.id,
            workflow: plan.header.name.clone(),
            step: live.rule(index).name.clone(),
            node: self.node_of(index).clone(),
            attempt: live.slot(self.facts, index)?.status.attempts,
            group: plan.header.group.clone(),
            children: children.collect(),
            target,
            ancestors,
            params: plan.header.params.clone(),
            outputs: outputs_by_target
                .iter()
                .map(|(step, by_target)| (step.clone(), merge(by_target)))
                .collect(),
            outputs_by_target,
        })
    }
}
