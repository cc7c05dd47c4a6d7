//! The promises that hold after every step, judged from the disks and the runners and not by a node's own word.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use outstation::engine::Node;
use outstation::engine::tasking::{Recipe, RunState};
use outstation::model::definition::{OnFailure, When};
use outstation::model::entry::Entry;
use outstation::model::grant::{Role, Scope};
use outstation::model::id::{Hash, Ordinal, RunId};
use outstation::model::job::{Exit, JobId, JobResult};
use outstation::model::plan::Plan;
use outstation::model::record::Record;
use outstation::model::stream::{Audience, Position, Span, StreamId};
use outstation::model::work::Phase;

use crate::agent::Agent;
use crate::disk::{Disk, spans};
use crate::view::{States, heads, states};

const DEFAULT_ATTEMPTS: u32 = 3;

pub enum Acknowledgement {
    Run(RunId),
    Cancel(RunId),
}

fn records(span: &Span) -> impl Iterator<Item = (u64, RunId, Record)> {
    (span.after.count + 1..).zip(&span.records).filter_map(|(count, envelope)| {
        let record = Record::open(envelope)?;
        let run = match &record {
            Record::Submitted(it) => RunId::derive(&span.stream.author, &it.nonce),
            Record::Order(it) => RunId::derive(&span.stream.author, &it.nonce),
            Record::Released(it) => it.run,
            Record::Request(it) => it.run,
            Record::Relayed(it) => it.run,
            Record::Stance(it) => it.run,
            Record::Progress(it) => it.run,
            Record::Answer(it) => it.run,
            _ => return None,
        };
        Some((count, run, record))
    })
}

/// For each run, a number that stands for the set of its records that one node holds.
#[derive(Default)]
pub struct Fingerprints(BTreeMap<RunId, u64>);

impl Fingerprints {
    /// Returns the runs concerned.
    pub fn add(&mut self, entries: &[Entry]) -> BTreeSet<RunId> {
        let mut runs = BTreeSet::new();
        for span in spans(entries) {
            for (count, run, _) in records(span) {
                let place = Hash::for_purpose("place", &(&span.stream, span.after.incarnation, count));
                *self.0.entry(run).or_default() ^= u64::from_le_bytes(place.prefix());
                runs.insert(run);
            }
        }
        runs
    }
}

#[derive(Default)]
struct History {
    /// Each that its owner has made durable.
    phases: BTreeSet<Phase>,
    /// Since it was last reopened.
    attempts: u32,
    jobs: BTreeSet<u32>,
}

#[derive(Default)]
pub struct Promises {
    /// A disk was set back with no peer in reach, which is the stated limit of running nothing twice.
    pub rolled_back: bool,
    /// Nodes prune, so the records that they have folded no longer say what they hold.
    pub pruning: bool,
    /// Nodes are revoked, which closes connections and changes what a run's records say.
    pub revoking: bool,
    /// Each that a hub has seen at its end, and that may so be pruned.
    pub ended: BTreeSet<RunId>,
    /// Someone has asked for a retry, which lifts a cancel.
    pub retried: BTreeSet<RunId>,
    pub acknowledged: BTreeMap<RunId, usize>,
    plans: BTreeMap<RunId, (Plan, Arc<Recipe>)>,
    histories: BTreeMap<(RunId, Ordinal), History>,
    sent: BTreeSet<RunId>,
    /// Cancelled before any of it left its author's disk or started there.
    stillborn: BTreeSet<RunId>,
    shown: BTreeMap<(RunId, u64, Scope), (RunState, States)>,
}

impl Promises {
    pub fn note_sent(&mut self, span: &Span) {
        self.sent.extend(records(span).map(|(_, run, _)| run));
    }

    pub fn note_acknowledged(&mut self, machine: usize, acknowledgements: Vec<Acknowledgement>) {
        for acknowledgement in acknowledgements {
            match acknowledgement {
                Acknowledgement::Run(run) => assert_eq!(self.acknowledged.insert(run, machine), None),
                Acknowledgement::Cancel(run) => {
                    self.stillborn.extend((!self.sent.contains(&run)).then_some(run))
                }
            }
        }
    }

    pub fn note_durable(&mut self, entries: &[Entry]) {
        for (_, run, record) in spans(entries).filter(|span| span.signature.is_none()).flat_map(records) {
            if let Record::Progress(progress) = record {
                let history = self.histories.entry((run, progress.ordinal)).or_default();
                history.phases.insert(progress.status.phase);
                if progress.status.phase == Phase::Reopened {
                    history.attempts = 0;
                }
            }
        }
    }

    pub fn note_ended(&mut self, JobResult { id, exit, .. }: &JobResult) {
        if matches!(exit, Exit::Code(75) | Exit::Stopped) {
            let history = self.histories.entry((id.run, id.ordinal)).or_default();
            history.attempts = history.attempts.saturating_sub(1);
        }
    }

