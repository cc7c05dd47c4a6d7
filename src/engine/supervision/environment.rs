//! The job for one attempt: its command and its environment. Values are never pasted into shell text.

use crate::engine::Known;
use crate::engine::site::STEP_TTL;
use crate::engine::tasking::{Facts, Live};
use crate::model::job::{Guard, Job, JobId};
use crate::model::name::{Name, env_word};
use crate::model::plan::Properties;

/// All outputs in one job's environment. Linux starts no program whose environment is too large.
const OUTPUT_VARIABLES_BYTES: usize = 256 * 1024;

/// All that it needs or, past the bound, none: `context` has them in any case.
fn output_variables(index: usize, live: &Live, facts: &Facts, site: &Name) -> Vec<(String, String)> {
    let mut variables = Vec::new();
    for outputs in live.outputs_needed(facts, site, index) {
        let step = env_word(live.recipe.steps[outputs.step as usize].name.as_str());
        for (name, value) in outputs.values {
            variables.push((format!("OUTSTATION_OUTPUT_{step}_{}", env_word(&name)), value));
        }
    }
    let bytes: usize = variables.iter().map(|(name, value)| name.len() + value.len()).sum();
    if bytes <= OUTPUT_VARIABLES_BYTES { variables } else { Vec::new() }
}

pub fn job(id: JobId, attempt: u32, index: usize, live: &Live, facts: &Facts, known: &Known) -> Job {
    let (plan, rule, me) = (&live.plan, live.rule(index), &known.me.seat);
    let mut env: Vec<(String, String)> = rule.job.env.clone().into_iter().collect();
    let mut set = |name: &str, value: &str| env.push((format!("OUTSTATION_{name}"), value.to_owned()));
    set("ASSIGNMENT", &id.run.assignment(id.ordinal).to_string());
    set("RUN", &id.run.to_string());
    set("STEP", rule.name.as_str());
    set("TARGET", plan.target_of(index).name.as_str());
    set("NODE", me.name.as_str());
    set("ATTEMPT", &attempt.to_string());
    for (name, value) in &plan.header.params {
        set(&format!("PARAM_{}", env_word(name)), value);
    }

    let inventory = known.inventory();
    let node = inventory
        .find(me.name.as_str())
        .into_iter()
        .flat_map(|node| inventory.line(node))
        .map(|it| &inventory.get(it).properties);
    let targets = plan.line(plan.assignments[index].target).map(|target| &target.properties);
    env.extend(Properties::variables(targets.chain(node)));
    env.extend(output_variables(index, live, facts, &me.site));

    // Steps share a folder, so each may come across the others' secrets.
    let secrets = live.recipe.secrets.iter();
    let secrets = secrets.map(|name| known.secrets.opened.for_job(name, rule.job.secrets.contains(name)));
    Job {
        id,
        secrets: secrets.collect(),
        user: None,
        command: rule.job.words(),
        dir: rule.job.dir.clone(),
        env,
        timeout: rule.job.timeout,
        heartbeat: rule.job.heartbeat,
        guard: rule.job.lease.as_ref().map(|_| Box::new(Guard { patience: STEP_TTL, ..Guard::default() })),
    }
}
