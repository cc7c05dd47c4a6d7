//! What a node holds back while it cannot trust its own disk: when that is full, was set back, or was copied.

mod twins;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use self::twins::Roll;
use super::alarm::{Alarm, AlarmKind};
use super::authority::Member;
use super::{Known, Node, Refusal};
use crate::model::edit::Part;
use crate::model::entry::Note;
use crate::model::id::{PublicKey, RunId};
use crate::model::job::{JobId, JobResult};
use crate::model::recovery::{Imprint, Provenance};
use crate::model::time::{Period, SteadyTime, WallTime};

/// A copy with unfinished work waits this long after its sync, in case the original is alive and answers.
const TWIN_WAIT: Period = Period::seconds(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hindrance {
    DiskFull,
    SetBack,
    Twin,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Recovery {
    imprint: Option<Imprint>,
    /// When the folder was last found to be set back. It only rises.
    set_back_at: Option<WallTime>,
    /// When it last got records under its own key, which is all that an image of a whole disk notices.
    fetched_own_at: Option<WallTime>,
    /// When it had last heard from each node by then.
    heard_before: BTreeMap<PublicKey, WallTime>,
    /// The node may have done more than its journal says.
    unsure: bool,
    roll: Roll,
    #[serde(skip)]
    parting: bool,
    #[serde(skip)]
    disk_full: bool,
    /// When a sync first ended with any peer, and with one that is sure of its copy of this node's reports.
    #[serde(skip)]
    synced: Option<SteadyTime>,
    #[serde(skip)]
    witnessed: Option<SteadyTime>,
    /// Runs that go on all the same: those started here since, and those that someone has resumed.
    #[serde(skip)]
    freed: BTreeSet<RunId>,
    /// Of jobs whose intents are lost, and may yet come back from a peer.
    #[serde(skip)]
    results: BTreeMap<JobId, JobResult>,
    #[serde(skip)]
    wake: Option<SteadyTime>,
}

impl Recovery {
    pub(super) fn is_unsure(&self) -> bool {
        self.unsure
    }

    pub(super) fn set_back_at(&self) -> Option<WallTime> {
        self.set_back_at
    }

    pub(super) fn note_fetched_own(&mut self, at: WallTime) {
        self.fetched_own_at = Some(at);
    }

    /// What it wrote up to then may have come back only in part.
    pub(super) fn incomplete_until(&self) -> Option<WallTime> {
        self.set_back_at.max(self.fetched_own_at)
    }

    /// Since the folder was set back. It needs no clock that is right.
    pub(super) fn has_heard(&self, member: &Member) -> bool {
        member.heard != self.heard_before.get(&member.grant.key).copied()
    }

    pub(super) fn wake(&self) -> Option<SteadyTime> {
        self.wake
    }

    /// Nobody has yet told it what became of its orders.
    pub(super) fn is_uninformed(&self, run: RunId) -> bool {
        self.unsure && self.synced.is_none() && !self.freed.contains(&run)
    }

    pub(super) fn note_submitted(&mut self, run: RunId) {
        self.freed.extend(self.unsure.then_some(run));
    }

    pub(super) fn keep_result(&mut self, result: JobResult) {
        self.results.insert(result.id, result);
    }
}

impl Known {
    /// Why this node starts nothing of the run; or, with none, why it fires no schedule.
    pub fn hindrance(&self, run: Option<RunId>) -> Option<Hindrance> {
        let recovery = &self.recovery;
        if recovery.parting || recovery.roll.must_yield(&self.me.key, recovery.set_back_at) {
            Some(Hindrance::Twin)
        } else if recovery.unsure && run.is_none_or(|run| !recovery.freed.contains(&run)) {
            Some(Hindrance::SetBack)
        } else {
            recovery.disk_full.then_some(Hindrance::DiskFull)
        }
    }

    /// Whether what it holds of its own part in the run may not be the latest.
    pub(super) fn doubts(&self, run: RunId) -> bool {
        matches!(self.hindrance(Some(run)), Some(Hindrance::SetBack | Hindrance::Twin))
    }

    pub(super) fn is_a_restored_hub(&self) -> bool {
        self.me.seat.is_hub() && self.recovery.set_back_at.is_some()
    }

    /// Whether any other node holds this one's reports.
    fn has_witness(&self) -> bool {
        let (mut others, audience) = (self.members.iter().map(|it| &it.grant), self.own_reports().audience);
        others.any(|other| other.key != self.me.key && other.seat.reads(&audience))
    }
}

impl Node {
    /// The driver says, straight after `start`, which folder the journal is in.
    pub fn handle_imprint(&mut self, imprint: Imprint) {
        if self.known.recovery.imprint != Some(imprint) {
            self.note(Note::Provenance(Provenance::SetBack(imprint)));
            // Whatever fell due until now may have run.
            for (timetable, through) in self.schedules.fired() {
                self.note(Note::Fired { timetable, through: Some(through.max(self.known.now.wall)) });
            }
            self.handle_suspicion();
        }
    }

    pub fn handle_disk_full(&mut self, full: bool) {
        if std::mem::replace(&mut self.known.recovery.disk_full, full) && !full {
            self.look_at_all_work_again();
        }
    }

    pub fn check_disk(&self) -> Result<(), Refusal> {
        if !self.known.recovery.disk_full {
            return Ok(());
        }
        let refusal = Refusal::new("the data folder's disk is full, so this node takes nothing new");
        Err(refusal.hint("free some space, and try again"))
    }

    /// The operator says that this folder is the node's only one, and that it is to go on from what it holds.
    pub fn handle_trust_data(&mut self) {
        self.end_twins();
        self.mend_floors();
        if self.known.recovery.unsure {
            self.become_sure();
        }
    }

    /// Lets one run go on that a restore holds. False if it is not held so.
    pub fn handle_free(&mut self, run: RunId) -> bool {
        let held = self.known.hindrance(Some(run)) == Some(Hindrance::SetBack);
        if held {
            self.known.recovery.freed.insert(run);
            self.runs.reconsider_all();
        }
        held
    }

    pub(super) fn look_at_all_work_again(&mut self) {
        self.runs.reconsider_all();
        self.schedules.forget_timetables();
        self.site.charter_due = true;
        self.pruning.stirred = true;
    }

    pub(super) fn fold_provenance(&mut self, provenance: Provenance) {
        let recovery = &mut self.known.recovery;
        match provenance {
            Provenance::Original(imprint) => recovery.imprint = Some(imprint),
            Provenance::SetBack(imprint) => {
                let after_last = recovery.set_back_at.unwrap_or_default() + Period(1);
                recovery.set_back_at = Some(self.known.now.wall.max(after_last));
                let members = self.known.members.iter();
                recovery.heard_before = members.filter_map(|it| Some((it.grant.key, it.heard?))).collect();
                (recovery.imprint, recovery.unsure) = (Some(imprint), true);
                // Any of them may have been redeemed since.
                self.invitations.expire_all();
            }
            Provenance::Current => recovery.unsure = false,
        }
    }

    fn become_sure(&mut self) {
        self.note(Note::Provenance(Provenance::Current));
        let recovery = &mut self.known.recovery;
        (recovery.freed, recovery.wake) = Default::default();
        for result in std::mem::take(&mut recovery.results).into_values() {
            self.handle_result(result);
        }
        self.stop_unrecorded_jobs();
        self.announce_presence();
        self.look_at_all_work_again();
        self.part_from_the_unsure();
    }

    fn has_held_work(&self) -> bool {
        let mut held = self.runs.loaded().filter(|run| self.known.doubts(run.id));
        held.any(|run| run.live.as_ref().is_ok_and(|live| live.has_open_work_here()))
    }

    /// True if it has changed what may start.
    pub(super) fn poll_recovery(&mut self) -> bool {
        let answered = self.poll_roll();
        if !self.known.recovery.unsure {
            return answered;
        }
        let (now, was_informed) = (self.known.now.steady, self.known.recovery.synced.is_some());
        for is_witness in self.refills() {
            let recovery = &mut self.known.recovery;
            recovery.synced.get_or_insert(now);
            recovery.witnessed = recovery.witnessed.or(is_witness.then_some(now));
        }
        let Recovery { synced, witnessed, .. } = self.known.recovery;
        let informed = synced.is_some() || self.known.members.iter().nth(1).is_none();
        let sure_at = match witnessed {
            Some(then) if self.has_held_work() => Some(then + TWIN_WAIT),
            // With nobody to ask, only a person can say whether unfinished work was finished.
            None if !informed || self.known.has_witness() || self.has_held_work() => None,
            _ => Some(now),
        };
        self.known.recovery.wake = sure_at;
        if sure_at.is_some_and(|time| time <= now) {
            self.become_sure();
            return true;
        }
        let is_news = synced.is_some() && !was_informed;
        if is_news {
            self.runs.reconsider_all();
        }
        answered || is_news
    }

    pub(super) fn recovery_alarms(&self) -> impl Iterator<Item = Alarm> {
        let recovery = &self.known.recovery;
        let disk = recovery.disk_full.then(|| Alarm {
            kind: AlarmKind::Disk,
            message: "the data folder's disk is full, so no job starts and no run is taken. Running jobs' \
                      results are kept, and the node goes on by itself when space is freed"
                .to_owned(),
        });
        let restored = recovery.unsure.then(|| {
            let remedy = match self.known.has_witness() || !self.has_held_work() {
                true => "They go on once it has synced with a peer that holds its results, or after `outstation trust-data`",
                false => "No other node knows what it did since. Cancel the runs that were finished, and then run `outstation trust-data`",
            };
            let message = format!(
                "this node's data was restored, copied or cut back, so it holds its unfinished work and its schedules. {remedy}"
            );
            Alarm { kind: AlarmKind::Restored, message }
        });
        let lost = self.known.is_a_restored_hub().then(|| self.known.catalog.lost()).into_iter().flatten();
        let lost = lost.map(|subject| {
            let mend = if subject.part == Part::Definition { "apply" } else { "enable or disable" };
            let message = format!(
                "a site has an edit of the {} `{}` that this hub lost in its restore; {mend} it again to settle it",
                subject.namespace.noun(),
                subject.name
            );
            Alarm { kind: AlarmKind::Conflict, message }
        });
        disk.into_iter().chain(restored).chain(self.twin_alarms()).chain(lost)
    }
}
