//! Expands a workflow over its roots into a plan. It happens once, at the node that takes the run.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use super::recipe::{Recipe, StepRule};
use super::waits::{Gates, Need, Placed, Waits};
use crate::engine::catalog::Inventory;
use crate::engine::{Known, Refusal};
use crate::model::definition::Selector;
use crate::model::limits::{ASSIGNMENTS_PER_RUN, WAITS_PER_RUN};
use crate::model::name::Name;
use crate::model::plan::{Assignment, Header, Owner, Plan, PlannedTarget, Root, Wait};
use crate::model::work::Stretch;

fn too_large(what: &str, limit: usize) -> Refusal {
    Refusal::new(format!("the run would have more than {limit} {what}"))
        .hint("run it on fewer roots at a time")
}

fn too_many_waits() -> Refusal {
    too_large("waits between assignments", WAITS_PER_RUN)
}

fn needs_by_index(recipe: &Recipe) -> Result<Vec<Vec<Need>>, Refusal> {
    let index: BTreeMap<&Name, usize> =
        recipe.steps.iter().enumerate().map(|(index, step)| (&step.name, index)).collect();
    let need = |(name, all): (&Name, bool)| match index.get(name) {
        Some(step) => Ok(Need { step: *step, all }),
        None => Err(Refusal::new(format!("the workflow needs a step `{name}` that it does not have"))),
    };
    let flows = recipe.steps.iter().map(|step| &step.flow);
    flows
        .map(|flow| {
            flow.needs
                .iter()
                .map(|it| (it, false))
                .chain(flow.needs_all.iter().map(|it| (it, true)))
                .map(need)
                .collect()
        })
        .collect()
}

impl Recipe {
    /// For each step, the length of the longest chain of needs behind it.
    pub fn layers(&self) -> Vec<u32> {
        let (needs, mut layers) = (needs_by_index(self).unwrap_or_default(), vec![0; self.steps.len()]);
        for step in step_order(&needs).unwrap_or_default() {
            layers[step] = needs[step].iter().map(|need| layers[need.step] + 1).max().unwrap_or(0);
        }
        layers
    }
}

/// Each step after those it needs, and otherwise as the manifest has them.
fn step_order(needs: &[Vec<Need>]) -> Result<Vec<usize>, Refusal> {
    let mut unmet: Vec<usize> = needs.iter().map(Vec::len).collect();
    let mut dependants = vec![Vec::new(); needs.len()];
    for (step, needs) in needs.iter().enumerate() {
        for need in needs {
            dependants[need.step].push(step);
        }
    }
    let mut free: BinaryHeap<_> = (0..needs.len()).filter(|step| unmet[*step] == 0).map(Reverse).collect();
    let mut order = Vec::with_capacity(needs.len());
    while let Some(Reverse(step)) = free.pop() {
        order.push(step);
        for dependant in &dependants[step] {
            unmet[*dependant] -= 1;
            free.extend((unmet[*dependant] == 0).then_some(Reverse(*dependant)));
        }
    }
    if order.len() == needs.len() {
        Ok(order)
    } else {
        Err(Refusal::new("the workflow's steps need each other in a cycle"))
    }
}

/// For each distinct selector, the targets under the roots that it matches. A run that is plainly too large is
/// refused here, before any of it is built.
fn selections<'a>(
    recipe: &'a Recipe,
    inventory: &Inventory,
    roots: &[Root],
) -> Result<BTreeMap<&'a Selector, Vec<u32>>, Refusal> {
    let trees: Vec<_> = roots.iter().map(|root| inventory.tree(root.target)).collect();
    let (mut selections, mut assignments, mut waits) = (BTreeMap::new(), 0, 0);
    for StepRule { flow, .. } in &recipe.steps {
        let count = flow.select.as_ref().map_or(roots.len(), |selector| {
            selections.entry(selector).or_insert_with(|| inventory.select(selector, &trees)).len()
        });
        assignments += count;
        waits += count * (flow.needs.len() + flow.needs_all.len());
        if assignments > ASSIGNMENTS_PER_RUN {
            return Err(too_large("assignments", ASSIGNMENTS_PER_RUN));
        }
        if waits > WAITS_PER_RUN {
            return Err(too_many_waits());
        }
    }
    Ok(selections)
}

