//! All runs: those in memory, and a summary of each of the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::facts::{Facts, Source};
use super::live::Ownership;
use super::queue::Queues;
use super::recipe::Recipes;
use super::run::{Arrival, Run, Unready};
use super::state::{RunState, State};
use super::trail::Footing;
use crate::engine::saved::{compress, expand};
use crate::engine::{Known, Node};
use crate::model::codec::{self, Malformed};
use crate::model::id::{AssignmentId, Hash, Ordinal, PublicKey, RunId};
use crate::model::name::Name;
use crate::model::plan;
use crate::model::record::Record;
use crate::model::stream::Audience;
use crate::model::time::{Period, SteadyTime, WallTime};
use crate::model::work::Action;

/// A summary names the targets of a run that has no more than this.
const TARGETS_IN_SUMMARY: usize = 8;
/// The runs at rest are counted after so many records.
const RECORDS_PER_COUNT: usize = 4096;
/// What a run takes in memory besides its assignments, in assignments.
const RUN_WEIGHT: usize = 16;
const RUNS_AT_HAND: usize = 4;
const AT_HAND_FOR: Period = Period::minutes(1);

/// An answer to an approval that this node gave, and the owner did not take.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Overruled {
    pub assignment: AssignmentId,
    pub reason: String,
    pub told: SteadyTime,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub workflow: Name,
    pub state: RunState,
    pub author: PublicKey,
    pub user: Option<Name>,
    pub schedule: Option<Name>,
    pub submitted: WallTime,
    pub latest: WallTime,
    pub arrived: SteadyTime,
    pub home: Audience,
    pub rank: u64,
    pub completed: u32,
    pub assignments: u32,
    /// One past the highest.
    pub ordinals: Ordinal,
    pub targets: Option<Box<[Name]>>,
    overruled: Vec<Overruled>,
}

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

#[derive(Default)]
pub struct Runs {
    pub(super) loaded: BTreeMap<RunId, Run>,
    pub(super) shelved: BTreeMap<RunId, Shelved>,
    /// Their pieces are still to be removed.
    pub(super) forgotten: BTreeSet<RunId>,
    pub(super) recipes: Recipes,
    pub(super) queues: Queues,
    /// Runs that may have a decision due.
    pub(super) touched: BTreeSet<RunId>,
    /// Runs that may have a job to start, and the one that last got a slot.
    pub(super) runnable: BTreeSet<RunId>,
    pub(super) last_served: Option<RunId>,
    timers: BTreeSet<(SteadyTime, RunId)>,
    expecting: BTreeMap<Arrival, BTreeSet<RunId>>,
    reconsider_all: bool,
    new_member: bool,
    pub(super) rank: u64,
    /// Records folded since the runs at rest were last counted.
    uncounted: usize,
    /// Runs that someone is looking at, the latest last, and until when each stays in memory for that.
    at_hand: Vec<(RunId, SteadyTime)>,
}

fn key(id: RunId) -> Vec<u8> {
    [b"run ", &id.0.as_bytes()[..]].concat()
}

impl Run {
    pub fn summary(&self, known: &Known) -> Option<Summary> {
        let (live, origin) = (self.live.as_ref().ok()?, self.facts.origin.as_ref()?);
        let plan = &live.plan;
        let own = self.facts.requests.iter().filter(|(_, filed)| filed.author == known.me.key);
        let overruled = own.filter_map(|(id, filed)| {
            let Action::Decide { asked, .. } = filed.action else { return None };
            let owner = live.owner(plan.index_of(asked.ordinal)?).key?;
            let (reason, told) = self.facts.reports.get(&owner)?.answers.get(id)?.clone();
            Some(Overruled { assignment: self.id.assignment(asked.ordinal), reason: reason?, told })
        });
        Some(Summary {
            workflow: plan.header.name.clone(),
            state: live.state(),
            author: origin.author,
            user: plan.header.by.as_ref().map(|person| person.name.clone()),
            schedule: if let plan::Source::Schedule(name) = &plan.header.source {
                Some(name.clone())
            } else {
                None
            },
            submitted: origin.at,
            latest: self.facts.latest,
            arrived: self.facts.arrived,
            home: origin.home.clone(),
            rank: plan.header.rank,
            completed: live.counts[State::Completed as usize],
            assignments: plan.assignments.len() as u32,
            ordinals: plan.assignments.last().map_or(0, |last| last.ordinal + 1),
            targets: (plan.targets.len() <= TARGETS_IN_SUMMARY)
                .then(|| plan.targets.iter().map(|it| it.name.clone()).collect()),
            overruled: overruled.collect(),
        })
    }
}

