//! Scale sets as the records see them: what a site is to run, what it has reported, and the orders on their way to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::autoscale::Timetable;
use super::view::{InstanceView, SetView};
use super::{Place, Set, Spec};
use crate::engine::{Known, Node, Refusal};
use crate::model::artifact::Label;
use crate::model::calendar::{TIMEZONE_PROPERTY, time_zone};
use crate::model::definition::{Definition, Kind, Target, Values};
use crate::model::edit::{Namespace, Subject};
use crate::model::grant::{Role, Scope};
use crate::model::id::{Hash, PublicKey};
use crate::model::job::JobId;
use crate::model::limits::{RECORD_BYTES, SET_ORDER_BYTES};
use crate::model::name::Name;
use crate::model::record::Record;
use crate::model::scaleset::{
    INSTANCE_TYPE, InstanceId, Own, RemoteOrder, ScaleSet, SetOrder, instance_name,
};
use crate::model::site::{Fence, Topic};
use crate::model::stream::Audience;
use crate::model::time::WallTime;

/// A set is reported in this many parts, so that each fits a record and a change costs the uplink little.
const SHARDS: u64 = 128;

#[derive(Clone, Debug, PartialEq)]
pub struct Declared {
    pub generation: u64,
    /// Absent: it was deleted, or has moved to another site.
    pub set: Option<(Arc<ScaleSet>, Spec)>,
}

/// All that a node's keepers of scale sets need to know of the records.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Duties {
    /// Only those that have arrived with their files.
    pub declared: BTreeMap<Name, Declared>,
    /// By set, and then by schedule.
    pub timetables: BTreeMap<Name, BTreeMap<Name, Timetable>>,
    /// Each author's in order.
    pub orders: Vec<(PublicKey, RemoteOrder)>,
    /// The instances on which this node runs an assignment.
    pub busy: BTreeSet<(Name, InstanceId)>,
    /// The site's nodes that may run instances, each with whether it is a hub.
    pub hosts: BTreeMap<Name, bool>,
    /// While the wall clock is before this, it is known to be wrong.
    pub clock_right_from: WallTime,
}

impl Duties {
    pub fn has_any(&self) -> bool {
        self.declared.values().any(|it| it.set.is_some())
    }
}

/// What each site has reported, and has yet to.
#[derive(Default, Serialize, Deserialize)]
pub struct Ledger {
    /// By site and set.
    rosters: BTreeMap<(Name, Name), Roster>,
    /// By site and author.
    orders: BTreeMap<(Name, PublicKey), Pending>,
}

/// As much of a set's bulletins as makes its instances targets.
#[derive(Default, Serialize, Deserialize)]
struct Roster {
    controller: Option<Name>,
    shards: BTreeMap<u64, Vec<(InstanceId, Place)>>,
}

#[derive(Default, Serialize, Deserialize)]
struct Pending {
    applied: u64,
    orders: BTreeMap<u64, RemoteOrder>,
}

fn json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("views have only text keys")
}

impl Ledger {
    /// Whether the targets have changed.
    pub(in crate::engine) fn fold_bulletin(&mut self, site: &Name, topic: &Topic, json: &[u8]) -> bool {
        match topic {
            Topic::Set(set) => {
                let view = serde_json::from_slice::<SetView>(json).ok();
                let roster = self.rosters.entry((site.clone(), set.clone())).or_default();
                let before = std::mem::replace(&mut roster.controller, view.and_then(|it| it.controller));
                before != roster.controller
            }
            Topic::Instances(set, shard) => {
                let views = serde_json::from_slice::<Vec<InstanceView>>(json).unwrap_or_default();
                let places: Vec<_> =
                    views.into_iter().map(|it| (it.id, Place { zone: it.zone, node: it.node })).collect();
                let shards = &mut self.rosters.entry((site.clone(), set.clone())).or_default().shards;
                let before = match places.is_empty() {
                    true => shards.remove(shard),
                    false => shards.insert(*shard, places.clone()),
                };
                before.unwrap_or_default() != places
            }
            Topic::Watermarks => {
                for (author, serial) in
                    serde_json::from_slice::<BTreeMap<PublicKey, u64>>(json).unwrap_or_default()
                {
                    let pending = self.orders.entry((site.clone(), author)).or_default();
                    pending.applied = pending.applied.max(serial);
                    pending.orders.retain(|other, _| *other > serial);
                }
                false
            }
            _ => false,
        }
    }

