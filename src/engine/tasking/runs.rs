//! All runs, and which of them may have a decision due.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::facts::{Changed, Facts, Source};
use super::live::Ownership;
use super::queue::Queues;
use super::recipe::Recipes;
use super::run::{Arrival, Run, Unready};
use super::shelving::{Shelved, shelved_facts};
use crate::engine::Known;
use crate::model::id::{Hash, RunId};
use crate::model::record::Record;
use crate::model::time::SteadyTime;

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
    pub(super) uncounted: usize,
    /// Runs that someone is looking at, the latest last, and until when each stays in memory for that.
    pub(super) at_hand: Vec<(RunId, SteadyTime)>,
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
            run.due.review |= matches!(changed, Changed::Orders) && run.has_lost_its_author(known);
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
            let strangers = new_member
                && (run.has_lost_its_author(known)
                    || run.live.as_ref().is_ok_and(|live| live.owners.iter().any(has_changed)));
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
}
