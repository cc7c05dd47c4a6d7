//! Finds the outputs that reach an assignment from those it waits for.

use std::collections::{BTreeMap, BTreeSet};

use super::facts::Facts;
use super::live::Live;
use crate::model::id::Ordinal;
use crate::model::name::Name;
use crate::model::plan::Wait;
use crate::model::work::{StepOutputs, Stretch};

impl Live {
    /// The outputs in one stretch. Of a stretch from elsewhere, also those upstream of it.
    fn outputs_in(&self, facts: &Facts, site: &Name, stretch: Stretch) -> Vec<StepOutputs> {
        let Some(indices) = self.plan.indices_of(stretch) else {
            let relayed =
                facts.relayed.get(&(site.clone(), stretch)).into_iter().flat_map(|relayed| &relayed.outputs);
            return relayed
                .filter(|outputs| (outputs.step as usize) < self.recipe.steps.len())
                .cloned()
                .collect();
        };
        let outputs = |index: usize| {
            let detail = self
                .slot(facts, index)?
                .status
                .detail
                .as_ref()
                .filter(|detail| !detail.outputs.is_empty())?;
            let (assignment, target) =
                (&self.plan.assignments[index], self.plan.target_of(index).name.clone());
            Some(StepOutputs {
                ordinal: assignment.ordinal,
                step: assignment.step,
                target,
                values: detail.outputs.clone(),
            })
        };
        indices.filter_map(outputs).collect()
    }

    /// Of each needed step's one assignment, or of each of them on the line, the nearest last.
    pub fn outputs_needed(&self, facts: &Facts, site: &Name, index: usize) -> Vec<StepOutputs> {
        let waits = self.plan.assignments[index].waits.iter().filter(|_| facts.has_outputs);
        let single = waits
            .filter_map(|wait| if let Wait::Need(stretch) = wait { Some(*stretch) } else { None })
            .filter(|it| it.count == 1);
        single
            .flat_map(|stretch| {
                self.outputs_in(facts, site, stretch)
                    .into_iter()
                    .filter(move |it| it.ordinal == stretch.first)
            })
            .collect()
    }

    /// Of all that is upstream of these waits, in the order of their ordinals.
    pub fn outputs_upstream(&self, facts: &Facts, site: &Name, waits: &[Wait]) -> Vec<StepOutputs> {
        let mut found: BTreeMap<Ordinal, StepOutputs> = BTreeMap::new();
        let (mut todo, mut seen) =
            (if facts.has_outputs { waits.to_vec() } else { Vec::new() }, BTreeSet::new());
        while let Some(wait) = todo.pop() {
            match wait {
                _ if !seen.insert(wait) => {}
                Wait::Turn(_) => {}
                Wait::Gate(gate) => todo.extend(&self.plan.gates[gate as usize]),
                Wait::Need(stretch) | Wait::Upstream(stretch) => {
                    found.extend(
                        self.outputs_in(facts, site, stretch)
                            .into_iter()
                            .map(|outputs| (outputs.ordinal, outputs)),
                    );
                    todo.extend(
                        self.plan
                            .indices_of(stretch)
                            .into_iter()
                            .flatten()
                            .flat_map(|at| &self.plan.assignments[at].waits),
                    );
                }
            }
        }
        found.into_values().collect()
    }
}