    pub(in crate::engine) fn fold_order(&mut self, site: &Name, author: PublicKey, order: RemoteOrder) {
        let pending = self.orders.entry((site.clone(), author)).or_default();
        if order.serial > pending.applied {
            pending.orders.insert(order.serial, order);
        }
    }

    pub(in crate::engine) fn awaits(&self, site: &Name, author: PublicKey, serial: u64) -> bool {
        self.orders.get(&(site.clone(), author)).is_some_and(|it| it.orders.contains_key(&serial))
    }

    pub(in crate::engine) fn orders_for(
        &self,
        site: &Name,
    ) -> impl Iterator<Item = (PublicKey, &RemoteOrder)> {
        let of_site =
            self.orders.range((site.clone(), PublicKey::LOWEST)..=(site.clone(), PublicKey::HIGHEST));
        of_site.flat_map(|((_, author), pending)| pending.orders.values().map(|order| (*author, order)))
    }

    /// The parts of the set's report that list any instance.
    fn shards(&self, site: &Name, set: &Name) -> impl Iterator<Item = u64> + use<'_> {
        self.rosters.get(&(site.clone(), set.clone())).into_iter().flat_map(|it| it.shards.keys().copied())
    }

    /// Each as its site and its name. Some may have been deleted.
    fn sets(&self) -> impl Iterator<Item = &(Name, Name)> {
        self.rosters.keys()
    }
}

impl Known {
    pub fn site_of_set(&self, name: &Name) -> Option<Name> {
        self.site_of(&self.defined(Namespace::Scaleset, name)?)
    }

    /// The version that `latest` stands for now. Any other must exist.
    pub fn pinned(&self, label: &Label) -> Result<Label, Refusal> {
        let scope = self.me.seat.scope();
        let artifact = self.artifact(label, &scope)?;
        let found =
            self.labelled(&scope).find(|(other, it, _)| *it == artifact && other.name() == label.name());
        Ok(found.filter(|_| label.is_latest()).map_or_else(|| label.clone(), |(label, ..)| label))
    }

    /// An edge may name a member's image, so a hub takes none that only an edge has pushed.
    pub fn trusted_content(&self, label: &Label) -> Option<Hash> {
        match self.defined(Namespace::Artifact, label.whole())? {
            Definition::Artifact(artifact) => Some(artifact.content),
            _ => None,
        }
    }

    /// A site speaks only for its own nodes, and never for a set that is defined to be at another.
    pub(in crate::engine) fn instance_targets(&self) -> Vec<(Name, Target)> {
        let mut targets = Vec::new();
        for ((site, set), roster) in &self.sets.rosters {
            if roster.shards.is_empty() || self.site_of_set(set).is_some_and(|home| home != *site) {
                continue;
            }
            for (id, Place { zone, node }) in roster.shards.values().flatten() {
                let is_there = |node: &&Name| {
                    self.members.named(node.as_str()).is_some_and(|it| it.grant.seat.site == *site)
                };
                let Some(node) = node.as_ref().or(roster.controller.as_ref()).filter(is_there) else {
                    continue;
                };
                let properties = [("scaleset", Some(set.to_string())), ("zone", zone.clone())];
                let properties = properties
                    .into_iter()
                    .filter_map(|(key, value)| Some((key.to_owned(), value?)))
                    .collect();
                let target = Target {
                    kind: INSTANCE_TYPE.to_owned(),
                    parent: None,
                    node: Some(node.clone()),
                    properties,
                };
                targets.extend(instance_name(set, *id).parse().ok().map(|name| (name, target)));
            }
        }
        targets
    }
}

