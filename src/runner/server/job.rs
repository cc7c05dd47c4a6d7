//! One job, from its first process until its last is dead.

use std::borrow::Cow;
use std::collections::HashSet;
use std::io::{PipeReader, PipeWriter};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;

use rustix::fs::{OFlags, fcntl_setfl};
use rustix::process::{Pid, WaitStatus};
use uuid::Uuid;

use super::launch::{Launcher, why_not_started};
use super::log::Log;
use super::mask::Mask;
use super::outputs;
use super::spawn::Spawned;
use crate::model::job::{Exit, Job, JobId, JobResult, Question};
use crate::model::secret::variable;
use crate::model::time::Period;
use crate::runner::inside::{TOKEN_VARIABLE, check};
use crate::runner::mark::{self, Mark};
use crate::runner::process::{Process, Status, with_descendants};
use crate::runner::protocol::Settings;
use crate::runner::system::since_boot;
use crate::runner::{Folder, guard, user};

/// The most that a pipe holds, unless a privileged job enlarges it. Reading at the end stops there, since a
/// process outside the job may have been handed the pipe.
const PIPE_BYTES: usize = 1024 * 1024;

const GUARD_SLACK: Period = Period::seconds(1);

pub struct Live {
    pub id: JobId,
    pub main: Spawned,
    pub token: Uuid,
    pub started: Duration,
    pub pipe: PipeReader,
    question: Option<Question>,
    /// Why its user or its command could not be taken on.
    refusal: Option<String>,
    /// Held so that the job's exit wakes the runner once, and not first for the pipe's end.
    _writing_end: PipeWriter,
    log: Log,
    mask: Mask,
    outputs: PathBuf,
    last_heard: Duration,
    timeout: Option<Duration>,
    heartbeat: Option<Duration>,
    grace: Duration,
    is_guarded: bool,
    /// Why the runner is ending it, if its main process was alive then.
    verdict: Option<Exit>,
    /// How the main process ended, once it is reaped.
    status: Option<Exit>,
    phase: Phase,
}

enum Phase {
    Running,
    Terminating { kill_at: Duration, told: HashSet<Process> },
    Killing { complained: bool },
}

/// The job with its secrets in its environment.
fn with_secrets(job: &Job) -> Result<Cow<'_, Job>, String> {
    let mut whole = Cow::Borrowed(job);
    for secret in job.secrets.iter().filter(|secret| secret.given) {
        let missing = || format!("this node does not hold the secret `{}`", secret.name);
        let value = secret.value.as_ref().ok_or_else(missing)?;
        whole.to_mut().env.push((variable(&secret.name), value.reveal().to_owned()));
    }
    Ok(whole)
}

impl Live {
    pub fn start(
        job: &Job,
        mark: Mark,
        launcher: &Launcher,
        folder: &Folder,
        settings: &Settings,
    ) -> Result<Self, String> {
        let mut random = [0; 16];
        getrandom::fill(&mut random).map_err(|error| format!("cannot make the job's token: {error}"))?;
        let token = Uuid::from_bytes(random);
        let (pipe, writing_end) = std::io::pipe()
            .and_then(|ends| Ok(fcntl_setfl(&ends.0, OFlags::NONBLOCK).map(|()| ends)?))
            .map_err(|error| format!("cannot make a pipe for the job's output: {error}"))?;
        let outputs = folder.output(job.id);
        let (mask, mut job) = (Mask::new(&job.secrets), with_secrets(job)?);
        let user = job.user.is_some().then(|| user::arrange(job.to_mut(), folder)).transpose()?;
        let (mark_text, token_text) = (mark.to_string(), token.to_string());
        let (mut own, mut grace) = (
            vec![
                ("OUTSTATION_OUTPUT", outputs.as_os_str()),
                (mark::VARIABLE, mark_text.as_ref()),
                (TOKEN_VARIABLE, token_text.as_ref()),
            ],
            settings.grace,
        );
        own.extend(user.as_ref().map(|orders| (user::VARIABLE, orders.as_ref())));
        let guarded = job.guard.as_deref().cloned().map(|guard| {
            // The guard keeps the grace itself, and then runs `stop`.
            grace = Period(settings.grace.0 + guard.stop_timeout.0 + GUARD_SLACK.0);
            let (socket, parent) = (folder.guard(job.id), std::process::id().cast_signed());
            let orders =
                guard::Orders { guard, command: job.command.clone(), socket, parent, grace: settings.grace };
            let command = ["outstation", "guard"].map(str::to_owned).into();
            serde_json::to_string(&orders).map(|orders| (orders, Job { command, ..Job::clone(&job) }))
        });
        let guarded = guarded.transpose().map_err(|error| format!("cannot guard it: {error}"))?;
        own.extend(guarded.as_ref().map(|(orders, _)| (guard::VARIABLE, orders.as_ref())));
        mark.pass_on();
        let main =
            launcher.launch(guarded.as_ref().map_or(&job, |(_, job)| job), &own, writing_end.as_fd())?;
        let started = since_boot();
        Ok(Self {
            id: job.id,
            main,
            token,
            started,
            pipe,
            question: None,
            refusal: None,
            mask,
            _writing_end: writing_end,
            log: Log::of(&job, folder, settings.output_bytes),
            outputs,
            last_heard: started,
            timeout: job.timeout.map(Into::into),
            heartbeat: job.heartbeat.map(Into::into),
            grace: grace.into(),
            is_guarded: guarded.is_some(),
            verdict: None,
            status: None,
            phase: Phase::Running,
        })
    }

