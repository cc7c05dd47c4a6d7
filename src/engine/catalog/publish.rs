//! A hub gives each site as much of the targets, groups and schedules as that site needs, and no more.

use std::collections::{BTreeMap, BTreeSet};

use super::{Catalog, Edition, History, Inventory, Published, digest};
use crate::engine::{Known, Node};
use crate::model::definition::{Definition, Group, Kind};
use crate::model::edit::{Edit, Namespace, Part, SiteCopy, Subject, Value};
use crate::model::name::Name;
use crate::model::record::Record;
use crate::model::stream::Audience;

impl Catalog {
    pub(super) fn is_published(&self, target: &Name, site: &Name) -> bool {
        let history = self.histories.get(&Subject::definition(Namespace::Target, target));
        history.and_then(|history| history.published_at(site)).is_some_and(|copy| !copy.withdrawn)
    }

    /// The sites that have had a copy of the subject, or an edit of their own that a hub has replaced.
    fn acquainted(&self, subject: &Subject) -> impl Iterator<Item = &Name> + use<'_> {
        let copies = self.histories.get(subject).into_iter().flat_map(|history| &history.published);
        copies.map(|copy| &copy.site).chain(self.overruled.get(subject).into_iter().flat_map(BTreeMap::keys))
    }

    /// Whether the site's last copy is older than a hub's edit that has replaced the site's own.
    fn is_unaware(&self, subject: &Subject, site: &Name, last: Option<&Published>) -> bool {
        let generation = self.overruled.get(subject).and_then(|sites| sites.get(site));
        generation.copied() > last.map(|last| last.generation)
    }
}

/// Which sites need what. A site of hubs alone needs nothing, since hubs read the originals.
struct Needs<'a> {
    known: &'a Known,
    inventory: &'a Inventory,
    sites: BTreeSet<&'a Name>,
    /// Of each node that is no hub.
    site_of: BTreeMap<&'a Name, &'a Name>,
}

impl<'a> Needs<'a> {
    fn new(known: &'a Known) -> Self {
        let inventory = known.inventory();
        let seats = known.members.iter().map(|member| &member.grant.seat).filter(|seat| !seat.is_hub());
        let site_of: BTreeMap<&Name, &Name> = seats.map(|seat| (&seat.name, &seat.site)).collect();
        Self { known, inventory, sites: site_of.values().copied().collect(), site_of }
    }

    /// The sites that own it or a descendant.
    fn target(&self, name: &Name) -> BTreeSet<&'a Name> {
        let tree = self.inventory.find(name.as_str()).map_or(0..0, |index| self.inventory.tree(index));
        let stretches = self.inventory.items()[tree.start as usize..tree.end as usize]
            .chunk_by(|a, b| a.owner == b.owner);
        stretches.filter_map(|items| self.site_of.get(&items[0].owner).copied()).collect()
    }

    /// The group as each site that needs it sees it: with only the members that it knows.
    fn group(&self, name: &Name) -> BTreeMap<&'a Name, Group> {
        let Some(Definition::Group(group)) = self.known.defined(Namespace::Group, name) else {
            return BTreeMap::new();
        };
        let empty = || Group { members: Vec::new(), select: group.select.clone() };
        let mut parts: BTreeMap<_, _> =
            self.sites.iter().filter(|_| group.select.is_some()).map(|site| (*site, empty())).collect();
        for member in &group.members {
            for site in self.target(member) {
                parts.entry(site).or_insert_with(empty).members.push(member.clone());
            }
        }
        parts
    }

    /// The sites that need this subject, each with its own form of the definition if it has one.
    fn of(&self, subject: &Subject) -> BTreeMap<&'a Name, Option<Group>> {
        let mut sites = self.definition(subject.namespace, &subject.name);
        if subject.part != Part::Definition {
            // A site that no longer needs the definition may still have a run that the switch must hold.
            let (catalog, definition) =
                (&self.known.catalog, Subject::definition(subject.namespace, &subject.name));
            // What only a site has defined is not in the fleet's view, unless it is a target.
            let authors = catalog
                .sites_overriding(&definition)
                .into_iter()
                .filter(|_| subject.namespace != Namespace::Target);
            let all = sites.into_keys().chain(catalog.acquainted(&definition)).chain(authors);
            sites = all.map(|site| (site, None)).collect();
        }
        sites
    }

    fn definition(&self, namespace: Namespace, name: &Name) -> BTreeMap<&'a Name, Option<Group>> {
        let whole = |sites: BTreeSet<&'a Name>| sites.into_iter().map(|site| (site, None)).collect();
        let at = |site: Option<Name>| {
            whole(site.and_then(|site| self.sites.get(&site).copied()).into_iter().collect())
        };
        match namespace {
            Namespace::Target => whole(self.target(name)),
            Namespace::Group => {
                self.group(name).into_iter().map(|(site, group)| (site, Some(group))).collect()
            }
            Namespace::Schedule => match self.known.defined(Namespace::Schedule, name) {
                Some(Definition::Schedule(schedule)) => match (&schedule.target, &schedule.group) {
                    (Some(target), _) => whole(self.target(target)),
                    (_, Some(group)) => whole(self.group(group).into_keys().collect()),
                    (None, None) => at(schedule.service.and_then(|it| self.known.site_of_service(&it))),
                },
                Some(Definition::Resizing(resizing)) => at(self.known.site_of_set(&resizing.scaleset)),
                _ => BTreeMap::new(),
            },
            Namespace::Service | Namespace::Client | Namespace::Scaleset => {
                at(self.known.defined(namespace, name).and_then(|it| self.known.site_of(&it)))
            }
            Namespace::Work | Namespace::Artifact => BTreeMap::new(),
        }
    }

    /// The edition that a site's copy follows. A target is as its own site has it, except to that site.
    fn original<'h>(&self, subject: &Subject, history: &'h History, site: &Name) -> Option<&'h Edition> {
        let item =
            self.inventory.named(subject.name.as_str()).filter(|_| subject.namespace == Namespace::Target);
        let home =
            item.and_then(|item| self.known.scope_of(&item.owner)).filter(|home| home.site() != Some(site));
        history.seen_from(&home.unwrap_or(self.known.me.seat.scope()))
    }
}