impl Node {
    pub(in crate::engine) fn set_duties(&self) -> Duties {
        let (known, me) = (&self.known, &self.known.me.seat);
        let (scope, mut duties) = (me.scope(), Duties::default());
        for (name, edition) in known.catalog.editions(Namespace::Scaleset, &scope) {
            let set = match edition.definition().map(|(_, body)| known.definition(body)) {
                Some(Some(Definition::Scaleset(set))) if set.site.as_ref() == Some(&me.site) => {
                    if !set.jobs().flat_map(|job| &job.files).all(|file| known.blobs.holds(&file.content)) {
                        continue;
                    }
                    let spec = Spec { edges_only: edition.scope != Scope::Fleet, ..Spec::from(&*set) };
                    Some((Arc::from(set), spec))
                }
                Some(None) => continue,
                _ => None,
            };
            duties.declared.insert(name.clone(), Declared { generation: edition.version.generation, set });
        }
        // After a floor, an older order may be written again behind a newer one.
        if known.streams.of(Audience::Orders(me.site.clone())).all(|(_, stream)| stream.is_whole()) {
            duties.orders =
                known.sets.orders_for(&me.site).map(|(author, it)| (author, it.clone())).collect();
        }
        let seats =
            known.site_mates(&me.site).map(|it| &it.grant.seat).filter(|seat| seat.role != Role::Witness);
        duties.hosts = seats.map(|seat| (seat.name.clone(), seat.is_hub())).collect();
        if !duties.has_any() {
            return duties;
        }
        for (name, _) in known.catalog.list(Namespace::Schedule, &scope) {
            if let Some(Definition::Resizing(resizing)) = known.defined(Namespace::Schedule, name) {
                let zone = known
                    .node_property(&me.name, TIMEZONE_PROPERTY)
                    .and_then(time_zone)
                    .unwrap_or(TimeZone::UTC);
                let active = known.catalog.is_active(|| Subject::active(Namespace::Schedule, name), &scope);
                let of_set = duties.timetables.entry(resizing.scaleset.clone()).or_default();
                of_set.insert(name.clone(), Timetable { resizing, zone, active });
            }
        }
        if known.clock.is_wrong(known.now) {
            duties.clock_right_from = known.clock.right_from();
        }
        duties.busy = self.supervision.job_ids().filter_map(|job| self.instance_under(job)).collect();
        duties
    }

    /// The instance that is the job's target.
    pub(in crate::engine) fn instance_under(&self, job: JobId) -> Option<(Name, InstanceId)> {
        let plan = &self.live(job.run)?.0.plan;
        let target =
            Some(plan.target_of(plan.index_of(job.ordinal)?)).filter(|it| &*it.kind == INSTANCE_TYPE)?;
        let (set, id) = target.name.as_str().rsplit_once('-')?;
        Some((set.parse().ok()?, id.parse().ok()?))
    }

    /// As its site last reported it.
    pub fn reported_set(&self, site: &Name, name: &Name) -> Option<SetView> {
        let view: SetView = self.site.bulletin(site, Topic::Set(name.clone()))?;
        let shard =
            |shard| self.site.bulletin::<Vec<InstanceView>>(site, Topic::Instances(name.clone(), shard));
        let mut instances: Vec<_> = self.known.sets.shards(site, name).filter_map(shard).flatten().collect();
        instances.sort_by_key(|it| it.id);
        Some(SetView { name: name.clone(), site: site.clone(), reported: true, instances, ..view })
    }

    /// One whose site has yet to report it.
    pub fn unreported_set(&self, name: &Name) -> Option<SetView> {
        let Definition::Scaleset(defined) = self.known.defined(Namespace::Scaleset, name)? else {
            return None;
        };
        let spec = Spec::from(&*defined);
        let set = Set { capacity: spec.clamp(spec.policy.capacity), spec, ..Set::default() };
        Some(SetView { reported: true, ..SetView::new(name, defined.site.as_ref()?, &set, &[], None) })
    }

    /// Those that are defined or were ever reported.
    pub fn set_names(&self) -> BTreeSet<Name> {
        let scope = self.known.me.seat.scope();
        let defined = self.known.catalog.list(Namespace::Scaleset, &scope).map(|(name, _)| name);
        defined.chain(self.known.sets.sets().map(|(_, name)| name)).cloned().collect()
    }

