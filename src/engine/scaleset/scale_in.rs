//! Which instances go when a set is too large.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::{Operation, Set};
use crate::model::name::Name;
use crate::model::scaleset::{InstanceId, ScaleIn};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Choice {
    pub id: InstanceId,
    /// How many its zone and its fault domain had when it was chosen, protected ones too.
    pub in_zone: usize,
    pub in_domain: usize,
}

/// The instances that share a zone and a node.
#[derive(Default)]
struct Domain {
    zone: usize,
    size: usize,
    /// Oldest first.
    removable: VecDeque<InstanceId>,
}

/// The instances to remove, in order, to come as near to `capacity` as protection allows.
pub fn choose(set: &Set, capacity: u32) -> Vec<Choice> {
    let mut domains: BTreeMap<(Option<&str>, Option<&Name>), Domain> = BTreeMap::new();
    for (id, instance) in set.counted() {
        let domain =
            domains.entry((instance.place.zone.as_deref(), instance.place.node.as_ref())).or_default();
        domain.size += 1;
        domain.removable.extend(instance.allows(Operation::Eviction).then_some(id));
    }
    let mut zones: Vec<(Option<&str>, usize)> = Vec::new();
    for ((zone, _), domain) in &mut domains {
        match zones.last_mut() {
            Some((last, size)) if last == zone => *size += domain.size,
            _ => zones.push((*zone, domain.size)),
        }
        domain.zone = zones.len() - 1;
    }
    let surplus = zones.iter().map(|(_, size)| size).sum::<usize>().saturating_sub(capacity as usize);
    let (policy, mut domains) = (set.spec.policy.scale_in, Vec::from_iter(domains.into_values()));

    let next = || {
        let ranked = domains.iter_mut().filter_map(|domain| {
            let (oldest, newest) = (*domain.removable.front()?, *domain.removable.back()?);
            let by_policy = match policy {
                ScaleIn::Default => (domain.size, newest),
                ScaleIn::Newest => (0, newest),
                ScaleIn::Oldest => (0, InstanceId::MAX - oldest),
            };
            let (zone, size) = zones[domain.zone];
            Some(((zone.is_none(), size, by_policy), domain))
        });
        let ((_, in_zone, _), domain) = ranked.max_by_key(|(rank, _)| *rank)?;
        let id = match policy {
            ScaleIn::Oldest => domain.removable.pop_front(),
            ScaleIn::Default | ScaleIn::Newest => domain.removable.pop_back(),
        }?;
        let choice = Choice { id, in_zone, in_domain: domain.size };
        domain.size -= 1;
        zones[domain.zone].1 -= 1;
        Some(choice)
    };
    std::iter::from_fn(next).take(surplus).collect()
}

impl Choice {
    pub fn reason(&self, set: &Set) -> String {
        let Some(place) = set.instances.get(&self.id).map(|it| &it.place) else { return String::new() };
        let which = match (set.spec.policy.scale_in, &place.node) {
            (ScaleIn::Oldest, _) => "the oldest".to_owned(),
            (ScaleIn::Newest, _) => "the newest".to_owned(),
            (ScaleIn::Default, None) => "the highest id".to_owned(),
            (ScaleIn::Default, Some(node)) => {
                format!("the highest id on the fullest node ({node}, with {})", self.in_domain)
            }
        };
        match &place.zone {
            Some(zone) => format!("{which} in the fullest zones (zone {zone} has {})", self.in_zone),
            None => format!("{which} of those without a zone"),
        }
    }
}
