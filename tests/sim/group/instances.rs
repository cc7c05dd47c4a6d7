//! A scale set under random orders, with a provider that fails and instances that are evicted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use outstation::engine::scaleset::{
    Cause, Command, Goal, Health, HoldReason, Host, Instance, Planner, Report, Set, Spec,
};
use outstation::engine::site::{self, SiteState};
use outstation::model::id::{Hash, PublicKey};
use outstation::model::name::Name;
use outstation::model::scaleset::{
    Action, InstanceId, Mode, Own, Policy, Protection, RemoteOrder, SetOrder, Upgrade,
};
use outstation::model::site::Fence;
use outstation::model::time::Period;
use rand::RngExt;
use rand::rngs::StdRng;

use super::{CONTROLLER, Group, Message};
use crate::fleet::name;
use crate::tally::Seen;

const SET: &str = "workers";

pub struct Pool {
    pub planner: Planner,
    /// The latest definition, and its generation.
    spec: Spec,
    generation: u64,
    orders: u64,
    applied_orders: BTreeSet<u64>,
    /// What truly exists, and which of it has been evicted from under the set.
    made: BTreeSet<InstanceId>,
    evicted: BTreeMap<InstanceId, u32>,
    highest_id: InstanceId,
}

impl Pool {
    pub fn new(random: &mut StdRng) -> Self {
        let policy = Policy {
            mode: Mode::Flexible,
            capacity: random.random_range(1..6),
            zones: ["1", "2"].map(str::to_owned).into_iter().filter(|_| random.random()).collect(),
            terminate_notice: Some(Period(800)).filter(|_| random.random()),
            upgrade: [Upgrade::Manual, Upgrade::Automatic, Upgrade::Rolling][random.random_range(0..3)],
            repair_after: Some(Period(500)),
            replace_after: Some(Period(1500)),
            ..Policy::default()
        };
        let spec = Spec { policy, version: 1, stoppable: true, provided: random.random(), ..Spec::default() };
        let (planner, applied_orders, made, evicted) = Default::default();
        Self { planner, spec, generation: 1, orders: 0, applied_orders, made, evicted, highest_id: 0 }
    }
}

fn workers(state: &SiteState) -> Option<&Arc<Set>> {
    state.sets()?.iter().next().map(|(_, set)| set)
}

impl Group {
    pub(super) fn workers(&self) -> Option<&Arc<Set>> {
        workers(&self.state)
    }

    fn submit(&mut self, member: usize, command: Command) {
        let (fence, at) = (self.fence(member, CONTROLLER), self.clock(member).wall);
        let command = site::Command::Set { set: name(SET), fence, at, command: command.into() };
        self.post(|| Message::Submit(member, command.clone()));
    }

    /// A member acts on its own copy of the state, which may be old.
    pub(super) fn tend_instances(&mut self, member: usize) {
        if !self.random.random_ratio(1, 3) {
            return;
        }
        let set = workers(&self.members[member].state).cloned();
        if set.as_ref().is_none_or(|set| set.generation < self.pool.generation && !set.deleting) {
            let (generation, spec) = (self.pool.generation, self.pool.spec.clone().into());
            self.submit(member, Command::Define { generation, spec, salt: Hash::default() });
        }
        let Some(set) = set else { return };
        if self.happens(15) {
            self.random_order(member, &set);
        } else if self.calm && (set.halted.is_some() || set.repairs_are_suspended()) {
            self.submit(member, Command::Order(SetOrder::Resume));
        }
        let state = &self.members[member].state;
        let controls = self.fence(member, CONTROLLER).is_some_and(|fence| fence <= state.position);
        if controls {
            let host =
                |name: &Name| Host { name: name.clone(), zone: None, present: !state.absent.contains(name) };
            let (hosts, now) = (self.members.each_ref().map(|it| host(&it.name)), self.clock(member));
            let moves = self.pool.planner.plan(&set, &hosts, now).moves;
            if !moves.is_empty() {
                self.submit(member, Command::Moves(moves));
            }
        }
        let mut reports = Vec::new();
        for (id, instance) in set.instances.iter().filter(|(_, it)| it.placed) {
            if instance.place.node.as_ref().map_or(controls, |node| *node == self.members[member].name) {
                reports.extend(
                    Some((*id, self.work_on(*id, instance))).filter(|(id, it)| set.would_learn(*id, it)),
                );
            }
        }
        if !reports.is_empty() {
            self.submit(member, Command::Reports(reports));
        }
    }

    fn work_on(&mut self, id: InstanceId, instance: &Instance) -> Report {
        let of = (instance.generation, instance.turn);
        if !instance.is_settled() && self.happens(4) {
            self.tally.note(Seen::ProviderFailure);
            return Report::Status {
                of,
                made: instance.made,
                health: Health::Unknown,
                error: Some("no".to_owned()),
            };
        } else if instance.goal == Goal::Gone {
            self.pool.made.remove(&id);
            return Report::Gone;
        } else if self.happens(200) {
            self.tally.note(Seen::Eviction);
            self.pool.evicted.insert(id, instance.generation);
        }
        self.tally.note_if(self.pool.made.insert(id), Seen::InstanceMade);
        let health = match instance.goal {
            Goal::Run if !self.calm && self.pool.evicted.get(&id) == Some(&instance.generation) => {
                Health::Unhealthy
            }
            Goal::Run => Health::Healthy,
            Goal::Stop | Goal::Gone => Health::Unknown,
        };
        Report::Status { of, made: Some(instance.wanted()), health, error: None }
    }

