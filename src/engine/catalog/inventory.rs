//! The trees of targets as one node sees them. It is derived from the catalog and the members, and never saved.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use super::{Edition, History};
use crate::engine::Known;
use crate::model::definition::{Definition, Group, Selector, Target};
use crate::model::edit::Namespace;
use crate::model::grant::Scope;
use crate::model::limits::TARGET_DEPTH;
use crate::model::name::Name;
use crate::model::plan::{PlannedTarget, Properties};

/// The type of the target that every node is.
pub const NODE_TYPE: &str = "node";

#[derive(Clone, Debug)]
pub struct Item {
    pub name: Name,
    pub kind: Arc<str>,
    pub parent: Option<u32>,
    /// Its own or its nearest ancestor's `node`.
    pub owner: Name,
    pub properties: Properties,
    /// One past its last descendant.
    end: u32,
}

/// Targets in depth-first order, so each tree is one range.
#[derive(Default)]
pub struct Inventory {
    items: Vec<Item>,
    /// Indices in the order of their names.
    by_name: Vec<u32>,
    /// Wherever a replaced node's name stands, it means the node in its place.
    aliases: BTreeMap<Name, Name>,
}

/// A target before it has its place in a tree.
struct Draft<'a> {
    kind: Arc<str>,
    parent: Option<Name>,
    node: Option<Name>,
    properties: Properties,
    scope: &'a Scope,
}

/// Equal values take memory once.
fn shared<T: Clone + Ord>(known: &mut BTreeSet<T>, value: T) -> T {
    known.get(&value).cloned().unwrap_or_else(|| {
        known.insert(value.clone());
        value
    })
}

impl Inventory {
    pub(in crate::engine) fn new(known: &Known) -> Self {
        let viewpoint = known.me.seat.scope();
        let own = Self::build(known, |_, history| history.seen_from(&viewpoint));
        let edited_at_a_site =
            |(_, history): (_, &History)| history.editions.iter().any(|it| it.scope != Scope::Fleet);
        if viewpoint != Scope::Fleet || !known.catalog.definitions(Namespace::Target).any(edited_at_a_site) {
            return own;
        }
        // A hub sees each target as the site that owns it does.
        Self::build(known, |name, history| match own.find(name.as_str()) {
            Some(index) => history.seen_from(&known.scope_of(&own.get(index).owner).unwrap_or(Scope::Fleet)),
            None => history.winner(|_| true),
        })
    }

    fn build<'a>(known: &'a Known, choose: impl Fn(&Name, &'a History) -> Option<&'a Edition>) -> Self {
        let (mut kinds, mut named, mut all_properties) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        let aliases = known.members.aliases();
        let present = |name: Name| aliases.get(&name).cloned().unwrap_or(name);
        let mut draft = |Target { kind, parent, node, properties }, scope| {
            let (parent, node) = (parent.map(present), node.map(present));
            let [parent, node] = [parent, node].map(|name| name.map(|name| shared(&mut named, name)));
            Draft {
                kind: shared(&mut kinds, Arc::from(kind)),
                parent,
                node,
                properties: shared(&mut all_properties, Properties::from(&properties)),
                scope,
            }
        };
        let (names, instances): (Vec<Name>, Vec<Target>) = known.instance_targets().into_iter().unzip();
        let instances = instances.into_iter().map(|target| draft(target, &Scope::Fleet));
        let mut drafts: BTreeMap<&Name, Draft<'_>> = names.iter().zip(instances).collect();
        for name in known.members.iter().map(|member| &member.grant.seat.name) {
            let target = Target { kind: NODE_TYPE.to_owned(), node: Some(name.clone()), ..Target::default() };
            drafts.insert(name, draft(target, &Scope::Fleet));
        }
        // A replaced node's definition comes first, so that its heir's own takes its place.
        let definitions = || known.catalog.definitions(Namespace::Target);
        let inherited =
            definitions().take_while(|_| !aliases.is_empty()).filter(|it| aliases.contains_key(it.0));
        for (name, history) in inherited.chain(definitions().filter(|it| !aliases.contains_key(it.0))) {
            let Some(edition) = choose(name, history) else { continue };
            if let Some(Definition::Target(target)) =
                edition.definition().and_then(|(_, body)| known.definition(body))
            {
                drafts.insert(aliases.get(name).unwrap_or(name), draft(target, &edition.scope));
            }
        }
        // A site may hang a target only under one that it knows, or a run would bring it others' properties.
        let may_adopt = |child: &Draft<'_>, parent: &Name| match child.scope {
            Scope::Site(site) if known.me.seat.is_hub() => {
                drafts.get(parent).is_some_and(|parent| parent.scope == child.scope)
                    || known.scope_of(parent).as_ref() == Some(child.scope)
                    || known.catalog.is_published(parent, site)
            }
            _ => true,
        };
        let mut children: BTreeMap<Option<&Name>, Vec<(&Name, &Draft<'_>)>> = BTreeMap::new();
        for (name, draft) in &drafts {
            let parent = draft
                .parent
                .as_ref()
                .filter(|parent| drafts.contains_key(parent) && may_adopt(draft, parent));
            children.entry(parent).or_default().push((name, draft));
        }

        let mut items: Vec<Item> = Vec::with_capacity(drafts.len());
        let mut path = vec![(None::<u32>, children.remove(&None).unwrap_or_default().into_iter())];
        while let Some((parent, siblings)) = path.last_mut() {
            let (parent, count) = (*parent, items.len() as u32);
            let Some((name, draft)) = siblings.next() else {
                if let Some(parent) = parent {
                    items[parent as usize].end = count;
                }
                path.pop();
                continue;
            };
            let inherited = parent.map(|parent| &items[parent as usize].owner);
            let Some(owner) = draft.node.as_ref().or(inherited).cloned() else { continue };
            let commands = |owner: Scope| draft.scope.covers(&owner);
            if path.len() <= TARGET_DEPTH && known.scope_of(&owner).is_none_or(commands) {
                let (kind, properties) = (Arc::clone(&draft.kind), draft.properties.clone());
                items.push(Item { name: name.clone(), kind, parent, owner, properties, end: count + 1 });
                path.extend(children.remove(&Some(name)).map(|children| (Some(count), children.into_iter())));
            }
        }
        let mut by_name: Vec<u32> = (0..items.len() as u32).collect();
        by_name.sort_unstable_by_key(|index| &items[*index as usize].name);
        Self { items, by_name, aliases }
    }

