//! Promise 2: what a node has acknowledged, to a person or to its runner, is on its disk and comes back from there.

use std::collections::BTreeMap;

use outstation::engine::Node;
use outstation::engine::effect::{Batch, Effect, JobEffect};
use outstation::model::id::RunId;
use outstation::model::job::JobId;
use outstation::model::stream::{Position, StreamId};
use outstation::model::work::Phase;

use crate::disk::spans;
use crate::fleet::Fleet;
use crate::view::heads;

pub enum Acknowledgement {
    Run(RunId),
    Cancel(RunId),
}

impl Fleet {
    pub fn check_acknowledged(&mut self, index: usize, acknowledgement: Acknowledgement) {
        let machine = &mut self.machines[index];
        let past = &mut machine.disk.past;
        match acknowledgement {
            Acknowledgement::Run(run) => {
                assert!(past.runs.contains(&run), "promise 2: run {run} is acknowledged and not on disk");
                past.acknowledged.insert(run);
            }
            Acknowledgement::Cancel(run) => {
                let is_durable = past.cancels.contains(&(run, machine.identity.grant.key));
                assert!(is_durable, "promise 2: the cancel of {run} is acknowledged and not on disk");
                // A copy gets its own key's orders without waiting for what follows them.
                let is_unknown = !self.promises.sent.contains(&run) && machine.set_back.is_none();
                self.promises.stillborn.extend(is_unknown.then_some(run));
            }
        }
    }

    pub fn check_restart(&self, index: usize, node: &Node) {
        let disk = &self.machines[index].disk;
        let ends = spans(&disk.journal).map(|span| ((&span.stream, span.after.incarnation), span.end()));
        let ends = ends.collect::<BTreeMap<_, _>>().into_iter().map(|((id, _), end)| (id.clone(), end));
        let floor = |id: &StreamId, end: &Position| {
            node.known().streams.get(id).map_or(0, |stream| stream.floor(end.incarnation))
        };
        let above = ends.filter(|(id, end)| end.count > floor(id, end));
        // What follows a void floor may be stranded behind a compaction.
        let stands = |(id, _): &(StreamId, Position)| !node.known().members.is_revoked(&id.author);
        let held: Vec<_> = heads(node).into_iter().filter(stands).collect();
        let durable: Vec<_> = above.filter(stands).collect();
        assert!(held == durable, "promise 2: a node comes back with {held:?} of {durable:?}");
        for run in &disk.past.acknowledged {
            let is_kept = node.runs().contains(*run) || self.promises.may_be_pruned(run);
            assert!(is_kept, "promise 2: the acknowledged run {run} is lost");
        }
    }

    pub(super) fn check_intent(&self, index: usize, job: JobId) {
        let history = self.machines[index].disk.past.own.get(&(job.run, job.ordinal));
        let is_durable = history.is_some_and(|it| it.intents.contains(&job.number));
        assert!(is_durable, "promise 2: {job} starts before its intent is on disk");
    }

    /// The runner's copy of the result is the last.
    pub fn check_forgotten(&self, index: usize, job: JobId) {
        let machine = &self.machines[index];
        // A job from before a restore may have the number that the next one is given.
        let history =
            machine.disk.past.own.get(&(job.run, job.ordinal)).filter(|it| it.launched.contains(&job.number));
        let is_open =
            history.is_some_and(|it| (it.status.phase, it.status.jobs) == (Phase::Running, job.number));
        let is_moot = self.promises.may_be_void(&job.run) || self.promises.may_be_pruned(&job.run);
        assert!(!is_open || is_moot, "promise 2: the result of {job} is dropped before it is on disk");
    }

    /// The room that is left is for the results of the jobs that have begun.
    pub(super) fn check_full_disk(&self, index: usize, batch: &Batch) {
        for effect in batch.effects.iter().filter(|_| self.machines[index].full) {
            if let Effect::Job(JobEffect::Launch { job, .. }) = effect {
                self.check_intent(index, job.id);
            }
        }
    }
}