impl Runs {
    pub fn get(&self, id: RunId) -> Option<&Run> {
        self.loaded.get(&id)
    }

    /// Every unfinished run, and some that have finished.
    pub fn loaded(&self) -> impl Iterator<Item = &Run> {
        self.loaded.values()
    }

    pub fn contains(&self, id: RunId) -> bool {
        self.loaded.contains_key(&id) || self.shelved.contains_key(&id)
    }

    /// Each run whose plan this node holds, with one past its highest ordinal.
    pub fn ids(&self) -> impl Iterator<Item = (RunId, Ordinal)> {
        let loaded = self
            .loaded()
            .filter_map(|run| Some((run.id, run.live.as_ref().ok()?.plan.assignments.last()?.ordinal + 1)));
        loaded.chain(self.shelved.iter().filter_map(|(id, it)| Some((*id, it.summary.as_ref()?.ordinals))))
    }

    pub fn summaries(&self, known: &Known) -> impl Iterator<Item = (RunId, Summary)> {
        let loaded = self.loaded().filter_map(|run| Some((run.id, run.summary(known)?)));
        loaded.chain(self.shelved.iter().filter_map(|(id, it)| Some((*id, *it.summary.clone()?))))
    }

    pub(in crate::engine) fn overruled(&self, known: &Known) -> impl Iterator<Item = Overruled> {
        let asked = self.loaded().filter(|run| !run.facts.requests.is_empty());
        let loaded = asked.filter_map(|run| run.summary(known)).flat_map(|summary| summary.overruled);
        loaded.chain(
            self.shelved.values().flat_map(|it| &it.summary).flat_map(|summary| summary.overruled.clone()),
        )
    }

    /// Brings a run into memory, or starts a new one.
    pub(super) fn load(&mut self, id: RunId, known: &Known) -> &mut Run {
        self.touched.insert(id);
        self.loaded.entry(id).or_insert_with(|| {
            let facts = self.shelved.remove(&id).map(|_| shelved_facts(id, known));
            Run { saved_at_rest: facts.is_some(), ..Run::new(id, facts.unwrap_or_default()) }
        })
    }

    pub(in crate::engine) fn fold(&mut self, record: Record, source: &Source<'_>, known: &Known) {
        if let Some(id) = Facts::run_of(&record, source) {
            let run = self.load(id, known);
            let changed = run.facts.fold(record, source, known);
            run.note(changed);
            self.uncounted += 1;
        }
    }

    pub(in crate::engine) fn note_soaking(&mut self, id: RunId, wave: u32, known: &Known) {
        let run = self.load(id, known);
        (run.facts.soaking, run.unsaved) = (Some((wave, known.now.steady)), true);
    }

    /// A switch, the clock or the runner has changed, so whatever is held may now go.
    pub(in crate::engine) fn reconsider_all(&mut self) {
        self.reconsider_all = true;
    }

    pub(super) fn list_expectations(&mut self, id: RunId) {
        for arrival in self.loaded.get_mut(&id).into_iter().flat_map(|run| run.expects.drain(..)) {
            self.expecting.entry(arrival).or_default().insert(id);
        }
    }

    pub(in crate::engine) fn note_blob(&mut self, hash: Hash) {
        self.note_arrival(Arrival::Blob(hash));
    }

    pub(in crate::engine) fn note_cleared(&mut self) {
        self.note_arrival(Arrival::Clearance);
    }

    fn note_arrival(&mut self, arrival: Arrival) {
        for id in self.expecting.remove(&arrival).unwrap_or_default() {
            if let Some(run) = self.loaded.get_mut(&id) {
                (run.due.plan, run.due.reconsider) = (true, true);
                self.touched.insert(id);
            }
        }
    }

