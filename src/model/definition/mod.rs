//! What users define, once checked. A stored definition is the JSON of one of these types, and a field
//! that a node does not know makes it hold the definition's work and not misread it.

mod task;
mod workflow;

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::task::{BadFilePath, File, FilePath, Retry, Task, shell};
pub use self::workflow::{
    Approval, BadShare, Flow, OnFailure, Overlap, Rollout, Share, Step, When, Window, Workflow,
};
use super::artifact::Artifact;
use super::calendar::Cron;
use super::name::Name;
use super::scaleset::{Resizing, ScaleSet};
use super::service::{Client, Service};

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
