//! What has happened at a node, as the difference between two looks at it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Handle;
use super::messages::{self as m, Answer};
use super::views::{Alarm, Approval, Peer, RunState, RunSummary};
use crate::model::id::{AssignmentId, RunId};
use crate::model::name::Name;

/// The least time between two looks.
const PACE: Duration = Duration::from_millis(200);
/// Looking takes no more than one part in this many of the time.
const SHARE: u32 = 20;
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    /// It is new, or in another state.
    Run {
        run: RunSummary,
    },
    Approval {
        approval: Approval,
    },
    /// It was answered, has expired or was cancelled.
    ApprovalEnded {
        assignment: AssignmentId,
    },
    Alarm {
        alarm: Alarm,
    },
    AlarmEnded {
        alarm: Alarm,
    },
    /// It has connected, or is no longer connected.
    Peer {
        peer: Peer,
    },
}

/// As much of the last look as it takes to tell what is new.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Seen {
    runs: BTreeMap<RunId, (RunState, Option<Timestamp>)>,
    approvals: BTreeSet<(AssignmentId, Timestamp)>,
    alarms: Vec<Alarm>,
    connected: BTreeSet<Name>,
}

/// Those that `more` has beyond `fewer`. A message may hold a time that moves, so only the number of a kind counts.
fn surplus(more: &[Alarm], fewer: &[Alarm]) -> Vec<Alarm> {
    let count = |alarms: &[Alarm], like: &Alarm| alarms.iter().filter(|it| it.kind == like.kind).count();
    let mut found = Vec::new();
    for alarm in more.iter().rev().filter(|alarm| !fewer.contains(alarm)) {
        if count(&found, alarm) + count(fewer, alarm) < count(more, alarm) {
            found.push(alarm.clone());
        }
    }
    found
}

impl Seen {
    /// So that the next look tells again of what still waits for a person.
    pub fn without_open_matters(self) -> Self {
        Self { runs: self.runs, connected: self.connected, ..Self::default() }
    }
}

pub struct Watcher {
    agent: Handle,
    pub seen: Seen,
    pause: Duration,
}

impl Watcher {
    pub fn new(agent: Handle, seen: Seen) -> Self {
        Self { agent, seen, pause: PACE }
    }

    /// Returns when another look is due.
    pub async fn rest(&mut self) {
        tokio::time::sleep(self.pause).await;
        self.agent.changed(LONGEST_PAUSE).await;
    }

    pub async fn look(&mut self) -> Answer<Vec<Event>> {
        let began = Instant::now();
        let (runs, approvals, status) = tokio::try_join!(
            self.agent.ask(m::Runs { target: None }),
            self.agent.ask(m::Approvals {}),
            self.agent.ask(m::Status {})
        )?;
        let now = Seen {
            runs: runs.iter().map(|run| (run.id, (run.state, run.ended))).collect(),
            approvals: approvals.iter().map(|it| (it.assignment, it.asked)).collect(),
            alarms: status.alarms,
            connected: status.peers.iter().filter(|it| it.connected).map(|it| it.name.clone()).collect(),
        };
        let (old, new) = (std::mem::replace(&mut self.seen, now), &self.seen);
        let peers = status.peers.into_iter().filter(|it| it.connected != old.connected.contains(&it.name));
        let answered = old.approvals.difference(&new.approvals);
        let asked = approvals.into_iter().filter(|it| !old.approvals.contains(&(it.assignment, it.asked)));
        let runs = runs.into_iter().filter(|run| old.runs.get(&run.id) != new.runs.get(&run.id));
        let events = (peers.map(|peer| Event::Peer { peer }))
            .chain(answered.map(|(assignment, _)| Event::ApprovalEnded { assignment: *assignment }))
            .chain(runs.map(|run| Event::Run { run }))
            .chain(asked.map(|approval| Event::Approval { approval }))
            .chain(surplus(&old.alarms, &new.alarms).into_iter().map(|alarm| Event::AlarmEnded { alarm }))
            .chain(surplus(&new.alarms, &old.alarms).into_iter().map(|alarm| Event::Alarm { alarm }))
            .collect();
        self.pause = (began.elapsed() * SHARE).clamp(PACE, LONGEST_PAUSE);
        Ok(events)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::alarm::AlarmKind;

    #[test]
    fn an_alarm_whose_words_move_is_not_new() {
        let alarm = |kind, message: &str| Alarm { kind, message: message.to_owned() };
        let before = [alarm(AlarmKind::Budget, "for 9 days"), alarm(AlarmKind::Conflict, "of a")];
        let after =
            [alarm(AlarmKind::Budget, "for 8 days"), alarm(AlarmKind::Conflict, "of b"), before[1].clone()];
        assert_eq!((surplus(&after, &before), surplus(&before, &after)), (vec![after[1].clone()], vec![]));
    }
}
