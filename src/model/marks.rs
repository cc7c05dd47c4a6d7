//! A stretch from the start of a stream, across its incarnations.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::id::Incarnation;
use super::stream::Position;

/// For each incarnation, the records up to a count.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Marks(BTreeMap<Incarnation, u64>);

impl Marks {
    pub fn count(&self, incarnation: Incarnation) -> u64 {
        self.0.get(&incarnation).copied().unwrap_or(0)
    }

    pub fn covers(&self, position: Position) -> bool {
        position.count <= self.count(position.incarnation)
    }

    pub fn includes(&self, other: &Self) -> bool {
        other.positions().all(|position| self.covers(position))
    }

    /// Whether it covers more than before.
    pub fn raise(&mut self, position: Position) -> bool {
        let news = !self.covers(position);
        if news {
            self.0.insert(position.incarnation, position.count);
        }
        news
    }

    pub fn positions(&self) -> impl ExactSizeIterator<Item = Position> {
        self.0.iter().map(|(incarnation, count)| Position { incarnation: *incarnation, count: *count })
    }

    /// How many records it covers.
    pub fn records(&self) -> u64 {
        self.0.values().fold(0, |sum, count| sum.saturating_add(*count))
    }
}

impl Extend<Position> for Marks {
    fn extend<I: IntoIterator<Item = Position>>(&mut self, positions: I) {
        for position in positions {
            self.raise(position);
        }
    }
}

impl FromIterator<Position> for Marks {
    fn from_iter<I: IntoIterator<Item = Position>>(positions: I) -> Self {
        let mut marks = Self::default();
        marks.extend(positions);
        marks
    }
}
