//! Records that change what a name points at.

use serde::{Deserialize, Serialize};

use super::definition::Kind;
use super::id::Incarnation;
use super::name::Name;
use super::record::Payload;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Namespace {
    Target,
    Group,
    /// Tasks and workflows.
    Work,
    Schedule,
    Artifact,
    Service,
    Client,
    Scaleset,
}

impl Namespace {
    /// Whether a hub's edits go to everyone as they are. Of the others, each site gets only what it needs.
    pub fn is_fleet_wide(self) -> bool {
        matches!(self, Self::Work | Self::Artifact)
    }

    pub fn noun(self) -> &'static str {
        match self {
            Self::Target => "target",
            Self::Group => "group",
            Self::Work => "task or workflow",
            Self::Schedule => "schedule",
            Self::Artifact => "artifact",
            Self::Service => "service",
            Self::Client => "client",
            Self::Scaleset => "scale set",
        }
    }

    /// Those whose definitions a site's nodes keep running.
    pub const STANDING: [Self; 3] = [Self::Service, Self::Client, Self::Scaleset];
}

impl From<Kind> for Namespace {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Target => Self::Target,
            Kind::Group => Self::Group,
            Kind::Task | Kind::Workflow => Self::Work,
            Kind::Schedule => Self::Schedule,
            Kind::Artifact => Self::Artifact,
            Kind::Service => Self::Service,
            Kind::Client => Self::Client,
            Kind::Scaleset => Self::Scaleset,
        }
    }
}

/// Each part has its own history, so disabling a task at one site does not fork its definition.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Part {
    Definition,
    Active,
    StepActive(Name),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Subject {
    pub namespace: Namespace,
    pub name: Name,
    pub part: Part,
}

impl Subject {
    pub fn definition(namespace: Namespace, name: &Name) -> Self {
        Self { namespace, name: name.clone(), part: Part::Definition }
    }

    pub fn active(namespace: Namespace, name: &Name) -> Self {
        Self { namespace, name: name.clone(), part: Part::Active }
    }

    pub fn step_active(workflow: &Name, step: &Name) -> Self {
        Self { namespace: Namespace::Work, name: workflow.clone(), part: Part::StepActive(step.clone()) }
    }
}

/// An edit older than this many editing incarnations shows as a conflict, should it ever turn up again.
const WRITERS_REMEMBERED: usize = 256;

/// Names all the versions that an edit replaces, as a version vector. That also holds where a node missed
/// the versions in between, and the writers are incarnations so that a restored node reuses no count.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version {
    /// One more than the highest that it replaces. Of concurrent edits, the highest wins.
    pub generation: u64,
    /// The last generation that each writer wrote, highest first.
    seen: Vec<(u64, Incarnation)>,
}

impl Version {
    pub fn after<'a>(replaced: impl IntoIterator<Item = &'a Self>, writer: Incarnation) -> Self {
        let mut next = Self::default();
        for version in replaced {
            next.generation = next.generation.max(version.generation);
            next.seen.extend(version.seen.iter().filter(|(count, _)| *count <= version.generation));
        }
        next.generation = next.generation.saturating_add(1);
        next.seen.push((next.generation, writer));
        next.seen.sort_unstable_by(|a, b| b.cmp(a));
        let mut writers = std::collections::BTreeSet::new();
        next.seen.retain(|(_, writer)| writers.len() < WRITERS_REMEMBERED && writers.insert(*writer));
        next.seen.shrink_to_fit();
        next
    }

    /// One of which only the generation is known.
    pub fn unknown(generation: u64) -> Self {
        Self { generation, ..Self::default() }
    }

    pub fn replaces(&self, other: &Self) -> bool {
        let Some((count, writer)) = other.seen.first() else { return self.generation > other.generation };
        self.generation > other.generation && self.seen.iter().any(|(seen, by)| by == writer && seen >= count)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Value {
    /// Deleted; or, for a switch, left at its default.
    Absent,
    Defined {
        kind: Kind,
        body: Payload,
    },
    /// `declared`: a manifest set it, so a manifest that is silent on it clears it again.
    Switch {
        on: bool,
        declared: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edit {
    pub subject: Subject,
    pub version: Version,
    pub value: Value,
}

/// As much of a target, group or schedule as one site needs, which a hub writes into that site's orders.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SiteCopy {
    /// The highest replaces the others.
    pub revision: u64,
    pub edit: Edit,
}
