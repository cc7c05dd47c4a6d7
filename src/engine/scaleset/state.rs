//! One set and its instances. None of it is code: each node takes that from the definitions that it holds.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Place;
use crate::model::artifact::Label;
use crate::model::definition::is_default;
use crate::model::id::Hash;
use crate::model::name::Name;
use crate::model::scaleset::{InstanceId, ModelVersion, Own, Policy, Protection, ScaleSet};
use crate::model::time::{Period, WallTime};

/// What the shared state knows of a definition.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    pub policy: Policy,
    pub version: ModelVersion,
    pub image: Option<Label>,
    pub provided: bool,
    pub stoppable: bool,
    /// An edge defined it, and an edge cannot command a hub.
    pub edges_only: bool,
    /// Autoscale's least and greatest capacity.
    pub bounds: Option<(u32, u32)>,
}

impl From<&ScaleSet> for Spec {
    fn from(ScaleSet { policy, model, autoscale, .. }: &ScaleSet) -> Self {
        Self {
            policy: policy.clone(),
            version: model.version(),
            image: model.image.clone(),
            provided: model.provider.is_some(),
            stoppable: model.provider.as_ref().is_none_or(|it| it.start.is_some() && it.stop.is_some()),
            edges_only: false,
            bounds: autoscale.as_ref().map(|it| (it.min, it.max)),
        }
    }
}

