//! Who is in the group: entering as a learner, promotion, replacement after a restore, and removal.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use openraft::async_runtime::WatchReceiver;
use openraft::{ChangeMembers, Instant as _, RaftMetrics};
use tokio::time::{sleep, timeout};

use super::leader::Ask;
use super::wire::{Answer, Call};
use super::{Data, Group, Raft, Seat, Types};
use crate::engine::Refusal;
use crate::engine::site::voters::{Candidate, choose_voters};
use crate::engine::site::{Command, Outcome};
use crate::model::name::Name;

const ABSENT_AFTER: Duration = Duration::from_secs(3);
/// A learner this few entries behind has caught up.
const LAG_ENTRIES: u64 = 16;
/// How soon the members are looked at again while the group is changing, and otherwise.
const GLANCES: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(1));

fn answers(metrics: &RaftMetrics<Types>, id: u64) -> bool {
    let heard = metrics.heartbeat.as_ref().and_then(|all| *all.get(&id)?);
    id == metrics.id || heard.is_some_and(|time| time.elapsed() < ABSENT_AFTER)
}

impl Group {
    /// A node that no leader speaks to asks to be taken in: it may be new, or have been removed.
    pub(super) async fn knock(&self) {
        loop {
            let led = self.led_at.get().is_some_and(|time| time.elapsed() < GLANCES.1);
            let mates: Vec<_> = self
                .charter
                .borrow()
                .mates
                .values()
                .map(|it| it.key)
                .filter(|it| *it != self.me.key)
                .collect();
            if mates.is_empty() {
                let _ = self.charter.clone().wait_for(|charter| charter.mates.len() > 1).await;
            } else if !led && !self.leads() {
                let calls = mates.into_iter().map(|key| self.call(key, Call::Ask(Ask::Enter)));
                let _ = tokio::join!(timeout(GLANCES.1, join_all(calls)), sleep(4 * GLANCES.0));
            } else {
                sleep(GLANCES.1).await;
            }
        }
    }

    /// For a folder that may be an old copy. True once every other voter has seen that it has forgotten nothing,
    /// and false if the others do without it, so that it can as well enter anew.
    pub(super) async fn is_vouched_for(&self) -> bool {
        let mut doubters: BTreeSet<_> = self.disk.image.borrow().voters().iter().map(|it| it.key).collect();
        doubters.remove(&self.me.key);
        let voters = doubters.clone();
        while !doubters.is_empty() {
            let ping = async |key| (key, timeout(2 * GLANCES.1, self.call(key, Call::Ping)).await);
            let mut is_led = false;
            for (key, answer) in join_all(voters.iter().copied().map(ping)).await {
                if let Ok(Some(Answer::Pong { leads })) = answer {
                    doubters.remove(&key);
                    is_led |= leads;
                }
            }
            if is_led && !doubters.is_empty() {
                return false;
            }
            sleep(GLANCES.0).await;
        }
        true
    }

    /// The leader's duty, for as long as it leads.
    pub(super) async fn tend_members(&self, raft: &Raft) {
        let (mut entrants, mut began) = (self.entrants.subscribe(), tokio::time::Instant::now());
        loop {
            for (id, seat) in self.entrants.send_replace(BTreeMap::new()) {
                if raft.metrics().borrow_watched().membership_config.get_node(&id).is_none() {
                    let _ = raft.add_learner(id, seat, false).await;
                    began = tokio::time::Instant::now();
                }
            }
            // A member that is new, or new to this leader, has not been heard yet.
            let settled = self.arrange(raft, None).await && began.elapsed() > ABSENT_AFTER;
            let metrics = raft.metrics().borrow_watched().clone();
            let nodes = || metrics.membership_config.nodes();
            let absent: BTreeSet<Name> =
                nodes().filter(|(id, _)| !answers(&metrics, **id)).map(|(_, it)| it.name.clone()).collect();
            let known = self.state.borrow().absent.clone();
            if absent != known && (settled || absent.is_subset(&known)) {
                let _ = raft.client_write(Data(Command::Absent(absent))).await;
            }
            // A site of one node runs no timers.
            let alone = nodes().count() == 1;
            raft.runtime_config().tick(!alone);
            let glance = if alone {
                Duration::MAX
            } else if settled {
                GLANCES.1
            } else {
                GLANCES.0
            };
            let _ = timeout(glance, entrants.wait_for(|it| !it.is_empty())).await;
        }
    }

