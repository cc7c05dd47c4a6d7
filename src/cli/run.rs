//! `run`.

use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;
use tokio::signal::unix::SignalKind;

use super::definitions::contents;
use super::failure::{Failure, INTERRUPTED, Outcome};
use super::output::{aside, count, list, say, table};
use super::progress::{Follow, follow};
use super::session::{Deadline, Session};
use super::signals::on_signals;
use crate::admin::messages::{self, Start, Work};
use crate::engine::Refusal;
use crate::manifest;
use crate::model::name::Name;
use crate::model::time::Period;

#[derive(Args)]
pub struct Run {
    /// A workflow or task; or a manifest, if it holds a / or ends in .yaml, .yml or .json
    #[arg(value_name = "WORKFLOW|TASK|FILE", required_unless_present = "script", conflicts_with = "script")]
    what: Option<String>,
    /// Send this script and run it once on each root
    #[arg(long, value_name = "FILE")]
    script: Option<PathBuf>,
    /// A root target [default: this node]
    #[arg(long)]
    pub(super) target: Vec<Name>,
    /// Take the group's targets as roots
    #[arg(long)]
    pub(super) group: Option<Name>,
    /// A value for one of the workflow's parameters
    #[arg(long, value_name = "KEY=VALUE", value_parser = parameter)]
    pub(super) param: Vec<(String, String)>,
    /// Print the run's id once it is durable, and do not wait
    #[arg(long, conflicts_with_all = ["plan", "timeout"])]
    detach: bool,
    /// Show the assignments that it would have, and start nothing
    #[arg(long)]
    pub(super) plan: bool,
    /// Print each step's output as it ends
    #[arg(long, short)]
    verbose: bool,
    /// Stop waiting then, and exit with 4
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Period>,
    /// Which of a file's workflows or tasks to run
    #[arg(long, help_heading = "For a file")]
    pub(super) workflow: Option<Name>,
    /// Start again, even if an unfinished run could be resumed
    #[arg(long, help_heading = "For a file")]
    pub(super) fresh: bool,
}

pub(super) fn parameter(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

fn is_file(what: &str) -> bool {
    what.contains('/') || [".yaml", ".yml", ".json"].iter().any(|ending| what.ends_with(ending))
}

fn is_script(file: &str) -> bool {
    file.ends_with(".sh") && Path::new(file).is_file()
}

fn script_hint(file: &str) -> String {
    format!("to run a script in the fleet, write `outstation run --script {}`", shell_words::quote(file))
}

fn usage(message: impl Into<String>) -> Failure {
    Failure::Usage(Refusal::new(message))
}

impl Run {
    pub(super) fn start(&self, work: Work) -> Start {
        Start {
            work,
            targets: self.target.clone(),
            group: self.group.clone(),
            params: self.param.iter().cloned().collect(),
        }
    }

    pub(super) fn is_of_a_file(&self) -> bool {
        self.what.as_deref().is_some_and(is_file)
    }

    pub(super) fn follow(&self) -> Follow {
        Follow { deadline: Deadline::after(self.timeout), verbose: self.verbose, hints: true }
    }

    pub fn execute(self, session: &mut Session) -> Outcome {
        let work = match (&self.what, &self.script) {
            (Some(file), _) if is_file(file) && is_script(file) => {
                let refusal = Refusal::new(format!("{file} is a script, and not a manifest"));
                return Err(Failure::Usage(refusal.hint(script_hint(file))));
            }
            (Some(file), _) if is_file(file) && self.detach => {
                return Err(usage("a file runs inside this command, so it cannot be detached"));
            }
            (Some(file), _) if is_file(file) => return super::file::run(Path::new(file), &self, session),
            _ if self.workflow.is_some() || self.fresh => {
                return Err(usage("--workflow and --fresh are for running a file"));
            }
            (Some(name), _) => Work::Named(name.parse().map_err(|error| usage(format!("{error}")))?),
            (None, script) => {
                let mut manifest = manifest::script(script.as_deref().unwrap_or(Path::new("")))?;
                Work::Script(Box::new(manifest.documents.remove(0)), contents(&mut manifest))
            }
        };
        if self.plan {
            return plan(session, self.start(work));
        }
        let id = session.ask(self.start(work)).map_err(|failure| match (failure, &self.what) {
            (Failure::Refused(refusal), Some(file))
                if is_script(file) && refusal.message.contains("no workflow named") =>
            {
                Failure::Refused(refusal.hint(script_hint(file)))
            }
            (failure, _) => failure,
        })?;
        if self.detach {
            session.report(&json!({"id": id}), |_| say(id));
            return Ok(());
        }
        let data = session.data_option();
        on_signals(&[SignalKind::interrupt()], move || {
            aside(format!(
                "\nDetached. Run {id} goes on: `outstation {data}wait {id:.8}` waits for it, and `cancel` ends it."
            ));
            std::process::exit(INTERRUPTED.into());
        })?;
        follow(session, id, self.follow())
    }
}

pub fn plan(session: &mut Session, start: Start) -> Outcome {
    let plan = session.ask(messages::Plan { start })?;
    session.report(&plan, |plan| {
        let rows = plan.assignments.iter().map(|it| {
            [
                it.wave.to_string(),
                it.root.to_string(),
                it.step.to_string(),
                it.target.to_string(),
                it.node.to_string(),
                list(&it.needs),
            ]
        });
        table(["WAVE", "ROOT", "STEP", "TARGET", "NODE", "NEEDS"], rows);
        say(format!(
            "\n{} would have {}. Nothing was started.",
            plan.workflow,
            count(plan.assignments.len(), "assignment")
        ));
    });
    Ok(())
}
