//! One site's part of a plan. It names no target of another site, the ancestors of its own excepted.

use std::collections::BTreeSet;

use crate::model::plan::{Assignment, Owner, Plan, PlannedTarget, Root, Wait};
use crate::model::work::Stretch;

/// Renumbers a subset of a list.
struct Subset(Vec<u32>);

impl Subset {
    fn new(members: impl IntoIterator<Item = u32>) -> Self {
        Self(members.into_iter().collect::<BTreeSet<_>>().into_iter().collect())
    }

    fn index(&self, old: u32) -> u32 {
        self.0.partition_point(|member| *member < old) as u32
    }

    fn pick<'a, T>(&'a self, list: &'a [T]) -> impl Iterator<Item = &'a T> {
        self.0.iter().map(|old| &list[*old as usize])
    }
}

/// `kept` holds rising indices of assignments, and `owners` stands in for the plan's own.
pub fn slice(plan: &Plan, kept: &[u32], owners: &[Owner]) -> Plan {
    let assignments = || kept.iter().map(|index| &plan.assignments[*index as usize]);
    let roots = Subset::new(assignments().map(|assignment| assignment.root));

    let mut targets = BTreeSet::new();
    for target in assignments().map(|it| it.target).chain(roots.pick(&plan.roots).map(|root| root.target)) {
        let line = std::iter::successors(Some(target), |target| plan.targets[*target as usize].parent);
        for target in line {
            if !targets.insert(target) {
                break;
            }
        }
    }
    let targets = Subset::new(targets);
    let used_owners = Subset::new(targets.pick(&plan.targets).map(|target| target.owner));

    let (mut gates, mut todo) = (BTreeSet::new(), assignments().flat_map(|it| &it.waits).collect::<Vec<_>>());
    while let Some(wait) = todo.pop() {
        if let Wait::Gate(gate) = wait
            && gates.insert(*gate)
        {
            todo.extend(&plan.gates[*gate as usize]);
        }
    }
    let gates = Subset::new(gates);
    let renumber =
        |wait: &Wait| if let Wait::Gate(gate) = wait { Wait::Gate(gates.index(*gate)) } else { *wait };

    let target = |target: &PlannedTarget| PlannedTarget {
        parent: target.parent.map(|parent| targets.index(parent)),
        owner: used_owners.index(target.owner),
        ..target.clone()
    };
    let assignment = |assignment: &Assignment| Assignment {
        root: roots.index(assignment.root),
        target: targets.index(assignment.target),
        waits: assignment.waits.iter().map(renumber).collect(),
        ..*assignment
    };
    Plan {
        header: plan.header.clone(),
        owners: used_owners.pick(owners).cloned().collect(),
        targets: targets.pick(&plan.targets).map(target).collect(),
        roots: roots
            .pick(&plan.roots)
            .map(|root| Root { target: targets.index(root.target), ..*root })
            .collect(),
        assignments: assignments().map(assignment).collect(),
        gates: gates.pick(&plan.gates).map(|gate| gate.iter().map(renumber).collect()).collect(),
    }
}

/// What a part waits for and does not hold, and so has to be told by a hub.
pub fn remote_stretches(part: &Plan) -> BTreeSet<Stretch> {
    part.waits().filter_map(Wait::stretch).filter(|stretch| part.indices_of(*stretch).is_none()).collect()
}
