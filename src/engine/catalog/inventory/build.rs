//! Makes the inventory from all definitions of targets.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;

use super::{Inventory, Item, NODE_TYPE};
use crate::engine::Known;
use crate::engine::catalog::{Edition, History};
use crate::model::definition::{Definition, Target};
use crate::model::edit::Namespace;
use crate::model::grant::Scope;
use crate::model::limits::TARGET_DEPTH;
use crate::model::name::Name;
use crate::model::plan::Properties;

const VALUES_REMEMBERED: usize = 2048;

/// A target before it has its place in a tree.
struct Draft<'a> {
    name: &'a Name,
    kind: Arc<str>,
    parent: Option<Name>,
    node: Option<Name>,
    properties: Properties,
    scope: &'a Scope,
}

/// The latest value for each checksum, so that one that recurs takes memory once.
struct Recent<T>(Vec<Option<T>>);

impl<T: Clone + Eq + Hash> Recent<T> {
    fn new(slots: usize) -> Self {
        Self(vec![None; slots])
    }

    fn share(&mut self, value: T) -> T {
        let (mut checksum, slots) = (crc32fast::Hasher::new(), self.0.len());
        value.hash(&mut checksum);
        let slot = &mut self.0[checksum.finalize() as usize % slots];
        slot.take_if(|held| *held != value);
        slot.get_or_insert(value).clone()
    }
}

pub(super) fn target(known: &Known, edition: &Edition) -> Option<Target> {
    if let Definition::Target(target) = known.definition(edition.definition()?.1)? {
        Some(target)
    } else {
        None
    }
}

/// Whether a definition from this scope counts for a target of that owner, at that depth from 1.
pub(super) fn may_stand(known: &Known, scope: &Scope, owner: &Name, depth: usize) -> bool {
    depth <= TARGET_DEPTH
        && (*scope == Scope::Fleet || known.scope_of(owner).is_none_or(|it| scope.covers(&it)))
}

pub(super) fn is_edited_at_a_site(history: &History) -> bool {
    history.editions.iter().any(|edition| edition.scope != Scope::Fleet)
}

impl Inventory {
    pub(super) fn new(known: &Known) -> Self {
        let (viewpoint, mut histories) =
            (known.me.seat.scope(), known.catalog.definitions(Namespace::Target));
        let own = Self::build(known, |_, history| history.seen_from(&viewpoint));
        if viewpoint != Scope::Fleet || !histories.any(|(_, history)| is_edited_at_a_site(history)) {
            return own;
        }
        // A hub sees each target as the site that owns it does.
        let merged = Self::build(known, |name, history| match own.named(name.as_str()) {
            Some(item) => history.seen_from(&known.scope_of(&item.owner).unwrap_or(Scope::Fleet)),
            None => history.winner(|_| true),
        });
        Self { is_plain: false, ..merged }
    }

    fn build<'a>(known: &'a Known, choose: impl Fn(&Name, &'a History) -> Option<&'a Edition>) -> Self {
        let aliases = known.members.aliases();
        let (names, instances): (Vec<Name>, Vec<Target>) = known.instance_targets().into_iter().unzip();
        let instances = names.iter().zip(instances).map(|(name, target)| (name, target, &Scope::Fleet));
        let nodes = known.members.iter().map(|member| &member.grant.seat.name).map(|name| {
            let target = Target { kind: NODE_TYPE.to_owned(), node: Some(name.clone()), ..Target::default() };
            (name, target, &Scope::Fleet)
        });
        // A replaced node's definition comes first, so that its heir's own takes its place.
        let histories = || known.catalog.definitions(Namespace::Target);
        let inherited =
            histories().take_while(|_| !aliases.is_empty()).filter(|it| aliases.contains_key(it.0));
        let defined = inherited.chain(histories().filter(|it| !aliases.contains_key(it.0))).filter_map(
            |(name, history)| {
                let edition = choose(name, history)?;
                Some((aliases.get(name).unwrap_or(name), target(known, edition)?, &edition.scope))
            },
        );
        let slots = histories().take(VALUES_REMEMBERED).count().max(1);
        let inventory = Self::plant(known, &drafts(instances.chain(nodes).chain(defined), &aliases, slots));
        Self { aliases, ..inventory }
    }

