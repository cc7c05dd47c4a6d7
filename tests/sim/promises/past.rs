//! What has ever been on one disk, compacted or not. A backup or a clone takes it along.

use std::collections::{BTreeMap, BTreeSet};

use outstation::model::edit::{Part, SiteCopy};
use outstation::model::id::{BootId, PublicKey, RunId};
use outstation::model::record::Record;
use outstation::model::recovery::Twins;
use outstation::model::stream::{Audience, Span};
use outstation::model::work::{Action, Phase, Progress, Stance, Status};

use super::{Assignment, Completions, run_of};
use crate::fleet::Instant;

/// Of one of the node's own assignments.
#[derive(Clone, Default)]
pub struct History {
    pub status: Status,
    pub since: Instant,
    /// The numbers of its jobs.
    pub intents: BTreeSet<u32>,
    pub launched: BTreeSet<u32>,
    /// Since it was last reopened.
    pub attempts: u32,
    /// When its last job failed.
    pub failed: Option<(Instant, BootId)>,
}

#[derive(Clone, Default)]
pub struct Past {
    pub acknowledged: BTreeSet<RunId>,
    pub(super) runs: BTreeSet<RunId>,
    pub(super) submitted: BTreeSet<RunId>,
    pub(super) completed: Completions,
    pub(super) own: BTreeMap<Assignment, History>,
    pub(super) stances: BTreeMap<RunId, Stance>,
    /// By a pause, an abort or a cancel.
    pub(super) halted: BTreeSet<RunId>,
    pub(super) cancels: BTreeSet<(RunId, PublicKey)>,
    /// The questions that were answered at this node, each with its status's serial.
    pub(super) answered: BTreeSet<(Assignment, u32)>,
    pub(super) revoked: BTreeSet<PublicKey>,
    /// Something has been enabled or disabled.
    pub(super) switched: bool,
    pub(super) twins: Twins,
}

impl Past {
    pub fn note(&mut self, span: &Span, record: &Record, me: PublicKey, now: Instant) {
        let author = span.stream.author;
        self.runs.extend(run_of(span, record));
        match record {
            Record::Submitted(_) => self.submitted.extend(run_of(span, record)),
            Record::Progress(progress) => {
                let is_completed = progress.status.phase == Phase::Completed;
                self.completed.extend(is_completed.then_some(((progress.run, progress.ordinal), author)));
                if author == me {
                    self.note_own(progress, span.signature.is_some(), now);
                }
            }
            Record::Stance(stance) if author == me => {
                let held = self.stances.entry(stance.run).or_insert(*stance);
                *held = (*stance).max(*held);
            }
            Record::Request(request) => match request.action {
                Action::Cancel | Action::Pause | Action::Abort { .. } => {
                    self.halted.insert(request.run);
                    self.cancels.extend((request.action == Action::Cancel).then_some((request.run, author)));
                }
                Action::Decide { asked, .. } if span.signature.is_none() => {
                    self.answered.insert(((request.run, asked.ordinal), asked.serial));
                }
                _ => {}
            },
            Record::Revoked(revocation) if span.stream.audience == Audience::Fleet => {
                self.revoked.insert(revocation.key);
            }
            Record::Edit(edit) | Record::SiteCopy(SiteCopy { edit, .. }) => {
                self.switched |= edit.subject.part != Part::Definition;
            }
            Record::Twins(twins) if author == me => self.twins = self.twins.max(*twins),
            _ => {}
        }
    }

    /// `fetched`: it is of another branch, with counts of its own.
    fn note_own(&mut self, Progress { run, ordinal, status }: &Progress, fetched: bool, now: Instant) {
        let history = self.own.entry((*run, *ordinal)).or_default();
        history.intents.extend((status.phase == Phase::Running).then_some(status.jobs));
        let rank = |status: &Status| (status.phase == Phase::Completed, status.clone());
        if rank(status) > rank(&history.status) {
            (history.status, history.since) = (status.clone(), now);
            if fetched || status.phase == Phase::Reopened {
                (history.attempts, history.failed) = (0, None);
            }
            history.launched.retain(|_| !fetched);
        }
    }
}
