//! Which targets a selector or a group means.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use super::Inventory;
use crate::model::definition::{Group, Selector};

/// Each takes up to four bytes for each target.
const KEYS_INDEXED: usize = 16;
/// Of the targets that have a value, so many are looked at to guess how many inherit it.
const HOLDERS_SAMPLED: usize = 256;

impl Inventory {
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

    fn own_value(&self, index: u32, key: &str) -> Option<&str> {
        let item = self.get(index);
        if key == "type" { Some(&item.kind) } else { item.properties.get(key) }
    }

    fn index_by(&self, key: &str) -> Arc<[u32]> {
        let mut indices = self.by_value.borrow_mut();
        if !indices.contains_key(key) {
            let mut holders: Vec<(&str, u32)> =
                self.tree_of_all().filter_map(|index| Some((self.own_value(index, key)?, index))).collect();
            holders.sort_unstable_by_key(|(value, _)| *value);
            if indices.len() == KEYS_INDEXED {
                indices.pop_first();
            }
            indices.insert(key.to_owned(), holders.into_iter().map(|(_, index)| index).collect());
        }
        Arc::clone(&indices[key])
    }

    /// Those in the key's index that have one of these values themselves.
    fn holders<'a>(&self, index: &'a [u32], key: &str, choices: &[String]) -> Vec<&'a [u32]> {
        let of = |choice: &String| {
            let order = |target: &u32| self.own_value(*target, key).cmp(&Some(choice.as_str()));
            &index
                [index.partition_point(|it| order(it).is_lt())..index.partition_point(|it| order(it).is_le())]
        };
        choices.iter().map(of).collect()
    }

    /// Ranges outside which nothing matches, by the key that narrows it most. So many groups do not each read all targets.
    fn candidates(&self, selector: &Selector) -> Option<Vec<Range<u32>>> {
        if selector.contains_key("name") {
            return None;
        }
        let reach =
            |key: &str, holder: u32| if key == "type" { holder..holder + 1 } else { self.tree(holder) };
        let guess = |key: &str, holders: &[u32]| {
            holders.len()
                + holders.iter().take(HOLDERS_SAMPLED).map(|it| reach(key, *it).len()).sum::<usize>()
        };
        let indexed = selector.iter().map(|(key, choices)| (key, choices, self.index_by(key)));
        let (key, choices, index) = indexed.min_by_key(|(key, choices, index)| {
            self.holders(index, key, choices).into_iter().map(|holders| guess(key, holders)).sum::<usize>()
        })?;
        let (mut holders, mut ranges) =
            (self.holders(&index, key, choices).concat(), Vec::<Range<u32>>::new());
        holders.sort_unstable();
        for range in holders.into_iter().map(|holder| reach(key, holder)) {
            match ranges.last_mut().filter(|last| range.start <= last.end) {
                Some(last) => last.end = last.end.max(range.end),
                None => ranges.push(range),
            }
        }
        Some(ranges)
    }

    pub fn members(&self, group: &Group) -> BTreeSet<u32> {
        let listed = group.members.iter().filter_map(|name| self.find(name.as_str()));
        let selected = group.select.iter().flat_map(|select| {
            self.select(select, &self.candidates(select).unwrap_or_else(|| Vec::from([self.tree_of_all()])))
        });
        listed.chain(selected).collect()
    }
}