/// `roots` name targets of the inventory, in its order, and no root is inside another.
pub fn expand(header: Header, recipe: &Recipe, roots: Vec<Root>, known: &Known) -> Result<Plan, Refusal> {
    let inventory = known.inventory();
    let needs = needs_by_index(recipe)?;
    let (order, selections) = (step_order(&needs)?, selections(recipe, inventory, &roots)?);
    let selected: Vec<_> =
        recipe.steps.iter().map(|step| step.flow.select.as_ref().map(|it| &selections[it])).collect();
    let (mut assignments, mut gates, mut used_roots) = (Vec::new(), Gates::default(), Vec::new());
    let mut placed = vec![Placed::default(); recipe.steps.len()];

    for root in &roots {
        let (tree, before) = (inventory.tree(root.target), assignments.len());
        for &step in &order {
            let rule = &recipe.steps[step];
            let targets = selected[step].map_or(std::slice::from_ref(&root.target), |all| {
                &all[all.partition_point(|it| *it < tree.start)..all.partition_point(|it| *it < tree.end)]
            });
            if targets.is_empty() && !rule.flow.optional {
                let message = format!(
                    "the step `{}` matches no target under `{}`",
                    rule.name,
                    inventory.get(root.target).name
                );
                return Err(Refusal::new(message)
                    .hint("choose other roots with --target or --group, or give the step `optional: true`"));
            }
            let waits_alike = needs[step].iter().all(|need| placed[need.step].is_awaited_alike(need.all));
            placed[step] = Placed { first: assignments.len() as u32, targets, waits_alike };
            let root = used_roots.len() as u32;
            let assignment = |(ordinal, target): (u32, &u32)| Assignment {
                ordinal,
                root,
                step: step as u32,
                target: *target,
                waits: Box::default(),
            };
            assignments.extend((placed[step].first..).zip(targets).map(assignment));
        }
        gates.effort += order.len();
        let mut waits = Waits {
            inventory,
            recipe,
            needs: &needs,
            placed: &placed,
            root: root.target,
            gates: &mut gates,
            beyond: BTreeMap::new(),
        };
        for same_step in assignments[before..].chunk_by_mut(|a, b| a.step == b.step) {
            // One node counts its own jobs. Several cannot, so each assignment takes its turn after an earlier one.
            let spans_nodes = same_step
                .windows(2)
                .any(|pair| inventory.get(pair[0].target).owner != inventory.get(pair[1].target).owner);
            let lanes = recipe.steps[same_step[0].step as usize].flow.parallel.filter(|_| spans_nodes);
            for (at, assignment) in (0..).zip(same_step) {
                let mut own = waits.of(assignment.step as usize, assignment.target);
                let turn = lanes.filter(|lanes| at >= lanes.get());
                own.extend(
                    turn.map(|lanes| {
                        Wait::Turn(Stretch { first: assignment.ordinal - lanes.get(), count: 1 })
                    }),
                );
                assignment.waits = own.into();
                if waits.gates.effort > WAITS_PER_RUN {
                    return Err(too_many_waits());
                }
            }
        }
        used_roots.extend((assignments.len() > before).then_some(*root));
        if gates.effort > WAITS_PER_RUN {
            return Err(too_large("steps on roots", WAITS_PER_RUN));
        }
    }
    if assignments.is_empty() {
        return Err(Refusal::new("no step matches any target, so there is nothing to run"));
    }
    let mut plan = Plan {
        header,
        owners: Vec::new(),
        targets: Vec::new(),
        roots: used_roots,
        assignments,
        gates: gates.list,
    };
    pin_targets(&mut plan, known);
    if plan.weight() > WAITS_PER_RUN { Err(too_many_waits()) } else { Ok(plan) }
}

/// Copies the targets that the plan uses into it, and makes its indices point at the copies.
fn pin_targets(plan: &mut Plan, known: &Known) {
    let inventory = known.inventory();
    let mut used = BTreeSet::new();
    for assignment in &plan.assignments {
        for target in inventory.line(assignment.target) {
            if !used.insert(target) {
                break;
            }
        }
    }
    let used: Vec<u32> = used.into_iter().collect();
    let pinned = |target: u32| used.partition_point(|other| *other < target) as u32;
    let mut owners = BTreeMap::new();
    plan.targets.reserve_exact(used.len());
    for item in used.iter().map(|target| inventory.get(*target)) {
        let owner = *owners.entry(&item.owner).or_insert_with(|| {
            let key = known.members.named(item.owner.as_str()).map(|member| member.grant.key);
            plan.owners.push(Owner { name: item.owner.clone(), key });
            plan.owners.len() as u32 - 1
        });
        let (name, kind, properties) = (item.name.clone(), item.kind.clone(), item.properties.clone());
        plan.targets.push(PlannedTarget { name, kind, parent: item.parent.map(pinned), owner, properties });
    }
    for assignment in &mut plan.assignments {
        assignment.target = pinned(assignment.target);
    }
    for root in &mut plan.roots {
        root.target = pinned(root.target);
    }
}
