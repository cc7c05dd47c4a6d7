//! A set as operators see it, at its site and at hubs.

use std::collections::BTreeSet;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Goal, Health, HoldReason, Host, Instance, Set, scale_in};
use crate::model::artifact::Label;
use crate::model::definition::Values;
use crate::model::name::Name;
use crate::model::scaleset::{InstanceId, Mode, Protection, ScaleIn, Upgrade, instance_name};
use crate::model::time::DateTime;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SetView {
    pub name: Name,
    pub site: Name,
    pub mode: Mode,
    pub capacity: u32,
    pub scale_in: ScaleIn,
    pub upgrade: Upgrade,
    pub image: Option<Label>,
    pub controller: Option<Name>,
    /// How many protected instances stay above the capacity.
    pub surplus: usize,
    pub deleting: bool,
    pub upgrade_halted: Option<String>,
    pub repairs_suspended: bool,
    /// Why the last order from a hub was refused.
    pub refused: Option<String>,
    /// This is what another site last reported.
    pub reported: bool,
    pub instances: Vec<InstanceView>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct InstanceView {
    pub id: InstanceId,
    pub name: String,
    pub zone: Option<String>,
    pub node: Option<Name>,
    pub state: InstanceState,
    pub health: Health,
    pub protection: Protection,
    pub held_by: BTreeSet<HoldReason>,
    pub image: Option<Label>,
    /// Its own, as a member of a flexible set.
    pub params: Values,
    pub latest_model: bool,
    /// Rises each time that it is made anew.
    pub generation: u32,
    /// Its node has been absent for so long that another has taken its place.
    pub replaced: bool,
    #[schemars(with = "Option<DateTime>")]
    pub not_before: Option<Timestamp>,
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum InstanceState {
    /// No node that is present hosts its zone.
    Pending,
    Creating,
    Starting,
    Running,
    Updating,
    Deallocating,
    Deallocated,
    Failed,
    Terminating,
    Unknown,
}

fn state(instance: &Instance, hosts: &[Host]) -> InstanceState {
    match (instance.made, instance.goal) {
        _ if !instance.place.is_reachable(hosts) => InstanceState::Unknown,
        _ if instance.notice.is_some() => InstanceState::Terminating,
        _ if !instance.placed => InstanceState::Pending,
        (_, Goal::Run) if instance.is_settled() => InstanceState::Running,
        _ if instance.is_settled() => InstanceState::Deallocated,
        _ if instance.health == Health::Unhealthy => InstanceState::Failed,
        (None, _) => InstanceState::Creating,
        (Some(made), _) if made.generation != instance.generation => InstanceState::Updating,
        (_, Goal::Run) => InstanceState::Starting,
        (_, Goal::Stop | Goal::Gone) => InstanceState::Deallocating,
    }
}

impl SetView {
    pub fn new(name: &Name, site: &Name, set: &Set, hosts: &[Host], controller: Option<Name>) -> Self {
        let instance = |(id, it): (&InstanceId, &Instance)| InstanceView {
            id: *id,
            name: instance_name(name, *id),
            zone: it.place.zone.clone(),
            node: it.place.node.clone(),
            state: state(it, hosts),
            health: if it.place.is_reachable(hosts) { it.health } else { Health::Unknown },
            protection: it.protection(),
            held_by: it.holds.iter().map(|(_, reason)| *reason).collect(),
            image: it.own.image.clone().or_else(|| it.image.clone()),
            params: it.own.params.clone(),
            latest_model: it.version == set.spec.version,
            generation: it.generation,
            replaced: it.lost,
            not_before: it.notice.map(|notice| notice.not_before.timestamp()),
            error: it.error.clone(),
        };
        Self {
            name: name.clone(),
            site: site.clone(),
            mode: set.spec.policy.mode,
            capacity: set.capacity,
            scale_in: set.spec.policy.scale_in,
            upgrade: set.spec.policy.upgrade,
            image: set.spec.image.clone(),
            controller,
            surplus: set.surplus(),
            deleting: set.deleting,
            upgrade_halted: set.halted.clone(),
            repairs_suspended: set.repairs_are_suspended(),
            refused: set.refused.clone(),
            reported: false,
            instances: set.instances.iter().map(instance).collect(),
        }
    }

    /// What `scale` would do. It reads only the view, so a hub gives the same answer as the site.
    pub fn forecast(&self, capacity: u32) -> Forecast {
        let mut set = Set::default();
        set.spec.policy.scale_in = self.scale_in;
        for it in self.instances.iter().filter(|it| it.not_before.is_none() && !it.replaced) {
            let place = super::Place { zone: it.zone.clone(), node: it.node.clone() };
            set.instances.insert(it.id, Instance { place, protection: it.protection, ..Instance::default() });
        }
        let going = |choice: &scale_in::Choice| Going {
            id: choice.id,
            name: instance_name(&self.name, choice.id),
            zone: set.instances[&choice.id].place.zone.clone(),
            reason: choice.reason(&set),
        };
        Forecast {
            capacity,
            create: (capacity as usize).saturating_sub(set.instances.len()),
            remove: scale_in::choose(&set, capacity).iter().map(going).collect(),
            surplus: set.protected().saturating_sub(capacity as usize),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Forecast {
    pub capacity: u32,
    pub create: usize,
    /// In order.
    pub remove: Vec<Going>,
    pub surplus: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Going {
    pub id: InstanceId,
    pub name: String,
    pub zone: Option<String>,
    pub reason: String,
}
