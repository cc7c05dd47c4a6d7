//! What an operator's orders do to a set.

use super::{Cause, Done, Goal, Health, Instance, Operation, Place, Set};
use crate::engine::Refusal;
use crate::model::limits::INSTANCES_PER_SET;
use crate::model::scaleset::{Action, InstanceId, Mode, SetOrder, Upgrade};
use crate::model::time::WallTime;

impl super::Spec {
    /// The refusals that need no state, and that a hub can so give at once.
    pub fn check(&self, order: &SetOrder) -> Result<(), Refusal> {
        match order {
            SetOrder::Scale(capacity) => self.check_capacity(*capacity),
            SetOrder::Add { .. } if self.policy.mode == Mode::Uniform => {
                Err(Refusal::new("a uniform set makes all its instances from one model")
                    .hint("use `scaleset scale`, or define a set with `mode: flexible`"))
            }
            SetOrder::Add { zone: Some(zone), .. }
                if !self.policy.zones.is_empty() && !self.policy.zones.contains(zone) =>
            {
                let zones = self.policy.zones.join(", ");
                Err(Refusal::new(format!("the set has no zone `{zone}`"))
                    .hint(format!("its zones are {zones}")))
            }
            SetOrder::Act(Action::Deallocate, _) if !self.stoppable => {
                Err(Refusal::new("the set's provider cannot stop an instance")
                    .hint("give it `start` and `stop`"))
            }
            _ => Ok(()),
        }
    }

    fn check_capacity(&self, capacity: u32) -> Result<(), Refusal> {
        match self.bounds {
            _ if capacity > INSTANCES_PER_SET => {
                Err(Refusal::new(format!("a set can have at most {INSTANCES_PER_SET} instances")))
            }
            Some((min, max)) if self.clamp(capacity) != capacity => {
                Err(Refusal::new(format!("autoscale keeps the capacity from {min} to {max}"))
                    .hint("change its `min` or `max` first"))
            }
            _ => Ok(()),
        }
    }
}

impl Set {
    fn member(&mut self, id: InstanceId) -> Result<&mut Instance, Refusal> {
        self.instances.get_mut(&id).ok_or_else(|| {
            Refusal::new(format!("the set has no instance {id}"))
                .hint("`outstation scaleset show` lists them")
        })
    }

    pub(super) fn staying(&mut self, id: InstanceId) -> Result<&mut Instance, Refusal> {
        Some(self.member(id)?)
            .filter(|it| it.notice.is_none())
            .ok_or_else(|| Refusal::new(format!("instance {id} is terminating, which cannot be undone")))
    }

    pub(super) fn obey(&mut self, order: SetOrder, at: WallTime) -> Result<Done, Refusal> {
        if self.deleting {
            return Err(Refusal::new("the set is being deleted").hint("wait until its instances have gone"));
        }
        self.spec.check(&order)?;
        let mut done = Done::default();
        match order {
            SetOrder::Scale(capacity) => self.resize(capacity, at),
            SetOrder::Add { zone, own } => {
                // Above any protected surplus, or the new member would be the first to go.
                let capacity = self.capacity.max(self.protected() as u32) + 1;
                self.spec.check_capacity(capacity)?;
                self.resize(capacity, at);
                let place = Place { zone, node: None };
                done.affected.push(self.insert(Instance { place, own, ..Instance::default() }));
            }
            SetOrder::Remove(id) => {
                if self.member(id)?.counts() && self.counted().count() <= self.capacity as usize {
                    self.resize(self.spec.clamp(self.capacity - 1), at);
                }
                let policy = self.spec.policy.clone();
                self.member(id)?.terminate(Cause::Removed, &policy, at);
                done.affected.push(id);
            }
            SetOrder::Protect(id, protection) => {
                self.staying(id)?.protection = protection;
                done.affected.push(id);
            }
            SetOrder::Act(Action::Upgrade, ids)
                if ids.is_empty() && self.spec.policy.upgrade == Upgrade::Rolling =>
            {
                self.halted = None;
            }
            SetOrder::Act(action, mut ids) => {
                ids.iter().try_for_each(|id| self.staying(*id).map(drop))?;
                if ids.is_empty() {
                    let staying = self.instances.iter().filter(|(_, it)| it.notice.is_none());
                    (ids, done.protected) = staying
                        .map(|(id, _)| *id)
                        .partition(|id| self.instances[id].allows(Operation::SetWide));
                }
                ids.sort_unstable();
                ids.dedup();
                ids.retain(|id| self.act(action, *id));
                done.affected = ids;
            }
            SetOrder::Resume => (self.halted, self.failed_repairs) = (None, 0),
        }
        Ok(done)
    }

    /// Whether that changed anything.
    fn act(&mut self, action: Action, id: InstanceId) -> bool {
        let Some(instance) = self.instances.get_mut(&id) else { return false };
        match (action, instance.goal) {
            (Action::Upgrade, _) if instance.version != self.spec.version => instance.upgrade(&self.spec),
            (Action::Reimage, _) => instance.remake(),
            (Action::Deallocate, Goal::Run) | (Action::Start, Goal::Stop) => {
                instance.goal = if action == Action::Start { Goal::Run } else { Goal::Stop };
                instance.turn = instance.turn.wrapping_add(1);
                (instance.health, instance.error) = (Health::Unknown, None);
            }
            _ => return false,
        }
        true
    }
}
