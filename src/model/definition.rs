//! What users define, once checked. A stored definition is the JSON of one of these types, and a field
//! that a node does not know makes it hold the definition's work and not misread it.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::artifact::{Artifact, Label};
use super::calendar::Cron;
use super::id::Hash;
use super::name::Name;
use super::scaleset::{Resizing, ScaleSet};
use super::service::{Client, Service};
use super::time::Period;
use super::user::UserRole;

pub type Values = BTreeMap<String, String>;

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Declares a stored struct in which every field may be absent, and is left out when it has its default.
/// A field can so be added without changing the hash of any existing definition.
macro_rules! sparse {
    ($(#[$doc:meta])* $name:ident { $($(#[$meta:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name {
            $($(#[$meta])* #[serde(skip_serializing_if = "is_default")] pub $field: $type,)*
        }
    };
}
pub(super) use sparse;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Target,
    Group,
    Task,
    Workflow,
    Schedule,
    Artifact,
    Service,
    Client,
    Scaleset,
}

impl Kind {
    pub const ALL: [Self; 9] = [
        Self::Target,
        Self::Group,
        Self::Task,
        Self::Workflow,
        Self::Schedule,
        Self::Artifact,
        Self::Service,
        Self::Client,
        Self::Scaleset,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Target => "target",
            Self::Group => "group",
            Self::Task => "task",
            Self::Workflow => "workflow",
            Self::Schedule => "schedule",
            Self::Artifact => "artifact",
            Self::Service => "service",
            Self::Client => "client",
            Self::Scaleset => "scaleset",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Definition {
    Target(Target),
    Group(Group),
    Task(Task),
    Workflow(Workflow),
    Schedule(Schedule),
    Artifact(Artifact),
    Service(Box<Service>),
    Client(Box<Client>),
    Scaleset(Box<ScaleSet>),
    Resizing(Resizing),
}

impl Definition {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Target(_) => Kind::Target,
            Self::Group(_) => Kind::Group,
            Self::Task(_) => Kind::Task,
            Self::Workflow(_) => Kind::Workflow,
            Self::Schedule(_) | Self::Resizing(_) => Kind::Schedule,
            Self::Artifact(_) => Kind::Artifact,
            Self::Service(_) => Kind::Service,
            Self::Client(_) => Kind::Client,
            Self::Scaleset(_) => Kind::Scaleset,
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("definitions have only text keys")
    }

    pub fn from_bytes(bytes: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(bytes)
    }

    pub fn files(&self) -> Vec<&File> {
        match self {
            Self::Workflow(workflow) => {
                workflow.files.iter().chain(workflow.steps.iter().flat_map(|step| &step.job.files)).collect()
            }
            Self::Scaleset(set) => set.jobs().flat_map(|job| &job.files).collect(),
            _ => self.job().into_iter().flat_map(|job| &job.files).collect(),
        }
    }

    /// Of a definition whose commands all have the same files and environment.
    pub fn job(&self) -> Option<&Task> {
        match self {
            Self::Task(task) => Some(task),
            Self::Service(service) => Some(&service.job),
            Self::Client(client) => Some(&client.job),
            Self::Scaleset(_)
            | Self::Resizing(_)
            | Self::Target(_)
            | Self::Group(_)
            | Self::Workflow(_)
            | Self::Schedule(_)
            | Self::Artifact(_) => None,
        }
    }
}

/// One named definition on its way from a manifest to an agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Document {
    pub name: Name,
    pub definition: Definition,
    /// `active` is a switch beside the definition, so that it also reaches runs that pinned an old version.
    pub active: Option<bool>,
    pub active_steps: BTreeMap<Name, bool>,
}

sparse! {
    Target {
        #[serde(rename = "type")]
        kind: String,
        parent: Option<Name>,
        /// Absent: the parent's node. `apply` fills it in for a target without a parent.
        node: Option<Name>,
        properties: Values,
    }
}

/// Matches a target when every key does: `type`, `name`, or a property, inherited ones too.
pub type Selector = BTreeMap<String, Choices>;

/// Any one of these values.
pub type Choices = Vec<String>;

sparse! {
    /// The listed targets together with the selected ones.
    Group {
        members: Vec<Name>,
        select: Option<Selector>,
    }
}

sparse! {
    /// A task; or a step's own fields, which override those of the task that it names.
    Task {
        /// Shell text. A task has this or `command`.
        run: Option<String>,
        command: Vec<String>,
        files: Vec<File>,
        env: Values,
        /// Absolute, or relative to the run's working folder.
        dir: Option<String>,
        timeout: Option<Period>,
        heartbeat: Option<Period>,
        retry: Retry,
        artifacts: Vec<Label>,
        /// Each job holds it, and so runs alone in its site.
        lease: Option<Name>,
        secrets: Vec<Name>,
        /// An account's name or number. Absent: the agent's.
        user: Option<Name>,
    }
}

impl Task {
    /// The program and its arguments. Empty if it has neither `run` nor `command`.
    pub fn words(&self) -> Vec<String> {
        self.run.as_deref().map_or_else(|| self.command.clone(), shell)
    }

    /// The program, if `command` or the first word of `run` names it by a path inside the working folder.
    pub fn local_program(&self) -> Option<&str> {
        let program =
            self.command.first().map(String::as_str).or_else(|| plain_first_word(self.run.as_ref()?))?;
        let elsewhere = program.starts_with('/') || self.dir.as_ref().is_some_and(|dir| dir.starts_with('/'));
        (program.contains('/') && !elsewhere).then_some(program)
    }

    /// Where that program is among the files.
    pub fn relative_program(&self) -> Option<FilePath> {
        format!("{}/{}", self.dir.as_deref().unwrap_or("."), self.local_program()?).parse().ok()
    }
}

pub fn shell(text: &str) -> Vec<String> {
    ["/bin/sh", "-c", text].map(str::to_owned).into()
}

/// The first word of shell text, unless the shell would expand it or read it as an assignment.
fn plain_first_word(text: &str) -> Option<&str> {
    let word = text.trim_start().split(|c: char| c.is_whitespace() || ";&|<>".contains(c)).next()?;
    word.chars().all(|c| c.is_alphanumeric() || "./_-+".contains(c)).then_some(word)
}

sparse! {
    Retry {
        attempts: Option<NonZeroU32>,
        backoff: Option<Period>,
        not_reachable: Option<Vec<u8>>,
        give_up: Option<Period>,
    }
}

/// A file that was pinned at `apply`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    pub path: FilePath,
    pub content: Hash,
    pub executable: bool,
}

