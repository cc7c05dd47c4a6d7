//! Where new instances go: the emptiest zone, and the emptiest node in it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Set;
use crate::model::name::Name;

/// A node of the site that may run instances.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    pub name: Name,
    /// Absent: it hosts any zone.
    pub zone: Option<String>,
    pub present: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub zone: Option<String>,
    /// Its fault domain. A provider's instance has none.
    pub node: Option<Name>,
}

impl Place {
    pub fn is_reachable(&self, hosts: &[Host]) -> bool {
        self.node.as_ref().is_none_or(|node| hosts.iter().any(|host| host.present && host.name == *node))
    }
}

pub(super) struct Placer<'a> {
    provided: bool,
    hosts: Vec<&'a Host>,
    zones: Vec<Option<&'a str>>,
    in_zone: BTreeMap<Option<&'a str>, usize>,
    in_domain: BTreeMap<(Option<&'a str>, &'a Name), usize>,
    on_node: BTreeMap<&'a Name, usize>,
}

impl<'a> Placer<'a> {
    pub fn new(set: &'a Set, hosts: &'a [Host]) -> Self {
        let mut zones: Vec<_> = set.spec.policy.zones.iter().map(|zone| Some(zone.as_str())).collect();
        if zones.is_empty() {
            // A set that names none has the site's, if every node has one.
            let of_site: BTreeSet<_> = hosts.iter().map(|host| host.zone.as_deref()).collect();
            let zoned = !set.spec.provided && !of_site.contains(&None);
            zones = if zoned { of_site.into_iter().collect() } else { vec![None] };
        }
        let (in_zone, in_domain, on_node) = Default::default();
        let hosts = hosts.iter().filter(|host| host.present).collect();
        let mut placer = Self { provided: set.spec.provided, hosts, zones, in_zone, in_domain, on_node };
        set.counted().for_each(|(_, it)| placer.count(it.place.zone.as_deref(), it.place.node.as_ref()));
        placer
    }

    fn count(&mut self, zone: Option<&'a str>, node: Option<&'a Name>) {
        *self.in_zone.entry(zone).or_default() += 1;
        if let Some(node) = node {
            *self.in_domain.entry((zone, node)).or_default() += 1;
            *self.on_node.entry(node).or_default() += 1;
        }
    }

    /// Takes out of the count an instance that is about to be replaced.
    pub fn vacate(&mut self, place: &'a Place) {
        let (zone, less) = (place.zone.as_deref(), |count: &mut usize| *count = count.saturating_sub(1));
        self.in_zone.entry(zone).and_modify(less);
        if let Some(node) = &place.node {
            self.in_domain.entry((zone, node)).and_modify(less);
            self.on_node.entry(node).and_modify(less);
        }
    }

    fn host(&self, zone: Option<&'a str>) -> Option<&'a Name> {
        let serves = |host: &&&Host| zone.is_none() || host.zone.is_none() || host.zone.as_deref() == zone;
        let names = self.hosts.iter().filter(serves).map(|host| &host.name);
        names.min_by_key(|name| {
            (self.on_node.get(name).unwrap_or(&0), self.in_domain.get(&(zone, *name)), *name)
        })
    }

    /// `None` if no node that is present hosts the zone.
    pub fn within(&mut self, zone: Option<&'a str>) -> Option<Place> {
        let node = if self.provided { None } else { Some(self.host(zone)?) };
        self.count(zone, node);
        Some(Place { zone: zone.map(str::to_owned), node: node.cloned() })
    }

    pub fn anywhere(&mut self) -> Option<Place> {
        let hosted = self.zones.iter().filter(|zone| self.provided || self.host(**zone).is_some());
        let zone = *hosted.min_by_key(|zone| self.in_zone.get(zone).unwrap_or(&0))?;
        self.within(zone)
    }

    /// For a replacement: in the same zone if that can be.
    pub fn instead_of(&mut self, place: &'a Place) -> Option<Place> {
        self.vacate(place);
        self.within(place.zone.as_deref()).or_else(|| self.anywhere())
    }
}
