//! Every change to a site's scale sets. Each node applies the same commands in the same order.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Cause, Goal, Health, HoldReason, Instance, Made, Operation, Place, Set, Spec};
use crate::engine::Refusal;
use crate::model::id::{Hash, PublicKey};
use crate::model::limits::INSTANCES_PER_SET;
use crate::model::name::Name;
use crate::model::scaleset::{InstanceId, RemoteOrder, SetOrder};
use crate::model::time::WallTime;

/// A lost majority may have given out ids that the survivors never heard of.
const IDS_SKIPPED_BY_RECOVERY: InstanceId = 100_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sets {
    sets: BTreeMap<Name, Arc<Set>>,
    /// Each deleted set's last generation and next id.
    deleted: BTreeMap<Name, (u64, InstanceId)>,
    skipped_ids: InstanceId,
    /// The serial of each hub's last order that was applied.
    watermarks: BTreeMap<PublicKey, u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    /// Only a controller may choose between definitions of one generation, or nodes would take turns.
    Define {
        generation: u64,
        spec: Box<Spec>,
        salt: Hash,
    },
    Delete {
        generation: u64,
    },
    Order(SetOrder),
    /// An order that every node of the site may pass on, and that is applied once.
    Relay(PublicKey, RemoteOrder),
    /// From the controller.
    Moves(Vec<Move>),
    Reports(Vec<(InstanceId, Report)>),
    /// An instance lets itself go before its deadline.
    Approve(InstanceId),
    Hold {
        id: InstanceId,
        node: Name,
        reason: HoldReason,
        on: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Move {
    Create(Place),
    Place(InstanceId, Place),
    ScaleIn(InstanceId),
    /// Its deadline has passed.
    Expire(InstanceId),
    Repair(InstanceId, Place),
    /// Stops counting it, and makes one like it if the set is then short.
    Lose(InstanceId, Place),
    Find(InstanceId),
    /// Its node has left the site.
    Forget(InstanceId),
    /// Ends the holds that this absent node keeps.
    Lapse(Name),
    Upgrade(InstanceId),
    Halt(String),
    Autoscale {
        from: u32,
        to: u32,
    },
    /// Without a capacity, it only moves the schedule's watermark.
    Fire {
        schedule: Name,
        time: WallTime,
        capacity: Option<u32>,
    },
    Unschedule(Name),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Report {
    /// `of` is the generation and the turn that the health and the error belong to.
    Status {
        of: (u32, u32),
        made: Option<Made>,
        health: Health,
        error: Option<String>,
    },
    /// Its node never held its version of the model, and never will.
    Outrun {
        generation: u32,
    },
    Gone,
}

/// What an order did.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Done {
    pub affected: Vec<InstanceId>,
    /// Passed over, being protected from set actions.
    pub protected: Vec<InstanceId>,
}

impl Sets {
    pub fn get(&self, name: &Name) -> Option<&Arc<Set>> {
        self.sets.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, &Arc<Set>)> {
        self.sets.iter()
    }

    pub fn watermarks(&self) -> &BTreeMap<PublicKey, u64> {
        &self.watermarks
    }

    pub fn watermark(&self, author: &PublicKey) -> u64 {
        self.watermarks.get(author).copied().unwrap_or(0)
    }

    /// Of the latest definition or deletion that was applied.
    pub fn generation(&self, name: &Name) -> Option<u64> {
        self.sets.get(name).map(|set| set.generation).or_else(|| Some(self.deleted.get(name)?.0))
    }

    /// The set and the instance that a token stands for.
    pub fn bearer(&self, token: &str) -> Option<(&Name, &Arc<Set>, InstanceId)> {
        let id = token.split_once('-')?.0.parse().ok()?;
        // Hashes are compared, so the time taken tells nothing about the token.
        let shown = Hash::of(token.as_bytes());
        let (name, set) = self.iter().find(|(_, set)| Hash::of(set.token(id).as_bytes()) == shown)?;
        Some((name, set, id))
    }

    pub fn were_recovered(&self) -> bool {
        self.skipped_ids > 0
    }

    pub fn skip_ids(&mut self) {
        self.skipped_ids += IDS_SKIPPED_BY_RECOVERY;
        let live = self.sets.values_mut().map(|set| &mut Arc::make_mut(set).next_id);
        for next in live.chain(self.deleted.values_mut().map(|(_, next)| next)) {
            *next = next.saturating_add(IDS_SKIPPED_BY_RECOVERY);
        }
    }

    /// `controls` is whether the sender holds the set's lease.
    pub fn apply(
        &mut self,
        name: &Name,
        command: Command,
        controls: bool,
        at: WallTime,
    ) -> Result<Done, Refusal> {
        match &command {
            Command::Relay(author, order) if order.serial <= self.watermark(author) => {
                return Ok(Done::default());
            }
            Command::Relay(author, order) => drop(self.watermarks.insert(*author, order.serial)),
            Command::Define { generation, spec, salt } => self.found(name, *generation, spec, *salt),
            _ => {}
        }
        let Some(set) = self.sets.get_mut(name).map(Arc::make_mut) else {
            let known = self.sets.keys().map(Name::as_str);
            return Err(Refusal::unknown("scale set", name.as_str(), known, "apply its manifest first"));
        };
        let outcome = set.apply(command, controls, at);
        set.instances.retain(|_, it| it.placed || it.goal != Goal::Gone);
        if set.deleting && set.instances.is_empty() {
            self.deleted.insert(name.clone(), (set.generation, set.next_id));
            self.sets.remove(name);
        }
        outcome
    }

    fn found(&mut self, name: &Name, generation: u64, spec: &Spec, salt: Hash) {
        if self.sets.contains_key(name) || self.generation(name).is_some_and(|last| last > generation) {
            return;
        }
        let next_id = self.deleted.remove(name).map_or(self.skipped_ids + 1, |(_, next)| next);
        let capacity = spec.clamp(spec.policy.capacity).min(INSTANCES_PER_SET);
        let set = Set {
            spec: spec.clone(),
            generation,
            declared_in: generation,
            salt,
            capacity,
            next_id,
            ..Set::default()
        };
        self.sets.insert(name.clone(), Arc::new(set));
    }
}

impl Set {
    fn apply(&mut self, command: Command, controls: bool, at: WallTime) -> Result<Done, Refusal> {
        match command {
            Command::Define { generation, spec, .. } => {
                if !self.deleting && self.yields_to(generation, controls) {
                    self.define(generation, *spec, at);
                }
            }
            Command::Delete { generation } if self.yields_to(generation, controls) => {
                self.generation = generation;
                self.delete(at);
            }
            Command::Delete { .. } => {}
            Command::Order(order) => return self.obey(order, at),
            // A later definition, which came by another way, has overruled it.
            Command::Relay(_, RemoteOrder { generation, order: SetOrder::Scale(_), .. })
                if generation < self.declared_in => {}
            Command::Relay(_, RemoteOrder { order, .. }) => {
                self.refused = self.obey(order, at).err().map(|it| it.message)
            }
            Command::Moves(_) if !controls => return Err(Refusal::new("another node controls the set")),
            Command::Moves(moves) => {
                let mut counted = self.counted().count();
                moves.into_iter().for_each(|step| self.make(step, &mut counted, at));
            }
            Command::Reports(_) if self.spec.provided && !controls => {
                return Err(Refusal::new("another node controls the set"));
            }
            Command::Reports(reports) => reports.into_iter().for_each(|(id, report)| self.hear(id, report)),
            Command::Approve(id) => self.let_go(id),
            Command::Hold { id, node, reason, on: true } => {
                self.staying(id)?.holds.insert((node, reason));
            }
            Command::Hold { id, node, reason, on: false } => {
                self.instances
                    .entry(id)
                    .and_modify(|it| it.holds.retain(|hold| *hold != (node.clone(), reason)));
            }
        }
        Ok(Done::default())
    }

    fn yields_to(&self, generation: u64, controls: bool) -> bool {
        generation > self.generation || (generation == self.generation && controls)
    }

    fn define(&mut self, generation: u64, spec: Spec, at: WallTime) {
        // `apply` refuses such a change, so the set was deleted and defined anew while this site was cut off.
        if (spec.policy.mode, spec.provided) != (self.spec.policy.mode, self.spec.provided) {
            self.generation = generation.saturating_sub(1);
            return self.delete(at);
        }
        let declared = Some(spec.policy.capacity).filter(|new| *new != self.spec.policy.capacity);
        self.resize(spec.clamp(declared.unwrap_or(self.capacity)).min(INSTANCES_PER_SET), at);
        if declared.is_some() {
            self.declared_in = generation;
        }
        if spec != self.spec {
            (self.halted, self.failed_repairs) = (None, 0);
        }
        (self.generation, self.spec) = (generation, spec);
    }

    fn delete(&mut self, at: WallTime) {
        (self.deleting, self.capacity) = (true, 0);
        self.instances.values_mut().for_each(|it| it.terminate(Cause::SetDeleted, &self.spec.policy, at));
    }

    fn let_go(&mut self, id: InstanceId) {
        if let Some(instance) = self.instances.get_mut(&id).filter(|it| it.notice.is_some()) {
            instance.goal = Goal::Gone;
        }
    }

    /// The controller planned on an older state, so each move is checked again.
    fn make(&mut self, step: Move, counted: &mut usize, at: WallTime) {
        let capacity = self.capacity as usize;
        let evictable = |it: &&mut Instance| it.counts() && it.allows(Operation::Eviction);
        match step {
            Move::Create(place) if *counted < capacity => {
                self.insert(Instance { place, placed: true, ..Instance::default() });
                *counted += 1;
            }
            Move::Place(id, place) => {
                if let Some(instance) = self.instances.get_mut(&id).filter(|it| !it.placed) {
                    (instance.place, instance.placed) = (place, true);
                }
            }
            Move::ScaleIn(id) if *counted > capacity => {
                if let Some(instance) = self.instances.get_mut(&id).filter(evictable) {
                    instance.terminate(Cause::ScaleIn, &self.spec.policy, at);
                    *counted -= 1;
                }
            }
            Move::Expire(id) => self.let_go(id),
            Move::Repair(id, place) => {
                let ailing = self.instances.get_mut(&id).filter(evictable);
                let Some(old) = ailing.filter(|it| it.health == Health::Unhealthy) else { return };
                old.terminate(Cause::Repair, &self.spec.policy, at);
                self.failed_repairs += u32::from(std::mem::take(&mut old.on_trial));
                let own = old.own.clone();
                self.insert(Instance { place, placed: true, own, on_trial: true, ..Instance::default() });
            }
            Move::Lose(id, place) => {
                let Some(old) = self.instances.get_mut(&id).filter(|it| it.counts()) else { return };
                old.lost = true;
                let (own, goal) = (old.own.clone(), old.goal);
                if *counted > capacity {
                    *counted -= 1;
                } else {
                    self.insert(Instance { place, placed: true, own, goal, ..Instance::default() });
                }
            }
            Move::Find(id) => {
                if let Some(instance) = self.instances.get_mut(&id).filter(|it| it.lost) {
                    instance.lost = false;
                    *counted += usize::from(instance.counts());
                }
            }
            Move::Forget(id) => {
                *counted -= usize::from(self.instances.remove(&id).is_some_and(|it| it.counts()))
            }
            Move::Lapse(node) => {
                self.instances.values_mut().for_each(|it| it.holds.retain(|(holder, _)| *holder != node));
            }
            Move::Upgrade(id) => {
                let outdated = self.instances.get_mut(&id).filter(|it| it.version != self.spec.version);
                if let Some(instance) = outdated.filter(|it| it.allows(Operation::SetWide)) {
                    instance.upgrade(&self.spec);
                }
            }
            Move::Halt(reason) => self.halted = Some(reason),
            Move::Autoscale { from, to } if from == self.capacity => self.resize_within_bounds(to, at),
            Move::Fire { schedule, time, capacity } => {
                let last = self.fired.insert(schedule, time);
                if let Some(capacity) = capacity.filter(|_| last.is_some_and(|last| last < time)) {
                    self.resize_within_bounds(capacity, at);
                }
            }
            Move::Unschedule(schedule) => drop(self.fired.remove(&schedule)),
            Move::Create(_) | Move::ScaleIn(_) | Move::Autoscale { .. } => {}
        }
    }

    fn resize_within_bounds(&mut self, capacity: u32, at: WallTime) {
        if !self.deleting {
            self.resize(self.spec.clamp(capacity).min(INSTANCES_PER_SET), at);
        }
    }

    /// Whether the report would change anything.
    pub fn would_learn(&self, id: InstanceId, report: &Report) -> bool {
        self.instances.get(&id).is_some_and(|it| match report {
            Report::Status { of, made, health, error } => {
                it.made != *made
                    || (*of == (it.generation, it.turn) && (it.health, &it.error) != (*health, error))
            }
            Report::Outrun { generation } => it.generation == *generation && it.version != self.spec.version,
            Report::Gone => it.notice.is_some(),
        })
    }

    fn hear(&mut self, id: InstanceId, report: Report) {
        let is_news = self.would_learn(id, &report);
        let Some(instance) = self.instances.get_mut(&id).filter(|_| is_news) else { return };
        match report {
            Report::Status { of, made, health, error } => {
                instance.made = made;
                if of == (instance.generation, instance.turn) {
                    (instance.health, instance.error) = (health, error);
                    if health == Health::Healthy && std::mem::take(&mut instance.on_trial) {
                        self.failed_repairs = 0;
                    }
                }
            }
            Report::Outrun { .. } => instance.upgrade(&self.spec),
            Report::Gone => drop(self.instances.remove(&id)),
        }
    }
}
