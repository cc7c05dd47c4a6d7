//! The promises that hold after every step, judged from the disks, the runners and the wire, and not by a node's own
//! word. Each failure names its promise. The fifth is in `group`.

mod agreement;
mod bounds;
mod durable;
mod grants;
mod offline;
mod once;
mod order;
mod past;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use outstation::engine::alarm::AlarmKind;
use outstation::engine::effect::Batch;
use outstation::engine::tasking::Recipe;
use outstation::model::entry::Entry;
use outstation::model::grant::Scope;
use outstation::model::id::{Hash, Ordinal, PublicKey, RunId};
use outstation::model::job::Job;
use outstation::model::plan::Plan;
use outstation::model::record::Record;
use outstation::model::recovery::Twins;
use outstation::model::stream::Span;
use outstation::model::work::{Action, Phase};

pub use self::agreement::Fingerprints;
pub use self::bounds::Traffic;
pub use self::durable::Acknowledgement;
pub use self::once::SetBack;
pub use self::order::WINDOW;
pub use self::past::Past;
use crate::fleet::Fleet;
use crate::tally::Seen;

pub type Assignment = (RunId, Ordinal);
/// Each with the key that recorded it.
pub type Completions = BTreeSet<(Assignment, PublicKey)>;

fn run_of(span: &Span, record: &Record) -> Option<RunId> {
    Some(match record {
        Record::Submitted(it) => RunId::derive(&span.stream.author, &it.nonce),
        Record::Order(it) => RunId::derive(&span.stream.author, &it.nonce),
        Record::Released(it) => it.run,
        Record::Request(it) => it.run,
        Record::Relayed(it) => it.run,
        Record::Stance(it) => it.run,
        Record::Progress(it) => it.run,
        Record::Answer(it) => it.run,
        _ => return None,
    })
}

/// What has truly happened, whichever disks are left to say so.
#[derive(Default)]
pub struct Promises {
    /// Someone has asked for a retry, which lifts a cancel.
    pub retried: BTreeSet<RunId>,
    /// Runs and results that a thief has made up.
    pub forged_runs: BTreeSet<RunId>,
    pub forged_results: BTreeSet<(Assignment, PublicKey)>,
    /// Where each file was applied.
    pub files: BTreeMap<Hash, BTreeSet<Scope>>,
    pub authors: BTreeMap<RunId, PublicKey>,
    revoked: BTreeMap<PublicKey, once::Estate>,
    plans: BTreeMap<RunId, (Plan, Arc<Recipe>)>,
    waves: BTreeMap<RunId, u32>,
    /// Each that an owner has made durable.
    phases: BTreeSet<(Assignment, Phase)>,
    completed: Completions,
    started: BTreeSet<(Assignment, PublicKey)>,
    /// A job has exited with 0.
    succeeded: BTreeSet<Assignment>,
    /// The copy that has gone on working under each finding of a clone.
    working_copies: BTreeMap<(PublicKey, Twins), usize>,
    /// Each that a hub has seen at its end, and those of them that a floor has followed.
    ended: BTreeSet<RunId>,
    prunable: BTreeSet<RunId>,
    sent: BTreeSet<RunId>,
    /// Cancelled before any of it left its author's disk or started there.
    stillborn: BTreeSet<RunId>,
    shown: agreement::Shown,
}

impl Promises {
    pub fn may_be_pruned(&self, run: &RunId) -> bool {
        self.prunable.contains(run)
    }

    pub fn is_revoked(&self, key: &PublicKey) -> bool {
        self.revoked.contains_key(key)
    }

    pub fn may_be_void(&self, run: &RunId) -> bool {
        self.authors.get(run).is_some_and(|author| self.is_revoked(author))
    }
}

impl Fleet {
    pub fn has_alarm(&self, index: usize, kind: AlarmKind) -> bool {
        let agent = self.machines[index].agent.as_ref();
        agent.is_some_and(|agent| agent.node.alarms().iter().any(|alarm| alarm.kind == kind))
    }

