//! The trees of targets as one node sees them. It is derived from the catalog and the members, and never saved.

mod amend;
mod build;
mod select;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

pub use self::amend::LazyInventory;
use crate::model::name::Name;
use crate::model::plan::{PlannedTarget, Properties};

/// The type of the target that every node is.
pub const NODE_TYPE: &str = "node";

#[derive(Clone, Debug, PartialEq)]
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

/// Targets in depth-first order, and siblings by name, so each tree is one range.
#[derive(Default)]
pub struct Inventory {
    items: Vec<Item>,
    /// Indices in the order of their names.
    by_name: Vec<u32>,
    /// Wherever a replaced node's name stands, it means the node in its place.
    aliases: BTreeMap<Name, Name>,
    /// Each target stands where its own definition puts it, so one can be amended without a look at the others.
    is_plain: bool,
    /// The targets that may have changed, or have another descendant, since `take_changed`. Absent: any.
    changed: Cell<Option<BTreeSet<Name>>>,
    /// For keys that groups have selected by: the targets that have the key themselves, in the order of its values.
    by_value: RefCell<BTreeMap<String, Arc<[u32]>>>,
}

impl Inventory {
    pub fn items(&self) -> &[Item] {
        &self.items
    }

    pub fn get(&self, index: u32) -> &Item {
        &self.items[index as usize]
    }

    pub fn find(&self, name: &str) -> Option<u32> {
        let name = self.aliases.get(name).map_or(name, Name::as_str);
        Some(self.by_name[self.rank(name).ok()?])
    }

    /// Where the name is in `by_name`, or else would be.
    fn rank(&self, name: &str) -> Result<usize, usize> {
        self.by_name.binary_search_by(|index| self.get(*index).name.as_str().cmp(name))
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

    fn tree_of_all(&self) -> Range<u32> {
        0..self.items.len() as u32
    }

    /// The target, then its ancestors.
    pub fn line(&self, index: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(index), |index| self.get(*index).parent)
    }

    pub fn children(&self, index: u32) -> impl Iterator<Item = u32> {
        self.siblings(index + 1..self.get(index).end)
    }

    /// The roots of the trees that fill the range.
    fn siblings(&self, range: Range<u32>) -> impl Iterator<Item = u32> {
        let Range { start, end } = range;
        let within = move |index: u32| (index < end).then_some(index);
        std::iter::successors(within(start), move |index| within(self.get(*index).end))
    }

    /// Its own, or its nearest ancestor's.
    pub fn property(&self, index: u32, name: &str) -> Option<&str> {
        self.line(index).find_map(|index| self.get(index).properties.get(name))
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
