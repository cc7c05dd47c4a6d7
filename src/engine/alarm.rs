//! States that someone should know of. They are derived, so each ends when its cause does.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Node;
use super::tasking::Unready;
use crate::model::edit::{Namespace, Part};
use crate::model::grant::Scope;
use crate::model::stream::StreamId;
use crate::model::time::Period;

/// How long an author is reminded that an approval's owner did not take its answer.
const OVERRULED_SHOWN_FOR: Period = Period::days(3);
const ALARMS_OF_A_KIND: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AlarmKind {
    Budget,
    Clock,
    Clone,
    Conflict,
    Damage,
    Disk,
    DuplicateName,
    Exposed,
    Fork,
    Overruled,
    Quorum,
    Quota,
    Receipt,
    Recovering,
    Restored,
    Revoked,
    Schedule,
    Service,
    Unreadable,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Alarm {
    pub kind: AlarmKind,
    pub message: String,
}

impl Node {
    pub fn alarms(&self) -> Vec<Alarm> {
        let (known, mut alarms) = (&self.known, Vec::new());
        let mut raise = |kind, messages: &mut dyn Iterator<Item = String>| {
            alarms.extend(messages.take(ALARMS_OF_A_KIND).map(|message| Alarm { kind, message }));
        };
        let stream = |id: &StreamId| match known.members.seat(&id.author) {
            Some(seat) => format!("{} from {}", id.audience, seat.name),
            None => id.audience.to_string(),
        };

        let clock = known.clock.is_wrong(known.now).then(|| {
            format!(
                "the clock reads {:.0}, but it must be after {:.0}. Windows stay shut and schedules wait until it is set; \
                 if it is right, run `outstation trust-clock`",
                known.now.wall.timestamp(),
                known.clock.floor().timestamp()
            )
        });
        raise(AlarmKind::Clock, &mut clock.into_iter());
        let viewer = known.me.seat.scope();
        raise(AlarmKind::Conflict, &mut known.catalog.conflicts(&viewer).map(|(subject, scope)| {
            let what = subject.namespace.noun();
            let place = scope.site().filter(|_| viewer == Scope::Fleet).map(|site| format!(" at site {site}")).unwrap_or_default();
            let mend = match subject.part {
                Part::Definition if subject.namespace == Namespace::Artifact => "push",
                Part::Definition => "apply",
                Part::Active | Part::StepActive(_) => "enable or disable",
            };
            format!("concurrent edits of the {what} `{}` conflict{place}, and one of them holds; {mend} it again to settle it", subject.name)
        }));
        raise(AlarmKind::Conflict, &mut known.secret_conflicts());
        raise(AlarmKind::Exposed, &mut known.exposed_secrets());
        raise(AlarmKind::DuplicateName, &mut known.members.shadowed().map(|member| {
            let seat = &member.grant.seat;
            format!("two nodes were granted the name `{}`, and the one at site {} gets no work; join it again under another name", seat.name, seat.site)
        }));
        raise(
            AlarmKind::Fork,
            &mut self.peers.forked().map(|id| {
                format!(
                    "{} hold two different records at one position, so no more of them are taken",
                    stream(id)
                )
            }),
        );
        let recent =
            self.runs.overruled(known).filter(|it| known.now.steady.since(it.told) < OVERRULED_SHOWN_FOR);
        raise(
            AlarmKind::Overruled,
            &mut recent
                .map(|it| format!("your answer to approval {} was not taken: {}", it.assignment, it.reason)),
        );
        raise(AlarmKind::Quota, &mut self.check_quota().err().map(|refusal| refusal.message).into_iter());
        raise(AlarmKind::Receipt, &mut self.withheld_receipts().map(|(site, count, left)| {
            format!(
                "site {site} has yet to send {count} of the plans and definitions that its runs name, so it cannot prune \
                 them for up to {}; run `outstation sync` there, and look at its uplink's budget",
                left.roughly()
            )
        }));
        let message =
            "this node has been revoked, and starts no work; to use the box again, join a new folder";
        raise(
            AlarmKind::Revoked,
            &mut known.members.is_revoked(&known.me.key).then(|| message.to_owned()).into_iter(),
        );
        let message = "this node is fetching the records of the node that it replaces, and takes no orders until it has them";
        raise(AlarmKind::Recovering, &mut (!known.has_inherited()).then(|| message.to_owned()).into_iter());
        let reports = known.own_reports();
        let is_torn = known.streams.iter().any(|(id, it)| id.author == known.me.key && !it.is_whole());
        let recovering =
            is_torn || (!known.streams.is_sound(&reports) && !known.streams.is_unreadable(&reports));
        let message = "this node is fetching records that it wrote and lost, and holds back work until it has them all. \
                       If no peer has them, run `outstation trust-data`";
        raise(AlarmKind::Recovering, &mut recovering.then(|| message.to_owned()).into_iter());
        raise(
            AlarmKind::Schedule,
            &mut self
                .schedules
                .failures()
                .map(|(name, reason)| format!("the schedule `{name}` could not start its run: {reason}")),
        );
        raise(AlarmKind::Unreadable, &mut known.streams.unreadable().filter(|id| !known.members.is_revoked(&id.author)).map(|id| {
            format!("{} hold a record that this version cannot read, so new work from them is held; upgrade this node", stream(id))
        }));
        raise(
            AlarmKind::Unreadable,
            &mut self.runs.loaded().filter_map(|run| match &run.live {
                Err(Unready::Unreadable(reason)) => {
                    Some(format!("run {} is held, because {reason}; upgrade this node", run.id))
                }
                _ => None,
            }),
        );
        alarms.extend(self.recovery_alarms().take(ALARMS_OF_A_KIND));
        alarms
    }
}
