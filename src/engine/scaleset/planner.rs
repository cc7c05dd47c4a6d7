//! What a set's controller does next. All that it keeps is timers, so another can take over at any moment.

use std::collections::{BTreeMap, BTreeSet};

use super::placement::Placer;
use super::upgrade::{Roll, outdated, roll};
use super::{Cause, Goal, Health, Host, Move, Operation, Set, scale_in};
use crate::model::name::Name;
use crate::model::scaleset::{InstanceId, Upgrade};
use crate::model::time::{Now, Period, SteadyTime};

const REPLACE_AFTER: Period = Period::minutes(1);
/// Keeps a command small. The rest is planned again.
const MOVES_AT_ONCE: usize = 500;
/// One repair at a time for this many instances.
const INSTANCES_PER_REPAIR: usize = 20;

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    pub moves: Vec<Move>,
    /// When to plan again if nothing changes.
    pub wake: Option<SteadyTime>,
}

impl Plan {
    pub(super) fn has_come(&mut self, time: SteadyTime, now: Now) -> bool {
        if time > now.steady {
            self.wake = self.wake.into_iter().chain([time]).min();
        }
        time <= now.steady
    }
}

#[derive(Default)]
pub struct Planner {
    deadlines: BTreeMap<InstanceId, SteadyTime>,
    unhealthy_since: BTreeMap<(InstanceId, u32), SteadyTime>,
    absent_since: BTreeMap<Name, SteadyTime>,
    /// Since when the next batch of an upgrade could have started.
    ready_since: Option<SteadyTime>,
}

/// Keeps the times of the keys that are still given, and notes those of new ones.
fn track<K: Ord>(times: &mut BTreeMap<K, SteadyTime>, current: impl Iterator<Item = (K, SteadyTime)>) {
    let kept = current.map(|(key, time)| {
        let time = times.get(&key).copied().unwrap_or(time);
        (key, time)
    });
    *times = kept.collect();
}

impl Planner {
    pub fn plan(&mut self, set: &Set, hosts: &[Host], now: Now) -> Plan {
        let mut plan = Plan::default();
        self.expire(set, now, &mut plan);
        // Each stage needs the counts that the one before it leaves, so only one acts at a time.
        let stages = [Self::follow_nodes, Self::resize, Self::repair, Self::upgrade];
        for stage in stages {
            let before = plan.moves.len();
            stage(self, set, hosts, now, &mut plan);
            if plan.moves.len() > before {
                break;
            }
        }
        plan.moves.truncate(MOVES_AT_ONCE);
        plan
    }

    fn expire(&mut self, set: &Set, now: Now, plan: &mut Plan) {
        let noticed = set.instances.iter().filter(|(_, it)| it.goal != Goal::Gone).filter_map(|(id, it)| {
            Some((*id, now.steady + it.notice?.not_before.since(now.wall).min(it.notice?.length)))
        });
        track(&mut self.deadlines, noticed);
        for (id, deadline) in &self.deadlines {
            if plan.has_come(*deadline, now) {
                plan.moves.push(Move::Expire(*id));
            }
        }
    }

    fn follow_nodes(&mut self, set: &Set, hosts: &[Host], now: Now, plan: &mut Plan) {
        let absent = hosts.iter().filter(|host| !host.present);
        track(&mut self.absent_since, absent.map(|host| (host.name.clone(), now.steady)));
        let patience = set.spec.policy.replace_after.unwrap_or(REPLACE_AFTER);
        let overdue = self.absent_since.iter().filter(|(_, since)| plan.has_come(**since + patience, now));
        let overdue: BTreeSet<&Name> = overdue.map(|(node, _)| node).collect();
        let has_left = |node: &Name| !hosts.iter().any(|host| host.name == *node);

        let mut placer = None;
        let lost = set.instances.values().filter(|it| it.lost && it.notice.is_none()).count();
        let (mut room, mut lapsed) = ((set.capacity as usize).saturating_sub(lost), BTreeSet::new());
        for (id, instance) in &set.instances {
            // A process that is cut off with its node may well still be at the work that it holds for.
            let holders =
                instance.holds.iter().map(|(node, _)| node).filter(|_| instance.place.is_reachable(hosts));
            lapsed.extend(holders.filter(|node| overdue.contains(node) || has_left(node)));
            let Some(node) = &instance.place.node else { continue };
            let due = has_left(node) || (overdue.contains(node) && room > 0);
            if instance.lost && instance.place.is_reachable(hosts) {
                plan.moves.push(Move::Find(*id));
            } else if due
                && instance.counts()
                && let Some(place) =
                    placer.get_or_insert_with(|| Placer::new(set, hosts)).instead_of(&instance.place)
            {
                room = room.saturating_sub(1);
                plan.moves.push(Move::Lose(*id, place));
            } else if has_left(node) {
                plan.moves.push(Move::Forget(*id));
            }
        }
        plan.moves.extend(lapsed.into_iter().cloned().map(Move::Lapse));
    }

