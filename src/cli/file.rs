//! `run FILE`: a node of its own inside this process, in a folder that lets a killed run resume.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context;

use super::failure::{Failure, Outcome};
use super::file_folder::{FileFolder, mark_finished, start_agent};
use super::output::{aside, list, say};
use super::progress::{Follow, follow};
use super::run::{Run, plan};
use super::secrets::check_lent;
use super::session::{Session, state_folder};
use super::signals::{STOP_SIGNALS, on_signals};
use crate::actors::{Ending, Mode};
use crate::admin::messages::{self, Start, Work};
use crate::engine::Refusal;
use crate::engine::catalog::NODE_TYPE;
use crate::home::{Config, Home};
use crate::manifest::{self, Manifest};
use crate::model::definition::{Definition, Document, Kind, Task};
use crate::model::fault::{Fault, Spot};
use crate::model::id::Hash;
use crate::model::name::Name;
use crate::runner::{remove_tree, system};

fn choose<'a>(manifest: &'a Manifest, wanted: Option<&Name>) -> Outcome<&'a Document> {
    let of = |kind| manifest.documents.iter().filter(move |document| document.definition.kind() == kind);
    let (workflows, tasks): (Vec<_>, Vec<_>) = (of(Kind::Workflow).collect(), of(Kind::Task).collect());
    let all = || workflows.iter().chain(&tasks).copied();
    let names = list(all().map(|document| &document.name));
    let refusal = match (wanted, &workflows[..], &tasks[..]) {
        (_, [], []) => Refusal::new("the file has no workflow or task to run"),
        (None, [only], _) | (None, [], [only]) => return Ok(only),
        (None, ..) => Refusal::new("the file has several things to run")
            .hint(format!("choose one with --workflow: {names}")),
        (Some(name), ..) => match all().find(|document| document.name == *name) {
            Some(document) => return Ok(document),
            None => Refusal::unknown(
                "workflow",
                name.as_str(),
                all().map(|it| it.name.as_str()),
                &format!("the file has {names}"),
            ),
        },
    };
    Err(Failure::Usage(refusal))
}

/// A file's node has no users, so the run would wait for ever.
fn check_needs_no_user(work: &Document) -> Outcome {
    let steps = if let Definition::Workflow(workflow) = &work.definition { &workflow.steps[..] } else { &[] };
    match steps.iter().find(|step| step.approval.as_ref().is_some_and(|approval| approval.second_person)) {
        Some(step) => Err(Failure::Usage(
            Refusal::new(format!(
                "the step `{}` needs a second person, and a file runs with no users",
                step.name
            ))
            .hint("apply it in a fleet, or remove `second_person`"),
        )),
        None => Ok(()),
    }
}

fn check_runs_here(manifest: &Manifest, here: &Name) -> Outcome {
    let fault = |(document, Document { name, definition, .. }): (usize, &Document)| {
        let Definition::Target(target) = definition else { return None };
        let node = target
            .node
            .as_ref()
            .or((target.kind == NODE_TYPE).then_some(name))
            .filter(|node| *node != here)?;
        let message = format!("`{name}` belongs to the node `{node}`, but a file runs on this machine alone");
        let hint =
            Some("remove `node`; or `apply` the file in a fleet, and run its workflow by name".to_owned());
        Some(Fault { document, spot: Spot::Node, message, hint })
    };
    let faults: Vec<Fault> = manifest.documents.iter().enumerate().filter_map(fault).collect();
    if faults.is_empty() { Ok(()) } else { Err(manifest.refuse(&faults).into()) }
}

/// A task; or a workflow's steps, and the tasks that they name.
fn jobs_of<'a>(manifest: &'a Manifest, chosen: &'a Document) -> Vec<&'a Task> {
    let Definition::Workflow(workflow) = &chosen.definition else {
        return Vec::from_iter(chosen.definition.job());
    };
    let named: BTreeSet<&Name> = workflow.steps.iter().filter_map(|step| step.task.as_ref()).collect();
    let tasks =
        manifest.documents.iter().filter(|it| it.definition.kind() == Kind::Task && named.contains(&it.name));
    workflow.steps.iter().map(|step| &step.job).chain(tasks.filter_map(|it| it.definition.job())).collect()
}

/// The file's targets are not under this node, so a workflow that selects among them runs on their roots.
fn start_for(manifest: &Manifest, chosen: &Document, arguments: &Run) -> Start {
    let mut start = arguments.start(Work::Named(chosen.name.clone()));
    let selects = matches!(&chosen.definition, Definition::Workflow(it) if it.steps.iter().any(|step| step.flow.select.is_some()));
    if selects && start.targets.is_empty() && start.group.is_none() {
        let roots = manifest
            .documents
            .iter()
            .filter(|it| matches!(&it.definition, Definition::Target(target) if target.parent.is_none()));
        start.targets = roots.map(|root| root.name.clone()).collect();
    }
    start
}