    /// Gives the votes to those that should have them, and drops old ids. True if there was nothing to do.
    async fn arrange(&self, raft: &Raft, leaving: Option<&Name>) -> bool {
        let metrics = raft.metrics().borrow_watched().clone();
        let membership = metrics.membership_config.membership();
        let voters: BTreeSet<u64> = membership.voter_ids().collect();
        let stays =
            |seat: &Seat| Some(&seat.name) != leaving && !self.charter.borrow().revoked.contains(&seat.key);
        let mut seats: Vec<(&u64, &Seat)> = membership.nodes().filter(|(_, seat)| stays(seat)).collect();
        seats.sort_by_key(|(_, seat)| seat.since);
        let latest: BTreeMap<&Name, (u64, &Seat)> =
            seats.into_iter().map(|(id, seat)| (&seat.name, (*id, seat))).collect();
        let candidates = latest.values().map(|(id, seat)| {
            let matched =
                metrics.replication.as_ref().and_then(|all| *all.get(id)?).map(|it| it.index + LAG_ENTRIES);
            let fit = answers(&metrics, *id) && matched >= metrics.last_log_index;
            Candidate {
                id: *id,
                votes: voters.iter().any(|id| membership.get_node(id).is_some_and(|it| it.key == seat.key)),
                leads: *id == metrics.id,
                fit,
                listens: self
                    .charter
                    .borrow()
                    .mates
                    .get(&seat.name)
                    .is_some_and(|it| !it.addresses.is_empty()),
            }
        });
        let wanted = choose_voters(candidates.collect());
        let stale: BTreeSet<u64> = membership
            .nodes()
            .map(|(id, _)| *id)
            .filter(|id| latest.values().all(|it| it.0 != *id))
            .collect();
        let revote = wanted != voters || membership.get_joint_config().len() > 1;
        if revote {
            let _ = raft.change_membership(ChangeMembers::ReplaceAllVoters(wanted), true).await;
        }
        if !stale.is_empty() {
            let _ = raft.change_membership(ChangeMembers::RemoveNodes(stale.clone()), true).await;
        }
        !revote && stale.is_empty()
    }

    pub(super) async fn expel(&self, raft: &Raft, node: &Name) -> Outcome {
        let metrics = raft.metrics().borrow_watched().clone();
        let ids: Vec<u64> =
            metrics.membership_config.nodes().filter(|(_, it)| it.name == *node).map(|(id, _)| *id).collect();
        if ids.is_empty() {
            let members = metrics.membership_config.nodes().map(|(_, it)| it.name.as_str());
            return Err(Refusal::unknown("member", node.as_str(), members, "`outstation status` lists them"));
        } else if ids.iter().any(|id| answers(&metrics, *id)) {
            let refusal = Refusal::new(format!("`{node}` still answers, and would enter the group again"));
            return Err(refusal.hint("stop its agent, and wait a few seconds"));
        }
        self.arrange(raft, Some(node)).await;
        match raft.metrics().borrow_watched().membership_config.nodes().any(|(_, it)| it.name == *node) {
            true => Err(Refusal::new("the group is changing").hint("try again")),
            false => Ok(serde_json::Value::Null),
        }
    }

    /// Lets another voter lead, so that this node's leaving costs no election.
    pub async fn step_down(&self) {
        let Some(raft) = self.raft().filter(|_| self.leads()) else { return };
        let metrics = raft.metrics().borrow_watched().clone();
        let others =
            metrics.membership_config.voter_ids().filter(|id| *id != metrics.id && answers(&metrics, *id));
        if let Some(heir) =
            others.max_by_key(|id| metrics.heartbeat.as_ref().and_then(|all| Some(*(*all.get(id)?)?)))
        {
            let _ = raft.trigger().transfer_leader(heir).await;
            let is_other =
                |leader: &Option<(Seat, u64)>| leader.as_ref().is_some_and(|(it, _)| it.key != self.me.key);
            let _ = timeout(4 * GLANCES.0, self.leader.subscribe().wait_for(is_other)).await;
        }
    }
}
