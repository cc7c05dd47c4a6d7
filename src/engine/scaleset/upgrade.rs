//! The next batch of a rolling upgrade, and the gates before it.

use super::{Goal, Health, Host, Instance, Operation, Set};
use crate::model::definition::Share;
use crate::model::scaleset::InstanceId;

const FIFTH: Share = Share::BasisPoints(2_000);

pub(super) enum Roll {
    Finished,
    /// For a batch to become healthy, or for the set to.
    Wait,
    Halt(String),
    Batch(Vec<InstanceId>),
}

/// Rounded down, since each share here is a ceiling.
fn at_most(share: Option<Share>, total: usize) -> usize {
    match share.unwrap_or(FIFTH) {
        Share::Count(count) => count as usize,
        Share::BasisPoints(points) => total * usize::from(points) / 10_000,
    }
}

/// Those that an upgrade of the whole set has yet to reach, and can.
pub(super) fn outdated<'a>(
    set: &'a Set,
    hosts: &'a [Host],
) -> impl Iterator<Item = (InstanceId, &'a Instance)> + Clone {
    set.counted().filter(move |(_, it)| {
        it.version != set.spec.version && it.allows(Operation::SetWide) && it.place.is_reachable(hosts)
    })
}

pub(super) fn roll(set: &Set, hosts: &[Host]) -> Roll {
    let (rules, outdated) = (&set.spec.policy.rolling, outdated(set, hosts));
    let Some(zone) = outdated.clone().map(|(_, it)| &it.place.zone).min() else { return Roll::Finished };
    // Nothing is known of an absent node's instances, so they neither pass nor fail a gate.
    let serving = set.counted().map(|(_, it)| it);
    let serving = serving.filter(|it| it.placed && it.goal == Goal::Run && it.place.is_reachable(hosts));
    let upgraded = serving.clone().filter(|it| it.version == set.spec.version);
    let is_unhealthy = |it: &&Instance| it.health == Health::Unhealthy;

    let (failed, tried) = (upgraded.clone().filter(is_unhealthy).count(), upgraded.clone().count());
    if failed > at_most(rules.max_unhealthy, tried) {
        return Roll::Halt(format!("{failed} of the {tried} instances with the new model became unhealthy"));
    }
    if upgraded.clone().any(|it| it.health == Health::Unknown) {
        return Roll::Wait;
    }
    // Those that are unhealthy already go first, past the gate: the new model may be what mends them.
    let size = at_most(rules.batch, set.counted().count()).max(1);
    let ailing = outdated.clone().filter(|(_, it)| is_unhealthy(it));
    let ailing: Vec<InstanceId> = ailing.map(|(id, _)| id).take(size).collect();
    if !ailing.is_empty() {
        Roll::Batch(ailing)
    } else if serving.clone().filter(is_unhealthy).count() > at_most(rules.max_unhealthy, serving.count()) {
        Roll::Wait
    } else {
        Roll::Batch(outdated.filter(|(_, it)| it.place.zone == *zone).map(|(id, _)| id).take(size).collect())
    }
}
