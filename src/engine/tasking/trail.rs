//! Where a run's records are, which decides for how long it is remembered.
//!
//! Its author prunes them in three steps: the run itself, then the orders for each site, then the rest. Any other
//! way round, what is left could be read as work that has yet to be ordered or done.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::marks::Marks;
use crate::model::stream::{Location, StreamId};

/// A record is needed for as long as one of an earlier tier is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Tier {
    /// The plan, or this site's part of it.
    Origin,
    /// The parts for other sites.
    Orders,
    Rest,
}

/// The last record of each tier in each stream.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Trail([BTreeMap<StreamId, Marks>; 3]);

/// The first tier that a run still has. The run loses that tier when these records are all swept.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Footing {
    pub tier: Tier,
    pub records: Box<[Location]>,
}

impl Trail {
    pub fn note(&mut self, tier: Tier, at: &Location) {
        let streams = &mut self.0[tier as usize];
        match streams.get_mut(&at.stream) {
            Some(marks) => _ = marks.raise(at.position),
            None => drop(streams.insert(at.stream.clone(), Marks::from_iter([at.position]))),
        }
    }

    pub fn of(&self, tier: Tier) -> impl Iterator<Item = Location> {
        self.0[tier as usize].iter().flat_map(|(stream, marks)| {
            marks.positions().map(|position| Location { stream: stream.clone(), position })
        })
    }

    pub fn all(&self) -> impl Iterator<Item = Location> {
        self.of(Tier::Origin).chain(self.of(Tier::Orders)).chain(self.of(Tier::Rest))
    }

    pub fn tier(&self) -> Tier {
        [Tier::Origin, Tier::Orders]
            .into_iter()
            .find(|tier| !self.0[*tier as usize].is_empty())
            .unwrap_or(Tier::Rest)
    }

    /// Whether this holds for all records of the first tier.
    pub fn is_gone(&self, gone: impl Fn(&Location) -> bool) -> bool {
        self.of(self.tier()).all(|at| gone(&at))
    }

    pub fn footing(&self) -> Footing {
        Footing { tier: self.tier(), records: self.of(self.tier()).collect() }
    }

    /// What is left once the plan has gone, if that is anything.
    pub fn without_origin(self) -> Option<Self> {
        let [origin, orders, _] = self.0;
        (!origin.is_empty() && !orders.is_empty()).then(|| Self([BTreeMap::new(), orders, BTreeMap::new()]))
    }
}
