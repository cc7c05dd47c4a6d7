//! What has happened at a node, as the difference between two looks at it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Handle;
use super::messages::{self as m, Answer, Control};
use super::views::{Alarm, Approval, Outline, Peer, RunState, RunSummary, Status};
use crate::model::id::{AssignmentId, RunId};
use crate::model::name::Name;

/// The least time between two looks.
const PACE: Duration = Duration::from_millis(200);
/// Looking takes no more than one part in this many of the time.
const SHARE: u32 = 20;
const OPENING_WORDS: usize = 3;
const LISTS_TIME: Duration = Duration::from_secs(5);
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
    /// Absent until they have been read once. Those that were there then are no news.
    runs: Option<BTreeMap<RunId, (RunState, Option<Timestamp>)>>,
    approvals: BTreeSet<(AssignmentId, Timestamp)>,
    alarms: Vec<Alarm>,
    connected: BTreeSet<Name>,
}

/// A message may hold a time or a size that moves. Its first words say what it is about.
fn is_alike(a: &Alarm, b: &Alarm) -> bool {
    fn opening(alarm: &Alarm) -> impl Iterator<Item = &str> {
        alarm.message.split(' ').take(OPENING_WORDS).take_while(|word| !word.starts_with(char::is_numeric))
    }
    a.kind == b.kind && opening(a).eq(opening(b))
}

/// Those that `more` has beyond `fewer`. Of alarms that are alike, only the number counts.
fn surplus(more: &[Alarm], fewer: &[Alarm]) -> Vec<Alarm> {
    let count = |alarms: &[Alarm], like: &Alarm| alarms.iter().filter(|it| is_alike(it, like)).count();
    let mut found = Vec::new();
    for alarm in more.iter().rev().filter(|alarm| !fewer.contains(alarm)) {
        if count(&found, alarm) + count(fewer, alarm) < count(more, alarm) {
            found.push(alarm.clone());
        }
    }
    found
}

impl Seen {
    pub fn has_runs(&self) -> bool {
        self.runs.is_some()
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

    /// A late record, such as a request that has crossed the end, moves a run's end too.
    async fn has_run_again(&self, run: RunId, since: Option<Timestamp>) -> bool {
        let Ok(Outline { head, steps }) = self.agent.ask(m::Outline { run: run.to_string() }).await else {
            return false;
        };
        let retries = head.requests.iter().filter(|it| it.action == Control::Retry.word());
        retries.map(|it| Some(it.at)).chain(steps.iter().map(|it| it.ended)).any(|at| at > since)
    }

    async fn note_runs(&mut self, runs: Vec<RunSummary>, events: &mut Vec<Event>) {
        let now = runs.iter().map(|run| (run.id, (run.state, run.ended))).collect();
        let Some(old) = self.seen.runs.replace(now) else { return };
        for run in runs {
            let is_news = match old.get(&run.id).filter(|(state, _)| *state == run.state) {
                Some((_, ended)) => *ended != run.ended && self.has_run_again(run.id, *ended).await,
                None => true,
            };
            events.extend(is_news.then_some(Event::Run { run }));
        }
    }

    fn note_approvals(&mut self, approvals: Vec<Approval>, events: &mut Vec<Event>) {
        let now = approvals.iter().map(|it| (it.assignment, it.asked)).collect();
        let old = std::mem::replace(&mut self.seen.approvals, now);
        let answered = old.difference(&self.seen.approvals);
        events.extend(answered.map(|(assignment, _)| Event::ApprovalEnded { assignment: *assignment }));
        let asked = approvals.into_iter().filter(|it| !old.contains(&(it.assignment, it.asked)));
        events.extend(asked.map(|approval| Event::Approval { approval }));
    }

    fn note_status(&mut self, Status { peers, alarms, .. }: Status, events: &mut Vec<Event>) {
        let now = peers.iter().filter(|it| it.connected).map(|it| it.name.clone()).collect();
        let old = std::mem::replace(&mut self.seen.connected, now);
        let peers = peers.into_iter().filter(|it| it.connected != old.contains(&it.name));
        events.extend(peers.map(|peer| Event::Peer { peer }));
        let (old, new) = (std::mem::replace(&mut self.seen.alarms, alarms), &self.seen.alarms);
        events.extend(surplus(&old, new).into_iter().map(|alarm| Event::AlarmEnded { alarm }));
        events.extend(surplus(new, &old).into_iter().map(|alarm| Event::Alarm { alarm }));
    }

    pub async fn look(&mut self) -> Answer<Vec<Event>> {
        let (began, mut events) = (Instant::now(), Vec::new());
        let lists = async {
            tokio::try_join!(self.agent.ask(m::Runs { target: None }), self.agent.ask(m::Approvals {}))
        };
        // A node that cannot write its journal refuses these or holds them back. Its status has the alarm for that.
        let lists = tokio::time::timeout(LISTS_TIME, lists).await;
        let status = self.agent.ask(m::Status {}).await?;
        self.note_status(status, &mut events);
        if let Ok(Ok((runs, approvals))) = lists {
            self.note_runs(runs, &mut events).await;
            self.note_approvals(approvals, &mut events);
        }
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

    #[test]
    fn an_alarm_that_takes_the_place_of_another_of_its_kind_is_new() {
        let [before, after] = ["the disk is full", "the journal cannot be written"]
            .map(|message| vec![Alarm { kind: AlarmKind::Disk, message: message.to_owned() }]);
        assert_eq!((surplus(&after, &before), surplus(&before, &after)), (after, before));
    }
}
