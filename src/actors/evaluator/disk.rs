//! The evaluator's eye on the disk, and what it still answers when the journal takes nothing.

use std::path::PathBuf;

use tokio::sync::OwnedSemaphorePermit;

use super::Evaluator;
use crate::actors::deeds::Deed;
use crate::admin::messages::{self as m, Message, Request};
use crate::admin::views::Alarm;
use crate::admin::{Question, Response, Sight, respond};
use crate::engine::Refusal;
use crate::engine::alarm::AlarmKind;
use crate::model::time::{Period, SteadyTime};
use crate::store::Space;

/// A busy node looks no more often than this. An idle one does not look, unless its disk is full.
const GLANCE: Period = Period(250);

pub struct DiskWatch {
    with_ballast: bool,
    /// The folders with damaged journals, for as long as they are there.
    damaged: Vec<PathBuf>,
    space: Space,
    next_look: SteadyTime,
    /// Peers get these back when there is space, and until then are not listened to.
    withheld: Vec<OwnedSemaphorePermit>,
}

impl DiskWatch {
    pub fn new(with_ballast: bool, damaged: Vec<PathBuf>) -> Self {
        let (next_look, withheld) = Default::default();
        Self { with_ballast, damaged, space: Space::Ample, next_look, withheld }
    }

    pub(super) fn look_now(&mut self) {
        self.next_look = SteadyTime::default();
    }

    pub(super) fn wake(&self) -> Option<SteadyTime> {
        (self.space != Space::Ample).then_some(self.next_look)
    }

    fn add_alarms(&mut self, alarms: &mut Vec<Alarm>) {
        if let Space::Stalled(reason) = &self.space {
            alarms.retain(|alarm| alarm.kind != AlarmKind::Disk);
            let message = format!(
                "the journal cannot be written: {reason}. Nothing starts or is acknowledged, the runner keeps its \
                 jobs' results, and the node goes on by itself once it can"
            );
            alarms.push(Alarm { kind: AlarmKind::Disk, message });
        }
        self.damaged.retain(|folder| folder.exists());
        alarms.extend(self.damaged.iter().map(|folder| Alarm {
            kind: AlarmKind::Damage,
            message: format!(
                "the journal was damaged, and was cut back to what is sound; peers refill what they hold. \
                 The damaged files are in {}, and this alarm ends when that is removed",
                folder.display()
            ),
        }));
    }
}

pub fn stalled(reason: &str) -> Refusal {
    let refusal = Refusal::new(format!("the journal cannot be written: {reason}"));
    refusal.hint("`outstation doctor` says more; the node goes on by itself once it can")
}

impl Evaluator {
    pub(super) fn look_at_disk(&mut self, now: SteadyTime) {
        let watch = &mut self.setup.disk;
        if now < watch.next_look {
            return;
        }
        let space = self.setup.reader.space(watch.with_ballast);
        match (watch.space == Space::Ample, space == Space::Ample) {
            (true, false) => tracing::warn!("the disk is full or failing, so no job starts until that ends"),
            (false, true) => tracing::info!("the disk has space again"),
            _ => {}
        }
        self.node.handle_disk_full(space != Space::Ample);
        (watch.space, watch.next_look) = (space, now + GLANCE);
        self.give_back(Vec::new());
    }

    pub(super) fn give_back(&mut self, permits: Vec<OwnedSemaphorePermit>) {
        let watch = &mut self.setup.disk;
        watch.withheld.extend(permits);
        if matches!(watch.space, Space::Ample | Space::Short) && !watch.withheld.is_empty() {
            let permits = std::mem::take(&mut watch.withheld);
            self.deeds.push(Deed::then(move || drop(permits)));
        }
    }

    /// Hands back a request that the disk has no bearing on. The others are answered at once, since no reply gets
    /// past a journal that stalls.
    pub(super) fn answer_for_disk(&mut self, question: Question) -> Option<Question> {
        let answer = match (&question.request, &self.setup.disk.space) {
            (Request::Status(_), _) => {
                let mut status = Sight::new(&self.node, &self.contacts).status();
                self.setup.disk.add_alarms(&mut status.alarms);
                Ok(m::Status::reply(status))
            }
            (request, Space::Stalled(reason))
                if !question.provisional || matches!(request, Request::Turn(_)) =>
            {
                Err(stalled(reason))
            }
            (_, Space::Stalled(reason)) => {
                let response = respond(&mut self.node, &self.contacts, &question.caller, question.request);
                response
                    .and_then(|it| if let Response::Now(view) = it { Ok(view) } else { Err(stalled(reason)) })
            }
            (Request::Apply(apply), _) if !apply.dry_run => match self.node.check_disk() {
                Ok(()) => return Some(question),
                Err(refusal) => Err(refusal),
            },
            _ => return Some(question),
        };
        let _ = question.to.send(answer);
        None
    }
}