    pub(in crate::engine) fn note_new_member(&mut self) {
        self.new_member = true;
    }

    /// Turns the news that may concern any run, and the timers that have run out, into touched runs.
    pub(super) fn spread_news(&mut self, known: &Known) {
        let now = known.now.steady;
        let [all, new_member] = [&mut self.reconsider_all, &mut self.new_member].map(std::mem::take);
        for run in self.loaded.values_mut().take_while(|_| all || new_member) {
            let has_changed = |it: &Ownership| {
                it.scope.is_none() || it.key.is_some_and(|key| known.members.is_revoked(&key))
            };
            let strangers =
                new_member && run.live.as_ref().is_ok_and(|live| live.owners.iter().any(has_changed));
            if all || strangers {
                (run.due.plan, run.due.reconsider) = (true, true);
                (run.due.review, run.due.orders) = (run.due.review || strangers, run.due.orders || strangers);
                self.touched.insert(run.id);
            }
        }
        while let Some((_, id)) = self.timers.first().copied().filter(|(due, _)| *due <= now) {
            self.set_wake(id, None);
            self.touched.insert(id);
        }
    }

    pub(super) fn set_wake(&mut self, id: RunId, wake: Option<SteadyTime>) {
        if let Some(run) = self.loaded.get_mut(&id).filter(|run| run.wake != wake) {
            if let Some(old) = std::mem::replace(&mut run.wake, wake) {
                self.timers.remove(&(old, id));
            }
            self.timers.extend(wake.map(|wake| (wake, id)));
        }
    }

    pub(in crate::engine) fn wake(&self) -> Option<SteadyTime> {
        self.timers.first().map(|(due, _)| *due)
    }

    /// Brings one run's states and its places in the queues up to date.
    pub(in crate::engine) fn refresh(&mut self, id: RunId, known: &Known) {
        let Some(run) = self.loaded.get_mut(&id) else { return };
        let mut turns = Vec::new();
        // A plan that crashes this would crash every node that holds it, again at each start.
        let refreshed = catch_unwind(AssertUnwindSafe(|| {
            if let Some(mut replaced) = run.load_plan(&mut self.recipes, known) {
                turns = self.queues.update(id, &mut replaced, true);
            }
            run.settle(known);
        }));
        if let Ok(live) = &mut run.live {
            self.rank = self.rank.max(live.plan.header.rank);
            turns.extend(self.queues.update(id, live, refreshed.is_err()));
        }
        if refreshed.is_err() {
            run.live = Err(Unready::Unreadable("evaluating it failed".to_owned()));
        }
        self.list_expectations(id);
        self.pass_turns(turns);
    }

    pub(super) fn pass_turns(&mut self, turns: Vec<(RunId, u32)>) {
        for (id, root) in turns {
            if self
                .loaded
                .get_mut(&id)
                .and_then(|run| run.live.as_mut().ok())
                .is_some_and(|live| live.agenda.release_root(root))
            {
                self.touched.insert(id);
            }
        }
    }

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

    /// Whether the run has an assignment on the target or under it. It does not stay in memory for this.
    pub fn run_touches(&self, id: RunId, summary: &Summary, target: &Name) -> bool {
        if let Some(targets) = &summary.targets {
            return targets.contains(target);
        }
        self.look_at_plan(id, |plan| plan.targets.iter().any(|planned| planned.name == *target)) == Some(true)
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

    pub fn run_summary(&self, id: RunId) -> Option<Summary> {
        match self.runs.get(id) {
            Some(run) => run.summary(&self.known),
            None => Some(*self.runs.shelved.get(&id)?.summary.clone()?),
        }
    }
}

pub(super) fn shelved_facts(id: RunId, known: &Known) -> Facts {
    let piece = known.shelf.piece(&key(id)).and_then(|bytes| codec::decode::<Piece>(&bytes).ok());
    piece.and_then(|piece| expand(&piece.facts).ok()).expect("the shelf returns what was put on it")
}
