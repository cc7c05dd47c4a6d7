//! Promise 4: any two nodes, at any two times, that hold the same records of a run show the same of it.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use outstation::engine::tasking::{RunState, State};
use outstation::model::entry::Entry;
use outstation::model::id::RunId;
use outstation::model::record::Record;

use super::run_of;
use crate::disk::spans;
use crate::fleet::Fleet;
use crate::tally::Seen;

pub type Shown = BTreeMap<(RunId, u64), (RunState, Vec<State>)>;

fn digest(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

/// Numbers that stand for the sets of records that one node holds.
#[derive(Default)]
pub struct Fingerprints {
    runs: BTreeMap<RunId, u64>,
    revocations: BTreeSet<u64>,
    has_floors: bool,
}

impl Fingerprints {
    /// Returns the runs concerned.
    pub fn add(&mut self, entries: &[Entry]) -> BTreeSet<RunId> {
        let mut runs = BTreeSet::new();
        self.has_floors |= entries.iter().any(|entry| matches!(entry, Entry::Floor(_)));
        for span in spans(entries) {
            for (count, envelope) in (span.after.count + 1..).zip(&span.records) {
                let Some(record) = Record::open(envelope) else { continue };
                if let Some(run) = run_of(span, &record) {
                    *self.runs.entry(run).or_default() ^=
                        digest((&span.stream, span.after.incarnation.0, count));
                    runs.insert(run);
                } else if matches!(record, Record::Revoked(_))
                    && self.revocations.insert(digest(&envelope.body))
                {
                    runs.extend(self.runs.keys());
                }
            }
        }
        runs
    }
}

impl Fleet {
    pub(super) fn check_agreement(&mut self, index: usize, entries: &[Entry]) {
        let agent = self.machines[index].agent.as_mut().unwrap();
        let mut runs = agent.fingerprints.add(entries);
        let (node, held, seat) = (&agent.node, &agent.fingerprints, &agent.node.known().me.seat);
        let mut completed = Vec::new();
        // Pruning takes a run's records away one stream at a time.
        runs.retain(|run| !node.needs_refolding() && !self.promises.may_be_pruned(run));
        for run in runs {
            let Some(live) = node.runs().get(run).and_then(|run| run.live.as_ref().ok()) else { continue };
            // A node that joins changes what is shown without any record of the run.
            let owners: Vec<_> =
                live.owners.iter().map(|it| (it.key, it.site.is_some(), &it.predecessors)).collect();
            let part = live.is_part().then_some(&seat.site);
            let key = (run, digest((held.runs[&run], &held.revocations, owners, part)));
            let shown = (live.state(), live.states.clone());
            if let Some(first) = self.promises.shown.get(&key) {
                assert!(*first == shown, "promise 4: {} shows {run} as {shown:?}, not {first:?}", seat.name);
                self.tally.note(Seen::ViewsCompared);
                self.tally.note_if(held.has_floors, Seen::ViewsComparedAfterPruning);
                self.tally.note_if(!held.revocations.is_empty(), Seen::ViewsComparedAfterRevoking);
            } else {
                let states = live.plan.assignments.iter().zip(&live.states);
                completed.extend(states.filter(|it| *it.1 == State::Completed).map(|it| (run, it.0.ordinal)));
                self.promises.shown.insert(key, shown);
            }
        }
        completed.into_iter().for_each(|id| self.check_shown_completed(id));
    }
}