/// A relative path without `.` or `..`, which so cannot leave the folder that it is joined to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct FilePath(String);

#[derive(Debug, thiserror::Error)]
#[error("a file's path must be relative, and stay inside its folder")]
pub struct BadFilePath;

impl FilePath {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for FilePath {
    type Err = BadFilePath;

    fn from_str(text: &str) -> Result<Self, BadFilePath> {
        let parts: Vec<&str> = text.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        if text.starts_with('/') || text.contains('\0') || parts.is_empty() || parts.contains(&"..") {
            return Err(BadFilePath);
        }
        Ok(Self(parts.join("/")))
    }
}

impl TryFrom<String> for FilePath {
    type Error = BadFilePath;

    fn try_from(text: String) -> Result<Self, BadFilePath> {
        text.parse()
    }
}

sparse! {
    Workflow {
        files: Vec<File>,
        /// Each parameter with its default. One without a default must be given to `run`.
        params: BTreeMap<String, Option<String>>,
        window: Option<Window>,
        start_within: Option<Period>,
        rollout: Option<Rollout>,
        overlap: Overlap,
        steps: Vec<Step>,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    pub name: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub task: Option<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub job: Task,
    #[serde(default, skip_serializing_if = "is_default")]
    pub approval: Option<Box<Approval>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub flow: Flow,
}

sparse! {
    /// Where and when a step runs.
    Flow {
        select: Option<Selector>,
        optional: bool,
        needs: Vec<Name>,
        needs_all: Vec<Name>,
        when: Option<When>,
        on_failure: OnFailure,
        parallel: Option<NonZeroU32>,
        reboots: bool,
        window: Option<Window>,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum When {
    Completed,
    Failed,
    Always,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnFailure {
    #[default]
    Stop,
    Continue,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Overlap {
    #[default]
    Queue,
    Refuse,
    Allow,
}

sparse! {
    Approval {
        message: String,
        approve_label: Option<String>,
        reject_label: Option<String>,
        /// The roles that may answer, besides `admin`. Empty: any role but `viewer`.
        by: Vec<UserRole>,
        /// Only a user who did not start the run may approve.
        second_person: bool,
        expires: Option<Period>,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Window {
    pub cron: Cron,
    #[serde(rename = "for")]
    pub length: Period,
}

sparse! {
    Rollout {
        /// A group or a target, whose roots go first and alone.
        canary: Option<Name>,
        /// Rising, cumulative shares of the run's roots. Any that remain form a last wave.
        waves: Vec<Share>,
        /// Absent: 100%.
        advance_at: Option<Share>,
        soak: Option<Period>,
        /// Absent: the first failure.
        abort_at: Option<Share>,
    }
}

/// A number of roots: `3`, or `12.5%` of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Share {
    Count(u32),
    BasisPoints(u16),
}

#[derive(Debug, thiserror::Error)]
#[error("expected a count such as `3`, or a percentage from `0%` to `100%`")]
pub struct BadShare;

impl Share {
    /// Rounded up, and never more than `total`.
    pub fn of(self, total: usize) -> usize {
        match self {
            Self::Count(count) => total.min(count as usize),
            Self::BasisPoints(points) => (total * usize::from(points)).div_ceil(10_000),
        }
    }
}

impl FromStr for Share {
    type Err = BadShare;

    fn from_str(text: &str) -> Result<Self, BadShare> {
        let Some(number) = text.strip_suffix('%') else {
            return text.parse().map(Self::Count).map_err(|_| BadShare);
        };
        match number.trim().parse::<f64>() {
            Ok(percent @ 0.0..=100.0) => Ok(Self::BasisPoints((percent * 100.0).round() as u16)),
            _ => Err(BadShare),
        }
    }
}

impl TryFrom<String> for Share {
    type Error = BadShare;

    fn try_from(text: String) -> Result<Self, BadShare> {
        text.parse()
    }
}

impl From<Share> for String {
    fn from(share: Share) -> Self {
        match share {
            Share::Count(count) => count.to_string(),
            Share::BasisPoints(points) => format!("{}%", f64::from(points) / 100.0),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Schedule {
    pub cron: Cron,
    /// A workflow or a task.
    pub workflow: Name,
    /// A schedule has this or `group`. `apply` fills in its own node when the manifest has neither.
    #[serde(default, skip_serializing_if = "is_default")]
    pub target: Option<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub group: Option<Name>,
    /// In place of those: it runs on the node that holds this service.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service: Option<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub params: Values,
    #[serde(default, skip_serializing_if = "is_default")]
    pub missed: Missed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Missed {
    Skip,
    #[default]
    Latest,
    All,
}
