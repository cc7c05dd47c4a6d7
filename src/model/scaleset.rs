//! A scale set as users define it, and the orders that they give it.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::artifact::Label;
use super::calendar::Cron;
use super::definition::{Missed, Share, Task, Values, is_default, sparse};
use super::edit::Namespace;
use super::id::{Hash, RunId};
use super::name::Name;
use super::service::Check;
use super::time::Period;

/// The type of the target that every instance is.
pub const INSTANCE_TYPE: &str = "instance";

/// Counts from 1 for each set's name, and is never used again.
pub type InstanceId = u64;

/// Stands for all that an instance is made from.
pub type ModelVersion = u64;

pub fn instance_name(set: &Name, id: InstanceId) -> String {
    format!("{set}-{id}")
}

/// Its holder is the set's controller. `apply` refuses a name that is too long for it.
pub fn lease_name(set: &Name) -> Option<Name> {
    format!("scaleset:{set}").parse().ok()
}

/// What the folders of a set's instances are kin of. Those of its models are kin of the set itself.
pub fn instances_of(set: &Name) -> (Namespace, Name) {
    (Namespace::Target, set.clone())
}

/// Names a process instance's working folder and its logs.
pub fn instance_folder(set: &Name, id: InstanceId, generation: u32) -> RunId {
    RunId::standing(&instances_of(set), &Hash::for_purpose("outstation instance", &(id, generation)))
}

sparse! {
    ScaleSet {
        /// `apply` fills in its own site.
        site: Option<Name>,
        policy: Policy,
        model: Model,
        check: Option<Check>,
        autoscale: Option<Autoscale>,
    }
}

impl ScaleSet {
    pub fn jobs(&self) -> impl Iterator<Item = &Task> {
        std::iter::once(&self.model.job).chain(self.autoscale.as_ref().map(|it| &it.job))
    }
}

sparse! {
    /// How a set is managed. It holds no code, so the site's shared state may hold it.
    Policy {
        mode: Mode,
        capacity: u32,
        zones: Vec<String>,
        scale_in: ScaleIn,
        terminate_notice: Option<Period>,
        upgrade: Upgrade,
        rolling: Rolling,
        /// How long an instance may stay unhealthy. Absent: none is ever replaced for that.
        repair_after: Option<Period>,
        replace_after: Option<Period>,
    }
}

sparse! {
    /// What an instance is made from. Any change to it needs an upgrade.
    Model {
        /// With a provider, only what its commands share: files, `env`, `dir` and `timeout`.
        job: Task,
        provider: Option<Provider>,
        /// `apply` pins `latest`.
        image: Option<Label>,
        params: Values,
    }
}

impl Model {
    /// Every artifact that it names.
    pub fn labels(&self) -> impl Iterator<Item = &Label> {
        self.image.iter().chain(&self.job.artifacts)
    }

    pub fn version(&self) -> ModelVersion {
        let bytes = serde_json::to_vec(self).expect("definitions have only text keys");
        u64::from_be_bytes(Hash::of(&bytes).prefix())
    }
}

sparse! {
    /// Shell text.
    Provider {
        create: String,
        delete: String,
        start: Option<String>,
        stop: Option<String>,
        check: Option<String>,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Uniform,
    Flexible,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ScaleIn {
    #[default]
    Default,
    Newest,
    Oldest,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Upgrade {
    #[default]
    Manual,
    Automatic,
    Rolling,
}

sparse! {
    Rolling {
        batch: Option<Share>,
        max_unhealthy: Option<Share>,
        pause: Option<Period>,
    }
}

sparse! {
    Autoscale {
        min: u32,
        max: u32,
        every: Option<Period>,
        cooldown: Option<Period>,
        rules: Vec<Rule>,
        /// What the metrics' commands share.
        job: Task,
    }
}

sparse! {
    Rule {
        /// Shell text that prints the load on an average instance.
        metric: String,
        above: Option<f64>,
        below: Option<f64>,
        by: Option<NonZeroU32>,
    }
}

/// A schedule that sets a capacity.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Resizing {
    pub cron: Cron,
    pub scaleset: Name,
    pub capacity: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub missed: Missed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Protection {
    #[default]
    None,
    ScaleIn,
    SetActions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Upgrade,
    Reimage,
    Deallocate,
    Start,
}

/// What a member of a flexible set has in place of the model's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Own {
    pub image: Option<Label>,
    pub params: Values,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SetOrder {
    Scale(u32),
    Add {
        zone: Option<String>,
        own: Own,
    },
    Remove(InstanceId),
    Protect(InstanceId, Protection),
    /// On these instances; or, with none, on the set.
    Act(Action, Vec<InstanceId>),
    /// Lets a halted upgrade and suspended repairs go on.
    Resume,
}

/// An order from a hub at another site.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RemoteOrder {
    /// Rises with each of its author's orders to that site.
    pub serial: u64,
    pub set: Name,
    /// Of the definition that its author knew.
    pub generation: u64,
    pub order: SetOrder,
}
