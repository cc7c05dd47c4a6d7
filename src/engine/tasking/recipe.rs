//! A run's pinned definitions, resolved: each step with its task's fields merged in.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use super::run::Unready;
use crate::engine::{Known, Refusal};
use crate::model::artifact::Label;
use crate::model::definition::{
    Approval, Definition, File, FilePath, Flow, Kind, Retry, Step, Task, Values, Workflow,
};
use crate::model::name::Name;
use crate::model::plan::Pins;
use crate::model::record::Payload;

#[derive(Debug)]
pub struct StepRule {
    pub name: Name,
    pub task: Option<Name>,
    pub job: Task,
    pub approval: Option<Box<Approval>>,
    pub flow: Flow,
}

/// A task on its own is a workflow of one step, named after it.
#[derive(Debug)]
pub struct Recipe {
    pub kind: Kind,
    /// Without its steps and files, which stand below.
    pub workflow: Workflow,
    pub steps: Vec<StepRule>,
    /// All steps share one working folder.
    pub files: Arc<[File]>,
    /// Of all steps.
    pub secrets: BTreeSet<Name>,
}

fn merge(task: &Task, step: Task) -> Task {
    let (own, base) = (step.retry, task.retry.clone());
    let overridden = |label: &&Label| step.artifacts.iter().any(|own| own.name() == label.name());
    let artifacts =
        task.artifacts.iter().filter(|it| !overridden(it)).chain(&step.artifacts).cloned().collect();
    Task {
        artifacts,
        run: task.run.clone(),
        command: task.command.clone(),
        files: [task.files.clone(), step.files].concat(),
        env: task.env.clone().into_iter().chain(step.env).collect(),
        lease: step.lease.or_else(|| task.lease.clone()),
        secrets: [task.secrets.clone(), step.secrets].concat(),
        user: step.user.or_else(|| task.user.clone()),
        dir: step.dir.or_else(|| task.dir.clone()),
        timeout: step.timeout.or(task.timeout),
        heartbeat: step.heartbeat.or(task.heartbeat),
        retry: Retry {
            attempts: own.attempts.or(base.attempts),
            backoff: own.backoff.or(base.backoff),
            not_reachable: own.not_reachable.or(base.not_reachable),
            give_up: own.give_up.or(base.give_up),
        },
    }
}

impl Recipe {
    /// An error names the step at fault.
    pub fn new(
        name: &Name,
        definition: Definition,
        tasks: &BTreeMap<Name, Task>,
    ) -> Result<Self, (usize, Refusal)> {
        let kind = definition.kind();
        let mut workflow = match definition {
            Definition::Workflow(workflow) => workflow,
            Definition::Task(job) => {
                let step =
                    Step { name: name.clone(), task: None, job, approval: None, flow: Flow::default() };
                Workflow { steps: vec![step], ..Workflow::default() }
            }
            _ => return Err((0, Refusal::new(format!("a {kind} cannot be run")))),
        };
        let mut files: BTreeMap<FilePath, File> =
            workflow.files.drain(..).map(|file| (file.path.clone(), file)).collect();
        let mut steps = Vec::with_capacity(workflow.steps.len());
        for (index, Step { name, task, mut job, approval, flow }) in
            std::mem::take(&mut workflow.steps).into_iter().enumerate()
        {
            if let Some(task) = &task {
                let missing = || {
                    (index, Refusal::new(format!("the step `{name}` names the task `{task}`, which is gone")))
                };
                job = merge(tasks.get(task).ok_or_else(missing)?, job);
            }
            for file in std::mem::take(&mut job.files) {
                let known = files.entry(file.path.clone()).or_insert_with(|| file.clone());
                known.executable |= file.executable;
                if known.content != file.content {
                    let message = format!(
                        "the step `{name}` brings another `{}` than the rest of its workflow",
                        file.path.as_str()
                    );
                    return Err((
                        index,
                        Refusal::new(message)
                            .hint("all steps share one working folder, so rename one of the files"),
                    ));
                }
            }
            steps.push(StepRule { name, task, job, approval, flow });
        }
        for (index, step) in steps.iter().enumerate().filter(|(_, step)| step.task.is_some()) {
            let Some(program) = step.job.relative_program() else { continue };
            let Some(file) = files.get_mut(&program) else {
                let message = format!(
                    "the step `{}` runs `{}`, which is not among the files",
                    step.name,
                    program.as_str()
                );
                return Err((index, Refusal::new(message).hint("add it to `files`, or change `dir`")));
            };
            file.executable = true;
        }
        let secrets = steps.iter().flat_map(|step| &step.job.secrets).cloned().collect();
        Ok(Self { kind, workflow, steps, files: files.into_values().collect(), secrets })
    }
}

/// The defaults, overridden by what was given.
pub fn resolve_params(
    declared: &BTreeMap<String, Option<String>>,
    mut given: Values,
) -> Result<Values, Refusal> {
    if let Some(unknown) = given.keys().find(|key| !declared.contains_key(*key)) {
        let names = declared.keys().map(String::as_str);
        return Err(Refusal::unknown(
            "parameter",
            unknown,
            names,
            "declare it under the workflow's `params`",
        ));
    }
    for (name, default) in declared {
        if !given.contains_key(name) {
            let missing = || {
                Refusal::new(format!("the parameter `{name}` has no default"))
                    .hint(format!("add `--param {name}=VALUE`"))
            };
            given.insert(name.clone(), default.clone().ok_or_else(missing)?);
        }
    }
    Ok(given)
}

/// Runs of the same versions share one recipe, for as long as any of them is in memory.
#[derive(Default)]
pub struct Recipes {
    shared: BTreeMap<(Name, Pins), Weak<Recipe>>,
    /// How many were in use when the others were last dropped.
    in_use: usize,
}

impl Recipes {
    pub fn load(&mut self, name: &Name, pins: &Pins, known: &Known) -> Result<Arc<Recipe>, Unready> {
        if let Some(recipe) = self.shared.get(&(name.clone(), pins.clone())).and_then(Weak::upgrade) {
            return Ok(recipe);
        }
        if let Some(missing) = pins.definitions().find(|hash| !known.blobs.holds(hash)) {
            return Err(Unready::Fetching(missing));
        }
        let unreadable = || Unready::Unreadable("this version cannot read its definitions".to_owned());
        let read = |hash| known.definition(&Payload::Blob(hash)).ok_or_else(unreadable);
        let mut tasks = BTreeMap::new();
        for (name, hash) in &pins.tasks {
            let Definition::Task(task) = read(*hash)? else { return Err(unreadable()) };
            tasks.insert(name.clone(), task);
        }
        let recipe = Recipe::new(name, read(pins.definition)?, &tasks);
        let recipe = Arc::new(recipe.map_err(|(_, refusal)| Unready::Unreadable(refusal.message))?);
        self.share(name, pins, &recipe);
        Ok(recipe)
    }

    pub fn share(&mut self, name: &Name, pins: &Pins, recipe: &Arc<Recipe>) {
        if self.shared.len() > 2 * self.in_use {
            self.shared.retain(|_, recipe| recipe.strong_count() > 0);
            self.in_use = self.shared.len();
        }
        let shared = self.shared.entry((name.clone(), pins.clone())).or_default();
        if shared.strong_count() == 0 {
            *shared = Arc::downgrade(recipe);
        }
    }
}