    /// The drafts are in the order of their names.
    fn plant(known: &Known, drafts: &[Draft<'_>]) -> Self {
        // A site may hang a target only under one that it knows, or a run would bring it others' properties.
        let may_adopt = |child: &Draft<'_>, parent: &Draft<'_>| match child.scope {
            Scope::Site(site) if known.me.seat.is_hub() => {
                parent.scope == child.scope
                    || known.scope_of(parent.name).as_ref() == Some(child.scope)
                    || known.catalog.is_published(parent.name, site)
            }
            _ => true,
        };
        // Each draft's first child and next sibling. The roots are the children of one more.
        let (mut first, mut next) = (vec![None; drafts.len() + 1], vec![None; drafts.len()]);
        let (mut parents, mut is_plain) = (BTreeMap::new(), true);
        for (at, draft) in drafts.iter().enumerate().rev() {
            let find = |name| {
                *parents.entry(name).or_insert_with(|| drafts.binary_search_by_key(&name, |it| it.name).ok())
            };
            let parent =
                draft.parent.as_ref().and_then(find).filter(|parent| may_adopt(draft, &drafts[*parent]));
            is_plain &= parent.is_some() == draft.parent.is_some();
            next[at] = first[parent.unwrap_or(drafts.len())].replace(at as u32);
        }

        let (mut items, mut places) = (Vec::<Item>::with_capacity(drafts.len()), vec![None; drafts.len()]);
        let mut path = vec![(None::<u32>, first[drafts.len()])];
        while let Some((parent, sibling)) = path.last_mut() {
            let (parent, count) = (*parent, items.len() as u32);
            let Some(at) = sibling.map(|at| at as usize) else {
                parent.into_iter().for_each(|parent| items[parent as usize].end = count);
                path.pop();
                continue;
            };
            *sibling = next[at];
            let Draft { name, kind, node, properties, scope, .. } = &drafts[at];
            let owner = node.as_ref().or(parent.map(|parent| &items[parent as usize].owner));
            if let Some(owner) = owner.filter(|owner| may_stand(known, scope, owner, path.len())).cloned() {
                let (name, kind, properties) = (Name::clone(name), Arc::clone(kind), properties.clone());
                items.push(Item { name, kind, parent, owner, properties, end: count + 1 });
                places[at] = Some(count);
                path.push((Some(count), first[at]));
            }
        }
        let by_name = places.into_iter().flatten().collect();
        Self { is_plain: is_plain && items.len() == drafts.len(), items, by_name, ..Self::default() }
    }
}

/// In the order of their names. Of several with one name, the last counts.
fn drafts<'a>(
    targets: impl Iterator<Item = (&'a Name, Target, &'a Scope)>,
    aliases: &BTreeMap<Name, Name>,
    slots: usize,
) -> Vec<Draft<'a>> {
    let (mut kinds, mut names, mut all_properties) =
        (Recent::new(slots), Recent::new(slots), Recent::new(slots));
    let draft = |(name, Target { kind, parent, node, properties }, scope)| {
        let present =
            |name: Option<Name>| name.map(|name| names.share(aliases.get(&name).cloned().unwrap_or(name)));
        let [parent, node] = [parent, node].map(present);
        let (kind, properties) =
            (kinds.share(Arc::from(kind)), all_properties.share(Properties::from(&properties)));
        Draft { name, kind, parent, node, properties, scope }
    };
    let mut drafts: Vec<Draft<'a>> = targets.map(draft).collect();
    drafts.sort_by_key(|draft| draft.name);
    drafts.reverse();
    drafts.dedup_by_key(|draft| draft.name);
    drafts.reverse();
    drafts
}