    pub fn items(&self) -> &[Item] {
        &self.items
    }

    pub fn get(&self, index: u32) -> &Item {
        &self.items[index as usize]
    }

    pub fn find(&self, name: &str) -> Option<u32> {
        let name = self.aliases.get(name).map_or(name, Name::as_str);
        let at = self.by_name.binary_search_by(|index| self.get(*index).name.as_str().cmp(name)).ok()?;
        Some(self.by_name[at])
    }

    pub fn named(&self, name: &str) -> Option<&Item> {
        self.find(name).map(|index| self.get(index))
    }

    /// Lets the copies in a plan share the memory of the targets that they still equal.
    pub fn share_with(&self, copies: &mut [PlannedTarget]) {
        for copy in copies {
            if let Some(item) = self
                .named(copy.name.as_str())
                .filter(|item| item.kind == copy.kind && item.properties == copy.properties)
            {
                (copy.name, copy.kind, copy.properties) =
                    (item.name.clone(), Arc::clone(&item.kind), item.properties.clone());
            }
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.items.iter().map(|item| item.name.as_str())
    }

    /// The target and all its descendants.
    pub fn tree(&self, index: u32) -> Range<u32> {
        index..self.get(index).end
    }

    /// The target, then its ancestors.
    pub fn line(&self, index: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(index), |index| self.get(*index).parent)
    }

    pub fn children(&self, index: u32) -> impl Iterator<Item = u32> {
        let within = move |child: u32| self.tree(index).contains(&child).then_some(child);
        std::iter::successors(within(index + 1), move |child| within(self.get(*child).end))
    }

    /// Its own, or its nearest ancestor's.
    pub fn property(&self, index: u32, name: &str) -> Option<&str> {
        self.line(index).find_map(|index| self.get(index).properties.get(name))
    }

    /// The targets that match, in order, among these rising and separate ranges.
    pub fn select(&self, selector: &Selector, within: &[Range<u32>]) -> Vec<u32> {
        let mut selected: Vec<u32> = match selector.get("name") {
            Some(names) => {
                let is_within = |index: &u32| {
                    let range = within.get(within.partition_point(|range| range.end <= *index));
                    range.is_some_and(|range| range.contains(index))
                };
                let named = names.iter().filter_map(|name| self.find(name)).filter(is_within);
                named.collect::<BTreeSet<_>>().into_iter().collect()
            }
            None => within.iter().cloned().flatten().collect(),
        };
        for (key, choices) in selector.iter().filter(|(key, _)| *key != "name") {
            let choices: BTreeSet<&str> = choices.iter().map(String::as_str).collect();
            let value = |index| match key.as_str() {
                "type" => Some(&*self.get(index).kind),
                property => self.property(index, property),
            };
            selected.retain(|index| value(*index).is_some_and(|value| choices.contains(value)));
        }
        selected.shrink_to_fit();
        selected
    }

    pub fn members(&self, group: &Group) -> BTreeSet<u32> {
        let listed = group.members.iter().filter_map(|name| self.find(name.as_str()));
        let all = 0..self.items.len() as u32;
        let selected = group.select.iter().flat_map(|select| self.select(select, std::slice::from_ref(&all)));
        listed.chain(selected).collect()
    }

    /// Merges overlapping roots: one inside another's tree is dropped.
    pub fn outermost(&self, targets: &BTreeSet<u32>) -> Vec<u32> {
        let mut covered = 0;
        let outer = |index: &u32| {
            let outside = *index >= covered;
            covered = covered.max(self.get(*index).end);
            outside
        };
        targets.iter().copied().filter(outer).collect()
    }
}