    fn random_order(&mut self, member: usize, set: &Set) {
        let random = &mut self.random;
        let id = set.instances.keys().copied().nth(random.random_range(0..=set.instances.len())).unwrap_or(0);
        let action =
            [Action::Upgrade, Action::Reimage, Action::Deallocate, Action::Start][random.random_range(0..4)];
        let protection =
            [Protection::None, Protection::ScaleIn, Protection::SetActions][random.random_range(0..3)];
        let (node, add) =
            (self.members[member].name.clone(), SetOrder::Add { zone: None, own: Own::default() });
        let command = match random.random_range(0..24) {
            0..6 => Command::Order(SetOrder::Scale(random.random_range(0..8))),
            6..8 => Command::Order(SetOrder::Remove(id)),
            8..12 => Command::Order(SetOrder::Protect(id, protection)),
            12..15 => {
                Command::Order(SetOrder::Act(action, Vec::from_iter(Some(id).filter(|_| random.random()))))
            }
            15 => Command::Approve(id),
            16..18 => Command::Hold { id, node, reason: HoldReason::Command, on: random.random() },
            18..21 => {
                // Each member passes a hub's order on.
                self.pool.orders += u64::from(random.random::<bool>());
                let order = RemoteOrder {
                    serial: self.pool.orders,
                    set: name(SET),
                    generation: set.generation,
                    order: add,
                };
                Command::Relay(PublicKey::default(), order)
            }
            21 => {
                self.pool.generation += 2;
                Command::Delete { generation: self.pool.generation - 1 }
            }
            _ => {
                self.pool.generation += 1;
                self.pool.spec.version += 1;
                return;
            }
        };
        self.submit(member, command);
    }

    /// What docs/scalesets.md promises, of one entry of the log.
    pub(super) fn check_set(
        &mut self,
        before: Option<&Set>,
        fence: Option<Fence>,
        command: &Command,
        applied: bool,
    ) {
        let Some((before, after)) = before.zip(self.workers().cloned()) else { return };
        if let Command::Moves(_) = command {
            let is_stale = fence < Some(self.fences[CONTROLLER]);
            assert!(!(is_stale && applied), "promise 5: a former controller has changed the set");
            self.tally.note_if(is_stale, Seen::StaleController);
            let (counted, capacity) = (after.counted().count(), before.capacity as usize);
            let lost = before.instances.values().filter(|it| it.lost).count();
            let least = capacity.min(before.counted().count());
            assert!(counted >= least, "the controller has taken the set below its capacity");
            let most = capacity.max(before.counted().count()) + lost;
            assert!(counted <= most, "promise 7: the controller has taken the set past its capacity");
        }
        if let Command::Relay(_, order) = command {
            let is_new = self.pool.applied_orders.insert(order.serial);
            assert!(is_new || *after == *before, "promise 3: a hub's order is applied twice");
        }
        for (id, now) in &after.instances {
            let Some(was) = before.instances.get(id) else {
                assert!(*id > self.pool.highest_id, "the instance id {id} is used again");
                self.pool.highest_id = *id;
                continue;
            };
            assert!(
                was.notice.is_none() || was.notice == now.notice,
                "the notice of instance {id} has changed"
            );
            let cause = now.notice.filter(|_| was.notice.is_none()).map(|notice| notice.cause);
            let is_protected = was.protection != Protection::None || !was.holds.is_empty();
            let is_evicted = matches!(cause, Some(Cause::ScaleIn | Cause::Repair));
            assert!(!(is_evicted && is_protected), "the protected instance {id} is taken away");
            let is_upgraded = was.version != now.version && matches!(command, Command::Moves(_));
            assert!(
                !is_upgraded || was.protection != Protection::SetActions,
                "the protected instance {id} is upgraded"
            );
            self.tally.note_if(cause == Some(Cause::ScaleIn), Seen::ScaleIn);
            self.tally.note_if(cause == Some(Cause::Repair), Seen::Repair);
            self.tally.note_if(now.lost && !was.lost, Seen::InstanceLost);
            self.tally.note_if(is_upgraded, Seen::InstanceUpgrade);
        }
    }

    /// It is at its capacity and model, and nothing exists that it does not list.
    pub(super) fn is_set_settled(&self) -> bool {
        self.workers().is_some_and(|set| {
            let may_be_old = |it: &Instance| {
                set.spec.policy.upgrade == Upgrade::Manual || it.protection == Protection::SetActions
            };
            let is_right = |it: &Instance| {
                it.counts() && it.is_settled() && (it.version == set.spec.version || may_be_old(it))
            };
            (set.generation, set.deleting) == (self.pool.generation, false)
                && set.is_at_capacity()
                && set.instances.values().all(is_right)
                && set.instances.keys().eq(&self.pool.made)
        })
    }
}
