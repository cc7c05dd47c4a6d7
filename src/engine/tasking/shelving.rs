//! Runs at rest leave memory for the shelf, and come back when they are needed.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::facts::Facts;
use super::run::Run;
use super::runs::Runs;
use super::summary::Summary;
use super::trail::Footing;
use crate::engine::saved::{compress, expand};
use crate::engine::{Known, Node};
use crate::model::codec::{self, Malformed};
use crate::model::id::RunId;
use crate::model::plan;
use crate::model::time::Period;

/// The runs at rest are counted after so many records.
const RECORDS_PER_COUNT: usize = 4096;
/// What a run takes in memory besides its assignments, in assignments.
const RUN_WEIGHT: usize = 16;
const RUNS_AT_HAND: usize = 4;
const AT_HAND_FOR: Period = Period::minutes(1);

/// What stays in memory of a run at rest.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Shelved {
    /// Absent: this node holds records about the run, but not its plan.
    pub summary: Option<Box<Summary>>,
    pub footing: Footing,
}

#[derive(Serialize, Deserialize)]
struct Piece {
    id: RunId,
    resting: Option<Shelved>,
    facts: Bytes,
}

fn key(id: RunId) -> Vec<u8> {
    [b"run ", &id.0.as_bytes()[..]].concat()
}

pub(super) fn shelved_facts(id: RunId, known: &Known) -> Facts {
    let piece = known.shelf.piece(&key(id)).and_then(|bytes| codec::decode::<Piece>(&bytes).ok());
    piece.and_then(|piece| expand(&piece.facts).ok()).expect("the shelf returns what was put on it")
}

impl Runs {
    fn may_leave(&self, run: &Run, known: &Known) -> bool {
        run.is_at_rest(known)
            && !self.at_hand.iter().any(|(id, until)| *id == run.id && *until > known.now.steady)
    }

    pub(in crate::engine) fn has_resting(&self, known: &Known) -> bool {
        self.loaded().any(|run| self.may_leave(run, known))
    }

    /// The assignments that `pieces` would take out of memory, if enough has happened to count them again.
    pub(in crate::engine) fn count_resting(&mut self, known: &Known) -> Option<usize> {
        (self.uncounted >= RECORDS_PER_COUNT).then(|| {
            self.uncounted = 0;
            let resting = self.loaded().filter(|run| self.may_leave(run, known));
            resting.map(|run| RUN_WEIGHT + run.live.as_ref().map_or(0, |live| live.states.len())).sum()
        })
    }

    pub(in crate::engine) fn pieces(&mut self, known: &Known) -> Vec<(Vec<u8>, Bytes)> {
        let forgotten = std::mem::take(&mut self.forgotten).into_iter().filter(|id| !self.contains(*id));
        let mut pieces: Vec<_> = forgotten.map(|id| (key(id), Bytes::new())).collect();
        for id in self.loaded.keys().copied().collect::<Vec<_>>() {
            self.refresh(id, known);
            let leaves = self.get(id).is_some_and(|run| self.may_leave(run, known));
            let Some(run) = self.loaded.get_mut(&id) else { continue };
            let resting = run.is_at_rest(known).then(|| Shelved {
                summary: run.summary(known).map(Box::new),
                footing: run.facts.trail.footing(),
            });
            if std::mem::take(&mut run.unsaved) || resting.is_some() != run.saved_at_rest {
                run.saved_at_rest = resting.is_some();
                let piece = Piece { id, resting: resting.clone(), facts: compress(&run.facts).into() };
                pieces.push((key(id), codec::encode(&piece).into()));
            }
            if let Some(shelved) = resting.filter(|_| leaves) {
                self.set_wake(id, None);
                self.loaded.remove(&id);
                self.shelved.insert(id, shelved);
            }
        }
        pieces
    }

    /// The pieces of the runs that it does not come to hold again are removed.
    pub(in crate::engine) fn supersede(&mut self, old: Self) {
        self.forgotten = old.loaded.into_keys().chain(old.shelved.into_keys()).chain(old.forgotten).collect();
    }

    pub(in crate::engine) fn restore(&mut self, piece: &[u8]) -> Result<(), Malformed> {
        match codec::decode(piece)? {
            Piece { id, resting: Some(shelved), .. } => {
                self.rank = self.rank.max(shelved.summary.as_ref().map_or(0, |summary| summary.rank));
                self.shelved.insert(id, shelved);
            }
            Piece { id, facts, .. } => {
                self.loaded.insert(id, Run::new(id, expand(&facts)?));
            }
        }
        Ok(())
    }
}

impl Node {
    /// A large run takes long to bring back, so one that a page shows is not put away after each look.
    pub fn keep_run_at_hand(&mut self, id: RunId) {
        let at_hand = &mut self.runs.at_hand;
        at_hand.retain(|(other, _)| *other != id);
        at_hand.drain(..at_hand.len().saturating_sub(RUNS_AT_HAND - 1));
        at_hand.push((id, self.known.now.steady + AT_HAND_FOR));
    }

    /// Brings a run into memory and up to date, so that `Runs::get` finds it.
    pub fn load_run(&mut self, id: RunId) {
        if self.runs.contains(id) {
            self.runs.load(id, &self.known);
            self.runs.refresh(id, &self.known);
        }
    }

    /// The run does not stay in memory for this.
    pub fn look_at_plan<T>(&self, id: RunId, look: impl FnOnce(&plan::Plan) -> T) -> Option<T> {
        if let Some(run) = self.runs.get(id) {
            return run.live.as_ref().ok().map(|live| look(&live.plan));
        }
        let facts = self.runs.contains(id).then(|| shelved_facts(id, &self.known))?;
        let mut plans = facts
            .plans
            .values()
            .rev()
            .filter_map(|plan| plan::Plan::from_bytes(&self.known.bytes(plan)?).ok());
        plans.next().map(|plan| look(&plan))
    }
}