impl Spec {
    pub fn clamp(&self, capacity: u32) -> u32 {
        self.bounds.map_or(capacity, |(min, max)| capacity.max(min).min(max))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Set {
    pub spec: Spec,
    /// Of the definition that `spec` is from, or that deleted the set.
    pub generation: u64,
    /// Random. Tokens and event ids derive from it.
    pub salt: Hash,
    pub capacity: u32,
    /// The generation that last changed the declared capacity.
    pub declared_in: u64,
    pub resized_at: Option<WallTime>,
    pub deleting: bool,
    pub next_id: InstanceId,
    pub instances: BTreeMap<InstanceId, Instance>,
    /// Why a rolling upgrade has stopped.
    pub halted: Option<String>,
    /// Replacements in a row that never became healthy.
    pub failed_repairs: u32,
    /// The last time that each schedule has dealt with.
    pub fired: BTreeMap<Name, WallTime>,
    /// Why the last order from a hub was refused, if it was.
    pub refused: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Instance {
    pub place: Place,
    /// A member that was added waits for the controller to find it a node.
    pub placed: bool,
    pub version: ModelVersion,
    #[serde(skip_serializing_if = "is_default")]
    pub image: Option<Label>,
    #[serde(skip_serializing_if = "is_default")]
    pub own: Own,
    #[serde(skip_serializing_if = "is_default")]
    pub protection: Protection,
    #[serde(skip_serializing_if = "is_default")]
    pub holds: BTreeSet<(Name, HoldReason)>,
    pub goal: Goal,
    /// Counts from 1, and rises each time that it is to be made anew.
    pub generation: u32,
    /// Rises with each deallocation and start, so that one that was cut short is not mistaken for none.
    pub turn: u32,
    pub made: Option<Made>,
    pub health: Health,
    #[serde(skip_serializing_if = "is_default")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub notice: Option<Notice>,
    /// Its node has been absent for so long that it no longer counts.
    #[serde(skip_serializing_if = "is_default")]
    pub lost: bool,
    /// It replaces an unhealthy instance, and has yet to be healthy itself.
    #[serde(skip_serializing_if = "is_default")]
    pub on_trial: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Goal {
    #[default]
    Run,
    Stop,
    Gone,
}

/// What was last reported to exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Made {
    pub version: ModelVersion,
    pub generation: u32,
    pub turn: u32,
    pub running: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    #[default]
    Unknown,
    Healthy,
    Unhealthy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum HoldReason {
    Command,
    Assignment,
}

/// That an instance is to be deleted. It never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    pub cause: Cause,
    pub not_before: WallTime,
    /// Bounds the wait of a controller whose wall clock is behind.
    pub length: Period,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    ScaleIn,
    Repair,
    Removed,
    SetDeleted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Scale-in, or automatic repair.
    Eviction,
    /// An upgrade, reimage, deallocation or start of the whole set.
    SetWide,
}

/// The protection table. What names an instance, or deletes its set, never asks.
fn is_allowed(operation: Operation, protection: Protection) -> bool {
    match operation {
        Operation::Eviction => protection == Protection::None,
        Operation::SetWide => protection != Protection::SetActions,
    }
}

impl Instance {
    /// Towards the capacity.
    pub fn counts(&self) -> bool {
        self.notice.is_none() && !self.lost
    }

    /// What was set for it, or what a hold gives it.
    pub fn protection(&self) -> Protection {
        self.protection.max(if self.holds.is_empty() { Protection::None } else { Protection::ScaleIn })
    }

    pub fn allows(&self, operation: Operation) -> bool {
        self.notice.is_none() && is_allowed(operation, self.protection())
    }

    /// What is to be reported once it is as it should be.
    pub fn wanted(&self) -> Made {
        let (version, generation, turn) = (self.version, self.generation, self.turn);
        Made { version, generation, turn, running: self.goal == Goal::Run }
    }

    pub fn is_settled(&self) -> bool {
        self.goal != Goal::Gone && self.made == Some(self.wanted())
    }

    pub(super) fn remake(&mut self) {
        self.generation = self.generation.saturating_add(1);
        (self.health, self.error) = (Health::Unknown, None);
    }

    pub(super) fn upgrade(&mut self, spec: &Spec) {
        (self.version, self.image) = (spec.version, spec.image.clone());
        self.remake();
    }

    pub(super) fn terminate(&mut self, cause: Cause, policy: &Policy, at: WallTime) {
        if self.notice.is_some() {
            return;
        }
        let can_hear = self.placed && self.goal == Goal::Run;
        let length = policy.terminate_notice.filter(|_| can_hear).unwrap_or_default();
        self.notice = Some(Notice { cause, not_before: at + length, length });
        if length == Period(0) {
            self.goal = Goal::Gone;
        }
    }
}

impl Set {
    const REPAIRS_THAT_MAY_FAIL: u32 = 3;

    pub fn counted(&self) -> impl Iterator<Item = (InstanceId, &Instance)> + Clone {
        self.instances.iter().filter(|(_, it)| it.counts()).map(|(id, it)| (*id, it))
    }

    pub fn protected(&self) -> usize {
        self.counted().filter(|(_, it)| !it.allows(Operation::Eviction)).count()
    }

    /// How many protected instances stay above the capacity.
    pub fn surplus(&self) -> usize {
        self.protected().saturating_sub(self.capacity as usize)
    }

    /// Whether its controller has nothing left to add or to take away.
    pub fn is_at_capacity(&self) -> bool {
        self.counted().count() == self.protected().max(self.capacity as usize)
    }

    pub fn repairs_are_suspended(&self) -> bool {
        self.failed_repairs >= Self::REPAIRS_THAT_MAY_FAIL
    }

    /// What an instance shows to its metadata endpoint. It starts with the id, so it still works after deletion.
    pub fn token(&self, id: InstanceId) -> String {
        format!("{id}-{:.32}", Hash::for_purpose("outstation instance token", &(self.salt, id)))
    }

    pub fn event_id(&self, id: InstanceId) -> Uuid {
        let hash = Hash::for_purpose("outstation instance event", &(self.salt, id));
        uuid::Builder::from_random_bytes(hash.prefix()).into_uuid()
    }

    pub(super) fn resize(&mut self, capacity: u32, at: WallTime) {
        if std::mem::replace(&mut self.capacity, capacity) != capacity {
            self.resized_at = Some(at);
        }
    }

    pub(super) fn insert(&mut self, instance: Instance) -> InstanceId {
        let (id, version, image) = (self.next_id, self.spec.version, self.spec.image.clone());
        self.next_id = id.saturating_add(1);
        self.instances.insert(id, Instance { version, image, generation: 1, ..instance });
        id
    }
}