pub fn run(path: &Path, arguments: &Run, outer: &Session) -> Outcome {
    let mut manifest = manifest::load(&[path.to_owned()])?;
    let here: Name = system::hostname().parse().unwrap_or(Name::fixed("localhost"));
    check_runs_here(&manifest, &here)?;
    let chosen = choose(&manifest, arguments.workflow.as_ref())?;
    if !arguments.plan {
        check_needs_no_user(chosen)?;
        jobs_of(&manifest, chosen).into_iter().flat_map(|job| &job.secrets).try_for_each(check_lent)?;
    }
    let start = start_for(&manifest, chosen, arguments);
    for schedule in
        manifest.documents.iter_mut().filter(|document| document.definition.kind() == Kind::Schedule)
    {
        schedule.active = Some(false);
    }
    super::logging::start_quietly();
    if arguments.plan {
        let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
        let home = Home::new(folder.path().to_owned());
        home.found(here.clone(), here, &Config::default())?;
        return host(&home, outer.json, move |session, _| {
            super::definitions::send(session, &mut manifest, false)?;
            plan(session, start)
        });
    }

    let base = Home::new(if outer.home_was_named { outer.home.path().to_owned() } else { state_folder() });
    base.check_format()?;
    let canonical = fs::canonicalize(path).with_context(|| format!("cannot read {}", path.display()))?;
    let folder = FileFolder::open(&base, &Hash::for_purpose("file", &(canonical.as_os_str(), &start)))?;
    let content = Hash::of(&serde_json::to_vec(&manifest.documents).context("cannot read the definitions")?);
    let (home, leftovers) = folder.node_for(&content, arguments.fresh, &here)?;
    if !base.is_node() {
        // So that `outstation approve` in another terminal reaches this run with no more than the same --data.
        let _ = fs::remove_file(base.socket());
        let _ = std::os::unix::fs::symlink(home.socket(), base.socket());
    }
    let tidying = std::thread::spawn(move || leftovers.iter().for_each(|folder| drop(remove_tree(folder))));

    let options = Follow { hints: false, ..arguments.follow() };
    let outcome =
        host(&home, outer.json, move |session, stopping| drive(session, manifest, start, options, stopping));
    let _ = tidying.join();
    outcome
}

fn drive(
    session: &mut Session,
    mut manifest: Manifest,
    start: Start,
    options: Follow,
    stopping: &AtomicBool,
) -> Outcome {
    let id = match session.ask(messages::Runs { target: None })?.pop() {
        Some(run) => {
            aside(format!(
                "Resuming run {:.8}, with {} of {} assignments completed. --fresh would start again.",
                run.id, run.completed, run.total
            ));
            run.id
        }
        None => {
            super::definitions::send(session, &mut manifest, false)?;
            session.ask(start)?
        }
    };
    let outcome = follow(session, id, options);
    // Stopping may itself end the run. The next command must then say so, and not start it all again.
    if matches!(outcome, Ok(()) | Err(Failure::Run)) && !stopping.load(Ordering::SeqCst) {
        mark_finished(&session.home)?;
        let jobs = session.home.jobs();
        for (what, folder) in [("Working folder", jobs.work(id)), ("Logs", jobs.logs(id))] {
            if !session.json && fs::read_dir(&folder).is_ok_and(|mut entries| entries.next().is_some()) {
                say(format!("{what}: {}", folder.display()));
            }
        }
    }
    outcome
}

/// Runs the node while `client` talks to it. If the command ends before the run does, so do the jobs.
fn host(
    home: &Home,
    json: bool,
    client: impl FnOnce(&mut Session, &AtomicBool) -> Outcome + Send + 'static,
) -> Outcome {
    let agent = start_agent(home, Mode::Embedded)?;
    let (asked, done) = (agent.lifeline(), agent.lifeline());
    on_signals(&STOP_SIGNALS, move || asked.end(Ending::Asked))?;
    let mut session = Session::new(Some(home.path().to_owned()), json);
    let stopping = Arc::new(AtomicBool::new(false));
    let told = Arc::clone(&stopping);
    let client = std::thread::spawn(move || {
        let outcome = client(&mut session, &told);
        done.end(Ending::Done);
        outcome
    });
    let outcome = match agent.watch() {
        Ending::Done => client.join().unwrap_or(Err(Failure::Run)),
        Ending::Asked => Err(Failure::Interrupted),
        ending => {
            return Err(Failure::Refused(
                Refusal::new(ending.to_string()).hint("run the same command again to resume"),
            ));
        }
    };
    if let Err(Failure::Interrupted | Failure::TimedOut(_)) = outcome {
        stopping.store(true, Ordering::SeqCst);
        agent.suspend();
        aside("\nStopped. Run the same command again to resume.");
    }
    agent.stop(false);
    outcome
}
