//! What a peer holds of one stream, by its own word and by what we have sent since.

use std::collections::BTreeSet;

use super::streams::Stream;
use crate::engine::effect::Gap;
use crate::model::floor::{Floor, FloorId};
use crate::model::frame::{Holding, Tips};
use crate::model::marks::Marks;
use crate::model::stream::{Position, StreamId};

#[derive(Clone, Default)]
pub struct Held {
    pub marks: Marks,
    pub floors: BTreeSet<FloorId>,
    /// It has listed every incarnation, not only the tips.
    pub exhaustive: bool,
}

pub fn tips((id, stream): (&StreamId, &Stream)) -> Tips {
    let positions = stream.tips().into_iter().map(|(position, _)| position).collect();
    Tips {
        holding: Holding { stream: id.clone(), positions },
        floors: stream.floors.iter().map(Floor::id).collect(),
    }
}

impl Held {
    pub fn note_tips(&mut self, tips: &Tips) {
        self.marks.extend(tips.holding.positions.iter().copied());
        self.floors.extend(&tips.floors);
    }

    /// A tip that we do not know could continue any of our incarnations.
    pub fn puzzles(&self, stream: &Stream) -> bool {
        !self.exhaustive && self.marks.positions().any(|tip| stream.reach(tip.incarnation) == 0)
    }

    /// Whoever holds an incarnation holds what it continues.
    pub fn infer_ancestors(&mut self, stream: &Stream) {
        for branch in stream.branches.iter().rev() {
            if self.marks.count(branch.head.incarnation) > 0 {
                self.marks.extend(branch.parents.iter().copied());
            }
        }
    }

    /// The floors that it lacks, which count as sent from now on. They go before the records above them.
    pub fn take_floors<'a>(&mut self, stream: &'a Stream) -> Vec<&'a Floor> {
        let lacking = stream.floors.iter().filter(|floor| !self.floors.contains(&floor.id())).collect();
        self.floors = stream.floors.iter().map(Floor::id).collect();
        lacking
    }

    /// What it lacks above the floors, parents first.
    pub fn gaps(&self, id: &StreamId, stream: &Stream) -> impl Iterator<Item = Gap> {
        stream.heads().filter_map(move |head| {
            let count = self.marks.count(head.incarnation).max(stream.floor(head.incarnation));
            let after = Position { count, ..head };
            (count < head.count).then(|| Gap { stream: id.clone(), after, through: head.count })
        })
    }
}