    /// What a node has just decided.
    pub fn check_batch(&mut self, index: usize, batch: &Batch) {
        if batch.entries.is_empty() {
            return;
        }
        let node = &self.machines[index].agent.as_ref().unwrap().node;
        let lives = node.runs().loaded().filter_map(|run| Some((run.id, run.live.as_ref().ok()?)));
        for (run, live) in lives {
            if node.known().me.seat.is_hub() && live.state().is_final() {
                self.promises.ended.insert(run);
            }
            if !live.is_part() {
                self.promises
                    .plans
                    .entry(run)
                    .or_insert_with(|| (live.plan.clone(), Arc::clone(&live.recipe)));
            }
        }
        let is_own_floor =
            |entry: &Entry| matches!(entry, Entry::Floor(it) if it.stream.author == node.known().me.key);
        if batch.entries.iter().any(is_own_floor) {
            self.tally.note(Seen::Floor);
            let (machine, Promises { prunable, ended, authors, .. }) =
                (&self.machines[index], &mut self.promises);
            // A site has only `keep` to finish a run whose plan its author has lost.
            let own =
                authors.iter().filter(|(_, key)| **key == machine.identity.grant.key).map(|(run, _)| run);
            prunable.extend(own.filter(|run| !machine.disk.past.submitted.contains(run)).chain(&*ended));
        }
        self.check_full_disk(index, batch);
        self.check_agreement(index, &batch.entries);
    }

    /// What has just reached a disk.
    pub fn check_durable(&mut self, index: usize, entries: &[Entry]) {
        for span in crate::disk::spans(entries) {
            self.check_reads(index, &span.stream.audience);
            for envelope in &span.records {
                let Some(record) = Record::open(envelope) else { continue };
                if span.signature.is_none() {
                    self.check_record_size(envelope);
                    self.check_written(index, span, &record);
                    self.check_window(&record, envelope.at);
                }
                let machine = &mut self.machines[index];
                machine.disk.past.note(span, &record, machine.identity.grant.key, self.now);
            }
        }
    }

    fn check_written(&mut self, index: usize, span: &Span, record: &Record) {
        let (promises, author) = (&mut self.promises, span.stream.author);
        match record {
            Record::Submitted(submitted) => {
                let run = RunId::derive(&author, &submitted.nonce);
                let is_scheduled =
                    promises.plans.get(&run).is_some_and(|(plan, _)| bounds::is_scheduled(plan));
                let is_new = promises.authors.insert(run, author).is_none();
                self.tally.note_if(is_new, if is_scheduled { Seen::ScheduledRun } else { Seen::Run });
            }
            Record::Released(released) => {
                let wave = promises.waves.entry(released.run).or_default();
                self.tally.note_if(released.wave > *wave, Seen::Wave);
                *wave = released.wave.max(*wave);
            }
            Record::Request(request) => match request.action {
                Action::Cancel => self.tally.note(Seen::Cancel),
                Action::Abort { .. } => self.tally.note(Seen::Abort),
                Action::Retry(_) => {
                    promises.retried.insert(request.run);
                    self.tally.note(Seen::Retry);
                }
                Action::Decide { .. } => self.tally.note(Seen::Approval),
                Action::Pause | Action::Lift(_) => {}
            },
            Record::Stance(stance) if stance.cancelled => self.check_cancelled_by_right(index, stance.run),
            Record::Progress(progress) => self.check_outcome(progress, author),
            Record::Revoked(revocation) => self.note_revocation(index, revocation),
            Record::Twins(twins) => self.tally.note_if(twins.live, Seen::CloneFound),
            _ => {}
        }
    }

    pub fn check_launch(&mut self, index: usize, job: &Job) {
        self.tally.note(Seen::Job);
        self.tally.note_if(self.is_cut_off(index), Seen::OfflineJob);
        self.check_commanded(index, job);
        self.check_intent(index, job.id);
        self.check_once(index, job.id);
        self.check_pace(index, job.id);
        self.check_order(job.id);
    }
}