    pub fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Running)
    }

    pub fn hear(&mut self) {
        self.last_heard = since_boot();
    }

    pub fn ask(&mut self, Question { message, approve_label, reject_label }: Question) -> Result<(), String> {
        let [message, approve_label, reject_label] =
            [message, approve_label, reject_label].map(|it| self.mask.text(&it));
        let question = Question { message, approve_label, reject_label };
        check(&question).map(|()| self.question = Some(question))
    }

    pub fn refuse(&mut self, reason: &str) {
        self.refusal.get_or_insert_with(|| self.mask.text(reason));
    }

    /// Reads once, so that no job can starve the others, and returns the count of bytes.
    pub fn read_output(&mut self, buffer: &mut [u8]) -> usize {
        let length = rustix::io::read(&self.pipe, &mut *buffer).unwrap_or(0);
        if length > 0 {
            self.log.append(&self.mask.pass(&buffer[..length]));
            self.hear();
        }
        length
    }

    pub fn deadline(&self) -> Option<Duration> {
        match self.phase {
            Phase::Running => self.limit().map(|(deadline, _)| deadline),
            Phase::Terminating { kill_at, .. } => Some(kill_at),
            Phase::Killing { .. } => None,
        }
    }

    /// Moves on to the next phase, its deadline having passed.
    pub fn expire(&mut self) {
        if !self.is_running() {
            self.phase = Phase::Killing { complained: false };
        } else if let Some((_, verdict)) = self.limit() {
            self.end(verdict);
        }
    }

    /// Begins to end a running job. One that has exited by itself keeps its own status.
    pub fn end(&mut self, verdict: Exit) {
        if self.is_running() {
            self.verdict = Some(verdict);
            self.start_grace();
        }
    }

    /// Takes note of a child's exit, if it is this job's main process.
    pub fn reaped(&mut self, pid: Pid, status: WaitStatus) {
        if pid != self.main.pid || self.status.is_some() {
            return;
        }
        self.status = match (why_not_started(&self.main), status.terminating_signal()) {
            (Some(reason), _) => Some(Exit::NotStarted(reason)),
            (None, Some(signal)) => Some(Exit::Signal(signal)),
            (None, None) => status.exit_status().map(|code| Exit::Code(code as u8)),
        };
        if self.is_guarded {
            // Nothing else would hold what it leaves to the lease.
            self.phase = Phase::Killing { complained: false };
        } else if self.is_running() {
            self.start_grace();
        }
    }

    /// Signals the trees under these children of the runner, as the phase requires.
    pub fn signal(&mut self, roots: &[Pid]) {
        let roots = roots.iter().filter_map(|pid| Some(Status::of(*pid)?.process));
        match &mut self.phase {
            Phase::Running => {}
            Phase::Terminating { told, .. } => {
                // What a told process starts in order to clean up is left alone while that process lives.
                let untold = roots.filter(|root| !told.contains(root));
                let tree = if self.is_guarded { untold.collect() } else { with_descendants(untold) };
                // Checked at the last moment before the first signal.
                if told.is_empty()
                    && (self.status.is_some() || Status::of(self.main.pid).is_some_and(|main| main.exiting))
                {
                    self.verdict = None;
                }
                for process in tree.into_iter().filter(|process| told.insert(*process)) {
                    // A refusal is reported if it comes to killing.
                    let _ = process.terminate();
                }
            }
            Phase::Killing { complained } => {
                for process in with_descendants(roots) {
                    if let Err(error) = process.kill()
                        && !std::mem::replace(complained, true)
                    {
                        let pid = process.pid;
                        self.log.append(
                            format!(
                                "\n[outstation: waiting for process {pid}, which cannot be killed: {error}]\n"
                            )
                            .as_bytes(),
                        );
                    }
                }
            }
        }
    }

    /// The result, once no process is left.
    pub fn finish(mut self, buffer: &mut [u8]) -> JobResult {
        let mut drained = 0;
        while drained < PIPE_BYTES
            && let length @ 1.. = self.read_output(buffer)
        {
            drained += length;
        }
        let signalled = !matches!(&self.phase, Phase::Terminating { told, .. } if told.is_empty());
        let exit = self.verdict.filter(|_| signalled).or(self.status).unwrap_or(Exit::Vanished);
        let exit = self.refusal.filter(|_| exit == Exit::Code(1)).map_or(exit, Exit::NotStarted);
        self.log.append(&self.mask.finish());
        let tail = self.log.finish();
        let tail = if exit == Exit::Code(0) { String::new() } else { tail };
        JobResult {
            id: self.id,
            exit,
            outputs: outputs::collect(&self.outputs, &self.mask),
            tail,
            question: self.question,
        }
    }

    fn start_grace(&mut self) {
        self.phase =
            Phase::Terminating { kill_at: since_boot().saturating_add(self.grace), told: HashSet::new() };
    }

    /// The first limit that a running job will pass, and what that makes it.
    fn limit(&self) -> Option<(Duration, Exit)> {
        let timeout = self.timeout.map(|period| (self.started.saturating_add(period), Exit::TimedOut));
        let silence = self.heartbeat.map(|period| (self.last_heard.saturating_add(period), Exit::Silent));
        timeout.into_iter().chain(silence).min_by_key(|(deadline, _)| *deadline)
    }
}