    /// Of its definition, unless it has none.
    pub fn generation_of_set(&self, name: &Name) -> Option<u64> {
        let edition = self
            .known
            .catalog
            .current(&Subject::definition(Namespace::Scaleset, name), &self.known.me.seat.scope())?;
        edition.definition().map(|_| edition.version.generation)
    }

    /// From the group's leader: every set of its site.
    pub fn handle_sets_report(
        &mut self,
        position: Fence,
        views: Vec<SetView>,
        watermarks: &BTreeMap<PublicKey, u64>,
    ) {
        let site = self.known.me.seat.site.clone();
        let known =
            self.known.sets.sets().filter(|(of, _)| *of == site).map(|(_, name)| (name.clone(), None));
        let sets: BTreeMap<_, _> =
            known.chain(views.into_iter().map(|view| (view.name.clone(), Some(view)))).collect();
        for (name, mut view) in sets {
            let mut shards: BTreeMap<_, _> =
                self.known.sets.shards(&site, &name).map(|shard| (shard, Vec::new())).collect();
            for instance in view.iter_mut().flat_map(|view| std::mem::take(&mut view.instances)) {
                // They may be long.
                shards
                    .entry(instance.id % SHARDS)
                    .or_default()
                    .push(InstanceView { params: Values::new(), ..instance });
            }
            self.handle_bulletin(Topic::Set(name.clone()), position, json(&view));
            for (shard, mut instances) in shards {
                while json(&instances).len() > RECORD_BYTES / 2 {
                    instances.pop();
                }
                self.handle_bulletin(Topic::Instances(name.clone(), shard), position, json(&instances));
            }
        }
        if !watermarks.is_empty() {
            self.handle_bulletin(Topic::Watermarks, position, json(watermarks));
        }
    }

    /// Where the set of this name is: by its definition or, if only a site has defined it, by that site's word.
    pub fn home_of_set(&self, name: &Name) -> Result<Name, Refusal> {
        if let Some(site) = self.known.site_of_set(name) {
            return Ok(site);
        }
        let reported = self
            .known
            .sets
            .sets()
            .filter(|(site, set)| set == name && self.reported_set(site, set).is_some());
        match reported.map(|(site, _)| site).collect::<Vec<_>>().as_slice() {
            [] => Err(self.known.unknown(Kind::Scaleset, name)),
            [site] => Ok((*site).clone()),
            _ => Err(Refusal::new(format!("several sites have defined a scale set named `{name}`"))
                .hint("do this at one of them")),
        }
    }

    /// Checks what can be checked from the definition, and pins a member's image.
    pub fn prepare_set_order(&self, name: &Name, mut order: SetOrder) -> Result<SetOrder, Refusal> {
        self.known.commands()?;
        if let Some(Definition::Scaleset(set)) = self.known.defined(Namespace::Scaleset, name) {
            Spec::from(&*set).check(&order)?;
        }
        if let SetOrder::Add { own: Own { image: Some(image), .. }, .. } = &mut order {
            *image = self.known.pinned(image)?;
        }
        if json(&order).len() > SET_ORDER_BYTES {
            let refusal = Refusal::new(format!("this order takes more than {SET_ORDER_BYTES} bytes"));
            return Err(refusal.hint("put long values in the image, or name fewer instances"));
        }
        Ok(order)
    }

    /// For a set at another site.
    pub fn handle_set_order(&mut self, site: Name, set: Name, order: SetOrder) {
        let known = &self.known;
        let pending = known.sets.orders.get(&(site.clone(), known.me.key));
        let last = pending.map_or(0, |it| it.orders.keys().next_back().copied().unwrap_or(it.applied));
        // With the time, a hub that was restored from a backup does not use a serial again.
        let serial = last.saturating_add(1).max(known.now.wall.0);
        let edition = known
            .catalog
            .current(&Subject::definition(Namespace::Scaleset, &set), &Scope::Site(site.clone()));
        let generation = edition.map_or(0, |it| it.version.generation);
        self.write(
            Audience::Orders(site),
            Record::SetOrder(Box::new(RemoteOrder { serial, set, generation, order })),
        );
    }
}