    fn resize(&mut self, set: &Set, hosts: &[Host], _: Now, plan: &mut Plan) {
        let (counted, capacity) = (set.counted().count(), set.capacity as usize);
        let mut unplaced = set.counted().filter(|(_, it)| !it.placed).peekable();
        if counted < capacity || unplaced.peek().is_some() {
            let mut placer = Placer::new(set, hosts);
            for (id, instance) in unplaced {
                placer.vacate(&instance.place);
                plan.moves
                    .extend(placer.within(instance.place.zone.as_deref()).map(|at| Move::Place(id, at)));
            }
            let missing = capacity.saturating_sub(counted).min(MOVES_AT_ONCE);
            plan.moves.extend(std::iter::from_fn(|| placer.anywhere()).take(missing).map(Move::Create));
        }
        if counted > capacity {
            plan.moves.extend(scale_in::choose(set, set.capacity).iter().map(|it| Move::ScaleIn(it.id)));
        }
    }

    fn repair(&mut self, set: &Set, hosts: &[Host], now: Now, plan: &mut Plan) {
        let reachable = set.counted().filter(|(_, it)| it.place.is_reachable(hosts));
        let ailing =
            reachable.clone().filter(|(_, it)| it.goal == Goal::Run && it.health == Health::Unhealthy);
        track(&mut self.unhealthy_since, ailing.map(|(id, it)| ((id, it.generation), now.steady)));
        let grace = set.spec.policy.repair_after.filter(|_| !set.repairs_are_suspended());
        let Some(grace) = grace.filter(|_| !self.unhealthy_since.is_empty()) else { return };

        let leaving = set.instances.values().filter(|it| it.place.is_reachable(hosts));
        let leaving =
            leaving.filter(|it| it.notice.is_some_and(|notice| notice.cause == Cause::Repair)).count();
        let on_trial = reachable.filter(|(_, it)| it.on_trial && it.goal == Goal::Run);
        let on_trial = on_trial.filter(|(_, it)| it.allows(Operation::Eviction)).count();
        let limit = (set.capacity as usize / INSTANCES_PER_REPAIR).max(1);
        let (mut leaving, mut on_trial, mut placer) = (leaving, on_trial, Placer::new(set, hosts));
        for ((id, _), since) in &self.unhealthy_since {
            let instance = &set.instances[id];
            // A replacement that fails is replaced within the same repair.
            let has_room = leaving < limit && (instance.on_trial || on_trial < limit);
            if plan.has_come(*since + grace, now)
                && has_room
                && instance.allows(Operation::Eviction)
                && let Some(place) = placer.instead_of(&instance.place)
            {
                leaving += 1;
                on_trial += usize::from(!instance.on_trial);
                plan.moves.push(Move::Repair(*id, place));
            }
        }
    }

    fn upgrade(&mut self, set: &Set, hosts: &[Host], now: Now, plan: &mut Plan) {
        let ready_since = self.ready_since.take();
        match set.spec.policy.upgrade {
            Upgrade::Automatic => plan.moves.extend(outdated(set, hosts).map(|(id, _)| Move::Upgrade(id))),
            Upgrade::Rolling if set.halted.is_none() => match roll(set, hosts) {
                Roll::Finished | Roll::Wait => {}
                Roll::Halt(reason) => plan.moves.push(Move::Halt(reason)),
                Roll::Batch(ids) => {
                    let begun = set.counted().any(|(_, it)| it.version == set.spec.version);
                    let pause = set.spec.policy.rolling.pause.filter(|_| begun).unwrap_or_default();
                    let since = ready_since.unwrap_or(now.steady);
                    if plan.has_come(since + pause, now) {
                        plan.moves.extend(ids.into_iter().map(Move::Upgrade));
                    } else {
                        self.ready_since = Some(since);
                    }
                }
            },
            Upgrade::Manual | Upgrade::Rolling => {}
        }
    }
}
