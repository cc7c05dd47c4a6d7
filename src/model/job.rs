//! One attempt at an assignment, as the agent asks for it and as the runner reports it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::definition::Values;
use super::id::{Ordinal, RunId};
use super::name::Name;
use super::secret::Plain;
use super::time::Period;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct JobId {
    pub run: RunId,
    pub ordinal: Ordinal,
    /// Counts the assignment's jobs from 1, also those that spent no attempt.
    pub number: u32,
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.run, self.ordinal, self.number)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    /// The program and its arguments. A program without a `/` is looked up in the job's PATH.
    pub command: Vec<String>,
    /// Absolute, or relative to the run's working folder.
    pub dir: Option<String>,
    /// Set on top of the environment that all jobs share. Later entries win.
    pub env: Vec<(String, String)>,
    pub timeout: Option<Period>,
    pub heartbeat: Option<Period>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guard: Option<Box<Guard>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<JobSecret>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<Box<JobUser>>,
}

impl Job {
    /// Gives it its user, and its artifacts: each a variable and a path.
    pub fn equip(&mut self, user: Option<&Name>, artifacts: Vec<(String, String)>) {
        let paths = || artifacts.iter().map(|(_, path)| path.clone()).collect();
        self.user = user.map(|name| Box::new(JobUser { name: name.clone(), artifacts: paths() }));
        self.env.extend(artifacts);
    }
}

/// It is masked in all that the job prints or reports.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobSecret {
    pub name: Name,
    /// Absent: the node does not hold it.
    pub value: Option<Plain>,
    /// The job gets it, and cannot start without it. Otherwise it may only come across it in the working folder.
    pub given: bool,
}

/// The account that a job runs as.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobUser {
    pub name: Name,
    /// The paths of the artifacts that it may read.
    pub artifacts: Vec<String>,
}

/// Runs a job's command only until a deadline, which the agent moves on with each renewal of a lease.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Guard {
    /// It must succeed before the command starts. The command may then be empty.
    pub start: Vec<String>,
    pub start_timeout: Period,
    /// It runs last, however the rest ended.
    pub stop: Vec<String>,
    pub stop_timeout: Period,
    /// How long it waits for the first deadline.
    pub patience: Period,
    /// The first, on the boot clock, if it is known already. One that has passed is ignored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Period>,
}

/// How a job ended. Its whole process tree is dead by then.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Code(u8),
    /// Killed by a signal that the runner did not send.
    Signal(i32),
    NotStarted(String),
    TimedOut,
    /// No output and no heartbeat for too long.
    Silent,
    /// Ended because the agent asked.
    Stopped,
    /// The runner or the machine went down under it, so its outcome is not known.
    Vanished,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobResult {
    pub id: JobId,
    pub exit: Exit,
    /// The `key=value` lines of the job's output file, or why they cannot be used.
    pub outputs: Result<Values, String>,
    /// The last `TAIL_BYTES` that it printed. Empty after exit status 0.
    pub tail: String,
    pub question: Option<Question>,
}

impl JobResult {
    pub fn bare(id: JobId, exit: Exit) -> Self {
        Self { id, exit, outputs: Ok(Values::new()), tail: String::new(), question: None }
    }
}

/// What a person is asked to decide.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Question {
    pub message: String,
    pub approve_label: String,
    pub reject_label: String,
}

impl Question {
    pub fn new(message: String, approve_label: Option<String>, reject_label: Option<String>) -> Self {
        Self {
            message,
            approve_label: approve_label.unwrap_or_else(|| "Approve".to_owned()),
            reject_label: reject_label.unwrap_or_else(|| "Reject".to_owned()),
        }
    }
}
