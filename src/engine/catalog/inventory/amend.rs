//! Keeps the inventory through a few edits that move no other target, and has it built again after any others.

use std::cell::{Cell, OnceCell};
use std::collections::BTreeSet;

use super::build::{is_edited_at_a_site, may_stand, target};
use super::{Inventory, Item};
use crate::engine::Known;
use crate::model::edit::{Namespace, Subject};
use crate::model::name::Name;
use crate::model::plan::Properties;

/// Each may shift all items, so more than these cost as much as building.
const EDITS_AMENDED: usize = 64;
/// More names than these are not kept for `take_changed`, which only a hub calls.
const CHANGES_KEPT: usize = 1024;

/// The inventory, which is brought up to date when it is asked for.
#[derive(Default)]
pub struct LazyInventory {
    current: OnceCell<Inventory>,
    /// The last one, and the targets that have been edited since.
    outdated: Cell<Option<(Inventory, Vec<Name>)>>,
}

impl LazyInventory {
    pub(in crate::engine) fn get(&self, known: &Known) -> &Inventory {
        self.current.get_or_init(|| {
            let amended = self.outdated.take().and_then(|(mut inventory, edited)| {
                edited.iter().try_for_each(|name| inventory.amend(known, name))?;
                debug_assert!({
                    let built = Inventory::new(known);
                    (&built.items, &built.by_name) == (&inventory.items, &inventory.by_name)
                });
                Some(inventory)
            });
            amended.unwrap_or_else(|| Inventory::new(known))
        })
    }

    /// Only if that takes no work.
    pub(in crate::engine) fn at_hand(&self) -> Option<&Inventory> {
        self.current.get()
    }

    pub(in crate::engine) fn note_edit(&mut self, target: &Name) {
        let outdated = self.outdated.get_mut();
        *outdated = self.current.take().map(|inventory| (inventory, Vec::new())).or(outdated.take());
        outdated.take_if(|(inventory, edited)| !inventory.is_plain || edited.len() == EDITS_AMENDED);
        outdated.iter_mut().for_each(|(_, edited)| edited.push(target.clone()));
    }

    /// After any other change that it depends on.
    pub(in crate::engine) fn forget(&mut self) {
        *self = Self::default();
    }
}

impl Inventory {
    pub(in crate::engine::catalog) fn take_changed(&self) -> Option<BTreeSet<Name>> {
        self.changed.replace(Some(BTreeSet::new()))
    }

    /// Of the target as it stands, if it does, and of its ancestors, which may be defined under a former name.
    fn note_changed(&mut self, name: &Name) {
        let line = self.find(name.as_str()).into_iter().flat_map(|index| self.line(index));
        let line = line.map(|index| &self.get(index).name);
        let names: Vec<Name> = line.chain([name]).chain(self.aliases.keys()).cloned().collect();
        let changed = self.changed.get_mut();
        changed.iter_mut().for_each(|changed| changed.extend(names.iter().cloned()));
        changed.take_if(|changed| changed.len() > CHANGES_KEPT);
    }

    /// `None` if the edit may concern other targets, which leaves the inventory of no use.
    fn amend(&mut self, known: &Known, name: &Name) -> Option<()> {
        let history = known.catalog.histories.get(&Subject::definition(Namespace::Target, name))?;
        (!known.me.seat.is_hub() || !is_edited_at_a_site(history)).then_some(())?;
        self.aliases.iter().all(|(old, heir)| old != name && heir != name).then_some(())?;
        self.by_value.get_mut().clear();
        self.note_changed(name);
        let (old, edition) = (self.find(name.as_str()), history.seen_from(&known.me.seat.scope()));
        let Some((edition, target)) = edition.and_then(|edition| Some((edition, target(known, edition)?)))
        else {
            let is_always_a_target = known.members.named(name.as_str()).is_some()
                || known.instance_targets().iter().any(|(instance, _)| instance == name);
            return old.map_or(Some(()), |old| self.remove_leaf(old)).filter(|()| !is_always_a_target);
        };
        let find_parent =
            |this: &Self| target.parent.as_ref().map_or(Some(None), |it| this.find(it.as_str()).map(Some));
        let parent = find_parent(self)?;
        let node = target.node.as_ref().map(|node| self.aliases.get(node).unwrap_or(node));
        let owner = node.or(parent.map(|parent| &self.get(parent).owner))?.clone();
        let depth = 1 + parent.map_or(0, |parent| self.line(parent).count());
        may_stand(known, &edition.scope, &owner, depth).then_some(())?;
        let (kind, properties) = (target.kind.as_str().into(), Properties::from(&target.properties));
        let mut item = Item { name: name.clone(), kind, parent, owner, properties, end: 0 };
        match old {
            Some(old) if (self.get(old).parent, &self.get(old).owner) == (parent, &item.owner) => {
                item.end = self.get(old).end;
                self.items[old as usize] = item;
            }
            _ => {
                old.map_or(Some(()), |old| self.remove_leaf(old))?;
                self.insert_leaf(Item { parent: find_parent(self)?, ..item });
            }
        }
        self.note_changed(name);
        Some(())
    }

    /// Moves all from `from` on, and the end of each tree around that place, by one.
    fn shift(&mut self, from: u32, parent: Option<u32>, by: i32) {
        let moved = |index: &mut u32| *index = index.wrapping_add_signed(if *index >= from { by } else { 0 });
        for ancestor in Vec::from_iter(parent.into_iter().flat_map(|parent| self.line(parent))) {
            let end = &mut self.items[ancestor as usize].end;
            *end = end.wrapping_add_signed(by);
        }
        for item in &mut self.items[from as usize..] {
            item.parent.iter_mut().chain([&mut item.end]).for_each(moved);
        }
        self.by_name.iter_mut().for_each(moved);
    }

    fn remove_leaf(&mut self, index: u32) -> Option<()> {
        (self.tree(index).len() == 1).then_some(())?;
        self.by_name.remove(self.rank(self.get(index).name.as_str()).ok()?);
        self.shift(index + 1, self.get(index).parent, -1);
        self.items.remove(index as usize);
        Some(())
    }

    fn insert_leaf(&mut self, item: Item) {
        let among = item.parent.map_or(self.tree_of_all(), |parent| parent + 1..self.get(parent).end);
        let at = self.siblings(among.clone()).find(|it| self.get(*it).name > item.name).unwrap_or(among.end);
        let (Ok(rank) | Err(rank)) = self.rank(item.name.as_str());
        self.shift(at, item.parent, 1);
        self.items.insert(at as usize, Item { end: at + 1, ..item });
        self.by_name.insert(rank, at);
    }
}