impl Node {
    /// Runs when the originals or the members change, and never because of another hub's copies, so two hubs
    /// that know different things do not overwrite each other for ever.
    pub(in crate::engine) fn publish(&mut self) {
        if !self.publish_due
            || !self.known.me.seat.is_hub()
            || !self.known.streams.all_cleared(Audience::Hubs)
        {
            return;
        }
        self.publish_due = false;
        let needs = Needs::new(&self.known);
        // There may be very many targets, of which one has been edited.
        let changed = needs.inventory.take_changed();
        let may_be_due = |subject: &Subject| {
            (subject.namespace, &subject.part) != (Namespace::Target, &Part::Definition)
                || changed.as_ref().is_none_or(|changed| changed.contains(&subject.name))
        };
        let mut blobs = Vec::new();
        let mut copies: BTreeMap<Name, Vec<SiteCopy>> = BTreeMap::new();
        let namespaces = [Namespace::Target, Namespace::Group, Namespace::Schedule];
        for (subject, history) in namespaces
            .into_iter()
            .chain(Namespace::STANDING)
            .flat_map(|namespace| self.known.catalog.within(namespace))
            .filter(|(subject, _)| may_be_due(subject))
        {
            let mut needed = needs.of(subject);
            let sites: BTreeSet<&Name> =
                needed.keys().copied().chain(self.known.catalog.acquainted(subject)).collect();
            for site in sites {
                let Some(original) = needs.original(subject, history, site) else { continue };
                let value = match needed.remove(site) {
                    None => Value::Absent,
                    Some(None) => original.value.clone(),
                    Some(Some(group)) => {
                        let body = crate::engine::payload(Definition::Group(group).to_bytes(), &mut blobs);
                        Value::Defined { kind: Kind::Group, body }
                    }
                };
                let last = history.published_at(site);
                // A site that does not need a definition hears of no later version, unless that ends its own.
                let needless = value == Value::Absent && !self.known.catalog.is_unaware(subject, site, last);
                let current = last.map_or(needless, |last| {
                    last.digest == digest(&original.version, &value)
                        || last.generation > original.version.generation
                        || (last.withdrawn && needless)
                });
                if !current {
                    let revision = last.map_or(0, |last| last.revision).saturating_add(1);
                    let edit = Edit { subject: subject.clone(), version: original.version.clone(), value };
                    copies.entry(site.clone()).or_default().push(SiteCopy { revision, edit });
                }
            }
        }
        for bytes in blobs {
            self.store(bytes);
        }
        for (site, copies) in copies {
            for copy in copies {
                self.write(Audience::Orders(site.clone()), Record::SiteCopy(copy));
            }
        }
    }
}
