//! `runs`, `show`, `wait` and `why`.

use std::io::IsTerminal;

use clap::Args;

use super::failure::Outcome;
use super::output::{self, ago, list, one_line, or_dash, say, table};
use super::progress::{Detail, await_end, conclude, last_lines, line, show_until_end};
use super::session::{Deadline, Session};
use crate::admin::{messages, views};
use crate::model::name::Name;
use crate::model::time::Period;

/// `why` lists no more of one run's assignments than this. `--json` has them all.
const REASONS_LISTED: usize = 200;

#[derive(Args)]
pub struct Runs {
    /// Only those with an assignment on this target, or under it
    #[arg(long)]
    target: Option<Name>,
}

impl Runs {
    pub fn execute(self, session: &mut Session) -> Outcome {
        let runs = session.ask(messages::Runs { target: self.target })?;
        session.report(&runs, |runs| {
            let rows = runs.iter().map(|run| {
                let by = run.schedule.as_ref().map_or_else(
                    || or_dash(run.user.as_ref().or(run.started_by.as_ref())),
                    |schedule| format!("schedule {schedule}"),
                );
                let done = format!("{}/{}", run.completed, run.total);
                [
                    format!("{:.8}", run.id),
                    run.workflow.to_string(),
                    output::run_state(run.state),
                    done,
                    ago(Some(run.submitted)),
                    by,
                ]
            });
            table(["RUN", "WORKFLOW", "STATE", "DONE", "STARTED", "BY"], rows);
        });
        Ok(())
    }
}

fn assignments<'a>(assignments: impl Iterator<Item = &'a views::Assignment>) {
    let rows = assignments.map(|it| {
        let (id, reason) = (format!("{:.8}", it.id), it.reason.as_deref().map(one_line).unwrap_or_default());
        [
            id,
            it.step.to_string(),
            it.target.to_string(),
            it.node.to_string(),
            output::state(it.state),
            it.attempts.to_string(),
            ago(it.as_of),
            reason,
        ]
    });
    table(["ASSIGNMENT", "STEP", "TARGET", "NODE", "STATE", "ATTEMPTS", "AS OF", "REASON"], rows);
}

#[derive(Args)]
pub struct Show {
    /// The run's id, or its first digits
    run: String,
}

impl Show {
    pub fn execute(self, session: &mut Session) -> Outcome {
        let run = session.ask(messages::Show { run: self.run })?;
        session.report(&run, |run| {
            let views::RunSummary { id, workflow, state, submitted, started_by, user, .. } =
                &run.head.summary;
            let because = run
                .head
                .reason
                .as_deref()
                .map(|reason| format!(": {}", one_line(reason)))
                .unwrap_or_default();
            say(format!("Run {id} of {workflow} is {}{because}.", output::run_state(*state)));
            let by = user.as_ref().map(|user| format!(" by {user}")).unwrap_or_default();
            say(format!("It was started{by} at {} {}.", or_dash(started_by.as_ref()), ago(Some(*submitted))));
            if !run.head.params.is_empty() {
                say(format!(
                    "Parameters: {}",
                    one_line(&list(run.head.params.iter().map(|(key, value)| format!("{key}={value}"))))
                ));
            }
            if run.head.partial {
                say("Its parts at other sites are not shown.");
            }
            for (number, wave) in (1..).zip(&run.head.waves) {
                let standing = format!(
                    "{} succeeded, {} did not, {} have not ended",
                    wave.succeeded,
                    wave.ended - wave.succeeded,
                    wave.roots - wave.ended
                );
                say(format!(
                    "Wave {number}, of {}: {}",
                    output::count(wave.roots, "root"),
                    if wave.released { &standing } else { "not released" }
                ));
            }
            for request in &run.head.requests {
                let asked = format!(
                    "The {} from {}",
                    request.action,
                    or_dash(request.user.as_ref().or(request.by.as_ref()))
                );
                if !request.waiting_for.is_empty() {
                    say(format!("{asked} has not been answered by {}.", list(&request.waiting_for)));
                }
                for (node, refusal) in &request.refusals {
                    say(format!("{asked} was refused by {node}: {}.", one_line(refusal)));
                }
            }
            say("");
            assignments(run.assignments.iter());
            for failed in run.assignments.iter().filter(|it| it.state.is_failure() && !it.tail.is_empty()) {
                say(format!(
                    "\nThe last output of {} on {}:{}",
                    failed.step,
                    failed.target,
                    last_lines(&failed.tail)
                ));
            }
        });
        Ok(())
    }
}

#[derive(Args)]
pub struct Wait {
    /// The run's id, or its first digits
    run: String,
    /// Stop waiting then, and exit with 4
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Period>,
}

impl Wait {
    pub fn execute(self, session: &mut Session) -> Outcome {
        let deadline = Deadline::after(self.timeout);
        if !session.json && std::io::stdout().is_terminal() {
            let end = show_until_end(session, &self.run, deadline, Detail::Trouble)?;
            return conclude(session, &end, None, true);
        }
        let end = await_end(session, &self.run, deadline)?;
        for failed in end.changed.iter().filter(|_| !session.json) {
            say(line(failed));
        }
        conclude(session, &end, None, true)
    }
}

#[derive(Args)]
pub struct Why {
    /// A target's name, or a run's id
    #[arg(value_name = "RUN|TARGET")]
    subject: String,
}

impl Why {
    pub fn execute(self, session: &mut Session) -> Outcome {
        let whys = session.ask(messages::Why { subject: self.subject.clone() })?;
        session.report(&whys, |whys| {
            if whys.is_empty() {
                say(format!("Nothing is unfinished on {}.", self.subject));
            }
            for (index, why) in whys.iter().enumerate() {
                let because =
                    why.reason.as_deref().map(|reason| format!(": {}", one_line(reason))).unwrap_or_default();
                let gap = if index == 0 { "" } else { "\n" };
                say(format!(
                    "{gap}Run {:.8} of {} is {}{because}.",
                    why.run,
                    why.workflow,
                    output::run_state(why.state)
                ));
                // What merely waits for another step says the least, so it is the first to be left out.
                let mut listed: Vec<_> = why.assignments.iter().collect();
                if listed.len() > REASONS_LISTED {
                    listed.sort_by_key(|it| it.state == views::State::Waiting);
                }
                if !listed.is_empty() {
                    assignments(listed.iter().copied().take(REASONS_LISTED));
                }
                if listed.len() > REASONS_LISTED {
                    say(format!("… and {} more, which --json lists.", listed.len() - REASONS_LISTED));
                }
            }
        });
        Ok(())
    }
}