    pub fn check_restart(&self, machine: usize, node: &Node, disk: &Disk) {
        let ends =
            spans(&disk.journal).map(|span| ((span.stream.clone(), span.after.incarnation), span.end()));
        let ends = ends.collect::<BTreeMap<_, _>>().into_iter().map(|((stream, _), end)| (stream, end));
        let floor =
            |id: &StreamId, end: &Position| node.known().streams.get(id).unwrap().floor(end.incarnation);
        let above = ends.filter(|(id, end)| end.count > floor(id, end));
        // What follows a void floor may be stranded behind a compaction.
        let stands = |(id, _): &(StreamId, Position)| !node.known().members.is_revoked(&id.author);
        let held: Vec<_> = heads(node).into_iter().filter(stands).collect();
        assert_eq!(held, above.filter(stands).collect::<Vec<_>>(), "a node holds all that is durable");
        for (run, _) in self.acknowledged.iter().filter(|(_, at)| **at == machine) {
            assert!(
                node.runs().contains(*run) || self.may_be_pruned(run),
                "the acknowledged run {run} is lost"
            );
        }
    }

    pub fn may_be_pruned(&self, run: &RunId) -> bool {
        self.pruning && self.ended.contains(run)
    }

    pub fn check_batch(&mut self, agent: &mut Agent, entries: &[Entry]) {
        let (node, seat) = (&agent.node, &agent.node.known().me.seat);
        for span in spans(entries).filter(|_| seat.role == Role::Edge) {
            let allowed =
                [Audience::Fleet, Audience::Orders(seat.site.clone()), Audience::Reports(seat.site.clone())];
            assert!(allowed.contains(&span.stream.audience), "{} holds {:?}", seat.name, span.stream);
        }
        let lives = node.runs().loaded().filter_map(|run| Some((run.id, run.live.as_ref().ok()?)));
        self.ended
            .extend(lives.filter(|(_, live)| seat.is_hub() && live.state().is_final()).map(|(run, _)| run));
        for run in agent.fingerprints.add(entries) {
            let Some(live) = node.runs().get(run).and_then(|run| run.live.as_ref().ok()) else { continue };
            if !live.is_part() {
                self.plans.entry(run).or_insert_with(|| (live.plan.clone(), Arc::clone(&live.recipe)));
            }
            // A node that joins changes what is shown without any record of the run.
            if !self.pruning && !self.revoking && live.owners.iter().all(|owner| owner.key.is_some()) {
                let shown = (live.state(), states(node, run).unwrap());
                let key = (run, agent.fingerprints.0[&run], seat.scope());
                let first = self.shown.entry(key).or_insert_with(|| shown.clone());
                assert_eq!(*first, shown, "{} reads the same records of run {run} differently", seat.name);
            }
        }
    }

    pub fn check_launch(&mut self, job: JobId) {
        let lifted = self.retried.contains(&job.run);
        assert!(lifted || !self.stillborn.contains(&job.run), "{job} starts though its run was cancelled");
        let (plan, recipe) = &self.plans[&job.run];
        let rule = &recipe.steps[plan.assignments[job.ordinal as usize].step as usize];
        let history = self.histories.entry((job.run, job.ordinal)).or_default();
        assert!(history.phases.contains(&Phase::Running), "{job} starts before its intent is durable");
        if !self.rolled_back {
            assert!(history.jobs.insert(job.number), "{job} starts twice");
            assert!(!history.phases.contains(&Phase::Completed), "{job} starts after its completion");
            history.attempts += 1;
            let attempts = rule.job.retry.attempts.map_or(DEFAULT_ATTEMPTS, u32::from);
            assert!(history.attempts <= attempts, "{job} is past its attempts");
        }
        self.check_needs(job);
    }

    /// Of the steps that it names. The reference test covers those further upstream.
    fn check_needs(&self, job: JobId) {
        let (plan, recipe) = &self.plans[&job.run];
        let own = &plan.assignments[job.ordinal as usize];
        let flow = &recipe.steps[own.step as usize].flow;
        let is_under = |below, above: u32| plan.line(below).any(|it| *it == plan.targets[above as usize]);
        let reached = |ordinal, phase| {
            self.histories.get(&(job.run, ordinal)).is_some_and(|history| history.phases.contains(&phase))
        };
        let mut any_failed = false;
        for (step, rule) in (0..).zip(&recipe.steps) {
            let waits_for_all = flow.needs_all.contains(&rule.name);
            if !waits_for_all && !flow.needs.contains(&rule.name) {
                continue;
            }
            let all = plan.assignments.iter().filter(|it| (it.root, it.step) == (own.root, step));
            let (on_line, others): (Vec<_>, Vec<_>) = all.partition(|it| {
                waits_for_all || is_under(it.target, own.target) || is_under(own.target, it.target)
            });
            for needed in if on_line.is_empty() { others } else { on_line } {
                let failed =
                    reached(needed.ordinal, Phase::Failed) || reached(needed.ordinal, Phase::Interrupted);
                any_failed |= failed;
                let met = match flow.when {
                    None if failed && rule.flow.on_failure == OnFailure::Continue => true,
                    None | Some(When::Completed) => reached(needed.ordinal, Phase::Completed),
                    Some(When::Failed | When::Always) => true,
                };
                assert!(met, "{job} starts before assignment {} has let it", needed.ordinal);
            }
        }
        assert!(any_failed || flow.when != Some(When::Failed), "{job} starts though nothing has failed");
    }
}
