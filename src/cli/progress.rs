//! Follows a run to its end: a live bar on a terminal, and plain lines in a pipe.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use console::style;
use indicatif::ProgressBar;

use super::bars;
use super::failure::{Failure, Outcome};
use super::logs::whole_outputs;
use super::output::{self, list, one_line, plain, say, word};
use super::session::{Deadline, Session};
use crate::admin::messages;
use crate::admin::views::{Assignment, Progress, RunState, State};
use crate::model::id::{AssignmentId, RunId};

const TAIL_LINES: usize = 20;
const RUNNING_NAMED: usize = 4;

#[derive(Clone, Copy)]
pub struct Follow {
    pub deadline: Deadline,
    /// Print each step's output. A run of a single step does so anyway.
    pub verbose: bool,
    /// The agent outlives the command, so other commands can be suggested.
    pub hints: bool,
}

/// What is printed of assignments as they change.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// Those that fail, or wait for a person.
    Trouble,
    States,
    Output,
}

pub fn indented(text: &str) -> String {
    plain(text).lines().map(|line| format!("\n    {} {line}", style("|").dim())).collect()
}

pub fn last_lines(tail: &str) -> String {
    let lines: Vec<&str> = tail.lines().collect();
    indented(&lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n"))
}

/// One assignment's news, with the end of its output if it failed.
pub fn line(assignment: &Assignment) -> String {
    let Assignment { step, target, state, reason, .. } = assignment;
    let word = console::pad_str(&output::state(*state), 11, console::Alignment::Left, None).into_owned();
    let outputs = assignment.outputs.iter().map(|(key, value)| format!("{key}={value}"));
    let note = reason.clone().unwrap_or_else(|| list(outputs));
    let note = if note.is_empty() { note } else { format!(": {}", one_line(&note)) };
    format!(
        "{word} {step} on {target}{note}{}",
        if state.is_failure() { last_lines(&assignment.tail) } else { String::new() }
    )
}

/// The last line of a run, and the command's outcome.
pub fn conclude(
    session: &Session,
    Progress { summary, counts, .. }: &Progress,
    took: Option<Duration>,
    hints: bool,
) -> Outcome {
    if !session.json {
        let took = took.map(|took| format!(" in {:.1} s", took.as_secs_f64())).unwrap_or_default();
        let counts = list(counts.iter().map(|(state, count)| format!("{count} {}", word(state))));
        say(format!(
            "Run {:.8} of {} {}{took}: {counts}.",
            summary.id,
            summary.workflow,
            output::run_state(summary.state)
        ));
        if hints && summary.state == RunState::Failed {
            say(format!(
                "`outstation {}logs {:.8}` has all the output, and `retry` repeats what failed.",
                session.data_option(),
                summary.id
            ));
        }
    }
    if summary.state == RunState::Completed { Ok(()) } else { Err(Failure::Run) }
}

/// Waits for the end in silence, and with `--json` then prints the whole run.
pub fn await_end(session: &mut Session, run: &str, deadline: Deadline) -> Outcome<Progress> {
    let end = session.wait(
        &messages::Watch { run: run.to_owned(), since: None },
        deadline,
        "the run did not end",
    )?;
    if session.json {
        output::json(&session.wait(
            &messages::Show { run: end.summary.id.to_string() },
            Deadline::default(),
            "",
        )?);
    }
    Ok(end)
}

#[derive(Default)]
struct Screen {
    bar: Option<ProgressBar>,
    /// What has been printed of each assignment.
    shown: HashMap<AssignmentId, (State, u32)>,
    running: BTreeMap<AssignmentId, String>,
    reason: Option<String>,
}

impl Screen {
    fn print(&self, lines: &[String]) {
        match &self.bar {
            _ if lines.is_empty() => {}
            Some(bar) => bar.suspend(|| say(lines.join("\n"))),
            None => say(lines.join("\n")),
        }
    }

    fn update(&mut self, session: &mut Session, progress: &Progress, detail: Detail) -> Outcome {
        let (mut news, mut lines) = (Vec::new(), Vec::new());
        for assignment in &progress.changed {
            let (id, state) = (assignment.id, assignment.state);
            if self.shown.insert(id, (state, assignment.attempts)) == Some((state, assignment.attempts)) {
                continue;
            }
            self.running.remove(&id);
            if state == State::Running && self.bar.is_some() {
                self.running.insert(id, assignment.step.to_string());
                continue;
            }
            if detail != Detail::Trouble || state.is_failure() || state == State::AwaitingApproval {
                news.push(assignment);
            }
        }
        let has_output = |it: &&&Assignment| {
            it.state.is_final() && (detail == Detail::Output || it.step == progress.summary.workflow)
        };
        let outputs =
            whole_outputs(session, &Vec::from_iter(news.iter().filter(has_output).map(|it| it.id)))?;
        for assignment in news {
            let (id, state) = (assignment.id, assignment.state);
            lines.push(match outputs.get(&id) {
                Some(output) => {
                    line(&Assignment { tail: String::new(), ..assignment.clone() }) + &indented(output)
                }
                None => line(assignment),
            });
            if state == State::AwaitingApproval {
                lines.push(format!(
                    "    Answer with `outstation {}approve {id:.8}`, or with `reject`.",
                    session.data_option()
                ));
            }
        }
        if self.bar.is_none() && self.reason != progress.reason {
            self.reason.clone_from(&progress.reason);
            lines.extend(
                progress
                    .reason
                    .as_deref()
                    .map(|reason| format!("{:11} {}", word(progress.summary.state), one_line(reason))),
            );
        }
        self.print(&lines);
        if let Some(bar) = &self.bar {
            bar.set_length(progress.summary.total.into());
            bar.set_position(
                progress
                    .counts
                    .iter()
                    .filter(|(state, _)| state.is_final())
                    .map(|(_, count)| u64::from(*count))
                    .sum(),
            );
            let running = list(self.running.values().take(RUNNING_NAMED));
            bar.set_message(
                progress.reason.as_deref().filter(|_| running.is_empty()).map_or(running, one_line),
            );
        }
        Ok(())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}

pub fn follow(session: &mut Session, id: RunId, Follow { deadline, verbose, hints }: Follow) -> Outcome {
    let (began, run) = (Instant::now(), id.to_string());
    if session.json {
        let end = await_end(session, &run, deadline)?;
        return conclude(session, &end, None, hints);
    }
    if hints {
        say(format!("Run {id}"));
    }
    let detail = if verbose { Detail::Output } else { Detail::States };
    let end = show_until_end(session, &run, deadline, detail)?;
    conclude(session, &end, Some(began.elapsed()), hints)
}

pub fn show_until_end(
    session: &mut Session,
    run: &str,
    deadline: Deadline,
    detail: Detail,
) -> Outcome<Progress> {
    let (mut screen, mut since) = (Screen::default(), 0);
    screen.bar = bars::run();
    loop {
        let watch = messages::Watch { run: run.to_owned(), since: Some(since) };
        let progress = session.wait(&watch, deadline, "the run did not end")?;
        screen.update(session, &progress, detail)?;
        if progress.summary.state.is_final() {
            return Ok(progress);
        }
        since = progress.revision;
    }
}
